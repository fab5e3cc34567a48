"""A load does no harm that nobody asked for."""

import csv
import logging
import os
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import rowferry
from rowferry.model.reports import Observer
from rowferry.registry import parse_url
from tests.conformance import VERSIONED, each_source, each_target, once

SECRET = {"id": "integer", "ssn": "text", "seq": "integer"}


def forget_state(ferry):
    ferry.target.execute(f"DELETE FROM {ferry.target.table((ferry.target.metadata_schema, 'load_state'))}")


def imported(ferry, *lines):
    path = ferry.folder / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(lines)
    ferry.call(rowferry.import_tables, path)
    return ferry.call(rowferry.list_tables)


@each_source
def test_another_source_database_changes_nothing_until_it_is_forced(ferry, source, tmp_path_factory):
    source.create("t", VERSIONED, [(1, 10, 1), (2, 20, 2)], key="id")
    ferry.run()
    with source.fresh(tmp_path_factory) as other:
        other.create("t", VERSIONED, [(3, 30, 1)], key="id")
        ferry.fails("another database", "--force", source=other.url)
        assert not ferry.call(rowferry.audit, repair=True, source=other.url).ok
        with pytest.raises(rowferry.ConfigError, match="another database"):
            ferry.call(rowferry.diff, "t", repair=True, source=other.url)
        assert ferry.values("t", "id") == [1, 2]

        ferry.run(source=other.url, force=True)
        assert ferry.load(source=other.url).status == "unchanged"
    assert ferry.values("t", "id") == [3]


@pytest.mark.sources("postgresql", "mysql")
@pytest.mark.targets("duckdb")
def test_the_same_database_at_another_address_is_no_other(ferry, source):
    source.create("t", VERSIONED, [(1, 10, 1)], key="id")
    ferry.run()
    source.insert("t", (2, 20, 2))
    ferry.run(source=source.url.replace("127.0.0.1", "localhost"))
    ferry.assert_same()


@once
@pytest.mark.parametrize(
    ("first", "on_delete", "then", "harm"),
    [
        ("HISTORY", "DELETE", "TRUNCATE", ""),
        ("HISTORY", "DELETE", "FULL", "no state"),
        ("HISTORY", "", "MIRROR", ""),
        ("MIRROR", "FLAG", "FULL", ""),
        ("APPEND", "", "FULL", "grown"),
        ("APPEND", "", "MIRROR", "not yet seen"),
        ("INCREMENTAL", "", "FULL", ""),
    ],
)
def test_a_new_load_type_drops_no_row_that_only_the_copy_has(ferry, source, first, on_delete, then, harm):
    source.create("t", VERSIONED, [(1, 10, 1), (2, 20, 2)], key="id")
    ferry.control("t", first, "seq", on_delete=on_delete)
    ferry.run()
    source.delete("t", id=1)
    if harm != "not yet seen":
        ferry.run()
    if harm == "grown":
        source.insert("t", (3, 30, 3), (4, 40, 4))
    if harm == "no state":
        forget_state(ferry)

    ferry.control("t", then, "seq")
    ferry.fails("at least 1)", then, "--force")
    ferry.call(rowferry.audit, repair=True)
    assert ferry.values("t", "id") == [1, 2]

    ferry.run(force=True)
    ferry.assert_same()
    source.delete("t", id=2)
    ferry.run()
    ferry.assert_same()


@once
@pytest.mark.parametrize(("audit_level", "condition"), [("NONE", None), ("", "id = 2")])
def test_a_load_that_did_not_count_does_not_vouch_that_no_row_was_kept(ferry, source, audit_level, condition):
    source.create("t", VERSIONED, [(1, 10, 1), (2, 20, 2)], key="id")
    ferry.control("t", "INCREMENTAL", "seq", audit_level=audit_level)
    ferry.run()
    source.delete("t", id=1)
    ferry.run(tables=["t"], condition=condition)
    source.insert("t", (3, 30, 3))
    ferry.control("t", "FULL")
    ferry.fails("did not count", "--force")
    assert ferry.values("t", "id") == [1, 2]


@once
def test_a_history_stays_whole_under_each_wrong_load_type(ferry, source):
    source.create("t", VERSIONED, [(1, 10, 1)], key="id")
    ferry.control("t", "HISTORY", "seq")
    for seq in (2, 3):
        source.update("t", {"seq": seq}, id=1)
        ferry.run()
    source.update("t", {"seq": 4}, id=1)
    for load_type, remedy in (("INCREMENTAL", "to HISTORY"), ("APPEND", "to HISTORY"), ("MIRROR", "")):
        ferry.control("t", load_type, "seq")
        ferry.fails("LOAD_TYPE", f"back {remedy}".strip())
    ferry.control("t", "HISTORY", "seq")
    ferry.run()
    assert [(seq, end is None) for seq, end in ferry.values("t", "seq", "etl_valid_to")] == [
        (2, False),
        (3, False),
        (4, True),
    ]


@pytest.mark.sources("postgresql")
@pytest.mark.targets("postgresql")
def test_a_new_load_type_needs_no_force_where_no_row_is_lost(ferry, source):
    source.create("t", VERSIONED, [(n, n, n) for n in range(1, 21)], key="id")
    for load_type in ("APPEND", "FULL", "HISTORY", "FULL", "INCREMENTAL", "FULL"):
        ferry.control("t", load_type, "seq")
        assert not any(finding.blocking for finding in ferry.call(rowferry.check, source=source.url))
        ferry.run()
    source.delete("t", id=1)
    for on_delete in ("FLAG", "DELETE"):
        ferry.control("t", "MIRROR", on_delete=on_delete)
        ferry.run()
    ferry.control("t", "FULL")
    ferry.fails("at least 1)")
    assert ferry.values("t", "id", "etl_deleted")[:2] == [(1, True), (2, False)]


@each_target
def test_a_table_has_one_control_table(ferry, source, target):
    source.create("t", VERSIONED, [(1, 10, 1), (2, 20, 2)], key="id")
    ferry.run()
    first, other_schema = ferry.control_table, (f"{target.metadata_schema}_2", "tables")
    for rival in ((target.metadata_schema, "tables"), other_schema):
        ferry.control_table = rival
        ferry.control("t", "MIRROR", row_filter="id = 1")
        ferry.fails(first[1], "--force")
    assert ferry.values("t", "id") == [1, 2]

    ferry.run(force=True)
    ferry.control_table = first
    ferry.fails(".".join(other_schema))
    assert ferry.values("t", "id") == [1]
    target.drop(other_schema)
    ferry.run()
    ferry.assert_same()


@once
def test_a_dropped_table_does_not_come_back_without_its_transform(ferry, source, target):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    script = ferry.folder / "transforms" / "xfr_t.sql"
    script.parent.mkdir()
    script.write_text("SELECT id, md5(ssn) AS ssn FROM ${stage}")
    ferry.run()
    script.unlink()
    target.drop("t")
    ferry.fails("xfr_t.sql", "missing")


@each_target
def test_a_column_that_is_excluded_later_is_emptied(ferry, source):
    source.create("t", SECRET, [(1, "078", 1), (2, "079", 1000)], key="id")
    ferry.control("t", "INCREMENTAL", "seq", verify="never")
    ferry.run()
    ferry.control("t", "INCREMENTAL", "seq", verify="never", exclude_columns="ssn")
    assert ferry.load().drift == (f'"{ferry.target.fold("ssn")}" is now excluded, and was emptied.',)
    assert ferry.values("t", "ssn") == [None, None]
    assert not ferry.load().drift

    ferry.control("t", "INCREMENTAL", "seq", verify="never")
    ferry.run()
    ferry.assert_same()


@once
def test_an_exclusion_reaches_the_old_rows_of_a_transformed_table(ferry, source):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    (ferry.folder / "transforms").mkdir()
    (ferry.folder / "transforms" / "xfr_t.sql").write_text("SELECT * FROM ${stage}")
    for excluded, left in ((None, "078"), ("ssn", None)):
        ferry.control("t", "INCREMENTAL", "seq", exclude_columns=excluded)
        ferry.run()
        assert ferry.values("t", "ssn") == [left]


@once
@pytest.mark.parametrize("load_type", ["APPEND", "HISTORY"])
def test_values_that_the_source_cannot_give_back_are_left_to_the_user(ferry, source, target, load_type):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    ferry.control("t", load_type, "seq")
    ferry.run()
    ferry.control("t", load_type, "seq", exclude_columns="ssn")
    [note] = ferry.load().drift
    assert ferry.values("t", "ssn") == ["078"]
    target.execute(note.partition("run: ")[2])
    assert ferry.values("t", "ssn") == [None]


@each_target
def test_an_append_that_has_lost_its_state_adds_no_row_twice(ferry, source):
    source.create("t", VERSIONED, [(1, 10, 1), (2, 20, 2)])
    ferry.control("t", "APPEND", "seq")
    ferry.run()
    source.add_column("t", "w", "integer", 7)
    source.insert("t", (3, 30, 3, 8))
    ferry.run()
    forget_state(ferry)
    source.insert("t", (4, 40, 4, 9))
    for _ in range(2):
        ferry.run(full_refresh=True)
        assert ferry.values("t", "id", "w") == [(1, None), (2, None), (3, 8), (4, 9)]


@pytest.mark.sources("sqlite")
@pytest.mark.targets("duckdb", "postgresql")
def test_a_history_that_has_lost_its_state_gains_only_true_versions(ferry, source):
    source.create("t", VERSIONED, [(1, None, 1), (2, None, 2)], key="id")
    ferry.control("t", "HISTORY")
    ferry.run()
    source.add_column("t", "w", "integer", 7)
    ferry.run()
    forget_state(ferry)
    for _ in range(2):
        ferry.run(full_refresh=True)
        assert ferry.values("t", "id") == [1, 2]
    source.execute("UPDATE t SET v = 5 WHERE id = 1")
    ferry.run()
    assert ferry.values("t", "id", "v", "w") == [(1, None, None), (1, 5, 7), (2, None, None)]


@pytest.mark.sources("postgresql")
@pytest.mark.targets("duckdb")
def test_columns_whose_names_collided_are_not_guessed_at_without_the_state(ferry, source):
    source.create("t", {"id": "integer", "a": "text", "A": "text"}, [(1, "small", "capital")], key="id")
    ferry.run()
    source.drop_column("t", "a")
    forget_state(ferry)
    ferry.fails('"a" or "a_2"', "--force")
    assert ferry.values("t", "a", "a_2") == [("small", "capital")]


@pytest.mark.sources("postgresql", "mysql", "mssql")
@pytest.mark.targets("duckdb")
@pytest.mark.parametrize("value", ["1.25", "1.2345"])
def test_a_type_that_changes_after_the_plan_rounds_no_value(ferry, source, value):
    source.create("t", {"id": "integer", "at": "decimal(9,2)"}, [(1, Decimal("1.25"))], key="id")

    class Migration(Observer):
        def planned(self, tables):
            source.retype_column("t", "at", "decimal(12,4)")
            source.execute(f"UPDATE {source.table('t')} SET {source.quote('at')} = {value}")

    ferry.fails('"at"', "altered", "run again", observer=Migration())
    ferry.run()
    assert ferry.values("t", "at") == [Decimal(value)]


@each_target
def test_a_value_that_the_target_refuses_is_in_no_message(ferry, source, caplog):
    source.create("t", SECRET, [(1, 'it\'s "078" Jones', 1)], key="id")
    (ferry.folder / "transforms").mkdir()
    (ferry.folder / "transforms" / "xfr_t.sql").write_text("SELECT id, CAST(ssn AS INTEGER) AS ssn FROM ${stage}")
    with caplog.at_level(logging.DEBUG, "rowferry"):
        entry = ferry.fails("xfr_t.sql failed")
    logged = [record.getMessage() for record in caplog.records if record.name.startswith("rowferry")]
    assert "Jones" not in f"{entry} {ferry.target.rows(ferry.audit_table)} {logged}"


@once
def test_an_import_keeps_the_columns_that_its_file_leaves_out(ferry):
    heading = "SOURCE_TABLE_NAME TARGET_TABLE_NAME LOAD_TYPE INCREMENTAL_COLUMN IS_ACTIVE EXCLUDE_COLUMNS ROW_FILTER"
    imported(ferry, heading.split(), *(("t", "copy", "APPEND", cursor, "N", "ssn", "id > 0") for cursor in "ab"))

    rows = imported(ferry, ["SOURCE_TABLE_NAME", "ROW_FILTER"], ["t", ""])
    assert [row.incremental_column for row in rows] == ["a", "b"]
    kept = {(row.target_table_name, row.load_type, row.is_active, row.exclude_columns, row.row_filter) for row in rows}
    assert kept == {("copy", "APPEND", "FALSE", "ssn", None)}

    [row] = imported(ferry, heading.split()[:4], ["t", "elsewhere", "INCREMENTAL", "c"])
    assert (row.target_table_name, row.incremental_column, row.exclude_columns) == ("elsewhere", "c", "ssn")
    with pytest.raises(rowferry.ConfigError, match="u is new, and the file has no column LOAD_TYPE"):
        imported(ferry, ["SOURCE_TABLE_NAME"], ["u"])


@once
@pytest.mark.parametrize("cursor", ["a", "b", "c"])
def test_an_import_keeps_a_setting_that_another_row_of_the_table_held(ferry, cursor):
    heading = "SOURCE_TABLE_NAME LOAD_TYPE INCREMENTAL_COLUMN IS_ACTIVE EXCLUDE_COLUMNS ROW_FILTER ON_DELETE"
    imported(
        ferry,
        heading.split(),
        ("t", "INCREMENTAL", "unused", "N", "", "", "DELETE"),
        ("t", "INCREMENTAL", "a", "Y", "ssn", "", ""),
        ("t", "INCREMENTAL", "b", "Y", "", "id > 0", ""),
    )
    [row] = imported(ferry, ["SOURCE_TABLE_NAME", "INCREMENTAL_COLUMN"], ["t", cursor])
    assert (row.is_active, row.exclude_columns, row.row_filter, row.on_delete) == ("TRUE", "ssn", "id > 0", None)


@once
@pytest.mark.parametrize(("stored", "other"), [("t", "main.t"), ("main.t", "t")])
def test_an_import_does_not_guess_whether_a_longer_name_is_another_table(ferry, stored, other):
    heading = ["SOURCE_TABLE_NAME", "LOAD_TYPE", "TARGET_TABLE_NAME", "EXCLUDE_COLUMNS"]
    before = imported(ferry, heading, [stored, "FULL", "raw.t", "ssn"])
    with pytest.raises(rowferry.ConfigError, match=f"{other} may be the table that the control table has as {stored}"):
        imported(ferry, heading[:2], [other, "FULL"])
    assert ferry.call(rowferry.list_tables) == before
    assert len(imported(ferry, heading[:2], [other, "FULL"], [stored, "FULL"])) == 2


@once
def test_a_remedy_forces_one_table_and_each_override_is_noted(ferry, source, tmp_path):
    for name in ("t", "u"):
        source.create(name, SECRET, [(1, "078", 1)], key="id")
    script = ferry.folder / "transforms" / "xfr_t.sql"
    script.parent.mkdir()
    script.write_text("SELECT id, md5(ssn) AS ssn FROM ${stage}")
    ferry.run()
    script.unlink()
    ferry.fails("`rowferry run --force --table t`")

    copy = shutil.copy(parse_url(source.url).path, tmp_path / "copy.db")
    t, u = ([note for note in e.notes if "--force overrode" in note] for e in ferry.run(source=copy, force=True).tables)
    assert (len(t), len(u)) == (2, 1)
    assert "xfr_t.sql" in t[0]
    assert "another database" in u[0]
    assert not [entry.notes for entry in ferry.run(source=copy, force=True).tables if entry.notes]


@once
def test_a_file_is_known_by_its_path_and_not_by_its_inode(ferry, source, tmp_path):
    source.create("t", VERSIONED, [(1, 10, 1)], key="id")
    ferry.run()
    path, link = Path(parse_url(source.url).path), tmp_path / "link.db"
    link.symlink_to(path)
    ferry.run(source=link)
    ferry.run(source=os.path.relpath(path))
    ferry.fails("another database", source=path.rename(path.with_name("moved.db")))


@once
@pytest.mark.parametrize(("load_type", "left"), [("INCREMENTAL", None), ("HISTORY", "078")])
def test_an_exclusion_reaches_a_table_that_has_no_state(ferry, source, load_type, left):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    ferry.control("t", load_type, "seq")
    ferry.run()
    forget_state(ferry)
    ferry.control("t", load_type, "seq", exclude_columns="ssn")
    [note] = ferry.load().drift
    assert ("run: UPDATE" if left else "was emptied") in note
    assert ferry.values("t", "ssn") == [left]
    assert not ferry.load().drift


@once
@pytest.mark.parametrize("more", ["", ", NULL::TEXT AS etl_batch_id"], ids=["untouched", "after_a_failed_load"])
def test_an_exclusion_empties_nothing_in_a_table_that_is_taken_over(ferry, source, target, more):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    target.execute(f"CREATE TABLE t AS SELECT 1::BIGINT AS id, 'my' AS ssn, 1::BIGINT AS seq, 'own' AS ssn_old{more}")
    ferry.control("t", "INCREMENTAL", "seq", exclude_columns="ssn")
    [note] = ferry.load().drift
    ferry.control("t", "INCREMENTAL", "seq", exclude_columns="ssn", row_filter="id > 0")
    ferry.run()
    assert ferry.values("t", "ssn", "ssn_old") == [("my", "own")]
    target.execute(note.partition("run: ")[2])
    assert ferry.values("t", "ssn", "ssn_old") == [(None, None)]


@pytest.mark.sources("sqlite")
@pytest.mark.targets("duckdb", "postgresql")
@pytest.mark.parametrize("exclusions", [("ssn",), (None, "ssn")], ids=["new_rows", "emptied"])
def test_an_excluded_column_that_takes_no_null_is_named(ferry, source, target, exclusions):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    target.execute("CREATE TABLE t (id BIGINT, ssn TEXT NOT NULL, seq BIGINT)")
    for excluded in exclusions:
        ferry.control("t", "MIRROR", exclude_columns=excluded)
        ferry.attempt()
    assert "source's rows" not in ferry.fails('excluded column "ssn"', "NOT NULL").error


@once
def test_an_excluded_column_is_emptied_once_the_load_type_can_refill_it(ferry, source):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    for excluded in (None, "ssn"):
        ferry.control("t", "HISTORY", "seq", exclude_columns=excluded)
        ferry.run()
    ferry.control("t", "INCREMENTAL", "seq", exclude_columns="ssn")
    assert ferry.load().drift == ('"ssn" is now excluded, and was emptied.',)
    assert ferry.values("t", "ssn") == [None]
    ferry.control("t", "INCREMENTAL", "seq", exclude_columns="ssn", row_filter="id > 0")
    assert not ferry.load().drift


@once
@pytest.mark.parametrize("on_drift", ["SKIP", "FAIL"])
@pytest.mark.parametrize("exclusions", [(None, "ssn", None), ("ssn", None)], ids=["later", "from_the_start"])
def test_taking_an_exclusion_away_is_no_drift(ferry, source, on_drift, exclusions):
    source.create("t", SECRET, [(1, "078", 1), (2, "079", 1000)], key="id")
    for excluded in exclusions:
        ferry.control("t", "INCREMENTAL", "seq", verify="never", on_drift=on_drift, exclude_columns=excluded)
        ferry.run()
    ferry.assert_same()


@once
def test_a_new_target_name_does_not_lose_the_transform(ferry, source, target):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    script = ferry.folder / "transforms" / "xfr_t.sql"
    script.parent.mkdir()
    script.write_text("SELECT id, md5(ssn) AS ssn FROM ${stage}")
    ferry.run()
    script.unlink()
    target.execute(f"UPDATE {target.table(ferry.control_table)} SET target_table_name = 'renamed'")
    ferry.fails("xfr_t.sql", "missing", "--force --table renamed")
    ferry.run(force=True)
    source.insert("t", (2, "079", 2))
    ferry.run()
    assert ferry.values("renamed", "ssn") == ["078", "079"]


@once
@pytest.mark.parametrize("deep", [False, True])
def test_check_reports_what_a_guard_would_stop(ferry, source, tmp_path, deep):
    def problems(url):
        return [finding.detail for finding in ferry.call(rowferry.check, source=url, deep=deep) if finding.blocking]

    source.create("t", SECRET, [(1, "078", 1)], key="id")
    script = ferry.folder / "transforms" / "xfr_t.sql"
    script.parent.mkdir()
    script.write_text("SELECT id, md5(ssn) AS ssn FROM ${stage}")
    ferry.run()
    assert not problems(source.url)
    [problem] = problems(shutil.copy(parse_url(source.url).path, tmp_path / "copy.db"))
    assert "another database" in problem
    script.unlink()
    [problem] = problems(source.url)
    assert "xfr_t.sql, which is now missing" in problem


@once
def test_check_knows_that_an_empty_table_has_no_rows_to_match(ferry, source, target):
    source.create("t", SECRET, [(1, "078", 1)], key="id")
    target.execute("CREATE TABLE t AS SELECT 'x' AS ssn")
    ferry.control("t", "MIRROR")
    assert [finding for finding in ferry.call(rowferry.check, source=source.url) if finding.blocking]
    target.execute("DELETE FROM t")
    assert not [finding for finding in ferry.call(rowferry.check, source=source.url) if finding.blocking]
