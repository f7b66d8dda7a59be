"""Decides which files and folders are taken. Each test returns the reason to leave one out, or `None`."""

import glob
import os
import stat
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from loops_agent.config import units
from loops_agent.crawler.filesystem.paths import is_within
from loops_agent.crawler.filesystem.settings import FilesystemSource

_TEMPORARY_STARTS = ("~$", ".~lock.", ".#")
_TEMPORARY_ENDS = ("~", ".tmp", ".swp", ".swx", ".part", ".partial", ".crdownload")
_TEMPORARY_NAMES = {"thumbs.db", "desktop.ini", ".ds_store"}
_SUSPECT = ("/.", "/~", "/#", *(f"{end}/" for end in (*_TEMPORARY_ENDS, *_TEMPORARY_NAMES)))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def compile_patterns(patterns: Iterable[str]) -> Callable[[str], bool] | None:
    if not (lines := [_plain(pattern.strip()).removeprefix("./") for pattern in patterns if pattern.strip()]):
        return None
    from pathspec import GitIgnoreSpec

    match = GitIgnoreSpec.from_lines(lines).match_file
    return lambda path: match(_plain(path))


def _seen_from(root: str, patterns: Iterable[str]) -> Iterator[str]:
    """*patterns*, each followed by what it means in the folder *root* if it is a path that leads there."""
    for pattern in map(str.strip, patterns):
        yield pattern
        sign, path = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
        if len(path) > 2 and path[0] == path[-1] in "\"'":
            yield sign + (path := path[1:-1])
        name = os.path.basename(root)
        if _plain(path).startswith(_plain(f"{name}/")) and not os.path.lexists(os.path.join(root, name)):
            path = os.path.join(os.path.dirname(root), path)
        if not root or not os.path.isabs(path := os.path.expanduser(path) if path.startswith("~/") else path):
            continue
        end = "/" if path.endswith("/") else ""
        for full, base in dict.fromkeys([(os.path.normpath(path), root), tuple(map(os.path.realpath, (path, root)))]):
            if is_within(_plain(base), _plain(full)):
                yield f"{sign}*"
            elif is_within(_plain(full), _plain(base)):
                rest = "/".join(Path(full).parts[len(Path(base).parts) :])
                yield f"{sign}/{glob.escape(rest) if os.path.lexists(full) else rest}{end}"


def _flagged_hidden(status: os.stat_result) -> bool:
    if sys.platform == "win32":
        return bool(status.st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN)
    return bool(getattr(status, "st_flags", 0) & stat.UF_HIDDEN)


class FileFilter:
    """Paths are relative to *root*, a folder that the job names, with `/` between their parts."""

    def __init__(self, settings: FilesystemSource, root: str) -> None:
        self._settings = settings
        self._include = compile_patterns(_seen_from(root, settings.include))
        self._exclude = compile_patterns(_seen_from(root, settings.exclude))
        now = time.time()
        self._smallest = units.size(settings.min_size or "0")
        self._largest = units.size(settings.max_size) if settings.max_size else float("inf")
        self._newest = now - units.duration(settings.min_age) if settings.min_age else float("inf")
        self._oldest = now - units.duration(settings.max_age) if settings.max_age else float("-inf")
        limited = settings.min_size or settings.max_size or settings.min_age or settings.max_age
        self._is_choosy = bool(self._include or self._exclude or limited or sys.platform != "linux")

    def passes_all(self, names: Iterable[str]) -> bool:
        """True only if `file` would pass each of *names*. One look at them together matters in a large tree."""
        joined = f"/{'/'.join(names)}/".lower()
        return not self._is_choosy and not any(mark in joined for mark in _SUSPECT)

    def folder(self, parent: str, name: str, status: os.stat_result) -> str | None:
        if not self._settings.hidden and (name[0] == "." or _flagged_hidden(status)):
            return "hidden"
        if self._exclude and self._exclude(f"{parent}{name}/"):
            return "matches a pattern to leave out"
        return None

    def file(self, parent: str, name: str, status: os.stat_result) -> str | None:
        lower = name.lower()
        if not self._settings.hidden and (name[0] == "." or _flagged_hidden(status)):
            return "hidden"
        if not self._settings.temporary and (
            lower.endswith(_TEMPORARY_ENDS)
            or lower.startswith(_TEMPORARY_STARTS)
            or lower in _TEMPORARY_NAMES
            or name[0] == name[-1] == "#"
        ):
            return "a lock or temporary file"
        if not self._is_choosy:
            return None
        if self._exclude and self._exclude(parent + name):
            return "matches a pattern to leave out"
        if self._include and not self._include(parent + name):
            return "matches none of the patterns to take"
        if not self._smallest <= status.st_size <= self._largest:
            return "too small" if status.st_size < self._smallest else "too large"
        if not self._oldest <= status.st_mtime <= self._newest:
            return "too old" if status.st_mtime < self._oldest else "too new"
        return None
