"""The scenarios. Each strikes a running command, waits for it to end, and says whether it hit."""

import resource
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import psycopg

from tests.support.engines.pooler import pooler

DONE, FAILED, UNREACHABLE, LOCKED = 0, 1, 2, 3
# The writers' own transactions can keep DDL waiting for four seconds.
_DDL_SECONDS = 15


def kill(trial, command):
    command.process.kill()
    return command.wait() == -signal.SIGKILL


def _cut(end, wanted, trial, command):
    relay = getattr(trial, end).relay
    relay.arm(wanted)
    command.wait()
    return relay.disarm()


def _reading(requests, is_reply):
    return is_reply and b"TO STDOUT" in requests[1]


def _writing(requests, is_reply):
    return not is_reply and b"FROM STDIN" in requests[0]


def _committing(in_reply, requests, is_reply):
    return is_reply == in_reply and b"COMMIT\0" in requests[1] and b"INSERT INTO" in b"".join(requests)


def cut_all(trial, command):
    relays = [relay for end in (trial.work, trial.target) if (relay := getattr(end, "relay", None))]
    connections = sum(relay.cut_all() for relay in relays)
    command.wait()
    return connections > 0


def _restart(mode, trial, command):
    was_connected = bool(trial.target.relay.clients)
    trial.target.server.restart(mode)
    command.wait()
    return was_connected


def full_disk(trial, command):
    """A run that ends well had room enough, and counts as a miss."""
    spare = trial.chance.choice((0, 0, 16, 128)) << 10
    if trial.disk.is_small:
        trial.disk.fill(spare)
    else:
        resource.prlimit(command.process.pid, resource.RLIMIT_FSIZE, (spare, spare))
    command.wait()
    trial.disk.free()
    return command.status != DONE


def twins(trial, command):
    """The first is held still until the second has begun, or ended. It could otherwise end while Python starts."""
    command.process.send_signal(signal.SIGSTOP)
    second = trial.start()
    second.reaches(trial.chance.choice((1, 1_000_000, 1_000_000)))
    have_met = command.process.poll() is None
    command.process.send_signal(signal.SIGCONT)
    second.wait()
    return have_met


def lost_lock(trial, command):
    """The run does not notice that its lock is gone, and a second takes it and catches up."""
    held = (
        "FROM pg_locks JOIN pg_stat_activity USING (pid)"
        " WHERE locktype = 'advisory' AND state = 'idle' AND datname = current_database()"
    )
    while not trial.target.query(f"SELECT 1 {held}"):
        if command.process.poll() is not None:
            return False
    command.process.send_signal(signal.SIGSTOP)
    holders = trial.target.query(f"SELECT pg_terminate_backend(pid) {held}")
    second = trial.start()
    second.reaches(1)
    second.reaches(len(command.statements), seconds=3)  # It may be waiting for a table that the first holds.
    command.process.send_signal(signal.SIGCONT)
    second.wait()
    return bool(holders)


def _migrate(trial, connection, ddl):
    try:
        connection.execute(f"SET lock_timeout = '{_DDL_SECONDS}s'; {ddl}")
    except psycopg.errors.LockNotAvailable:
        trial.note("DDL", [f"the application waited {_DDL_SECONDS} seconds for: {ddl}"])


def locked_table(trial, command):
    """A migration empties a table, and holds it for a while before it puts the rows back."""
    with psycopg.connect(trial.work.url) as migration:
        _migrate(trial, migration, "LOCK replaced; CREATE TEMP TABLE kept AS TABLE replaced; TRUNCATE replaced")
        have_met = command.process.poll() is None
        time.sleep(trial.chance.choice((0.3, 1, 7)))  # The last outlasts a first try.
        migration.execute("INSERT INTO replaced TABLE kept")
    command.wait()
    return have_met


def ddl_in_read(trial, command):
    """The biggest table is rewritten while the run holds its lock."""
    held = "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE relation = 'big'::regclass AND "
    with psycopg.connect(trial.work.url, autocommit=True) as migration:
        while not migration.execute(held + "application_name = 'rowferry'").fetchone():
            if command.process.poll() is not None:
                return False
        _migrate(trial, migration, "ALTER TABLE big ALTER note TYPE text USING note || ''")
    command.wait()
    return True


def pooled(trial, command):
    """Runs go through a pooler, and the first is killed. The application's sessions must be as they were."""
    command.wait()
    with pooler(trial.work.url) as url, ExitStack() as stack:
        killed = trial.start("--source", url)
        killed.reaches(trial.chance.randrange(1, trial.length))
        kill(trial, killed)
        status = trial.start("--source", url).wait()
        for session in [stack.enter_context(psycopg.connect(url, prepare_threshold=None)) for _ in range(8)]:
            left = session.execute(
                "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
            )
            trial.note("pooler", [f"the setting {name} stayed in the pool" for (name,) in left])
    return status == DONE


@dataclass(frozen=True)
class Scenario:
    """`statuses` are those that a run may end with. `needs` is "source", "server", "either" or nothing.

    A fault that lies in wait for its statement is set no later than the share `latest` of the way through the run.
    """

    strike: Callable
    statuses: tuple
    needs: str = ""
    latest: float = 1

    def fits(self, verb, scheme, disk):
        if self.strike is full_disk and not disk.is_small:
            return scheme == "duckdb" and hasattr(resource, "prlimit")
        has = {"source": verb == "run", "server": scheme == "postgresql"}
        return has.get(self.needs, any(has.values()) if self.needs else True)


_ANY = (DONE, FAILED, UNREACHABLE, LOCKED)
SCENARIOS = {
    "kill": Scenario(kill, (DONE, LOCKED, -signal.SIGKILL)),
    "cut-read": Scenario(partial(_cut, "work", _reading), (DONE,), "source", 0.6),
    "cut-write": Scenario(partial(_cut, "target", _writing), (DONE,), "server", 0.6),
    "cut-commit": Scenario(partial(_cut, "target", partial(_committing, False)), (DONE,), "server", 0.6),
    "cut-reply": Scenario(partial(_cut, "target", partial(_committing, True)), (DONE,), "server", 0.6),
    "cut-all": Scenario(cut_all, _ANY, "either"),
    "restart": Scenario(partial(_restart, "fast"), _ANY, "server"),
    "crash": Scenario(partial(_restart, "immediate"), _ANY, "server"),
    "full-disk": Scenario(full_disk, (DONE, FAILED, UNREACHABLE), latest=0.7),
    "twins": Scenario(twins, (DONE, LOCKED)),
    "lost-lock": Scenario(lost_lock, _ANY, "server", 0.6),
    "locked-table": Scenario(locked_table, (DONE,), "source", 0.2),
    "ddl-in-read": Scenario(ddl_in_read, (DONE,), "source", 0.2),
    "pooler": Scenario(pooled, (DONE, LOCKED, -signal.SIGKILL), "source", 0.1),
}
