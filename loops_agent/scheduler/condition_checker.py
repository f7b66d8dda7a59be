"""Checks the conditions that may block, off the reactor."""

import math
from collections.abc import Callable

from loops_agent.errors import cause
from loops_agent.host import Host
from loops_agent.scheduler.conditions import Needs

FRESH_SECONDS = 2  # how long “all is well” is believed
RECHECK_SECONDS = 10
PATIENCE_SECONDS = 15


class ConditionChecker:
    def __init__(self, host: Host, wake: Callable[[], object]) -> None:
        self._host, self._wake = host, wake
        self._seen: dict[Needs, tuple[float, str]] = {}
        self._looking: dict[Needs, float] = {}  # since when

    def obstacle(self, needs: Needs, asked: float = -math.inf) -> str | None:
        """Why *needs* are unmet; empty if they are met; `None` until that is known, which calls *wake*.

        What was seen before *asked* does not count.
        """
        if not any(needs):
            return ""
        steady = self._host.steady()
        at, reason = self._seen.get(needs, (-math.inf, ""))
        if at >= asked and steady - at < (RECHECK_SECONDS if reason else FRESH_SECONDS):
            return reason
        if needs not in self._looking:
            self._look(needs)
        elif steady - self._looking[needs] >= PATIENCE_SECONDS:
            return "Waiting for a disk or server that does not answer."
        return None

    def _look(self, needs: Needs) -> None:
        def seen(reason: str | None) -> None:
            del self._looking[needs]
            self._seen[needs] = (host.steady(), reason or "")
            self._wake()

        host, config = self._host, self._host.config
        self._looking[needs] = host.steady()
        looked = host.in_background(lambda: needs.unmet(host.home, config))
        looked.addCallbacks(seen, lambda failure: seen(f"A condition cannot be checked: {cause(failure.value)}"))
