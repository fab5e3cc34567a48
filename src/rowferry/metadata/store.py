"""The metadata tables as any one connection to the target sees them. A worker commits a load through this."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from rowferry.metadata.audit import AuditTable
from rowferry.metadata.control import ControlTable
from rowferry.metadata.state import StateTable
from rowferry.model.errors import LockedError, RowferryError
from rowferry.model.names import TableName
from rowferry.model.plan import MetadataTables
from rowferry.model.reports import AuditEntry
from rowferry.model.state import Checkpoint, TableState
from rowferry.planning.ranges import resumable_mark
from rowferry.ports import Lockable, Target
from rowferry.queries import drop_quietly, execute_all, transaction
from rowferry.sql.dialect import TargetDialect


@dataclass(frozen=True)
class RunContext:
    """What all loads of one run share, on whichever machine."""

    audit_id: str
    user: str
    dialect: TargetDialect
    tables: MetadataTables
    current_at: Mapping[str, datetime] = field(default_factory=dict)


class Metadata:
    """What a load needs of the control, audit and state tables."""

    def __init__(self, target: Target, tables: MetadataTables) -> None:
        self.target, self.tables, self.dialect = target, tables, target.dialect

    @property
    def _control(self) -> ControlTable:
        return ControlTable(self.tables.control, self.dialect)

    @property
    def _audit(self) -> AuditTable:
        return AuditTable(self.tables.audit, self.dialect)

    @property
    def _state(self) -> StateTable:
        return StateTable(self.tables.state, self.dialect)

    def record(self, table: TableName, entry: AuditEntry, checkpoint: Checkpoint) -> None:
        """Writes a load's audit row, its watermarks, its state and its ledger, in that order.

        Without a transaction a crash can fall between them. The rows are in by then, and applying them again changes
        nothing. The state follows the watermarks, because it is what vouches for them.
        """
        statements = [
            *self._audit.add([entry]),
            *(self._control.set_watermark(row, watermark) for row, watermark in checkpoint.moved),
            *self._state.add(table, entry.load_id, checkpoint.state),
            *checkpoint.ledger,
        ]
        execute_all(self.target, self.dialect.together(statements))

    def add_state(self, table: TableName, load_id: str, state: TableState) -> None:
        execute_all(self.target, self._state.add(table, load_id, state))

    def require_last(self, table: TableName, last: TableState | None, load_id: str) -> None:
        """Refuses to commit over another run's newer load. A lock can be lost with its connection, unnoticed."""
        known = last.sequence if last else 0
        if isinstance(self.target, Lockable) and self._state.last_number(self.target, table, load_id) > known:
            raise LockedError("another run loaded this table meanwhile.", "Run again.")

    def find_committed(self, table: TableName, load_id: str) -> AuditEntry | None:
        """Gives the audit row of a load whose reply to COMMIT may have been lost."""
        with transaction(self.target, table):  # It waits for a commit that is still under way.
            return next(iter(self._audit.of_loads(self.target, [load_id])), None)

    def drop_stages_of(self, table: TableName, load_id: str, *, keep_resumable: bool) -> None:
        """Drops what a load left when it was cut off."""
        ends = [load_id] if keep_resumable else [load_id, resumable_mark(table)]
        starts = tuple(self.tables.stage(self.dialect.fold_table(end)).name for end in ends)
        with suppress(RowferryError):
            catalog = self.target.catalog({self.tables.state.name.schema_name, table.schema_name})
            drop_quietly(self.target, *(found.name for found in catalog.tables if found.name.name.startswith(starts)))
