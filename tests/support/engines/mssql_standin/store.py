"""What the server holds, and the system views of it."""

import itertools
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.support.engines.mssql_standin.values import INTEGERS, MAX, TEXTS, SqlError, Type, make_type, ticks

# The server's clock is not UTC, so that a mix-up of the two shows.
UTC_OFFSET = timedelta(hours=5, minutes=30)
TYPE_IDS = {"image": 34, "text": 35, "uniqueidentifier": 36, "date": 40, "time": 41, "datetime2": 42}
TYPE_IDS |= {"datetimeoffset": 43, "tinyint": 48, "smallint": 52, "int": 56, "smalldatetime": 58, "real": 59}
TYPE_IDS |= {"money": 60, "datetime": 61, "float": 62, "sql_variant": 98, "ntext": 99, "bit": 104, "decimal": 106}
TYPE_IDS |= {"numeric": 108, "smallmoney": 122, "bigint": 127, "hierarchyid": 128, "geometry": 129, "geography": 130}
TYPE_IDS |= {"varbinary": 165, "varchar": 167, "binary": 173, "char": 175, "timestamp": 189, "nvarchar": 231}
TYPE_IDS |= {"nchar": 239, "xml": 241}
COLLATION = "SQL_Latin1_General_CP1_CI_AS"
ids = itertools.count(1000)


def clock(offset=UTC_OFFSET):
    return ticks(datetime.now(UTC) + offset)


@dataclass
class Column:
    """`compute` works a computed column out from its row. `source` is the name that qualifies it in a query.

    There it also has the `table` that it is read from.
    """

    name: str
    type: Type
    nullable: bool = True
    masked: bool = False
    collation: str = COLLATION
    identity: Iterable | None = None
    compute: Callable | None = None
    source: str = ""
    table: object = None


class Result(NamedTuple):
    columns: list
    rows: Iterable


@dataclass(eq=False)
class Table:
    """`rows` maps an id to a row, and a commit replaces the whole of it. A view has a `query` instead."""

    schema: str
    name: str
    columns: list
    key: list = field(default_factory=list)
    rows: dict = field(default_factory=dict)
    query: object = None
    reads: set = field(default_factory=set)
    is_file_table: bool = False
    generation: int = 0  # moves with DDL
    key_disabled: bool = False
    is_primary: bool = True  # else the key is a unique index
    tracked_from: int | None = None  # begin_version
    changes: dict = field(default_factory=dict)  # each key's last version, and its operation
    modified: int = field(default_factory=clock)
    id: int = field(default_factory=ids.__next__)


@dataclass(eq=False)
class Transaction:
    """`writes` maps a table to its changed rows, None for a deleted one. `seen` is a snapshot, once it has begun.

    `altered` holds the tables on which its DDL keeps a lock.
    """

    began: int = field(default_factory=clock)
    id: int = field(default_factory=ids.__next__)
    writes: dict = field(default_factory=dict)
    versions: list = field(default_factory=list)
    seen: dict | None = None
    altered: set = field(default_factory=set)


@dataclass
class Policy:
    """`predicates` pairs each table with its predicate's type: 0 filters and 1 blocks. No row is really hidden."""

    predicates: list
    is_enabled: bool
    id: int = field(default_factory=ids.__next__)


@dataclass
class Database:
    """`permissions` maps (user, permission, table, column) to granted or denied; the last two can be None."""

    name: str
    id: int = field(default_factory=ids.__next__)
    schemas: list = field(default_factory=lambda: ["dbo"])
    tables: dict = field(default_factory=dict)
    aliases: dict = field(default_factory=dict)
    permissions: dict = field(default_factory=dict)
    transactions: set = field(default_factory=set)
    policies: dict = field(default_factory=dict)
    synonyms: dict = field(default_factory=dict)  # each is a Table with an id of its own, and its base's name
    broker: str = field(default_factory=lambda: str(uuid.uuid4()))
    fork: int = field(default_factory=ids.__next__)
    next_version: int = 2001
    tracking_version: int | None = None
    allows_snapshots: bool = False
    read_only: bool = False

    def table(self, parts):
        table = self.tables.get(self.key(parts))
        if table is None:
            raise SqlError(208, f"Invalid object name '{'.'.join(parts)}'.")
        return table

    def key(self, parts):
        return tuple(part.lower() for part in ("dbo", *parts)[-2:])


class Server:
    def __init__(self, password):
        self.passwords = {"sa": password}
        self.state_viewers = {"sa"}
        self.databases = {"master": Database("master")}
        self.backups = {}
        self.lock = threading.RLock()


def _catalog_column(table, number, column):
    kind, user_type = column.type, TYPE_IDS[column.type.name]
    system_type = 240 if 128 <= user_type <= 130 else user_type
    size = kind.length * 2 if kind.name in ("nchar", "nvarchar") and kind.length != MAX else kind.length
    size = 16 if kind.name in ("text", "ntext", "image") else INTEGERS.get(kind.name, size)
    collation = column.collation if kind.name in TEXTS else None
    types = (system_type, 257 if kind.alias else user_type, size, kind.precision, kind.scale)
    return (table.id, column.name, number, *types, int(column.nullable), int(column.masked), 0, 0, None, collation)


def system_view(name, session):
    """The columns that rowferry asks for, with their documented types."""
    database = session.database
    tables = [table for table in list(database.tables.values()) if session.sees(table)]
    stored = [table for table in tables if table.query is None]
    policies = list(database.policies.values()) if session.may("VIEW DEFINITION") else []
    if name == "partitions" or (name == "indexes" and session.isolation != "ReadUncommitted"):
        session.wait_for_definitions(tables)
    if name.startswith("dm_") and session.login not in session.server.state_viewers:
        raise SqlError(300, "VIEW SERVER STATE permission was denied on object 'server', database 'master'.")
    match name:
        case "objects":
            columns = "object_id int, schema_id int, name sysname, type char 2, is_ms_shipped bit, modify_date datetime"
            rows = [
                (t.id, database.schemas.index(t.schema), t.name, "V " if t.query else "U ", 0, t.modified)
                for t in tables
            ]
        case "columns":
            columns = (
                "object_id int, name sysname, column_id int, system_type_id tinyint, user_type_id int, "
                "max_length smallint, precision tinyint, scale tinyint, is_nullable bit, is_masked bit, "
                "is_hidden bit, generated_always_type tinyint, encryption_type int, collation_name sysname"
            )
            rows = [_catalog_column(t, number, c) for t in tables for number, c in enumerate(t.columns, 1)]
        case "extended_properties":
            columns, rows = "class tinyint, major_id int, minor_id int, name sysname, value sysname", []
        case "partitions":
            columns = "object_id int, index_id int, rows bigint, partition_id bigint"
            rows = [(t.id, index, len(t.rows), t.id) for t in stored for index in (int(bool(t.key)), 2)]
        case "indexes":
            columns = "object_id int, index_id int, is_primary_key bit, is_unique bit, is_disabled bit, "
            columns += "has_filter bit, is_hypothetical bit"
            rows = [(t.id, 1, int(t.is_primary), 1, int(t.key_disabled), 0, 0) for t in stored if t.key]
        case "index_columns":
            columns = "object_id int, index_id int, column_id int, key_ordinal tinyint"
            rows = [
                (t.id, 1, number, t.key.index(c.name.lower()) + 1)
                for t in stored
                for number, c in enumerate(t.columns, 1)
                if c.name.lower() in t.key
            ]
        case "database_recovery_status":
            columns, rows = "database_id int, recovery_fork_guid sysname", [(database.id, f"fork {database.fork}")]
        case "change_tracking_tables":
            columns = "object_id int, begin_version bigint"
            rows = [(t.id, t.tracked_from) for t in stored if t.tracked_from is not None]
        case "computed_columns":
            columns = "object_id int, name sysname, is_persisted bit"
            rows = [(t.id, c.name, 0) for t in stored for c in t.columns if c.compute]
        case "security_predicates":
            columns = "object_id int, target_object_id int, predicate_type int"
            rows = [(policy.id, table.id, kind) for policy in policies for table, kind in policy.predicates]
        case "security_policies":
            columns, rows = "object_id int, is_enabled bit", [(each.id, int(each.is_enabled)) for each in policies]
        case "sql_expression_dependencies":
            columns = "referencing_id int, referencing_class tinyint, referenced_id int, referenced_class tinyint"
            rows = [(t.id, 1, read.id, 1) for t in tables if session.may("VIEW DEFINITION") for read in t.reads]
        case "schemas":
            columns, rows = "name sysname", [(schema,) for schema in database.schemas]
        case "synonyms":
            columns = "object_id int, base_object_name sysname"
            rows = [(each.id, f"[{each.schema}].[{each.name}]") for each in database.synonyms.values()]
        case "databases":
            columns = "name sysname, snapshot_isolation_state tinyint, service_broker_guid sysname"
            rows = [(d.name, int(d.allows_snapshots), d.broker) for d in list(session.server.databases.values())]
        case "dm_tran_active_transactions":
            columns = "transaction_id bigint, transaction_begin_time datetime, transaction_type int"
            rows = [(each.id, each.began, 1) for each in list(database.transactions)]
        case "dm_tran_database_transactions":
            columns = "transaction_id bigint, database_id int, database_transaction_begin_time datetime"
            rows = [(each.id, database.id, each.began if each.writes else None) for each in list(database.transactions)]
        case "dm_tran_locks":
            columns = (
                "resource_type sysname, resource_database_id int, resource_associated_entity_id bigint, "
                "request_mode sysname, request_owner_type sysname, request_owner_id bigint"
            )
            writing = [(table, each) for each in list(database.transactions) for table in each.writes]
            rows = [("OBJECT", database.id, table.id, "IX", "TRANSACTION", each.id) for table, each in writing]
        case _:
            raise SqlError(208, f"Invalid object name 'sys.{name}'.")
    return _result(columns, rows)


def result_description(described):
    """What sys.dm_exec_describe_first_result_set gives for those columns."""
    columns = (
        "name sysname, column_ordinal int, system_type_id int, user_type_id int, max_length smallint, "
        "precision tinyint, scale tinyint, collation_name sysname, error_message sysname"
    )
    rows = (_catalog_column(Table("", "", []), number, column) for number, column in enumerate(described, 1))
    return _result(columns, [(*row[1:8], row[-1], None) for row in rows])


def _result(columns, rows):
    described = (column.split() for column in columns.split(", "))
    return Result([Column(name, make_type(kind, *map(int, limits))) for name, kind, *limits in described], rows)
