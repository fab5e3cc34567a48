"""Change files as a method: the stage gets one row for each key or, in a change log, for each event."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from rowferry.change_files.backlog import TableFile
from rowferry.change_files.collapse import collapse, thinned, with_given_positions
from rowferry.change_files.deletions import doubts_of_bare_deletes, require_unfiltered
from rowferry.change_files.events import FILE, with_columns
from rowferry.change_files.files.ledger import Ledger
from rowferry.change_files.files.reading import FilePart, Reader, ReaderConfig, ReadFile, in_order
from rowferry.change_files.guards import overruled
from rowferry.change_files.key_changes import EventHistory, Link, follow_key_changes, read_target_rows
from rowferry.change_files.planner import TablePlan
from rowferry.change_files.positions import END
from rowferry.change_files.shifts import Shifts, open_transaction
from rowferry.change_files.spool import SpooledBatch
from rowferry.change_files.stage import StageLayout, log_rows
from rowferry.config.changes import Transformation
from rowferry.load.fill import fill
from rowferry.load.job import Extracted, Method
from rowferry.load.stages import Stage
from rowferry.model.catalog import Table
from rowferry.model.errors import TableError
from rowferry.model.reading import Losses, loss_notes
from rowferry.model.schema import TargetSchema
from rowferry.model.state import Checkpoint, TableState
from rowferry.model.url import Url
from rowferry.planning.alterations import with_rules
from rowferry.planning.schema import plan_schema
from rowferry.ports import Target
from rowferry.sql.deletes import NO_ROWS
from rowferry.sql.metadata_columns import LoadInfo
from rowferry.sql.stage import StagedRows
from rowferry.storage import StoredFile
from rowferry.workers.pool import Worker

_LONGEST_DAYS = 36_500  # A longer age would reach back beyond the dates that some targets have.


@dataclass(frozen=True)
class EventFiles:
    """Where a load finds its table's events. `listed` has the applied files that are still there, by URL.

    With no `reader`, the plan only describes its events, and the load reads their files itself.
    `origin` is the table in the source, if one was given.
    """

    config: ReaderConfig
    reader: Reader | None
    listed: Mapping[str, StoredFile]
    ledger: Ledger
    links: Sequence[Link]
    origin: tuple[Url, Table] | None


class EventMethod(Method):
    """Stages a table's events. A delete is an event like any other, so no row is deleted for being absent."""

    def __init__(self, plan: TablePlan, layout: StageLayout, files: EventFiles, load_info: LoadInfo) -> None:
        self.plan, self.layout, self.files, self.load_info = plan, layout, files, load_info
        self.pending, self.destination, self.event_schema = plan.pending, plan.pending.destination, layout.event_schema
        self.notes = list(plan.notes)
        self.links: list[Link] = []

    def extract(self, worker: Worker, stage: Stage) -> Extracted:
        plan, target = self.plan, worker.target
        self.check = worker.context.check
        with ExitStack() as cleanup:
            self.reader = self.files.reader or cleanup.enter_context(self.files.config.open(self.check, keeps=True))
            if self.files.reader is None:
                self.pending = replace(self.pending, files=list(in_order(self._read_again, self.pending.files, 2)))
            if plan.signature.transformation is Transformation.CHANGE_LOG:
                rows = log_rows(self._arriving(adopted=False), self.event_schema, has_key=bool(plan.signature.key))
            else:
                doubts = doubts_of_bare_deletes(plan, self.layout, target, self._arriving)
                self.notes += overruled(doubts, is_forced=self.pending.is_forced)
                rows = self._collapsed(target)
            batches = self.layout.batches(rows)
            filled = fill(target, stage.name, stage.columns, batches, worker.context, self.destination.label)
        schema = plan_schema(plan.request, stage.dialect, filled.extents)
        key = schema.mapped(self.event_schema.key)
        stage.after_fill(target, [] if schema.is_new else key)
        staged = StagedRows(stage.dialect, schema, stage.name, self.load_info, filled.rows, key)
        # With --force the source is not asked, since the login may be unable to read it.
        if key and plan.sweeps and self.files.origin and not self.pending.is_forced:
            require_unfiltered(plan, self.layout, staged, stage, worker, *self.files.origin)
        new = [file.part for file in self.pending.files if not file.adopted]
        return Extracted(
            staged=staged,
            deletes=NO_ROWS,
            checkpoint=self._checkpoint(schema, target),
            rows_read=sum(part.events for part in new),
            notes=(*self.notes, *self._file_notes(new)),
        )

    def _checkpoint(self, schema: TargetSchema, target: Target) -> Checkpoint:
        """Records the state, and last the files: one must not count as applied until all that came of it is stored."""
        pending, ledger, last = self.pending, self.files.ledger, self.destination.state
        sequence, signature = last.sequence + 1 if last else 1, self.plan.signature.encode()
        pruned_to = self._expired_deletes(target)
        remembered = self.plan.remembered | {"pruned_to": max(pruned_to, self.destination.pruned_to)}
        state = TableState(sequence, schema.record, signature, stream=remembered)
        state = with_rules(state, last, self.plan.rules, [mapped.source for mapped in schema.columns])
        entries = (pending.entry(file.read, file.part) for file in pending.files)
        statements = [*ledger.add_links(schema.table, self.links), *ledger.add_entries(entries, self.load_info)]
        statements += [ledger.forget_deletes(schema.table, pruned_to)] if pruned_to else []
        return Checkpoint(state, pending.files[-1].read.file.url, ledger=statements)

    def _expired_deletes(self, target: Target) -> str:
        """Gives the position up to which the records of deletes are older than keep_deleted_keys, if any are."""
        age, now = self.files.config.options.keep_deleted_keys, self.load_info.time
        if age is None or self.plan.signature.transformation is not Transformation.COPY or age.days > _LONGEST_DAYS:
            return ""
        [(position,)] = target.query(self.files.ledger.last_delete_before(self.destination.table, now - age))
        return str(position or "")

    def _file_notes(self, new: Sequence[FilePart]) -> Iterator[str]:
        yield from loss_notes(sum((part.losses for part in new), Losses()))
        if adopted := len(self.pending.files) - len(new):
            yield f"{adopted:,} files that Matillion had processed were recorded as applied."
        if self.pending.waiting:
            yield f"{self.pending.waiting:,} more files wait for the next run."

    def _read_again(self, file: TableFile) -> TableFile:
        read = self.reader.read(file.read.unread())
        if read.error or read.digest != file.read.digest:
            raise read.error or TableError(f"{read.file.url} changed during the run.", "Run again.")
        return replace(file, part=read.parts[self.destination.source])

    def _arriving(self, *, adopted: bool = True) -> Iterator[pa.Table]:
        for file in self.pending.files:
            for batch in file.part.batches if adopted or not file.adopted else ():
                self.check()
                yield self._conform(batch)

    def _conform(self, batch: SpooledBatch) -> pa.Table:
        events = self.event_schema.conform(batch.events())
        return self.pending.stream.after_snapshot(events) if self.event_schema.key else events

    def _applied(self, spans: Sequence[tuple[str, str]]) -> Iterator[pa.Table]:
        return map(self._conform, self._applied_batches(spans))

    def _applied_batches(self, spans: Sequence[tuple[str, str]]) -> Iterator[SpooledBatch]:
        """Reads again the events of earlier runs, from the files that are still there."""
        gone = 0
        for entry in self.destination.entries:
            if any(entry.first_position < end and entry.last_position > start for start, end in spans):
                file = self.files.listed.get(entry.file_name)
                read = file and self.reader.read(ReadFile(file, 0, entry.file_label))
                part = read.parts.get(entry.source) if read else None
                if error := (read and read.error) or (part and part.error):
                    raise TableError(f"these events need an earlier file, but {error.cause}", error.remedy)
                gone += not part
                yield from part.batches if part else ()
        if gone:
            self.notes.append(f"These events may need {gone:,} earlier files that are gone.")

    def _collapsed(self, target: Target) -> Iterator[pa.Table]:
        schema = self.event_schema
        in_target = partial(read_target_rows, target, self.plan.request.existing, self.layout.schema, schema)
        history = EventHistory(self._arriving, self._applied, in_target)
        inherited, self.links = follow_key_changes(schema, self.files.links, history)

        spans = open_transaction(self.destination.stream, schema, self._arriving())
        if self.plan.unseen:  # The target does not show which of the later events spoke of those columns.
            spans.append((min(part.first for part in self.pending.parts), END))
        again = list(self._applied_batches(spans))
        size = sum(batch.size for batch in (*again, *self.pending.batches))

        def all_events() -> Iterator[pa.Table]:
            for events in map(self._conform, again):
                yield with_columns(events, {FILE: pa.nulls(len(events), pa.int32())})
            yield from self._arriving()

        def to_collapse() -> Iterator[pa.Table]:
            table = None
            for table in (with_given_positions(table, schema) for table in all_events()):
                yield table if self.reader.spool.fits(size) else thinned(table, schema)
            if inherited and table is not None:
                yield inherited.select(table.column_names)

        truncated_at, keeps_deleted = self.plan.truncated_at, self.layout.transformation is Transformation.SOFT_DELETES
        shifts = Shifts(schema, bool(self.pending.stream.commit_part), truncated_at, all_events, in_target)
        parts = map(shifts.with_survivors, filter(len, self.reader.spool.partitions(to_collapse(), size)))
        collapsed = (
            collapse(part, schema, self.plan.last_truncate, truncated_at, keeps_deleted=keeps_deleted) for part in parts
        )
        if not (again or any(part.has_deletes for part in self.pending.parts)):
            return collapsed
        # A shift may have to ask the target, which cannot answer once the stage is being filled.
        held = [self.reader.spool.hold(part) for part in collapsed]
        return (fetch() for fetch in held)
