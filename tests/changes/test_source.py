"""What `changes` takes from the source's catalogue, and how it judges keys, settings and the age of deletes."""

import base64
import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

import rowferry
from rowferry import ConfigError
from rowferry.change_files.spelling import is_near
from rowferry.cli import main
from rowferry.sources.mssql.types import describe
from rowferry.sources.oracle.types import column_of
from rowferry.sql.logged_types import logged_type
from tests.changes.files import COLUMNS, event, json_bytes

pytestmark = pytest.mark.targets("duckdb")
on_postgresql = pytest.mark.sources("postgresql")
MOMENT = datetime(2024, 2, 29, 10, 11, 12, 345000)
MILLISECONDS = 1_709_201_472_345
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"


def unscaled(number):
    return base64.b64encode(number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)).decode()


def debezium(source, op, lsn, row, table="t"):
    """An event with no schema, from the test's own database."""
    names = {"db": source.database, "table": table} | ({"schema": "public"} if source.scheme == "postgresql" else {})
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": {**names, "lsn": lsn}, "op": op}


def put(feed, name, *events):
    feed.put(name, json_bytes(events, with_schema=False))


def create(source, cases):
    """`cases` gives each column's type, its value in SQL, and its value in an event."""
    source.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'{name} {case[0]}' for name, case in cases.items())})"
    )
    source.execute(f"INSERT INTO t VALUES (1, {', '.join(case[1] for case in cases.values())})")
    return {"id": 1, **{name: case[2] for name, case in cases.items()}}


def require_exact(feed, source):
    [entry] = rowferry.audit(source=source.url, checksum=True, **feed.where).tables
    assert entry.is_exact, (entry, rowferry.diff("t", source=source.url, **feed.where).rows)


def require_repairable(feed, source):
    source.execute("UPDATE t SET id = 2")
    [entry] = rowferry.audit(source=source.url, repair=True, **feed.where).tables
    assert (entry.rows_inserted, entry.rows_deleted, entry.is_exact) == (1, 1, True), entry


@pytest.fixture
def feed(feed):
    feed.settings = {}
    return feed


@pytest.fixture
def priced(source):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, day date, total numeric(9,2))")
    return lambda lsn, key, total="BNI=": debezium(source, "c", lsn, {"id": key, "day": 19782, "total": total})


@on_postgresql
@pytest.mark.targets("duckdb", "postgresql")
def test_postgresql_types_decode_json_with_no_schema(feed, source):
    cases = {
        "total": ("numeric(9,2)", "12.34", "BNI="),
        "as_string": ("numeric(9,2)", "12.30", "12.30"),
        "as_double": ("numeric(9,2)", "12.3", 12.3),
        "wide": ("numeric(50,2)", f"{10**45}", unscaled(10**47)),
        "free": ("numeric", "1.234", {"scale": 3, "value": "BNI="}),
        "price": ("money", "12.34", "BNI="),
        "day": ("date", "'2024-02-29'", 19782),
        "coarse": ("timestamp(3)", f"'{MOMENT}'", MILLISECONDS),
        "whole": ("timestamp(0)", "'2024-02-29 10:11:12'", MILLISECONDS - 345),
        "fine": ("timestamp", f"'{MOMENT}'", MILLISECONDS * 1000),
        "zoned": ("timestamptz", f"'{MOMENT}+00'", "2024-02-29T10:11:12.345Z"),
        "coarse_time": ("time(3)", "'00:00:01.5'", 1500),
        "fine_time": ("time", "'00:00:01.5'", 1_500_000),
        "span": ("interval", "'90 minutes'", 5_400_000_000),
        "raw": ("bytea", r"'\x00ff'", "AP8="),
        "guid": ("uuid", f"'{UUID}'", UUID),
        "document": ("jsonb", """'{"a": [1, 2]}'""", '{"a": [1, 2]}'),
        "tags": ("text[]", "'{a,b}'", ["a", "b"]),
        "code": ("varchar(8)", "'BNI='", "BNI="),
        "ratio": ("real", "0.1", 0.1),
        "unset": ("date", "NULL", None),
    }
    put(feed, "1.json", debezium(source, "c", 1, create(source, cases)))
    assert feed.load(source=source.url).load_type == "CHANGES_COPY"
    assert feed.values("total", "day", "coarse", "fine", "fine_time", "raw", "code", "unset") == [
        (Decimal("12.34"), date(2024, 2, 29), MOMENT, MOMENT, time(0, 0, 1, 500000), b"\0\xff", "BNI=", None)
    ]
    require_exact(feed, source)
    require_repairable(feed, source)


@pytest.mark.sources("mysql")
@pytest.mark.parametrize("producer", ["debezium", "maxwell", "canal"])
def test_mysql_types_decode_what_each_producer_writes(feed, source, producer):
    text, biggest = "2024-02-29 10:11:12.345", 2**64 - 1
    cases = {
        "total": ("decimal(9,2)", "12.34", "BNI=", 12.34, "12.34"),
        "digits": ("decimal(12,0)", "1500", unscaled(1500), 1500, "1500"),
        "flag": ("tinyint(1)", "1", True, 1, "1"),
        "big": ("bigint unsigned", str(biggest), -1, biggest, str(biggest)),
        "day": ("date", "'2024-02-29'", 19782, "2024-02-29", "2024-02-29"),
        "coarse": ("datetime(3)", f"'{text}'", MILLISECONDS, text, text),
        "plain": ("datetime", f"'{text[:-4]}'", MILLISECONDS - 345, text[:-4], text[:-4]),
        "fine": ("datetime(6)", f"'{text}'", MILLISECONDS * 1000, text, text),
        "zoned": ("timestamp(3) NULL", f"'{text}'", "2024-02-29T10:11:12.345Z", text, None),
        "span": ("time", "'-30:00:00'", -108 * 10**9, "-30:00:00", "-30:00:00"),
        "raw": ("varbinary(4)", "X'00ff'", "AP8=", "AP8=", "\0\xff"),
        "one": ("bit(1)", "1", True, True, "1"),
    }
    place = 2 + ["debezium", "maxwell", "canal"].index(producer)
    row = create(source, {name: (*case[:2], case[place]) for name, case in cases.items() if case[place] is not None})
    names = {"database": source.database, "table": "t"}
    events = {
        "debezium": debezium(source, "c", 1, row),
        "maxwell": {**names, "type": "insert", "ts": 1_700_000_000, "position": "bin.000001:4", "data": row},
        "canal": {**names, "type": "INSERT", "isDdl": False, "es": 10**12, "ts": 10**12, "id": 1, "data": [row]},
    }
    put(feed, "1.json", events[producer])
    feed.run(source=source.url)
    assert feed.values("total", "big", "fine", "span") == [(Decimal("12.34"), biggest, MOMENT, timedelta(hours=-30))]
    if "zoned" in row:
        assert feed.values("zoned") == [(MOMENT.replace(tzinfo=UTC),)]
    require_exact(feed, source)
    require_repairable(feed, source)


@on_postgresql
@pytest.mark.parametrize("producer", ["dms", "dms_csv", "goldengate", "datastream"])
def test_producers_that_write_text_come_out_alike(feed, source, producer):
    cases = {
        "total": ("numeric(12,0)", "1500", "1500"),
        "day": ("date", "'2024-02-29'", "2024-02-29"),
        "seen": ("timestamp", f"'{MOMENT}'", "2024-02-29:10:11:12.345" if producer == "goldengate" else str(MOMENT)),
        "flag": ("boolean", "true", "true"),
    }
    row, when = create(source, cases), "2024-03-01T00:00:00Z"
    dms = {"record-type": "data", "operation": "insert", "schema-name": "public", "table-name": "t", "timestamp": when}
    names = {"schema": "public", "table": "t", "lsn": "0/1", "change_type": "INSERT"}
    events = {
        "dms": {"data": row, "metadata": dms},
        "goldengate": {"table": "public.t", "op_type": "I", "op_ts": when, "pos": "1", "after": row},
        "datastream": {"read_method": "postgres-cdc-wal", "source_metadata": names, "payload": row},
    }
    if producer == "dms_csv":
        lines = f"Op,{','.join(row)}\nI,{','.join(map(str, row.values()))}\n"
        feed.put("public/t/20240301-000000001.csv", lines.encode())
    else:
        put(feed, "1.json", events[producer])
    feed.run(source=source.url)
    assert feed.values("id", *cases) == [(1, 1500, date(2024, 2, 29), MOMENT, True)]


@pytest.mark.parametrize(
    ("column", "logged"),
    [
        (describe("c", "datetime", 8, 23, 3, True), "timestamp"),
        (describe("c", "datetime2", 8, 27, 7, True), "nanotimestamp"),
        (describe("c", "time", 4, 13, 4, True), "microtime"),
        (describe("c", "money", 8, 19, 4, True), "decimal(19,4)"),
        (column_of("c", "DATE", None, None, None, True), "timestamp"),
        (column_of("c", "TIMESTAMP(6)", None, 6, None, True), "microtimestamp"),
        (column_of("c", "NUMBER", None, 0, None, True), "decimal(38,0)"),
        (column_of("c", "NUMBER", 30, -2, None, True), "decimal(30,-2)"),
        (column_of("c", "NUMBER", None, None, None, True), "number"),
    ],
)
def test_the_units_of_sql_server_and_oracle(column, logged):
    assert logged_type(column) == logged


@on_postgresql
def test_a_later_run_and_a_rebuild_decode_alike_without_the_source(feed, source, priced):
    put(feed, "1.json", priced(1, 1))
    feed.run(source=source.url)
    put(feed, "2.json", priced(2, 2, "AQ=="))
    wanted = [(1, date(2024, 2, 29), Decimal("12.34")), (2, date(2024, 2, 29), Decimal("0.01"))]
    assert feed.load().notes == ()
    assert feed.values("id", "day", "total") == wanted
    feed.target.execute("DROP TABLE t")
    assert feed.load().load_type == "CHANGES_COPY"
    assert feed.values("id", "day", "total") == wanted


@on_postgresql
def test_a_table_that_was_loaded_undecoded_is_not_mixed_with_decoded_values(feed, source, priced):
    put(feed, "1.json", priced(1, 1))
    assert "look encoded: day, total." in feed.load(primary_key_override="t=id").notes[0]
    feed.fails("without the source's types", "day, total", "Drop the target", source=source.url)
    put(feed, "2.json", priced(2, 2))
    feed.fails("without the source's types", source=source.url, force="t")
    assert feed.values("day", "total") == [(19782, "BNI=")]
    feed.target.execute("DROP TABLE t")
    feed.run(source=source.url)
    assert feed.values("total") == [(Decimal("12.34"),)] * 2


@on_postgresql
def test_the_user_and_then_the_file_win_over_the_catalogue(feed, source, priced):
    columns = {"id": "int32", "day": "int32", "total": "string"}
    feed.put("1.avro", event("c", 1, (1, 7, "x"), columns=columns, position={"db": source.database, "lsn": 1}))
    feed.run(source=source.url)
    assert feed.values("day", "total") == [(7, "x")]
    feed.target.execute("DROP TABLE t")
    put(feed, "1.avro", priced(1, 1))
    feed.run(source=source.url, column_types="t.total=text")
    assert feed.values("day", "total") == [(date(2024, 2, 29), "BNI=")]


@on_postgresql
def test_a_value_that_does_not_fit_its_catalogue_type_fails(feed, source):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, seen timestamp)")
    put(feed, "1.json", debezium(source, "c", 1, {"id": 1, "seen": "secret"}))
    assert "secret" not in feed.fails('"seen"', "--column-type", source=source.url).error
    put(feed, "1.json", debezium(source, "c", 1, {"id": 1, "seen": MILLISECONDS}))
    feed.fails("seems to count milliseconds", "seen=Timestamp", source=source.url)
    feed.run(source=source.url, column_types="t.seen=Timestamp")
    assert feed.values("seen") == [(MOMENT,)]


@on_postgresql
def test_a_new_scale_in_the_source_is_not_applied_to_older_files(feed, source, priced):
    put(feed, "1.json", priced(1, 1))
    feed.run(source=source.url)
    source.execute("ALTER TABLE t ALTER total TYPE numeric(12,3)")
    put(feed, "2.json", priced(2, 2))
    feed.fails("from decimal(9,2) to decimal(12,3)", "--force", source=source.url)
    feed.run()
    put(feed, "3.json", priced(3, 3))
    feed.run(source=source.url, force="t")
    assert feed.values("id", "total") == [(1, Decimal("12.34")), (2, Decimal("12.34")), (3, Decimal("1.234"))]


@on_postgresql
@pytest.mark.parametrize("is_flag", [True, False])
def test_a_source_is_used_only_if_it_is_named_for_changes(feed, source, priced, tmp_path, monkeypatch, is_flag):
    put(feed, "1.json", priced(1, 1))
    (tmp_path / "rowferry.toml").write_text(f'source = "${{UNSET}}"\n[sources.shop]\nurl = "{source.url}"\n')
    monkeypatch.setenv("ROWFERRY_SOURCE", source.url)
    feed.fails("do not state its key")
    with (tmp_path / "rowferry.toml").open("a") as project:
        project.write("" if is_flag else '[changes]\nsource = "shop"\n')
    assert main(["changes", str(feed.url), "--target", feed.target.url, *["--source", "shop"] * is_flag]) == 0
    assert feed.values("total") == [(Decimal("12.34"),)]


@on_postgresql
def test_a_new_table_that_the_source_lacks_fails(feed, source, priced):
    elsewhere = priced(1, 1)
    elsewhere["source"]["db"] = "another"
    put(feed, "1.json", elsewhere)
    feed.fails('the source has no table "another.public.t"', source=source.url, primary_key_override="t=id")


@on_postgresql
def test_the_catalogue_says_that_a_table_has_no_key_but_changes_no_mode(feed, source, priced):
    source.execute("CREATE TABLE u (n int)")
    put(feed, "1.json", priced(1, 1, None) | {"after": {"id": 1}})
    feed.run(primary_key_override="t=")
    put(feed, "2.json", priced(2, 1), debezium(source, "c", 3, {"n": 1}, "u"))
    assert [entry.load_type for entry in feed.run(source=source.url).tables] == ["CHANGES_CHANGE_LOG"] * 2


@on_postgresql
def test_a_key_must_lie_within_the_replica_identity(feed, source):
    source.execute("""
        CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF t DEFAULT""")
    feed.settings = {"source": source.url, "primary_key_override": "t=code"}
    put(feed, "1.json", debezium(source, "c", 1, {"id": 1, "code": "a"}))
    feed.fails('"code"', "replica identity")
    feed.run(force="t")
    feed.fails('"code"', "replica identity")
    put(feed, "2.json", debezium(source, "c", 2, {"id": 2, "code": "b"}))
    source.execute("ALTER TABLE part REPLICA IDENTITY FULL")
    assert feed.load().rows_inserted == 1


@on_postgresql
def test_the_catalogue_tells_a_default_of_zero_from_a_function(feed, source):
    def insert(lsn, row, **added):
        columns = COLUMNS | {name: {"type": "int64", "default": 0} for name in added}
        return event("c", lsn, row | added, columns=columns, position={"db": source.database, "lsn": lsn})

    source.execute("CREATE TABLE t (id int PRIMARY KEY, fixed bigint DEFAULT 0, drawn bigint DEFAULT random() * 9)")
    feed.put("1.json", insert(1, {"id": 1}), insert(2, {"id": 2}, fixed=5))
    feed.run(source=source.url)
    feed.put("2.json", insert(3, {"id": 3}, fixed=6, drawn=0))
    feed.fails('"drawn"', "function", source=source.url)
    assert feed.values("id", "fixed") == [(1, 0), (2, 5)]


@on_postgresql
@pytest.mark.parametrize("default", ["DEFAULT 'a' || random()", "GENERATED ALWAYS AS (coalesce(name, 'a')) STORED"])
def test_the_catalogue_knows_an_expression_whatever_the_files_state(feed, source, default):
    source.execute(f"CREATE TABLE t (id int PRIMARY KEY, name text, made text {default})")
    place, columns = {"db": source.database}, COLUMNS | {"made": {"type": "string", "default": "a"}}
    feed.put("1.json", event("c", 1, (1,), position=place | {"lsn": 1}))
    feed.put("2.json", event("c", 2, (2, "b", None, "b"), columns=columns, position=place | {"lsn": 2}))
    feed.fails('"made"', "expression", source=source.url)


@on_postgresql
@pytest.mark.targets("duckdb", "postgresql")
@pytest.mark.parametrize(("mode", "runs"), [("copy", 1), ("copy", 2), ("soft-deletes", 2)])
def test_a_snapshot_deletes_no_row_that_the_source_still_has(feed, source, mode, runs):
    def snapshot(name, lsn, *keys):
        place = {"db": source.database, "lsn": lsn}
        marks = {key: place | {"snapshot": "last" if key == keys[-1] else "true"} for key in keys}
        feed.put(name, *(event("r", lsn, (key,), position=mark) for key, mark in marks.items()))

    source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")
    feed.settings = {"source": source.url, "transformation_type": mode}
    snapshot("1.json", 100, 1, 2, 3, 4)
    if runs == 2:
        feed.run()
    snapshot("2.json", 900, 1, 3)
    feed.fails("lacks 1 rows that the source still has", "filter")
    assert runs == 1 or len(feed.values("id")) == 4
    source.execute("DELETE FROM t WHERE id = 2")
    feed.run()
    assert sorted(row["id"] for row in feed.target.rows("t") if not row.get("etl_deleted")) == [1, 3]


def test_a_new_table_with_no_stated_key_fails_and_its_files_wait(feed):
    feed.put("1.avro", event("c", 1, (1,)), event("u", 2, (1,)))
    feed.fails("do not state its key", "--primary-key t=COLUMN", "--source", "change-log")
    assert ("main", "t") not in feed.target.tables()
    assert feed.load(primary_key_override="t=id").rows_read == 2
    feed.fails("built as copy", primary_key_override="t=")


@pytest.mark.parametrize(
    ("keys", "settings", "is_log"),
    [
        ([], {}, True),
        (None, {}, False),
        (None, {"primary_key_override": {"t": []}}, True),
        (["id"], {"primary_key_override": "t="}, True),
        (None, {"transformation_type": "change-log"}, True),
    ],
)
def test_who_can_say_that_a_table_has_no_key(feed, keys, settings, is_log):
    row = {"database": "shop", "table": "t", "type": "insert", "ts": 1, "data": {"id": 1}, "primary_key_columns": keys}
    put(feed, "1.json", row)
    [entry] = feed.attempt(**settings).tables
    assert (entry.status, entry.load_type == "CHANGES_CHANGE_LOG") == ("loaded" if is_log else "failed", is_log)
    put(feed, "2.json", row | {"primary_key_columns": None})
    assert feed.attempt().ok == is_log


@pytest.mark.parametrize("with_schema", [True, False])
@pytest.mark.parametrize(
    ("setting", "value", "words"),
    [
        ("exclude_columns", "order=body", 'Did you mean "shop.public.orders"?'),
        ("exclude_columns", "sales.orders=body", 'Did you mean "shop.public.orders"?'),
        ("exclude_columns", "orders=bdoy", 'Did you mean "body"?'),
        ("exclude_columns", "orders=secret", '"secret", which is none of its columns'),
        ("column_types", "ordres.name=text", '"ordres"'),
        ("column_types", "pubic.orders.name=text", '"pubic.orders"'),
        ("column_types", "orders.nme=text", 'Did you mean "name"?'),
        ("primary_key_override", "oders=id", '"oders"'),
        ("primary_key_override", "orders=idd", '"idd"'),
    ],
)
def test_a_misspelt_setting_loads_nothing(feed, with_schema, setting, value, words):
    feed.put("1.json", json_bytes([event("c", 1, (1, "a", "b"), table="orders")], with_schema=with_schema))
    feed.fails(setting, words, transformation_type="change-log", **{setting: value})
    assert ("main", "orders") not in feed.target.tables()


def test_names_that_may_yet_come_are_let_through(feed):
    row = event("c", 1, (1, "a", "b"), table="sales_1")
    put(feed, "1.json", row)
    feed.settings = {
        "primary_key_override": ["sales_1=id", "sales_2=id", "archive.sales_1=id"],
        "exclude_columns": ["sales_1=body", "customers=phone"],
        "column_types": ["sales_1.shipped=date"],
    }
    assert len(feed.run().notices) == 3
    put(feed, "2.json", row.payload | {"after": {"id": 2}})
    assert feed.load().rows_inserted == 1
    feed.fails('"later"', "--force", exclude_columns="sales_1=body,later")
    put(feed, "3.json", row.payload | {"after": {"id": 3}})
    feed.run(exclude_columns="sales_1=body,later", force="sales_1")
    feed.run(exclude_columns="sales_1=body,later")


@on_postgresql
def test_the_catalogue_vouches_for_a_table_or_column_that_no_file_has_shown(feed, source):
    source.execute("CREATE TABLE note (id int PRIMARY KEY, secret text); CREATE TABLE notes (id int, body text)")
    put(feed, "1.json", debezium(source, "c", 1, {"id": 1}, "note"))
    feed.settings = {"primary_key_override": "note=id", "exclude_columns": ["note=secret", "notes=body"]}
    feed.fails("exclude_columns")
    assert feed.run(source=source.url).notices == ()


def test_inspect_shows_the_key_that_a_load_would_take(feed):
    feed.put("1.avro", event("c", 1, (1,)))
    [table] = rowferry.inspect_changes(feed.url, primary_key_override=["t=id", "public.t=name"]).tables
    assert table.key == ("name",)


def test_force_must_name_a_table(feed):
    feed.put("1.avro", event("c", 1, (1,), table="orders"))
    with pytest.raises(ConfigError, match=r'--force names "ordrs".*Did you mean "orders"'):
        feed.attempt(force="ordrs", primary_key_override="orders=id")
    assert ("main", "orders") not in feed.target.tables()


@pytest.mark.parametrize(
    ("wanted", "real", "near"),
    [
        ("ssn", "SSN", True),
        ("emial", "email", True),
        ("adress_lne", "address_line", True),
        ("t", "u", False),
        ("orders", "order_items", False),
        ("phone1", "phone2", False),
        ("city", "country", False),
    ],
)
def test_what_counts_as_a_slip(wanted, real, near):
    assert is_near(wanted, real) is near


@pytest.mark.targets
def test_deleted_keys_are_pruned_by_age_and_a_later_file_cannot_bring_a_row_back(feed):
    def deleted():
        return sorted(row["row_key"] for row in feed.target.rows((feed.target.metadata_schema, "change_deleted_keys")))

    feed.settings = {"primary_key_override": "t=id"}
    feed.put("2.avro", event("c", 10, (1, "a")), event("d", 20, (2,)))
    feed.run(keep_deleted_keys="1 day")
    feed.put("3.avro", event("d", 30, (3,)))
    feed.run(keep_deleted_keys="1 day")
    assert deleted() == ["2", "3"]
    feed.put("4.avro", event("d", 40, (4,)))
    feed.run(keep_deleted_keys="0 seconds")
    assert deleted() == ["4"]
    feed.put("0.avro", event("u", 15, (1, "late")), event("c", 35, (4,)), event("c", 36, (5,)))
    feed.run()
    feed.put("1.avro", event("c", 5, (2,)))
    feed.fails("1.avro has events from before the deletes", "add 1 such rows", "--force")
    assert feed.values("id", "name") == [(1, "late"), (5, None)]
    assert "Loaded by --force" in json.dumps(feed.load(force="t").notes)
