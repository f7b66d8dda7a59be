"""Settings of the `resourcesync` target."""

import ipaddress
import os
import re
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import quote, urlsplit

from loops_agent.config.model import Config, Requirements, SourceJob, Target
from loops_agent.config.settings import about
from loops_agent.crawler.filesystem.paths import is_within
from loops_agent.crawler.filesystem.settings import check_path
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.net.settings import authority, check_url
from loops_agent.registry import resolve

MAX_ENTRIES = 50_000  # of one document, by the standard
WELL_KNOWN = ".well-known/resourcesync"


def _check_prefix(url: str) -> None:
    check_url(url, ("https", "http"))
    authority(url)
    if "?" in url or "#" in url:
        raise ValueError("The address has no ? or # part. In a name, write them as %3F and %23.")
    if len(url) > 1000:
        raise ValueError("The address is longer than 1,000 characters.")


def _check_below(path: str) -> None:
    check_path(path)
    first = os.path.normpath(path).split(os.sep)[0]
    if first in ("", ".", "..") or first.startswith("~") or os.path.splitdrive(path)[0]:
        raise ValueError("Name a folder below the published one by its relative path, such as “metadata”.")


def _check_interface(address: str) -> None:
    try:
        ipaddress.ip_address(address)
    except ValueError:
        raise ValueError("Give an IP address: 127.0.0.1 for this computer alone, 0.0.0.0 for everyone.") from None


class ResourceSyncTarget(Target, kw_only=True, frozen=True):
    """Publishes the files of a folder where they lie, with lists from which others keep a copy in step."""

    label = "ResourceSync collection"
    takes = frozenset({"files"})
    icon: ClassVar[str] = "globe"

    resource_dir: Annotated[
        str,
        about(
            "Published folder",
            "The folder that the web server serves. Files outside it are left out.",
            widget="folder",
            check=check_path,
            example="/srv/www",
            min_length=1,
        ),
    ]
    url_prefix: Annotated[
        str,
        about("Address", "Where clients find that folder.", check=_check_prefix, example="https://example.org/"),
    ]
    strategy: Annotated[
        Literal["inc_changelist", "new_changelist", "resourcelist", "resourcedump", "changedump"],
        about(
            "Strategy",
            "Beside the resource list: a growing change list, one for each run, nothing, ZIP files of everything, "
            "or ZIP files of the changes. resourcelist and resourcedump remove the change history.",
        ),
    ] = "inc_changelist"
    port: Annotated[
        int, about("Serve on port", "0 leaves the serving to a web server of yours.", ge=0, le=65535, example="8080")
    ] = 0
    interface: Annotated[
        str,
        about("Serve on address", "0.0.0.0 opens the port to the network.", advanced=True, check=_check_interface),
    ] = "127.0.0.1"
    metadata_dir: Annotated[
        str,
        about("Folder of the lists", "Below the published folder.", advanced=True, check=_check_below, min_length=1),
    ] = "metadata"
    description_dir: Annotated[
        str,
        about(
            "Folder of the source description",
            "It gets .well-known/resourcesync, which collections can share. By default, the published folder.",
            advanced=True,
            widget="folder",
            check=check_path,
        ),
    ] = ""
    has_wellknown_at_root: Annotated[
        bool,
        about(
            "The description is served at the host's root",
            "Otherwise its address follows from its place in the published folder.",
            advanced=True,
        ),
    ] = False
    max_items_in_list: Annotated[int, about("Entries in one list", advanced=True, ge=1, le=MAX_ENTRIES)] = MAX_ENTRIES
    zero_fill_filename: Annotated[int, about("Digits in the names of lists", advanced=True, ge=1, le=10)] = 4
    is_saving_pretty_xml: Annotated[bool, about("One entry on each line", advanced=True)] = True

    def check(self) -> None:
        if missing := [key for key in ("url_prefix", "interface") if not getattr(self, key)]:
            raise ConfigError(dict.fromkeys(missing, "This key is needed."))

    def _jobs(self, config: Config) -> list[str]:
        jobs = {name: job for name, job in config.jobs.items() if isinstance(job, SourceJob)}
        return [name for name, job in jobs.items() if config.targets[job.target] is self]

    def job(self, config: Config) -> str | None:
        """The one that publishes this collection."""
        return next(iter(self._jobs(config)), None)

    def check_against(self, config: Config) -> None:
        if len(jobs := self._jobs(config)) > 1:
            advice = "Name all its folders in one job, or add a target with another metadata_dir."
            raise ConfigError({"": f"A collection has one job, not “{jobs[0]}” and “{jobs[1]}”. {advice}"})
        for name, other in config.targets.items():
            if other is self:
                break
            if isinstance(other, ResourceSyncTarget) and other._lists() == self._lists():
                raise ConfigError({"metadata_dir": f"“{name}” keeps its lists there. Choose another folder."})

    def _lists(self) -> str:
        return os.path.normpath(os.path.join(os.path.expanduser(self.resource_dir), self.metadata_dir))

    @property
    def prefix(self) -> str:
        """`url_prefix` in ASCII, with a slash at its end."""
        parts = urlsplit(self.url_prefix)
        path = quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", parts.path.rstrip("/")), safe="/%:@!$&'()*+,;=")
        return f"{parts.scheme}://{authority(self.url_prefix)}{path}/"

    @property
    def keeps_history(self) -> bool:
        return "change" in self.strategy

    def summary(self) -> str:
        return self.prefix

    def links(self, name: str) -> dict[str, str]:
        return {"Documents and changes": f"/collections/{quote(name)}"}

    def requirements(self, home: Home) -> Requirements:
        return Requirements(self.takes, True, False, self.served_folder(home), self.outputs(home))

    def served_folder(self, home: Home) -> str:
        return home.resolve(self.resource_dir)

    def metadata_folder(self, home: Home) -> str:
        return home.resolve(self._lists())

    def description_folder(self, home: Home) -> str:
        return home.resolve(self.description_dir or self.resource_dir)

    def outputs(self, home: Home) -> list[str]:
        served, folder = self.served_folder(home), self.description_folder(home)
        is_its_own = folder != served and is_within(folder, served)
        return [self.metadata_folder(home), folder if is_its_own else os.path.join(folder, *WELL_KNOWN.split("/"))]

    def transporter(self, run: Any) -> Any:
        return resolve("transporter.resourcesync.transporter:ResourceSyncTransporter")(self, run)

    def test(self, run: Any) -> str:
        layout = resolve("transporter.resourcesync.layout:Layout")(self, run.home)
        layout.check_writable()
        return f"The lists can be written to {layout.folder}. Clients start at {layout.description_url}."
