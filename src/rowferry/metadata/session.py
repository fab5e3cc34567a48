"""One command's own connection to the target: it finds and creates the metadata tables, and holds the lock."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TypeVar

from rowferry.metadata.audit import AUDIT_TYPES, AuditQuery, Mismatches
from rowferry.metadata.control import CONTROL_TYPES
from rowferry.metadata.discovery import DISCOVERY_TYPES, DiscoveryTable
from rowferry.metadata.lease import break_lease, hold_lease
from rowferry.metadata.migrations import ADDED_COLUMNS
from rowferry.metadata.runs import RUN_TYPES, RunTable
from rowferry.metadata.state import STATE_TYPES, States, StateTable
from rowferry.metadata.store import Metadata, RunContext
from rowferry.model.catalog import Catalog, Table
from rowferry.model.control import CONTROL_COLUMNS, ControlRow
from rowferry.model.errors import ConfigError, DatabaseError, LockedError, TransientError
from rowferry.model.health import RunRecord
from rowferry.model.names import SchemaName, TableName
from rowferry.model.plan import STAGE_PREFIX, MetadataTables
from rowferry.model.reports import AuditEntry, Observer
from rowferry.model.settings import Settings
from rowferry.model.state import TableState
from rowferry.model.types import ColumnType
from rowferry.planning.mappings import resolved
from rowferry.planning.naming import folded_table, short_hash, target_table
from rowferry.planning.ranges import resumable_mark
from rowferry.ports import Lockable, TableLockable, Target
from rowferry.queries import drop_quietly, execute_all, transaction
from rowferry.registry import is_billed, open_target
from rowferry.sql.metadata import OwnTable, own_columns
from rowferry.workers.pool import Cluster, WorkerContext
from rowferry.workers.retry import CONNECT_ATTEMPTS, Outages, with_retries

Result = TypeVar("Result")

_LOCK_POLL_SECONDS, _BILLED_LOCK_POLL_SECONDS = 0.2, 15
# All sessions of a target may share one store of locks, which usually has room for some 6,000.
MOST_TABLE_LOCKS = 1_000


@contextmanager
def open_session(
    settings: Settings, *, read_only: bool = False, audit_id: str = "", connect: Callable[[], Target] | None = None
) -> Iterator[Session]:
    """Connects, and writes nothing yet."""
    connect = connect or partial(open_target, settings.target, read_only=read_only, audit_id=audit_id)
    with ExitStack() as cleanup:
        yield Session(settings, connect, audit_id, cleanup)


@contextmanager
def open_locked_session(
    settings: Settings, audit_id: str, *, wait: bool, tables_of: Callable[[Session], Collection[TableName]]
) -> Iterator[Session]:
    """Connects, and takes the lock. Without `wait`, another's lock on it or on the target's file is an error.

    Where the target can lock single tables, it locks those that `tables_of` gives, if it gives any.
    """
    while True:
        with ExitStack() as cleanup:
            try:
                session = cleanup.enter_context(open_session(settings, audit_id=audit_id))
                session.lock(tables_of(session) if isinstance(session.target, TableLockable) else ())
            except LockedError:
                if not wait:
                    raise
            else:
                yield session
                return
        time.sleep(_BILLED_LOCK_POLL_SECONDS if is_billed(settings.target) else _LOCK_POLL_SECONDS)


class Session(Metadata):
    """All else that a command needs of the metadata. `notices` are for its report."""

    def __init__(self, settings: Settings, connect: Callable[[], Target], audit_id: str, cleanup: ExitStack) -> None:
        self.settings, self.connect, self.audit_id = settings, connect, audit_id
        self.verify_lock: Callable[[], None] = lambda: None
        self._cleanup, self._holds_lock, self._outages = cleanup, False, Outages()
        self._locked_tables: frozenset[TableName] = frozenset()  # none under the whole lock
        self.target = with_retries(lambda _: self.connect(), attempts=CONNECT_ATTEMPTS)
        cleanup.callback(lambda: self.target.close())
        self.dialect = self.target.dialect
        self.notices: list[str] = []
        self._schemas: set[SchemaName] = set()
        self.find_tables()

    def worker_context(self, observer: Observer, cluster: Cluster | None = None) -> WorkerContext:
        return WorkerContext(self.connect, observer, self.verify_lock, cluster=cluster, outages=self._outages)

    def ask(self, action: Callable[[Target], Result]) -> Result:
        """Runs something that is safe to repeat, on a new connection if this one is lost."""

        def attempt(earlier: int) -> Result:
            if earlier:
                self._reconnect()
            return action(self.target)

        return with_retries(attempt)

    def _reconnect(self) -> None:
        with suppress(TransientError):
            self.target.query("SELECT 1")
            return
        self.target.close()
        self.target = self._outages.connect("target", self.connect)
        if self._holds_lock and isinstance(self.target, Lockable):
            self._take_own_lock(self.target)

    # The catalogue

    def read_catalog(self, tables: Iterable[TableName], *, again: bool = False) -> Catalog:
        """Gives the catalogue, extended to the schemas of `tables`."""
        names = (name for table in tables for name in (table, folded_table(table, self.dialect)))
        schemas = self._schemas | {name.schema_name for name in names if name.schema}
        if again or schemas != self._schemas:
            self.catalog: Catalog = self.ask(lambda target: target.catalog(schemas))
            self._schemas = schemas
        return self.catalog

    def find_tables(self) -> None:
        """Reads the catalogue again, and finds the metadata tables in it."""
        typed_control = self.settings.control_table
        typed_audit = self.settings.audit_table or typed_control.schema_name.table("load_audit")
        self.read_catalog([typed_control, typed_audit], again=True)
        control = self.find(typed_control)
        self.tables = MetadataTables(
            control=control,
            audit=self.find(typed_audit),
            state=self.find(control.name.schema_name.table("load_state")),
            lease=self.find(control.name.schema_name.table("load_lock")),
            discovery=self.find(control.name.schema_name.table("load_discovery")),
            runs=self.find(control.name.schema_name.table("load_run")),
            stage_prefix=self.dialect.fold_table(f"{STAGE_PREFIX}{short_hash(str(control.name), 6)}_"),
        )
        self._control.validate()
        self._audit.validate()

    def find(self, typed: TableName) -> Table:
        """Gives the table that `typed` names. It has no columns if it does not exist."""
        name = target_table(typed, self.catalog, self.dialect)
        return self.catalog.find(name) or Table(name, ())

    def create_schemas(self, tables: Iterable[TableName]) -> None:
        for schema in sorted({table.schema_name for table in tables} - self.catalog.schemas):
            with self._in_turn(self.target, schema.table("")):
                self.target.execute(self.dialect.create_schema(schema))
            self.catalog = replace(self.catalog, schemas=self.catalog.schemas | {schema})

    def complete(self, table: Table, types: Mapping[str, ColumnType], *, waits: bool = True) -> Table:
        """Creates the table, or adds the columns that it lacks. Nothing in it is changed."""
        self.create_schemas([table.name])
        present = OwnTable(table, self.dialect).columns
        missing = own_columns({name: wanted for name, wanted in types.items() if name not in present}, self.dialect)
        if not present:
            self.target.execute(self.dialect.create_table(table.name, missing))
        for column in missing if present else ():
            for ddl in self.dialect.add_column(table.name, column):
                self.target.execute(ddl if waits else self.dialect.without_waiting(ddl))
        return replace(table, columns=(*table.columns, *missing))

    # The lock

    def lock(self, tables: Collection[TableName] = ()) -> None:
        """Admits one run at a time for each control table, or for each of `tables`, which needs a `TableLockable`.

        What was read before may be stale, so it is read again.
        """
        self._locked_tables = frozenset(table.folded() for table in tables if len(tables) <= MOST_TABLE_LOCKS)
        if isinstance(self.target, Lockable):
            self._take_own_lock(self.target)
        else:
            table, name = self.tables.lease, str(self.tables.control.name)
            self.create_schemas([table.name])
            lease = hold_lease(self.connect, self.target, table.name, bool(table.columns), name, self.audit_id)
            self.verify_lock = self._cleanup.enter_context(lease)
        self._holds_lock = True
        self.find_tables()

    def break_lease(self) -> str | None:
        return break_lease(self.target, self.tables.lease.name, str(self.tables.control.name))

    def require_locked(self, tables: Iterable[TableName]) -> None:
        if self._locked_tables and not self._locked_tables.issuperset(table.folded() for table in tables):
            raise LockedError("the chosen tables changed while the run was locking them.", "Run again.")

    def _take_own_lock(self, target: Lockable) -> None:
        name = self.tables.control.name
        if self._locked_tables and isinstance(target, TableLockable):
            taken = target.try_lock_tables(name, self._locked_tables)
        else:
            taken = None if target.try_lock(name) else name
        if taken:
            raise LockedError(
                f"another run holds the lock on {taken}.",
                "Wait for it to end, as `rowferry run --wait` does. The lock goes when its connection does.",
            )

    def _in_turn(self, target: Target, name: TableName) -> AbstractContextManager[None]:
        """Keeps the runs that share the lock from working on `name` at once."""
        return transaction(target, name) if self._locked_tables else nullcontext()

    def _is_only_run(self) -> bool:
        if self._locked_tables and isinstance(self.target, TableLockable):
            return self.target.is_only_holder(self.tables.control.name)
        return True

    # The control table

    @property
    def has_control(self) -> bool:
        return self._control.exists

    def read_control(self) -> list[ControlRow]:
        return [resolved(row, self.settings.scripts) for row in self.read_written_control()]

    def read_written_control(self) -> list[ControlRow]:
        return self.ask(self._control.read)

    def write_control(
        self,
        new: Sequence[ControlRow],
        old: Sequence[ControlRow] = (),
        successors: Mapping[int, ControlRow] | None = None,
    ) -> None:
        """Replaces `old` with `new`. A hand-built table gains a column only when a new row has a value for it."""
        used = [name for name in CONTROL_COLUMNS if not self.has_control or any(getattr(row, name) for row in new)]

        def complete() -> None:
            control = self.complete(self.tables.control, {name: CONTROL_TYPES[name] for name in used})
            self.tables = replace(self.tables, control=control)

        self.create_schemas([self.tables.control.name])
        if not self.has_control:  # What was seen for an earlier table of its name no longer counts.
            execute_all(self.target, self._discovery.forget())
        if not self.dialect.transactional_ddl:
            complete()
        with transaction(self.target, self.tables.control.name):
            complete()
            execute_all(self.target, self._control.rewrite(old, new, successors or {}))

    # The discovery table

    @property
    def _discovery(self) -> DiscoveryTable:
        return DiscoveryTable(self.tables.discovery, self.dialect, self.tables.control.name)

    def read_seen(self) -> dict[str, set[str]]:
        return self.ask(self._discovery.read) if self.has_control else {}

    def add_seen(self, seen: Mapping[str, Collection[str]]) -> None:
        if any(seen.values()):
            self.tables = replace(self.tables, discovery=self.complete(self.tables.discovery, DISCOVERY_TYPES))
            execute_all(self.target, self._discovery.add(seen))

    # The audit table

    def prepare_audit(self) -> None:
        is_usable, is_complete = self._audit.is_ours, set(AUDIT_TYPES) <= set(self._audit.columns)
        try:
            self.tables = replace(self.tables, audit=self.complete(self.tables.audit, AUDIT_TYPES, waits=not is_usable))
        except DatabaseError as error:
            # Someone may be reading the table or adding the same columns, or this login may only add rows.
            if not is_usable:
                raise
            self.read_catalog([], again=True)
            self.tables = replace(self.tables, audit=self.find(self.tables.audit.name))
            added = ", ".join(ADDED_COLUMNS)
            self.notices.append(f"{self.tables.audit.name} could not be given the columns {added}: {error.cause}")
        if not is_complete:
            with suppress(DatabaseError):  # It only saves time.
                execute_all(self.target, [self.dialect.without_waiting(sql) for sql in self._audit.index_mismatches()])

    def write_audit(self, entries: Collection[AuditEntry]) -> None:
        """Writes entries that no commit does. After a lost reply, only those that did not arrive are sent again."""
        pending = {entry.load_id or "": entry for entry in entries}
        tried = False

        def write(target: Target) -> None:
            nonlocal tried
            for arrived in self._audit.of_loads(target, list(pending)) if tried and pending else ():
                pending.pop(arrived.load_id or "", None)
            tried = True
            execute_all(target, self._audit.add(pending.values()))

        self.ask(write)

    def newest_entries(self, limit: int, query: AuditQuery) -> list[AuditEntry]:
        return self._audit.newest(self.target, limit, query)

    def newest_entries_of_each_kind(self) -> list[AuditEntry]:
        return self._audit.newest_of_each_kind(self.target)

    def forget_watermarks(self, table: TableName) -> None:
        audit, label = self._audit, str(self.catalog.shorten(table))
        conditions = audit.equals("target_table_name", label), f"{audit.column('watermark')} IS NOT NULL"
        execute_all(self.target, [audit.update({"watermark": None}, *conditions)] if audit.is_ours else [])

    def prune_audit(self, before: datetime) -> int:
        self.ask(lambda target: self._runs.prune(target, before))
        return self.ask(lambda target: self._audit.prune(target, before))

    def last_mismatches(self) -> dict[str, Mismatches]:
        return self.ask(self._audit.last_mismatches)

    def changes_by_day(self, days: Sequence[datetime]) -> dict[str, list[int]]:
        return self._audit.changes_by_day(self.target, days)

    # The run table

    @property
    def _runs(self) -> RunTable:
        return RunTable(self.tables.runs, self.dialect, self.tables.control.name)

    def write_run(self, run: RunRecord) -> None:
        if not self._runs.exists:
            try:
                self.tables = replace(self.tables, runs=self.complete(self.tables.runs, RUN_TYPES))
            except DatabaseError:  # A command that needs no lock may have made it meanwhile.
                self.find_tables()
                if not self._runs.exists:
                    raise
        if not self._runs.is_ours:
            raise ConfigError(f"{self._runs.name} is not rowferry's run table.", "Rename it: rowferry needs that name.")
        self.ask(lambda target: execute_all(target, self._runs.add(run)))

    def newest_runs(self, limit: int, audit_id: str | None = None) -> list[RunRecord]:
        return self._runs.newest(self.target, limit, audit_id)

    def newest_runs_of_each_kind(self) -> list[RunRecord]:
        return self._runs.newest_of_each_kind(self.target)

    # The state

    def read_states(self, only: TableName | None = None) -> States:
        return self.ask(lambda target: self._state.read(target, only))

    def add_states(self, states: Mapping[TableName, TableState]) -> None:
        """Records states that no load has left."""
        if states:
            self.ask(lambda target: execute_all(target, self._state.add_all(states)))

    def forget_old_states(self, table: TableName) -> None:
        self.target.execute(self._state.forget_before(table, self._state.last_number(self.target, table, "")))

    def read_rivals(self, own: States) -> dict[str, list[tuple[str, TableState]]]:
        """Gives, by target table, the other control tables that have loaded it, each with the state that it left.

        They keep it in our state table or in one of their own schema. One that this login cannot read is not seen.
        """
        name, control = self.tables.state.name, str(self.tables.control.name)
        schemas = [s for s in self.ask(lambda target: target.schemas_with(name.name)) if s != name.schema_name]
        catalog = self.ask(lambda target: target.catalog([*schemas, name.schema_name])) if schemas else self.catalog
        found = {name.schema_name: own}
        for schema in schemas:
            if table := catalog.find(schema.table(name.name)):
                try:
                    found[schema] = self.ask(StateTable(table, self.dialect).read)
                except TransientError:
                    raise
                except (DatabaseError, ConfigError):
                    continue
        others = {str(table.name) for table in catalog.tables} - {control}
        rivals = defaultdict(list)
        for schema, states in found.items():
            for loaded, state in states.newest.items():
                if state.origin and state.origin.control in others:
                    rivals[loaded].append((f"the control table {state.origin.control}", state))
                elif not state.origin and states is not own:
                    rivals[loaded].append((f"a control table in the schema {schema}", state))
        return rivals

    def prepare_loads(self, states: States, user: str, keeps: Callable[[str], bool] | None = None) -> RunContext:
        """Makes the tables that a commit writes, and clears what earlier runs left. The lock is held.

        `keeps` says which stages a load can still resume, by what follows their prefix; by default, all that could be.
        """
        self._complete_for_loads()
        if statements := self._state.forget_stale(states):
            with self._in_turn(self.target, self.tables.state.name):
                execute_all(self.target, statements)
        prefix = self.tables.stage_prefix
        stages = [table.name for table in self.catalog.tables if table.name.name.startswith(prefix)]
        # Only a resumable stage is named for its table. Any other may belong to a run that shares the lock.
        is_only_run = bool(stages) and self._is_only_run()
        for stage in stages:
            end = stage.name.removeprefix(prefix).lower()
            if (keeps and not keeps(end)) if end.startswith(resumable_mark()) else is_only_run:
                drop_quietly(self.target, stage)
        return RunContext(self.audit_id, user, self.dialect, self.tables)

    def _complete_for_loads(self) -> None:
        is_complete = set(AUDIT_TYPES) <= set(self._audit.columns) and set(STATE_TYPES) <= set(self._state.columns)
        with ExitStack() as turn:
            if self._locked_tables and not is_complete:
                # The turn is taken on another connection, since this one's statements must each commit or fail alone.
                other = turn.enter_context(closing(self.connect()))
                turn.enter_context(self._in_turn(other, self.tables.control.name))
                self.find_tables()
            self.prepare_audit()
            self.tables = replace(self.tables, state=self.complete(self.tables.state, STATE_TYPES))
