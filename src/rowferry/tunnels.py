"""SSH tunnels, through OpenSSH's own client, so that users' keys, agents and ~/.ssh/config work as they do elsewhere.

Each connection to the tunnel's port gets an `ssh -W` of its own. That ends with the connection or with this process,
however it ends, and a bastion that has restarted needs no care. Any user of the machine can connect to that port, so
only this process's connections are served.
"""

import ctypes
import os
import re
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryFile
from typing import IO

from rowferry.model.errors import ConfigError, DatabaseError, TransientError

SSH, SSH_KEY, SSH_KNOWN_HOSTS = "ssh", "ssh_key", "ssh_known_hosts"
SSH_FILES = frozenset({SSH_KEY, SSH_KNOWN_HOSTS})
LOOPBACK = "127.0.0.1"
_HOST = r"\w[\w.-]*"
_BASTION = re.compile(rf"(?:(\w[\w.@-]*)@)?({_HOST})(?::(\d{{1,5}}))?", re.ASCII)
_OPTIONS = ("BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=10", "ServerAliveInterval=30")
_SSH_FAILED = 255
_CHUNK_BYTES = 256 << 10
_ADDRESS_BYTES = 8  # the family, port and address of a sockaddr_in


@dataclass(frozen=True)
class Route:
    """The way to a database's `host` and `port`, which are as the `bastion` sees them."""

    bastion: str
    host: str
    port: int
    key: str = ""
    known_hosts: str = ""

    def command(self) -> list[str]:
        program, bastion = shutil.which("ssh"), _BASTION.fullmatch(self.bastion)
        if not bastion:
            raise ConfigError("ssh is not of the form user@host or user@host:port.", "Correct it.")
        if not re.fullmatch(rf"{_HOST}|[\da-fA-F:]+", self.host, re.ASCII):
            raise ConfigError("a URL with ssh needs a plain host name or address.", "Write it as the bastion sees it.")
        if not program:
            raise ConfigError("ssh is set, but the program ssh is not on the PATH.", "Install OpenSSH's client.")
        user, host, port = bastion.groups()
        files = {"IdentityFile": self.key, "UserKnownHostsFile": self.known_hosts}
        options = [*_OPTIONS, *(f"{name}={_quoted(path)}" for name, path in files.items() if path)]
        options += ["IdentitiesOnly=yes"] if self.key else []
        login = [*(["-l", user] if user else []), *(["-p", port] if port else [])]
        return [program, *(f"-o{option}" for option in options), *login, "-W", f"[{self.host}]:{self.port}", "--", host]


def _quoted(path: str) -> str:
    """Keeps ssh from reading anything in a path as a separator, a token or a variable."""
    if re.search(r'["\n]|\$\{', path):
        raise ConfigError("the path of ssh_key or ssh_known_hosts has a quote, a line break or ${.", "Move that file.")
    return '"' + path.replace("\\", "\\\\").replace("%", "%%") + '"'


class Tunnel:
    """A `port` on loopback that leads along a route. `complaint` is what ssh said when it last failed."""

    def __init__(self, route: Route) -> None:
        self._route, self._command, self.complaint = route, route.command(), ""
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="rowferry-tunnel", daemon=True).start()

    def failure(self) -> DatabaseError | None:
        """Gives the reason why a connection did not get through, if that lay with ssh."""
        cause = f"the SSH tunnel through {self._route.bastion} failed: {self.complaint}"
        if "Host key verification failed" in self.complaint:
            return DatabaseError(cause, "Compare the bastion's host key with its owner's, and add it to known_hosts.")
        if "Permission denied" in self.complaint:
            return DatabaseError(cause, "Set ssh_key, or add the key to ssh-agent. No password can be typed.")
        remedy = "Check the bastion, and that it can reach the database's host and port."
        return TransientError(cause, remedy) if self.complaint else None

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:  # The client gave up, or the process is short of handles.
                time.sleep(0.1)
                continue
            threading.Thread(target=self._serve, args=(client,), name="rowferry-tunnel", daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client:
            try:
                if _is_from_this_process(client):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._carry(client)
            except OSError as error:
                self.complaint = str(error)

    def _carry(self, client: socket.socket) -> None:
        # In a session of its own, ssh outlives a Ctrl-C for as long as rowferry needs to clean up.
        with (
            TemporaryFile() as errors,
            subprocess.Popen(
                self._command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
            ) as ssh,
        ):
            assert ssh.stdin
            assert ssh.stdout
            sender = threading.Thread(target=_send, args=(client, ssh.stdin), name="rowferry-tunnel", daemon=True)
            sender.start()
            try:
                while data := ssh.stdout.read(_CHUNK_BYTES):
                    client.sendall(data)
            except OSError:
                ssh.terminate()
            has_failed = ssh.wait() == _SSH_FAILED
            errors.seek(0)
            last_lines = errors.read().decode(errors="replace").splitlines()[-2:]
            self.complaint = " ".join(last_lines) if has_failed else ""
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            sender.join()


def _send(client: socket.socket, pipe: IO[bytes]) -> None:
    with suppress(OSError), pipe:
        while data := memoryview(client.recv(_CHUNK_BYTES)):
            while data:
                data = data[pipe.write(data) :]


def _is_from_this_process(client: socket.socket) -> bool:
    """Looks for the connection's other end among our descriptors. Where the system lists none, any may be ours."""
    try:
        descriptors = [int(name) for name in os.listdir("/dev/fd")]
    except FileNotFoundError:  # Windows
        return True
    if client.fileno() not in descriptors:  # FreeBSD lists only the standard streams.
        return True
    near, far = _ends(client.fileno())
    return bool(far) and any(_ends(descriptor) == (far, near) for descriptor in descriptors)


def _ends(descriptor: int) -> tuple[bytes, bytes]:
    """Gives a socket's own address and its peer's, each empty if there is none.

    Python would need a socket object for that, which can change the blocking mode of a driver's socket.
    """

    def address(call: Callable[..., int]) -> bytes:
        found, size = ctypes.create_string_buffer(_ADDRESS_BYTES), ctypes.c_uint32(_ADDRESS_BYTES)
        return b"" if call(descriptor, found, ctypes.byref(size)) else found.raw

    return address(_libc().getsockname), address(_libc().getpeername)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def tunnel_along(route: Route) -> Tunnel:
    return _tunnel_of(os.getpid(), route)


@cache
def _tunnel_of(process: int, route: Route) -> Tunnel:
    """Opens one in each process, a forked one too."""
    return Tunnel(route)
