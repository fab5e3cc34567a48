"""The slots that the sources keep for a control table: how much log they hold, and `capture drop`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import cast

from rowferry.commands.discover import source_names
from rowferry.commands.status import table_statuses
from rowferry.metadata import Session, States, open_session
from rowferry.model.errors import ConfigError, RowferryError
from rowferry.model.health import AllowedAges
from rowferry.model.log import SLOT_PREFIX
from rowferry.model.reports import DroppedCapture, SlotStatus, TableStatus
from rowferry.model.settings import Settings, TableFilter
from rowferry.model.url import Url
from rowferry.planning.mappings import typed_name
from rowferry.planning.naming import target_table
from rowferry.ports import Retaining, Source
from rowferry.registry import has_slots, open_source, source_options
from rowferry.sync.log import control_id, new_owner


@dataclass(frozen=True)
class SlotOwner:
    """All that the target knows of a source's slots, so that it is not kept open while the source is asked."""

    source_name: str
    url: Url
    control: str
    recorded: frozenset[str]

    def names(self, source: Source) -> list[str]:
        """A first run that failed has recorded no name, and may have left a slot."""
        return sorted(self.recorded) or [new_owner(self.source_name, source.catalog().database, self.control)]


def slot_owners(session: Session, states: States, tables: Sequence[TableStatus] | None = None) -> list[SlotOwner]:
    """Gives one for each source that can have a slot. `tables` are all the tables, if they have been read."""
    settings = session.settings
    if not any(map(has_slots, settings.sources.values())):
        return []
    recorded: dict[str, set[str]] = {name: set() for name in source_names(settings)}
    for table in table_statuses(session, states, TableFilter(), AllowedAges()) if tables is None else tables:
        typed = typed_name(table.target_table)
        state = states.of(target_table(typed, session.read_catalog([typed]), session.dialect))
        owners = recorded.setdefault((table.source_name or "").casefold(), set())
        owners.update([state.log.owner] if state and state.log else [])
    return [
        SlotOwner(name, url, control_id(session), frozenset(recorded[name]))
        for name, url in settings.sources.items()
        if name in recorded and has_slots(url)
    ]


def capture_status(settings: Settings) -> list[SlotStatus]:
    if not any(map(has_slots, settings.sources.values())):
        return []
    return slot_statuses(_read_owners(settings))


def _read_owners(settings: Settings) -> list[SlotOwner]:
    with open_session(settings, read_only=True) as session:
        return slot_owners(session, session.read_states())


def slot_statuses(owners: Sequence[SlotOwner]) -> list[SlotStatus]:
    """Asks only the sources that are known to have a slot, or are meant to. It tries each once, and never raises."""
    statuses = []
    for owner in owners:
        try:
            if owner.recorded or source_options(owner.url).capture == "log":
                with _opened(owner.url) as (source, slots):
                    ours = {SLOT_PREFIX + name for name in owner.names(source)}
                    found = (slot for slot in slots.slots() if slot.slot in ours)
                    statuses += [replace(slot, source_name=owner.source_name or None) for slot in found]
        except RowferryError as error:
            statuses.append(SlotStatus(source_name=owner.source_name or None, error=str(error)))
    return statuses


def drop_capture(settings: Settings, slot: str | None) -> list[DroppedCapture]:
    """A slot that is named needs no target, which may be gone."""
    if slot is not None and not re.fullmatch(f"{SLOT_PREFIX}[a-z0-9_]+", slot):
        raise ConfigError(
            f"that is not the name of one of rowferry's slots, which start with {SLOT_PREFIX}.",
            "Nothing was removed. `rowferry check` lists them.",
        )
    if not any(map(has_slots, settings.sources.values())):
        raise ConfigError(
            "no source is given that can have a slot.", "Pass --source URL, or set `source` in rowferry.toml."
        )
    if slot is None:
        owners = _read_owners(settings)
    else:
        named = frozenset({slot.removeprefix(SLOT_PREFIX)})
        urls = {name: settings.sources[name] for name in source_names(settings)}
        owners = [SlotOwner(name, url, "", named) for name, url in urls.items() if has_slots(url)]
    return [_drop(owner) for owner in owners]


def _drop(owner: SlotOwner) -> DroppedCapture:
    result = DroppedCapture(source_name=owner.source_name or None)
    try:
        with _opened(owner.url) as (source, slots):
            names = owner.names(source)
            for removed in (removed for name in names for removed in slots.drop_slot(name)):
                result = replace(result, removed=(*result.removed, removed))
            return replace(result, other_slots=tuple(slot.slot for slot in slots.slots() if slot.slot))
    except RowferryError as error:
        return replace(result, error=str(error))


@contextmanager
def _opened(url: Url) -> Iterator[tuple[Source, Retaining]]:
    with closing(open_source(url)) as source:
        yield source, cast(Retaining, source)
