"""The verbs that compare the tables with their sources, and tidy that record: `audit`, `diff` and `prune`."""

from dataclasses import asdict
from typing import Any

import click

from rowferry import api
from rowferry.cli import verb
from rowferry.cli.reporting import show_errors, show_report, watching
from rowferry.cli.screen import Column, Screen, counted
from rowferry.model.health import diagnose_mismatch
from rowferry.model.reports import KEEPS_DELETED_ROWS, AuditEntry, Diff, RowDifference


@verb.verb("audit")
@verb.table_option
@verb.group_option
@verb.jobs_option
@verb.variable_option
@verb.audit_id_option
@click.option("--checksum", is_flag=True, help="Compare every value, not only the counts.")
@click.option("--repair", is_flag=True, help="Compare every value, and mend each table that differs.")
@click.option("--target-schema", metavar="NAME", help="Pair the source's tables by name with those in this schema.")
@click.option("--table-list", metavar="TABLE", help="Audit the tables that another tool lists in this target table.")
@verb.fail_on_mismatch_option
def audit(screen: Screen, fail_on_mismatch: bool, **options: Any) -> verb.Outcome:
    """Count or checksum both sides of each active table, and record it.

    Without --repair it loads nothing. With no control table, it pairs the source's tables with the target's by name.
    """
    with watching(screen) as observer:
        report = api.audit(observer=observer, **options)
    show_report(screen, report)
    return verb.Outcome(asdict(report), report.ok and not (fail_on_mismatch and report.mismatched))


@verb.verb("prune")
@click.option("--older-than", metavar="AGE", required=True, help="Such as '90 days'.")
def prune(screen: Screen, **options: Any) -> verb.Outcome:
    """Delete old rows of the audit table.

    Each table keeps those that status needs, however old they are.
    """
    deleted = api.prune(**options)
    screen.line(f"Deleted {counted(deleted, 'audit row')}.")
    return verb.Outcome({"deleted": deleted})


@verb.verb("diff")
@click.argument("table")
@click.option("--repair", is_flag=True, help="Mend the rows that differ, in one audited commit.")
@click.option("--csv", "file", metavar="FILE", help="Write every difference to this CSV file.")
@click.option(
    "--limit", type=int, metavar="N", default=api.DIFF_LIMIT, help=f"Rows to show. Default: {api.DIFF_LIMIT}."
)
@verb.variable_option
def diff(screen: Screen, table: str, **options: Any) -> verb.Outcome:
    """List the missing, extra and changed rows of one table.

    The exit status is 1 if rows differ and were not repaired.
    """
    with screen.progress() as observer:
        result = api.diff(table, observer=observer, **options)
    if result.rows:
        screen.table(
            Column("Difference", [row.kind.replace("_", " ") for row in result.rows]),
            Column("Key", [_key(row) for row in result.rows]),
            Column("Columns", [", ".join(row.columns) for row in result.rows]),
        )
        screen.gap()
    entries = [result.entry, *([result.repair] if result.repair else [])]
    for note in dict.fromkeys(note for entry in entries for note in entry.notes if note != KEEPS_DELETED_ROWS):
        screen.problem(f"Note: {note}", tone="warning")
    show_errors(screen, [(entry.target_table_name, entry.error) for entry in entries if entry.error], "failed")
    if not result.entry.error:
        screen.line(_summary(result), "strong")
    if result.repair and not result.repair.error:
        screen.line(_repaired(result.repair), "strong" if result.ok else "bad")
    kept = (result.entry.rows_extra or 0) if KEEPS_DELETED_ROWS in result.entry.notes else 0
    if result.differences > kept and not result.repair:
        screen.line(f"--repair mends {'all but the extra rows' if kept else 'them'}.", "quiet")
    if kept:
        screen.line(diagnose_mismatch(result.entry).remedy)
    return verb.Outcome({"differences": result.differences, **asdict(result)}, result.ok)


def _key(row: RowDifference) -> str:
    values = ", ".join(f"{name}={'NULL' if value is None else value}" for name, value in row.key.items())
    return values if row.copies == 1 else f"{values} ({row.copies:,} times)"


def _summary(diff: Diff) -> str:
    entry = diff.entry
    if not diff.differences:
        return f"{entry.target_table_name}: no difference in {counted(entry.source_row_count or 0, 'row')}."
    kinds = {
        "missing": entry.rows_missing,
        "extra": entry.rows_extra,
        "changed": entry.rows_changed,
        "not yet loaded": entry.rows_not_yet_loaded,
    }
    shown = sum(row.copies for row in diff.rows)
    more = f" The first {shown:,} are shown; --csv writes them all." if shown < diff.differences else ""
    return f"{entry.target_table_name}: {', '.join(f'{n:,} {kind}' for kind, n in kinds.items() if n)}.{more}"


def _repaired(entry: AuditEntry) -> str:
    moved = f"{entry.rows_inserted:,} inserted, {entry.rows_updated:,} updated, {entry.rows_deleted:,} deleted"
    verdicts = {True: " The checksums now match.", False: " The checksums still show a mismatch.", None: ""}
    return f"Repaired: {moved}.{verdicts[entry.is_match]}"
