"""`audit`: count or checksum both sides of each table, whoever loaded it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from rowferry.clock import new_audit_id, now
from rowferry.commands.change_tables import ChangeTables, has_change_tables
from rowferry.commands.pairing import pair_tables
from rowferry.commands.recording import recorded
from rowferry.load.runner import AuditLog
from rowferry.metadata import Session, States, open_session
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import ConfigError, RowferryError
from rowferry.model.plan import LoadPlan
from rowferry.model.reports import AuditEntry, Observer, Report
from rowferry.model.settings import Settings, TableFilter
from rowferry.model.spec import AuditLevel, TableMapping, TableSpec
from rowferry.model.url import Url
from rowferry.planning.audit import counted, entry_for, failed
from rowferry.planning.doubts import written_since
from rowferry.queries import count_each, within_lock_limit
from rowferry.sync.planner import NO_TARGET_TABLE, guarded, live_rows, row_versions
from rowferry.sync.sources import OpenSource, Sources
from rowferry.workers.pool import Worker, run_tasks


def audit(
    settings: Settings,
    table_filter: TableFilter,
    audit_id: str | None,
    observer: Observer,
    checksum: bool = False,
    repair: bool = False,
    target_schema: str | None = None,
    table_list: str | None = None,
) -> Report:
    started_at, audit_id, checksum = now(), new_audit_id(audit_id), checksum or repair
    paired = None
    if target_schema or table_list or not has_tables(settings):
        if repair:
            raise ConfigError(
                "--repair mends only the tables of a control table.",
                "Give them control rows, and leave out --target-schema and --table-list.",
            )
        settings = replace(settings, scripts=replace(settings.scripts, transforms={}))  # Another tool used none.
        paired = pair_tables(settings, target_schema, table_list)
    with closing(Sources(settings)) as sources, open_session(settings, audit_id=audit_id) as session:
        if repair:
            session.lock()
        tables = ChangeTables(session, sources)
        states = tables.states
        rows = [_as_audited(row, checksum) for row in (paired.rows if paired else session.read_control())]
        session.notices += paired.notices if paired else []
        specs, problems = tables.chosen_specs(rows, table_filter)
        observer.planned(len(specs) + len(problems))
        if not (specs or problems or session.notices):
            session.notices.append("No table is active, so nothing was compared.")

        def entry(mapping: TableMapping) -> AuditEntry:
            bare = entry_for(mapping, audit_id, "audit", started_at)
            return replace(bare, loaded_at=mapping.setting("loaded_at") or None)

        plans, plain = [], []
        for spec in specs:
            try:
                if (checksum or spec.audit_level is AuditLevel.CHECKSUM) and not spec.scripts.transform:
                    plans.append(tables.comparison_plan(spec))
                else:
                    plain.append(spec)
            except RowferryError as error:
                problems.append((spec.mapping, error))
        entries = [failed(entry(mapping), error) for mapping, error in problems]
        totals = zip(plain, _source_counts(sources, plain), _target_counts(session, states, plain), strict=True)
        for spec, source, target in totals:
            if isinstance(source, int) and isinstance(target, int):
                entries.append(counted(entry(spec.mapping), spec, source, target))
            else:
                problem = next(side for side in (source, target) if isinstance(side, RowferryError))
                entries.append(failed(entry(spec.mapping), problem))
        if repair:
            plans, stopped = guarded(plans, session, sources, states)
            entries += [failed(entry(mapping), error) for mapping, error in stopped]
        plans = _knowing_changes(plans, sources)
        opened = {plan.spec.source: sources.get(plan.spec.mapping.source_name) for plan in plans}
        sources.close()
        session.prepare_audit()
        log = AuditLog(session, observer)
        with recorded(log, "audit", str(table_filter), started_at):
            log.write(sorted(entries, key=lambda entry: entry.target_table_name))
            _checksum_all(plans, entry, session, log)
            if repair:
                _repair_all(plans, opened, tables.stored, log)
    return log.report(started_at)


def _knowing_changes(plans: Sequence[LoadPlan], sources: Sources) -> list[LoadPlan]:
    """Has each plan pick the rows that were written since its last load, where row versions can tell."""
    known = []
    for name in {plan.spec.mapping.source_name for plan in plans}:
        source, own = sources.get(name), [plan for plan in plans if plan.spec.mapping.source_name == name]
        for plan, version in zip(own, row_versions(source, [plan.spec for plan in own]), strict=True):
            known.append(
                replace(plan, changed=written_since(plan.spec, plan.state, version, source.connection.dialect))
            )
    return known


def _repair_all(plans: Sequence[LoadPlan], sources: Mapping[Url, OpenSource], states: States, log: AuditLog) -> None:
    """Mends each table that differs. In the report, the repair's row takes the place of the audit's."""
    from rowferry.commands.repairs import repair_all

    differing = {e.target_table_name: e for e in log.entries if e.is_match is False or e.rows_not_yet_loaded}
    repairs = [plan for plan in plans if plan.spec.mapping.label in differing]
    if repairs:
        log.observer.planned(len(log.entries) + len(repairs))
        repair_all(repairs, sources, states, log)
        log.entries = [entry for entry in log.entries if entry is not differing.get(entry.target_table_name)]


def _as_audited(row: ControlRow, checksum: bool) -> ControlRow:
    """Drops the watermark where only rows are counted, since the tool that loads the table may write its own kind."""
    needs_watermark = checksum or cell(row.audit_level).upper() == AuditLevel.CHECKSUM
    return row if needs_watermark else replace(row, last_loaded_value=None)


def has_tables(settings: Settings) -> bool:
    """Whether the target lists tables to compare. It does not write, so that a mistyped target is not created."""
    with open_session(settings, read_only=True) as session:
        return session.has_control or has_change_tables(session)


def require_control(settings: Settings) -> None:
    if not has_tables(settings):
        raise ConfigError(
            f"the target has no control table {settings.control_table}.",
            "`rowferry discover` or `rowferry tables import` creates it; --control-table names another.",
        )


def _checksum_all(
    plans: Sequence[LoadPlan], entry: Callable[[TableMapping], AuditEntry], session: Session, log: AuditLog
) -> None:
    if not plans:
        return
    from rowferry.compare.differences import compare

    def work(plan: LoadPlan, worker: Worker) -> AuditEntry:
        label, begun = plan.spec.mapping.label, replace(entry(plan.spec.mapping), started_at=now())
        log.observer.started(label, None)
        return replace(worker.retry(label, lambda _: compare(plan, begun, worker, None))[0], completed_at=now())

    context = session.worker_context(log.observer)
    with closing(run_tasks(plans, work, session.settings.jobs, context, lambda plan: plan.spec.need)) as outcomes:
        for plan, outcome in outcomes:
            log.write([outcome if isinstance(outcome, AuditEntry) else failed(entry(plan.spec.mapping), outcome)])


def _source_counts(sources: Sources, specs: Sequence[TableSpec]) -> list[int | RowferryError]:
    answers: dict[str, int | RowferryError] = {}
    for name in {spec.mapping.source_name for spec in specs}:
        own, connection = [spec for spec in specs if spec.mapping.source_name == name], sources.get(name).connection
        for group in within_lock_limit(own, lambda spec: spec.table.locks):
            totals = count_each(connection, [spec.everything for spec in group])
            answers.update(zip((spec.mapping.label for spec in group), totals, strict=True))
    return [answers[spec.mapping.label] for spec in specs]


def _target_counts(session: Session, states: States, specs: Sequence[TableSpec]) -> list[int | RowferryError]:
    existing = [spec for spec in specs if session.catalog.find(spec.mapping.target)]
    rows = {spec.mapping.label: live_rows(spec, states.of(spec.mapping.target), session) for spec in existing}
    totals = session.ask(lambda target: count_each(target, list(rows.values())))
    answers: dict[str, int | RowferryError] = dict(zip(rows, totals, strict=True))
    return [answers.get(spec.mapping.label, NO_TARGET_TABLE) for spec in specs]
