"""How far a run has come, worked out from the figures that it keeps anyway."""

from collections import deque
from contextlib import closing

import msgspec

from loops_agent.agent import Agent
from loops_agent.config.model import SourceJob
from loops_agent.items import Listing
from loops_agent.run.run import Run
from loops_agent.state.history import History
from loops_agent.text import counted
from loops_agent.web import wording
from loops_agent.web.drafts import trial_run

WINDOW_SECONDS = 15
SETTLE_SECONDS = 1.5  # a shorter run needs no estimate
QUIET_SECONDS = 4  # without a new item, after which all seem to be found
FEW = 16  # so few are all under way, and their sizes say more than their number


class Progress(msgspec.Struct):
    """`rate` is in bytes a second. `total`, `fraction` and `seconds_left` are estimates, and null without one."""

    id: int
    job: str
    status: str
    counts: dict[str, int]
    items: int
    bytes: int
    total: int | None = None
    fraction: float | None = None
    rate: float | None = None
    seconds_left: float | None = None
    text: str = ""


class Meter:
    """Samples one run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.total: int | None = None
        self.outgrown = False  # there are more than `total`
        self.estimates = 0  # that were asked for
        self._found, self._found_at = -1, 0.0
        self._samples: deque[tuple[float, int, int]] = deque()

    def read(self, now: float) -> Progress:
        run, result, samples = self.run, self.run.report(), self._samples
        counts = {name: getattr(result, name) for name in ("created", "updated", "deleted", "unchanged", "failed")}
        items, moved = sum(counts.values()), max(run.moved_bytes, result.bytes)
        progress = Progress(result.id, result.job, result.status, counts | {"pending": result.pending}, items, moved)
        if result.status == "running":
            if run.expected != self._found:
                self._found, self._found_at = run.expected, now
            samples.append((now, items, moved))
            while samples[0][0] < now - WINDOW_SECONDS:
                samples.popleft()
            if (seconds := now - samples[0][0]) >= SETTLE_SECONDS:
                self._extrapolate(progress, seconds)
        progress.text = "Stopping…" if run.stop_reason else _in_words(progress)
        return progress

    def _extrapolate(self, progress: Progress, seconds: float) -> None:
        (_, items, moved), pending = self._samples[0], progress.counts["pending"]
        progress.rate, found = (progress.bytes - moved) / seconds, progress.items + pending
        self.outgrown = self.total is not None and self.total < found
        if self.total and not self.outgrown:
            total = self.total
        elif pending and self._samples[-1][0] - self._found_at >= QUIET_SECONDS:
            total = found
        else:
            return  # the crawl is still finding more
        progress.total, progress.fraction = total, progress.items / total
        times = [(total - progress.items) * seconds / (progress.items - items)] if progress.items > items else []
        if progress.rate > 0 and (unsent := self.run.expected_bytes - progress.bytes) > 0:
            if total - progress.items <= FEW:
                progress.fraction, times = progress.bytes / self.run.expected_bytes, []
            times.append(unsent / progress.rate)
        progress.seconds_left = max(times, default=None)


def _in_words(progress: Progress) -> str:
    if progress.status == "queued":
        return "Waiting for its turn"
    if not (progress.items or progress.bytes):
        return "Looking…"
    items = f"{progress.items:,} of {counted(progress.total, 'item')}" if progress.total else None
    parts = [
        items or counted(progress.items, "item"),
        progress.bytes and wording.size(progress.bytes),
        progress.rate and f"{wording.size(progress.rate)}/s",
        progress.seconds_left and f"{wording.duration(max(1, progress.seconds_left))} left",
    ]
    return " · ".join(str(part) for part in parts if part)


async def estimate(agent: Agent, run: Run, afresh: bool) -> int | None:
    """How many items *run* will deal with. A crawl and its transfers alternate, so the run itself cannot know.

    Earlier runs tell. Without one, or *afresh*, folders are counted, which takes a small part of the time to send them.
    """
    job, crawls = run.job, not run.options.pending_only
    if not isinstance(job, SourceJob) or run.options.hints is not None:
        return None
    earlier = await agent.query(lambda db: History(db).recent(run.name, 20))
    ended = [each for each in earlier if each.status in ("ok", "partial")]
    if not crawls:
        return next((each.pending for each in earlier if each.ended and not each.dry_run), None)
    if (ended and not afresh) or not job.source.roots(agent.home):
        return max((each.created + each.updated + each.unchanged + each.pending for each in ended), default=None)

    def count(trial: Run) -> int | None:
        total = 0
        with closing(job.source.crawler(trial)) as crawler:
            for found in crawler.crawl():
                if run.result.ended or trial.stop_reason:
                    return None
                total += len(found.fingerprints) if isinstance(found, Listing) else 0
        return total

    return await agent.crawler.ask(trial_run(agent, job, {}), count)
