"""Implements the Source port on SQL Server, and chooses the isolation of each read."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from rowferry.model.catalog import Catalog, Column, Selection, Table
from rowferry.model.errors import DatabaseError, TransientError
from rowferry.model.log import LogCheck, LogReading, LogRequest
from rowferry.model.names import TableName
from rowferry.model.reading import Finding, Horizon, Losses, Moment, RowVersion, Snapshot, SourceOptions
from rowferry.model.url import Url
from rowferry.sources.mssql.catalog import (
    read_catalog,
    read_columns,
    read_comments,
    read_definition,
    read_result_columns,
)
from rowferry.sources.mssql.checks import check
from rowferry.sources.mssql.connection import MssqlConnection
from rowferry.sources.mssql.dialect import MssqlDialect
from rowferry.sources.mssql.errors import SnapshotRefusedError
from rowferry.sources.mssql.log import ChangeTracking
from rowferry.sources.mssql.login import server_address
from rowferry.sources.mssql.security import refuse_masks
from rowferry.sources.mssql.state import ServerState, lingering_writers, oldest_writer, read_state
from rowferry.sources.mssql.types import is_masked
from rowferry.sources.mssql.values import read
from rowferry.sources.mssql.versions import read_versions

_BEGIN = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; BEGIN TRANSACTION"
_END = "IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION; SET TRANSACTION ISOLATION LEVEL READ COMMITTED"
_SQL_SERVER_2016, _SQL_SERVER_2019 = 13, 15
# The tables that refused a snapshot only once a certain column or row was read. A retry has a new connection.
_refusing_snapshots: set[tuple[str, TableName]] = set()


def _dialect_of(state: ServerState) -> MssqlDialect:
    if not state.is_at_least(_SQL_SERVER_2016):
        raise DatabaseError(
            f"this is SQL Server {state.version}.", "rowferry reads SQL Server 2016 (13.0) and later, and Azure SQL."
        )
    return MssqlDialect(has_utf8=state.is_at_least(_SQL_SERVER_2019))


class MssqlSource:
    def __init__(self, url: Url) -> None:
        self._connection = MssqlConnection(url)
        try:
            self.dialect = _dialect_of(read_state(self._connection))
        except BaseException:
            self._connection.close()
            raise
        self._server, self._location = server_address(url), url.location
        self._in_snapshot = False
        self._sees_writers = True
        self._capture = SourceOptions.capture
        self._tracking = ChangeTracking(self._connection, self.dialect, self._snapshot_transaction)

    def configure(self, options: SourceOptions) -> None:
        self._capture = options.capture
        self._connection.execute(f"SET LOCK_TIMEOUT {round(options.lock_seconds * 1000)}")

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Runs `sql` in a snapshot where that is allowed, since READ COMMITTED would wait for every open writer."""
        if not self._in_snapshot and read_state(self._connection).allows_snapshots:
            with self._snapshot_transaction():
                if (rows := self._connection.query_if_allowed(sql)) is not None:
                    return rows
        return self._connection.query(sql)

    def read(self, selection: Selection, losses: Losses) -> Generator[pa.RecordBatch, None, None]:
        return read(self._connection, self.dialect, selection, losses)

    def catalog(self) -> Catalog:
        return read_catalog(self._connection, self._server)

    def columns(self, table: Table) -> Sequence[Column]:
        if not table.query:
            return self._columns_of(table.name)
        behind = (column for part in sorted(table.parts) for column in self._columns_of(part))
        refuse_masks(table.query, behind, self.dialect)
        select = f"SELECT * FROM {self.dialect.relation(table)}"
        return read_result_columns(self._connection, self.dialect.text(select))

    def _columns_of(self, name: TableName) -> list[Column]:
        return read_columns(self._connection, self.dialect.text(self.dialect.table(name)))

    def comments(self) -> list[tuple[str, str, str | None, str]]:
        return read_comments(self._connection)

    def horizon(self) -> Horizon:
        state = read_state(self._connection)
        if state.read_only:
            return Horizon(version=bytes(8))  # for all that a replica can tell, any version may still be open
        ((version,),) = self._connection.query("SELECT MIN_ACTIVE_ROWVERSION()")
        return Horizon(oldest_writer(self._connection, state.now), bytes(version))

    def now(self) -> Moment:
        return read_state(self._connection).now

    @contextmanager
    def snapshot(self, table: Table) -> Iterator[Snapshot]:
        """Falls back to READ COMMITTED without snapshot isolation: anything stricter would hold up the application."""
        state, name = read_state(self._connection), self.dialect.table(table.name)
        literal, known_as = self.dialect.text(name), (self._location, table.name)
        writers = lingering_writers(self._connection, state.now, literal) if self._sees_writers else None
        self._sees_writers = writers is not None
        if state.allows_snapshots and known_as not in _refusing_snapshots:
            with self._unchanged(literal), self._snapshot_transaction():
                # It begins at its first read. A memory-optimized table, or a view of another database, may refuse.
                one = self.dialect.one_per_row(Selection(table, table.columns))
                first = f"SELECT TOP (1) {one} FROM {self.dialect.relation(table)}"
                if self._connection.query_if_allowed(first) is not None:
                    try:
                        yield Snapshot(state.now, True, writers or frozenset())
                    except SnapshotRefusedError as error:
                        _refusing_snapshots.add(known_as)
                        raise TransientError(error.cause, "The next try reads it without a snapshot.") from None
                    return
        yield Snapshot(state.now, False, writers or frozenset())

    @contextmanager
    def _unchanged(self, table_literal: str) -> Iterator[None]:
        """Fails if the name comes to stand for other rows, of which the snapshot may see none.

        The server itself refuses a table that was truncated or altered since the snapshot began.
        """
        before = read_definition(self._connection, table_literal)
        yield
        if read_definition(self._connection, table_literal) != before:
            raise TransientError("it was redefined or replaced while it was read.", "Run again.")

    @contextmanager
    def _snapshot_transaction(self) -> Iterator[None]:
        self._connection.execute(_BEGIN)
        self._in_snapshot = True
        try:
            yield
        finally:
            self._in_snapshot = False
            # Nothing was written, and a connection that is lost will say so at its next statement.
            with suppress(DatabaseError):
                self._connection.execute(_END)

    def row_versions(self, tables: Sequence[Table]) -> list[RowVersion | None]:
        return read_versions(self._connection, self.dialect, tables)

    def read_log(self, owner: str, requests: Sequence[LogRequest], *, may_write: bool, is_whole: bool) -> LogReading:
        if self._capture == "off":
            return LogReading([None] * len(requests))
        changes = self._tracking.read(owner, requests)
        is_missed = self._capture == "log" and requests and not any(changes)
        return LogReading(changes, ["Change Tracking serves no table. See `rowferry check`."] if is_missed else [])

    def check_log(self, owner: str, tables: Sequence[Table]) -> LogCheck:
        return LogCheck() if self._capture == "off" else self._tracking.check(tables, is_wanted=self._capture == "log")

    def fingerprints(self, selections: Sequence[Selection]) -> list[str | None]:
        """Leaves out tables with a masked column, whose hash is masked too and so the same whatever the rows hold.

        Nothing tells whether a query has such a column.
        """
        selects = [
            self.dialect.fingerprint(selection, number)
            for number, selection in enumerate(selections)
            if not (selection.table.query or any(map(is_masked, selection.columns)))
        ]
        rows = self.query(" UNION ALL ".join(selects)) if selects else []
        prints = {number: f"{count}:{total or 0}" for number, count, total in rows}
        return [prints.get(number) for number in range(len(selections))]

    def check(self, tables: Sequence[Table]) -> list[Finding]:
        return check(self._connection, self.dialect, tables)

    def cancel(self) -> None:
        self._connection.cancel()

    def close(self) -> None:
        self._connection.close()
