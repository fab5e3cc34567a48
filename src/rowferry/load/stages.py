"""The kinds of stage: where rows wait between their source and the commit, and how they then reach the target."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

from rowferry.load.job import Applied, Extracted, Job, WriteMode
from rowferry.metadata import Metadata
from rowferry.model.catalog import Column
from rowferry.model.errors import DatabaseError, LockedError, TransientError
from rowferry.model.names import TableName
from rowferry.model.schema import ColumnMapping, TargetSchema
from rowferry.ports import Target
from rowferry.queries import count_rows, drop_quietly, execute_all, transaction
from rowferry.sql.ddl import emptying, schema_statements
from rowferry.sql.dialect import Value
from rowferry.sql.metadata_columns import LoadInfo
from rowferry.workers.pool import Worker


class Stage:
    """A table beside the target, from which the write mode takes the rows.

    `constants` are columns that a method must add to each row that it stages, with their values.
    """

    def __init__(self, job: Job, name: TableName, columns: Sequence[Column], *, is_retry: bool) -> None:
        self.job, self.name, self.columns, self.is_retry = job, name, columns, is_retry
        self.dialect = job.run.dialect
        self.constants: Mapping[Column, Value] = {}

    @contextmanager
    def open(self, worker: Worker) -> Iterator[None]:
        with ExitStack() as self._cleanup:
            self._cleanup.enter_context(self._lifetime(worker))
            self._cleanup.enter_context(_noticing_takeover(worker.target, self.name))
            yield

    def after_fill(self, target: Target, key: Sequence[ColumnMapping]) -> None:
        execute_all(target, self.dialect.after_fill(self.name, [mapped.name for mapped in key]))

    def add_table(self, target: Target, name: TableName, select: str) -> None:
        """Keeps the result of `select` for as long as the stage is open."""
        target.execute(self.dialect.drop_table(name))
        self._cleanup.callback(drop_quietly, target, name)
        target.execute(self.dialect.create_stage_as(name, select))

    def add_stage(self, target: Target, name: TableName, columns: Sequence[Column]) -> None:
        """Makes a second stage to fill, which lasts as long as this one is open."""
        target.execute(self.dialect.drop_table(name))
        self._cleanup.callback(drop_quietly, target, name)
        target.execute(self.dialect.create_stage(name, columns))

    def commit(self, worker: Worker, schema: TargetSchema) -> AbstractContextManager[None]:
        """Gives the table its schema, and holds the transaction in which its rows change.

        DDL stays outside: it would commit the transaction on some engines, and lock readers out on others. Only a new
        table is made inside, where the engine keeps it invisible until the commit.
        """
        ddl = schema_statements(schema, self.dialect)
        is_hidden = schema.is_new and self.dialect.transactional_ddl
        inside = ddl if is_hidden else emptying(schema.table, schema.emptied, self.dialect)
        return self._transaction(worker, before=[] if is_hidden else ddl, inside=inside)

    def apply(self, target: Target, mode: WriteMode, extracted: Extracted) -> Applied:
        return mode.apply(target, extracted)

    def preview(self, writes: Sequence[str]) -> list[str]:
        """Puts the stage's own statements around `writes`, which take its rows into the target."""
        return [self.create_statement(), *writes, self.dialect.drop_table(self.name)]

    def create_statement(self) -> str:
        return self.dialect.create_stage(self.name, self.columns)

    @contextmanager
    def _lifetime(self, worker: Worker) -> Iterator[None]:
        target = worker.target
        if self.is_retry:
            target.execute(self.dialect.drop_table(self.name))
        target.execute(self.create_statement())
        try:
            yield
        finally:
            drop_quietly(target, self.name)

    @contextmanager
    def _transaction(self, worker: Worker, *, before: Sequence[str] = (), inside: Sequence[str]) -> Iterator[None]:
        target, job = worker.target, self.job
        worker.context.check()
        worker.context.verify_lock()
        execute_all(target, before)
        with transaction(target, job.table):
            Metadata(target, job.run.tables).require_last(job.table, job.state, job.load_id)
            execute_all(target, inside)
            yield
            worker.context.verify_lock()


class RenamedStage(Stage):
    """A stage that has the target's own columns, and is renamed to it at the commit. Any old table is dropped then.

    Where a column can be added with a value at no cost, rowferry's own columns are added then too, and no row carries
    them on its way.
    """

    may_add_columns_last = True

    def __init__(self, job: Job, name: TableName, schema: TargetSchema, load_info: LoadInfo, *, is_retry: bool) -> None:
        super().__init__(job, job.table.schema_name.table(name.name), schema.stored_columns, is_retry=is_retry)
        self.constants = load_info.on_insert(schema)
        self._drop_old = [] if schema.is_new else [self.dialect.drop_table(job.table)]
        self._old_rows, self._add_own = 0, list[str]()
        if self.dialect.adds_filled_columns and self.may_add_columns_last:
            own = {column: self.constants.get(column) for column in schema.metadata_columns.values()}
            self._add_own = self.dialect.add_filled_columns(self.name, own)
            self.columns, self.constants = self.columns[: len(schema.columns)], {}

    def after_fill(self, target: Target, key: Sequence[ColumnMapping]) -> None:
        """Does nothing, since this stage is never joined."""

    def commit(self, worker: Worker, schema: TargetSchema) -> AbstractContextManager[None]:
        return self._take_place(worker)

    def apply(self, target: Target, mode: WriteMode, extracted: Extracted) -> Applied:
        mode.check_new_table(target, extracted)
        return Applied(inserted=extracted.staged.count, deleted=self._old_rows)

    def preview(self, writes: Sequence[str]) -> list[str]:
        return [self.create_statement(), *self._swap()]

    def create_statement(self) -> str:
        return self.dialect.create_table(self.name, self.columns)

    def _swap(self) -> list[str]:
        return [*self._add_own, *self._drop_old, self.dialect.rename_table(self.name, self.job.table.name)]

    def _take_place(self, worker: Worker) -> AbstractContextManager[None]:
        self._old_rows = count_rows(worker.target, self.job.table) if self._drop_old else 0
        return self._transaction(worker, inside=self._swap())


class DirectStage(RenamedStage):
    """The target itself, created and filled in one transaction, where nobody sees it. It has nothing to rename."""

    may_add_columns_last = False

    def __init__(self, job: Job, schema: TargetSchema, load_info: LoadInfo) -> None:
        super().__init__(job, job.table, schema, load_info, is_retry=False)

    @contextmanager
    def open(self, worker: Worker) -> Iterator[None]:
        with ExitStack() as self._cleanup, self._take_place(worker):
            yield

    def commit(self, worker: Worker, schema: TargetSchema) -> AbstractContextManager[None]:
        return nullcontext()

    def apply(self, target: Target, mode: WriteMode, extracted: Extracted) -> Applied:
        """The target counted the rows as it took them, and nobody else can have reached the table."""
        return replace(super().apply(target, mode, extracted), total=extracted.staged.count)

    def preview(self, writes: Sequence[str]) -> list[str]:
        return self._swap()

    def _swap(self) -> list[str]:
        return [*self._drop_old, self.create_statement()]


@contextmanager
def _noticing_takeover(target: Target, stage: TableName) -> Iterator[None]:
    """Explains a stage that has vanished: a run that takes the lock drops the stages that it finds."""

    def is_about_stage(error: DatabaseError) -> bool:
        return not isinstance(error, TransientError) and stage.name.casefold() in error.cause.casefold()

    try:
        yield
    except DatabaseError as error:
        try:
            if is_about_stage(error):
                count_rows(target, stage, "1 = 0")
        except DatabaseError as absence:
            if is_about_stage(absence):
                raise LockedError(
                    "another run took over: this run lost its lock, and the stage of this load was dropped.",
                    "Run again once no other run is loading.",
                ) from None
        raise
