"""Finds the grants and settings that this login lacks, for `rowferry check`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rowferry.model.catalog import Table
from rowferry.model.names import TableName
from rowferry.model.reading import Finding
from rowferry.sources.mssql.catalog import OBJECT_NAME, USER_OBJECTS
from rowferry.sources.mssql.connection import MssqlConnection
from rowferry.sources.mssql.dialect import MssqlDialect
from rowferry.sources.mssql.security import missing_grants
from rowferry.sources.mssql.state import ServerState, oldest_writer, read_state
from rowferry.sources.mssql.types import is_masked

_WHO = "SELECT DB_NAME(), USER_NAME(), SUSER_SNAME()"

# Permission on a table fails if a single column is denied, and a user may have excluded that very column.
_DENIED = f"""
SELECT SCHEMA_NAME(o.schema_id), o.name, c.name
FROM sys.objects AS o
JOIN sys.columns AS c ON c.object_id = o.object_id
WHERE {USER_OBJECTS} AND HAS_PERMS_BY_NAME({OBJECT_NAME}, 'OBJECT', 'SELECT') = 0
    AND ISNULL(HAS_PERMS_BY_NAME({OBJECT_NAME}, 'OBJECT', 'SELECT', c.name, 'COLUMN'), 0) = 0"""


def check(connection: MssqlConnection, dialect: MssqlDialect, tables: Sequence[Table]) -> list[Finding]:
    state = read_state(connection)
    ((database, user, login),) = connection.query(_WHO)
    grantee = dialect.quote(user)
    findings = [
        Finding("connection", f"SQL Server {state.version}, database {database}, as {login}."),
        *_privileges(dialect, tables, _columns(connection, _DENIED), grantee),
        _isolation(state, dialect.quote(database)),
        _open_transactions(connection, state, grantee, dialect.quote(login or user)),
    ]
    if grants := [f"GRANT {grant} TO {grantee};" for grant in missing_grants(connection)]:
        detail = "is hidden from this login, so no table loads unless the URL has row_security=on."
        detail += " A DENY to one of its roles beats these grants, so revoke that."
        findings.append(Finding("row-level security", detail, "\n".join(grants)))
    findings += [
        Finding(
            str(table.name),
            f"has masked columns ({', '.join(masked)}). Without UNMASK, EXCLUDE_COLUMNS must list those.",
            f"GRANT UNMASK TO {grantee};",
        )
        for table in tables
        if (masked := [column.name for column in table.columns if is_masked(column)])
    ]
    return findings


def _columns(connection: MssqlConnection, sql: str) -> dict[TableName, list[str]]:
    columns = defaultdict(list)
    for schema, table, column in connection.query(sql):
        columns[TableName(table, schema)].append(column)
    return dict(columns)


def _privileges(
    dialect: MssqlDialect, tables: Sequence[Table], denied: dict[TableName, list[str]], grantee: str
) -> Iterator[Finding]:
    lacking = [table for table in tables if table.name in denied]
    for table in lacking:
        wholly = {column.name for column in table.columns} <= set(denied[table.name])
        detail = "this login may not read it."
        if not wholly:
            detail = f"this login may not read {', '.join(denied[table.name])}. EXCLUDE_COLUMNS must list those."
        yield Finding(str(table.name), detail, f"GRANT SELECT ON {dialect.table(table.name)} TO {grantee};", wholly)
    if not tables:
        yield Finding(
            "tables",
            "there is none to check. SQL Server hides the tables on which a login has no permission.",
            f"ALTER ROLE db_datareader ADD MEMBER {grantee};",
        )
    elif not lacking:
        yield Finding("tables", f"this login can read all {len(tables)}.")


def _isolation(state: ServerState, database: str) -> Finding:
    if state.allows_snapshots:
        return Finding("snapshot isolation", "is allowed: a table's rows and its count come from one moment.")
    return Finding(
        "snapshot isolation",
        "is off. Only committed rows are read, but a read can wait for writers, and a busy table's count can differ.",
        f"ALTER DATABASE {database} SET ALLOW_SNAPSHOT_ISOLATION ON;",
    )


def _open_transactions(connection: MssqlConnection, state: ServerState, user: str, login: str) -> Finding:
    subject = "open transactions"
    if state.read_only:
        return Finding(
            subject,
            "are hidden on a read-only copy: a time cursor relies on LOOKBACK, and a rowversion cursor reads all rows.",
            "Connect to the primary, or use a time cursor with a LOOKBACK longer than any transaction.",
        )
    if oldest_writer(connection, state.now):
        return Finding(subject, "are visible: the next window waits for them.")
    return Finding(
        subject,
        "are hidden from this login, so a time or identity cursor misses a commit later than LOOKBACK allows.",
        f"GRANT VIEW DATABASE STATE TO {user};"
        if state.is_azure_database
        else f"USE master; GRANT VIEW SERVER STATE TO {login};",
    )
