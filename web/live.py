"""Server-sent events. One timer samples the runs for all who watch, so a run does nothing for them."""

from typing import Any

import msgspec
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall
from twisted.web.server import Request
from werkzeug.exceptions import TooManyRequests

from loops_agent.web.problems import attention
from loops_agent.web.progress import SETTLE_SECONDS, Meter, Progress, estimate
from loops_agent.web.ui import Ui

TICK_SECONDS = 0.5
MAX_WATCHERS = 100


class Update(msgspec.Struct):
    """When `stamp` changes, pages are out of date. `problems` is the number of jobs that need attention."""

    stamp: str
    problems: int
    runs: list[Progress]


class _Watcher:
    """An `IPushProducer`. Without one, Twisted would queue without end for a reader that has stopped reading."""

    told = b""
    is_paused = False

    def pauseProducing(self) -> None:
        self.is_paused = True

    def resumeProducing(self) -> None:
        self.is_paused = False

    stopProducing = pauseProducing


class Live:
    def __init__(self, ui: Ui) -> None:
        self._ui, self._agent = ui, ui.agent
        self.progress: dict[int, Progress] = {}  # by run, as of the last tick
        self._meters: dict[int, Meter] = {}
        self._watchers: dict[Any, _Watcher] = {}  # with what each was told last
        self._problems, self._counted_at, self._counting = 0, "", False
        self._timer = LoopingCall(self._tick)
        self._timer.clock = ui.agent.reactor

        @ui.api("GET", "/api/progress")
        def progress() -> Update:
            """How far the present runs have come. Rates are known from the second call on."""
            return self._sample()

        @ui.api("GET", "/api/events", media="text/event-stream")
        async def events(request: Request) -> bytes:
            """What /api/progress gives, as server-sent events: on each change, at most twice a second."""
            if len(self._watchers) >= MAX_WATCHERS:
                raise TooManyRequests(f"At most {MAX_WATCHERS} can watch at a time.")
            if request.method == b"GET":
                await self._serve(request)
            return b""

    async def _serve(self, request: Any) -> None:
        request.setHeader(b"X-Accel-Buffering", b"no")  # for a reverse proxy
        request.write(b"retry: 2000\n\n")
        self._watchers[request] = watcher = _Watcher()
        request.registerProducer(watcher, True)
        if not self._timer.running:
            self._timer.start(TICK_SECONDS)
        try:
            await Deferred()  # until the connection ends, which cancels it
        finally:
            del self._watchers[request]
            if not self._watchers:
                self._timer.stop()
                self.progress = {}

    def _tick(self) -> None:
        message = b"data: %s\n\n" % msgspec.json.encode(self._sample())
        for request, watcher in list(self._watchers.items()):
            if watcher.told != message and not watcher.is_paused:
                watcher.told = message
                request.write(message)

    def _sample(self) -> Update:
        now, stamp = self._agent.reactor.seconds(), self._ui.stamp()
        runs = {run.result.id: run for run in self._agent.scheduler.active()}
        self._meters = {number: self._meters.get(number) or Meter(run) for number, run in runs.items()}
        self.progress = {number: meter.read(now) for number, meter in self._meters.items()}
        for meter in self._meters.values():
            if meter.estimates <= meter.outgrown and (meter.run.result.started or now) < now - SETTLE_SECONDS:
                meter.estimates += 1
                Deferred.fromCoroutine(self._estimate(meter)).addErrback(lambda _: None)  # the run reports the cause
        if stamp != self._counted_at and not self._counting:
            self._counted_at, self._counting = stamp, True
            Deferred.fromCoroutine(self._count()).addErrback(lambda _: None)
        return Update(stamp, self._problems, list(self.progress.values()))

    async def _estimate(self, meter: Meter) -> None:
        meter.total = await estimate(self._agent, meter.run, afresh=meter.outgrown)

    async def _count(self) -> None:
        try:
            self._problems = sum(job.needs_attention() for job in await attention(self._agent))
        finally:
            self._counting = False
