"""DuckDB's spelling."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from rowferry.model.catalog import Column, Table
from rowferry.model.names import SchemaName, TableName
from rowferry.model.types import FLOATS, ColumnType, Kind
from rowferry.sql.dialect import TargetDialect
from rowferry.sql.digests import Digests
from rowferry.targets.duckdb.digests import DuckdbDigests

TEMPORARY = "temp"
TYPE_NAMES: dict[Kind, str] = {
    **{kind: kind.value.upper() for kind in Kind if kind not in (Kind.DECIMAL, Kind.NUMBER)},
    Kind.REAL: "FLOAT",
    Kind.TEXT: "VARCHAR",
    Kind.BINARY: "BLOB",
    Kind.TIMESTAMPTZ: "TIMESTAMP WITH TIME ZONE",
}


class BareTable(Table):
    """A table that is its columns and no more: it has no index, constraint, comment or trigger."""


class DuckdbDialect(TargetDialect):
    name = "duckdb"
    transactional_ddl = True
    merges = False
    type_names: ClassVar[Mapping[Kind, str]] = TYPE_NAMES

    def __init__(self, database: str) -> None:
        self.database = database

    @property
    def digests(self) -> Digests:
        return DuckdbDigests(self.read_expression)

    def table(self, name: TableName) -> str:
        # Without the database, a schema that is named like the file is ambiguous.
        return super().table(replace(name, database=name.database or self.database))

    def create_schema(self, schema: SchemaName) -> str:
        return f"CREATE SCHEMA IF NOT EXISTS {self._schema(schema)}"

    def drop_schema(self, schema: SchemaName) -> str:
        return f"DROP SCHEMA IF EXISTS {self._schema(schema)} CASCADE"

    def _schema(self, schema: SchemaName) -> str:
        return f"{self.quote(schema.database or self.database)}.{self.quote(schema.name)}"

    def private_stage(self, stage: TableName) -> TableName:
        # A temporary table is neither logged nor compressed, and it spills to disk like any other.
        return TableName(stage.name, "main", TEMPORARY)

    def create_table(self, table: TableName, columns: Sequence[Column]) -> str:
        return _temporary_if(table, super().create_table(table, columns))

    def create_stage_as(self, stage: TableName, select: str) -> str:
        return _temporary_if(stage, super().create_stage_as(stage, select))

    def can_recreate(self, existing: Table, columns: Sequence[Column]) -> bool:
        wanted = [(column.name, self.type_name(column.type)) for column in columns]
        return isinstance(existing, BareTable) and wanted == [(old.name, old.declared) for old in existing.columns]

    def binary(self, value: bytes) -> str:
        return f"unhex('{value.hex()}')"

    def read_expression(self, column: Column) -> str:
        name = self.quote(column.name)
        if column.type.kind is Kind.INTERVAL:
            year, month, day, hour, minute, micros = (
                f"datepart('{unit}', {name})" for unit in ("year", "month", "day", "hour", "minute", "microseconds")
            )
            seconds = f"CAST(({hour} * 60 + {minute}) * 60000000 + {micros} AS DECIMAL(30,0)) * 0.000001"
            return f"'P' || ({year} * 12 + {month}) || 'M' || {day} || 'DT' || ({seconds}) || 'S'"
        spelled = column.type.kind in (Kind.TEXT, Kind.NUMBER, Kind.UUID, Kind.JSON)
        return f"CAST({name} AS {'VARCHAR' if spelled else self.type_name(column.type)})"

    def comparable(self, expression: str, stored: ColumnType) -> str:
        if stored.kind is Kind.TEXT:  # Another tool's column may ignore letter case.
            return f'({expression} COLLATE "binary")'
        # As text: -0 equals 0, and a month equals 30 days.
        return f"CAST({expression} AS VARCHAR)" if stored.kind in FLOATS | {Kind.INTERVAL} else expression

    def update_from(
        self,
        table: TableName,
        updates: Mapping[str, str],
        source: str,
        alias: str,
        condition: str,
        same_key: str | None,
    ) -> list[str]:
        """The rows are deleted and inserted anew.

        UPDATE and MERGE keep a stored value that = takes for the new one, such as 0 for -0 or a month for 30 days.
        They also hold every update in memory, and make the next checkpoint write each touched column again.
        """
        name, values = self.table(table), ", ".join(f"{value} AS {self.quote(c)}" for c, value in updates.items())
        rows = f"SELECT {self.quote(table.name)}.* REPLACE ({values}) FROM {name}, {source} {alias} WHERE {condition}"
        using, match = ("temp.rowferry_updated", same_key) if same_key else (source, condition)
        return [
            f"CREATE OR REPLACE TEMPORARY TABLE rowferry_updated AS {rows}",
            f"DELETE FROM {name} USING {using} {alias} WHERE {match}",
            f"INSERT INTO {name} SELECT * FROM temp.rowferry_updated",
            "DROP TABLE temp.rowferry_updated",
        ]

    def together(self, statements: Sequence[str]) -> Sequence[str]:
        return ["; ".join(statements)]

    def hash_of_rows(self, alias: str) -> str:
        return f"sum(hash({alias}))"

    def widen_column(self, table: TableName, column: Column, wider: ColumnType) -> list[str]:
        return [f"ALTER TABLE {self.table(table)} ALTER COLUMN {self.quote(column.name)} TYPE {self.type_name(wider)}"]


def _temporary_if(table: TableName, create: str) -> str:
    return create.replace("CREATE", "CREATE TEMPORARY", 1) if table.database == TEMPORARY else create
