"""The runner of the agent, the commands and the library: it takes a run from its start to its recorded end."""

import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from loops_agent.config.model import Config, Job
from loops_agent.config.schedule import limit
from loops_agent.errors import AgentError, Cancelled, Postponed, cause
from loops_agent.home import Home
from loops_agent.run.run import Observer, Options, Run
from loops_agent.state.database import connect, explain
from loops_agent.state.history import History, Result, Status
from loops_agent.state.jobs import job_id
from loops_agent.state.schema import HISTORY, LEDGER
from loops_agent.text import counted, safe


class Runner:
    """Makes runs that have the present *config* and the *observers*, for `execute`."""

    def __init__(self, home: Home, config: Callable[[], Config], observers: Sequence[Observer] = ()) -> None:
        self.home, self._config, self.observers = home, config, list(observers)

    def new_run(self, name: str, options: Options | None = None, job: Job | None = None) -> Run:
        run = Run(self.home, self._config(), name, options, job)
        run.observers += self.observers
        return run


def exclusively(run: Run, job: str) -> AbstractContextManager[None]:
    """Wait until no other run, in any process, works on the ledger of *job*."""
    return run.holding(f"job-{job_id(run.db, job)}")


def execute(run: Run, work: Callable[[Run], None] | None = None, recorded: bool = True) -> Result:
    """Perform the job, or *work* in its name, within its time limit. Blocks; every error ends up in the result.

    A run that is not *recorded* takes no lock and leaves no history.
    """
    result, timer = run.result, threading.Timer(min(limit(run.time_limit), threading.TIMEOUT_MAX), run.time_out)
    result.started, timer.daemon = time.time(), True
    timer.start()
    if not recorded:
        run.db = connect(":memory:", LEDGER, HISTORY)
    try:
        with exclusively(run, run.name) if recorded else nullcontext():
            History(run.db).close_interrupted(run.name)
            result.status = "running"
            run.save()
            for observer in run.observers:
                observer.started(run)
            _perform(run, work or _job)
            run.save()
    except Exception as error:  # the state cannot be written, or the wait for the lock was cancelled
        _end(run, error)
    finally:
        timer.cancel()
    try:
        for observer in run.observers:
            observer.ended(run)
    finally:
        run.close()
    return result


def _job(run: Run) -> None:
    if run.job is None:
        raise AgentError(run.config.disabled.get(run.name, "The job no longer exists."))
    run.job.perform(run)


def _perform(run: Run, work: Callable[[Run], None]) -> None:
    result = run.result
    try:
        run.check_cancelled()
        work(run)
    except Exception as error:
        _end(run, error)
        return
    if result.failed:
        result.message = f"{counted(result.failed, 'item')} failed. {result.message}".strip()
    result.message, result.ended = safe(result.message), time.time()
    if result.status == "running":
        result.status = "partial" if result.failed else "ok"


def _end(run: Run, error: Exception) -> None:
    status: Status = "failed"
    if isinstance(error, Cancelled):
        status, message = "failed" if run.timed_out else "cancelled", run.stop_reason
    elif isinstance(error, Postponed):
        status, message = "postponed", str(error)
    elif isinstance(error, sqlite3.Error):
        message = explain(error)
    else:
        message = cause(error)
        if not isinstance(error, AgentError):
            import traceback

            run.log("debug", "".join(traceback.format_exception(error)))
    run.error = error.with_traceback(None)
    run.log("error" if status == "failed" else "info", message)
    run.result.message, run.result.ended, run.result.status = safe(message), time.time(), status
