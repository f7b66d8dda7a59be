"""Serves the collections that ask for a port."""

from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList, DeferredLock, maybeDeferred
from twisted.internet.error import CannotListenError
from twisted.internet.task import LoopingCall

from loops_agent.errors import cause
from loops_agent.host import Host
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget

RETRY_SECONDS = 10
Address = tuple[str, int]


class PublisherService(Service):
    """Collections with the same port and interface share it. A port that is taken is tried again."""

    def __init__(self, agent: Host) -> None:
        self._agent = agent
        self.problems: dict[Address, str] = {}
        self._ports: dict[Address, Any] = {}
        self._turns = DeferredLock()
        self._retry = LoopingCall(self._update)
        self._retry.clock = agent.reactor
        agent.config_listeners.append(self._update)

    def startService(self) -> None:
        super().startService()  # type: ignore[no-untyped-call]
        self._retry.start(RETRY_SECONDS)

    def stopService(self) -> Deferred[None]:
        super().stopService()  # type: ignore[no-untyped-call]
        if self._retry.running:
            self._retry.stop()
        return self._update()

    def _update(self) -> Deferred[None]:
        return self._turns.run(self._follow_configuration)

    async def _follow_configuration(self) -> None:
        stale = self._ports.keys() - self._wanted()
        await DeferredList([maybeDeferred(self._ports.pop(address).stopListening) for address in stale])
        before, self.problems = self.problems, {}
        for address in self._wanted() - self._ports.keys():
            self._listen(address)
        for address in {*before, *self.problems}:
            self._agent.notices.set(f"collection at {address}", self.problems.get(address))

    def _wanted(self) -> set[Address]:
        targets = self._agent.config.targets.values() if self.running else ()
        return {(each.interface, each.port) for each in targets if isinstance(each, ResourceSyncTarget) and each.port}

    def _listen(self, address: Address) -> None:
        from loops_agent.transporter.resourcesync.server import PublicSite

        interface, port = address
        try:
            site = PublicSite(self._agent, address)
            self._ports[address] = self._agent.reactor.listenTCP(port, site, interface=interface)
        except CannotListenError as error:
            self.problems[address] = f"No collection is served on {interface}, port {port}: {cause(error.socketError)}."
