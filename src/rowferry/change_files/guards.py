"""Checks that a table's new files continue those before them, so that applying them gives the source's rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from rowferry.change_files.files.ledger import Entry
from rowferry.change_files.files.reading import ReadFile
from rowferry.change_files.stream import Stream
from rowferry.model.errors import TableError, together
from rowferry.model.names import TableName


def forcing(source: TableName) -> str:
    return f"run once with --force {source}"


def doubts_of(url: str, before: Stream, later: Stream, source: TableName, *, is_ordered: bool) -> Iterator[TableError]:
    """Gives the reasons not to apply the file whose stream comes `later` than the table's."""
    after = before.then(later)
    if len(after.connectors) > max(len(before.connectors), 1):
        first, *_, last = after.connectors
        yield TableError(
            f'{url} has events from the connector "{last}", and earlier ones came from "{first}".',
            "Load each connector's folder on its own, with its own target_prefix or target_schema. "
            f"If they are one connector that was renamed, {forcing(source)}.",
        )
    elif is_ordered and after.has_restarted(before, later):
        yield TableError(
            f"{url} has events that were committed after earlier ones, but lie before them in the log. "
            "The source's log seems to have started again, as it does after a switchover or a restore.",
            "Take a new snapshot into a new folder, drop the target table, and load that folder. "
            f"If the log goes on as it did, and they only came late or from a long statement, {forcing(source)}.",
        )


def doubts_of_rebuild(
    earlier: Sequence[Entry], listed: Collection[str], reads: Sequence[ReadFile], source: TableName
) -> Iterator[TableError]:
    """Gives the reason not to build a table again from `reads`, if it was once built from the `earlier` files."""
    parts, digests = [read.parts[source] for read in reads], {read.digest for read in reads}
    truncated_at = max((max(part.truncated_at, part.stream.whole_at) for part in parts), default="")
    missing = (entry for entry in earlier if entry.file_name not in listed and entry.file_digest not in digests)
    gone = [entry for entry in missing if entry.events and entry.last_position > truncated_at]
    snapshots = {part.stream.snapshot.log for part in parts if part.stream.snapshot}
    if gone and not any(all(_is_outside(log, entry) for entry in earlier) for log in snapshots):
        yield TableError(
            f"the target table was dropped or emptied, and {len(gone):,} of the files that it was built from are gone, "
            f"such as {gone[0].file_name}. The rest would give only some of its rows.",
            f"Put those files back, or have the connector take a new snapshot. To load the rest, {forcing(source)}.",
        )


def _is_outside(log: str, entry: Entry) -> bool:
    return not entry.first_position[: len(log)] <= log <= entry.last_position


def doubts_of_snapshot(removed: int, held: int, source: TableName) -> Iterator[TableError]:
    if removed > held:
        yield TableError(
            f"a new snapshot holds {held:,} rows, and lacks {removed:,} that came before it. "
            "Some of its files may still be on their way, or it may have been taken with a filter.",
            f"Run again once all its files are there. If those rows were deleted, {forcing(source)}. "
            'If it had a filter, set snapshot = "" under [changes.format] for one run.',
        )


def may_be_filtered(rows: str, source: TableName) -> TableError:
    return TableError(
        f"a new snapshot lacks {rows}. It may have been taken with a filter, or some files may still be on their way.",
        'If it had a filter, set snapshot = "" under [changes.format] for one run. Otherwise run again once all '
        f"the files are there. To delete those rows, {forcing(source)}.",
    )


def doubts_of_key(unlogged: Collection[str], source: TableName, *, is_certain: bool) -> Iterator[TableError]:
    verb, first = ("is", "Make") if is_certain else ("seems to be", "Check that in the source. If it is, make")
    if unlogged:
        yield TableError(
            f'the key column "{min(unlogged)}" {verb} outside the replica identity. The source does not log such a '
            "column with a delete, so the wrong row or none would be deleted.",
            f"{first} the replica identity's columns the key, and drop any target table. Or set REPLICA IDENTITY FULL, "
            f"and take a new snapshot into a new folder. To apply these files as they are, {forcing(source)}.",
        )


def doubts_of_default(column: str, rows: int, source: TableName, *, is_stated: bool) -> Iterator[TableError]:
    if is_stated:
        reason = "its default may be a function or an expression, which Debezium states as a constant."
        remedy = "A constant passes with --source, or once a new row holds it. Otherwise have"
    else:
        reason, remedy = "it may have been renamed, or its default is a function or is not stated.", "Have"
    if rows:
        yield TableError(
            f'the column "{column}" is new, and the files do not tell what it holds in {rows:,} older rows: {reason}',
            f"{remedy} the connector take a snapshot of the table. To leave those rows NULL, {forcing(source)}.",
        )


def doubts_of_lateness(url: str, rows: int, source: TableName) -> Iterator[TableError]:
    if rows:
        yield TableError(
            f"{url} has events from before the deletes that keep_deleted_keys has forgotten. "
            f"The new files would add {rows:,} such rows, which the source may have deleted since.",
            f"If it repeats old events, move it away. To apply it, {forcing(source)}, "
            "and then `rowferry audit --repair --source URL`.",
        )


def doubts_of_rescaling(changed: Iterable[tuple[str, str, str]], source: TableName) -> Iterator[TableError]:
    for column, old, new in changed:
        yield TableError(
            f'the source changed "{column}" from {old} to {new}, and files with no schema do not tell which they hold.',
            "Apply the files from before that change in a run without --source, and keep the later ones out of it. "
            f"Then, or if there are none, {forcing(source)}.",
        )


def overruled(doubts: Iterator[TableError], *, is_forced: bool) -> list[str]:
    """Raises the doubts, unless the table is forced. Then it gives a note for each."""
    found = list(doubts)
    if found and not is_forced:
        raise together(found)
    return [f"Loaded by --force, although {doubt.cause}" for doubt in found]
