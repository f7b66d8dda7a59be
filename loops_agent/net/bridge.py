"""Lets the blocking code of a run use treq, with or without a running agent.

A process runs one reactor for that: the agent's, or else one that is started on a thread when it is first needed. The
latter is not installed as the global one, which a program that uses this library may want to run itself.
"""

import os
import select
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextlib import suppress
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.python import threadable

T = TypeVar("T")
_starting = threading.Lock()
_adopted: list[Any] = []
_started: dict[int, Any] = {}  # by process, as a thread does not survive a fork


def adopt(own: Any) -> Callable[[], None]:
    """Use the reactor that the program runs, until what this returns is called."""
    _adopted.append(own)
    return lambda: _adopted.remove(own)


def reactor() -> Any:
    with _starting:
        if not _adopted and os.getpid() not in _started:
            _started[os.getpid()] = _start()
        return _adopted[-1] if _adopted else _started[os.getpid()]


def _start() -> Any:
    base: Any
    if hasattr(select, "epoll"):
        from twisted.internet.epollreactor import EPollReactor as base
    else:
        from twisted.internet.selectreactor import SelectReactor as base

    class Monotonic(base):  # type: ignore[misc]
        seconds = staticmethod(time.monotonic)

    made, running, io_thread = Monotonic(), threading.Event(), threadable.ioThread
    made.callLater(0, running.set)
    threading.Thread(target=made.run, args=(False,), name="reactor", daemon=True).start()
    running.wait()
    threadable.ioThread = io_thread  # that of the global reactor, if any
    return made


def submit(work: Coroutine[Any, Any, T]) -> futures.Future[T]:
    """Start *work* on `reactor()`. Cancelling the future cancels it."""
    future: futures.Future[T] = futures.Future()
    network = reactor()

    def resolve(how: Callable[[Any], None], outcome: Any) -> None:
        with suppress(futures.InvalidStateError):
            how(outcome)

    def start() -> None:
        running: Deferred[Any] = Deferred.fromCoroutine(work)
        running.addCallbacks(lambda v: resolve(future.set_result, v), lambda f: resolve(future.set_exception, f.value))
        future.add_done_callback(lambda _: future.cancelled() and network.callFromThread(running.cancel))

    network.callFromThread(start)
    return future


def wait(work: Coroutine[Any, Any, T], check: Callable[[], object] = lambda: None) -> T:
    """Block until *work* has ended. *check*, such as `Run.check_cancelled`, may raise to give it up."""
    future = submit(work)
    try:
        while not futures.wait([future], 0.2).done:
            check()
        return future.result()
    finally:
        future.cancel()
