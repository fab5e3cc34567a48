"""Converts what the driver fetches for each read expression to rowferry's batches."""

import binascii
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.drivers.values import changed_type, valid_text
from rowferry.model.batches import arrow_type
from rowferry.model.catalog import Column
from rowferry.model.errors import unfit_value
from rowferry.model.reading import Loss, Losses
from rowferry.model.types import INTEGER_DIGITS, MOMENTS, Kind
from rowferry.sources.oracle.types import DIRECT, NUMBERS, base_type

CUT_FRACTION = "lost the digits of a second beyond the sixth"


def decode(fetched: pa.Array, column: Column, losses: Losses) -> pa.Array:
    kind, base = column.type.kind, base_type(column)
    if fetched.type != DIRECT.get(base, pa.large_string()):
        raise changed_type(column)
    if base in DIRECT:
        in_hex = pa.types.is_large_binary(fetched.type) and kind is Kind.TEXT
        return (_in_hex(fetched) if in_hex else fetched).cast(arrow_type(column.type))
    text = valid_text(column.name, fetched.view(pa.large_binary()))  # the driver copies text without looking at it
    if base in NUMBERS:
        return _numbers(text, column)
    if kind is not Kind.TEXT and column.is_cut:
        if cut := pc.sum(pc.invert(pc.match_substring_regex(text, "000S?$"))).as_py():
            losses[Loss(column.name, CUT_FRACTION)] += cut
        text = pc.replace_substring_regex(text, r"\d{3}(S?)$", r"\1")
    return _moments(text, column) if kind in MOMENTS else text


def _numbers(text: pa.Array, column: Column) -> pa.Array:
    if column.type.kind is not Kind.DECIMAL and column.type.kind not in INTEGER_DIGITS:
        return _plain_numbers(text)
    try:
        return text.cast(arrow_type(column.type))
    except pa.ArrowInvalid:
        raise unfit_value(column.name, f"holds a value that is no {column.declared}") from None


def _moments(text: pa.Array, column: Column) -> pa.Array:
    try:
        if not pc.any(pc.starts_with(text, "0000")).as_py():
            return text.cast(pa.timestamp("us")).view(arrow_type(column.type))
    except pa.ArrowInvalid:
        pass
    # Oracle's dates go back to 4712 BC, and are Julian before 1582: there was a 29 February 1500.
    raise unfit_value(column.name, "holds a date before the year 1, or one that the Gregorian calendar lacks")


def _plain_numbers(text: pa.Array) -> pa.Array:
    """Mends TM9's text, which has no zero before the point, ~ for infinity, and an exponent past 64 digits."""
    text = pc.replace_substring(pc.replace_substring_regex(text, r"^(-?)\.", r"\10."), "~", "Infinity")
    scientific = pc.fill_null(pc.match_substring(text, "E"), False)
    if not scientific.true_count:
        return text
    plain = [format(Decimal(number), "f") for number in text.filter(scientific).to_pylist()]
    return pc.replace_with_mask(text, scientific, pa.array(plain, pa.string()))


def _in_hex(values: pa.Array) -> pa.Array:
    """Writes bytes in hexadecimal, for which Arrow has no function. Every byte becomes two, so the offsets double."""
    validity, offsets, data = values.buffers()
    ends = pa.Array.from_buffers(pa.int64(), values.offset + len(values) + 1, [None, offsets])
    buffers = [validity, pc.multiply(ends, 2).buffers()[1], pa.py_buffer(binascii.hexlify(data or b""))]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers, offset=values.offset)
