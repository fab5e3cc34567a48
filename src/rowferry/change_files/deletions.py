"""Checks that a load would delete the right rows. They are made before anything in the target is changed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import reduce
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.bare_deletes import SAMPLE, BareDelete
from rowferry.change_files.collapse import NOWHERE
from rowferry.change_files.event_schema import EventSchema
from rowferry.change_files.events import KEY, OP, POSITION, value_name
from rowferry.change_files.guards import doubts_of_key, may_be_filtered
from rowferry.change_files.keys import key_texts
from rowferry.change_files.metadata_columns import POSITION_COLUMN, Meta
from rowferry.change_files.modes.base import EventStatements
from rowferry.change_files.planner import TablePlan
from rowferry.change_files.stage import StageLayout
from rowferry.config.changes import Transformation
from rowferry.formats.columns import Typed, as_text, widened
from rowferry.formats.fields import any_true
from rowferry.formats.rules import masked
from rowferry.load.stages import Stage
from rowferry.model.catalog import Column, Selection, Table
from rowferry.model.errors import TableError
from rowferry.model.events import DELETE, TRUNCATE
from rowferry.model.reading import Losses
from rowferry.model.types import TEXT
from rowferry.model.url import Url
from rowferry.planning.comparison import is_alike
from rowferry.ports import Connection, Target
from rowferry.queries import query_count
from rowferry.sql.stage import StagedRows
from rowferry.workers.pool import Worker


def doubts_of_bare_deletes(
    plan: TablePlan, layout: StageLayout, target: Target, arriving: Callable[[], Iterable[pa.Table]]
) -> Iterator[TableError]:
    """Objects to a delete whose logged values are those of a row with another key, and not those of its own."""
    schema, described = layout.event_schema, plan.pending.destination.described
    if described and described.is_current and set(schema.key) <= set(described.key):
        return
    # The row of a delete that comes late or again may be gone already.
    applied = plan.pending.destination.last_position[: schema.width]
    found = (delete for shape in plan.pending.shapes for delete in shape.bare_deletes)
    deletes = [
        delete for delete in found if delete.position[: schema.width] > applied or not plan.pending.lead.is_ordered
    ]
    for delete in deletes[: 2 * SAMPLE]:
        if not delete.values.keys() <= schema.types.keys():
            continue
        fits_own = fits_other = False
        in_files = (_fitting_events(delete, schema, events) for events in arriving())
        for keys in chain(in_files, _fitting_rows(delete, plan.request.existing, layout, target)):
            fits_own |= any_true(pc.equal(keys, delete.key))
            fits_other |= any_true(pc.not_equal(keys, delete.key))
        if fits_other and not fits_own:
            yield from doubts_of_key([delete.column], plan.signature.source, is_certain=False)
            return


def _fitting_events(delete: BareDelete, schema: EventSchema, events: pa.Table) -> pa.Array:
    same = (
        pc.equal(events[value_name(name)], widened(value, schema.types[name])[0])
        for name, value in delete.values.items()
    )
    is_earlier_row = pc.and_(pc.not_equal(events[OP], DELETE), pc.less(events[POSITION], delete.position))
    return events[KEY].filter(reduce(pc.and_, same, is_earlier_row)).combine_chunks()


def _fitting_rows(
    delete: BareDelete, existing: Table | None, layout: StageLayout, target: Target
) -> Iterator[pa.Array]:
    if existing is None:
        return
    stored = {mapped.source: existing.column(mapped.name) for mapped in layout.schema.columns}
    dialect, conditions = target.dialect, []
    for mapped in layout.schema.mapped(tuple(delete.values)):
        if column := stored[mapped.source]:
            value = dialect.cast(dialect.text(as_text(delete.values[mapped.source])[0].as_py()), TEXT, mapped.stored)
            conditions.append(f"{dialect.cast(dialect.quote(column.name), column.type, mapped.stored)} = {value}")
    key = [column for name in layout.event_schema.key if (column := stored[name])]
    if conditions and len(key) == len(layout.event_schema.key):
        yield from map(key_texts, _read(target, existing, key, " AND ".join(conditions)))


def require_unfiltered(
    plan: TablePlan, layout: StageLayout, staged: StagedRows, stage: Stage, worker: Worker, url: Url, table: Table
) -> None:
    """Refuses a whole snapshot that lacks rows which the source's `table` still has. No file shows a filter."""
    target, source = worker.target, plan.signature.source
    lacking = _lacking(plan, layout, staged)
    if not query_count(target, f"SELECT COUNT(*) FROM ({lacking}) k"):
        return
    found = (table.column(mapped.source) for mapped in staged.key)
    key = [replace(column, type=replace(column.type, native="")) for column in found if column]
    kinds = [plan.rules.staged_type(column).kind for column in key]
    if len(key) < len(staged.key) or not all(map(is_alike, kinds, (mapped.stored.kind for mapped in staged.key))):
        raise may_be_filtered("rows whose keys cannot be compared with the source's", source)
    name = staged.table.schema_name.table(staged.dialect.fold_table(f"{staged.table.name}_keys"))
    stage.add_table(target, name, lacking)
    stored = tuple(Column(c.name, c.stored, staged.dialect.type_name(c.stored)) for c in staged.key)
    gone = pa.concat_arrays(list(map(key_texts, _read(target, Table(name, stored), stored))))
    connection, kept = worker.source(url), 0
    with connection.snapshot(replace(table, columns=tuple(key))):
        for parts in _read(connection, table, key):
            worker.context.check()
            keys = key_texts([masked(plan.rules, column.name, part) for column, part in zip(key, parts, strict=True)])
            kept += pc.is_in(gone, keys).true_count
    if kept:
        raise may_be_filtered(f"{kept:,} rows that the source still has", source)


def _lacking(plan: TablePlan, layout: StageLayout, staged: StagedRows) -> str:
    """Selects the keys that the snapshot would delete, from the stage and from the target as it is before its DDL."""
    sql, existing = EventStatements(layout, staged, plan.signature.source, None), plan.request.existing
    dialect, rows = sql.dialect, sql.rows
    start, end = dialect.text(plan.last_truncate or NOWHERE), dialect.text(plan.truncated_at)
    events = f"({rows.incoming()}) {sql.s}"
    in_stage = (
        f"SELECT {rows.names(rows.key)} FROM {events} "
        f"WHERE {sql.new(OP)} = '{TRUNCATE}' AND {sql.new(POSITION)} > {start}"
    )
    if existing is None or staged.schema.is_new:
        return in_stage
    column = existing.column(sql.metadata_name(POSITION_COLUMN))
    old = f"COALESCE({sql.old(column.name)}, '{NOWHERE}')" if column else f"'{NOWHERE}'"
    same_key, older = rows.same_key(sql.s, sql.t, as_found=True), f"{old} >= {start} AND {old} < {end}"
    flag = layout.metadata_column(Meta.DELETED) if layout.transformation is Transformation.SOFT_DELETES else None
    if flag and existing.column(flag.name):
        older += f" AND NOT {sql.is_flagged(sql.old(flag.name), flag)}"
    return (
        f"{in_stage} AND NOT EXISTS (SELECT 1 FROM {rows.target} {sql.t} WHERE {same_key} AND {old} > {end}) "
        f"UNION ALL SELECT {rows.as_stored(rows.key)} FROM {rows.target} {sql.t} "
        f"WHERE {older} AND NOT EXISTS (SELECT 1 FROM {events} WHERE {same_key})"
    )


def _read(connection: Connection, table: Table, columns: Sequence[Column], where: str = "") -> Iterator[list[Typed]]:
    with closing(connection.read(Selection(table, tuple(columns), where), Losses())) as batches:
        for batch in batches:
            yield [Typed(column.type, values) for column, values in zip(columns, batch.columns, strict=True)]
