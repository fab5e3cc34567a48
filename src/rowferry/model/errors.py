"""Errors that a user can act on. Each says what is wrong and what to do about it."""

import difflib
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rowferry.model.secrets import redact


class RowferryError(Exception):
    """The base of every error that rowferry raises on purpose."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        self.cause = redact(cause)
        self.remedy = redact(remedy)
        super().__init__(self.cause, self.remedy)

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


class ConfigError(RowferryError):
    """Wrong usage or configuration. Nothing was written."""


class MissingTargetError(ConfigError):
    """The target is a file that does not exist."""


class LockedError(RowferryError):
    """Another run holds the lock."""


class TableError(RowferryError):
    """One table cannot be loaded as its control rows ask."""


class DatabaseError(RowferryError):
    """A database refused a connection or a statement."""


class HiddenRowsError(DatabaseError):
    """Row security may hide some of a table's rows from the login."""


class TransientError(DatabaseError):
    """A failure that a new connection and another try may get past."""


class UnavailableError(TransientError):
    """The database is expected back: it is starting, resuming or failing over. It is tried for longer."""


class BusyError(TransientError):
    """Another session holds a lock on what a statement needs, or waits for ours. The connection is still good."""


class StageRefusedError(RowferryError):
    """The target cannot take these rows inside a transaction. A stage that is filled outside one will do."""


class InterruptedLoadError(RowferryError):
    """The run was told to stop."""

    def __init__(self, cause: str = "the run was interrupted.", remedy: str = "Run again to continue.") -> None:
        super().__init__(cause, remedy)


def unfit_value(column: str, problem: str) -> TableError:
    """The error for a value that cannot arrive exactly. `problem` never quotes the value."""
    return TableError(
        f'column "{column}" {problem}.',
        f'Set COLUMN_TYPES to "{column}=text" to carry it as text, or list it in EXCLUDE_COLUMNS.',
    )


def table_is_locked(database: object) -> BusyError:
    return BusyError(
        f"another session of {database} holds a lock on the table, or waits for one.",
        "Run again when it has ended. To wait longer, add ?lock_timeout=SECONDS to that URL.",
    )


def together(errors: Sequence[RowferryError]) -> RowferryError:
    """Gives the first of a table's guards with the causes of the others, since --force would override them all."""
    first, *others = errors
    return type(first)(" Also, ".join(error.cause for error in errors), first.remedy) if others else first


def would_expose(columns: Sequence[str]) -> str:
    names = ", ".join(f'"{name}"' for name in columns)
    return f"it would begin to load {names} raw, and another table masks columns so named."


def force_once(table: str) -> str:
    """Gives the end of a guard's remedy. It names the table, since --force alone covers every table."""
    return f"load it once with `rowferry run --force --table {shlex.quote(table)}`."


def rows_are_hidden(
    table: str = "", doubt: tuple[str, str] | None = None, *, force_lasts: bool = False
) -> HiddenRowsError:
    cause, mend = doubt or (
        "row security may hide rows from this login, and they would be missing from the copy.",
        "Exempt the login from it",
    )
    remedy = f"{mend}, or add ?row_security=on to the source's URL, which allows it for every table."
    if table:
        span = "until its policies change" if force_lasts else "for one run only"
        remedy += f" To copy what the login sees of this table {span}, {force_once(table)}"
    return HiddenRowsError(cause, remedy)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty when none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    return f' Did you mean "{by_folded[near[0]]}"?' if near else ""


class Problems:
    """Collects the mistakes in some settings, so that all are reported at once."""

    def __init__(self) -> None:
        self.settings: dict[str, None] = {}  # those with a mistake, in order
        self._messages: list[str] = []

    def add(self, setting: str, message: str) -> None:
        self.settings[setting] = None
        self._messages.append(message)

    @contextmanager
    def checking(self, setting: str, opening: str = "") -> Iterator[None]:
        """Notes an error of the block as a mistake in `setting`, with `opening` before its message, and goes on."""
        try:
            yield
        except (ConfigError, TableError) as error:
            self.add(setting, f"{opening}{error.cause} {error.remedy}".strip())

    def raise_any(self, error: type[RowferryError], remedy: str) -> None:
        if self._messages:
            raise error("\n".join(self._messages), remedy)
