"""Reads the keys that were written from Change Tracking. The server keeps nothing for us, and nothing is written."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from rowferry.model.catalog import Column, Table
from rowferry.model.errors import BusyError, DatabaseError, TransientError
from rowferry.model.log import (
    KEY_SEPARATOR,
    MAX_KEYS,
    MAX_KEYS_IN_ALL,
    TOO_MANY_KEYS,
    LogChanges,
    LogCheck,
    LogPosition,
    LogRequest,
)
from rowferry.model.names import TableName
from rowferry.model.reading import Finding
from rowferry.model.types import Kind
from rowferry.sources.mssql.catalog import OBJECT_NAME
from rowferry.sources.mssql.connection import MssqlConnection
from rowferry.sources.mssql.dialect import MssqlDialect
from rowferry.sources.mssql.state import read_state
from rowferry.sources.mssql.types import as_text, base_type, is_masked
from rowferry.sources.mssql.versions import read_fork, unsteady_tables

# It is NULL where the database tracks nothing.
_VERSION = "SELECT CHANGE_TRACKING_CURRENT_VERSION()"
# TRUNCATE resets begin_version, as turning the tracking off and on does. ALTER TABLE moves modify_date.
_TRACKED = f"""
SELECT SCHEMA_NAME(o.schema_id), o.name, o.object_id, o.modify_date, t.begin_version,
    CHANGE_TRACKING_MIN_VALID_VERSION(o.object_id), HAS_PERMS_BY_NAME({OBJECT_NAME}, 'OBJECT', 'VIEW CHANGE TRACKING')
FROM sys.change_tracking_tables AS t JOIN sys.objects AS o ON o.object_id = t.object_id"""
_PARTITIONS = """
SELECT p.object_id, p.partition_id
FROM sys.change_tracking_tables AS t JOIN sys.partitions AS p ON p.object_id = t.object_id WHERE p.index_id IN (0, 1)"""
# CHANGETABLE takes no expression, and a literal above the range of int is no bigint.
_CHANGES = """
DECLARE @since bigint = {since};
SELECT TOP ({most}) SYS_CHANGE_OPERATION, {key} FROM CHANGETABLE(CHANGES {table}, @since) AS c"""
_WHO = "SELECT DB_NAME(), USER_NAME()"

# Text is left out. The server takes 'a', 'A' and 'a ' for one key, and gives one spelling where the copy has another.
_KEY_TYPES = ("tinyint", "smallint", "int", "bigint", "decimal", "numeric", "date", "uniqueidentifier")
_ALTERED = "the table was altered, truncated or restored, or its tracking was restarted"


@dataclass(frozen=True)
class Tracked:
    """A tracked table. Its tracking `began` at one version, and has the changes since the `oldest`."""

    identity: str
    began: int | None
    oldest: int | None
    is_granted: bool
    is_steady: bool

    @property
    def is_usable(self) -> bool:
        return self.is_granted and self.is_steady and self.began is not None and self.oldest is not None

    def gap(self, last: LogPosition | None, current: int) -> str:
        """Says why the changes since `last` cannot be trusted. The server itself gives no error for any of these."""
        if last is None or last.identity != self.identity or self.began is None or self.oldest is None:
            return _ALTERED
        since = int(last.place)
        if since > current:
            return "the database has gone back to an earlier state"
        if since < self.oldest:
            return "Change Tracking no longer has the changes since its last load"
        if since <= self.began:  # A TRUNCATE would reset begin_version to what it already is.
            return "no change had been tracked by its last load, so a TRUNCATE would not show"
        return ""


class ChangeTracking:
    def __init__(
        self, connection: MssqlConnection, dialect: MssqlDialect, snapshot: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._connection, self._dialect, self._snapshot = connection, dialect, snapshot

    def read(self, owner: str, requests: Sequence[LogRequest]) -> list[LogChanges | None]:
        """The version is taken first. A change after it may be among the keys, and is read again next time."""
        results: list[LogChanges | None] = [None] * len(requests)
        fitting = {number: request for number, request in enumerate(requests) if _fits(request.table)}
        current = self._version() if fitting else None
        if current is None:
            return results
        state = read_state(self._connection)
        fork = read_fork(self._connection, state)
        if state.read_only or not state.allows_snapshots or fork is None:
            return results
        before, room, asked = self._tracked(fork), MAX_KEYS_IN_ALL, {}
        for number, request in fitting.items():
            tracked = before.get(request.table.name)
            if not (tracked and tracked.is_usable):
                continue
            position = LogPosition(owner, str(current), tracked.identity, shows_all=False)
            changes = LogChanges(position, gap=tracked.gap(request.last, current))
            if not changes.gap and request.last and request.last.place != position.place:
                changes = self._changes(request.table, int(request.last.place), position, min(MAX_KEYS, room))
                asked[number], room = position, room - len(changes.keys)
            results[number] = changes
        after = self._tracked(fork) if asked else {}  # The clean-up, or a TRUNCATE, may have come meanwhile.
        for number, position in asked.items():
            tracked = after.get(requests[number].table.name)
            if gap := tracked.gap(requests[number].last, current) if tracked else _ALTERED:
                results[number] = LogChanges(position, gap=gap)
        return results

    def _version(self) -> int | None:
        version: int | None = self._connection.query(_VERSION)[0][0]
        return version

    def _tracked(self, fork: str | None) -> dict[TableName, Tracked]:
        partitions, unsteady, tracked = defaultdict(list), unsteady_tables(self._connection), {}
        for object_id, partition in self._connection.query(_PARTITIONS):
            partitions[object_id].append(partition)
        for schema, name, object_id, modified, began, oldest, granted in self._connection.query(_TRACKED):
            facts = fork, object_id, modified.isoformat(), began, sorted(partitions[object_id])
            identity = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
            tracked[TableName(name, schema)] = Tracked(identity, began, oldest, granted == 1, object_id not in unsteady)
        return tracked

    def _changes(self, table: Table, since: int, position: LogPosition, most: int) -> LogChanges:
        key = ", ".join(_as_key(column, f"c.{self._dialect.quote(column.name)}") for column in _key(table))
        statement = _CHANGES.format(since=since, most=most + 1, key=key, table=self._dialect.table(table.name))
        try:
            with self._snapshot():
                rows = self._connection.query(statement)
        except DatabaseError as error:
            if isinstance(error, TransientError) and not isinstance(error, BusyError):
                raise
            return LogChanges(position, gap=f"it could not be read ({error.cause})")
        if len(rows) > most:
            return LogChanges(position, gap=TOO_MANY_KEYS)
        operations = {KEY_SEPARATOR.join(values): operation for operation, *values in rows}
        return LogChanges(position, set(operations), {key for key, how in operations.items() if how not in ("I", "U")})

    def check(self, tables: Sequence[Table], *, is_wanted: bool) -> LogCheck:
        """What is missing is a warning only where the log `is_wanted`. Elsewhere it is a suggestion."""
        fitting = [table for table in tables if _fits(table)]
        if not fitting:
            return LogCheck()
        state, quote = read_state(self._connection), self._dialect.quote
        fork = read_fork(self._connection, state)
        if state.read_only or fork is None:
            why = "on a read-only copy" if state.read_only else "where this login cannot tell a restore"
            remedy = "Read a primary that shows sys.database_recovery_status, or take capture=log off the source."
            return LogCheck([Finding("Change Tracking", f"is not read {why}.", remedy if is_wanted else "")])
        [(database, user)] = self._connection.query(_WHO)
        is_on = self._version() is not None
        tracked, unsteady = self._tracked(fork) if is_on else {}, unsteady_tables(self._connection)
        names = [table.name for table in fitting if int(table.identity or 0) not in unsteady]
        statements = []
        if names and not state.allows_snapshots:
            statements.append(f"ALTER DATABASE {quote(database)} SET ALLOW_SNAPSHOT_ISOLATION ON;")
        if names and not is_on:
            retention = "CHANGE_RETENTION = 3 DAYS, AUTO_CLEANUP = ON"
            statements.append(f"ALTER DATABASE {quote(database)} SET CHANGE_TRACKING = ON ({retention});")
        for name in names:
            table = self._dialect.table(name)
            if name not in tracked:
                statements.append(f"ALTER TABLE {table} ENABLE CHANGE_TRACKING;")
            if user != "dbo" and not (name in tracked and tracked[name].is_granted):
                statements.append(f"GRANT VIEW CHANGE TRACKING ON {table} TO {quote(user)};")
        served = {name for name in names if state.allows_snapshots and name in tracked and tracked[name].is_usable}
        detail, script = f"serves {len(served):,} of the {len(names):,} tables that it could.", "\n".join(statements)
        if script:
            detail += " These turn it on, at some cost to each write:" + ("" if is_wanted else f"\n{script}")
        return LogCheck([Finding("Change Tracking", detail, script if is_wanted else "")], served)


def _key(table: Table) -> list[Column]:
    by_name = {column.name: column for column in table.columns}
    return [by_name[name] for name in table.key]


def _fits(table: Table) -> bool:
    """Only a primary key is tracked."""
    return table.has_primary_key and all(
        base_type(column) in _KEY_TYPES and column.type.kind is not Kind.TEXT and not is_masked(column)
        for column in _key(table)
    )


def _as_key(column: Column, quoted: str) -> str:
    is_guid = base_type(column) == "uniqueidentifier"
    return f"LOWER(CONVERT(nvarchar(36), {quoted}))" if is_guid else as_text(column, quoted)
