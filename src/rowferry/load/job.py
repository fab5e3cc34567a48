"""What the pipeline is given: a job, with the method that finds its rows and the write mode that applies them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rowferry.metadata import RunContext
from rowferry.model.errors import RowferryError
from rowferry.model.reading import Need
from rowferry.model.reports import AuditEntry, MethodName
from rowferry.model.schema import BATCH_ID, SchemaRequest
from rowferry.model.state import Checkpoint, RecordedSchema, TableState
from rowferry.ports import Target
from rowferry.sql.deletes import DeleteScope
from rowferry.sql.stage import StagedRows
from rowferry.workers.pool import Worker

if TYPE_CHECKING:
    from rowferry.load.stages import Stage


@dataclass(frozen=True)
class Extracted:
    """The result of every method: rows in the stage, an account of what is gone, and how far the load has come.

    `source_rows` and `source_checksum` are of the whole table under its filter, where the audit wants them.
    `method` is the one that found the rows, which need not be the one that was planned.
    """

    staged: StagedRows
    deletes: DeleteScope
    checkpoint: Checkpoint
    rows_read: int = 0
    notes: tuple[str, ...] = ()
    is_snapshot: bool | None = None
    source_rows: int | None = None
    source_checksum: tuple[int, int] | None = None
    method: MethodName | None = None


@dataclass(frozen=True)
class Applied:
    """What a write mode did. `total` is the number of the target's rows, if that is known without counting again.

    `repeated` counts the staged rows that gave way to another of their key.
    """

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    notes: tuple[str, ...] = ()
    total: int | None = None
    repeated: int = 0


class Method(ABC):
    """A way to find the rows that have changed."""

    @abstractmethod
    def extract(self, worker: Worker, stage: Stage) -> Extracted:
        """Fills the stage."""

    def acknowledge(self, worker: Worker, checkpoint: Checkpoint) -> None:
        """Tells the source that it may forget what was read, once that is committed.

        A crash or an error can skip it, so each call must also cover the loads before it.
        """


class WriteMode(ABC):
    """A way to take staged rows into the target. A check raises an error that leaves the table as it was."""

    always_changes_rows: ClassVar[bool] = False

    def check_target(self, target: Target) -> None:
        """Runs before anything is read."""

    def check_rows(self, target: Target, extracted: Extracted) -> None:
        """Runs once the stage is full, before the table's DDL."""

    @abstractmethod
    def apply(self, target: Target, extracted: Extracted) -> Applied:
        """Changes the target's rows. Where the engine has no transactions, each step must be safe to repeat."""

    def check_new_table(self, target: Target, extracted: Extracted) -> None:
        """Runs in place of `apply` where the stage itself has become the table."""

    def recorded_schema(self, extracted: Extracted) -> RecordedSchema:
        return extracted.staged.schema.record


class Steps(NamedTuple):
    """The parts that one try is made of."""

    stage: Stage
    method: Method
    mode: WriteMode


class Job(ABC):
    """The load of one table. It is pickled to run on a cluster.

    `entry` begins its audit row. `request` and `state` are the target table as it was found. `need` is what
    it takes of a source.
    """

    need = Need()
    expected_rows: int | None = None
    size = 0  # The largest jobs start first, so that none is left to run alone at the end.
    spreads_itself = False  # It sends its parts to the cluster, and stays here.

    def __init__(self, run: RunContext, entry: AuditEntry, request: SchemaRequest, state: TableState | None) -> None:
        self.run, self.entry, self.request, self.state = run, entry, request, state
        self.table, self.label, self.load_id = request.table, entry.target_table_name, entry.load_id or ""

    def begin(self, worker: Worker) -> None:
        """Runs at the start of each try."""

    @abstractmethod
    def steps(self, *, is_retry: bool, was_refused: bool = False) -> Steps:
        """Gives the parts of one try, for `request` as it now is.

        If a stage `was_refused`, this one must be filled outside a transaction.
        """

    @abstractmethod
    def audit(self, worker: Worker, entry: AuditEntry, extracted: Extracted, applied: Applied) -> AuditEntry:
        """Completes the audit row, inside the commit."""

    @property
    def lacks_index(self) -> bool:
        """Tells whether the table may still need its index. Without a state, any that rowferry has filled may."""
        existing = self.request.existing
        return bool(existing and (self.state.lacks_index if self.state else existing.column(BATCH_ID)))

    def indexing(self, staged: StagedRows) -> list[str]:
        """Gives a table its index before the first merge into it, so that a first load does not wait for it."""
        return staged.index_key() if self.lacks_index else []

    def copy_hash(self, worker: Worker, entry: AuditEntry) -> str | None:
        """Hashes the target table inside the commit, if the next load should notice edits to it."""
        return None

    def explain(self, error: RowferryError) -> RowferryError:
        return error
