"""Restarts the running agent at a moment when that does no harm."""

import signal
from collections.abc import Callable
from contextlib import suppress

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.loader.launch import Launch, restart_mark
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.scheduler.service import ScheduledHost

GRACE_SECONDS = 1  # for those who watch a run to fetch its result
_SOON = "The agent restarts as soon as the running jobs have ended, to use the new software."


class Restart:
    """*busy* tells of work that the scheduler does not know."""

    def __init__(self, agent: ScheduledHost, busy: Callable[[], bool]) -> None:
        self._agent, self._busy = agent, busy
        self._requested = False
        self.launch: Launch | None = None  # known if twistd runs the agent
        self.imminent = False  # no further run starts

    def request(self) -> None:
        if self.launch and not self._requested:
            self._requested = True
            restarted = Deferred.fromCoroutine(self._restart(self.launch))
            restarted.addErrback(lambda failure: self._agent.log.failure("The restart failed", failure))

    async def _restart(self, launch: Launch) -> None:
        agent = self._agent
        while agent.running:
            self.imminent, release = True, agent.scheduler.hold()
            agent.notices.set("restart", _SOON)
            await agent.scheduler.when_idle()
            await self._until(lambda: not self._busy())
            await deferLater(agent.reactor, GRACE_SECONDS)
            revision = self._revision()
            obstacle = await agent.in_background(lambda: _obstacle(agent.home))
            if not agent.running:
                return
            if not obstacle:
                return self._replace(launch)
            self.imminent = False
            release()
            agent.notices.set("restart", f"The restart waits until this is mended. {obstacle}")
            await self._until(lambda: self._revision() != revision)  # noqa: B023

    async def _until(self, condition: Callable[[], bool]) -> None:
        while self._agent.running and not condition():
            await deferLater(self._agent.reactor, 0.2)

    def _revision(self) -> object:
        home = self._agent.home
        return [path.exists() and path.stat().st_mtime_ns for path in (home.config, home.plugins / "switch.json")]

    def _replace(self, launch: Launch) -> None:
        reactor, mark = self._agent.reactor, restart_mark(launch.home)
        self._agent.log.info("Restarting to use the new software.")
        with suppress(OSError):  # a full disk
            mark.touch()
        told_to_stop: list[object] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *received: told_to_stop.append(received))
        reactor.addSystemEventTrigger(
            "after", "shutdown", lambda: mark.unlink(missing_ok=True) if told_to_stop else launch.replace_process()
        )
        reactor.stop()


def _obstacle(home: Home) -> str:
    """A running agent bears with a mistake in `agent.toml`, but a starting one does not."""
    from loops_agent.loader.trial import load_problems

    try:
        why = load_problems(PackageSet(home, Switch.of(home).latest)).get("agent.toml")
    except AgentError as error:
        return str(error)
    return f"agent.toml: {why}" if why else ""
