"""Checks of a table against the settings and the source's catalogue, made before it is planned."""

from collections.abc import Collection, Iterator, Set
from itertools import chain

from rowferry.change_files import spelling
from rowferry.change_files.backlog import PendingTable
from rowferry.change_files.destinations import given_key
from rowferry.change_files.events import column_rules
from rowferry.change_files.guards import doubts_of_key, doubts_of_rescaling, forcing, overruled
from rowferry.change_files.source_tables import SourceCatalog, SourceTable, require_decoded, rescaled
from rowferry.config.changes import ChangeOptions, Transformation
from rowferry.model.errors import TableError, did_you_mean, would_expose
from rowferry.model.names import TableName, missing_names
from rowferry.model.spec import OnDrift


class SettingChecks:
    """The checks of one run. Its files hold the `arriving` tables, and earlier ones held those that are `loaded`.

    Earlier loads have `masked` columns of these names.
    """

    def __init__(
        self,
        options: ChangeOptions,
        catalog: SourceCatalog | None,
        arriving: Set[TableName],
        loaded: Set[TableName],
        masked: Set[str],
    ) -> None:
        sources = arriving | loaded
        spelling.require_forced(options, sources)
        self._options, self._catalog, self._sources = options, catalog, sources
        self._listed = [catalog.name_in_files(table.name) for table in catalog.catalog.tables] if catalog else []
        self._unused = spelling.unused_rules(options, [*sources, *self._listed])
        self._masked = masked | {name for rule in options.mask_columns for name in rule.columns}
        self._has_masked = bool(masked) or any(
            rule.covers(source) for rule in options.mask_columns for source in loaded
        )

    def check(self, pending: PendingTable) -> None:
        """Raises the reasons not to load a table. Those that --force overrules become its notes."""
        source, columns = pending.destination.source, _columns(pending)
        doubts = chain(
            self._doubts_of_names(pending, columns),
            self._doubts_of_source(pending),
            self._doubts_of_columns(pending, columns),
            self._doubts_of_masks(pending),
            _doubts_of_key(pending),
            self._doubts_of_types(pending),
        )
        pending.notes += overruled(doubts, is_forced=self._options.forces(source))
        if pending.files and not pending.destination.signature:
            self._require_key(pending)

    def notices(self) -> Iterator[str]:
        for setting, rules in self._unused.items() if self._sources else ():
            for table in dict.fromkeys(rule.table for rule in rules):
                yield f'{setting} names "{table}", which is none of the tables in these files.'

    def _doubts_of_names(self, pending: PendingTable, columns: Collection[str]) -> Iterator[TableError]:
        """Objects to a rule for an unknown table that may mean this one, unless an earlier load settled that."""
        source, settled = pending.destination.source, pending.destination.remembered.get("other_tables", ())
        unused = {
            setting: [rule for rule in rules if str(rule.table) not in settled]
            for setting, rules in self._unused.items()
        }
        doubts = [
            *spelling.doubts_of_table(self._options, unused, source),
            *spelling.doubts_of_leaks(unused, column_rules(source, self._options), columns, source),
        ]
        # --force settles the names that it overrules. One that does no harm now may yet, with a new column.
        unknown = {str(rule.table) for rules in unused.values() for rule in rules}
        unsettled = unknown - {str(rule.table) for rule, _ in doubts}
        pending.other_tables = spelling.other_tables(self._options, source) - unsettled
        yield from (error for _, error in doubts)

    def _require_key(self, pending: PendingTable) -> None:
        """Lets a new table become a change log only where someone says that it has no key."""
        destination, rules = pending.destination, pending.lead.rules
        is_asked_for = self._options.transformation_type is Transformation.CHANGE_LOG
        is_stated = given_key(self._options, destination.source) == () or pending.lead.states_no_key
        if not ((rules and rules.key) or is_asked_for or is_stated or destination.described):
            name = TableName(destination.source.name)
            raise TableError(
                "the files do not state its key.",
                f"Give --primary-key {name}=COLUMN, or --source URL to read it from the source. "
                f"If it has none, give --primary-key {name}= or set transformation_type to change-log.",
            )

    def _doubts_of_source(self, pending: PendingTable) -> Iterator[TableError]:
        """Objects to a new table that --source lacks. An old one may have been dropped since."""
        destination, source = pending.destination, pending.destination.source
        if self._catalog and pending.files and not destination.signature and not destination.described:
            near = did_you_mean(str(source), map(str, self._listed))
            yield TableError(
                f'the source has no table "{source}" that this login can see.{near}',
                f"Give the database that the files come from as --source. If the table is gone, {forcing(source)}.",
            )

    def _doubts_of_columns(self, pending: PendingTable, real: set[str]) -> Iterator[TableError]:
        destination, shapes = pending.destination, pending.shapes
        described, remembered = destination.described, destination.remembered
        named = spelling.named_columns(self._options, destination.source)
        if not real:
            return
        strict: Collection[str] = ()
        if any(shape.is_whole for shape in shapes) or (described and described.is_current):
            strict = named
        elif "named" in remembered or not destination.signature:
            # Any column that is not excluded gets loaded. An older state does not list the exclusions that were met.
            strict = spelling.WITHHOLDING
        everything = set().union(*named.values())
        pending.named = everything if pending.is_forced else everything & real
        yield from spelling.doubts_of_columns(named, real, strict, destination.source)

    def _doubts_of_masks(self, pending: PendingTable) -> Iterator[TableError]:
        """Objects to a column with a name that another table masks, if it is new or its table came after that one."""
        source, recorded = pending.destination.source, pending.destination.recorded
        if not (self._options.schema_drift_action is OnDrift.UPDATE if recorded else self._has_masked):
            return
        known = [column.source for column in recorded.columns] if recorded else []
        typed = (name for shape in pending.shapes for name, type_ in shape.types.items() if type_)
        if names := column_rules(source, self._options).exposed(missing_names(typed, known), self._masked):
            yield TableError(
                would_expose(names),
                f"Add each to mask_columns or exclude_columns. If the values may be seen, {forcing(source)}.",
            )

    def _doubts_of_types(self, pending: PendingTable) -> Iterator[TableError]:
        destination, described = pending.destination, pending.destination.described
        if not (described and destination.recorded):
            return
        earlier = SourceTable.of(destination.state)
        declared = spelling.named_columns(self._options, destination.source)["column_types"]
        untyped = {name for shape in pending.shapes for name in shape.untyped}
        guessed = destination.guessed(has_no_schema=bool(untyped)) - declared
        require_decoded(described, destination.recorded, guessed.difference(earlier.types if earlier else ()))
        if earlier:
            yield from doubts_of_rescaling(rescaled(described, earlier, sorted(untyped)), destination.source)


def _columns(pending: PendingTable) -> set[str]:
    """Names the columns that a table is known to have, or to have had."""
    destination, described = pending.destination, pending.destination.described
    columns = {name for shape in pending.shapes for name in (*shape.types, *shape.left_out)}
    columns.update(destination.remembered.get("named", ()), described.types if described else ())
    if destination.recorded:
        columns.update(column.source for column in destination.recorded.columns)
    return columns


def _doubts_of_key(pending: PendingTable) -> Iterator[TableError]:
    if described := pending.destination.described:
        unlogged = described.unlogged.intersection(_merge_key(pending))
        yield from doubts_of_key(unlogged, pending.destination.source, is_certain=True)


def _merge_key(pending: PendingTable) -> Collection[str]:
    """Gives the key that a table was built with, or else the one that its files will be merged by."""
    built = pending.destination.signature
    if built and built.transformation is not Transformation.CHANGE_LOG:
        return built.key
    rules = pending.lead.rules if pending.files else None
    return rules.key if rules and rules.needs_key else ()
