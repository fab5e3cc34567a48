"""The value that a new column has in old rows. Adding it writes no event, so only the schema's default tells."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.images import ImageColumn, Images
from rowferry.formats.columns import as_text
from rowferry.formats.fields import Field, any_true
from rowferry.formats.limits import FileError
from rowferry.formats.logical import column_of, default_of
from rowferry.formats.rules import masked
from rowferry.model.column_rules import ColumnRules, Mask
from rowferry.model.events import DELETE
from rowferry.model.reading import Losses
from rowferry.model.types import Kind

# What Debezium states for a default that is a function, such as now() or gen_random_uuid().
_STAND_INS = ("1970-01-01", "00000000-0000-0000-0000-000000000000")
# What it states for PostgreSQL's functions of other types, and puts in the columns that a delete does not log.
_ZERO = re.compile(r"|0[0:.-]*|false|\{\}|\\x|1970-01-01[0:. +TZ]*|P0M0DT0\.0+S")


class Default(NamedTuple):
    """What a column holds in rows from before the position `since`, as text. With None, that cannot be told."""

    since: str
    text: str | None


def is_zero(text: str) -> bool:
    return bool(_ZERO.fullmatch(text))


def stated_defaults(images: Images) -> dict[str, str | None]:
    """Gives the columns that are not NULL in the rows from before them, each with its default if that can be told."""
    # SQL Server leaves NULL in the old rows of a column that allows it, whatever its default.
    fills_optional = not any(path.endswith("change_lsn") for path in images.records.envelope.position)
    masks = images.rules.masks
    fields = (images.after[name].field for name in images.names if name in images.after)
    filled = (field for field in fields if not field.optional or (fills_optional and field.default is not None))
    return {field.name: _text(field, images.rules) for field in filled if masks.get(field.name) is not Mask.NULL}


def doubtful_defaults(
    images: Images, defaults: Mapping[str, str | None], columns: Mapping[str, ImageColumn]
) -> Iterator[tuple[str, bool]]:
    """Gives each of the `defaults` that may stand for an expression, and whether a row holds it, as few then would.

    Debezium states a function as zero, and an expression such as `'usr_' || id` as its first quoted text.
    """
    if not images.records.envelope.may_be_postgresql:
        return
    is_row = pc.not_equal(images.records.operations, DELETE)
    for name, text in defaults.items():
        raw = _text(images.after[name].field, replace(images.rules, masks={})) if name in images.rules.masks else text
        if raw is None:
            continue
        values = columns[name].values
        texts = as_text(values).filter(is_row) if values else pa.array([], pa.string())
        is_part = values and values.type.kind is Kind.TEXT and any_true(pc.match_substring(texts, text))
        if is_zero(raw) or is_part:
            yield name, any_true(pc.equal(texts, text))


def _text(field: Field, rules: ColumnRules) -> str | None:
    values, declared = default_of(field), rules.encodings.get(field.name, "")
    try:
        column = None if values is None else column_of(values, Losses(), declared)
    except FileError:  # It fails the table only if there are old rows to fill.
        return None
    if column is None or column.type.kind is Kind.BINARY:
        return None
    raw, text = (as_text(form)[0].as_py() for form in (column, masked(rules, field.name, column)))
    return None if raw and raw.startswith(_STAND_INS) else text


def earliest_defaults(
    known: Mapping[str, Default], seen: Iterable[tuple[str, Iterable[str], Mapping[str, str | None]]]
) -> dict[str, Default]:
    """Gives each column the default that it had when it first came: a later one does not reach old rows.

    `seen` has, for each batch, its first position, its columns, and their defaults.
    """
    firsts: dict[str, tuple[str, Default | None]] = {name: (default.since, default) for name, default in known.items()}
    for since, names, defaults in seen:
        for name in names:
            if name not in firsts or since < firsts[name][0]:
                firsts[name] = since, Default(since, defaults[name]) if name in defaults else None
    return {name: default for name, (_, default) in firsts.items() if default}
