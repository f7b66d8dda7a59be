"""The transporter for ResourceSync: it enters files in the catalog, and writes the documents when the run ends."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from loops_agent.crawler.filesystem.document import UnreadFile
from loops_agent.errors import ItemError, SourceUnavailable, TargetUnavailable, cause
from loops_agent.items import Parcel
from loops_agent.media import UNKNOWN, content_type
from loops_agent.run.context import Context
from loops_agent.run.contracts import Publisher
from loops_agent.state.database import transaction
from loops_agent.text import counted
from loops_agent.transporter.resourcesync.hasher import Facts
from loops_agent.transporter.resourcesync.hashing import Hashing
from loops_agent.transporter.resourcesync.layout import Layout
from loops_agent.transporter.resourcesync.publication import Publication
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget
from loops_agent.transporter.resourcesync.stage import SitemapData

Hashed = tuple[Parcel, str]  # with its MD5


@lru_cache(maxsize=256)
def _lastmod(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(0, seconds)))


class ResourceSyncTransporter(Publisher):
    """A parcel is confirmed once the catalog has it. If the run breaks off, the next one writes the documents."""

    def __init__(self, settings: ResourceSyncTarget, run: Context, anew: bool = False) -> None:
        self._run, self._anew = run, anew
        self.layout = Layout(settings, run.home)
        self.written: list[SitemapData] = []
        self._hashing: Hashing[list[Parcel]] = Hashing()

    def destination(self) -> str:
        return ascii(("resourcesync", self.layout.root, self.layout.folder))

    def address(self, path: str) -> str:
        return self.layout.prefix + inside if (inside := self.layout.path_of(path)) else ""

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            place = error.filename or self.layout.folder
            raise TargetUnavailable(f"The publication cannot be written. {place}: {cause(error)}.") from error

    def reconcile(self) -> None:
        with self._explained():
            self.publication = Publication(self.layout, self._run, self.destination(), self._anew)

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
        unread = [parcel for parcel in parcels if isinstance(parcel.document, UnreadFile)]
        if documents := [parcel.document for parcel in unread if isinstance(parcel.document, UnreadFile)]:
            self._hashing.start(unread, [document.file for document in documents], documents[0].follow)
        if others := [parcel for parcel in parcels if not isinstance(parcel.document, UnreadFile)]:
            yield from self._enter(others, [None] * len(others))
        yield from self._collect(everything=False)

    def flush(self) -> Iterator[Sequence[Parcel]]:
        return self._collect(everything=True)

    def _collect(self, everything: bool) -> Iterator[Sequence[Parcel]]:
        for batch in self._hashing.ended(everything):
            yield from self._enter(*batch) if batch else [()]

    def _enter(self, parcels: list[Parcel], known: list[Facts | None]) -> Iterator[Sequence[Parcel]]:
        hashed: list[Hashed] = []
        for parcel, facts in zip(parcels, known, strict=True):
            if facts:
                document = parcel.document
                document.sha256, md5, document.size, document.modified = facts
                hashed.append((parcel, md5))
            elif parcel.action != "delete":
                yield from self._hash(parcel, hashed)
        with transaction(self.publication.catalog.db):
            self._remove([parcel for parcel in parcels if parcel.action == "delete"])
            self._put(hashed)
        yield parcels

    def _hash(self, parcel: Parcel, hashed: list[Hashed]) -> Iterator[Sequence[Parcel]]:
        try:
            if isinstance(parcel.document, UnreadFile):
                parcel.document = parcel.document.open(parcel.item)
            digest = hashlib.md5(usedforsecurity=False)
            for chunk in parcel.document.chunks():
                digest.update(chunk)
                if parcel.document.data is None:
                    yield ()
            parcel.document.release()
            hashed.append((parcel, digest.hexdigest()))
        except (ItemError, OSError, SourceUnavailable) as error:
            parcel.error = error

    def _remove(self, parcels: list[Parcel]) -> None:
        if paths := [path for parcel in parcels if (path := self.layout.path_of(parcel.path))]:
            self.publication.catalog.note(paths)
            self.publication.catalog.remove(paths)

    def _put(self, hashed: list[Hashed]) -> None:
        catalog, is_public, now = self.publication.catalog, self.publication.is_public, time.time()
        paths = [self.layout.path_of(parcel.path) or "" for parcel, _ in hashed]
        listed, rows = catalog.hashes(paths) if is_public else {}, []
        for (parcel, md5), path in zip(hashed, paths, strict=True):
            if not path:
                parcel.error = ItemError(f"It lies outside {self.layout.root}.")
            elif listed.get(path) == md5:
                parcel.redundant = True
            else:
                document, kind = parcel.document, content_type(parcel.document)
                # Never in the future: clients would take that for the time of their copy, and skip changes until then.
                lastmod = _lastmod(int(min(now, document.modified or 0)))
                rows.append((path, md5, document.size, lastmod, "" if kind == UNKNOWN else kind))
        if is_public:
            catalog.note([row[0] for row in rows])
        catalog.put(rows)

    def finish(self) -> None:
        with self._explained():
            self.written = self.publication.publish()
        if self.written:
            verb = "Would write" if self._run.options.dry_run else "Wrote"
            self._run.log("info", f"{verb} {counted(len(self.written), 'document')} for {self.layout.prefix}.")

    def close(self) -> None:
        self._hashing.close()
