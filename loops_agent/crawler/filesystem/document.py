"""Reads a file so that the bytes are those of one moment."""

import errno
import os
import stat
from collections.abc import Callable, Iterator

from loops_agent.errors import Gone, NotYet
from loops_agent.items import PRIVATE, Document, Fields, Item

QUIET_SECONDS = 2.0
SMALL = 256 * 1024  # read in one piece
CHUNK = 512 * 1024
_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # a FIFO must not block
_NOFOLLOW = getattr(os, "O_NOFOLLOW", 0)
_SHARING_VIOLATION = 32


def open_flags(follow: bool) -> int:
    return _FLAGS if follow else _FLAGS | _NOFOLLOW


def _open(file: str, follow: bool) -> int:
    try:
        return os.open(file, open_flags(follow))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            raise Gone("The file is no longer there.") from None
        if error.errno in (errno.ELOOP, errno.ENXIO):
            raise Gone("Left out: it is no longer a regular file.") from None
        if error.errno in (errno.EBUSY, errno.EAGAIN) or getattr(error, "winerror", 0) == _SHARING_VIOLATION:
            raise NotYet("Another program is using the file.", QUIET_SECONDS / 2) from None
        raise


class UnreadFile(Document):
    """For a target with a `served_folder`, which needs no more than hashes and may get them where it is quickest."""

    __slots__ = ("file", "follow", "open")

    def __init__(self, path: str, file: str, follow: bool, opener: Callable[[Item], Document]) -> None:
        Document.__init__(self, path, None)
        self.file, self.follow, self.open = file, follow, opener


class FileDocument(Document):
    __slots__ = ("_follow", "file", "status")

    def __init__(self, path: str, file: str, follow: bool = False) -> None:
        descriptor = _open(file, follow)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise Gone("Left out: it is no longer a regular file.")
            self.file, self.status, self._follow = file, status, follow
            data = None
            if status.st_size <= SMALL:
                data = os.read(descriptor, status.st_size + 1)
                self._compare(os.fstat(descriptor))
                if len(data) != status.st_size:
                    raise NotYet("The file changed while it was read.", QUIET_SECONDS)
        finally:
            os.close(descriptor)
        super().__init__(path, data, (), status.st_mtime)
        self.size = status.st_size
        if not status.st_mode & stat.S_IROTH:  # the group at the target is another one
            self.mode = PRIVATE

    def fields(self) -> Fields:
        return (("path", self.file), ("filename", self.path.rpartition("/")[2]))

    def read(self) -> Iterator[bytes]:
        with open(_open(self.file, self._follow), "rb", buffering=0) as file:
            left = self.size
            while left:
                chunk = file.read(min(left, CHUNK))
                # Before the chunk is handed on, so that the target never receives the whole of a torn file.
                self._compare(os.fstat(file.fileno()))
                if not chunk:
                    raise NotYet("The file changed while it was read.", QUIET_SECONDS)
                left -= len(chunk)
                yield chunk

    def check(self) -> None:
        try:
            self._compare(os.stat(self.file))
        except (FileNotFoundError, NotADirectoryError):
            return  # what was sent is its last version

    def _compare(self, now: os.stat_result) -> None:
        then = self.status
        if now.st_size != then.st_size or now.st_mtime_ns != then.st_mtime_ns or now.st_ctime_ns != then.st_ctime_ns:
            raise NotYet("The file changed while it was being sent.", QUIET_SECONDS)
