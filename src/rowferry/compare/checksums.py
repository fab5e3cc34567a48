"""The two sides of a comparison. Each is hashed by its own engine where that can be done, and here otherwise."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from rowferry.load.fill import fill
from rowferry.model.catalog import Column, Selection, Table
from rowferry.model.checksum import json_meaning
from rowferry.model.names import TableName
from rowferry.model.types import BIGINT, TEXT, Kind
from rowferry.planning.comparison import Compared, Comparison, hashable
from rowferry.ports import Connection, Target
from rowferry.registry import open_target, scratch_url
from rowferry.scratch import scratch_folder
from rowferry.sql.deletes import DeleteScope, InBuckets
from rowferry.sql.hashing import Hashed, in_buckets, sums
from rowferry.sql.stage import where
from rowferry.workers.pool import WorkerContext


class Sum(NamedTuple):
    rows: int = 0
    checksum: int = 0


Sums: TypeAlias = dict[int, Sum]

SOURCE, TARGET = "s", "t"
# Beyond this many buckets, the statement that lists them is no better than reading everything.
_MOST_LISTED = 8_000


@dataclass(frozen=True)
class Buckets:
    """The `chosen` among `total` buckets."""

    total: int
    chosen: frozenset[int]

    @property
    def is_everything(self) -> bool:
        return len(self.chosen) > min(_MOST_LISTED, self.total // 2)


def both_sums(left: Side, right: Side, buckets: int, within: Buckets | None = None) -> tuple[Sums, Sums]:
    """Gives both sides' sums. The two engines work at the same time, unless both need the scratch."""
    if not (left.hashes_itself or right.hashes_itself):
        return left.sums(buckets, within), right.sums(buckets, within)
    with ThreadPoolExecutor(1, "rowferry-sums") as other:
        ours = other.submit(left.sums, buckets, within)
        try:
            theirs = right.sums(buckets, within)
        except BaseException:
            left.connection.cancel()
            raise
        return ours.result(), theirs


def add(parts: Collection[Sum]) -> Sum:
    return Sum(sum(part.rows for part in parts), sum(part.checksum for part in parts))


def ask_sums(connection: Connection, query: str) -> Sums:
    return {int(number): Sum(int(rows), int(total)) for number, rows, total in connection.query(query) if rows}


class Scratch:
    """An embedded database in a temporary folder, opened on first use."""

    def __init__(self) -> None:
        self._cleanup, self._numbers = ExitStack(), count()
        self._target: Target | None = None

    @property
    def target(self) -> Target:
        if self._target is None:
            folder = self._cleanup.enter_context(scratch_folder())
            self._target = self._cleanup.enter_context(closing(open_target(scratch_url(folder))))
        return self._target

    def name(self) -> TableName:
        return self.target.dialect.private_stage(TableName(f"t{next(self._numbers)}"))

    def hold(
        self, columns: Sequence[Column], batches: Generator[pa.RecordBatch, None, None], context: WorkerContext
    ) -> Table:
        name, dialect = self.name(), self.target.dialect
        self.target.execute(dialect.create_stage(name, columns))
        rows = fill(self.target, name, columns, batches, context.quiet(), "").rows
        return Table(name, tuple(dialect.staged_columns(columns)), estimated_rows=rows)

    def close(self) -> None:
        self._cleanup.close()


class Side:
    """The source's or the target's `rows`. A copy in the scratch has the columns `<side><position>` and `<side>n`."""

    def __init__(
        self,
        side: str,
        connection: Connection,
        rows: Selection,
        comparison: Comparison,
        scratch: Scratch,
        context: WorkerContext,
    ) -> None:
        self.side, self.connection, self.comparison = side, connection, comparison
        self.scratch, self.context, self._rows = scratch, context, rows
        self._columns, self._key = self._hashed(comparison.columns), self._hashed(comparison.bucket_key)
        self._copy: Table | None = None
        self._query = ""

    def narrowed(self, query: str) -> Side:
        """Gives the side that has only the rows of `query`, which selects the compared columns. It must hash itself."""
        assert self.hashes_itself
        side = copy(self)
        side._query = query
        return side

    def _hashed(self, columns: Sequence[Compared]) -> list[Hashed] | None:
        own = [compared.in_source if self.side == SOURCE else compared.in_target for compared in columns]
        return hashable(own, self.connection.dialect)

    @property
    def hashes_itself(self) -> bool:
        return bool(self._columns and self._key)

    @property
    def streamed_rows(self) -> int | None:
        return self._copy.estimated_rows if self._copy else None

    def sums(self, buckets: int, within: Buckets | None = None) -> Sums:
        if self._columns and self._key:
            dialect = self.connection.dialect
            picked = self.condition(within) if within else ""
            whole = dialect.relation(self._rows.table) + where(self._rows.where, picked)
            rows = f"({self._query}) q{where(picked)}" if self._query else whole
            return ask_sums(self.connection, sums(rows, self._columns, self._key, buckets, dialect))
        self._copy = self._copy or self._copied("")
        dialect, columns = self.scratch.target.dialect, self.in_scratch(self._copy)
        key = [columns[compared] for compared in self.comparison.bucket_key]
        copied = dialect.table(self._copy.name) + where(self.copy(within)[1] if within else "")
        query = sums(copied, list(columns.values()), key, buckets, dialect)
        return ask_sums(self.scratch.target, query)

    def total(self) -> Sum:
        return add(self.sums(1).values())

    def condition(self, buckets: Buckets) -> str:
        """Picks the rows of `buckets`. It is empty if every row is wanted, or if the engine cannot pick them."""
        if buckets.is_everything or not self._key:
            return ""
        return in_buckets(self._key, buckets.total, buckets.chosen, self.connection.dialect)

    def scope(self, buckets: Buckets) -> DeleteScope:
        """Gives the target's rows in `buckets`. The plan has made sure that its engine can pick them."""
        assert self._key
        return InBuckets(tuple(self._key), buckets.total, buckets.chosen)

    def copy(self, buckets: Buckets) -> tuple[Table, str]:
        """A table in the scratch that has the rows of `buckets`, and the condition that picks exactly those."""
        table = self._copy or self._copied(self.condition(buckets))
        if buckets.is_everything:
            return table, ""
        key = [self.in_scratch(table)[compared] for compared in self.comparison.bucket_key]
        return table, in_buckets(key, buckets.total, buckets.chosen, self.scratch.target.dialect)

    def in_scratch(self, table: Table) -> Mapping[Compared, Hashed]:
        pairs = zip(self.comparison.columns, table.columns, strict=False)
        return {compared: Hashed(column, compared.type.kind) for compared, column in pairs}

    def _copied(self, condition: str) -> Table:
        chosen, is_source = self.comparison.columns, self.side == SOURCE
        read = tuple(compared.source if is_source else compared.target for compared in chosen)
        selection = Selection(self._rows.table, read, " AND ".join(filter(None, (self._rows.where, condition))))
        types = [replace(compared.type if is_source else compared.target.type, native="") for compared in chosen]
        columns = [Column(f"{self.side}{n}", TEXT if t.kind is Kind.JSON else t) for n, t in enumerate(types)]

        def batches() -> Generator[pa.RecordBatch, None, None]:
            rows = 0
            with closing(self.connection.read(selection, Counter())) as stream:
                for batch in stream:
                    arrays = [
                        self._as_compared(compared, values)
                        for compared, values in zip(chosen, batch.columns, strict=True)
                    ]
                    arrays.append(pa.arange(rows, rows + batch.num_rows))
                    rows += batch.num_rows
                    yield pa.record_batch(arrays, names=[str(position) for position in range(len(arrays))])

        return self.scratch.hold([*columns, Column(f"{self.side}n", BIGINT)], batches(), self.context)

    def _as_compared(self, compared: Compared, values: pa.Array) -> pa.Array:
        if self.side == SOURCE:
            from rowferry.formats.rules import apply_rules  # It is slow to import.

            values = apply_rules(self.comparison.rules, compared.source, values)
        if compared.respelled:
            return pa.array([text and json_meaning(text) for text in values.to_pylist()], pa.string())
        return values
