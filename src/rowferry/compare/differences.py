"""Comparing a table with its copy: checksums first, and then only the rows of the buckets that differ."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from rowferry.compare.checksums import SOURCE, TARGET, Buckets, Scratch, Side, add, both_sums
from rowferry.compare.locating import locate
from rowferry.model.catalog import Column, Selection, Table
from rowferry.model.errors import TableError
from rowferry.model.names import TableName
from rowferry.model.plan import LoadPlan
from rowferry.model.reports import KEEPS_DELETED_ROWS, AuditEntry, RowDifference
from rowferry.model.types import BIGINT, TEXT
from rowferry.planning.audit import MORE_IN_TARGET, checked, exactness
from rowferry.planning.comparison import Comparison, liveness_columns, plan_comparison
from rowferry.planning.cursors import parse_watermark
from rowferry.ports import Source, Target
from rowferry.queries import count_rows
from rowferry.sql.differences import (
    NAME_SEPARATOR,
    Rows,
    is_among,
    is_newer,
    is_past,
    listed,
    paired,
    surplus,
    with_source,
)
from rowferry.sql.metadata_columns import is_live
from rowferry.workers.pool import Worker, WorkerContext

_KINDS = ("missing", "extra", "changed", "not_yet_loaded")


@dataclass(frozen=True)
class Listing:
    """How the differences are wanted: the first `limit` as records, and all in the CSV `file`."""

    limit: int = 0
    file: Path | None = None


def source_side(
    plan: LoadPlan, source: Source, comparison: Comparison, scratch: Scratch, context: WorkerContext, where: str = ""
) -> Side:
    return Side(SOURCE, source, plan.spec.rows_where(where), comparison, scratch, context)


def target_side(
    name: TableName,
    metadata_columns: Mapping[str, Column],
    target: Target,
    comparison: Comparison,
    scratch: Scratch,
    context: WorkerContext,
) -> Side:
    table = Table(name, tuple(compared.target for compared in comparison.columns))
    return Side(
        TARGET, target, Selection(table, (), is_live(metadata_columns, target.dialect)), comparison, scratch, context
    )


def compare(
    plan: LoadPlan, entry: AuditEntry, worker: Worker, listing: Listing | None
) -> tuple[AuditEntry, list[RowDifference]]:
    """Compares a table with its copy. Without a `listing`, rows are fetched only where checksums would misjudge.

    Where the plan can pick the rows that `changed` since the last load, their differences are only not yet loaded.
    """
    spec, existing, target = plan.spec, plan.request.existing, worker.target
    assert existing, "a comparison is planned only for a table that exists"
    comparison = plan_comparison(spec, plan.schema, existing, target.dialect)
    if not comparison.columns:
        raise TableError("no column of the source can be compared with the target's.", "`rowferry run` loads them.")
    source, metadata_columns = worker.source(spec.source), liveness_columns(spec, plan.state, existing)
    with closing(Scratch()) as scratch, source.snapshot(spec.table_as_read) as snapshot:
        left = source_side(plan, source, comparison, scratch, worker.context)
        right = target_side(existing.name, metadata_columns, target, comparison, scratch, worker.context)
        entry, ask = replace(entry, is_snapshot=snapshot.consistent), partial(both_sums, left, right)
        if listing:
            located = locate(ask, count_rows(target, existing.name))
        else:
            ours, theirs = (add(side.values()) for side in ask(1))
            if ours == theirs or not (spec.cursors or spec.mode.only_adds or plan.changed):
                return checked(entry, spec, comparison, ours, theirs), []
            located = locate(ask, theirs.rows)
        entry = checked(entry, spec, comparison, located.source, located.target)
        written = source_side(plan, source, comparison, scratch, worker.context, plan.changed) if plan.changed else None
        found = _Differences(plan, left, right, located.buckets, written)
        counts = found.counts()
        if written and _holds_only_loaded_rows(plan, located.target.rows):
            counts |= {"extra": 0, "not_yet_loaded": counts["not_yet_loaded"] + counts["extra"]}
        if listing and listing.file:
            found.write(listing.file)
        rows = found.first(listing.limit) if listing else []
    notes = [note for note in entry.notes if note != MORE_IN_TARGET]
    if counts["extra"] and spec.keeps_deleted_rows and KEEPS_DELETED_ROWS not in notes:
        notes.append(KEEPS_DELETED_ROWS)
    if counts["not_yet_loaded"]:
        notes.append(f"Changes in the source since the last load, not yet loaded: {counts['not_yet_loaded']:,}.")
    is_match = not (counts["missing"] or counts["extra"] or counts["changed"])
    is_equal = None if is_match and located.source != located.target else is_match
    entry = replace(
        entry,
        is_match=is_match,
        is_exact=exactness(is_equal, spec, comparison),
        rows_missing=counts["missing"],
        rows_extra=counts["extra"],
        rows_changed=counts["changed"],
        rows_not_yet_loaded=counts["not_yet_loaded"],
        notes=tuple(notes),
    )
    return entry, rows


def _holds_only_loaded_rows(plan: LoadPlan, target_rows: int) -> bool:
    """Whether a row that only the copy has was deleted since the last load, and will go with the next one."""
    state = plan.state
    return bool(not plan.spec.keeps_deleted_rows and state and state.is_exact and state.target_rows == target_rows)


class _Differences:
    """A table in the scratch, with a row for each difference."""

    def __init__(self, plan: LoadPlan, left: Side, right: Side, buckets: Buckets, written: Side | None) -> None:
        self.scratch, comparison = left.scratch, left.comparison
        self.key = [compared.source.name for compared in comparison.bucket_key]
        self.table: TableName | None = None
        if not buckets.chosen:
            return
        source, target = self._rows(left, buckets), self._rows(right, buckets)
        dialect, key = self.scratch.target.dialect, self.key if comparison.key else []
        is_append = plan.spec.mode.only_adds
        surpluses = surplus(source, target, key, dialect)
        if is_append:  # What only the target has is an earlier version, or a row that the source purged.
            surpluses = f"SELECT * FROM ({surpluses}) x WHERE copies > 0"
        pairs = self._kept(paired(self._kept(surpluses), dialect))
        pairs = self._kept(with_source(pairs, source, dialect))
        if written:
            pending = is_among(source, self._rows(written, buckets), dialect)
        else:
            pending = is_newer(source, target, self._newer(plan, source), dialect)
        self.table = self._kept(listed(pairs, source, target, key, pending, dialect))

    def _rows(self, side: Side, buckets: Buckets) -> Rows:
        table, condition = side.copy(buckets)
        columns = {compared.source.name: hashed for compared, hashed in side.in_scratch(table).items()}
        return Rows(table.name, condition, columns, f"{side.side}n")

    def _kept(self, select: str) -> TableName:
        name = self.scratch.name()
        self.scratch.target.execute(self.scratch.target.dialect.create_stage_as(name, select))
        return name

    def _newer(self, plan: LoadPlan, source: Rows) -> dict[str, str]:
        dialect, newer = self.scratch.target.dialect, {}
        for cursor in plan.spec.cursors:
            name, watermark = cursor.column.name, parse_watermark(cursor.watermark, cursor.column)
            if (
                name in source.columns
                and source.columns[name].kind is cursor.column.type.kind
                and watermark is not None
            ):
                newer[name] = is_past(source.columns[name], watermark, dialect)
        return newer

    def _query(self, selected: str, rest: str) -> list[tuple[Any, ...]]:
        if self.table is None:
            return []
        target = self.scratch.target
        return target.query(f"SELECT {selected} FROM {target.dialect.table(self.table)} {rest}")

    def counts(self) -> dict[str, int]:
        return dict.fromkeys(_KINDS, 0) | {
            kind: int(n) for kind, n in self._query("kind, SUM(copies)", "GROUP BY kind")
        }

    def first(self, limit: int) -> list[RowDifference]:
        order = ", ".join(f"LENGTH(k{n}), k{n}" for n in range(len(self.key)))
        return [
            RowDifference(
                kind=kind,
                key=dict(zip(self.key, values, strict=True)),
                columns=tuple(filter(None, changed.split(NAME_SEPARATOR))),
                copies=int(copies),
            )
            for kind, copies, changed, *values in self._query("*", f"ORDER BY kind, {order} LIMIT {limit}")
        ]

    def write(self, file: Path) -> None:
        columns = [Column("kind", TEXT), *(Column(f"k{n}", TEXT) for n in range(len(self.key)))]
        columns += [Column("changed", TEXT), Column("copies", BIGINT)]
        headings = _guarded(pa.array(["difference", *self.key, "changed_columns", "copies"])).to_pylist()
        schema = pa.schema([(heading, pa.string()) for heading in headings])
        unfinished = file.with_name(f".{file.name}.{os.getpid()}")
        try:
            with csv.CSVWriter(str(unfinished), schema) as writer:
                selection = self.table and Selection(Table(self.table, ()), tuple(columns))
                for batch in self.scratch.target.read(selection, Counter()) if selection else ():
                    arrays = [values.cast(pa.string()) for values in batch.columns]
                    arrays[-2] = pc.replace_substring(arrays[-2], NAME_SEPARATOR, ", ")
                    writer.write_batch(pa.record_batch([_guarded(values) for values in arrays], schema))
            unfinished.replace(file)
        except OSError as error:
            raise TableError(f"cannot write {file}: {error.strerror or error}.", "Choose another file.") from None
        finally:
            unfinished.unlink(missing_ok=True)


def _guarded(texts: pa.Array) -> pa.Array:
    """Quotes each cell that a spreadsheet would run as a formula. A plain number is none."""
    risky = pc.match_substring_regex(texts, r"^\s*[=+\-@]|^[\t\r]")
    risky = pc.and_not(risky, pc.match_substring_regex(texts, r"^-\d+(\.\d+)?$"))
    return pc.if_else(risky, pc.binary_join_element_wise("'", texts, ""), texts)
