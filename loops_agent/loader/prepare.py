"""Builds a new set beside the one in force, and finds the updates that there are."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from loops_agent.config.convert import suggestion
from loops_agent.errors import AgentError
from loops_agent.loader.installer import Installer
from loops_agent.loader.packages import Inventory, extras_in_use, needed, packages_in
from loops_agent.loader.requirements import AGENT, Wanted, parse_requirement
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.loader.settings import SoftwareJob, SoftwareSettings
from loops_agent.run.run import Run


@contextmanager
def scratch_folder(run: Run) -> Iterator[Path]:
    """Wait until no other process works on the software, and give a folder for passing files."""
    with (
        run.holding("software"),
        tempfile.TemporaryDirectory(prefix="work-", dir=run.home.plugins, ignore_cleanup_errors=True) as work,
    ):
        yield Path(work)


def prepare(run: Run, job: SoftwareJob, old: PackageSet, before: Inventory, work: Path) -> PackageSet:
    """A copy of *old* on which *job* has been done."""
    requirements = {requirement.name: requirement for requirement in map(parse_requirement, job.packages)}
    if job.command != "remove":
        _need_sources(run)
    wanted = _wanted(job, requirements, old, before)
    installer, new = Installer(run, work), PackageSet(run.home, f"set-{os.urandom(6).hex()}")
    new.folder.mkdir()
    new.describe(wanted, fits_python=old.fits_python or job.command != "remove")
    if old.lib.is_dir() and old.fits_python == new.fits_python:  # else all is fetched anew
        shutil.copytree(old.lib, new.lib)
    if old.updates_agent:
        shutil.copytree(old.agent, new.agent)
    if AGENT in requirements:
        _update_agent(installer, requirements.pop(AGENT), new, before)

    provided = Inventory(new, before.base).provided
    installer.uninstall(new.lib, packages_in(new.lib).keys() & provided.keys())
    if wanted and job.command != "remove":
        asked = requirements | {
            name: requirements.get(name, Wanted(name))._replace(extras=tuple(wanted[name])) for name in wanted
        }
        upgrade = (requirements if job.packages else before.plugins) if job.command == "update" else ()
        try:
            installer.install(new.lib, asked.values(), upgrade, provided, fixed=provided)
        except AgentError as error:
            hint = " Only wheels from the sources count, and a plug-in must fit the packages that the agent has."
            raise AgentError(f"{error}{hint if 'No solution' in str(error) else ''}") from None
    plugins = packages_in(new.lib)
    installer.uninstall(new.lib, plugins.keys() - needed(wanted, plugins | provided))
    return new


def _need_sources(run: Run) -> None:
    if not run.config.section(SoftwareSettings).sources:
        raise AgentError("There are no sources. Add one on the Software page, or to sources under [software].")


def _wanted(
    job: SoftwareJob, requirements: dict[str, Wanted], old: PackageSet, before: Inventory
) -> dict[str, list[str]]:
    """`PackageSet.wanted` after *job*. Version ranges hold for their job alone."""
    wanted = old.wanted
    for name, requirement in requirements.items():
        if name == AGENT:
            continue
        if job.command == "remove" and name in wanted:
            del wanted[name]
        elif name in before.provided:
            raise AgentError(f"{name} belongs to the agent's own Python environment, which plug-ins do not change.")
        elif job.command == "install" or name in wanted:
            wanted[name] = sorted({*wanted.get(name, ()), *requirement.extras})
        elif job.command == "update" and name not in before.plugins:
            raise AgentError(f"{name} is not installed. {suggestion(name, [*wanted, AGENT])}")
    for name, extras in wanted.items() if job.command == "remove" else ():
        if (
            held := needed({name: extras}, before.plugins | before.provided)
            & requirements.keys()
            & before.plugins.keys()
        ):
            raise AgentError(f"{name} needs {', '.join(sorted(held))}. Remove them together.")
    return wanted


def _with_its_extras(requirement: Wanted, before: Inventory) -> Wanted:
    """The optional features that work now are to work afterwards too."""
    return requirement._replace(
        extras=tuple({*requirement.extras, *extras_in_use(before.provided[AGENT], before.provided)})
    )


def _update_agent(installer: Installer, requirement: Wanted, new: PackageSet, before: Inventory) -> None:
    """The folder gets the agent, and those of its dependencies that are missing or too old underneath."""
    requirement = _with_its_extras(requirement, before)
    installer.install(new.agent, [requirement], [AGENT], before.base, fixed={})
    own = packages_in(new.agent)
    installer.uninstall(new.agent, own.keys() - needed({AGENT: requirement.extras}, before.base | own))
    if not own:
        shutil.rmtree(new.agent)


def updates(run: Run) -> dict[str, str]:
    """By package, the version that an update would bring."""
    _need_sources(run)
    with scratch_folder(run) as work:
        latest = PackageSet(run.home, Switch.of(run.home).latest)
        now, installer = Inventory(latest), Installer(run, work)
        found = installer.newest([_with_its_extras(Wanted(AGENT), now)], now.provided, fixed={})
        found = {AGENT: found[AGENT]} if AGENT in found else {}
        if requirements := [Wanted(name, tuple(latest.wanted.get(name, ()))) for name in now.plugins]:
            found |= installer.newest(requirements, now.plugins | now.provided, fixed=now.provided)
    return {name: version for name, version in found.items() if name == AGENT or name in now.plugins}
