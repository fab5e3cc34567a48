"""Implements the Source port on Oracle."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.model.batches import BATCH_BYTES, arrow_schema
from rowferry.model.catalog import Catalog, Column, Selection, Table
from rowferry.model.errors import DatabaseError, TransientError
from rowferry.model.reading import Finding, Horizon, Losses, Moment, RowVersion, Snapshot, SourceOptions
from rowferry.model.url import Url
from rowferry.sources.oracle.catalog import COMMENTS, read_catalog, read_columns, read_storage
from rowferry.sources.oracle.checks import check
from rowferry.sources.oracle.connection import OracleConnection
from rowferry.sources.oracle.dialect import OracleDialect
from rowferry.sources.oracle.errors import DENIED, error_code
from rowferry.sources.oracle.types import BOUNDED, LOBS, base_type, declared_length, result_column
from rowferry.sources.oracle.values import decode
from rowferry.sources.oracle.versions import read_versions

_CHARACTER_SET = "SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET'"
_NOW = "SELECT TO_CHAR(SYSTIMESTAMP, 'YYYY-MM-DD HH24:MI:SS.FF6TZH:TZM') FROM dual"
_OLDEST_TRANSACTION = "SELECT CEIL((SYSDATE - MIN(start_date)) * 86400) FROM gv$transaction"

_JUST_ALTERED, _SECONDS_TO_SETTLE = "ORA-01466", 6
_ASSUMED_LOB_BYTES, _ASSUMED_VALUE_BYTES = 128 << 10, 40


class OracleSource(OracleConnection):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        try:
            self.dialect = OracleDialect(is_utf8=self.query(_CHARACTER_SET) == [("AL32UTF8",)])
        except BaseException:
            self.close()
            raise

    def configure(self, options: SourceOptions) -> None:
        """Does nothing: Oracle's readers wait for no writer, and a session cannot limit their wait for DDL."""

    def read(self, selection: Selection, losses: Losses) -> Generator[pa.RecordBatch, None, None]:
        columns, schema = selection.columns, arrow_schema(selection.columns)
        lobs = [place for place, column in enumerate(columns) if base_type(column) in LOBS]
        with closing(self.stream(self.dialect.select(selection), _batch_rows(columns))) as batches:
            for fields in batches:
                for place, flag in zip(lobs, fields[len(columns) :], strict=True):
                    fields[place] = pc.if_else(flag.is_valid(), pc.fill_null(fields[place], ""), None)
                arrays = [decode(field, column, losses) for field, column in zip(fields, columns, strict=False)]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def catalog(self) -> Catalog:
        return read_catalog(self)

    def columns(self, table: Table) -> Sequence[Column]:
        if not table.query:
            return read_columns(self, self.dialect, table.name)
        fields = self.describe(f"SELECT * FROM {self.dialect.relation(table)} WHERE 1 = 0")
        return [result_column(f.name, f.type_code.name, f.precision, f.scale, f.display_size) for f in fields]

    def comments(self) -> list[tuple[str, str, str | None, str]]:
        return self.query(COMMENTS)

    def horizon(self) -> Horizon:
        now = self.now()
        try:
            seconds = self.query(_OLDEST_TRANSACTION)[0][0]
        except DatabaseError as error:
            if error_code(error) not in DENIED:
                raise
            return Horizon()
        # Both dates are whole seconds, so their difference can be a second short.
        age = timedelta(seconds=0 if seconds is None else max(seconds, 0) + 1)
        return Horizon(Moment(now.instant - age, now.wall - age))

    def now(self) -> Moment:
        now = datetime.fromisoformat(self.query(_NOW)[0][0])
        return Moment(now.astimezone(UTC), now.replace(tzinfo=None))

    @contextmanager
    def snapshot(self, table: Table) -> Iterator[Snapshot]:
        """Opens a read-only transaction, whose every query runs at the SCN of its start with no flashback privilege.

        That does not hold across DDL: a table that is truncated or exchanged can read as empty, with no error.
        """
        now, storage = self.now(), read_storage(self, self.dialect, table)
        try:
            self._begin(table)
            yield Snapshot(now, consistent=True)
        finally:
            # Nothing was written, and a lost connection has ended the transaction already.
            with suppress(DatabaseError):
                self.rollback()
        # A new partition does no harm.
        if not storage <= read_storage(self, self.dialect, table):
            raise TransientError("it was truncated, moved or replaced while it was read.", "Run again.")

    def _begin(self, table: Table) -> None:
        """Waits out a refusal of a table that may be younger than the SCN, whose time is known to about 3 seconds."""
        for waited in range(_SECONDS_TO_SETTLE + 1):
            self.rollback()  # SET TRANSACTION must come first, and a view over a link begins a transaction
            self.query("SET TRANSACTION READ ONLY")
            try:
                self.query(f"SELECT 1 FROM {self.dialect.relation(table)} WHERE ROWNUM = 1")
            except DatabaseError as error:
                if error_code(error) != _JUST_ALTERED or waited == _SECONDS_TO_SETTLE:
                    raise
                time.sleep(1)
            else:
                return

    def row_versions(self, tables: Sequence[Table]) -> list[RowVersion | None]:
        return read_versions(self, self.dialect, tables)

    def fingerprints(self, selections: Sequence[Selection]) -> list[str | None]:
        queries = [
            self.dialect.select_from(selection, f"{place}, {aggregate}")
            for place, selection in enumerate(selections)
            if (aggregate := self.dialect.fingerprint(selection))
        ]
        prints: dict[int, str] = dict(self.query(" UNION ALL ".join(queries))) if queries else {}
        return [prints.get(place) for place in range(len(selections))]

    def check(self, tables: Sequence[Table]) -> list[Finding]:
        return check(self, self.dialect, tables, self.horizon())


def _batch_rows(columns: Sequence[Column]) -> int:
    """Guesses the rows per fetch, which the driver fixes before it sees one. Few values fill their declared length."""
    width = sum(
        declared_length(column) + _ASSUMED_VALUE_BYTES if base_type(column) in BOUNDED else _ASSUMED_LOB_BYTES
        for column in columns
    )
    return max(1, min(2 * BATCH_BYTES // width, 50_000))
