"""Reads files that a mail program may be using."""

import errno
import os
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from loops_agent.crawler.mail.box import Box, InUse
from loops_agent.run.context import Context

QUIET_SECONDS = 2.0
PAUSES = (0.1, 0.4, 1.5)
STALE_LOCK_SECONDS = 600


def open_file(path: str) -> BinaryIO:
    """Without blocking on a pipe that has taken the file's place."""
    flags = getattr(os, "O_NONBLOCK", 0)
    file = open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise FileNotFoundError(errno.ENOENT, "It is not a regular file")
    return file


def is_busy(error: OSError) -> bool:
    """Windows reports another program's lock as a missing permission."""
    return error.errno in (errno.EBUSY, errno.EAGAIN) or (sys.platform == "win32" and error.errno == errno.EACCES)


def _is_locked(path: str, file: BinaryIO) -> bool:
    """Locks are only tested, never kept: the agent must not hold up the delivery of mail."""
    with suppress(OSError):
        if time.time() - os.stat(f"{path}.lock").st_mtime < STALE_LOCK_SECONDS:
            return True
    if sys.platform == "win32":
        file.read(1)
        file.seek(0)
        return False
    import fcntl

    for lock in (fcntl.lockf, fcntl.flock):
        try:
            lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            lock(file, fcntl.LOCK_UN)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # else this file system has no locks
                return True
    return False


def open_unlocked(path: str, run: Context) -> BinaryIO:
    """Waits a moment for a file that is locked, then raises `InUse`."""
    for pause in (0, *PAUSES):
        run.sleep(pause)
        try:
            file = open_file(path)
            if not _is_locked(path, file):
                return file
            file.close()
        except OSError as error:
            if not is_busy(error):
                raise
    raise InUse


def unrest(status: os.stat_result) -> float:
    """The seconds until a file has rested for long enough to count as written."""
    age = time.time() - status.st_mtime
    return QUIET_SECONDS - age if -QUIET_SECONDS < age < QUIET_SECONDS else 0


def file_stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class FileBox(Box):
    """A box that is one file, or part of one."""

    def __init__(self, run: Context, root: str, path: str, account: str, folder: str, unwanted: bool) -> None:
        super().__init__(root, path, account, folder, unwanted)
        self.run, self.path = run, path
        self._busy = False

    def stamp(self) -> str | None:
        return file_stamp(os.stat(self.path))

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        if self._busy:  # a run waits only once
            raise InUse
        try:
            file = open_unlocked(self.path, self.run)
        except InUse:
            self._busy = True
            raise
        with file:
            yield file

    def settled(self, file: BinaryIO) -> os.stat_result:
        """Its status once it rests. Not every program locks what it writes."""
        for _ in range(4):
            status = os.fstat(file.fileno())
            if not (seconds := unrest(status)):
                return status
            self.run.sleep(seconds + 0.01)
        raise InUse
