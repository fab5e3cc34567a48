"""Deletes that do not hold the table's key.

PostgreSQL logs only the replica identity of a deleted row. Debezium gives each other NOT NULL column its default, or
its type's zero. A real key can have such a value too, so a delete is faulted only if the rest of it fits another row.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from rowferry.change_files.defaults import is_zero, stated_defaults
from rowferry.change_files.images import Images
from rowferry.change_files.keys import key_texts
from rowferry.formats.columns import Typed, as_text
from rowferry.formats.rules import masked
from rowferry.model.events import DELETE
from rowferry.model.reading import Losses
from rowferry.model.types import EXACT_NUMBERS, MOMENTS, Kind

# If the source does not log a key column, no delete holds it, so a few stand for all.
SAMPLE = 5
_IDENTIFYING = EXACT_NUMBERS | MOMENTS | {Kind.TEXT, Kind.UUID}
_LONGEST_VALUE = 200


@dataclass(frozen=True)
class BareDelete:
    """A delete whose `key` may be made up in `column`. Each of `values` is one that the source did log, as loaded."""

    column: str
    position: str
    key: str = field(repr=False)
    values: Mapping[str, Typed] = field(repr=False)


def bare_deletes(images: Images, key: Sequence[str], positions: pa.Array) -> Iterator[BareDelete]:
    """Looks at the first deletes of a batch."""
    records = images.records
    rows = pc.indices_nonzero(pc.equal(records.operations, DELETE))[:SAMPLE]
    # The key that a message names is the connector's own.
    if not (len(rows) and records.envelope.may_be_postgresql) or set(key) <= set(records.named_key()):
        return
    sample = Images(records.take(rows), replace(images.rules, masks={}), images.logged, Losses())
    defaults = stated_defaults(sample)

    def logged(name: str) -> list[str | None]:
        values = sample.column(name).values
        texts = as_text(values).to_pylist() if values else [None] * len(rows)
        return [None if text is None or is_zero(text) or text == defaults.get(name) else text for text in texts]

    if all(None not in logged(name) for name in key):
        return
    texts = {name: logged(name) for name in sample.names}
    found = {name: sample.column(name).values for name in sample.names}
    loaded = {name: masked(images.rules, name, values) for name, values in found.items() if values}
    keys = key_texts([loaded[name] for name in key])
    usable = [
        name for name, values in loaded.items() if values.type.kind in _IDENTIFYING and not values.array.null_count
    ]
    # Files with no schema state no defaults, but a default is the same in every delete.
    telling = [name for name in usable if len(set(texts[name])) > 1] or usable
    for row in range(len(rows)):
        names = (name for name in telling if 0 < len(texts[name][row] or "") <= _LONGEST_VALUE)
        values = {name: Typed(loaded[name].type, loaded[name].array[row : row + 1]) for name in names}
        if values and (column := next((name for name in key if texts[name][row] is None), None)):
            yield BareDelete(column, positions[rows[row].as_py()].as_py(), keys[row].as_py(), values)
