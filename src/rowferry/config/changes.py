"""The settings of `rowferry changes`, under Matillion's names and in the forms that its users write them."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from functools import lru_cache, partial
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from rowferry.config.environment import Expander
from rowferry.config.project import find_project
from rowferry.config.settings import Location
from rowferry.model.column_rules import Mask
from rowferry.model.control import truth
from rowferry.model.errors import ConfigError, Problems, TableError, did_you_mean
from rowferry.model.events import OPERATION_NAMES, PATHS
from rowferry.model.names import TableName, split_names
from rowferry.model.spec import OnDrift
from rowferry.planning.cursors import parse_duration

_Choice = TypeVar("_Choice")


class Transformation(StrEnum):
    COPY = "copy"
    SOFT_DELETES = "soft-deletes"
    CHANGE_LOG = "change-log"

    @property
    def load_type(self) -> str:
        """Gives its name in the audit."""
        return f"CHANGES_{self.name}"


@dataclass(frozen=True)
class Rule:
    """Columns of the tables that `table` names. With one qualifier, that is the schema or the database."""

    table: TableName
    columns: tuple[str, ...]
    value: str = ""

    def covers(self, source: TableName) -> bool:
        table = self.table
        if table.name != source.name:
            return False
        if table.database:
            # A source with no schemas is often listed with its database in both places.
            return source.database in (table.database, "") and table.schema in ("", source.schema or source.database)
        return table.schema in ("", source.schema, source.database)


@dataclass(frozen=True)
class ChangeOptions:
    """The checked settings. A `transformation_type` of None keeps each table's own, and is COPY for a new one."""

    cloud_storage_url: str = ""
    source: str = field(default="", repr=False)
    transformation_type: Transformation | None = None
    primary_key_override: tuple[Rule, ...] = ()
    exclude_columns: tuple[Rule, ...] = ()
    include_columns: tuple[Rule, ...] = ()
    column_types: tuple[Rule, ...] = ()
    rename_columns: tuple[Rule, ...] = ()
    mask_columns: tuple[Rule, ...] = ()
    mask_key: str = field(default="", repr=False)
    target_schema: str = ""
    use_source_schemas: bool = False
    target_prefix: str = ""
    stage_prefix: str = ""
    fully_qualify_target_table: bool = False
    append_metadata: bool = False
    metadata_names: str = "etl"
    schema_drift_action: OnDrift = OnDrift.UPDATE
    max_files_to_process: int | None = None
    keep_deleted_keys: timedelta | None = None
    tag_processed_files: bool = False
    concurrency: bool = True
    warehouse: str = ""
    target_database: str = ""
    catalog: str = ""
    iam_role: str = ""
    region: str = ""
    format: Mapping[str, Any] = field(default_factory=dict)
    folders: str = ""
    notices: tuple[str, ...] = ()
    force: tuple[Rule, ...] = ()

    def forces(self, source: TableName) -> bool:
        return any(rule.covers(source) for rule in self.force)


_UNNEEDED = ("external_stage", "external_table", "bytes_to_decimal_function")
_ALIASES = {
    "use_source_schema": "use_source_schemas",
    "primary_key": "primary_key_override",
    "target_table_prefix": "target_prefix",
    "snowflake_external_stage": "external_stage",
}
FOLDER_PARTS = ("database", "schema", "table", "version")
_UNSET = ("", "[environment default]")
_GRID = ("source_database", "source_schema", "source_table", "source_column")


def read_options(*layers: Mapping[str, Any]) -> ChangeOptions:
    """Checks layers of settings, of which the later win. Every problem is reported at once."""
    given = {_known_name(name): value for layer in layers for name, value in layer.items() if value is not None}
    values: dict[str, Any] = {}
    problems, notices = Problems(), []
    for name, value in given.items():
        value = value.strip() if isinstance(value, str) else value
        if isinstance(value, str) and value.casefold() in _UNSET:
            continue
        if name in _UNNEEDED:
            notices.append(f"{name} is not needed, since rowferry decodes the files itself.")
        elif name in _READERS:
            with problems.checking(name, f"{name} "):
                values[name] = _READERS[name](value)
        else:
            problems.add(name, f'"{name}" is not a setting.{did_you_mean(name, [*_READERS, *_UNNEEDED])}')
    problems.raise_any(ConfigError, "Nothing was changed. Correct the flag, or the key under [changes].")
    folders = values.get("format", {}).pop("folders", "")
    return ChangeOptions(**values, folders=folders, notices=tuple(notices))


def _word(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().casefold())


def _known_name(name: str) -> str:
    return _ALIASES.get(_word(name), _word(name))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ConfigError("is not text.")
    return value.strip()


def _flag(value: Any) -> bool:
    result = truth(str(value))
    if result is None:
        raise ConfigError(f'is "{value}", not Y, N, true or false.')
    return result


def _one_of(choices: Mapping[_Choice, Iterable[str]]) -> Callable[[Any], _Choice]:
    by_word = {_word(word): choice for choice, words in choices.items() for word in words}

    def read(value: Any) -> _Choice:
        if _word(str(value)) not in by_word:
            firsts = ", ".join(next(iter(words)) for words in choices.values())
            raise ConfigError(f'is "{value}", not one of: {firsts}.')
        return by_word[_word(str(value))]

    return read


def _limit(value: Any) -> int | None:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise ConfigError(f'is "{value}", not a whole number.')
    return int(text) or None


def _duration(value: Any) -> timedelta:
    duration = parse_duration(str(value))
    if duration is None:
        raise ConfigError(f'is "{value}", not a length of time such as "90 days".')
    return duration


def _rules(value: Any, *, may_be_empty: bool = False) -> tuple[Rule, ...]:
    """Reads `TABLE=COL,COL` texts, a mapping of tables to columns, or the rows of a grid, also as pasted text."""
    if isinstance(value, Mapping):
        value = [value] if "source_table" in map(_word, value) else list(starmap(_named_rule, _leaves(value)))
    elif isinstance(value, str):
        value = value.splitlines()
    elif not isinstance(value, list | tuple):
        raise ConfigError("is not a list.")
    elif len(value) == len(_GRID) and all(isinstance(cell, str) and not re.search("[=,\t]", cell) for cell in value):
        value = [value]
    columns: dict[TableName, dict[str, None]] = {}
    for rule in filter(None, map(_rule, value)):
        if not (rule.table.name and (rule.columns or may_be_empty) and all(rule.columns)):
            raise ConfigError("has a row that names no table or no column.")
        columns.setdefault(rule.table, {}).update(dict.fromkeys(rule.columns))
    return tuple(Rule(table, tuple(names)) for table, names in columns.items())


def _leaves(mapping: Mapping[str, Any], above: str = "") -> Iterable[tuple[str, Any]]:
    """Gives each value with its dotted name, which TOML reads as tables within tables unless it is quoted."""
    for name, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{above}{name}.")
        else:
            yield above + name, value


def _named_rule(table: str, value: Any) -> Rule:
    if isinstance(value, list | tuple):
        return Rule(TableName.parse(table), tuple(map(_text, value)))
    return Rule(TableName.parse(table), tuple(split_names(value, ",")) if _text(value) else ())


def _rule(row: Any) -> Rule | None:
    if isinstance(row, Rule):
        return row
    if isinstance(row, str) and "=" in row:
        table, _, columns = row.partition("=")
        return _named_rule(table, columns)
    if isinstance(row, Mapping):
        cells = {_word(name): cell for name, cell in row.items()}
        if unknown := cells.keys() - set(_GRID):
            raise ConfigError(f'has a row with "{min(unknown)}", which is not one of: {", ".join(_GRID)}.')
        row = [cells.get(name, "") for name in _GRID]
    elif isinstance(row, str):
        row = row.split("\t") if "\t" in row else split_names(row, ",;")
    if isinstance(row, list | tuple):
        texts = [_text(cell) for cell in row]
        if not any(texts) or tuple(map(_word, texts)) == _GRID:
            return None
        if len(texts) == len(_GRID):
            return Rule(TableName(texts[2], texts[1], texts[0]), (texts[3],))
    raise ConfigError(f"takes [DB.][SCHEMA.]TABLE=COLUMN[,COLUMN], or rows of {', '.join(_GRID)}.")


def _declared(value: Any) -> Iterable[tuple[str, str]]:
    if isinstance(value, Mapping):
        yield from ((name, _text(type_)) for name, type_ in _leaves(value))
    else:
        for text in value if isinstance(value, list | tuple) else [value]:
            name, _, type_ = _text(text).rpartition("=")
            yield name, type_


def _column_rules(value: Any, *, what: str, read: Callable[[str], str]) -> tuple[Rule, ...]:
    """Reads `TABLE.COLUMN=VALUE` texts, or a mapping of the same."""
    rules = []
    for name, text in _declared(value):
        *table, column = split_names(name, ".")
        if not (1 <= len(table) <= 3 and table[-1] and column and text.strip()):
            raise ConfigError(f"takes [DB.][SCHEMA.]TABLE.COLUMN={what}.")
        rules.append(Rule(TableName(*reversed(table)), (column,), read(text.strip())))
    return tuple(rules)


def _column_type(text: str) -> str:
    from rowferry.formats.declared import declarable_types, is_declarable

    declared = text.lower().rpartition(".")[2]
    if not is_declarable(declared):
        raise ConfigError(f'has the type "{text}", not decimal(P,S) or one of: {", ".join(declarable_types())}.')
    return declared


def _format(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ConfigError("is not a table of settings.")
    described: dict[str, Any] = {}
    for written, item in value.items():
        name = _word(written)
        if name == "position":
            described[name] = tuple(map(_text, item if isinstance(item, list | tuple) else [item]))
        elif name == "operations" and isinstance(item, Mapping):
            read = _one_of({code: (word, code) for word, code in OPERATION_NAMES.items()})
            described[name] = {text.strip().lower(): read(meaning) for text, meaning in item.items()}
        elif name == "tombstones":
            described[name] = _one_of({OPERATION_NAMES[word]: (word,) for word in ("delete", "ignore")})(item)
        elif name in (*PATHS, "folders", "unavailable_value"):
            described[name] = _text(item)
        else:
            known = (*PATHS, "position", "operations", "tombstones", "folders", "unavailable_value")
            raise ConfigError(f'has "{written}", which is not one of: {", ".join(known)}.')
    folder_pattern(described.get("folders", ""))
    return described


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("cloud_storage_url", "source", "target_schema", "target_prefix", "stage_prefix"), _text),
    **dict.fromkeys(("warehouse", "target_database", "catalog", "iam_role", "region"), _text),
    **dict.fromkeys(("use_source_schemas", "fully_qualify_target_table", "append_metadata"), _flag),
    "primary_key_override": partial(_rules, may_be_empty=True),
    "exclude_columns": _rules,
    "include_columns": _rules,
    "keep_deleted_keys": _duration,
    "tag_processed_files": _flag,
    "transformation_type": _one_of(
        {
            Transformation.COPY: ("copy", "Copy Table"),
            Transformation.SOFT_DELETES: ("soft-deletes", "Copy Table with Soft Deletes"),
            Transformation.CHANGE_LOG: ("change-log",),
        }
    ),
    "schema_drift_action": _one_of(
        {OnDrift.UPDATE: ("update", "Update Target"), OnDrift.FAIL: ("fail", "Fail Job"), OnDrift.SKIP: ("skip",)}
    ),
    "metadata_names": _one_of({"etl": ("etl",), "matillion": ("matillion",)}),
    "concurrency": _one_of({True: ("Concurrent",), False: ("Sequential",)}),
    "max_files_to_process": _limit,
    "column_types": partial(_column_rules, what="TYPE", read=_column_type),
    "rename_columns": partial(_column_rules, what="NAME", read=str),
    "mask_columns": partial(_column_rules, what="MASK", read=_one_of({mask: (mask,) for mask in Mask})),
    "format": _format,
}


def rules_for(setting: str, rules: Iterable[Rule], source: TableName) -> list[Rule]:
    """Gives the rules for `source`. One that differs in case alone is refused: ignoring it would do harm unseen."""
    covering = [rule for rule in rules if rule.covers(source)]
    near = next((rule for rule in rules if Rule(rule.table.folded(), ()).covers(source.folded())), None)
    if near and not covering:
        raise TableError(
            f'{setting} names "{near.table}", but the files spell the table "{source}".',
            "Names in this setting are case sensitive: correct it.",
        )
    return covering


@lru_cache
def folder_pattern(pattern: str) -> re.Pattern[str]:
    """Compiles `pattern`, where `{table}` and its like stand for a name, and `*` for any text within one folder."""
    pieces = re.split(r"\{(\w*)\}", pattern.strip("/"))
    names = pieces[1::2]
    if not set(names) <= set(FOLDER_PARTS) or len(set(names)) < len(names):
        raise ConfigError("has folders that may name {database}, {schema}, {table} and {version}, each once.")
    pieces[::2] = [re.escape(piece).replace(r"\*", "[^/]*") for piece in pieces[::2]]
    pieces[1::2] = [f"(?P<{name}>[^/]+)" for name in names]
    return re.compile("".join(pieces) + "/")


def read_change_options(
    url: Location | None,
    config: Location | None,
    env: str | None,
    settings: Mapping[str, Any],
    *,
    force: Iterable[str] = (),
) -> ChangeOptions:
    """Gives the [changes] section of the project file, overridden by `url` and `settings`."""
    project = find_project(config, env)
    options = read_options(_expanded(project.keys.changes, project.expand), settings)
    options = replace(options, mask_key=project.mask_key() if options.mask_columns else "")
    location = options.cloud_storage_url if url is None else os.fspath(url).strip()
    if not location:
        raise ConfigError("no folder or bucket is named.", "Give a URL, or set cloud_storage_url under [changes].")
    if "://" not in location:
        start = project.path.parent if url is None and not settings.get("cloud_storage_url") else Path()
        location = str((start / Path(location).expanduser()).resolve())
    return replace(options, cloud_storage_url=location, force=tuple(Rule(TableName.parse(name), ()) for name in force))


def _expanded(value: Any, expand: Expander) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(inner, expand) for name, inner in value.items()}
    if isinstance(value, list):
        return [_expanded(inner, expand) for inner in value]
    return expand(value) if isinstance(value, str) else value
