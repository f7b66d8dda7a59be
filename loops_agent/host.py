"""What services need of the agent."""

import sqlite3
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from loops_agent.config.model import Config, Job
from loops_agent.config.secrets import Secrets
from loops_agent.home import Home
from loops_agent.notices import Notices
from loops_agent.run.run import Options, Run
from loops_agent.state.history import Result

T = TypeVar("T")


class Host(Protocol):
    home: Home
    secrets: Secrets
    log: Logger
    notices: Notices
    reactor: Any  # its `seconds` are those of the wall clock
    config_listeners: list[Callable[[], object]]  # called on the reactor after each change
    running: int

    @property
    def config(self) -> Config: ...

    def reload(self) -> Deferred[None]:
        """Take up changes to `agent.toml` now."""

    def steady(self) -> float:
        """Return the seconds on a clock that is never set."""

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> Deferred[T]:
        """Do short blocking work off the reactor."""

    def in_background(self, work: Callable[[], T]) -> Deferred[T]:
        """Do blocking work that may hang, and must not keep the agent from ending."""

    def query(self, work: Callable[[sqlite3.Connection], T]) -> Deferred[T]:
        """Use the state database off the reactor."""

    def new_run(self, name: str, options: Options | None = None, job: Job | None = None) -> Run:
        """Make a run of the job *name*, or of a *job* that `agent.toml` does not have."""

    def perform(self, run: Run) -> Deferred[Result]:
        """Have the job's service do *run* now."""

    def postpone(self, run: Run, reason: str) -> Deferred[Result]:
        """Record *run* as postponed."""
