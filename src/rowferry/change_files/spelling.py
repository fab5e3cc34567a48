"""Finding the tables and columns that a setting misspells. A name that may yet come passes if nothing can leak."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from rowferry.change_files.guards import forcing
from rowferry.config.changes import ChangeOptions, Rule
from rowferry.model.column_rules import ColumnRules
from rowferry.model.errors import ConfigError, TableError, did_you_mean
from rowferry.model.names import TableName

_KEYS = "primary_key_override"
# A slip in one of these lets values through.
WITHHOLDING = ("exclude_columns", "include_columns", "mask_columns")
_SETTINGS = (_KEYS, *WITHHOLDING, "column_types", "rename_columns")
_LONG_NAME = 8

Doubt = tuple[Rule, TableError]


def settings_of(options: ChangeOptions) -> dict[str, Sequence[Rule]]:
    return {setting: getattr(options, setting) for setting in _SETTINGS}


def is_near(wanted: str, real: str) -> bool:
    """Tells whether two names differ by a slip of the hand. Those that differ only in a number are of a series."""
    wanted, real = wanted.casefold(), real.casefold()
    if wanted == real:
        return True
    if re.sub(r"\d+", "0", wanted) == re.sub(r"\d+", "0", real) or min(len(wanted), len(real)) < 2:
        return False
    longer = max(len(wanted), len(real))
    shared = sum(block.size for block in SequenceMatcher(None, wanted, real).get_matching_blocks())
    return longer > 2 and longer - shared <= (2 if longer >= _LONG_NAME else 1)


def require_forced(options: ChangeOptions, sources: Collection[TableName]) -> None:
    for rule in options.force:
        if not any(map(rule.covers, sources)):
            near = did_you_mean(rule.table.name, (source.name for source in sources))
            raise ConfigError(
                f'--force names "{rule.table}", which is none of the tables in these files.{near}',
                "Nothing was changed. Give the source table's name, as the files spell it.",
            )


def unused_rules(options: ChangeOptions, known: Collection[TableName]) -> dict[str, list[Rule]]:
    """Gives, by setting, the rules that name none of the `known` tables."""
    return {
        setting: [rule for rule in rules if not any(map(rule.covers, known))]
        for setting, rules in settings_of(options).items()
    }


def doubts_of_table(options: ChangeOptions, unused: Mapping[str, list[Rule]], source: TableName) -> Iterator[Doubt]:
    """Gives each rule that seems meant for `source`. One that `source` has too, or a second key, is another table's."""
    for setting, rules in settings_of(options).items():
        for rule in unused[setting]:
            own = [other.columns for other in rules if other.covers(source)]
            is_named = bool(own) if setting == _KEYS else rule.columns in own
            if not is_named and _resembles(rule.table, source, in_any_schema=setting in WITHHOLDING):
                yield _unknown_table(setting, rule, f'Did you mean "{source}"?', source)


def doubts_of_leaks(
    unused: Mapping[str, list[Rule]], own: ColumnRules, columns: Collection[str], source: TableName
) -> Iterator[Doubt]:
    """Gives each `unused` rule that names a column like one of the `columns` that `source` would load in full."""
    exposed = sorted(name for name in columns if own.keeps(name) and name not in own.masks)
    for setting in WITHHOLDING:
        for rule in () if setting == "include_columns" and own.included else unused[setting]:
            if name := next((name for name in exposed if any(is_near(given, name) for given in rule.columns)), None):
                hint = f'It may be meant for "{source}", whose column "{name}" would be loaded in full.'
                yield _unknown_table(setting, rule, hint, source)


def _unknown_table(setting: str, rule: Rule, hint: str, source: TableName) -> Doubt:
    return rule, TableError(
        f'{setting} names "{rule.table}", which is none of the tables in these files. {hint}',
        f"Correct the name. If it is a table whose files have not come yet, give --source, or {forcing(source)}.",
    )


def other_tables(options: ChangeOptions, source: TableName) -> set[str]:
    """Gives the tables that the settings name, apart from `source`."""
    return {str(rule.table) for rules in settings_of(options).values() for rule in rules if not rule.covers(source)}


def _resembles(table: TableName, source: TableName, *, in_any_schema: bool) -> bool:
    qualifiers = (any(is_near(given, real) for real in source.parts[:-1]) for given in table.parts[:-1])
    return is_near(table.name, source.name) and (in_any_schema or all(qualifiers))


def named_columns(options: ChangeOptions, source: TableName) -> dict[str, set[str]]:
    """Gives, by setting, the columns of a table that it names."""
    return {
        setting: {column for rule in rules if rule.covers(source) for column in rule.columns}
        for setting, rules in settings_of(options).items()
    }


def doubts_of_columns(
    named: Mapping[str, set[str]], real: Collection[str], strict: Iterable[str], source: TableName
) -> Iterator[TableError]:
    """Gives each `named` column that is not `real`, if it is near one that is, or its setting is `strict`."""
    for setting, columns in named.items():
        for column in sorted(columns.difference(real)):
            others = [name for name in real if name not in columns]
            if setting in strict or any(is_near(column, name) for name in others):
                yield TableError(
                    f'{setting} names "{column}", which is none of its columns.{did_you_mean(column, others)}',
                    f"Correct the name. If that column is yet to come, {forcing(source)}.",
                )
