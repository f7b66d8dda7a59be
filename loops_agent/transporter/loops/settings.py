"""Settings of the `loops` target."""

import os
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from loops_agent.config import units
from loops_agent.config.model import Requirements, Target
from loops_agent.config.schedule import limit
from loops_agent.config.settings import about
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.registry import resolve
from loops_agent.storage.settings import StorageSettings

AGENT_FOLDER = "_loops_agent"


def rate(text: str) -> int:
    """Bytes a second."""
    if (number := units.size(text.lower().removesuffix("/s"))) < 1000:
        raise ValueError("Give at least 1 kB, with a unit.")
    return number


class LoopsTarget(Target, StorageSettings, kw_only=True, frozen=True):
    """A loops site, any WebDAV, FTP or SFTP server, or a folder."""

    label = "Site or server"

    layout: Annotated[
        Literal["standard", "zope"], about("Layout", "“zope” is what an existing loops server takes.", advanced=True)
    ] = "standard"
    metadata: Annotated[
        Literal["xml", "zip", "none"], about("Metadata", "What is sent beside each document.", advanced=True)
    ] = "xml"
    compress: Annotated[
        bool, about("Compress", "Documents are stored as gzip, and their metadata says so.", advanced=True)
    ] = False
    keep_versions: Annotated[
        str,
        about(
            "Keep versions for",
            "What is replaced or deleted can be restored for so long. “none” keeps nothing.",
            check=limit,
            example="30 days",
        ),
    ] = "30 days"
    audit: Annotated[
        str,
        about("Audit every", "A run checks the whole target if the last audit is older.", advanced=True, check=limit),
    ] = "1 day"
    drop_box: Annotated[
        bool,
        about("Drop box", "Another program takes the files away, so there is no audit and no version.", advanced=True),
    ] = False
    bandwidth: Annotated[
        str, about("Most per second", "For all jobs together.", advanced=True, check=rate, example="500 kB")
    ] = ""
    bandwidth_between: Annotated[
        str,
        about("Limit only between", "In local time.", advanced=True, check=units.window, example="08:00-18:00"),
    ] = ""

    def check(self) -> None:
        StorageSettings.check(self)
        scheme, is_zope = urlsplit(self.url).scheme, self.layout == "zope"
        for key, is_wrong, why in (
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

    def destination(self, home: Home, machine: str) -> str:
        is_local = self.folder(home) == str(home.site)  # which moves with the home
        parts = ["local" if is_local else self.url.rstrip("/"), self.layout, machine]
        if self.layout == "zope" or urlsplit(self.url).scheme in ("ftp", "ftps", "sftp"):
            parts.append(self.username)  # each user has a place of their own
        return " ".join(parts)

    def why_unchecked(self) -> str:
        if self.layout == "zope":
            return "A loops server does not give documents back."
        return "It is a drop box." if self.drop_box else ""

    def version_seconds(self) -> float:
        return 0 if self.why_unchecked() or (seconds := limit(self.keep_versions)) == float("inf") else seconds

    def can_delete(self) -> bool:
        return self.layout != "zope"

    def requirements(self, home: Home) -> Requirements:
        return Requirements(metadata=self.metadata != "none")

    def summary(self) -> str:
        return self.url

    def back_end(self) -> Any:
        if self.layout == "zope":
            return resolve("storage.zope:ZopeStorage")
        return StorageSettings.back_end(self)

    def outputs(self, home: Home) -> list[str]:
        if (folder := self.folder(home)) is None:
            return []
        return [os.path.join(folder, name) for name in ("resource_data", "resource_meta", ".incoming", AGENT_FOLDER)]

    def transporter(self, run: Any) -> Any:
        return resolve("transporter.loops.transporter:LoopsTransporter")(self, run)

    def test(self, run: Any) -> str:
        return str(resolve("transporter.loops.trial:try_out")(self, run))
