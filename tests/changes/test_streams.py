"""What order, identity and partial rows mean for a copy: it ends right, or it fails and names the cause."""

import json

import pytest

from rowferry.change_files import spool
from rowferry.change_files.destinations import Destination
from rowferry.change_files.planner import TablePlan
from tests.changes.files import COLUMNS, event, json_bytes, logical

pytestmark = pytest.mark.targets("duckdb")
everywhere = pytest.mark.targets()
HOUR = 3_600_000
KEYED = ("copy", "soft-deletes")


def binlog(op, file, pos, row, count=0, *, after_ms=0, server=1, name="shop"):
    source = {"file": f"bin.{file:06}", "pos": pos, "row": count, "server_id": server, "name": name}
    return event(op, after_ms, row, position=source)


def snapshot(lsn, *rows, at=None, is_whole=True):
    marks = ["true"] * (len(rows) - is_whole) + ["last"] * is_whole
    place = {"sequence": json.dumps([None, str(lsn)]), "lsn": lsn}
    return [
        event("r", at or lsn, row, position=place | {"snapshot": mark}) for row, mark in zip(rows, marks, strict=True)
    ]


def live(feed, *columns):
    rows = (row for row in feed.target.rows("t") if not row.get("etl_deleted"))
    return sorted(tuple(row[name] for name in columns or ("id", "name")) for row in rows)


def bare(*events):
    return json_bytes(events, with_schema=False)


def test_a_compressed_transaction_keeps_the_order_of_its_statements(feed):
    inserts = [binlog("c", 1, 900, (key, "new"), key - 1) for key in (1, 2, 3)]
    feed.put("1.json", *inserts, binlog("u", 1, 900, (2, "paid")))
    feed.run()
    feed.put("2.json", binlog("d", 1, 900, (3, "new")))
    feed.run()
    assert live(feed) == [(1, "new"), (2, "paid")]


@pytest.mark.parametrize("delivery", ["two runs", "two files", "one file"])
@pytest.mark.parametrize(("server", "after_ms"), [(2, 1000), (1, 2 * HOUR)])
def test_a_binlog_that_starts_again_fails_its_table(feed, delivery, server, after_ms):
    old, new = binlog("c", 812, 500, (1, "old")), binlog("u", 3, 400, (1, "new"), after_ms=after_ms, server=server)
    feed.put("1.json", *([old, new] if delivery == "one file" else [old]))
    if delivery == "two runs":
        feed.run()
    if delivery != "one file":
        feed.put("2.json", new)
    feed.fails("started again", "--force shop.public.t")
    assert "although" in " ".join(feed.load(force="t").notes)
    assert live(feed) == [(1, "old")]


def test_a_long_statement_and_a_switchover_to_a_higher_file_are_no_restart(feed):
    feed.put("1.json", binlog("c", 1, 900, (1, "began early")))
    feed.run()
    feed.put("2.json", binlog("c", 1, 500, (2, "late file"), after_ms=HOUR // 2))
    feed.put("3.json", binlog("u", 7, 4, (1, "new server"), after_ms=HOUR, server=2))
    feed.run()
    assert live(feed) == [(1, "new server"), (2, "late file")]


def test_a_change_log_takes_a_log_that_starts_again(feed):
    feed.put("1.json", binlog("c", 812, 500, (1, "old")), binlog("u", 3, 4, (1, "new"), after_ms=1000, server=2))
    assert feed.load(transformation_type="change-log").rows_inserted == 2


@pytest.mark.parametrize("later", ["change", "snapshot"])
def test_a_new_postgresql_server_below_the_snapshot_fails_its_table(feed, later):
    feed.put("1.json", *snapshot(9000, (1, "old")))
    feed.run()
    change = event("u", 60_000, (1, "new"), position={"sequence": '["100","110"]', "lsn": 110})
    feed.put("2.json", *([change] if later == "change" else snapshot(100, (1, "new"), at=60_000)))
    feed.fails("started again")


@pytest.mark.parametrize("runs", [1, 2])
def test_a_transaction_that_was_open_during_the_snapshot_follows_it(feed, runs):
    def first(op, lsn, row):
        return event(op, 2000, row, position={"sequence": json.dumps([None, str(lsn)]), "lsn": lsn})

    feed.put("1.json", *snapshot(500, (1, "old"), (2, "old"), (3, "old")))
    if runs == 2:
        feed.run()
    early = first("u", 400, (1, "new")), first("c", 410, (4, "new")), first("u", 420, (2, "early"))
    feed.put("2.json", *early, first("d", 430, {"id": 3}), first("u", 600, (2, "late")))
    feed.run()
    assert live(feed) == [(1, "new"), (2, "late"), (4, "new")]


def test_two_connectors_do_not_share_a_table(feed):
    feed.put("eu/1.json", binlog("c", 1, 500, (1, "eu"), name="eu"))
    feed.run()
    feed.put("us/1.json", binlog("c", 1, 700, (1, "us"), name="us"))
    feed.fails('"eu"', '"us"', "target_prefix")
    assert live(feed) == [(1, "eu")]
    feed.run(force="t")
    feed.put("us/2.json", binlog("c", 1, 800, (2, "us"), name="us"))
    feed.run()
    assert live(feed) == [(1, "us"), (2, "us")]


@everywhere
@pytest.mark.parametrize("mode", KEYED)
def test_a_whole_snapshot_removes_the_rows_that_it_lacks(feed, mode):
    feed.put("1.json", *snapshot(100, (1, "a"), (2, "b"), (3, "c")))
    feed.run(transformation_type=mode)
    feed.put("2.json", *snapshot(900, (1, "a2"), (3, "c")))
    assert feed.load().rows_deleted == 1
    feed.put("0.json", event("c", 300, (7, "late, and deleted since")))
    feed.run()
    assert live(feed) == [(1, "a2"), (3, "c")]


def test_a_snapshot_removes_nothing_until_it_is_whole(feed):
    feed.put("1.json", *snapshot(100, (1, "a"), (2, "b"), (3, "c")))
    feed.run()
    feed.put("2.json", *snapshot(900, (3, "c")))
    feed.put("3.json", *snapshot(900, (1, "a"), is_whole=False))
    feed.run(max_files_to_process=1)
    assert len(live(feed)) == 3
    feed.run()
    assert live(feed) == [(1, "a"), (3, "c")]


def test_snapshot_rows_at_several_positions_remove_none_of_each_other(feed):
    feed.put("1.json", *snapshot(100, (1, "a"), is_whole=False), *snapshot(101, (2, "b")))
    feed.run()
    assert live(feed) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("runs", [1, 2])
def test_a_snapshot_that_lacks_most_rows_waits_for_the_user(feed, runs):
    feed.put("1.json", *snapshot(100, *((key, "a") for key in range(15))))
    if runs == 2:
        feed.run()
    feed.put("2.json", *snapshot(900, (1, "b")))
    feed.fails("holds 1 rows", "lacks 14", "filter")
    feed.run(format={"snapshot": ""})
    assert len(live(feed)) == 15
    feed.put("3.json", *snapshot(950, (1, "c")))
    feed.run(force="t")
    assert live(feed) == [(1, "c")]


@pytest.mark.parametrize("remedy", ["put back", "snapshot", "force"])
def test_a_dropped_table_is_not_built_from_the_files_that_are_left(feed, remedy):
    first = feed.put("1.json", *snapshot(100, (1, "a"), (2, "b")))
    feed.put("2.json", event("c", 200, (3, "c")))
    feed.run()
    content = first.read_bytes()
    first.unlink()
    feed.target.drop("t")
    feed.fails("1 of the files", "1.json")
    feed.fails("1 of the files")
    if remedy == "put back":
        feed.put("restored/1.json", content)
    elif remedy == "snapshot":
        feed.put("3.json", *snapshot(300, (1, "a"), (2, "b"), (3, "c")))
    feed.run(force=["t"] * (remedy == "force"))
    assert live(feed) == [(1, "a"), (2, "b"), (3, "c")][2 * (remedy == "force") :]


def test_a_truncate_alone_makes_no_table_and_counts_once_it_has_rows(feed):
    feed.put("2.json", event("t", 200))
    assert not feed.run().tables
    feed.put("1.json", event("c", 100, (1, "gone")), event("c", 300, (2, "kept")))
    feed.run()
    assert live(feed) == [(2, "kept")]


def moves(values, commit=100, change=str):
    """One statement that adds 1 to each key."""
    for key, value in enumerate(values, 1):
        yield event("d", 200 + key, (key, value), commit=commit)
        yield event("c", 200 + key, (key + 1, change(value)), commit=commit)


@pytest.mark.parametrize("mode", KEYED)
@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize(("values", "change"), [("abc", str), ("aaa", str), ("abc", str.upper)])
def test_keys_shift_past_each_other(feed, mode, runs, values, change):
    feed.put("1.json", *(event("c", 20 + key, (key, value), commit=10) for key, value in enumerate(values, 1)))
    if runs == 2:
        feed.run(transformation_type=mode)
    feed.put("2.json", *moves(values, change=change))
    for again in ("3.json", "4.json"):
        feed.run(transformation_type=mode)
        assert live(feed) == [(key, change(value)) for key, value in enumerate(values, 2)]
        feed.put(again, *list(moves(values, change=change))[2:])


@pytest.mark.targets("duckdb", "postgresql")
@pytest.mark.parametrize("cut", range(1, 6))
def test_a_shift_that_is_cut_between_two_runs(feed, cut):
    feed.put("1.json", *(event("c", 20 + key, (key, value), commit=10) for key, value in enumerate("abc", 1)))
    feed.put("2.json", *list(moves("abc"))[:cut])
    feed.run()
    feed.put("3.json", *list(moves("abc"))[cut:])
    feed.run()
    assert live(feed) == [(2, "a"), (3, "b"), (4, "c")]


@pytest.mark.parametrize("as_updates", [False, True])
def test_a_row_that_moves_twice_in_a_transaction_is_no_shift(feed, as_updates):
    feed.put("1.json", event("c", 20, (1, "a"), commit=10))
    feed.run()
    steps = [
        event("u", 200 + key, (key + 1, value), commit=100, before={"id": key}) for key, value in ((1, "a"), (2, "b"))
    ]
    feed.put("2.json", *(steps if as_updates else moves("aa")))
    feed.run()
    assert live(feed) == [(3, "b" if as_updates else "a")]


def partial(op, lsn, after, before=None):
    return event(op, lsn).payload | {"before": before, "after": after}


@pytest.mark.parametrize("runs", [1, 2])
def test_a_field_that_is_absent_keeps_its_value(feed, runs):
    feed.put("1.json", bare(*(partial("c", key, {"id": key, "name": "n", "body": "b"}) for key in range(1, 6))))
    if runs == 2:
        feed.run()
    feed.put(
        "2.json",
        bare(
            partial("u", 11, {"id": 1, "name": "new"}),
            partial("u", 12, {"id": 2, "body": None}),
            partial("u", 13, {"name": "keyed by before"}, {"id": 3}),
            partial("u", 14, {"id": 40, "name": "moved"}, {"id": 4}),
            partial("u", 15, {"id": 5, "name": "old lacks key"}, {"name": "n"}),
        ),
    )
    feed.put("3.json", bare(partial("u", 16, {"id": 1, "body": "newer"})))
    assert not [note for note in feed.load().notes if "unavailable" in note]
    assert feed.values() == [
        *((1, "new", "newer"), (2, "n", None), (3, "keyed by before", "b")),
        *((5, "old lacks key", "b"), (40, "moved", "b")),
    ]


def test_an_old_image_may_hold_only_the_part_of_the_key_that_changed(feed):
    row = {"id": 1, "name": "a", "body": "x"}
    feed.put("1.json", bare(partial("c", 1, row), partial("u", 2, row | {"name": "b"}, {"name": "a"})))
    feed.run(primary_key_override=["t=id,name"])
    assert feed.values() == [(1, "b", "x")]


def test_a_late_insert_fills_the_columns_that_updates_left_out(feed):
    described = {"before": "old", "after": "data", "operation": "type", "table": "table", "position": "n"}
    change = {"table": "t", "old": None}
    feed.put("2.json", bare(change | {"type": "update", "n": 2, "data": {"id": 1, "name": "new"}}))
    feed.run(format=described)
    feed.put("1.json", bare(change | {"type": "insert", "n": 1, "data": {"id": 1, "name": "old", "body": "b"}}))
    feed.run(format=described)
    assert feed.values() == [(1, "new", "b")]


@everywhere
def test_a_new_column_gives_old_rows_its_default(feed):
    added = {
        "tier": {"type": "string", "optional": False, "default": "it's basic"},
        "rank": {"type": "int32", "default": 7},
        "is_new": {"type": "boolean", "default": True},
        "since": logical("int32", "time.Date") | {"default": 19782},
    }
    feed.put("1.json", event("c", 10, (1, "a")))
    feed.run()
    feed.put("2.json", event("c", 20, (2, "b", None, "gold", None, False), columns=COLUMNS | added))
    feed.run()
    changed = added | {"tier": added["tier"] | {"default": "a later default"}}
    feed.put(
        "3.json",
        event("c", 15, (3, "late")),
        event("u", 30, (2, "b", None, "gold", None, False), columns=COLUMNS | changed),
    )
    feed.run()
    old = ("it's basic", 7, True, "2024-02-29")
    rows = [(*row[:-1], row[-1] and str(row[-1])) for row in feed.values("id", *added)]
    assert rows == [(1, *old), (2, "gold", None, False, None), (3, *old)]


@pytest.mark.parametrize(
    "added", [{"type": "int64", "optional": False}, logical("int64", "time.Timestamp") | {"default": 0}]
)
def test_a_new_column_whose_old_values_are_unknown_waits_for_a_snapshot(feed, added):
    feed.put("1.json", event("c", 10, (1, "a")))
    feed.run()
    feed.put("2.json", event("c", 20, (2, "b", None, 5000), columns=COLUMNS | {"made": added}))
    feed.fails('"made"', "1 older rows", "snapshot")
    feed.put("3.json", event("r", 30, (1, "a", None, 4000), columns=COLUMNS | {"made": added}))
    feed.run()
    assert all(made for (made,) in feed.values("made"))


@pytest.mark.parametrize(
    ("type_", "stated", "other"),
    [("string", "", "x"), ("string", "usr_", "usr_7"), ("int32", 0, 5), ("boolean", False, True)],
)
def test_a_default_may_stand_for_an_expression_until_a_row_holds_it(feed, type_, stated, other):
    columns = COLUMNS | {"made": {"type": type_, "default": stated}}
    feed.put("1.json", event("c", 10, (1, "a")))
    feed.run()
    feed.put("2.json", event("c", 20, (2, "b", None, other), columns=columns))
    feed.fails('"made"', "function", "--source", "snapshot")
    feed.put("3.json", event("c", 30, (3, "c", None, stated), columns=columns))
    feed.run()
    assert feed.values("id", "made") == [(1, stated), (2, other), (3, stated)]


@pytest.mark.targets("duckdb", "postgresql")
@pytest.mark.parametrize(("key", "runs", "with_schema"), [("name", 1, False), ("name", 2, True), ("id,name", 2, False)])
def test_a_delete_that_does_not_hold_the_key_fails_its_table(feed, key, runs, with_schema):
    feed.settings = {"primary_key_override": f"t={key}"}
    feed.put("1.json", json_bytes([event("c", 1, (1, "")), event("c", 2, (2, "b"))], with_schema=with_schema))
    if runs == 2:
        feed.run()
    feed.put("2.json", json_bytes([event("d", 3, (2, ""))], with_schema=with_schema))
    feed.fails('"name"', "replica identity", "FULL")
    assert runs == 1 or live(feed) == [(1, ""), (2, "b")]


def test_the_epoch_in_a_delete_does_not_hide_that_its_key_is_made_up(feed):
    columns = {"id": "int32", "name": "string", "made": "string"}
    events = [event("c", 1, (2, "b", "2024-01-01T00:00:00.000000Z"), columns=columns)]
    events.append(event("d", 2, (2, "", "1970-01-01T00:00:00.000000Z"), columns=columns))
    feed.put("1.json", json_bytes(events, with_schema=False))
    feed.fails('"name" seems to be', primary_key_override="t=name")


def test_a_key_may_really_be_zero(feed):
    feed.settings = {"primary_key_override": "t=id,name"}
    feed.put("1.json", *(event("c", lsn, row) for lsn, row in enumerate([(5, ""), (5, "b"), (0, "b")], 1)))
    feed.run()
    for name in ("2.json", "3.json"):
        feed.put(name, event("d", 10, (5, "")), event("d", 11, (0, "b")))
        feed.run()
    assert live(feed) == [(5, "b")]


def test_a_column_that_is_no_longer_excluded_gets_no_default(feed):
    columns = COLUMNS | {"tier": {"type": "string", "default": "basic"}}
    feed.put("1.json", event("c", 10, (1, "a", None, "gold"), columns=columns))
    feed.run(exclude_columns="t=tier")
    feed.put("2.json", event("c", 20, (2, "b", None, "gold"), columns=columns))
    feed.run()
    assert feed.values("id", "tier") == [(1, None), (2, "gold")]


def test_the_events_of_a_busy_key_are_not_all_held_at_once(feed, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    held, partitions = [], spool.Spool.partitions
    monkeypatch.setattr(
        spool.Spool, "partitions", lambda *given: (held.append(len(x)) or x for x in partitions(*given))
    )
    feed.put("1.json", *(event("u", lsn, (1, f"n{lsn}")) for lsn in range(1, 501)))
    feed.run()
    assert live(feed) == [(1, "n500")]
    assert 0 < sum(held) < 10


def test_offsets_of_different_partitions_are_no_restart(feed):
    def record(key, hours):
        return {"id": key, "name": "n", "__op": "c", "__lsn": key, "__source_ts_ms": hours * HOUR}

    for partition, offset, hours in ((0, 5000, 1), (1, 5, 9)):
        feed.put(f"shop.public.t+{partition}+{offset}.json", bare(record(partition, hours)))
        feed.put(f"shop.public.t+{partition}+{offset}.keys.json", bare({"id": partition}))
    feed.run()
    assert live(feed) == [(0, "n"), (1, "n")]


def test_a_key_that_is_deleted_twice_in_a_compressed_transaction_is_gone(feed):
    feed.put("1.json", binlog("c", 1, 100, (1, "a")))
    feed.run()
    steps = ("d", (1, "a")), ("c", (1, "b")), ("c", (2, "b")), ("d", (1, "b"))
    feed.put("2.json", *(binlog(op, 1, 900, row) for op, row in steps))
    feed.run()
    assert live(feed) == [(2, "b")]


@pytest.mark.parametrize("deleted", ["b", ""], ids=["whole row", "filler"])
def test_a_late_delete_does_not_make_a_shift_of_an_insert_and_its_delete(feed, deleted):
    feed.put("1.json", event("c", 10, (1, "a")))
    feed.put("3.json", event("c", 101, (1, "b"), commit=100), event("d", 102, (1, deleted), commit=100))
    feed.run()
    feed.put("2.json", event("d", 20, (1, "a")))
    feed.run()
    assert live(feed) == []


def test_two_shifts_that_also_change_a_column(feed):
    events = [event("c", key, (key, value), commit=1) for key, value in enumerate("abc", 1)]
    for turn in (1, 2):
        for key, value in enumerate("abc", turn):
            halves = ("d", (key, value * turn)), ("c", (key + 1, value * (turn + 1)))
            events += [event(op, 100 * turn + key, row, commit=100 * turn) for op, row in halves]
    feed.put("1.json", *events)
    feed.run()
    assert live(feed) == [(3, "aaa"), (4, "bbb"), (5, "ccc")]


@pytest.mark.parametrize("runs", [1, 2])
def test_snapshot_rows_with_no_position_load_after_a_whole_snapshot(feed, runs):
    columns = COLUMNS | {"rank": {"type": "int32", "default": 7}}
    feed.put("1.json", *snapshot(100, (1, "a")))
    if runs == 2:
        feed.run()
    unplaced = {"sequence": "", "lsn": 0, "snapshot": "incremental"}
    feed.put("2.json", event("r", 200, (2, "b", None, 5), columns=columns, position=unplaced))
    feed.run()
    assert live(feed, "id", "rank") == [(1, 7), (2, 5)]


def test_a_renamed_column_does_not_get_its_default(feed):
    feed.put("1.json", event("c", 10, (1, "a", "paid")))
    feed.run()
    renamed = {"id": "int32", "name": "string", "state": {"type": "string", "default": "new"}}
    feed.put("2.json", event("c", 20, (2, "b", "new"), columns=renamed))
    feed.fails('"state"', "renamed")


def test_a_table_whose_state_has_no_stream_is_guarded_by_its_last_file(feed, monkeypatch):
    feed.put("1.json", binlog("c", 812, 500, (1, "old")))
    with monkeypatch.context() as patch:
        patch.setattr(TablePlan, "remembered", {})
        patch.setattr(Destination, "remembered", {})
        feed.run()
    monkeypatch.setattr(Destination, "remembered", {})
    feed.put("2.json", binlog("u", 3, 400, (1, "new"), after_ms=1000, server=2))
    feed.fails("started again")


@pytest.mark.parametrize("runs", [1, 2])
def test_the_transaction_after_a_later_snapshot_follows_it(feed, runs):
    feed.put("1.json", event("c", 300, (1, "a"), commit=200), event("c", 305, (2, "a"), commit=200))
    feed.put("2.json", *snapshot(1000, (1, "a"), (2, "a")))
    if runs == 2:
        feed.run()

    def change(op, lsn, row):
        return event(op, 60_000, row, position={"sequence": json.dumps(["310", str(lsn)]), "lsn": lsn})

    feed.put("3.json", change("u", 900, (1, "begun before")), change("c", 1150, (3, "new")))
    feed.run()
    assert live(feed) == [(1, "begun before"), (2, "a"), (3, "new")]


def test_a_return_to_the_first_server_fails_its_table(feed):
    feed.put("1.json", binlog("c", 5, 4, (1, "a")))
    feed.put("2.json", binlog("u", 9, 4, (1, "b"), after_ms=1000, server=2))
    feed.run()
    feed.put("3.json", binlog("u", 6, 4, (1, "c"), after_ms=2000))
    feed.fails("started again")
