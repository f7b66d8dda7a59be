"""Finds out what is at many paths of a storage, with few requests."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from loops_agent.errors import ItemError
from loops_agent.state.collisions import fold
from loops_agent.state.database import encode
from loops_agent.storage.base import Entry, Steps, Storage

FEW = 4  # paths in a folder, which are asked for one by one
MAX_ENTRIES = 5000  # that are kept, beyond those of the folders in use
_NOTHING: dict[bytes, Entry] = {}
_FOLDED = b"/"  # in a listing that also has its names in `folded` form


def folded(name: bytes) -> bytes:
    return b"/" + encode(fold(name.decode(errors="surrogateescape")))


class Lookup:
    """Its listings show the storage as it was when they were made."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._listed: dict[bytes, dict[bytes, Entry] | None] = {}  # `None` if it cannot be listed
        self._size = 0

    def prepare(self, places: Sequence[bytes]) -> Iterator[Sequence[Any]]:
        """List the folders that are worth it. Yields the results of other tasks that end meanwhile."""
        counts = Counter(place.rpartition(b"/")[0] for place in places)
        if self._size > MAX_ENTRIES:
            self._listed = {folder: self._listed[folder] for folder in counts if folder in self._listed}
            self._size = 0
        unknown = [folder for folder in counts if self._listing(folder) is None]
        if len(unknown) > 1 and len(places) >= FEW:  # a new tree is found missing as a whole
            yield from self._list([posixpath.commonpath(unknown)])
        yield from self._list([each for each in unknown if counts[each] >= FEW and self._listing(each) is None])

    def _list(self, folders: list[bytes]) -> Iterator[Sequence[Any]]:
        if left := len(tasks := [self._list_one(folder) for folder in folders if folder not in self._listed]):
            for ended in chain(self._storage.start(tasks), self._storage.flush()):
                left -= sum(result is None for result in ended)
                yield [result for result in ended if result is not None]
                if not left:
                    return

    def _list_one(self, folder: bytes) -> Steps[None]:
        self._listed[folder] = None
        with suppress(ItemError, OSError):
            entries = yield from self._storage.list(folder)
            self._listed[folder] = _NOTHING if entries is None else {entry.name: entry for entry in entries}
            self._size += len(entries or ()) + 1

    def _listing(self, folder: bytes) -> dict[bytes, Entry] | None:
        if folder in self._listed or not folder:
            return self._listed.get(folder)
        parent, _, name = folder.rpartition(b"/")
        above = self._listing(parent)
        if above is _NOTHING or (above is not None and self._lacks(above, name)):
            self._listed[folder] = _NOTHING
            self._size += 1
            return _NOTHING
        return None

    def _lacks(self, listing: dict[bytes, Entry], name: bytes) -> bool:
        """A server may hide names that start with a dot, and may take another spelling for *name*."""
        if name in listing or name.startswith(b"."):
            return False
        if _FOLDED not in listing:
            listing |= {folded(each): entry for each, entry in listing.items()} | {_FOLDED: Entry(b"")}
        return folded(name) not in listing

    def listed(self, place: bytes) -> Entry | None:
        """Return the entry if a listing has it."""
        folder, _, name = place.rpartition(b"/")
        return (self._listed.get(folder) or _NOTHING).get(name)

    def is_missing(self, place: bytes) -> bool:
        """Return whether the listings prove that."""
        folder, _, name = place.rpartition(b"/")
        listing = self._listing(folder)
        return listing is _NOTHING or (listing is not None and self._lacks(listing, name))

    def entry(self, place: bytes) -> Steps[Entry | None]:
        if self.is_missing(place):
            return None
        return self.listed(place) or (yield from self._storage.stat(place))
