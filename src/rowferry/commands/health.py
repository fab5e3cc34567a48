"""`health`: the tables, the runs and the slots together."""

from rowferry.commands.capture import slot_owners, slot_statuses
from rowferry.commands.status import open_existing, table_statuses
from rowferry.model.health import Health, HealthRules, still_failed
from rowferry.model.settings import Settings, TableFilter


def health(settings: Settings, table_filter: TableFilter, rules: HealthRules) -> Health:
    """For one group, it leaves out the runs of other groups."""
    with open_existing(settings) as session:
        states = session.read_states()
        tables = table_statuses(session, states, table_filter, rules.ages)
        runs = still_failed(session.newest_runs_of_each_kind(), rules.schedules)
        owners = slot_owners(session, states, tables if table_filter == TableFilter() else None)
    if table_filter.group is not None:
        own = str(TableFilter(group=table_filter.group))
        runs = [run for run in runs if run.scope.startswith(own) or not run.scope.startswith("--group")]
    return Health(
        tables=tuple(tables),
        failed_runs=tuple(runs),
        slots=tuple(slot_statuses(owners)),
        max_log_gb=rules.max_log_gb,
    )
