"""DDL, permissions and backups. Each takes effect at once, and no rollback undoes it."""

import itertools
from dataclasses import replace

from tests.support.engines.mssql_standin.expressions import Scope, data_type
from tests.support.engines.mssql_standin.queries import select
from tests.support.engines.mssql_standin.scriptdom import kind, names
from tests.support.engines.mssql_standin.store import Column, Database, Policy, Table, clock, ids
from tests.support.engines.mssql_standin.values import MAX, SqlError, Type, convert, unknown


def define(session, node):
    server, database = session.server, session.database
    match kind(node):
        case "CreateDatabaseStatement":
            server.databases[node.DatabaseName.Value] = Database(node.DatabaseName.Value)
        case "DropDatabaseStatement":
            del server.databases[node.Databases[0].Value]
        case "AlterDatabaseSetStatement":
            _set_option(server.databases[node.DatabaseName.Value], node.Options[0])
        case "CreateSchemaStatement":
            database.schemas.append(node.Name.Value)
        case "CreateTypeUddtStatement":
            database.aliases[names(node.Name)[-1].lower()] = data_type(node.DataType)._replace(alias=True)
        case "CreateTableStatement" if node.AsFileTable:
            columns = [Column("name", Type("nvarchar", 255), False), Column("file_stream", Type("varbinary", MAX))]
            _add(database, names(node.SchemaObjectName), columns, is_file_table=True)
        case "CreateTableStatement":
            _add(database, names(node.SchemaObjectName), *_definition(session, node.Definition))
        case "CreateViewStatement":
            query = node.SelectStatement.QueryExpression
            session.tables_named = set()
            columns = select(session, query).columns
            _add(database, names(node.SchemaObjectName), columns, query=query, reads=set(session.tables_named))
        case "CreateSynonymStatement":
            database.synonyms[database.key(names(node.Name))] = Table(*database.key(names(node.ForName)), [])
        case "CreateSecurityPolicyStatement":
            predicates = [
                (database.table(names(each.TargetObjectName)), int(str(each.SecurityPredicateType) == "Block"))
                for each in node.SecurityPredicateActions
            ]
            states = [str(each.OptionState) for each in node.SecurityPolicyOptions if str(each.OptionKind) == "State"]
            database.policies[names(node.Name)[-1]] = Policy(predicates, "Off" not in states)
        case "AlterViewStatement":
            view = database.table(names(node.SchemaObjectName))
            view.query, view.modified = node.SelectStatement.QueryExpression, clock()
        case "TruncateTableStatement":
            table = database.table(names(node.TableName))
            table.rows, table.generation = {}, table.generation + 1
            _track(database, table, table.tracked_from is not None)
        case "AlterTableChangeTrackingModificationStatement":
            _track(database, database.table(names(node.SchemaObjectName)), node.IsEnable)
        case "BackupDatabaseStatement":
            saved = server.databases[node.DatabaseName.Value]
            rows = {table: table.rows for table in saved.tables.values()}
            server.backups[node.Devices[0].PhysicalDevice.Value] = (saved.next_version, saved.tracking_version, rows)
        case "RestoreStatement":
            restored = server.databases[node.DatabaseName.Value]
            restored.next_version, restored.tracking_version, rows = server.backups[
                node.Devices[0].PhysicalDevice.Value
            ]
            restored.fork = next(ids)
            for table in rows:
                table.rows = rows[table]
        case "DropTableStatement":
            del database.tables[database.key(names(node.Objects[0]))]
        case (
            "AlterTableAddTableElementStatement"
            | "AlterTableDropTableElementStatement"
            | "AlterTableAlterColumnStatement"
        ):
            _alter(session, database.table(names(node.SchemaObjectName)), node)
        case "CreateIndexStatement" if node.Unique and not node.FilterPredicate:
            table = database.table(names(node.OnName))
            table.key = [names(each.Column.MultiPartIdentifier)[-1].lower() for each in node.Columns]
            table.is_primary = False
        case "AlterIndexStatement" if str(node.AlterIndexType) == "Disable":
            database.table(names(node.OnName)).key_disabled = True
        case "CreateLoginStatement":
            server.passwords[node.Name.Value] = node.Source.Password.Value
        case "DropLoginStatement":
            del server.passwords[node.Name.Value]
        case "CreateUserStatement":
            database.permissions[node.Name.Value, "CONNECT", None, None] = True
        case "AlterRoleStatement" if node.Name.Value == "db_datareader":
            database.permissions[node.Action.Member.Value, "SELECT", None, None] = True
        case "GrantStatement" | "DenyStatement":
            _permit(session, node)
        case _:
            raise unknown(kind(node))


def _track(database, table, is_on):
    if is_on and database.tracking_version is None:
        raise SqlError(1718, f"Change tracking must be enabled on database '{database.name}' first.")
    table.tracked_from, table.changes = database.tracking_version if is_on else None, {}


def _set_option(database, option):
    match str(option.OptionKind):
        case "AllowSnapshotIsolation":
            database.allows_snapshots = str(option.OptionState) == "On"
        case "ReadOnly" | "ReadWrite":
            database.read_only = str(option.OptionKind) == "ReadOnly"
        case "ChangeTracking":
            database.tracking_version = 2**31  # Beyond the range of int.
        case "SingleUser":
            database.transactions.clear()
        case other:
            raise unknown(f"the database option {other}")


def _add(database, parts, columns, key=(), **details):
    schema, name = ("dbo", *parts)[-2:]
    if schema not in database.schemas:
        raise SqlError(2760, f'The specified schema name "{schema}" does not exist.')
    if database.key(parts) in database.tables:
        raise SqlError(2714, f"There is already an object named '{name}' in the database.")
    database.tables[database.key(parts)] = Table(schema, name, columns, list(key), **details)


def _definition(session, definition):
    columns, key = [], []
    nodes = list(definition.ColumnDefinitions)
    for node in nodes:
        column = Column(
            node.ColumnIdentifier.Value, node.DataType and data_type(node.DataType, session.database.aliases)
        )
        column.masked = node.IsMasked
        if node.Collation:
            column.collation = node.Collation.Value
            column.type = column.type._replace(utf8=column.collation.endswith("_UTF8"))
        column.identity = node.IdentityOptions and itertools.count(1)
        for constraint in node.Constraints:
            column.nullable &= getattr(constraint, "Nullable", True)
            key += [column.name.lower()] if getattr(constraint, "IsPrimaryKey", False) else []
        columns.append(column)
    for constraint in definition.TableConstraints:
        if getattr(constraint, "IsPrimaryKey", False):
            key += [names(each.Column.MultiPartIdentifier)[-1].lower() for each in constraint.Columns]
    for node, column in zip(nodes, columns, strict=True):
        column.nullable &= not (column.name.lower() in key or column.identity)
        if node.ComputedColumnExpression:
            column.type, column.compute = Scope(session, columns).term(node.ComputedColumnExpression)
    return columns, key


def _alter(session, table, node):
    columns, scope = list(table.columns), Scope(session, table.columns)
    if kind(node) == "AlterTableAddTableElementStatement":
        added, key = _definition(session, node.Definition)
        table.key += key
        columns += added
        rows = {number: row + (None,) * len(added) for number, row in table.rows.items()}
    elif kind(node) == "AlterTableDropTableElementStatement":
        at = scope.position([node.AlterTableDropTableElements[0].Name.Value])
        del columns[at]
        rows = {number: row[:at] + row[at + 1 :] for number, row in table.rows.items()}
    else:
        at = scope.position([node.ColumnIdentifier.Value])
        have, want = columns[at].type, data_type(node.DataType)
        columns[at] = replace(columns[at], type=want)
        rows = {number: (*row[:at], convert(row[at], have, want), *row[at + 1 :]) for number, row in table.rows.items()}
    table.columns, table.rows, table.modified = columns, rows, clock()
    table.generation += 1
    if session.transaction:
        session.transaction.altered.add(table)


def _permit(session, node):
    user, permission = node.Principals[0].Identifier.Value, " ".join(names(node.Permissions[0]))
    if permission == "VIEW SERVER STATE":
        if session.database.name != "master":
            raise SqlError(4621, "Permissions at the server scope can only be granted in the database master.")
        session.server.state_viewers.add(user)
        return
    target = node.SecurityTargetObject
    if target and str(target.ObjectKind) == "Schema":
        [schema] = names(target.ObjectName.MultiPartIdentifier)
        session.database.permissions[user, permission, f"[{schema}]", None] = kind(node) == "GrantStatement"
        return
    table = target and session.database.table(names(target.ObjectName.MultiPartIdentifier))
    columns = [column.Value for column in target.Columns] if target else []
    # A statement on a whole table takes the place of those on its columns.
    for column in columns or [None, *(column.name for column in (table.columns if table else ()))]:
        session.database.permissions[user, permission, table, column] = kind(node) == "GrantStatement"
