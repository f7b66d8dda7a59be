"""Drives libcurl from a reactor."""

from collections.abc import Callable
from typing import Any

import pycurl
from twisted.internet.defer import Deferred

Outcome = tuple[int, str]  # libcurl's error code, or 0, and its detail


class _Socket:
    def __init__(self, number: int, multi: "Multi") -> None:
        self._number, self._multi = number, multi

    def fileno(self) -> int:
        return self._number

    def logPrefix(self) -> str:
        return "curl"

    def doRead(self) -> None:
        self._multi.act(self._number, pycurl.CSELECT_IN)

    def doWrite(self) -> None:
        self._multi.act(self._number, pycurl.CSELECT_OUT)

    def connectionLost(self, reason: object) -> None:
        self._multi.lost(self._number)


class Multi:
    """A pool of connections. Use it on the thread of its reactor alone."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._sockets: dict[int, _Socket] = {}
        self._waiting: dict[pycurl.Curl, Deferred[Outcome]] = {}
        self._timer: Any = None
        self._after: list[Callable[[], object]] | None = None  # while libcurl is at work
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, 128)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._wake_in)

    def perform(self, curl: pycurl.Curl) -> Deferred[Outcome]:
        done = self._waiting[curl] = Deferred(lambda _: self._remove(curl))
        self._multi.add_handle(curl)
        return done

    def soon(self, call: Callable[[], object]) -> None:
        """Make *call* as soon as libcurl, which cannot be entered twice, has returned."""
        if self._after is None:
            call()
        else:
            self._after.append(call)

    def close(self) -> None:
        for done in list(self._waiting.values()):
            done.cancel()
        for number in list(self._sockets):
            self._watch(pycurl.POLL_REMOVE, number)
        self._multi.close()
        self._wake_in(-1)

    def act(self, number: int, event: int) -> None:
        after: list[Callable[[], object]] = []
        self._after = after
        try:
            self._multi.socket_action(number, event)
        finally:
            self._after = None
        _, succeeded, failed = self._multi.info_read()
        ended = [(curl, 0, "") for curl in succeeded] + failed
        for done, outcome in [(self._remove(curl), (code, detail)) for curl, code, detail in ended]:
            if not done.called:
                done.callback(outcome)
        for call in after:
            call()

    def lost(self, number: int) -> None:
        """The reactor has stopped watching a socket that was hung up on."""
        if self._sockets.pop(number, None):
            self.act(number, pycurl.CSELECT_ERR)

    def _remove(self, curl: pycurl.Curl) -> Any:
        self._multi.remove_handle(curl)
        return self._waiting.pop(curl)

    def _watch(self, what: int, number: int, *_: object) -> None:
        reactor, socket = self._reactor, self._sockets.setdefault(number, _Socket(number, self))
        (reactor.addReader if what in (pycurl.POLL_IN, pycurl.POLL_INOUT) else reactor.removeReader)(socket)
        (reactor.addWriter if what in (pycurl.POLL_OUT, pycurl.POLL_INOUT) else reactor.removeWriter)(socket)
        if what == pycurl.POLL_REMOVE:
            del self._sockets[number]

    def _wake_in(self, milliseconds: int) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()
        if milliseconds >= 0:
            self._timer = self._reactor.callLater(milliseconds / 1000, self.act, pycurl.SOCKET_TIMEOUT, 0)
