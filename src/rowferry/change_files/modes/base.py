"""What the statements that take a stage of change events into the target table have in common."""

from dataclasses import replace

from rowferry.change_files.events import COMMITTED, OP, POSITION
from rowferry.change_files.metadata_columns import Meta
from rowferry.change_files.stage import FILE_FACTS, StageLayout
from rowferry.model.catalog import Column
from rowferry.model.names import TableName
from rowferry.model.schema import ColumnMapping
from rowferry.model.types import EXACT_NUMBERS, Kind
from rowferry.ports import Target
from rowferry.sql.dialect import Value
from rowferry.sql.merge import insert
from rowferry.sql.metadata_columns import in_type_of, literals
from rowferry.sql.stage import StagedRows


def last_sequence_number(target: Target, layout: StageLayout) -> int | None:
    """Gives the table's highest sequence number, or None unless another tool made that column one of numbers.

    Users' SQL takes the highest for a key's current row, and any above a remembered one for new rows. A log position
    is too long for a number, so events are counted on from there.
    """
    column, dialect = layout.metadata_column(Meta.SEQUENCE), layout.dialect
    if not column or column.type.kind not in EXACT_NUMBERS:
        return None
    [(highest,)] = target.query(f"SELECT MAX({dialect.quote(column.name)}) FROM {dialect.table(layout.schema.table)}")
    return int(highest or 0)


class EventStatements:
    """Builds SQL in which `s` is a staged event, with the stage's own columns, and `t` is a row of the target."""

    def __init__(self, layout: StageLayout, staged: StagedRows, source: TableName, last_number: int | None) -> None:
        self.layout, self.source, self.last_number = layout, source, last_number
        self.dialect, self.schema, self.load_info = staged.dialect, staged.schema, staged.load_info
        own = [ColumnMapping("", column, self.dialect.staged_type(column)) for column in layout.own.values()]
        self.rows = replace(staged, schema=replace(self.schema, columns=(*self.schema.columns, *own)))
        self.s, self.t = staged.aliases

    def new(self, role: str) -> str:
        """Refers to one of the stage's own columns."""
        return f"{self.s}.{self.dialect.quote(self.layout.own[role].name)}"

    def old(self, name: str) -> str:
        return f"{self.t}.{self.dialect.quote(name)}"

    def metadata_name(self, role: str) -> str:
        return self.schema.metadata_columns[role].name

    def log(self, position: str) -> str:
        return f"SUBSTRING({position}, 1, {self.layout.event_schema.width})"

    def literal(self, column: Column, value: Value) -> str:
        return self.dialect.literal(in_type_of(column, value))

    def is_flagged(self, value: str, flag: Column) -> str:
        return f"({value} IS NOT NULL AND {value} = {self.literal(flag, True)})"

    def sequenced(self, events: str) -> str:
        """Numbers the `events` in the log's order, if the table keeps such a number."""
        if self.last_number is None:
            return events
        number = f"ROW_NUMBER() OVER (ORDER BY {self.dialect.quote(self.layout.own[POSITION].name)})"
        return f"SELECT e.*, {self.dialect.literal(self.last_number)} + {number} AS rowferry_sequence FROM ({events}) e"

    def values(self) -> dict[str, str]:
        return {mapped.name: self.rows.column(mapped, self.s) for mapped in self.schema.columns}

    def event_metadata(self) -> dict[str, str]:
        """Gives the metadata that comes from a row's last event. A text is NULL in a column of another type."""
        layout, metadata = self.layout, {}
        texts = {Meta.CHANGE_TYPE: self.new(OP), Meta.SEQUENCE: self.log(self.new(POSITION))}
        texts |= {meta: self.new(meta.name) for meta in FILE_FACTS if meta.name in layout.own}
        for meta, text in texts.items():
            if column := layout.metadata_column(meta):
                metadata[column.name] = text if column.type.kind is Kind.TEXT else "NULL"
        if self.last_number is not None and (column := layout.metadata_column(Meta.SEQUENCE)):
            metadata[column.name] = f"{self.s}.rowferry_sequence"
        if column := layout.metadata_column(Meta.COMMITTED):
            metadata[column.name] = time = self.new(COMMITTED)
            if column.type.kind is not Kind.TEXT:
                staged_type = self.dialect.staged_type(layout.own[COMMITTED])
                metadata[column.name] = self.dialect.cast(time, staged_type, column.type)
        return metadata

    def load_metadata(self) -> dict[str, str]:
        """Gives the metadata that is the same for all rows of a load."""
        time = self.load_info.time
        values: dict[Meta, Value] = {
            Meta.BATCH: self.load_info.audit_id,
            Meta.LOADED: time,
            Meta.HOUR: time.replace(minute=0, second=0, microsecond=0),
            Meta.DATABASE: self.source.database or None,
            Meta.SCHEMA: self.source.schema or None,
            Meta.TABLE: self.source.name,
        }
        metadata = literals(self.load_info.on_update(self.schema), self.dialect)
        for meta, value in values.items():
            if column := self.layout.metadata_column(meta):
                is_count = meta in (Meta.LOADED, Meta.HOUR) and column.type.kind in EXACT_NUMBERS
                metadata[column.name] = "NULL" if is_count else self.literal(column, value)
        return metadata

    def insert_rows(self, values: dict[str, str], query: str, where: str = "TRUE") -> str:
        select = f"SELECT {', '.join(values.values())} FROM ({query}) {self.s} WHERE {where}"
        return insert(self.schema.table, list(values), select, self.dialect)
