"""`discover`: add control rows for the source tables that have none."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from rowferry.clock import new_audit_id
from rowferry.metadata import WHOLE_SOURCE, Session, States, open_session
from rowferry.model.catalog import Table
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import ConfigError, RowferryError, did_you_mean
from rowferry.model.names import TableName, first_names, written
from rowferry.model.plan import STAGE_PREFIX
from rowferry.model.reports import DiscoveredTable
from rowferry.model.settings import Settings, TableFilter
from rowferry.model.spec import TableMapping
from rowferry.planning.discovery import hidden_columns, suggest
from rowferry.planning.mappings import is_active, mapping_of, matches
from rowferry.planning.naming import folded_table, target_table
from rowferry.queries import count_each, first_row_of
from rowferry.registry import is_file
from rowferry.sync.sources import OpenSource, Sources

_NAMES_IN_NOTICE = 20
_COLUMN_RULES = ("include_columns", "exclude_columns", "rename_columns", "mask_columns")


@dataclass
class Found:
    """Source `tables` with no control row, and the `rows` to add. `seen` is what the discovery table must gain.

    `not_loaded` names, by source, all the tables that will still have no row. It is None if they were not looked for.
    Those that are `held` back, each after its source's address, do not count as seen, so that every run names them.
    """

    tables: list[DiscoveredTable] = field(default_factory=list)
    rows: list[ControlRow] = field(default_factory=list)
    seen: dict[str, set[str]] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    not_loaded: dict[str, list[str]] | None = None
    held: set[tuple[str, str]] = field(default_factory=set)


def discover(settings: Settings, patterns: Sequence[str]) -> list[DiscoveredTable]:
    with closing(Sources(settings)) as sources:
        for name in source_names(settings):
            sources.get(name)
        with open_session(settings, audit_id=new_audit_id()) as session:
            session.lock()
            rows = session.read_control()
            found = find_new_tables(session, sources, session.read_states(), rows, TableFilter(tuple(patterns)))
            session.write_control(found.rows)
            session.add_seen(found.seen)
    return found.tables


def source_names(settings: Settings) -> list[str]:
    """The sources to discover. One that has a name goes by it, so that its rows outlast a second source."""
    if settings.only_source is not None:
        return [settings.only_source]
    named = {name: url for name, url in settings.sources.items() if name}
    unnamed = not named or ("" in settings.sources and settings.sources[""] not in named.values())
    return [*([""] if unnamed else []), *named]


def require_sources(settings: Settings, sources: Sources) -> None:
    """Connects to the sources first, so that no target file is created for a run that cannot start."""
    if is_file(settings.target) and not Path(settings.target.path).exists():
        for name in source_names(settings):
            sources.get(name)


def find_for_run(
    session: Session, sources: Sources, states: States, rows: Sequence[ControlRow], table_filter: TableFilter
) -> Found:
    """Gives the tables that a run adds or names: all if there is no control table yet, and else those not seen before.

    A run of some tables or of one group leaves them to the next run of all. It only reads.
    """
    settings = session.settings
    if not session.has_control:
        return find_new_tables(session, sources, states, rows, table_filter)
    if table_filter != TableFilter() or settings.new_tables == "ignore" or not settings.sources:
        return Found()
    seen = session.read_seen()
    in_use = {settings.sources.get(cell(row.source_name).casefold()) for row in rows if is_active(row)}
    may_be_whole = settings.new_tables is None and any(WHOLE_SOURCE in tables for tables in seen.values())
    opened, adding = {}, set()
    for name in source_names(settings):
        if settings.new_tables == "add" or settings.sources[name] in in_use or may_be_whole:
            with suppress(RowferryError):  # Its tables will fail, and say why.
                opened[name] = sources.get(name)
    for name, source in opened.items():
        is_whole = WHOLE_SOURCE in seen.get(source.address, ()) and not _is_target(source, session)
        if settings.new_tables == "add" or (settings.new_tables is None and is_whole):
            adding.add(name)
    listed = _listed(session, opened, rows)
    unlisted = _unlisted(session, opened, listed)
    new = [
        (name, table)
        for name, table in unlisted
        if str(table.name) not in seen.get(opened[name].address, ())
        if opened[name].address in seen or not _was_loaded(session, states, opened[name], table)
    ]
    found = _placed(session, states, opened, listed, [(name, table) for name, table in new if name in adding])
    found.seen = _newly_seen(opened, seen, found.held, is_whole=False)
    found.not_loaded = _not_loaded(opened, unlisted, found)
    if left_out := [str(opened[name].catalog.shorten(table.name)) for name, table in new if name not in adding]:
        names = first_names(left_out, _NAMES_IN_NOTICE)
        found.notices.append(f"These source tables have no control row: {names}. `rowferry discover` adds them.")
    return found


def _is_target(source: OpenSource, session: Session) -> bool:
    return source.catalog.identity.follows(session.catalog.identity)


def _was_loaded(session: Session, states: States, source: OpenSource, table: Table) -> bool:
    """Whether a table has a copy under its own name. With no control row left, the user has removed it."""
    short = source.catalog.shorten(table.name)
    return states.of(target_table(TableName(short.name, short.schema), session.catalog, session.dialect)) is not None


def find_new_tables(
    session: Session, sources: Sources, states: States, rows: Sequence[ControlRow], table_filter: TableFilter
) -> Found:
    """Gives the chosen tables that have no control row. It only reads."""
    if table_filter.group is not None:
        raise ConfigError(
            f'there is no control table yet, and so no group "{table_filter.group}".', "Run without --group."
        )
    opened = {name: sources.get(name) for name in source_names(session.settings)}
    listed = _listed(session, opened, rows)
    known = {mapping.table for mapping in listed}
    everything = [table for source in opened.values() for table in source.catalog.tables]
    for pattern in table_filter.patterns:
        named = [table for table in everything if matches([pattern], table.name)]
        if not named:
            hint = did_you_mean(pattern, (table.name.name for table in everything))
            raise ConfigError(f'no source table matches "{pattern}".{hint}', "Correct --table.")
        if not any(table.discoverable or table in known for table in named):
            raise ConfigError(
                f"{named[0].name} is a view, a partition or another table that `discover` passes over.",
                "Give it a control row, with `rowferry tables import` or SQL.",
            )
    unlisted = _unlisted(session, opened, listed)
    chosen = [(name, table) for name, table in unlisted if matches(table_filter.patterns, table.name)]
    found = _placed(session, states, opened, listed, chosen)
    found.seen = _newly_seen(opened, session.read_seen(), found.held, is_whole=not table_filter.patterns)
    found.not_loaded = _not_loaded(opened, unlisted, found)
    return found


def _not_loaded(
    opened: Mapping[str, OpenSource], unlisted: Sequence[tuple[str, Table]], found: Found
) -> dict[str, list[str]]:
    added, names = {(row.source_name or "", row.source_table_name) for row in found.rows}, defaultdict(list)
    for name, table in unlisted:
        if (name, short := str(opened[name].catalog.shorten(table.name))) not in added:
            names[name].append(short)
    return dict(names)


def _listed(session: Session, opened: Mapping[str, OpenSource], rows: Sequence[ControlRow]) -> list[TableMapping]:
    urls = session.settings.sources
    catalogs = {name: source.catalog for source in opened.values() for name in urls if urls[name] == source.url}
    return [mapping_of(row, catalogs) for row in rows]


def _unlisted(
    session: Session, opened: Mapping[str, OpenSource], listed: Sequence[TableMapping]
) -> list[tuple[str, Table]]:
    """Gives each table that has no control row, after its source's name. rowferry's own are none of them."""
    settings = session.settings
    known = {(settings.sources.get(mapping.source_name), mapping.source) for mapping in listed}
    ours = {name.folded() for name in session.tables.names}
    unlisted = []
    for name, source in sorted(opened.items()):
        is_target = _is_target(source, session)
        copies = {source.catalog.qualify(mapping.target).folded() for mapping in listed if is_target}
        for table in sorted(source.catalog.tables, key=lambda table: table.name.parts):
            folded = table.name.folded()
            is_ours = folded in ours or folded in copies or folded.name.startswith(STAGE_PREFIX)
            if table.discoverable and not is_ours and (source.url, table.name) not in known:
                unlisted.append((name, table))
    return unlisted


def _newly_seen(
    opened: Mapping[str, OpenSource], seen: Mapping[str, set[str]], held: set[tuple[str, str]], *, is_whole: bool
) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for source in opened.values():
        names = {str(table.name) for table in source.catalog.tables if table.discoverable}
        names = {name for name in names if STAGE_PREFIX not in name and (source.address, name) not in held}
        names |= {WHOLE_SOURCE} if is_whole else set()
        found.setdefault(source.address, set()).update(names - seen.get(source.address, set()))
    return found


def _placed(
    session: Session,
    states: States,
    opened: Mapping[str, OpenSource],
    listed: Sequence[TableMapping],
    tables: Sequence[tuple[str, Table]],
) -> Found:
    """Gives each table a target of its own, and a load type."""
    if not tables:
        return Found()
    new = [(name, table, opened[name].catalog.shorten(table.name)) for name, table in tables]
    apart = _sources_apart(session.settings, opened, listed)
    firsts = [_in_own_schema(short, name) if name in apart else short for name, _, short in new]
    catalog = session.read_catalog([*(mapping.target for mapping in listed), *firsts])
    taken = {target_table(mapping.target, catalog, session.dialect) for mapping in listed}
    targets = []
    for (name, _, _), first in zip(new, firsts, strict=True):
        choices = (target_table(wanted, catalog, session.dialect) for wanted in _target_names(first, name))
        targets.append(next(target for target in choices if target not in taken))
        taken.add(targets[-1])

    foreign = [target for target in targets if catalog.find(target) and not states.of(target)]
    answers = count_each(session.target, [first_row_of(session.target, target) for target in foreign])
    occupied = {target for target, answer in zip(foreign, answers, strict=True) if answer}
    urls = session.settings.sources
    hidden = {
        name: hidden_columns(row for m in listed if urls.get(m.source_name) == source.url for row in m.rows)
        for name, source in opened.items()
    }
    found = Found()
    names = [(m.source, m.target) for m in listed] + [(t.name, to) for (_, t), to in zip(tables, targets, strict=True)]
    for (name, table, short), target in zip(new, targets, strict=True):
        described, row = _describe(name, table, short, catalog.shorten(target))
        if target.name.casefold() != short.name.casefold():
            why = "is too long or" if folded_table(short, session.dialect).name == target.name else "is"
            described = replace(described, reason=f"{described.reason}; its own name {why} not free in the target")
        row = _like_siblings(row, short, session.settings, listed)
        if target in occupied:
            reason = f"the target {target} holds rows that rowferry did not write; add a control row to adopt it"
            described = replace(described, added=False, reason=reason)
        elif reason := _would_reveal(table, row, hidden[name], names):
            described = replace(described, added=False, reason=reason)
            found.notices.append(f"{described.source_table} is new, and is not loaded: {reason}.")
            found.held.add((opened[name].address, str(table.name)))
        else:
            found.rows.append(row)
        found.tables.append(described)
    return found


def _would_reveal(
    table: Table, row: ControlRow, hidden: Mapping[str, str | None], names: Sequence[tuple[TableName, TableName]]
) -> str:
    """Gives the reason to leave a table out, if `row` would load raw a column with a name that is `hidden`.

    `names` are the source and the target of every table, this one too.
    """
    revealed = hidden.keys() - hidden_columns([row]).keys()
    raw = {c.name: hidden[c.name.casefold()] for c in table.columns if c.name.casefold() in revealed}
    if not raw:
        return ""
    cause = f"another table of its source masks or excludes {', '.join(raw)}"
    needed, typed = {*table.key, cell(row.incremental_column)}, cell(row.source_table_name)
    is_ambiguous = re.search("^-|[*?]", typed) or sum(matches([typed], *pair) for pair in names) > 1
    # No command is right where the table cannot do without such a column, or where its name means more than itself.
    if needed & raw.keys() or len(raw) == len(table.columns) or is_ambiguous:
        return f"{cause}; add a control row that says what to load, with `rowferry tables import`"
    masks = (row.mask_columns, *(f"{written(name)}={mask}" for name, mask in raw.items() if mask))
    excluded = (row.exclude_columns, *(written(name) for name, mask in raw.items() if not mask))
    row = replace(row, mask_columns=",".join(filter(None, masks)), exclude_columns=",".join(filter(None, excluded)))
    columns = ("target_table_name", "load_type", "incremental_column", *_COLUMN_RULES)
    values = [f"{column.upper()}={value}" for column in columns if (value := getattr(row, column))]
    source = ["--source", row.source_name] if row.source_name else []
    command = shlex.join(["rowferry", "tables", "set", typed, *values, *source])
    return f"{cause}; to do the same here, run `{command}` with this run's --env or --target"


def _like_siblings(row: ControlRow, table: TableName, settings: Settings, listed: Sequence[TableMapping]) -> ControlRow:
    """Gives a row the column rules of the tables that it will share a view with, so that it shows no more than they."""
    others = {name for names in settings.combined.values() if row.source_name in names for name in names}
    siblings = [m for m in listed if m.source_name in others and m.source.name.casefold() == table.name.casefold()]
    rules = {name: next(filter(None, (m.setting(name) for m in siblings)), None) for name in _COLUMN_RULES}
    return replace(row, **{name: text for name, text in rules.items() if text})


def _sources_apart(settings: Settings, opened: Mapping[str, OpenSource], listed: Sequence[TableMapping]) -> set[str]:
    """Names the sources that get target schemas of their own. One that has control rows goes on as they began."""
    names = {
        name: {source.catalog.shorten(table.name).folded() for table in source.catalog.tables if table.discoverable}
        for name, source in opened.items()
    }
    for mapping in listed:
        if mapping.source_name not in opened:
            names.setdefault(mapping.source_name, set()).update((mapping.source.folded(), mapping.target.folded()))
    combined, apart = {name for own in settings.combined.values() for name in own}, set()
    for name in filter(None, opened):
        own = [m for m in listed if settings.sources.get(m.source_name) == settings.sources[name]]
        schemas = [mapping.target.schema.casefold() for mapping in own]
        collides = any(names[name] & tables for other, tables in names.items() if other != name)
        if any(f"{schema}_".startswith(f"{name}_") for schema in schemas) if own else collides or name in combined:
            apart.add(name)
    return apart


def _in_own_schema(short: TableName, source_name: str) -> TableName:
    return TableName(short.name, f"{source_name}_{short.schema}" if short.schema else source_name)


def _target_names(short: TableName, source_name: str) -> Iterator[TableName]:
    short = TableName(short.name, short.schema)
    yield short
    if source_name:
        yield replace(short, name=f"{source_name}_{short.name}")
    for number in count(2):
        yield replace(short, name=f"{short.name}_{number}")


def _describe(
    source_name: str, table: Table, source: TableName, target: TableName
) -> tuple[DiscoveredTable, ControlRow]:
    load_type, cursor, reason = suggest(table)
    described = DiscoveredTable(
        source_name=source_name or None,
        source_table=str(source),
        target_table=str(target),
        load_type=load_type,
        key=table.key,
        cursor=cursor.name if cursor else None,
        reason=reason,
        added=True,
    )
    column = written(cursor.name) if cursor else None
    return described, ControlRow(str(source), str(target), load_type, column, None, "TRUE", source_name or None)
