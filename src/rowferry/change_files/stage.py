"""What goes into the stage: the table's columns, and after them what the statements need to know of each row."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.backlog import TableFile
from rowferry.change_files.collapse import IMAGE, given_name
from rowferry.change_files.event_schema import EventSchema
from rowferry.change_files.events import COMMITTED, FILE, KEY, OP, POSITION, gap_name, value_name, with_columns
from rowferry.change_files.files import listing
from rowferry.change_files.metadata_columns import UNAVAILABLE_COLUMN, Meta
from rowferry.change_files.positions import is_placed
from rowferry.config.changes import Transformation
from rowferry.formats.columns import Typed, as_text
from rowferry.formats.fields import joined
from rowferry.model.batches import BATCH_BYTES, arrow_type
from rowferry.model.catalog import Column
from rowferry.model.events import SNAPSHOT
from rowferry.model.names import written
from rowferry.model.schema import TargetSchema
from rowferry.model.types import BIGINT, BOOLEAN, EXACT_NUMBERS, MOMENTS, TEXT, TIMESTAMPTZ, ColumnType, Kind
from rowferry.sql.dialect import TargetDialect

ADOPTED, RUN, UNAVAILABLE = "adopted", "run", "unavailable"
FILE_FACTS = (Meta.FILE_NAME, Meta.FILE_PATH, Meta.VERSION)


@dataclass(frozen=True)
class StageLayout:
    """The columns of a stage of events, and how events fill them. `folders` is the setting of that name."""

    dialect: TargetDialect
    schema: TargetSchema
    event_schema: EventSchema
    transformation: Transformation
    matillion: bool
    files: Sequence[TableFile]
    folders: str

    def metadata_column(self, meta: Meta) -> Column | None:
        return self.schema.metadata_columns.get(meta.role(self.matillion))

    @cached_property
    def adopts(self) -> bool:
        return any(file.adopted for file in self.files) and self.transformation is not Transformation.CHANGE_LOG

    @cached_property
    def own(self) -> dict[str, Column]:
        """Gives the stage's columns that the target lacks, by their names in an events table."""
        types = {OP: TEXT, POSITION: TEXT}
        if self.transformation is Transformation.CHANGE_LOG:
            types[RUN] = BIGINT
            if UNAVAILABLE_COLUMN in self.schema.metadata_columns:
                types[UNAVAILABLE] = TEXT
        else:
            types[KEY if self.transformation is Transformation.COPY else IMAGE] = TEXT
            types |= {given_name(name): TEXT for name in self.event_schema.tracked}
        if self.adopts:
            types[ADOPTED] = BOOLEAN
        if committed := self.metadata_column(Meta.COMMITTED):
            kind = committed.type.kind
            otherwise = BIGINT if kind in EXACT_NUMBERS else TEXT
            types[COMMITTED] = ColumnType(kind) if kind in MOMENTS else otherwise
        types |= {meta.name: TEXT for meta in FILE_FACTS if self.metadata_column(meta)}
        prefix = "rowferry_"
        while any(mapped.name.casefold().startswith(prefix) for mapped in self.schema.columns):
            prefix += "_"
        names = (self.dialect.fold(f"{prefix}{number}_{name.partition(':')[0]}") for number, name in enumerate(types))
        return {role: Column(name, type_) for name, (role, type_) in zip(names, types.items(), strict=True)}

    @property
    def columns(self) -> list[Column]:
        return [*self.schema.stage_columns, *self.own.values()]

    def batches(self, tables: Iterable[pa.Table]) -> Generator[pa.RecordBatch, None, None]:
        for table in tables:
            rows = max(1, len(table) * BATCH_BYTES // max(table.nbytes, 1))
            for start in range(0, len(table), rows):
                batch = table.slice(start, rows)
                arrays = [batch[value_name(mapped.source)].combine_chunks() for mapped in self.schema.columns]
                arrays += [self._own_values(role, batch) for role in self.own]
                yield pa.record_batch(arrays, [column.name for column in self.columns])

    def _own_values(self, role: str, batch: pa.Table) -> pa.Array:
        if role == COMMITTED:
            instants, type_ = batch[role].combine_chunks(), self.own[role].type
            if type_ == BIGINT:
                return pc.divide(instants.view(pa.int64()), 1000)
            if type_.kind is Kind.TEXT:
                return as_text(Typed(TIMESTAMPTZ, instants))
            return instants.cast(arrow_type(type_))
        if role in self._file_facts:
            facts = self._file_facts[role].take(pc.index_in(batch[FILE].combine_chunks(), self._file_facts[FILE]))
            return facts.fill_null(False) if role == ADOPTED else facts
        return batch[role].combine_chunks()

    @cached_property
    def _file_facts(self) -> dict[str, pa.Array]:
        """Gives the values that are the same for all of a file's events, with a row for each file."""
        files = [table_file.read.file for table_file in self.files]
        versions = [listing.folder_names(file, self.folders).get("version") for file in files]
        return {
            FILE: pa.array([table_file.read.number for table_file in self.files], pa.int32()),
            ADOPTED: pa.array([table_file.adopted for table_file in self.files]),
            Meta.FILE_NAME.name: pa.array([file.url.rpartition("/")[2] for file in files]),
            Meta.FILE_PATH.name: pa.array([file.url for file in files]),
            Meta.VERSION.name: pa.array(versions, pa.string()),
        }


def log_rows(tables: Iterable[pa.Table], event_schema: EventSchema, *, has_key: bool) -> Iterator[pa.Table]:
    """Numbers the events of a change log by their `RUN`: equal events are distinct only within one run.

    With a key and a position, equal events are always one event, so each has a run to itself. Otherwise a run is an
    unbroken stretch of a file at one log position, since a snapshot or a bulk insert can hold equal rows.
    """
    runs, last = 0, ""
    for table in filter(len, tables):
        places = table[POSITION].combine_chunks()
        logs = pc.utf8_slice_codeunits(places, 0, event_schema.width)
        stretch = joined(logs, table[FILE].combine_chunks().cast(pa.string()))
        starts = pc.not_equal(stretch, pa.concat_arrays([pa.array([last]), stretch[:-1]]))
        if has_key:
            starts = pc.or_(starts, pc.or_(is_placed(logs), pc.equal(table[OP].combine_chunks(), SNAPSHOT)))
        numbers = pc.cumulative_sum(starts.cast(pa.int64()), start=runs)
        runs, last = numbers[-1].as_py(), stretch[-1].as_py()
        names = [pc.if_else(table[gap_name(name)], f",{written(name)}", "") for name in event_schema.tracked]
        listed = pc.utf8_slice_codeunits(joined(pa.repeat("", len(table)), *names), 1)
        yield with_columns(table, {RUN: numbers, UNAVAILABLE: pc.if_else(pc.equal(listed, ""), None, listed)})
