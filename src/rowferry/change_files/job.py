"""The load of one table's change events, as a job for the pipeline."""

from dataclasses import replace
from datetime import datetime

from rowferry.change_files.destinations import Destination
from rowferry.change_files.method import EventFiles, EventMethod
from rowferry.change_files.modes.log import LogEvents
from rowferry.change_files.modes.merge import MergeEvents
from rowferry.change_files.planner import TablePlan, kept_schema
from rowferry.change_files.stage import StageLayout
from rowferry.clock import new_load_id, now
from rowferry.config.changes import Transformation
from rowferry.load.job import Applied, Extracted, Job, Steps
from rowferry.load.stages import Stage
from rowferry.metadata import RunContext
from rowferry.model.reports import AuditEntry
from rowferry.planning.audit import failed
from rowferry.planning.schema import plan_schema
from rowferry.sql.metadata_columns import LoadInfo
from rowferry.workers.pool import Worker


def event_entry(
    destination: Destination, transformation: Transformation, audit_id: str, started_at: datetime
) -> AuditEntry:
    source = destination.source
    return AuditEntry(
        audit_id=audit_id,
        schema_name=source.schema or source.database or None,
        table_name=source.name,
        target_table_name=destination.label,
        load_type=transformation.load_type,
        status="unchanged",
        started_at=started_at,
        completed_at=now(),
        load_id=new_load_id(),
    )


class EventJob(Job):
    def __init__(self, plan: TablePlan, files: EventFiles, run: RunContext, started_at: datetime) -> None:
        destination = plan.pending.destination
        entry = event_entry(destination, plan.signature.transformation, run.audit_id, started_at)
        super().__init__(run, entry, plan.request, destination.state)
        self.plan, self.files = plan, files
        self.size = sum(part.events for part in plan.pending.parts)
        self._load_info = LoadInfo(run.audit_id, run.user, started_at, clears_flag=False)

    def steps(self, *, is_retry: bool, was_refused: bool = False) -> Steps:
        plan, dialect = replace(self.plan, request=self.request), self.run.dialect
        schema = plan_schema(plan.request, dialect)
        layout = StageLayout(
            dialect=dialect,
            schema=schema,
            event_schema=kept_schema(plan, {mapped.source for mapped in schema.columns}),
            transformation=plan.signature.transformation,
            matillion=plan.matillion,
            files=plan.pending.files,
            folders=self.files.config.options.folders,
        )
        name = dialect.private_stage(self.run.tables.stage(dialect.fold_table(self.load_id)))
        is_log = plan.signature.transformation is Transformation.CHANGE_LOG
        return Steps(
            stage=Stage(self, name, layout.columns, is_retry=is_retry),
            method=EventMethod(plan, layout, self.files, self._load_info),
            mode=LogEvents(plan, layout) if is_log else MergeEvents(plan, layout, self.files.ledger),
        )

    def audit(self, worker: Worker, entry: AuditEntry, extracted: Extracted, applied: Applied) -> AuditEntry:
        entry, error = replace(entry, target_row_count=applied.total), self.plan.pending.error
        return failed(entry, error, "The files before it were applied.") if error else entry
