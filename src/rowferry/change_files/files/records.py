"""A file's changes, by table."""

from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.files import ddl, listing
from rowferry.change_files.files.envelopes import Envelope, Records, by_table, changes_in
from rowferry.change_files.files.habits import evened
from rowferry.change_files.files.producers import FILE_PLACE
from rowferry.change_files.files.recognition import event_path, recognise, require_described
from rowferry.change_files.files.tombstones import RecordKeys, untold
from rowferry.config.changes import ChangeOptions
from rowferry.formats.columns import Typed
from rowferry.formats.decoding import Download, decode
from rowferry.formats.fields import Batch, Values, any_true
from rowferry.formats.limits import FileError
from rowferry.model.events import DELETE, IGNORE, TRUNCATE
from rowferry.model.names import TableName
from rowferry.model.types import BIGINT
from rowferry.storage import Store, StoredFile

TableRecords = list[tuple[TableName, Records]]


def records_in(
    download: Download, file: StoredFile, options: ChangeOptions, store: Store | None = None
) -> Iterator[TableRecords]:
    """Yields the changes in each batch of a file, by table. `store` has the other files that its listing names."""
    reader = _FileReader(file, options, store)
    try:
        yield from reader.changes(download)
        yield from reader.deletes()
    except pa.ArrowInvalid:
        raise FileError("is corrupt: its values do not follow its schema.") from None


class _FileReader:
    """Reads one file. Its tombstones wait for the end, since only its other records tell what they mean."""

    def __init__(self, file: StoredFile, options: ChangeOptions, store: Store | None) -> None:
        self.file, self.options, self.store = file, options, store
        keys_file, self.relatives = (file.keys, file.relatives) if isinstance(file, listing.ListedFile) else (None, ())
        self.keys = RecordKeys(file, keys_file, store, is_ordered="position" in options.format)
        self.envelopes: dict[TableName, Envelope] = {}
        self.tombstones: list[tuple[Batch, str]] = []
        self.count = 0

    def changes(self, download: Download) -> Iterator[TableRecords]:
        described = self.options.format
        for values, rows in decode(download, self.file.path):
            if listing.holds_tombstone_keys(self.file.path):
                continue
            path = event_path(values.field, described)
            is_event = (values.at(path) or values).array.is_valid()
            if is_event.false_count and not self._ignores_tombstones():
                is_tombstone = pc.invert(is_event)
                tombstones = Values(values.field, values.array.filter(is_tombstone))
                self.tombstones.append((Batch(tombstones, rows.filter(is_tombstone)), path))
            found: TableRecords = []
            if envelope := recognise(values, path, self.file.path.rpartition("/")[2], described):
                found += self._changes(Records.of(envelope, values, rows).where(is_event), path)
            if truncates := ddl.debezium_truncates(values, rows, path, described):
                found += by_table(truncates, listing.folder_names(self.file, self.options.folders))
            yield found

    def _ignores_tombstones(self) -> bool:
        return bool(self.envelopes) and all(envelope.tombstones == IGNORE for envelope in self.envelopes.values())

    def _changes(self, messages: Records, path: str) -> Iterator[tuple[TableName, Records]]:
        changes = ddl.without_swaps(changes_in(messages, path), messages)
        if not len(changes.rows):
            return
        has_rows = any_true(pc.not_equal(changes.operations, TRUNCATE))
        require_described(messages.values.field, self.options.format, has_rows=has_rows)
        if changes.envelope.tombstones == DELETE:
            changes = self.keys.in_topic_order(changes, path)
        if FILE_PLACE in changes.envelope.position:
            places = pa.repeat(listing.dms_place(self.file.path), len(changes.rows))
            changes = changes.with_derived(FILE_PLACE, Typed(BIGINT, places))
        for table, part in by_table(changes, self._named(messages)):
            records = evened(part, self.count)
            self.count += len(records.rows)
            if len(records.rows):
                self.envelopes[table] = records.envelope
                yield table, records

    def _named(self, records: Records) -> dict[str, str]:
        """Gives what the file's path says of the table's name."""
        file, envelope, values = self.file, records.envelope, records.values
        if envelope.name.startswith("AWS DMS") and not envelope.table:
            named = listing.dms_names(file.url)
        else:
            named = listing.topic_names(file.path, values.field.logical)
        if envelope.has_qualified_table or (values.at(envelope.table) and values.at(envelope.database)):
            named["schema"] = ""  # A topic's middle name may be a database's.
        return named | listing.folder_names(file, self.options.folders)

    def deletes(self) -> Iterator[TableRecords]:
        """Yields the deletes that the file's tombstones stand for."""
        are_apart = listing.holds_tombstone_keys(self.file.path)
        if not (self.tombstones or are_apart) or self.options.format.get("tombstones") == IGNORE:
            return
        envelopes = self.envelopes or self._envelopes_of_relatives()
        if not envelopes and (are_apart or self.keys.keys_file or any(path != "." for _, path in self.tombstones)):
            raise untold("no other file of its topic shows whether they are")
        if all(envelope.tombstones == IGNORE for envelope in envelopes.values()):
            return
        if are_apart:
            raise untold("nothing shows where they lie among the other records")
        if len(envelopes) > 1:
            raise untold("its topic holds several tables")
        [(table, envelope)] = envelopes.items()
        for records in self.keys.deletes(self.tombstones, envelope):
            yield [(table, records)]

    def _envelopes_of_relatives(self) -> dict[TableName, Envelope]:
        for relative in self.relatives:
            if self.store and relative.url != self.file.url:
                reader = _FileReader(relative, self.options, self.store)
                with suppress(FileError):  # It fails in its own name.
                    next(filter(None, reader.changes(Download(self.store.chunks(relative)))), None)
                if reader.envelopes:
                    return reader.envelopes
        return {}
