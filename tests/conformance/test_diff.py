"""`audit --checksum` proves a copy, `diff` lists where it differs, and `--repair` mends just that."""

import csv
import json

import pytest

import rowferry
from rowferry.cli import main
from rowferry.model.checksum import json_meaning
from rowferry.model.errors import ConfigError
from tests.conformance import VERSIONED, each_source, each_target, each_target_with_rich_types, once
from tests.conformance.test_values import AWKWARD, column_name, create
from tests.support.proofs import audited, diff, listed, moves, repair, without_row_versions


def loaded(ferry, source, load_type="INCREMENTAL", rows=200, **settings):
    source.create("t", VERSIONED, [(n, n, 1000 * n) for n in range(rows)], key="id")
    ferry.control("t", load_type, "seq", **settings)
    ferry.run(audit_id="first")


def cli(ferry, capsys, *arguments):
    status = main(ferry.command(*arguments)[3:])
    return status, "".join(capsys.readouterr())


@each_target
def test_a_repair_mends_what_differs_and_touches_nothing_else(ferry, source, target):
    loaded(ferry, source, on_delete="DELETE")
    target.update("t", {"v": -1}, id=1)
    target.delete("t", id=2)
    source.delete("t", id=3)
    source.insert("t", (200, 0, 500_000))
    result = repair(ferry)
    assert listed(result) == [("changed", "1", "v"), ("extra", "3"), ("missing", "2"), ("not_yet_loaded", "200")]
    assert (moves(result.repair), result.repair.is_match) == ((2, 1, 1), True)
    assert result.repair.rows_read < 80
    assert [n for n, batch in ferry.values("t", "id", "etl_batch_id") if batch != "first"] == [1, 2, 200]
    assert ferry.watermarks() == ["199000"]
    assert ferry.values(ferry.audit_table, "status", "is_match") == [("audited", False), *[("loaded", True)] * 2]
    ferry.assert_same()


def alter_one_value_of_each_type(ferry, source, target):
    values = {
        neutral: each
        for neutral, each in AWKWARD.items()
        if neutral.partition("(")[0] in source.types and not any(end.why_not(neutral) for end in (source, target))
    }
    rows = [[each[n % len(each)] for each in values.values()] for n in range(len(values))]
    create(source, values, rows)
    ferry.control("t", "FULL", audit_level="checksum")
    entry = ferry.load()
    assert (entry.is_match, entry.checked_columns.count(",")) == (True, len(values))
    for number, (neutral, each) in enumerate(values.items()):
        source.update("t", {column_name(neutral): each[(number + 1) % len(each)]}, id=number)
    assert listed(repair(ferry)) == [("changed", str(n), column_name(neutral)) for n, neutral in enumerate(values)]
    ferry.assert_same()


@each_source
def test_an_altered_value_of_each_of_the_sources_types_is_repaired(ferry, source, target):
    alter_one_value_of_each_type(ferry, source, target)


@each_target_with_rich_types
def test_an_altered_value_of_each_of_the_targets_types_is_repaired(ferry, source, target):
    alter_one_value_of_each_type(ferry, source, target)


@each_target
def test_a_table_without_a_key_is_a_multiset(ferry, source, target):
    source.create("t", {"a": "integer", "b": "integer"}, [*[(n, n) for n in range(100)], (1, 1), (None, None)])
    ferry.control("t", "FULL")
    ferry.run()
    source.insert("t", (None, None), (None, None))
    source.delete("t", a=1)
    result = repair(ferry)
    assert (listed(result), [row.copies for row in result.rows]) == (
        [("extra", "1", "1"), ("missing", None, None)],
        [2, 2],
    )
    ferry.assert_same()


@once
@pytest.mark.parametrize("load_type", ["FULL", "INCREMENTAL"])
def test_duplicates_in_the_target_are_extra_rows(ferry, source, target, load_type):
    loaded(ferry, source, load_type, on_delete="DELETE")
    target.execute("INSERT INTO t SELECT * FROM t WHERE id = 1; INSERT INTO t (id, v) VALUES (2, 0)")
    assert listed(repair(ferry)) == [("extra", "1"), ("extra", "2")]
    ferry.assert_same()


@once
def test_a_repair_leaves_the_rows_that_a_table_keeps_until_on_delete_says_otherwise(ferry, source, target, capsys):
    loaded(ferry, source, rows=3)
    source.delete("t", id=0)
    target.update("t", {"v": -1}, id=1)
    status, shown = cli(ferry, capsys, "diff", "t", "--repair")
    assert (status, "ON_DELETE=DELETE" in shown) == (1, True)
    assert ferry.values("t", "id", "v") == [(0, 0), (1, 1), (2, 2)]

    target.execute("INSERT INTO t SELECT * FROM t WHERE id = 1")
    assert "Delete their rows" in diff(ferry, repair=True).repair.error
    assert ferry.values("t", "id") == [0, 1, 1, 2]

    ferry.control("t", "INCREMENTAL", "seq", on_delete="DELETE")
    repair(ferry)
    ferry.assert_same()


@once
def test_a_repair_of_duplicates_drops_no_flagged_row(ferry, source, target):
    loaded(ferry, source, on_delete="FLAG")
    target.execute("INSERT INTO t (id, etl_deleted) SELECT range, range > 199 FROM range(199, 400)")
    ferry.control("t", "INCREMENTAL", "seq", on_delete="DELETE")
    assert "Delete their rows" in diff(ferry, repair=True).repair.error
    target.delete("t", id=199)
    repair(ferry)
    assert ferry.values("t", "id") == list(range(400))


@once
def test_a_repair_keeps_the_versions_in_another_tools_table(ferry, source, target):
    source.create("t", VERSIONED, [(1, 11, 2)], key="id")
    target.create("t", VERSIONED, [(1, 10, 1), (1, 11, 2)])
    ferry.control("t", "INCREMENTAL", "seq")
    result = diff(ferry, repair=True)
    assert (result.ok, "APPEND" in result.repair.error, ferry.values("t", "v")) == (False, True, [10, 11])


@once
def test_another_tools_table_is_proved_in_its_own_types(ferry, source, target):
    columns = {"id": "integer", "price": "decimal(5,1)", "day": "date"}
    source.create("t", columns, [(1, 2, "2024-02-29"), (2, None, None)], key="id")
    wider = {"day": "timestamp", "price": "decimal(20,6)", "id": "decimal(38,0)", "note": "text"}
    target.create("t", wider, [("2024-02-29", 2, 1, "x"), (None, None, 2, None)])
    ferry.control("t", "FULL")
    assert audited(ferry).is_match
    target.execute("UPDATE t SET price = 2.000001, day = '2024-02-29 00:00:01' WHERE id = 1")
    assert listed(diff(ferry)) == [("changed", "1", "price", "day")]
    assert target.columns("t") == list(wider)


@once
def test_the_audit_table_records_the_checksums(ferry, source, target):
    loaded(ferry, source, audit_level="checksum", verify="never")
    target.update("t", {"v": -1}, id=1)
    assert ferry.load(audit_id="second").is_match is False
    ferry.call(rowferry.audit, audit_id="third")
    columns = ["audit_id", "is_match", "checked_columns", "source_checksum", "target_checksum"]
    assert [(*rest, ours == theirs) for *rest, ours, theirs in ferry.values(ferry.audit_table, *columns)] == [
        ("first", True, "id, v, seq", True),
        ("second", False, "id, v, seq", False),
        ("third", False, "id, v, seq", False),
    ]


@once
def test_rows_past_the_watermark_are_no_mismatch(ferry, source, target):
    loaded(ferry, source)
    source.insert("t", (200, 0, 500_000))
    source.update("t", {"v": 0, "seq": 500_000}, id=5)
    entry = audited(ferry)
    assert (entry.is_match, entry.rows_not_yet_loaded) == (True, 2)
    source.update("t", {"v": 0}, id=6)
    entry = audited(ferry)
    assert (entry.is_match, entry.rows_not_yet_loaded, entry.rows_changed) == (False, 2, 1)


@pytest.mark.sources("postgresql")
@pytest.mark.targets("duckdb")
def test_each_type_of_cursor_tells_what_is_not_yet_loaded(ferry, source, monkeypatch):
    without_row_versions(monkeypatch, source)
    cursors = {
        "timestamptz": ("2024-01-01 10:00:00+02", "2024-01-01 08:00:00.000001+00"),
        "timestamp": ("2024-01-01 10:00:00", "2024-01-01 10:00:00.000001"),
        "date": ("2024-01-01", "2024-01-02"),
        "number": ("9007199254740992", "9007199254740993"),
        "decimal(9,2)": ("9.99", "10"),
        "text": ("a", "b"),
        "binary": (b"\x7f", b"\x80"),
    }
    for neutral, (old, _) in cursors.items():
        source.create(column_name(neutral), {"id": "integer", "at": neutral}, [(1, old)], key="id")
        ferry.control(column_name(neutral), "INCREMENTAL", "at")
    ferry.run()
    for neutral, (old, new) in cursors.items():
        source.insert(column_name(neutral), (2, old), (3, new))
    entries = ferry.call(rowferry.audit, checksum=True).tables
    found = {entry.table_name: (entry.rows_missing, entry.rows_not_yet_loaded) for entry in entries}
    assert found == {column_name(neutral): (1, 1) for neutral in cursors}


@once
def test_filters_exclusions_overrides_and_flags_are_honoured(ferry, source):
    loaded(
        ferry, source, on_delete="FLAG", row_filter="id < 50 OR id > 190", exclude_columns="v", column_types="id=text"
    )
    source.delete("t", id=1)
    ferry.run()
    source.update("t", {"v": 0})
    source.delete("t", id=100)
    entry = audited(ferry)
    assert (entry.is_match, entry.source_row_count, entry.checked_columns) == (True, 58, "id, seq")
    source.delete("t", id=2)
    assert listed(repair(ferry)) == [("extra", "2")]
    assert [key for key, flag in ferry.values("t", "id", "etl_deleted") if flag] == ["1", "2"]


@once
def test_an_append_target_must_hold_the_source_and_may_hold_more(ferry, source, target):
    loaded(ferry, source, "APPEND")
    source.update("t", {"v": 0, "seq": 500_000}, id=5)
    source.delete("t", id=6)
    source.delete("t", id=7)
    ferry.run()
    assert audited(ferry).is_match is True
    target.delete("t", id=8)
    assert audited(ferry).is_match is False
    result = repair(ferry)
    assert (listed(result), moves(result.repair), len(target.rows("t"))) == ([("missing", "8")], (1, 0, 0), 201)


@once
def test_a_column_that_is_not_loaded_yet_is_named_and_not_compared(ferry, source, target):
    loaded(ferry, source)
    source.add_column("t", "extra", "integer", 5)
    entry = audited(ferry)
    assert (entry.is_match, "does not cover: extra" in "".join(entry.notes)) == (True, True)
    target.delete("t", id=1)
    repair(ferry)
    ferry.assert_same()


@once
def test_a_repair_does_not_wave_drift_through(ferry, source, target):
    loaded(ferry, source, on_drift="FAIL")
    source.drop_column("t", "v")
    target.delete("t", id=1)
    result = diff(ferry, repair=True)
    assert (listed(result), result.ok) == ([("missing", "1")], False)
    assert "ON_DRIFT" in result.repair.error
    ferry.fails("ON_DRIFT")


@pytest.mark.sources("sqlite")
@pytest.mark.targets("duckdb", "postgresql")
def test_a_wide_table_names_the_column_that_differs(ferry, source):
    columns = {f"c{n}": "integer" for n in range(300)}
    source.create("t", columns, [(n,) * 300 for n in range(3)], key="c0")
    ferry.control("t", "MIRROR")
    ferry.run()
    source.update("t", {"c299": None}, c0=1)
    assert listed(repair(ferry)) == [("changed", "1", "c299")]


def test_json_that_the_target_respells_is_compared_by_meaning():
    assert json_meaning('{"b": [1.50, 1e2, -0], "a": "é"}') == json_meaning('{"a":"\\u00e9","b":[1.5,100,0.0]}')
    different = ["1", '"1"', "true", "[1]", "0.1", "0.10000000000000000001", "1e400", "1e99999999999999999999", "{"]
    assert len(set(map(json_meaning, different))) == len(different)
    assert json_meaning('{"n": 12.50}') == '{"n":12.5}'


@once
def test_the_csv_has_every_difference_and_no_formula(ferry, source, capsys):
    keys = ["=1+1", "+x", "-5", "@a", "\tb", 'c,"d"\n', "[bold]e"]
    source.create("t", {"=code": "varchar(9)", "-v": "integer"}, [(key, 0) for key in keys], key="=code")
    ferry.control("t", "FULL")
    ferry.run()
    source.update("t", {"-v": 1})
    status, shown = cli(ferry, capsys, "diff", "t", "--csv", "out.csv", "--limit", "6")
    assert (status, "7 changed" in shown, "first 6" in shown) == (1, True, True)
    with open("out.csv", newline="", encoding="utf-8") as file:
        heading, *rows = csv.reader(file)
    assert heading == ["difference", "'=code", "changed_columns", "copies"]
    guarded = ["'=1+1", "'+x", "-5", "'@a", "'\tb", 'c,"d"\n', "[bold]e"]
    assert sorted(rows) == sorted(["changed", key, "'-v", "1"] for key in guarded)


@once
def test_the_exit_status_says_whether_the_copy_is_right(ferry, source, target, capsys):
    loaded(ferry, source)
    assert cli(ferry, capsys, "diff", "t")[0] == 0
    target.update("t", {"v": None}, id=1)
    assert cli(ferry, capsys, "audit", "--fail-on-mismatch")[0] == 0
    assert cli(ferry, capsys, "audit", "--checksum", "--fail-on-mismatch")[0] == 1
    assert main(ferry.command("diff", "t", "--json")[3:]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["differences"] == 1
    assert printed["rows"] == [{"kind": "changed", "key": {"id": "1"}, "columns": ["v"], "copies": 1}]
    assert cli(ferry, capsys, "diff", "nothing")[0] == 2
    assert cli(ferry, capsys, "diff", "t", "--repair")[0] == 0
    assert cli(ferry, capsys, "diff", "t")[0] == 0


@once
@pytest.mark.parametrize("file", [".", "absent/out.csv", "warehouse.duckdb"])
def test_a_file_that_cannot_be_the_csv_is_refused_before_comparing(ferry, source, target, file):
    loaded(ferry, source, rows=1)
    with pytest.raises(ConfigError, match="CSV"):
        diff(ferry, file=target.path if file.endswith("duckdb") else file)
    assert ferry.values(ferry.audit_table, "status") == ["loaded"]
