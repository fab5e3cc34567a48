"""Mending the tables in which `audit` or `diff` has found differences, whichever command loads them."""

from collections.abc import Mapping, Sequence

from rowferry.clock import now
from rowferry.commands.change_repair import ChangeRepair, require_repairable
from rowferry.load.job import Job
from rowferry.load.runner import AuditLog, run_jobs
from rowferry.metadata import States
from rowferry.model.errors import TableError
from rowferry.model.plan import LoadPlan
from rowferry.model.settings import RunOptions
from rowferry.model.url import Url
from rowferry.planning.audit import entry_for, failed
from rowferry.sync.job import TableJob
from rowferry.sync.repair import repair_plan
from rowferry.sync.sources import OpenSource


def repair_all(plans: Sequence[LoadPlan], sources: Mapping[Url, OpenSource], states: States, log: AuditLog) -> None:
    """Mends the table of each comparison's plan."""
    session, jobs = log.session, list[Job]()
    run = session.prepare_loads(states, RunOptions.user)
    for plan in plans:
        source, mapping = sources[plan.spec.source], plan.spec.mapping
        reader = source.connection.dialect
        if not plan.spec.is_from_changes:
            jobs.append(TableJob(repair_plan(plan, session, reader), run))
            continue
        stored = states.newest[str(mapping.target)]
        try:
            require_repairable(plan, stored, source)
            jobs.append(ChangeRepair(plan, stored, reader, session, run))
        except TableError as error:
            log.write([failed(entry_for(mapping, session.audit_id, "repair", now()), error)])
    run_jobs(jobs, log, session.worker_context(log.observer), lambda _: None)
