"""SELECT. Rows are worked out as they are sent, so an error can come in the middle of a result."""

import itertools
from dataclasses import replace

from tests.support.engines.mssql_standin.expressions import Scope, Term
from tests.support.engines.mssql_standin.scriptdom import kind, names, parse
from tests.support.engines.mssql_standin.store import Column, Result, result_description, system_view
from tests.support.engines.mssql_standin.values import BIGINT, Type, common_type, comparable, convert, unknown


def select(session, node):
    match kind(node):
        case "QueryParenthesisExpression":
            return select(session, node.QueryExpression)
        case "BinaryQueryExpression" if node.All and not node.OrderByClause:
            return _union([select(session, node.FirstQueryExpression), select(session, node.SecondQueryExpression)])
        case "QuerySpecification" if not node.HavingClause and str(node.UniqueRowFilter) != "Distinct":
            return _specification(session, node)
    raise unknown(f"this {kind(node)}")


def _union(results):
    columns = [
        Column(alike[0].name, common_type(*(column.type for column in alike)))
        for alike in zip(*(result.columns for result in results), strict=True)
    ]
    rows = (
        tuple(convert(value, have.type, want.type) for value, have, want in zip(row, own, columns, strict=True))
        for own, rows in results
        for row in rows
    )
    return Result(columns, rows)


def _specification(session, node):
    sources = [_source(session, each) for each in node.FromClause.TableReferences] if node.FromClause else []
    (columns, rows), *others = sources or [Result([], [()])]
    if others:
        raise unknown("a join by comma")
    scope = Scope(session, columns)
    if node.WhereClause:
        rows = filter(scope.condition(node.WhereClause.SearchCondition), rows)
    for element in filter(_is_row_number, node.SelectElements):
        rows = _numbered(scope, element.Expression.OverClause, rows)
    outputs = [output for element in node.SelectElements for output in _outputs(scope, element)]
    if node.GroupByClause:
        keys = [scope.term(each.Expression) for each in node.GroupByClause.GroupingSpecifications]
        groups = {}
        for row in rows:
            groups.setdefault(tuple(comparable(key.of(row), key.type) for key in keys), []).append(row)
        rows = [(*group[0], group) for group in groups.values()]
    elif scope.aggregates:
        rows = [(list(rows),)]
    for element in reversed(list(node.OrderByClause.OrderByElements) if node.OrderByClause else []):
        rows = sorted(rows, key=scope.term(element.Expression).of, reverse=str(element.SortOrder) == "Descending")
    if node.TopRowFilter:
        rows = itertools.islice(rows, scope.term(node.TopRowFilter.Expression).of(()))
    session.require_columns(scope.columns, scope.named)
    columns = [Column(name, term.type) for name, term in outputs]
    return Result(columns, (tuple([term.of(row) for _, term in outputs]) for row in rows))


def _is_row_number(element):
    call = element.Expression if kind(element) == "SelectScalarExpression" else None
    return kind(call) == "FunctionCall" and call.FunctionName.Value == "ROW_NUMBER"


def _numbered(scope, over, rows):
    """Each row ends with its number."""
    [order] = over.OrderByClause.OrderByElements
    if list(over.Partitions) or str(order.SortOrder) == "Descending":
        raise unknown("this window")
    key = scope.term(order.Expression)
    ordered = sorted(rows, key=lambda row: comparable(key.of(row), key.type))
    return [(*row, number) for number, row in enumerate(ordered, 1)]


def _outputs(scope, element):
    if _is_row_number(element):
        return [(element.ColumnName.Value, Term(BIGINT, lambda row: row[-1]))]
    if kind(element) == "SelectStarExpression":
        return [(column.name, scope.column([column.source, column.name])) for column in scope.columns]
    plain = kind(element.Expression) == "ColumnReferenceExpression"
    name = names(element.Expression.MultiPartIdentifier)[-1] if plain else ""
    return [(element.ColumnName.Value if element.ColumnName else name, scope.term(element.Expression))]


def _source(session, node):
    match kind(node):
        case "NamedTableReference" if not list(node.TableHints):
            *schema, name = parts = names(node.SchemaObject)
            result = system_view(name, session) if schema == ["sys"] else _table(session, parts)
        case "ChangeTableChangesTableReference":
            result = _changes(session, node)
        case "SchemaObjectFunctionTableReference" if names(node.SchemaObject)[-1].endswith("first_result_set"):
            [statement], name = parse(node.Parameters[0].Value), "described"
            result = result_description(select(session, statement.QueryExpression).columns)
        case "QueryDerivedTable":
            result = select(session, node.QueryExpression)
        case "InlineDerivedTable":
            rows = [[Scope(session).term(value) for value in row.ColumnValues] for row in node.RowValues]
            result = _union([_values([column.Value for column in node.Columns], row) for row in rows])
        case "QualifiedJoin" | "UnqualifiedJoin":
            return _join(session, node)
        case _:
            raise unknown(f"this {kind(node)}")
    source = node.Alias.Value if node.Alias else name
    return Result([replace(column, source=source) for column in result.columns], result.rows)


def _values(column_names, terms: list[Term]):
    columns = [Column(name, term.type) for name, term in zip(column_names, terms, strict=True)]
    return Result(columns, [tuple(term.of(()) for term in terms)])


def _table(session, parts):
    if synonym := session.database.synonyms.get(session.database.key(parts)):
        named = session.tables_named | {synonym}
        result = _table(session, [synonym.schema, synonym.name])
        session.tables_named = named
        return result
    table = session.database.table(parts)
    session.require_select(table)
    session.tables_named.add(table)
    columns, rows = select(session, table.query) if table.query else (table.columns, session.rows(table).values())
    return Result([replace(column, table=table) for column in columns], rows)


def _changes(session, node):
    table, since = session.database.table(names(node.Target)), session.variables[node.SinceVersion.Name]
    key = [column for column in table.columns if column.name.lower() in table.key]
    rows = [(operation, *values) for values, (version, operation) in table.changes.items() if version > since]
    return Result([Column("SYS_CHANGE_OPERATION", Type("nchar", 1)), *key], rows)


def _join(session, node):
    left, right = _source(session, node.FirstTableReference), _source(session, node.SecondTableReference)
    columns, candidates = left.columns + right.columns, list(right.rows)
    if kind(node) == "UnqualifiedJoin":
        return Result(columns, (row + other for row in left.rows for other in candidates))
    matches = Scope(session, columns).condition(node.SearchCondition)
    padding = {"Inner": [], "LeftOuter": [(None,) * len(right.columns)]}[str(node.QualifiedJoinType)]
    rows = (
        row + other for row in left.rows for other in [each for each in candidates if matches(row + each)] or padding
    )
    return Result(columns, rows)
