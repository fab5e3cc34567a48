"""The state table. Rows are only ever added, so that parallel loads do not queue to update one table."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from rowferry.clock import new_load_id
from rowferry.model.errors import ConfigError
from rowferry.model.names import TableName
from rowferry.model.state import FORMAT_VERSION, TableState
from rowferry.model.types import BIGINT, TEXT
from rowferry.ports import Target
from rowferry.sql.dialect import Value
from rowferry.sql.metadata import OwnTable

STATE_TYPES = {"format_version": BIGINT, "target_table": TEXT, "load_number": BIGINT, "load_id": TEXT, "state": TEXT}
_STALE_STATES_TO_KEEP = 200
_IDS_PER_DELETE = 5_000


@dataclass(frozen=True)
class States:
    """The newest state of each target table, and the load ids of those that newer ones replaced."""

    newest: Mapping[str, TableState]
    stale: tuple[str, ...] = ()

    def of(self, table: TableName) -> TableState | None:
        return self.newest.get(str(table))

    @property
    def masks(self) -> set[str]:
        return {mask for state in self.newest.values() for mask in state.masks.values()}

    @property
    def masked_columns(self) -> set[str]:
        return {name for state in self.newest.values() for name in state.masks}


class StateTable(OwnTable):
    def read(self, target: Target, only: TableName | None = None) -> States:
        condition = self.equals("target_table", str(only)) if only else ""
        rows = target.query(self.select(STATE_TYPES, condition)) if self.exists else []
        if any(row[0] is None for row in rows):
            raise ConfigError(f"{self.name} is not rowferry's state table.", "Rename it: rowferry needs that name.")
        self.require_format((row[0] for row in rows), FORMAT_VERSION)
        newest = {row[1]: row for row in sorted(rows, key=lambda row: row[2])}
        states = {}
        for name, (_, _, number, _, text) in newest.items():
            try:
                states[name] = TableState.from_json(int(number), text)
            except (ValueError, KeyError, TypeError, zlib.error):
                raise ConfigError(
                    f"the state of {name} in {self.name} is damaged.",
                    "Delete that table's rows there, and load it with --full-refresh.",
                ) from None
        return States(states, tuple(row[3] for row in rows if row[3] != newest[row[1]][3]))

    def last_number(self, target: Target, table: TableName, other_than: str) -> int:
        """Gives the number of the table's newest state, of any load but the one with the id `other_than`."""
        named = f"{self.equals('target_table', str(table))} AND NOT ({self.equals('load_id', other_than)})"
        return target.query(f"SELECT MAX({self.column('load_number')}) FROM {self.quoted} WHERE {named}")[0][0] or 0

    def add(self, table: TableName, load_id: str | None, state: TableState) -> list[str]:
        return self.insert([_row(table, load_id, state)])

    def add_all(self, states: Mapping[TableName, TableState]) -> list[str]:
        return self.insert([_row(table, new_load_id(), state) for table, state in states.items()])

    def forget_before(self, table: TableName, number: int) -> str:
        return self.delete(f"{self.equals('target_table', str(table))} AND {self.column('load_number')} < {number}")

    def forget_stale(self, states: States) -> list[str]:
        """Clears old states, but seldom, since it costs a statement."""
        is_due = len(states.stale) > _STALE_STATES_TO_KEEP
        return [self.delete(self.among("load_id", states.stale[:_IDS_PER_DELETE]))] if is_due else []


def _row(table: TableName, load_id: str | None, state: TableState) -> dict[str, Value]:
    values: tuple[Value, ...] = FORMAT_VERSION, str(table), state.sequence, load_id, state.to_json()
    return dict(zip(STATE_TYPES, values, strict=True))
