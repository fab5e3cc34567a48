"""The rows in a stage, and the SQL on them that every write mode shares."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from rowferry.model.catalog import Column
from rowferry.model.names import TableName
from rowferry.model.schema import ColumnMapping, TargetSchema
from rowferry.model.types import EXACT_NUMBERS, FLOATS, TEXT, Kind
from rowferry.sql.dialect import TargetDialect
from rowferry.sql.merge import ALWAYS, insert, source_alias, target_alias
from rowferry.sql.metadata_columns import LoadInfo, literals


def count_if(condition: str) -> str:
    return f"COUNT(CASE WHEN {condition} THEN 1 END)"


def where(*conditions: str | None) -> str:
    kept = [condition for condition in conditions if condition and condition != ALWAYS]
    return f" WHERE {' AND '.join(kept)}" if kept else ""


@dataclass(frozen=True)
class StagedRows:
    """The `count` rows in the stage `table`, bound for the target that `schema` describes.

    `key` is empty unless rows are matched by it. `with_nulls` names the columns that may hold NULL. A stage that
    `is_typed` has its columns' own types, and not those that `fill` loads. The result of a transform keeps the rows
    that it was made from as `before_transform`.
    """

    dialect: TargetDialect
    schema: TargetSchema
    table: TableName
    load_info: LoadInfo
    count: int = 0
    key: Sequence[ColumnMapping] = ()
    cursors: Sequence[ColumnMapping] = ()
    with_nulls: Collection[str] = ()
    may_repeat_keys: bool = False
    is_typed: bool = False
    before_transform: StagedRows | None = None

    @property
    def target(self) -> str:
        return self.dialect.table(self.schema.table)

    @property
    def aliases(self) -> tuple[str, str]:
        """What a merge calls the staged rows, and the target's."""
        return source_alias(self.schema.table, self.dialect), target_alias(self.schema.table, self.dialect)

    def column(self, mapped: ColumnMapping, alias: str = "") -> str:
        return f"{alias}.{self.dialect.quote(mapped.name)}" if alias else self.dialect.quote(mapped.name)

    def names(self, columns: Iterable[ColumnMapping] | None = None, alias: str = "") -> str:
        return ", ".join(self.column(mapped, alias) for mapped in (self.schema.columns if columns is None else columns))

    def comparable(self, mapped: ColumnMapping, alias: str = "") -> str:
        return self.dialect.comparable(self.column(mapped, alias), mapped.stored)

    def same_key(self, left: str, right: str, *, as_found: bool = False) -> str:
        """Joins two rows on the key. With `as_found`, the right one has the target's types from before the DDL."""
        conditions = []
        for mapped in self.key:
            found = self.schema.found.get(mapped.name, mapped.stored) if as_found else mapped.stored
            other = self.dialect.cast(self.column(mapped, right), found, mapped.stored)
            sides = self.comparable(mapped, left), self.dialect.comparable(other, mapped.stored)
            if mapped.name in self.with_nulls:
                conditions.append(self.dialect.same_or_both_null(*sides, mapped.stored))
            else:
                conditions.append(" = ".join(sides))
        return " AND ".join(conditions)

    def incoming(self) -> str:
        """Selects the stage's rows, in the target's types."""
        values = []
        for mapped in self.schema.columns:
            name = self.column(mapped)
            staged = mapped.column.type if self.is_typed else self.dialect.staged_type(mapped.column)
            values.append(f"{self.dialect.cast(name, staged, mapped.stored)} AS {name}")
        return f"SELECT {', '.join(values)} FROM {self.dialect.table(self.table)}"

    def as_stored(self, columns: Iterable[ColumnMapping]) -> str:
        """Lists the target's columns, in the types that they have after the load's DDL."""
        values = []
        for mapped in columns:
            name = self.column(mapped)
            value = self.dialect.cast(name, self.schema.found.get(mapped.name, mapped.stored), mapped.stored)
            values.append(name if value == name else f"{value} AS {name}")
        return ", ".join(values)

    def with_metadata(self, rows: str) -> tuple[list[str], str]:
        """Gives the names of a new row's columns, and a SELECT of them from `rows`."""
        metadata = literals(self.load_info.on_insert(self.schema), self.dialect)
        names = [*(mapped.name for mapped in self.schema.columns), *metadata]
        return names, f"SELECT {', '.join([self.names(), *metadata.values()])} FROM ({rows}) r"

    def insert(self, rows: str) -> str:
        return insert(self.schema.table, *self.with_metadata(rows), self.dialect)

    def index_key(self) -> list[str]:
        """Makes merges into the target quick."""
        return self.dialect.index_key(self.schema.table, [mapped.column for mapped in self.key]) if self.key else []

    def generation(self, number: int) -> tuple[list[ColumnMapping], list[ColumnMapping]]:
        """Gives the columns on which a generation's rows can be compared, and those that they hold in an older form."""
        record = self.schema.record
        compared = [mapped for mapped in self.schema.columns if mapped.name in record.generations[number]]
        return compared, [mapped for mapped in self.schema.columns if mapped.name in record.retyped_in(number)]

    def across_types(self, mapped: ColumnMapping, alias: str = "", *, in_target: bool) -> str:
        """Spells a retyped column in a form that is equal in the stage and the target only for the same value."""
        dialect, retired = self.dialect, self.schema.retired.get(mapped.name, ())
        is_number = mapped.column.type.kind in EXACT_NUMBERS
        if not retired and not (is_number and mapped.stored.kind is Kind.TEXT):
            return self.comparable(mapped, alias)

        def text(column: Column) -> str:
            value = f"{alias}.{dialect.quote(column.name)}" if alias else dialect.quote(column.name)
            if column.type.kind in FLOATS | {Kind.BINARY} or not column.supported:
                # They have no text that every engine gets right, so each equals nothing on the other side.
                return f"CASE WHEN {value} IS NOT NULL THEN '({'old' if in_target else 'new'} value)' END"
            spelled = dialect.cast(value, column.type, TEXT)
            return dialect.digests.trim_fraction(spelled) if is_number and dialect.digests else spelled

        texts = [text(column) for column in (Column(mapped.name, mapped.stored), *(retired if in_target else ()))]
        return dialect.comparable(f"COALESCE({', '.join(texts)}, NULL)", TEXT)
