"""The tables that `changes` keeps, as `audit` and `diff` see them. Each one's state stands in for a control row."""

from collections.abc import Sequence
from dataclasses import replace

from rowferry.change_files.metadata_columns import Meta
from rowferry.change_files.signature import TableSignature
from rowferry.change_files.source_tables import find_table
from rowferry.config.changes import Transformation
from rowferry.load.modes.upsert import Upsert
from rowferry.metadata import Session, States
from rowferry.model.catalog import Column, Table
from rowferry.model.column_rules import MASK_KEY, ColumnRules, Mask, is_hash
from rowferry.model.control import ControlRow, cell
from rowferry.model.errors import RowferryError, TableError
from rowferry.model.names import TableName
from rowferry.model.plan import LoadPlan, Window
from rowferry.model.schema import BATCH_ID, DELETED, SchemaRequest
from rowferry.model.settings import TableFilter
from rowferry.model.spec import AuditLevel, OnDelete, OnDrift, TableMapping, TableSpec
from rowferry.model.state import TableState
from rowferry.model.types import TEXT, ColumnType, Kind
from rowferry.planning.comparison import is_alike
from rowferry.planning.guards import require_apart, require_visible
from rowferry.planning.mappings import is_active, matches, may_be_chosen
from rowferry.planning.plan import plan_load
from rowferry.registry import source_options
from rowferry.sql.dialect import Dialect
from rowferry.sync.planner import chosen_specs, comparison_plan
from rowferry.sync.sources import Sources

_Chosen = tuple[list[TableSpec], list[tuple[TableMapping, RowferryError]]]


class ChangeTables:
    """Adds these tables to those of the control table. `states` has each one's state as if `run` had left it.

    A source that only the environment or the project names is for the control rows, if there are any.
    """

    def __init__(self, session: Session, sources: Sources) -> None:
        self._session, self._sources, self.stored = session, sources, session.read_states()
        self._source_name = session.settings.only_source or ""
        is_wanted = session.settings.source_is_argument or not session.has_control
        self._signatures = {
            TableName.parse(name): signature
            for name, state in self.stored.newest.items()
            if is_wanted and (signature := TableSignature.of(state))
        }
        plain = {str(table): _as_plain(self.stored.newest[str(table)]) for table in self._signatures}
        self.states = States({**self.stored.newest, **plain}, self.stored.stale)

    def chosen_specs(self, rows: Sequence[ControlRow], table_filter: TableFilter) -> _Chosen:
        """Gives the chosen tables of both kinds, and those that cannot be compared."""
        session, patterns = self._session, table_filter.patterns
        catalog = session.read_catalog(self._signatures)
        chosen = {
            table: signature
            for table, signature in sorted(self._signatures.items())
            if catalog.find(table) and table_filter.group is None and matches(patterns, table, signature.source)
        }
        names = [name for table, signature in chosen.items() for name in (table, signature.source)]
        others = tuple(pattern for pattern in patterns if not matches([pattern], *names) or self._names(pattern, rows))
        specs: list[TableSpec] = []
        problems: list[tuple[TableMapping, RowferryError]] = []
        if not chosen or ((others or not patterns) and self._reads_any(rows)):
            specs, problems = chosen_specs(session, self._sources, rows, replace(table_filter, patterns=others))
        elif others:
            chosen_specs(session, self._sources, (), replace(table_filter, patterns=others))  # It refuses them.
        for table, signature in chosen.items():
            label = str(catalog.shorten(table))
            if signature.transformation is Transformation.CHANGE_LOG:
                session.notices.append(f"{label} is a change log, so it is not compared with its source.")
                continue
            row = ControlRow(load_type=signature.transformation.load_type)
            mapping = TableMapping(self._source_name, signature.source, table, label, (row,))
            try:
                specs.append(self._spec(mapping, signature))
            except TableError as error:
                problems.append((mapping, error))
        return specs, problems

    def _names(self, pattern: str, rows: Sequence[ControlRow]) -> bool:
        only = TableFilter((pattern,))
        return any(is_active(row) and may_be_chosen(row, self._session.settings, only) for row in rows)

    def _reads_any(self, rows: Sequence[ControlRow]) -> bool:
        """Tells whether any control row reads the source that was given."""
        urls = self._session.settings.sources
        return any(urls.get(cell(row.source_name).casefold()) == urls.get(self._source_name) for row in rows)

    def _spec(self, mapping: TableMapping, signature: TableSignature) -> TableSpec:
        source, state = self._sources.get(self._source_name), self.stored.newest[str(mapping.target)]
        table = find_table(source.catalog, signature.source)
        if table is None:
            raise TableError(
                f'the source has no table "{signature.source}" that this login can see.',
                "Give the database that its files come from as --source, or choose other tables with --table.",
            )
        rules = ColumnRules(
            excluded=frozenset(state.stream.get("excluded", ())),
            included=frozenset(state.stream.get("included", ())) or None,
            renames=state.renames,
            masks={name: Mask.HASH if is_hash(mask) else Mask.NULL for name, mask in state.masks.items()},
            mask_key=self._session.settings.mask_key,
        )
        # The events hold no engine's own spelling of a type, even where source and target are of one engine.
        columns = (replace(column, type=replace(column.type, native="")) for column in table.columns)
        spec = TableSpec(
            mapping=replace(mapping, source=table.name, table=table),
            source=source.url,
            table=table,
            mode=Upsert.rules,
            columns=tuple(column for column in columns if rules.keeps(column.name)),
            rules=rules,
            key=signature.key,
            cursors=(),
            row_filter="",
            on_drift=OnDrift.UPDATE,
            audit_level=AuditLevel.COUNT,
            on_delete=OnDelete.FLAG if signature.transformation is Transformation.SOFT_DELETES else OnDelete.DELETE,
            is_from_changes=True,
        )
        require_apart(spec, source.catalog, self._session.catalog.identity)
        require_visible(spec, source_options(source.url))
        return spec

    def comparison_plan(self, spec: TableSpec) -> LoadPlan:
        """Gives the plan of either kind of table. Here it has only the columns that both sides hold in a like form."""
        session = self._session
        if not spec.is_from_changes:
            return comparison_plan(spec, session, self._sources, self.states)
        source, state = self._sources.get(self._source_name), self.states.newest[str(spec.mapping.target)]
        existing = session.catalog.find(spec.mapping.target)
        assert existing
        held = {column.source: column.type for column in state.schema.columns if column.active}
        reader = source.connection.dialect
        spec.rules.require_key()
        if spec.rules.mask_ids != self.stored.newest[str(existing.name)].masks:
            raise TableError(f"{MASK_KEY} is not the key that its masks were made with.", "Set it to that key.")
        # The events space JSON in their own way, which gives it another hash.
        plain = (c for c in spec.columns if not (c.type.kind is Kind.JSON and spec.rules.staged_type(c) == TEXT))
        staged = (replace(column, type=spec.rules.staged_type(column)) for column in plain)
        shared = {c.name: c for c in staged if c.name in held and _is_comparable(c, held[c.name], reader)}
        # With the source's types in the record, nothing counts as drift.
        record = (replace(c, type=shared[c.source].type) if c.source in shared else c for c in state.schema.columns)
        state = replace(state, schema=replace(state.schema, columns=tuple(record)))
        request = SchemaRequest(
            table=existing.name,
            columns=tuple(shared.values()),
            existing=existing,
            recorded=state.schema,
            is_empty=False,
            metadata_columns={BATCH_ID: TEXT},
            optional_metadata_columns=_present(state, existing),
            key=spec.key,
        )
        return plan_load(spec, Window("it is compared", None, {}), request, state, source.horizon, session.dialect)


def has_change_tables(session: Session) -> bool:
    return any(map(TableSignature.of, session.read_states().newest.values()))


def _as_plain(state: TableState) -> TableState:
    """Leaves out what only `changes` reads, and lists a deleted flag of Matillion's under our own role."""
    roles = dict(state.schema.metadata_columns)
    if flag := roles.pop(Meta.DELETED.role(matillion=True), None):
        roles[DELETED] = flag
    return TableState(state.sequence, replace(state.schema, metadata_columns=roles))


def _present(state: TableState, existing: Table) -> dict[str, ColumnType]:
    found = {role: existing.column(name) for role, name in state.schema.metadata_columns.items()}
    return {role: column.type for role, column in found.items() if column}


def _is_comparable(column: Column, held: ColumnType, reader: Dialect) -> bool:
    """Events give bits as a text of digits, and some types that are read as text as JSON."""
    kind = column.type.kind
    is_respelled = held.kind is Kind.JSON if kind is Kind.TEXT else reader.logged_type(column).startswith("bits")
    return column.supported and is_alike(kind, held.kind) and not is_respelled
