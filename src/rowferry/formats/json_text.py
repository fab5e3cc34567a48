"""Finds the values in JSON text without parsing them, so that only the objects that someone asks for are opened.

A mark is a bracket, comma or colon outside all strings. Between two marks of one depth lies a name or a value.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from rowferry.formats.limits import FileError

_OPEN, _CLOSE, _COLON, _QUOTE = (pa.scalar(code, pa.int8()) for code in (1, -1, 3, 4))
_CODES = dict(zip(b'{[}],:"', (1, 1, 255, 255, 2, 3, 4), strict=True))
_CODE_OF_BYTE = bytes(_CODES.get(byte, 0) for byte in range(256))
_STRING = r'"(?:[^"\\]|\\.)*"'
_SPACE = " \t\r\n"


class Marks(NamedTuple):
    """The place, kind and depth of each mark in `data`. A bracket has the depth of what it encloses."""

    data: bytes
    places: pa.Array
    kinds: pa.Array
    depths: pa.Array

    @classmethod
    def of(cls, data: bytes) -> Marks:
        # With the escapes blanked out, each quote opens or closes a string.
        plain = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in data else data
        codes = pa.Array.from_buffers(pa.int8(), len(data), [None, pa.py_buffer(plain.translate(_CODE_OF_BYTE))])
        is_found = codes.cast(pa.bool_())
        places, kinds = pc.indices_nonzero(is_found), codes.filter(is_found)
        is_quote = pc.equal(kinds, _QUOTE)
        in_string = pc.bit_wise_and(pc.cumulative_sum(is_quote.cast(pa.int8())), _OPEN).cast(pa.bool_())
        is_mark = pc.invert(pc.or_(is_quote, in_string))
        places, kinds = places.filter(is_mark).cast(pa.int32()), kinds.filter(is_mark)
        opens, closes = (pc.equal(kinds, kind).cast(pa.int32()) for kind in (_OPEN, _CLOSE))
        return cls(data, places, kinds, pc.add(pc.cumulative_sum(pc.subtract(opens, closes)), closes))

    def at_depth(self, depth: int) -> Marks:
        wanted = pc.equal(self.depths, pa.scalar(depth, pa.int32()))
        return Marks(self.data, self.places.filter(wanted), self.kinds.filter(wanted), self.depths.filter(wanted))

    def pieces(self) -> pa.Array:
        """Gives the bytes from each mark up to the next, with no copy."""
        buffers = [None, self.places.buffers()[1], pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.binary(), len(self.places) - 1, buffers)


def after_mark(pieces: pa.Array) -> pa.Array:
    return pc.ascii_trim(pc.binary_replace_slice(pieces, 0, 1, b"").view(pa.string()), _SPACE)


class Level:
    """The objects and arrays at one depth of valid JSON, numbered from 0, and the values that lie directly in them.

    `texts` has each value as it was written, and `contents` lists the numbers of each object's or array's values.
    """

    def __init__(self, marks: Marks, depth: int) -> None:
        self._marks, self._depth = marks, depth
        own = marks.at_depth(depth)
        self._pieces, before, after = own.pieces(), own.kinds[:-1], own.kinds[1:]
        starts = pc.indices_nonzero(pc.and_(pc.not_equal(before, _CLOSE), pc.not_equal(after, _COLON)))
        self.texts = after_mark(self._pieces.take(starts))
        is_given = pc.binary_length(self.texts).cast(pa.bool_())  # An empty object or array has a blank inside.
        if is_given.false_count:
            starts, self.texts = starts.filter(is_given), self.texts.filter(is_given)
        self._starts, self._is_named = starts.cast(pa.int64()), pc.equal(before.take(starts), _COLON)
        self._parents = _numbered(pc.equal(before, _OPEN)).take(starts)

    @cached_property
    def contents(self) -> pa.Array:
        count = pc.equal(self._marks.at_depth(self._depth).kinds, _OPEN).true_count
        stops = pc.run_end_encode(self._parents)
        filled = pa.ListArray.from_arrays(
            pa.concat_arrays([pa.array([0], pa.int32()), stops.run_ends]), pa.arange(0, len(self.texts))
        )
        return filled.take(pc.index_in(pa.arange(0, count), stops.values)).fill_null([])

    @cached_property
    def below(self) -> Level:
        return Level(self._marks, self._depth + 1)

    @cached_property
    def numbers_below(self) -> pa.Array:
        """Gives each value that is an object or an array its number in the level below."""
        is_nested = is_container(self.texts)
        return pc.if_else(is_nested, _numbered(is_nested), None)

    @cached_property
    def _names(self) -> pa.DictionaryArray:
        written = self._pieces.take(pc.if_else(self._is_named, pc.subtract(self._starts, 1), None)).dictionary_encode()
        distinct = unquoted(after_mark(written.dictionary)).dictionary_encode()
        return pa.DictionaryArray.from_arrays(distinct.indices.take(written.indices), distinct.dictionary)

    @cached_property
    def _by_name(self) -> dict[str, pa.Array]:
        order = pc.sort_indices(self._names.indices)
        stops = pc.run_end_encode(self._names.indices.take(order)).run_ends.to_pylist()
        spans = zip(self._names.dictionary.to_pylist(), [0, *stops], stops, strict=False)
        return {name: order[start:stop] for name, start, stop in spans}

    def names(self, objects: pa.Array) -> list[str]:
        """Lists the names that any of `objects` has, in the order in which they first appear."""
        codes = pc.unique(self._names.indices.take(self.contents.take(objects).flatten()))
        names: list[str] = self._names.dictionary.take(codes).to_pylist()
        return names

    def find(self, objects: pa.Array, name: str) -> pa.Array:
        """Gives the number of each object's value of this name, or NULL where it has none."""
        values = self._by_name.get(name)
        if values is None:
            return pa.nulls(len(objects), pa.int64())
        parents = self._parents.take(values)
        twice = parents[1:].filter(pc.equal(parents[1:], parents[:-1]))
        if len(twice) and pc.is_in(objects, twice).true_count:
            raise FileError(f'names "{name}" twice in one event.')
        return values.take(pc.index_in(objects, parents))


def _numbered(mask: pa.Array) -> pa.Array:
    return pc.cumulative_sum(mask.cast(pa.int64()), start=-1)


def is_container(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.starts_with(texts, "{"), pc.starts_with(texts, "["))


def as_one_array(texts: pa.Array) -> bytes:
    inside = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), ",")[0]
    return b"".join((b"[", inside.as_buffer(), b"]"))


def checked(marks: Marks, texts: pa.Array) -> Level:
    """Gives `texts` as a level, from their marks `as_one_array`. Raises `ArrowInvalid` unless each is one value."""
    if not is_valid(marks.data):
        raise pa.ArrowInvalid("not JSON")
    level = Level(marks, 1)
    if level.texts != texts:
        raise pa.ArrowInvalid("not one value each")
    return level


def is_valid(data: bytes) -> bool:
    """Checks JSON's grammar. NaN and the infinities count as numbers, since many writers take them to be."""
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except msgspec.DecodeError:
        plain = data.replace(b"-Infinity", b"[]").replace(b"Infinity", b"[]").replace(b"NaN", b"[]")
        return plain != data and is_valid(plain)
    return True


def unquoted(strings: pa.Array) -> pa.Array:
    """Gives the text that JSON's strings stand for."""
    inner = pc.binary_slice(strings.view(pa.binary()), 1, -1).view(pa.string())
    is_escaped = pc.match_substring(inner, "\\").fill_null(False)
    if not is_escaped.true_count:
        return inner
    decoded = msgspec.json.decode(as_one_array(strings.filter(is_escaped)))
    return pc.replace_with_mask(inner, is_escaped, pa.array(decoded, pa.string()))


def compact(texts: pa.Array) -> pa.Array:
    """Takes out the space between values, and quotes NaN and the infinities, which no database takes as JSON."""
    if pc.match_substring_regex(texts, r"[\[{,:]\s|\s[\]},:]").true_count:
        texts = pc.replace_substring_regex(texts, rf"({_STRING})|\s+", r"\1")
    if pc.match_substring_regex(texts, r"[\[,:](NaN|-?Infinity)").true_count:
        # Each match is wrapped in two control characters, of which only those around a number stay, as quotes.
        marked = pc.replace_substring_regex(texts, f"({_STRING})|(NaN|-?Infinity)", "\\1\1\\2\1")
        texts = pc.replace_substring(pc.replace_substring(marked, "\1\1", ""), "\1", '"')
    return texts
