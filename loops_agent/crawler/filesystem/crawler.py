"""The crawler for folders."""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from loops_agent.crawler.filesystem.document import QUIET_SECONDS, FileDocument, UnreadFile
from loops_agent.crawler.filesystem.paths import identity, key_of, path_of
from loops_agent.crawler.filesystem.selection import Selection, nearest
from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.crawler.filesystem.walk import Walk
from loops_agent.crawler.mounts import missing_disk
from loops_agent.errors import Gone, NotYet, SourceUnavailable
from loops_agent.items import PRIVATE, PUBLIC, Covered, Document, Finding, Item, Skipped
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler


class FilesystemCrawler(Crawler):
    """Its hints are the absolute paths of files and folders that were changed, made, moved or removed."""

    service = "filesystem"
    has_global_keys = True

    def __init__(self, settings: FilesystemSource, run: Context) -> None:
        self._settings, self._run, self._follow = settings, run, settings.follow_symlinks
        self._ahead: dict[str, tuple[int, float]] = {}
        self._reach = lru_cache(maxsize=256)(self._folder_reach)

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self._settings, self._run)

    @cached_property
    def _walk(self) -> Walk:
        return Walk(self._run, self._selection, self._follow)

    def crawl(self) -> Iterator[Finding]:
        hints = self._run.options.hints
        hinted: dict[str | None, list[str]] = {}
        for hint in hints or ():
            hinted.setdefault(self._selection.root_of(hint), []).append(hint)
        for root in self._selection.roots:
            if reason := self._selection.root(root):
                self._run.log("warn", f"Left out: {reason}.", key_of(root))
                yield Skipped(key_of(root), reason)
            elif hints is None or root in hinted:
                whole = hints is None or root in hints or root in self._selection.named
                yield from self._guarded(root, self._whole(root) if whole else self._hinted(root, hinted[root]))
        self._walk.mounts.end()

    def roots(self) -> list[str]:
        return [key_of(folder) for folder in (*self._selection.roots, *sorted(self._walk.mounts.known))]

    def root_of(self, path: str) -> str | None:
        root = self._selection.root_of(os.path.dirname(path_of(path)))
        return root and key_of(root)

    def _guarded(self, root: str, findings: Iterator[Finding]) -> Iterator[Finding]:
        """*findings*, withdrawn if the root is not the same folder at their end as at their start."""
        try:
            before = os.stat(root)
            if os.path.realpath(root) == os.path.realpath(self._run.home.path):
                reason = "It is the agent's own home."
            else:
                yield from findings
                yield from self._unplugged(root)
                if identity(os.stat(root)) == identity(before):
                    return
                reason = "It was replaced or unplugged during the crawl."
        except OSError as error:
            reason = f"{error.strerror}."
        yield Skipped(key_of(root), f"The source {root} is unavailable. {reason}", "unavailable")

    def _unplugged(self, root: str) -> Iterator[Skipped]:
        """Comes last, to withdraw what was found on a disk that went during the crawl, or below its mount point."""
        for folder in self._walk.mounts.missing(root):
            if self._selection.root_of(folder) == root and not self._walk.leaves_out(root, folder):
                yield Skipped(key_of(folder), missing_disk(folder), "unavailable")

    def _whole(self, root: str) -> Iterator[Finding]:
        recursive = root not in self._selection.named
        yield from self._walk.tree(root, root, recursive)
        if recursive:
            yield Covered(key_of(root))

    def _hinted(self, root: str, hints: Iterable[str]) -> Iterator[Finding]:
        trees: set[str] = set()
        for hint in sorted(hints):
            if not os.path.isfile(hint) and not nearest(os.path.dirname(hint), trees):
                trees.add(hint)
        parents = {parent for hint in hints if not nearest(parent := os.path.dirname(hint), trees)}
        for folder in sorted(parents | trees):
            if os.path.isdir(folder):
                if self._walk.reason_against(root, folder):
                    continue
                yield from self._walk.tree(root, folder, recursive=folder in trees)
            if folder in trees and not os.path.islink(folder):
                yield Covered(key_of(folder), root=False)

    def open(self, item: Item) -> Document:
        key = item.key
        if item.listed and item.sha256 is None and self._selection.in_place:
            return UnreadFile(key, path_of(key), self._follow, self._read)
        return self._read(item)

    def _read(self, item: Item) -> Document:
        key = item.key
        file = path_of(key)
        try:
            document = FileDocument(key, file, self._follow)
        except Gone:
            if (root := self._selection.root_of(file)) and not os.path.isdir(root):
                raise SourceUnavailable(f"The source {root} is unavailable.") from None
            if disk := nearest(file, set(self._walk.mounts.missing(root or file))):
                raise SourceUnavailable(missing_disk(disk)) from None
            raise
        if not item.listed:
            self._check_still_selected(document)
        if document.status.st_mtime > time.time() - QUIET_SECONDS:
            self._check_quiet(document)
        document.mode &= self._reach(os.path.dirname(file))
        return document

    def _folder_reach(self, folder: str) -> int:
        """The permissions that the folders from the named one down to *folder* leave to a file in it."""
        root = self._selection.root_of(folder) or folder
        folders = [folder, *(above for above in map(str, Path(folder).parents) if len(above) >= len(root))]
        return PUBLIC if all(os.stat(each).st_mode & stat.S_IXOTH for each in folders) else PRIVATE

    def _check_still_selected(self, document: FileDocument) -> None:
        folder, name = os.path.split(document.file)
        if (root := self._selection.root_of(document.file)) is None:
            raise Gone("Left out: the job no longer names its folder.")
        inside = "".join(f"{part}/" for part in folder[len(root) :].split(os.sep) if part)
        if reason := (
            self._walk.reason_against(root, folder)
            or self._selection.filter(root).file(inside, name, document.status)
            or self._selection.file(folder, name)
        ):
            raise Gone(f"Left out: {reason}.")

    def _check_quiet(self, document: FileDocument) -> None:
        status, now = document.status, time.time()
        quiet = now - (status.st_mtime if status.st_mtime <= now else status.st_ctime)
        if quiet < 0:  # the disk's clock is ahead of ours, so only watching the file can tell
            mark = hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            if self._ahead.get(document.file, (None,))[0] != mark:
                self._ahead[document.file] = (mark, time.monotonic())
            quiet = time.monotonic() - self._ahead[document.file][1]
        if quiet < QUIET_SECONDS:
            raise NotYet("The file is still being written.", QUIET_SECONDS - quiet + 0.01)
