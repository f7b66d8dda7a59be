"""What the transporter needs of a place that stores files."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from loops_agent.errors import ItemError
from loops_agent.items import Document, Parcel

if TYPE_CHECKING:
    from loops_agent.transporter.loops.readback import Content

T = TypeVar("T")
Steps = Generator[Any, Any, T]  # what is yielded is between a site and its own `start`


class Unreadable(ItemError):
    """The site does not let this be read back."""


class Site(ABC):
    """Operations raise `ItemError`, `OSError` or `TargetUnavailable`, and end when the site has confirmed them."""

    @abstractmethod
    def put(self, path: bytes, document: Document) -> Steps[None]:
        """If it breaks off, the earlier version stays. See `restrict` for its permissions."""

    def restrict(self, path: bytes, mode: int) -> Steps[None]:
        """Take away the permissions beyond *mode*, where the site has any. Those of an earlier version stay away."""
        yield from ()

    @abstractmethod
    def get(self, path: bytes, sink: "Content") -> Steps[bool]:
        """Pass the content to `sink.update`, after `sink.reset` for each attempt. False if there is no such file."""

    @abstractmethod
    def delete(self, path: bytes) -> Steps[None]:
        """Succeeds if there is no such file."""

    @abstractmethod
    def start(self, tasks: Sequence[Steps[Parcel]]) -> Iterator[Sequence[Parcel]]:
        """Drive *tasks*, which are made of the operations above, as `Transporter.send` describes."""

    def flush(self) -> Iterator[Sequence[Parcel]]:
        return iter(())

    def close(self) -> None:  # noqa: B027
        pass
