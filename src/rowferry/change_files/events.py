"""From a file's records to each table's events, in the one form that the rest of the package works on.

An events table has `OP`, `POSITION`, `COMMITTED`, `FILE`, `PARTIAL` and, with a key, `KEY`; then each column under
`value_name`. A column to which some events give no value has a mask under `gap_name`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.bare_deletes import BareDelete, bare_deletes
from rowferry.change_files.defaults import doubtful_defaults, stated_defaults
from rowferry.change_files.files.envelopes import Records
from rowferry.change_files.images import Images
from rowferry.change_files.keys import key_texts
from rowferry.change_files.positions import is_placed, is_row_count, log_positions, positions
from rowferry.change_files.schemaless import looks_encoded
from rowferry.config.changes import ChangeOptions, rules_for
from rowferry.formats import times
from rowferry.formats.columns import Typed, common_type, widened
from rowferry.formats.fields import any_true
from rowferry.formats.limits import FileError
from rowferry.formats.numbers import without_trailing_zeros
from rowferry.model.column_rules import ColumnRules, Mask
from rowferry.model.errors import TableError, did_you_mean
from rowferry.model.events import DELETE, INSERT, SNAPSHOT, TRUNCATE, UPDATE
from rowferry.model.names import TableName
from rowferry.model.reading import Losses
from rowferry.model.types import BIGINT, INTEGER_DIGITS, TEXT, ColumnType, Kind

OP, POSITION, COMMITTED, FILE, KEY, PARTIAL = "op", "position", "committed", "file", "key", "partial"
INSTANT = pa.timestamp("us", "UTC")


def value_name(column: str) -> str:
    return f"value:{column}"


def gap_name(column: str) -> str:
    return f"gap:{column}"


@dataclass(frozen=True)
class EventRules:
    """What the settings ask of one table's columns. With `needs_key`, every event must hold the `key`.

    `logged` are the types that the source's catalogue gives, for files that have none.
    """

    key: tuple[str, ...]
    needs_key: bool
    columns: ColumnRules
    logged: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, source: TableName, key: tuple[str, ...], options: ChangeOptions, *, needs_key: bool) -> EventRules:
        columns = column_rules(source, options)
        columns.require_key()
        for name in key if needs_key else ():
            if columns.masks.get(name) is Mask.NULL:
                raise TableError(f'the key column "{name}" is masked by null.', "Rows are matched by it: use hash.")
        return cls(key, needs_key, columns)


def column_rules(source: TableName, options: ChangeOptions) -> ColumnRules:
    def values(setting: str) -> dict[str, str]:
        rules = rules_for(setting, getattr(options, setting), source)
        return {column: rule.value for rule in rules for column in rule.columns}

    return ColumnRules(
        excluded=frozenset(values("exclude_columns")),
        included=frozenset(values("include_columns")) or None,
        encodings=values("column_types"),
        renames=values("rename_columns"),
        masks={name: Mask(mask) for name, mask in values("mask_columns").items()},
        mask_key=options.mask_key,
    )


@dataclass(frozen=True)
class Shape:
    """What a batch of events shows of its table's columns.

    A column whose type is None was NULL throughout, in JSON with no schema. Some events hold the placeholder in the
    `unavailable` columns, and lack the `absent` ones. `left_out` are the excluded columns that the events had. With
    `is_whole`, a schema listed all the table's columns, with their `defaults`. With `is_partial`, no schema did, and
    there are updates. `first` is the lowest position, of those with a log's if there are any. Neither
    the file nor the user gave the `untyped` columns a type, and some of those that the catalogue lacks too look
    `encoded`. `doubtful` tells, for each default that may stand for an expression, whether a row holds it.
    """

    types: Mapping[str, ColumnType | None]
    unavailable: frozenset[str]
    absent: frozenset[str]
    left_out: frozenset[str]
    is_whole: bool
    is_partial: bool
    defaults: Mapping[str, str | None]
    first: str
    untyped: frozenset[str]
    encoded: frozenset[str]
    doubtful: Mapping[str, bool]
    bare_deletes: tuple[BareDelete, ...]


@dataclass(frozen=True)
class Events:
    """A batch of one table's events. A column with no type is not in `table`."""

    table: pa.Table
    shape: Shape

    @property
    def types(self) -> Mapping[str, ColumnType | None]:
        return self.shape.types


def events_of(records: Records, rules: EventRules, file: int, label: str, losses: Losses) -> Events:
    envelope, operations = records.envelope, records.operations
    # In a compressed binlog all the statements of a transaction share one place, and each counts its rows from 0.
    # A key's events reach a file in their order, so that tells it better than the count does.
    parts = [None if rules.needs_key and is_row_count(path) else records.typed(path) for path in envelope.position]
    log = log_positions(envelope.position, parts, pc.equal(operations, SNAPSHOT))
    images = Images(records, rules.columns, rules.logged, losses)
    columns = {
        OP: operations,
        POSITION: positions(log, label, records.rows),
        COMMITTED: _instants(records.typed(envelope.commit_time), len(log)),
        FILE: pa.repeat(pa.scalar(file, pa.int32()), len(log)),
        PARTIAL: images.partial,
    }
    found = {name: images.column(name) for name in images.names}
    for name, (values, placeholder, absent) in found.items():
        if values:
            columns[value_name(name)] = values.array
        if gaps := [mask for mask in (placeholder, absent) if mask is not None]:
            columns[gap_name(name)] = reduce(pc.or_, gaps)
    types = {name: column.values and column.values.type for name, column in found.items()}
    table = pa.table(columns)
    table = _keyed(table, types, images, rules.key) if rules.needs_key else table
    guessed = {name: found[name].values for name in images.untyped if name not in {*rules.logged, *rules.columns.masks}}
    defaults = stated_defaults(images) if images.is_whole else {}
    shape = Shape(
        types=types,
        unavailable=frozenset(name for name, column in found.items() if column.placeholder is not None),
        absent=frozenset(name for name, column in found.items() if column.absent is not None),
        left_out=images.left_out,
        is_whole=images.is_whole,
        is_partial=any_true(images.partial),
        defaults=defaults,
        first=pc.min(columns[POSITION].filter(is_placed(log))).as_py() or pc.min(columns[POSITION]).as_py(),
        untyped=frozenset(images.untyped),
        encoded=frozenset(name for name, values in guessed.items() if values and looks_encoded(name, values)),
        doubtful=dict(doubtful_defaults(images, defaults, found)),
        bare_deletes=tuple(bare_deletes(images, rules.key, columns[POSITION])) if rules.needs_key else (),
    )
    return Events(table, shape)


def _instants(column: Typed | None, count: int) -> pa.Array:
    if column is None or column.array.null_count == count:
        return pa.nulls(count, INSTANT)
    try:
        if column.type.kind is Kind.NUMBER or (column.type == TEXT and any_true(pc.ascii_is_decimal(column.array))):
            column = Typed(BIGINT, without_trailing_zeros(column.array).cast(pa.int64()))
        if column.type.kind in INTEGER_DIGITS:
            return times.timestamps(column.array, times.MILLIS, Kind.TIMESTAMPTZ)
        return times.parsed(column.array, Kind.TIMESTAMPTZ)[0] if column.type == TEXT else column.array.cast(INSTANT)
    except (ValueError, pa.ArrowException):
        raise FileError(
            "has a commit time that is neither milliseconds since 1970 nor a timestamp.",
            'Under [changes.format], set commit_time to another field, or to "".',
        ) from None


def _keyed(table: pa.Table, types: dict[str, ColumnType | None], images: Images, key: Sequence[str]) -> pa.Table:
    """Adds each event's key. A key column is widened, in `types` too, where an old key needs that."""
    operations = images.records.operations
    needs_key = pc.not_equal(operations, TRUNCATE)
    if not any_true(needs_key):
        return table.append_column(KEY, pa.nulls(len(table), pa.string()))
    parts = []
    for name in key:
        if types and name not in types:
            raise FileError(
                f'has no column "{name}", which is in the key.{did_you_mean(name, types)}',
                "Correct primary_key_override, whose names are case sensitive, exclude_columns or include_columns.",
            )
        type_ = types.get(name)
        values = table[value_name(name)].combine_chunks() if type_ else pa.nulls(len(table), pa.string())
        parts.append(Typed(type_ or TEXT, values))
    keys = key_texts(parts)
    if (first := pc.index(pc.and_(needs_key, keys.is_null()), True).as_py()) >= 0:
        raise _no_key(operations[first].as_py(), images.records.rows[first].as_py(), key)
    table = table.append_column(KEY, keys)
    updates = pc.and_(pc.equal(operations, UPDATE), images.has_before)
    if not any_true(updates):
        return table
    old_parts = []
    for name, part in zip(key, parts, strict=True):
        old = images.old_values(name, updates) or part
        types[name] = type_ = common_type(old.type, part.type)
        table = with_columns(table, {value_name(name): widened(part, type_)})
        # Some producers write only the old values that changed.
        old_parts.append(Typed(type_, pc.coalesce(widened(old, type_), widened(part, type_))))
    old_keys = key_texts(old_parts)
    moved = pc.not_equal(old_keys, keys).fill_null(False)
    if not any_true(moved):
        return table
    # An update that changes the key becomes what a connector writes for the source's own key: a delete and an insert.
    deletes = {OP: pa.repeat(DELETE, len(table)), KEY: old_keys}
    deletes |= {value_name(name): part.array for name, part in zip(key, old_parts, strict=True)}
    inserts = {OP: pc.if_else(moved, INSERT, operations)}
    return pa.concat_tables([with_columns(table, deletes).filter(moved), with_columns(table, inserts)])


def with_columns(table: pa.Table, columns: Mapping[str, pa.Array]) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(columns))


def _no_key(operation: str, row: int, key: Sequence[str]) -> FileError:
    what = f"event {row + 1:,}, with no value for the key ({', '.join(key)}), so it cannot be applied."
    if operation != DELETE:
        return FileError(f"has an insert or update, {what}", "Choose a key that every row has, or a change log.")
    return FileError(
        f"has a delete, {what}",
        "Have the source log the key of deleted rows (its replica identity), and mend the file or move it away.",
    )
