"""One try at reading a source table, inside its snapshot. A method decides what to read, and this stages it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rowferry.compare.checksums import Buckets, Scratch, Side
from rowferry.compare.differences import source_side, target_side
from rowferry.load.stages import Stage
from rowferry.model.catalog import Selection
from rowferry.model.errors import TransientError
from rowferry.model.plan import CursorValue, LoadPlan
from rowferry.model.reading import Snapshot
from rowferry.model.spec import AuditLevel
from rowferry.planning.comparison import Comparison, liveness_columns, plan_comparison
from rowferry.planning.plan import as_found, stage_request, staged_rows
from rowferry.planning.schema import plan_schema
from rowferry.queries import query_count
from rowferry.sql.deletes import ALL_ROWS, DeleteScope
from rowferry.sql.metadata_columns import LoadInfo
from rowferry.sql.stage import StagedRows
from rowferry.sync.transfer import Transfer, TransferStats
from rowferry.workers.pool import Worker


class TableReader:
    """What a method reads, counts and compares with.

    The read `is_complete` once no row of the source can be missing from the copy or stale in it. It `is_verified` if
    that was found by comparing or reading every row, and does not rest on the last load.
    """

    def __init__(
        self, plan: LoadPlan, load_info: LoadInfo, worker: Worker, stage: Stage, snapshot: Snapshot, scratch: Scratch
    ) -> None:
        self.plan, self.spec, self.load_info = plan, plan.spec, load_info
        self.worker, self.stage, self.snapshot, self.scratch = worker, stage, snapshot, scratch
        self.source, self.target = worker.source(plan.spec.source), worker.target
        self.transfer = Transfer(plan, stage.name, stage.constants, snapshot.now)
        self.stats = TransferStats()  # of all that is in the stage
        self.rows_read = 0  # by this try
        self.source_rows: int | None = None
        self.notes: list[str] = []
        self.unread = ""  # picks the rows that `read_changed` left out
        self.is_complete = self.is_verified = self.has_read_all = self.may_repeat_keys = False
        self.seconds_per_row: float | None = None

    def read_changed(self) -> None:
        """Counts first: outside a snapshot, a later count would have new rows that seem to have been missed."""
        if self.spec.audit_level is not AuditLevel.NONE or self.plan.method == "row_version":
            self.count_all()
        self.copy(self.plan.rows_where(self.plan.changed))
        self.stage.after_fill(self.target, self.staged().key)
        self.unread = f"CASE WHEN {self.plan.changed} THEN 1 ELSE 0 END = 0"

    def start_again(self) -> None:
        """Empties the stage."""
        self.target.execute(f"DELETE FROM {self.target.dialect.table(self.stage.name)}")
        self.stats, self.may_repeat_keys = TransferStats(), False

    def read_rest(self) -> DeleteScope:
        with self.reading_all():
            self.copy(self.plan.rows_where(self.unread))
        return ALL_ROWS

    @contextmanager
    def reading_all(self) -> Iterator[None]:
        """Surrounds a read after which every row is in the stage."""
        spec, began, before = self.spec, time.perf_counter(), self.rows_read
        yield
        if (rows := self.rows_read - before) > self.stats.filled.rows // 2:
            self.seconds_per_row = (time.perf_counter() - began) / rows
        self.is_complete = self.is_verified = self.has_read_all = True
        # A filter or a view may depend on the clock, and then two answers can differ. Deletes cannot allow that.
        is_plain = spec.audit_level is not AuditLevel.NONE and spec.table.discoverable and not spec.row_filter
        if is_plain or spec.follows_deletes:
            self.require_all(self.count_all(), self.stats.filled.rows)

    def highest(self) -> dict[str, CursorValue]:
        """Gives each cursor's highest value in the stage."""
        if self.transfer.pipes(self.worker) and self.stats.filled.rows:
            self.transfer.note_piped_cursors(self.target, self.stats)
        return dict(self.stats.highest)

    def copy(self, *selections: Selection) -> int:
        """Adds the rows to the stage, and gives their number."""
        return self.took(self.transfer.copy(self.worker, selections))

    def took(self, stats: TransferStats) -> int:
        self.stats.add(stats)
        self.rows_read += stats.filled.rows
        return stats.filled.rows

    def count(self, selection: Selection) -> int:
        return query_count(self.source, self.source.dialect.select_count(selection))

    def count_all(self) -> int:
        if self.source_rows is None:
            self.source_rows = self.count(self.spec.everything)
        return self.source_rows

    def require_all(self, counted: int, read: int) -> None:
        """Refuses a read that lost rows. A filter or a view may follow the clock, and then its answers can differ."""
        spec = self.spec
        if not self.snapshot.consistent or counted == read:
            return
        if spec.mode.replaces or (spec.table.discoverable and not spec.row_filter):
            raise TransientError(f"the source counts {counted:,} rows, but it sent {read:,}.", "Run again.")
        # It is then treated as a read with no snapshot, in which each row that seems gone is asked for by its key.
        self.snapshot = replace(self.snapshot, consistent=False)
        self.notes.append("Its view or filter gave different rows from one moment to the next.")

    def staged(self, *, before_ddl: bool = False) -> StagedRows:
        """Describes the stage as it is so far. With `before_ddl`, it can be joined to the target as it now is."""
        plan, filled, dialect = self.plan, self.stats.filled, self.target.dialect
        schema = plan_schema(stage_request(self.spec, plan.request), dialect, filled.extents)
        schema = as_found(plan, schema) if before_ddl else schema
        staged = staged_rows(plan, schema, self.stage.name, self.load_info, dialect)
        may_repeat_keys = staged.may_repeat_keys or self.may_repeat_keys or not self.snapshot.consistent
        return replace(staged, count=filled.rows, with_nulls=filled.with_nulls, may_repeat_keys=may_repeat_keys)

    def source_side(self, comparison: Comparison, where: str = "") -> Side:
        return source_side(self.plan, self.source, comparison, self.scratch, self.worker.context, where)

    def sides(self, *, keys_only: bool = False) -> tuple[Side, Side]:
        """Gives the source and the target's live rows, ready to be compared."""
        plan, existing = self.plan, self.plan.request.existing
        assert existing
        comparison = plan_comparison(self.spec, plan.schema, existing, self.target.dialect)
        comparison = comparison.on_keys() if keys_only else comparison
        liveness = liveness_columns(self.spec, plan.state, existing)
        target = target_side(existing.name, liveness, self.target, comparison, self.scratch, self.worker.context)
        return self.source_side(comparison), target

    def bucket_scope(self, source: Side, target: Side, buckets: Buckets) -> DeleteScope:
        """Gives the target's rows in `buckets`, once the source's are all staged.

        Buckets go by the key's types as they are before the load's DDL. So where the staged values will retype the
        key, the other buckets are read too.
        """
        in_buckets = source.condition(buckets)
        stored = {mapped.source: mapped.stored for mapped in self.staged().schema.columns}
        types = ((compared.target.type, stored[compared.source.name]) for compared in target.comparison.bucket_key)
        if all(new.kind is old.kind and new.scale <= old.scale for old, new in types):
            return target.scope(buckets)
        rest = self.plan.rows_where(f"NOT {in_buckets}", self.unread)
        self.require_all(self.count(rest), self.copy(rest))
        return ALL_ROWS
