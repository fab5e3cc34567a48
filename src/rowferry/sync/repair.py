"""Loads that move no progress: one that mends what a comparison has found, and one that reads some rows again."""

from dataclasses import replace

from rowferry.load.modes.replace import Replace
from rowferry.load.modes.upsert import Upsert
from rowferry.metadata import Session
from rowferry.model.errors import TableError
from rowferry.model.plan import LoadPlan
from rowferry.model.schema import DELETED
from rowferry.model.secrets import private
from rowferry.model.spec import AuditLevel, ModeRules, OnDelete
from rowferry.planning.methods import read_all, read_differences
from rowferry.planning.windows import signature
from rowferry.queries import query_count
from rowferry.sql.dialect import Dialect
from rowferry.sql.keyed import count_repeated_keys
from rowferry.sql.scripts import checked_condition, substitute


def repair_plan(plan: LoadPlan, session: Session, reader: Dialect) -> LoadPlan:
    """Turns a comparison's plan into a load. It deletes only what the table's own loads would."""
    spec, dialect, mode = plan.spec, session.dialect, _repair_mode(plan, session)
    on_delete = OnDelete.DELETE if spec.mode.replaces else spec.on_delete
    mended = replace(spec, mode=mode, on_delete=on_delete, audit_level=AuditLevel.CHECKSUM)
    mended = replace(mended, scripts=replace(spec.scripts, before=(), after=()))
    # The comparison passed over drift, but a repair is a load.
    request = replace(plan.request, key=spec.key if mode.is_keyed else (), on_drift=spec.on_drift)
    plan = replace(plan, spec=mended, request=request, changed="", is_repair=True, check_target_key=mode.is_keyed)
    if mode.replaces and not dialect.transactions:
        return read_all(plan, "rows can be replaced at once only all together")
    return read_differences(plan, reader, dialect)


def reread_plan(plan: LoadPlan, condition: str, reader: Dialect) -> LoadPlan:
    """Turns a plan into one that reads the rows of `condition`. It adds and updates rows, and deletes none."""
    spec, state, schema = plan.spec, plan.state, plan.schema
    has_drifted = schema.changes or schema.backfill or (state and schema.record != state.schema)
    is_loaded = state and plan.request.existing and state.signature == signature(spec)
    if not is_loaded or plan.alteration or (has_drifted and not spec.scripts.transform):
        raise TableError("it is new, or its columns or settings have changed.", "Load it once without --where.")
    if spec.mode.replaces and (spec.scripts.transform or not spec.key):
        raise TableError(
            "it has no key or is transformed, so nothing says which of its rows --where replaces.", "Load all of it."
        )
    mode = Upsert.rules if spec.mode.replaces else spec.mode
    notes = (*spec.notes, "Only the rows of --where were read.")
    return replace(
        plan,
        spec=replace(spec, mode=mode, audit_level=AuditLevel.NONE, notes=notes),
        request=replace(plan.request, key=spec.key if mode.is_keyed else ()),
        changed=private(
            checked_condition(substitute(condition, spec.scripts.variables, {}, reader), reader, "--where")
        ),
        check_target_key=mode is not spec.mode,
        is_repair=True,
        log=None,
    )


def _repair_mode(plan: LoadPlan, session: Session) -> ModeRules:
    """Picks how to mend: by key, or, if there is none or the copy repeats it, by replacing whole buckets."""
    spec, schema = plan.spec, plan.schema
    mode = Upsert.rules if spec.mode.replaces and spec.key_is_enforced else spec.mode
    is_ours = spec.mode.replaces or (plan.state is not None and plan.state.signature == signature(spec))
    # A replace would take kept and flagged rows with it, so there the write mode is left to refuse repeated keys.
    if mode.updates_rows and is_ours and not (spec.keeps_deleted_rows or DELETED in schema.metadata_columns):
        has_repeats = query_count(session.target, count_repeated_keys(schema, schema.mapped(spec.key), session.dialect))
        return Replace.rules if has_repeats else mode
    return mode
