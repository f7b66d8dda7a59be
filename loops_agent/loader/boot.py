"""Puts the set that is in force on the import path of this process."""

import importlib
import os
import sys
from contextlib import suppress

from loops_agent import registry
from loops_agent.home import Home
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.loader.usage import missing_parts

used: list[PackageSet] = []  # by this process, the latest last; modules may yet be imported from each


def choose(home: Home, patient: bool = False) -> PackageSet:
    """The set in force, after the trial of one that waits for it. Only the *patient* wait for running jobs to end."""
    if Switch.of(home).pending is not None:
        from loops_agent.loader.trial import confirm_or_roll_back

        confirm_or_roll_back(home, patient)
    return PackageSet(home, Switch.of(home).current)


def activate(chosen: PackageSet) -> None:
    """Use *chosen* from now on. If it updates the agent, import again whatever you need afterwards."""
    if chosen.updates_agent:
        sys.path.insert(0, str(chosen.agent))
        replaced = {name.partition(".")[0] for name in os.listdir(chosen.agent)}
        for name in [name for name in sys.modules if name.partition(".")[0] in replaced]:
            del sys.modules[name]
    importlib.import_module(__name__).use_plugins(str(chosen.home.path), chosen.name)


def use_plugins(home_path: str, name: str) -> None:
    """Earlier versions call this too, which is why it takes plain texts."""
    chosen = PackageSet(Home(home_path), name)
    if used:
        with suppress(ValueError):
            sys.path.remove(str(used[-1].lib))
    used.append(chosen)
    if name:
        sys.path.append(str(chosen.lib))
    registry.refresh(lambda: missing_parts(chosen))
