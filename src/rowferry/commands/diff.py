"""`diff`: list the rows in which a table and its copy differ, and mend them."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rowferry.clock import new_audit_id, now
from rowferry.commands.audit import require_control
from rowferry.commands.change_tables import ChangeTables
from rowferry.commands.recording import recorded
from rowferry.commands.repairs import repair_all
from rowferry.compare.differences import Listing, compare
from rowferry.load.runner import AuditLog
from rowferry.metadata import Session, open_session
from rowferry.model.errors import ConfigError, RowferryError
from rowferry.model.plan import LoadPlan
from rowferry.model.reports import AuditEntry, Diff, Observer, RowDifference
from rowferry.model.settings import Settings, TableFilter
from rowferry.model.spec import TableSpec
from rowferry.planning.audit import entry_for, failed
from rowferry.planning.mappings import typed_name
from rowferry.registry import FILE_SCHEMES
from rowferry.sync.planner import guarded
from rowferry.sync.sources import Sources
from rowferry.workers.pool import Worker, WorkerContext, run_tasks


def diff(settings: Settings, table: str, repair: bool, limit: int, file: Path | None, observer: Observer) -> Diff:
    started_at, audit_id = now(), new_audit_id()
    if file and (file.suffix.lower() in FILE_SCHEMES or file.is_dir() or not file.parent.is_dir()):
        raise ConfigError(f"{file} cannot be the CSV file.", "Name a .csv file in a folder that exists.")
    require_control(settings)
    with closing(Sources(settings)) as sources, open_session(settings, audit_id=audit_id) as session:
        if repair:
            session.lock()
        tables, log = ChangeTables(session, sources), AuditLog(session, observer)
        spec = _only_spec(session, tables, table)
        try:
            plan = tables.comparison_plan(spec)
            if repair and (stopped := guarded([plan], session, sources, tables.states)[1]):
                raise stopped[0][1]
        except RowferryError as error:
            raise ConfigError(f"{spec.mapping.label}: {error.cause}", error.remedy) from None
        entry = entry_for(spec.mapping, audit_id, "diff", started_at)

        def work(plan: LoadPlan, worker: Worker) -> tuple[AuditEntry, list[RowDifference]]:
            return worker.retry(spec.mapping.label, lambda _: compare(plan, entry, worker, Listing(limit, file)))

        [(_, outcome)] = run_tasks([plan], work, 1, WorkerContext(session.connect))
        entry, rows = (failed(entry, outcome), []) if isinstance(outcome, RowferryError) else outcome
        session.prepare_audit()
        with recorded(log, "diff", spec.mapping.label, started_at):
            log.write([replace(entry, completed_at=now())])
            result = Diff(entry=log.entries[0], rows=tuple(rows))
            if repair and result.differences:
                source = {spec.source: sources.get(spec.mapping.source_name)}
                repair_all([plan], source, tables.stored, log)
                result = replace(result, repair=log.entries[1])
    return result


def _only_spec(session: Session, tables: ChangeTables, table: str) -> TableSpec:
    """Finds the one table. A name that is one table's target and another's source means the first."""
    rows = session.read_control()
    specs, problems = tables.chosen_specs(rows, TableFilter((table,)))
    mappings = [*(spec.mapping for spec in specs), *(mapping for mapping, _ in problems)]
    mappings = [
        mapping for mapping in mappings if typed_name(mapping.label).folded() == typed_name(table).folded()
    ] or mappings
    if not mappings:
        raise ConfigError(f'"{table}" is a change log, which holds events.', "Only a copy can be compared.")
    if len(mappings) > 1:
        raise ConfigError(
            f'"{table}" names several tables: {", ".join(mapping.label for mapping in mappings[:8])}.',
            "Name one target table.",
        )
    for mapping, error in problems:
        if mapping == mappings[0]:
            raise ConfigError(f"{mapping.label}: {error.cause}", error.remedy)
    return next(spec for spec in specs if spec.mapping == mappings[0])
