"""The interface of all back ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar

from msgspec import Struct

from loops_agent.errors import ItemError
from loops_agent.home import Home
from loops_agent.items import PUBLIC, Document, SpooledDocument

T = TypeVar("T")
Steps = Generator[Any, Any, T]  # a task, or a part of one; what it yields is for the storage that drives it


class Unsupported(ItemError):
    """The storage cannot do this, or does not permit it."""


class Capabilities(NamedTuple):
    """What a back end can do at best. A server may still refuse it."""

    reads: bool = True  # `list`, `stat` and `get`
    deletes: bool = True  # `delete` and `move`
    copies: bool = False  # on the server; else `copy` downloads and uploads
    keeps_permissions: bool = False
    keeps_dates: bool = True
    resumes: bool = False
    gives_checksums: bool = False
    gives_fingerprints: bool = False


class Entry(Struct, gc=False):
    """A file or folder. `None` means that the server does not tell; `stat` may know more than `list`."""

    name: bytes
    size: int | None = None
    modified: float | None = None
    is_folder: bool = False
    mode: int = PUBLIC


class Sink(Protocol):
    """Takes a download."""

    def reset(self) -> None:
        """Start again, for another attempt."""

    def update(self, data: bytes) -> bool:
        """Take the next piece, and return whether more is wanted."""


class Session(NamedTuple):
    """What a storage needs of the run that uses it."""

    home: Home
    password: str | None
    writer: str  # names its temporary files; see `Home.writer`
    lock: Callable[[str], AbstractContextManager[None]]  # waits for a lock of the home
    progress: Callable[[int], None]  # is told of bytes as they are sent


class Storage(ABC):
    """Paths are bytes, relative to the storage, with `/` between their parts. Making a storage does no I/O.

    An operation is a generator, which ends when the server has confirmed it. Tasks combine operations with
    `yield from`, and `start` drives many tasks at once. Operations raise `ItemError` or `OSError` for one path, and
    `TargetUnavailable` for all. Missing folders are made.
    """

    capabilities: ClassVar[Capabilities]
    login_hint = ""  # how the login went. Handed to a later storage that starts with one small task, it saves a request

    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    def list(self, folder: bytes) -> Steps[Sequence[Entry] | None]:
        """Return the files and folders in *folder*, or `None` if there is no such folder.

        Names that start with a dot may be missing, as nginx does not list them. `stat` finds them.
        """

    def fingerprint(self, folder: bytes) -> Steps[bytes | None]:
        """Return a hash that changes with the listing of *folder*, where that is much cheaper than `list`."""
        yield from ()
        return None

    @abstractmethod
    def stat(self, path: bytes) -> Steps[Entry | None]:
        """Describe the file at *path*. For a folder, some servers say `None`."""

    @abstractmethod
    def get(self, path: bytes, sink: Sink) -> Steps[bool]:
        """Pass the content to *sink*. Return false if there is no such file."""

    @abstractmethod
    def put(self, path: bytes, document: Document, keep: bytes | None = None) -> Steps[None]:
        """Store *document*, with no permissions beyond its own and those of the file that it replaces.

        If that breaks off, the earlier file stays. With *keep*, it is kept under that path when it is replaced.
        """

    def copy(self, source: bytes, path: bytes) -> Steps[bool]:
        """Copy a file, over any at *path*. Return false if there is no such file."""
        if not (entry := (yield from self.stat(source))):
            return False
        with closing(_Spool(self.session.home)) as spool:
            if not (yield from self.get(source, spool)):
                return False
            document = SpooledDocument(spool.file, entry.modified)
            document.mode = entry.mode
            yield from self.put(path, document)
        return True

    @abstractmethod
    def move(self, source: bytes, path: bytes) -> Steps[bool]:
        """Like `copy`, and remove *source*."""

    @abstractmethod
    def delete(self, path: bytes) -> Steps[None]:
        """Remove a file. Succeeds if there is none."""

    def remove_leftovers(self, path: bytes) -> Steps[None]:
        """Remove what an upload to *path* has left when it broke off. `delete` does that too."""
        yield from ()

    def restrict(self, path: bytes, mode: int) -> Steps[None]:
        """Take away the permissions beyond *mode*, where the storage has any."""
        yield from ()

    @abstractmethod
    def start(self, tasks: Sequence[Steps[T]]) -> Iterator[Sequence[T]]:
        """Begin *tasks*, and yield the results of those that have ended, of earlier calls too, at least each second."""

    def flush(self) -> Iterator[Sequence[Any]]:
        """Like `start`, until no task is under way."""
        return iter(())

    def results(self, tasks: Sequence[Steps[T]], check: Callable[[], object]) -> Iterator[T]:
        """Drive *tasks* to their end, while no other is under way. *check* may raise to give them up."""
        for ended in chain(self.start(tasks), self.flush()):
            check()
            yield from ended

    def complete(self, task: Steps[T], check: Callable[[], object]) -> T:
        """Return the one result of *task*; see `results`."""
        [result] = self.results([task], check)
        return result

    def close(self) -> None:  # noqa: B027
        """Abandon what is under way."""


class _Spool:
    def __init__(self, home: Home) -> None:
        import tempfile

        self.file = tempfile.TemporaryFile(dir=home.path)  # noqa: SIM115

    def close(self) -> None:
        self.file.close()

    def reset(self) -> None:
        self.file.seek(0)
        self.file.truncate()

    def update(self, data: bytes) -> bool:
        return self.file.write(data) >= 0
