"""Sources and targets behind a real OpenSSH server."""

import json
import socket
import subprocess
import sys

import pytest

import rowferry
from rowferry.tunnels import LOOPBACK, Route, tunnel_along
from tests.conformance import VERSIONED
from tests.support.engines.bastion import bastion

pytestmark = pytest.mark.sources("postgresql")


def project(ferry, **sections):
    lines = (
        f"[{name}]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()) for name, keys in sections.items()
    )
    (ferry.folder / "rowferry.toml").write_text("".join(lines))


@pytest.fixture
def ssh(ferry):
    with bastion(ferry.folder) as keys:
        yield keys


@pytest.mark.sources("postgresql", "mysql", "mssql")
@pytest.mark.targets("postgresql")
def test_both_ends_are_reached_through_the_bastion(ferry, source, target, ssh):
    source.create("t", VERSIONED, [(1, 1, 1)], key="id")
    project(ferry, source={"url": source.url, **ssh}, target={"url": target.url, **ssh})
    assert rowferry.run().ok
    source.insert("t", (2, 2, 2))
    source.create("later", VERSIONED, key="id")
    command = ferry.command("run")[:4]  # Another process has another port, and still knows its source.
    subprocess.run(command, check=True, capture_output=True)
    ferry.assert_same()
    assert target.rows("later") == []
    assert (ferry.folder / "sshd.log").read_text().count("Accepted publickey") >= 4


@pytest.mark.targets("duckdb")
def test_an_unknown_or_changed_host_key_and_a_wrong_login_are_refused(ferry, source, ssh):
    known = ferry.folder / ssh["ssh_known_hosts"]
    trusted = known.read_text()
    project(ferry, source={"url": source.url, **ssh})
    for text in ("", f"{trusted.split()[0]} {(ferry.folder / 'allowed').read_text()}"):
        known.write_text(text)
        with pytest.raises(rowferry.DatabaseError, match="Host key verification failed"):
            rowferry.discover()
    known.write_text(trusted)
    project(ferry, source={"url": source.url, **ssh, "ssh_key": "host"})
    with pytest.raises(rowferry.DatabaseError, match="Permission denied"):
        rowferry.discover()


def test_only_the_process_that_opened_a_tunnel_is_served(tmp_path):
    with bastion(tmp_path) as keys:
        files = (str(tmp_path / keys[name]) for name in ("ssh_key", "ssh_known_hosts"))
        # It leads to the bastion's own port, whose server speaks first.
        address = LOOPBACK, tunnel_along(Route(keys["ssh"], LOOPBACK, int(keys["ssh"].split(":")[1]), *files)).port
        with socket.create_connection(address, 20) as own:
            assert own.recv(4) == b"SSH-"
            other = f"import socket; print(socket.create_connection({address}, 20).recv(4))"
            assert subprocess.check_output([sys.executable, "-c", other], text=True) == "b''\n"
    assert (tmp_path / "sshd.log").read_text().count("Accepted publickey") == 1


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://127.0.0.1/db?ssh=-oProxyCommand=true", "not of the form"),
        ("postgresql://a b/db?ssh=127.0.0.1", "plain host name"),
        ("postgresql://127.0.0.1/db?ssh=127.0.0.1&host=127.0.0.1", "past the tunnel"),
        ("sqlite:///shop.db?ssh=127.0.0.1", "cannot be reached through"),
    ],
)
def test_what_could_mislead_ssh_is_refused(url, words, tmp_path):
    with pytest.raises(rowferry.ConfigError, match=words):
        rowferry.discover(source=url, target=tmp_path / "w.duckdb")
