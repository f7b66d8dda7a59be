"""One execution of a job: its state, its progress and its events."""

import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec import structs

from loops_agent.config.model import Config, Job, Requirements, SourceJob
from loops_agent.config.scheduler import SchedulerSettings
from loops_agent.config.secrets import Secrets
from loops_agent.config.settings import Settings
from loops_agent.errors import Cancelled
from loops_agent.home import Home
from loops_agent.run.context import Options
from loops_agent.state.database import connect
from loops_agent.state.guard import current_hold
from loops_agent.state.history import Change, Changed, Event, History, Level, Result
from loops_agent.state.ledger import Ledger
from loops_agent.state.schema import HISTORY, LEDGER
from loops_agent.text import safe

__all__ = ["Observer", "Options", "Run"]

MAX_EVENTS = 10_000  # of one run; the ledger still has the cause of each failed item
_numbering = threading.Lock()
_last_number = 0


def _next_number() -> int:
    """Microseconds since the epoch, so that a run has its number before it touches the database."""
    global _last_number
    with _numbering:
        _last_number = max(_last_number + 1, time.time_ns() // 1000)
        return _last_number


class Observer:
    """Is told, on the thread of the run, what happens. It must not raise."""

    def started(self, run: "Run") -> None:
        pass

    def event(self, run: "Run", event: Event) -> None:
        pass

    def changed(self, run: "Run", changed: Changed) -> None:
        pass

    def ended(self, run: "Run") -> None:
        pass


class Run:
    """Other threads may read `result` and the progress figures, and may `cancel`. The rest is for its own thread.

    Crawlers and transporters see it as a `Context`. A *job* is given if the configuration has none of that name.
    """

    def __init__(
        self, home: Home, config: Config, name: str, options: Options | None = None, job: Job | None = None
    ) -> None:
        self._job = job
        self.home = home
        self.config = config
        self.name = name
        self.owner = name  # the job whose ledger it works on
        self.options = options or Options()
        self.secrets = Secrets(home)
        self.observers: list[Observer] = []
        self.result = Result(name, id=_next_number(), dry_run=self.options.dry_run)
        self.expected = 0  # items found so far that need a closer look
        self.handled = 0  # of those
        self.expected_bytes = 0  # of the documents opened so far
        self.moved_bytes = 0  # of those, unconfirmed ones too
        self.error: Exception | None = None  # what made it fail
        self.stop_reason = ""
        self.timed_out = False
        self.must_not_wait = False  # set from outside: another run waits, so this one waits for no item
        self.news: list[str] = []  # see `notify`
        self._stop = threading.Event()
        self._events: list[Event] = []
        self._changes: list[Changed] = []
        self._logged = 0
        self._confirmed: int | None = None

    @property
    def job(self) -> Job | None:
        """`None` if it has been removed or disabled."""
        return self._job or self.config.jobs.get(self.name)

    @property
    def id(self) -> int:
        return self.result.id

    @property
    def machine(self) -> str:
        return self.config.machine

    @property
    def requirements(self) -> Requirements:
        job = self.job if self.owner == self.name else self.config.jobs[self.owner]
        return job.requirements(self.config, self.home) if isinstance(job, SourceJob) else Requirements()

    @property
    def time_limit(self) -> str:
        return (self.job and self.job.timeout) or self.config.section(SchedulerSettings).timeout

    def outputs(self) -> set[str]:
        return self.config.outputs(self.home)

    def secret(self, settings: Settings, name: str = "password") -> str | None:
        return self.secrets.get(settings, name)

    @cached_property
    def db(self) -> sqlite3.Connection:
        return connect(self.home.state, LEDGER, HISTORY)

    @cached_property
    def ledger(self) -> Ledger:
        ledger = Ledger(self.db, self.owner, {*self.config.jobs, *self.config.disabled})
        return Ledger.scratch_copy(self.home.state, self.owner, ledger.peers) if self.options.dry_run else ledger

    @contextmanager
    def on_ledger_of(self, job: str) -> Iterator[None]:
        """Work for another job, as a transfer job does."""
        self.owner = job
        try:
            yield
        finally:
            self._close_ledger()
            self.owner = self.name

    def confirmed_hold(self, db: sqlite3.Connection) -> int:
        """The number up to which held deletions are released. Ask before anything is added to the hold."""
        if not self.options.confirm_delete:
            return 0
        if self._confirmed is None:
            latest = current_hold(db, self.owner).number
            self._confirmed = latest if self.options.hold is None else min(latest, self.options.hold)
        return self._confirmed

    def report(self) -> Result:
        """The result so far. It does not count as ended before the scheduler has started the following jobs."""
        if self.result.status in ("queued", "running"):
            return structs.replace(self.result, pending=max(0, self.expected - self.handled))
        return structs.replace(self.result, status="running")

    def cancel(self, reason: str = "Cancelled.") -> None:
        self.stop_reason = self.stop_reason or reason
        self._stop.set()

    def time_out(self) -> None:
        """Cancel it at its time limit. It then counts as failed, so that the user is told."""
        self.timed_out = self.timed_out or not self.stop_reason
        self.cancel(f"The run was stopped at its time limit of {self.time_limit}.")

    def check_cancelled(self) -> None:
        if self.stop_reason:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._stop.wait(seconds)
        self.check_cancelled()

    @contextmanager
    def holding(self, name: str, shared: bool = False) -> Iterator[None]:
        lock = self.home.lock(name)
        while not lock.acquire(shared=shared):
            self.sleep(0.1)
        try:
            yield
        finally:
            lock.release()

    def add_progress(self, size: int) -> None:
        self.moved_bytes += size

    def log(self, level: Level, message: str, item: str | None = None) -> None:
        self._logged += 1
        if self._logged > MAX_EVENTS and item is not None:
            return
        event = Event(time.time(), level, safe(message), item)
        self._events.append(event)
        for observer in self.observers:
            observer.event(self, event)

    def notify(self, message: str) -> None:
        """Have the user told this when the run ends, whatever its status. All news of a run make one notification."""
        self.news.append(safe(message))

    def fail(self, item: str, message: str) -> None:
        self.result.failed += 1
        self.log("error", message, item)

    def changed(self, change: Change, folder: str, names: Iterable[str]) -> None:
        """Count and list items that the target has confirmed."""
        changed = Changed(time.time(), change, folder, list(names))
        setattr(self.result, change, getattr(self.result, change) + len(changed.names))
        self._changes.append(changed)
        for observer in self.observers:
            observer.changed(self, changed)

    def save(self) -> None:
        """Write the result so far, and what was logged since the last call, to the history."""
        History(self.db).save(self.result, self._events, self._changes)
        self._events, self._changes = [], []

    def close(self) -> None:
        self._close_ledger()
        if db := self.__dict__.pop("db", None):
            db.close()

    def _close_ledger(self) -> None:
        if (ledger := self.__dict__.pop("ledger", None)) and self.options.dry_run:
            ledger.db.close()
