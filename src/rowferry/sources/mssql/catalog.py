"""Reads the database's tables from the system views."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from rowferry.model.catalog import Catalog, Column, Identity, Table, best_key
from rowferry.model.errors import BusyError, DatabaseError
from rowferry.model.names import SchemaName, TableName
from rowferry.sources.mssql.connection import MssqlConnection
from rowferry.sources.mssql.security import COMPUTED, filtered_objects
from rowferry.sources.mssql.types import CLR, ENCRYPTED, MASKED, describe, is_masked, with_collation

USER_OBJECTS = "o.type IN ('U', 'V') AND o.is_ms_shipped = 0"
OBJECT_NAME = "QUOTENAME(SCHEMA_NAME(o.schema_id)) + N'.' + QUOTENAME(o.name)"

# From SQL Server 2022 on, UNMASK can be granted or denied on a column, and a DENY there beats the database's GRANT.
# The versions 13 to 15 know it only on the database. Azure calls itself 12.
_IS_MASKED = f"""CASE WHEN c.is_masked = 0 THEN 0
    WHEN CONVERT(int, SERVERPROPERTY('ProductMajorVersion')) BETWEEN 13 AND 15
    THEN 1 - ISNULL(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK'), 0)
    ELSE 1 - ISNULL(HAS_PERMS_BY_NAME({OBJECT_NAME}, 'OBJECT', 'UNMASK', c.name, 'COLUMN'), 0) END"""

# Every login sees this row. Each new database gets its own broker id, which its replicas and restored copies keep.
_DATABASE = """
SELECT name, SCHEMA_NAME(), CONVERT(nvarchar(36), service_broker_guid) FROM sys.databases WHERE name = DB_NAME()"""

_OBJECTS = f"SELECT o.object_id, SCHEMA_NAME(o.schema_id), o.name, o.type FROM sys.objects AS o WHERE {USER_OBJECTS}"
_SIZES = "SELECT object_id, SUM([rows]) FROM sys.partitions WHERE index_id IN (0, 1) GROUP BY object_id"

# A reader has no permission on alias types, so a join to sys.types would lose their columns. Built-in types have ids
# below 256, and every CLR type has the system type 240. Hidden columns that are not generated are a graph table's
# own, and cannot be selected.
_COLUMNS = f"""
SELECT c.object_id, c.name,
    TYPE_NAME(CASE WHEN c.user_type_id < 256 OR c.system_type_id = 240 THEN c.user_type_id ELSE c.system_type_id END),
    c.max_length, c.precision, c.scale, c.is_nullable, c.collation_name,
    CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Collation')), c.encryption_type, {_IS_MASKED}
FROM sys.columns AS c
JOIN sys.objects AS o ON o.object_id = c.object_id
WHERE {{objects}} AND (c.is_hidden = 0 OR c.generated_always_type <> 0)
ORDER BY c.object_id, c.column_id"""

# A partitioned index also lists its partitioning column, with the ordinal 0. A disabled or filtered one allows
# duplicates. COL_NAME would wait for a table's lock under any isolation.
_KEYS = """
SELECT k.object_id, i.index_id, i.is_primary_key, c.name
FROM sys.indexes AS i
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
JOIN sys.columns AS c ON c.object_id = k.object_id AND c.column_id = k.column_id
WHERE i.is_unique = 1 AND i.is_disabled = 0 AND i.has_filter = 0 AND i.is_hypothetical = 0 AND k.key_ordinal > 0
ORDER BY k.object_id, k.key_ordinal"""

# This function gives an error as a row, and does not run the statement.
_RESULT = """
SELECT name,
    TYPE_NAME(CASE WHEN user_type_id < 256 OR system_type_id = 240 THEN user_type_id ELSE system_type_id END),
    max_length, precision, scale, collation_name,
    CONVERT(nvarchar(128), DATABASEPROPERTYEX(DB_NAME(), 'Collation')), error_message
FROM sys.dm_exec_describe_first_result_set({select}, NULL, 0) ORDER BY column_ordinal"""

_COMMENTS = """
SELECT SCHEMA_NAME(o.schema_id), o.name, c.name, CONVERT(nvarchar(4000), p.value)
FROM sys.extended_properties AS p
JOIN sys.objects AS o ON o.object_id = p.major_id
LEFT JOIN sys.columns AS c ON c.object_id = p.major_id AND c.column_id = p.minor_id
WHERE p.class = 1 AND p.name = N'MS_Description'"""

_DEFINITION = """
SELECT object_id, CASE WHEN type = 'V' THEN modify_date END FROM sys.objects WHERE object_id = OBJECT_ID({table})"""

# Management Studio keeps its drawings here.
_DIAGRAMS = TableName("sysdiagrams", "dbo")


def read_catalog(connection: MssqlConnection, server: str) -> Catalog:
    """Reads the catalogue, of which one table's uncommitted DDL blocks every reader that waits for commits.

    It is then read as it stands. That table's own read waits for the DDL, and its columns are asked for again after.
    """
    with suppress(BusyError):
        return _read_catalog(connection, server)
    connection.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED")
    try:
        return _read_catalog(connection, server)
    finally:
        try:
            connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        except DatabaseError:
            connection.close()  # No row may ever be read uncommitted.
            raise


def _read_catalog(connection: MssqlConnection, server: str) -> Catalog:
    ((database, default_schema, broker),) = connection.query(_DATABASE)
    objects, columns = connection.query(_OBJECTS), _columns(connection, USER_OBJECTS)
    primary: defaultdict[int, list[str]] = defaultdict(list)
    uniques: defaultdict[int, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for object_id, index, is_primary, name in connection.query(_KEYS):
        (primary[object_id] if is_primary else uniques[object_id][index]).append(name)
    views = {object_id for object_id, _, _, kind in objects if kind.strip() == "V"}
    filtered, sizes = filtered_objects(connection, columns, views), _sizes(connection)
    tables = [
        Table(
            TableName(name, schema),
            tuple(columns[object_id]),
            best_key(primary[object_id], uniques[object_id].values(), columns[object_id]),
            discoverable=object_id not in views and TableName(name, schema) != _DIAGRAMS,
            estimated_rows=sizes.get(object_id),
            identity=str(object_id),
            has_primary_key=bool(primary[object_id]),
            is_filtered=object_id in filtered,
            doubt=filtered.get(object_id),
        )
        for object_id, schema, name, _ in objects
        if columns[object_id]
    ]
    tables.sort(key=lambda table: table.name.parts)
    schemas = frozenset(SchemaName(table.name.schema) for table in tables)
    # The name tells apart the databases that were restored from one template.
    identity = Identity(f"{server}/{database}", f"{broker}/{database}" if (broker or "").strip("0-") else "")
    return Catalog(database, default_schema or "dbo", tuple(tables), schemas, identity)


def read_columns(connection: MssqlConnection, table_literal: str) -> list[Column]:
    return next(iter(_columns(connection, f"o.object_id = OBJECT_ID({table_literal})").values()), [])


def read_result_columns(connection: MssqlConnection, select_literal: str) -> list[Column]:
    columns = []
    for row in connection.query(_RESULT.format(select=select_literal)):
        name, base, size, precision, scale, collation, default_collation, error = row
        if error:
            raise DatabaseError(f"SQL Server refused: {error}")
        column = describe(name or "", base or CLR, size, precision, scale, True)
        columns.append(with_collation(column, collation) if collation and collation != default_collation else column)
    return columns


def read_comments(connection: MssqlConnection) -> list[tuple[str, str, str | None, str]]:
    return connection.query(_COMMENTS)


def read_definition(connection: MssqlConnection, table_literal: str) -> list[tuple[object, ...]]:
    """Gives what changes when another object takes the name, or a view is altered."""
    return connection.query(_DEFINITION.format(table=table_literal))


def _columns(connection: MssqlConnection, objects: str) -> defaultdict[int, list[Column]]:
    columns = defaultdict(list)
    for row in connection.query(_COLUMNS.format(objects=objects)):
        object_id, name, base, size, precision, scale, nullable, collation, default_collation, encrypted, masked = row
        base = ENCRYPTED if encrypted else base or CLR
        column = describe(name, base, size, precision, scale, bool(nullable))
        if collation and collation != default_collation:
            column = with_collation(column, collation)
        columns[object_id].append(_as_masked(column) if masked else column)
    # The server masks a column that is computed from a masked one too, and does not mark it.
    if with_masks := [object_id for object_id, own in columns.items() if any(map(is_masked, own))]:
        computed = set(connection.query(COMPUTED))
        for object_id in with_masks:
            columns[object_id] = [_as_masked(c) if (object_id, c.name) in computed else c for c in columns[object_id]]
    return columns


def _as_masked(column: Column) -> Column:
    return replace(column, declared=MASKED + column.declared)


def _sizes(connection: MssqlConnection) -> dict[int, int]:
    """Estimates each table's rows. The server takes a lock on each for it, so one locked table leaves all unknown."""
    try:
        return dict(connection.query(_SIZES))
    except BusyError:
        return {}
