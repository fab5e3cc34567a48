"""Cuts the bytes of a result into Arrow columns, and decodes the server's text for each value.

Each row is a packet: three bytes of size and one of sequence, then each field as its length and its text. Python finds
where the rows begin, and Arrow then steps through all of them together, one field at a time. Nothing is escaped on the
way, so no value can be taken for a separator.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Generator

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.drivers.values import valid_text
from rowferry.model.batches import BATCH_BYTES, arrow_type
from rowferry.model.catalog import Column
from rowferry.model.errors import TransientError, unfit_value
from rowferry.model.reading import Loss, Losses
from rowferry.model.types import MOMENTS, Kind
from rowferry.sources.mysql.types import base_type

BAD_DATE = "became NULL, being zero or impossible dates"
_HEADER = 4
_FULL_PACKET = 0xFFFFFF  # the row goes on in the next packet
_END = 0xFE  # the first byte of the packet after the last row; an error's is higher
_NULL = 0xFB  # a lower first byte of a field is its length
# A higher one says how many bytes of length follow. No field is long enough to use more than the first four.
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_WIDEST_VALUE = 16  # a NULL is one byte from the server, and up to this many in Arrow
_MALFORMED = "the server sent a row whose fields do not add up to its size."
_header_and_first_byte = struct.Struct("<IB").unpack_from


def split_rows(receive: Callable[[], bytes], count: int) -> Generator[list[pa.Array], None, bytes]:
    """Yield batches of `count` binary arrays, and return the packet that ended the rows, well or with an error.

    `receive` gives the next bytes, which begin at the first row, and raises if there are no more.
    """
    most_rows = max(1, 2 * BATCH_BYTES // (_WIDEST_VALUE * count))
    data, starts, position = bytearray(), array("i"), 0
    while True:
        data += receive()
        received = len(data)
        while position + _HEADER < received:
            header, first = _header_and_first_byte(data, position)
            size = header & _FULL_PACKET
            start = position + _HEADER
            if start + size > received:
                break
            if size == _FULL_PACKET:
                size = _join_packets(data, start, receive)
                received = len(data)
            elif first >= _END:
                if starts:
                    yield _split(data, starts, position, count)
                return bytes(data[start : start + size])
            starts.append(start)
            position = start + size
        if position >= BATCH_BYTES // 2 or len(starts) >= most_rows:
            yield _split(data, starts, position, count)
            data, starts, position = data[position:], array("i"), 0


def _join_packets(data: bytearray, start: int, receive: Callable[[], bytes]) -> int:
    """Take the headers out of the middle of a row of several packets, and return the row's size."""
    size = part = _FULL_PACKET
    while part == _FULL_PACKET:
        while len(data) < start + size + _HEADER:
            data += receive()
        part = int.from_bytes(data[start + size : start + size + 3], "little")
        del data[start + size : start + size + _HEADER]
        size += part
    while len(data) < start + size:
        data += receive()
    return size


def _split(data: bytearray, starts: array[int], end: int, count: int) -> list[pa.Array]:
    buffer = pa.py_buffer(data)
    octets = pa.Array.from_buffers(pa.uint8(), end, [None, buffer])
    first_fields = pa.Array.from_buffers(pa.int32(), len(starts), [None, pa.py_buffer(starts)]).cast(pa.int64())
    row_ends = pa.concat_arrays([pc.subtract(first_fields[1:], _HEADER), pa.array([end], pa.int64())])
    # Even entries are the fields, and odd ones are what lies between them.
    field_entries = pa.arange(0, 2 * len(starts), 2)
    positions = first_fields
    columns = []
    for _ in range(count):
        try:
            begins, positions, nulls = _step(octets, positions)
        except pa.ArrowIndexError:
            raise TransientError(_MALFORMED) from None
        if pc.any(pc.greater(positions, row_ends)).as_py():
            raise TransientError(_MALFORMED)
        offsets = pc.bit_wise_or(begins, pc.shift_left(positions, 32)).buffers()[1]
        entries = pa.Array.from_buffers(pa.binary(), 2 * len(starts) - 1, [None, offsets, buffer])
        columns.append(entries.take(field_entries if nulls is None else pc.if_else(nulls, None, field_entries)))
    if not positions.equals(row_ends):
        raise TransientError(_MALFORMED)
    return columns


def _step(octets: pa.Array, positions: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array | None]:
    """Finds where the text of the field at each of `positions` begins and ends, and which are NULL, if any may be."""
    first = octets.take(positions).cast(pa.int64())
    begins = pc.add(positions, 1)
    highest = pc.max(first).as_py()
    if highest < _NULL:
        return begins, pc.add(begins, first), None
    lengths = pc.if_else(pc.less(first, _NULL), first, 0)
    for marker, width in _LENGTH_BYTES.items():
        if marker > highest:
            break
        marked = pc.equal(first, marker)
        for place in range(min(width, 4)):
            octet = octets.take(pc.if_else(marked, pc.add(begins, place), 0)).cast(pa.int64())
            lengths = pc.if_else(marked, pc.add(lengths, pc.shift_left(octet, 8 * place)), lengths)
        begins = pc.if_else(marked, pc.add(begins, width), begins)
    return begins, pc.add(begins, lengths), pc.equal(first, _NULL)


def decode(field: pa.Array, column: Column, losses: Losses) -> pa.Array:
    """Returns the values of `column`, from the bytes that the server sent for its read expression."""
    kind = column.type.kind
    if kind is Kind.BINARY:
        return field
    text = valid_text(column.name, field)
    try:
        if base_type(column) == "float":
            # The server sent the double that equals each value. As text, the shortest digits that tell it apart do.
            return text.cast(pa.float64()).cast(pa.float32()).cast(arrow_type(column.type))
        if kind in MOMENTS:
            return _moments(text, column, losses)
        return text.cast(arrow_type(column.type))
    except pa.ArrowInvalid:
        raise unfit_value(column.name, f"holds a value that is no {column.type}") from None


def _moments(text: pa.Array, column: Column, losses: Losses) -> pa.Array:
    # A TIMESTAMP comes with no offset, in the session's zone, which is UTC.
    parsed = pa.date32() if column.type.kind is Kind.DATE else pa.timestamp("us")
    try:
        moments = None if pc.any(pc.starts_with(text, "0000")).as_py() else text.cast(parsed)
    except pa.ArrowInvalid:
        moments = None
    if moments is None:
        moments = pc.if_else(_is_real_date(text), text, None).cast(parsed)
        if lost := moments.null_count - text.null_count:
            losses[Loss(column.name, BAD_DATE)] += lost
    return moments.view(arrow_type(column.type))


def _is_real_date(text: pa.Array) -> pa.Array:
    in_any_year = r"\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    by_four = "(0[48]|[2468][048]|[13579][26])"
    leap_day = rf"(\d\d{by_four}|{by_four}00)-02-29"
    return pc.and_not(pc.match_substring_regex(text, f"^({in_any_year}|{leap_day})"), pc.starts_with(text, "0000"))
