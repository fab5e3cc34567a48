"""Turns a mysql:// URL into the driver's arguments."""

import ssl
from typing import Any

from rowferry.drivers.options import connect_timeout, known_options, read_timeout
from rowferry.model.control import truth
from rowferry.model.errors import ConfigError
from rowferry.model.url import Url

# "charset" is common in SQLAlchemy's URLs. It is accepted and has no effect, because only utf8mb4 carries all text.
_OPTIONS = (
    *("charset", "connect_timeout", "enable_cleartext_plugin", "read_timeout"),
    *("ssl_ca", "ssl_cert", "ssl_key", "ssl_mode", "unix_socket"),
)
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")


def login_parameters(url: Url) -> dict[str, Any]:
    options = known_options(url, _OPTIONS)
    return {
        "host": url.host or "localhost",
        "port": url.port or 3306,
        "unix_socket": options.get("unix_socket"),
        "user": url.user or None,
        "password": url.password.encode(),  # PyMySQL would encode text as Latin-1, unlike the server's own client
        "database": url.path or None,
        "charset": "utf8mb4",
        "autocommit": True,
        "connect_timeout": connect_timeout(url, options),
        "program_name": "rowferry",
        **_encryption(url, options),
    }


def silence_limit(url: Url) -> int:
    return read_timeout(url, known_options(url, _OPTIONS))


def allows_clear_text(url: Url) -> bool:
    allows = truth(known_options(url, _OPTIONS).get("enable_cleartext_plugin", "no"))
    if allows is None:
        raise ConfigError(f"enable_cleartext_plugin of {url} is neither yes nor no.", "Correct it.")
    return allows


def _encryption(url: Url, options: dict[str, str]) -> dict[str, Any]:
    implied = "verify_ca" if "ssl_ca" in options else "required" if "ssl_cert" in options else "preferred"
    mode = options.get("ssl_mode", implied).lower().replace("-", "_")
    if mode not in _SSL_MODES:
        raise ConfigError(f'{url} has the unknown ssl_mode "{mode}".', f"It is one of: {', '.join(_SSL_MODES)}.")
    if mode in ("disabled", "preferred"):
        if implied != "preferred":
            raise ConfigError(f"{url} names a certificate, which ssl_mode={mode} does not use.", "Leave ssl_mode out.")
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"))
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    except OSError as error:
        raise ConfigError(
            f"{url} names a certificate or key that cannot be read ({error}).", "Correct ssl_ca, ssl_cert or ssl_key."
        ) from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes for itself fail
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}
