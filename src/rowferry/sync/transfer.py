"""Moving one selection of a table's rows from the source into a table of the target."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import astuple, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.load.fill import FillStats, fill, pipe
from rowferry.model.batches import INFINITY, ticks
from rowferry.model.catalog import Column, Selection
from rowferry.model.names import TableName
from rowferry.model.plan import CursorValue, LoadPlan
from rowferry.model.reading import Horizon, Loss, Losses, Moment
from rowferry.model.types import FLOATS, INTEGER_DIGITS, MOMENTS, Extent, Kind
from rowferry.planning.cursors import DATED_TEXT, NUMBERS, as_of, before, parse_watermark, text_ceiling, watermark_text
from rowferry.ports import Exporter, Importer, Target
from rowferry.queries import rows_of
from rowferry.sql.dialect import Value
from rowferry.workers.pool import Worker


@dataclass
class TransferStats:
    """What was moved, with the highest value of each cursor among it."""

    filled: FillStats = field(default_factory=FillStats)
    highest: dict[str, CursorValue] = field(default_factory=dict)
    losses: Losses = field(default_factory=Counter)

    def note_cursor(self, cursor: str, value: CursorValue | None) -> None:
        if value is not None and (cursor not in self.highest or before(self.highest[cursor], value)):
            self.highest[cursor] = value

    def add(self, other: TransferStats) -> None:
        self.filled.add(other.filled)
        self.losses += other.losses
        for cursor, value in other.highest.items():
            self.note_cursor(cursor, value)

    def to_json(self) -> str:
        extents = {name: astuple(extent) for name, extent in self.filled.extents.items()}
        highest = {name: watermark_text(value) for name, value in self.highest.items()}
        losses = [(*loss, count) for loss, count in self.losses.items()]
        return json.dumps([self.filled.rows, extents, sorted(self.filled.with_nulls), highest, losses])

    @classmethod
    def from_json(cls, text: str, plan: LoadPlan) -> TransferStats:
        rows, extents, with_nulls, highest, losses = json.loads(text)
        stats = cls(FillStats(rows, {name: Extent(*extent) for name, extent in extents.items()}, set(with_nulls)))
        stats.losses.update({Loss(column, what): count for column, what, count in losses})
        for cursor in plan.spec.cursors:
            stats.note_cursor(cursor.column.name, parse_watermark(highest.get(cursor.column.name), cursor.column))
        return stats


@dataclass(frozen=True)
class Transfer:
    """Reads rows of one source table into `table`, and adds the columns of `constants` to each.

    The source's clock showed `now` before any was read.
    """

    plan: LoadPlan
    table: TableName
    constants: Mapping[Column, Value]
    now: Moment

    def copy(self, worker: Worker, selections: Iterable[Selection]) -> TransferStats:
        """Moves the rows, inside the source's snapshot. Piped rows are not looked at: see `note_piped_cursors`."""
        spec, stats = self.plan.spec, TransferStats()
        source, target = worker.source(spec.source), worker.target
        columns, context, label = self.plan.schema.stage_columns, worker.context, spec.mapping.label
        if self.pipes(worker) and isinstance(source, Exporter) and isinstance(target, Importer):
            constants = {column: source.dialect.literal(value) for column, value in self.constants.items()}
            for selection in selections:
                chunks = source.export(selection, constants)
                stats.filled.add(pipe(target, self.table, [*columns, *constants], chunks, context, label))
        else:
            batches = self._batches(worker, selections, stats)
            stats.filled = fill(target, self.table, columns, batches, context, label, self.constants)
        return stats

    def pipes(self, worker: Worker) -> bool:
        """Whether the rows can go undecoded, in the bulk format of an engine that is at both ends."""
        plan, spec = self.plan, self.plan.spec
        source, target = worker.source(spec.source), worker.target
        if source.dialect.name != target.dialect.name or any(spec.rules.changes(c.name) for c in spec.columns):
            return False
        if spec.is_from_changes:  # Its stage does not have the engine's own types.
            return False
        is_plain = len(plan.selection.columns) == len(plan.schema.columns) and all(
            cursor.column.type.kind in MOMENTS | set(INTEGER_DIGITS) for cursor in spec.cursors
        )
        return isinstance(source, Exporter) and isinstance(target, Importer) and is_plain

    def note_piped_cursors(self, target: Target, stats: TransferStats) -> None:
        """Asks the target for each cursor's highest value that is finite and past, once all the piped rows are in."""
        dialect = target.dialect
        for cursor in self.plan.spec.cursors:
            [mapped] = self.plan.schema.mapped((cursor.column.name,))
            name, ceiling = dialect.quote(mapped.name), as_of(self.now, cursor.column)
            past = f"{name} BETWEEN '0001-01-01' AND {dialect.literal(ceiling)}" if ceiling else ""
            [(top,)] = target.query(f"SELECT MAX({name}) FROM {rows_of(target, self.table, past)}")
            if isinstance(top, datetime) and top.tzinfo:  # Behind a pooler, psycopg gives the server's zone.
                top = top.astimezone(UTC)
            stats.note_cursor(cursor.column.name, Decimal(top) if isinstance(top, int) else top)

    def _batches(
        self, worker: Worker, selections: Iterable[Selection], stats: TransferStats
    ) -> Generator[pa.RecordBatch, None, None]:
        plan, spec = self.plan, self.plan.spec
        cursors = [(plan.selection.columns.index(cursor.column), cursor.column) for cursor in spec.cursors]
        loaded = plan.selection.columns[: len(plan.schema.columns)]
        changed = [(position, column) for position, column in enumerate(loaded) if spec.rules.changes(column.name)]
        for selection in selections:
            with closing(worker.source(spec.source).read(selection, stats.losses)) as batches:
                for batch in batches:
                    for position, column in cursors:
                        stats.note_cursor(
                            column.name, highest_value(batch.column(position), column, self.now, plan.horizon)
                        )
                    for position, column in changed:
                        from rowferry.formats.rules import apply_rules  # It is slow to import, and seldom needed.

                        values = apply_rules(spec.rules, column, batch.column(position))
                        batch = batch.set_column(position, column.name, values)
                    if batch.num_rows:
                        yield batch


def highest_value(values: pa.Array, column: Column, now: Moment, horizon: Horizon) -> CursorValue | None:
    """Gives the highest that can be a watermark: finite, not in the source's future, and not still in use."""
    kind = column.type.kind
    if kind in MOMENTS:
        past = pc.less_equal(values, pa.scalar(as_of(now, column), values.type))
        values = values.filter(pc.and_(past, pc.greater(ticks(values), -INFINITY[kind])))
    elif kind is Kind.NUMBER or kind in FLOATS:
        # Rounding can pick a value just below the highest, which only makes the next window larger.
        rough = values.cast(pa.float64())
        values = values.filter(pc.equal(rough, pc.max(rough.filter(pc.is_finite(rough)))))
    elif kind is Kind.TEXT:
        late = pc.greater(pc.replace_substring(values, "T", " "), text_ceiling(now))
        values = values.filter(pc.invert(pc.and_(late, pc.match_substring_regex(values, DATED_TEXT))))
    elif column.is_version and horizon.version is not None:
        values = values.filter(pc.less(values, pa.scalar(horizon.version, values.type)))
    top = pc.max(values).as_py()
    return Decimal(str(top)) if top is not None and kind in NUMBERS else top
