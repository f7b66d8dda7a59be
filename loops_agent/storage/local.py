"""A folder on this computer."""

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator, MutableSequence, Sequence
from contextlib import suppress
from functools import partial

from loops_agent import durable
from loops_agent.errors import ItemError, TargetUnavailable, cause
from loops_agent.items import PRIVATE, PUBLIC, Document, SpooledDocument
from loops_agent.storage.base import Capabilities, Entry, Session, Sink, Steps, Storage, T
from loops_agent.storage.settings import StorageSettings

_FEW = 16  # up to so many files are synced one by one
_BATCH_SECONDS = 2.0
_SYNC = object()
INCOMING = ".incoming"
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_NO_ROOM = (errno.ENOSPC, errno.EROFS, getattr(errno, "EDQUOT", errno.ENOSPC))


def _allowed_by(place: bytes) -> int:
    """The permissions that the file at *place*, if there is one, leaves to its next version."""
    try:
        status = os.stat(place)
    except OSError:
        return PUBLIC
    same_group = os.name != "posix" or status.st_gid == os.getegid() or status.st_mode & 0o004
    return status.st_mode & PUBLIC | PRIVATE if same_group else PRIVATE


def _entry(name: bytes, place: bytes) -> Entry | None:
    try:
        status = os.stat(place)
    except _ABSENT:
        return None
    return Entry(name, status.st_size, status.st_mtime, stat.S_ISDIR(status.st_mode), status.st_mode & PUBLIC)


class LocalStorage(Storage):
    """A file is written aside, synced, renamed into place, and its folder is synced.

    The tasks of a batch move in step, so that one sync serves them all.
    """

    capabilities = Capabilities(copies=True, keeps_permissions=True)

    def __init__(self, settings: StorageSettings, session: Session) -> None:
        super().__init__(session)
        self._root = os.path.join(os.fsencode(settings.folder(session.home) or ""), b"")
        self._aside = self._root + f"{INCOMING}/{session.writer}/".encode()
        self._written = 0
        self._unsynced: set[bytes] = set()

    def _next_temporary(self) -> bytes:
        if not self._written:
            try:
                shutil.rmtree(self._aside, ignore_errors=True)
                with suppress(FileNotFoundError):  # another run has just removed their common parent
                    os.makedirs(self._aside)
                os.makedirs(self._aside, exist_ok=True)
            except OSError as error:
                folder = os.fsdecode(self._root[:-1])
                raise TargetUnavailable(f"The folder {folder} cannot be written to: {cause(error)}.") from error
            self._written = int.from_bytes(os.urandom(8))
        self._written += 1
        return b"%s%d" % (self._aside, self._written)

    def _place(self, path: bytes) -> bytes:
        if os.name == "nt":
            if b"\\" in path:
                raise ItemError("Windows allows no backslash in a name.")
            path = path.replace(b":", b"%3A")
        return self._root + path

    def list(self, folder: bytes) -> Steps[Sequence[Entry] | None]:
        yield from ()
        try:
            with os.scandir(self._place(folder)) as scan:
                return [entry for each in scan if (entry := _entry(each.name, each.path))]
        except _ABSENT:
            return None

    def stat(self, path: bytes) -> Steps[Entry | None]:
        yield from ()
        return _entry(path.rpartition(b"/")[2], self._place(path))

    def put(self, path: bytes, document: Document, keep: bytes | None = None) -> Steps[None]:
        place, aside = self._place(path), self._next_temporary()
        try:
            with open(aside, "xb", opener=partial(os.open, mode=document.mode & _allowed_by(place))) as file:
                for chunk in document.chunks():
                    file.write(chunk)
                    self.session.progress(len(chunk))
                    if document.data is None:
                        yield None
            if document.modified is not None:
                with suppress(OSError, OverflowError):
                    os.utime(aside, (document.modified,) * 2)
            self._unsynced.add(aside)
            if keep:
                yield from self._keep(path, keep)
            yield _SYNC
            self._rename(aside, place)
        except (OSError, ItemError) as error:
            with suppress(OSError):
                os.unlink(aside)
            if getattr(error, "errno", None) in _NO_ROOM and document.size < 2**18:  # not even a small one fits
                raise TargetUnavailable(f"The target folder cannot be written to: {cause(error)}.") from error
            raise
        yield _SYNC

    def _keep(self, path: bytes, keep: bytes) -> Steps[None]:
        """A hard link costs nothing, and the file is about to lose its other name."""
        self._make(folder := os.path.dirname(self._place(keep)))
        try:
            os.link(self._place(path), self._place(keep))
            self._unsynced.add(folder)
        except OSError:
            yield from self.copy(path, keep)

    def copy(self, source: bytes, path: bytes) -> Steps[bool]:
        try:
            file = open(self._place(source), "rb")  # noqa: SIM115
        except _ABSENT:
            return False
        with file:
            file.seek(0, os.SEEK_END)
            document = SpooledDocument(file, (status := os.fstat(file.fileno())).st_mtime)
            document.mode = status.st_mode & PUBLIC
            yield from self.put(path, document)
        return True

    def move(self, source: bytes, path: bytes) -> Steps[bool]:
        if not os.path.isfile(place := self._place(source)):
            return False
        self._rename(place, self._place(path))
        yield from self._prune(place)
        return True

    def _rename(self, old: bytes, new: bytes) -> None:
        try:
            os.replace(old, new)
        except FileNotFoundError:
            self._make(os.path.dirname(new))
            os.replace(old, new)
        self._unsynced.add(os.path.dirname(new))

    def restrict(self, path: bytes, mode: int) -> Steps[None]:
        with suppress(FileNotFoundError, PermissionError):  # as on a disk that has no permissions
            os.chmod(place := self._place(path), os.stat(place).st_mode & mode)
        yield from ()

    def _make(self, folder: bytes) -> None:
        missing = []
        while not os.path.isdir(folder):
            missing.append(folder)
            folder = os.path.dirname(folder)
        if len(folder) < len(self._root) - 1:
            raise TargetUnavailable("The target folder has vanished.")
        for folder in reversed(missing):
            with suppress(FileExistsError):
                os.mkdir(folder)
            self._unsynced.add(os.path.dirname(folder))

    def get(self, path: bytes, sink: Sink) -> Steps[bool]:
        try:
            with open(self._place(path), "rb") as file:
                while (chunk := file.read(2**20)) and sink.update(chunk):
                    yield None
        except _ABSENT:
            return False
        return True

    def delete(self, path: bytes) -> Steps[None]:
        place = self._place(path)
        if os.path.isfile(place):
            os.unlink(place)
            yield from self._prune(place)

    def _prune(self, place: bytes) -> Steps[None]:
        folder = os.path.dirname(place)
        with suppress(OSError):  # an emptied folder would block a file of its name
            while folder.count(b"/", len(self._root)) > 2:
                os.rmdir(folder)
                self._unsynced.discard(folder)
                folder = os.path.dirname(folder)
        self._unsynced.add(folder)
        yield _SYNC

    def start(self, tasks: Sequence[Steps[T]]) -> Iterator[Sequence[T]]:
        fresh = [*reversed(tasks)]
        while fresh:
            waiting: MutableSequence[Steps[T]] = []
            due = time.monotonic() + _BATCH_SECONDS
            while fresh and time.monotonic() < due:
                yield from self._advance(fresh.pop(), waiting)
            while waiting:
                self._sync()
                synced, waiting = waiting, []
                for task in synced:
                    yield from self._advance(task, waiting)

    def _advance(self, task: Steps[T], waiting: MutableSequence[Steps[T]]) -> Iterator[Sequence[T]]:
        try:
            while next(task) is not _SYNC:
                yield ()
            waiting.append(task)
        except StopIteration as end:
            yield (end.value,)

    def _sync(self) -> None:
        paths, self._unsynced = self._unsynced, set()
        try:
            if sys.platform == "linux" and len(paths) > _FEW:
                durable.sync_disk(self._root)
            else:
                for path in paths:
                    with suppress(FileNotFoundError):  # a folder that a later deletion has emptied
                        durable.sync(path)
        except OSError as error:
            raise TargetUnavailable(f"The target folder cannot be written to: {cause(error)}.") from error

    def close(self) -> None:
        if self._written:
            shutil.rmtree(self._aside, ignore_errors=True)
            with suppress(OSError):
                os.rmdir(self._root + INCOMING.encode())
