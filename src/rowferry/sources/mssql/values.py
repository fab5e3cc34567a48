"""Reads rows as Arrow batches of bounded size, and counts every change to a value."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.drivers.values import changed_type, longest_value
from rowferry.model.batches import BATCH_BYTES, arrow_schema, arrow_type
from rowferry.model.catalog import Column, Selection
from rowferry.model.errors import TableError
from rowferry.model.reading import Loss, Losses
from rowferry.model.types import Kind
from rowferry.sources.mssql.connection import MssqlConnection
from rowferry.sources.mssql.dialect import MssqlDialect
from rowferry.sources.mssql.types import ENCRYPTED, SHORT_TEXT, base_type, is_masked, is_short_narrow_text

SEVENTH_DIGIT = "lost the seventh digit of their second"
OFFSET = "kept their instant and lost their offset from UTC"
REPLACEMENT = "hold U+FFFD, which is also what half of a surrogate pair becomes"

_MAX_ROWS = 65_536
# The driver fetches by rows, not by bytes, and any row of a (max) column may be huge.
_MAX_UNBOUNDED_ROWS = 64
# What the driver's types become, with no change to any value.
_SAME_VALUES = {
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.uint8(): pa.int16(),
    pa.timestamp("us", "+00:00"): pa.timestamp("us", "UTC"),
}


def read(
    connection: MssqlConnection, dialect: MssqlDialect, selection: Selection, losses: Losses
) -> Generator[pa.RecordBatch, None, None]:
    columns = selection.columns
    for column in columns:
        if column.declared == ENCRYPTED:
            raise TableError(
                f'column "{column.name}" is Always Encrypted, so the server cannot give its values.',
                "List it in EXCLUDE_COLUMNS.",
            )
        if is_masked(column):
            raise TableError(
                f'column "{column.name}" is masked for this login, or is computed in a table with a column that is, '
                "so the server may give masks for its values.",
                "GRANT UNMASK to the login's user, or list the column in EXCLUDE_COLUMNS.",
            )
    probes = _probes(dialect, columns)
    select = dialect.select_from(selection, ", ".join([*map(dialect.read_expression, columns), *probes.values()]))
    schema = arrow_schema(columns)
    with closing(connection.stream(select, _rows_per_fetch(columns))) as fetches:
        for batch in _batches(fetches):
            arrays = [_converted(column, values) for column, values in zip(columns, batch.columns, strict=False)]
            flags = dict(zip(probes, batch.columns[len(columns) :], strict=True)) | _replacements(columns, arrays)
            losses.update({loss: count for loss, values in flags.items() if (count := values.true_count)})
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _probes(dialect: MssqlDialect, columns: Sequence[Column]) -> dict[Loss, str]:
    """Selects a bit for each loss that cannot be seen in the values that the driver hands on."""
    probes = {}
    for column in columns:
        quoted, kind = dialect.quote(column.name), column.type.kind
        if column.is_cut and kind is not Kind.TEXT:
            probes[Loss(column.name, SEVENTH_DIGIT)] = f"CONVERT(bit, DATEPART(nanosecond, {quoted}) % 1000)"
        if kind is Kind.TIMESTAMPTZ:
            probes[Loss(column.name, OFFSET)] = f"CONVERT(bit, DATEPART(tzoffset, {quoted}))"
    return probes


def _replacements(columns: Sequence[Column], arrays: Sequence[pa.Array]) -> dict[Loss, pa.Array]:
    """Flags U+FFFD. nvarchar can hold half of a surrogate pair; UTF-8 cannot, and the driver silently replaces it."""
    return {
        Loss(column.name, REPLACEMENT): pc.match_substring(values, "\ufffd")
        for column, values in zip(columns, arrays, strict=True)
        if base_type(column) in ("nchar", "nvarchar", "ntext", "sql_variant")
    }


def _rows_per_fetch(columns: Sequence[Column]) -> int:
    widths = [
        column.type.length if column.type.kind in (Kind.TEXT, Kind.BINARY, Kind.JSON) else 16 for column in columns
    ]
    rows = BATCH_BYTES // sum(width or 16 for width in widths)
    return max(1, min(rows, _MAX_ROWS if all(widths) else _MAX_UNBOUNDED_ROWS))


def _batches(fetches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small fetches."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    for fetched in fetches:
        pending.append(fetched)
        pending_bytes += fetched.get_total_buffer_size()
        if pending_bytes >= BATCH_BYTES // 2:
            batch = pa.concat_batches(pending)
            pending, pending_bytes = [], 0
            yield batch
    if pending:
        yield pa.concat_batches(pending)


def _converted(column: Column, values: pa.Array) -> pa.Array:
    wanted, base = arrow_type(column.type), base_type(column)
    if pa.types.is_time64(values.type):
        values = values.cast(pa.time64("us"), safe=False)
    elif pa.types.is_floating(values.type) and column.type.kind is Kind.TEXT and base in ("real", "float"):
        values = values.cast(pa.string())
    else:
        values = values.cast(_SAME_VALUES.get(values.type, values.type))
    if values.type != wanted or (is_short_narrow_text(column) and longest_value(values) >= SHORT_TEXT):
        raise changed_type(column, "If it is a view, update it with sp_refreshview.")
    return pc.ascii_lower(values) if base == "uniqueidentifier" else values
