"""What PostgreSQL and its poolers make possible, and a load must withstand."""

import json
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import psycopg
import pytest

import rowferry
from rowferry.model.names import TableName
from rowferry.model.reports import Observer
from rowferry.registry import open_target, parse_url
from tests.conformance import VERSIONED
from tests.support.engines.pooler import pooler
from tests.support.engines.servers import MissingServerError, in_ci

pytestmark = [pytest.mark.sources("postgresql"), pytest.mark.targets("duckdb")]

WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
LOCKED = "SELECT relation FROM pg_locks WHERE relation IN ('a'::regclass, 'b'::regclass)"
OLD_WRITERS = "SELECT pid || ':' || virtualtransaction FROM pg_locks WHERE relation = 'v'::regclass"
PARTITIONED = """
CREATE TABLE base (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF base DEFAULT;
INSERT INTO base VALUES (1), (2); CREATE VIEW v AS SELECT * FROM base;
CREATE FUNCTION ids() RETURNS SETOF int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT id FROM base; END';
CREATE VIEW through_function AS SELECT ids() AS id"""


def await_waiter(source):
    deadline = time.monotonic() + 20
    with psycopg.connect(source.url, autocommit=True) as watcher:
        while not watcher.execute(WAITING).fetchall():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def pooled():
    with ExitStack() as stack:

        def start(url):
            try:
                return stack.enter_context(pooler(url))
            except MissingServerError as error:
                (pytest.fail if in_ci() else pytest.skip)(str(error))

        yield start


@pytest.mark.parametrize(("read", "written"), [("base", "base"), ("v", "base"), ("base", "part"), ("part", "base")])
def test_the_source_is_not_its_own_target_under_any_spelling(ferry, source, read, written):
    source.execute(PARTITIONED)
    ferry.target = type("Target", (), {"url": f"{source.server.admin_url}?dbname={source.database}"})
    ferry.control(read, "FULL", target_table_name=written, row_filter="id = 1")
    ferry.fails("would rewrite it", force=True)
    assert len(source.query("SELECT * FROM base")) == 2


@pytest.mark.parametrize("name", ["v", "part", "through_function"])
def test_a_table_that_is_emptied_and_refilled_in_one_transaction_is_never_empty(ferry, source, name):
    source.execute(PARTITIONED)
    ferry.control(name, "FULL")
    with ThreadPoolExecutor() as thread:
        with source.open_transaction() as writer:
            writer.execute("TRUNCATE base; INSERT INTO base VALUES (3)")
            planned = threading.Event()
            observer = type("Planned", (Observer,), {"planned": lambda *_: planned.set()})()
            run = thread.submit(ferry.run, observer=observer)
            assert planned.wait(20)
            await_waiter(source)
        run.result()
    assert ferry.values(name, "id") == [3]


def reader_of(source, *tables):
    """A new role that may read `tables`, and its URL."""
    role = f"reader_{secrets.token_hex(4)}"
    source.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT SELECT ON {', '.join(tables)} TO {role}")
    return role, f"postgresql://{role}:x@{source.url.rpartition('@')[2]}"


def test_rows_that_row_security_hides_are_not_deleted(ferry, source):
    source.create("t", VERSIONED, [(1, 10, 1), (2, 20, 2)], key="id")
    source.execute("CREATE VIEW v WITH (security_invoker) AS SELECT * FROM t")
    source.execute("CREATE FUNCTION ids() RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM t'")
    source.execute("CREATE VIEW w AS SELECT ids() AS id")
    _, url = reader_of(source, "t", "v", "w")
    for name, load_type in (("t", "MIRROR"), ("v", "FULL"), ("w", "FULL")):
        ferry.control(name, load_type)
    ferry.run(source=url)
    source.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (id = 1)")

    errors = {entry.table_name: entry.error for entry in ferry.attempt(source=url).tables}
    for name, span in (("t", "its policies change"), ("v", "its policies change"), ("w", "one run only")):
        assert f"{span}, load it once with `rowferry run --force --table {name}`" in errors[name]
        assert ferry.values(name, "id") == [1, 2]
    assert "--force overrode a guard: row security" in ferry.run(source=url, force=True).tables[0].notes[0]
    assert [ferry.values(name, "id") for name in "tvw"] == [[1]] * 3
    assert ferry.fails("one run only", source=url).table_name == "w"
    ferry.run(source=f"{url}?row_security=on")
    assert not ferry.run(source=f"{url}?row_security=on", force=True).tables[0].notes


def test_a_forced_table_is_read_until_its_policies_change(ferry, source):
    for name in "tu":
        source.create(name, VERSIONED, [(n, n, n) for n in range(3000)], key="id")
        source.gather_statistics(name)
        ferry.control(name, "FULL" if name == "t" else "MIRROR")
    (ferry.folder / "rowferry.toml").write_text("split_rows = 1000")
    _, url = reader_of(source, "t", "u")
    source.execute("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (true)")
    ferry.run(source=url, force=True)
    source.insert("t", (-1, 0, 0))
    ferry.run(source=url)
    for checksum in (False, True):
        assert [entry.is_match for entry in ferry.call(rowferry.audit, source=url, checksum=checksum).tables] == [
            True
        ] * 2
    assert not [finding for finding in ferry.call(rowferry.check, source=url, deep=True) if finding.blocking]

    source.execute("ALTER POLICY own ON t USING (id = 1); ALTER TABLE u ENABLE ROW LEVEL SECURITY")
    assert len(ferry.attempt(source=url).failed) == 2
    ferry.assert_same("t")
    ferry.assert_same("u")


def test_plan_and_check_stop_just_the_views_that_the_server_filters(ferry, source):
    source.create("t", VERSIONED, [(1, 10, 1)], key="id")
    owner, _ = reader_of(source, "t")
    source.execute(f"""
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE VIEW exempt WITH (check_option = local) AS TABLE t; CREATE VIEW over_exempt AS TABLE exempt;
        CREATE VIEW invoker WITH (security_invoker = on) AS TABLE t; CREATE VIEW over_invoker AS TABLE invoker;
        CREATE VIEW owned AS TABLE t; ALTER VIEW owned OWNER TO {owner};
        CREATE MATERIALIZED VIEW stored AS TABLE owned""")
    filtered = {"invoker", "over_invoker", "owned"}
    names = [*filtered, "exempt", "over_exempt", "stored"]
    _, url = reader_of(source, "t", *names)
    with psycopg.connect(url, autocommit=True) as reader:
        assert {
            name for name in names if name != "stored" and not reader.execute(f"TABLE {name}").fetchall()
        } == filtered
    for name in names:
        ferry.control(name, "FULL")
    assert {table.target_table for table in ferry.call(rowferry.plan, source=url) if table.error} == filtered
    findings = ferry.call(rowferry.check, source=url)
    assert {finding.subject for finding in findings if finding.blocking} == {f"table {name}" for name in filtered}


def test_a_read_in_ranges_gives_way_to_ddl(ferry, source):
    source.create("t", VERSIONED, [(n, n, n) for n in range(3000)], key="id")
    source.gather_statistics("t")
    (ferry.folder / "rowferry.toml").write_text("split_rows = 1000")
    retries, migrations = [], []
    with ThreadPoolExecutor() as thread, psycopg.connect(source.url, autocommit=True) as application:

        class Migration(Observer):
            def advanced(self, table, rows):
                if not migrations:
                    migrations.append(thread.submit(application.execute, "ALTER TABLE t ADD w int"))
                    await_waiter(source)

            def retrying(self, table, cause, seconds):
                retries.append(cause)

        ferry.run(observer=Migration(), jobs=1)
        migrations[0].result()
    assert retries == ["it gave way to DDL that was waiting for the source table."]
    ferry.assert_same()


def test_tables_of_many_partitions_are_not_locked_together(ferry, source, monkeypatch):
    for name in "ab":
        source.execute(f"CREATE TABLE {name} (id int PRIMARY KEY) PARTITION BY HASH (id)")
        for n in range(3):
            source.execute(f"CREATE TABLE {name}{n} PARTITION OF {name} FOR VALUES WITH (MODULUS 3, REMAINDER {n})")
        source.execute(f"INSERT INTO {name} VALUES (1)")
    for module in ("queries", "workers.queue"):
        monkeypatch.setattr(f"rowferry.{module}.MOST_LOCKS", 10)
    sent, held = [], []
    monkeypatch.setattr("rowferry.drivers.postgresql.connection.log_statement", sent.append)
    with psycopg.connect(source.url, autocommit=True) as watcher:

        class Locks(Observer):
            def advanced(self, table, rows):
                time.sleep(0.2)  # for the other table to begin, if it may
                held.append(watcher.execute(LOCKED).fetchall())

        ferry.run(observer=Locks())
    assert [len(locks) for locks in held] == [1, 1]
    assert {entry.status for entry in ferry.run().tables} == {"unchanged"}
    ferry.call(rowferry.audit)
    assert not [sql for sql in sent if '"a"' in sql and '"b"' in sql]


def test_a_writer_that_is_prepared_keeps_the_window_open(ferry, source):
    source.create("t", {"id": "integer", "at": "timestamptz"}, [(1, datetime(2024, 1, 1, tzinfo=UTC))], key="id")
    source.execute("CREATE VIEW v AS SELECT * FROM t")
    for name, settings in (("v", {}), ("t", {"row_filter": "id IN (SELECT id FROM t)"})):
        ferry.control(name, "INCREMENTAL", "at", verify="never", key_columns="id", **settings)
    ferry.run()
    with psycopg.connect(source.url, autocommit=True) as writer:
        writer.execute("BEGIN; INSERT INTO t VALUES (2, '2024-02-01')")
        for step, (key, day) in ((f"PREPARE TRANSACTION '{source.database}'", (3, 3)), ("SELECT 1", (4, 4))):
            writer.execute(step)
            source.execute(f"INSERT INTO t VALUES ({key}, '2024-0{day}-01')")
            ferry.run()
        writer.execute(f"COMMIT PREPARED '{source.database}'")
    ferry.run()
    assert ferry.values("t", "id") == ferry.values("v", "id") == [1, 2, 3, 4]


def test_a_writer_that_the_first_release_recorded_keeps_the_window_open(ferry, source, target):
    source.create("t", VERSIONED, [(1, 10, 1)], key="id")
    source.execute("CREATE VIEW v AS SELECT * FROM t")
    ferry.control("v", "INCREMENTAL", "seq", key_columns="id", lookback="0", verify="never", audit_level="NONE")
    ferry.run()
    with source.open_transaction() as slow:
        slow.execute("INSERT INTO v VALUES (2, 20, 2)")
        source.insert("t", (3, 30, 3))
        ferry.run()
        [(writer,)] = source.query(OLD_WRITERS)
        patch = json.dumps({"origin": None, "writers": [writer]})
        states = target.table((target.metadata_schema, "load_state"))
        target.execute(f"UPDATE {states} SET state = json_merge_patch(state, '{patch}')")
        source.insert("t", (4, 40, 4))
        ferry.run()
    ferry.run()
    assert ferry.values("v", "id") == [1, 2, 3, 4]


def test_a_locked_table_is_planned_by_the_clock_of_its_server(ferry, source):
    source.execute(f"ALTER DATABASE {source.database} SET timezone = 'Asia/Tokyo'")
    source.execute("CREATE TABLE t AS SELECT 1 AS id, timezone('Asia/Tokyo', now()) AS at")
    ferry.control("t", "INCREMENTAL", "at", key_columns="id", verify="never", row_filter="id IN (SELECT 1)")
    ferry.run()
    with source.open_transaction() as migration:
        migration.execute("LOCK TABLE t")
        [table] = ferry.call(rowferry.plan)
    assert "at >= " in table.reason


@pytest.mark.targets("postgresql")
def test_a_copy_that_is_locked_while_it_is_counted_fails_alone(ferry, source, target):
    for name in "ab":
        source.create(name, VERSIONED, [(1, 10, 1)], key="id")
    ferry.run()
    with psycopg.connect(target.url) as migration:
        migration.execute("LOCK TABLE a")
        assert ferry.fails("lock_timeout", target=f"{target.url}?lock_timeout=1").table_name == "a"


def test_a_late_commit_is_found_in_a_column_of_utc_east_of_greenwich(ferry, source):
    source.execute(f"ALTER DATABASE {source.database} SET timezone = 'Asia/Tokyo'")
    source.execute(
        "CREATE TABLE base (id int, at timestamp DEFAULT timezone('UTC', now())); CREATE VIEW t AS TABLE base"
    )
    ferry.control("t", "INCREMENTAL", "at", key_columns="id", lookback="0", verify="never", audit_level="NONE")
    with source.open_transaction() as slow:
        slow.execute("INSERT INTO base VALUES (1)")
        source.execute("INSERT INTO base VALUES (2)")
        ferry.run()
    ferry.run()
    assert ferry.values("t", "id") == [1, 2]


def test_check_names_a_limit_on_statements(ferry, source):
    source.execute(f"ALTER DATABASE {source.database} SET statement_timeout = '30s'")
    findings = ferry.call(rowferry.check, source=source.url)
    assert [f.detail for f in findings if f.subject == "statement_timeout"] == ["a read fails when it passes 30s"]


@pytest.mark.targets("postgresql")
def test_behind_poolers_values_are_exact_and_the_pools_keep_nothing_of_ours(ferry, source, target, pooled):
    source.create("t", {"id": "integer", "d": "double", "r": "real"}, [(1, 2099999997689999.0, 500000.5)], key="id")
    source.execute("CREATE VIEW v AS SELECT *, point(d, 1) AS p, 1 AS seq FROM t")
    for end in (source, target):
        end.execute(f"ALTER DATABASE {end.database} SET extra_float_digits = 0")
    (ferry.folder / "rowferry.toml").write_text('[hooks]\nafter_table = "VACUUM ${target}"')
    ends = {"source": pooled(source.url), "target": pooled(target.url)}
    ferry.control("t", "MIRROR")
    ferry.control("v", "INCREMENTAL", "seq", key_columns="id")
    for _ in range(2):
        assert all(entry.is_exact for entry in ferry.run(**ends).tables)
    assert target.query("SELECT d = 2099999997689999, r = 500000.5 FROM v") == [(True, True)]

    for url in ends.values():
        with ExitStack() as stack:
            sessions = [stack.enter_context(psycopg.connect(url, prepare_threshold=None)) for _ in range(8)]
            left = "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
            left += " AND (name, setting) <> ('transaction_read_only', 'off')"
            assert [row for session in sessions for row in session.execute(left)] == []


@pytest.mark.targets("postgresql")
def test_behind_a_pooler_a_watermark_ignores_the_targets_zone_and_date_style(ferry, source, target, pooled):
    target.execute(f"ALTER DATABASE {target.database} SET TimeZone = 'Europe/Berlin'")
    target.execute(f"ALTER DATABASE {target.database} SET DateStyle = 'SQL, DMY'")
    for name, kind in (("t", "timestamptz"), ("u", "date")):
        source.execute(f"CREATE TABLE {name} AS SELECT 1 AS id, CAST('2020-10-25 01:05Z' AS {kind}) AS at")
        ferry.control(name, "INCREMENTAL", "at", key_columns="id")
    url = pooled(target.url)
    for _ in range(2):
        ferry.run(target=url)
        assert sorted(ferry.watermarks()) == ["2020-10-25", "2020-10-25 01:05:00+00:00"]


@pytest.mark.targets("postgresql")
def test_a_lock_through_a_pooler_keeps_other_runs_out(ferry, target, pooled):
    url, name = pooled(target.url), TableName("control", "meta")
    with closing(open_target(parse_url(url))) as first:
        assert first.try_lock(name)
        for other in (url, target.url):
            with closing(open_target(parse_url(other))) as second:
                assert not second.try_lock(name)
    with closing(open_target(parse_url(target.url))) as later:
        assert later.try_lock(name)


@pytest.mark.parametrize("names", [("t",), ("public.t", "staging.t")], ids=["source", "implied_target"])
def test_a_new_default_schema_does_not_bring_another_table(ferry, source, target, names):
    source.execute("CREATE SCHEMA staging; CREATE TABLE t AS SELECT 1 id; CREATE TABLE staging.t AS SELECT 2 id")
    for name in names:
        ferry.control("t", "FULL", source_table_name=name)
    ferry.run()
    source.execute(f"ALTER DATABASE {source.database} SET search_path = staging, public")
    ferry.fails("filled from public.t", "leads to staging.t", "--force --table t")
    assert ferry.values("t", "id") == [1]
    ferry.run(force=True)
    ferry.run()
    assert ferry.values("t", "id") == [2]


def test_a_control_row_may_be_given_another_source_table(ferry, source, target):
    source.execute("CREATE SCHEMA staging; CREATE TABLE t AS SELECT 1 id; CREATE TABLE staging.t AS SELECT 2 id")
    ferry.control("t", "FULL", source_table_name="t", target_table_name="t")
    ferry.run()
    target.execute(f"UPDATE {target.table(ferry.control_table)} SET source_table_name = 'staging.t'")
    ferry.run()
    assert ferry.values("t", "id") == [2]


@pytest.mark.parametrize("read", ["base", "v"])
def test_one_control_row_does_not_overwrite_the_source_of_another(ferry, source, read):
    source.execute(f"{PARTITIONED}; CREATE TABLE u AS SELECT 7 AS id")
    ferry.target = type("Target", (), {"url": source.url})
    ferry.control(read, "FULL", target_table_name="dw.copy")
    ferry.control("u", "FULL", target_table_name="base")
    ferry.fails(f"the control row for public.{read} reads it", force=True, tables="u")
    assert len(source.query("SELECT * FROM base")) == 2


def test_a_table_that_rowferry_made_may_be_the_source_of_another(ferry, source):
    source.execute("CREATE TABLE a AS SELECT 1 AS id")
    ferry.target = type("Target", (), {"url": source.url})
    ferry.control("a", "FULL", target_table_name="b")
    ferry.run()
    ferry.control("b", "FULL", target_table_name="c")
    source.execute("INSERT INTO a VALUES (2)")
    for _ in range(2):
        ferry.run()
    assert source.query("SELECT id FROM c ORDER BY id") == [(1,), (2,)]


def test_a_state_of_the_first_release_knows_loopback_and_its_schema(ferry, source, target):
    source.execute("CREATE SCHEMA staging; CREATE TABLE t AS SELECT 1 id; CREATE TABLE staging.t AS SELECT 2 id")
    ferry.control("t", "FULL", source_table_name="t")
    ferry.run()
    states = target.table((target.metadata_schema, "load_state"))
    target.execute(f"""UPDATE {states} SET state = json_merge_patch(state, '{{"origin": null}}')""")
    assert [
        table.error for table in ferry.call(rowferry.plan, source=source.url.replace("127.0.0.1", "localhost"))
    ] == [None]
    source.execute(f"ALTER DATABASE {source.database} SET search_path = staging, public")
    ferry.fails("filled from public.t", "leads to staging.t")


def test_a_table_that_the_first_release_took_for_keyless_is_not_stopped(ferry, source, target):
    source.execute("CREATE TABLE t (id int NOT NULL, seq int); INSERT INTO t VALUES (1, 1)")
    ferry.control("t", "INCREMENTAL", "seq")
    ferry.run()
    states = target.table((target.metadata_schema, "load_state"))
    target.execute(f"""UPDATE {states} SET state = json_merge_patch(state, '{{"origin": null}}')""")
    source.execute("ALTER TABLE t ADD UNIQUE (id); UPDATE t SET seq = 2")
    ferry.run()
    assert ferry.values("t", "id", "seq") == [(1, 2)]
