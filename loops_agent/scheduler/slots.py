"""The runs that are under way."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from loops_agent.errors import cause
from loops_agent.run.run import Run
from loops_agent.state.history import Result, Status
from loops_agent.text import safe

GRACE_SECONDS = 5  # for a run to end after it was told to
STUCK = "An earlier run was stopped but does not end; a disk or server may hang. Restarting the agent ends it."


def conclude(run: Run, status: Status, message: str, now: float) -> None:
    """End a run that no thread will."""
    run.result.status, run.result.message, run.result.ended = status, safe(message), now


@dataclass
class Slot:
    run: Run
    automatic: bool
    deadline: float = math.inf  # for its end, once it has been told to stop
    resume: bool = False  # it was stopped by a pause


class Slots:
    """One at most for each job. *ended* is called once for each, even if its thread never ends."""

    def __init__(self, wall: Callable[[], float], steady: Callable[[], float], ended: Callable[[Slot], None]) -> None:
        self._wall, self._steady, self._ended = wall, steady, ended
        self.taken: dict[str, Slot] = {}
        self.stuck: set[str] = set()  # jobs whose thread was given up and still holds their lock

    def start(self, run: Run, automatic: bool, perform: Callable[[Run], Deferred[Result]]) -> None:
        slot = self.taken[run.name] = Slot(run, automatic)
        performed: Deferred[object] = Deferred()
        performed.addCallback(lambda _: perform(run)).addBoth(self._returned, slot)
        performed.callback(None)

    def _returned(self, outcome: object, slot: Slot) -> None:
        if self.taken.get(slot.run.name) is not slot:
            self.stuck.discard(slot.run.name)
            return
        if isinstance(outcome, Failure) and slot.run.result.status in ("queued", "running"):
            conclude(slot.run, "failed", cause(outcome.value or Exception()), self._wall())
        self._ended(self.taken.pop(slot.run.name))

    def enforce(self) -> float:
        """Give up the runs that were told to stop and do not. Return when to look again."""
        steady = self._steady()
        for name, slot in list(self.taken.items()):
            if slot.deadline == math.inf and slot.run.stop_reason:
                slot.deadline = steady + GRACE_SECONDS
            elif steady >= slot.deadline:
                conclude(slot.run, "failed" if slot.run.timed_out else "cancelled", slot.run.stop_reason, self._wall())
                self.stuck.add(name)
                self._ended(self.taken.pop(name))
        return min((slot.deadline for slot in self.taken.values()), default=math.inf)
