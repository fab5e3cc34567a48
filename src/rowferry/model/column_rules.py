"""What happens to a table's columns between its source and its stage. Loads, change files and comparisons share it."""

import hmac
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from rowferry.model.catalog import Column
from rowferry.model.errors import TableError, did_you_mean
from rowferry.model.types import TEXT, ColumnType

MASK_KEY = "ROWFERRY_MASK_KEY"
_SHORTEST_KEY = 16


class Mask(StrEnum):
    HASH = "hash"
    NULL = "null"

    @classmethod
    def parse(cls, text: str) -> "Mask":
        if text.lower() not in list(cls):
            raise TableError(f'"{text}" is not a mask.{did_you_mean(text, cls) or " It is hash or null."}')
        return cls(text.lower())


@dataclass(frozen=True)
class ColumnRules:
    """The user's rules, by source column. `rowferry.formats.rules` applies them to values.

    Where some are `included`, no other is loaded. A column in `conversions` is read as text, and then converted to
    that type. For a column in `encodings`, a change file's values are decoded as that type, in place of the one that
    the file names. A mask comes after both.
    """

    excluded: frozenset[str] = frozenset()
    conversions: Mapping[str, ColumnType] = field(default_factory=dict)
    encodings: Mapping[str, str] = field(default_factory=dict)
    included: frozenset[str] | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    masks: Mapping[str, Mask] = field(default_factory=dict)
    mask_key: str = field(default="", repr=False)

    def keeps(self, name: str) -> bool:
        return name not in self.excluded and (self.included is None or name in self.included)

    def changes(self, name: str) -> bool:
        """Whether the column's values are changed, so that no engine can stand in for the rules."""
        return name in self.conversions or name in self.masks

    def exposed(self, new: Iterable[str], masked: Iterable[str]) -> list[str]:
        """Finds the `new` columns that would be loaded raw and unasked, though their names are `masked` elsewhere."""
        names = set() if self.included else {name.casefold() for name in masked}
        return sorted({name for name in new if name.casefold() in names and name not in self.masks})

    def staged_type(self, column: Column) -> ColumnType:
        return TEXT if self.masks.get(column.name) is Mask.HASH else self.conversions.get(column.name, column.type)

    def require_key(self) -> None:
        hashed = [name for name, mask in self.masks.items() if mask is Mask.HASH]
        if hashed and len(self.mask_key) < _SHORTEST_KEY:
            problem = f"has fewer than {_SHORTEST_KEY} characters" if self.mask_key else "is not set"
            raise TableError(
                f'the column "{hashed[0]}" is masked by a hash, and {MASK_KEY} {problem}.',
                "Set it to the key that the masks were made with. For a first key, use `openssl rand -hex 32`.",
            )

    @property
    def mask_ids(self) -> dict[str, str]:
        """Gives each column's mask as the state has it. That of a hash tells one key from another."""
        key_id = hmac.new(self.mask_key.encode(), b"\xffkey id", "sha256").hexdigest()[:16]
        return {name: f"{mask}:{key_id}" if mask is Mask.HASH else str(mask) for name, mask in self.masks.items()}


def is_hash(mask_id: str | None) -> bool:
    return bool(mask_id and mask_id.startswith(Mask.HASH))
