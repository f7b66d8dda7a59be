"""Remembers where other disks are mounted in a source, so that one that is unplugged does not look like a deletion."""

import json
import os
from collections.abc import Iterator

from loops_agent.run.context import Context

_MEMO = "mounts"


def is_mounted(folder: str) -> bool:
    """Whether *folder* is on another disk than its parent. Unlike `os.path.ismount`, this follows links."""
    try:
        return os.stat(folder).st_dev != os.stat(os.path.dirname(folder)).st_dev
    except OSError:
        return False


def missing_disk(folder: str) -> str:
    return f"The disk that was mounted at {folder} is missing. If it is gone for good, run the job with verify."


class Mounts:
    """A run with `verify` forgets the missing ones. The deletion guard still judges what was on each by itself."""

    def __init__(self, run: Context) -> None:
        self._ledger = run.ledger
        self.known: set[str] = set(json.loads(run.ledger.memo(_MEMO) or "[]"))
        self._expected = set(filter(is_mounted, self.known)) if run.options.verify else set(self.known)
        self._forgotten = self.known - self._expected

    def note(self, folder: str) -> None:
        """Remember *folder* if a disk is mounted there, before anything on it is listed."""
        if folder not in self._expected and is_mounted(folder):
            self.known.add(folder)
            self._expected.add(folder)
            self._save(self.known)

    def is_missing(self, folder: str) -> bool:
        return folder in self._expected and not is_mounted(folder)

    def missing(self, top: str) -> Iterator[str]:
        """Those in or below *top*, whether their mount points are left or not."""
        below = os.path.join(top, "")
        return (path for path in sorted(self._expected) if f"{path}{os.sep}".startswith(below) and not is_mounted(path))

    def end(self) -> None:
        if self._forgotten:
            self._save(self._expected)

    def _save(self, folders: set[str]) -> None:
        self._ledger.remember({_MEMO: json.dumps(sorted(folders))})
