"""The guards. Each stops one table, before anything is changed, where a load would do harm that nobody asked for."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import product
from typing import NamedTuple, TypeAlias

from rowferry.model.catalog import Catalog, Column, Identity, Table
from rowferry.model.errors import RowferryError, TableError, force_once, rows_are_hidden, would_expose
from rowferry.model.names import TableName, missing_names
from rowferry.model.plan import LoadPlan
from rowferry.model.reading import SourceOptions
from rowferry.model.schema import BATCH_ID, DELETED, VALID_TO
from rowferry.model.scripts import BUILT_IN, is_default, variables_in
from rowferry.model.spec import Cursor, TableMapping, TableSpec
from rowferry.model.state import Origin, TableState
from rowferry.planning.alterations import lost_masks
from rowferry.planning.naming import column_name
from rowferry.planning.windows import signature
from rowferry.sql.dialect import TargetDialect

# A cause, and its remedy up to the words that tell how to force the table.
_Objection: TypeAlias = tuple[str, str]
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# The write modes that a state with no origin can have in its signature.
_FIRST_MODES = ("replace", "upsert", "append", "history")


class KeptRows(NamedTuple):
    """At least how many `rows` a load would delete that only the copy has, or the `doubt` that leaves it unknown."""

    rows: int = 0
    doubt: str = ""


def require_apart(spec: TableSpec, source: Catalog, target: Identity) -> None:
    """Refuses to write what is being read: the table itself, one behind it, or one that it is a partition of."""
    name = spec.mapping.target
    if _shares_rows(name, target, spec.table, source):
        relation = "is the source table itself" if name == spec.table.name else "holds rows of the source table"
        raise TableError(
            f"the target {name} {relation}, and a load would rewrite it.",
            "Choose another TARGET_TABLE_NAME, or another --target.",
        )


def require_unread(name: TableName, target: Identity, readers: Iterable[tuple[TableMapping, Catalog]]) -> None:
    """Refuses to take over a table that one of the `readers`, each with its source, has as its source table."""
    for reader, source in readers:
        if reader.table and _shares_rows(name, target, reader.table, source):
            raise TableError(
                f"the target {name} was not made by rowferry, and the control row for {reader.source} reads it. "
                "A load would rewrite that row's source.",
                "Choose another TARGET_TABLE_NAME. If rowferry is meant to fill it, "
                f"set IS_ACTIVE to FALSE for {reader.source} during one run.",
            )


def _shares_rows(name: TableName, target: Identity, read: Table, source: Catalog) -> bool:
    written = source.find(name) if source.identity.follows(target) else None
    return bool(written and {name, *written.parts} & {*([] if read.query else [read.name]), *read.parts})


def require_visible(spec: TableSpec, options: SourceOptions) -> None:
    if spec.table.is_filtered and not options.row_security:
        raise rows_are_hidden(spec.mapping.label, spec.table.doubt, force_lasts=bool(spec.table.policies))


def has_allowed_policies(spec: TableSpec, last: TableState | None) -> bool:
    """Whether row security filters the table just as it did in its last load, which was allowed that."""
    return bool(spec.table.policies and last and last.origin and last.origin.policies == spec.table.policies)


def origin_of(
    spec: TableSpec, source: Catalog, control: TableName, last: TableState | None, now: datetime, *, is_taken: bool
) -> Origin:
    """Gives what a load will record. A table that `is_taken`, being new or forced, is claimed anew."""
    transform, known = spec.scripts.transform, last.origin if last else None
    claimed_at = known.claimed_at if known and known.control == str(control) and not is_taken else now
    return Origin(
        address=source.identity.address,
        id=source.identity.id,
        transform=transform.name if transform else "",
        control=str(control),
        claimed_at=claimed_at,
        table=str(spec.table.name),
        default_schema=source.default_schema,
        policies=spec.table.policies,
    )


def is_other_database(last: TableState | None, source: Identity) -> bool:
    if not (last and last.origin):
        return False
    return last.origin.id != source.id or (not source.id and last.origin.address != source.address)


def transforms_used(states: Iterable[TableState], control: TableName) -> dict[str, str]:
    """Gives, by source table, a transform that the last load of one of its targets went through."""
    origins = (state.origin for state in states if state.origin and state.origin.control == str(control))
    return {origin.table: origin.transform for origin in origins if origin.transform}


def may_drop_kept_rows(plan: LoadPlan) -> bool:
    """Whether the load deletes rows, and has other settings than those that filled the table.

    ON_DELETE is no part of the signature: to set it to DELETE is how a user asks for kept rows to go.
    """
    spec, state = plan.spec, plan.state
    deletes = spec.mode.replaces or (spec.mode.updates_rows and spec.follows_deletes and not spec.flags_deletes)
    is_changed = state is None or state.signature != signature(spec)
    return deletes and is_changed and not (plan.request.is_empty or spec.is_from_changes)


def was_archive(state: TableState) -> bool:
    """Whether the last load kept the rows that the source had deleted. A replace has neither cursors nor versions."""
    return not state.follows_deletes and (bool(state.cursors) or VALID_TO in state.schema.metadata_columns)


def history_columns(plan: LoadPlan) -> dict[str, Column]:
    """Gives the columns that mark flagged rows and closed versions, whatever the load type has become."""
    existing, roles = plan.request.existing, (DELETED, VALID_TO)
    if existing is None:
        return {}
    if plan.state:
        names = plan.state.schema.metadata_columns
    else:
        names = {role: role for role in roles if existing.column(BATCH_ID) and not plan.spec.table.column(role)}
    return {role: column for role in roles if role in names and (column := existing.column(names[role]))}


def objections(
    plan: LoadPlan,
    source: Catalog,
    rivals: Iterable[tuple[str, TableState]],
    transforms: Mapping[str, str],
    masks: Collection[str],
    masked: Collection[str],
    kept: KeptRows,
    dialect: TargetDialect,
) -> list[TableError]:
    """Gives an error for each guard that stops a plan.

    `rivals` are other control tables, each with its state of the target. `transforms` are from `transforms_used`.
    `masks` are those of all tables, and `masked` names their columns.
    """
    found = [
        *_other_writers(plan, rivals),
        *_lost_transforms(plan, transforms),
        *lost_masks(plan.spec.rules, plan.state, plan.spec.column_names, masks),
        *_unmasked_results(plan),
        *_unmasked_columns(plan, masked),
        *_other_sources(plan, source),
        *_other_signatures(plan, source),
        *_unknown_names(plan, dialect),
        *_lost_rows(plan, kept),
        *_unclosed_versions(plan),
    ]
    return [TableError(cause, f"{remedy} {force_once(plan.spec.mapping.label)}") for cause, remedy in found]


def overridden(spec: TableSpec, errors: Iterable[RowferryError]) -> TableSpec:
    """Notes each guard that --force has let a table past."""
    return replace(spec, notes=(*spec.notes, *(f"--force overrode a guard: {error.cause}" for error in errors)))


def _lost_rows(plan: LoadPlan, kept: KeptRows) -> Iterator[_Objection]:
    load, rows = f"a load as {plan.spec.mapping.load_type}", "old versions or deleted rows"
    remedy = (
        "Put its LOAD_TYPE and other settings back, or choose another TARGET_TABLE_NAME. If those rows are meant to go,"
    )
    if plan.spec.mode.is_keyed:  # A merge cannot drop a key's other versions.
        remedy += " set LOAD_TYPE to FULL for now, and"
    if kept.rows:
        yield (
            f"it holds {rows} (at least {kept.rows:,}) that only the copy has, and {load} would drop them.",
            remedy,
        )
    elif kept.doubt:
        yield f"it may hold {rows}, which {load} would drop. That is not known, because {kept.doubt}.", remedy


def _unclosed_versions(plan: LoadPlan) -> Iterator[_Objection]:
    if plan.spec.mode.only_adds and VALID_TO in history_columns(plan) and not plan.request.is_empty and plan.state:
        yield (
            f"it is a history, and a load as {plan.spec.mapping.load_type} would add versions without closing the old "
            "ones, so that a key would have several current rows.",
            "Set LOAD_TYPE back to HISTORY, or choose another TARGET_TABLE_NAME. If it is to be a history no more,",
        )


def _lost_transforms(plan: LoadPlan, transforms: Mapping[str, str]) -> Iterator[_Objection]:
    """Objects to the loss of the target's transform. A target that is new to its source table goes by the others."""
    origin, table = plan.state.origin if plan.state else None, str(plan.spec.table.name)
    transform, last = plan.spec.scripts.transform, origin.transform if origin else ""
    if transform and not (last and is_default(transform.name) and not is_default(last)):
        return
    if origin and origin.transform:
        history = f"it was built through the transform {origin.transform}"
    elif table in transforms and not (origin and origin.table == table):
        history = f"{table} was loaded into another table through the transform {transforms[table]}"
    else:
        return
    yield (
        f"{history}, which is now missing, so the source's raw values would be loaded.",
        "Run in the project's folder, or name its file with --config. If the transform is meant to go,",
    )


def _unmasked_results(plan: LoadPlan) -> Iterator[_Objection]:
    """Objects to a new mask that cannot reach old rows, since nothing says where a transform has put the values."""
    spec, known = plan.spec, plan.state.masks if plan.state else {}
    new = [name for name in spec.rules.masks if name not in known and spec.rules.keeps(name)]
    if new and spec.scripts.transform and not (plan.request.is_empty or spec.mode.replaces):
        yield (
            f'its old rows went through {spec.scripts.transform.name} before "{new[0]}" was masked.',
            "Load it once with LOAD_TYPE FULL. If those rows hold no raw value of it,",
        )


def new_columns(plan: LoadPlan) -> list[str]:
    """Names the source's columns that an existing copy has not had. Without a state, the copy's own names tell."""
    state, recorded, existing = plan.state, plan.request.recorded, plan.request.existing
    if not (state and recorded):
        return [mapped.source for mapped in plan.schema.columns if existing and not existing.column(mapped.name)]
    known = [*(column.source for column in recorded.columns), *(state.declared if plan.spec.scripts.transform else ())]
    return missing_names((mapped.source for mapped in plan.schema.columns), known)


def _unmasked_columns(plan: LoadPlan, masked: Collection[str]) -> Iterator[_Objection]:
    if masked and (names := plan.spec.rules.exposed(new_columns(plan), masked)):
        yield would_expose(names), "Add each to MASK_COLUMNS or EXCLUDE_COLUMNS. If the values may be seen,"


def _other_sources(plan: LoadPlan, source: Catalog) -> Iterator[_Objection]:
    """Objects to another database than before, and to another table that only a new default schema brings."""
    origin, identity, table = plan.state.origin if plan.state else None, source.identity, plan.spec.table.name
    if not (origin and plan.request.existing):
        return
    if is_other_database(plan.state, identity) and origin.address != identity.address:
        verb = "is" if identity.id and origin.id else "may be"
        yield (
            f"it was filled from {origin.address}, and {identity.address} {verb} another database.",
            "Correct the source. If the table is meant to come from there now,",
        )
    elif origin.table and origin.table != str(table) and origin.default_schema != source.default_schema:
        yield _other_schema(origin.table, table)


def _other_schema(last: str, table: TableName) -> _Objection:
    return (
        f"it was filled from {last}, and the source's default schema now leads to {table}.",
        f"Write its names in full in the control row, or correct the login's default schema. If {table} is meant,",
    )


def _other_signatures(plan: LoadPlan, source: Catalog) -> Iterator[_Objection]:
    """A state with no origin tells of its source and its transform only through a hash, which covers more.

    A variable in a filter may change with each run, and a table that has a transform has not lost it.
    """
    spec, state = plan.spec, plan.state
    if not (plan.request.existing and state and state.signature) or state.origin or spec.scripts.transform:
        return
    if any(name not in BUILT_IN for name in variables_in(spec.mapping.setting("row_filter"))):
        return
    if _was_loaded_plainly(spec, state):
        return
    for table in source.tables:
        is_namesake = table.name.name == spec.table.name.name and table.name != spec.table.name
        if is_namesake and _was_loaded_plainly(replace(spec, table=table), state):
            yield _other_schema(str(table.name), spec.table.name)
            return
    yield (
        "an earlier release loaded it through a transform that is now missing, from another source, or with another "
        "ROW_FILTER. Its state does not say which.",
        "Run in the project's folder, with the source's URL and the filter as they were. If the change is meant,",
    )


def _was_loaded_plainly(spec: TableSpec, state: TableState) -> bool:
    """Whether the last load read this source table with no transform. It tries the settings that may have changed."""
    hosts = _LOOPBACK if spec.source.host in _LOOPBACK else (spec.source.host,)
    columns = filter(None, map(spec.table.column, state.cursors))
    last_cursors = tuple(Cursor(column, timedelta(), None, ()) for column in columns)
    keys = {spec.key, spec.table.key, ()}  # Such a state counted no unique key as the table's.
    variants = (
        replace(
            spec,
            source=replace(spec.source, host=host),
            mode=replace(spec.mode, name=mode),
            key=key,
            cursors=cursors,
            row_filter=row_filter,
        )
        for host, mode, key, cursors, row_filter in product(
            hosts, _FIRST_MODES, keys, (spec.cursors, last_cursors), {spec.row_filter, ""}
        )
    )
    return state.signature == signature(spec) or state.signature in map(signature, variants)


def _unknown_names(plan: LoadPlan, dialect: TargetDialect) -> Iterator[_Objection]:
    """Of columns whose names collide in the target, only the state says which became which."""
    existing = plan.request.existing
    if plan.state or plan.request.is_empty or plan.spec.scripts.transform:
        return
    if not (existing and existing.column(BATCH_ID)):
        return
    names = {column.name: plan.spec.rules.renames.get(column.name, column.name) for column in plan.spec.table.columns}
    wanted = Counter(column_name(name, (), dialect).casefold() for name in names.values())
    for mapped in plan.schema.columns:
        first = column_name(names[mapped.source], (), dialect)
        second = column_name(names[mapped.source], {first.casefold()}, dialect)
        if existing.column(second) and (wanted[first.casefold()] > 1 or second.casefold() not in wanted):
            yield (
                f'it has no state, and nothing says whether "{first}" or "{second}" holds "{mapped.source}".',
                f'Drop the table to start again. If "{mapped.name}" is the one,',
            )


def _other_writers(plan: LoadPlan, rivals: Iterable[tuple[str, TableState]]) -> Iterator[_Objection]:
    """Objects to a table that another control table claimed last."""
    own = plan.state.origin if plan.state else None
    for control, state in rivals if plan.request.existing else ():
        is_later = state.origin is not None and (own is None or state.origin.claimed_at >= own.claimed_at)
        if plan.state is None or is_later:
            yield (
                f"the target {plan.schema.table} is written by {control} too.",
                "Choose another TARGET_TABLE_NAME. To take the table over, remove it there, and",
            )
