"""The part of `check` that concerns the sources' logs."""

from collections.abc import Iterator, Mapping, Sequence

from rowferry.commands.capture import slot_owners
from rowferry.metadata import Session, States
from rowferry.model.errors import DatabaseError
from rowferry.model.log import SLOT_PREFIX
from rowferry.model.names import TableName
from rowferry.model.reading import Finding
from rowferry.model.spec import TableSpec
from rowferry.planning.log import fits_log
from rowferry.ports import Logged, Retaining
from rowferry.registry import source_options
from rowferry.sync.log import owner_of
from rowferry.sync.sources import OpenSource, Sources


def check_logs(
    specs: Mapping[str, Sequence[TableSpec]], session: Session, sources: Sources, states: States
) -> tuple[list[Finding], set[TableName]]:
    """Takes each source's tables. It gives what the logs lack, and the targets that later runs load from a log."""
    findings: list[Finding] = []
    logged: set[TableName] = set()
    for name, own in specs.items():
        source = sources.get(name)
        if not isinstance(source.connection, Logged):
            continue
        owner = owner_of(name, source, session, (states.of(spec.mapping.target) for spec in own))
        fitting = [spec for spec in own if fits_log(spec, source.connection.dialect)]
        try:
            result = source.connection.check_log(owner, list({s.table.name: s.table for s in fitting}.values()))
        except DatabaseError as error:
            findings.append(Finding("log", f"was not checked: {error.cause}", error.remedy or "Check again."))
            continue
        findings += result.findings
        logged.update(spec.mapping.target for spec in fitting if spec.table.name in result.served)
    if any(isinstance(sources.get(name).connection, Retaining) for name in specs):
        chosen = (owner for owner in slot_owners(session, states) if owner.source_name in specs)
        owners = [(owner, sources.get(owner.source_name)) for owner in chosen]
        ours = {SLOT_PREFIX + name: source for owner, source in owners for name in owner.names(source.connection)}
        findings += dict.fromkeys(finding for _, source in owners for finding in _unread_slots(source, ours))
    return findings, logged


def _unread_slots(source: OpenSource, ours: Mapping[str, OpenSource]) -> Iterator[Finding]:
    assert isinstance(source.connection, Retaining)
    captures = source_options(source.url).capture == "log"
    for slot in source.connection.slots():
        subject = f"slot {slot.slot}"
        if captures and slot.slot not in ours:
            detail = f"{slot.summary}, and is not this control table's. If no other rowferry reads it, run:"
            yield Finding(subject, detail, f"rowferry capture drop --slot {slot.slot}")
        elif not captures and ours.get(slot.slot or "") is source:
            yield Finding(
                subject, f"{slot.summary}, and is not read. Set capture=log, or run:", "rowferry capture drop"
            )
