"""A home in which a test configures and runs jobs."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from loops_agent.config import store
from loops_agent.home import Home
from loops_agent.run.run import Options, Run
from loops_agent.run.runner import execute
from loops_agent.state.database import connect
from loops_agent.state.history import History, Result


def counts(result: Result) -> dict[str, Any]:
    """The status and the counts that are not zero."""
    names = ("status", "created", "updated", "deleted", "unchanged", "failed", "pending", "held")
    return {name: getattr(result, name) for name in names if getattr(result, name)}


def write(path: Path, content: bytes, age: float = 60) -> Path:
    """Write a file that is old enough not to be waited for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (time.time() - age,) * 2)
    return path


def tree(folder: Path) -> dict[str, bytes]:
    """The content of all files below *folder*, by relative path."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


class Sandbox:
    """Runs block, and need no reactor."""

    def __init__(self, folder: Path) -> None:
        self.home = Home(folder / "home")
        self.home.create()
        self.files = folder / "files"  # the source of `folder_job`
        self.files.mkdir(exist_ok=True)
        self.configure(machine="pc")

    def configure(self, **tables: Any) -> None:
        """Set top-level keys of `agent.toml`."""
        store.save(self.home, lambda document: document.update(tables))

    def set(self, section: str, name: str, table: dict[str, Any]) -> None:
        present = store.read_tables(store.read_text(self.home)).get(section, {})
        self.configure(**{section: present | {name: table}})

    def folder_job(self, name: str = "job", source: dict[str, Any] | None = None, **keys: Any) -> None:
        self.set(
            "jobs", name, keys | {"source": {"type": "filesystem", "directories": [str(self.files)]} | (source or {})}
        )

    def new_run(self, job: str = "job", **options: Any) -> Run:
        return Run(self.home, store.load(self.home), job, Options(**options))

    def run(self, job: str = "job", prepare: Callable[[Run], object] | None = None, **options: Any) -> Result:
        run = self.new_run(job, **options)
        if prepare:
            prepare(run)
        return execute(run)

    def log(self, result: Result) -> list[str]:
        with closing(connect(self.home.state)) as db:
            return [f"{event.item or ''}: {event.message}" for event in History(db).events(result.id, 10_000)]
