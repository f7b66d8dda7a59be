"""Notifications, with or without a running agent."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from loops_agent.config.model import Config
from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.logger.incidents import Incidents, Message, trouble_of
from loops_agent.logger.settings import NotificationSettings
from loops_agent.run.run import Observer, Run
from loops_agent.state.database import connect
from loops_agent.state.schema import LEDGER
from loops_agent.text import safe

_STATE_ERRORS = (sqlite3.Error, AgentError)


class Notifier(Observer):
    """Calls *wake* when `deliver` may have something to do. All its methods block."""

    def __init__(self, home: Home, wake: Callable[[], object], clock: Callable[[], float] = time.time) -> None:
        self._home, self._wake, self._clock = home, wake, clock
        self.problems: dict[str, str] = {}  # by channel
        self._pings: dict[str, bool] = {}  # by job: whether it is healthy
        self._spare: sqlite3.Connection | None = None  # a full disk is just when a message is needed
        self._recording = threading.Lock()

    def ended(self, run: Run) -> None:
        settings, now = run.config.section(NotificationSettings), self._clock()
        if run.options.dry_run or not (settings.channels() or settings.ping.url):
            return
        with self._recording:
            try:
                incidents = Incidents(run.db, run.config)
                incidents.record(run, now)
                if self._spare:
                    Incidents(self._spare, run.config).close_if_over(run, now)
            except _STATE_ERRORS:
                self._spare = self._spare or connect(":memory:", LEDGER)
                incidents = Incidents(self._spare, run.config)
                incidents.record(run, now)
            if settings.ping.url and run.result.status not in ("postponed", "cancelled"):
                job = run.name if "{job}" in settings.ping.url else ""  # else one check stands for all jobs
                open_jobs = incidents.open_jobs()
                self._pings[job] = not (trouble_of(run) or (job in open_jobs if job else open_jobs))
        self._wake()

    def deliver(self, config: Config, repeating: list[str]) -> None:
        """Send what waits, oldest first. What a channel does not take stays. *repeating* jobs can become stale."""
        settings = config.section(NotificationSettings)
        self.problems = {name: why for name, why in self.problems.items() if name in (*settings.channels(), "ping")}
        while self._pings and settings.ping.url:
            from loops_agent.logger import channels

            self._attempt("ping", lambda: channels.ping(settings.ping, self._home, *self._pings.popitem()))
        if not settings.channels():
            return
        if self._spare:
            self._empty(Incidents(self._spare, config), settings)
        lock = self._home.lock("notifications")
        with suppress(*_STATE_ERRORS), closing(connect(self._home.state, LEDGER)) as db:
            if lock.acquire():
                try:
                    incidents = Incidents(db, config)
                    incidents.check_stale(repeating, self._clock())
                    self._empty(incidents, settings)
                finally:
                    lock.release()

    def test(self, config: Config) -> str:
        from loops_agent.logger import channels

        settings, title = config.section(NotificationSettings), f"a test from {config.machine}"
        message = Message("test", config.machine, "", title, f"This is {title}.", self._clock())
        if not settings.channels():
            raise AgentError("Neither e-mail nor a webhook is set up.")
        for channel in settings.channels():
            channels.send(channel, settings, self._home, message)
        return f"A test message was sent by {' and '.join(settings.channels())}."

    def _empty(self, incidents: Incidents, settings: NotificationSettings) -> None:
        for channel in settings.channels():
            for number, message in incidents.waiting(channel):
                from loops_agent.logger import channels

                if not self._attempt(channel, lambda: channels.send(channel, settings, self._home, message)):  # noqa: B023
                    break
                incidents.sent(number)

    def _attempt(self, channel: str, send: Callable[[], None]) -> bool:
        try:
            send()
        except AgentError as error:
            self.problems[channel] = safe(f"Notifications by {channel} cannot be sent. {error}")
            return False
        self.problems.pop(channel, None)
        return True
