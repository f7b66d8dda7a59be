"""The running agent: its services, and what they share."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from twisted.application.service import MultiService
from twisted.internet.defer import Deferred
from twisted.internet.task import LoopingCall
from twisted.internet.threads import deferToThreadPool
from twisted.logger import Logger

from loops_agent import registry
from loops_agent.config import store
from loops_agent.config.model import Config, Job
from loops_agent.config.secrets import Secrets
from loops_agent.crawler.service import CrawlerService
from loops_agent.errors import AgentError, cause
from loops_agent.home import Home
from loops_agent.logger.service import LoggerService
from loops_agent.net import bridge
from loops_agent.net.clock import ClockKeeper
from loops_agent.notices import Notices
from loops_agent.run.run import Options, Run
from loops_agent.run.runner import Runner
from loops_agent.scheduler.conditions import postponing
from loops_agent.scheduler.service import SchedulerService
from loops_agent.state.database import connect, set_aside_if_damaged
from loops_agent.state.history import History, Result
from loops_agent.state.overview import JobOverview, overview
from loops_agent.state.schema import HISTORY, LEDGER
from loops_agent.transporter.service import TransporterService
from loops_agent.workers import in_background

T = TypeVar("T")
CONFIG_POLL_SECONDS = 2


class Agent(MultiService):
    """The `Host` of the services. Further ones register under `loops_agent.services`, as a callable that takes it."""

    def __init__(self, home: Home, reactor: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        home.create()
        self.home, self.reactor = home, reactor
        self.token = home.token()
        self.secrets = Secrets(home)
        self.live = store.LiveConfig(home)
        self.notices = Notices(lambda text: self.log.warn("{notice}", notice=text))
        self.config_listeners: list[Callable[[], object]] = []  # called on the reactor after each change
        self.logger = LoggerService(self, self.overview)
        self.log: Logger = self.logger.log
        self.runner = Runner(home, lambda: self.config, self.logger.observers)
        self.clock = ClockKeeper(reactor, self.steady)
        self.crawler = CrawlerService(reactor)
        self.transporter = TransporterService(reactor)
        self.scheduler = SchedulerService(self)
        self._lock = home.lock("agent")
        self._poll = LoopingCall(self.reload)
        self._poll.clock = reactor
        for service in (self.clock, self.logger, self.crawler, self.transporter, self.scheduler):
            service.setServiceParent(self)  # type: ignore[no-untyped-call]
        for name in registry.names("services"):
            try:
                service = registry.load("services", name)(self)
            except Exception as error:  # a broken plug-in must not keep the agent from starting
                self.notices.set(f"service {name}", f"The service “{name}” cannot start. {cause(error)}")
                continue
            service.setName(name)
            service.setServiceParent(self)

    @property
    def config(self) -> Config:
        return self.live.current

    def startService(self) -> None:
        # Not earlier, because twistd forks after `makeService`, and SQLite's locks do not survive a fork.
        if not self._lock.acquire(timeout=1):
            raise AgentError(f"An agent is already running on {self.home.path}.")
        damage = set_aside_if_damaged(self.home)
        # Held open: closing the last connection makes SQLite fold its log back and delete it.
        self._db = connect(self.home.state, LEDGER, HISTORY)
        self._leave_reactor = bridge.adopt(self.reactor)
        super().startService()  # type: ignore[no-untyped-call]
        self.notices.set("state", damage)
        self._poll.start(CONFIG_POLL_SECONDS, now=False)

    def stopService(self) -> Deferred[Any]:
        def release(_: object) -> None:
            self.logger.close()
            self._db.close()
            self._lock.release()
            self._leave_reactor()

        self._poll.stop()
        stopped: Deferred[Any] = super().stopService()  # type: ignore[no-untyped-call]
        return stopped.addCallback(release)

    def in_thread(self, work: Callable[..., T], *arguments: Any) -> Deferred[T]:
        return deferToThreadPool(self.reactor, self.reactor.getThreadPool(), work, *arguments)

    def in_background(self, work: Callable[[], T]) -> Deferred[T]:
        return in_background(self.reactor, work)

    def steady(self) -> float:
        return time.monotonic()

    def query(self, work: Callable[[sqlite3.Connection], T]) -> Deferred[T]:
        def with_connection() -> T:
            with closing(connect(self.home.state)) as db:
                return work(db)

        return self.in_thread(with_connection)

    def reload(self) -> Deferred[None]:
        """Take up changes to `agent.toml`. If it is not valid, the last good configuration stays in force."""

        def announce(changed: bool) -> None:
            error = " ".join(str(self.live.error or "").splitlines())
            self.notices.set("configuration", error and f"agent.toml is ignored until it is mended. {error}")
            if changed and not error:
                for listener in self.config_listeners:
                    with self.logger.log.failuresHandled("A service could not take up the new configuration"):
                        listener()

        return self.in_thread(self.live.refresh).addCallback(announce)

    def edit(self, change: Callable[[store.Table], None], revision: str | None = None) -> Deferred[None]:
        """`store.save`, and put the result into force."""
        return self.in_thread(store.save, self.home, change, revision).addCallback(lambda _: self.reload())

    def new_run(self, name: str, options: Options | None = None, job: Job | None = None) -> Run:
        return self.runner.new_run(name, options, job)

    def perform(self, run: Run) -> Deferred[Result]:
        service = self.getServiceNamed((run.job or Job()).service)
        performed: Deferred[Result] = service.perform(run)
        return performed

    def postpone(self, run: Run, reason: str) -> Deferred[Result]:
        return self.crawler.perform(run, postponing(reason))

    async def result(self, number: int) -> Result | None:
        """The run of that number, whether it waits, runs or has ended."""
        for run in self.scheduler.active():
            if run.result.id == number:
                return run.report()
        for result in self.scheduler.lately:
            if result.id == number:
                return result
        return await self.query(lambda db: History(db).get(number))

    async def overview(self, most: int | None = None) -> list[JobOverview]:
        config = self.config
        jobs = await self.query(lambda db: overview(db, self.home, config, most))
        for job in jobs:
            self.scheduler.describe(job)
        return jobs
