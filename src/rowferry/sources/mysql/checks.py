"""Finds the grants and settings that this login lacks, for `rowferry check`."""

from collections.abc import Sequence

from rowferry.model.catalog import Selection, Table
from rowferry.model.errors import DatabaseError, TransientError
from rowferry.model.reading import Finding, Horizon
from rowferry.sources.mysql.catalog import has_snapshots, hides_columns
from rowferry.sources.mysql.connection import MysqlConnection, error_code
from rowferry.sources.mysql.dialect import MysqlDialect

_TABLE_DENIED, _COLUMN_DENIED = 1142, 1143


def check(
    connection: MysqlConnection, dialect: MysqlDialect, tables: Sequence[Table], horizon: Horizon
) -> list[Finding]:
    version, login, database = connection.query("SELECT VERSION(), CURRENT_USER(), DATABASE()")[0]
    account = connection.account()
    findings = [Finding("server", f"version {version}, as {login}")]
    cipher = connection.query("SHOW SESSION STATUS LIKE 'Ssl_cipher'")[0][1]
    findings.append(Finding("encryption", cipher or "the connection is not encrypted"))
    if not tables and database:
        grant = f"GRANT SELECT ON {dialect.quote(database)}.* TO {account};"
        findings.append(Finding("tables", "this login sees only the tables that it has a privilege on", grant))
    findings += [finding for table in tables if (finding := _check_table(connection, dialect, table, account))]
    if horizon.moment is None:
        detail = "this login cannot see them, so a row that commits later than LOOKBACK allows can be missed"
        findings.append(Finding("open transactions", detail, f"GRANT PROCESS ON *.* TO {account};"))
    if dialect.digests is None:
        detail = "the server has no MD5 function, so checksums and MIRROR read whole tables"
        findings.append(Finding("checksums", detail, dialect.add_hashing()))
    limits = "SHOW SESSION VARIABLES WHERE Variable_name IN ('max_execution_time', 'max_statement_time')"
    for name, limit in connection.query(limits):
        if float(limit):
            findings.append(Finding(name, f"a read fails when it passes {limit}", f"SET GLOBAL {name} = 0;"))
    return findings


def _check_table(connection: MysqlConnection, dialect: MysqlDialect, table: Table, account: str) -> Finding | None:
    subject, name = str(table.name), dialect.table(table.name)
    grant = f"GRANT SELECT ON {name} TO {account};"
    try:
        connection.query(f"{dialect.select(Selection(table, table.columns))} LIMIT 0")
    except TransientError:
        raise
    except DatabaseError as error:
        denied = error_code(error) in (_TABLE_DENIED, _COLUMN_DENIED)
        return Finding(subject, error.cause, grant if denied else "Correct it in the source.", blocking=True)
    if hides_columns(connection, table.name):
        return Finding(subject, "some columns are hidden from this login, and will not be copied", grant)
    if not has_snapshots(connection, table.name):
        detail = "its storage engine has no snapshots, so rows and counts can disagree while it is written to"
        return Finding(subject, detail, f"ALTER TABLE {name} ENGINE = InnoDB; (for a view, the tables under it)")
    return None
