"""Implements the Source port on MySQL and MariaDB."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC
from typing import Any

import pyarrow as pa

from rowferry.model.batches import arrow_schema
from rowferry.model.catalog import Catalog, Column, Selection, Table
from rowferry.model.errors import BusyError, DatabaseError, TransientError
from rowferry.model.log import LogCheck, LogReading, LogRequest
from rowferry.model.reading import Finding, Horizon, Losses, Moment, Snapshot, SourceOptions
from rowferry.model.url import Url
from rowferry.sources.mysql.catalog import has_snapshots, read_catalog, read_columns, read_comments, read_result_columns
from rowferry.sources.mysql.checks import check
from rowferry.sources.mysql.connection import MysqlConnection, error_code
from rowferry.sources.mysql.dialect import MysqlDialect
from rowferry.sources.mysql.log import check_log, read_log
from rowferry.sources.mysql.values import decode

# trx_started is in the zone of the server's machine, whatever the session's is.
_OLDEST_TRANSACTION = """
SELECT LEAST(NOW(6), COALESCE(CONVERT_TZ(MIN(trx_started), 'SYSTEM', '+00:00'), NOW(6))) AS instant
FROM information_schema.INNODB_TRX WHERE trx_is_read_only = 0"""

_MD5_OF_NOTHING = "d41d8cd98f00b204e9800998ecf8427e"
_NO_PRIVILEGE = 1227


class MysqlSource:
    def __init__(self, url: Url) -> None:
        self._url = url
        self._current = MysqlConnection(url)
        self._in_snapshot, self._options = False, SourceOptions()
        self.dialect = MysqlDialect(has_md5=self._has_md5())

    def _has_md5(self) -> bool:
        """Tries MD5, which from MySQL 9.6 is an optional component, and in FIPS mode answers with zeros."""
        try:
            return self.query("SELECT MD5('')") == [(_MD5_OF_NOTHING,)]
        except TransientError:
            raise
        except DatabaseError:
            return False

    @property
    def _connection(self) -> MysqlConnection:
        """Replaces a connection that an unread result has cost, except in a snapshot, which a new one cannot serve."""
        if self._current.abandoned and not self._in_snapshot:
            self._current = MysqlConnection(self._url)
            self.configure(self._options)
        return self._current

    def configure(self, options: SourceOptions) -> None:
        self._options = options
        self.query(f"SET SESSION lock_wait_timeout = {math.ceil(options.lock_seconds)}")

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.query(sql)

    def read(self, selection: Selection, losses: Losses) -> Generator[pa.RecordBatch, None, None]:
        columns, schema = selection.columns, arrow_schema(selection.columns)
        with closing(self._connection.stream(self.dialect.select(selection))) as batches:
            for fields in batches:
                arrays = [decode(field, column, losses) for field, column in zip(fields, columns, strict=True)]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def cancel(self) -> None:
        self._current.cancel()

    def close(self) -> None:
        self._current.close()

    def catalog(self) -> Catalog:
        return read_catalog(self._connection)

    def columns(self, table: Table) -> Sequence[Column]:
        if table.query:
            return read_result_columns(self._connection, table)
        return read_columns(self._connection, table.name)

    def comments(self) -> list[tuple[str, str, str | None, str]]:
        return read_comments(self._connection)

    def horizon(self) -> Horizon:
        try:
            return Horizon(self._moment(_OLDEST_TRANSACTION))
        except DatabaseError as error:
            if error_code(error) != _NO_PRIVILEGE:
                raise
            return Horizon()

    def now(self) -> Moment:
        return self._moment("SELECT NOW(6) AS instant")

    def _moment(self, instant_query: str) -> Moment:
        wall = f"CONVERT_TZ(instant, '+00:00', {self.dialect.text(self._connection.zone)})"
        instant, local = self.query(f"SELECT instant, {wall} FROM ({instant_query}) AS moment")[0]
        return Moment(instant.replace(tzinfo=UTC), local)

    @contextmanager
    def snapshot(self, table: Table) -> Iterator[Snapshot]:
        """Takes the table's lock before the snapshot: to an older one, a table that was swapped in is empty."""
        now = self.now()
        consistent = all(has_snapshots(self._connection, name) for name in table.parts or [table.name])
        self.query("START TRANSACTION READ ONLY")
        self._in_snapshot = True
        try:
            # The snapshot begins at the first row that is read. A view may have to be worked out whole to give one.
            self.query(f"SELECT 1 FROM {self.dialect.relation(table)} LIMIT {table.discoverable:d}")
            yield Snapshot(now, consistent)
        finally:
            # Nothing was written, and a lost connection has ended the transaction already.
            with suppress(DatabaseError):
                self.query("ROLLBACK")
            self._in_snapshot = False

    def is_awaited(self, table: Table) -> bool:
        """Queues for the table on another connection, as the application would. Seeing the locks needs more rights."""
        if self._options.max_connections:
            return False
        try:
            with closing(MysqlConnection(self._url)) as other:
                other.query("SET SESSION lock_wait_timeout = 1")
                other.query(f"SELECT 1 FROM {self.dialect.relation(table)} LIMIT 0")
        except DatabaseError as error:
            return isinstance(error, BusyError)
        return False

    def read_log(self, owner: str, requests: Sequence[LogRequest], *, may_write: bool, is_whole: bool) -> LogReading:
        return read_log(self._connection, self._url, self._options, owner, requests)

    def check_log(self, owner: str, tables: Sequence[Table]) -> LogCheck:
        return check_log(self._connection, self._url, self._options, owner, tables)

    def fingerprints(self, selections: Sequence[Selection]) -> list[str | None]:
        return list(self.query("SELECT " + ", ".join(f"({self.dialect.fingerprint(rows)})" for rows in selections))[0])

    def check(self, tables: Sequence[Table]) -> list[Finding]:
        return check(self._connection, self.dialect, tables, self.horizon())
