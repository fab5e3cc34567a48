"""Refuses, by their column's name, the values that a database would alter or reject."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.model.batches import INFINITY, ticks
from rowferry.model.catalog import Column
from rowferry.model.errors import TableError, unfit_value

LEAVE_OUT = "List the column in EXCLUDE_COLUMNS, or leave such rows out with ROW_FILTER."
INVALID_TEXT_REMEDY = "Correct the value in the source, or list the column in EXCLUDE_COLUMNS."


def refuse_infinity(columns: Sequence[Column], batch: pa.RecordBatch, engine: str) -> None:
    """Raise if `batch` holds an infinite date or time, which `engine` would read as some distant year."""
    for column, values in zip(columns, batch.columns, strict=True):
        if infinity := INFINITY.get(column.type.kind):
            ends = pc.min_max(ticks(values)).as_py()
            if ends["max"] == infinity or ends["min"] == -infinity:
                raise unfit_value(column.name, f"holds infinity, which {engine} cannot store as a {column.type.kind}")


def longest_value(values: pa.Array) -> int:
    return pc.max(pc.binary_length(values)).as_py() or 0


def refuse_longer(column: Column, longest: int, limit: int, engine: str) -> None:
    if longest > limit:
        raise TableError(
            f'column "{column.name}" holds a value of {longest:,} bytes, and {engine} stores at most {limit:,}.',
            LEAVE_OUT,
        )


def rounded_floats(expression: str, engine: str) -> TableError:
    """Returns the error for a cast of floats to text."""
    return TableError(
        f"the floats of {expression} would become text, and {engine} rounds a float when it prints it.",
        "Rename that column in the target table, and the next run adds it anew with the source's type.",
    )


def changed_type(column: Column, advice: str = "") -> TableError:
    """Returns the error for values of another type than the one that their column was planned with."""
    return TableError(
        f'column "{column.name}" is no longer the {column.declared} that the catalogue calls it.',
        f"If the table was just altered, run again. {advice}".rstrip(),
    )


def valid_text(column: str, encoded: pa.Array) -> pa.Array:
    """Converts a binary array, which must hold UTF-8, to text."""
    try:
        return encoded.cast(pa.string())
    except pa.ArrowInvalid:
        raise TableError(f'column "{column}" holds text that is not valid Unicode.', INVALID_TEXT_REMEDY) from None


def not_text(name: str, content: str) -> TableError:
    return TableError(
        f'column "{name}" holds {content}.',
        f'Set COLUMN_TYPES to "{name}=binary" to carry its bytes, or list it in EXCLUDE_COLUMNS.',
    )
