"""A table's state comes back from its stored form whole."""

from dataclasses import MISSING, fields, replace
from datetime import UTC, datetime

from rowferry.model.log import LogPosition
from rowferry.model.reading import RowVersion
from rowferry.model.state import CursorState, Origin, RecordedColumn, RecordedSchema, TableState
from rowferry.model.types import ColumnType, Extent, Kind

COLUMN = RecordedColumn("Paid", "paid", ColumnType(Kind.DECIMAL, 9, 2), Extent(3, 1, False, 5), active=False)
CURSOR = CursorState("7", "5", read_all=True)
SCHEMA = RecordedSchema((COLUMN,), {"etl_batch_id": "etl_etl_batch_id"}, (("paid",),), (("paid",),), ("paid",))
STATE = TableState(
    3, SCHEMA, "signature", {"seq": CURSOR}, frozenset({"1:2"}), "fingerprint", 10, 11, {"id": "char(2)"}
)
VERSION = RowVersion(2**40, "server", shows_restores=False, parts={"16384": "16390"}, writes=5)
STATE = replace(STATE, declared={"id": "ab12"}, identity="7", version=VERSION, is_complete=True, is_exact=False)
STATE = replace(
    STATE, verified_at=datetime(2024, 1, 1, tzinfo=UTC), seconds_per_row=1e-6, sample="some", copy_hash="17"
)
STATE = replace(STATE, origin=Origin("db:1/shop", "7/8", "xfr_t.sql", "meta.control", datetime(2024, 1, 2, tzinfo=UTC)))
STATE = replace(STATE, stream={"truncated_at": "01"}, log=LogPosition("owner", "17", "table", shows_all=False))
STATE = replace(STATE, follows_deletes=True, masks={"a": "null"}, renames={"a": "b"}, comments={"": "1f"})
STATE = replace(STATE, declared_key=(), hook_error="it failed", lacks_index=True)
STATE = replace(STATE, logged_at=datetime(2024, 1, 3, tzinfo=UTC), counted_at=datetime(2024, 1, 4, tzinfo=UTC))


def test_every_field_is_stored():
    """A new field fails this until it has a value above, and a place in `to_json` and `from_json`."""
    for record in (COLUMN, CURSOR, SCHEMA, VERSION, STATE):
        for field in fields(record):
            default = field.default if field.default_factory is MISSING else field.default_factory()
            assert getattr(record, field.name) != default, field.name
    assert TableState.from_json(3, STATE.to_json()) == STATE
