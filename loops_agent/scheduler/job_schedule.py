"""What one job is waiting for. Schedules go by the wall clock (*now*), retries by the *steady* one."""

import math

from loops_agent.config.model import Job
from loops_agent.config.schedule import Interval, parse_schedule
from loops_agent.errors import TargetUnavailable
from loops_agent.net.retry import MAX_REST, backoff
from loops_agent.run.run import Options, Run
from loops_agent.state.plans import Plan

WHOLE = Options()
PENDING_ONLY = Options(pending_only=True)
MAX_HINTS = 10_000
PUNCTUAL_SECONDS = 5  # an interval keeps its beat if it is served within this
SET_BACK_SECONDS = 60  # a smaller correction of the clock must not repeat a run
BACKOFF = {"target": (5, 300), "other": (10, 3600)}  # the first and the longest wait


def is_whole(options: Options | None) -> bool:
    return options is not None and options.hints is None and not options.pending_only and not options.dry_run


def merged(one: Options | None, other: Options) -> Options:
    """One run that does the work of both. Every crawl also delivers what is pending."""
    if is_whole(one) or is_whole(other):
        return WHOLE
    hints = (one.hints or frozenset() if one else frozenset()) | (other.hints or frozenset())
    return PENDING_ONLY if not hints else WHOLE if len(hints) > MAX_HINTS else Options(hints=hints)


class JobSchedule:
    def __init__(self, job: Job, timezone: str, plan: Plan, now: float) -> None:
        self.queued: Options | None = WHOLE if plan.wanted else None  # the run to start as soon as it may
        self.obstacle = ""  # why it may not
        self.retry: Options | None = None
        self.retry_at = math.inf
        self.crawled = now  # when the last whole run began
        self.turn = -math.inf  # when the last run began; who has waited longest goes first
        self._text, self._since = plan.schedule, plan.since
        self._trouble, self._failures = "", 0
        self.job = job
        self.configure(job, timezone, now)

    def configure(self, job: Job, timezone: str, now: float) -> None:
        text = " ".join(job.schedule.lower().split()) or "manual"
        if not job.repeats() and (text != self._text or self.job.repeats()):  # the user has called its runs off
            self.queued, self.obstacle = PENDING_ONLY if self.queued == PENDING_ONLY else None, ""
            if self.retry != PENDING_ONLY:
                self.retry, self.retry_at = None, math.inf
        self.job, self._timezone, self.schedule = job, timezone, parse_schedule(job.schedule)
        if text != self._text:
            self._text, self._since = text, None
        if self._since is None and self.schedule.repeats and self.schedule.first(now, timezone) != now:
            self._since = now
        self._find_due(now)

    def _find_due(self, now: float) -> None:
        if self._since is None:
            self.due = self.schedule.first(now, self._timezone)
        else:
            self.due = self.schedule.after(self._since, self._timezone)

    def plan(self, unfinished: bool) -> Plan:
        return Plan(self._text, self._since, unfinished or is_whole(self.queued) or is_whole(self.retry))

    def add(self, options: Options) -> None:
        self.queued = merged(self.queued, options)

    def drop(self) -> None:
        """Forget all but the schedule."""
        self.queued, self.obstacle, self.retry, self.retry_at = None, "", None, math.inf

    def set_due(self, when: float | None, after_retry: bool) -> None:
        self.due = None if after_retry and self.retry == WHOLE else when

    def advance(self, now: float, steady: float) -> None:
        """Queue a run if its time has passed. However many times were missed, they make one run."""
        slack = 0 if isinstance(self.schedule, Interval) else SET_BACK_SECONDS
        if self.schedule.repeats and self._since is not None and now < self._since - slack:
            self._since = now
            self._find_due(now)
        if self.due is not None and self.due <= now:
            self.add(WHOLE)
            following = self.schedule.after(self.due, self._timezone) or math.inf
            self._since = self.due if now < min(following, self.due + PUNCTUAL_SECONDS) else now
            self._find_due(now)
        if self.retry and self.retry_at <= steady:
            self.add(self.retry)
            self.retry, self.retry_at = None, math.inf

    def started(self, options: Options, now: float) -> None:
        """Drop what a run with these *options* takes care of."""
        if options.dry_run:
            return
        if self.queued and merged(options, self.queued) == merged(None, options):
            self.queued, self.obstacle = None, ""
        if self.retry and (is_whole(options) or not is_whole(self.retry)):
            self.retry, self.retry_at = None, math.inf
        if is_whole(options):
            self.crawled = now

    def ended(self, run: Run, automatic: bool, steady: float) -> None:
        """Plan another try if *run* left something undone."""
        result, error = run.result, run.error
        if run.options.dry_run or result.status == "cancelled":
            return
        is_outage = isinstance(error, TargetUnavailable)
        is_behind = bool(result.pending) and self.job.delivers_pending()
        # If only the target was at fault, the ledger knows all that is to be done.
        broke_off = result.status in ("failed", "postponed") and not (is_outage and is_behind and not result.failed)
        if broke_off and (automatic or self.job.repeats()):
            again = PENDING_ONLY if run.options.pending_only and not self.job.repeats() else WHOLE
        elif is_behind:
            again = PENDING_ONLY
        else:
            self._failures = self._failures if self.retry else 0
            return
        trouble = "target" if is_outage else "other"
        self._trouble, self._failures = trouble, self._failures + 1 if trouble == self._trouble else 1
        wait = backoff(self._failures, *BACKOFF[trouble])
        asked = min(error.retry_after, MAX_REST) if isinstance(error, TargetUnavailable) else 0
        self.retry, self.retry_at = merged(self.retry, again), steady + max(wait, asked)
