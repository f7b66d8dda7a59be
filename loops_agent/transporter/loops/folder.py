"""A site that is a folder on this computer."""

import errno
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from loops_agent import durable
from loops_agent.errors import ItemError, TargetUnavailable, cause
from loops_agent.items import PRIVATE, PUBLIC, Document, Parcel
from loops_agent.run.context import Run
from loops_agent.transporter.loops.readback import Content
from loops_agent.transporter.loops.site import Site, Steps

_FEW = 16  # up to so many files are synced one by one
_BATCH_SECONDS = 2.0
_SYNC = object()
_NO_ROOM = (errno.ENOSPC, errno.EROFS, getattr(errno, "EDQUOT", errno.ENOSPC))


def _allowed_by(place: bytes) -> int:
    """The permissions that the file at *place*, if there is one, leaves to its next version."""
    try:
        status = os.stat(place)
    except OSError:
        return PUBLIC
    same_group = os.name != "posix" or status.st_gid == os.getegid() or status.st_mode & 0o004
    return status.st_mode & PUBLIC | PRIVATE if same_group else PRIVATE


class FolderSite(Site):
    """A file is written aside, synced, renamed into place, and its folder is synced.

    The tasks of a batch move in step, so that one sync serves them all.
    """

    def __init__(self, folder: str, run: Run) -> None:
        self._run, self._root = run, os.path.join(os.fsencode(folder), b"")
        # A folder that held deliveries and is gone is most likely on a disk that is not mounted.
        may_create = run.options.verify or folder == str(run.home.site) or not run.ledger.has_delivered()
        if not may_create and not os.path.isdir(os.path.join(folder, "resource_data")):
            raise TargetUnavailable(
                f"What was delivered to {folder} is not there. Is the disk connected? To fill it anew, run with verify."
            )
        # Other computers may share the site; runs of one job never overlap.
        self._aside = self._root + os.fsencode(f".incoming/{run.home.writer(run.ledger.job)}/")
        self._written = int.from_bytes(os.urandom(8))
        self._unsynced: set[bytes] = set()
        try:
            shutil.rmtree(self._aside, ignore_errors=True)
            try:
                os.makedirs(self._aside)
            except FileNotFoundError:  # another run has just removed their common parent
                os.makedirs(self._aside)
        except OSError as error:
            raise TargetUnavailable(f"The folder {folder} cannot be written to: {cause(error)}.") from error

    def _place(self, path: bytes) -> bytes:
        if os.name == "nt":
            if b"\\" in path:
                raise ItemError("Windows allows no backslash in a name.")
            path = path.replace(b":", b"%3A")
        return self._root + path

    def put(self, path: bytes, document: Document) -> Steps[None]:
        self._written += 1
        place, aside = self._place(path), b"%s%d" % (self._aside, self._written)
        try:
            with open(aside, "xb", opener=partial(os.open, mode=document.mode & _allowed_by(place))) as file:
                for chunk in document.chunks():
                    file.write(chunk)
                    self._run.moved_bytes += len(chunk)
                    if document.data is None:
                        yield None
            self._unsynced.add(aside)
            yield _SYNC
            folder = os.path.dirname(place)
            try:
                os.replace(aside, place)
            except FileNotFoundError:
                self._make(folder)
                os.replace(aside, place)
        except (OSError, ItemError) as error:
            with suppress(OSError):
                os.unlink(aside)
            if getattr(error, "errno", None) in _NO_ROOM and document.size < 2**18:  # not even a small one fits
                raise TargetUnavailable(f"The target folder cannot be written to: {cause(error)}.") from error
            raise
        self._unsynced.add(folder)
        yield _SYNC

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

    def get(self, path: bytes, sink: Content) -> Steps[bool]:
        try:
            with open(self._place(path), "rb") as file:
                while (chunk := file.read(2**20)) and sink.update(chunk):
                    yield None
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return False
        return True

    def delete(self, path: bytes) -> Steps[None]:
        place = self._place(path)
        if not os.path.isfile(place):
            return
        os.unlink(place)
        folder = os.path.dirname(place)
        with suppress(OSError):  # an emptied folder would block a file of its name
            while folder.count(b"/", len(self._root)) > 2:
                os.rmdir(folder)
                self._unsynced.discard(folder)
                folder = os.path.dirname(folder)
        self._unsynced.add(folder)
        yield _SYNC

    def start(self, tasks: Sequence[Steps[Parcel]]) -> Iterator[Sequence[Parcel]]:
        fresh = list(reversed(tasks))
        while fresh:
            waiting: list[Steps[Parcel]] = []
            due = time.monotonic() + _BATCH_SECONDS
            while fresh and time.monotonic() < due:
                yield from self._advance(fresh.pop(), waiting)
            while waiting:
                self._sync()
                synced, waiting = waiting, []
                for task in synced:
                    yield from self._advance(task, waiting)

    def _advance(self, task: Steps[Parcel], waiting: list[Steps[Parcel]]) -> Iterator[Sequence[Parcel]]:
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
                durable.sync_disk(self._aside)
            else:
                for path in paths:
                    durable.sync(path)
        except OSError as error:
            raise TargetUnavailable(f"The target folder cannot be written to: {cause(error)}.") from error

    def close(self) -> None:
        shutil.rmtree(self._aside, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(self._root + b".incoming")
