"""The plan for one table, from its new events and from what the target holds."""

from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from rowferry.change_files.backlog import PendingTable
from rowferry.change_files.defaults import Default, earliest_defaults
from rowferry.change_files.destinations import Destination, given_key
from rowferry.change_files.event_schema import EventSchema
from rowferry.change_files.metadata_columns import metadata_columns_for, position_column_for
from rowferry.change_files.positions import END, is_placed, unplaced_end
from rowferry.change_files.signature import TableSignature
from rowferry.config.changes import ChangeOptions, Transformation
from rowferry.formats.columns import common_type
from rowferry.model.catalog import Column
from rowferry.model.column_rules import ColumnRules
from rowferry.model.errors import TableError
from rowferry.model.schema import Remedies, SchemaRequest
from rowferry.model.state import RecordedSchema
from rowferry.model.types import TEXT, ColumnType

_NOTED_DOUBTS = 3
_REMEDIES = Remedies(
    on_drift="schema_drift_action",
    update="update",
    fail="fail",
    skip="skip",
    start_again="Drop the table so that it is built again from the files, or set target_prefix to load another.",
)


@dataclass(frozen=True)
class TablePlan:
    """What a load will do to one table.

    No row from before `truncated_at` remains. With `truncates` that is new, and with `sweeps` it is the place of a
    whole snapshot. The rows from before `last_truncate` were removed by the source's own statement.
    `fills` are the `defaults` that old rows need now. In the `unseen` columns, old rows may have missed a value.
    The `unproven` defaults may stand for expressions.
    """

    pending: PendingTable
    signature: TableSignature
    event_schema: EventSchema
    request: SchemaRequest
    rules: ColumnRules
    matillion: bool
    truncated_at: str
    truncates: bool
    last_truncate: str
    defaults: Mapping[str, Default]
    fills: tuple[str, ...]
    unproven: frozenset[str]
    unseen: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def sweeps(self) -> bool:
        return self.truncates and self.truncated_at > self.last_truncate

    @property
    def remembered(self) -> dict[str, Any]:
        """Gives what the next load needs to know, beside the ledger."""
        destination, shapes = self.pending.destination, self.pending.shapes
        described, earlier = destination.described, destination.remembered
        guessed = {name for shape in shapes for name in shape.untyped if shape.types[name]}
        guessed -= described.types.keys() if described else set()
        return {
            "source": described and described.to_json(),
            "guessed": sorted(guessed | destination.guessed(has_no_schema=bool(guessed))),
            "named": sorted(self.pending.named.union(earlier.get("named", ()))),
            "events": self.pending.stream.to_json(),
            "truncated_at": self.truncated_at,
            "defaults": self.defaults,
            "unproven": sorted(self.unproven),
            "other_tables": sorted(self.pending.other_tables),
            "steady": _steady(self.pending),
            "excluded": sorted(self.request.excluded),
            "included": sorted(self.rules.included or ()),
        }


def plan_table(pending: PendingTable, options: ChangeOptions) -> TablePlan:
    destination, first = pending.destination, pending.lead
    assert first.rules
    signature = destination.signature_for(options, first.rules.key, first.width)
    is_log = signature.transformation is Transformation.CHANGE_LOG
    recorded = destination.recorded
    rules = first.rules.columns
    found = _types(pending, recorded, rules.encodings)
    types = {name: type_ for name, type_ in found.items() if type_ and rules.keeps(name)}
    left_out = {name for shape in pending.shapes for name in shape.left_out}
    left_out.update(
        column.source for column in (recorded.columns if recorded else ()) if not rules.keeps(column.source)
    )
    types |= {name: TEXT for shape in pending.shapes for name in shape.unavailable if name not in types}
    unseen = () if is_log else _unseen(pending, recorded, types)
    gaps = _gaps(pending, types.keys() - set(signature.key)) | set(unseen)
    tracked = tuple(name for name in types if name in gaps or (not is_log and _is_tracked(destination, recorded, name)))
    matillion = destination.uses_matillion_names(options)
    required, optional = metadata_columns_for(
        signature.transformation, tracked, everything=options.append_metadata, matillion=matillion
    )
    optional |= {position_column_for(column.source): TEXT for column in (recorded.columns if recorded else ())}
    key = () if is_log else signature.key
    request = SchemaRequest(
        table=destination.table,
        columns=tuple(Column(name, type_) for name, type_ in types.items()),
        existing=destination.existing,
        recorded=recorded,
        is_empty=destination.existing is None,
        metadata_columns=required,
        optional_metadata_columns=optional,
        excluded=rules.excluded | left_out,
        unlisted=frozenset(left_out - rules.excluded),
        renames=rules.renames,
        key=key,
        on_drift=options.schema_drift_action,
        remedies=_REMEDIES,
    )
    earlier = max((entry.truncated_at for entry in destination.entries), default="")
    last_truncate = max(earlier, *(part.truncated_at for part in pending.parts))
    # Files that wait may hold more of a snapshot.
    whole_at = "" if pending.waiting or pending.error else pending.stream.whole_at
    adopted = (max(file.part.truncated_at, file.part.stream.whole_at) for file in pending.files if file.adopted)
    done = max(earlier, destination.remembered.get("truncated_at", ""), *adopted)
    defaults = {} if is_log else _defaults(pending, recorded, types.keys() - set(key))
    return TablePlan(
        pending=pending,
        signature=signature,
        event_schema=EventSchema(types, key, tracked, signature.width),
        request=request,
        rules=rules,
        matillion=matillion,
        truncated_at=max(done, last_truncate, whole_at),
        truncates=max(last_truncate, whole_at) > done,
        last_truncate=last_truncate,
        defaults=defaults,
        fills=tuple(name for name, default in defaults.items() if _has_older_rows(pending, recorded, name, default)),
        unproven=_unproven(pending, defaults.keys()),
        unseen=unseen,
        notes=tuple(_notes(pending, signature, options, found.keys(), types.keys())),
    )


def _types(
    pending: PendingTable, recorded: RecordedSchema | None, declared: Collection[str]
) -> dict[str, ColumnType | None]:
    """Gives each column a type that holds its new values and its `recorded` ones: a late file must not narrow it."""
    types: dict[str, ColumnType | None] = {}
    for shape in pending.shapes:
        for name, type_ in shape.types.items():
            other = types.get(name)
            types[name] = common_type(other, type_) if other and type_ else other or type_
    if recorded is None:
        return types
    # A column counts as dropped only when the newest events lack it: a late file may be from before it was added.
    applied = pending.destination.last_position
    if not any(batch.shape.is_whole for part in pending.parts if part.last > applied for batch in part.batches):
        types |= {column.source: types.get(column.source) for column in recorded.columns if column.active}
    earlier = {column.source: column.type for column in recorded.columns}
    for name in types.keys() & earlier.keys():
        type_ = types[name]
        both = common_type(earlier[name], type_ or earlier[name])
        types[name] = type_ if type_ and name in declared and both == TEXT else both
    return {name: types[name] for name in (*earlier, *types) if name in types}


def _is_new(recorded: RecordedSchema | None, column: str) -> bool:
    return recorded is not None and not any(old.source == column and old.active for old in recorded.columns)


def _gaps(pending: PendingTable, columns: Set[str]) -> set[str]:
    """Finds the columns to which some event gives no value."""
    gaps: set[str] = set()
    for shape in pending.shapes:
        gaps |= shape.unavailable | (shape.absent & columns)
        if shape.is_partial:
            gaps |= columns - shape.types.keys()
    return gaps


def _steady(pending: PendingTable) -> list[str] | None:
    """Names the columns that every update so far has held. It is None until there is one with no schema."""
    held = [shape.types.keys() - shape.absent for shape in pending.shapes if shape.is_partial]
    if (earlier := pending.destination.remembered.get("steady")) is not None:
        held.append(set(earlier))
    return sorted(set.intersection(*held)) if held else None


def _unseen(pending: PendingTable, recorded: RecordedSchema | None, columns: Collection[str]) -> tuple[str, ...]:
    """Finds the new columns that applied updates left out, so that a late file may still give old rows their values."""
    steady = pending.destination.remembered.get("steady")
    return () if steady is None else tuple(name for name in columns if name not in steady and _is_new(recorded, name))


def _defaults(pending: PendingTable, recorded: RecordedSchema | None, columns: Set[str]) -> dict[str, Default]:
    """A column that came with no default keeps none. One that was excluded till now is not new in the source."""
    remembered = pending.destination.remembered
    known = {name: Default(*default) for name, default in remembered.get("defaults", {}).items() if name in columns}
    new = {name for name in columns if recorded is None or _is_new(recorded, name)}
    names = new.difference(remembered.get("excluded", ())) | known.keys()
    shapes = sorted((shape for shape in pending.shapes if shape.is_whole), key=lambda shape: shape.first)
    unplaced = unplaced_end(pending.lead.width) if _has_placed(pending, pending.lead.width) else ""
    previous: Mapping[str, ColumnType | None] = {
        c.source: c.type for c in (recorded.columns if recorded else ()) if c.active
    }
    seen = []
    for shape in shapes:
        defaults = dict(shape.defaults)
        if shape.first > max(unplaced, pending.destination.last_position):
            # A column that comes as another of its type goes may be that one, renamed.
            gone = [type_ for name, type_ in previous.items() if name not in {*shape.types, *shape.left_out}]
            defaults |= {name: None for name, type_ in shape.types.items() if name not in previous and type_ in gone}
            previous = shape.types
        seen.append((shape.first if shape.first > unplaced else END, shape.types.keys() & names, defaults))
    return earliest_defaults(known, seen)


def _unproven(pending: PendingTable, columns: Set[str]) -> frozenset[str]:
    """Finds the new defaults that may not be constants. The source's catalogue settles that, or else a row."""
    remembered, described = pending.destination.remembered, pending.destination.described
    earlier = remembered.get("unproven", ())
    seen = [pair for shape in pending.shapes for pair in shape.doubtful.items()]
    is_constant = dict.fromkeys((*earlier, *(name for name, _ in seen)), False)
    is_constant |= {name: True for name, is_held in seen if is_held}
    is_constant |= described.has_constant_default if described else {}
    settled = set(remembered.get("defaults", ())).difference(earlier)
    return frozenset(name for name in columns - settled if not is_constant.get(name, True))


def _has_older_rows(pending: PendingTable, recorded: RecordedSchema | None, column: str, default: Default) -> bool:
    older = (shape for shape in pending.shapes if shape.first < default.since and shape.is_whole)
    return _is_new(recorded, column) or any(column not in shape.types for shape in older)


def _is_tracked(destination: Destination, recorded: RecordedSchema | None, column: str) -> bool:
    role = position_column_for(column)
    is_recorded = recorded and role in recorded.metadata_columns
    return bool(is_recorded or (destination.existing and destination.existing.column(role)))


def _has_placed(pending: PendingTable, width: int) -> bool:
    last = max(pending.destination.last_position, *(part.last for part in pending.parts))
    return bool(is_placed(pa.array([last[:width]])).true_count)


def _notes(
    pending: PendingTable, signature: TableSignature, options: ChangeOptions, found: Set[str], typed: Set[str]
) -> Iterator[str]:
    first = pending.lead
    assert first.rules
    yield from pending.notes[:_NOTED_DOUBTS]
    is_asked_for = (
        options.transformation_type is Transformation.CHANGE_LOG or given_key(options, signature.source) == ()
    )
    if not signature.key and not is_asked_for:
        yield "It has no key, so the target is a change log. For a copy, drop it and give --primary-key."
    if encoded := sorted({name for shape in pending.shapes for name in shape.encoded}):
        yield (
            f"The files have no schema, and these columns look encoded: {', '.join(encoded)}. "
            "To decode them, drop the table and give --source or --column-type."
        )
    if not first.is_ordered:
        yield "The events have no log position, so they are ordered by file name, and then by their place in it."
    if (unplaced := sum(part.unplaced for part in pending.parts)) and _has_placed(pending, signature.width):
        yield f"{unplaced:,} events have no log position, so they count as older than every event that has one."
    if untyped := [name for name in found if name not in typed and first.rules.columns.keeps(name)]:
        yield f"Not yet in the target, since no value has shown their type: {', '.join(untyped)}."
    if unused := first.rules.columns.encodings.keys() - found:
        yield f"column_types names columns that these files lack: {', '.join(sorted(unused))}."
    left_out = {name for shape in pending.shapes for name in shape.left_out}
    if absent := first.rules.columns.excluded - left_out:
        yield f"exclude_columns names columns that these files lack: {', '.join(sorted(absent))}."


def kept_schema(plan: TablePlan, kept: set[str]) -> EventSchema:
    """Gives the events' schema without the columns that the drift action skipped."""
    event_schema = plan.event_schema
    if missing := [name for name in event_schema.key if name not in kept]:
        raise TableError(f'no event has the key column "{missing[0]}".', "Correct primary_key_override.")
    types = {name: type_ for name, type_ in event_schema.types.items() if name in kept}
    return replace(event_schema, types=types, tracked=tuple(name for name in event_schema.tracked if name in kept))
