"""The logger service."""

from collections.abc import Callable, Coroutine
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall
from twisted.logger import Logger, LogLevel, eventAsText, globalLogPublisher

from loops_agent.host import Host
from loops_agent.logger.lines import Line
from loops_agent.logger.logbook import Logbook, RunLog
from loops_agent.logger.metrics import Metrics
from loops_agent.logger.notifier import Notifier
from loops_agent.logger.retention import Retention
from loops_agent.logger.settings import LoggingSettings
from loops_agent.run.run import Observer
from loops_agent.state.history import Level
from loops_agent.state.overview import JobOverview
from loops_agent.text import safe
from loops_agent.workers import in_background

DELIVER_SECONDS = 60


class LoggerService(Service):
    """Takes the events of `log`, and the warnings and errors of all other loggers, to the configured destinations."""

    name = "logger"

    def __init__(self, agent: Host, overview: Callable[[], Coroutine[Any, Any, list[JobOverview]]]) -> None:
        self._agent, self._overview = agent, overview
        self._logbook: Logbook | None = None  # its threads would not survive twistd's fork
        self._notifier = Notifier(
            agent.home, lambda: agent.reactor.callFromThread(self._deliver), agent.reactor.seconds
        )
        observer: Any = self._observe
        self._foreign: Any = self._observe_foreign
        self.log = Logger("loops_agent", observer=observer)
        run_log = RunLog(self._emit, lambda level: bool(self._logbook and self._logbook.wants(level)))
        self._metrics = Metrics()
        self.observers: list[Observer] = [run_log, Retention(), self._notifier, self._metrics]
        self._delivering = self._again = False
        self._timer = LoopingCall(self._deliver)
        self._timer.clock = agent.reactor
        agent.config_listeners.append(self._configure)
        agent.notices.include(self._problems)

    def startService(self) -> None:
        super().startService()  # type: ignore[no-untyped-call]
        self._logbook = Logbook(self._agent.home, [])
        self._configure()
        globalLogPublisher.addObserver(self._foreign)
        self._timer.start(DELIVER_SECONDS, now=False)

    def stopService(self) -> None:
        super().stopService()  # type: ignore[no-untyped-call]
        self._timer.stop()
        globalLogPublisher.removeObserver(self._foreign)

    def close(self) -> None:
        """Write what is left. This comes after `stopService`, when the runs have said their last."""
        if self._logbook:
            self._logbook.close()

    def recent(self, limit: int = 200, level: Level = "info", text: str = "") -> Deferred[list[Line]]:
        """The newest lines first, of at least *level*, that hold *text*."""
        return self._agent.in_thread(lambda: self._logbook.recent(limit, level, text) if self._logbook else [])

    def _problems(self) -> list[str]:
        return [*(self._logbook.problems() if self._logbook else ()), *self._notifier.problems.values()]

    def test_notifications(self) -> Deferred[str]:
        """Fire with a sentence on what was sent, or fail with an `AgentError`."""
        config = self._agent.config
        return in_background(self._agent.reactor, lambda: self._notifier.test(config))

    def metrics(self) -> Deferred[bytes]:
        """In Prometheus's text format."""
        jobs = Deferred.fromCoroutine(self._overview())
        return jobs.addCallback(lambda jobs: self._agent.query(lambda db: self._metrics.render(db, jobs)))

    def _configure(self) -> None:
        if self._logbook:
            self._logbook.configure(self._agent.config.section(LoggingSettings).destinations)

    def _emit(self, line: Line) -> None:
        self.log.emit(LogLevel.levelWithName(line.level), "{line.job}: {line.message}", line=line)

    def _observe_foreign(self, event: Any) -> None:
        if event.get("log_level", LogLevel.info) >= LogLevel.warn:
            self._write(event)

    def _observe(self, event: Any) -> None:
        if "log_failure" in event:  # a fault of ours, which twistd's own log should show too
            globalLogPublisher(event)
        else:
            self._write(event)

    def _write(self, event: Any) -> None:
        if not (line := event.get("line")):
            text = eventAsText(event, includeTimestamp=False, includeSystem=False)
            line = Line(event["log_time"], event["log_level"].name.replace("critical", "error"), safe(text))
        if self._logbook:
            self._logbook.write(line)

    def _deliver(self) -> None:
        def done(_: object) -> None:
            self._delivering = False
            if self._again:
                self._deliver()

        self._again = self._delivering
        if self.running and not self._delivering:
            self._delivering, config = True, self._agent.config
            repeating = [name for name, job in config.jobs.items() if job.repeats()]
            delivered = in_background(self._agent.reactor, lambda: self._notifier.deliver(config, repeating))
            delivered.addErrback(lambda failure: self.log.failure("Notifications failed", failure)).addCallback(done)
