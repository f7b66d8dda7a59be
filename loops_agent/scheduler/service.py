"""The scheduler service: takes requests for runs, and decides with each tick which runs start."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults, succeed

from loops_agent.config.model import Job
from loops_agent.config.schedule import period
from loops_agent.config.scheduler import SchedulerSettings
from loops_agent.host import Host
from loops_agent.net.clock import ClockKeeper
from loops_agent.run.run import Options, Run
from loops_agent.scheduler.condition_checker import ConditionChecker
from loops_agent.scheduler.conditions import Needs, wrong_time
from loops_agent.scheduler.job_schedule import WHOLE, is_whole
from loops_agent.scheduler.slots import STUCK, Slot, Slots, conclude
from loops_agent.scheduler.timetable import Timetable
from loops_agent.scheduler.watching import Watching
from loops_agent.state.history import Result, Status
from loops_agent.state.overview import JobOverview

TICK_SECONDS = 5  # at the longest, so that waking from sleep is noticed
SAVE_SECONDS = 2
BY_USER = "Cancelled."


class Request(NamedTuple):
    run: Run
    force: bool
    at: float


class SchedulerService(Service):
    """Runs that somebody asked for wait as requests. Those that it starts by itself wait in a `JobSchedule`."""

    name = "scheduler"

    def __init__(self, host: Host) -> None:
        self._host, self._now = host, host.reactor.seconds
        self._timetable = Timetable(host, self._wake)
        self._slots = Slots(self._now, host.steady, self._ended)
        self._conditions = ConditionChecker(host, self._wake)
        self._watching = Watching(host, self._queue)
        self._watched: object = None
        self._requests: list[Request] = []
        self._waiters: dict[Run | None, list[Deferred[Any]]] = {}  # for the end of a run, or of all
        self._holds: set[object] = set()
        self._alarm: Any = None
        self.lately: deque[Result] = deque(maxlen=1000)  # also those that a full disk kept out of the history
        host.config_listeners.append(self._wake)

    def startService(self) -> None:
        super().startService()  # type: ignore[no-untyped-call]
        self._wake()

    def stopService(self) -> Deferred[Any]:
        """The services that do the runs stop them. What is unfinished goes on after the next start."""
        super().stopService()  # type: ignore[no-untyped-call]
        if self._alarm and self._alarm.active():
            self._alarm.cancel()
        self._watching.keep(())
        saved = self._timetable.save(self._unfinished(), last=True) or succeed(None)
        for request in list(self._requests):
            self._withdraw(request, "The agent was stopped.")
        return saved.addTimeout(SAVE_SECONDS, self._host.reactor).addErrback(lambda _: None)

    def add_job(self, name: str, job: Job) -> None:
        """Schedule a job of a service. Its *name* must be one that `agent.toml` does not allow."""
        self._timetable.builtin[name] = job

    @property
    def jobs(self) -> dict[str, Job]:
        """Those of `agent.toml` and of the services."""
        return self._host.config.jobs | self._timetable.builtin

    def run_at(self, name: str, when: float | None, after_retry: bool = False) -> None:
        """Set the next run of a job without a schedule. With *after_retry*, a retry that is planned comes first."""
        self._timetable.wanted_at[name] = when, after_retry
        self._wake()

    def submit(self, job: str, options: Options | None = None, force: bool = False, own: Job | None = None) -> Run:
        """Queue a run, or return the like one that waits already. With *force*, no pause or condition postpones it.

        *own* is the job of a run that is made only once.
        """
        own = own or self._timetable.builtin.get(job)
        options = options or WHOLE
        for index, request in enumerate(self._requests):
            if request.run.name == job and request.run.options == options and own in (None, request.run.job):
                self._requests[index] = request._replace(force=force or request.force)
                return request.run
        self._requests.append(Request(run := self._host.new_run(job, options, own), force, self._host.steady()))
        self._wake()
        return run

    def run(self, job: str, options: Options | None = None, force: bool = False) -> Deferred[Result]:
        """`submit`, and fire with the result. Cancelling this cancels the run."""
        run = self.submit(job, options, force)
        return self._wait_for(run, lambda _: self.cancel(run))

    def active(self) -> list[Run]:
        """The runs under way, then those that were submitted and wait."""
        return [each.run for each in self._slots.taken.values()] + [each.run for each in self._requests]

    def when_ended(self, run: Run) -> Deferred[Result]:
        """Cancelling this does not cancel the run."""
        return self._wait_for(run) if run in self.active() else succeed(run.result)

    def when_idle(self) -> Deferred[None]:
        """Fire when no run is under way."""
        return self._wait_for(None) if self._slots.taken else succeed(None)

    def cancel(self, run: Run, reason: str = BY_USER) -> Deferred[Result]:
        """Fire when *run* has ended or been given up."""
        run.cancel(reason)
        for request in [request for request in self._requests if request.run is run]:
            self._withdraw(request, reason)
        self._wake()
        return self.when_ended(run)

    def cancel_job(self, job: str) -> Deferred[None]:
        """Cancel its runs, also one that is postponed or to be tried again."""
        if entry := self._timetable.schedules.get(job):
            entry.drop()
        self._wake()
        return gatherResults([self.cancel(run) for run in self.active() if run.name == job]).addCallback(lambda _: None)

    def pause(self, job: str | None = None, seconds: float | None = None) -> Deferred[None]:
        """Pause one job or everything, for some time or until `resume`. Runs under way stop, and go on afterwards."""
        for name, slot in self._slots.taken.items():
            if job in (None, name) and not slot.run.options.dry_run and not slot.run.stop_reason:
                slot.resume = True
                slot.run.cancel("Paused.")
        self._wake()
        return self._timetable.set_pause(job, math.inf if seconds is None else self._now() + seconds)

    def resume(self, job: str | None = None) -> Deferred[None]:
        self._wake()
        return self._timetable.set_pause(job, 0)

    def paused_until(self, job: str | None = None) -> float | None:
        """The end of that very pause, which may be infinite."""
        until = self._timetable.pauses.get(job, 0)
        return until if until > self._now() else None

    def hold(self) -> Callable[[], None]:
        """Start no run, and take up no new job, until what this returns is called."""

        def release() -> None:
            self._holds.discard(release)
            self._wake()

        self._holds.add(release)
        return release

    def describe(self, job: JobOverview) -> None:
        """Add what only the scheduler knows."""
        name, now = job.name, self._now()
        if entry := self._timetable.schedules.get(name):
            due = min(entry.due or math.inf, self._sweep_at(name), now + entry.retry_at - self._host.steady())
            job.next_run = max(due, self._timetable.pauses.until(name, now) or 0)
            job.next_run = None if job.next_run == math.inf else job.next_run
            if watch := self._watching.watches.get(name):
                job.watching, job.note = watch.stop is not None, job.note or watch.problem
            if entry.queued and job.state == "idle":
                job.state, job.note = ("postponed", entry.obstacle) if entry.obstacle else ("queued", job.note)
        if name in self._slots.taken:
            job.state = "running"
        elif any(request.run.name == name for request in self._requests):
            job.state = "queued"
        elif name in self._slots.stuck:
            job.note = STUCK

    def _wait_for(self, run: Run | None, canceller: Callable[[Any], Any] | None = None) -> Deferred[Any]:
        waiter: Deferred[Any] = Deferred(canceller)
        self._waiters.setdefault(run, []).append(waiter)
        return waiter

    def _announce(self, run: Run | None) -> None:
        if run:
            self.lately.append(run.result)
        for waiter in self._waiters.pop(run, ()):
            if not waiter.called:
                waiter.callback(run and run.result)

    def _withdraw(self, request: Request, reason: str, status: Status = "cancelled") -> None:
        self._requests.remove(request)
        conclude(request.run, status, reason, self._now())
        self._announce(request.run)

    def _queue(self, job: str, options: Options) -> None:
        if entry := self._timetable.schedules.get(job):
            entry.add(options)
            if (slot := self._slots.taken.get(job)) and slot.automatic:
                slot.run.must_not_wait = True
            self._wake()

    def _unfinished(self) -> set[str]:
        return {run.name for run in self.active() if is_whole(run.options) and run.stop_reason != BY_USER}

    def _wake(self, seconds: float = 0) -> None:
        if self._alarm and self._alarm.active():
            if self._alarm.getTime() > self._now() + seconds:
                self._alarm.reset(seconds)
        elif self.running:
            self._alarm = self._host.reactor.callLater(seconds, self._tick)

    def _tick(self) -> None:
        self._wake(TICK_SECONDS)  # first, so that no fault below ends the ticking
        timetable, steady, now = self._timetable, self._host.steady(), self._now()
        wait = self._slots.enforce() - steady
        if not self._holds:
            timetable.update()
        if not self._holds and not timetable.loading:
            if self._watched is not timetable.schedules:
                self._watched = timetable.schedules
                self._watching.keep(timetable.schedules.keys() & self._host.config.jobs.keys())
            self._watching.poll()
            for name, entry in timetable.schedules.items():
                if name in timetable.wanted_at:
                    entry.set_due(*timetable.wanted_at.pop(name))
                entry.advance(now, steady)
                if (sweep := self._sweep_at(name)) <= now:
                    entry.add(WHOLE)
                    entry.crawled = now
                wait = min(wait, (entry.due or math.inf) - now, sweep - now, entry.retry_at - steady)
            self._start_requests()
            self._start_queued()
        timetable.save(self._unfinished())
        self._wake(max(0, min(wait, TICK_SECONDS)))

    def _sweep_at(self, name: str) -> float:
        """When a job that watches needs a whole run, for what no event told of."""
        entry = self._timetable.schedules[name]
        if name not in self._watching.watches or entry.schedule.repeats:
            return math.inf
        entry.crawled = min(entry.crawled, self._now())
        return entry.crawled + period(self._host.config.section(SchedulerSettings).full_crawl)

    def _has_room(self) -> bool:
        return len(self._slots.taken) < self._host.config.section(SchedulerSettings).parallel

    def _obstacle(self, name: str, asked: float = -math.inf) -> str | None:
        """Why the job is postponed; empty if it can start; `None` if it must wait for a slot or an answer."""
        config, now = self._host.config, self._now()
        if name in self._slots.stuck:
            return STUCK
        if reason := self._timetable.pauses.reason(name, now):
            return reason
        if name not in config.jobs:  # so it has no conditions
            return "" if self._has_room() else None
        if reason := wrong_time(config, name, now):
            return reason
        return self._conditions.obstacle(Needs.of(config, name), asked) if self._has_room() else None

    def _start_requests(self) -> None:
        for request in list(self._requests):
            run, name = request.run, request.run.name
            if name in self._slots.taken or request not in self._requests or self._holds:
                continue
            if name in self._slots.stuck:
                if not run.options.dry_run:
                    self._queue(name, WHOLE)
                self._withdraw(request, STUCK, "postponed")
                continue
            exempt = request.force or run.options.dry_run or name not in self.jobs
            obstacle = ("" if self._has_room() else None) if exempt else self._obstacle(name, request.at)
            if obstacle is not None:
                self._requests.remove(request)
                self._start(run, False, obstacle)

    def _start_queued(self) -> None:
        schedules, jobs = self._timetable.schedules, self.jobs
        for name in sorted(
            (name for name in schedules if schedules[name].queued), key=lambda name: schedules[name].turn
        ):
            entry = schedules[name]
            if name in self._slots.taken or name not in jobs or self._holds or not entry.queued:
                continue
            if (obstacle := self._obstacle(name)) == "":
                self._start(self._host.new_run(name, entry.queued, self._timetable.builtin.get(name)), True)
            elif obstacle and obstacle != entry.obstacle:
                entry.obstacle = obstacle
                self._host.log.info("{job}: postponed. {why}", job=name, why=obstacle)

    def _start(self, run: Run, automatic: bool, obstacle: str = "") -> None:
        run.config, entry = self._host.config, self._timetable.schedules.get(run.name)
        if obstacle:
            if entry:
                entry.add(WHOLE)  # without its options: a deletion is confirmed only for the moment
                entry.obstacle = obstacle
            self._slots.start(run, automatic, lambda run: self._host.postpone(run, obstacle))
            return
        if entry:
            entry.started(run.options, self._now())
            entry.turn = self._host.steady()
        self._slots.start(run, automatic, self._host.perform)

    def _ended(self, slot: Slot) -> None:
        run, result = slot.run, slot.run.result
        if self.running and (entry := self._timetable.schedules.get(run.name)):
            if slot.resume and result.status == "cancelled":
                entry.add(run.options)
            elif not (result.status == "postponed" and entry.queued):
                entry.ended(run, slot.automatic, self._host.steady())
        if self.running and result.status == "ok" and run.job:
            self._follow(run, run.job.then, slot.automatic)
        self._wake()
        self._announce(run)
        if not self._slots.taken:
            self._announce(None)

    def _follow(self, run: Run, following: list[str], automatic: bool) -> None:
        result = run.result
        if not automatic:
            inherited = Options(dry_run=run.options.dry_run)
            result.following = [self.submit(name, inherited).result.id for name in following]
        elif run.options.hints is None or result.created or result.updated or result.deleted or result.pending:
            for name in following:
                self._queue(name, WHOLE)


class ScheduledHost(Host, Protocol):
    """What services need of the agent if they start runs."""

    scheduler: SchedulerService
    clock: ClockKeeper
