"""Runs statements on one connection with fixed settings, and translates the driver's errors."""

import ssl
import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND

from rowferry.drivers.watchdog import Watchdog, shut_down
from rowferry.model.errors import DatabaseError, TableError, TransientError, table_is_locked
from rowferry.model.secrets import without_values
from rowferry.model.url import Url
from rowferry.ports import log_statement
from rowferry.sources.mysql.dialect import MysqlDialect
from rowferry.sources.mysql.login import allows_clear_text, login_parameters, silence_limit
from rowferry.sources.mysql.values import split_rows

# These decide how a ROW_FILTER is parsed, and stay as the server has them. Others can change the values that are read.
_PARSING_MODES = frozenset({"ANSI_QUOTES", "HIGH_NOT_PRECEDENCE", "NO_BACKSLASH_ESCAPES", "PIPES_AS_CONCAT"})
_TRANSIENT_ERRORS = frozenset(
    {
        *(0, 2003, 2006, 2013, 2055),  # the connection is closed, refused or lost
        *(1053, 1152, 1158, 1159, 1160, 1161, 1317, 1927, 3169, 4031),  # the server ended it, or the statement
        *(1040, 1203, 1226),  # too many connections
        *(1213, 1412),  # a deadlock, the table was rebuilt after the snapshot began
    }
)
_LOCK_TIMEOUT = 1205
# A value is wrong, out of range, not in its character set or not valid JSON, and the message quotes it.
_QUOTING_ERRORS = frozenset({1292, 1300, 1366, 1367, 1411, 1525, 1690, 3140, 3141, 3854})
_TOO_LONG = 1301  # a warning: NULL stands in for a result that is longer than max_allowed_packet
_DAY = 86_400
_STOP_AT_THE_END = 1
_FULL_PACKET = 0xFFFFFF


class _Driver(pymysql.Connection):
    """Reaches into PyMySQL's connection, which has no call that hands over a result undecoded."""

    _rfile: Any
    _sock: Any
    _secure: bool  # whether it has TLS, or is a Unix socket

    def __init__(self, url: Url) -> None:
        super().__init__(**login_parameters(url), defer_connect=True)
        self._url, self._allows_clear_text = url, allows_clear_text(url)

    def write_packet(self, payload: bytes) -> None:
        """Refuses to send the password in clear text, which PyMySQL does for any server that asks."""
        driver: Any = self
        if not (self._secure or self._allows_clear_text) and driver.password and payload == driver.password + b"\0":
            raise DatabaseError(
                f"cannot connect to {self._url}: the server asks for the password in clear text, without TLS.",
                "Use TLS. If the network is safe, add ?enable_cleartext_plugin=yes to the URL.",
            )
        super().write_packet(payload)

    def log_in(self) -> None:
        """Connects. The driver's connect_timeout does not cover the login, so until then reads have it too."""
        driver: Any = self
        driver._read_timeout = driver._write_timeout = driver.connect_timeout
        self.connect()
        driver._read_timeout = driver._write_timeout = None

    def cut(self) -> None:
        if link := self._sock:
            shut_down(link.fileno())

    def begin_result(self, sql: str) -> int:
        """Send `sql`, read up to its first row, and return the number of fields."""
        driver: Any = self
        driver._execute_command(COMMAND.COM_QUERY, sql)
        count: int = driver._read_packet().read_length_encoded_integer()
        for _ in range(count + 1):  # a description of each field, then an end marker
            driver._read_packet()
        return count

    def begin_dump(self, file: str, offset: int) -> None:
        """Asks as mysqlbinlog does, with server id 0. Any other id would end the connection of a replica with it."""
        driver: Any = self
        request = struct.pack("<IHI", offset, _STOP_AT_THE_END, 0) + file.encode()
        driver._execute_command(COMMAND.COM_BINLOG_DUMP, request)

    def receive(self) -> bytes:
        data: bytes = self._rfile.read1(1 << 16)
        if not data:
            raise pymysql.OperationalError(2013, "Lost connection to MySQL server during query")
        return data


class MysqlConnection:
    """Holds a session in UTC. `zone` is the time zone that the server gives its other clients."""

    def __init__(self, url: Url) -> None:
        self._url = url
        self._driver = _connect(url)
        self._watchdog = Watchdog(url, silence_limit(url), self._answers, self._driver.cut)
        self.address = self._driver.unix_socket or f"{self._driver.host}:{self._driver.port}"
        self.abandoned = False
        try:
            self._id, self.zone, modes = self.query("SELECT CONNECTION_ID(), @@time_zone, @@sql_mode")[0]
            kept = ",".join(sorted(_PARSING_MODES.intersection(modes.split(","))))
            # A server-wide sql_select_limit would cut results short without a word. The timeouts let the target
            # take its time over a batch, and over a whole load while the snapshot waits.
            self.query(
                f"SET SESSION time_zone = '+00:00', sql_mode = {MysqlDialect().text(kept)}, sql_auto_is_null = 0, "
                f"sql_select_limit = {2**64 - 1}, net_write_timeout = {_DAY}, wait_timeout = {_DAY}"
            )
            self.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        except BaseException:
            self.close()
            raise

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with self._running(sql), self._driver.cursor() as cursor:
            cursor.execute(sql)
            rows, warnings = list(cursor.fetchall()), cursor.warning_count
        if warnings:
            self._refuse_lost_values()
        return rows

    def account(self) -> str:
        """Spells the login's account as GRANT takes it."""
        user, _, host = self.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
        return "@".join(map(MysqlDialect().text, (user, host)))

    def fields(self, sql: str) -> list[Any]:
        """Describes a result. A cursor's own description lacks the flags."""
        with self._running(sql), self._driver.cursor() as cursor:
            cursor.execute(sql)
            return list(cast(Any, cursor)._result.fields)

    def stream(self, sql: str) -> Generator[list[pa.Array], None, None]:
        """Yields batches of fields, each as the bytes that the server sent."""

        def receive() -> bytes:
            with self._watchdog.waiting():
                return self._driver.receive()

        with self._running(sql):
            count = self._driver.begin_result(sql)
        with _translated(self._url, sql):
            try:
                last = yield from split_rows(receive, count)
            except BaseException:
                # The only other way out of a result is to read all of it.
                self.abandoned = True
                self.close()
                raise
            if last[0] == 0xFF:
                pymysql.err.raise_mysql_exception(last)
        if int.from_bytes(last[1:3], "little"):
            self._refuse_lost_values()

    def dump(self, file: str, offset: int) -> Generator[bytes, None, None]:
        """Yields the binlog's events from there on, which uses the connection up. It ends early at one of 16 MB."""
        # A server sends checksums, and MariaDB its own events, only to a client that says it knows of them.
        self.query(
            "SET @master_binlog_checksum = @@global.binlog_checksum, "
            "@source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4"
        )
        with self._watchdog.waiting(), _translated(self._url, ""):
            self._driver.begin_dump(file, offset)
        data, start = bytearray(), 0
        with _translated(self._url, ""):
            while True:
                size = int.from_bytes(data[start : start + 3], "little")
                end = start + 4 + size
                if size == _FULL_PACKET:
                    return
                if end > len(data):
                    del data[:start]
                    start = 0
                    with self._watchdog.waiting():
                        data += self._driver.receive()
                elif data[start + 4] == 0xFF:
                    pymysql.err.raise_mysql_exception(bytes(data[start + 4 : end]))
                elif data[start + 4] == 0xFE:
                    return
                else:
                    yield bytes(data[start + 5 : end])
                    start = end

    def _refuse_lost_values(self) -> None:
        with self._running("SHOW WARNINGS"), self._driver.cursor() as cursor:
            cursor.execute("SHOW WARNINGS")
            warnings = cursor.fetchall()
        for _, code, message in warnings:
            if code == _TOO_LONG:
                raise TableError(
                    f"the server left a value out: {message}.",
                    "Raise max_allowed_packet on the server, or list the column in EXCLUDE_COLUMNS.",
                )

    @contextmanager
    def _running(self, sql: str) -> Iterator[None]:
        log_statement(sql)
        with self._watchdog.waiting(), _translated(self._url, sql):
            yield

    def _answers(self) -> bool:
        """A refusal is an answer too."""
        try:
            _connect(self._url).close()
        except DatabaseError as error:
            return "timed out" not in error.cause
        return True

    def cancel(self) -> None:
        with suppress(Exception), _connect(self._url) as other:
            sql = f"KILL QUERY {self._id:d}"
            log_statement(sql)
            other.cursor().execute(sql)

    def close(self) -> None:
        with suppress(Exception):
            self._driver.close()


def error_code(error: DatabaseError) -> int | None:
    """Returns the server's number for an error that a connection raised."""
    cause = error.__cause__
    return cause.args[0] if isinstance(cause, pymysql.Error) and cause.args else None


@contextmanager
def _translated(url: Url, sql: str, doing: str = "", remedy: str = "") -> Iterator[None]:
    try:
        yield
    except pymysql.Error as error:
        code, message = error.args if len(error.args) == 2 else (0, str(error))
        if code == _LOCK_TIMEOUT:
            raise table_is_locked(url) from error
        if code in _QUOTING_ERRORS:
            raise DatabaseError(f"{without_values(message, sql)} (MySQL error {code}).", remedy) from None
        kind = TransientError if code in _TRANSIENT_ERRORS else DatabaseError
        if isinstance(getattr(error, "original_exception", None), ssl.SSLCertVerificationError):
            kind = DatabaseError
        raise kind(
            doing + (f"{message} (MySQL error {code})." if code else "the connection was lost."), remedy
        ) from error
    except OSError as error:
        raise TransientError(f"{doing}the connection was lost ({error}).", remedy) from error


def _connect(url: Url) -> _Driver:
    with _translated(url, "", f"cannot connect to {url}: ", "Check the URL, and that the server is running."):
        driver = _Driver(url)
        driver.log_in()
        return driver
