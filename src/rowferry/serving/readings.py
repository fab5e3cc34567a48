"""What the pages, the metrics and the alerts read from the target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from rowferry.clock import now
from rowferry.commands.capture import SlotOwner, slot_owners
from rowferry.commands.status import table_statuses
from rowferry.metadata import AuditQuery, Session
from rowferry.model.health import HealthRules, RunRecord, last_of_each_table
from rowferry.model.reports import AuditEntry, TableStatus
from rowferry.model.settings import TableFilter

HISTORY_ROWS = 500
CHANGE_DAYS = 14
_RUNS = 8
_ERRORS = 10
_DRIFTS = 200
_RUN_ROWS = 20_000


@dataclass(frozen=True)
class Overview:
    """`latest_runs` has the last run of each kind, oldest first. `changes` counts each table's rows by the day."""

    tables: list[TableStatus]
    recent_runs: list[RunRecord]
    latest_runs: list[RunRecord]
    changes: Mapping[str, Sequence[int]]
    slot_owners: list[SlotOwner]

    @property
    def version(self) -> object:
        """It changes whenever a command has recorded something."""
        return self.recent_runs, [
            (table.target_table, table.last, table.loaded_at, table.hook_error) for table in self.tables
        ]


@dataclass(frozen=True)
class History:
    """A table's audit rows, newest first. `drift` has each note once, with the oldest entry read that made it."""

    entries: list[AuditEntry]
    errors: list[AuditEntry]
    drift: list[tuple[str, AuditEntry]]
    diff: AuditEntry | None


@dataclass(frozen=True)
class RunDetail:
    """All that has one audit id: the last audit row of each table, and the commands' records, newest first."""

    entries: list[AuditEntry]
    records: list[RunRecord]


def read_overview(session: Session, rules: HealthRules) -> Overview:
    states = session.read_states()
    tables = table_statuses(session, states, TableFilter(), rules.ages)
    today = now().replace(hour=0, minute=0, second=0, microsecond=0)
    return Overview(
        tables=tables,
        recent_runs=session.newest_runs(_RUNS),
        latest_runs=session.newest_runs_of_each_kind(),
        changes=session.changes_by_day([today - timedelta(days=ago) for ago in reversed(range(CHANGE_DAYS))]),
        slot_owners=slot_owners(session, states, tables),
    )


def read_history(session: Session, table: str) -> History:
    drifted = session.newest_entries(_DRIFTS, AuditQuery(table, having=("drift",)))
    return History(
        entries=session.newest_entries(HISTORY_ROWS, AuditQuery(table)),
        errors=session.newest_entries(_ERRORS, AuditQuery(table, having=("error",))),
        drift=list({text: entry for entry in drifted for text in entry.drift}.items()),
        diff=next(iter(session.newest_entries(1, AuditQuery(table, having=("rows_missing",)))), None),
    )


def read_run(session: Session, audit_id: str) -> RunDetail:
    entries = session.newest_entries(_RUN_ROWS, AuditQuery(audit_id=audit_id))
    return RunDetail(last_of_each_table(entries), session.newest_runs(_RUNS, audit_id))
