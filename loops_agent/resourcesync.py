"""Publishes ResourceSync collections from Python, with the names of rspub-core. It blocks, and needs no reactor."""

import os
import tempfile
import warnings
from contextlib import closing
from typing import Any

from loops_agent import standalone
from loops_agent.config import store
from loops_agent.config.model import Config
from loops_agent.config.parse import check_name, parse
from loops_agent.crawler.filesystem.predicates import (
    GateBuilder,
    GateBuilderException,
    and_,
    directory_pattern_predicate,
    filename_pattern_predicate,
    gate,
    hidden_file_predicate,
    last_modified_after_predicate,
    nand_,
    nor_,
    not_,
    or_,
    xnor_,
    xor_,
)
from loops_agent.crawler.filesystem.selector import read_selector, write_selector
from loops_agent.home import Home
from loops_agent.run.run import Options, Run
from loops_agent.run.runner import execute
from loops_agent.state.database import connect
from loops_agent.state.history import Result
from loops_agent.state.jobs import forget_job
from loops_agent.state.schema import HISTORY, LEDGER
from loops_agent.transporter.resourcesync import configuration, observed
from loops_agent.transporter.resourcesync.configuration import Configuration, Strategy, Table, as_value_error
from loops_agent.transporter.resourcesync.observers import (
    EventObserver,
    ExecutorEvent,
    Observable,
    Observer,
    ObserverInterruptException,
    SelectorEvent,
)
from loops_agent.transporter.resourcesync.selector import File, Paths, Selector, absolute

__all__ = [
    "Configurations",
    "EventObserver",
    "ExecutorEvent",
    "GateBuilder",
    "GateBuilderException",
    "Observer",
    "ObserverInterruptException",
    "ResourceSync",
    "Selector",
    "SelectorEvent",
    "Strategy",
    "and_",
    "directory_pattern_predicate",
    "filename_pattern_predicate",
    "gate",
    "hidden_file_predicate",
    "last_modified_after_predicate",
    "nand_",
    "nor_",
    "not_",
    "or_",
    "xnor_",
    "xor_",
]
MAX_FOLDERS = 100  # in agent.toml; more go to a selector file


def _is_parameter(name: str) -> bool:
    return name in configuration.OF_TARGET or name in configuration.OF_SOURCE


class ResourceSync(Observable):
    """*config_name* is a job of the agent in *home*, which is made or changed by `execute`.

    The parameters are the keys of a `resourcesync` target, `selector_file` and `plugin_dir`. They can be read and set
    as attributes too, and a bad one raises `ValueError`. `is_saving_sitemaps=False` makes each run a dry run.
    """

    def __init__(
        self, config_name: str | None = None, *, home: File | None = None, is_saving_sitemaps: bool = True, **given: Any
    ) -> None:
        super().__init__()
        self.is_saving_sitemaps, self._home = is_saving_sitemaps, Home(home)
        if config_name is None and "resource_dir" not in given:
            config_name = Configurations.current
        if config_name and not given and config_name not in Configurations.list_configurations(home):
            raise ValueError(f"There is no configuration “{config_name}”.")
        self._configuration = Configuration(self._home, config_name, given)

    def __getattr__(self, name: str) -> Any:
        if not _is_parameter(name):
            raise AttributeError(name)
        return self._configuration.value(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_parameter(name) or configuration.instead_of(name):
            self._configuration.update({name: value})
        else:
            super().__setattr__(name, value)

    def configuration_name(self) -> str:
        return self._configuration.job_name(configuration.read_tables(self._home))

    def save_configuration_as(self, name: str) -> None:
        """Save without publishing, and go by that name from now on."""
        check_name(name)
        self._home.create()
        own = self._kept_selector(self.configuration_name())
        has_source = self.selector_file or self._configuration.saved_source(configuration.read_tables(self._home))
        filenames = Selector(own) if self.selector_file == own else None if has_source else Selector()
        selection = self._selection(filenames, self._kept_selector(name))
        with as_value_error():
            store.save(self._home, lambda tables: self._configuration.put(tables, name, selection))
        self._configuration.name = name

    def execute(self, filenames: Paths | None = None, start_new: bool = False, confirm_delete: bool = False) -> Result:
        """Publish the files and folders *filenames*, or else those of `selector_file` or of the saved job.

        Raises `AgentError` if the run fails. It warns if single files fail, or if so many have vanished that their
        deletion waits for *confirm_delete*. *start_new* drops the change history, and waits for nothing.
        """
        self._home.create()
        name, dry = self.configuration_name(), not self.is_saving_sitemaps
        config = self._config(name, {"directories": ["."]})
        target: Any = config.targets[getattr(config.jobs[name], "target", "")]
        if not dry and (start_new or not target.keeps_history):
            folder = target.metadata_folder(self._home)
            self.observers_confirm(ExecutorEvent.clear_metadata_directory, metadata_dir=folder)
        with tempfile.TemporaryDirectory() as scratch:
            selection = self._selection(filenames, f"{scratch}/selector.csv" if dry else self._kept_selector(name))
            if selection is None and not self._has_selection(name):
                raise RuntimeError("Give filenames, or set selector_file.")
            config = self._config(name, selection)
            if not dry:
                with as_value_error():
                    store.save(self._home, lambda tables: self._configuration.put(tables, name, selection))
            options = Options(dry_run=dry, verify=start_new, confirm_delete=confirm_delete)
            with standalone.runner(self._home, config) as runner:
                return self._run(runner.new_run(name, options), start_new)

    def _config(self, name: str, selection: Table | None) -> Config:
        tables = configuration.read_tables(self._home)
        self._configuration.put(tables, name, selection)
        with as_value_error():
            return parse(tables, self._home)

    def _kept_selector(self, name: str) -> str:
        return str(self._home.path / "selectors" / f"{name}.csv")

    def _has_selection(self, name: str) -> bool:
        source, own = self._configuration.saved_source(configuration.read_tables(self._home)), self._kept_selector(name)
        return bool(source) and (source.get("selector_file") != own or bool(read_selector(own)[0]))

    def _selection(self, filenames: Paths | None, file: str) -> Table | None:
        """The keys of a source that selects *filenames*, with the help of *file* if need be."""
        if filenames is None:
            if not (given := self._configuration.given.get("selector_file")):
                return None
            includes, excludes = read_selector(given, os.getcwd())
            if (includes, excludes) == read_selector(given):  # the agent reads it alike
                return {"selector_file": given}
        elif isinstance(filenames, Selector) and not filenames.observers:
            includes, excludes = sorted(filenames.includes), sorted(filenames.excludes)
        else:
            includes, excludes = list(absolute(filenames)), []
        if not excludes and 0 < len(includes) <= MAX_FOLDERS and all(map(os.path.isdir, includes)):
            return {"directories": includes}
        os.makedirs(os.path.dirname(file), exist_ok=True)
        write_selector(file, includes, excludes)
        return {"selector_file": file}

    def _run(self, run: Run, anew: bool) -> Result:
        job: Any = run.job
        target: Any = run.config.targets[job.target]
        result = execute(run, lambda run: observed.publish(run, job.source, target, self, anew))
        if run.error:
            raise run.error
        if result.status != "ok":
            advice = " To publish them, pass confirm_delete=True." if result.held else ""
            warnings.warn(f"{run.name}: {result.message or result.counts()}{advice}", RuntimeWarning, stacklevel=3)
        return result


class Configurations:
    """The agent's jobs that publish a collection."""

    current: str | None = None  # what a `ResourceSync` with neither a name nor a `resource_dir` uses

    @staticmethod
    def list_configurations(home: File | None = None) -> list[str]:
        return sorted(configuration.collections(configuration.read_tables(Home(home))))

    @staticmethod
    def load_configuration(name: str, home: File | None = None) -> ResourceSync:
        loaded, Configurations.current = ResourceSync(name, home=home), name
        return loaded

    @staticmethod
    def current_configuration_name() -> str:
        return Configurations.current or "DEFAULT"

    @staticmethod
    def save_configuration_as(name: str, home: File | None = None) -> None:
        ResourceSync(home=home).save_configuration_as(name)
        Configurations.current = name

    @staticmethod
    def remove_configuration(name: str, home: File | None = None) -> bool:
        """Whether there was one. Its publication stays, and can be continued."""
        if name not in Configurations.list_configurations(home):
            return False
        with as_value_error():
            store.save(Home(home), lambda tables: configuration.remove(tables, name))
        with closing(connect(Home(home).state, LEDGER, HISTORY)) as db:
            forget_job(db, name)
        if Configurations.current == name:
            Configurations.current = None
        return True
