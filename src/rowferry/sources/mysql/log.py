"""Reads the keys that were written from the row binlog. It sets nothing up, and the server keeps nothing for it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from rowferry.model.catalog import Table
from rowferry.model.errors import DatabaseError
from rowferry.model.log import LogChanges, LogCheck, LogPosition, LogReading, LogRequest
from rowferry.model.reading import Finding, SourceOptions
from rowferry.model.url import Url
from rowferry.sources.mysql.connection import MysqlConnection, error_code
from rowferry.sources.mysql.log_events import LOST, Reader, Scan, stamp_of
from rowferry.sources.mysql.log_server import Extent, LogServer, Obstacle, Point
from rowferry.sources.mysql.log_tables import LoggedTable, logged_table

_DENIED = (1045, 1227)
_CANNOT_SEND = 1236
# The log has the writes of every database, so a longer stretch is passed over.
_LONGEST_BYTES = 512 << 20
_HIGHEST_OFFSET = 2**32 - 1 - _LONGEST_BYTES  # a request and an event have four bytes for it
_FIRST_OFFSET = 4
_COMMIT_SECONDS = 2  # by which InnoDB's time for a write may follow the log's


class Place(NamedTuple):
    """A `point` in the file with that `stamp`. InnoDB had then last written to the table in the second `updated`."""

    point: Point
    stamp: int
    updated: int

    def __str__(self) -> str:
        return " ".join(map(str, (*self.point, self.stamp, self.updated)))

    @classmethod
    def of(cls, position: LogPosition) -> "Place":
        file, offset, stamp, updated = map(int, position.place.split())
        return cls(Point(file, offset), stamp, updated)


def read_log(
    connection: MysqlConnection, url: Url, options: SourceOptions, owner: str, requests: Sequence[LogRequest]
) -> LogReading:
    reading = _try_reading(connection, url, options, owner, requests)
    if isinstance(reading, LogReading):
        return reading
    notice = f"The log is not read, since {reading.cause} {reading.remedy}"
    return LogReading([None] * len(requests), [notice] if options.capture == "log" else [])


def check_log(
    connection: MysqlConnection, url: Url, options: SourceOptions, owner: str, tables: Sequence[Table]
) -> LogCheck:
    """What is missing is a warning only with capture=log. Elsewhere it is a suggestion."""
    # With no last positions, nothing of the log itself is read.
    reading = _try_reading(connection, url, options, owner, [LogRequest(table, None, None) for table in tables])
    if isinstance(reading, LogReading):
        return LogCheck(served={table.name for table, found in zip(tables, reading.changes, strict=True) if found})
    detail = f"is not read, since {reading.cause}"
    if options.capture == "log":
        return LogCheck([Finding("binlog", detail, reading.remedy)])
    return LogCheck([Finding("binlog", f"{detail} {reading.remedy}")])


def _try_reading(
    connection: MysqlConnection, url: Url, options: SourceOptions, owner: str, requests: Sequence[LogRequest]
) -> LogReading | Obstacle:
    if options.capture == "off" or not requests:
        return LogReading([None] * len(requests))
    if options.max_connections == 1:
        return Obstacle("that takes a second connection.", "Raise max_connections.")
    server = LogServer(connection)
    try:
        return server.obstacle() or _Binlog(connection, url, server, owner).read(requests)
    except DatabaseError as error:
        if error_code(error) not in _DENIED:
            raise
        grant = f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {connection.account()};"
        return Obstacle("the login may not read it.", grant)


class _Binlog:
    def __init__(self, connection: MysqlConnection, url: Url, server: LogServer, owner: str) -> None:
        self._connection, self._url, self._server, self._owner = connection, url, server, owner

    def read(self, requests: Sequence[LogRequest]) -> LogReading:
        if not self._server.is_mariadb:
            self._connection.query("SET SESSION information_schema_stats_expiry = 0")  # or UPDATE_TIME is a day old
        try:
            # Before the log's end is taken, so that the log has every write that these tell of.
            found = [
                logged_table(self._connection, request.table, is_mariadb=self._server.is_mariadb)
                for request in requests
            ]
        finally:
            if not self._server.is_mariadb:
                self._connection.query("SET SESSION information_schema_stats_expiry = DEFAULT")
        tables = {number: table for number, table in enumerate(found) if table}
        if not tables:
            return LogReading([None] * len(requests))
        extent = self._server.extent()
        gaps = {number: self._gap(table, requests[number].last, extent) for number, table in tables.items()}
        lasts = {number: Place.of(last) for number in tables if not gaps[number] and (last := requests[number].last)}
        readers = {number: Reader(tables[number], last.point, last.stamp) for number, last in lasts.items()}
        stamps = self._scan(list(readers.values()), extent) if readers else {}
        stamp = self._stamp(extent, stamps)
        changes: list[LogChanges | None] = [None] * len(requests)
        for number, table in tables.items():
            reader = readers.get(number)
            gap = (reader.gap or _unlogged_write(reader, lasts[number])) if reader else gaps[number]
            if extent.visible and stamp is not None:
                place = Place(extent.visible, stamp, table.updated)
            elif not gap:
                place = lasts[number]  # The same keys are read again next time.
            else:
                continue
            position = LogPosition(self._owner, str(place), self._identity(table), shows_all=False)
            changes[number] = (
                LogChanges(position, reader.keys, reader.removed)
                if reader and not gap
                else LogChanges(position, gap=gap)
            )
        return LogReading(changes, backlog=max((extent.bytes_after(last.point) for last in lasts.values()), default=0))

    def _identity(self, table: LoggedTable) -> str:
        facts = (self._server.identity, str(table.name), table.definition, [part.column for part in table.key])
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def _gap(self, table: LoggedTable, last: LogPosition | None, extent: Extent) -> str:
        """Says why the log is not even read for a table."""
        if not last or last.identity != self._identity(table):
            return "the table was altered, or its server is another"
        point = Place.of(last).point
        if not extent.holds(point):
            return LOST
        if extent.bytes_after(point) > _LONGEST_BYTES or point.offset > _HIGHEST_OFFSET:
            return "the log has grown too long to be worth reading"
        return ""

    @contextmanager
    def _events(self, start: Point, extent: Extent) -> Iterator[Iterator[bytes]]:
        name, _ = extent.files[start.file]
        with closing(MysqlConnection(self._url)) as other, closing(other.dump(name, start.offset)) as events:
            yield events

    def _scan(self, readers: Sequence[Reader], extent: Extent) -> Mapping[int, int]:
        scan = Scan(readers, folds_names=self._server.folds_names)
        try:
            with self._events(scan.start, extent) as events:
                scan.read(events, extent.end)
        except DatabaseError as error:
            if error_code(error) != _CANNOT_SEND:
                raise
            for reader in readers:
                reader.give_up(LOST)
        return scan.stamps

    def _stamp(self, extent: Extent, known: Mapping[int, int]) -> int | None:
        """Gives the stamp of the file in which the next reading will start."""
        if not extent.visible or extent.visible.file not in extent.files:
            return None
        if extent.visible.file in known:
            return known[extent.visible.file]
        with self._events(Point(extent.visible.file, _FIRST_OFFSET), extent) as events:
            return stamp_of(events)


def _unlogged_write(reader: Reader, last: Place) -> str:
    """Notices a write under sql_log_bin = 0, unless a logged one came after it, or at about the same time."""
    updated = reader.table.updated
    is_unlogged = updated != last.updated and updated > reader.written + _COMMIT_SECONDS
    return "the server wrote to it later than the log shows" if is_unlogged else ""
