"""What the write modes that match rows by key share: their checks, and counting before they merge."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rowferry.load.job import Applied, Extracted
from rowferry.load.modes.base import START_AGAIN, TableMode
from rowferry.model.errors import TableError, TransientError
from rowferry.model.schema import DELETED, ColumnMapping, TargetSchema
from rowferry.planning.plan import as_found
from rowferry.ports import Target
from rowferry.queries import execute_all, query_count, require_staged
from rowferry.sql.keyed import MergeBuilder, count_repeated_keys
from rowferry.sql.merge import Merge, merge_statements
from rowferry.sql.metadata_columns import literals
from rowferry.sql.stage import StagedRows

# What a row of a merge's source asks for, in rowferry_action: to be in the target, or to end the row that is there.
KEEP, END = 1, 2
_BY_HAND = "`rowferry diff` lists those keys. Delete their rows from the target, and run `rowferry diff --repair`."


class Actions(NamedTuple):
    """The kinds of change that a merge has rows for."""

    inserts: bool
    updates: bool
    deletes: bool


class KeyedMode(TableMode):
    """A write mode that merges by key. A subclass says which rows have changed, and what becomes of them."""

    @abstractmethod
    def changed(self, builder: MergeBuilder, s: str, t: str) -> str:
        """Gives the condition under which the staged row `s` changes the target's row `t`."""

    @abstractmethod
    def merge(self, builder: MergeBuilder, actions: Actions) -> Merge: ...

    @property
    def survives_new_keys(self) -> bool:
        """Whether the table ends right even if every key's value has changed."""
        return False

    def check_target(self, target: Target) -> None:
        plan = self.plan
        if plan.check_target_key:
            schema, key = as_found(plan, plan.schema), plan.schema.mapped(self.spec.key)
            if repeated := query_count(target, count_repeated_keys(schema, key, target.dialect)):
                repair = f"{_BY_HAND} " if plan.is_repair and plan.state else ""
                raise _repeated_in_target(schema, key, f"{repeated:,} of its keys", repair)

    def check_rows(self, target: Target, extracted: Extracted) -> None:
        """Refuses a key whose values have changed along with its type."""
        plan, staged = self.plan, extracted.staged
        if not plan.retyped_key or self.survives_new_keys:
            return
        key = zip(staged.key, self.spec.key, strict=True)
        retyped = {mapped.name for mapped, name in key if name in plan.retyped_key}
        builder = MergeBuilder(replace(staged, schema=as_found(plan, staged.schema)))
        if query_count(target, builder.count_respelled_keys(retyped)):
            remedy = "Set ON_DELETE to DELETE for one run" if self.rules.updates_rows else "Change it back"
            raise TableError(
                f"the key ({', '.join(plan.retyped_key)}) changed its type, and its values seem to have been padded, "
                "trimmed or rounded with it. Rows that the target has would be added again.",
                f"{remedy}, or {START_AGAIN}",
            )

    def check_new_table(self, target: Target, extracted: Extracted) -> None:
        """Refuses a row that moved and came twice, as it can outside a snapshot. The next try then merges."""
        staged = extracted.staged
        if staged.may_repeat_keys and query_count(
            target, count_repeated_keys(staged.schema, staged.key, staged.dialect)
        ):
            raise TransientError("a row moved while the source was read, and came twice.", "Run again.")

    def apply(self, target: Target, extracted: Extracted) -> Applied:
        staged, builder, transform = extracted.staged, self._builder(extracted), self.spec.scripts.transform
        if transform and builder.untransformed and query_count(target, builder.count_unread()):
            raise TableError(
                f"{transform.name} changes the key ({_named(staged.key)}), "
                "so ON_DELETE cannot tell which rows are gone.",
                "Select the key as it is, and give the new value a column of its own.",
            )
        execute_all(target, self.backfill_metadata(staged))
        if not (staged.count or builder.may_delete):
            return Applied()
        if not staged.may_repeat_keys and self.is_first_fill(target, staged):
            target.execute(staged.insert(staged.incoming()))
            return Applied(inserted=staged.count)
        new, changed, repeated = self._classify(target, builder)
        gone, *filled = map(int, target.query(builder.count_gone())[0]) if builder.may_delete else (0,)
        if new or changed or gone:
            nulls = {*staged.with_nulls, *(c.name for c, n in zip(staged.key, filled, strict=False) if n < gone)}
            builder = replace(builder, staged=replace(staged, may_repeat_keys=bool(repeated), with_nulls=nulls))
            execute_all(target, self.writes(builder, Actions(bool(new), bool(changed), bool(gone)), changed))
        return merged(new, changed, gone, repeated)

    def writes(self, builder: MergeBuilder, actions: Actions, changed: int) -> list[str]:
        return merge_statements(self.merge(builder, actions), builder.staged.dialect)

    def statements(self, extracted: Extracted) -> list[str]:
        staged, builder = extracted.staged, self._builder(extracted)
        if self.plan.request.is_empty and not staged.may_repeat_keys:
            return [staged.insert(staged.incoming())]
        merge = self.merge(builder, Actions(inserts=True, updates=True, deletes=builder.may_delete))
        return [*self.backfill_metadata(staged), *merge_statements(merge, staged.dialect)]

    def _builder(self, extracted: Extracted) -> MergeBuilder:
        untransformed = extracted.staged.before_transform if self.spec.follows_deletes else None
        return MergeBuilder(extracted.staged, extracted.deletes, untransformed)

    def _classify(self, target: Target, builder: MergeBuilder) -> tuple[int, int, int]:
        """Counts the new rows, the changed ones, and those that give way to another of their key."""
        staged = builder.staged
        query = builder.classify(self.changed(builder, "s", "t"))
        joined, new, changed, repeated, tied = map(int, target.query(query)[0])
        if joined > staged.count:
            repair = _BY_HAND if self.spec.keeps_deleted_rows else "`rowferry diff --repair` removes them."
            raise _repeated_in_target(staged.schema, staged.key, "some keys", f"{repair} ")
        require_staged(joined, staged.count)
        if tied and (undecided := query_count(target, builder.count_undecided())):
            raise TableError(
                f"the key ({_named(staged.key)}) is not unique in the source: {undecided:,} of its values have "
                "duplicate rows that differ, and no cursor says which is newest.",
                "Correct KEY_COLUMNS, or use LOAD_TYPE FULL or APPEND to keep them all. NULL counts as a value.",
            )
        return new, changed, repeated


def merged(new: int, changed: int, gone: int, repeated: int) -> Applied:
    note = f"{repeated:,} rows had a duplicate key; of each key, the highest cursor was kept."
    return Applied(new, changed, gone, (note,) if repeated else (), repeated=repeated)


def new_row(staged: StagedRows) -> dict[str, str]:
    """Gives the values with which a merge inserts a row."""
    values = {mapped.name: staged.column(mapped, staged.aliases[0]) for mapped in staged.schema.columns}
    return values | literals(staged.load_info.on_insert(staged.schema), staged.dialect)


def gone_rows(builder: MergeBuilder) -> str:
    """Selects the rows of a merge's source that stand for deletes."""
    return f"SELECT {builder.staged.names()}, {END} FROM ({builder.gone(builder.staged.schema.columns)}) g"


def _repeated_in_target(schema: TargetSchema, key: Sequence[ColumnMapping], which: str, repair: str = "") -> TableError:
    remedy = f"{repair}Set LOAD_TYPE to APPEND to keep them, or load it once as FULL, with --force, to discard them."
    if DELETED in schema.metadata_columns:  # A repair or a replace would take the flagged rows with them.
        remedy = _BY_HAND
    cause = f"the target table holds several rows for {which} ({_named(key)})"
    return TableError(f"{cause}, and a load by key would destroy those versions.", remedy)


def _named(key: Sequence[ColumnMapping]) -> str:
    return ", ".join(mapped.source for mapped in key)
