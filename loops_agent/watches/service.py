"""Tells the scheduler when the next watch is due. Without watches it loads none of the working code."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress

from twisted.internet.defer import Deferred

from loops_agent.errors import AgentError
from loops_agent.run.run import Run
from loops_agent.scheduler.service import ScheduledHost
from loops_agent.state.history import Result
from loops_agent.watches.job import WatchJob
from loops_agent.watches.settings import WatchSettings
from loops_agent.watches.store import RUN
from loops_agent.workers import RunService

CANCELLED_SECONDS = 3600  # what a cancelled run has left waits for so long


def _has_watches(db: sqlite3.Connection) -> bool:
    made = db.execute("SELECT 1 FROM schemas WHERE name = 'watches'").fetchone()
    return bool(made and db.execute("SELECT 1 FROM watches").fetchone())


def _next_run(db: sqlite3.Connection, at_once: bool) -> float | None:
    if not _has_watches(db):
        return None
    from loops_agent.watches.task_queue import next_due

    if at_once:  # the clock may have been set back
        db.execute("UPDATE watches SET due = 0 WHERE due > 0 AND checked > ?", (time.time() + 3600,))
    return 0 if at_once else next_due(db)


class WatchService(RunService):
    def __init__(self, agent: ScheduledHost) -> None:
        super().__init__(agent.reactor)
        self._agent = agent
        self._settings: object = None
        agent.scheduler.add_job(RUN, WatchJob())
        agent.config_listeners.append(self._configured)
        agent.clock.listeners.append(lambda: self._plan(at_once=True))

    def startService(self) -> None:
        super().startService()  # type: ignore[no-untyped-call]
        self._configured()

    def wake(self) -> None:
        """Call this after changing a watch."""
        self._plan()

    def check(self) -> int:
        """Have a run check what is due, even in a pause. Return its number."""
        return self._agent.scheduler.submit(RUN, force=True).id

    def perform(self, run: Run, work: Callable[[Run], None] | None = None) -> Deferred[Result]:
        def plan(result: Result) -> Result:
            rests = result.status == "cancelled" and self._agent.scheduler.paused_until() is None
            self._plan(not_before=time.time() + CANCELLED_SECONDS * rests, after_retry=True)
            return result

        return super().perform(run, work).addCallback(plan)

    def _configured(self) -> None:
        """At the start, and with other settings, there may be something to deliver or tell."""
        config = self._agent.config
        settings = config.section(WatchSettings)
        if (now := (settings, config.targets.get(settings.target), config.machine)) != self._settings:
            self._settings = now
            self._plan(at_once=True)

    def _plan(self, at_once: bool = False, not_before: float = 0, after_retry: bool = False) -> None:
        async def plan() -> None:
            due: float | None = time.time() + 60  # if the state cannot be read, that run says why
            with suppress(AgentError, sqlite3.Error):
                due = await self._agent.query(lambda db: _next_run(db, at_once))
            self._agent.scheduler.run_at(RUN, None if due is None else max(due, not_before, 1), after_retry)

        if self.running:
            Deferred.fromCoroutine(plan())
