"""The statements that apply a stage's events to a copy, by key.

Each row of the target carries its own position, so one MERGE moves its values and its position together, and every
statement can be repeated.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from rowferry.change_files.collapse import IMAGE, INHERIT, NOWHERE, given_name
from rowferry.change_files.events import KEY, OP, POSITION
from rowferry.change_files.files.ledger import Ledger
from rowferry.change_files.guards import doubts_of_default, doubts_of_lateness, doubts_of_snapshot, overruled
from rowferry.change_files.metadata_columns import IMAGE_COLUMN, POSITION_COLUMN, Meta, position_column_for
from rowferry.change_files.modes.base import EventStatements, last_sequence_number
from rowferry.change_files.planner import TablePlan
from rowferry.change_files.positions import unplaced_end
from rowferry.change_files.stage import ADOPTED, StageLayout
from rowferry.config.changes import Transformation
from rowferry.load.job import Applied, Extracted, WriteMode
from rowferry.model.errors import TableError
from rowferry.model.events import DELETE, TRUNCATE
from rowferry.model.names import TableName
from rowferry.model.schema import BATCH_ID, ColumnMapping
from rowferry.model.types import TEXT, Kind
from rowferry.ports import Target
from rowferry.queries import count_rows, execute_all, query_count, require_staged
from rowferry.sql.merge import Merge, merge_statements
from rowferry.sql.stage import StagedRows, count_if


def either(*conditions: str) -> str:
    return f"({' OR '.join(conditions)})" if conditions else "FALSE"


def case(condition: str, then: str, otherwise: str) -> str:
    return f"CASE WHEN {condition} THEN {then} ELSE {otherwise} END"


class MergeEvents(WriteMode):
    """Keeps a copy, or one with soft deletes. The stage has one row for each key."""

    def __init__(self, plan: TablePlan, layout: StageLayout, ledger: Ledger) -> None:
        self.plan, self.layout, self.ledger = plan, layout, ledger

    def apply(self, target: Target, extracted: Extracted) -> Applied:
        plan, staged, is_new = self.plan, extracted.staged, extracted.staged.schema.is_new
        last_number = last_sequence_number(target, self.layout)
        sql = _MergeStatements(self.layout, staged, plan.signature.source, last_number, self.ledger)
        inserted = updated = deleted = 0
        notes = self._check_lateness(target, sql)
        if not is_new:
            execute_all(target, [sql.forget_positions(mapped) for mapped in staged.schema.mapped(plan.unseen)])
        if is_new:
            target.execute(sql.insert_all())
        elif staged.count:
            joined, inserted, updated, deleted, moved = map(int, target.query(sql.classify())[0])
            if joined > staged.count:
                raise TableError(
                    f"the target table holds several rows for some keys ({', '.join(plan.signature.key)}).",
                    "Correct primary_key_override, or set transformation_type to change-log if it is one.",
                )
            require_staged(joined, staged.count)
            execute_all(target, sql.merge(inserts=bool(inserted), updates=bool(moved), deletes=bool(deleted)))
        if not sql.flag and any(part.has_deletes for part in plan.pending.parts):
            target.execute(sql.keep_deleted_keys())
        if plan.truncates:
            removed, of_truncate = self._truncate(target, sql)
            deleted += removed
            notes += of_truncate
        notes += self._fill_defaults(target, sql)
        total, *unavailable = map(int, target.query(sql.count_unavailable())[0])
        notes += (
            f'{number:,} values in column "{name}" are unavailable, and NULL until a file gives them.'
            for name, number in zip(self.layout.event_schema.tracked, unavailable, strict=True)
            if number
        )
        return Applied(total if is_new else inserted, updated, deleted, tuple(notes), total)

    def _check_lateness(self, target: Target, sql: _MergeStatements) -> list[str]:
        """Refuses to add a row from before the forgotten deletes, since one of them may have been its own."""
        pending = self.plan.pending
        pruned_to = pending.destination.pruned_to
        late = next((file.read.file.url for file in pending.files if file.part.first < pruned_to), None)
        if late is None:
            return []
        doubts = doubts_of_lateness(late, query_count(target, sql.count_inserts(pruned_to)), self.plan.signature.source)
        return overruled(doubts, is_forced=pending.is_forced)

    def _truncate(self, target: Target, sql: _MergeStatements) -> tuple[int, list[str]]:
        """Removes the rows from before a truncate, or those that a whole snapshot lacks."""
        plan, notes = self.plan, []
        older = sql.truncated(plan.truncated_at, is_snapshot=plan.sweeps)
        removed = 0 if sql.schema.is_new else count_rows(target, sql.schema.table, older)
        if plan.sweeps and (lacking := removed + query_count(target, sql.count_swept(plan.last_truncate))):
            held = count_rows(target, sql.schema.table, sql.after(plan.truncated_at))
            doubts = doubts_of_snapshot(lacking, held, plan.signature.source)
            notes = overruled(doubts, is_forced=plan.pending.is_forced)
            notes.append(f"{lacking:,} rows are not in the new snapshot, so they count as deleted.")
        if removed:
            target.execute(sql.remove(older))
        return removed, notes

    def _fill_defaults(self, target: Target, sql: _MergeStatements) -> Iterator[str]:
        for mapped in sql.schema.mapped(self.plan.fills):
            default = self.plan.defaults[mapped.source]
            older = sql.lacking(mapped, default.since)
            rows = count_rows(target, sql.schema.table, older)
            if default.text is None or mapped.source in self.plan.unproven:
                doubts = doubts_of_default(
                    mapped.source, rows, self.plan.signature.source, is_stated=default.text is not None
                )
                yield from overruled(doubts, is_forced=self.plan.pending.is_forced)
            elif rows:
                target.execute(sql.fill(mapped, default.text, older))
                yield f'{rows:,} older rows got the default of the new column "{mapped.source}".'


class _MergeStatements(EventStatements):
    def __init__(
        self, layout: StageLayout, staged: StagedRows, source: TableName, last_number: int | None, ledger: Ledger
    ) -> None:
        super().__init__(layout, staged, source, last_number)
        self.ledger = ledger
        is_soft = layout.transformation is Transformation.SOFT_DELETES
        self.flag = layout.metadata_column(Meta.DELETED) if is_soft else None
        self.image_column = IMAGE_COLUMN if self.flag else POSITION_COLUMN
        self.is_gone = f"{self.new(OP)} IN ('{DELETE}', '{TRUNCATE}')"
        self.non_key_columns = [mapped for mapped in self.schema.columns if mapped not in self.rows.key]

    def old_position(self, *roles: str) -> str:
        """Gives a target row's position. A row that another tool wrote has none, and lies before every event."""
        return f"COALESCE({', '.join(self.old(self.metadata_name(role)) for role in roles)}, '{NOWHERE}')"

    def unadopted(self, condition: str) -> str:
        """Limits `condition` to events that are not adopted: those move only positions, as their values are there."""
        return f"({condition} AND NOT {self.new(ADOPTED)})" if self.layout.adopts else f"({condition})"

    @cached_property
    def positions(self) -> dict[str, tuple[str, str]]:
        """Gives the stage's value and the target's, for each metadata column that holds a position."""
        pairs = {POSITION_COLUMN: (self.new(POSITION), self.old_position(POSITION_COLUMN))}
        if self.flag:
            pairs[IMAGE_COLUMN] = self.new(IMAGE), self.old_position(IMAGE_COLUMN)
        for name in self.layout.event_schema.tracked:
            # Until a column is first unavailable, it has its value from the same event as the rest of the row.
            role = position_column_for(name)
            pairs[role] = self.new(given_name(name)), self.old_position(role, self.image_column)
        return pairs

    def is_newer(self, role: str = POSITION_COLUMN) -> str:
        return " > ".join(self.positions[role])

    def position_role(self, mapped: ColumnMapping) -> str:
        is_tracked = mapped.source in self.layout.event_schema.tracked
        return position_column_for(mapped.source) if is_tracked else self.image_column

    @cached_property
    def changes(self) -> str:
        """Tests whether an event changes its row. One that comes again has a higher position, but changes nothing."""
        rows, (new, old) = self.rows, self.positions[POSITION_COLUMN]
        differing: dict[str, list[str]] = {POSITION_COLUMN: [f"{self.log(new)} <> {self.log(old)}"]}
        if self.flag:
            was_gone = self.is_flagged(self.old(self.flag.name), self.flag)
            differing[POSITION_COLUMN].append(f"{case(self.is_gone, '1', '0')} <> {case(was_gone, '1', '0')}")
        for mapped in self.non_key_columns:
            test = self.dialect.differs(rows.comparable(mapped, self.s), rows.comparable(mapped, self.t))
            differing.setdefault(self.position_role(mapped), []).append(test)
        changes = (f"({self.is_newer(role)} AND {either(*tests)})" for role, tests in differing.items())
        return self.unadopted(either(*changes))

    @property
    def removes(self) -> str:
        removes = self.unadopted(f"{self.is_gone} AND {self.is_newer()}")
        return f"({removes} AND NOT ({self.is_flagged(self.old(self.flag.name), self.flag)}))" if self.flag else removes

    @property
    def updates(self) -> str:
        moves = either(*map(self.is_newer, self.positions))
        return moves if self.flag else f"{moves} AND NOT {self.removes}"

    @property
    def inserts(self) -> str:
        is_event = f"{self.new(OP)} <> '{INHERIT}'"
        if self.flag:
            return either(self.unadopted(is_event), self.is_gone)
        condition = f"{is_event} AND NOT ({self.is_gone})"
        if not self.schema.is_new:
            condition += f" AND {self.new(POSITION)} > COALESCE(rowferry_deleted_at, '{NOWHERE}')"
        return self.unadopted(condition)

    def incoming(self) -> str:
        events = self.sequenced(self.rows.incoming())
        if self.flag or self.schema.is_new:
            return events
        return (
            f"SELECT i.*, d.deleted_at AS rowferry_deleted_at FROM ({events}) i "
            f"LEFT JOIN ({self.ledger.last_deletes(self.schema.table)}) d "
            f"ON d.row_key = i.{self.dialect.quote(self.layout.own[KEY].name)}"
        )

    def event_metadata(self) -> dict[str, str]:
        metadata = super().event_metadata()
        if self.flag:
            metadata[self.flag.name] = case(self.is_gone, self.literal(self.flag, True), self.literal(self.flag, False))
        return metadata

    def new_row(self) -> dict[str, str]:
        positions = {self.metadata_name(role): new for role, (new, _) in self.positions.items()}
        return self.values() | positions | self.event_metadata() | self.load_metadata()

    def classify(self) -> str:
        """Counts the joined rows, and those to insert, to update, to delete, and with any position to move."""
        is_old = f"{self.t}.rowferry_found = 1"
        conditions = (
            f"{self.t}.rowferry_found IS NULL AND {self.inserts}",
            f"{is_old} AND {self.changes} AND NOT {self.removes}",
            f"{is_old} AND {self.removes}",
            f"{is_old} AND {self.updates}",
        )
        return f"SELECT COUNT(*), {', '.join(map(count_if, conditions))} FROM {self.beside_target()}"

    def count_inserts(self, before: str) -> str:
        is_early = f"{self.new(POSITION)} < {self.dialect.text(before)}"
        is_added = f"{self.t}.rowferry_found IS NULL AND {self.inserts}"
        return f"SELECT COUNT(*) FROM {self.beside_target()} WHERE {is_added} AND {is_early}"

    def beside_target(self) -> str:
        found = f"SELECT h.*, 1 AS rowferry_found FROM {self.rows.target} h"
        return f"({self.incoming()}) {self.s} LEFT JOIN ({found}) {self.t} ON {self.rows.same_key(self.s, self.t)}"

    def insert_all(self) -> str:
        """Fills a new table."""
        return self.insert_rows(self.new_row(), self.incoming(), self.inserts)

    def merge(self, *, inserts: bool, updates: bool, deletes: bool) -> list[str]:
        rows, values = self.rows, self.values()
        # An engine can have two types for instants, and both branches of a CASE get the one that is written.
        instants = (column for column in self.schema.stored_columns if column.type.kind is Kind.TIMESTAMPTZ)
        kept = {column.name: self.dialect.cast(self.old(column.name), column.type, column.type) for column in instants}

        def where(condition: str, assignments: dict[str, str]) -> dict[str, str]:
            return {name: case(condition, value, kept.get(name, self.old(name))) for name, value in assignments.items()}

        def is_newer(role: str) -> str:
            return self.unadopted(self.is_newer(role))

        assignments = where(is_newer(POSITION_COLUMN), self.event_metadata())
        assignments |= where(self.changes, self.load_metadata())
        assignments |= where(is_newer(self.image_column), dict.fromkeys(self.vacated(), "NULL"))
        for mapped in self.non_key_columns:
            assignments |= where(is_newer(self.position_role(mapped)), {mapped.name: values[mapped.name]})
        for role, (new, old) in self.positions.items():
            assignments[self.metadata_name(role)] = case(self.is_newer(role), new, old)
        merge = Merge(
            target=self.schema.table,
            source=self.incoming(),
            on=rows.same_key(self.s, self.t),
            update_when=self.updates if updates else None,
            updates=assignments,
            insert_when=self.inserts if inserts else None,
            inserts=self.new_row(),
            delete_when=self.removes if deletes and not self.flag else None,
        )
        return merge_statements(merge, self.dialect)

    def vacated(self) -> list[str]:
        roles = (position_column_for(column.source) for column in self.schema.record.columns if not column.active)
        positions = [self.metadata_name(role) for role in roles if role in self.schema.metadata_columns]
        return [*self.schema.vacated, *positions]

    def keep_deleted_keys(self) -> str:
        rest = f"FROM {self.dialect.table(self.rows.table)} {self.s} WHERE {self.new(OP)} = '{DELETE}'"
        return self.ledger.add_deleted_keys(self.schema.table, self.new(KEY), self.new(POSITION), rest)

    def truncated(self, position: str, *, is_snapshot: bool) -> str:
        """Finds the rows that a truncate at `position` removes."""
        old = self.own_column(POSITION_COLUMN)
        where = f"({old} IS NULL OR {old} < {self.dialect.text(position)})"
        if is_snapshot:  # Rows with no log position that came with it may be from a later one.
            batch, placed = self.own_column(BATCH_ID), self.dialect.text(unplaced_end(self.layout.event_schema.width))
            where += (
                f" AND ({old} IS NULL OR {old} > {placed} OR {batch} <> {self.dialect.text(self.load_info.audit_id)})"
            )
        return where + self.and_live

    def remove(self, where: str) -> str:
        if not self.flag:
            return f"DELETE FROM {self.rows.target} WHERE {where}"
        values = self.load_metadata() | {self.flag.name: self.literal(self.flag, True)}
        if (column := self.layout.metadata_column(Meta.CHANGE_TYPE)) and column.type.kind is Kind.TEXT:
            values[column.name] = f"'{TRUNCATE}'"
        return f"UPDATE {self.rows.target} SET {self.dialect.assignments(values)} WHERE {where}"

    def count_swept(self, last_truncate: str) -> str:
        """Counts the staged rows that a snapshot has removed, where the source's own truncate had not."""
        where = (
            f"{self.new(OP)} = '{TRUNCATE}' AND {self.new(POSITION)} > {self.dialect.text(last_truncate or NOWHERE)}"
        )
        return f"SELECT COUNT(*) FROM {self.dialect.table(self.rows.table)} {self.s} WHERE {where}"

    def after(self, position: str) -> str:
        return f"{self.own_column(POSITION_COLUMN)} > {self.dialect.text(position)}{self.and_live}"

    def own_column(self, role: str) -> str:
        return self.dialect.quote(self.metadata_name(role))

    @property
    def and_live(self) -> str:
        return f" AND NOT ({self.is_flagged(self.dialect.quote(self.flag.name), self.flag)})" if self.flag else ""

    def lacking(self, mapped: ColumnMapping, since: str) -> str:
        """Finds the rows that have had no value in a column since it came."""
        given = f"COALESCE({self.own_column(self.position_role(mapped))}, {self.own_column(self.image_column)})"
        return f"{self.dialect.quote(mapped.name)} IS NULL AND {given} < {self.dialect.text(since)}{self.and_live}"

    def fill(self, mapped: ColumnMapping, text: str, where: str) -> str:
        value = self.dialect.cast(self.dialect.text(text), TEXT, mapped.stored)
        assignments = self.dialect.assignments({mapped.name: value} | self.load_metadata())
        return f"UPDATE {self.rows.target} SET {assignments} WHERE {where}"

    def forget_positions(self, mapped: ColumnMapping) -> str:
        """Lets any event give old rows a value in a column. The position is long, so as not to count as unavailable."""
        given, first = self.own_column(self.position_role(mapped)), NOWHERE * (self.layout.event_schema.width + 2)
        return f"UPDATE {self.rows.target} SET {given} = '{first}' WHERE {given} IS NULL"

    def count_unavailable(self) -> str:
        """Counts the table's rows, and for each tracked column those in which no event has yet given it a value."""
        quote, event_schema = self.dialect.quote, self.layout.event_schema
        counts = ["COUNT(*)"]
        for mapped in self.schema.mapped(event_schema.tracked):
            given = self.own_column(position_column_for(mapped.source))
            is_unavailable = f"{quote(mapped.name)} IS NULL AND LENGTH({given}) <= {event_schema.width + 1}"
            counts.append(count_if(is_unavailable + self.and_live))
        return f"SELECT {', '.join(counts)} FROM {self.rows.target}"
