"""Replaced and deleted documents at a target: their names, and when they expire.

`a/report.pdf` becomes `_loops_agent/versions/a/report~2030-01-31T180000.000Z.pdf`, with the time at which it ceased
to be current, and with `-deleted` behind that if nothing took its place.
"""

import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from loops_agent.errors import ItemError
from loops_agent.items import Document
from loops_agent.storage.base import Entry, Steps, Storage, Unsupported
from loops_agent.transporter.loops.layout import agent_file

FOLDER = agent_file("versions")
ALL_KEPT = 10  # of the latest versions; beyond these one an hour for a day, and then one a day
HOUR, DAY = 3600, 86400
_LONG = 220  # bytes; a longer name leaves no room for the time, and becomes a folder for its versions
_NAME = re.compile(rb"(.*)~(\d{4}-\d\d-\d\dT\d{6}\.\d{3}Z)(-deleted)?(\.[^.]*)?", re.DOTALL)
_AWKWARD = re.compile(
    rb"^[.~]|[%?#;\t\r\n]"
)  # nginx lists no dot names, and WsgiDAV mangles a `Destination` with these


class Version(NamedTuple):
    label: str  # its time as in its name, with any `-deleted`
    until: float
    place: bytes
    entry: Entry

    @property
    def is_deleted(self) -> bool:
        return self.label.endswith("-deleted")


def label(seconds: float, deleted: bool = False) -> str:
    clock = time.strftime("%Y-%m-%dT%H%M%S", time.gmtime(seconds))
    return f"{clock}.{int(seconds % 1 * 1000):03}Z{'-deleted' * deleted}"


def _escaped(name: bytes) -> bytes:
    escaped = _AWKWARD.sub(lambda match: b"%%%02X" % match[0][0], name)
    return escaped if len(escaped) <= 255 else name


def folder_of(folder: bytes) -> bytes:
    """Return where the versions of the files in *folder* are."""
    return b"/".join([FOLDER, *map(_escaped, folder.split(b"/"))])


def place_of(place: bytes, label: str) -> bytes:
    folder, _, name = place.rpartition(b"/")
    name = _escaped(name)
    stem, extension = (name + b"/", b"") if len(name) > _LONG else posixpath.splitext(name)
    return b"%s/%s~%s%s" % (folder_of(folder), stem, label.encode(), extension)


def listing(storage: Storage, folder: bytes) -> Steps[tuple[dict[bytes, list[Version]], list[bytes]]]:
    """Return the versions of the files of *folder*, by name and oldest first, and the folders that have more."""
    own, found, below = folder_of(folder), defaultdict(list), []
    for entry in (yield from storage.list(own)) or ():
        members = [(b"", entry)]
        if entry.is_folder:
            below.append(unquote_to_bytes(entry.name))
            inside = (yield from storage.list(own + b"/" + entry.name)) if len(entry.name) > _LONG else ()
            members = [(entry.name, each) for each in inside or ()]
        for long, each in members:
            if (match := _NAME.fullmatch(each.name)) and not each.is_folder and bool(long) != bool(match[1]):
                name, text = unquote_to_bytes(long or match[1] + (match[4] or b"")), match[2].decode()
                with suppress(ValueError):
                    until, text = datetime.fromisoformat(text).timestamp(), text + (match[3] or b"").decode()
                    found[name].append(Version(text, until, place_of(b"%s/%s" % (folder, name), text), each))
    return {name: sorted(versions, key=lambda each: each[:2]) for name, versions in found.items()}, below


def expired(versions: Sequence[Version], now: float, seconds: float) -> Iterator[Version]:
    """Of an hour or a day the oldest stays, which is the one from before a burst of damage."""
    seen = set()
    for index, version in enumerate(versions):
        length = HOUR if now - version.until < DAY else DAY
        period = length, version.until // length
        if now - version.until > seconds or (period in seen and index < len(versions) - ALL_KEPT):
            yield version
        else:
            seen.add(period)


def can_keep(storage: Storage, machine: str) -> Steps[bool]:
    """Try all that versions need."""
    first, second = (agent_file(f"machines/{machine}.{name}") for name in ("trial", "trial-copy"))
    try:
        yield from storage.put(first, Document("", b"Can this server keep versions?\n"))
        works = (yield from storage.copy(first, second)) and (yield from storage.move(second, first))
        works = works and bool((yield from storage.list(first.rpartition(b"/")[0])))
    except Unsupported:
        works = False
    for place in (first,) if works else (first, second):
        with suppress(ItemError):
            yield from storage.delete(place)
    return works


class Expiry:
    """Removes nothing but files whose names have the form of a version."""

    def __init__(self, storage: Storage, seconds: float, check: Callable[[], None]) -> None:
        self._storage, self._seconds, self._check = storage, seconds, check
        self.problem: Exception | None = None

    def perform(self, folders: Iterable[bytes], recursive: bool) -> None:
        waiting = [*folders]
        while waiting:
            tasks = [self._expire(waiting.pop()) for _ in range(min(64, len(waiting)))]
            for below in self._storage.results(tasks, self._check):
                waiting += below if recursive else ()

    def _expire(self, folder: bytes) -> Steps[list[bytes]]:
        try:
            found, below = yield from listing(self._storage, folder)
            for name, versions in found.items():
                if folder.startswith(b"resource_meta/"):  # they go with their documents, and else only by age
                    versions = [version for version in versions if time.time() - version.until > self._seconds]
                for version in expired(versions, time.time(), self._seconds):
                    yield from self._storage.delete(version.place)
                    for form in (b"xml", b"zip") if folder.startswith(b"resource_data/") else ():
                        metadata = b"resource_meta/%s/%s.%s" % (folder.partition(b"/")[2], name, form)
                        with suppress(ItemError, OSError):
                            yield from self._storage.delete(place_of(metadata, version.label))
        except (ItemError, OSError) as error:
            self.problem = error
            return []
        return [b"%s/%s" % (folder, name) for name in below if b"/" not in name and name.strip(b".")]
