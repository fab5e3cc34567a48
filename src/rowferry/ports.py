"""What rowferry needs from a database. An adapter is a class that takes a `Url` and connects.

One thread uses a connection at a time; only `cancel` comes from another. An adapter turns every error of its driver
into `TransientError` (a new connection and another try may work) or `DatabaseError`, a failure to connect included,
and passes every statement that it sends to `log_statement`. No error quotes a row's value: see `without_values`.
No wait for the server is without a limit: see `rowferry.drivers.watchdog`.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from rowferry.model.catalog import Catalog, Column, Selection, Table
from rowferry.model.log import LogCheck, LogPosition, LogReading, LogRequest
from rowferry.model.names import SchemaName, TableName
from rowferry.model.reading import Finding, Horizon, Losses, Moment, RowVersion, Snapshot, SourceOptions
from rowferry.model.reports import SlotStatus
from rowferry.model.secrets import redact
from rowferry.sql.dialect import Dialect, TargetDialect

if TYPE_CHECKING:
    import pyarrow as pa

_statements = logging.getLogger("rowferry.sql")


def log_statement(sql: str) -> None:
    if _statements.isEnabledFor(logging.DEBUG):
        _statements.debug("%s", redact(sql))


class Connection(Protocol):
    @property
    def dialect(self) -> Dialect: ...

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """A small result, as Python values."""

    def read(self, selection: Selection, losses: Losses) -> Generator[pa.RecordBatch, None, None]:
        """Stream rows in the forms of `rowferry.model.batches`, with `arrow_schema(selection.columns)`.

        A value that cannot arrive exactly raises `unfit_value`, or, if the docs list its loss, is counted in `losses`.
        The generator may be advanced from another thread, and may be closed early; the connection is then only
        rolled back and closed.
        """

    def cancel(self) -> None:
        """End the statement in progress, if there is one. Never raises."""

    def close(self) -> None:
        """Closes it. Never raises, even if the connection is already lost."""


class Source(Connection, Protocol):
    def configure(self, options: SourceOptions) -> None:
        """Holds for the statements that follow. One that has waited `lock_seconds` for a lock raises `BusyError`."""

    def catalog(self) -> Catalog:
        """Every user table and view, in a few statements."""

    def horizon(self) -> Horizon:
        """Says what open transactions may still commit. It is taken once a run, before any table is read."""

    def now(self) -> Moment:
        """The time by the source's own clock. It waits for no table."""

    def snapshot(self, table: Table) -> AbstractContextManager[Snapshot]:
        """Lets `read`, `query` and `fingerprints` see one state of the table, where the engine allows.

        `table` has only the columns that will be read, since the login may be denied the others.
        """

    def columns(self, table: Table) -> Sequence[Column]:
        """The table's columns, with the types that they have now. It is asked in the snapshot, after the read.

        For a table with a `query`, they are those of its result, which is not computed.
        """

    def fingerprints(self, selections: Sequence[Selection]) -> list[str | None]:
        """For each, a short text that changes when any selected value does. At most `tables_per_query` are given.

        It is only ever compared with this source's own earlier answer. None means that there is no such evidence.
        """

    def check(self, tables: Sequence[Table]) -> list[Finding]:
        """Whether this login can read `tables`, and the settings that make reads safer. Writes nothing."""


class Target(Connection, Protocol):
    @property
    def dialect(self) -> TargetDialect: ...

    def catalog(self, schemas: Collection[SchemaName]) -> Catalog:
        """The tables in `schemas` and in the default schema, and which of those schemas exist, ignoring letter case.

        Each column's type is what `dialect.stored_type` would have answered in order to create it.
        """

    def schemas_with(self, table: str) -> list[SchemaName]:
        """The schemas of the current database in which this login sees a table of that name, in any letter case."""

    def execute(self, sql: str) -> None:
        """Run one statement. Outside `transaction` it commits at once."""

    def fill(self, table: TableName, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> int:
        """Bulk-load `batches`, which have `arrow_schema(columns)`, and return the target's own count of rows taken.

        `table` was made by `dialect.create_stage(table, columns)`; with `dialect.transactional_ddl` it can also be
        a new table in the open transaction. An error raised by `batches` passes through unchanged. In a transaction,
        and unless `table` is a private stage, it may raise `StageRefusedError`.
        """

    def transaction(self, table: TableName) -> AbstractContextManager[None]:
        """Commit on success and roll back on error, for work on `table`. Used only with `dialect.transactions`."""

    def check(self, schemas: Collection[SchemaName]) -> list[Finding]:
        """Whether this login can create, stage and load tables in `schemas`. Writes nothing."""


@runtime_checkable
class Lockable(Protocol):
    """A target with a lock of its own, which ends with the connection. Other targets get a lease row."""

    def try_lock(self, name: TableName) -> bool: ...


@runtime_checkable
class TableLockable(Protocol):
    """A `Lockable` whose lock is shared by runs that lock their own tables. A share keeps `try_lock` out."""

    def try_lock_tables(self, name: TableName, tables: Collection[TableName]) -> TableName | None:
        """Gives None if all is locked, and else what another run holds: `name`, or one of `tables`."""

    def is_only_holder(self, name: TableName) -> bool: ...


@runtime_checkable
class Versioned(Protocol):
    """A source that gives a row a new version whenever it is written. `Dialect.written_since` selects by it."""

    def row_versions(self, tables: Sequence[Table]) -> list[RowVersion | None]:
        """For each, where its versions stand now; None if this login has none for it that can be relied on."""


@runtime_checkable
class Commented(Protocol):
    def comments(self) -> Iterable[tuple[str, str, str | None, str]]:
        """Each comment that this login sees, after its schema, its table and, unless it is the table's, its column."""


@runtime_checkable
class Published(Protocol):
    """A source whose catalogue tells what change files that are made from its log will lack."""

    def logged_columns(self) -> Iterable[tuple[str, str, str, bool, bool | None]]:
        """A schema, a table and a column; whether a delete logs it; and whether its default, if any, is a constant."""


@runtime_checkable
class Logged(Protocol):
    """A source with a log of the keys that were written."""

    def read_log(self, owner: str, requests: Sequence[LogRequest], *, may_write: bool, is_whole: bool) -> LogReading:
        """Reads the log once for all the tables, up to the last transaction that a new snapshot would see.

        If it `may_write`, it first sets up what it needs, under the name `owner`. `is_whole` says that no other
        table is wanted. What the login may not do is a notice or nothing, and never an error.
        """

    def check_log(self, owner: str, tables: Sequence[Table]) -> LogCheck:
        """What keeps the log from serving `tables`, each time with its statement. Writes nothing."""


@runtime_checkable
class Retaining(Protocol):
    """A source that keeps its log for us, until it is told to let go."""

    def release_log(self, owner: str, needed: Collection[LogPosition], patience: int) -> None:
        """Keeps only what the `needed` positions need. One that is more than `patience` bytes behind is given up."""

    def slots(self) -> list[SlotStatus]:
        """All that rowferry has in this database, whoever their owners are."""

    def drop_slot(self, owner: str) -> Iterator[str]:
        """Removes whatever is left of what `owner` set up, and names each thing once it is gone."""


@runtime_checkable
class Sharing(Protocol):
    """A source whose snapshot other connections can read too."""

    def share(self) -> str:
        """Gives a token with which to `join` the open `snapshot`. It is good until that ends."""

    def join(self, table: Table, token: str) -> AbstractContextManager[object]: ...

    def ranges(self, table: Table, count: int) -> list[str]:
        """About `count` conditions, each quick to read, of which every row of a plain table meets exactly one."""


@runtime_checkable
class Yielding(Protocol):
    """A source that can tell when a read should give way."""

    def is_awaited(self, table: Table) -> bool:
        """Whether DDL waits for the open snapshot of `table`, and so holds up everyone who comes after it."""


@runtime_checkable
class Slicing(Protocol):
    """A target that needs less memory for large rows if it merges them a slice of the keys at a time."""

    def may_slice(self, stage: TableName) -> None:
        """Says, before this private stage is filled, that only its key is read until `count_slices` is called."""

    def count_slices(self, stage: TableName, table: TableName | None) -> int:
        """In how many slices to merge the stage into `table`, which is None if it is new. 0 means in the usual way."""

    def slices(
        self, stage: TableName, table: TableName, key: Sequence[Column], count: int, into: TableName
    ) -> Generator[tuple[TableName, TableName], None, None]:
        """Yields copies of each slice of the stage and of `table`. What the second then holds is committed `into`."""


@runtime_checkable
class Exporter(Protocol):
    """A source that can hand rows to a target of the same engine without decoding them."""

    def export(self, selection: Selection, constants: Mapping[Column, str]) -> Generator[tuple[bytes, int], None, None]:
        """Chunks of the engine's bulk format, each with its row count. Each row ends with the SQL `constants`."""


@runtime_checkable
class Importer(Protocol):
    def ingest(self, table: TableName, columns: Sequence[Column], chunks: Iterable[bytes]) -> int:
        """As `Target.fill`, for what the same engine's `Exporter` wrote."""
