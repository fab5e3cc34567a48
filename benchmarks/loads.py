"""Workloads that load tables. Each yields its results."""

from functools import partial

from benchmarks.contenders import apitap, bare_loop, dlt, ingestr, pipe, rowferry
from benchmarks.data import accounts, documents, lineitem, lineitem_with_cursor, modified_time
from benchmarks.databases import DuckDB, Postgres, WrongResultError
from benchmarks.report import Result, faster, small, within

DLT_SMALL_TABLES = ("--cursor=updated_at", "--strategy=delete-insert", "--backend=pyarrow")


def load(bench, data, contender):
    figures, _ = bench.run(contender)
    contender.check(data)
    return figures


def first_load(bench, data, contender):
    contender.reset()
    return load(bench, data, contender)


def big_table(bench, kind):
    data = lineitem(bench, bench.rows)
    ours = rowferry(bench, data.source.url, kind)
    peers = []
    if bench.has_peers and kind is DuckDB:
        peers = [dlt(bench, data.source.url, kind), bare_loop(bench, data, kind)]
    elif bench.has_peers:
        peers = [apitap(bench, data), ingestr(bench, data), dlt(bench, data.source.url, kind)]
        peers += [pipe(bench, data), bare_loop(bench, data, kind)]
    bench.race([ours, *peers], partial(first_load, bench, data))
    goals = [faster(ours, [peer], 2.6) if kind is DuckDB else within(ours, peer, 1.1) for peer in peers[:1]]
    note = "DuckDB's own PostgreSQL scanner is left out: its makers offer it only as a download at run time."
    yield Result(f"{data.rows:,} rows into {kind.kind}", [ours, *peers], [*goals, small(ours)], note * (kind is DuckDB))


def masked(bench, kind):
    """One text column is hashed. An audit by checksum stands in for the usual check, which knows no masks."""
    data = lineitem(bench, bench.rows)
    plain, hashed = (rowferry(bench, data.source.url, kind, name=name) for name in ("plain", "masked"))
    program, ends = hashed.command[0], hashed.command[2:]

    def first(contender):
        contender.reset()
        (contender.folder / ".env").write_text("ROWFERRY_MASK_KEY=a key for this benchmark alone")
        mask = "MASK_COLUMNS=l_comment=hash" if contender is hashed else "MASK_COLUMNS="
        setting = [program, "tables", "set", "lineitem", "LOAD_TYPE=MIRROR", mask, "--target", contender.target.url]
        bench.run(contender, setting)
        return bench.run(contender)[0]

    bench.race([plain, hashed], first)
    plain.check(data)
    bench.run(hashed, [program, "audit", "--checksum", "--fail-on-mismatch", *ends])
    yield Result(f"{data.rows:,} rows into {kind.kind}, with a mask", [plain, hashed], [within(hashed, plain, 1.5)])


def upsert(bench, kind):
    def load_all(contender):
        # dlt appends much faster than it merges, and ends with the same table and watermark.
        bench.run(contender, [part for part in contender.command if not str(part).startswith("--strategy")])

    def change(number):
        data.change(
            f"UPDATE lineitem SET l_quantity = l_quantity + 1, updated_at = {modified_time(1991 + number)}"
            f" WHERE mod(l_partkey + {number}, 20) = 0"
        )

    def load_changes(contender):
        contender.target.settle()
        return load(bench, data, contender)

    with lineitem_with_cursor(bench, bench.rows).copy() as data:
        ours = rowferry(bench, data.source.url, kind)
        peers = [
            dlt(bench, data.source.url, kind, "--cursor=updated_at", f"--strategy={strategy}", name=f"dlt, {strategy}")
            for strategy in (("delete-insert", "upsert") if bench.has_peers else ())
        ]
        bench.each([ours, *peers], load_all)
        bench.race([ours, *peers], load_changes, before=change)
        title = f"5% of {data.rows:,} rows upserted into {kind.kind}"
        yield Result(title, [ours, *peers], [faster(ours, peers, 3), small(ours)])


def small_tables(bench, kind):
    data = accounts(bench, bench.tables)
    title = f"{bench.tables:,} small tables into {kind.kind}"
    ours = rowferry(bench, data.source.url, kind)
    peers = []
    if bench.has_peers:
        peers = [dlt(bench, data.source.url, kind, *DLT_SMALL_TABLES) if kind is DuckDB else apitap(bench, data)]
    loops = [bare_loop(bench, data, kind)] if bench.has_peers else []
    bench.race([ours, *peers, *loops], partial(first_load, bench, data))
    goals = [faster(ours, [peer], 5) if kind is DuckDB else within(ours, peer, 1.1) for peer in peers]
    yield Result(f"{title}, first run", [ours, *peers, *loops], [*goals, small(ours)])
    ours, *peers = (one.afresh() for one in (ours, *peers))
    bench.race([ours, *peers], partial(load, bench, data))
    yield Result(f"{title}, nothing changed", [ours, *peers], [faster(ours, peers, 8)] if kind is DuckDB else [])


def large_values(bench):
    """At the full size the values come to 1 GB, more than the limit on memory."""
    data = documents(bench, max(1, bench.rows // 3000))
    ours = [rowferry(bench, data.source.url, kind, name=f"rowferry into {kind.kind}") for kind in (DuckDB, Postgres)]
    bench.race(ours, partial(first_load, bench, data), repeats=1)
    yield Result(f"{data.rows:,} values of 1 MB", ours, [*map(small, ours)])


def large_upserts(bench):
    """At the full size there are 600 values of 1 MB. An INCREMENTAL table deletes too, so that it can be checked."""
    rounds = {
        "all changed": ["UPDATE documents SET body = 'a' || body"],
        "1% changed and 1% deleted": [
            "UPDATE documents SET body = 'b' || body WHERE id % 100 = 1",
            "DELETE FROM documents WHERE id % 100 = 2",
        ],
        "all changed and 1% deleted": [
            "UPDATE documents SET body = 'c' || body",
            "DELETE FROM documents WHERE id % 100 = 3",
        ],
    }
    with documents(bench, max(4, bench.rows // 5000)).copy() as data:
        title, ours = f"{data.rows:,} values of 1 MB upserted into DuckDB", []
        for load_type in ("MIRROR", "INCREMENTAL"):
            one = rowferry(bench, data.source.url, DuckDB, name=load_type)
            control = f"SOURCE_TABLE_NAME,LOAD_TYPE,INCREMENTAL_COLUMN,ON_DELETE\ndocuments,{load_type},id,DELETE\n"
            (one.folder / "tables.csv").write_text(control)
            bench.run(one, [one.command[0], "tables", "import", "tables.csv", "--target", one.target.url])
            bench.run(one)
            ours.append(one)
        for name, changes in rounds.items():
            data.change(*changes)
            ours = [one.afresh() for one in ours]
            bench.race(ours, partial(load, bench, data), repeats=1)
            yield Result(f"{title}, {name}", ours, [*map(small, ours)])


def start_up(bench):
    def show_help(contender):
        figures, done = bench.run(contender)
        if "usage" not in done.stdout.lower():
            raise WrongResultError("it printed no help")
        return figures

    ours, *peers = everyone = [bench.contender(name) for name in ("rowferry", "dlt")[: 1 + bench.has_peers]]
    for one in everyone:
        one.command = [bench.tools.program(one.name, one.name), "--help"]
    bench.race(everyone, show_help)
    yield Result("`--help`", everyone, [faster(ours, peers, 2)])
