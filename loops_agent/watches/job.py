"""The job of the runs that check watches. `agent.toml` does not have it."""

from typing import Any

from loops_agent.config.model import Job
from loops_agent.registry import resolve


class WatchJob(Job, kw_only=True, frozen=True):
    """With `only`, the other watches are left alone even if they are due."""

    label = "Package watches"
    service = "watches"

    only: list[int] | None = None

    def repeats(self) -> bool:
        return True

    def delivers_pending(self) -> bool:
        return True

    def perform(self, run: Any) -> None:
        resolve("watches.checking:Checking")(self.only).perform(run)
