"""Database URLs: what they may hold, and whether a password is safe on the way to them."""

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from loops_agent.net.settings import is_loopback

_URL = re.compile(r"([a-z]\w*)(?:\+(\w+))?://(?:([^:/@]*)@)?([^/?@]*)(?:/([^?]*))?(?:\?(.*))?", re.IGNORECASE)
_PASSWORD = re.compile(r"^[^/]*//[^:/]*:.*@|[?&;][^=&;]*(?:pwd|pass(?!file)|secret|token)[^=&;]*=", re.IGNORECASE)
_MISTYPED = re.compile(
    r"^(jdbc:)?(postgres|mysql|mariadb|mssql|oracle|sqlite)[\w+]*(:|//)|(^|[ ;])(host|dbname|server|user|uid|dsn) ?=",
    re.IGNORECASE,
)
_LIBPQ_DRIVERS = ("", "psycopg", "psycopg2")


class Address(NamedTuple):
    backend: str
    driver: str
    user: str
    server: str  # with its port
    database: str
    options: dict[str, str]

    @property
    def name(self) -> str:
        """The “crm” of “CSV → crm”."""
        if self.backend == "sqlite":
            return re.sub(r"^.*[/\\]|\.\w+$", "", self.database)
        return self.database or self.server or self.backend

    @property
    def uses_libpq(self) -> bool:
        return self.backend == "postgresql" and self.driver in _LIBPQ_DRIVERS

    @property
    def is_local(self) -> bool:
        named = [self.server, self.options.get("host", ""), self.options.get("hostaddr", "")]
        hosts = [host if host == "::1" else re.sub(r":\d*$", "", host) for host in ",".join(named).split(",")]
        elsewhere = "service" in self.options or "odbc_connect" in self.options
        return not elsewhere and all(host[:1] in ("", "/") or is_loopback(host.strip("[]")) for host in hosts)

    def check_encrypted(self) -> None:
        """Raise `ValueError` unless the connection stays on this computer or has verified TLS."""
        if self.is_local:
            return
        if self.uses_libpq:
            if self.options.get("sslmode", "verify-full") not in ("verify-full", "verify-ca"):
                raise ValueError("This sslmode does not verify the server. Leave it out, or set allow_insecure = true.")
        elif "ssl_ca" not in self.options and self.options.get("encrypt", "").lower() not in ("yes", "strict"):
            raise ValueError(
                "The password could cross the network unencrypted. "
                "Add the driver's ssl_ca=FILE or Encrypt=yes to the URL, or set allow_insecure = true."
            )


def parse(url: str) -> Address:
    """Raises `ValueError`, which does not repeat *url*."""
    if _PASSWORD.search(unquote(url)):
        raise ValueError("Leave the password out of the URL. Use password_env, or type it in the browser.")
    if not url.isprintable() or not (match := _URL.fullmatch(url)):
        raise ValueError("Write a database URL, such as sqlite:///crm.db or postgresql://ann@db.example.org/crm.")
    backend, driver, user, server, database, query = match.groups("")
    backend = "postgresql" if backend.lower() == "postgres" else backend.lower()
    options: dict[str, str] = {}
    for key, value in parse_qsl(query):
        options[key.lower()] = f"{options[key.lower()]},{value}" if key.lower() in options else value
    if backend == "sqlite" and (server or query or database in ("", ":memory:")):
        raise ValueError("Write an SQLite file as sqlite:///crm.db, or with a full path as sqlite:////data/crm.db.")
    return Address(backend, driver.lower(), unquote(user), server, unquote(database), options)


def is_mistyped(path: str) -> bool:
    """Whether *path* is meant as a database: a connection string, or a URL with a slash missing."""
    return not os.path.exists(path) and bool(_MISTYPED.search(path))
