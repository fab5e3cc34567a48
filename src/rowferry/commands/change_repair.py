"""The repair of a table that `changes` keeps. It is an upsert that also gives each mended row a place in the log.

That place follows every event that was applied, and precedes every event at a later log position. So a late or repeated
file cannot undo the repair, and files still to come apply as usual. Rows that were right keep their places.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from rowferry.change_files.files.ledger import Ledger
from rowferry.change_files.keys import key_texts
from rowferry.change_files.metadata_columns import IMAGE_COLUMN, POSITION_COLUMN, Meta, position_column_for
from rowferry.change_files.positions import after_all
from rowferry.change_files.signature import TableSignature
from rowferry.change_files.source_tables import SourceCatalog, SourceTable, require_decoded
from rowferry.formats.columns import Typed
from rowferry.load.fill import fill
from rowferry.load.job import Extracted, Method, Steps
from rowferry.load.modes.keyed import END, Actions
from rowferry.load.modes.upsert import Upsert
from rowferry.load.stages import Stage
from rowferry.metadata import RunContext, Session
from rowferry.model.catalog import Column, Selection, Table
from rowferry.model.errors import TableError
from rowferry.model.events import DELETE, SNAPSHOT
from rowferry.model.names import TableName
from rowferry.model.plan import LoadPlan
from rowferry.model.reports import AuditEntry
from rowferry.model.spec import AuditLevel
from rowferry.model.state import Checkpoint, RecordedSchema, TableState
from rowferry.model.types import MOMENTS, TEXT, Kind
from rowferry.planning.methods import read_differences
from rowferry.planning.plan import as_found
from rowferry.sql.deletes import NO_ROWS
from rowferry.sql.dialect import Dialect
from rowferry.sql.keyed import MergeBuilder
from rowferry.sql.merge import Merge, merge_statements
from rowferry.sql.metadata_columns import in_type_of
from rowferry.sql.stage import StagedRows
from rowferry.sync.job import TableJob
from rowferry.sync.methods import METHODS
from rowferry.sync.sources import OpenSource
from rowferry.workers.pool import Worker

_ROW_KEY = "row_key"


class ChangeRepair(TableJob):
    """Mends one table. `plan` is its comparison's, and `stored` the state that `changes` left."""

    def __init__(self, plan: LoadPlan, stored: TableState, reader: Dialect, session: Session, run: RunContext) -> None:
        plan = replace(plan, spec=replace(plan.spec, audit_level=AuditLevel.CHECKSUM), is_repair=True)
        super().__init__(read_differences(plan, reader, session.dialect), run)
        self.stored, self.ledger = stored, Ledger.open(session)
        self.position = _next_position(plan, stored, self.ledger, session)

    def steps(self, *, is_retry: bool, was_refused: bool = False) -> Steps:
        plan, dialect = replace(self.plan, request=self.request), self.run.dialect
        name = dialect.private_stage(self.run.tables.stage(dialect.fold_table(self.load_id)))
        stage = Stage(self, name, plan.schema.stage_columns, is_retry=is_retry)
        return Steps(stage, _Read(METHODS[plan.method](plan, self._load_info), plan, self.stored), _Mend(self))

    def copy_hash(self, worker: Worker, entry: AuditEntry) -> None:
        return None


def require_repairable(plan: LoadPlan, stored: TableState, source: OpenSource) -> None:
    """Refuses a repair from another database, or one that would write values in another form than the events do."""
    signature, earlier = TableSignature.of(stored), SourceTable.of(stored)
    assert signature
    table = SourceCatalog(source.url, source.catalog, source.connection.dialect).table(signature.source, None)
    assert table
    if earlier and earlier.address != table.address and not (table.id and table.id == earlier.id):
        raise TableError(
            f"its types were read from {earlier.address}, and {table.address} may be another database.",
            "Correct --source. If the database has moved, first apply a new file with `rowferry changes --source`.",
        )
    held = [column.source for column in stored.schema.columns if column.active]
    require_decoded(
        table, stored.schema, set(stored.stream.get("guessed", held)).difference(earlier.types if earlier else ())
    )
    written = {mapped.source for mapped in plan.schema.columns}
    needed = [name for name in held if name in table.types or name in signature.key]
    if unlike := [name for name in needed if name not in written]:
        raise TableError(
            f"the events and the source give {', '.join(unlike)} in different forms, so no row can be mended.",
            "Have the connector take a snapshot of the table, or leave those columns out with exclude_columns.",
        )


def _next_position(plan: LoadPlan, stored: TableState, ledger: Ledger, session: Session) -> str:
    """A row can lie above every file's events: an earlier repair, or a snapshot, may have moved it there."""
    signature, dialect, table = TableSignature.of(stored), session.dialect, plan.schema.table
    assert signature
    column = dialect.quote(stored.schema.metadata_columns[POSITION_COLUMN])
    query = f"SELECT ({ledger.last_position(table)}), (SELECT MAX({column}) FROM {dialect.table(table)})"
    [highest] = session.ask(lambda target: target.query(query))
    return after_all(max(position or "" for position in highest), signature.width)


def _beside(staged: StagedRows, ending: str) -> TableName:
    return staged.table.schema_name.table(staged.dialect.fold_table(f"{staged.table.name}_{ending}"))


def _keeps_keys(plan: LoadPlan, builder: MergeBuilder) -> bool:
    return builder.deletes != NO_ROWS and not plan.spec.flags_deletes


class _Read(Method):
    """Stages the rows that differ, and beside them the keys of those that are gone, as the ledger spells them."""

    def __init__(self, method: Method, plan: LoadPlan, stored: TableState) -> None:
        self.method, self.plan, self.stored = method, plan, stored

    def extract(self, worker: Worker, stage: Stage) -> Extracted:
        extracted, target = self.method.extract(worker, stage), worker.target
        staged, dialect = extracted.staged, target.dialect
        builder = MergeBuilder(replace(staged, schema=as_found(self.plan, staged.schema)), extracted.deletes)
        if _keeps_keys(self.plan, builder):
            gone, keys = _beside(staged, "rows"), _beside(staged, "keys")
            stage.add_table(target, gone, builder.gone(staged.key))
            key = tuple(Column(c.name, c.stored, dialect.type_name(c.stored)) for c in staged.key)
            rows = target.read(Selection(Table(gone, key), key), Counter())
            column = Column(dialect.fold(_ROW_KEY), TEXT)
            batches = [pa.record_batch([self._texts(key, batch)], [column.name]) for batch in rows]
            stage.add_stage(target, keys, [column])
            fill(target, keys, [column], (batch for batch in batches), worker.context.quiet(), "")
        return replace(extracted, checkpoint=Checkpoint(replace(self.stored, sequence=self.stored.sequence + 1)))

    def _texts(self, key: Sequence[Column], batch: pa.RecordBatch) -> pa.Array:
        """A number too wide for the target is stored as text, and is still spelt as a number."""
        numbers = {column.name for column in self.stored.schema.columns if column.type.kind is Kind.NUMBER}
        types = (
            replace(TEXT, kind=Kind.NUMBER) if column.name in numbers and column.type.kind is Kind.TEXT else column.type
            for column in key
        )
        return key_texts([Typed(*pair) for pair in zip(types, batch.columns, strict=True)])


class _Mend(Upsert):
    def __init__(self, job: ChangeRepair) -> None:
        super().__init__(job.plan)
        self.stored, self.ledger, self.position = job.stored, job.ledger, job.position

    def writes(self, builder: MergeBuilder, actions: Actions, changed: int) -> list[str]:
        staged, dialect = builder.staged, builder.staged.dialect
        statements = merge_statements(self.merge(builder, actions), dialect)
        if not (actions.deletes and _keeps_keys(self.plan, builder)):
            return statements
        key, rest = dialect.quote(dialect.fold(_ROW_KEY)), f"FROM {dialect.table(_beside(staged, 'keys'))}"
        # The keys go first: where nothing commits together, a row that is deleted must not be left unrecorded.
        return [self.ledger.add_deleted_keys(staged.schema.table, key, dialect.text(self.position), rest), *statements]

    def merge(self, builder: MergeBuilder, actions: Actions) -> Merge:
        merge, staged = super().merge(builder, actions), builder.staged
        columns, dialect = staged.schema.metadata_columns, staged.dialect
        roles = (POSITION_COLUMN, IMAGE_COLUMN, *(position_column_for(c.source) for c in staged.schema.columns))
        values = {columns[role].name: dialect.text(self.position) for role in roles if role in columns}
        operation, kept = dialect.text(SNAPSHOT), {}
        if actions.deletes:
            is_gone = f"{staged.aliases[0]}.rowferry_action = {END}"
            operation = f"CASE WHEN {is_gone} THEN {dialect.text(DELETE)} ELSE {operation} END"
            if image := columns.get(IMAGE_COLUMN):  # A flagged row keeps the place of its last values.
                old = f"{staged.aliases[1]}.{dialect.quote(image.name)}"
                kept[image.name] = f"CASE WHEN {is_gone} THEN {old} ELSE {values[image.name]} END"
        for matillion in (False, True):
            if (column := columns.get(Meta.CHANGE_TYPE.role(matillion))) and column.type.kind is Kind.TEXT:
                values[column.name] = operation
            if (column := columns.get(Meta.LOADED.role(matillion))) and column.type.kind in (*MOMENTS, Kind.TEXT):
                values[column.name] = dialect.literal(in_type_of(column, staged.load_info.time))
        return replace(merge, updates={**merge.updates, **values, **kept}, inserts={**merge.inserts, **values})

    def recorded_schema(self, extracted: Extracted) -> RecordedSchema:
        """Keeps the events' own types, with room for the values that were mended."""
        extents = {column.source: column.extent for column in extracted.staged.schema.record.columns}
        columns = (
            replace(column, extent=column.extent and (extents.get(column.source) or column.extent))
            for column in self.stored.schema.columns
        )
        return replace(self.stored.schema, columns=tuple(columns))
