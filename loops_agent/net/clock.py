"""Keeps the reactor's timers going when the clock is set back."""

import threading
from collections.abc import Callable
from typing import Any

from twisted.application.service import Service

LOOK_SECONDS = 5


class ClockKeeper(Service):
    """Twisted's timers go by the wall clock: set back by a day, it would silence them all for a day."""

    name = "clock"

    def __init__(self, reactor: Any, steady: Callable[[], float]) -> None:
        self._reactor, self._steady = reactor, steady
        self._wall, self._offset = reactor.seconds(), reactor.seconds() - steady()
        self._stopped = threading.Event()
        self.listeners: list[Callable[[], object]] = []  # called after the clock was set back

    def startService(self) -> None:
        def beat() -> None:
            while not self._stopped.wait(LOOK_SECONDS):
                self._reactor.callFromThread(self.look)

        super().startService()  # type: ignore[no-untyped-call]
        threading.Thread(target=beat, name="clock", daemon=True).start()

    def stopService(self) -> None:
        super().stopService()  # type: ignore[no-untyped-call]
        self._stopped.set()

    def look(self) -> None:
        now = self._reactor.seconds()
        offset = now - self._steady()
        if (back := self._offset - offset) > 1:
            for call in self._reactor.getDelayedCalls():
                if call.getTime() >= self._wall:  # else it was made after the jump
                    call.reset(max(0, call.getTime() - back - now))
            for listener in self.listeners:
                listener()
        self._wall, self._offset = now, offset
