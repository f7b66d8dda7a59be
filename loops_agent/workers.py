"""Runs blocking work off the reactor, behind Deferreds that can be cancelled."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.application.service import Service
from twisted.internet.defer import Deferred, DeferredList
from twisted.python.failure import Failure

from loops_agent.run.run import Run
from loops_agent.run.runner import execute
from loops_agent.state.history import Result

T = TypeVar("T")
STOP_SECONDS = 3


def in_background(reactor: Any, work: Callable[[], T], name: str | None = None) -> Deferred[T]:
    """Do *work* on a daemon thread: a read from a dead disk or server must not keep the agent from ending."""
    answer: Deferred[T] = Deferred()

    def thread() -> None:
        try:
            reactor.callFromThread(answer.callback, work())
        except BaseException:
            reactor.callFromThread(answer.errback, Failure())

    threading.Thread(target=thread, name=name, daemon=True).start()
    return answer


class RunService(Service):
    """A service whose work is done by runs, each on a thread of its own."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._working: dict[Run, Deferred[None]] = {}

    def perform(self, run: Run, work: Callable[[Run], None] | None = None) -> Deferred[Result]:
        """Fire with the result of *run*, whatever its status. Cancelling fails at once and stops the run soon."""
        return self._in_thread(run, lambda: execute(run, work))

    def ask(self, run: Run, question: Callable[[Run], T]) -> Deferred[T]:
        """Fire with what *question* returns. It has a run for its context, but nothing is recorded."""

        def work() -> T:
            try:
                return question(run)
            finally:
                run.close()

        return self._in_thread(run, work)

    def _in_thread(self, run: Run, work: Callable[[], T]) -> Deferred[T]:
        answer: Deferred[T] = Deferred(lambda _: run.cancel())
        self._working[run] = Deferred()

        def done(outcome: Any) -> None:
            if not answer.called:
                (answer.errback if isinstance(outcome, Failure) else answer.callback)(outcome)
            self._working.pop(run).callback(None)

        in_background(self._reactor, work, f"run {run.name}").addBoth(done)
        return answer

    def stopService(self) -> Deferred[Any]:
        """Cancel all runs, and fire when they have ended or had `STOP_SECONDS` to do so."""
        super().stopService()  # type: ignore[no-untyped-call]
        for run in self._working:
            run.cancel("The agent was stopped.")
        ended: Deferred[Any] = Deferred()
        DeferredList(list(self._working.values())).addCallback(lambda _: None if ended.called else ended.callback(None))
        return ended if ended.called else ended.addTimeout(STOP_SECONDS, self._reactor, lambda *_: None)
