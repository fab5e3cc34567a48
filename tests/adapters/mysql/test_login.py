"""What a login sends to a scripted server that has no TLS."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymysql.constants import CLIENT

from rowferry.model.errors import DatabaseError, TransientError
from rowferry.registry import open_source, parse_url

ABILITIES = CLIENT.PROTOCOL_41 | CLIENT.SECURE_CONNECTION | CLIENT.PLUGIN_AUTH
GREETING = (
    b"\x0a9.6.0\0"
    + struct.pack("<I9sHBHHB10x", 1, b"s" * 8, ABILITIES & 0xFFFF, 255, 2, ABILITIES >> 16, 21)
    + b"s" * 12
    + b"\0caching_sha2_password\0"
)
CLEAR, DIALOG, FULL_LOGIN = b"\xfemysql_clear_password\0", b"\xfedialog\0\5Password: ", b"\1\4"


def answer_to(listener, request):
    """Greets one client, and gives its answer to `request`, which is empty if it hangs up."""
    with listener.accept()[0] as client, client.makefile("rb") as stream:
        for number, payload in ((0, GREETING), (2, request)):
            client.sendall(len(payload).to_bytes(3, "little") + bytes([number]) + payload)
            answer = stream.read(int.from_bytes(stream.read(4)[:3], "little"))
        return answer


@pytest.mark.parametrize(
    ("asked", "options", "sent", "words"),
    [
        (CLEAR, "", b"", "in clear text"),
        (DIALOG, "?ssl_mode=disabled", b"", "in clear text"),
        (CLEAR, "?enable-cleartext-plugin=yes", b"tiger-tiger\0", "Lost connection"),
        (FULL_LOGIN, "", b"\2", "Lost connection"),  # It asks for the server's key, to encrypt the password with.
    ],
)
def test_the_password_is_not_given_away_unless_the_url_allows_it(asked, options, sent, words):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(20)
        answer = pool.submit(answer_to, listener, asked)
        with pytest.raises(DatabaseError, match=words) as error:
            open_source(parse_url(f"mysql://reader:tiger-tiger@127.0.0.1:{listener.getsockname()[1]}/shop{options}"))
        assert (answer.result(), isinstance(error.value, TransientError)) == (sent, bool(sent))
        assert "tiger" not in str(error.value)
