"""What the source's catalogue says of a table: its key, and the types that decode files with no schema."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rowferry.model.catalog import Catalog, Table
from rowferry.model.errors import TableError
from rowferry.model.names import TableName
from rowferry.model.state import RecordedSchema, TableState
from rowferry.model.types import EXACT_NUMBERS, FLOATS, Kind
from rowferry.model.url import Url
from rowferry.ports import Published, Source
from rowferry.sql.dialect import Dialect
from rowferry.sql.logged_types import GEOMETRY, UNSIGNED

_NUMBERS = EXACT_NUMBERS | FLOATS
_COUNTED_TIME = re.compile(r"(micro|nano)?(time|timestamp)")
# The kinds in which a column holds the values of a type. Those not listed are held by the kind of their own name.
_HELD_BY = {
    **dict.fromkeys((*(kind.value for kind in _NUMBERS), UNSIGNED), _NUMBERS),
    **dict.fromkeys(("uuid", "json"), frozenset({Kind.TEXT, Kind.UUID, Kind.JSON})),
    **dict.fromkeys(("date", "timestamp"), frozenset({Kind.DATE, Kind.TIMESTAMP})),
    **dict.fromkeys(("", "text"), frozenset(Kind)),
    GEOMETRY: frozenset({Kind.BINARY, Kind.TEXT}),
    "bits": frozenset[Kind](),  # Digits and base64 are both text.
}


@dataclass(frozen=True)
class SourceTable:
    """A table's `key` and its columns' `types`, as the database at `address` with the identity `id` had them.

    It is kept in the table's state. One that is not `current` comes from there, and the source may have changed since.
    Only a current one knows the columns that a delete leaves `unlogged`, and which defaults are constants.
    """

    key: tuple[str, ...]
    types: Mapping[str, str]
    address: str = ""
    id: str = ""
    is_current: bool = field(default=False, compare=False)
    unlogged: frozenset[str] = frozenset()
    has_constant_default: Mapping[str, bool] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"key": self.key, "types": dict(self.types), "address": self.address, "id": self.id}

    @classmethod
    def of(cls, state: TableState | None) -> SourceTable | None:
        stored = state.stream.get("source") if state else None
        return cls(**stored | {"key": tuple(stored["key"])}) if stored else None


@dataclass(frozen=True)
class SourceCatalog:
    """The catalogue of `--source`, with the dialect that knows how its types are logged."""

    url: Url
    catalog: Catalog
    dialect: Dialect
    unlogged: Mapping[TableName, set[str]] = field(default_factory=dict)
    has_constant_default: Mapping[TableName, Mapping[str, bool]] = field(default_factory=dict)

    @classmethod
    def read(cls, url: Url, connection: Source, catalog: Catalog) -> SourceCatalog:
        unlogged: dict[TableName, set[str]] = defaultdict(set)
        constants: dict[TableName, dict[str, bool]] = defaultdict(dict)
        columns = connection.logged_columns() if isinstance(connection, Published) else ()
        for schema, table, column, is_logged, is_constant in columns:
            if not is_logged:
                unlogged[TableName(table, schema)].add(column)
            if is_constant is not None:
                constants[TableName(table, schema)][column] = is_constant
        return cls(url, catalog, connection.dialect, unlogged, constants)

    def table(self, source: TableName, earlier: SourceTable | None) -> SourceTable | None:
        """Describes a table. A column that was dropped keeps its `earlier` type, since a late file may have it."""
        found, identity = find_table(self.catalog, source), self.catalog.identity
        if found is None:
            return earlier
        types = {column.name: self.dialect.logged_type(column) for column in found.columns}
        types = {**(earlier.types if earlier else {}), **types}
        return SourceTable(
            key=found.key,
            types=types,
            address=identity.address,
            id=identity.id,
            is_current=True,
            unlogged=frozenset(self.unlogged.get(found.name, ())),
            has_constant_default=self.has_constant_default.get(found.name, {}),
        )

    def name_in_files(self, name: TableName) -> TableName:
        database = self.catalog.database
        return TableName(name.name, name.schema, database) if database else TableName(name.name, "", name.schema)


def find_table(catalog: Catalog, source: TableName) -> Table | None:
    """Finds a table by the name that its events give. An engine with no schemas lists its databases as schemas."""
    if not catalog.database:
        return catalog.find(TableName(source.name, source.schema or source.database))
    return catalog.find(source)


def require_decoded(table: SourceTable, recorded: RecordedSchema, columns: Collection[str]) -> None:
    """Refuses to decode `columns`, which were loaded with no known type, if the target holds them in another form."""
    kinds = {column.source: column.type.kind for column in recorded.columns}
    names = [name for name in kinds if name in columns and not _holds(kinds[name], table.types.get(name, ""))]
    if names:
        raise TableError(
            f"it was loaded without the source's types, so its rows hold {', '.join(names)} as the files spell them. "
            "Decoded values would be mixed with those.",
            "Drop the target table, and run again with --source to build it from the files. "
            "To go on as before, leave out --source.",
        )


def _holds(kind: Kind, logged: str) -> bool:
    name = re.sub(r"^(micro|nano)|\(.*", "", logged)
    return kind in _HELD_BY[name] if name in _HELD_BY else kind.value == name


def rescaled(table: SourceTable, earlier: SourceTable, columns: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """Finds the `columns` in which the same count or bytes now mean another value, each with its old and new type."""
    for name in columns:
        old, new = earlier.types.get(name, ""), table.types.get(name, "")
        is_decimal = old.startswith("decimal") and new.startswith("decimal")
        is_counted = all(_COUNTED_TIME.fullmatch(type_) or type_ == "date" for type_ in (old, new))
        if (is_decimal or is_counted) and old.rpartition(",")[2] != new.rpartition(",")[2]:
            yield name, old, new
