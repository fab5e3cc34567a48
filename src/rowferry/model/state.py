"""What rowferry remembers of a target table from its last commit, and the stored form of that."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from datetime import datetime
from typing import Any

from rowferry.model.control import ControlRow
from rowferry.model.log import LogPosition
from rowferry.model.reading import RowVersion
from rowferry.model.types import ColumnType, Extent, Kind

# Raise this when a release that knows only the older version would misread what is stored.
FORMAT_VERSION = 1
# The signature of a table that is kept from change files starts with this.
CHANGES_SIGNATURE = "changes:"
# That of a view across sources starts with this.
VIEW_SIGNATURE = "view:"
# One target stores at most 65,535 bytes in a value, so the state of a very wide table is compressed.
_PLAIN_BYTES = 60_000
_MOMENTS = ("verified_at", "logged_at", "counted_at")


@dataclass(frozen=True)
class RecordedColumn:
    """A source column and its `name` in the target. One that is not `active` was left out of the last load."""

    source: str
    name: str
    type: ColumnType
    extent: Extent | None = None
    active: bool = True


@dataclass(frozen=True)
class RecordedSchema:
    """The columns of the last load. `metadata_columns` gives the names of rowferry's own, by role.

    In a table that keeps versions, `generations[n]` lists the columns on which rows of the nth earlier schema can be
    compared. `retyped[n]` lists those that they hold in an earlier form, where unequal values may be the same.
    The `excluded` columns have been emptied, or the user has been told how to empty them.
    """

    columns: tuple[RecordedColumn, ...]
    metadata_columns: Mapping[str, str]
    generations: tuple[tuple[str, ...], ...] = ()
    retyped: tuple[tuple[str, ...], ...] = ()
    excluded: tuple[str, ...] = ()

    def retyped_in(self, generation: int) -> tuple[str, ...]:
        return self.retyped[generation] if generation < len(self.retyped) else ()


@dataclass(frozen=True)
class CursorState:
    """The `watermark` last written. A transaction that was then open makes the next window start at `floor`."""

    watermark: str | None
    floor: str | None = None
    read_all: bool = False


@dataclass(frozen=True)
class Origin:
    """Where a table's rows come from: a source's `address` and `id`, and the file of its `transform`, if it has one.

    The `control` table has written it since `claimed_at`. `table` is the source table's full name, and `default_schema`
    is where the source then looked for a name that has no schema. `policies` are those of row security that the rows
    were allowed to be read under.
    """

    address: str
    id: str
    transform: str
    control: str
    claimed_at: datetime
    table: str = ""
    default_schema: str = ""
    policies: str = ""


@dataclass(frozen=True)
class TableState:
    """What the last commit left. `signature` covers a watermark's meaning; `fingerprint`, what the next probe reads.

    `forms` tells, by key column, when its values may have changed with its declaration. `declared` has a hash of each
    column's declaration, and `identity` is the source table's. With `is_complete`, the load left none of the source's
    rows out or stale. `verified_at` is when the last load began that compared or read every row, and
    `seconds_per_row` how quickly all rows were last read. `sample` is the fingerprint of a big table's `sampled_rows`.
    `copy_hash` is of the target table, as the load left it. `stream` is what a table's change events have shown.
    The source's `log` was read up to there at `logged_at`, and its rows were last counted at `counted_at`.
    `follows_deletes` is what ON_DELETE then said. `masks` and `renames` are those that the stored rows have.
    `comments` has a hash of each that the target was given, by column; the table's own has no name.
    `declared_key` is its primary key, or None unless rowferry made the table. A table with a `hook_error` is not
    skipped, so that the hooks after its load run again. One that `lacks_index` was made by rowferry, and has not yet
    been merged into.
    """

    sequence: int
    schema: RecordedSchema
    signature: str = ""
    cursors: Mapping[str, CursorState] = field(default_factory=dict)
    writers: frozenset[str] = frozenset()
    fingerprint: str | None = None
    source_rows: int | None = None
    target_rows: int | None = None
    forms: Mapping[str, str] = field(default_factory=dict)
    declared: Mapping[str, str] = field(default_factory=dict)
    identity: str = ""
    version: RowVersion | None = None
    is_complete: bool = False
    is_exact: bool | None = None
    verified_at: datetime | None = None
    seconds_per_row: float | None = None
    sample: str | None = None
    copy_hash: str | None = None
    origin: Origin | None = None
    stream: Mapping[str, Any] = field(default_factory=dict)
    log: LogPosition | None = None
    logged_at: datetime | None = None
    counted_at: datetime | None = None
    follows_deletes: bool = False
    masks: Mapping[str, str] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    comments: Mapping[str, str] = field(default_factory=dict)
    declared_key: tuple[str, ...] | None = None
    hook_error: str | None = None
    lacks_index: bool = False

    def to_json(self) -> str:
        document = {
            "signature": self.signature,
            "columns": [_column_to_json(column) for column in self.schema.columns],
            "stamps": dict(self.schema.metadata_columns),
            "generations": self.schema.generations,
            "retyped": self.schema.retyped,
            "excluded": self.schema.excluded,
            "key_forms": dict(self.forms),
            "cursors": {name: vars(cursor) for name, cursor in self.cursors.items()},
            "writers": sorted(self.writers),
            "fingerprint": self.fingerprint,
            "source_rows": self.source_rows,
            "target_rows": self.target_rows,
            "declared": dict(self.declared),
            "identity": self.identity,
            "version": self.version and vars(self.version),
            "is_complete": self.is_complete,
            "is_exact": self.is_exact,
            **{name: moment.isoformat() for name in _MOMENTS if (moment := getattr(self, name))},
            "follows_deletes": self.follows_deletes,
            "log": self.log and vars(self.log),
            "seconds_per_row": self.seconds_per_row,
            "sample": self.sample,
            "copy_hash": self.copy_hash,
            "origin": self.origin and vars(self.origin) | {"claimed_at": self.origin.claimed_at.isoformat()},
            "stream": self.stream,
            "masks": dict(self.masks),
            "renames": dict(self.renames),
            "comments": dict(self.comments),
            "declared_key": self.declared_key,
            "hook_error": self.hook_error,
            "lacks_index": self.lacks_index,
        }
        text = json.dumps(document, separators=(",", ":"))
        return text if len(text) <= _PLAIN_BYTES else base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def from_json(cls, sequence: int, text: str) -> TableState:
        document = json.loads(text if text.startswith("{") else zlib.decompress(base64.b64decode(text)))
        version, log, origin, key = map(document.get, ("version", "log", "origin", "declared_key"))
        moments: dict[str, Any] = {
            name: datetime.fromisoformat(document[name]) for name in _MOMENTS if document.get(name)
        }
        return cls(
            sequence=sequence,
            schema=RecordedSchema(
                tuple(map(_column_from_json, document["columns"])),
                document["stamps"],
                tuple(map(tuple, document["generations"])),
                tuple(map(tuple, document.get("retyped", ()))),
                tuple(document.get("excluded", ())),
            ),
            signature=document["signature"],
            cursors={name: CursorState(**cursor) for name, cursor in document["cursors"].items()},
            writers=frozenset(document["writers"]),
            fingerprint=document["fingerprint"],
            source_rows=document["source_rows"],
            target_rows=document["target_rows"],
            forms=document.get("key_forms", {}),
            declared=document.get("declared", {}),
            identity=document.get("identity", ""),
            version=version and RowVersion(**version),
            is_complete=document.get("is_complete", False),
            is_exact=document.get("is_exact"),
            follows_deletes=document.get("follows_deletes", False),
            log=log and LogPosition(**log),
            seconds_per_row=document.get("seconds_per_row"),
            sample=document.get("sample"),
            copy_hash=document.get("copy_hash"),
            origin=origin and Origin(**origin | {"claimed_at": datetime.fromisoformat(origin["claimed_at"])}),
            stream=document.get("stream", {}),
            masks=document.get("masks", {}),
            renames=document.get("renames", {}),
            comments=document.get("comments", {}),
            declared_key=None if key is None else tuple(key),
            hook_error=document.get("hook_error"),
            lacks_index=document.get("lacks_index", False),
            **moments,
        )


@dataclass(frozen=True)
class Checkpoint:
    """How far a load has come. It commits with the rows, and the next load starts from it.

    `watermark` is what the audit row shows, and `moved` gives control rows their new watermarks. The `ledger`
    statements are run last, since they say that their input need not be read again.
    """

    state: TableState
    watermark: str | None = None
    moved: Sequence[tuple[ControlRow, str | None]] = ()
    ledger: Sequence[str] = ()


def _column_to_json(column: RecordedColumn) -> dict[str, Any]:
    """Defaults are left out."""
    plain = vars(ColumnType(column.type.kind))
    document = {name: value for name, value in vars(column.type).items() if name == "kind" or value != plain[name]}
    document["source"] = column.source
    if column.name != column.source:
        document["name"] = column.name
    if column.extent:
        document["extent"] = astuple(column.extent)
    if not column.active:
        document["active"] = False
    return document


def _column_from_json(document: dict[str, Any]) -> RecordedColumn:
    source = document.pop("source")
    name, extent, active = document.pop("name", source), document.pop("extent", None), document.pop("active", True)
    column_type = ColumnType(Kind(document.pop("kind")), **document)
    return RecordedColumn(source, name, column_type, Extent(*extent) if extent else None, active)
