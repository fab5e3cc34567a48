"""What a later run costs beside the first, with no configuration, when each must leave the copy exact."""

import json
import sqlite3
from contextlib import closing, contextmanager

from benchmarks.contenders import rowferry
from benchmarks.databases import DuckDB, Postgres, WrongResultError
from benchmarks.report import Result, small, within
from tests.support.engines.mysql import connect
from tests.support.engines.mysql_server import scratch_mysql

CREATE = (
    "CREATE TABLE orders (id bigint PRIMARY KEY, shop int, amount decimal(12,2), name text, note text, updated_at {})"
)
# Every change here is to an amount or removes a row, and these sums print alike in each engine.
SUMS = "SELECT count(*), sum(id), sum(round(amount * 100)), sum(round(amount * 100) * (id % 97)) FROM orders"
NUMBERS = "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {rows})"
FEW = ("UPDATE orders SET amount = round(amount + 1, 2) WHERE id % 1000 = {n}", "DELETE FROM orders WHERE id = {gone}")
FIRST_FEW = ("UPDATE orders SET amount = round(amount + 1, 2) WHERE id % 1000 = 999",)
ALL = ("UPDATE orders SET amount = round(amount + 1, 2)",)


class Orders:
    """A source with one table. `execute` runs statements, and gives the first row of the last."""

    def __init__(self, url, execute, control=None, tool="rowferry"):
        self.url, self.execute, self.control, self.tool = url, execute, control, tool


@contextmanager
def in_postgres(bench, control=None):
    source = Postgres(bench.server, "orders")
    source.create()
    source.execute(
        CREATE.format("timestamptz"),
        "INSERT INTO orders SELECT n, n % 97, n / 100.0, 'name ' || n, md5(CAST(n AS text)),"
        f" timestamptz '2025-01-01Z' + make_interval(secs => n) FROM generate_series(1, {bench.rows}) AS n",
        "CREATE VIEW seen AS SELECT * FROM orders",
        "VACUUM ANALYZE",
    )
    try:
        yield Orders(source.url, lambda *statements: next(reversed(source.execute(*statements)), None), control)
    finally:
        source.drop()


def through_view(bench):
    return in_postgres(bench, "SOURCE_TABLE_NAME,TARGET_TABLE_NAME,LOAD_TYPE,KEY_COLUMNS\nseen,orders,MIRROR,id\n")


@contextmanager
def in_mysql(bench):
    def execute(*statements):
        for sql in statements:
            cursor.execute(sql)
        return cursor.fetchone()

    with scratch_mysql("--innodb-buffer-pool-size=1G") as server, closing(connect(server)) as connection:
        cursor = connection.cursor()
        execute(
            "CREATE DATABASE shop",
            "USE shop",
            f"SET cte_max_recursion_depth = {bench.rows + 1}",
            CREATE.format("datetime(6)"),
            f"INSERT INTO orders {NUMBERS.format(rows=bench.rows)} SELECT n, n % 97, n / 100, CONCAT('name ', n),"
            " LEFT(SHA2(n, 256), 32), TIMESTAMP '2025-01-01 00:00:00' + INTERVAL n SECOND FROM up",
            "ANALYZE TABLE orders",
        )
        yield Orders(f"{server}/shop", execute, tool="rowferry-mysql")


@contextmanager
def in_sqlite(bench):
    def execute(*statements):
        return [connection.execute(sql).fetchone() for sql in statements][-1]

    path = bench.scratch / "orders.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        execute(
            CREATE.format("datetime").replace("bigint", "integer"),
            f"{NUMBERS.format(rows=bench.rows)} INSERT INTO orders SELECT n, n % 97, n / 100.0, 'name ' || n,"
            " printf('%032x', n * 2654435761), datetime('2025-01-01', n || ' seconds') FROM up",
        )
        yield Orders(f"sqlite:///{path}", execute)
    path.unlink()


def later_runs(bench, source, title, limits, kind=DuckDB):
    """`limits` has the most that a run may take, against the first, with nothing, 0.1% and everything changed."""

    def timed(contender, changes, number):
        for sql in changes:
            orders.execute(sql.format(n=number, gone=bench.rows // 2 + number))
        figures, done = bench.run(first)
        [entry] = json.loads(done.stdout)["tables"]
        expected, [found] = orders.execute(SUMS), first.target.execute(SUMS)
        if not entry["is_exact"] or list(map(int, found)) != list(map(int, expected)):
            raise WrongResultError(f"is_exact is {entry['is_exact']}; the sums are {found}, and should be {expected}")
        methods[contender.name].add(entry["method"])
        return figures

    with source(bench) as orders:
        first = rowferry(bench, orders.url, kind, "--json", name="the first load", tool=orders.tool)
        names = ("nothing changed", "0.1% updated, one row deleted", "every row updated")
        later = [bench.contender(name) for name, _ in zip(names, limits, strict=False)]
        steps = list(zip((first, *later), ((), (), FEW, ALL), strict=False))
        if kind is Postgres:
            steps.insert(2, (bench.contender("the first merge, which indexes the key"), FIRST_FEW))
        methods = {contender.name: set() for contender, _ in steps}
        for number in range(bench.repeats):
            first.reset()
            if orders.control:
                (first.folder / "tables.csv").write_text(orders.control)
                bench.run(first, [first.command[0], "tables", "import", "tables.csv", "--target", first.target.url])
            for contender, changes in steps:
                bench.each([contender], lambda one, changes=changes, number=number: timed(one, changes, number))
    goals = [within(contender, first, limit) for contender, limit in zip(later, limits, strict=True)]
    note = "Methods: " + "; ".join(f"{name}, {' or '.join(sorted(used))}" for name, used in methods.items()) + "."
    everyone = [contender for contender, _ in steps]
    yield Result(
        f"Later runs of {bench.rows:,} rows, {title}, into {kind.kind}", everyone, [*goals, *map(small, everyone)], note
    )
