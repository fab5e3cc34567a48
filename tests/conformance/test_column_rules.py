"""Allow-lists, renames and masks: on new tables, on old rows, and when a rule or its key goes missing."""

import hmac
import itertools
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest

import rowferry
from tests.conformance import each_source, each_target, once
from tests.support.proofs import audited, diff, listed, moves, repair
from tests.support.statements import before_each_statement, crashing_at

KEY = "a key that is long enough"
PEOPLE = {"id": "integer", "email": "varchar(80)", "phone": "integer", "nm": "varchar(20)", "seq": "integer"}
RULES = {"mask_columns": "email=hash, phone=null", "rename_columns": "nm=name"}
RAW_HASH = "ab" * 32


def hashed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


@pytest.fixture(autouse=True)
def mask_key(monkeypatch):
    monkeypatch.setenv("ROWFERRY_MASK_KEY", KEY)


def people(source):
    source.create(
        "t", PEOPLE, [(1, "one@x.test", 555, "a", 1), (2, RAW_HASH, 556, "b", 2), (3, None, None, "c", 3)], "id"
    )


def check_rules(ferry, source, target):
    people(source)
    ferry.control("t", "MIRROR", include_columns="id, email, phone, nm", **RULES)
    ferry.run()
    source.add_column("t", "ssn", "varchar(9)", "123")
    source.update("t", {"email": "new@x.test", "nm": "z"}, id=1)
    source.delete("t", id=2)
    sent = []
    with before_each_statement(sent.append):
        entry = ferry.load()
    assert (moves(entry), entry.is_exact) == ((0, 1, 1), True)
    assert '"ssn" is new, and stays out' in "".join(entry.notes)
    assert ferry.values("t", "id", "email", "phone", "name") == [
        (1, hashed("new@x.test"), None, "z"),
        (3, None, None, "c"),
    ]
    assert not {"nm", "ssn", "seq"} & set(target.rows("t")[0])
    assert not [sql for sql in sent if KEY in sql or "x.test" in sql]
    assert audited(ferry).is_exact

    target.update("t", {"email": "edited"}, id=1)
    assert listed(repair(ferry)) == [("changed", "1", "email")]
    assert ferry.values("t", "email") == [None, hashed("new@x.test")]


@each_source
def test_rules_hold_from_each_source(ferry, source, target):
    check_rules(ferry, source, target)


@pytest.mark.sources("postgresql")
def test_rules_hold_in_each_target(ferry, source, target):
    check_rules(ferry, source, target)


@each_target
def test_later_rules_reach_every_version_and_open_none(ferry, source):
    people(source)
    ferry.control("t", "HISTORY", on_delete="DELETE")
    ferry.run()
    source.update("t", {"email": "later@x.test"}, id=1)
    source.delete("t", id=2)
    ferry.run()
    ferry.control(
        "t", "HISTORY", on_delete="DELETE", mask_columns="id=hash, email=hash, phone=null", rename_columns="nm=name"
    )
    assert moves(ferry.load()) == (0, 0, 0)
    rows = [("1", "one@x.test", "a"), ("1", "later@x.test", "a"), ("2", RAW_HASH, "b"), ("3", None, "c")]
    expected = {(hashed(key), email and hashed(email), None, name) for key, email, name in rows}
    assert set(ferry.values("t", "id", "email", "phone", "name")) == expected


@pytest.mark.sources("postgresql")
@pytest.mark.targets("duckdb", "postgresql")
def test_an_old_row_gets_the_hash_of_a_new_one_whatever_its_type(ferry, source):
    types = ["numeric(9,2)", "numeric", "real", "date", "timestamptz", "uuid", "bytea", "boolean", "jsonb", "interval"]
    values = "7.50, 7.500, 0.1, '2024-01-02', '2024-01-02 03:04+01', md5('')::uuid, 'ab', true, '{\"a\":1}', '1 day'"
    types, values = [*types, "int[]", "text[]", "json"], values + ", '{1,2}', '{a b}', '{\"a\":  1}'"
    source.execute(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {t}' for n, t in enumerate(types))})")
    source.execute(f"INSERT INTO t VALUES (1, {values})")
    ferry.control("t", "APPEND", "id")
    ferry.run()
    names = [f"c{n}" for n in range(len(types))]
    ferry.control("t", "APPEND", "id", mask_columns=";".join(f"{name}=hash" for name in names))
    source.execute(f"INSERT INTO t VALUES (2, {values})")
    ferry.run()
    old, new = ferry.values("t", *names)
    assert old == new
    assert new[:2] == (hashed("7.5"), hashed("7.5"))


@once
def test_a_crash_at_any_statement_hashes_no_old_value_twice(ferry, source, target):
    people(source)
    for number in itertools.count(1):
        name = f"t{number}"
        ferry.control("t", "APPEND", "seq", target_table_name=name)
        ferry.run()
        ferry.control(
            "t",
            "APPEND",
            "seq",
            target_table_name=name,
            mask_columns="email=hash, phone=hash",
            rename_columns="email=mail",
        )
        ferry.call(rowferry.list_tables)
        if number == 1:
            with before_each_statement((sent := []).append):
                ferry.run()
            changes = [n for n, sql in enumerate(sent, 1) if sql.startswith(("ALTER", "UPDATE", "INSERT", "COMMIT"))]
        elif changes:
            with crashing_at(changes.pop(0) + 1):
                ferry.run()
            ferry.run()
        else:
            break
        assert set(ferry.values(name, "mail", "phone")) == {
            (hashed("one@x.test"), hashed("555")),
            (hashed(RAW_HASH), hashed("556")),
            (None, None),
        }
        assert (len(target.rows(name)), len(target.columns(name))) == (3, len(PEOPLE) + 1)


@once
def test_a_mask_reaches_retired_columns_and_tables_that_were_taken_over(ferry, source, target):
    source.create("t", {"id": "integer", "born": "date"}, [(1, date(2000, 1, 2))], "id")
    target.create("t", {"id": "integer", "born": "date"}, [(0, date(1999, 1, 1))])
    ferry.control("t", "INCREMENTAL", "id", mask_columns="born=hash")
    ferry.run()
    target.execute("DELETE FROM load_metadata.load_state")
    ferry.run()
    assert ferry.values("t", "id", "born") == [(0, hashed("1999-01-01")), (1, hashed("2000-01-02"))]

    source.create("u", {"id": "integer", "v": "text"}, [(1, "7"), (2, "8")], "id")
    ferry.control("u", "INCREMENTAL", "id")
    ferry.run()
    source.delete("u", id=1)
    ferry.control("u", "INCREMENTAL", "id", column_types="v=integer")
    ferry.run()
    ferry.control("u", "INCREMENTAL", "id", column_types="v=integer", mask_columns="v=hash", rename_columns="v=w")
    ferry.run()
    assert ferry.values("u", "id", "w", "w_old") == [(1, None, hashed("7")), (2, hashed("8"), hashed("8"))]


@once
def test_equal_values_have_equal_hashes_across_tables_and_types(ferry, source):
    source.create("a", {"id": "integer"}, [(7,)])
    source.create("b", {"id": "decimal(9,2)"}, [(Decimal("7.00"),)])
    for name in "ab":
        ferry.control(name, "FULL", mask_columns="ID = Hash")
    ferry.run()
    assert ferry.values("a", "id") == ferry.values("b", "id") == [hashed("7")]


@once
def test_a_missing_or_changed_key_or_mask_loads_nothing(ferry, source, target, monkeypatch):
    people(source)
    ferry.control("t", "MIRROR", **RULES)
    ferry.run()
    before = target.rows("t")
    source.update("t", {"email": "new@x.test"}, id=1)
    for key, cause in [("", "is not set"), ("short", "fewer than 16"), (KEY + "2", "is not the key")]:
        monkeypatch.setenv("ROWFERRY_MASK_KEY", key)
        ferry.fails("ROWFERRY_MASK_KEY", cause)
        with suppress(rowferry.ConfigError):
            assert diff(ferry, repair=True).entry.error
    monkeypatch.setenv("ROWFERRY_MASK_KEY", KEY)
    ferry.control("t", "MIRROR", **RULES | {"mask_columns": "phone=null"})
    ferry.fails('"email" was masked', "--force")
    assert target.rows("t") == before

    ferry.run(force=True)
    assert ferry.values("t", "email") == [None, RAW_HASH, "new@x.test"]
    assert ferry.load().status == "unchanged"


@once
def test_a_new_key_needs_force_also_for_a_new_table(ferry, source, monkeypatch):
    people(source)
    ferry.control("t", "MIRROR", **RULES)
    ferry.run()
    monkeypatch.setenv("ROWFERRY_MASK_KEY", KEY + "2")
    source.create("u", {"email": "text"}, [("one@x.test",)])
    ferry.control("u", "FULL", mask_columns="email=hash")
    ferry.fails("the other tables", tables="u")
    ferry.run(force=True)
    assert hashed("one@x.test", KEY + "2") in set(ferry.values("t", "email")) & set(ferry.values("u", "email"))


@once
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"mask_columns": "emial=hash"}, ['Did you mean "email"', "MASK_COLUMNS"]),
        ({"mask_columns": "email=hash, email=null"}, ["two ways"]),
        ({"mask_columns": "id=null"}, ["key column", "masked by null"]),
        ({"mask_columns": "seq=hash"}, ["watermark would show"]),
        ({"include_columns": "email"}, ["key column", "INCLUDE_COLUMNS"]),
        ({"rename_columns": "nm=EMAIL"}, ["two columns"]),
    ],
)
def test_a_bad_rule_loads_nothing(ferry, source, target, settings, words):
    people(source)
    ferry.control("t", "INCREMENTAL", "seq", **settings)
    ferry.fails(*words)
    assert "t" not in {name for _, name in target.tables()}


@once
def test_a_renamed_key_is_matched_and_a_taken_name_is_refused(ferry, source):
    people(source)
    for renames, name in [(None, "id"), ('id="person, id"', "person, id"), (None, "id")]:
        ferry.control("t", "MIRROR", rename_columns=renames)
        source.update("t", {"nm": name}, id=1)
        assert ferry.load().rows_inserted in (0, 3)
        assert ferry.values("t", name, "nm") == [(1, name), (2, "b"), (3, "c")]
    ferry.control("t", "MIRROR", rename_columns="nm=email, email=nm")
    ferry.fails("which the target table has already")


@once
def test_a_transform_sees_masked_rows_and_its_old_rows_are_guarded(ferry, source):
    people(source)
    (ferry.folder / "transforms").mkdir()
    (ferry.folder / "transforms/xfr_t.sql").write_text("SELECT id, seq, email AS address FROM ${stage}")
    ferry.control("t", "APPEND", "seq")
    ferry.run()
    ferry.control("t", "APPEND", "seq", mask_columns="email=hash")
    ferry.fails("before", "was masked")
    ferry.control("t", "FULL", mask_columns="email=hash")
    ferry.fails("may hold old versions", "transformed")
    ferry.run(force=True)
    assert ferry.values("t", "id", "address")[0] == (1, hashed("one@x.test"))


@once
def test_a_former_cursor_leaves_no_raw_watermark_and_a_dropped_column_is_named(ferry, source, target):
    people(source)
    ferry.control("t", "INCREMENTAL", "email")
    ferry.run()
    source.drop_column("t", "nm")
    ferry.run()
    ferry.control("t", "INCREMENTAL", "seq", mask_columns="email=hash")
    assert "the source no longer has: nm." in "".join(ferry.load().notes)
    assert "x.test" not in str([target.rows(name) for name in target.tables()])


@once
def test_a_renamed_column_stays_when_a_transform_comes_and_goes(ferry, source, target):
    people(source)
    ferry.control("t", "MIRROR", rename_columns="nm=name")
    ferry.run()
    transform = ferry.folder / "transforms" / "default.sql"
    transform.parent.mkdir()
    transform.write_text("SELECT ${columns} FROM ${stage}")
    ferry.run()
    transform.unlink()
    ferry.run(force=True)
    assert (ferry.values("t", "name"), len(target.columns("t"))) == (["a", "b", "c"], len(PEOPLE) + 1)


@once
@pytest.mark.parametrize("has_transform", [False, True])
def test_a_new_column_with_a_name_that_is_masked_elsewhere_stops_its_table(ferry, source, target, has_transform):
    people(source)
    source.create("u", {"id": "integer", "phone": "integer"}, [(1, 555)], "id")
    ferry.control("t", "MIRROR", mask_columns="email=hash, phone=null")
    ferry.control("u", "MIRROR")
    if has_transform:
        (ferry.folder / "transforms").mkdir()
        (ferry.folder / "transforms/xfr_u.sql").write_text("SELECT * EXCLUDE (phone) FROM ${stage}")
    ferry.run()
    source.add_column("u", "note", "varchar(9)", "plain")
    ferry.run()

    source.add_column("u", "EMail", "varchar(80)", "one@x.test")
    for _ in range(2):
        ferry.fails('"EMail"', "MASK_COLUMNS")
    assert "x.test" not in repr(target.rows("u"))
    ferry.call(rowferry.set_table, "u", {"MASK_COLUMNS": "email=hash"})
    ferry.run()
    assert ferry.values("u", "email") == [hashed("one@x.test")]


def load_two_unmasked(ferry, source):
    people(source)
    source.create("u", {"id": "integer"}, [(1,)], "id")
    ferry.control("t", "MIRROR")
    ferry.control("u", "MIRROR")
    ferry.run()


@once
def test_force_lets_a_new_column_load_raw_from_then_on(ferry, source):
    load_two_unmasked(ferry, source)
    ferry.call(rowferry.set_table, "t", {"MASK_COLUMNS": "nm=null"})
    source.add_column("u", "nm", "varchar(9)", "bolt")
    ferry.fails('"nm"', "--force --table u")
    ferry.run(force=True)
    source.update("u", {"nm": "nut"}, id=1)
    ferry.run()
    assert ferry.values("u", "nm") == ["nut"]


@once
@pytest.mark.parametrize("has_state", [True, False])
def test_a_mask_that_no_load_has_used_yet_stops_a_new_column_too(ferry, source, target, has_state):
    load_two_unmasked(ferry, source)
    ferry.call(rowferry.set_table, "t", {"MASK_COLUMNS": "email=hash, nm=null"})
    source.add_column("u", "email", "varchar(80)", "one@x.test")
    source.add_column("u", "nm", "varchar(9)", "bolt")
    if not has_state:
        target.drop((*ferry.control_table[:-1], "load_state"))
    ferry.fails('"email", "nm"', tables=["u"])
    assert not {"email", "nm"} & set(target.columns("u"))


@once
def test_a_stop_names_every_guard_that_force_would_override(ferry, source):
    people(source)
    source.create("u", {"id": "integer", "pin": "integer"}, [(1, 7)], "id")
    ferry.control("t", "MIRROR", mask_columns="email=hash")
    ferry.control("u", "MIRROR", mask_columns="pin=null")
    ferry.run()
    ferry.control("u", "MIRROR")
    source.add_column("u", "email", "varchar(80)", "one@x.test")
    ferry.fails('"pin" was masked', 'Also, it would begin to load "email"')
