"""Built-in functions. Each takes the session and its arguments' types, and gives its own type and a Python function."""

import hashlib
import re
from contextlib import suppress
from datetime import timedelta

from tests.support.engines.mssql_standin.store import COLLATION, TYPE_IDS, clock
from tests.support.engines.mssql_standin.values import (
    BIGINT,
    INT,
    MAX,
    NAME,
    SqlError,
    Type,
    Zoned,
    convert,
    make_type,
    unknown,
)

_VARIANT = Type("sql_variant")
_SERVER = {"ProductVersion": (NAME, "16.0.4096.0"), "ProductMajorVersion": (NAME, "16"), "EngineEdition": (INT, 3)}


def function(session, name, types):
    """None for any argument gives None, before the function is called."""
    database = session.database
    match name, len(types):
        case "db_name", 0:
            return NAME, lambda: database.name
        case "db_id", 0:
            return INT, lambda: database.id
        case "schema_name", 0 | 1:
            return NAME, lambda number=0: database.schemas[number]
        case "user_name", 0:
            return NAME, lambda: "dbo" if session.login == "sa" else session.login
        case "suser_sname", 0:
            return NAME, lambda: session.login
        case "type_name", 1:
            return NAME, {number: name for name, number in TYPE_IDS.items()}.get
        case "columnproperty", 3:
            return INT, lambda *_: None  # It does not work out whether an expression is deterministic.
        case "object_id", 1:
            return INT, lambda text: _object_id(session, text)
        case "parsename", 2:
            return NAME, lambda text, piece: dict(enumerate(reversed(text.split(".")), 1)).get(piece)
        case "nchar", 1:
            return Type("nchar", 1), chr
        case "quotename", 1:
            return Type("nvarchar", 258), lambda text: "[" + text.replace("]", "]]") + "]"
        case "sysdatetime", 0:
            return make_type("datetime2"), clock
        case "sysutcdatetime", 0:
            return make_type("datetime2"), lambda: clock(timedelta())
        case "rowcount_big", 0:
            return BIGINT, lambda count=session.row_count: count
        case "min_active_rowversion", 0:
            active = [version for each in list(database.transactions) for version in each.versions]
            return Type("binary", 8), lambda: min([*active, database.next_version]).to_bytes(8, "big")
        case "change_tracking_current_version", 0:
            return BIGINT, lambda: database.tracking_version
        case "change_tracking_min_valid_version", 1:  # Nothing is ever cleaned up.
            return BIGINT, {table.id: table.tracked_from for table in list(database.tables.values())}.get
        case "serverproperty", 1:
            return _VARIANT, _SERVER.get
        case "databasepropertyex", 2:
            state = {"Updateability": (NAME, "READ_ONLY" if database.read_only else "READ_WRITE")}
            state["Collation"] = (NAME, COLLATION)
            return _VARIANT, lambda _, name: state.get(name)
        case "sql_variant_property", 2:
            return _VARIANT, lambda value, name: {"BaseType": (NAME, value[0].name)}[name]
        case "has_perms_by_name", 3 | 5:
            return INT, lambda *arguments: int(_has_permission(session, *arguments))
        case "hashbytes", 2:
            if types[1].name not in ("char", "varchar", "nchar", "nvarchar", "binary", "varbinary"):
                raise SqlError(8116, f"Argument data type {types[1].name} is invalid for argument 2 of hashbytes.")
            hashes, whole = {"SHA2_256": hashlib.sha256, "MD5": hashlib.md5}, Type("varbinary", MAX)
            return Type("varbinary", 8000), lambda how, value: hashes[how](convert(value, types[1], whole)).digest()
        case "lower", 1:
            return types[0], str.lower
        case "rtrim", 1:
            return types[0], lambda text: text.rstrip(" ")
        case "replace", 3:
            return types[0], str.replace
        case "charindex", 2:
            return INT, lambda sought, text: text.find(sought) + 1
        case "datalength", 1:
            return BIGINT, lambda value: len(convert(value, types[0], Type("varbinary", MAX)))
        case "switchoffset", 2:
            return types[0], lambda value, offset: Zoned.at(value, {"+00:00": 0}[offset])
        case "substring", 3:
            return types[0], lambda data, start, length: data[start - 1 : start - 1 + length]
        case "replicate", 2 if types[0].length == MAX:
            return types[0], lambda text, count: text * count
    raise unknown(f"the function {name} with {len(types)} arguments")


def _named(session, text):
    return session.database.table([part.replace("]]", "]") for part in re.findall(r"\[((?:[^\]]|\]\])*)\]", text)])


def _object_id(session, text):
    with suppress(SqlError):
        return _named(session, text).id
    return None


def _has_permission(session, securable, kind, permission, column=None, _=None):
    if kind == "DATABASE":
        return session.may(permission)
    if kind == "SCHEMA":
        return session.may(permission, securable)
    table = _named(session, securable)
    columns = [column] if column else [each.name for each in table.columns]
    return all(session.may(permission, table, each) for each in columns)


def method(kind, name):
    """A CLR type's method or property, whose name is case-sensitive."""
    match kind.name, name:
        case "hierarchyid", "ToString":
            return Type("nvarchar", 4000), str
        case "hierarchyid", "GetLevel":
            return Type("smallint"), lambda path: path.count("/") - 1
        case "geography" | "geometry", "AsTextZM":
            return Type("nvarchar", MAX), lambda value: value[1]
        case "geography" | "geometry", "STSrid":
            return INT, lambda value: value[0]
    raise SqlError(6506, f"Could not find method '{name}' for type '{kind.name}'.")
