"""The load of one source table, as a job for the pipeline."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from rowferry.clock import now
from rowferry.compare.checksums import Scratch
from rowferry.compare.differences import target_side
from rowferry.load.job import Applied, Extracted, Job, Steps
from rowferry.load.modes import MODES
from rowferry.load.slices import SlicedStage
from rowferry.load.stages import DirectStage, RenamedStage, Stage
from rowferry.metadata import RunContext
from rowferry.model.errors import DatabaseError, HiddenRowsError, RowferryError, rows_are_hidden
from rowferry.model.plan import LoadPlan
from rowferry.model.reports import AuditEntry
from rowferry.model.scripts import Script
from rowferry.model.spec import AuditLevel
from rowferry.model.state import Checkpoint, TableState
from rowferry.planning.audit import checked, counted, entry_for, proved
from rowferry.planning.comparison import plan_comparison
from rowferry.planning.plan import is_direct, may_slice, stage_request, staged_rows
from rowferry.planning.ranges import stage_name
from rowferry.planning.schema import plan_schema
from rowferry.planning.scripts import hook_statements
from rowferry.queries import count_rows
from rowferry.sql.ddl import emptying, schema_statements
from rowferry.sql.metadata_columns import LoadInfo, is_live
from rowferry.sql.stage import StagedRows
from rowferry.sync.edits import copy_hashes, is_watched
from rowferry.sync.methods import METHODS
from rowferry.sync.ranges import RangedStage
from rowferry.sync.runner import run_hooks
from rowferry.sync.transform import preview_transform
from rowferry.workers.pool import Worker


class TableJob(Job):
    """A table's plan, as the pipeline runs it and as `plan` shows it."""

    def __init__(self, plan: LoadPlan, run: RunContext, load_id: str | None = None) -> None:
        entry = entry_for(plan.spec.mapping, run.audit_id, "repair" if plan.is_repair else "load", now())
        current_at = run.current_at.get(entry.target_table_name)
        entry = replace(entry, load_id=load_id or entry.load_id, last_current_at=current_at)
        super().__init__(run, entry, plan.request, plan.state)
        self.plan, self.need = plan, plan.spec.need
        self.expected_rows = plan.spec.table.estimated_rows if METHODS[plan.method].scans_all else None
        self.size = (self.expected_rows or 0) * len(plan.selection.columns)
        self.spreads_itself = bool(plan.split and plan.split.is_parallel)
        self._load_info = LoadInfo(run.audit_id, run.user, entry.started_at)
        self._has_begun = False

    def hooks(self, scripts: Sequence[Script]) -> list[tuple[Script, str]]:
        return hook_statements(self.plan, scripts, self.run.audit_id, self.run.dialect)

    def begin(self, worker: Worker) -> None:
        if not self._has_begun:
            self._load_info = replace(self._load_info, time=now())
            run_hooks(worker.target, self.hooks(self.plan.spec.scripts.before))
            self._has_begun = True

    def steps(self, *, is_retry: bool, was_refused: bool = False) -> Steps:
        plan = self.plan
        if is_retry:
            schema = plan_schema(stage_request(plan.spec, self.request), self.run.dialect)
            plan = replace(plan, request=self.request, schema=schema)
        if was_refused:  # Each range would be filled in a transaction.
            plan = replace(plan, split=None)
        if plan.split and plan.split.becomes_table and not is_direct(plan, self.run.dialect):
            plan = replace(plan, split=None)  # The table has appeared since the plan was made, and must be kept.
        stage = self._stage(plan, is_retry, was_refused)
        return Steps(stage, METHODS[plan.method](plan, self._load_info), MODES[plan.spec.mode.name](plan))

    def _stage(self, plan: LoadPlan, is_retry: bool, was_refused: bool) -> Stage:
        name = stage_name(plan, self.run.tables, self.load_id, self.run.dialect)
        if plan.split:
            becomes_table = plan.split.becomes_table
        else:  # The last try may have met a key twice, which only a merge can mend.
            becomes_table = is_direct(plan, self.run.dialect) and not (is_retry and plan.spec.mode.is_keyed)
        if not becomes_table:
            kind = SlicedStage if may_slice(plan, self.run.dialect) else Stage
            stage = kind(self, name, plan.schema.stage_columns, is_retry=is_retry)
        elif plan.split or was_refused:
            stage = RenamedStage(self, name, plan.schema, self._load_info, is_retry=is_retry)
        else:
            stage = DirectStage(self, plan.schema, self._load_info)
        return RangedStage(stage, plan, self._load_info) if plan.split else stage

    def audit(self, worker: Worker, entry: AuditEntry, extracted: Extracted, applied: Applied) -> AuditEntry:
        spec, schema, target = self.plan.spec, extracted.staged.schema, worker.target
        notes = [*spec.table.caveats, *spec.notes, *entry.notes]
        if self.plan.is_repair:
            notes.append("This load is a repair.")
        replaced_by_nothing = spec.mode.replaces and not self.plan.is_repair and not extracted.rows_read
        if applied.deleted and (extracted.source_rows == 0 or (replaced_by_nothing and not applied.inserted)):
            gone = f"all {applied.deleted:,} rows of the target count as deleted"
            notes.append(f"Warning: the source is empty, so {gone}.")
        entry = replace(entry, notes=tuple(notes))
        if spec.audit_level is AuditLevel.NONE or not self.plan.counts:
            return entry
        if extracted.source_checksum is None:
            live_rows = applied.total
            if live_rows is None:
                live_rows = count_rows(target, self.table, is_live(schema.metadata_columns, target.dialect))
            entry = counted(entry, spec, extracted.source_rows, live_rows)
            # A row that was kept could make up, in the counts, for one that gave way to another of its key.
            is_hidden = applied.repeated and not spec.follows_deletes
            return proved(entry, spec, schema) if extracted.checkpoint.state.is_complete and not is_hidden else entry
        comparison = plan_comparison(spec, schema, None, target.dialect)
        with closing(Scratch()) as scratch:
            side = target_side(self.table, schema.metadata_columns, target, comparison, scratch, worker.context)
            return checked(entry, spec, comparison, extracted.source_checksum, side.total())

    def copy_hash(self, worker: Worker, entry: AuditEntry) -> str | None:
        if not is_watched(self.plan.spec, entry.target_row_count, worker.target):
            return None
        return copy_hashes(worker.target, [self.table])[0]

    def explain(self, error: RowferryError) -> RowferryError:
        if isinstance(error, HiddenRowsError):
            return rows_are_hidden(self.plan.spec.mapping.label)
        existing, excluded = self.plan.request.existing, self.plan.schema.record.excluded
        if existing and type(error) is DatabaseError and re.search("not.null", error.cause, re.IGNORECASE):
            for column in filter(None, map(existing.column, excluded)):
                if not column.nullable:
                    remedy = f'The excluded column "{column.name}" is NOT NULL in the target, and it gets no values.'
                    return DatabaseError(error.cause, f"{remedy} Let it take NULL, drop it, or end its exclusion.")
        if self.plan.spec.row_filter and type(error) is DatabaseError:
            return DatabaseError(error.cause, f"Check its ROW_FILTER. {error.remedy}")
        return error

    def preview(self) -> tuple[str, list[str]]:
        """Gives the reason for the read, and the target's statements without the bulk load and the bookkeeping."""
        plan, scripts, dialect = self.plan, self.plan.spec.scripts, self.run.dialect
        stage = self._stage(plan, is_retry=False, was_refused=False)
        method, mode = METHODS[plan.method](plan, self._load_info), MODES[plan.spec.mode.name](plan)

        def writes(staged: StagedRows) -> list[str]:
            extracted = Extracted(staged, method.expected_deletes(), Checkpoint(TableState(0, plan.schema.record)))
            emptied = emptying(self.table, staged.schema.emptied, dialect)
            ddl = schema_statements(staged.schema, dialect)
            return [*ddl, *emptied, *self.indexing(staged), *mode.statements(extracted)]

        staged = staged_rows(plan, plan.schema, stage.name, self._load_info, dialect)
        if scripts.transform:
            statements = stage.preview(preview_transform(plan, staged, stage, writes))
        else:
            statements = stage.preview(writes(staged))
        before, after = ([sql for _, sql in self.hooks(hooks)] for hooks in (scripts.before, scripts.after))
        return method.describe(), [*before, *statements, *after]
