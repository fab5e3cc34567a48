"""Parallel ranges on one snapshot, the limit on a source's connections, and a real Dask cluster."""

import threading
import time

import pytest

import rowferry
from rowferry import ConfigError

pytestmark = [pytest.mark.sources("postgresql"), pytest.mark.targets("postgresql")]

OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'rowferry'"


def create_big(source, ferry, name="t", rows=4000):
    (ferry.folder / "rowferry.toml").write_text("split_rows = 1000\n")
    source.execute(f"CREATE TABLE {name} (id int PRIMARY KEY, note text, stamp timestamp)")
    source.execute(f"INSERT INTO {name} SELECT g, md5(g::text), '2024-01-01' FROM generate_series(1, {rows}) g")
    source.execute(f"ANALYZE {name}")


def rows(engine, name="t"):
    return engine.query(f"SELECT id, note, stamp FROM {name} ORDER BY id")


class Meddler(rowferry.Observer):
    """Moves every row to other pages while the first range is being read, and holds that up for the others."""

    def __init__(self, source):
        self.source, self.threads, self.lock = source, set(), threading.Lock()

    def advanced(self, table, count):
        with self.lock:
            is_first = not self.threads
            self.threads.add(threading.get_ident())
        if is_first:
            self.source.execute("UPDATE t SET note = 'later'")
            deadline = time.monotonic() + 20
            while len(self.threads) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)


def test_ranges_are_read_side_by_side_from_one_snapshot(ferry, source, target):
    create_big(source, ferry)
    before, meddler = rows(source), Meddler(source)
    entry = ferry.load(observer=meddler)
    assert len(meddler.threads) > 1
    assert rows(target) == before
    assert (entry.is_match, entry.is_snapshot) == (True, True)


def test_a_table_that_was_read_in_ranges_has_rowferrys_columns_filled_and_no_defaults(ferry, source, target):
    create_big(source, ferry)
    ferry.control("t", "HISTORY")
    user = "o'neil \\ $$"
    entry = ferry.load(audit_columns=True, audit_user=user)
    own = "etl_batch_id, created_by, updated_by, etl_valid_from, etl_valid_to"
    assert target.query(f"SELECT {own}, count(*) FROM t GROUP BY {own}") == [
        (entry.audit_id, user, None, entry.started_at, None, 4000)
    ]
    assert target.query("SELECT count(*) FROM pg_attrdef WHERE adrelid = 't'::regclass") == [(0,)]
    source.execute("UPDATE t SET note = 'later' WHERE id = 7")
    assert ferry.load().is_exact
    assert ferry.values("t", "id").count(7) == 2


def test_a_source_gets_no_more_connections_than_its_limit(ferry, source):
    for name in "abcdef":
        create_big(source, ferry, name, 2000)
    seen, lock = [], threading.Lock()

    class Counter(rowferry.Observer):
        def advanced(self, table, count):
            with lock:
                seen.append(source.query(f"SELECT count(*) {OURS} AND state <> 'idle'")[0][0])

    ferry.run(source=f"{source.url}?max_connections=2", jobs=6, observer=Counter())
    assert max(seen) == 2


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local:
        yield local


def executor(cluster):
    return cluster.scheduler_address.replace("tcp://", "dask://")


@pytest.mark.xdist_group("dask")
def test_a_cluster_loads_tables_and_ranges_and_no_row_passes_through_here(ferry, source, target, cluster):
    create_big(source, ferry)
    create_big(source, ferry, "small", 10)
    passed = []

    class Watcher(rowferry.Observer):
        def advanced(self, table, count):
            passed.append(count)

    report = ferry.run(executor=executor(cluster), observer=Watcher())
    assert [entry.rows_read for entry in report.tables] == [10, 4000]
    assert (rows(target), rows(target, "small")) == (rows(source), rows(source, "small"))
    assert passed == []


@pytest.mark.xdist_group("dask")
@pytest.mark.parametrize("size", [500, 4000], ids=["table", "range"])
def test_the_job_of_a_killed_worker_is_done_again_with_no_duplicate(ferry, source, target, cluster, size):
    import os
    import signal

    import distributed

    create_big(source, ferry, rows=size)
    # Reading the last row waits for a lock that this test holds, so a worker is sure to be in the middle of it.
    gate = f"id < {size} OR pg_advisory_xact_lock_shared(7) IS NOT NULL"
    ferry.control("t", "APPEND", "id", row_filter=gate)
    source.query("SELECT pg_advisory_lock(7)")
    reports = []
    run = threading.Thread(target=lambda: reports.append(ferry.attempt(executor=executor(cluster))))
    run.start()
    deadline = time.monotonic() + 60
    while not source.query(f"SELECT count(*) {OURS} AND wait_event = 'advisory'")[0][0]:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2)
        busy = [address for address, jobs in client.processing().items() if jobs]
        os.kill(client.run(os.getpid, workers=busy[:1])[busy[0]], signal.SIGKILL)
        source.query("SELECT pg_advisory_unlock(7)")
        run.join()
        client.wait_for_workers(2)
    assert [(entry.status, entry.is_match) for entry in reports[0].tables] == [("loaded", True)]
    assert rows(target) == rows(source)
    assert len(target.rows(ferry.audit_table)) == 1


@pytest.mark.xdist_group("dask")
def test_a_file_with_a_cluster_is_refused(ferry, source, cluster):
    import sqlite3

    sqlite3.connect("shop.db").execute("CREATE TABLE t (id)").connection.close()
    with pytest.raises(ConfigError, match="cannot share"):
        ferry.attempt(executor=executor(cluster), target="copy.duckdb")
    with pytest.raises(ConfigError, match="cannot share"):
        ferry.attempt(executor=executor(cluster), source="shop.db")
    assert not (ferry.folder / "copy.duckdb").exists()
