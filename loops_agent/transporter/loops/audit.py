"""Compares a target with a job's ledger, by size and date. Only what is in doubt is read back."""

import hashlib
import math
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import chain
from typing import Literal

from loops_agent.errors import ItemError, cause
from loops_agent.items import REPLACE, Item
from loops_agent.run.context import Context
from loops_agent.state.sites import Delivered, Folder
from loops_agent.storage.base import Entry, Steps, Storage, Unsupported
from loops_agent.storage.content import read
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.lookup import Lookup

Finding = Literal["same", "missing", "differing", "undescribed", "unchecked"]
CLOCK_SECONDS = 60  # by which a server's clock may be ahead
_LOST = "The target confirmed it, but does not hold it. If another program takes files away, set drop_box = true."
_DAMAGED = "The target confirmed it, but holds something else."


def date_of(entry: Entry) -> int | None:
    return None if entry.modified is None else int(entry.modified)


def is_as_recorded(entry: Entry, item: Item) -> bool:
    return entry.size == (item.stored or item.size) and (entry.modified is None or int(entry.modified) == item.dated)


class Audit:
    """With *since*, it checks just the uploads since then, and learns their dates at the target."""

    def __init__(self, run: Context, storage: Storage, layout: Layout, describes: bool, since: float = 0) -> None:
        self._run, self._storage, self._layout, self._since = run, storage, layout, since
        self._describes = describes and not since
        self._delivered, self._lookup = Delivered(run.ledger), Lookup(storage)
        self._unlisted: set[int] = set()  # folders with an item that their listings do not settle
        self.doubts_since = math.inf  # what was delivered since then is read back
        self.is_complete = True  # else a request has failed, and the next run is to look again
        self.counts = Counter[Finding]()

    def perform(self, conflict: int = REPLACE, fails: bool = False) -> None:
        """Queue what is wrong. What differs gets *conflict*. With *fails*, each is a failure of this run."""
        for folders in self._delivered.folders():
            hashes = self._hashes(folders) if self._storage.capabilities.gives_fingerprints and not self._since else {}
            changed = [folder for folder in folders if not folder.audited or folder.audited != hashes.get(folder.id)]
            self._unlisted.clear()
            for items in self._delivered.pages(changed, self._since):
                self._record(self._compare(items), conflict, fails)
            agreeing = ({folder.id for folder in changed} & hashes.keys()) - self._unlisted
            self._delivered.agreed({number: hashes[number] for number in agreeing})

    def _hashes(self, folders: list[Folder]) -> dict[int, bytes]:
        """While this hash stays, neither the ledger nor the target has changed in a folder."""

        def one(folder: Folder) -> Steps[dict[int, bytes]]:
            if (summary := self._delivered.summary(folder)) is None:
                return {}
            parts: list[bytes | None] = [summary]
            with suppress(ItemError):
                for place in self._layout.folders(folder.path)[: 1 + self._describes]:
                    parts.append((yield from self._storage.fingerprint(place)))
                return {folder.id: hashlib.sha256(ascii(parts).encode()).digest()[:16]} if all(parts) else {}
            return {}

        results = self._storage.results([*map(one, folders)], self._run.check_cancelled)
        return {number: digest for found in results for number, digest in found.items()}

    def _record(self, found: dict[Finding, list[Item]], conflict: int, fails: bool) -> None:
        self.counts.update({finding: len(members) for finding, members in found.items()})
        self._delivered.note(found["same"])
        self._delivered.undescribed(found["undescribed"])
        self._delivered.missing(found["missing"], _LOST if fails else None)
        self._delivered.differing(found["differing"], conflict, _DAMAGED if fails else None)
        for failed, message in ((found["missing"], _LOST), (found["differing"], _DAMAGED)) if fails else ():
            for item in failed:
                self._run.fail(item.key, message)

    def find_deleted(self) -> None:
        """Enter the documents again that the job has deleted and a rollback has brought back."""
        for items in chain.from_iterable(map(self._delivered.deleted, self._delivered.folders())):
            found = self._compare(items)
            gone = {item.row for finding in ("missing", "unchecked") for item in found[finding]}
            self._delivered.revive([item for item in items if item.row not in gone])

    def _compare(self, items: list[Item]) -> dict[Finding, list[Item]]:
        """Return the findings, without the items that need no note."""
        paths, listed = [item.path or item.key for item in items], self._lookup.listed
        places = [*map(self._layout.data, paths)]
        self._prepare(places)
        entries, described = [*map(listed, places)], places  # now, as the next listings may displace these
        if self._describes:
            self._prepare(described := [*map(self._layout.metadata, paths)])
        tasks = [
            self._examine(item, entry, place, metadata)
            for item, entry, place, metadata in zip(items, entries, places, described, strict=True)
            if not (entry and self._is_settled(entry, item) and (place is metadata or listed(metadata)))
        ]
        found: dict[Finding, list[Item]] = defaultdict(list)
        for finding, item in self._storage.results(tasks, self._run.check_cancelled):
            found[finding].append(item)
            self._unlisted.add(item.row[0])
        return found

    def _prepare(self, places: list[bytes]) -> None:
        for _ in self._lookup.prepare(places):
            self._run.check_cancelled()

    def _is_settled(self, entry: Entry, item: Item) -> bool:
        is_enough = self._since or (entry.modified is not None and (item.delivered or 0) < self.doubts_since)
        return bool(is_enough) and is_as_recorded(entry, item)

    def _examine(self, item: Item, entry: Entry | None, place: bytes, metadata: bytes) -> Steps[tuple[Finding, Item]]:
        try:
            entry = entry or (yield from self._lookup.entry(place))
            if entry and entry.modified is None and not self._since:  # FTP and SFTP list no dates
                entry = yield from self._storage.stat(place)
            if not entry or entry.is_folder:
                return "missing", item
            if not (yield from self._is_same(item, place, entry)):
                return "differing", item
            item.stored, item.dated = entry.size if item.receipt else None, date_of(entry) or item.dated
            return "undescribed" if self._describes and not (yield from self._lookup.entry(metadata)) else "same", item
        except Unsupported as error:
            self._run.log("warn", f"It could not be checked. {cause(error)}", item.key)
        except (ItemError, OSError) as error:
            self._run.fail(item.key, f"It could not be checked. {cause(error)}")
            self.is_complete = False
        return "unchecked", item

    def _is_same(self, item: Item, place: bytes, entry: Entry) -> Steps[bool]:
        size = item.stored if item.receipt else item.size
        if size is not None and entry.size is not None:
            if size != entry.size:
                return False
            is_old = item.dated is None and (entry.modified or 0) < (item.delivered or 0) + CLOCK_SECONDS
            if self._since or ((is_old or is_as_recorded(entry, item)) and (item.delivered or 0) < self.doubts_since):
                return True
        content = yield from read(self._storage, place, item.size or 0, bool(item.receipt))
        return content is not None and item.sha256 in (content.sha256, content.inner_sha256)
