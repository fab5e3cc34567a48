"""Names of tables and columns, as users type them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rowferry.model.errors import TableError

_QUOTED = r'"(?:[^"]|"")+"|\[(?:[^\]]|\]\])+\]|`(?:[^`]|``)+`'


def split_names(text: str, separator: str) -> list[str]:
    """The names in `text`, each bare or in "quotes", [brackets] or `backticks`. An absent name is empty."""
    part = re.compile(rf"\s*(?:({_QUOTED})\s*|((?![\s\"\[`])[^{separator}]*))([{separator}]|\Z)")
    names: list[str] = []
    position = 0
    while match := part.match(text, position):
        quoted, bare, end = match.groups()
        names.append(quoted[1:-1].replace(quoted[-1] * 2, quoted[-1]) if quoted else bare.strip())
        if not end:
            return names
        position = match.end()
    raise TableError(f"{text} has a quote or bracket that does not enclose a whole name.", "Correct the name.")


def split_pairs(text: str, form: str) -> list[tuple[str, str]]:
    """Reads `a=b, c=d`, in which each side is a name. `form` is what an error shows of a pair."""
    name = rf"\s*({_QUOTED}|[^=,;\n]+?)[^\S\n]*"
    pair, pairs, position = re.compile(rf"{name}={name}(?:[,;\n]\s*|\Z)"), [], 0
    while position < len(text):
        if not (match := pair.match(text, position)) or not match[2].strip():
            raise TableError(f'"{text[position:]}" is not of the form {form}.')
        pairs.append((split_names(match[1], "=")[0], split_names(match[2], "=")[0]))
        position = match.end()
    return pairs


def written(name: str) -> str:
    """Spells `name` so that `split_names` reads it back."""
    plain = name == name.strip() and not re.search(r'[.,;="\[\]`]', name)
    return name if plain else '"' + name.replace('"', '""') + '"'


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """The name that equals `wanted`, else the only one that differs from it in letter case alone."""
    alike = [name for name in names if name.casefold() == wanted.casefold()]
    if wanted in alike:
        return wanted
    return alike[0] if len(alike) == 1 else None


def missing_names(wanted: Iterable[str], names: Sequence[str]) -> list[str]:
    """Gives, once each, those of `wanted` that `find_name` does not find. Exact matches cost no search."""
    exact = set(names)
    return [name for name in dict.fromkeys(wanted) if name not in exact and not find_name(name, names)]


@dataclass(frozen=True, order=True)
class SchemaName:
    """A schema's name. An empty `database` is the one that the connection opened."""

    name: str
    database: str = ""

    def table(self, name: str) -> TableName:
        return TableName(name, self.name, self.database)

    def __str__(self) -> str:
        return ".".join(written(part) for part in (self.database, self.name) if part)


@dataclass(frozen=True, order=True)
class TableName:
    """A table's name. An empty `schema` or `database` is the connection's default."""

    name: str
    schema: str = ""
    database: str = ""

    @classmethod
    def parse(cls, text: str) -> TableName:
        parts = split_names(text, ".")
        if len(parts) > 3 or not parts[-1]:
            raise TableError(f'"{text}" is not a table name.', "Write it as table, schema.table or db.schema.table.")
        return cls(*reversed(parts))

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(part for part in (self.database, self.schema, self.name) if part)

    @property
    def schema_name(self) -> SchemaName:
        return SchemaName(self.schema, self.database)

    def folded(self) -> TableName:
        """The form in which names that differ only in letter case are equal."""
        return TableName(self.name.casefold(), self.schema.casefold(), self.database.casefold())

    def __str__(self) -> str:
        return ".".join(map(written, self.parts))


def first_names(names: Sequence[str], limit: int) -> str:
    """Lists up to `limit` names, and counts the rest."""
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"
