"""One run of the watches: check what is due, record it, deliver the new versions and tell the user."""

import json
import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from loops_agent.errors import AgentError, TargetUnavailable
from loops_agent.net.limiter import HostLimiter
from loops_agent.run.pipeline import move
from loops_agent.run.run import Observer, Run
from loops_agent.text import counted
from loops_agent.watches.crawler import ReportCrawler
from loops_agent.watches.model import Directions
from loops_agent.watches.settings import WatchSettings
from loops_agent.watches.store import AMONG
from loops_agent.watches.task_queue import TaskQueue, next_due

if TYPE_CHECKING:
    from loops_agent.watches.queue.pool import QueuePool
    from loops_agent.watches.tasks import Pool

GATHER_SECONDS = 0.02  # outcomes are recorded in batches
DELIVER_SECONDS = 30  # a long run delivers on the way
STARTS: dict[str, float] = {}  # a registry's limits outlast a run


class Checking(Observer):
    """Give `perform` to `execute`. With *only*, the other watches are left alone even if they are due."""

    def __init__(self, only: Sequence[int] | None = None) -> None:
        self._only = only
        self._told: list[int] = []

    def perform(self, run: Run) -> None:
        settings, tasks_due = run.config.section(WatchSettings), TaskQueue(run.db, self._only)
        run.observers.append(self)
        try:
            if (due := next_due(run.db)) is not None and due <= time.time():
                with closing(_pool(run, settings)) as pool:
                    self._check(run, settings, tasks_due, pool)
        except AgentError:  # the queue is down, which need not keep back what is ready
            with suppress(AgentError):
                _deliver(run, settings)
            raise
        finally:
            self._tell(run)
        _deliver(run, settings)
        # Each run sees only some watches. The trouble lasts until all are well, or each run would end and reopen it.
        query = "SELECT count(*) FROM watches WHERE error IS NOT NULL AND work_id IS NOT NULL"
        failing = 0 if self._only else run.db.execute(query).fetchone()[0]
        run.result.message = (
            f"Checked {counted(tasks_due.checked, 'package')}: {counted(tasks_due.new, 'new version')}."
        )
        if failing:
            run.result.status = "partial"
            run.result.message += f" The last check failed for {counted(failing, 'package')}."

    def _check(self, run: Run, settings: WatchSettings, tasks_due: TaskQueue, pool: "Pool | QueuePool") -> None:
        deliver_at = time.monotonic() + DELIVER_SECONDS
        while True:
            if tasks := tasks_due.take(pool.window):
                run.expected += len(tasks)
                pool.submit(tasks)
            if not tasks_due.under_way:
                return
            run.sleep(GATHER_SECONDS)
            if outcomes := pool.outcomes(0.5):
                run.handled += len(outcomes)
                for purl, error in tasks_due.record(outcomes):
                    run.fail(purl, error)
            if time.monotonic() > deliver_at:
                with suppress(AgentError):  # the last delivery of the run reports it
                    _deliver(run, settings)
                run.save()
                deliver_at = time.monotonic() + DELIVER_SECONDS

    def _tell(self, run: Run) -> None:
        query = """SELECT r.id, w.type, w.namespace, w.name, r.version
            FROM watch_reports r CROSS JOIN watches w ON w.id = r.watch WHERE untold ORDER BY r.id"""
        for number, kind, namespace, name, version in run.db.execute(query).fetchall():
            news = f"New version: pkg:{kind}/{namespace}{'/' if namespace else ''}{name} {version}"
            run.log("info", news)
            run.notify(news)
            self._told.append(number)

    def ended(self, run: Run) -> None:
        """This comes after the notifier has stored its message, so a crash cannot lose the news."""
        with suppress(sqlite3.Error):
            run.db.execute(f"UPDATE watch_reports SET untold = 0 WHERE id {AMONG}", (json.dumps(self._told),))


def _pool(run: Run, settings: WatchSettings) -> "Pool | QueuePool":
    if settings.queue:
        from loops_agent.watches.queue.pool import QueuePool

        return QueuePool(run, settings)
    from loops_agent.watches.session import Session
    from loops_agent.watches.tasks import Pool

    return Pool(Session(Directions.of(settings), settings, run.home, HostLimiter(STARTS)))


def _deliver(run: Run, settings: WatchSettings) -> None:
    if not settings.target:
        return
    if settings.target not in run.config.targets:
        raise AgentError(f"The target “{settings.target}” cannot be loaded.")
    crawler = ReportCrawler(run.db)
    try:
        move(run, crawler, run.config.targets[settings.target].transporter(run))
    except TargetUnavailable:  # the ledger has them as pending now
        crawler.mark_listed()
        raise
    crawler.mark_listed()
    if not run.result.pending:  # an earlier delivery of this run may have left some
        run.result.status = "running"
