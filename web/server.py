"""Listens for the browser and the command line."""

import os
import socket
from typing import Any
from urllib.parse import unquote

from klein import Klein
from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList, maybeDeferred
from twisted.web.http import HTTPChannel
from twisted.web.server import Request, Site

from loops_agent import editing, registry
from loops_agent.agent import Agent
from loops_agent.errors import AgentError
from loops_agent.web import configuration, editor, jobs, pickers, problems, restore, runs, search
from loops_agent.web.guard import Guard
from loops_agent.web.live import Live
from loops_agent.web.remote import RemoteAccess
from loops_agent.web.requests import MAX_BODY
from loops_agent.web.ui import Ui


class _LimitedRequest(Request):
    """Twisted stores a whole body before any route sees the request."""

    _received = 0
    _limit = MAX_BODY

    def gotLength(self, length: int | None) -> None:
        super().gotLength(length)  # type: ignore[no-untyped-call]
        channel: Any = self.channel
        guard: Guard = channel.site.resource
        line, channel.request_line = channel.request_line, b""
        if length != 0 and guard.knows(self):
            method, target = line.split()[:2]
            self._limit = guard.ui.body_limit(method.decode("latin-1"), unquote(target.partition(b"?")[0]))
        if length is not None and length > self._limit:
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        self._received += len(data)
        if self._received > self._limit:
            self._refuse()
        else:
            super().handleContentChunk(data)  # type: ignore[no-untyped-call]

    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        if self._received <= self._limit:
            super().requestReceived(command, path, version)  # type: ignore[no-untyped-call]

    def _refuse(self) -> None:
        self._received = self._limit + 1
        transport: Any = self.channel.transport
        if not transport.disconnecting:
            text = f"That is too large. The limit is {self._limit / 2**20:g} MiB.".encode()
            head = b"HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: %d"
            transport.write(head % len(text) + b"\r\n\r\n" + text)
            self.channel.loseConnection()


class _Channel(HTTPChannel):
    """Keeps the request line, which a request learns only after its body."""

    request_line = b""

    def lineReceived(self, line: bytes) -> None:
        self.request_line = self.request_line or line
        super().lineReceived(line)  # type: ignore[no-untyped-call]


class _Site(Site):
    protocol = _Channel  # type: ignore[assignment]
    requestFactory = _LimitedRequest

    def log(self, request: Any) -> None:
        """No access log: the sign-in link would be in it."""


def resource(agent: Agent) -> Guard:
    """All routes. Further ones register under `loops_agent.pages`: a function that takes the `Ui`."""
    ui = Ui(agent, Klein())
    live = Live(ui)
    jobs.register(ui, live)
    runs.register(ui, live)
    for part in (configuration, editor, pickers, problems, restore, search):
        part.register(ui)
    for name in registry.names("pages"):
        try:
            registry.load("pages", name)(ui)
        except registry.LoadError as error:
            agent.notices.set(f"pages {name}", str(error))
    return Guard(ui)


class WebService(Service):
    name = "web"

    def __init__(self, agent: Agent, port: int) -> None:
        self._agent, self._site = agent, _Site(resource(agent), timeout=300, parsePOSTFormSubmission=False)
        self._remote = RemoteAccess(agent, self._site)
        try:  # now, while an error still reaches the terminal and the link can name the port
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise AgentError(f"Port {port} cannot be used: {reason}. Choose another with --port.") from error
        self.address = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    def startService(self) -> None:
        super().startService()  # type: ignore[no-untyped-call]
        reactor = self._agent.reactor
        with self._socket:
            if hasattr(reactor, "adoptStreamPort"):
                self._socket.setblocking(False)
                self._port = reactor.adoptStreamPort(self._socket.fileno(), socket.AF_INET, self._site)
            else:  # Windows
                port = self._socket.getsockname()[1]
                self._socket.close()
                self._port = reactor.listenTCP(port, self._site, interface="127.0.0.1")
        self._remote.start()
        Deferred.fromCoroutine(editing.finish_renames(self._agent))
        self._agent.home.announce(self.address)

    def stopService(self) -> Deferred[Any]:
        super().stopService()  # type: ignore[no-untyped-call]
        self._agent.home.withdraw()
        return DeferredList([maybeDeferred(self._port.stopListening), self._remote.stop()])
