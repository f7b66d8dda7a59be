"""What is installed where, what needs what, and which jobs use it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from loops_agent.loader.requirements import normal
from loops_agent.loader.sets import PackageSet, base_path


class Package(NamedTuple):
    name: str
    version: str
    summary: str
    metadata: str
    record: str  # its files with their hashes
    found: Distribution

    def parts(self) -> list[str]:
        """What it adds to the agent, each as `group.name`."""
        points = [point for point in self.found.entry_points if point.group.startswith("loops_agent.")]
        return [f"{point.group.removeprefix('loops_agent.')}.{point.name}" for point in points]

    def needs(self, extra: str = "") -> Iterator[Requirement]:
        for text in self.found.requires or ():
            with suppress(InvalidRequirement):
                requirement = Requirement(text)
                if not requirement.marker or requirement.marker.evaluate({"extra": extra}):
                    yield requirement


Packages = dict[str, Package]


def packages_in(*path: str | Path) -> Packages:
    """The first of a name counts, as it does on import."""
    packages: Packages = {}
    for found in distributions(path=[str(entry) for entry in path]):
        if not (text := found.read_text("METADATA") or found.read_text("PKG-INFO")):
            continue
        facts = found.metadata
        with suppress(KeyError, TypeError, ValueError):  # no name, or a version that no resolver takes
            name, version = normal(facts["Name"]), str(Version(facts["Version"]))
            summary, record = "".join(facts.get_all("Summary") or ()), found.read_text("RECORD") or ""
            packages.setdefault(name, Package(name, version, summary, text, record, found))
    return packages


class Inventory:
    """The packages of a set, and those underneath it."""

    def __init__(self, of: PackageSet, base: Packages | None = None) -> None:
        self.base = base or packages_in(*base_path(of.home))
        self.agent = packages_in(of.agent) if of.updates_agent else {}
        self.provided = self.base | self.agent  # no plug-in can change these
        self.plugins = packages_in(of.lib)
        self.parts = {part: package.name for package in self.plugins.values() for part in package.parts()}


def needed(wanted: Mapping[str, Iterable[str]], among: Packages) -> set[str]:
    """The names of the *wanted* packages, with those extras, and of all that they need in turn."""
    seen: set[tuple[str, str]] = set()
    queue = [(name, extra) for name, extras in wanted.items() for extra in ("", *extras)]
    while queue:
        name, extra = step = queue.pop()
        if step not in seen:
            seen.add(step)
            for need in among[name].needs(extra) if name in among else ():
                queue += [(normal(need.name), extra) for extra in ("", *need.extras)]
    return {name for name, _ in seen}


def extras_in_use(package: Package, among: Packages) -> list[str]:
    """Those for which everything is installed."""
    extras = package.found.metadata.get_all("Provides-Extra") or ()
    return [extra for extra in extras if all(normal(need.name) in among for need in package.needs(extra))]
