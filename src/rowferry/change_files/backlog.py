"""Which files are new, and what each table is to take from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from rowferry.change_files.destinations import Destination, Destinations, ProcessedFiles
from rowferry.change_files.events import Shape
from rowferry.change_files.files import listing
from rowferry.change_files.files.ledger import Entry
from rowferry.change_files.files.reading import FilePart, Readers, ReadFile
from rowferry.change_files.guards import doubts_of, doubts_of_rebuild, overruled
from rowferry.change_files.positions import label_files, name_order
from rowferry.change_files.spool import SpooledBatch
from rowferry.change_files.stream import Stream
from rowferry.config.changes import ChangeOptions
from rowferry.model.errors import RowferryError, TableError
from rowferry.model.names import TableName
from rowferry.storage import StoredFile


@dataclass(frozen=True)
class TableFile:
    """One table's part of a file. If the file is `adopted`, its events are in the target already."""

    read: ReadFile
    part: FilePart
    adopted: bool = False


@dataclass
class PendingTable:
    """The files to apply to a table, in order. With an `error`, the table stops after them.

    `stream` takes in these files. `notes` tell of the guards that were overruled, since the table `is_forced`.
    `named` are the columns in its settings that are known to be no misspellings, and `other_tables` the names in
    the settings that are known not to mean this table.
    """

    destination: Destination
    files: list[TableFile] = field(default_factory=list)
    error: RowferryError | None = None
    waiting: int = 0
    limit: int | None = None
    is_forced: bool = False
    stream: Stream = field(default_factory=Stream)
    notes: list[str] = field(default_factory=list)
    named: set[str] = field(default_factory=set)
    other_tables: set[str] = field(default_factory=set)

    @property
    def lead(self) -> FilePart:
        """Gives the part that stands for all, which is one with rows if there is any."""
        return next((file.part for file in self.files if file.part.has_rows), self.files[0].part)

    @property
    def shapes(self) -> list[Shape]:
        return [batch.shape for batch in self.batches]

    @property
    def parts(self) -> list[FilePart]:
        return [file.part for file in self.files]

    @property
    def batches(self) -> list[SpooledBatch]:
        return [batch for part in self.parts for batch in part.batches]

    def entry(self, read: ReadFile, part: FilePart) -> Entry:
        source = self.destination.source
        return Entry(
            *(read.file.url, read.file.version, read.digest, read.label, len(read.parts)),
            *(source.name, source.schema, source.database, str(self.destination.table)),
            *(part.events, part.first, part.last, part.truncated_at),
        )


@dataclass
class NewFiles:
    """The new files, by table. `settled` entries need no load. `strays` failed, and name no table."""

    tables: dict[TableName, PendingTable] = field(default_factory=dict)
    read: list[ReadFile] = field(default_factory=list)
    settled: list[Entry] = field(default_factory=list)
    strays: list[ReadFile] = field(default_factory=list)


class Backlog:
    """Compares the listed files with the ledger."""

    def __init__(self, entries: Sequence[Entry], destinations: Destinations) -> None:
        self.entries, self.destinations = entries, destinations
        self._tables: dict[tuple[str, str], int] = {}
        self._applied: defaultdict[tuple[str, str], set[TableName]] = defaultdict(set)
        self._digests: set[tuple[str, str, TableName]] = set()
        self._recalled: dict[TableName, Stream] = {}
        is_applied: dict[tuple[str, ...], bool] = {}
        for entry in entries:
            self._tables[entry.file_name, entry.file_version] = entry.file_tables
            names = (entry.source_table, entry.source_schema, entry.source_database, entry.target_table)
            if names not in is_applied:
                is_applied[names] = bool(entry.source_table) and destinations.has_applied(entry)
            if is_applied[names]:
                self._applied[entry.file_name, entry.file_version].add(entry.source)
                self._digests.add((entry.file_name, entry.file_digest, entry.source))

    def sources(self, file: StoredFile) -> set[TableName]:
        """Gives the tables to which `file` has been applied."""
        return self._applied.get((file.url, file.version), set())

    def is_done(self, file: StoredFile) -> bool:
        return self._tables.get((file.url, file.version)) == len(self.sources(file))

    def take(self, files: Sequence[StoredFile], readers: Readers, options: ChangeOptions, *, adopt: bool) -> NewFiles:
        new = sorted((file for file in files if not self.is_done(file)), key=lambda file: name_order(file.url))
        new_files, limit = NewFiles(), None if adopt else options.max_files_to_process
        if not new:
            return new_files
        known = {(entry.file_name, entry.file_version): entry.file_label for entry in self.entries}
        labels = label_files(known, ((file.url, file.version) for file in new))
        unread = [ReadFile(file, number, labels[file.url, file.version]) for number, file in enumerate(new)]
        full: set[TableName] = set()
        counts: Counter[TableName] = Counter()
        for result in readers.read(unread, full, with_tags=adopt):
            new_files.read.append(result)
            counts.update(source for source in result.parts if not self.has(result, source))
            full.update(source for source in result.parts if limit and counts[source] >= limit)
        self._recall_streams({source for read in new_files.read for source in read.parts}, files, readers)
        self._assign_to_tables(new_files, {file.url for file in files}, options, adopt)
        return new_files

    def _recall_streams(self, sources: Iterable[TableName], files: Sequence[StoredFile], readers: Readers) -> None:
        """Reads the last applied file again, for a table whose state is too old to say how far its stream has come."""
        listed = {file.url: file for file in files}
        for destination in map(self.destinations.of, sources):
            entries = () if destination.remembered else destination.entries
            last = max((e for e in entries if e.file_name in listed), key=lambda e: e.last_position, default=None)
            again = [ReadFile(listed[last.file_name], 0, last.file_label)] if last else []
            for read in readers.read(again, set(), with_tags=False):
                if part := read.parts.get(destination.source):
                    self._recalled[destination.source] = replace(part.stream, setback=0, whole_at="")

    def has(self, read: ReadFile, source: TableName) -> bool:
        return source in self.sources(read.file) or (read.file.url, read.digest, source) in self._digests

    def _assign_to_tables(self, new_files: NewFiles, listed: set[str], options: ChangeOptions, adopt: bool) -> None:
        owners = self._owners(new_files) if any(read.error and not read.parts for read in new_files.read) else {}
        by_source = defaultdict(list)
        for read in new_files.read:
            if read.error and not read.parts:
                sources = owners.get(listing.series(read.file.url), set())
                read.parts = {source: FilePart() for source in sources} if len(sources) == 1 else {}
            if read.error and not read.parts:
                new_files.strays.append(read)
            elif not read.parts and read.digest:  # One of an unknown shape may yet be described.
                new_files.settled.append(Entry(read.file.url, read.file.version, read.digest, read.label))
            for source in read.parts.keys() - self.sources(read.file):
                by_source[source].append(read)
        for source, reads in by_source.items():
            destination = self.destinations.of(source)
            if destination.existing is None and not any(_may_have_rows(read, source) for read in reads):
                continue  # DDL can name any table of the source. These files stay new until this one has rows.
            limit, is_forced = options.max_files_to_process, options.forces(source)
            stream = self._recalled.get(source, destination.stream)
            pending = PendingTable(destination, limit=limit, is_forced=is_forced, stream=stream)
            new_files.tables[source] = pending
            try:
                doubts = doubts_of_rebuild(self.destinations.forgotten(destination), listed, reads, source)
                pending.notes += overruled(doubts, is_forced=is_forced)
            except TableError as error:
                pending.error = error
            adopted = self._adopted(destination, reads) if adopt else set()
            for read in reads:
                if self.has(read, source) and not read.error:  # the same content, under a new version
                    new_files.settled.append(pending.entry(read, read.parts[source]))
                else:
                    _queue(pending, TableFile(read, read.parts[source], read.number in adopted))

    def _owners(self, new_files: NewFiles) -> dict[str, set[TableName]]:
        """Finds the tables that each series of files has held, for a file too damaged to name its own."""
        owners = defaultdict(set)
        for entry in self.entries:
            if entry.source_table:
                owners[listing.series(entry.file_name)].add(entry.source)
        for read in new_files.read:
            owners[listing.series(read.file.url)].update(read.parts)
        return owners

    def _adopted(self, destination: Destination, reads: Sequence[ReadFile]) -> set[int]:
        """Gives the numbers of the files that Matillion has applied already."""
        if not self.destinations.is_foreign(destination):
            return set()
        processed = ProcessedFiles(self.destinations, destination, [read.file for read in reads])
        return {read.number for read in reads if read.is_tagged or processed.includes(read.file)}


def _may_have_rows(read: ReadFile, source: TableName) -> bool:
    part = read.parts[source]
    return bool(part.has_rows or part.error or read.error or read.waits)


def _queue(pending: PendingTable, file: TableFile) -> None:
    error = file.read.error or file.part.error
    if not error and pending.files and not file.read.waits:
        error = _mismatch(pending.lead, file)
    if file.adopted and not error:
        pending.files.append(file)
        pending.stream = replace(pending.stream.then(file.part.stream), setback=0)
    elif pending.error or file.read.waits or pending.limit == 0:
        pending.waiting += 1
    elif error := error or _follow(pending, file):
        pending.error = error
    else:
        pending.files.append(file)
        pending.limit = pending.limit and pending.limit - 1


def _follow(pending: PendingTable, file: TableFile) -> TableError | None:
    """Takes a file into the table's stream, or gives the reason why it does not belong there."""
    stream, rules, source = file.part.stream, file.part.rules, pending.destination.source
    # A change log keeps every event, whatever its position.
    doubts = doubts_of(file.read.file.url, pending.stream, stream, source, is_ordered=not rules or rules.needs_key)
    try:
        pending.notes += overruled(doubts, is_forced=pending.is_forced)
    except TableError as error:
        return error
    pending.stream = replace(pending.stream.then(stream), setback=0)
    return None


def _mismatch(first: FilePart, file: TableFile) -> TableError | None:
    part, name = file.part, file.read.file.url
    if part.width != first.width:
        return TableError(f"{name} has log positions of another kind than the files before it.", "Move it away.")
    if part.rules != first.rules and part.has_rows and first.has_rows:
        return TableError(f"{name} names another key than the files before it.", "Choose one in primary_key_override.")
    return None
