"""What a run has to do: the control rows, the sources and the target, brought together into plans."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress

from rowferry.clock import now
from rowferry.load.modes import LOAD_TYPES
from rowferry.metadata import Mismatches, Session, States
from rowferry.model.catalog import Catalog
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import ConfigError, DatabaseError, RowferryError, TableError, rows_are_hidden, together
from rowferry.model.log import LogChanges
from rowferry.model.plan import LoadPlan, Window
from rowferry.model.reading import Moment, RowVersion
from rowferry.model.schema import BATCH_ID, GENERATION, SchemaRequest
from rowferry.model.scripts import transformed
from rowferry.model.settings import RunOptions, TableFilter
from rowferry.model.spec import VERIFY_ALWAYS, VERIFY_NEVER, AuditLevel, OnDrift, TableMapping, TableSpec
from rowferry.model.state import TableState
from rowferry.planning.checkpoints import is_costly_to_probe, may_skip, probed_rows
from rowferry.planning.comparison import liveness_columns
from rowferry.planning.discovery import hidden_columns
from rowferry.planning.doubts import (
    doubt,
    has_mendable_mismatch,
    is_due,
    logged_verify_interval,
    verify_interval,
    written_since,
)
from rowferry.planning.guards import (
    has_allowed_policies,
    is_other_database,
    new_columns,
    objections,
    origin_of,
    overridden,
    require_apart,
    require_unread,
    require_visible,
    transforms_used,
)
from rowferry.planning.log import is_count_due, is_small, tells_all
from rowferry.planning.mappings import choose, is_active, join_mappings, mapping_of, may_be_chosen
from rowferry.planning.methods import choose_method, read_all
from rowferry.planning.plan import alteration_of, as_altered, plan_load, schema_request
from rowferry.planning.ranges import plan_split
from rowferry.planning.scripts import require_known_variables, unused_scripts
from rowferry.planning.specs import build_spec
from rowferry.planning.windows import has_edited_watermark, plan_window, signature
from rowferry.ports import Sharing, Versioned
from rowferry.queries import count_each, first_row_of, query_count, rows_of
from rowferry.registry import has_slots, source_options
from rowferry.sql.metadata_columns import is_live
from rowferry.sync.edits import copy_hashes
from rowferry.sync.kept_rows import count_kept_rows
from rowferry.sync.log import SourceLog, read_log
from rowferry.sync.probes import Probe, probing
from rowferry.sync.repair import reread_plan
from rowferry.sync.source_queries import with_query
from rowferry.sync.sources import OpenSource, Sources

_PROBE_LOCK_SECONDS = 0.1
_NO_ROW = "1 = 0"
NO_TARGET_TABLE = TableError("the target table does not exist.", "`rowferry run` loads it.")


@dataclass
class RunPlan:
    """What a run has to do.

    `unchanged` plans need no load: their sources hold what they held at the last commit, and so do their counts.
    """

    plans: list[LoadPlan] = field(default_factory=list)
    unchanged: list[LoadPlan] = field(default_factory=list)
    problems: list[tuple[TableMapping, RowferryError]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    seconds: float = 0  # that it took to find this out
    logs: list[SourceLog] = field(default_factory=list)


@dataclass
class _Table:
    """What is known of a table before it is probed. `written` and `check` are as `choose_method` takes them.

    So is `by_log`. Unless it `counts`, a load from the log counts neither side.
    """

    spec: TableSpec
    source: OpenSource
    state: TableState | None
    window: Window
    is_consistent: bool
    version: RowVersion | None
    written: str
    check: str
    probe: Probe | None
    log: LogChanges | None
    by_log: bool
    counts: bool
    is_edited: bool = False


def chosen_specs(
    session: Session, sources: Sources, rows: Sequence[ControlRow], table_filter: TableFilter
) -> tuple[list[TableSpec], list[tuple[TableMapping, RowferryError]]]:
    settings, active = session.settings, [row for row in rows if is_active(row)]
    require_known_variables(settings.scripts, rows)
    needed = (cell(row.source_name).casefold() for row in active if may_be_chosen(row, settings, table_filter))
    catalogs = sources.catalogs(needed)
    given = settings.sources.get("") if settings.source_was_given else None
    if given and catalogs and all(settings.sources.get(name, given) != given for name in catalogs):
        raise ConfigError(
            f"every chosen control row has a SOURCE_NAME, so {given} would not be read.",
            "Give --source a name from [sources], or leave it out.",
        )
    singles = [mapping_of(row, catalogs) for row in active]
    catalog = session.read_catalog(single.target for single in singles)
    readers, states = cache(lambda: _readers(active, sources)), cache(session.read_states)
    specs, problems = [], []
    for mapping in choose(join_mappings(singles, catalog, session.dialect, session.tables), settings, table_filter):
        try:
            source = sources.get(mapping.source_name)
            dialects, control = (source.connection.dialect, session.dialect), session.tables.control.name
            mapping = with_query(mapping, source, settings.scripts, control)
            spec = build_spec(mapping, source.url, *dialects, control, settings, LOAD_TYPES)
            require_apart(spec, source.catalog, catalog.identity)
            if (existing := catalog.find(mapping.target)) and not existing.column(BATCH_ID):
                require_unread(mapping.target, catalog.identity, readers() if catalog.identity.instance else ())
            if spec.table.is_filtered and not has_allowed_policies(spec, states().of(mapping.target)):
                require_visible(spec, source_options(source.url))
                if mapping.source_name in settings.forced_sources:
                    spec = overridden(spec, [rows_are_hidden(doubt=spec.table.doubt)])
            specs.append(spec)
        except RowferryError as error:
            problems.append((mapping, error))
    return specs, problems


def _readers(rows: Sequence[ControlRow], sources: Sources) -> list[tuple[TableMapping, Catalog]]:
    """Maps the rows of every source that can be reached, whether or not they were chosen."""
    readers = []
    for row in rows:
        name = cell(row.source_name).casefold()
        with suppress(RowferryError):
            catalog = sources.get(name).catalog
            readers.append((mapping_of(row, {name: catalog}), catalog))
    return readers


def plan_run(
    session: Session,
    sources: Sources,
    states: States,
    rows: Sequence[ControlRow],
    table_filter: TableFilter,
    options: RunOptions,
) -> RunPlan:
    """Plans each chosen table. It writes nothing, except to set up a log that the user has asked for."""
    started = time.monotonic()
    specs, problems = chosen_specs(session, sources, rows, table_filter)
    result = RunPlan(problems=problems)
    is_whole = table_filter == TableFilter() and session.settings.only_source is None
    if is_whole:
        mappings = [*(spec.mapping for spec in specs), *(mapping for mapping, _ in problems)]
        result.notices = unused_scripts(session.settings.scripts, (mapping.source for mapping in mappings))
    # A source with a slot is visited even if none of its tables can be loaded, since its publication may do harm.
    names = session.settings.sources if is_whole else {mapping.source_name for mapping, _ in problems}
    by_source = defaultdict[str, list[TableSpec]](
        list, {name: [] for name in names if _has_open_slot(name, session, sources)}
    )
    for spec in specs:
        by_source[spec.mapping.source_name].append(spec)
    mismatches = session.last_mismatches() if states.newest else {}
    tables = []
    for name, own in by_source.items():
        source = sources.get(name)
        # What is asked from here on only saves work, so a locked table is left to its own load, which waits.
        with suppress(DatabaseError):
            source.connection.configure(replace(source_options(source.url), lock_seconds=_PROBE_LOCK_SECONDS))
        versions = row_versions(source, own)  # Before the log is read, so that the rows below them are in the copy.
        log = read_log(
            name, source, own, versions, session, states, may_write=not options.only_looks, is_whole=is_whole
        )
        result.logs.append(log)
        result.notices += log.notices
        tables += _tables(source, own, versions, log, session, states, mismatches, options)
    planned = []
    # The sources are probed while the target is counted and the plans are made.
    with probing([table.probe for table in tables if table.probe]):
        existing = [table for table in tables if session.catalog.find(table.spec.mapping.target)]
        rows_to_count = [_rows_to_count(table, session) for table in existing]
        answers = session.ask(lambda target: count_each(target, rows_to_count))
        counts = {table.spec.mapping.target: answer for table, answer in zip(existing, answers, strict=True)}
        _notice_edits([table for table in existing if isinstance(counts[table.spec.mapping.target], int)], session)
        for table in tables:
            target_rows = counts.get(table.spec.mapping.target, 0)
            try:
                if isinstance(target_rows, DatabaseError):
                    raise target_rows
                planned.append((table, _plan(table, session, options, target_rows), target_rows))
            except RowferryError as error:
                result.problems.append((table.spec.mapping, error))
    for table, plan, target_rows in planned:
        is_skipped = _is_unchanged(table, plan, target_rows) and plan.spec.mapping.label not in options.never_skipped
        plans = result.unchanged if is_skipped else result.plans
        plans.append(replace(plan, fingerprint=table.probe.fingerprint if table.probe else None))
    result.plans, stopped = guarded(result.plans, session, sources, states, force=options.force)
    result.problems += stopped
    return replace(result, seconds=time.monotonic() - started)


def _has_open_slot(name: str, session: Session, sources: Sources) -> bool:
    url = session.settings.sources.get(name)
    with suppress(RowferryError):
        return bool(url and has_slots(url) and source_options(url).capture == "log" and sources.get(name))
    return False


def guarded(
    plans: Sequence[LoadPlan], session: Session, sources: Sources, states: States, *, force: bool = False
) -> tuple[list[LoadPlan], list[tuple[TableMapping, RowferryError]]]:
    """Parts the plans that may write from those that a guard stops. With `force`, a guard only leaves a note."""
    rivals = session.read_rivals(states) if any(plan.request.existing for plan in plans) else {}
    transforms = transforms_used(states.newest.values(), session.tables.control.name)
    masks, allowed, stopped = states.masks, [], list[tuple[TableMapping, RowferryError]]()
    masked = _masked_columns(session, states) if any(map(new_columns, plans)) else set()
    for plan in plans:
        mapping = plan.spec.mapping
        source, others = sources.get(mapping.source_name), rivals.get(str(mapping.target), ())
        kept = count_kept_rows(plan, source.connection, session)
        errors = objections(plan, source.catalog, others, transforms, masks, masked, kept, session.dialect)
        if errors and not force:
            stopped.append((mapping, together(errors)))
        else:
            allowed.append(replace(plan, spec=overridden(plan.spec, errors)))
    return allowed, stopped


def _masked_columns(session: Session, states: States) -> set[str]:
    """Names the columns that any table's last load masked, or that its control row masks, chosen or not."""
    rows = (replace(row, exclude_columns=None) for row in session.read_control())
    return states.masked_columns | set(hidden_columns(rows))


def _notice_edits(tables: Sequence[_Table], session: Session) -> None:
    hashes = [(table, table.state.copy_hash) for table in tables if table.state and table.state.copy_hash]
    found = session.ask(lambda target: copy_hashes(target, [table.spec.mapping.target for table, _ in hashes]))
    for (table, last), current in zip(hashes, found, strict=True):
        if current != last:
            table.check, table.is_edited = "someone else has changed its copy", True


def _plan(table: _Table, session: Session, options: RunOptions, target_rows: int) -> LoadPlan:
    spec, reader, horizon = table.spec, table.source.connection.dialect, table.source.horizon
    existing = session.catalog.find(spec.mapping.target)
    # A count of live rows says nothing of flagged ones, or of closed versions.
    may_hide_rows = existing and _is_counted(table) and liveness_columns(spec, table.state, existing)
    is_empty = not (target_rows or may_hide_rows)
    request = schema_request(spec, existing, is_empty, table.state, options)
    if table.state and table.state.signature != signature(spec):
        request = _with_unemptied(request, session)
    request = _with_generations(_with_own_rows(request, session), spec, session)
    state, alteration = table.state, alteration_of(spec, existing, table.state, session.dialect)
    if alteration:
        spec = replace(spec, notes=(*spec.notes, *alteration.notes))
        state, request = alteration.state, as_altered(request, alteration)
    plan = plan_load(spec, table.window, request, state, horizon, session.dialect)
    catalog, control = table.source.catalog, session.tables.control.name
    origin = origin_of(spec, catalog, control, table.state, now(), is_taken=options.force or not existing)
    plan = replace(plan, version=table.version, origin=origin, log=table.log, alteration=alteration)
    if options.where:
        return reread_plan(plan, options.where, reader)
    if not options.full_refresh:
        plan = choose_method(plan, table.written, table.check, reader, session.dialect, by_log=table.by_log)
        plan = replace(plan, counts=table.counts or plan.method != "log")
    elif not is_empty:
        plan = read_all(plan, "a full refresh was asked for")
    return _split(plan, table, session)


def _with_unemptied(request: SchemaRequest, session: Session) -> SchemaRequest:
    """Finds the excluded columns that still have values, as they do if the table's last load type kept them."""
    table, recorded, dialect = request.existing, request.recorded, session.dialect
    names = [column.name for column in table.columns if column.name in recorded.excluded] if table and recorded else []
    if not (names and request.can_refill):
        return request
    counts = ", ".join(f"COUNT({dialect.quote(name)})" for name in names)
    [row] = session.ask(lambda target: target.query(f"SELECT {counts} FROM {dialect.table(request.table)}"))
    return replace(request, unemptied=frozenset(compress(names, row)))


def _with_own_rows(request: SchemaRequest, session: Session) -> SchemaRequest:
    """Finds out whether a table with no state was ever loaded. A load that failed may have added only the column."""
    batch_id = request.existing.column(BATCH_ID) if request.existing and not request.recorded else None
    if not (batch_id and request.excluded):
        return request
    dialect = session.dialect
    query = f"SELECT COUNT({dialect.quote(batch_id.name)}) FROM {dialect.table(request.table)}"
    return replace(request, has_lost_record=bool(session.ask(lambda target: query_count(target, query))))


def _with_generations(request: SchemaRequest, spec: TableSpec, session: Session) -> SchemaRequest:
    """Finds again which columns the old rows were loaded with, if the state is lost.

    They are those that have values. A history must also notice the first value in a column that was always NULL.
    New columns go to the table's end, so its first rows had all before the batch id, and later ones all before the
    generation's number.
    """
    table, dialect = request.existing, session.dialect
    marker = table.column(GENERATION) if table and spec.mode.keeps_versions and not request.recorded else None
    if not (table and marker) or spec.table.column(GENERATION):
        return request
    names, number = [column.name for column in table.columns], f"COALESCE({dialect.quote(marker.name)}, 0)"
    counts = ", ".join(f"COUNT({dialect.quote(name)})" for name in names)
    query = f"SELECT {number}, {counts} FROM {dialect.table(table.name)} GROUP BY {number}"
    loaded = {}
    for generation, *filled in session.ask(lambda target: target.query(query)):
        boundary = marker if generation else table.column(BATCH_ID)
        earlier = names[: table.columns.index(boundary)] if boundary and spec.mode.is_keyed else []
        loaded[int(generation)] = tuple(dict.fromkeys([*earlier, *compress(names, filled)]))
    return replace(request, generations=tuple(loaded.get(n, tuple(names)) for n in range(max(loaded, default=-1) + 1)))


def _split(plan: LoadPlan, table: _Table, session: Session) -> LoadPlan:
    source, settings = table.source.connection, session.settings
    shares, consistent = isinstance(source, Sharing), table.is_consistent
    if settings.executor and source_options(table.source.url).max_connections == 1:
        return plan  # The snapshot, which stays here, would take the only connection.
    return plan_split(
        plan, settings.split_rows, shares=shares, consistent=consistent, reader=source.dialect, writer=session.dialect
    )


def _rows_to_count(table: _Table, session: Session) -> str:
    """Gives all live rows of a table that may be skipped. Of any other, one row shows that it is not empty."""
    name = table.spec.mapping.target
    return live_rows(table.spec, table.state, session) if _is_counted(table) else first_row_of(session.target, name)


def live_rows(spec: TableSpec, state: TableState | None, session: Session) -> str:
    """Gives what follows FROM, for the rows of an existing target table that stand for rows of the source."""
    table = session.catalog.find(spec.mapping.target)
    assert table
    return rows_of(session.target, table.name, is_live(liveness_columns(spec, state, table), session.dialect))


def _is_counted(table: _Table) -> bool:
    return table.probe is not None and table.spec.audit_level is not AuditLevel.NONE


def _is_unchanged(table: _Table, plan: LoadPlan, target_rows: int) -> bool:
    is_quiet = table.by_log and not (table.counts or table.check or (table.log and table.log.keys))
    if not (is_quiet or (table.probe and table.probe.seems_unchanged)) or not table.state or table.is_edited:
        return False
    if plan.origin != table.state.origin or plan.alteration or plan.is_repair or table.state.hook_error:
        return False
    same_schema = not (plan.schema.changes or plan.schema.backfill) and plan.schema.record == table.state.schema
    is_left_empty = is_quiet and table.state.target_rows == 0
    return same_schema and (
        target_rows == table.state.target_rows if _is_counted(table) else target_rows > 0 or is_left_empty
    )


def _tables(
    source: OpenSource,
    specs: Sequence[TableSpec],
    versions: Sequence[RowVersion | None],
    log: SourceLog,
    session: Session,
    states: States,
    mismatches: Mapping[str, Mismatches],
    options: RunOptions,
) -> list[_Table]:
    is_consistent, moment, dialect = _has_snapshots(source, specs), source.now(), source.connection.dialect
    tables = []
    for spec, version in zip(specs, versions, strict=True):
        state = states.of(spec.mapping.target)
        differed = mismatches.get(spec.mapping.label, Mismatches())
        reason = doubt(spec, state, version, differed.checksums, dialect)
        if is_other_database(state, source.catalog.identity):
            reason = "the source is another database than at its last load"
        written = "" if reason else written_since(spec, state, version, dialect)
        interval = verify_interval(spec, state, version if written else None)
        changes = log.changes.get(spec.mapping.target)
        by_log, counts = not reason and tells_all(spec, state, changes), True
        if by_log and changes and state:
            interval = logged_verify_interval(spec, changes.position)
            counts = is_count_due(spec, state, changes, now(), differed.audit, is_following=options.is_following)
            # The scan that counts can find the row versions too, and those are of the same moment as the count.
            by_log = not (counts and changes.keys and written and (options.is_following or not is_small(spec, state)))
        elif changes and not (reason or written or spec.verify == VERIFY_NEVER):
            reason = changes.gap or "it has not been compared since its log was first read"
        if changes and changes.gap and state and state.log:
            spec = replace(spec, notes=(*spec.notes, f"The log was not used: {changes.gap}."))
        is_always = interval == VERIFY_ALWAYS  # Then the probe covers every row, and so does the comparison's work.
        if not reason and is_due(interval, state, now()):
            check = "VERIFY is always" if is_always else "VERIFY is due"
        else:
            check = reason
        probe = None
        is_loaded = session.catalog.find(spec.mapping.target) and not (options.full_refresh or options.where)
        if state and is_loaded and not reason and (is_always or not check):
            if not by_log:
                probe = _probe(source, spec, state, version, written, moment)
            elif counts and changes and not changes.keys and state.fingerprint and may_skip(spec):
                probe = Probe(source.connection, spec, state, spec.everything, _NO_ROW)
        window = plan_window(spec, state, moment)
        tables.append(
            _Table(spec, source, state, window, is_consistent, version, written, check, probe, changes, by_log, counts)
        )
    return tables


def _probe(
    source: OpenSource, spec: TableSpec, state: TableState, version: RowVersion | None, written: str, moment: Moment
) -> Probe | None:
    is_as_loaded = state.signature == signature(spec) and not has_edited_watermark(spec, state)
    if not (is_as_loaded and state.fingerprint and may_skip(spec)):
        return None
    if spec.table.is_filtered and not source_options(source.url).row_security:
        return None  # It may be read only in a snapshot of its own.
    if written and version and state.version:
        is_busy = version.writes != state.version.writes and is_costly_to_probe(spec, state)
        is_worthwhile = not (is_busy or has_mendable_mismatch(spec, state))
        return Probe(source.connection, spec, state, spec.everything, written) if is_worthwhile else None
    rows = probed_rows(spec, state, moment, source.connection.dialect)
    return Probe(source.connection, spec, state, rows) if rows else None


def row_versions(source: OpenSource, specs: Sequence[TableSpec]) -> list[RowVersion | None]:
    """Asks where the tables' row versions stand. A source that cannot say is read by another method."""
    tables = [spec.table for spec in specs if not spec.table.query]
    if tables and isinstance(source.connection, Versioned):
        with suppress(DatabaseError):
            found = iter(source.connection.row_versions(tables))
            return [None if spec.table.query else next(found) for spec in specs]
    return [None] * len(specs)


def _has_snapshots(source: OpenSource, specs: Sequence[TableSpec]) -> bool:
    """Tries one on any table that can be read now. The answer only helps to choose how a big table is split."""
    for spec in specs:
        with suppress(DatabaseError, ConfigError), source.connection.snapshot(spec.table_as_read) as snapshot:
            return snapshot.consistent
    return True


def comparison_plan(spec: TableSpec, session: Session, sources: Sources, states: States) -> LoadPlan:
    """Gives the plan of a load that reads everything, which says where each column lies."""
    if spec.scripts.transform:
        raise transformed(spec.scripts.transform, "diff")
    existing, state = session.catalog.find(spec.mapping.target), states.of(spec.mapping.target)
    if existing is None:
        raise NO_TARGET_TABLE
    request = schema_request(spec, existing, False, state, RunOptions())
    if request.remasked or alteration_of(spec, existing, state, session.dialect):
        raise TableError("its masks, their key or its renames are not those of its last load.", "Load it first.")
    if spec.on_drift is OnDrift.FAIL:
        request = replace(request, on_drift=OnDrift.SKIP)
    source = sources.get(spec.mapping.source_name)
    window = Window("it is compared", None, {})
    return plan_load(spec, window, _with_generations(request, spec, session), state, source.horizon, session.dialect)
