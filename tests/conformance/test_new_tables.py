"""Tables that appear in a source after its first run."""

import shlex

import pytest

import rowferry
from rowferry.cli import main
from tests.conformance import each_target, once

PLAIN = {"id": "integer"}


def names(report):
    return [entry.table_name for entry in report.tables]


def create(source, *tables):
    for name in tables:
        source.create(name, PLAIN, [(1,)], key="id")


@each_target
def test_a_source_that_was_discovered_whole_gains_new_tables_and_not_removed_ones(ferry, source, target):
    create(source, "old", "unwanted")
    ferry.run()
    target.delete(ferry.control_table, source_table_name="unwanted")
    create(source, "new")

    assert [table.target_table.lower().split(".")[-1] for table in ferry.call(rowferry.plan)] == ["new", "old"]
    report = ferry.run()

    assert (names(report), [table.source_table for table in report.discovered]) == (["new", "old"], ["new"])
    assert not report.notices
    ferry.assert_same("new")
    target.delete(ferry.control_table, source_table_name="new")
    assert names(ferry.run()) == ["old"]


@once
def test_tables_that_were_chosen_by_hand_gain_none_and_each_other_is_named_once(ferry, source):
    create(source, "old", "other")
    ferry.run(tables="old")
    assert not ferry.run().notices
    create(source, "new")
    assert not ferry.run(tables="old").notices

    report = ferry.run()

    [notice] = report.notices
    assert (names(report), "new" in notice, "other" in notice) == (["old"], True, False)
    assert not ferry.run().notices
    ferry.call(rowferry.discover)
    create(source, "newest")
    assert names(ferry.run()) == ["new", "newest", "old", "other"]


@once
@pytest.mark.parametrize(
    ("choice", "first", "loaded", "notices"),
    [("add", "old", ["new", "old"], 0), ("Notice", (), ["old"], 1), ("ignore", (), ["old"], 0)],
)
def test_the_project_file_decides_what_becomes_of_a_new_table(ferry, source, choice, first, loaded, notices):
    (ferry.folder / "rowferry.toml").write_text(f'new_tables = "{choice}"\n')
    create(source, "old")
    ferry.run(tables=first)
    create(source, "new")
    report = ferry.run()
    assert (names(report), len(report.notices)) == (loaded, notices)


@once
def test_a_new_table_with_a_column_that_is_hidden_elsewhere_waits_for_its_control_row(ferry, source, target):
    rows = [(1, "a@example.com", "123")]
    source.create("customers", {"id": "integer", "email": "text", "ssn": "text"}, rows, key="id")
    ferry.call(rowferry.discover)
    ferry.call(rowferry.set_table, "customers", {"MASK_COLUMNS": "email=null", "EXCLUDE_COLUMNS": "ssn"})
    source.create("backup", {"id": "integer", "EMail": "text", "SSN": "text"}, rows, key="id")
    create(source, "plain")

    report = ferry.run()

    [held] = [table for table in report.discovered if not table.added]
    assert (names(report), held.source_table) == (["customers", "plain"], "backup")
    assert held.reason in report.notices[0]
    assert ferry.call(rowferry.discover) == [held]
    again = ferry.run()
    assert (names(again), again.notices) == (["customers", "plain"], report.notices)
    where = ["--target", target.url, "--control-table", ".".join(ferry.control_table)]
    assert main([*shlex.split(held.reason.split("`")[1])[1:], *where]) == 0
    ferry.run()
    assert [row[:-1] for row in target.query("SELECT * FROM backup")] == [(1, None)]


@once
def test_no_command_is_offered_that_would_fail_or_reach_another_table(ferry, source):
    source.create("customers", {"id": "integer", "ssn": "integer"}, [(1, 1)], key="id")
    ferry.call(rowferry.discover)
    ferry.call(rowferry.set_table, "customers", {"EXCLUDE_COLUMNS": "ssn"})
    source.create("by_ssn", {"ssn": "integer", "id": "integer"}, key="ssn")
    source.create("only_ssn", {"ssn": "integer"})
    ferry.call(rowferry.set_table, "customers", {"TARGET_TABLE_NAME": "sales.people"})
    for name in ("cu*", "-x", "people"):
        source.create(name, {"id": "integer", "ssn": "integer"}, key="id")
    assert ["add a control row" in notice for notice in ferry.run().notices] == [True] * 5


@once
def test_a_control_table_that_is_made_anew_does_not_count_as_discovered_whole(ferry, source, target):
    create(source, "old")
    ferry.run()
    target.drop(ferry.control_table)
    ferry.control("old", "MIRROR")
    create(source, "new")
    assert names(ferry.run()) == ["old"]


@pytest.mark.sources("postgresql")
@pytest.mark.targets("duckdb")
def test_copies_in_the_source_database_are_not_new_tables(ferry, source):
    (ferry.folder / "rowferry.toml").write_text('new_tables = "add"\n')
    create(source, "t")
    (ferry.folder / "rows.csv").write_text("SOURCE_TABLE_NAME,TARGET_TABLE_NAME,LOAD_TYPE\nt,copies.t,MIRROR\n")
    rowferry.import_tables("rows.csv", target=source.url)
    for _ in range(2):
        report = rowferry.run(source=source.url, target=source.url)
        assert (names(report), report.ok, report.notices) == (["t"], True, ())


@once
def test_a_row_that_was_removed_before_tables_were_recorded_stays_out(ferry, source, target):
    create(source, "old", "unwanted")
    ferry.run()
    target.delete(ferry.control_table, source_table_name="unwanted")
    target.drop((target.metadata_schema, "load_discovery"))
    (ferry.folder / "rowferry.toml").write_text('new_tables = "add"\n')
    create(source, "new")
    assert [names(ferry.run()), names(ferry.run())] == [["new", "old"]] * 2
