"""What a crawler and a transporter must do. Both are plain blocking code on the thread of one run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from loops_agent.items import Document, Finding, Item, Parcel


class Crawler(ABC):
    """Only reads its source. Making one does no I/O."""

    service: str  # names the kind of source at the target, such as `filesystem`
    has_global_keys = False  # a key names the same content in every job, as the path of a file does

    @abstractmethod
    def crawl(self) -> Iterator[Finding]:
        """Everything that the source offers. Raises `SourceUnavailable`.

        Transfers rest while this works, so yield often; an empty `Listing` will do. Only a `Covered` or a whole
        `Listing` lets items count as vanished.
        """

    @abstractmethod
    def open(self, item: Item) -> Document:
        """The present content of an item that this or an earlier run listed.

        Raises `Gone` (also if a filter now leaves it out), `NotYet`, `ItemError`, `OSError` or `SourceUnavailable`.
        """

    def roots(self) -> Iterable[str]:
        """After `crawl`: further folders that the deletion guard judges by themselves, like a `Covered.root`."""
        return ()

    def root_of(self, path: str) -> str | None:
        """Return the chosen folder, account or store that a `Document.path` lies in, if the job still names it."""
        return "/".join(path.split("/")[:-1][: 3 if path.startswith("/") else 1])

    def close(self) -> None:  # noqa: B027
        pass


class Transporter(ABC):
    """Making one does no I/O; a dry run asks for nothing but `destination` and `description`."""

    stores_by_path = False  # so the items of all jobs with its destination must not get in each other's way

    @abstractmethod
    def destination(self) -> str:
        """Names the place and form of delivery. When it changes, everything is sent again."""

    def description(self) -> str | None:
        """Name the form of the metadata, or return `None` for none. When it changes, the metadata is sent again."""
        return ""

    def permissions(self, document: Document) -> int:
        """Names who may not read its copy of *document*. When that changes, it is asked to `describe` it again."""
        return 0

    def begin(self, service: str, predefined: dict[str, str]) -> None:  # noqa: B027
        """Learn the crawler's `service` and the job's metadata. Comes first, and does no I/O."""

    def address(self, path: str) -> str:
        """After `begin`: where the document of that path goes, as a URL or a local path; empty if unknown. No I/O."""
        return ""

    def reconcile(self) -> None:  # noqa: B027
        """Comes before the crawl, in a dry run too. A target that knows all it holds may `Ledger.adopt` that here."""

    def audit(self, crawler: Crawler) -> None:  # noqa: B027
        """Comes before the crawl of a run that sends. Queues what the target has lost. Raises `TargetUnavailable`."""

    def check_uploads(self) -> None:  # noqa: B027
        """Comes before any deletion. Fails the uploads that the target confirmed and does not hold."""

    @abstractmethod
    def send(self, parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
        """Start on *parcels*, and yield those that have ended, from earlier calls too. Raises `TargetUnavailable`.

        Without an `error`, a parcel is yielded only once the target has confirmed all of it. Sending it twice is
        harmless. Yield at least once a second, if only an empty list: that is when the run can be cancelled.
        """

    def flush(self) -> Iterator[Sequence[Parcel]]:
        """Like `send`, until no parcel is under way."""
        return iter(())

    def finish(self) -> None:  # noqa: B027
        """Everything that could be delivered has been recorded. Not called if the run broke off."""

    def close(self) -> None:  # noqa: B027
        """Abandon what is under way."""


class Publisher(Transporter):
    """Lists files where they lie, instead of copying them.

    Its lists show just what the filters select, so deletions go to it whatever `delete` says. It confirms by writing
    to the ledger's own database. A dry run therefore calls it like any other, and it then changes nothing else.
    """

    def description(self) -> None:
        return None
