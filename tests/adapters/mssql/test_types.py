"""Every type, through the real driver: as its own kind, as text, in a fingerprint, and as a bound."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from rowferry.model.errors import TableError
from rowferry.model.names import TableName
from rowferry.model.reading import Loss
from rowferry.sources.mssql import catalog
from rowferry.sources.mssql.types import describe
from tests.adapters.mssql.conftest import read, selection

pytestmark = pytest.mark.sources("mssql")

GUID = "f0e1d2c3-b4a5-4697-8879-6a5b4c3d2e1f"
NINES = "-" + "9" * 28 + "." + "9" * 10
POINT = "POINT (-122.349 47.651 12 3)"

# The declared type; a value in T-SQL; what arrives; what arrives as text, if not the same; and the nearest other value.
CASES = [
    ("bit", "1", True, "1", "0"),
    ("tinyint", "255", 255, "255", "127"),
    ("smallint", "-32768", -32768, "-32768", "0"),
    ("int", "2147483647", 2**31 - 1, "2147483647", "0"),
    ("bigint", "-9223372036854775808", -(2**63), str(-(2**63)), "0"),
    ("decimal(38,10)", NINES, Decimal(NINES), NINES, NINES[:-1] + "8"),
    ("numeric(10,10)", "0.0000000001", Decimal("1e-10"), "0.0000000001", "0"),
    ("money", "-922337203685477.5808", Decimal("-922337203685477.5808"), "-922337203685477.5808", "0"),
    ("smallmoney", "214748.3647", Decimal("214748.3647"), "214748.3647", "214748.3646"),
    ("real", "16777216", 16777216.0, "16777216", "16777215"),
    ("float", "3.0000000000000004e-1", 0.1 + 0.2, "0.30000000000000004", "3e-1"),
    ("date", "'0001-01-01'", date.min, "0001-01-01", "'0001-01-02'"),
    ("time(7)", "'23:59:59.9999999'", time.max, "23:59:59.9999999", "'23:59:59.9999998'"),
    ("time(0)", "'01:02:03'", time(1, 2, 3), "01:02:03", "'01:02:04'"),
    (
        *("smalldatetime", "'2079-06-06T23:59:00'", datetime(2079, 6, 6, 23, 59)),
        *("2079-06-06 23:59:00.000", "'2079-06-06T23:58:00'"),
    ),
    (
        *("datetime", "'1753-01-01T00:00:00.007'", datetime(1753, 1, 1, microsecond=7000)),
        *("1753-01-01 00:00:00.007", "'1753-01-01T00:00:00.003'"),
    ),
    (
        *("datetime2(7)", "'9999-12-31T23:59:59.9999999'", datetime.max),
        *("9999-12-31 23:59:59.9999999", "'9999-12-31T23:59:59.9999998'"),
    ),
    (
        *("datetimeoffset(7)", "'2024-01-01T00:00:00.1234567-03:30'", datetime(2024, 1, 1, 3, 30, 0, 123456, UTC)),
        *("2024-01-01 00:00:00.1234567 -03:30", "'2024-01-01T03:30:00.1234567+00:00'"),
    ),
    ("uniqueidentifier", f"'{GUID}'", GUID, None, f"'{GUID[:-1]}e'"),
    ("char(5)", "N'é€'", "é€   ", None, "N'É€'"),
    ("varchar(10)", "N'Œuvre '", "Œuvre ", None, "N'Œuvre'"),
    ("varchar(8000)", f"'{'x' * 8000}'", "x" * 8000, None, f"'{'x' * 7999}y'"),
    ("varchar(max)", "''", "", None, "' '"),
    ("nchar(3)", "N'ж'", "ж  ", None, "N'Ж'"),
    ("nvarchar(4)", "N'🚢🚢'", "🚢🚢", None, "N'🚢🚣'"),
    ("sysname", "N'name'", "name", None, "N'Name'"),
    ("text", "'old'", "old", None, "'Old'"),
    ("ntext", "N'старый'", "старый", None, "N'Старый'"),
    ("xml", "N'<a b=\"ж\"/>'", '<a b="ж"/>', None, "N'<a b=\"Ж\"/>'"),
    ("binary(3)", "0x00FF", b"\0\xff\0", "0x00FF00", "0x00FF01"),
    ("varbinary(4)", "0x00", b"\0", "0x00", "0x0000"),
    ("varbinary(max)", f"0x{'AB' * 9000}", b"\xab" * 9000, f"0x{'AB' * 9000}", f"0x{'AB' * 8999}AC"),
    ("image", "0x0102", b"\1\2", "0x0102", "0x0103"),
    ("hierarchyid", "'/1/2.5/'", "/1/2.5/", None, "'/1/2/'"),
    (
        *("geography", f"geography::STGeomFromText('{POINT}', 4326)", f"SRID=4326;{POINT}"),
        *(None, f"geography::STGeomFromText('{POINT}', 4269)"),
    ),
    (
        *("geometry", "geometry::STGeomFromText('POINT (1 2)', 0)", "SRID=0;POINT (1 2)"),
        *(None, "geometry::STGeomFromText('POINT (1 3)', 0)"),
    ),
    ("sql_variant", "CAST(1.2345 AS money)", "1.2345", None, "CAST(1.2346 AS money)"),
]


def create_all(source):
    """A row of values, and a row of NULLs."""
    columns = ", ".join(f"c{number} {case[0]} NULL" for number, case in enumerate(CASES))
    source.execute(f"CREATE TABLE t (id int PRIMARY KEY, {columns})")
    source.execute(f"INSERT INTO t VALUES (1, {', '.join(case[1] for case in CASES)})")
    source.execute("INSERT INTO t (id) VALUES (2)")


def by_type(values):
    return {case[0]: value for case, value in zip(CASES, values, strict=True)}


def loss(declared, what):
    return Loss(f"c{[case[0] for case in CASES].index(declared)}", what)


def test_every_type_arrives_and_each_loss_is_counted(source, adapter):
    create_all(source)
    (values, nulls), losses = read(adapter, selection(adapter))
    assert by_type(values[1:]) == by_type([case[2] for case in CASES])
    assert set(nulls[1:]) == {None}
    seventh = "lost the seventh digit of their second"
    assert losses == {
        **{loss(declared, seventh): 1 for declared in ("time(7)", "datetime2(7)", "datetimeoffset(7)")},
        loss("datetimeoffset(7)", "kept their instant and lost their offset from UTC"): 1,
    }


def test_every_type_arrives_as_text_with_no_loss(source, adapter):
    create_all(source)
    (values, nulls), losses = read(adapter, selection(adapter, as_text=True))
    assert by_type(values[1:]) == by_type([case[3] or case[2] for case in CASES])
    assert (set(nulls[1:]), losses) == ({None}, {})


def test_types_without_max_arrive_by_the_drivers_other_path(source, adapter):
    """With no (max) column, the driver binds blocks of rows; with one, it fetches each value."""
    create_all(source)
    whole = selection(adapter)
    cases = dict(zip(whole.columns[1:], CASES, strict=True))
    short = [c for c in cases if "max" not in adapter.dialect.read_expression(c) + c.declared and c.declared != "image"]
    short = tuple(column for column in short if not column.declared.startswith("geo"))
    (values, _), _ = read(adapter, replace(whole, columns=short))
    assert values == tuple(cases[column][2] for column in short)


@pytest.mark.targets("duckdb", "postgresql")
def test_every_type_is_loaded_and_loaded_again(ferry, source, target):
    create_all(source)
    ferry.control("t", "INCREMENTAL", "id")
    assert any("seventh digit" in note for note in ferry.load().notes)
    source.execute(f"INSERT INTO t VALUES (3, {', '.join(case[1] for case in CASES)})")
    entry = ferry.load()
    assert (entry.rows_inserted, entry.rows_updated, entry.is_match) == (1, 0, True)
    for row in target.rows("t"):
        values = [row[f"c{number}"] for number in range(len(CASES))]
        arrived = by_type(values) | {"uniqueidentifier": str(by_type(values)["uniqueidentifier"])}
        arrived["real"] = arrived["real"] and round(arrived["real"])
        assert set(values) == {None} if row["id"] == 2 else arrived == by_type([case[2] for case in CASES])


def test_a_fingerprint_sees_the_least_change_to_any_type(source, adapter):
    create_all(source)
    whole = selection(adapter)
    each = [replace(whole, columns=(column,)) for column in whole.columns[1:]]
    seen = [adapter.fingerprints(each)]
    assert adapter.fingerprints(each) == seen[0]
    for values in ([case[4] for case in CASES], ["NULL"] * len(CASES)):
        source.execute(f"UPDATE t SET {', '.join(f'c{n} = {value}' for n, value in enumerate(values))} WHERE id = 1")
        seen.append(adapter.fingerprints(each))
    assert [name for name, three in by_type(list(zip(*seen, strict=True))).items() if len(set(three)) < 3] == []


def test_fingerprints_tell_tables_apart_in_order(source, adapter):
    rows = ["('ab', 'c')", "('a', 'bc')", "(NULL, 'a')", "('a', NULL)", "('a', NULL), ('a', NULL)", "('a', '')"]
    for number, values in enumerate(rows):
        source.execute(f"CREATE TABLE t{number} (a varchar(5), b varchar(5))")
        source.execute(f"INSERT INTO t{number} VALUES {values}")
    chosen = [selection(adapter, f"t{number}") for number in range(len(rows))] + [selection(adapter, "t0", "1 = 0")]
    alone = [adapter.fingerprints([each])[0] for each in chosen]
    assert len(set(alone)) == len(chosen)
    assert adapter.fingerprints(chosen) == alone


def test_a_fingerprint_sees_the_last_of_many_columns(source, adapter):
    source.execute(f"CREATE TABLE t ({', '.join(f'c{number} varchar(1)' for number in range(250))})")
    source.execute(f"INSERT INTO t VALUES ({', '.join(['1'] * 250)})")
    before = adapter.fingerprints([selection(adapter)])
    source.execute("UPDATE t SET c249 = '2'")
    assert adapter.fingerprints([selection(adapter)]) != before


def test_a_variant_keeps_every_digit_of_its_own_type(source, adapter):
    texts = {
        "CAST(3.0000000000000004e-1 AS float)": "3.0000000000000004e-001",
        "CAST('2024-02-03T04:05:06.007' AS datetime)": "2024-02-03 04:05:06.007",
        "CAST('2024-02-03T04:05:06.1234567' AS datetime2)": "2024-02-03 04:05:06.1234567",
        "CAST('2024-02-03T04:05:06+01:00' AS datetimeoffset)": "2024-02-03 04:05:06.0000000 +01:00",
        "CAST('2024-02-03' AS date)": "2024-02-03",
        "CAST('04:05:06.5' AS time)": "04:05:06.5000000",
        "0x00FF": "0x00FF",
        "12.50": "12.50",
        "N'ж'": "ж",
    }
    source.execute("CREATE TABLE t (id int IDENTITY PRIMARY KEY, v sql_variant)")
    for value in texts:
        source.execute(f"INSERT INTO t (v) VALUES ({value})")
    assert [text for _, text in read(adapter, selection(adapter))[0]] == list(texts.values())


def test_half_of_a_surrogate_pair_is_counted(source, adapter):
    source.create("t", {"body": "varchar(9)"}, [("a\ud83d",), ("🚢",)])
    rows, losses = read(adapter, selection(adapter))
    assert (rows, list(losses.values())) == ([("a\ufffd",), ("🚢",)], [1])


def test_the_catalogue_has_aliases_computed_columns_keys_and_views(source, adapter):
    source.execute("CREATE TYPE Phone FROM nvarchar(25) NULL")
    source.execute("CREATE SCHEMA Sales")
    source.execute("""
        CREATE TABLE Sales.[Order Details] (
            line int, [order]] ?{id}] int, phone Phone, price money, total AS price * line, rv rowversion,
            PRIMARY KEY ([order]] ?{id}], line))""")
    source.execute("INSERT INTO Sales.[Order Details] (line, [order]] ?{id}], price) VALUES (2, 1, 1.2345)")
    source.execute("CREATE VIEW v AS SELECT phone FROM Sales.[Order Details]")
    catalog = adapter.catalog()
    table = catalog.find(TableName.parse("[sales].[Order Details]"))
    assert (catalog.database, catalog.default_schema) == (source.database, "dbo")
    assert (table.key, table.estimated_rows, table.discoverable) == (("order] ?{id}", "line"), 1, True)
    declared = [column.declared for column in table.columns]
    assert declared == ["int", "int", "nvarchar(25)", "money", "money", "rowversion"]
    assert [column.name for column in table.columns if column.is_version] == ["rv"]
    assert not catalog.find(TableName("v")).discoverable
    [row], _ = read(adapter, selection(adapter, "Sales.[Order Details]"))
    assert row[:5] == (2, 1, None, Decimal("1.2345"), Decimal("2.469"))


@pytest.mark.parametrize(
    ("before", "after", "value"),
    [("int", "bigint", "1"), ("real", "float", "1e-1"), ("varchar(5)", "varchar(8000)", f"'{'x' * 5000}'")],
    ids=["integer", "float", "text"],
)
def test_a_column_that_changed_since_the_catalogue_is_not_cut_to_fit(source, adapter, before, after, value):
    source.execute(f"CREATE TABLE t (c {before})")
    chosen = selection(adapter)
    source.execute(f"ALTER TABLE t ALTER COLUMN c {after}")
    source.execute(f"INSERT INTO t VALUES ({value})")
    with pytest.raises(TableError, match='"c" is no longer'):
        read(adapter, chosen)


@pytest.mark.parametrize(
    ("declared", "fractions"),
    [("datetime", ["000", "003", "007", "997"]), ("datetime2(7)", ["0000009", "0000010", "9999999"])],
    ids=["datetime", "datetime2"],
)
def test_a_bound_lets_in_every_row_that_was_read_at_or_after_it(source, adapter, declared, fractions):
    source.execute(f"CREATE TABLE t (at {declared})")
    for fraction in fractions:
        source.execute(f"INSERT INTO t VALUES ('2024-02-03T04:05:06.{fraction}')")
    whole = selection(adapter)
    moments = {at for (at,) in read(adapter, whole)[0]}
    near = {at + timedelta(microseconds=step) for at in moments for step in (-1500, -1, 0, 1, 1500)}
    for bound in (*near, datetime.min, datetime.max):
        where = adapter.dialect.at_least(whole.columns[0], bound)
        found = {at for (at,) in read(adapter, replace(whole, where=where))[0]}
        assert {at for at in moments if at >= bound} <= found
        assert all(bound - at < timedelta(milliseconds=3) for at in found)


@pytest.mark.targets("duckdb")
@pytest.mark.parametrize("declared", ["clr", "encrypted"])
def test_a_type_that_cannot_be_carried_fails_its_table_until_it_is_excluded(ferry, source, monkeypatch, declared):
    """Neither type can be made without an assembly or a key store, so a binary column is given its name."""
    monkeypatch.setattr(
        catalog, "describe", lambda name, base, *rest: describe(name, declared if name == "odd" else base, *rest)
    )
    source.create("t", {"id": "integer", "odd": "binary"}, [(1, b"\xff")])
    ferry.control("t", "FULL")
    ferry.fails("odd", "EXCLUDE_COLUMNS", "COLUMN_TYPES")
    ferry.control("t", "FULL", column_types="odd=text")
    if declared == "encrypted":
        ferry.fails("odd", "Always Encrypted")
    else:
        ferry.run()
        assert ferry.values("t", "odd") == ["0xFF"]
    ferry.control("t", "FULL", exclude_columns="odd")
    assert ferry.load().target_row_count == 1


@pytest.mark.parametrize("as_text", [False, True], ids=["own_type", "as_text"])
def test_a_key_of_any_type_is_found_by_the_value_that_was_read(source, adapter, as_text):
    create_all(source)
    source.execute("ALTER TABLE t ADD latest datetime, whole datetime2(7)")
    source.execute(
        "UPDATE t SET latest = '9999-12-31T23:59:59.997', whole = '2024-01-01T00:00:00.0000009' WHERE id = 1"
    )
    chosen = selection(adapter, as_text=as_text)
    for column, value in zip(chosen.table.columns, read(adapter, chosen)[0][0], strict=True):
        if column.declared not in ("text", "ntext", "image", "xml", "geography", "geometry"):
            found = adapter.query(f"SELECT id FROM t WHERE {adapter.dialect.equals(column, value)}")
            assert found == [(1,)], column.declared


def test_literals_come_back_as_they_went(adapter):
    values = ["it's ж", "a\\\n\0b", b"\0\xff", -5, Decimal("-1.50"), 0.1 + 0.2, date.min, time.max, datetime.max]
    values += [datetime(2024, 1, 1, tzinfo=UTC), True, None]
    assert adapter.query(f"SELECT {', '.join(map(adapter.dialect.literal, values))}") == [tuple(values)]
