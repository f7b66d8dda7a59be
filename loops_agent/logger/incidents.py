"""Decides what is worth a message, and keeps each message until a channel has taken it."""

import sqlite3
from typing import Literal

import msgspec

from loops_agent.config import units
from loops_agent.config.model import Config
from loops_agent.errors import TargetUnavailable
from loops_agent.logger.settings import NotificationSettings, Occasion
from loops_agent.run.run import Run
from loops_agent.state.database import Schema, migrate, transaction
from loops_agent.state.jobs import job_id, job_names

MAX_NEWS = 200  # lines of one message
MAX_WAITING = 1000  # messages
Trouble = Literal["partial", "target", "failed"]

NOTIFICATIONS = Schema(
    "notifications",
    [
        """
        CREATE TABLE health (
            job INTEGER PRIMARY KEY,
            since REAL NOT NULL, -- the last success, or when the job was first seen
            trouble TEXT, -- of the open incident
            stale INTEGER NOT NULL DEFAULT 0
        );
        CREATE TABLE outbox (id INTEGER PRIMARY KEY, channel TEXT NOT NULL, message BLOB NOT NULL)
        """
    ],
)


class Message(msgspec.Struct):
    """Also the body of a webhook call."""

    event: Occasion | Literal["test"]
    machine: str
    job: str
    title: str
    text: str
    at: float
    run: int | None = None


def trouble_of(run: Run) -> Trouble | None:
    result = run.result
    if result.status == "failed":
        return "target" if isinstance(run.error, TargetUnavailable) else "failed"
    # Without a message, something is merely still being written.
    return "partial" if result.status == "partial" and result.message else None


class Incidents:
    def __init__(self, db: sqlite3.Connection, config: Config) -> None:
        migrate(db, NOTIFICATIONS)
        self._db, self._config, self._settings = db, config, config.section(NotificationSettings)

    def _health(self, job: str, now: float) -> tuple[int, float, Trouble | None, bool]:
        number = job_id(self._db, job)
        self._db.execute("INSERT OR IGNORE INTO health (job, since) VALUES (?, ?)", (number, now))
        query = "SELECT since, trouble, stale FROM health WHERE job = ?"
        since, trouble, stale = self._db.execute(query, (number,)).fetchone()
        return number, since, trouble, stale

    def _tell(self, event: Occasion, job: str, what: str, text: str, now: float, run: int | None = None) -> None:
        if event in self._settings.on:
            title = f"{job} on {self._config.machine} {what}"
            message = Message(event, self._config.machine, job, title, f"{title}.\n{text}".strip(), now, run)
            for channel in self._settings.channels():
                self._db.execute("INSERT INTO outbox VALUES (NULL, ?, ?)", (channel, msgspec.json.encode(message)))
            self._db.execute("DELETE FROM outbox WHERE id <= last_insert_rowid() - ?", (MAX_WAITING,))

    def record(self, run: Run, now: float) -> None:
        with transaction(self._db):
            if run.news:
                more = [f"… and {len(run.news) - MAX_NEWS:,} more."] if len(run.news) > MAX_NEWS else []
                self._tell("news", run.name, "has news", "\n".join(run.news[:MAX_NEWS] + more), now, run.result.id)
            if trouble := trouble_of(run):
                number, _, before, _ = self._health(run.name, now)
                if before is None or (before == "partial" and trouble != "partial"):
                    what = "needs attention" if trouble == "partial" else "has failed"
                    self._tell("failure", run.name, what, run.result.message, now, run.result.id)
                    self._db.execute("UPDATE health SET trouble = ? WHERE job = ?", (trouble, number))
            self.close_if_over(run, now)

    def close_if_over(self, run: Run, now: float) -> None:
        """Close the job's incident, if *run* proves that it is over."""
        if run.result.status not in ("ok", "partial") or trouble_of(run):
            return
        number, _, before, stale = self._health(run.name, now)
        is_whole = not run.options.pending_only and run.options.hints is None
        if is_whole or before in (None, "target"):
            if before or stale:
                self._tell("recovery", run.name, "works again", run.result.counts(), now, run.result.id)
            self._db.execute("UPDATE health SET since = ?, trouble = NULL, stale = 0 WHERE job = ?", (now, number))

    def check_stale(self, jobs: list[str], now: float) -> None:
        limit = self._settings.stale_after
        with transaction(self._db):
            for job in jobs:
                number, since, _, stale = self._health(job, now)
                if not stale and now - since > units.duration(limit):
                    self._tell("stale", job, f"has not succeeded for {limit}", "", now)
                    self._db.execute("UPDATE health SET stale = 1 WHERE job = ?", (number,))

    def open_jobs(self) -> set[str]:
        """The jobs with an open incident, and the agent's own runs, such as `[watch]`, that have one."""
        names, query = job_names(self._db), "SELECT job FROM health WHERE trouble IS NOT NULL OR stale"
        troubled = [names.get(job, "") for (job,) in self._db.execute(query)]
        jobs = {*self._config.jobs, *self._config.disabled}
        return {name for name in troubled if name in jobs or name.startswith("[")}

    def waiting(self, channel: str) -> list[tuple[int, Message]]:
        rows = self._db.execute("SELECT id, message FROM outbox WHERE channel = ? ORDER BY id", (channel,))
        return [(number, msgspec.json.decode(message, type=Message)) for number, message in rows]

    def sent(self, number: int) -> None:
        self._db.execute("DELETE FROM outbox WHERE id = ?", (number,))
