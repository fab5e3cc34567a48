"""The way that every load takes, for a table and for change events alike: retry, stage, extract, apply, commit."""

from contextlib import nullcontext
from dataclasses import replace

from rowferry.clock import now
from rowferry.load.job import Applied, Extracted, Job, Steps, WriteMode
from rowferry.metadata import Metadata
from rowferry.model.errors import RowferryError, StageRefusedError
from rowferry.model.reports import AuditEntry
from rowferry.queries import execute_all
from rowferry.workers.pool import Worker


def load(job: Job, worker: Worker, resumed: bool = False) -> AuditEntry:
    """Loads one table, and gives its audit row. A load is `resumed` if a worker that was lost may have begun it."""
    for attempt in worker.attempts(job.label):
        with attempt as earlier_tries:
            worker.context.observer.started(job.label, job.expected_rows)
            is_retry = resumed or earlier_tries > 0
            if is_retry and (committed := _recover(job, worker)):
                return committed
            job.begin(worker)
            try:
                entry = _try(job, job.steps(is_retry=is_retry), worker)
            except StageRefusedError:
                worker.close_source()
                worker.context.observer.started(job.label, job.expected_rows)
                entry = _try(job, job.steps(is_retry=is_retry, was_refused=True), worker)
    return entry


def _try(job: Job, steps: Steps, worker: Worker) -> AuditEntry:
    stage, method, mode = steps
    target = worker.target
    mode.check_target(target)
    with stage.open(worker):  # A direct stage begins its transaction here, and any other at the commit.
        extracted = method.extract(worker, stage)
        mode.check_rows(target, extracted)
        extracted = _without_stale_evidence(job, worker, extracted)
        with stage.commit(worker, extracted.staged.schema):
            execute_all(target, job.indexing(extracted.staged))
            applied = stage.apply(target, mode, extracted)
            entry = _record(job, mode, worker, extracted, applied)
    try:
        method.acknowledge(worker, extracted.checkpoint)
    except RowferryError as error:  # The load stands all the same.
        worker.close_source()
        return replace(entry, notes=(*entry.notes, f"The source was not told of this load: {error.cause}"))
    return entry


def _without_stale_evidence(job: Job, worker: Worker, extracted: Extracted) -> Extracted:
    """Where the rows cannot commit with the state, the old fingerprint goes first, so that a crash skips no load."""
    if job.run.dialect.transactions or not (job.state and job.state.fingerprint):
        return extracted
    state = extracted.checkpoint.state
    with worker.context.bookkeeping:
        unvouched = replace(job.state, sequence=state.sequence, fingerprint=None)
        Metadata(worker.target, job.run.tables).add_state(job.table, job.load_id, unvouched)
    return replace(
        extracted, checkpoint=replace(extracted.checkpoint, state=replace(state, sequence=state.sequence + 1))
    )


def _recover(job: Job, worker: Worker) -> AuditEntry | None:
    """Finds out how far the last try came. It may have committed, or have got as far as its DDL."""
    metadata = Metadata(worker.target, job.run.tables)
    if committed := metadata.find_committed(job.table, job.load_id):
        metadata.drop_stages_of(job.table, job.load_id, keep_resumable=False)
    else:
        job.request = replace(job.request, existing=worker.target.catalog([job.table.schema_name]).find(job.table))
    return committed


def _record(job: Job, mode: WriteMode, worker: Worker, extracted: Extracted, applied: Applied) -> AuditEntry:
    """Writes the audit row and the checkpoint, in the transaction of the rows."""
    schema, checkpoint = extracted.staged.schema, extracted.checkpoint
    changed_rows = applied.inserted or applied.updated or applied.deleted or mode.always_changes_rows
    entry = replace(
        job.entry,
        status="loaded" if changed_rows or schema.is_new or schema.changes or schema.emptied else "unchanged",
        started_at=extracted.staged.load_info.time,
        rows_read=extracted.rows_read,
        rows_inserted=applied.inserted,
        rows_updated=applied.updated,
        rows_deleted=applied.deleted,
        watermark=checkpoint.watermark,
        is_snapshot=extracted.is_snapshot,
        notes=tuple(dict.fromkeys((*schema.drift, *extracted.notes, *applied.notes))),
        drift=schema.drift,
        method=extracted.method,
    )
    entry = replace(job.audit(worker, entry, extracted, applied), completed_at=now())
    state = replace(
        checkpoint.state,
        schema=mode.recorded_schema(extracted),
        source_rows=entry.source_row_count,
        target_rows=entry.target_row_count,
        is_exact=entry.is_exact,
        copy_hash=job.copy_hash(worker, entry),
        lacks_index=schema.is_new or (job.lacks_index and not extracted.staged.key),
    )
    with nullcontext() if job.run.dialect.transactions else worker.context.bookkeeping:
        Metadata(worker.target, job.run.tables).record(job.table, entry, replace(checkpoint, state=state))
    return entry
