"""Spells SQL and types for PostgreSQL."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from rowferry.drivers.postgresql.digests import PostgresDigests
from rowferry.model.catalog import Column, Table
from rowferry.model.names import TableName
from rowferry.model.reading import RowVersion
from rowferry.model.types import FLOATS, INTEGER_DIGITS, ColumnType, Extent, Kind
from rowferry.sql.dialect import TargetDialect, Value
from rowferry.sql.logged_types import GEOMETRY, declared_size

_STRINGS = ("text", "character varying", "character", "bpchar", "name")
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# A B-tree entry holds about 2,700 bytes, and a character takes up to four.
_INDEXED_CHARACTERS = 600
_KEYS_PER_ARRAY = 100_000
# A row's xmin has 32 bits, and age() is right for half of them. This leaves half of that for the run itself.
_OLDEST_BOUND = 1 << 30


class PostgresDialect(TargetDialect):
    name = "postgres"
    max_name_bytes = 63
    transactional_ddl = True
    adds_filled_columns = True
    binds_views = True
    measured_kinds: ClassVar[frozenset[Kind]] = frozenset()
    type_names: ClassVar[Mapping[Kind, str]] = {
        **{kind: kind.value for kind in Kind},
        Kind.NUMBER: "numeric",
        Kind.DOUBLE: "double precision",
        Kind.BINARY: "bytea",
    }

    @property
    def digests(self) -> PostgresDigests:
        return PostgresDigests(self.read_expression)

    def binary(self, value: bytes) -> str:
        return f"CAST('\\x{value.hex()}' AS bytea)"

    def fold(self, name: str) -> str:
        lower = name.lower()
        return f"{lower}_" if lower in _SYSTEM_COLUMNS else lower

    def fold_table(self, name: str) -> str:
        return name.lower()

    def logged_type(self, column: Column) -> str:
        if column.declared.endswith("[]"):
            return ""
        base = column.declared.partition("(")[0].rpartition(".")[2]
        if base in ("bit", "bit varying"):
            return f"bits({declared_size(column, 1)})" if base == "bit" else "bits"
        if base in ("point", "geometry", "geography"):
            return GEOMETRY
        if column.type.kind in (Kind.TIME, Kind.TIMESTAMP):  # With no stated precision, they keep microseconds.
            column = replace(column, declared=f"{base}({column.type.fraction})")
        return "decimal(19,2)" if base == "money" else super().logged_type(column)

    def at_least(self, column: Column, bound: Value) -> str:
        reached = super().at_least(column, bound)
        if not isinstance(bound, str):
            return reached
        # The watermark was the highest by code point, which is not the order of most collations.
        return f'{reached} OR CAST({self.quote(column.name)} AS text) COLLATE "C" >= {self.text(bound)}'

    def written_since(self, table: Table, last: RowVersion, current: RowVersion) -> str | None:
        """Compares ages without their sign: a frozen row keeps its xmin, which can have come to lie in the future."""
        is_rewritten = any(current.parts.get(part, file) != file for part, file in last.parts.items())
        if is_rewritten or current.bound - last.bound > _OLDEST_BOUND:
            return None
        written = f"CAST(age(xmin) AS oid) <= (SELECT CAST(age(CAST('{last.bound % (1 << 32)}' AS xid)) AS oid))"
        # A partition that was attached brings rows of any age.
        attached = ", ".join(str(int(part)) for part in current.parts if part not in last.parts)
        return f"({written} OR tableoid IN ({attached}))" if attached else written

    def among_keys(self, key: Sequence[Column], values: Sequence[Sequence[Value]]) -> Iterator[str]:
        """One array is parsed far quicker than a list."""
        if len(key) > 1 or key[0].type.kind not in (*INTEGER_DIGITS, Kind.UUID):
            yield from super().among_keys(key, values)
            return
        for start in range(0, len(values[0]), _KEYS_PER_ARRAY):
            items = ",".join(map(str, values[0][start : start + _KEYS_PER_ARRAY]))
            yield f"{self.quote(key[0].name)} = ANY({self.text(f'{{{items}}}')})"

    def index_rows(self, table: TableName, column: str, condition: str) -> list[str]:
        name = self.quote(f"{table.name[:40]}_rowferry_rows")
        return [f"CREATE INDEX IF NOT EXISTS {name} ON {self.table(table)} ({column}) WHERE {condition}"]

    def quotient(self, number: str, divisor: int) -> str:
        return f"CAST({number} AS bigint) / {divisor}"

    def value_expression(self, column: Column) -> str:
        """Selects the column in the PostgreSQL type of its kind. Text is left to the type's own output function."""
        name, kind = self.quote(column.name), column.type.kind
        if kind is Kind.JSON and column.declared.endswith("[]"):
            # JSON has no place for bounds that do not start at 1, so such an array goes as its own literal.
            plain = rf"array_dims({name}) IS NULL OR array_dims({name}) ~ '^(\[1:\d+\])+$'"
            return f"CASE WHEN {plain} THEN to_json({name}) ELSE to_json(CAST({name} AS text)) END"
        if column.declared in ("money", "oid") or (column.declared == "boolean" and kind is Kind.TEXT):
            number = f"CAST({name} AS numeric)" if column.declared == "money" else name
            return f"CAST({number} AS {self.type_names[kind]})"
        return name

    def read_expression(self, column: Column) -> str:
        value = self.value_expression(column)
        if column.type.kind is Kind.BINARY:
            return f"encode({value}, 'hex')"
        if column.type.kind is Kind.INTERVAL:
            year, month, day, hour, minute, second = (
                f"extract({unit} FROM {value})" for unit in ("year", "month", "day", "hour", "minute", "second")
            )
            seconds = f"CAST(CAST({hour} AS numeric) * 3600 + {minute} * 60 + {second} AS numeric(30,6))"
            return (
                f"'P' || CAST({year} * 12 + {month} AS bigint) || 'M' || CAST({day} AS int) || 'DT' || {seconds} || 'S'"
            )
        return value

    def export_expression(self, column: Column) -> str:
        """Selects the column in the very type of the stage's, since binary COPY converts nothing."""
        value = self.value_expression(column)
        if column.type.native:
            return f"CAST({value} AS {column.type.native})"
        if column.type.kind is Kind.TEXT and column.declared.partition("(")[0] not in _STRINGS:
            return f"CASE WHEN num_nulls({value}) = 0 THEN format('%s', {value}) END"
        return value

    def stored_type(self, column: Column, extent: Extent) -> ColumnType:
        return as_stored(super().stored_type(column, extent))

    def type_name(self, stored: ColumnType) -> str:
        # Only another tool's column has a length. If it is a char(n), varchar is compared without padding; text is not.
        return "varchar" if stored.kind is Kind.TEXT and stored.length else super().type_name(stored)

    def alters(self, have: Column, column: Column) -> bool:
        if have.declared.startswith("character("):
            return not re.match(r"n?char(acter)?\(", column.declared, re.IGNORECASE)
        return have.declared != column.declared and bool(re.match(r"name$|interval.|numeric\(\d+,-", have.declared))

    def comparable(self, expression: str, stored: ColumnType) -> str:
        # As text: -0 equals 0, a month equals 30 days, and json or point have no equality at all.
        if stored.native or stored.kind in FLOATS | {Kind.JSON, Kind.INTERVAL}:
            return f"CAST({expression} AS text)"
        # Another tool's column may be a varchar, whose arrays cannot be compared with those of text.
        return f"CAST({expression} AS text)" if stored.kind is Kind.TEXT and not stored.length else expression

    def same_or_both_null(self, left: str, right: str, stored: ColumnType) -> str:
        # IS NOT DISTINCT FROM forces a nested loop. Arrays can be hashed, and they take NULLs as equal.
        if stored.kind is Kind.TEXT and stored.length:  # It may be a char(n), whose arrays equal no varchar's.
            return f"(COALESCE({left}, '') = COALESCE({right}, '') AND ({left} IS NULL) = ({right} IS NULL))"
        return f"ARRAY[{left}] = ARRAY[{right}]"

    def create_stage(self, stage: TableName, columns: Sequence[Column]) -> str:
        definitions = self.column_definitions(self.staged_columns(columns))
        return f"CREATE UNLOGGED TABLE {self.table(stage)} ({definitions}) WITH (autovacuum_enabled = false)"

    def create_stage_as(self, stage: TableName, select: str) -> str:
        return f"CREATE UNLOGGED TABLE {self.table(stage)} AS {select}"

    def after_fill(self, stage: TableName, key: Sequence[str]) -> list[str]:
        return [f"ANALYZE {self.table(stage)} ({', '.join(map(self.quote, key))})"] if key else []

    def index_key(self, table: TableName, key: Sequence[Column]) -> list[str]:
        unbounded = (Kind.TEXT, Kind.BINARY, Kind.JSON, Kind.NUMBER)
        width = sum(c.type.length or _INDEXED_CHARACTERS + 1 for c in key if c.type.kind in unbounded)
        if width > _INDEXED_CHARACTERS:
            return []
        names = [column.name for column in key]
        has_one = (
            "SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid "
            f"WHERE indrelid = CAST({self.text(self.table(table))} AS regclass) AND indisvalid AND indpred IS NULL "
            f"AND attnum = ANY (indkey[:{len(names) - 1}]) AND attname IN ({', '.join(map(self.text, names))}) "
            f"GROUP BY indexrelid HAVING count(*) = {len(names)}"
        )
        create = f"CREATE INDEX ON {self.table(table)} ({', '.join(map(self.quote, names))})"
        create = f"IF NOT EXISTS ({has_one}) THEN {create}; END IF"
        # A login that may write to the table, but does not own it, merges without one.
        block = f"BEGIN {create}; EXCEPTION WHEN insufficient_privilege THEN NULL; END"
        return [f"DO {self.text(block)}", *self.after_fill(table, names)]

    def together(self, statements: Sequence[str]) -> Sequence[str]:
        return ["; ".join(statements)]

    def hash_of_rows(self, alias: str) -> str:
        return f"sum(hashtextextended(CAST({alias} AS text), 0))"

    def without_waiting(self, ddl: str) -> str:
        # Statements sent together are one transaction, which the setting does not outlast.
        return f"SET LOCAL lock_timeout = '1s'; {ddl}"

    def widen_column(self, table: TableName, column: Column, wider: ColumnType) -> list[str]:
        name = self.quote(column.name)
        using = self.cast(name, column.type, wider)
        return [f"ALTER TABLE {self.table(table)} ALTER COLUMN {name} TYPE {self.type_name(wider)} USING {using}"]


def as_stored(column_type: ColumnType) -> ColumnType:
    """Returns the type as a target holds it. A native type is opaque, except that jsonb takes any JSON."""
    if not column_type.native:
        return column_type
    return replace(column_type, kind=Kind.JSON if column_type.native == "jsonb" else Kind.TEXT)
