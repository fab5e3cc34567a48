"""`changes --inspect`: what is recognised in the files. It needs no target, and writes nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from rowferry.change_files.destinations import given_key, target_name
from rowferry.change_files.events import EventRules, events_of
from rowferry.change_files.files import listing
from rowferry.change_files.files.envelopes import Records
from rowferry.change_files.files.reading import about, in_order
from rowferry.change_files.files.records import records_in
from rowferry.change_files.positions import name_order
from rowferry.config.changes import ChangeOptions
from rowferry.formats.decoding import Download, decode
from rowferry.formats.fields import Field
from rowferry.formats.limits import UnknownShapeError
from rowferry.model.errors import RowferryError
from rowferry.model.events import PATHS
from rowferry.model.names import TableName
from rowferry.model.reading import Losses
from rowferry.model.reports import InspectedFile, InspectedTable, Inspection
from rowferry.storage import Store, StoredFile, open_store

_THREADS = 4


def inspect_files(options: ChangeOptions) -> Inspection:
    """Reads the first batch of each file. A table is described from the last of its files."""
    store = open_store(options.cloud_storage_url, options.region)
    files, others = listing.list_files(store)
    files.sort(key=lambda file: name_order(file.url))
    tables: dict[TableName, InspectedTable] = {}
    counts: Counter[TableName] = Counter()
    problems, passed_over = [], len(others)
    for found in in_order(lambda file: _inspect(store, file, options), files, _THREADS):
        if isinstance(found, InspectedFile):
            problems.append(found)
        else:
            passed_over += not found
            tables |= found
            counts.update(found.keys())
    described = tuple(replace(tables[source], files=counts[source]) for source in sorted(tables, key=str))
    return Inspection(tables=described, problems=tuple(problems), passed_over=passed_over, notices=options.notices)


def _inspect(store: Store, file: StoredFile, options: ChangeOptions) -> dict[TableName, InspectedTable] | InspectedFile:
    try:
        batch = next(filter(None, records_in(Download(store.chunks(file)), file, options, store)), [])
        return {source: _describe(source, records, options) for source, records in batch}
    except UnknownShapeError as error:
        if listing.may_be_bookkeeping(file.path):
            return {}
        fields = tuple(_paths(next(decode(Download(store.chunks(file)), file.path)).values.field))
        return InspectedFile(path=file.path, error=str(about(file, error)), fields=fields)
    except RowferryError as error:
        return InspectedFile(path=file.path, error=str(about(file, error)))


def _describe(source: TableName, records: Records, options: ChangeOptions) -> InspectedTable:
    envelope = records.envelope
    events = events_of(records, EventRules.of(source, (), options, needs_key=False), 0, "", Losses())
    key = given_key(options, source)
    paths = {name: path for name in PATHS if (path := getattr(envelope, name)) and records.values.at(path)}
    return InspectedTable(
        source_table=str(source),
        target_table=str(target_name(source, options)),
        files=1,
        envelope=envelope.name,
        paths=paths,
        position=envelope.position,
        key=records.named_key() if key is None else key,
        columns={name: str(type_ or "unknown") for name, type_ in events.types.items()},
    )


def _paths(field: Field, above: str = "") -> Iterator[str]:
    for member in field.members:
        if member.members and not above:
            yield from _paths(member, f"{member.name}.")
        else:
            yield f"{above}{member.name} ({member.type})"
