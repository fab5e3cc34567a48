"""Each remedy that `check` prints is run as it stands, and must mend what was found."""

from contextlib import closing
from dataclasses import replace

import pytest

import rowferry
from rowferry.model.errors import TableError
from rowferry.registry import open_source
from tests.adapters.mssql.conftest import read, selection
from tests.support.engines.mssql import url_text

pytestmark = pytest.mark.sources("mssql")


@pytest.fixture
def reader(source):
    """The URL of a login that may do nothing but connect."""
    name, password = f"{source.database} reader", "A-reader's-passw0rd"
    source.administer(f"CREATE LOGIN [{name}] WITH PASSWORD = {source.text(password)}")
    source.execute(f"CREATE USER [{name}] FOR LOGIN [{name}]")
    yield replace(source.location, user=name, password=password)
    source.administer(f"DROP LOGIN [{name}]")


def amiss(url):
    with closing(open_source(url)) as adapter:
        return {finding.subject: finding for finding in adapter.check(adapter.catalog().tables) if finding.remedy}


def mend(source, findings):
    for finding in findings.values():
        with closing(source.connect()) as connection:
            cursor = connection.execute(finding.remedy)
            while cursor.nextset():
                pass


def test_a_new_login_on_a_default_database(source, reader):
    source.allow_snapshots(False)
    source.execute("CREATE TABLE t (id int)")
    findings = amiss(reader)
    assert set(findings) == {"tables", "snapshot isolation", "open transactions", "row-level security"}
    with closing(open_source(reader)) as adapter:
        horizon = adapter.horizon()
    assert (horizon.moment, len(horizon.version)) == (None, 8)
    mend(source, findings)
    assert amiss(reader) == {}


def test_tables_and_columns_that_are_denied_or_masked(source, reader):
    user = source.quote(reader.user)
    source.execute("CREATE TABLE [closed table] (id int)")
    source.execute("CREATE TABLE partly (id int, salary int)")
    source.execute("CREATE TABLE masked (id int, email varchar(50) MASKED WITH (FUNCTION = 'email()'))")
    source.execute(f"GRANT VIEW DEFINITION TO {user}")
    source.execute(f"GRANT SELECT ON partly (id) TO {user}")
    source.execute(f"GRANT SELECT ON masked TO {user}")
    findings = amiss(reader)
    blocking = {subject: finding.blocking for subject, finding in findings.items() if subject.startswith("dbo")}
    assert blocking == {"dbo.closed table": True, "dbo.partly": False, "dbo.masked": False}
    assert "salary" in findings["dbo.partly"].detail
    assert "email" in findings["dbo.masked"].detail
    mend(source, findings)
    assert amiss(reader) == {}


@pytest.mark.parametrize("grant", ["UNMASK", "UNMASK ON t (email)"])
def test_a_masked_column_is_neither_read_nor_hashed_until_the_login_may_unmask_it(source, reader, grant):
    user = source.quote(reader.user)
    source.execute("CREATE TABLE t (id int, email varchar(50) MASKED WITH (FUNCTION = 'email()'))")
    source.execute("INSERT INTO t VALUES (1, 'a@example.com')")
    source.execute(f"GRANT SELECT ON t TO {user}")
    with closing(open_source(reader)) as adapter:
        whole = selection(adapter)
        rest = replace(whole, columns=whole.columns[:1])
        for chosen in (whole, selection(adapter, as_text=True)):
            with pytest.raises(TableError, match='"email" is masked') as caught:
                read(adapter, chosen)
            assert "GRANT UNMASK" in caught.value.remedy
        assert read(adapter, rest)[0] == [(1,)]
        assert [found is None for found in adapter.fingerprints([whole, rest])] == [True, False]
        assert adapter.dialect.digests.spell("[email]", whole.columns[1]) is None

        source.execute(f"GRANT {grant} TO {user}")
        assert read(adapter, selection(adapter))[0] == [(1, "a@example.com")]

        source.execute(f"DENY UNMASK ON t (email) TO {user}")
        with pytest.raises(TableError, match='"email" is masked'):
            read(adapter, selection(adapter))


def test_a_read_only_copy_cannot_vouch_for_its_versions(source):
    source.administer(f"ALTER DATABASE {source.database} SET READ_ONLY WITH ROLLBACK IMMEDIATE")
    try:
        assert "read-only" in amiss(source.location)["open transactions"].detail
        with closing(open_source(source.location)) as adapter:
            assert adapter.horizon().version == bytes(8)
    finally:
        source.administer(f"ALTER DATABASE {source.database} SET READ_WRITE WITH ROLLBACK IMMEDIATE")


@pytest.mark.targets("duckdb")
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["key", "no_key"])
def test_a_login_that_is_denied_an_excluded_column_loads_the_rest_from_a_snapshot(ferry, source, reader, key):
    source.execute(f"CREATE TABLE t (salary int, id int {key}); INSERT INTO t VALUES (9, 1), (9, 2)")
    source.execute(f"GRANT SELECT ON t (id) TO {source.quote(reader.user)}")
    source.execute(f"GRANT VIEW DEFINITION TO {source.quote(reader.user)}")
    ferry.control("t", "MIRROR", key_columns="id", exclude_columns="salary")
    ferry.run(source=url_text(reader))
    source.execute("DELETE FROM t WHERE id = 1")
    entry = ferry.load(source=url_text(reader))
    assert (entry.is_snapshot, entry.is_exact, ferry.values("t", "id")) == (True, True, [2])
    assert ferry.call(rowferry.audit, source=url_text(reader)).tables[0].is_match


@pytest.mark.targets("duckdb")
def test_a_login_that_cannot_see_policies_loads_nothing_until_it_can_or_that_is_allowed(ferry, source, reader):
    user, url = source.quote(reader.user), url_text(reader)
    source.execute("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    source.execute(f"GRANT SELECT ON t TO {user}")
    ferry.control("t", "FULL")
    assert "Grant it VIEW DEFINITION" in ferry.attempt(source=url).failed[0].error
    allowing = replace(reader, options={**reader.options, "row_security": "on"})
    assert ferry.load(source=url_text(allowing)).rows_inserted == 1
    source.execute("CREATE SCHEMA policies")
    source.execute(f"GRANT VIEW DEFINITION TO {user}; DENY VIEW DEFINITION ON SCHEMA::policies TO {user}")
    assert "no DENY on a schema" in ferry.attempt(source=url).failed[0].error
    mend(source, amiss(reader))
    assert not ferry.attempt(source=url).failed


@pytest.mark.targets("duckdb")
def test_what_is_made_from_a_masked_column_waits_for_the_right_to_unmask(ferry, source, reader):
    user, url = source.quote(reader.user), url_text(reader)
    source.execute("CREATE TABLE t (id int, pay int MASKED WITH (FUNCTION = 'default()'), twice AS pay * 2)")
    source.execute("INSERT INTO t (id, pay) VALUES (1, 5)")
    source.execute("CREATE VIEW v AS SELECT id, pay + 1 AS raised FROM t")
    for grant in ("SELECT ON t", "SELECT ON v", "VIEW DEFINITION"):
        source.execute(f"GRANT {grant} TO {user}")
    ferry.control("t", "FULL", exclude_columns="pay")
    ferry.control("v", "FULL")
    ferry.control("named", "FULL", source_query="SELECT id, PAY + 1 AS raised FROM t")
    ferry.control("star", "FULL", source_query="SELECT * FROM t")
    ferry.control("plain", "FULL", source_query="SELECT id * 2 AS n, COUNT( * ) /* all */ AS c FROM t GROUP BY id")
    *of_queries, of_table, of_view = (entry.error for entry in sorted(ferry.attempt(source=url).failed, key=str))
    assert ['may read the column "pay"' in error for error in of_queries] == [True, True]
    assert '"twice" is masked' in of_table
    assert "it reads a table" in of_view or "sql_expression_dependencies" in of_view
    source.execute(f"GRANT UNMASK TO {user}")
    ferry.run(source=url)
    assert (ferry.values("t", "twice"), ferry.values("v", "raised")) == ([10], [6])
