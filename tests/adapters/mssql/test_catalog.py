"""What the catalogue says of the database and its tables, also while one of them is being altered."""

from contextlib import closing
from dataclasses import replace

import pytest

from rowferry.model.errors import BusyError
from rowferry.registry import open_source
from tests.adapters.mssql.conftest import read, selection

pytestmark = pytest.mark.sources("mssql")


def test_a_database_is_known_under_another_address_and_from_another_database(source, adapter):
    identity = adapter.catalog().identity
    assert identity.address == f"{source.location.host}:{source.location.port or 1433}/{source.database}"
    with closing(open_source(replace(source.location, host="LocalHost"))) as other:
        assert other.catalog().identity.id == identity.id != ""
    with closing(open_source(source.server)) as other:
        assert other.catalog().identity.id != identity.id


def test_one_tables_columns_are_asked_for_again(source, adapter):
    source.execute("CREATE TABLE [it's {t}] (n decimal(9, 2), code varchar(9) COLLATE Latin1_General_100_BIN2)")
    source.execute("CREATE TABLE other (id int)")
    table = selection(adapter, "[it's {t}]").table
    with adapter.snapshot(table):
        assert tuple(adapter.columns(table)) == table.columns
    source.execute("ALTER TABLE [it's {t}] ALTER COLUMN n decimal(12, 4)")
    assert adapter.columns(table)[0].declared == "decimal(12,4)"
    source.execute("DROP TABLE [it's {t}]")
    assert not adapter.columns(table)


def test_an_enabled_filter_marks_its_table_and_the_views_over_it(source, adapter):
    for name in ("filtered", "blocked", "disabled"):
        source.execute(f"CREATE TABLE {name} (id int)")
    for statement in (
        "CREATE VIEW over_filtered AS SELECT id FROM filtered",
        "CREATE SYNONYM alias FOR dbo.filtered",
        "CREATE VIEW over_alias AS SELECT id FROM alias",
        "CREATE VIEW over_blocked AS SELECT id FROM blocked",
        "CREATE FUNCTION dbo.f(@id int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS ok WHERE @id > 0",
        "CREATE SECURITY POLICY a ADD FILTER PREDICATE dbo.f(id) ON dbo.filtered, "
        "ADD BLOCK PREDICATE dbo.f(id) ON dbo.blocked",
        "CREATE SECURITY POLICY b ADD FILTER PREDICATE dbo.f(id) ON dbo.disabled WITH (STATE = OFF)",
    ):
        source.execute(statement)
    filtered = [table.name.name for table in adapter.catalog().tables if table.is_filtered]
    assert filtered == ["filtered", "over_alias", "over_filtered"]


def test_uncommitted_ddl_stops_its_own_table_alone(source, adapter):
    source.allow_snapshots(False)
    source.create("t", {"id": "integer"}, [(1,)])
    source.execute("CREATE TABLE altered (id int)")
    with source.open_transaction() as writer:
        writer.execute("ALTER TABLE altered ADD more int")
        assert read(adapter, selection(adapter))[0] == [(1,)]
        with pytest.raises(BusyError, match=r"(?s)locked by another session.*lock_timeout=SECONDS"):
            read(adapter, selection(adapter, "altered"))
    assert selection(adapter).table.estimated_rows == 1


def test_what_may_read_a_filtered_table_is_in_doubt_where_references_are_hidden(source, adapter, monkeypatch):
    for statement in (
        "CREATE TABLE filtered (id int)",
        "CREATE TABLE plain (id int)",
        "CREATE TABLE computing (id int, twice AS id * 2)",
        "CREATE VIEW over_plain AS SELECT id FROM plain",
        "CREATE FUNCTION dbo.f(@id int) RETURNS TABLE WITH SCHEMABINDING AS RETURN SELECT 1 AS ok WHERE @id > 0",
        "CREATE SECURITY POLICY a ADD FILTER PREDICATE dbo.f(id) ON dbo.filtered",
    ):
        source.execute(statement)
    monkeypatch.setattr("rowferry.sources.mssql.connection.MssqlConnection.query_if_allowed", lambda *_: None)
    assert [table.name.name for table in adapter.catalog().tables if table.doubt] == ["computing", "over_plain"]
