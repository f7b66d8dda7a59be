"""`[software]` and `kind = "software"`."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from loops_agent.config.model import Job
from loops_agent.config.settings import about
from loops_agent.errors import ConfigError
from loops_agent.loader.requirements import AGENT, parse_requirement
from loops_agent.net.settings import Connection, check_url, is_loopback
from loops_agent.registry import resolve

Command = Literal["install", "update", "remove", "rollback"]


def _check_source(source: str) -> None:
    if "://" not in source:
        if not source.isprintable():
            raise ValueError("The name of the folder has a line break or another control character.")
        return
    check_url(source, ("https", "http", "file"))
    parts = urlsplit(source)
    if parts.scheme != "https" and parts.hostname and not is_loopback(parts.hostname):
        raise ValueError("Software must come over https://, or from this computer.")
    if parts.query or parts.fragment:
        raise ValueError("Leave out the ? or # and what follows it.")


class SoftwareSettings(Connection, kw_only=True, frozen=True):
    """Where plug-ins and updates come from. No other place is asked."""

    label = "Software sources"

    sources: Annotated[
        list[str],
        about(
            "Sources",
            "Package indexes, and pages or folders of wheels. Whoever controls one can run programs on this computer.",
            check=_check_source,
            example="https://packages.example.org/simple/",
            max_length=50,
        ),
    ] = []

    def check(self) -> None:
        if not all(source.strip() for source in self.sources):
            raise ConfigError({"sources": "One of the sources is empty."})

    def links(self, name: str) -> dict[str, str]:
        return {"Software": "/software"}


class SoftwareJob(Job, kw_only=True, frozen=True):
    """Installs, updates or removes plug-ins, or updates the agent."""

    label = "Software"
    service = "loader"
    icon = "package"

    command: Annotated[Command, about("Command", "“rollback” undoes the last change.")] = "install"
    packages: Annotated[
        list[str],
        about(
            "Packages",
            "Names, each with an optional version range, or an exact version and --hash=sha256:…. "
            "An update without names takes all plug-ins; name loops-agent to update the agent.",
            example="loops-agent-feeds>=1,<2",
            max_length=200,
        ),
    ] = []

    def check(self) -> None:
        try:
            self._check_packages()
        except ValueError as error:
            raise ConfigError({"packages": str(error)}) from None

    def _check_packages(self) -> None:
        requirements = [parse_requirement(text) for text in self.packages]
        names = [requirement.name for requirement in requirements]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"{twice} is named twice.")
        if not names and self.command in ("install", "remove"):
            raise ValueError(f"Name the packages to {self.command}.")
        if names and self.command == "rollback":
            raise ValueError("A rollback undoes the whole last change, so it takes no packages.")
        if AGENT in names and self.command != "update":
            raise ValueError(f"{AGENT} is the agent itself, which can only be updated.")
        if self.command == "remove" and any(requirement.versions or requirement.extras for requirement in requirements):
            raise ValueError("To remove a package, give its name alone.")

    def summary(self) -> str:
        if self.command == "rollback":
            return "Undo the last change of software"
        names = ", ".join(parse_requirement(text).name for text in self.packages)
        return f"{self.command.capitalize()} {names or 'all plug-ins'}"

    def links(self, name: str) -> dict[str, str]:
        return {"Software": "/software"}

    def perform(self, run: Any) -> None:
        resolve("loader.change:perform")(run, self)
