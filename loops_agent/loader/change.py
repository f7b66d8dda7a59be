"""The run of a software job: prepare a set aside, check it, and switch to it."""

import shutil
from pathlib import Path
from typing import NamedTuple

from loops_agent import durable
from loops_agent.config import store
from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.loader import boot, trial
from loops_agent.loader.packages import Inventory, Package, Packages
from loops_agent.loader.prepare import prepare, scratch_folder
from loops_agent.loader.requirements import AGENT, parse_requirement
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.loader.settings import SoftwareJob
from loops_agent.loader.usage import jobs_using
from loops_agent.run.run import Run
from loops_agent.state.history import Change

AT_START = ("services.", "pages.")  # parts that the agent takes up as it starts
_DONE = {"created": "installed", "updated": "updated", "deleted": "removed"}


class Difference(NamedTuple):
    name: str
    old: Package | None
    new: Package | None
    of_agent: bool

    @property
    def change(self) -> Change:
        return "updated" if self.old and self.new else "created" if self.new else "deleted"

    @property
    def concerns_start(self) -> bool:
        parts = [part for package in (self.old, self.new) if package for part in package.parts()]
        return self.of_agent or any(part.startswith(AT_START) for part in parts)

    def __str__(self) -> str:
        return f"{self.name} {' → '.join(package.version for package in (self.old, self.new) if package)}"


def differences(before: Inventory, after: Inventory) -> list[Difference]:
    def between(old: Packages, new: Packages, of_agent: bool) -> list[Difference]:
        pairs = [Difference(name, old.get(name), new.get(name), of_agent) for name in sorted(old | new)]
        return [d for d in pairs if not (d.old and d.new and d.old.record == d.new.record)]

    return between(before.provided, after.provided, True) + between(before.plugins, after.plugins, False)


def perform(run: Run, job: SoftwareJob) -> None:
    with scratch_folder(run) as work:
        try:
            _change(run, job, work)
        finally:
            _tidy(run.home)


def _change(run: Run, job: SoftwareJob, work: Path) -> None:
    switch = Switch.of(run.home)
    old = PackageSet(run.home, switch.latest)
    before = Inventory(old)
    new = _step_back(run, switch) if job.command == "rollback" else prepare(run, job, old, before, work)
    after = Inventory(new, before.base)
    changes = differences(before, after)
    changed = {difference.name for difference in changes}
    named = {parse_requirement(text).name for text in job.packages} or (
        old.wanted.keys() if job.command == "update" else ()
    )
    run.result.unchanged = len(set(named) - changed)
    if not changes and (new.wanted, new.fits_python) == (old.wanted, old.fits_python):
        return
    if _is_held(run, before, after):
        return

    if not run.options.dry_run:  # which runs none of the new code
        _check(run, old, new, changes, work)
        _make_durable(new.folder)
        run.check_cancelled()
        switch.parts |= after.parts
        if new.name == switch.current:
            switch.pending = None
        elif switch.pending is not None or any(difference.concerns_start for difference in changes):
            switch.pending, switch.run = new.name, run.result.id
            run.result.message = "This comes into force when the agent has shown that it comes up with it."
        else:
            switch.turn_to(new.name)
        switch.save(run.home)
    for difference in changes:
        run.changed(difference.change, "", [str(difference)])
        run.log("info", f"{difference} {'would be' if run.options.dry_run else 'is'} {_DONE[difference.change]}.")


def _step_back(run: Run, switch: Switch) -> PackageSet:
    name = switch.previous if switch.pending is None else switch.current
    if name is None or (name and not PackageSet(run.home, name).folder.is_dir()):
        raise AgentError("There is no change to undo.")
    return PackageSet(run.home, name)


def _is_held(run: Run, before: Inventory, after: Inventory) -> bool:
    """Taking a plug-in away from a job waits for confirmation, as deleting many items does."""
    tables, lost = store.read_tables(store.read_text(run.home)), before.parts.keys() - after.parts.keys()
    if not (jobs := jobs_using(lost, tables)):
        return False
    packages = sorted({before.parts[part] for part in lost if jobs_using([part], tables)})
    warning = f"These jobs use {', '.join(packages)} and are disabled without it: {', '.join(jobs)}."
    run.log("warn", warning)
    if not run.options.confirm_delete:
        run.result.status, run.result.held = "partial", len(packages)
        run.result.message = f"{warning} Nothing was changed; this waits for confirmation."
    return not run.options.confirm_delete


def _check(run: Run, old: PackageSet, new: PackageSet, changes: list[Difference], work: Path) -> None:
    run.log("info", "Loading the new set in a process of its own.")
    problems = trial.load_problems(new, run.check_cancelled)
    changed = {difference.name for difference in changes}
    if problems.keys() - changed:  # what was broken before must not stand in the way of other changes
        for known in trial.load_problems(old, run.check_cancelled).keys() - changed:
            problems.pop(known, None)
    if problems:
        raise AgentError(" ".join(["Nothing was changed.", *(f"{name}: {why}" for name, why in problems.items())]))
    if any(difference.concerns_start for difference in changes):
        run.log("info", f"Starting {AGENT} with the new set on an empty home.")
        if why := trial.start_problem(new, Home(work / "home"), run.check_cancelled):
            raise AgentError(f"Nothing was changed, because the agent does not come up that way. {why}")


def _make_durable(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder, folder.parent) if folder.is_dir() else ():
        durable.sync(path)


def _tidy(home: Home) -> None:
    """Remove the sets that nothing needs any more, and what runs that were killed have left."""
    switch = Switch.of(home)
    kept = {switch.current, switch.previous, switch.pending, *(chosen.name for chosen in boot.used)}
    for folder in home.plugins.iterdir():
        if folder.name.startswith(("set-", "work-")) and folder.name not in kept:
            shutil.rmtree(folder, ignore_errors=True)
