"""The scheduler on a fake clock, with runs that end when a test says so."""

import time
from datetime import datetime

from twisted.internet.defer import Deferred, maybeDeferred, succeed
from twisted.internet.task import Clock
from twisted.logger import Logger, formatEvent

from loops_agent.config import store
from loops_agent.config.schedule import limit
from loops_agent.config.secrets import Secrets
from loops_agent.net.clock import LOOK_SECONDS, ClockKeeper
from loops_agent.run.run import Run
from loops_agent.scheduler.service import SchedulerService
from loops_agent.state.overview import JobOverview


def moment(text):
    return datetime.fromisoformat(text).timestamp()


class Reactor(Clock):
    """Like the real one, it keeps its timers by the wall clock."""

    def callFromThread(self, function, *arguments):
        self.callLater(0, function, *arguments)


class Clockwork:
    """A scheduler's host. `outcome` gives the keys for `end`, or `None` to leave the run under way."""

    def __init__(self, sandbox, now="2030-01-07T12:00Z"):  # a Monday
        self.sandbox, self.home, self.secrets = sandbox, sandbox.home, Secrets(sandbox.home)
        self.reactor, self._steady = Reactor(), 1000.0
        self.reactor.advance(moment(now))
        self.lines, self.runs, self.under_way, self._deadlines = [], [], {}, {}
        self.log = Logger(observer=lambda event: self.lines.append(formatEvent(event)))
        self.outcome = lambda run: {}
        self.in_background = maybeDeferred
        sandbox.configure(scheduler={"timezone": "UTC"})
        self.start()

    def start(self):
        self.config, self.config_listeners, self.under_way = store.load(self.home), [], {}
        self.scheduler, self._keeper = SchedulerService(self), ClockKeeper(self.reactor, self.steady)
        self.scheduler.startService()
        self.wait(0)

    def restart(self, down=0, crash=False):
        if not crash:
            self.scheduler.stopService()
        self.reactor.calls.clear()
        self.jump(down)
        self.start()

    def steady(self):
        return self._steady

    def new_run(self, name, options=None, job=None):
        return Run(self.home, self.config, name, options, job)

    def perform(self, run):
        assert run.name not in self.under_way, "a job overlaps itself"
        run.result.status, run.result.started = "running", self.reactor.seconds()
        self.runs.append(run)
        ended = self.under_way[run.name] = Deferred()
        self._deadlines[run] = self._steady + limit(run.time_limit)
        if (outcome := self.outcome(run)) is not None:
            self.reactor.callLater(0, self.end, run.name, **outcome)
        return ended

    def postpone(self, run, reason):
        run.result.status, run.result.message = "postponed", reason
        return succeed(run.result)

    def end(self, job="job", status="ok", error=None, **counts):
        run = next(run for run in reversed(self.runs) if run.name == job)
        self._deadlines.pop(run, None)
        run.result.status, run.error = status, error
        for name, count in counts.items():
            setattr(run.result, name, count)
        self.under_way.pop(job).callback(run.result)

    def job(self, name="job", **keys):
        self.sandbox.folder_job(name, **keys)
        self.reload()

    def reload(self):
        self.config = store.load(self.home)
        for listener in self.config_listeners:
            listener()
        self.wait(0)

    def wait(self, seconds):
        end = self._steady + seconds
        while True:
            self.reactor.advance(0)
            if self._steady >= end - 1e-6:
                return
            timers = [call.getTime() - self.reactor.seconds() for call in self.reactor.getDelayedCalls()]
            step = min(end - self._steady, LOOK_SECONDS, *timers)
            self._steady += step
            for run, deadline in list(self._deadlines.items()):  # as the runner's timer does
                if deadline <= self._steady + 1e-6:
                    run.time_out()
            self.reactor.advance(step)
            self._keeper.look()

    def jump(self, seconds):
        """Set the wall clock, as sleep or a user does."""
        self.reactor.rightNow += seconds

    def starts(self, job="job", form="%H:%M:%S"):
        return [time.strftime(form, time.gmtime(run.result.started)) for run in self.runs if run.name == job]

    def names(self):
        return [run.name for run in self.runs]

    def overview(self, job="job"):
        self.scheduler.describe(found := JobOverview(job, "", "idle", 0, 0, None))
        return found
