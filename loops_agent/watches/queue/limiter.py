"""Holds a registry's limits across all workers, by the clock of the queue's server."""

import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import redis
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.threads import deferToThreadPool
from twisted.python.threadpool import ThreadPool

from loops_agent.net import bridge
from loops_agent.net.limiter import HostLimiter, Limits
from loops_agent.watches.queue.protocol import LEASE_SECONDS, NAME

T = TypeVar("T")
_NOW = "local time = redis.call('TIME') local now = time[1] * 1000 + time[2] / 1000"
# KEYS: when the next request may start; those under way. ARGV: gap, most at once, ticket, lease. All in milliseconds.
_ENTER = f"""{_NOW}
local wait = (tonumber(redis.call('GET', KEYS[1])) or now) - now
if wait > 0 then return math.ceil(wait) end
redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now)
if redis.call('ZCARD', KEYS[2]) >= tonumber(ARGV[2]) then return 10 end
redis.call('ZADD', KEYS[2], now + ARGV[4], ARGV[3])
redis.call('PEXPIRE', KEYS[2], ARGV[4])
if tonumber(ARGV[1]) > 0 then redis.call('SET', KEYS[1], now + ARGV[1], 'PX', math.ceil(ARGV[1]) + 1000) end
return 0"""
_REST = f"""{_NOW}
if now + ARGV[1] > (tonumber(redis.call('GET', KEYS[1])) or 0) then
    redis.call('SET', KEYS[1], now + ARGV[1], 'PX', math.ceil(ARGV[1]) + 1000)
end"""
_RENEW = f"""{_NOW}
redis.call('ZADD', KEYS[1], 'XX', now + ARGV[2], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])"""


class _Threads(ThreadPool):
    threadFactory = partial(threading.Thread, daemon=True)  # type: ignore[assignment]


class SharedLimiter(HostLimiter):
    """Calls to Redis block, so they are made in order on a thread of their own."""

    def __init__(self, connection: Any) -> None:
        super().__init__()
        self._redis, self._thread = connection, _Threads(1, 1, "limiter")
        self._enter, self._rest, self._renew = map(connection.register_script, (_ENTER, _REST, _RENEW))
        self._held: dict[object, tuple[str, str]] = {}
        self._thread.start()

    def _in_thread(self, work: Callable[..., T], *arguments: Any) -> Deferred[T]:
        return deferToThreadPool(bridge.reactor(), self._thread, work, *arguments)

    async def enter(self, limits: Limits, ticket: object) -> float:
        try:
            return await self._in_thread(self._try_entering, limits, ticket)
        except CancelledError:
            self._in_thread(self._release, limits, ticket, 0)
            raise

    async def leave(self, limits: Limits, ticket: object, rest: float) -> None:
        self._in_thread(self._release, limits, ticket, rest)  # which comes before the next `enter`

    def _try_entering(self, limits: Limits, ticket: object) -> float:
        keys, name = (f"{NAME}:next:{limits.name}", f"{NAME}:open:{limits.name}"), uuid.uuid4().hex
        try:
            wait = self._enter(keys, (limits.gap * 1000, limits.parallel, name, LEASE_SECONDS * 1000))
        except redis.RedisError:
            return 0.5  # no request goes out unless the limits are known to hold
        if not wait:
            self._held[ticket] = keys[1], name
        return float(wait / 1000)

    def _release(self, limits: Limits, ticket: object, rest: float) -> None:
        held = self._held.pop(ticket, None)
        with suppress(redis.RedisError):  # the lease runs out
            if rest:
                self._rest([f"{NAME}:next:{limits.name}"], [rest * 1000])
            if held:
                self._redis.zrem(*held)

    def renew(self) -> None:
        """Keep the places of requests that are still under way. Any thread may call this."""
        for key, name in list(self._held.values()):
            self._renew([key], [name, LEASE_SECONDS * 1000])
