"""Upsert: the target has one row for each key. A row that is gone is deleted or flagged, as ON_DELETE says."""

from rowferry.load.modes.keyed import END, KEEP, Actions, KeyedMode, gone_rows, new_row
from rowferry.load.modes.replace import replacing
from rowferry.model.errors import TableError
from rowferry.model.schema import DELETED, VALID_TO
from rowferry.model.spec import ModeRules, OnDelete
from rowferry.ports import Target
from rowferry.queries import count_rows
from rowferry.sql.deletes import ALL_ROWS
from rowferry.sql.keyed import MergeBuilder
from rowferry.sql.merge import ALWAYS, Merge
from rowferry.sql.metadata_columns import in_type_of, literals

_ROWS_WORTH_REWRITING = 100_000


class Upsert(KeyedMode):
    rules = ModeRules("upsert", is_keyed=True, updates_rows=True)

    @property
    def survives_new_keys(self) -> bool:
        return self.spec.on_delete is OnDelete.DELETE

    def check_target(self, target: Target) -> None:
        self._require_no_history(target)
        super().check_target(target)

    def writes(self, builder: MergeBuilder, actions: Actions, changed: int) -> list[str]:
        """Where most of a big table differs, writing all of it anew is quicker than a merge."""
        staged, existing = builder.staged, self.plan.request.existing
        is_whole = builder.deletes == ALL_ROWS and self.survives_new_keys and not staged.may_repeat_keys
        # Any other column, such as a row's creation date or a user's own, would lose its values.
        is_plain = existing and len(existing.columns) == len(staged.schema.columns) + 1 and not staged.schema.changes
        if is_whole and is_plain and changed > max(staged.count // 2, _ROWS_WORTH_REWRITING):
            return replacing(staged, ALL_ROWS)
        return super().writes(builder, actions, changed)

    def changed(self, builder: MergeBuilder, s: str, t: str) -> str:
        """A flagged row that is back has changed too."""
        differs = builder.differs(s, t, builder.staged.schema.columns)
        return f"{differs} OR NOT ({builder.live(t)})" if builder.live() else differs

    def merge(self, builder: MergeBuilder, actions: Actions) -> Merge:
        staged, schema, dialect = builder.staged, builder.staged.schema, builder.staged.dialect
        s, t = staged.aliases
        keep, end = f"{s}.rowferry_action = {KEEP}", f"{s}.rowferry_action = {END}"
        updates = {mapped.name: staged.column(mapped, s) for mapped in schema.columns if mapped not in staged.key}
        updates |= dict.fromkeys(schema.vacated, "NULL")
        updates |= literals(staged.load_info.on_update(schema), dialect)
        source = builder.winners()
        update_when = self.changed(builder, s, t) if actions.updates else None
        if actions.deletes:
            source = f"SELECT {staged.names()}, {KEEP} AS rowferry_action FROM ({source}) w"
            source += f" UNION ALL {gone_rows(builder)}"
            update_when = update_when and f"{keep} AND ({update_when})"
        if actions.deletes and self.spec.flags_deletes:
            flag = schema.metadata_columns[DELETED]
            flagged = dialect.literal(in_type_of(flag, True))
            updates |= {name: f"CASE WHEN {end} THEN {t}.{dialect.quote(name)} END" for name in schema.vacated}
            updates[flag.name] = f"CASE WHEN {end} THEN {flagged} ELSE {updates[flag.name]} END"
            update_when = f"{end} OR ({update_when or 'FALSE'})"
        return Merge(
            target=schema.table,
            source=source,
            on=staged.same_key(s, t),
            update_when=update_when,
            updates=updates,
            insert_when=(keep if actions.deletes else ALWAYS) if actions.inserts else None,
            inserts=new_row(staged),
            delete_when=end if actions.deletes and not self.spec.flags_deletes else None,
            is_on_key=True,
        )

    def _require_no_history(self, target: Target) -> None:
        existing, valid_to = self.plan.request.existing, self.old_metadata.get(VALID_TO)
        if not (valid_to and existing and existing.column(valid_to)):
            return
        if closed := count_rows(target, existing.name, f"{target.dialect.quote(valid_to)} IS NOT NULL"):
            raise TableError(
                f"the target table holds closed versions ({closed:,}), and an upsert would destroy them.",
                "Set LOAD_TYPE back to HISTORY to keep them, or load it once as FULL, with --force, to discard them.",
            )
