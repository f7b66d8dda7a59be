"""Keeps the history from growing without end."""

import sqlite3
from contextlib import suppress

from loops_agent.config import units
from loops_agent.errors import AgentError
from loops_agent.logger.settings import LoggingSettings
from loops_agent.run.run import Observer, Run
from loops_agent.state.history import History

UNEVENTFUL_RUNS = 200  # of each job


class Retention(Observer):
    def ended(self, run: Run) -> None:
        seconds = units.duration(run.config.section(LoggingSettings).keep_history)
        with suppress(sqlite3.Error, AgentError):  # the job's next run tries again
            History(run.db).prune(run.result, seconds, UNEVENTFUL_RUNS)
