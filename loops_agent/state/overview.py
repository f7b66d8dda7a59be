"""How each job stands."""

import sqlite3
import time

import msgspec

from loops_agent.config.model import Config
from loops_agent.home import Home
from loops_agent.state.database import migrate
from loops_agent.state.history import History, Result
from loops_agent.state.plans import PLANS, load_pauses
from loops_agent.state.standing import Standing, standing
from loops_agent.state.tally import tally


class JobOverview(msgspec.Struct):
    name: str
    summary: str
    state: str  # idle, queued, running, postponed, paused or disabled
    pending: int
    held: int
    last: Result | None  # the last run that has ended, dry runs aside
    note: str = ""  # why it is in this state
    schedule: str = "manual"
    next_run: float | None = None  # only while an agent runs; a retry counts
    watching: bool = False
    paused: bool = False  # by a pause of its own
    target: Standing = msgspec.field(default_factory=Standing)


def overview(db: sqlite3.Connection, home: Home, config: Config, most: int | None = None) -> list[JobOverview]:
    """A job that runs counts as idle here; the scheduler knows better. Counts may end at *most*."""
    migrate(db, PLANS)
    numbers, history, jobs = dict(db.execute("SELECT name, id FROM jobs")), History(db), []
    pauses, now = load_pauses(db), time.time()
    queued, waiting = tally(db, most)
    for name in (*config.jobs, *config.disabled):
        number, job = numbers.get(name, 0), config.jobs.get(name)
        last = next((result for result in history.recent(name, 2, dry_runs=False) if result.status != "running"), None)
        pending, held = queued[number], waiting[number]
        if job is None:
            jobs.append(JobOverview(name, "", "disabled", pending, held, last, config.disabled[name]))
            continue
        note = pauses.reason(name, now) or ""
        jobs.append(JobOverview(name, job.summary(), "paused" if note else "idle", pending, held, last, note))
        jobs[-1].target = standing(db, home, config, name)
        jobs[-1].schedule, jobs[-1].paused = job.schedule, pauses.get(name, 0) > now
    return jobs
