"""The per-host limiter: request rates, rests that a server has asked for, and hosts that are down."""

import time
from typing import NamedTuple

from loops_agent.net.errors import HostDown
from loops_agent.net.retry import MAX_REST, MAX_WAIT

MAX_FAILURES = 16  # in a row, after which a host counts as down
DOWN_SECONDS = 60
_MARGIN = 1.05  # requests do not arrive as evenly as they leave


class Limits(NamedTuple):
    """The limits of one host, or of one service on it."""

    name: str
    rate: float = 0  # requests a second; 0 for no limit
    parallel: int = 4
    rest: float = 0  # after a refusal that does not say how long
    patience: float = MAX_WAIT  # a longer rest fails the request

    @property
    def gap(self) -> float:
        return _MARGIN / self.rate if self.rate else 0


class HostLimiter:
    """Use it on one thread. Limiters that share *starts*, the earliest next start by host, share rates and rests.

    The coroutines never wait. They are there for a subclass that keeps the limits on a server.
    """

    def __init__(self, starts: dict[str, float] | None = None) -> None:
        self._starts = {} if starts is None else starts
        self._failures: dict[str, tuple[int, str, float]] = {}  # how many in a row, and the cause and time of the last

    def delay(self, host: str) -> float:
        """Return the seconds until the next request may start."""
        return max(0, self._starts.get(host, 0) - time.monotonic())

    def rest(self, host: str, seconds: float) -> None:
        """Start no request for *seconds*."""
        self._starts[host] = max(self._starts.get(host, 0), time.monotonic() + seconds)

    async def enter(self, limits: Limits, ticket: object) -> float:
        """Return 0 and count the request as started, or return the seconds after which to ask again."""
        if not (seconds := self.delay(limits.name)) and limits.rate:
            self.rest(limits.name, limits.gap)
        return seconds

    async def leave(self, limits: Limits, ticket: object, rest: float) -> None:
        """End a request that has entered, and start no other for *rest* seconds."""
        if rest:
            self.rest(limits.name, rest)

    def record(self, host: str, failure: str | None) -> None:
        """Note how a request ended, after all its attempts."""
        if failure is None:
            self._failures.pop(host, None)
        else:
            self._failures[host] = self.failures(host) + 1, failure, time.monotonic()

    def failures(self, host: str) -> int:
        return self._failures[host][0] if host in self._failures else 0

    def check(self, host: str) -> None:
        """Raise `HostDown`, so that thousands of requests do not each wait for their time-outs."""
        count, cause, at = self._failures.get(host, (0, "", 0))
        if count >= MAX_FAILURES and time.monotonic() < at + DOWN_SECONDS:
            raise HostDown(f"{count} requests in a row have failed, so this one was not made. {cause}")

    def long_rests(self) -> dict[str, float]:
        """Return the rests that should outlast a run, each with its end by the wall clock."""
        return {host: time.time() + left for host in list(self._starts) if (left := self.delay(host)) > MAX_WAIT}

    def resume_rests(self, rests: dict[str, float]) -> None:
        for host, until in rests.items():
            if (left := until - time.time()) <= MAX_REST:  # else the clock was set back
                self.rest(host, left)
