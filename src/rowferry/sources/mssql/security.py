"""Finds the tables and views of which this login may be shown less than they hold."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from rowferry.model.catalog import Column, with_readers
from rowferry.model.errors import TableError
from rowferry.sources.mssql.connection import MssqlConnection
from rowferry.sources.mssql.types import is_masked
from rowferry.sql.dialect import Dialect
from rowferry.sql.scripts import tokens_of

_SEES_DATABASE = "SELECT HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION')"
# A DENY on a schema beats the database's GRANT, and a policy need not lie in its table's schema.
_UNSEEN_SCHEMAS = """
SELECT QUOTENAME(name) FROM sys.schemas
WHERE name NOT IN (N'sys', N'INFORMATION_SCHEMA')
    AND HAS_PERMS_BY_NAME(QUOTENAME(name), 'SCHEMA', 'VIEW DEFINITION') = 0"""

# Type 0 is a filter, from which no login is exempt.
_FILTERED = """
SELECT f.target_object_id
FROM sys.security_predicates AS f
JOIN sys.security_policies AS p ON p.object_id = f.object_id
WHERE f.predicate_type = 0 AND p.is_enabled = 1"""
# sys.sql_expression_dependencies lists what reads a synonym, but not what the synonym stands for.
_REFERENCES = """
SELECT referencing_id, referenced_id FROM sys.sql_expression_dependencies
WHERE referencing_class = 1 AND referenced_class = 1 AND referenced_id IS NOT NULL
UNION ALL
SELECT object_id, OBJECT_ID(base_object_name) FROM sys.synonyms
WHERE ISNULL(PARSENAME(base_object_name, 3), DB_NAME()) = DB_NAME()"""
COMPUTED = "SELECT object_id, name FROM sys.computed_columns"

# The pairs of tokens in which a star stands for columns, unlike that of a product or of COUNT(*).
_ALL_COLUMNS = {("DOT", "STAR"), ("STAR", "COMMA"), ("STAR", "FROM")}

_UNSEEN_POLICIES = (
    "this login cannot see whether row security hides rows from it, and those would be missing from the copy.",
    "Grant it VIEW DEFINITION on the database, with no DENY on a schema",
)
_UNSEEN_REFERENCES = (
    "this login cannot see whether it reads another table that has row security or a masked column.",
    "Grant it SELECT on sys.sql_expression_dependencies",
)
_MASKS = (
    "it reads a table with a column that is masked for this login, and may give the mask in place of a value.",
    "Grant the login UNMASK",
)


def missing_grants(connection: MssqlConnection) -> list[str]:
    """Gives the permissions without which a policy may be hidden from this login."""
    if connection.query(_SEES_DATABASE) != [(1,)]:
        return ["VIEW DEFINITION"]
    return [f"VIEW DEFINITION ON SCHEMA::{name}" for (name,) in connection.query(_UNSEEN_SCHEMAS)]


def filtered_objects(
    connection: MssqlConnection, columns: Mapping[int, Sequence[Column]], views: set[int]
) -> dict[int, tuple[str, str] | None]:
    """Gives their ids, each with its doubt, or with None where a policy was seen."""
    if missing_grants(connection):
        return dict.fromkeys(columns, _UNSEEN_POLICIES)
    filtered = {object_id for (object_id,) in connection.query(_FILTERED)}
    masked = {object_id for object_id, own in columns.items() if any(map(is_masked, own))}
    references = connection.query_if_allowed(_REFERENCES) if filtered or masked else []
    if references is None:
        computing = {object_id for object_id, _ in connection.query(COMPUTED)} - masked
        return {**dict.fromkeys(views | computing, _UNSEEN_REFERENCES), **dict.fromkeys(filtered)}
    # A table's own masks are judged by column. It reads another table where a function computes one of its columns.
    over_masks = with_readers(masked, references) - (masked - views)
    return {**dict.fromkeys(over_masks, _MASKS), **dict.fromkeys(with_readers(filtered, references))}


def refuse_masks(query: str, columns: Iterable[Column], dialect: Dialect) -> None:
    """Refuses a query that may select a masked one of its tables' `columns`. The server does not mark the result."""
    masked = list(filter(is_masked, columns))
    if not masked:
        return
    kinds = pairwise(token.token_type.name for token in tokens_of(query, dialect))
    has_star = not _ALL_COLUMNS.isdisjoint(kinds)
    for column in masked:
        if has_star or re.search(rf"(?<!\w){re.escape(column.name)}(?!\w)", query, re.IGNORECASE):
            raise TableError(
                f'SOURCE_QUERY may read the column "{column.name}", which is masked for this login.',
                "GRANT UNMASK to the login's user, or write the query without that column and without *.",
            )
