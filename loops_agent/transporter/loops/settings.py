"""Settings of the `loops` target."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from loops_agent.config import units
from loops_agent.config.model import Target
from loops_agent.config.settings import about
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.net.settings import Remote, check_url

if TYPE_CHECKING:
    from loops_agent.run.context import Run
    from loops_agent.run.contracts import Transporter


def _check_site(url: str) -> None:
    check_url(url, ("https", "http", "sftp", "ftps", "ftp", "file"))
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


def rate(text: str) -> int:
    """Bytes a second."""
    if (number := units.size(text.lower().removesuffix("/s"))) < 1000:
        raise ValueError("Give at least 1 kB, with a unit.")
    return number


class LoopsTarget(Target, Remote, kw_only=True, frozen=True):
    """A loops site, any WebDAV, FTP or SFTP server, or a folder."""

    label = "Site or server"

    url: Annotated[
        str,
        about(
            "Address",
            "https, http, sftp, ftps, ftp or file.",
            check=_check_site,
            example="https://docs.example.org/site",
        ),
    ]
    layout: Annotated[
        Literal["standard", "zope"], about("Layout", "“zope” is what an existing loops server takes.", advanced=True)
    ] = "standard"
    metadata: Annotated[
        Literal["xml", "zip", "none"], about("Metadata", "What is sent beside each document.", advanced=True)
    ] = "xml"
    compress: Annotated[
        bool, about("Compress", "Documents are stored as gzip, and their metadata says so.", advanced=True)
    ] = False
    bandwidth: Annotated[
        str, about("Most per second", "For all jobs together.", advanced=True, check=rate, example="500 kB")
    ] = ""
    bandwidth_between: Annotated[
        str,
        about("Limit only between", "In local time.", advanced=True, check=units.window, example="08:00-18:00"),
    ] = ""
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
        scheme, is_zope = urlsplit(self.url).scheme, self.layout == "zope"
        for key, is_wrong, why in (
            ("username", scheme == "sftp" and not self.username, "SFTP needs a user name."),
            ("username", not self.username.isprintable(), "It has a line break or another control character."),
            ("host_key", self.host_key and scheme != "sftp", "It is only for sftp:// addresses."),
            ("key_file", self.key_file and scheme != "sftp", "It is only for sftp:// addresses."),
            ("layout", is_zope and scheme not in ("http", "https"), "A loops server is reached by https or http."),
            ("metadata", is_zope and self.metadata == "zip", "A loops server unpacks nothing."),
            ("compress", is_zope and self.compress, "A loops server unpacks nothing."),
            ("compress", self.compress and self.metadata == "none", "Only metadata can say what is compressed."),
            ("bandwidth", self.bandwidth_between and not self.bandwidth, "The hours of a limit need a limit."),
        ):
            if is_wrong:
                raise ConfigError({key: why})

    def zope_user(self) -> str:
        return self.username.replace("/", "_") or "nobody"

    def can_delete(self) -> bool:
        return self.layout != "zope"

    def secret_scope(self) -> str:
        return f"{self.username} at {self.url.rstrip('/')}"

    def summary(self) -> str:
        return self.url

    def folder(self, home: Home) -> str | None:
        """The path that a `file:` address names."""
        parts = urlsplit(self.url)
        if parts.scheme != "file":
            return None
        path = os.fsdecode(unquote_to_bytes(parts.path))
        if os.name == "nt":
            path = path.lstrip("/") if parts.netloc in ("", "localhost") else f"//{parts.netloc}{path}"
        return home.resolve(path)

    def outputs(self, home: Home) -> list[str]:
        if (folder := self.folder(home)) is None:
            return []
        return [os.path.join(folder, name) for name in ("resource_data", "resource_meta", ".incoming")]

    def transporter(self, run: "Run") -> "Transporter":
        from loops_agent.transporter.loops.transporter import LoopsTransporter

        return LoopsTransporter(self, run)

    def test(self, run: "Run") -> str:
        from loops_agent.transporter.loops.trial import try_out

        return try_out(self, run)
