"""The schedules of all jobs and the pauses, kept in step with the configuration and the state database."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from twisted.internet.defer import Deferred, DeferredLock
from twisted.python.failure import Failure

from loops_agent.config.model import Config, Job
from loops_agent.config.scheduler import SchedulerSettings
from loops_agent.errors import AgentError, cause
from loops_agent.host import Host
from loops_agent.scheduler.job_schedule import PENDING_ONLY, JobSchedule
from loops_agent.state.database import connect, explain
from loops_agent.state.overview import JobOverview, overview
from loops_agent.state.plans import PLANS, Pauses, Plan, load_pauses, load_plans, save_pause, save_plans
from loops_agent.state.schema import HISTORY, LEDGER

T = TypeVar("T")
AGAIN_SECONDS = 10  # after the database has failed


class Timetable:
    """Calls *changed* when jobs have come, gone or changed."""

    def __init__(self, host: Host, changed: Callable[[], object]) -> None:
        self._host, self._changed = host, changed
        self.schedules: dict[str, JobSchedule] = {}
        self.builtin: dict[str, Job] = {}
        self.wanted_at: dict[str, tuple[float | None, bool]] = {}  # see `SchedulerService.run_at`
        self.pauses = Pauses()
        self.loading = False
        self._config: Config | None = None
        self._saved: dict[str, Plan] = {}
        self._turns = DeferredLock()
        self._failed_at: float | None = None

    def _query(self, work: Callable[[sqlite3.Connection], T]) -> Deferred[T]:
        def connected() -> T:
            try:
                with closing(connect(self._host.home.state, LEDGER, HISTORY, PLANS)) as db:
                    return work(db)
            except sqlite3.Error as error:
                raise AgentError(explain(error)) from error

        return self._turns.run(self._host.in_background, connected)

    def _failed(self, failure: Failure) -> None:
        if self._failed_at is None:
            self._host.log.error("Schedules cannot be kept: {why}", why=cause(failure.value or Exception()))
        self._failed_at = self._host.steady()

    def _resting(self) -> bool:
        return self._failed_at is not None and self._host.steady() < self._failed_at + AGAIN_SECONDS

    def update(self) -> None:
        """Take up the present configuration."""
        config = self._host.config
        if config is self._config or self.loading or self._resting():
            return

        def read(db: sqlite3.Connection) -> tuple[dict[str, Plan], Pauses, list[JobOverview]]:
            return load_plans(db), load_pauses(db), overview(db, self._host.home, config)

        def done(_: object) -> None:
            self.loading = False
            self._changed()

        self.loading = True
        self._query(read).addCallback(lambda found: self._adopt(config, *found)).addErrback(self._failed).addBoth(done)

    def _adopt(self, config: Config, plans: dict[str, Plan], pauses: Pauses, jobs: list[JobOverview]) -> None:
        now, steady, before = self._host.reactor.seconds(), self._host.steady(), self.schedules
        earlier, self._config = self._config or config, config
        self.schedules, self.pauses, self._saved, self._failed_at = {}, pauses, plans, None
        for found in jobs:
            if not (job := config.jobs.get(found.name)):
                continue
            timezone = config.section(SchedulerSettings).timezone_of(job)
            if entry := before.get(found.name):
                entry.configure(job, timezone, now)
                if entry.retry and config.basis(found.name) != earlier.basis(found.name):  # it may be the cure
                    entry.retry_at = steady
            else:
                entry = JobSchedule(job, timezone, plans.get(found.name, Plan()), now)
                last = found.last
                is_behind = found.pending or (last and last.pending and last.status != "ok")
                if is_behind and job.delivers_pending() and not (last and last.status == "cancelled"):
                    entry.add(PENDING_ONLY)
            self.schedules[found.name] = entry
        for name, job in self.builtin.items():
            self.schedules[name] = before.get(name) or JobSchedule(job, "", Plan(), now)

    def save(self, unfinished: set[str], last: bool = False) -> Deferred[None] | None:
        """Write what has changed. The jobs *unfinished* have a run that a restart should take up again."""
        if not last and (self._turns.locked or self._resting()):
            return None
        plans = {
            name: entry.plan(name in unfinished) for name, entry in self.schedules.items() if name not in self.builtin
        }
        changed = {
            name: plan
            for name, plan in plans.items()
            # A job that has just been renamed must not be entered again under its old name.
            if name in self._host.config.jobs and (plan != self._saved.get(name, Plan()) or self._turns.locked)
        }
        if not changed:
            return None

        def saved(_: object) -> None:
            self._saved, self._failed_at = self._saved | changed, None
            self._changed()

        return self._query(lambda db: save_plans(db, changed)).addCallbacks(saved, self._failed)

    def set_pause(self, job: str | None, until: float) -> Deferred[None]:
        """It is in force at once, and also if it cannot be saved."""

        def again(outcome: T) -> T:  # a load that was under way has brought back the old one
            self.pauses[job] = until
            return outcome

        self.pauses[job] = until
        return self._query(lambda db: save_pause(db, job, until)).addBoth(again)
