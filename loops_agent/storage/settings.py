"""Settings that name a storage, and the back end that they lead to."""

import os
import re
from typing import Annotated, Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from loops_agent.config.settings import about
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.net.settings import Remote, check_url
from loops_agent.registry import resolve

_BACK_ENDS = {
    "https": "webdav:WebdavStorage",
    "http": "webdav:WebdavStorage",
    "sftp": "sftp:SftpStorage",
    "ftps": "ftp:FtpStorage",
    "ftp": "ftp:FtpStorage",
    "file": "local:LocalStorage",
}


def _check_site(url: str) -> None:
    check_url(url, tuple(_BACK_ENDS))
    parts = urlsplit(url)
    if not unquote(parts.path).isprintable():
        raise ValueError("The address has a control character.")
    if "?" in url or "#" in url:
        raise ValueError("The address of a site has no ? or # part. In a name, write them as %3F and %23.")
    if parts.scheme == "file" and (not parts.path or (parts.netloc not in ("", "localhost") and os.name != "nt")):
        raise ValueError("Write a folder as file:///path/to/folder, with three slashes.")


def _check_fingerprint(text: str) -> None:
    if not re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}=?", text):
        raise ValueError("Give it as ssh-keygen -l prints it: SHA256: and 43 characters.")


class StorageSettings(Remote, kw_only=True, frozen=True):
    """Mix it into a `Source` or `Target`."""

    url: Annotated[
        str,
        about(
            "Address",
            "https, http, sftp, ftps, ftp or file.",
            check=_check_site,
            example="https://docs.example.org/site",
        ),
    ]
    host_key: Annotated[
        str,
        about(
            "SFTP host key",
            "The server's fingerprint, which the connection test shows. By default ~/.ssh/known_hosts decides.",
            advanced=True,
            check=_check_fingerprint,
        ),
    ] = ""
    key_file: Annotated[
        str, about("SFTP private key", "The password is then its passphrase.", advanced=True, widget="file")
    ] = ""
    connections: Annotated[
        int, about("Connections", "Fewer are used while the server pushes back.", advanced=True, ge=1, le=16)
    ] = 16

    def check(self) -> None:
        if not self.url:
            raise ConfigError({"url": "This key is needed."})
        if self.username:
            self.check_encrypted(self.url)
        elif self.password_env or self.password_command:
            raise ConfigError({"username": "A password needs a user name."})
        scheme = urlsplit(self.url).scheme
        for key, is_wrong, why in (
            ("username", scheme == "sftp" and not self.username, "SFTP needs a user name."),
            ("username", not self.username.isprintable(), "It has a line break or another control character."),
            ("host_key", self.host_key and scheme != "sftp", "It is only for sftp:// addresses."),
            ("key_file", self.key_file and scheme != "sftp", "It is only for sftp:// addresses."),
        ):
            if is_wrong:
                raise ConfigError({key: why})

    def secret_scope(self) -> str:
        return f"{self.username} at {self.url.rstrip('/')}"

    def folder(self, home: Home) -> str | None:
        """The path that a `file:` address names."""
        parts = urlsplit(self.url)
        if parts.scheme != "file":
            return None
        path = os.fsdecode(unquote_to_bytes(parts.path))
        if os.name == "nt":
            path = path.lstrip("/") if parts.netloc in ("", "localhost") else f"//{parts.netloc}{path}"
        return home.resolve(path)

    def back_end(self) -> Any:
        """Import and return the subclass of `Storage`. It takes these settings and a `Session`."""
        return resolve(f"storage.{_BACK_ENDS[urlsplit(self.url).scheme]}")
