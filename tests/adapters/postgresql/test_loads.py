"""What is particular to PostgreSQL, as a source and as a target."""

import itertools
import json
import secrets
import threading
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.support.proofs import without_row_versions
from tests.support.statements import before_each_statement

pytestmark = [pytest.mark.sources("postgresql"), pytest.mark.targets("duckdb", "postgresql")]


def as_list(value):
    return json.loads(value) if isinstance(value, str) else value


def test_arrays_enums_and_domains_arrive(ferry, source):
    source.execute("""
        CREATE TYPE "Sea State" AS ENUM ('calm', 'very rough');
        CREATE DOMAIN knots AS numeric(4,1);
        CREATE TABLE t (id int PRIMARY KEY, ports text[], legs bigint[], sea "Sea State", speed knots, host inet);
        INSERT INTO t VALUES
            (1, ARRAY['Le Havre', 'x,"y"', NULL, 'NULL', ''], ARRAY[NULL, 9007199254740993], 'very rough', 12.5, '::1'),
            (2, '{}', NULL, NULL, NULL, NULL)""")
    ferry.control("t", "INCREMENTAL", "id")
    ferry.run()
    first, second = ferry.values("t", "id", "ports", "legs", "sea", "speed", "host")
    assert (as_list(first[1]), as_list(first[2])) == (["Le Havre", 'x,"y"', None, "NULL", ""], [None, 2**53 + 1])
    assert [str(value) for value in first[3:]] == ["very rough", "12.5", "::1"]
    assert (as_list(second[1]), *second[2:]) == ([], None, None, None, None)

    source.execute("UPDATE t SET ports = '{NULL}' WHERE id = 2")
    assert ferry.load().rows_updated == 1


def test_a_json_column_with_no_equality_is_compared(ferry, source):
    source.execute("CREATE TABLE t (id int, body json, spot point); INSERT INTO t VALUES (1, '{}', '(1,2)')")
    ferry.control("t", "APPEND", "id")
    ferry.run()
    source.execute("INSERT INTO t VALUES (1, '[]', '(1,2)')")
    ferry.run()
    assert sorted(ferry.target.texts("t", "body")) == ["[]", "{}"]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("numeric(5,2)", "NaN"),
        ("numeric", "Infinity"),
        ("date", "0044-03-15 (BC)"),
        ("timestamp", "12000-01-01 00:00:00"),
        ("time", "24:00:00"),
    ],
)
def test_a_value_beyond_its_type_is_exact_or_refused_with_a_remedy_that_works(ferry, source, target, declared, value):
    written = value.replace("(BC)", "BC")
    source.execute(f"CREATE TABLE t (odd {declared}); INSERT INTO t VALUES ('{written}')")
    ferry.control("t", "FULL")
    [entry] = ferry.attempt().tables
    if entry.error:
        assert "odd=text" in entry.error
        ferry.control("t", "FULL", column_types="odd=text")
        ferry.run()
    assert target.texts("t", "odd") in ([value], [written])


def test_months_days_and_hours_of_an_interval_stay_apart(ferry, source, target):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, span interval); INSERT INTO t VALUES (1, '1 month')")
    ferry.control("t", "INCREMENTAL", "id")
    ferry.run()
    source.execute("UPDATE t SET span = '30 days'")
    ferry.run()
    assert target.texts("t", "span") == ["30 days"]


def test_a_zero_that_changes_its_sign_is_updated(ferry, source):
    source.create("t", {"id": "integer", "f": "double"}, [(1, 0.0), (2, 0.0), (3, 1.5)], key="id")
    ferry.control("t", "INCREMENTAL", "id")
    ferry.run()
    for first, second in [(-0.0, None), (0.0, -0.0)]:
        source.update("t", {"f": first}, id=1)
        source.update("t", {"f": second}, id=2)
        assert ferry.load().rows_updated == 2
        ferry.assert_same()


def test_the_settings_of_a_database_alter_no_value(ferry, source, target):
    settings = ["datestyle = 'SQL, DMY'", "extra_float_digits = -3", "bytea_output = escape"]
    settings += ["intervalstyle = sql_standard", "client_encoding = LATIN1", "standard_conforming_strings = off"]
    columns = {"day": "date", "at": "timestamptz", "f": "double", "b": "binary", "span": "interval", "note": "text"}
    row = (date(2024, 2, 1), datetime(2024, 2, 1, tzinfo=UTC), 0.1 + 0.2, b"\xff\\", timedelta(hours=-1), "🚢")
    source.create("t", columns, [row])
    for setting in settings:
        source.execute(f"ALTER DATABASE {source.database} SET {setting}")
    ferry.control("t", "APPEND", "at")
    ferry.run()
    source.insert("t", row)
    ferry.run()
    ferry.assert_same()


@pytest.mark.targets("duckdb")
@pytest.mark.parametrize("cursor", ["timestamp", "timestamptz"])
def test_a_transaction_that_stays_open_longer_than_the_lookback_is_waited_for(ferry, source, cursor):
    source.execute(f"CREATE TABLE t (id int PRIMARY KEY, stamp {cursor} DEFAULT now())")
    source.execute(f"SET timezone = '{source.time_zone}'")
    ferry.control("t", "INCREMENTAL", "stamp", lookback="0 seconds")
    with source.open_transaction() as slow:
        slow.execute(f"SET timezone = '{source.time_zone}'; INSERT INTO t VALUES (1)")
        source.execute("INSERT INTO t VALUES (2)")
        ferry.run()
    ferry.run()
    assert ferry.values("t", "id") == [1, 2]


@pytest.mark.targets("duckdb")
def test_an_infinite_cursor_does_not_end_later_loads(ferry, source):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, day date); INSERT INTO t VALUES (1, 'infinity')")
    ferry.control("t", "INCREMENTAL", "day")
    ferry.run()
    source.execute("INSERT INTO t VALUES (2, '2020-01-01')")
    ferry.run()
    assert ferry.values("t", "id") == [1, 2]


@pytest.mark.parametrize("column", ["date", "timestamp", "timestamptz"])
@pytest.mark.targets("postgresql")
def test_a_watermark_of_piped_rows_is_finite_and_past(ferry, source, column):
    source.execute(f"CREATE TABLE t (id int PRIMARY KEY, day {column})")
    source.execute("INSERT INTO t VALUES (1, '-infinity'), (2, NULL), (3, 'infinity'), (4, '2999-01-01')")
    ferry.control("t", "INCREMENTAL", "day")
    ferry.run()
    assert ferry.watermarks() == [None]
    source.execute("INSERT INTO t VALUES (5, '2020-01-02 00:00Z')")
    ferry.run()
    assert ferry.watermarks()[0].startswith("2020-01-02")


INDEXES = "SELECT pg_get_indexdef(indexrelid, 1, true) FROM pg_index WHERE indrelid = 't'::regclass"


@pytest.mark.targets("postgresql")
def test_the_key_is_indexed_once_at_the_first_merge(ferry, source, target):
    source.execute("""CREATE TABLE t ("it's $$" int PRIMARY KEY); INSERT INTO t VALUES (1)""")
    found = []
    for change in ("SELECT", "SELECT", "INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)"):
        source.execute(change)
        ferry.run()
        found.append(len(target.query(INDEXES)))
    assert found == [0, 0, 1, 1]


@pytest.mark.targets("postgresql")
def test_the_key_is_indexed_although_the_state_was_lost(ferry, source, target):
    source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    ferry.run()
    target.execute(f"DELETE FROM {target.metadata_schema}.load_state")
    source.execute("INSERT INTO t VALUES (2)")
    ferry.run()
    assert target.query(INDEXES) == [("id",)]


@pytest.mark.targets("postgresql")
@pytest.mark.parametrize(("own", "indexes"), [("(b, a, c)", 1), ("(a, c, b)", 2), ("(a, b) WHERE c > 0", 2)])
def test_a_users_index_on_the_key_is_not_doubled(ferry, source, target, own, indexes):
    source.execute("CREATE TABLE t (a int, b int, c int, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 1, 1)")
    ferry.run()
    target.execute(f"CREATE INDEX ON t {own}")
    source.execute("INSERT INTO t VALUES (2, 2, 2)")
    ferry.run()
    assert len(target.query(INDEXES)) == indexes


@pytest.mark.targets("postgresql")
def test_a_login_that_does_not_own_the_copy_still_merges(ferry, source, target):
    source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    ferry.run()
    role = f"writer_{secrets.token_hex(4)}"
    target.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret-word' IN ROLE pg_read_all_data, pg_write_all_data")
    target.stack.callback(target.execute, f"DROP OWNED BY {role}; DROP ROLE {role}")
    target.execute(f"GRANT CREATE ON SCHEMA {target.metadata_schema} TO {role}")
    source.execute("INSERT INTO t VALUES (2)")
    ferry.run(target=f"postgresql://{role}:secret-word{target.url[target.url.rindex('@') :]}")
    assert (ferry.values("t", "id"), target.query(INDEXES)) == ([1, 2], [])


@pytest.mark.targets("postgresql")
def test_a_replace_keeps_grants_and_indexes(ferry, source, target):
    source.create("t", {"id": "integer"}, [(1,)])
    ferry.run()
    target.execute("GRANT SELECT ON t TO PUBLIC; CREATE INDEX theirs ON t (id)")
    source.insert("t", (2,))
    ferry.run()
    ferry.assert_same()
    kept = "SELECT has_table_privilege('public', 't', 'SELECT'), to_regclass('theirs') IS NOT NULL"
    assert target.query(kept) == [(True, True)]


@pytest.mark.targets("duckdb")
def test_a_text_cursor_misses_no_row_whatever_its_collation(ferry, source):
    source.execute("""CREATE TABLE t (code text COLLATE "und-x-icu"); INSERT INTO t VALUES ('Z')""")
    ferry.control("t", "APPEND", "code")
    ferry.run()
    source.execute("INSERT INTO t VALUES ('a')")
    ferry.run()
    assert ferry.values("t", "code") == ["Z", "a"]


@pytest.mark.targets("duckdb")
def test_a_child_table_is_discovered_if_it_has_columns_of_its_own(ferry, source):
    source.execute("""
        CREATE TABLE t (id int); CREATE TABLE part (id int) INHERITS (t); CREATE TABLE heir (own int) INHERITS (t);
        INSERT INTO heir VALUES (1, 2)""")
    assert sorted(entry.table_name for entry in ferry.run().tables) == ["heir", "t"]
    assert ferry.values("heir", "own") == [2]


@pytest.mark.targets("duckdb")
def test_bytes_that_are_asked_for_as_binary_stay_as_they_are(ferry, source):
    source.create("t", {"b": "binary"}, [(b"\0\xff",)])
    ferry.control("t", "FULL", column_types="b=binary")
    ferry.run()
    ferry.assert_same()


@pytest.mark.targets("duckdb")
def test_a_key_is_not_respelled_into_duplicates(ferry, source):
    source.execute("CREATE TABLE t (id numeric PRIMARY KEY, n int); INSERT INTO t VALUES (1.5, 1), (2, 1)")
    ferry.control("t", "INCREMENTAL", "n")
    ferry.run()
    source.execute("INSERT INTO t VALUES (1e40, 2)")
    ferry.fails("key", "FULL")
    for load_type in ("FULL", "INCREMENTAL"):
        ferry.control("t", load_type, "n")
        assert ferry.load().is_match


@pytest.mark.targets("postgresql")
def test_an_adopted_column_does_not_pad_cut_or_round(ferry, source, target):
    source.execute("""
        CREATE TABLE t (a varchar(5), b text, c interval, d interval, e numeric(3));
        INSERT INTO t VALUES ('a', repeat('x', 70), '1.7 seconds', '3 hours', 149)""")
    target.execute("CREATE TABLE t (a char(5), b name, c interval(0), d interval day, e numeric(5,-2))")
    ferry.control("t", "FULL")
    ferry.run()
    assert ferry.values("t", *"abcde") == [("a", "x" * 70, timedelta(seconds=1.7), timedelta(hours=3), 149)]


@pytest.mark.targets("postgresql")
@pytest.mark.parametrize("watermark", ["timestamp(0)", "varchar(19)"])
def test_hand_built_tables_keep_their_own_columns_and_narrow_types(ferry, source, target, watermark):
    source.execute("CREATE TABLE t (at timestamp); INSERT INTO t VALUES ('2024-01-01 10:00:00.7')")
    control, audit = ".".join(ferry.control_table), ".".join(ferry.audit_table)
    target.execute(f"""
        CREATE SCHEMA IF NOT EXISTS {target.metadata_schema};
        CREATE TABLE {audit} (audit_id text, is_match char(1), error varchar(10));
        CREATE TABLE {control} (source_table_name text, target_table_name text, load_type text,
                                incremental_column text, last_loaded_value {watermark}, is_active char(1), owner text);
        INSERT INTO {control} VALUES ('t', NULL, 'FULL', NULL, NULL, 'N', 'sales')""")
    ferry.control("t", "APPEND", "at")
    ferry.control("unknown", "FULL")
    ferry.fails("unknown")
    assert ferry.values(ferry.control_table, "owner", "is_active") == [(None, "Y"), ("sales", "Y")]
    assert str(ferry.watermarks()[1]) == "2024-01-01 10:00:00"
    assert ferry.values(ferry.audit_table, "is_match", "error") == [(None, "the source"), ("Y", None)]


@pytest.mark.targets("postgresql")
@pytest.mark.parametrize("load_type", ["INCREMENTAL", "APPEND"])
def test_rows_are_matched_in_adopted_columns_of_char_and_varchar(ferry, source, target, load_type):
    table = "CREATE TABLE t (a char(3), b varchar, c varchar(3), n int); INSERT INTO t VALUES ('a', NULL, NULL, 1)"
    source.execute(f"{table}, ('b', 'b', 'b', 1)")
    target.execute(table)
    ferry.control("t", load_type, "n", key_columns="a, b, c")
    ferry.run()
    assert ferry.values("t", "a") == ["a  ", "b  "]


@pytest.mark.targets("postgresql")
def test_a_table_is_not_loaded_into_itself(ferry, target):
    target.create("t", {"id": "integer"}, [(1,)])
    ferry.control("t", "FULL", row_filter="id > 1")
    ferry.fails("itself", source=target.url)
    assert target.rows("t") == [{"id": 1}]


def test_a_writer_that_begins_just_before_the_snapshot_keeps_the_window_open(ferry, source):
    source.create("t", {"id": "integer"}, [(1,)])
    ferry.control("t", "APPEND", "id")
    ferry.run()
    source.insert("t", (2,))
    with source.open_transaction() as slow:

        def write(sql):
            # The run's own connections open the earlier snapshots; a worker opens the one that is read.
            if "LOCK TABLE" in sql and threading.current_thread() is not threading.main_thread():
                slow.insert("t", (3,))
                source.insert("t", (1000,))

        with before_each_statement(write):
            ferry.run()
    assert ferry.watermarks() == ["1000"]
    ferry.run()
    ferry.assert_same()


@pytest.mark.parametrize("is_alone", [True, False])
def test_text_that_looks_like_the_escapes_of_copy_arrives(ferry, source, is_alone):
    marks = ["", "\\", "N", "n", "t", ".", "0", "\b", "\f", "\n", "\r", "\t", "\v", '"']
    texts = {"".join(three) for three in itertools.product(marks, repeat=3)}
    rows = [(text,) if is_alone else (text, 1) for text in [None, *sorted(texts)]]
    source.create("t", {"body": "text"} | ({} if is_alone else {"n": "integer"}), rows)
    ferry.control("t", "FULL", column_types=None if is_alone else "n=bigint")
    ferry.run()
    assert ferry.values("t", "body") == [None, *sorted(texts)]


def test_a_big_table_is_probed_only_once_it_has_been_found_unchanged(ferry, source, monkeypatch):
    without_row_versions(monkeypatch, source)
    monkeypatch.setattr("rowferry.planning.checkpoints._ROWS_COSTLY_TO_PROBE", 1)
    source.create("t", {"id": "integer", "version": "integer"}, [(1, 1)], key=["id"])
    ferry.control("t", "INCREMENTAL", "version", verify="never")
    ferry.run()
    source.insert("t", (2, 2))
    ferry.run()
    source.update("t", {"version": 3}, id=1)
    sent = []
    with before_each_statement(sent.append):
        assert ferry.load().rows_updated == 1
    assert not [sql for sql in sent if "hashtext" in sql]
    assert [ferry.load().rows_read for _ in range(2)] == [2, 0]
    ferry.assert_same()
