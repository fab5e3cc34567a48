"""Allow-lists, renames and masks in `changes`."""

import pytest

import rowferry
from tests.changes.files import UNAVAILABLE, event, json_bytes
from tests.changes.test_proofs import Shop
from tests.conformance.test_column_rules import KEY, hashed

pytestmark = pytest.mark.targets("duckdb")
RULES = {"mask_columns": ["t.body=hash"], "rename_columns": {"t.name": "label"}}


@pytest.fixture(autouse=True)
def mask_key(monkeypatch):
    monkeypatch.setenv("ROWFERRY_MASK_KEY", KEY)


@pytest.mark.targets("duckdb", "postgresql")
@pytest.mark.parametrize("transformation", ["copy", "soft-deletes", "change-log"])
def test_later_rules_reach_old_rows_with_no_new_file(feed, transformation):
    feed.put("1.json", event("c", 1, (1, "a", "one")), event("c", 2, (2, "b", "two")))
    feed.run(transformation_type=transformation)
    feed.run(**RULES)
    assert feed.values("id", "label", "body") == [(1, "a", hashed("one")), (2, "b", hashed("two"))]
    feed.put("2.json", event("u", 3, (1, "c", UNAVAILABLE)), event("c", 4, (3, "d", "three")))
    feed.run(**RULES)
    kept = None if transformation == "change-log" else hashed("one")
    assert {(1, "c", kept), (3, "d", hashed("three"))} <= set(feed.values("id", "label", "body"))


def test_a_hashed_key_is_matched_and_stays_out_of_the_ledger(feed, target):
    rules = {"mask_columns": ["t.id=hash", "t.body=null"], "include_columns": ["t=id,body"]}
    feed.put("1.json", event("c", 1, (71717, "a", "one")), event("c", 2, (2, "b", "two")))
    feed.put("2.json", event("d", 3, (71717,)), event("u", 4, (5, "b", "two"), before={"id": 2}))
    feed.run(**rules)
    assert (feed.values("id", "body"), "name" in feed.columns()) == ([(hashed("5"), None)], False)
    assert "71717" not in repr([target.rows(name) for name in target.tables()])
    feed.fails("mask of the key column", force="t")


def test_a_missing_key_mask_or_column_loads_nothing(feed, monkeypatch):
    feed.put("1.json", event("c", 1, (1, "a", "one")))
    feed.fails("none of its columns", mask_columns=["t.email=hash"])
    feed.fails("Correct its case", mask_columns=["t.Body=hash"])
    feed.run(**RULES)
    feed.put("2.json", event("c", 2, (2, "b", "two")))
    feed.fails("was masked", rename_columns=RULES["rename_columns"])
    for key in ("", KEY + "2"):
        monkeypatch.setenv("ROWFERRY_MASK_KEY", key)
        feed.fails("ROWFERRY_MASK_KEY", **RULES)
    assert feed.values("id", "body") == [(1, hashed("one"))]


def test_a_rule_for_an_unknown_table_stops_those_that_it_may_be_meant_for(feed):
    feed.put("1.json", event("c", 1, (1, "a", "one")))
    masks = {"mask_columns": ["clients.body=hash", "clients.phone=null"]}
    for rule in (masks, {"exclude_columns": "clients=Body"}, {"include_columns": "clients=id,name"}):
        feed.fails('"clients"', '"shop.public.t"', "Correct the name", **rule)
    assert ("main", "t") not in feed.target.tables()
    feed.run(**masks, force="t")
    feed.put("2.json", event("c", 2, (2, "b", "two")))
    feed.run(**masks)
    assert feed.values("body") == [("one",), ("two",)]
    feed.fails('"buyers"', mask_columns=["buyers.name=null"])


@pytest.mark.parametrize("earlier", ["no table", "no column", "only NULL"])
def test_a_name_that_is_masked_elsewhere_stops_a_table_that_comes_with_it_later(feed, earlier):
    rules = {"mask_columns": ["t.body=hash"], "primary_key_override": ["t=id", "u=id"]}
    feed.put("1.json", event("c", 1, (1, "a", "one")))
    if earlier == "no column":
        feed.put("2.json", event("c", 2, (1,), table="u", columns={"id": "int32"}))
    elif earlier == "only NULL":
        feed.put("2.json", json_bytes([event("c", 2, (1, "a", None), table="u")], with_schema=False))
    feed.run(**rules)
    feed.put("3.json", event("c", 3, (2, "b", "two"), table="u"))
    feed.fails('"body"', "another table masks", **rules)
    feed.run(**rules, force="u")
    feed.put("4.json", event("u", 4, (2, "b", "three"), table="u"))
    feed.run(**rules)
    assert "three" in repr(feed.target.rows("u"))


@pytest.mark.parametrize("is_new_table", [True, False])
def test_a_mask_that_is_left_out_of_one_run_still_stops_its_name_elsewhere(feed, is_new_table):
    keys = {"primary_key_override": ["t=id", "u=id"]}
    feed.put("1.json", event("c", 1, (1, "a", "one")))
    if not is_new_table:
        feed.put("2.json", event("c", 2, (1,), table="u", columns={"id": "int32"}))
    feed.run(**keys, mask_columns=["t.body=hash", "t.name=null"])
    feed.put("3.json", event("c", 3, (2, "b", "two"), table="u"))
    assert any('"body", "name" raw' in entry.error for entry in feed.attempt(**keys).failed)
    assert "two" not in repr([] if is_new_table else feed.target.rows("u"))


def test_force_does_not_settle_an_unknown_table_that_raised_no_doubt(feed):
    masks = {"mask_columns": ["clients.body=hash"]}
    feed.put("1.json", event("c", 1, (1,), columns={"id": "int32"}))
    feed.run(**masks, force="t")
    feed.put("2.json", event("c", 2, (2, "b", "two")))
    feed.fails('"clients"', '"body"', **masks)


@pytest.mark.sources("postgresql")
def test_a_masked_table_is_proved_and_mended(feed, source):
    shop = Shop(feed, source)
    shop.load(**RULES)
    assert rowferry.diff("t", repair=True, **shop.where).differences == 3
    assert shop.audit(checksum=True).is_exact
    assert feed.values("id", "label", "body")[-1] == (4, "missed", hashed("four"))
