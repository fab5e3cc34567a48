"""What a run does with late, damaged and surplus files, and with settings that change."""

import itertools
import json
import tempfile

import pytest

from rowferry import ConfigError, DatabaseError
from rowferry.change_files import spool
from rowferry.cli import main
from tests.changes.files import COLUMNS, UNAVAILABLE, avro_bytes, event, json_bytes, logical
from tests.support.statements import before_each_statement

pytestmark = pytest.mark.targets("duckdb")
WIDER = {**COLUMNS, "added": "int32"}


def test_a_damaged_file_stops_its_own_table_there(feed):
    feed.settings = {"primary_key": ["t=id", "u="]}
    for number, table in itertools.product((1, 2, 10), "tu"):
        feed.put(f"{table}/{number}.avro", event("c", number, (number,), table=table))
    whole = (feed.folder / "t/2.avro").read_bytes()
    feed.put("t/2.avro", whole[:-20])
    entry = feed.fails("t/2.avro is cut off", "The files before it were applied")
    assert (entry.target_table_name, entry.rows_inserted, entry.notes) == (
        "t",
        1,
        ("1 more files wait for the next run.",),
    )
    assert (feed.values("id"), len(feed.values(table="u"))) == ([(1,)], 3)
    feed.fails("t/2.avro is cut off", "Its rows were not changed")
    feed.put("t/2.avro", whole)
    feed.run()
    assert feed.values("id") == [(1,), (2,), (10,)]
    assert [(one.target_table, one.load_type, one.last.status) for one in feed.status()] == [
        ("t", "CHANGES_COPY", "loaded"),
        ("u", "CHANGES_CHANGE_LOG", "unchanged"),
    ]
    assert len(feed.target.rows(("load_metadata", "load_audit"))) == 6


def test_a_file_of_several_tables_fails_only_for_the_one_at_fault(feed):
    feed.settings = {"primary_key": ["t=id", "u="]}
    feed.put("all.json", event("c", 1, (1,)), event("d", 2), event("c", 3, (3,), table="u"))
    for _ in range(2):
        feed.fails("all.json has a delete, event 2, with no value for the key (id)")
        assert feed.values("id", table="u") == [(3,)]
    assert ("main", "t") not in feed.target.tables()


def test_other_files_are_counted_and_an_unknown_one_fails(feed):
    feed.put("t/1.avro", event("c", 1, (1,)))
    for name in ("_SUCCESS", "t/.1.avro.crc", "t/1.keys.avro", "offsets.json", "schemas/t.json", "empty.jsonl"):
        feed.put(name, b"" if "empty" in name else b'{"a": 1}')
    assert "Passed over 6 files" in feed.run().notices[0]
    feed.put("weather/1.json", b'{"station": 1}')
    assert feed.fails("weather/1.json", "known shape", "[changes.format]").table_name == "weather/1.json"


def test_the_file_limit_holds_for_each_table(feed):
    feed.settings = {"primary_key": ["t=id", "u="]}
    for number, table in itertools.product(range(8, 14), "tu"):
        feed.put(f"{table}-{number}.avro", event("c", number, (number,), table=table))
    feed.run(max_files_to_process="4")
    assert feed.values("id") == feed.values("id", table="u") == [(8,), (9,), (10,), (11,)]
    assert [entry.rows_read for entry in feed.run(max_files_to_process=4).tables] == [2, 2]


def test_events_at_one_position_go_by_file_then_row(feed):
    same = {"file": "", "pos": 0, "row": 0}
    feed.put("10.json", event("u", 0, (1, "third"), position=same), event("u", 0, (1, "last"), position=same))
    feed.run()
    feed.put("9.json", event("u", 0, (1, "first"), position=same), event("u", 0, (1, "second"), position=same))
    feed.run()
    assert feed.values("name") == [("last",)]


def test_a_repeated_file_changes_nothing(feed):
    events = [event("r", 1, (1, "a", "large")), event("u", 2, (1, "b", UNAVAILABLE))]
    feed.put("1.avro", *events)
    first = feed.run()
    feed.put("2.avro", *events)
    assert (feed.load().status, feed.values("etl_batch_id")) == ("unchanged", [(first.audit_id,)])


def test_a_value_that_no_file_has_given_is_reported_until_one_does(feed):
    feed.put("2.avro", event("u", 2, (1, "b", UNAVAILABLE)))
    assert '1 values in column "body" are unavailable' in feed.load().notes[0]
    feed.put("1.avro", event("c", 1, (1, "a", "large")))
    assert (feed.load().notes, feed.values()) == ((), [(1, "b", "large")])


def test_a_full_before_image_gives_the_value_and_shows_a_new_key(feed):
    feed.put("1.avro", event("u", 2, (2, "b", UNAVAILABLE), before={"id": 1, "name": "a", "body": "large" * 9}))
    feed.put("0.avro", event("c", 1, (1, "a", "older")))
    feed.run()
    assert feed.values() == [(2, "b", "large" * 9)]


def test_the_filler_in_a_before_image_of_the_key_is_not_the_large_value(feed):
    feed.put("0.avro", event("c", 1, (1, "a", "large")), event("c", 2, (2, "a", "large")))
    updates = [
        event("u", 2 + key, (key, "b", UNAVAILABLE), before={"id": key, "body": filler})
        for key, filler in ((1, ""), (2, "n/a"))
    ]
    feed.put("1.avro", *updates)
    feed.run()
    assert feed.values() == [(1, "b", "large"), (2, "b", "large")]


def test_events_with_no_position_among_others_are_noted(feed):
    nowhere = {"file": "", "pos": 0, "row": 0}
    feed.put("1.json", event("r", 1, (1, "first"), position=nowhere))
    assert feed.load().notes == ()
    feed.put("2.json", event("u", 2, (1, "changed"), position={"file": "log.000001", "pos": 4, "row": 0}))
    assert feed.load().notes == ()
    feed.put("3.json", event("r", 3, (1, "again"), position=nowhere))
    assert "1 events have no log position" in feed.load().notes[0]
    assert feed.values("name") == [("changed",)]


def test_equal_rows_with_no_key_are_not_called_repeats_for_certain(feed):
    feed.settings = {"primary_key": "u="}
    for name in ("1.json", "2.json"):
        feed.put(name, event("r", 1, (1, "same"), table="u"))
    assert "may be equal rows" in feed.load().notes[-1]


@pytest.mark.targets("duckdb", "postgresql")
def test_a_key_change_needs_no_old_file_while_the_target_holds_the_row(feed):
    columns = {
        "id": logical("string", "data.Uuid"),
        "at": logical("int64", "time.MicroTimestamp"),
        "part": "string",
        "body": "bytes",
    }
    old, new = (("00000000-0000-0000-0000-00000000000" + digit, 5, "a| %'") for digit in "12")
    feed.settings = {"primary_key": "t=id,at,part"}
    expired = feed.put("1.avro", event("c", 1, (*old, b"large"), columns=columns))
    feed.run()
    expired.unlink()
    feed.put(
        "2.avro", event("d", 2, old, columns=columns), event("c", 2, (*new, UNAVAILABLE.encode()), columns=columns)
    )
    feed.run()
    assert [(str(key), bytes(body)) for key, body in feed.values("id", "body")] == [(new[0], b"large")]


def test_a_late_file_from_before_a_truncate_does_not_hide_a_value_handed_on(feed):
    feed.put("2.avro", event("t", 2), event("d", 4, (1,)), event("c", 4, (2, "b", UNAVAILABLE)))
    feed.run()
    feed.put("1.avro", event("c", 1, (2, "truncated", "x")), event("c", 3, (1, "a", "large")))
    feed.run()
    assert feed.values() == [(2, "b", "large")]


def test_a_table_with_no_key_keeps_equal_rows(feed):
    feed.settings = {}
    events = [event("r", 1, (1, "twin")), event("r", 1, (1, "twin")), event("c", 2, (1, "twin"))]
    feed.put("1.avro", *events, *events)
    feed.run(primary_key="t=")
    feed.put("2.json", *events)
    assert "no key" in feed.load().notes[0]
    assert feed.values("etl_change_type") == [("c",), ("r",), ("r",)]
    feed.put("3.avro", event("c", 3, (3,)))
    feed.fails("while it had no key", "drop", primary_key="t=id")


@pytest.mark.parametrize("reset", ["drop", "delete"])
def test_a_dropped_or_emptied_table_is_built_again(feed, reset):
    feed.put("1.avro", event("c", 1, (1,)), event("c", 2, (2,)), event("d", 3, (2,)))
    feed.run()
    feed.put("2.avro", event("c", 4, (4,)))
    feed.fails("built as copy, not as soft-deletes", transformation_type="soft-deletes")
    getattr(feed.target, reset)("t")
    feed.run(transformation_type="soft-deletes")
    assert feed.values("id", "etl_deleted") == [(1, False), (2, True), (4, False)]


def test_a_table_that_cannot_be_counted_fails_alone_and_no_emptied_table_is_missed(feed):
    def refuse(sql):
        if "COUNT(*)" in sql and '"u"' in sql:
            raise DatabaseError("permission denied for table u.")

    feed.settings = {"primary_key_override": ["t=id", "u=id"]}
    feed.put("1.avro", event("c", 1, (1,)), event("c", 2, (1,), table="u"))
    feed.run()
    for name in ("t", "u"):
        feed.target.delete(name)
    feed.put("2.avro", event("c", 3, (2,)), event("c", 4, (2,), table="u"))
    with before_each_statement(refuse):
        assert feed.fails("permission denied").table_name == "u"
    assert (feed.values("id"), feed.values("id", table="u")) == ([(1,), (2,)], [])
    feed.run()
    assert feed.values("id", table="u") == [(1,), (2,)]


def test_a_table_keeps_its_key_and_mode_when_a_run_names_neither(feed):
    feed.put("1.avro", event("c", 1, (1, "a")))
    feed.run(transformation_type="soft-deletes")
    feed.put("2.avro", event("d", 2, (1, "a")))
    feed.fails("built on the key (id), not (name)", primary_key_override="t=name")
    feed.settings = {}
    feed.run()
    assert feed.values("id", "etl_deleted") == [(1, True)]


def test_another_key_or_mode_is_refused_even_with_no_new_file(feed):
    feed.put("1.avro", event("c", 1, (1, "a")))
    feed.run()
    feed.fails("built on the key (id), not (name)", primary_key_override="t=name")
    feed.fails("built as copy, not as soft-deletes", transformation_type="soft-deletes")
    assert feed.load().status == "unchanged"


def test_drift_actions(feed):
    feed.put("1.avro", event("c", 10, (1, "a")))
    feed.run()
    feed.put("2.avro", event("c", 20, (2, "b", None, 7), columns=WIDER))
    feed.fails('"added" is new', "Set schema_drift_action to update", schema_drift_action="Fail Job")
    assert "skipped because schema_drift_action is skip" in feed.load(schema_drift_action="skip").notes[0]
    assert "added" not in feed.columns()
    feed.put("3.avro", event("c", 30, (2**40, "c", None, 8), columns={**WIDER, "id": "int64"}))
    feed.run(schema_drift_action="Update Target")
    feed.put("0.avro", event("c", 5, (5, "late, from before both changes")))
    feed.run(schema_drift_action="fail")
    assert feed.values("id", "added") == [(1, None), (2, None), (5, None), (2**40, 8)]
    feed.put("4.avro", event("u", 40, (2**40, "d"), columns={**COLUMNS, "id": "int64"}))
    assert 'dropped "added"' in feed.load().notes[0]
    assert feed.values("id", "name", "added")[3] == (2**40, "d", None)


def test_names_and_excluded_columns(feed):
    feed.put("1.json", event("c", 1, (1, "secret")), event("c", 2, (2, "b"), schema="sales"))
    assert ["would share the target t" in entry.error for entry in feed.attempt().tables] == [True, True]
    feed.settings["exclude_columns"] = [{"source_schema": "public", "source_table": "t", "source_column": "name"}]
    feed.run(fully_qualify_target_table="Y", target_prefix="cdc_", target_schema="raw", stage_prefix="tmp_")
    feed.run(use_source_schema="Y")
    made = {("raw", "cdc_shop_public_t"), ("raw", "cdc_shop_sales_t"), ("public", "t"), ("sales", "t")}
    assert {name for name in feed.target.tables() if name[0] != "load_metadata"} == made
    assert feed.columns(("public", "t")) == ["id", "body", "etl_batch_id", "etl_position"]
    assert feed.values("name", table=("sales", "t")) == [("b",)]


def test_a_name_in_the_wrong_case_is_refused_and_an_unknown_one_is_noticed(feed):
    feed.put("1.avro", event("c", 1, (1,)))
    feed.fails("case sensitive", primary_key_override="T=id")
    feed.fails('Did you mean "id"', primary_key_override="t=ID")
    feed.fails('exclude_columns spells "Name"', exclude_columns="t=Name")
    assert 'exclude_columns names "other"' in feed.run(exclude_columns="other=phone").notices[0]


MATILLION = {
    "id": "integer",
    "name": "text",
    "mtln_cdc_filename": "text",
    "mtln_cdc_deleted": "boolean",
    "mtln_cdc_last_commit_timestamp": "timestamp",
}


@pytest.mark.targets("duckdb", "postgresql")
def test_adoption_goes_on_from_matillions_table(feed):
    feed.target.create(
        "t",
        MATILLION,
        [
            (1, "theirs", "t/2.avro", False, None),
            (2, "untouched", "t/0.avro", False, None),
            (3, "c", "t/2.avro", False, None),
        ],
    )
    feed.put("t/1.avro", event("u", 1, (1, "late")))
    feed.put("t/2.avro", event("u", 2, (1, "processed")), event("c", 3, (3, "c")))
    feed.put("t/3.avro", event("d", 4, (3,)))
    feed.settings["transformation_type"] = "Copy Table with Soft Deletes"
    feed.fails("--adopt")
    entry = feed.load(adopt=True)
    assert (entry.rows_read, entry.rows_updated, entry.rows_deleted) == (2, 0, 1)
    assert feed.values("name", "mtln_cdc_deleted", "mtln_cdc_filename") == [
        ("c", True, "3.avro"),
        ("theirs", False, "t/2.avro"),
        ("untouched", False, "t/0.avro"),
    ]
    assert feed.load().status == "unchanged"


def test_a_table_with_soft_deletes_is_not_adopted_as_a_copy(feed):
    feed.target.create("t", MATILLION, [(1, "gone", "1.avro", True, None)])
    feed.put("t/2.avro", event("c", 2, (1, "back")))
    feed.fails("soft-deletes", adopt=True, transformation_type="copy")
    feed.target.update("t", {"mtln_cdc_deleted": False})
    feed.fails("soft-deletes", adopt=True)
    feed.run(adopt=True, transformation_type="copy")
    assert feed.values("name") == [("back",)]


def test_an_adopted_change_log_gets_only_the_new_events(feed):
    feed.target.create("t", MATILLION, [(1, "a", "1.avro", False, None)])
    feed.put("t/2.avro", event("u", 2, (1, "b")))
    feed.fails("could repeat events", adopt=True, transformation_type="Change Log")
    feed.put("t/1.avro", event("c", 1, (1, "a")))
    feed.run(adopt=True, transformation_type="Change Log")
    assert feed.values("name", "mtln_cdc_last_change_type") == [("a", None), ("b", "u")]


def test_a_newer_ledger_is_refused(feed):
    feed.put("1.avro", event("c", 1, (1,)))
    feed.run()
    feed.target.update(("load_metadata", "change_files"), {"format_version": 99})
    with pytest.raises(ConfigError, match="format version 99"):
        feed.run()


PROJECT = """
[changes]
cloud_storage_url = "changes"
transformation_type = "Copy Table with Soft Deletes"
append_metadata = "Y"
metadata_names = "matillion"
warehouse = "[Environment Default]"
target_database = "ANALYTICS"
external_stage = "CDC_STAGE"
primary_key_override = [["shop", "public", "t", "id"]]
"""


def test_the_command_takes_the_project_file_and_flags(feed, capsys):
    def run(*arguments):
        status = main(["changes", *arguments, "--target", feed.target.url, "--json"])
        return status, json.loads(capsys.readouterr().out)

    (feed.folder.parent / "rowferry.toml").write_text(PROJECT)
    feed.put("1.avro", event("c", 1, (1,)), event("d", 2, (1,)))
    status, inspection = run("--inspect")
    [table] = inspection["tables"]
    assert (status, table["envelope"], table["key"], table["columns"]["id"]) == (0, "Debezium", ["id"], "integer")
    status, report = run("--fully-qualify-target-table", "changes", "--use-source-schemas", "N")
    assert (status, [notice.split()[0] for notice in report["notices"]]) == (0, ["external_stage", "target_database"])
    assert feed.values("mtln_cdc_deleted", "mtln_cdc_src_table", table="shop_public_t") == [(True, "t")]
    feed.put("2.json", json_bytes([{"station": {"id": 1}}]))
    status, inspection = run("--inspect")
    assert (status, inspection["problems"][0]["fields"]) == (1, ["station.id (untyped)"])
    feed.put("2.avro", avro_bytes([event("c", 3, (3,))])[:-3])
    assert run()[0] == 1
    assert run("no-such-folder")[0] == run("--transformation-type", "mirror")[0] == 2


def test_events_that_wait_on_disk_have_no_name_there_for_a_killed_run_to_leave(feed, tmp_path, monkeypatch):
    temporary, seen = tmp_path / "temporary", []
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    feed.put("1.avro", event("c", 10, (1, "a")))
    with before_each_statement(lambda _: seen.extend(temporary.iterdir())):
        feed.run()
    assert (seen, feed.values("id")) == ([], [(1,)])
