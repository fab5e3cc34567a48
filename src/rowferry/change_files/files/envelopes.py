"""Where the parts of an event lie in a file's records, and which records are changes to which table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.formats.columns import Typed, as_text
from rowferry.formats.fields import Values, any_true
from rowferry.formats.limits import FileError
from rowferry.formats.logical import column_of
from rowferry.model.events import DELETE, IGNORE, OPERATIONS, SNAPSHOT, TRUNCATE, UPDATE
from rowferry.model.names import TableName, split_names
from rowferry.model.reading import Losses


@dataclass(frozen=True)
class Envelope:
    """Where the parts of an event lie in a record. It is recognised from the file's own schema.

    Each of `PATHS`, and each item of `position`, is a dotted path; `.` is the record itself. `metadata` lists the
    fields of a row image that are no columns. `operations` adds to `OPERATIONS`. `connector` names the stream that
    an event belongs to, `server` the machine that logged it, and `snapshot` a row's place in a snapshot.
    """

    name: str = "described in [changes.format]"
    before: str | None = None
    after: str | None = None
    operation: str | None = None
    deleted: str | None = None
    database: str | None = None
    schema: str | None = None
    table: str | None = None
    key: str | None = None
    commit_time: str | None = None
    connector: str | None = None
    server: str | None = None
    snapshot: str | None = None
    position: tuple[str, ...] = ()
    operations: Mapping[str, str] = field(default_factory=dict)
    unavailable_value: str = "__debezium_unavailable_value"
    metadata: frozenset[str] = frozenset()
    tombstones: str = IGNORE  # or DELETE, where the stream has no other way to tell of a delete

    # The habits of single producers.
    statement: str | None = None  # the path of the DDL in a record that tells of some
    column_types: str | None = None  # the path of each column's MySQL type, where every value is text
    backfill: tuple[str, str] | None = None  # a path and a pattern that mark the rows that precede every change
    spellings: tuple[str, ...] = ()  # how it writes the declared types that have several, as `column_of` names them
    default_operation: str = UPDATE
    has_qualified_table: bool = False  # as in SCHEMA.TABLE
    has_row_arrays: bool = False  # each image is an array of rows
    has_loose_times: bool = False  # commit times may be seconds since 1970, or UTC with no zone
    has_changes_in_before: bool = False  # `before` holds only the columns that changed
    omits_nulls: bool = False  # a field that an update lacks is NULL
    needs_position: bool = False  # the order of the files means nothing

    @property
    def may_be_postgresql(self) -> bool:
        """Tells whether these may be events of Debezium's connector for PostgreSQL, which makes up some values."""
        is_other_log = any(path.endswith(("change_lsn", "scn", "pos")) for path in self.position)
        return self.name.startswith("Debezium") and not is_other_log


@dataclass(frozen=True)
class Records:
    """Some of a file's records, with the operation of each and its number in the file.

    `derived` values stand in for the records' own at a path. `key` and `types` are what the file states of the
    table elsewhere than at the envelope's paths; a type is spelt as in column_types.
    """

    envelope: Envelope
    values: Values
    operations: pa.Array
    rows: pa.Array
    derived: Mapping[str, Typed] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    types: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, envelope: Envelope, values: Values, rows: pa.Array) -> Records:
        return cls(envelope, values, pa.repeat(envelope.default_operation, len(rows)), rows)

    def where(self, mask: pa.Array) -> Records:
        return self if mask.true_count == len(mask) else self.take(pc.indices_nonzero(mask))

    def take(self, indices: pa.Array) -> Records:
        return replace(
            self,
            values=Values(self.values.field, self.values.array.take(indices)),
            operations=self.operations.take(indices),
            rows=self.rows.take(indices),
            derived={path: Typed(column.type, column.array.take(indices)) for path, column in self.derived.items()},
        )

    def with_derived(self, path: str, column: Typed) -> Records:
        return replace(self, derived={**self.derived, path: column})

    def typed(self, path: str | None) -> Typed | None:
        """Gives the column at `path`, whose last step may be an index in an array."""
        if path and path in self.derived:
            return self.derived[path]
        values = self.values.at(path)
        parent, _, index = (path or "").rpartition(".")
        if values is None and index.isdecimal() and (arrays := self.values.at(parent)):
            count = len(self.rows)
            values = items_at(arrays, pa.arange(0, count), pa.repeat(int(index), count))
        return None if values is None else column_of(values, Losses())

    def text(self, path: str | None) -> pa.Array:
        column = self.typed(path)
        return pa.nulls(len(self.rows), pa.string()) if column is None else as_text(column)

    @property
    def is_ordered(self) -> bool:
        """Tells whether a position orders these records. A producer may leave it out of snapshot rows alone."""
        position = self.envelope.position
        is_snapshot = not any_true(pc.not_equal(self.operations, SNAPSHOT))
        return bool(position) and (is_snapshot or any(self.typed(path) for path in reversed(position)))

    def states_no_key(self) -> bool:
        """Tells whether the file gives the key's columns as an empty list, which is more than to be silent."""
        values = self.values.at(self.envelope.key)
        is_list = values is not None and values.field.type == "array"
        return bool(values and is_list and any_true(pc.equal(pc.list_value_length(values.array), 0)))

    def named_key(self) -> tuple[str, ...]:
        """Reads the key's columns, which a file gives as a list of names, as text, or as a record of the key."""
        values = self.values.at(self.envelope.key)
        if values is None:
            return self.key
        if values.field.type == "struct":
            return tuple(member.field.name for member in values.members())
        given = values.array.drop_null()
        first = given[0].as_py() if len(given) else []
        return tuple(filter(None, split_names(first.strip("[]"), ",") if isinstance(first, str) else map(str, first)))


def items_at(arrays: Values, owners: pa.Array, indices: pa.Array) -> Values | None:
    """Gives an item of each of the arrays numbered `owners`, or NULL where that is too short."""
    if arrays.field.type != "array":
        return None
    is_within = pc.less(indices, pc.list_value_length(arrays.array).take(owners))
    places = pc.if_else(is_within, pc.add(arrays.array.offsets.take(owners), indices), None)
    return Values(arrays.field.children[0], arrays.array.values.take(places))


def is_bookkeeping(names: set[str]) -> bool:
    """Tells whether these are the fields of a schema change, a transaction's boundary, a heartbeat or a tombstone."""
    is_schema_change = "source" in names and bool(names & {"ddl", "tableChanges"})
    is_boundary = {"status", "id"} <= names <= {"status", "id", "event_count", "data_collections", "ts_ms"}
    return is_schema_change or (is_boundary and bool(names & {"event_count", "ts_ms"})) or names <= {"ts_ms"}


def changes_in(records: Records, event_path: str) -> Records:
    """Gives the records that are changes, with their operations. A sink's wrapper has the event at `event_path`."""
    envelope = records.envelope
    operations = records.operations
    if envelope.operation:
        words = records.text(envelope.operation)
        if envelope.backfill:
            path, pattern = envelope.backfill
            words = pc.if_else(pc.match_substring_regex(records.text(path), pattern).fill_null(False), SNAPSHOT, words)
        if words.null_count:
            _require_messages(records.where(words.is_null()), event_path)
        operations = _operations(words, {**OPERATIONS, **envelope.operations})
    if envelope.deleted:
        is_deleted = pc.is_in(pc.ascii_lower(records.text(envelope.deleted)), pa.array(["true", "t", "1", "y"]))
        operations = pc.if_else(pc.and_(is_deleted, pc.not_equal(operations, TRUNCATE)), DELETE, operations)
    return replace(records, operations=operations).where(pc.not_equal(operations, IGNORE))


def _operations(words: pa.Array, known: Mapping[str, str]) -> pa.Array:
    words = words.dictionary_encode()
    codes = [known.get(word.strip().lower()) for word in words.dictionary.to_pylist()]
    if None in codes:
        raise FileError(
            f'has an event with the unknown operation "{words.dictionary[codes.index(None)].as_py()[:40]}".',
            "Say what it means in operations under [changes.format].",
        )
    return pa.array(codes, pa.string()).take(words.indices).fill_null(IGNORE)


def _require_messages(records: Records, event_path: str) -> None:
    """Checks that records with no operation are a connector's other messages, which can share a batch with changes."""
    events = records.values.at(event_path) or records.values
    given = pa.table({member.field.name: member.array.is_valid() for member in events.members()})
    for row in given.group_by(given.column_names).aggregate([]).to_pylist():
        if not is_bookkeeping({name for name, is_given in row.items() if is_given}):
            raise FileError("has an event with no operation.", "Check operation under [changes.format].")


def by_table(records: Records, named: Mapping[str, str]) -> Iterator[tuple[TableName, Records]]:
    """Splits records by table. `named` has what the file's path says, for the parts of a name that they lack."""
    if not len(records.rows):
        return
    parts = ("table", "schema", "database")
    texts = [records.text(getattr(records.envelope, part)).fill_null(named.get(part, "")) for part in parts]
    names = pa.table(texts, parts)
    if not any(any_true(pc.not_equal(text, text[0])) for text in texts):
        names = names.slice(0, 1)
    else:
        names = names.group_by(parts, use_threads=False).aggregate([])
    for row in names.to_pylist():
        if not row["table"]:
            raise FileError(
                "has events that do not name their table.",
                'Under [changes.format], set table to the field that does, or folders to a pattern like "{table}".',
            )
        same = [pc.equal(text, row[part]) for part, text in zip(parts, texts, strict=True)]
        if records.envelope.has_qualified_table:
            row |= zip(parts, reversed(row["table"].split(".", 2)), strict=False)
        yield TableName(*(row[part] for part in parts)), records.where(pc.and_(pc.and_(same[0], same[1]), same[2]))
