"""Lists one tree."""

import errno
import os
import time
from collections.abc import Iterator
from itertools import islice, repeat
from pathlib import Path
from stat import S_IFMT, S_IFREG, S_ISDIR, S_ISLNK, S_ISREG

from loops_agent.crawler.filesystem.document import QUIET_SECONDS
from loops_agent.crawler.filesystem.filter import FileFilter
from loops_agent.crawler.filesystem.paths import Identity, identity, is_within, key_of
from loops_agent.crawler.filesystem.selection import Selection
from loops_agent.crawler.mounts import Mounts
from loops_agent.errors import ItemError, cause
from loops_agent.items import UNSURE, Fingerprint, Listing, Skipped
from loops_agent.run.context import Context

LISTING_SIZE = 2000
_BY_DESCRIPTOR = os.scandir in os.supports_fd  # which spares the kernel a path look-up for each file
_TYPE_BITS = S_IFMT(0o177777)


class Walk:
    def __init__(self, run: Context, selection: Selection, follow: bool) -> None:
        self._run, self._selection, self._follow = run, selection, follow
        self._roots = set(selection.roots)
        self._own = run.outputs()
        self._own_names = {os.path.basename(path) for path in self._own}
        self._own_folders = {identity(os.stat(path)) for path in self._own if os.path.isdir(path)}
        self.mounts = Mounts(run)
        self._entered: set[Identity] = set()  # only when links are followed

    def is_own(self, path: str, status: os.stat_result) -> bool:
        """Whether the agent itself writes to the folder *path*, which may have been made during this run."""
        return identity(status) in self._own_folders or (
            os.path.basename(path) in self._own_names and os.path.realpath(path) in self._own
        )

    def reason_against(self, root: str, folder: str) -> str | None:
        """Why a walk from *root* would not come to *folder*."""
        path, inside = root, ""
        if reason := self._selection.root(root):
            return reason
        for name in folder[len(root) :].split(os.sep):
            if name:
                path = os.path.join(path, name)
                status = os.stat(path, follow_symlinks=self._follow)
                if not S_ISDIR(status.st_mode):
                    return "not a folder"
                if reason := self._against_folder(root, path, inside, name, status):
                    return reason
                inside += name + "/"
        return None

    def leaves_out(self, root: str, folder: str) -> bool:
        """Whether the settings leave out *folder*, which need not exist."""
        names, status = Path(folder).relative_to(root).parts, os.stat(root)
        rules, inside = (
            self._selection.filter(root),
            ["".join(f"{name}/" for name in names[:n]) for n in range(len(names))],
        )
        return bool(self._selection.root(folder)) or any(map(rules.folder, inside, names, repeat(status)))

    def _against_folder(self, root: str, path: str, inside: str, name: str, status: os.stat_result) -> str | None:
        if getattr(status, "st_reparse_tag", 0) == 0xA0000003 and not self._follow:
            return "a junction"
        if reason := self._selection.filter(root).folder(inside, name, status) or self._selection.folder(path):
            return reason
        return "the agent writes to it" if self.is_own(path, status) else None

    def leads_home(self, link: str) -> bool:
        return any(is_within(os.path.realpath(link), own) for own in self._own)

    def tree(self, root: str, start: str, recursive: bool = True) -> Iterator[Listing | Skipped]:
        """What lies in *start*, which is *root* or below it."""
        folders: list[str] = [start]
        linked: list[str] = []  # entered last, so that a file is known by its own path if it has one in the tree
        while folders or linked:
            folder = (folders or linked).pop()
            below: tuple[list[str], list[str]] = (folders, linked) if recursive else ([], [])
            try:
                yield from self._folder(root, folder, *below)
            except OSError as error:
                reason = f"The folder {folder} cannot be read: {cause(error)}."
                if folder == root:
                    yield Skipped(key_of(folder), f"The source is unavailable. {reason}", "unavailable")
                else:  # one that was moved a moment ago is no problem; the next crawl will tell
                    yield Skipped(key_of(folder), reason, "filtered" if error.errno == errno.ENOENT else "problem")

    def _folder(self, root: str, folder: str, folders: list[str], linked: list[str]) -> Iterator[Listing | Skipped]:
        key = key_of(folder)
        inside = "".join(f"{name}/" for name in folder[len(root) :].split(os.sep) if name)
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY) if _BY_DESCRIPTOR else folder
        try:
            here = os.stat(handle)
            if self.mounts.is_missing(folder):  # the crawler reports it
                return
            self.mounts.note(folder)
            if self._follow:
                if identity(here) in self._entered:
                    self._run.log("warn", "A link leads to a folder that was already read, perhaps in a loop.", key)
                    yield Skipped(key, "already read by another path")
                    return
                self._entered.add(identity(here))
            with os.scandir(handle) as scan:
                first = True
                while (entries := list(islice(scan, LISTING_SIZE))) or first:
                    listing = Listing(key, {}, whole=first and len(entries) < LISTING_SIZE)
                    skipped = [
                        found
                        for entry in self._plain_files(self._selection.filter(root), entries, listing, inside)
                        if folder not in self._selection.named or entry.name in self._selection.named[folder]
                        for found in self._other(root, folder, inside, entry, listing, folders, linked)
                    ]
                    if not self._selection.passes_all(folder, listing.fingerprints):
                        skipped += self._select(folder, listing)
                    for name in self._own_names & listing.fingerprints.keys():
                        if os.path.realpath(os.path.join(folder, name)) in self._own:
                            del listing.fingerprints[name]
                            listing.left_out[name] = "the agent writes to it"
                    yield listing
                    yield from skipped  # afterwards, to withdraw what the listing says of files that have a problem
                    first = False
        finally:
            if isinstance(handle, int):
                os.close(handle)

    def _select(self, folder: str, listing: Listing) -> Iterator[Skipped]:
        for name in list(listing.fingerprints):
            self._run.check_cancelled()  # a plug-in may be slow
            try:
                reason = self._selection.file(folder, name)
            except ItemError as error:
                yield Skipped(key_of(os.path.join(folder, name)), reason := str(error), "problem")
            if reason:
                del listing.fingerprints[name]
                listing.left_out[name] = reason

    def _plain_files(
        self, rules: FileFilter, entries: list[os.DirEntry[str]], listing: Listing, inside: str
    ) -> list[os.DirEntry[str]]:
        """Enter the regular files in *listing*, and return the other entries. A crawl spends its time here."""
        others, found = [], listing.fingerprints
        choosy = not rules.passes_all([entry.name for entry in entries])
        recent = time.time_ns() - int(QUIET_SECONDS * 1e9)
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                others.append(entry)
                continue
            name = entry.name
            if status.st_mode & _TYPE_BITS != S_IFREG:
                others.append(entry)
            elif choosy and (reason := rules.file(inside, name, status)):
                listing.left_out[name] = reason
            else:
                found[name] = _fingerprint(status, recent)
        return others

    def _other(
        self,
        root: str,
        folder: str,
        inside: str,
        entry: os.DirEntry[str],
        listing: Listing,
        folders: list[str],
        linked: list[str],
    ) -> Iterator[Skipped]:
        name, path = entry.name, os.path.join(folder, entry.name)
        reason: str | None
        try:
            status = entry.stat(follow_symlinks=False)
            is_link = S_ISLNK(status.st_mode)
            if is_link and self._follow and os.path.exists(path):
                status = entry.stat()
        except FileNotFoundError:
            return
        except OSError as error:
            listing.left_out[name] = cause(error)
            yield Skipped(key_of(path), f"{path} cannot be read: {cause(error)}.", "problem")
            return
        if path in self._roots:  # it has a walk of its own
            return
        if S_ISLNK(status.st_mode):
            reason = "a symbolic link"
        elif is_link and self.leads_home(path):
            reason = "a link to where the agent writes"
        elif S_ISDIR(status.st_mode):
            if not (reason := self._against_folder(root, path, inside, name, status)):
                (linked if is_link else folders).append(path)
                return
        elif not S_ISREG(status.st_mode):
            reason = "a pipe, socket or device"
            self._run.log("info", f"Left out: {reason}.", key_of(path))
        elif not (reason := self._selection.filter(root).file(inside, name, status)):
            listing.fingerprints[name] = _fingerprint(status, time.time_ns() - int(QUIET_SECONDS * 1e9))
            return
        if is_link or S_ISDIR(status.st_mode):
            yield Skipped(key_of(path), reason)
        if not S_ISDIR(status.st_mode):
            listing.left_out[name] = reason


def _fingerprint(status: os.stat_result, recent: int) -> Fingerprint:
    """A file changed after *recent* may change again within one tick of the clock, so its fingerprint is unique."""
    mark = hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return mark if status.st_ctime_ns < recent else f"{mark}{UNSURE}{recent}"
