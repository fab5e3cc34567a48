"""Running the plans of source tables, and users' hooks around them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rowferry.load.runner import AuditLog, run_jobs
from rowferry.metadata import RunContext
from rowferry.model.errors import DatabaseError, RowferryError, TransientError
from rowferry.model.plan import LoadPlan
from rowferry.model.reports import AuditEntry
from rowferry.model.scripts import Script
from rowferry.planning.audit import failed
from rowferry.ports import Target
from rowferry.workers.pool import Cluster, WorkerContext


def load_all(plans: Sequence[LoadPlan], run: RunContext, log: AuditLog, cluster: Cluster | None = None) -> None:
    """Loads the tables, and runs the hooks that follow each."""
    if not plans:
        return
    from rowferry.sync.job import TableJob  # Arrow is slow to import, and an idle run needs none of it.

    def committed(job: TableJob) -> None:
        if hooks := job.plan.spec.scripts.after:
            for error in run_last_hooks(log.session.target, job.hooks(hooks)):
                log.table_hook_errors.append(f"{job.label}: {error}")
                with suppress(RowferryError):
                    state = log.session.read_states(job.table).newest[str(job.table)]
                    log.session.add_states({job.table: replace(state, sequence=state.sequence + 1, hook_error=error)})

    context = log.session.worker_context(log.observer, cluster)
    jobs = (TableJob(plan, run) for plan in plans)
    run_jobs([job for job in jobs if _is_altered(job.plan, job.entry, log, context)], log, context, committed)


def _is_altered(plan: LoadPlan, entry: AuditEntry, log: AuditLog, context: WorkerContext) -> bool:
    """Carries out the plan's alteration, if it has one. A table for which that fails gets its audit row."""
    if plan.alteration:
        from rowferry.load.alterations import UNFINISHED, alter

        try:
            alter(plan.alteration, log.session, context)
        except RowferryError as error:
            log.write([failed(entry, error, UNFINISHED)])
            return False
    return True


def run_hooks(target: Target, statements: Sequence[tuple[Script, str]]) -> None:
    """Runs each statement once, with no retry: rowferry cannot know that a hook is safe to repeat."""
    for hook, statement in statements:
        try:
            target.execute(statement)
        except DatabaseError as error:
            with suppress(DatabaseError):  # The hook may have begun a transaction, and the connection has more to do.
                target.execute("ROLLBACK")
            remedy = error.remedy if isinstance(error, TransientError) else "Correct the hook."
            raise DatabaseError(f"{hook.name} failed. {error.cause}", remedy) from None


def run_last_hooks(target: Target, statements: Sequence[tuple[Script, str]]) -> list[str]:
    """Runs hooks that follow a commit, and gives their error, if any: the rows stay loaded, and the run fails."""
    try:
        run_hooks(target, statements)
    except RowferryError as error:
        return [str(error)]
    return []
