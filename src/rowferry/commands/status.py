"""`status`: how each table stands, from the target alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rowferry.clock import now
from rowferry.load.modes import LOAD_TYPES
from rowferry.metadata import Session, States, open_session
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import MissingTargetError
from rowferry.model.health import AllowedAges, deciding_entry, is_partial, judged
from rowferry.model.names import TableName
from rowferry.model.reports import AuditEntry, TableStatus
from rowferry.model.settings import Settings, TableFilter
from rowferry.planning.audit import watermark_summary
from rowferry.planning.mappings import is_active, mapping_of, matches, may_be_chosen, typed_name
from rowferry.planning.naming import target_table
from rowferry.registry import is_file


@contextmanager
def open_existing(settings: Settings) -> Iterator[Session]:
    """Opens the target to read it. A file that is missing would look like a target in which nothing is wrong."""
    with open_session(settings, read_only=True) as session:
        if is_file(settings.target) and not Path(settings.target.path).exists():
            remedy = "Check its name. The first `rowferry run` creates it."
            raise MissingTargetError(f"the target {settings.target.path} does not exist.", remedy)
        yield session


def status(settings: Settings, table_filter: TableFilter, ages: AllowedAges) -> list[TableStatus]:
    with open_existing(settings) as session:
        return table_statuses(session, session.read_states(), table_filter, ages)


def table_statuses(session: Session, states: States, table_filter: TableFilter, ages: AllowedAges) -> list[TableStatus]:
    """Tables that are in the audit but have no control row, as those of change files, come last."""
    settings, newest = session.settings, _newest_entries(session)
    by_label: dict[str, list[ControlRow]] = defaultdict(list)
    all_labels = set()
    for row in session.read_control():
        all_labels.add(label := _label(row, session, newest))
        if may_be_chosen(row, settings, table_filter):
            by_label[label].append(row)
    statuses = [_status(rows, newest.get(label.casefold(), []), label, ages) for label, rows in by_label.items()]
    listed = {label.casefold() for label in all_labels}
    for label, entries in sorted(newest.items()):
        last = entries[0]
        unlisted = last.is_from_changes and label not in listed and table_filter.group is None
        if unlisted and matches(table_filter.patterns, typed_name(last.target_table_name)):
            last_file = next((entry.watermark for entry in entries if entry.watermark), None)
            row = ControlRow(last.table_name, None, last.load_type, None, last_file, "TRUE", last.source_name)
            statuses.append(_status([row], entries, last.target_table_name, ages))
    owing = {name: state.hook_error for name, state in states.newest.items() if state.hook_error}
    hook_errors = {str(session.catalog.shorten(TableName.parse(name))): error for name, error in owing.items()}
    return [judged(replace(table, hook_error=hook_errors.get(table.target_table)), now()) for table in statuses]


def _label(row: ControlRow, session: Session, newest: dict[str, list[AuditEntry]]) -> str:
    """Names a row's target. With none typed, the audit shows whether the source's schema is part of it."""
    typed = mapping_of(row, {}).target
    label = str(session.catalog.shorten(target_table(typed, session.catalog, session.dialect)))
    if not cell(row.target_table_name) and label.casefold() not in newest:
        for entry in newest.get(str(typed_name(label).name).casefold(), []):
            if (entry.schema_name or "").casefold() == typed.schema.casefold():
                return entry.target_table_name
    return label


def _status(rows: Sequence[ControlRow], entries: Sequence[AuditEntry], label: str, ages: AllowedAges) -> TableStatus:
    first = next(filter(is_active, rows), rows[0])
    entries = [entry for entry in entries if not is_partial(entry)]
    last = deciding_entry(entries, {name for name, load_type in LOAD_TYPES.items() if load_type.is_exact})
    loads = [entry for entry in entries if entry.status in ("loaded", "unchanged")]
    load = next((entry for entry in loads if entry.operation == "load"), None)
    counted = next((entry for entry in entries if entry.target_row_count is not None), None)
    change = next((entry for entry in loads if entry.status == "loaded"), None)
    return TableStatus(
        source_name=cell(first.source_name) or None,
        source_table=cell(first.source_table_name),
        target_table=entries[0].target_table_name if entries else label,
        load_type=cell(first.load_type).upper(),
        group=cell(first.load_group) or None,
        is_active=is_active(first),
        watermark=watermark_summary(
            {cell(row.incremental_column): cell(row.last_loaded_value) or None for row in rows}
        ),
        loaded_at=loads[0].completed_at if loads else None,
        age=None,
        last=last,
        method=load.method if load else None,
        is_exact=last.is_exact if last else None,
        last_load=load,
        source_rows=counted.source_row_count if counted else None,
        target_rows=counted.target_row_count if counted else None,
        exact_at=next((entry.completed_at for entry in entries if entry.is_exact and not entry.error), None),
        lag=change.completed_at - change.last_current_at if change and change.last_current_at else None,
        max_age=ages.of(cell(first.load_group)),
    )


def _newest_entries(session: Session) -> dict[str, list[AuditEntry]]:
    """Groups the audit rows that can matter by target table, the newest first."""
    newest = defaultdict(list)
    for entry in sorted(session.newest_entries_of_each_kind(), key=lambda entry: entry.completed_at, reverse=True):
        newest[entry.target_table_name.casefold()].append(entry)
    return dict(newest)
