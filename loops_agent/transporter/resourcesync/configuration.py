"""rspub-core's parameters, kept as a job and a target in `agent.toml`."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

from loops_agent.config import store
from loops_agent.config.convert import choice, convert, suggestion
from loops_agent.config.parse import check_name
from loops_agent.config.settings import fields
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.transporter.resourcesync.selector import absolute
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget

Table = dict[str, Any]
OF_TARGET = fields(ResourceSyncTarget)
OF_SOURCE = ("selector_file", "plugin_dir")
_FOLDERS = ("resource_dir", "description_dir", "plugin_dir")
_INSTEAD = {
    "select_mode|simple_select_file": "Pass the files to execute, or set selector_file.",
    "history_dir": "The change lists in metadata_dir are the history.",
    "zip_filename": "For a ZIP, use the strategy resourcedump.",
    r"(exp|imp)_scp_\w+": "To copy files to a server, add a job with an sftp:// target.",
}
_is_unnamed = re.compile("collection-[0-9a-f]{8}").fullmatch


class Strategy(Enum):
    resourcelist = 0
    new_changelist = 1
    inc_changelist = 2
    resourcedump = 3
    changedump = 4


@contextmanager
def as_value_error() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ValueError(str(error)) from None


def collections(tables: Table) -> dict[str, Table]:
    """The target of each job that publishes a collection."""
    targets = {name: t for name, t in tables.get("targets", {}).items() if t.get("type") == "resourcesync"}
    jobs = {name: job for name, job in tables.get("jobs", {}).items() if "source" in job}
    return {name: targets[job["target"]] for name, job in jobs.items() if job.get("target") in targets}


def read_tables(home: Home) -> Table:
    with as_value_error():
        return store.read_tables(store.read_text(home))


def remove(tables: store.Table, name: str) -> None:
    """Take a job and its target out. Its publication stays."""
    del tables["targets"][tables["jobs"].pop(name)["target"]]


def instead_of(key: str) -> str | None:
    """Return what to use in place of a parameter of rspub-core that has no counterpart."""
    return next((advice for pattern, advice in _INSTEAD.items() if re.fullmatch(pattern, key)), None)


def _plain(key: str, value: Any) -> Any:
    """*value* as it is written in `agent.toml`."""
    if advice := instead_of(key):
        raise ValueError(f"There is no parameter “{key}”. {advice}")
    if key not in OF_TARGET and key not in OF_SOURCE:
        raise ValueError(f"There is no parameter “{key}”. {suggestion(key, [*OF_TARGET, *OF_SOURCE])}")
    if value is None:
        return None
    if key == "strategy":
        number = isinstance(value, Strategy | int) or str(value).isdecimal()
        value = Strategy(int(value) if isinstance(value, str) else value).name if number else value
        return choice(value, Strategy.__members__, "strategy")
    if key in (*_FOLDERS, *OF_SOURCE):
        if not isinstance(value, str | os.PathLike) or value == "":
            raise ValueError(f"{key} must be a path.")
        [value] = absolute(value)
        if key in _FOLDERS and not os.path.isdir(value):
            raise ValueError(f"{key}: there is no folder {value}.")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class Configuration:
    """Parameters that were given, over those of the saved job. Raises `ValueError`."""

    def __init__(self, home: Home, name: str | None, parameters: Table) -> None:
        if name is not None:
            check_name(name)
        self.home, self.name = home, name
        self.given: Table = {}
        self.update(parameters)

    def update(self, parameters: Table) -> None:
        given = self.given | {key: _plain(key, value) for key, value in parameters.items()}
        self._model({"resource_dir": "/", "url_prefix": "http://localhost/"} | given)
        self.given = given

    @staticmethod
    def _model(table: Table) -> ResourceSyncTarget:
        with as_value_error():
            return convert(ResourceSyncTarget, {k: v for k, v in table.items() if k in OF_TARGET and v is not None})

    def _folder(self, table: Table) -> str:
        return self.home.resolve(os.path.join(table.get("resource_dir") or "", table.get("metadata_dir") or "metadata"))

    def job_name(self, tables: Table) -> str:
        """Without a name, it is the job that publishes to the same folder."""
        if self.name:
            return self.name
        folder = self._folder(self.given)
        found = next((name for name, target in collections(tables).items() if self._folder(target) == folder), None)
        return found or f"collection-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]}"

    def saved_source(self, tables: Table) -> Table:
        return dict(tables.get("jobs", {}).get(self.job_name(tables), {}).get("source", {}))

    def target(self, tables: Table) -> Table:
        table = collections(tables).get(self.job_name(tables))
        if table is None:  # rspub-core's default, unless that would remove a history
            has_history = any(Path(self._folder(self.given)).glob("changelist_*.xml"))
            table = {"type": "resourcesync", "strategy": "inc_changelist" if has_history else "resourcelist"}
        table = {**table, **{key: value for key, value in self.given.items() if key in OF_TARGET}}
        return {key: value for key, value in table.items() if value is not None}

    def value(self, key: str) -> Any:
        tables = read_tables(self.home)
        if key in OF_SOURCE:
            return (self.saved_source(tables) | self.given).get(key)
        value = self.target(tables).get(key, OF_TARGET[key].default)
        if key == "url_prefix" and value:
            return value.removesuffix("/") + "/"
        return Strategy[value] if key == "strategy" else value if value != "" else None

    def put(self, tables: store.Table, name: str, selection: Table | None) -> None:
        """Enter it as the job *name*. *selection* replaces the job's folders and selector file."""
        plain: Table = tables.unwrap() if hasattr(tables, "unwrap") else dict(tables)
        target, source, known = self.target(plain), self.saved_source(plain), collections(plain)
        self._model(target)
        if name not in known and (name in plain.get("jobs", {}) or name in ("local", *plain.get("targets", {}))):
            raise ValueError(f"The agent uses the name “{name}” for something else.")
        if "plugin_dir" in self.given:
            source["plugin_dir"] = self.given["plugin_dir"]
        if selection:
            source |= {"directories": None, "selector_file": None} | selection
        source = {"type": "filesystem"} | {key: value for key, value in source.items() if value is not None}
        job = {**plain.get("jobs", {}).get(name, {"target": name}), "source": source}
        for other, its_target in known.items():
            if other != name and _is_unnamed(other) and self._folder(its_target) == self._folder(target):
                remove(tables, other)
        for section, key, table in (("targets", job["target"], target), ("jobs", name, job)):
            store.put(tables, section, {**tables.get(section, {}), key: table})
