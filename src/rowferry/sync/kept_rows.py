"""Counting the rows that only a copy has, before a load under new settings deletes them."""

from dataclasses import replace

from rowferry.metadata import Session
from rowferry.model.errors import DatabaseError
from rowferry.model.plan import LoadPlan
from rowferry.planning.guards import KeptRows, history_columns, may_drop_kept_rows, was_archive
from rowferry.ports import Source
from rowferry.queries import count_each, rows_of
from rowferry.sql.metadata_columns import is_live


def count_kept_rows(plan: LoadPlan, source: Source, session: Session) -> KeptRows:
    """Counts those that the plan would delete. It asks nothing unless the table's settings have changed."""
    if not may_drop_kept_rows(plan):
        return KeptRows()
    spec, state = plan.spec, plan.state
    live = is_live(history_columns(plan), session.dialect)

    def in_target(condition: str) -> int:
        rows = rows_of(session.target, spec.mapping.target, condition)
        return _checked(session.ask(lambda target: count_each(target, [rows])))

    try:
        ended = in_target(f"NOT ({live})") if live and spec.mode.replaces else 0
        if not (state and was_archive(state)):
            return KeptRows(ended)
        if spec.scripts.transform:
            return KeptRows(ended, doubt="its rows are transformed")
        if state.target_rows is None or state.source_rows is None:
            return KeptRows(ended, doubt="its last load, with --where or without an audit, did not count them")
        # Rows that the source has gained since the last load would hide the surplus that there was then.
        surplus_then = state.target_rows - state.source_rows
        whole = replace(spec.everything, table=replace(spec.table, limit=None))  # `check` plans for a few rows.
        surplus_now = in_target(live) - _checked(count_each(source, [whole]))
    except DatabaseError as error:
        return KeptRows(doubt=f"they could not be counted ({error.cause.rstrip('.')})")
    return KeptRows(ended + max(surplus_then, surplus_now, 0))


def _checked(answers: list[int | DatabaseError]) -> int:
    [answer] = answers
    if isinstance(answer, DatabaseError):
        raise answer
    return answer
