"""The record of runs: their results, their log, and the items that they changed."""

import sqlite3
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from loops_agent.state.database import decode, encode, transaction
from loops_agent.state.jobs import job_id

Status = Literal["queued", "running", "ok", "partial", "failed", "postponed", "cancelled"]
Level = Literal["debug", "info", "warn", "error"]
Change = Literal["created", "updated", "deleted"]


class Result(msgspec.Struct):
    """A run as the command line and the API report it."""

    job: str
    status: Status = "queued"
    created: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    failed: int = 0
    pending: int = 0
    held: int = 0  # deletions that wait for confirmation
    bytes: int = 0
    message: str = ""
    id: int = 0
    dry_run: bool = False
    started: float | None = None
    ended: float | None = None
    following: list[int] = []  # runs that were started because this one succeeded
    hold: int = 0  # names the `held` deletions, for a confirmation of just these

    def counts(self) -> str:
        names = ("created", "updated", "deleted", "unchanged", "failed", "pending")
        return ", ".join(f"{getattr(self, name):,} {name}" for name in names if getattr(self, name)) or "nothing found"


class Event(msgspec.Struct, gc=False):
    at: float
    level: Level
    message: str
    item: str | None = None


class Changed(msgspec.Struct, gc=False):
    """Items of one folder for which the target confirmed the same kind of change."""

    at: float
    change: Change
    folder: str
    names: list[str]


_RUNS = "SELECT j.name, r.result FROM runs r JOIN jobs j ON j.id = r.job"


def _result(row: Sequence[Any]) -> Result:
    result = msgspec.json.decode(row[1], type=Result)
    result.job = row[0]
    return result


class History:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def save(self, result: Result, events: Sequence[Event] = (), changes: Sequence[Changed] = ()) -> None:
        db, run = self._db, result.id
        with transaction(db):
            row = (run, job_id(db, result.job), result.status, result.dry_run, msgspec.json.encode(result))
            db.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", row)
            db.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?)",
                [(run, e.at, e.level, e.message, e.item and encode(e.item)) for e in events],
            )
            db.executemany(
                "INSERT INTO changes VALUES (?, ?, ?, ?, ?)",
                [(run, c.at, c.change, encode(c.folder), encode("\0".join(["", *c.names, ""]))) for c in changes],
            )

    def close_interrupted(self, job: str) -> None:
        """Mark the runs that a crash left open. The caller holds the job's lock."""
        for result in self.recent(job, 1):
            if result.status == "running":
                result.status, result.message = "failed", "The agent was stopped in the middle of this run."
                self.save(result)

    def prune(self, latest: Result, seconds: float, uneventful: int) -> None:
        """Drop the job's runs that are *seconds* older than *latest*, and the uneventful ones beyond that many.

        Called after each run, it has to look at only one run of the second kind.
        """
        db, job = self._db, job_id(self._db, latest.job)
        rows = db.execute("SELECT id FROM runs WHERE job = ? AND id < ?", (job, max(0, latest.id - int(seconds * 1e6))))
        expired = rows.fetchmany(200)
        rows.close()
        expired += db.execute(
            """SELECT id FROM (SELECT id FROM runs WHERE job = ? ORDER BY id DESC LIMIT 1 OFFSET ?)
            WHERE NOT EXISTS (SELECT 1 FROM changes WHERE run = id)""",
            (job, uneventful),
        )
        if expired:
            with transaction(db):
                for rows_of_run in ("events WHERE run", "changes WHERE run", "runs WHERE id"):
                    db.executemany(f"DELETE FROM {rows_of_run} = ?", expired)

    def get(self, run: int) -> Result | None:
        row = self._db.execute(f"{_RUNS} WHERE r.id = ?", (run,)).fetchone() if 0 < run < 2**63 else None
        return _result(row) if row else None

    def recent(self, job: str, limit: int, dry_runs: bool = True) -> list[Result]:
        """The newest first."""
        query = f"{_RUNS} WHERE j.name = ? AND r.dry_run <= ? ORDER BY r.id DESC LIMIT ?"
        return [_result(row) for row in self._db.execute(query, (job, dry_runs, limit))]

    def last_success(self, job: str) -> float | None:
        query = f"{_RUNS} WHERE j.name = ? AND r.status = 'ok' AND NOT r.dry_run ORDER BY r.id DESC LIMIT 1"
        row = self._db.execute(query, (job,)).fetchone()
        return _result(row).ended if row else None

    def events(self, run: int, limit: int, offset: int = 0) -> list[Event]:
        query = "SELECT at, level, message, item FROM events WHERE run = ? ORDER BY rowid LIMIT ? OFFSET ?"
        rows = self._db.execute(query, (run, limit, offset))
        return [Event(at, level, message, item and decode(item)) for at, level, message, item in rows]

    def changes(self, run: int, limit: int, offset: int = 0) -> list[Changed]:
        """*limit* and *offset* count batches, each of up to about a thousand items."""
        query = "SELECT at, change, folder, names FROM changes WHERE run = ? ORDER BY rowid LIMIT ? OFFSET ?"
        rows = self._db.execute(query, (run, limit, offset))
        return [Changed(at, change, decode(path), decode(names).split("\0")[1:-1]) for at, change, path, names in rows]
