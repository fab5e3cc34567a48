"""Implements the Source port on PostgreSQL, with shared snapshots and binary export."""

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC
from itertools import pairwise

from rowferry.drivers.postgresql.catalog import USER_SCHEMAS, CatalogReader
from rowferry.drivers.postgresql.connection import APPLICATION, PostgresConnection
from rowferry.model.catalog import Catalog, Column, Selection, Table
from rowferry.model.errors import DatabaseError, TransientError
from rowferry.model.log import LogCheck, LogPosition, LogReading, LogRequest
from rowferry.model.reading import Finding, Horizon, Moment, RowVersion, Snapshot, SourceOptions
from rowferry.model.reports import SlotStatus
from rowferry.model.url import Url
from rowferry.sources.postgresql.catalog import with_parts, with_policies
from rowferry.sources.postgresql.log import Slot
from rowferry.sources.postgresql.slots import check_slot, drop_slot, list_slots
from rowferry.sources.postgresql.versions import read_versions

# Without pg_read_all_stats the sessions of other roles show no state; a replica shows none of the primary's.
# A prepared transaction has left its session, and nothing says when it began.
# The wall clock is taken two hours on as well, since clocks that are about to go back will repeat their times.
_HORIZON = f"""
SELECT began, least(timezone({{zone}}, began), timezone({{zone}}, now() + interval '2 hours') - interval '2 hours'),
       known
FROM (SELECT least(min(xact_start), now()) AS began,
             NOT pg_is_in_recovery() AND COALESCE(bool_and(state IS NOT NULL OR usesysid IS NULL), true)
             AND NOT EXISTS (SELECT FROM pg_prepared_xacts WHERE database = current_database()) AS known
      FROM pg_stat_activity
      WHERE datname = current_database() AND application_name <> '{APPLICATION}'
        AND COALESCE(backend_type, '') NOT IN ('autovacuum worker', 'walsender')) a"""

# Any role can see who holds a writer's lock on the table or its partitions. A writer goes by all its ids, since it has
# a real one only once it has written, and loses its virtual one when it is prepared.
_WRITERS = """
ARRAY(WITH locks AS (SELECT * FROM pg_locks WHERE granted)
      SELECT COALESCE(transactionid::text, virtualxid) FROM locks
      WHERE locktype IN ('transactionid', 'virtualxid') AND mode = 'ExclusiveLock' AND virtualtransaction IN (
          SELECT virtualtransaction FROM locks
          WHERE mode = 'RowExclusiveLock'
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (relation = to_regclass({table})
                 OR relation IN (SELECT relid FROM pg_partition_tree(to_regclass({table}))))))"""

# The snapshot shows pg_class as it was, and these functions show it as it is. A new partition hides no row.
_READ_A_REPLACED_TABLE = """
SELECT EXISTS (
    SELECT FROM pg_locks l CROSS JOIN pg_identify_object('pg_class'::regclass, l.relation, 0) present
    LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND l.relation >= 16384
      AND present.type IN ('table', 'materialized view')
      AND CASE WHEN c.oid IS NULL THEN COALESCE(pg_partition_root(l.relation) = l.relation, true)
               ELSE c.relfilenode <> COALESCE(pg_relation_filenode(c.oid), 0) OR quote_ident(c.relname) <> present.name
          END)"""

_IS_AWAITED = """
SELECT EXISTS (SELECT FROM pg_locks own JOIN pg_locks other USING (locktype, database, relation)
               WHERE own.pid = pg_backend_pid() AND locktype = 'relation'
                 AND other.mode = 'AccessExclusiveLock' AND NOT other.granted)"""

_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

_ACCESS = """
SELECT n.nspname, c.relname, has_schema_privilege(n.oid, 'USAGE'), has_any_column_privilege(c.oid, 'SELECT')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"""

_COMMENTS = f"""
SELECT n.nspname, c.relname, a.attname, d.description
FROM pg_description d JOIN pg_class c ON c.oid = d.objoid AND d.classoid = 'pg_class'::regclass
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.objsubid WHERE {USER_SCHEMAS}"""

# A table with no replica identity cannot be updated or deleted from once it is published, so its log lacks nothing.
# A default is taken as it is stored, since pg_get_expr would wait for a locked table. It is no constant if it has a
# call (the formats 0 and 3; the others are casts), an operator, or another column.
_LOGGED_COLUMNS = f"""
WITH RECURSIVE parts (whole, part) AS (
    SELECT oid, oid FROM pg_class WHERE relkind IN ('r', 'p')
    UNION ALL SELECT whole, inhrelid FROM parts JOIN pg_inherits ON inhparent = part
              JOIN pg_class ON oid = inhrelid AND relispartition
), unlogged AS (
    SELECT DISTINCT whole, attname FROM parts JOIN pg_class p ON p.oid = part AND p.relkind = 'r'
    JOIN pg_index ON indrelid = part AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
    JOIN pg_attribute ON attrelid = part AND attnum <> ALL (indkey[0:indnkeyatts - 1])
)
SELECT n.nspname, c.relname, a.attname, whole IS NULL, adbin::text !~ ':funcformat [03]|SQLVALUEFUNCTION|OPEXPR|:varno'
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_attrdef ON adrelid = c.oid AND adnum = a.attnum
LEFT JOIN unlogged ON whole = c.oid AND unlogged.attname = a.attname
WHERE c.relkind IN ('r', 'p') AND {USER_SCHEMAS}"""

_PAGES = """
SELECT max(pg_relation_size(oid)) / current_setting('block_size')::int FROM pg_class
WHERE oid = to_regclass({table}) OR oid IN (SELECT relid FROM pg_partition_tree(to_regclass({table})))"""
_FIRST_SUPPORTED, _FIRST_WITH_PAGE_SCANS = 12_00_00, 14_00_00

_EXPORT_BYTES = 256 << 10


def _allowing(table: Table) -> str:
    """A table that is known to be filtered is read only once its guard has let it past."""
    return "SET LOCAL row_security = on;" if table.is_filtered else ""


class PostgresSource(PostgresConnection):
    only_reads = True

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        if self._connection.info.server_version < _FIRST_SUPPORTED:
            self.close()
            raise DatabaseError(f"{url} is older than PostgreSQL 12.", "Upgrade the server.")
        self._catalog, self._captures = CatalogReader(self.query), False

    def configure(self, options: SourceOptions) -> None:
        """With row_security off, the server refuses a query from which a policy would hide rows, in a view too."""
        self._captures = options.capture == "log"
        row_security = "on" if options.row_security else "off"
        self.set({"lock_timeout": str(round(options.lock_seconds * 1000)), "row_security": row_security})

    def catalog(self) -> Catalog:
        identity = self.identity
        with self.block(_BEGIN):
            return with_policies(with_parts(self._catalog.catalog(USER_SCHEMAS, identity), self), self)

    def columns(self, table: Table) -> Sequence[Column]:
        if table.query:
            return self._catalog.result_columns(self.describe(f"SELECT * FROM {self.dialect.relation(table)} LIMIT 0"))
        found = self._catalog.columns(f"c.oid = to_regclass({self.dialect.text(self.dialect.table(table.name))})")
        return [column for by_number in found.values() for column in by_number.values()]

    def comments(self) -> list[tuple[str, str, str | None, str]]:
        return self.query(_COMMENTS)

    def logged_columns(self) -> list[tuple[str, str, str, bool, bool | None]]:
        return self.query(_LOGGED_COLUMNS)

    def horizon(self) -> Horizon:
        instant, wall, known = self.query(_HORIZON.format(zone=self.dialect.text(self.own_time_zone)))[0]
        return Horizon(Moment(instant.astimezone(UTC), wall) if known else None)

    def now(self) -> Moment:
        instant, wall = self.query(f"SELECT now(), timezone({self.dialect.text(self.own_time_zone)}, now())")[0]
        return Moment(instant.astimezone(UTC), wall)

    @contextmanager
    def snapshot(self, table: Table) -> Iterator[Snapshot]:
        """Takes the lock before the snapshot: to an older snapshot, a table that was truncated or rewritten is empty.

        What cannot be locked so early, such as a table that a view's function reads, is checked at the end.
        """
        name, text = self.dialect.table(table.name), self.dialect.text
        writers, lock = _WRITERS.format(table=text(name)), f"LOCK TABLE {name} IN ACCESS SHARE MODE;"
        granted = f"has_table_privilege({text(name)}, 'SELECT')" if table.discoverable else "false"
        earlier, is_plain = self.query(f"SELECT {writers}, {granted}")[0]  # The lock needs a grant on the whole table.
        if table.query or not (is_plain or self._is_allowed(lock)):
            lock = ""
        # Locks have no snapshot, so writers are looked for just before it and just after.
        first = f"SELECT now(), timezone({text(self.own_time_zone)}, now()), {writers}"
        with self.block(f"{_BEGIN}; {_allowing(table)} {lock} {first}") as [(instant, wall, later)]:
            moment = Moment(instant.astimezone(UTC), wall)
            yield Snapshot(moment, consistent=True, writers=frozenset({*earlier, *later}))
            if not is_plain and self.query(_READ_A_REPLACED_TABLE)[0][0]:
                raise TransientError("a table behind it was truncated or replaced as its read began.", "Run again.")

    def _is_allowed(self, statement: str) -> bool:
        try:
            with self.block(f"{_BEGIN}; {statement}"):
                return True
        except TransientError:
            raise
        except DatabaseError:
            return False

    def row_versions(self, tables: Sequence[Table]) -> list[RowVersion | None]:
        return read_versions(self, tables)

    def read_log(self, owner: str, requests: Sequence[LogRequest], *, may_write: bool, is_whole: bool) -> LogReading:
        """A slot holds the server's log, so there is one only where the user asks for it."""
        slot = Slot(self, owner)
        if self._captures:
            return slot.read(requests, may_write=may_write, is_whole=is_whole)
        is_left = any(request.last for request in requests) and slot.exists()
        notice = (
            f"The slot {slot.name} holds the log, and is not read. Set capture=log, or run `rowferry capture drop`."
        )
        return LogReading([None] * len(requests), [notice] if is_left else [])

    def release_log(self, owner: str, needed: Collection[LogPosition], patience: int) -> None:
        Slot(self, owner).release(needed, patience)

    def check_log(self, owner: str, tables: Sequence[Table]) -> LogCheck:
        return check_slot(self, owner, tables) if self._captures else LogCheck()

    def slots(self) -> list[SlotStatus]:
        return list_slots(self)

    def drop_slot(self, owner: str) -> Iterator[str]:
        return drop_slot(self, owner)

    def share(self) -> str:
        return str(self.query("SELECT pg_export_snapshot()")[0][0])

    def join(self, table: Table, token: str) -> AbstractContextManager[object]:
        # The first reader has its locks, so this one can only be waiting behind DDL that waits for the first.
        snapshot = f"SET TRANSACTION SNAPSHOT {self.dialect.text(token)}; SET LOCAL lock_timeout = '200ms'"
        return self.block(f"{_BEGIN}; {_allowing(table)} {snapshot}")

    def is_awaited(self, table: Table) -> bool:
        return bool(self.query(_IS_AWAITED)[0][0])

    def ranges(self, table: Table, count: int) -> list[str]:
        """Splits by pages, which need no key and come in disk order. Before version 14 each would scan them all."""
        name = self.dialect.text(self.dialect.table(table.name))
        pages = int(self.query(_PAGES.format(table=name))[0][0] or 0)
        if self._connection.info.server_version < _FIRST_WITH_PAGE_SCANS or pages < count:
            return ["TRUE"]
        bounds = [f"'({pages * number // count},0)'" for number in range(1, count)]
        between = (f"ctid >= {low} AND ctid < {high}" for low, high in pairwise(bounds))
        return [f"ctid < {bounds[0]}", *between, f"ctid >= {bounds[-1]}"]

    def fingerprints(self, selections: Sequence[Selection]) -> list[str | None]:
        """Hashes each row's text. The quicker `hash_record_extended` gives 5 and -5 the same hash."""

        def part(number: int, selection: Selection) -> str:
            row = self.dialect.names(selection)
            return self.dialect.select_from(
                selection, f"{number}, count(*), sum(hashtextextended(ROW({row})::text, 0))"
            )

        rows = self.query(" UNION ALL ".join(part(*numbered) for numbered in enumerate(selections)))
        return [f"{count}:{total}" for _, count, total in sorted(rows)]

    def export(self, selection: Selection, constants: Mapping[Column, str]) -> Generator[tuple[bytes, int], None, None]:
        values = [
            *map(self.dialect.export_expression, selection.columns),
            *(f"CAST({value} AS {self.dialect.type_name(column.type)})" for column, value in constants.items()),
        ]
        statement = f"COPY ({self.dialect.select_from(selection, ', '.join(values))}) TO STDOUT (FORMAT binary)"
        # The last message is the format's trailer, not a row, so each chunk's last message is counted with the next.
        carried = 0
        with closing(self.copy_out(statement, _EXPORT_BYTES)) as chunks:
            for chunk, messages in chunks:
                yield bytes(chunk), messages - 1 + carried
                carried = 1

    def check(self, tables: Sequence[Table]) -> list[Finding]:
        dialect, findings = self.dialect, []
        login = "SELECT current_user, pg_has_role('pg_read_all_stats', 'USAGE'), current_setting('statement_timeout')"
        user, sees_all, time_limit = self.query(login)[0]
        role = dialect.quote(user)
        access = {(schema, name): rest for schema, name, *rest in self.query(_ACCESS)}
        for table in tables:
            may_use, may_read = access[table.name.schema, table.name.name]
            subject, name = str(table.name), dialect.table(table.name)
            if not may_use:
                grant = f"GRANT USAGE ON SCHEMA {dialect.quote(table.name.schema)} TO {role};"
                findings.append(Finding(f"schema {table.name.schema}", "cannot be used", grant, blocking=True))
            if not may_read:
                findings.append(Finding(subject, "cannot be read", f"GRANT SELECT ON {name} TO {role};", blocking=True))
        if time_limit != "0":
            remedy = f"ALTER ROLE {role} SET statement_timeout = 0;"
            findings.append(Finding("statement_timeout", f"a read fails when it passes {time_limit}", remedy))
        if not sees_all:
            detail = "cannot see when other roles' transactions began, so a slow one relies on LOOKBACK"
            findings.append(Finding(f"role {user}", detail, f"GRANT pg_read_all_stats TO {role};"))
        return list(dict.fromkeys(findings))
