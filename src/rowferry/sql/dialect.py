"""How an engine spells things. The defaults are standard SQL, and an adapter's dialect states only its differences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import ClassVar, TypeAlias

from rowferry.model.catalog import Column, Selection, Table
from rowferry.model.errors import TableError
from rowferry.model.names import SchemaName, TableName
from rowferry.model.reading import RowVersion
from rowferry.model.types import INTEGER_DIGITS, MAX_PRECISION, ColumnType, Extent, Kind
from rowferry.sql.digests import Digests
from rowferry.sql.logged_types import logged_type

Value: TypeAlias = bool | int | float | Decimal | str | bytes | date | datetime | time | None
_NUMBERS_PER_LOOKUP, _KEYS_PER_LOOKUP = 1000, 200


class Dialect:
    """What reading needs. A dialect holds no connection, and can be pickled."""

    name: ClassVar[str]  # sqlglot's, if it knows the engine; else users' SQL is read as standard SQL
    tables_per_query: ClassVar[int] = 100  # how many tables one UNION ALL may count or probe
    is_untyped: ClassVar[bool] = False  # a column can hold any value, and can be selected with the type BINARY

    @property
    def digests(self) -> Digests | None:
        """The engine's SQL for checksums, or None if it cannot hash at all."""
        return None

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def table(self, name: TableName) -> str:
        return ".".join(map(self.quote, name.parts))

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def binary(self, value: bytes) -> str:
        return f"X'{value.hex()}'"

    def literal(self, value: Value) -> str:
        """Spells `value` in its own type. An aware datetime is an instant, whatever the session's time zone."""
        match value:
            case None:
                return "NULL"
            case bool():
                return "TRUE" if value else "FALSE"
            case int() | float() | Decimal():
                digits = format(Decimal(str(value)), "f")
                return f"({digits})" if digits.startswith("-") else digits
            case str():
                return self.text(value)
            case bytes():
                return self.binary(value)
            case datetime() if value.tzinfo:
                return f"CAST('{value.astimezone(UTC).isoformat(' ')}' AS TIMESTAMP WITH TIME ZONE)"
            case datetime():
                return f"CAST('{value.isoformat(' ')}' AS TIMESTAMP)"
            case date():
                return f"CAST('{value.isoformat()}' AS DATE)"
            case time():
                return f"CAST('{value.isoformat()}' AS TIME)"

    def at_least(self, column: Column, bound: Value) -> str:
        """A condition that holds for every row whose `column` was read as `bound` or later. It may hold for more."""
        return f"{self.quote(column.name)} >= {self.literal(bound)}"

    def equals(self, column: Column, value: Value) -> str:
        """A condition that holds for every row whose `column` was read as `value`. It may hold for more."""
        name = self.quote(column.name)
        if value is None:
            return f"{name} IS NULL"
        if isinstance(value, datetime) and value < datetime.max.replace(microsecond=0, tzinfo=value.tzinfo):
            # The engine may keep finer time than was read.
            return f"({self.at_least(column, value)}) AND {name} <= {self.literal(value + timedelta(milliseconds=4))}"
        return f"{name} = {self.literal(value)}"

    def among_keys(self, key: Sequence[Column], values: Sequence[Sequence[Value]]) -> Iterator[str]:
        """Conditions that together hold for every row with one of the keys. `values` has a list for each column."""
        is_number = len(key) == 1 and key[0].type.kind in INTEGER_DIGITS
        size = _NUMBERS_PER_LOOKUP if is_number else _KEYS_PER_LOOKUP
        for start in range(0, len(values[0]), size):
            part = [column[start : start + size] for column in values]
            if is_number:
                yield f"{self.quote(key[0].name)} IN ({', '.join(map(str, part[0]))})"
            else:
                keys = (" AND ".join(map(self.equals, key, row)) for row in zip(*part, strict=True))
                yield "(" + " OR ".join(f"({condition})" for condition in keys) + ")"

    def as_bound(self, column: Column, expression: str) -> str:
        """What to select so that `query` gives a value of `column` that can begin a range, or else NULL."""
        return expression

    def bound(self, column: Column, value: Value) -> str:
        """Spells a value of `column` so that comparing with it follows ORDER BY, and can use an index."""
        return self.literal(value)

    def written_since(self, table: Table, last: RowVersion, current: RowVersion) -> str | None:
        """A condition that holds for every row written since `last`. It may hold for more. None if there is none."""
        return None

    def logged_type(self, column: Column) -> str:
        """The type in which to read a column from change files with no schema. See `rowferry.sql.logged_types`."""
        return logged_type(column)

    def add_row_versions(self, table: Table) -> str | None:
        """A statement that would give this login row versions for a plain table that has none."""
        return None

    def add_hashing(self) -> str | None:
        """A statement that would give an engine with no `digests` the functions for them."""
        return None

    def add_cursor(self, table: Table, name: str) -> str | None:
        """A statement that adds a column which the engine moves whenever a row is written."""
        return None

    def count(self, selection: Selection | None = None) -> str:
        """Spells the aggregate that counts rows. Given their `selection`, it needs no right to any other column."""
        return "COUNT(*)"

    def select_count(self, selection: Selection) -> str:
        return self.select_from(selection, self.count(selection))

    def quotient(self, number: str, divisor: int) -> str:
        """Divides a whole number that is not negative by a power of two, and drops the remainder."""
        return f"({number} - MOD({number}, {divisor})) / {divisor}"

    def first_rows(self, selection: Selection, count: int) -> str:
        """Selects any `count` of the rows, with their columns as they are stored."""
        return f"{self.select_from(selection, self.names(selection))} LIMIT {count}"

    def names(self, selection: Selection) -> str:
        return ", ".join(self.quote(column.name) for column in selection.columns)

    def read_expression(self, column: Column) -> str:
        """What to select so that `column` arrives in the form of its type."""
        return self.quote(column.name)

    def select(self, selection: Selection) -> str:
        return self.select_from(selection, ", ".join(map(self.read_expression, selection.columns)))

    def select_from(self, selection: Selection, expressions: str) -> str:
        return f"SELECT {expressions} FROM {self.rows(selection)}"

    def relation(self, table: Table) -> str:
        return f"({table.query}) {self.quote(table.name.name)}" if table.query else self.table(table.name)

    def rows(self, selection: Selection) -> str:
        table, rows = selection.table, self.relation(selection.table)
        if table.limit:
            whole = Selection(replace(table, limit=None), table.columns)
            rows = f"({self.first_rows(whole, table.limit)}) {self.quote(table.name.name)}"
        return rows + (f" WHERE {selection.where}" if selection.where else "")


class TargetDialect(Dialect):
    """What loading needs besides."""

    max_name_bytes: ClassVar[int] = 255
    transactions: ClassVar[bool] = True  # one transaction can change several tables
    transactional_ddl: ClassVar[bool] = False  # a table created in a transaction is invisible until it commits
    merges: ClassVar[bool] = True  # MERGE takes conditions and is best; else UPDATE, INSERT and DELETE stand in for it
    overwrites: ClassVar[bool] = False  # `overwrite` is one statement, and better than DELETE and INSERT
    measured_kinds: ClassVar[frozenset[Kind]] = frozenset({Kind.NUMBER})  # whose stored type depends on the values
    keeps_json_text: ClassVar[bool] = True  # JSON is read back as the very text that was loaded
    adds_filled_columns: ClassVar[bool] = False  # `add_filled_columns` writes no row
    binds_views: ClassVar[bool] = False  # a column that a view reads cannot be retyped or dropped
    declares_keys: ClassVar[bool] = False  # a primary key costs nothing, constrains nothing, and changes no result
    schema_grant: ClassVar[str] = "CREATE ON DATABASE"  # what lets a login create a schema
    type_names: ClassVar[Mapping[Kind, str]]

    def fold(self, name: str) -> str:
        """The column name that can be queried without quotes."""
        return name.lower()

    def fold_table(self, name: str) -> str:
        """The same for a table or a schema."""
        return self.fold(name)

    def stored_type(self, column: Column, extent: Extent) -> ColumnType:
        """The type of the target column that holds `column`'s values exactly. Raises `TableError` if there is none."""
        if column.type.kind is Kind.NUMBER and Kind.NUMBER in self.measured_kinds:
            if extent.finite and extent.digits + extent.scale <= MAX_PRECISION:
                return ColumnType(Kind.DECIMAL, MAX_PRECISION, extent.scale)
            return ColumnType(Kind.TEXT)
        return ColumnType(column.type.kind, column.type.precision, column.type.scale, native=column.type.native)

    def alters(self, have: Column, column: Column) -> bool:
        """Whether `have`, which another tool declared, would pad, cut or round values that its type seems to hold."""
        return False

    def type_name(self, stored: ColumnType) -> str:
        if stored.kind is Kind.DECIMAL:
            return f"DECIMAL({stored.precision},{stored.scale})"
        return stored.native or self.type_names[stored.kind]

    def staged_type(self, column: Column) -> ColumnType:
        """The type of the stage column that `fill` loads `column` into, before its values are measured."""
        if column.type.kind in self.measured_kinds:
            return ColumnType(Kind.TEXT)
        return self.stored_type(column, Extent())

    def cast(self, expression: str, have: ColumnType, want: ColumnType) -> str:
        """Convert a staged or stored value to a type that holds it."""
        return expression if have == want else f"CAST({expression} AS {self.type_name(want)})"

    def comparable(self, expression: str, stored: ColumnType) -> str:
        """An expression that is equal for two values only if they are the same, and that can be grouped by."""
        return expression

    def differs(self, left: str, right: str) -> str:
        return f"{left} IS DISTINCT FROM {right}"

    def same_or_both_null(self, left: str, right: str, stored: ColumnType) -> str:
        """A join condition on two `comparable` values of that type, in a form that the engine can still hash."""
        return f"{left} IS NOT DISTINCT FROM {right}"

    def assignments(self, updates: Mapping[str, str]) -> str:
        return ", ".join(f"{self.quote(name)} = {value}" for name, value in updates.items())

    def update_from(
        self,
        table: TableName,
        updates: Mapping[str, str],
        source: str,
        alias: str,
        condition: str,
        same_key: str | None,
    ) -> list[str]:
        """Update the rows that `condition` joins to a row of `source`. Used only without `merges`.

        Where there is one, `same_key` would join each of those rows to its own copy under that `alias`.
        """
        return [f"UPDATE {self.table(table)} SET {self.assignments(updates)} FROM {source} {alias} WHERE {condition}"]

    def hash_of_rows(self, alias: str) -> str | None:
        """An aggregate that changes with any value of the table `alias`. None where such a scan would be billed."""
        return None

    def together(self, statements: Sequence[str]) -> Sequence[str]:
        """Joins statements of one transaction into as few round trips as the driver takes."""
        return statements

    def create_schema(self, schema: SchemaName) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self.table(TableName(schema.name, schema.database))}"

    def drop_schema(self, schema: SchemaName) -> str:
        """Drops a schema with all that it holds."""
        return f"DROP SCHEMA IF EXISTS {self.table(TableName(schema.name, schema.database))} CASCADE"

    def create_table(self, table: TableName, columns: Sequence[Column]) -> str:
        """Creates a table whose `columns` have stored types."""
        return f"CREATE TABLE {self.table(table)} ({self.column_definitions(columns)})"

    def index_rows(self, table: TableName, column: str, condition: str) -> list[str]:
        """Makes the few rows that meet `condition` quick to find, where the engine would read all."""
        return []

    def private_stage(self, stage: TableName) -> TableName:
        """Where to put a stage that only this connection will use, if there is a cheaper place."""
        return stage

    def create_stage(self, stage: TableName, columns: Sequence[Column]) -> str:
        """Creates a stage for `columns`, which have the types of the batches that `fill` will get."""
        return self.create_table(stage, self.staged_columns(columns))

    def staged_columns(self, columns: Sequence[Column]) -> list[Column]:
        return [Column(column.name, self.staged_type(column)) for column in columns]

    def column_definitions(self, columns: Sequence[Column]) -> str:
        return ", ".join(f"{self.quote(column.name)} {self.type_name(column.type)}" for column in columns)

    def after_fill(self, stage: TableName, key: Sequence[str]) -> list[str]:
        """Statements that make a large stage quick to join on `key`, which is empty if it will not be joined."""
        return []

    def index_key(self, table: TableName, key: Sequence[Column]) -> list[str]:
        """Statements that make merges by `key` into a table quick."""
        return []

    def create_stage_as(self, stage: TableName, select: str) -> str:
        """A stage that holds the result of a query, in the types that the query gives."""
        return f"CREATE TABLE {self.table(stage)} AS {select}"

    def create_view(self, view: TableName, select: str) -> str:
        return f"CREATE OR REPLACE VIEW {self.table(view)} AS {select}"

    def replace_view(self, view: TableName, select: str) -> str:
        """Keeps its grants. An engine may refuse to give it other columns."""
        return self.create_view(view, select)

    def drop_view(self, view: TableName) -> str:
        return f"DROP VIEW IF EXISTS {self.table(view)}"

    def comment(self, table: TableName, column: str, text: str) -> str:
        """Sets the comment of a column, or with none, of the table. Empty `text` clears it."""
        subject = f"COLUMN {self.table(table)}.{self.quote(column)}" if column else f"TABLE {self.table(table)}"
        return f"COMMENT ON {subject} IS {self.text(text)}"

    def drop_table(self, table: TableName) -> str:
        return f"DROP TABLE IF EXISTS {self.table(table)}"

    def rename_table(self, table: TableName, name: str) -> str:
        """Renames a table within its schema. Used only with `transactional_ddl`."""
        return f"ALTER TABLE {self.table(table)} RENAME TO {self.quote(name)}"

    def can_recreate(self, existing: Table, columns: Sequence[Column]) -> bool:
        """Whether nobody could tell if `existing` were dropped and created with `columns`, in one transaction."""
        return False

    def add_column(self, table: TableName, column: Column) -> list[str]:
        return [f"ALTER TABLE {self.table(table)} ADD COLUMN {self.column_definitions([column])}"]

    def add_filled_columns(self, table: TableName, values: Mapping[Column, Value]) -> list[str]:
        """Adds columns that have these values in every row, and no default. Used only with `adds_filled_columns`."""
        added = (f"ADD COLUMN {self.column_definitions([c])} DEFAULT {self.literal(v)}" for c, v in values.items())
        undone = (f"ALTER COLUMN {self.quote(column.name)} DROP DEFAULT" for column in values)
        return [f"ALTER TABLE {self.table(table)} {', '.join(actions)}" for actions in (added, undone)]

    def without_waiting(self, ddl: str) -> str:
        """Has `ddl` fail soon if its table is in use, where waiting would hold up other readers."""
        return ddl

    def rename_column(self, table: TableName, old: str, new: str) -> list[str]:
        return [f"ALTER TABLE {self.table(table)} RENAME COLUMN {self.quote(old)} TO {self.quote(new)}"]

    def drop_column(self, table: TableName, name: str) -> list[str]:
        return [f"ALTER TABLE {self.table(table)} DROP COLUMN {self.quote(name)}"]

    def widen_column(self, table: TableName, column: Column, wider: ColumnType) -> list[str] | None:
        """Statements that widen `column` in place; None where the engine cannot, and the column must be copied."""
        return None

    def overwrite(self, table: TableName, columns: Sequence[str], select: str) -> str:
        """Replace all rows at once, keeping the table's grants. Used only with `overwrites`."""
        raise TableError(f"{self.name} cannot replace a table's rows in one statement.")
