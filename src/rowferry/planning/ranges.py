"""Whether a big table is read in ranges, and where they begin."""

import json
from collections.abc import Sequence
from dataclasses import replace

from rowferry.model.catalog import Column, Table
from rowferry.model.names import TableName
from rowferry.model.plan import LoadPlan, MetadataTables, Split
from rowferry.model.types import EXACT_NUMBERS, MOMENTS, Kind
from rowferry.planning.comparison import Comparison, can_locate, hashable, plan_comparison
from rowferry.planning.cursors import NUMBERS
from rowferry.planning.naming import short_hash
from rowferry.planning.plan import is_direct
from rowferry.planning.windows import signature
from rowferry.sql.dialect import Dialect, TargetDialect, Value

_MOST_RANGES = 1_000
# A source whose snapshot cannot be shared keeps it, and is read range by range, up to this many times the split size.
_WORTH_LOSING_SNAPSHOT = 10
_ORDERED = EXACT_NUMBERS | MOMENTS | {Kind.TEXT, Kind.UUID, Kind.BINARY}
_RESUMABLE = "r"


def split_column(plan: LoadPlan) -> Column | None:
    """Picks the column to split on: the key's first, which the source has an index on, or else a cursor."""
    spec = plan.spec
    names = [*(spec.table.key or spec.key)[:1], *(cursor.column.name for cursor in spec.cursors)]
    # The target would get the bounds of a masked column.
    columns = (column for name in names if name not in spec.rules.masks and (column := spec.table.column(name)))
    return next((column for column in columns if column.type.kind in _ORDERED and column.supported), None)


def plan_split(
    plan: LoadPlan, split_rows: int, *, shares: bool, consistent: bool, reader: Dialect, writer: TargetDialect
) -> LoadPlan:
    """Splits a big table. A source that `shares` its snapshot splits by itself; a `consistent` one has snapshots."""
    spec, rows = plan.spec, plan.spec.table.estimated_rows or 0
    if rows <= split_rows or plan.method != "full":
        return plan
    if not (shares and spec.table.discoverable) and split_column(plan) is None:
        return plan
    # Ranges that are read at different times need a watermark that can be held back to the first of them.
    is_capped = all(c.column.is_version or c.column.type.kind in NUMBERS | MOMENTS for c in spec.cursors)
    is_worthwhile = not consistent or rows > _WORTH_LOSING_SNAPSHOT * split_rows
    is_parallel = shares or (is_worthwhile and is_capped and bool(spec.table.key))
    comparison = stage_comparison(plan, plan.schema.table, writer)
    resumes = (
        plan.request.is_empty
        and len(comparison.columns) == len(plan.schema.columns)
        and bool(comparison.key)
        and can_locate(comparison, reader, writer)
        and (bool(hashable([column.in_source for column in comparison.columns], reader)) or not is_parallel)
    )
    if not (is_parallel or resumes):
        return plan
    ranges = min(-(-2 * rows // split_rows), _MOST_RANGES)
    # The stage can become the table itself, unless it may hold a key twice.
    becomes_table = is_direct(plan, writer) and (not spec.mode.is_keyed or shares or (consistent and not is_parallel))
    return replace(plan, split=Split(ranges, is_parallel, resumes, becomes_table))


def stage_comparison(plan: LoadPlan, stage: TableName, dialect: TargetDialect) -> Comparison:
    staged = dialect.staged_columns(plan.schema.stage_columns)
    table = Table(stage, tuple(replace(column, declared=dialect.type_name(column.type)) for column in staged))
    return plan_comparison(plan.spec, plan.schema, table, dialect, every_version=False)


def stage_name(plan: LoadPlan, metadata: MetadataTables, load_id: str, dialect: TargetDialect) -> TableName:
    """Names the stage. A resumable one is named for what it holds, so the next run finds it only if it fits."""
    name = load_id
    if plan.split and plan.split.resumes:
        own = () if plan.split.becomes_table and dialect.adds_filled_columns else plan.schema.metadata_columns.values()
        columns = [(column.name, str(column.type)) for column in (*plan.schema.stage_columns, *own)]
        contents = json.dumps(
            [signature(plan.spec), columns, plan.split.becomes_table, *plan.spec.rules.mask_ids.items()]
        )
        name = f"{resumable_mark(plan.schema.table)}{short_hash(contents)}"
    stage = metadata.stage(dialect.fold_table(name))
    if not plan.split:
        return dialect.private_stage(stage)
    return plan.schema.table.schema_name.table(stage.name) if plan.split.becomes_table else stage


def resumable_mark(table: TableName | None = None) -> str:
    """What follows the prefix in the names of the resumable stages of `table`, or of any table."""
    return _RESUMABLE + (f"{short_hash(str(table))}_" if table else "")


def quantiles(plan: LoadPlan, column: Column, ranges: int, dialect: Dialect) -> str:
    """The lowest value in each of `ranges` equal shares of the rows, however unevenly the values are spread."""
    name, rows = dialect.quote(column.name), plan.spec.everything
    rows = replace(rows, where=" AND ".join(filter(None, (rows.where, f"{name} IS NOT NULL"))))
    numbers = f"{name} AS k, ROW_NUMBER() OVER (ORDER BY {name}) AS n"
    step = max((plan.spec.table.estimated_rows or 0) // ranges, 1)
    wanted = ", ".join(str(number * step + 1) for number in range(1, ranges))
    numbered = dialect.select_from(rows, numbers)
    return f"SELECT {dialect.as_bound(column, 'k')} FROM ({numbered}) q WHERE n IN ({wanted}) ORDER BY n"


def range_conditions(column: Column, bounds: Sequence[Value], dialect: Dialect) -> list[str]:
    """Gives conditions of which each row meets one, if `bounds` are in the source's order. NULL meets the first."""
    name = dialect.quote(column.name)
    values = list(dict.fromkeys(dialect.bound(column, bound) for bound in bounds if bound is not None))
    if not values:
        return ["1 = 1"]
    reached, below = ([f"{name} {sign} {value}" for value in values] for sign in (">=", "<"))
    below[0] = f"({below[0]} OR {name} IS NULL)"
    between = (f"{low} AND {high}" for low, high in zip(reached, below[1:], strict=False))
    return [below[0], *between, reached[-1]]
