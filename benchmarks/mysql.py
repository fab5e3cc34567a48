"""One large MySQL table into DuckDB, by rowferry and by dlt, beside a PyMySQL loop that only fetches it."""

from contextlib import closing

from benchmarks.contenders import dlt, rowferry
from benchmarks.databases import DuckDB, WrongResultError
from benchmarks.report import Result, faster, small
from tests.support.engines.mysql import connect
from tests.support.engines.mysql_server import scratch_mysql

CREATE = """
CREATE TABLE orders (
  id bigint PRIMARY KEY, customer_id int, quantity smallint, price decimal(15,2), tax decimal(15,2), weight double,
  shipped_on date, updated_at datetime(6), status varchar(12), remark varchar(80))"""
FILL = """
INSERT INTO orders
SELECT i, i * 7919 % 100003, i % 50, i * 31 % 1000003 / 100, i % 900 / 100, i % 4001 / 8e0,
  DATE '2020-01-01' + INTERVAL i % 2000 DAY, TIMESTAMP '2020-01-01 00:00:00' + INTERVAL i * 100000007 MICROSECOND,
  ELT(1 + i % 3, 'open', 'shipped', 'returned'), IF(i % 9 = 0, NULL, CONCAT('é, "', LEFT(SHA2(i, 256), 10 + i % 50)))
FROM (SELECT a.n * 1000 + b.n AS i FROM thousand AS a, thousand AS b) AS numbers WHERE i < {rows} ORDER BY i"""

ROW = """concat_ws('|', id, customer_id, quantity, CAST(price AS decimal(20,6)), CAST(tax AS decimal(20,6)),
  CAST(weight AS decimal(20,6)), shipped_on, {micros}, status, remark)"""
MYSQL_ROW = ROW.format(micros="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', updated_at)")
DUCKDB_ROW = ROW.format(micros="epoch_us(updated_at)")
MYSQL_SUM = f"SELECT COUNT(*), SUM(CAST(CONV(LEFT(SHA2({MYSQL_ROW}, 256), 15), 16, 10) AS UNSIGNED)) FROM orders"
DUCKDB_SUM = f"SELECT count(*), sum(CAST('0x' || left(sha256({DUCKDB_ROW}), 15) AS BIGINT)) FROM {{table}}"

# Each gets the server's URL, and prints its count of rows.
READER = """
import collections, sys
from rowferry.model.catalog import Selection
from rowferry.registry import open_source, parse_url
source = open_source(parse_url(sys.argv[1]))
[table] = source.catalog().tables
print(sum(batch.num_rows for batch in source.read(Selection(table, table.columns), collections.Counter())))
"""
FETCH_LOOP = """
import sys, urllib.parse, pymysql
url = urllib.parse.urlsplit(sys.argv[1])
connection = pymysql.connect(host=url.hostname, port=url.port, user=url.username, database=url.path[1:])
cursor = connection.cursor(pymysql.cursors.SSCursor)
cursor.execute("SELECT * FROM orders")
print(sum(map(len, iter(lambda: cursor.fetchmany(10_000) or None, None))))
"""


def fill(server, rows):
    """Return the URL of the new database, and the table's count and checksum."""
    with closing(connect(server)) as connection, connection.cursor() as cursor:
        for sql in (
            "CREATE DATABASE shop CHARACTER SET utf8mb4",
            "USE shop",
            "CREATE TABLE thousand (n bigint)",
            "INSERT INTO thousand VALUES " + ", ".join(f"({n})" for n in range(1000)),
            CREATE,
            FILL.format(rows=rows),
            "DROP TABLE thousand",
            MYSQL_SUM,
        ):
            cursor.execute(sql)
        return f"{server}/shop", tuple(map(int, cursor.fetchone()))


def one_table(bench):
    def run(contender):
        contender.reset()
        figures, done = bench.run(contender)
        if target := contender.target:
            [found] = target.execute(DUCKDB_SUM.format(table=f"{contender.schema or target.schema}.orders"))
        else:
            found = (int(done.stdout),)
        if found != expected[: len(found)]:
            raise WrongResultError(f"it gave {found}, where the source has {expected}")
        return figures

    def reader(name, program):
        made = bench.contender(name)
        made.command = [bench.tools.python("rowferry-mysql"), "-c", program, url]
        return made

    # The binlog is on, as it is in a stock server. Without it, a first load also takes a fingerprint.
    with scratch_mysql("--innodb-buffer-pool-size=512M", "--log-bin=binlog", "--server-id=1") as server:
        url, expected = fill(server, min(bench.rows, 1_000_000))
        ours = rowferry(bench, url, DuckDB, tool="rowferry-mysql")
        unlogged = rowferry(bench, f"{url}?capture=off", DuckDB, name="rowferry, no binlog", tool="rowferry-mysql")
        peers = [dlt(bench, url, DuckDB)] if bench.has_peers else []
        everyone = [ours, unlogged, *peers, reader("rowferry, reading only", READER)]
        if bench.has_peers:
            everyone.append(reader("a PyMySQL loop, reading only", FETCH_LOOP))
        bench.race(everyone, run)
    yield Result(f"{expected[0]:,} rows from MySQL into DuckDB", everyone, [faster(ours, peers, 1.8), small(ours)])
