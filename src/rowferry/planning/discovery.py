"""How a newly found table should be loaded."""

import re
from collections.abc import Iterable

from rowferry.model.catalog import Column, Table
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import RowferryError
from rowferry.model.names import split_names, split_pairs
from rowferry.model.types import MOMENTS

# The whole name must say "modified": `password_changed_at` or `price_updated` move with only some of the writes.
_MODIFIED = re.compile(
    r"(sys|system|row|record|rec)?(date|time|datetime|dt|ts)?(last)?(updated?|modified|modify|modification|changed)"
    r"(at|on|date|time|datetime|timestamp|ts|dt|dttm)?(utc)?|lastchange(date|time)?|systemmodstamp"
)


def suggest(table: Table) -> tuple[str, Column | None, str]:
    """The load type, the cursor, and the reason for them."""
    if not table.key:
        return "FULL", None, "it has no primary key, and no unique key of NOT NULL columns"
    versions = [column for column in table.columns if column.is_version]
    named = [column for column in table.columns if _MODIFIED.fullmatch(re.sub(r"[\W_]", "", column.name.lower()))]
    timed = [column for column in named if column.type.kind in MOMENTS]
    if versions:
        return "MIRROR", versions[0], f"it has a key, and the source moves {versions[0].name} on each write"
    if len(timed) == 1:
        return "MIRROR", timed[0], f"it has a key, and {timed[0].name} is a modified time"
    return "MIRROR", None, "it has a key"


def hidden_columns(rows: Iterable[ControlRow]) -> dict[str, str | None]:
    """Gives each column that one of the rows masks or excludes, by its folded name, with its mask if it has one."""
    hidden: dict[str, str | None] = {}
    for row in rows:
        masks, excluded = cell(row.mask_columns), cell(row.exclude_columns)
        try:
            names, pairs = split_names(excluded, ",;"), split_pairs(masks, "column=hash")
        except RowferryError:  # Its own table fails and says so. Any word of it may be a column to hide.
            names, pairs = re.findall(r"\w+", f"{masks} {excluded}"), []
        for name in filter(None, names):
            hidden.setdefault(name.casefold(), None)
        hidden |= {name.casefold(): mask.lower() for name, mask in pairs}
    return hidden
