"""What a crawler, a transporter or a table store may use of the run that it works for."""

from contextlib import AbstractContextManager
from typing import Protocol

from msgspec import Struct

from loops_agent.config.model import Requirements
from loops_agent.config.settings import Settings
from loops_agent.home import Home
from loops_agent.state.history import Level
from loops_agent.state.ledger import Ledger


class Options(Struct, frozen=True):
    dry_run: bool = False
    verify: bool = False
    confirm_delete: bool = False
    hints: frozenset[str] | None = None  # what `Source.watch` reported; the crawler may look at that alone
    pending_only: bool = False  # deliver what is pending, without crawling unless there is something to delete
    hold: int | None = None  # the one that `confirm_delete` is for; by default that at the start of the run
    audit: bool = False  # compare the target with the ledger, even if that is not due


class Context(Protocol):
    """A `Run` without the configuration, the other secrets and the history. It is for the run's own thread."""

    home: Home
    options: Options

    @property
    def id(self) -> int:
        """The number of the run."""

    @property
    def machine(self) -> str: ...

    @property
    def ledger(self) -> Ledger:
        """The job's own. In a dry run it is a copy that is thrown away."""

    @property
    def requirements(self) -> Requirements:
        """What the job and its target ask of the source."""

    def outputs(self) -> set[str]:
        """Return the real paths of all that the agent writes, which crawlers leave out."""

    def secret(self, settings: Settings, name: str = "password") -> str | None:
        """Return a secret of *settings*, the caller's own. Raises `AgentError` if it cannot be fetched."""

    def check_cancelled(self) -> None:
        """Raise `Cancelled` if the run is to stop. Long work calls this at least once a second."""

    def sleep(self, seconds: float) -> None:
        """Wait, unless the run is cancelled."""

    def holding(self, name: str, shared: bool = False) -> AbstractContextManager[None]:
        """Wait for the home's lock of that *name*, unless the run is cancelled, and keep it for the block."""

    def log(self, level: Level, message: str, item: str | None = None) -> None: ...

    def fail(self, item: str, message: str) -> None:
        """Count and list one thing that failed while the rest goes on."""

    def add_progress(self, size: int) -> None:
        """Count bytes that were handed to the target."""
