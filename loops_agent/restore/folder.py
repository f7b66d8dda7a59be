"""The folder that a restore writes to. Nothing in it is overwritten, and nothing outside it is written."""

import hashlib
import io
import os
import re
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from loops_agent import durable
from loops_agent.errors import ItemError
from loops_agent.items import PRIVATE
from loops_agent.restore.catalog import Copy, Stored, check_name, is_plain_name
from loops_agent.restore.download import Download
from loops_agent.storage.base import Steps, Storage
from loops_agent.transporter.loops.layout import MAX_NAME

_SUFFIXED = re.compile(rb"(.+)~(?:[0-9a-f]{8}|[0-9a-f]{32})(\.[^.]*)?", re.DOTALL)
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_DIFFERS = "A different file is already there, and stays as it is."


def original_name(stored: Stored, copy: Copy) -> bytes:
    """Return the name without the suffix that a collision or its length gave it."""
    if copy.metadata and b"~" in stored.name and (match := _SUFFIXED.fullmatch(stored.name)):
        name = (copy.metadata.fields.get("filename") or "").encode()
        if (
            name.startswith(match[1])
            and is_plain_name(name)
            and name not in stored.siblings
            and stored.folder.startswith(b"filesystem")
        ):
            return stored.name if sys.platform == "linux" and len(name) > MAX_NAME else name
    return stored.name


def _digest(file: bytes) -> Steps[bytes]:
    digest = hashlib.sha256()
    with open(file, "rb") as content:
        while chunk := content.read(2**20):
            digest.update(chunk)
            yield 0
    return digest.digest()


class RestoreFolder:
    def __init__(self, path: str, storage: Storage, progress: Callable[[int], None], dry_run: bool) -> None:
        self._root = os.fsencode(os.path.realpath(path))
        self._storage, self._progress, self._dry_run = storage, progress, dry_run
        self._folder = lru_cache(maxsize=1024)(self._make)
        self._has_written = False

    def _make(self, relative: bytes) -> tuple[bytes, bool]:
        """Return the folder, and whether it is new. Only the owner may enter a root: its permissions are not known."""
        if not relative:
            if not self._dry_run:
                os.makedirs(self._root, exist_ok=True)
            return self._root, False
        parent, _, name = relative.rpartition(b"/")
        check_name(name)
        if os.path.islink(folder := os.path.join(self._folder(parent)[0], name)):
            raise ItemError(f"{os.fsdecode(folder)} is a link, which a restore does not follow.")
        if is_new := not self._dry_run and not os.path.isdir(folder):
            os.mkdir(folder, 0o777 if parent else 0o700)
        return folder, is_new

    def store(self, relative: bytes, name: bytes, copy: Copy) -> Steps[int | None]:
        """Return the size of what was written, or `None` if it was there already."""
        check_name(name)
        (folder, is_new), metadata = self._folder(relative), copy.metadata
        file = b"%s/%s" % (folder, name)
        if not is_new and os.access(file, os.F_OK, follow_symlinks=False):
            yield from self._compare(file, copy)
            return None
        if self._dry_run:
            return metadata.size if metadata else copy.entry.size or 0
        # Always the same name, so that the next restore replaces what a crash has left.
        aside, self._has_written = b"%s/.%s.part" % (folder, hashlib.sha256(name).hexdigest()[:24].encode()), True
        try:
            with io.FileIO(_create(aside, copy.entry.mode | PRIVATE), "w") as content:
                yield from (download := Download(copy, content, self._progress)).perform(self._storage)
            if modified := (metadata and metadata.time("modified")) or copy.entry.modified:
                os.utime(aside, (modified, modified))
            if os.access(file, os.F_OK, follow_symlinks=False):
                raise ItemError(_DIFFERS)
            os.rename(aside, file)
        except BaseException:
            with suppress(OSError):
                os.unlink(aside)
            raise
        return download.size

    def _compare(self, file: bytes, copy: Copy) -> Steps[None]:
        status, metadata = os.lstat(file), copy.metadata
        size = metadata.size if metadata else copy.entry.size
        if not stat.S_ISREG(status.st_mode) or size not in (None, status.st_size):
            raise ItemError(_DIFFERS)
        if metadata:
            wanted = metadata.sha256
        else:
            with open(os.devnull, "wb") as nowhere:
                wanted = yield from Download(copy, nowhere, self._progress).perform(self._storage)
        if wanted != (yield from _digest(file)):
            raise ItemError(_DIFFERS)

    def sync(self) -> None:
        if self._has_written and sys.platform == "linux":
            durable.sync_disk(self._root)


def _create(path: bytes, mode: int) -> int:
    try:
        return os.open(path, _NEW, mode)
    except FileExistsError:
        os.unlink(path)
        return os.open(path, _NEW, mode)
