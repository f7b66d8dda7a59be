"""Folders with one file for each mail."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import quote_from_bytes

from loops_agent.crawler.mail.box import MAX_MAIL, Box, InUse, Read, too_large
from loops_agent.crawler.mail.headers import without_notes
from loops_agent.crawler.mail.local.file import is_busy, open_file, unrest
from loops_agent.errors import ItemError, cause
from loops_agent.run.context import Context

_FLAGS = re.compile(r"[:;!]2,([A-Za-z]*)\Z")


def _plain(name: str) -> str:
    """File names need not be valid Unicode, but keys do."""
    return name if name.isascii() and "%" not in name else quote_from_bytes(os.fsencode(name))


class FolderBox(Box):
    def __init__(self, run: Context, root: str, path: str, account: str, folder: str, unwanted: bool) -> None:
        super().__init__(root, f"{path} {type(self).__name__}", account, folder, unwanted)
        self.run, self.path = run, path
        self._files: dict[str, str] | None = None

    def scan(self) -> Iterator[tuple[str, str]]:
        """Keys with the paths of their files."""
        raise NotImplementedError

    def convert(self, data: bytes, path: str) -> bytes:
        return data

    def _scanned(self, again: bool = False) -> dict[str, str]:
        if again or self._files is None:
            self._files = dict(self.scan())
        return self._files

    def stamp(self) -> str | None:
        return hashlib.sha256("/".join(sorted(dict(self.scan()))).encode()).hexdigest()[:32]

    def keys(self, known: Collection[str]) -> Sequence[str]:
        return sorted(self._scanned(again=True))

    def read(self, keys: Sequence[str]) -> Read:
        rescanned = False
        for key in keys:
            mail = self._read(key)
            if mail is None and not rescanned:  # a Maildir file is renamed when a flag changes
                self._scanned(again=(rescanned := True))
                mail = self._read(key)
            if mail is not None:
                yield key, mail

    def is_as_listed(self, key: str, status: os.stat_result) -> bool:
        return True

    def _read(self, key: str) -> bytes | ItemError | None:
        try:
            if not (path := self._scanned().get(key)):
                return None
            with open_file(path) as file:
                if os.fstat(file.fileno()).st_size > MAX_MAIL:
                    return too_large()
                data = file.read(-1)
                if not self.is_as_listed(key, os.fstat(file.fileno())):
                    return None
            return self.convert(data, path)
        except FileNotFoundError:
            return None
        except OSError as error:
            return InUse() if is_busy(error) else ItemError(f"It cannot be read: {cause(error)}.")
        except ItemError as error:
            return error

    def essence(self, mail: bytes) -> Iterator[bytes]:
        return without_notes(mail)


class Maildir(FolderBox):
    """A key is a file's name without its flags. Files appear whole and never change."""

    def scan(self) -> Iterator[tuple[str, str]]:
        for part in ("new", "cur"):  # in the order in which mail moves, so that none slips through
            if part == "new" and not os.path.isdir(os.path.join(self.path, part)):
                continue
            with os.scandir(os.path.join(self.path, part)) as entries:
                for entry in entries:
                    flags = _FLAGS.search(name := entry.name)
                    if name[0] != "." and not (flags and "T" in flags[1]) and entry.is_file(follow_symlinks=False):
                        yield _plain(name[: flags.start()] if flags else name), entry.path


class Files(FolderBox):
    """The .eml files in a folder, or the one file that the job names. A key is a file's name, size and time."""

    suffix = ".eml"

    def _statuses(self) -> Iterator[tuple[str, os.stat_result]]:
        if not os.path.isdir(self.path):
            yield self.path, os.stat(self.path)
            return
        with os.scandir(self.path) as entries:
            for entry in entries:
                if entry.name[0] != "." and entry.name.lower().endswith(self.suffix):
                    try:
                        if entry.is_file(follow_symlinks=False):
                            yield entry.path, entry.stat()
                    except FileNotFoundError:
                        continue

    def scan(self) -> Iterator[tuple[str, str]]:
        for path, status in self._statuses():
            if status.st_size:
                yield f"{_plain(os.path.basename(path))} {self._version(status)}", path

    def _version(self, status: os.stat_result) -> str:
        return f"{status.st_size}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"

    def is_as_listed(self, key: str, status: os.stat_result) -> bool:
        return key.endswith(f" {self._version(status)}")

    def keys(self, known: Collection[str]) -> Sequence[str]:
        """A file that is still being written has changed again by the time it is read, and is left for the next run."""
        keys = super().keys(known)
        self.run.sleep(max((unrest(status) for _, status in self._statuses()), default=0))
        return keys


class MsgFiles(Files):
    service, suffix = "outlook", ".msg"

    def convert(self, data: bytes, path: str) -> bytes:
        from loops_agent.crawler.mail.outlook.msg import to_mail

        return to_mail(data)


class EmlxFiles(Files):
    suffix = ".emlx"

    def convert(self, data: bytes, path: str) -> bytes:
        from loops_agent.crawler.mail.local.emlx import to_mail

        return to_mail(data, path)
