"""Changes found in PostgreSQL's log, and each way in which the log can fail to tell all."""

import secrets
from contextlib import closing

import pytest

import rowferry
from rowferry.model.errors import TableError
from rowferry.model.reports import NOT_COUNTED
from rowferry.planning import log as planning
from rowferry.sources.postgresql import log, pgoutput
from rowferry.sync.methods.log import LogMethod
from tests.adapters.postgresql.test_versions import PARTITIONED, PLAIN, SILENT_CHANGES

pytestmark = [pytest.mark.sources("postgresql"), pytest.mark.targets("duckdb")]
SLOTS = "FROM pg_replication_slots WHERE database = current_database()"
CHANGES = "UPDATE t SET v = 1 WHERE id = 1; UPDATE t SET id = 199 + id WHERE id = 0; DELETE FROM t WHERE id = 3"


@pytest.fixture(autouse=True)
def logged(source):
    if source.query("SHOW wal_level") != [("logical",)]:
        pytest.skip("this server's wal_level is not logical")
    source.url += "?capture=log"


@pytest.fixture
def uncounted(monkeypatch):
    """Takes every table for a big one, so that no count mends what the log has missed."""
    monkeypatch.setattr(planning, "_FEW_ROWS", 0)


def assert_copied(ferry, table="t"):
    rows = ferry.source.query(f"SELECT id, v FROM {table} ORDER BY id")
    assert ferry.values(table, "id", "v") == [tuple(row) for row in rows]


def published(source):
    return sorted(name for (name,) in source.query("SELECT tablename FROM pg_publication_tables"))


@pytest.mark.targets()
def test_each_kind_of_change_is_read_by_key(ferry, source):
    source.execute("""
        CREATE TABLE t (name text, id int, v int, PRIMARY KEY (id, name));
        INSERT INTO t SELECT 'it''s é', n, 0 FROM generate_series(1, 50) n""")
    ferry.run()
    source.execute("""
        UPDATE t SET v = 1 WHERE id = 1; UPDATE t SET id = -2 WHERE id = 2; DELETE FROM t WHERE id = 3;
        INSERT INTO t VALUES ('', 3, 5), ('gone', 4, 0); DELETE FROM t WHERE name = 'gone'""")
    entry = ferry.load()
    assert (entry.method, entry.is_exact, entry.rows_read) == ("log", True, 3)
    assert (entry.rows_inserted, entry.rows_updated, entry.rows_deleted) == (2, 1, 2)
    assert_copied(ferry)


@pytest.mark.targets("duckdb", "postgresql")
@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("uuid", "md5(n::text)::uuid"),
        ("date", "date '2024-02-27' + n"),
        ("timestamp", "timestamp '2024-01-01 00:00:00.12' + n * interval '1 hour'"),
        ("timestamptz", "timestamptz '2024-01-01 00:00+05:30' + n * interval '1.5 second'"),
        ("numeric(9, 2)", "n / 4.0"),
        ("varchar(9)", "n || ' '"),
    ],
)
def test_a_key_of_each_kind_is_found_and_deleted(ferry, source, uncounted, type_, value):
    source.execute(f"""
        CREATE TABLE t (k {type_} PRIMARY KEY, id int, v int);
        INSERT INTO t SELECT {value}, n, 0 FROM generate_series(1, 9) n""")
    ferry.run()
    source.execute(CHANGES)
    entry = ferry.load()
    assert (entry.method, entry.rows_read, entry.rows_deleted) == ("log", 1, 1)
    assert_copied(ferry)


def test_a_big_table_is_not_counted_each_time_and_says_so(ferry, source, uncounted):
    source.execute(PARTITIONED)
    ferry.control("t", "MIRROR")
    ferry.run()
    source.execute(f"DELETE FROM t WHERE id = 199; {CHANGES}")
    for status in ("loaded", "unchanged"):
        entry = ferry.load()
        assert (entry.status, entry.method, entry.source_row_count, entry.is_exact) == (status, "log", None, None)
        assert NOT_COUNTED in entry.notes
    assert_copied(ferry)


def test_a_count_that_differed_in_an_audit_is_taken_again_by_the_next_run(ferry, source, target, uncounted):
    source.execute(PLAIN)
    ferry.run()
    source.execute("DELETE FROM t WHERE id = 3")
    assert ferry.call(rowferry.audit).mismatched
    assert ferry.load().is_exact
    assert NOT_COUNTED in ferry.load().notes


@pytest.mark.parametrize("load_type", ["HISTORY", "INCREMENTAL"])
def test_other_write_modes_and_a_filter(ferry, source, target, uncounted, load_type):
    source.execute(PLAIN)
    ferry.control(
        "t", load_type, "id", row_filter="v < 5", on_delete="FLAG" if load_type == "INCREMENTAL" else "DELETE"
    )
    ferry.run()
    source.execute(f"{CHANGES}; UPDATE t SET v = 9 WHERE id = 7")
    entry = ferry.load()
    assert (entry.method, entry.rows_updated, entry.rows_deleted) == ("log", 1, 2)
    gone = "etl_deleted" if load_type == "INCREMENTAL" else "etl_valid_to"
    assert sorted(row["id"] for row in target.rows("t") if row[gone] and row["id"] != 1) == [3, 7]


@pytest.mark.parametrize(
    "change", ["a column added again", "a swapped table", "a detached partition", "a truncated partition"]
)
def test_a_change_that_the_log_does_not_show_is_found(ferry, source, uncounted, change):
    before, statement = SILENT_CHANGES[change]
    source.execute(before)
    ferry.control("t", "MIRROR")
    ferry.run()
    source.execute(statement)
    assert ferry.load().method != "log"
    assert_copied(ferry)
    source.execute("UPDATE t SET v = 77 WHERE id = 150")
    assert ferry.load().method == "log"
    assert_copied(ferry)


@pytest.mark.parametrize(
    "fault",
    [
        f"SELECT pg_drop_replication_slot(slot_name) {SLOTS}",
        f"SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {SLOTS}",
        "DO $$ BEGIN EXECUTE 'DROP PUBLICATION ' || (SELECT pubname FROM pg_publication); END $$",
        None,
    ],
    ids=["lost slot", "advanced slot", "lost publication", "too many keys"],
)
def test_a_gap_is_filled_by_another_method(ferry, source, uncounted, monkeypatch, fault):
    source.execute(PLAIN)
    ferry.run()
    source.execute(f"SET synchronous_commit = on; {CHANGES}")
    if fault:
        source.execute(fault)
    else:
        monkeypatch.setattr(pgoutput, "MAX_KEYS", 1)
    source.execute("UPDATE t SET v = 2 WHERE id = 9")
    entry = ferry.load()
    assert (entry.method, entry.is_exact) == ("row_version", True)
    assert any(note.startswith("The log was not used") for note in entry.notes)
    source.execute("DELETE FROM t WHERE id = 20")
    assert ferry.load().method == "log"
    assert_copied(ferry)


def test_a_transaction_from_before_a_table_was_published_is_not_missed(ferry, source, uncounted, monkeypatch):
    monkeypatch.setattr(log, "_TRIES", 1)
    source.execute(f"{PLAIN}; CREATE TABLE first (id int PRIMARY KEY)")
    ferry.control("first", "MIRROR")
    ferry.run()
    ferry.control("t", "MIRROR")
    with closing(source.connect()) as writer:
        writer.cursor().execute("BEGIN; UPDATE t SET v = 5 WHERE id = 5")
        ferry.run()
        ferry.run()
        writer.cursor().execute("COMMIT")
    ferry.run()
    assert_copied(ferry)


def test_a_commit_that_is_logged_and_not_yet_visible_is_read_again(ferry, source, uncounted, monkeypatch):
    source.execute(PLAIN)
    ferry.run()
    [(transaction,)] = source.query("UPDATE t SET v = 1 WHERE id = 1 RETURNING xmin::text::bigint")
    with monkeypatch.context() as patch:
        patch.setattr(log.Slot, "_open", lambda _: frozenset({transaction}))
        ferry.run()
    assert [ferry.load().rows_read for _ in range(2)] == [1, 0]


def test_the_slot_waits_for_a_table_that_is_left_out_and_moves_on_when_idle(ferry, source, uncounted):
    source.execute(f"{PLAIN}; CREATE TABLE other (id int PRIMARY KEY, v int); INSERT INTO other VALUES (1, 0)")
    ferry.run()
    source.execute(f"{CHANGES}; UPDATE other SET v = 1")
    ferry.run(tables=["other"])
    assert {entry.method for entry in ferry.run().tables} == {"log"}
    assert_copied(ferry)
    source.execute("CREATE SCHEMA noise")
    [(mark,)] = source.query("SELECT pg_current_wal_insert_lsn()::text")
    assert {entry.status for entry in ferry.run().tables} == {"unchanged"}
    assert source.query(f"SELECT confirmed_flush_lsn >= '{mark}' {SLOTS}") == [(True,)]
    source.execute("UPDATE t SET v = 3 WHERE id = 8")
    assert ferry.load(tables=["t"]).method == "log"


def test_no_table_is_published_whose_updates_would_then_fail(ferry, source):
    source.execute(f"""{PLAIN};
        CREATE TABLE no_key (id int, v int); CREATE TABLE only_unique (id int NOT NULL UNIQUE, v int);
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE, v int);
        CREATE TABLE blind (id int PRIMARY KEY, v int); ALTER TABLE blind REPLICA IDENTITY NOTHING;
        CREATE TABLE whole (id int NOT NULL UNIQUE, v int); ALTER TABLE whole REPLICA IDENTITY FULL""")
    ferry.call(rowferry.plan)
    assert (published(source), source.query(f"SELECT 1 {SLOTS}")) == ([], [])
    ferry.run()
    assert published(source) == ["t", "whole"]
    source.execute("ALTER TABLE t REPLICA IDENTITY NOTHING")
    ferry.control("whole", "MIRROR", is_active="false")
    ferry.run()
    assert published(source) == []


def test_a_missing_right_is_named_and_the_table_loads_all_the_same(ferry, source):
    role = f"reader_{secrets.token_hex(4)}"
    source.execute(f"{PLAIN}; CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT SELECT ON t TO {role}")
    url = f"postgresql://{role}:secret@{source.url.rpartition('@')[2]}"
    assert f'ALTER ROLE "{role}" REPLICATION' in " ".join(ferry.run(source=url).notices)
    source.execute(f"ALTER ROLE {role} REPLICATION")
    [notice] = ferry.run(source=url).notices
    source.execute(notice.partition("runs: ")[2])
    ferry.run(source=url)
    source.execute(CHANGES)
    assert ferry.load(source=url).method == "log"
    assert_copied(ferry)


def test_a_slot_that_is_no_longer_read_is_named(ferry, source):
    source.execute(PLAIN)
    ferry.run()
    assert "capture drop" in " ".join(ferry.run(source=source.url.partition("?")[0]).notices)


@pytest.mark.parametrize(
    ("before", "change"),
    [
        (
            PARTITIONED,
            "ALTER TABLE t DETACH PARTITION low; UPDATE low SET v = 9; "
            "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (100)",
        ),
        (
            f"{PLAIN}; ALTER TABLE t ADD other serial UNIQUE",
            "ALTER TABLE t REPLICA IDENTITY USING INDEX t_other_key; UPDATE t SET id = -1 WHERE id = 1; "
            "ALTER TABLE t REPLICA IDENTITY DEFAULT",
        ),
    ],
    ids=["a partition that was away", "another replica identity"],
)
def test_a_change_under_ddl_that_was_undone_is_found(ferry, source, uncounted, before, change):
    source.execute(before)
    ferry.control("t", "MIRROR")
    ferry.run()
    source.execute(change)
    ferry.run()
    assert_copied(ferry)


def test_a_table_that_loses_its_key_leaves_the_publication(ferry, source):
    source.execute(f"""{PLAIN};
        CREATE TABLE parts (id int NOT NULL UNIQUE) PARTITION BY RANGE (id); ALTER TABLE parts REPLICA IDENTITY FULL""")
    ferry.run()
    assert published(source) == ["t"]
    source.execute("ALTER TABLE t DROP CONSTRAINT t_pkey")
    ferry.fails("key", tables=["t"])
    source.execute("UPDATE t SET v = 1")


def test_rows_that_were_kept_go_once_deletes_are_followed(ferry, source, uncounted):
    source.execute(PLAIN)
    ferry.control("t", "INCREMENTAL", "id")
    ferry.run()
    source.execute("DELETE FROM t WHERE id < 5")
    assert ferry.load().method == "log"
    ferry.control("t", "INCREMENTAL", "id", on_delete="DELETE", last_loaded_value="500")
    assert ferry.load().rows_deleted == 4


@pytest.mark.parametrize("trouble", ["fails", "is inactive"])
def test_the_only_table_does_not_hold_the_log_for_ever(ferry, source, monkeypatch, trouble):
    monkeypatch.setattr("rowferry.sync.log._PATIENCE", 0)
    source.execute(PLAIN)
    ferry.run()
    source.execute(f"SET LOCAL synchronous_commit = on; {CHANGES}")  # A slot advances only over what is flushed.
    [(mark,)] = source.query("SELECT pg_current_wal_flush_lsn()::text")
    if trouble == "fails":
        monkeypatch.setattr(LogMethod, "read", lambda *_: (_ for _ in ()).throw(TableError("it is broken.")))
        ferry.fails("broken")
    else:
        ferry.control("t", "MIRROR", is_active="false")
        ferry.run()
    assert source.query(f"SELECT confirmed_flush_lsn >= '{mark}' {SLOTS}") == [(True,)]
