"""The health of tables and of runs. `status`, the dashboard, the metrics and the alerts all judge by this."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypeAlias

from rowferry.model.reports import KEEPS_DELETED_ROWS, NOT_COUNTED, AuditEntry, SlotStatus, TableHealth, TableStatus

Outcome: TypeAlias = Literal["fine", "mismatch", "failed", "unfinished"]
# The worst comes first.
TABLE_PROBLEMS: tuple[TableHealth, ...] = ("failed", "mismatch", "overdue", "never")
DEFAULT_MAX_LOG_GB = 10


class Diagnosis(NamedTuple):
    cause: str
    remedy: str = ""

    @classmethod
    def of(cls, error: str) -> "Diagnosis":
        cause, _, remedy = error.partition("\n")
        return cls(cause, remedy)


@dataclass(frozen=True)
class AllowedAges:
    """How old a table may be. `groups` is keyed by LOAD_GROUP in lower case."""

    default: timedelta | None = None
    groups: Mapping[str, timedelta] = field(default_factory=dict)

    def of(self, group: str | None) -> timedelta | None:
        return self.groups.get((group or "").casefold(), self.default)

    @property
    def shortest(self) -> timedelta | None:
        return min(filter(None, (self.default, *self.groups.values())), default=None)


@dataclass(frozen=True)
class HealthRules:
    """What the project file says of health: the limits, and the names of its schedules."""

    ages: AllowedAges = field(default_factory=AllowedAges)
    max_log_gb: int = DEFAULT_MAX_LOG_GB
    schedules: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One row of the run table. `scope` says which tables the command was for, and is empty if it was for all.

    An `error` ended the command. A table counts once, by its last audit row. `not_loaded` names, by source, the
    tables that have no control row, if the run looked for them.
    """

    audit_id: str
    command: str
    started_at: datetime
    completed_at: datetime
    schedule: str | None = None
    scope: str = ""
    error: str | None = None
    hook_errors: tuple[str, ...] = ()
    table_hook_errors: tuple[str, ...] = ()
    tables: int = 0
    failed: int = 0
    mismatched: int = 0
    repaired: int = 0
    not_loaded: Mapping[str, Sequence[str]] | None = None

    @property
    def outcome(self) -> Outcome:
        if self.error and not self.tables:
            return "unfinished"
        if self.errors or self.table_hook_errors or self.failed:
            return "failed"
        return "mismatch" if self.mismatched else "fine"

    @property
    def errors(self) -> tuple[str, ...]:
        """Gives the errors that no table's health shows."""
        return (*([self.error] if self.error else []), *self.hook_errors)

    @property
    def label(self) -> str:
        return f'The schedule "{self.schedule}"' if self.schedule else f"rowferry {self.command} {self.scope}".strip()


@dataclass(frozen=True, kw_only=True)
class Health:
    """How everything stands. `failed_runs` have errors of their own, and no later run has done their work."""

    tables: tuple[TableStatus, ...]
    failed_runs: tuple[RunRecord, ...] = ()
    slots: tuple[SlotStatus, ...] = ()
    max_log_gb: int = DEFAULT_MAX_LOG_GB

    @property
    def unhealthy(self) -> list[TableStatus]:
        return [table for table in self.tables if table.health in TABLE_PROBLEMS]

    @property
    def slot_problems(self) -> list[Diagnosis]:
        return [found for slot in self.slots if (found := diagnose_slot(slot, self.max_log_gb))]

    @property
    def ok(self) -> bool:
        """Some table is active, and nothing is wrong."""
        is_watched = any(table.is_active for table in self.tables)
        return is_watched and not (self.unhealthy or self.failed_runs or self.slot_problems)

    @property
    def headline(self) -> str:
        active = sum(table.is_active for table in self.tables)
        if self.ok:
            return "The table is fine." if active == 1 else f"All {active:,} active tables are fine."
        counts = {"table": len(self.unhealthy), "run": len(self.failed_runs), "slot": len(self.slot_problems)}
        parts = [f"{count:,} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items() if count]
        verb = "needs" if sum(counts.values()) == 1 else "need"
        return f"{' and '.join(parts)} {verb} attention." if parts else "No table is active."

    @property
    def unchecked_ages(self) -> str:
        """Says so if some tables could grow old unnoticed."""
        active = [table for table in self.tables if table.is_active]
        count = sum(table.max_age is None for table in active)
        some = "" if count == len(active) else f" for {count:,} of them"
        return f"Age is not checked{some}. Set `max_age` under `[alerts]` in the project file." if count else ""


def roughly(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    for unit, size, least in (("d", 86_400, 2), ("h", 3_600, 2), ("min", 60, 2), ("s", 1, 10)):
        if seconds >= least * size:
            return f"{int(seconds // size):,} {unit}"
    return f"{seconds:.2g} s"


def judged(table: TableStatus, now: datetime) -> TableStatus:
    """Gives a table the age and the health that its recorded facts mean at `now`."""
    table = replace(table, age=now - table.loaded_at if table.loaded_at else None)
    health, (cause, remedy) = _health(table)
    return replace(table, health=health, cause=cause or None, remedy=remedy or None)


def _health(table: TableStatus) -> tuple[TableHealth, Diagnosis]:
    last, run = table.last, f"`rowferry run --table {shlex.quote(table.target_table)}`"
    if not table.is_active:
        return "inactive", Diagnosis("")
    if last and last.status == "failed":
        return "failed", Diagnosis.of(last.error or "")
    if table.hook_error:
        cause, remedy = Diagnosis.of(table.hook_error)
        return "failed", Diagnosis(cause, f"Its rows are loaded. {remedy} The next run tries the hook again.")
    if last and last.is_match is False:
        return "mismatch", diagnose_mismatch(last)
    if last is None or (table.max_age and not table.loaded_at):  # Without a max_age, another tool may load it.
        return "never", Diagnosis("it was never loaded.", f"Load it with {run}.")
    if table.age and table.max_age and table.age > table.max_age:
        cause = f"it was last loaded {roughly(table.age)} ago; its allowed age is {roughly(table.max_age)}."
        again = "" if last.is_from_changes else f", or load it now with {run}"
        return "overdue", Diagnosis(cause, f"Check its schedule{again}.")
    return "fine", Diagnosis("")


def is_partial(entry: AuditEntry) -> bool:
    """Whether it is a load of some rows, by `--where`, which says nothing of the others."""
    return entry.operation == "repair" and not entry.error and entry.is_match is None and not entry.source_checksum


def deciding_entry(entries: Sequence[AuditEntry], exact_load_types: Collection[str]) -> AuditEntry | None:
    """Takes a table's audit rows, newest first, and gives the newest, unless that would hide a fault.

    An audit does not mend a failed load, and equal counts do not answer unequal checksums.
    """
    load = next((entry for entry in entries if entry.operation in ("load", "repair")), None)
    if load and load.status == "failed":
        return load
    if not entries or entries[0].error:
        return next(iter(entries), None)
    counts_agree = False
    for entry in entries:
        if entry.is_match is False and (entry.source_checksum or not counts_agree):
            return entry
        if (entry.is_match and entry.source_checksum) or _mends_mismatches(entry, exact_load_types):
            break
        counts_agree |= bool(entry.is_match)
    return entries[0]


def _mends_mismatches(entry: AuditEntry, exact_load_types: Collection[str]) -> bool:
    """Whether this kind of load compares and mends a table after a mismatch. Those that record their method do."""
    if entry.status not in ("loaded", "unchanged") or NOT_COUNTED in entry.notes:
        return False
    return entry.method is not None or entry.operation == "repair" or entry.load_type in exact_load_types


def diagnose_mismatch(entry: AuditEntry) -> Diagnosis:
    name, source, target = shlex.quote(entry.target_table_name), entry.source_row_count, entry.target_row_count
    kinds = {"missing": entry.rows_missing, "extra": entry.rows_extra, "changed": entry.rows_changed}
    if found := [f"{count:,} {kind}" for kind, count in kinds.items() if count]:
        cause = f"rows differ from the source's: {', '.join(found)}."
    elif source is None or target is None or source == target:
        cause = "the values differ."
    else:
        cause = f"{source:,} {'row' if source == 1 else 'rows'} in the source, {target:,} in the target."
    if KEEPS_DELETED_ROWS in entry.notes:
        of_source = f" --source {shlex.quote(entry.source_name)}" if entry.source_name else ""
        setting = f"`rowferry tables set {name} ON_DELETE=DELETE{of_source}`"
        return Diagnosis(
            cause, f"It keeps the rows that its source deletes. After {setting}, a run follows those deletes."
        )
    diff = f"rowferry diff {name}{' --source URL' if entry.is_from_changes else ''}"
    return Diagnosis(cause, f"`{diff}` lists the rows, and `{diff} --repair` mends them.")


def diagnose_slot(slot: SlotStatus, max_log_gb: int) -> Diagnosis | None:
    if slot.error:
        return Diagnosis.of(f"{slot.label} {slot.summary}")
    if slot.is_lost:
        return Diagnosis(f"{slot.label} {slot.summary}.")
    if (slot.held_bytes or 0) > max_log_gb << 30:
        remedy = "Run the loads, or remove it with `rowferry capture drop`."
        return Diagnosis(f"{slot.label} {slot.summary}; max_log_gb is {max_log_gb}.", remedy)
    return None


def last_of_each_table(entries: Iterable[AuditEntry]) -> list[AuditEntry]:
    """A repair follows a comparison, and an audit id can be used again, so a run can have several rows for a table."""
    in_order = sorted(entries, key=lambda entry: entry.completed_at)
    return list({entry.target_table_name: entry for entry in in_order}.values())


def entry_state(entry: AuditEntry) -> str:
    if entry.status == "failed":
        return "failed"
    if entry.is_match is False:
        return "mismatch"
    return "repaired" if entry.operation == "repair" else entry.status


def still_failed(latest: Sequence[RunRecord], schedules: Collection[str]) -> list[RunRecord]:
    """Takes each kind of run's last record, and picks those with errors whose work no later run has done.

    Only a schedule's own next job does its work. A run of chosen tables, or of a schedule that is gone, may never
    be repeated, so any later run of its command will do.
    """

    def answers(later: RunRecord, run: RunRecord) -> bool:
        if run.schedule in schedules:
            return later.schedule == run.schedule
        is_covered = later.scope in ("", run.scope) or bool(run.schedule) or "--table " in run.scope
        return later.command == run.command and is_covered and not later.error

    failed = (run for run in latest if run.errors)
    return [run for run in failed if not any(r.completed_at > run.completed_at and answers(r, run) for r in latest)]
