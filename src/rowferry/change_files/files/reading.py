"""One file, read to its end, as a part for each table that it holds. Nothing is applied from a file that fails."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.events import OP, POSITION, EventRules, events_of
from rowferry.change_files.files import listing
from rowferry.change_files.files.envelopes import Records
from rowferry.change_files.files.records import records_in
from rowferry.change_files.positions import is_placed, log_width
from rowferry.change_files.spool import Spool, SpooledBatch
from rowferry.change_files.stream import Stream, stream_of
from rowferry.config.changes import ChangeOptions
from rowferry.formats.decoding import Download
from rowferry.formats.fields import any_true
from rowferry.formats.limits import FileError, UnknownShapeError
from rowferry.model.errors import RowferryError, TableError
from rowferry.model.events import DELETE, TRUNCATE
from rowferry.model.names import TableName
from rowferry.model.reading import Losses
from rowferry.storage import Store, StoredFile, StoreError, open_store
from rowferry.storage.local import LocalStore
from rowferry.workers.pool import Worker, WorkerContext

Item = TypeVar("Item")
Result = TypeVar("Result")

DOWNLOADS = 8
_FILES_PER_JOB = 100


@dataclass
class FilePart:
    """A table's events in one file. `first`, `last` and `truncated_at` are positions; `width` is a log's."""

    rules: EventRules | None = None
    width: int = 0
    is_ordered: bool = True
    batches: list[SpooledBatch] = field(default_factory=list)
    events: int = 0
    truncates: int = 0
    unplaced: int = 0
    first: str = ""
    last: str = ""
    truncated_at: str = ""
    has_deletes: bool = False
    states_no_key: bool = False
    stream: Stream = field(default_factory=Stream)
    losses: Losses = field(default_factory=Losses)
    error: RowferryError | None = None

    @property
    def has_rows(self) -> bool:
        return self.events > self.truncates


@dataclass
class ReadFile:
    """A file as it was read, with its `number` in this run. With `waits`, it was left unfinished for a later run."""

    file: StoredFile
    number: int
    label: str
    parts: dict[TableName, FilePart] = field(default_factory=dict)
    digest: str = ""
    error: RowferryError | None = None
    waits: bool = False
    is_tagged: bool = False

    def unread(self) -> ReadFile:
        return ReadFile(self.file, self.number, self.label)


@dataclass(frozen=True)
class ReaderConfig:
    """How to read a run's files, on whichever machine. `rules` takes a table and the key that a file names."""

    options: ChangeOptions
    rules: Callable[[TableName, tuple[str, ...]], EventRules]

    @contextmanager
    def open(self, check: Callable[[], None], *, keeps: bool, store: Store | None = None) -> Iterator[Reader]:
        store = store or open_store(self.options.cloud_storage_url, self.options.region)
        with ExitStack() as cleanup:
            yield Reader(self, store, Spool(cleanup, keeps=keeps), check)


@dataclass(frozen=True)
class Reader:
    """Reads files into a spool. `check` raises if the run is to stop."""

    config: ReaderConfig
    store: Store
    spool: Spool
    check: Callable[[], None]

    def read_all(self, files: Sequence[ReadFile], full: Collection[TableName], *, with_tags: bool) -> list[ReadFile]:
        results = [self.read(file, full) for file in files]
        for result in results:
            result.is_tagged = with_tags and not result.error and self.store.is_tagged(result.file)
        return results

    def read(self, result: ReadFile, full: Collection[TableName] = ()) -> ReadFile:
        """Reads a file into `result`. It stops early at one that starts with events of the `full` tables alone."""
        download = Download(self.store.chunks(result.file))
        try:
            for batch in records_in(download, result.file, self.config.options, self.store):
                self.check()
                if batch and not result.parts and all(source in full for source, _ in batch):
                    result.parts, result.waits = {source: FilePart() for source, _ in batch}, True
                    return result
                for source, records in batch:
                    self._add(result, result.parts.setdefault(source, FilePart()), source, records)
            result.digest = download.digest
        except UnknownShapeError as error:
            if result.parts or not listing.may_be_bookkeeping(result.file.path):
                result.error = about(result.file, error)
        except (FileError, StoreError) as error:
            result.error = about(result.file, error)
        return result

    def _add(self, result: ReadFile, part: FilePart, source: TableName, records: Records) -> None:
        if part.error:
            return
        try:
            width = log_width(len(records.envelope.position))
            if part.width not in (0, width):
                raise FileError("holds events whose positions are of different kinds.")
            if not part.rules or not part.has_rows:
                part.rules = self.config.rules(source, records.named_key())
            events = events_of(records, part.rules, result.number, result.label, part.losses)
        except TableError as error:
            part.error = about(result.file, error) if isinstance(error, FileError) else error
            return
        positions, operations = events.table[POSITION], events.table[OP]
        span = pc.min_max(positions).as_py()
        truncated_at = pc.max(positions.filter(pc.equal(operations, TRUNCATE))).as_py()
        part.width, part.is_ordered = width, records.is_ordered
        part.first, part.last = min(part.first or span["min"], span["min"]), max(part.last, span["max"])
        part.truncated_at = max(part.truncated_at, truncated_at or "")
        part.has_deletes |= any_true(pc.equal(operations, DELETE))
        part.events += len(records.rows)
        part.truncates += pc.equal(records.operations, TRUNCATE).true_count
        part.states_no_key |= records.states_no_key()
        part.stream = part.stream.then(stream_of(records, events.table))
        if not is_placed(pa.array([span["min"][:width]])).true_count:
            part.unplaced += is_placed(pc.utf8_slice_codeunits(positions.combine_chunks(), 0, width)).false_count
        part.batches.append(self.spool.keep(events))


def about(file: StoredFile, error: RowferryError) -> TableError:
    verb = "cannot be read. " if isinstance(error, StoreError) else ""
    return TableError(f"{file.url} {verb}{error.cause}", error.remedy)


def in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Works as `map` does, with a few items under way ahead of the one that is waited for."""
    executor = ThreadPoolExecutor(threads, "rowferry-files")
    try:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(executor.submit(function, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


@dataclass(frozen=True)
class Readers:
    """Reads many files at once. A cluster only describes each, and the worker that loads a table reads it again."""

    reader: Reader
    context: WorkerContext
    jobs: int

    def read(self, files: Sequence[ReadFile], full: set[TableName], *, with_tags: bool) -> Iterator[ReadFile]:
        """Yields the files in order. `full` may grow meanwhile."""
        if self.context.cluster:
            threads, size = self.jobs, min(len(files) // (4 * self.jobs) + 1, _FILES_PER_JOB)
        else:  # Decoding wants a core for each thread, where a download only waits.
            is_local = isinstance(self.reader.store, LocalStore)
            threads, size = min(os.cpu_count() or 1, DOWNLOADS) if is_local else DOWNLOADS, 1

        def read(group: Sequence[ReadFile]) -> list[ReadFile]:
            if self.context.cluster is None:
                return self.reader.read_all(group, full, with_tags=with_tags)
            job = partial(_read_on_cluster, self.reader.config, group, full.copy(), with_tags)
            return Worker(self.context).delegate(job)

        groups = (files[start : start + size] for start in range(0, len(files), size))
        return chain.from_iterable(in_order(read, groups, threads))


def _read_on_cluster(
    config: ReaderConfig, files: Sequence[ReadFile], full: set[TableName], with_tags: bool, worker: Worker, _: bool
) -> list[ReadFile]:
    with config.open(worker.context.check, keeps=False) as reader:
        return reader.read_all([file.unread() for file in files], full, with_tags=with_tags)
