"""Committing with no transaction, as on Databricks, tried on a real engine with a crash before each statement."""

import itertools
from contextlib import closing

import pytest

from rowferry.registry import open_target, parse_url
from tests.conformance import VERSIONED
from tests.support.statements import Crash, before_each_statement, crashing_at

pytestmark = [pytest.mark.sources("sqlite"), pytest.mark.targets("postgresql")]


def overwrite(dialect, table, columns, select):
    """INSERT OVERWRITE, as one PostgreSQL statement."""
    table, names = dialect.table(table), ", ".join(map(dialect.quote, columns))
    return f"WITH gone AS (DELETE FROM {table}) INSERT INTO {table} ({names}) {select}"


@pytest.fixture(autouse=True)
def without_transactions(target, monkeypatch):
    with closing(open_target(parse_url(target.url))) as adapter:
        dialect = type(adapter.dialect)
        monkeypatch.delattr(type(adapter), "transaction")
    monkeypatch.delattr(dialect, "together")
    monkeypatch.setattr(dialect, "transactions", False)
    monkeypatch.setattr(dialect, "transactional_ddl", False)
    monkeypatch.setattr(dialect, "overwrites", True)
    monkeypatch.setattr(dialect, "overwrite", overwrite)
    monkeypatch.setattr(dialect, "widen_column", lambda *_: None)


def crashes(ferry, number):
    with crashing_at(number) as tried:
        ferry.run(jobs=1, audit_id=f"crash {number}")
    return len(tried) >= number


@pytest.mark.parametrize("load_type", ["INCREMENTAL", "APPEND", "FULL"])
def test_the_watermark_follows_the_rows_and_the_next_run_completes_the_load(ferry, source, target, load_type):
    keyed, windowed = load_type == "INCREMENTAL", load_type != "FULL"
    source.create("t", VERSIONED, [(0, 0, 0)], key="id" if keyed else ())
    ferry.control("t", load_type, "seq" if windowed else None)
    ferry.run()
    tables, seen = target.tables(), set()

    for number in itertools.count(1):
        before, seq = ferry.values("t", *VERSIONED), number * 1000
        source.insert("t", *[(number, 0, seq)] * (1 if keyed else 2))
        if load_type != "APPEND":
            source.update("t", {"v": number, "seq": seq}, id=0)
        after = sorted(tuple(row.values()) for row in source.written["t"].rows)

        if not crashes(ferry, number):
            break
        rows = ferry.values("t", *VERSIONED)
        assert rows in (before, after)
        audited = (f"crash {number}", "loaded") in ferry.values(ferry.audit_table, "audit_id", "status")
        seen.add((rows == after, audited, ferry.watermarks() == [str(seq)]))

        ferry.run(jobs=1)
        ferry.assert_same()
        assert ferry.watermarks() == [str(seq) if windowed else None]
        assert target.tables() == tables

    # Rows, then the audit row, then the watermark: each gap was hit, and no other order was seen.
    assert seen == {(False, False, False), (True, False, False), (True, True, False), (True, True, windowed)}


@pytest.mark.sources("postgresql")
@pytest.mark.parametrize("step", ["SET", "DROP COLUMN", "RENAME COLUMN", "INSERT INTO"])
def test_no_value_is_lost_while_a_column_is_widened_by_copying(ferry, source, step):
    """The oldest row is outside the window, so only the copy can keep its value."""
    source.create("t", {"id": "integer", "v": "integer", "seq": "integer"}, [(1, 7, 1), (2, 8, 1000)])
    ferry.control("t", "APPEND", "seq")
    ferry.run()
    source.retype_column("t", "v", "bigint")
    source.insert("t", (3, 2**40, 2000))
    sent = []

    def crash_from_the_step_on(sql):
        if sent or "ADD COLUMN" in sql:
            sent.append(sql)
        if any(step in each for each in sent):
            raise Crash

    with pytest.raises(Crash), before_each_statement(crash_from_the_step_on):
        ferry.run(jobs=1)
    ferry.run()

    ferry.assert_same()
    assert sorted(ferry.target.columns("t")) == ["etl_batch_id", "id", "seq", "v"]
