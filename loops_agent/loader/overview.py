"""What is installed, for the Software page and the API."""

from contextlib import suppress
from typing import Any

import msgspec

from loops_agent import __version__, registry
from loops_agent.home import Home
from loops_agent.loader.packages import Package, packages_in
from loops_agent.loader.requirements import AGENT
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.loader.usage import jobs_using


class Installed(msgspec.Struct):
    name: str
    version: str
    summary: str = ""
    wanted: bool = True  # else another package needs it
    parts: list[str] = []  # each as `group.name`
    jobs: list[str] = []  # that use it
    problem: str = ""  # why it does not load
    update: str | None = None  # the newer version that the last check found


class Software(msgspec.Struct):
    packages: list[Installed]  # the agent first
    can_roll_back: bool
    checked: float | None = None  # when the sources were last asked for updates
    restarting: bool = False


def overview(home: Home, tables: dict[str, Any], available: dict[str, str]) -> Software:
    """Blocks."""
    switch = Switch.of(home)
    current = PackageSet(home, switch.current)
    packages = [Installed(AGENT, __version__, "The agent itself.")]
    for name, package in sorted(packages_in(current.lib).items()):
        parts = package.parts()
        facts = (package.summary, name in current.wanted, parts, jobs_using(parts, tables), _problem(package))
        packages.append(Installed(name, package.version, *facts))
    for each in packages:
        each.update = available.get(each.name) if available.get(each.name) != each.version else None
    return Software(packages, switch.previous is not None or switch.pending is not None)


def _problem(package: Package) -> str:
    for part in package.parts():
        group: Any
        group, _, name = part.partition(".")
        try:
            with suppress(KeyError):  # not before the restart
                registry.origin(group, name)
                registry.load(group, name)
        except registry.LoadError as error:
            return str(error)
    return ""
