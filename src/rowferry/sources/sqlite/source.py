"""Implements the Source port on one read-only connection to the file. Arrow is imported only when rows are read."""

from __future__ import annotations

import hashlib
import marshal
import re
import sqlite3
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rowferry.model.catalog import Catalog, Column, Identity, Selection, Table
from rowferry.model.errors import ConfigError, DatabaseError, table_is_locked
from rowferry.model.reading import Finding, Horizon, Losses, Moment, Snapshot, SourceOptions
from rowferry.model.url import Url
from rowferry.ports import log_statement
from rowferry.sources.sqlite.catalog import read_catalog, read_columns
from rowferry.sources.sqlite.dialect import SqliteDialect
from rowferry.sources.sqlite.digests import lend_functions

if TYPE_CHECKING:
    import pyarrow as pa

_HASHED_ROWS = 16
_WITHOUT_REFERENCES = 2  # Later versions of the format depend on which values happen to be one object.


class SqliteSource:
    dialect = SqliteDialect()

    def __init__(self, url: Url) -> None:
        self._path = Path(url.path)
        if not self._path.is_file():
            raise ConfigError(f"the SQLite file {self._path} does not exist.", "Correct the source's path.")
        with self._translated():
            self._connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False
            )
        lend_functions(self._connection)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if undecodable := re.match(r"Could not decode to UTF-8 column '(.*?)' with text", str(error), re.DOTALL):
                from rowferry.drivers.values import not_text

                names = re.findall(r"`((?:[^`]|``)+)`", undecodable[1])
                raise not_text(names[0] if names else undecodable[1], "text that is not UTF-8") from None
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise table_is_locked(self._path) from None
            raise DatabaseError(f"SQLite refused, for {self._path}: {error}.", "--debug shows the statement.") from None

    def configure(self, options: SourceOptions) -> None:
        self.query(f"PRAGMA busy_timeout = {round(options.lock_seconds * 1000)}")

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with self._cursor(sql) as cursor:
            return cursor.fetchall()

    def catalog(self) -> Catalog:
        # A file has no id. Its inode will not do, since a new file can get that of a deleted one.
        return replace(read_catalog(self.query), identity=Identity(str(self._path)))

    def columns(self, table: Table) -> Sequence[Column]:
        if not table.query:
            return read_columns(self.query, table.name.name)
        # Only a view shows the declared types. A temporary one is no part of the file.
        self.query(f"CREATE TEMPORARY VIEW rowferry_query AS SELECT * FROM {self.dialect.relation(table)}")
        try:
            return read_columns(self.query, "rowferry_query")
        finally:
            self.query("DROP VIEW temp.rowferry_query")

    def horizon(self) -> Horizon:
        return Horizon()

    def now(self) -> Moment:
        instant = datetime.now(UTC)
        # CURRENT_TIMESTAMP writes UTC and programs often write local time: neither is taken for the future.
        return Moment(instant, max(instant.replace(tzinfo=None), instant.astimezone().replace(tzinfo=None)))

    @contextmanager
    def snapshot(self, table: Table) -> Iterator[Snapshot]:
        self.query("BEGIN")
        try:
            yield Snapshot(self.now(), consistent=True)
        finally:
            with suppress(DatabaseError):
                self.query("ROLLBACK")

    def read(self, selection: Selection, losses: Losses) -> Generator[pa.RecordBatch, None, None]:
        from rowferry.sources.sqlite.values import batches

        with self._cursor(self.dialect.select(selection)) as cursor:
            yield from batches(cursor, selection.columns)

    @contextmanager
    def _cursor(self, sql: str) -> Iterator[sqlite3.Cursor]:
        log_statement(sql)
        with self._translated(), closing(self._connection.execute(sql)) as cursor:
            yield cursor

    def fingerprints(self, selections: Sequence[Selection]) -> list[str | None]:
        """Hashes the rows here: SQLite has no hash function, but the file is at hand."""
        found: list[str | None] = []
        for selection in selections:
            digest = hashlib.sha256()
            names = self.dialect.names(selection)
            self._connection.text_factory = bytes  # Text need not be valid, and decoding it would take time.
            try:
                with self._cursor(self.dialect.select_from(selection, names)) as cursor:
                    while rows := cursor.fetchmany(_HASHED_ROWS):
                        digest.update(marshal.dumps(rows, _WITHOUT_REFERENCES))
            finally:
                self._connection.text_factory = str
            found.append(digest.hexdigest())
        return found

    def check(self, tables: Sequence[Table]) -> list[Finding]:
        if self.query("PRAGMA journal_mode")[0][0] == "wal":
            return []
        return [Finding(str(self._path), "its writers wait while a table is read", "PRAGMA journal_mode = WAL;")]

    def cancel(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.interrupt()

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._connection.close()
