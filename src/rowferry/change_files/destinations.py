"""The target table of each source table, and what earlier runs recorded about it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from rowferry.change_files.events import EventRules
from rowferry.change_files.files.ledger import Entry
from rowferry.change_files.metadata_columns import MATILLION_PREFIX, POSITION_COLUMN, Meta
from rowferry.change_files.signature import TableSignature
from rowferry.change_files.source_tables import SourceCatalog, SourceTable
from rowferry.change_files.stream import Stream
from rowferry.config.changes import ChangeOptions, Transformation, rules_for
from rowferry.metadata import Session, States
from rowferry.model.catalog import Table
from rowferry.model.errors import DatabaseError, TableError
from rowferry.model.names import SchemaName, TableName, split_names
from rowferry.model.state import RecordedSchema, TableState
from rowferry.planning.naming import target_table
from rowferry.queries import count_each, rows_of
from rowferry.storage import StoredFile

_REBUILD = "Undo the change, or drop {table} so that the next run builds it again from the files."


@dataclass(frozen=True)
class Destination:
    """A source table's target. `label` is its name in the audit, and `entries` are the ledger's.

    `rows` is its count, if taken. With an `error` it could not be counted, so nothing tells whether it was emptied.
    `described` is what the source's catalogue says of it, now or at an earlier load.
    """

    source: TableName
    table: TableName
    label: str
    existing: Table | None
    state: TableState | None
    entries: tuple[Entry, ...] = ()
    rows: int | None = None
    error: DatabaseError | None = None
    described: SourceTable | None = None

    @property
    def is_reset(self) -> bool:
        """Tells whether the table is missing or was emptied. Either way it is built from the files again."""
        return self.existing is None or (self.rows == 0 and bool(self.state and self.state.target_rows))

    @cached_property
    def signature(self) -> TableSignature | None:
        return None if self.is_reset else TableSignature.of(self.state)

    @property
    def remembered(self) -> Mapping[str, Any]:
        return self.state.stream if self.state and self.signature else {}

    @property
    def last_position(self) -> str:
        return max((entry.last_position for entry in self.entries), default="")

    @property
    def pruned_to(self) -> str:
        """Gives the position up to which the records of deleted keys are gone, if any are."""
        return str(self.remembered.get("pruned_to", ""))

    @property
    def stream(self) -> Stream:
        return Stream.from_json(self.remembered.get("events", {}))

    @property
    def recorded(self) -> RecordedSchema | None:
        """Gives the columns that earlier files have given the table, unless it is to be built anew."""
        return self.state.schema if self.state and self.signature else None

    def guessed(self, *, has_no_schema: bool) -> set[str]:
        """Names the columns that were loaded with no known type. For an older state, only the new files can tell."""
        columns = self.recorded.columns if self.recorded and has_no_schema else ()
        return set(self.remembered.get("guessed", [column.source for column in columns]))

    def uses_matillion_names(self, options: ChangeOptions) -> bool:
        if self.existing and any(column.name.lower().startswith(MATILLION_PREFIX) for column in self.existing.columns):
            return True
        # Other names for the columns that a table's mode needs would leave its old rows without them.
        is_bare = not self.signature or self.signature.transformation is Transformation.COPY
        return options.metadata_names == "matillion" and is_bare

    def signature_for(self, options: ChangeOptions, key: tuple[str, ...], width: int) -> TableSignature:
        """Gives this load's signature, which must agree with that of the rows that the table holds."""
        last = self.signature
        wanted = _transformation(options, last) if key else Transformation.CHANGE_LOG
        if last is None:
            return TableSignature(self.source, wanted, key, width)
        remedy = _REBUILD.format(table=self.table)
        if key and not last.key and options.transformation_type is not Transformation.CHANGE_LOG:
            raise TableError("the target was built as a change log while it had no key, and now has one.", remedy)
        if wanted is not last.transformation:
            raise TableError(f"the target was built as {last.transformation}, not as {wanted}.", remedy)
        if key != last.key and wanted is not Transformation.CHANGE_LOG:
            old, new = ", ".join(last.key), ", ".join(key)
            raise TableError(f"the target was built on the key ({old}), not ({new}).", remedy)
        if width != last.width:
            raise TableError("the new files' log positions are of another kind than those applied so far.", remedy)
        return TableSignature(self.source, wanted, key, width)

    def require_signature(self, options: ChangeOptions) -> None:
        """Refuses another key or mode, so that a run with no new file does not seem to have applied it."""
        if last := self.signature:
            rules = _event_rules(options, {self.source: last}, {}, None, self.source, ())
            self.signature_for(options, rules.key, last.width)


def _transformation(options: ChangeOptions, last: TableSignature | None) -> Transformation:
    return options.transformation_type or (last.transformation if last else Transformation.COPY)


def _event_rules(
    options: ChangeOptions,
    signatures: Mapping[TableName, TableSignature],
    described: Mapping[TableName, SourceTable | None],
    catalog: SourceCatalog | None,
    source: TableName,
    named: tuple[str, ...],
) -> EventRules:
    """Picks a table's key: the override, the one `named` by the file, the one that it was built on, or the source's."""
    table = described[source] if source in described else catalog and catalog.table(source, None)
    last, key = signatures.get(source), given_key(options, source)
    if key is None:
        key = named or (last.key if last else table.key if table else ())
    if last and set(key) == set(last.key):
        key = last.key
    is_log = _transformation(options, last) is Transformation.CHANGE_LOG
    rules = EventRules.of(source, key, options, needs_key=bool(key) and not is_log)
    return replace(rules, logged=table.types) if table else rules


def given_key(options: ChangeOptions, source: TableName) -> tuple[str, ...] | None:
    """Gives the key that the settings name for a table. An empty one says that it has none."""
    overrides = rules_for("primary_key_override", options.primary_key_override, source)
    return max(overrides, key=lambda rule: len(rule.table.parts)).columns if overrides else None


def target_name(source: TableName, options: ChangeOptions) -> TableName:
    name = "_".join(source.parts) if options.fully_qualify_target_table else source.name
    schema = SchemaName(*reversed(split_names(options.target_schema, ".")[-2:]))
    if options.use_source_schemas:
        schema = SchemaName(source.schema or source.database or schema.name, schema.database)
    return schema.table(options.target_prefix + name)


class Destinations:
    """Looks up each source's destination once, on the session's own connection."""

    def __init__(
        self,
        session: Session,
        states: States,
        entries: Iterable[Entry],
        options: ChangeOptions,
        source_catalog: SourceCatalog | None,
    ) -> None:
        self._session, self._states, self._options, self._catalog = session, states, options, source_catalog
        self._known: dict[TableName, Destination] = {}
        self._foreign: dict[TableName, bool] = {}
        self._entries = defaultdict(list)
        for entry in entries:
            self._entries[entry.target_table].append(entry)
        sources = {entry.source for group in self._entries.values() for entry in group[-1:] if entry.source_table}
        signatures = filter(None, map(TableSignature.of, states.newest.values()))
        self.sources = sources | {signature.source for signature in signatures}
        names = [target_name(source, options) for source in self.sources]
        catalog = session.read_catalog(names)
        tables = {target_table(name, catalog, session.dialect) for name in names}
        existing = sorted(table for table in tables if catalog.find(table))
        counts = session.ask(lambda target: count_each(target, [rows_of(target, table) for table in existing]))
        self._counts = dict(zip(existing, counts, strict=True))

    def of(self, source: TableName) -> Destination:
        if source not in self._known:
            typed = target_name(source, self._options)
            catalog = self._session.read_catalog([typed])
            table = target_table(typed, catalog, self._session.dialect)
            label, state = str(catalog.shorten(table)), self._states.of(table)
            found, count = Destination(source, table, label, catalog.find(table), state), self._counts.get(table)
            found = replace(found, error=count) if isinstance(count, DatabaseError) else replace(found, rows=count)
            entries = () if found.is_reset else tuple(self._entries.get(str(table), ()))
            # A table that is built again still knows its source's types.
            built = TableSignature.of(state)
            earlier = SourceTable.of(state) if built and built.source == source else None
            described = self._catalog.table(source, earlier) if self._catalog else earlier
            self._known[source] = replace(found, entries=entries, described=described)
        return self._known[source]

    def starts_anew(self, destination: Destination) -> bool:
        return destination.is_reset and (str(destination.table) in self._entries or destination.state is not None)

    def forgotten(self, destination: Destination) -> list[Entry]:
        """Gives the files that a table was built from, if it has since been dropped or emptied."""
        entries = self._entries.get(str(destination.table), ()) if destination.is_reset else ()
        return [entry for entry in entries if entry.source == destination.source]

    def has_applied(self, entry: Entry) -> bool:
        """Tells whether an entry counts: the table that it was applied to must still be its source's target."""
        destination = self.of(entry.source)
        return not destination.is_reset and entry.target_table == str(destination.table)

    def is_foreign(self, destination: Destination) -> bool:
        """Tells whether the table holds rows that rowferry did not write from change files."""
        existing, dialect = destination.existing, self._session.dialect
        if existing is None or destination.signature:
            return False
        if existing.name not in self._foreign:
            position = existing.column(POSITION_COLUMN)
            where = f" WHERE {dialect.quote(position.name)} IS NULL" if position else ""
            query = f"SELECT 1 FROM {dialect.table(existing.name)}{where} LIMIT 1"
            self._foreign[existing.name] = bool(self._session.ask(lambda target: target.query(query)))
        return self._foreign[existing.name]

    def values_in(self, destination: Destination, column: str) -> set[str]:
        """Reads the distinct values of a column, if the table has it."""
        found = destination.existing and destination.existing.column(column)
        if not found:
            return set()
        dialect = self._session.dialect
        query = f"SELECT DISTINCT {dialect.quote(found.name)} FROM {dialect.table(destination.table)}"
        return {str(value) for (value,) in self._session.ask(lambda target: target.query(query)) if value}

    def event_rules(self) -> Callable[[TableName, tuple[str, ...]], EventRules]:
        """Gives the function that finds a table's rules, in a form that can be sent to a cluster."""
        signatures = {source: signature for source in self.sources if (signature := self.of(source).signature)}
        described = {source: self.of(source).described for source in self.sources}
        return partial(_event_rules, self._options, signatures, described, self._catalog)


def check_copy(destinations: Destinations, destination: Destination, *, is_asked_for: bool) -> None:
    """Refuses a copy into a table with a deleted flag: a flagged row would stay so, even after it came back."""
    flag = destination.existing and destination.existing.column(Meta.DELETED.role(matillion=True))
    if not flag:
        return
    values = {value.lower() for value in destinations.values_in(destination, flag.name)}
    if not is_asked_for or values & {"true", "t", "y", "1"}:
        raise TableError(
            f"the target marks deleted rows in {flag.name}, which a copy does not keep up.",
            "Set transformation_type to soft-deletes. For a copy, delete any marked rows and set it to copy.",
        )


class ProcessedFiles:
    """The files that Matillion has applied to a table, as the table's rows name them."""

    def __init__(self, destinations: Destinations, destination: Destination, files: Iterable[StoredFile]) -> None:
        self._name_counts = Counter(file.url.rpartition("/")[2] for file in files)
        self._by_name = defaultdict(list)
        for name in destinations.values_in(destination, Meta.FILE_NAME.role(matillion=True)):
            self._by_name[name.rpartition("/")[2]].append(name.lstrip("/"))
        self._paths = destinations.values_in(destination, Meta.FILE_PATH.role(matillion=True))

    def includes(self, file: StoredFile) -> bool:
        """Matches by path. A bare name counts if no other file has it, or if the rows also name its folder."""
        folder, _, name = file.url.rpartition("/")
        for given in self._by_name.get(name, ()):
            if f"/{file.url}".endswith(f"/{given}") and ("/" in given or self._name_counts[name] == 1):
                return True
        places = (f"/{path.strip('/')}" for path in self._paths) if name in self._by_name else ()
        return any(f"/{file.url}".endswith(place) or f"/{folder}".endswith(place) for place in places)
