"""What a target holds for a job: its folders, their documents, and the versions of each."""

import os
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from loops_agent.errors import ItemError
from loops_agent.storage.base import Entry, Steps, Storage, Unsupported
from loops_agent.storage.content import Buffer
from loops_agent.transporter.loops import versions
from loops_agent.transporter.loops.audit import CLOCK_SECONDS
from loops_agent.transporter.loops.layout import Layout, fit
from loops_agent.transporter.loops.metadata import Metadata, read_metadata
from loops_agent.transporter.loops.versions import Version

FORMS = (b".xml", b".zip")
LEADS_OUT = "Its name would lead out of the folder."
_STEM = 196
_CUT = re.compile(rb".{%d,}~[0-9a-f]{32}(\.[^.]*)?" % _STEM, re.DOTALL)  # see `fit`


class Stored(Struct, gc=False):
    """One path at the target. *folder* starts with the service."""

    folder: bytes
    name: bytes
    current: Entry | None
    versions: list[Version]  # the oldest first
    described: list[bytes]  # the names that its current metadata has, or may have
    alias: bytes = b""  # that of its metadata, if both were cut to length
    siblings: Container[bytes] = ()


class Copy(NamedTuple):
    """One content of a document."""

    place: bytes
    entry: Entry
    metadata: Metadata | None
    remark: str = ""


def is_plain_name(name: bytes) -> bool:
    """Return whether *name* leads nowhere but into its folder."""
    if os.name == "nt" and (b"\\" in name or b":" in name or not name.strip(b". ")):
        return False
    return name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name


def check_name(name: bytes) -> None:
    if not is_plain_name(name):
        raise ItemError(LEADS_OUT)


class Catalog:
    """*hidden* are paths that the server may not list. *form* is the target's setting `metadata`."""

    def __init__(self, storage: Storage, layout: Layout, form: str, hidden: Iterable[bytes] = ()) -> None:
        self._storage, self._data, self._metadata = storage, layout.data_root, layout.metadata_root
        self._forms, self._describes = FORMS[:: -1 if form == "zip" else 1], form != "none"
        self._hidden: dict[bytes, list[bytes]] = defaultdict(list)
        for path in hidden:
            self._hidden[posixpath.dirname(path)].append(posixpath.basename(path))

    def folder(self, folder: bytes, has_versions: bool = True) -> Steps[tuple[list[Stored], list[bytes], set[bytes]]]:
        """Return the documents and the folders in *folder*, and those of the folders that have versions."""
        entries = {entry.name: entry for entry in (yield from self._storage.list(self._data + folder)) or ()}
        described = {
            each.name for each in (yield from self._storage.list(self._metadata + folder)) or () if not each.is_folder
        }
        old, old_folders = (
            (yield from versions.listing(self._storage, self._data + folder)) if has_versions else ({}, [])
        )
        for name in self._hidden.get(folder, ()):
            if name not in entries and is_plain_name(name):
                entry = yield from self._storage.stat(b"%s%s/%s" % (self._data, folder, name))
                entries[name] = entry or Entry(name, is_folder=True)  # as some servers describe no folder
                described |= {fit(name + form) for form in FORMS if entry and not entry.is_folder}
        files = {name: entry for name, entry in entries.items() if not entry.is_folder and not _is_temporary(name)}
        aliases = yield from self._aliases(folder, [*files, *old], described)
        lost = {name[:-4] for name in described if name.endswith(self._forms[0]) and not _CUT.fullmatch(name)}
        found = []
        for name in {**files, **old, **dict.fromkeys(lost if self._describes else ())}:
            alias = aliases.get(name, b"")
            own = [each for each in self._names(name, alias) if each in described]
            found.append(Stored(folder, name, files.get(name), old.get(name, []), own, alias, files))
        folders = {name for name, entry in entries.items() if entry.is_folder}
        return found, sorted(folders.union(old_folders)), set(old_folders)

    def _names(self, name: bytes, alias: bytes) -> list[bytes]:
        return [alias] if alias else [fit(name + form) for form in self._forms]

    def _aliases(self, folder: bytes, names: list[bytes], described: set[bytes]) -> Steps[dict[bytes, bytes]]:
        """A name that was cut does not tell the name of its metadata, so the metadata is asked."""
        found: dict[bytes, bytes] = {}
        if any(len(name) > _STEM and _CUT.fullmatch(name) for name in names):
            old = (yield from versions.listing(self._storage, self._metadata + folder))[0]
            for name in filter(_CUT.fullmatch, {*described, *old}):
                place = b"%s%s/%s" % (self._metadata, folder, name) if name in described else old[name][-1].place
                if metadata := (yield from read_metadata(self._storage, place)):
                    found[fit((metadata.fields.get("filename") or "").encode())] = name
        return found

    def one(self, path: bytes, alias: bytes = b"") -> Steps[Stored]:
        """Describe the document at *path*, which starts with the service."""
        folder, _, name = path.rpartition(b"/")
        entry, old = (yield from self._storage.stat(self._data + path)), {}
        with suppress(Unsupported):
            old = (yield from versions.listing(self._storage, self._data + folder))[0]
        current = entry if entry and not entry.is_folder else None
        return Stored(folder, name, current, old.get(name, []), self._names(name, alias), alias)

    def copy(self, stored: Stored, version: Version | None) -> Steps[Copy]:
        """Return *version*, or the current content."""
        path, metadata = b"%s/%s" % (stored.folder, stored.name), None
        for name in self._names(stored.name, stored.alias) if version else stored.described:
            place = b"%s%s/%s" % (self._metadata, stored.folder, name)
            if metadata := (
                yield from read_metadata(self._storage, versions.place_of(place, version.label) if version else place)
            ):
                break
        entry = version.entry if version else stored.current
        if not entry:
            raise ItemError("It is missing at the target.")
        place = version.place if version else self._data + path
        if metadata and not self._describes and not (metadata.is_packed and (yield from self._is_gzip(place))):
            metadata = None  # it is from before metadata was switched off
        return Copy(place, entry, metadata)

    def described_by(self, stored: Stored, wrong: Copy) -> Steps[Copy | None]:
        """Return the version that the metadata of *wrong* describes, as it does when an update was cut off."""
        for version in reversed(stored.versions[-versions.ALL_KEPT :]):
            copy = yield from self.copy(stored, version)
            if (
                copy.metadata
                and wrong.metadata
                and copy.place != wrong.place
                and copy.metadata.sha256 == wrong.metadata.sha256
            ):
                return copy._replace(
                    remark="Its last update was cut off, or it was changed at the target. This is the version before."
                )
        return None

    def _is_gzip(self, place: bytes) -> Steps[bool]:
        yield from self._storage.get(place, start := Buffer(2))
        return start.data.startswith(b"\x1f\x8b")

    def as_of(self, stored: Stored, at: float | None) -> Steps[Copy | None]:
        """Return what was current at that moment, by default now, if anything was."""
        future = time.time() + CLOCK_SECONDS  # a time beyond that is from a wrong clock, and tells nothing
        later = next((version for version in stored.versions if at is not None and at < version.until < future), None)
        earlier = [version for version in stored.versions if at is None or version.until <= at]
        if later or stored.current:
            copy = yield from self.copy(stored, later)
            if at is None or not copy.metadata or not at < (copy.metadata.time("delivered") or 0) < future:
                return copy
        elif not stored.described or not self._describes:  # it was deleted
            return None
        if earlier and not earlier[-1].is_deleted:
            copy = yield from self.copy(stored, earlier[-1])
            return copy._replace(
                remark="The target has lost or no longer keeps the version of that time. This is the one before."
            )
        if not later and not stored.current and not earlier:
            raise ItemError("It is missing at the target, which has only its metadata.")
        return None


def _is_temporary(name: bytes) -> bool:
    """What an upload by FTP or SFTP leaves when it breaks off."""
    return name.startswith(b".") and name[25:] in (b".part", b".spare")
