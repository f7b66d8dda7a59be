"""What the folder picker and the schedule editor ask for."""

import os
import time
from itertools import islice
from pathlib import Path

import msgspec

from loops_agent.config.schedule import upcoming
from loops_agent.config.scheduler import SchedulerSettings
from loops_agent.errors import AgentError, ConfigError, cause
from loops_agent.home import Home
from loops_agent.text import printable
from loops_agent.web.ui import Ui
from loops_agent.workers import in_background

MAX_SHOWN = 1000
MAX_SEEN = 100_000


class Child(msgspec.Struct):
    name: str
    path: str
    is_folder: bool = True


class Folder(msgspec.Struct):
    """`trail` leads from the root to it; `places` are the user's folder and the disks."""

    path: str
    url: str
    trail: list[Child]
    places: list[Child]
    children: list[Child]
    complete: bool


class NextRun(msgspec.Struct):
    at: float
    text: str


def _places() -> list[Child]:
    import psutil

    disks = [disk.mountpoint for disk in psutil.disk_partitions()]
    disks = [
        disk for disk in disks if os.name == "nt" or disk.startswith(("/media/", "/run/media/", "/mnt/", "/Volumes/"))
    ]
    return [Child("Home", os.path.expanduser("~")), *(Child(os.path.basename(disk) or disk, disk) for disk in disks)]


def _folder(home: Home, path: str, files: bool) -> Folder:
    path = home.resolve(path or "~")
    path = os.path.dirname(path) if os.path.isfile(path) else path
    try:
        with os.scandir(path) as scan:
            seen = list(islice(scan, MAX_SEEN))
    except (OSError, ValueError) as error:
        raise AgentError(f"{path} cannot be opened: {cause(error)}.") from error
    # A name that is not UTF-8 cannot be written into agent.toml.
    named = (each for each in seen if not each.name.startswith(".") and printable(each.name) == each.name)
    children = [
        Child(each.name, each.path, os.path.isdir(each))
        for each in named
        if files or not each.is_file(follow_symlinks=False)
    ]
    children = sorted(
        (each for each in children if files or each.is_folder),
        key=lambda each: (not each.is_folder, each.name.casefold()),
    )
    trail = [Child(each.name or str(each), str(each)) for each in (*reversed(Path(path).parents), Path(path))]
    return Folder(
        path,
        Path(path).as_uri(),
        trail,
        _places(),
        children[:MAX_SHOWN],
        len(seen) < MAX_SEEN and len(children) <= MAX_SHOWN,
    )


def register(ui: Ui) -> None:
    agent = ui.agent

    @ui.api("GET", "/api/folders")
    async def folders(path: str = "", files: bool = False) -> Folder:
        """What is in a folder of the agent's computer, by default the user's. Hidden names are left out."""
        return await in_background(agent.reactor, lambda: _folder(agent.home, path, files))  # a dead disk may hang

    @ui.api("GET", "/api/schedule")
    def schedule(text: str, timezone: str = "") -> list[NextRun]:
        """The next three runs of a job that gets this schedule now."""
        try:
            moments = upcoming(text, timezone or agent.config.section(SchedulerSettings).timezone)
        except ValueError as error:
            raise ConfigError({"": str(error)}) from None
        return [
            NextRun(
                at.timestamp(), "At once" if at.timestamp() <= time.time() else f"{at:%a} {at.day} {at:%b %Y, %H:%M}"
            )
            for at in moments
        ]
