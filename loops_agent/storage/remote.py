"""What back ends on a server share: the engine, retries, and telling a bad item from a dead server."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pycurl

from loops_agent.errors import ItemError, TargetUnavailable
from loops_agent.net import curl, retry
from loops_agent.net.engine import Engine, Reply, Request
from loops_agent.net.limiter import HostLimiter
from loops_agent.storage.base import Session, Steps, Storage, T
from loops_agent.storage.settings import StorageSettings

PROBE_SECONDS = 12
PROBE_VALID_SECONDS = 2
IMPATIENT_AFTER = 8  # items in a row that used up their attempts; further ones get one each
_REMEMBERED_FOLDERS = 20_000


class Folders:
    """Makes each folder once, however many uploads need it at the same time."""

    def __init__(self) -> None:
        self._made: dict[bytes, bool] = {}  # false while it is being made

    def has(self, folder: bytes) -> bool:
        return self._made.get(folder, False)

    def forget(self, path: bytes) -> None:
        """What was at *path* is gone. If it was a file, it had kept a folder from being made."""
        if self.has(path):
            below = path + b"/"
            self._made = {
                each: made for each, made in self._made.items() if not (made and (each + b"/").startswith(below))
            }

    def make(self, folder: bytes, make_one: Callable[[bytes], Steps[None]]) -> Steps[None]:
        """Servers disagree on the answer for a folder that exists, so only the next upload tells whether it worked."""
        if len(self._made) > _REMEMBERED_FOLDERS:
            self._made = {path: False for path, made in self._made.items() if not made}
        names = folder.split(b"/")
        for depth in range(len(names) + 1):
            path = b"/".join(names[:depth])
            while self._made.get(path) is False:
                yield 0.005
            if path not in self._made:
                self._made[path] = False
                try:
                    yield from make_one(path)
                except ItemError:
                    del self._made[path]
                    raise
                self._made[path] = True


class RemoteStorage(Storage):
    def __init__(self, settings: StorageSettings, session: Session, engine: type[Engine[Any]]) -> None:
        super().__init__(session)
        self.settings, self.password, self.limiter = settings, session.password, HostLimiter()
        self.options = curl.options(settings, session.home, settings.url)
        self.engine = engine(settings.connections, partial(self.limiter.delay, settings.url))
        self.folders = Folders()
        self._greeted = self._probing = False
        self._probed_at = float("-inf")

    @abstractmethod
    def greet(self) -> Steps[None]:
        """First contact, before any document is sent. Raises `TargetUnavailable` within 20 seconds if it is dead."""

    def first_reply(self, request: Request, is_alive: Callable[[Reply], object]) -> Steps[Reply]:
        """The first reply that shows life, or the last of a few quick failures."""
        for pause in (*retry.TRANSFER_PAUSES[:3], None):
            began = time.monotonic()
            reply: Reply = yield request
            if is_alive(reply) or pause is None or curl.is_lasting(reply.error) or time.monotonic() > began + 2:
                break
            yield pause
        return reply

    @abstractmethod
    def probe(self, problem: str) -> Steps[None]:
        """An item met *problem*. Raise `TargetUnavailable` if any item would."""

    def pause(self, attempt: int, problem: str) -> Steps[None]:
        """Rest before the next attempt, or give the item or the whole target up."""
        seconds = retry.pause(retry.TRANSFER_PAUSES, attempt)
        if seconds is None or self.limiter.failures(self.settings.url) >= IMPATIENT_AFTER:
            yield from self.give_up(problem)
        yield seconds

    def pause_after(self, reply: Reply, attempt: int, problem: str) -> Steps[int]:
        """`pause`, and return the number of the next attempt."""
        if curl.is_lasting(reply.error):
            raise self.unavailable(problem)
        if reply.error == pycurl.E_OPERATION_TIMEDOUT:
            yield from self.check_alive(problem)
            attempt += 2  # each of these takes long
        yield from self.pause(attempt, problem)
        return attempt + 1

    def give_up(self, problem: str) -> Steps[None]:
        self.limiter.record(self.settings.url, problem)
        yield from self.check_alive(problem)
        raise ItemError(problem)

    def succeeded(self) -> None:
        self.limiter.record(self.settings.url, None)

    def check_alive(self, problem: str) -> Steps[None]:
        while self._probing:
            yield 0.02
        if time.monotonic() > self._probed_at + PROBE_VALID_SECONDS:
            self._probing = True
            yield from self.probe(problem)
            self._probing, self._probed_at = False, time.monotonic()

    def unavailable(self, problem: str, retry_after: float = 0) -> TargetUnavailable:
        return TargetUnavailable(f"{self.settings.url} is unavailable. {problem}", retry_after)

    def start(self, tasks: Sequence[Steps[T]]) -> Iterator[Sequence[T]]:
        if not self._greeted:
            self._greeted = True
            for turns in (self.engine.start([self.greet()]), self.engine.flush()):
                for _ in turns:
                    yield ()
        yield from self._counting(self.engine.start(tasks))

    def flush(self) -> Iterator[Sequence[Any]]:
        return self._counting(self.engine.flush())

    def _counting(self, turns: Iterator[Sequence[T]]) -> Iterator[Sequence[T]]:
        for ended in turns:
            self.session.progress(self.engine.moved)
            self.engine.moved = 0
            yield ended

    def close(self) -> None:
        self.engine.close()
