"""`check`: whether the sources and the target are ready for a run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import compress

from rowferry.commands.check_deep import trial_plan, try_statements
from rowferry.commands.check_log import check_logs
from rowferry.commands.discover import find_for_run, source_names
from rowferry.metadata import Session, States, open_session
from rowferry.model.catalog import Catalog
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import RowferryError
from rowferry.model.names import TableName, first_names
from rowferry.model.reading import Finding
from rowferry.model.settings import Settings, TableFilter
from rowferry.model.spec import TableSpec
from rowferry.planning.costs import Cost, usual_cost
from rowferry.planning.mappings import is_active, mapping_of
from rowferry.planning.naming import target_table
from rowferry.queries import count_each, first_row_of
from rowferry.sql.metadata import OwnTable
from rowferry.sync.planner import chosen_specs, guarded, row_versions
from rowferry.sync.sources import Sources

_LARGEST = 5


def check(settings: Settings, deep: bool) -> list[Finding]:
    with closing(Sources(settings)) as sources:
        names = source_names(settings) if settings.sources else []
        catalogs: dict[str, Catalog | RowferryError] = {}
        for name in settings.sources:
            if any(settings.sources[name] == settings.sources.get(chosen) for chosen in names):
                try:
                    catalogs[name] = sources.get(name).catalog
                except RowferryError as error:
                    catalogs[name] = error
        rows, on_target = _check_target(settings, catalogs)
        if not names:
            on_target.append(Finding("source", "none is given", "Pass --source URL, or set `source` in rowferry.toml."))
        on_sources = [finding for name in names for finding in _check_source(name, sources, settings, rows)]
        findings = [*on_sources, *on_target]
        told = {finding.detail for finding in findings if finding.blocking}
        on_run = _check_next_run(settings, sources, deep) if names else ()
        return findings + [finding for finding in on_run if finding.detail not in told]


def _check_next_run(settings: Settings, sources: Sources, deep: bool) -> Iterator[Finding]:
    """Reports on the tables that a run would load, those that it would discover too."""
    try:
        with open_session(settings, read_only=True) as session:
            states, rows = session.read_states(), session.read_control()
            rows += find_for_run(session, sources, states, rows, TableFilter()).rows
            specs, problems = chosen_specs(session, sources, rows, TableFilter())
            yield from _methods(specs, session, sources, states)
            yield from (_failure(f"table {mapping.label}", error) for mapping, error in problems)
            yield from _tables(specs, session, sources, states, deep)
    except RowferryError as error:
        yield _failure("tables", error)


def _tables(
    specs: Sequence[TableSpec], session: Session, sources: Sources, states: States, deep: bool
) -> Iterator[Finding]:
    """Reports the tables that a run could not plan, or that a guard would stop."""
    copies = [spec.mapping.target for spec in specs if session.catalog.find(spec.mapping.target)]
    counts = count_each(session.target, [first_row_of(session.target, name) for name in copies])
    filled, plans = set(compress(copies, counts)), []
    for spec in specs:
        try:
            plans.append(trial_plan(spec, session, sources, states, is_empty=spec.mapping.target not in filled))
        except RowferryError as error:
            yield _failure(f"table {spec.mapping.label}", error)
    plans, stopped = guarded(plans, session, sources, states)
    yield from (_failure(f"table {mapping.label}", error) for mapping, error in stopped)
    if deep:
        yield from try_statements(plans, session.target)


def _methods(specs: Sequence[TableSpec], session: Session, sources: Sources, states: States) -> list[Finding]:
    """Says what the logs lack, and what each method costs. Whatever keeps a table from being planned is found later."""
    findings: list[Finding] = []
    tables: dict[tuple[str, str], list[tuple[TableSpec, Cost]]] = defaultdict(list)
    with suppress(RowferryError):
        control = OwnTable(session.tables.control, session.dialect)
        by_source = defaultdict(list)
        for spec in specs:
            by_source[spec.mapping.source_name].append(spec)
        findings, logged = check_logs(by_source, session, sources, states)
        for name, own in by_source.items():
            source = sources.get(name)
            for spec, version in zip(own, row_versions(source, own), strict=True):
                state, is_logged = states.of(spec.mapping.target), spec.mapping.target in logged
                cost = usual_cost(spec, state, version, source.connection.dialect, control, is_logged=is_logged)
                tables[cost.method, cost.text].append((spec, cost))
    for (method, text), alike in sorted(tables.items()):
        alike.sort(key=lambda pair: -(pair[0].table.estimated_rows or 0))
        names = first_names([spec.mapping.label for spec, _ in alike], _LARGEST)
        lines = [f"{names}: each later run costs {text}."]
        lines += [f"Cheaper: {cost.cheaper}" for _, cost in alike[:_LARGEST] if cost.cheaper]
        findings.append(Finding(f"method {method}", "\n".join(lines)))
    return findings


def _check_target(
    settings: Settings, catalogs: dict[str, Catalog | RowferryError]
) -> tuple[list[ControlRow], list[Finding]]:
    subject = f"target {settings.target}"
    try:
        with open_session(settings, read_only=True) as session:
            session.read_states()
            rows = [row for row in session.read_control() if is_active(row)]
            typed = [mapping_of(row, catalogs).target for row in rows]
            catalog = session.read_catalog(typed)
            tables = [session.tables.control.name, session.tables.audit.name]
            tables += [target_table(name, catalog, session.dialect) for name in typed]
            if not rows:
                tables.append(target_table(TableName("any"), catalog, session.dialect))
            findings = session.target.check(sorted({table.schema_name for table in tables}))
    except RowferryError as error:
        return [], [_failure(subject, error)]
    return rows, [Finding(subject, "connected"), *findings]


def _check_source(name: str, sources: Sources, settings: Settings, rows: list[ControlRow]) -> list[Finding]:
    subject = " ".join(filter(None, ("source", name, str(settings.sources[name]))))
    try:
        source = sources.get(name)
        own = [row for row in rows if settings.sources.get(cell(row.source_name).casefold()) == source.url]
        mappings = [mapping_of(row, {cell(row.source_name).casefold(): source.catalog}) for row in own]
        tables = list(dict.fromkeys(mapping.table for mapping in mappings if mapping.table))
        findings = source.connection.check(tables if rows else [t for t in source.catalog.tables if t.discoverable])
    except RowferryError as error:
        return [_failure(subject, error)]
    problems = [_failure(str(mapping.source), mapping.problem) for mapping in mappings if mapping.problem]
    return [
        Finding(subject, f"connected; tables and views in sight: {len(source.catalog.tables):,}"),
        *findings,
        *problems,
    ]


def _failure(subject: str, error: RowferryError) -> Finding:
    return Finding(subject, error.cause, error.remedy or "Correct the URL, or ask the database's owner.", blocking=True)
