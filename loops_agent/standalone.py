"""Runs jobs without an agent, and without the time that it takes to load a reactor."""

import sqlite3
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from loops_agent.config.model import Config
from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.logger.logbook import Logbook, RunLog
from loops_agent.logger.notifier import Notifier
from loops_agent.logger.retention import Retention
from loops_agent.logger.settings import LoggingSettings
from loops_agent.run.run import Observer, Options, Run
from loops_agent.run.runner import Runner, execute
from loops_agent.scheduler.conditions import Needs, postponing, wrong_time
from loops_agent.state.database import connect, set_aside_if_damaged
from loops_agent.state.history import Result
from loops_agent.state.plans import PLANS, load_pauses
from loops_agent.state.schema import LEDGER


class _Damage(Observer):
    """Tells the first run that the state was set aside."""

    def __init__(self, notice: str | None) -> None:
        self._notice = notice

    def started(self, run: Run) -> None:
        if notice := self._notice:
            self._notice = None
            run.log("warn", notice)


@contextmanager
def runner(home: Home, config: Config) -> Iterator[Runner]:
    """Give a runner with the log and the notifications of *config*. Standard output is left to the command."""
    home.create()
    damage, notifier = _Damage(set_aside_if_damaged(home)), Notifier(home, lambda: notifier.deliver(config, []))
    destinations = [each for each in config.section(LoggingSettings).destinations if each.to != "stdout"]
    with closing(Logbook(home, destinations)) as logbook:
        yield Runner(home, lambda: config, [RunLog(logbook.write, logbook.wants), damage, Retention(), notifier])
    for problem in notifier.problems.values():
        print(problem, file=sys.stderr)


def run_jobs(
    home: Home, config: Config, job: str, options: Options, prepare: Callable[[Run], None], force: bool = False
) -> Iterator[Result]:
    """Run *job*, then its following jobs. *prepare* sees each run before it starts.

    A pause or an unmet condition postpones a run; *force* exempts *job* from that.
    """
    queue = deque([job])
    with runner(home, config) as runs:
        while queue:
            prepare(run := runs.new_run(queue.popleft(), options))
            obstacle = None if force or options.dry_run else _obstacle(home, config, run.name)
            yield execute(run, postponing(obstacle) if obstacle else None)
            if run.result.status == "ok" and run.job:
                queue.extend(name for name in run.job.then if name not in queue)
            options, force = Options(dry_run=options.dry_run), False


def _obstacle(home: Home, config: Config, name: str) -> str | None:
    if name not in config.jobs:
        return None
    # If the state cannot be read, the run itself says so.
    with suppress(AgentError, sqlite3.Error), closing(connect(home.state, LEDGER, PLANS)) as db:
        if reason := load_pauses(db).reason(name, time.time()):
            return reason
    return wrong_time(config, name, time.time()) or Needs.of(config, name).unmet(home, config)
