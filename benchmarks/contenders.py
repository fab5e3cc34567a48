"""The command of each program."""

import os
import shlex
from pathlib import Path

from benchmarks.databases import DuckDB, Postgres
from tests.support.engines.postgres_server import binaries

PEERS = Path(__file__).with_name("peers")


def rowferry_command(bench, source, target, *arguments, tool="rowferry"):
    return [bench.tools.program(tool, "rowferry"), *arguments, "--source", source, "--target", target.url]


def rowferry(bench, source, kind, *options, name="rowferry", tool="rowferry"):
    made = bench.contender(name, kind)
    made.command = rowferry_command(bench, source, made.target, "run", *options, tool=tool)
    return made


def dlt(bench, source, kind, *options, name="dlt"):
    made = bench.contender(name, kind)
    script = PEERS / "dlt_load.py"
    made.command, made.schema = [bench.tools.python("dlt"), script, source, made.target.url, *options], "loaded"
    return made


def apitap(bench, data):
    """It builds no index, and takes no audit."""
    made = bench.contender("apitap", Postgres)
    scope = f"table='public.{data.tables[0]}'" if len(data.tables) == 1 else "schema='public'"
    program = f"import apitap, sys; apitap.transfer(*sys.argv[1:], {scope})"
    made.command = [bench.tools.python("apitap"), "-c", program, data.source.url, made.target.url]
    return made


def ingestr(bench, data):
    """Only into PostgreSQL, since it would download a driver for DuckDB."""
    [table], made = data.tables, bench.contender("ingestr", Postgres)
    ends = {"source": data.source.url, "dest": made.target.url}
    made.command = [bench.tools.program("ingestr", "ingestr"), "ingest", "--yes"]
    for end, url in ends.items():
        made.command += [f"--{end}-uri={url}?sslmode=disable", f"--{end}-table=public.{table}"]
    return made


def pipe(bench, data):
    """A bare COPY of one table, with no key, audit or watermark."""
    [table], psql = data.tables, [str(binaries() / "psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1"]
    made = bench.contender("a binary COPY pipe", Postgres)
    reader = [*psql, data.source.url, "-c", f"COPY {table} TO STDOUT (FORMAT binary)"]
    writer = [*psql, made.target.url, "-c", data.create(table), "-c", f"COPY {table} FROM STDIN (FORMAT binary)"]
    made.command = ["bash", "-o", "pipefail", "-c", f"{shlex.join(reader)} | {shlex.join(writer)}"]
    return made


def bare_loop(bench, data, kind):
    """The least that Python needs for the same copy, with rowferry's libraries."""
    name, script = ("Arrow loop", "arrow_loop.py") if kind is DuckDB else ("psycopg relay", "copy_relay.py")
    made = bench.contender(f"a bare {name}", kind)
    target = made.target.path if kind is DuckDB else made.target.url
    tables = [part for table in data.tables for part in (table, data.create(table))]
    made.command = [bench.tools.python("rowferry"), PEERS / script, data.source.url, target, *tables]
    return made


def reladiff(bench, data, target):
    """Equal copies need no narrowing down, so a few large segments suit it better than its default of 32."""
    [table], made = data.tables, bench.contender("reladiff")
    url = f"duckdb://{target.schema}@{target.path}" if isinstance(target, DuckDB) else target.url
    made.command = [
        *(bench.tools.python("reladiff"), PEERS / "reladiff_dates.py"),
        *(data.source.url, table, url, f"{target.schema}.{table}"),
        *(f"--key-columns={name}" if name in data.key else f"--columns={name}" for name in data.columns),
        *(f"--threads={os.cpu_count()}", f"--bisection-factor={2 * os.cpu_count()}", "--assume-unique-key"),
        *("--stats", "--json"),
    ]
    return made
