"""What the browser shows of a collection."""

import sqlite3
from collections import deque
from contextlib import suppress

from msgspec import Struct

from loops_agent.config.model import Config
from loops_agent.home import Home
from loops_agent.text import printable
from loops_agent.transporter.resourcesync.catalog import Catalog
from loops_agent.transporter.resourcesync.history import name_of
from loops_agent.transporter.resourcesync.layout import CAPABILITIES, Layout, digits_of, unquoted
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget
from loops_agent.transporter.resourcesync.sitemaps import Reader, Unusable, moment_of

MAX_SHOWN = 100  # documents, and changes


class Collection(Struct):
    name: str  # of the target
    job: str | None
    strategy: str
    resource_dir: str
    url_prefix: str
    description: str  # the address at which clients start
    published: float | None
    resources: int
    changes: int
    served: str | None  # interface and port
    starts_anew: bool  # with its next run


class PublishedDocument(Struct):
    name: str
    url: str
    entries: int | None
    bytes: int
    modified: float


class PublishedChange(Struct):
    change: str
    path: str
    url: str
    at: float | None


class Contents(Struct):
    collection: Collection
    documents: list[PublishedDocument]  # the newest
    document_count: int
    recent: list[PublishedChange]  # the newest first


class Overview:
    def __init__(self, db: sqlite3.Connection, config: Config, home: Home, name: str) -> None:
        target = config.targets[name]
        assert isinstance(target, ResourceSyncTarget)
        self._layout = layout = Layout(target, home)
        catalog = Catalog(db, layout.folder)
        self._record = record = catalog.record
        self.collection = Collection(
            name,
            target.job(config),
            target.strategy,
            printable(layout.root),
            layout.prefix,
            layout.description_url,
            moment_of(record.at).timestamp() if record.parts else None,
            sum(part.count for part in record.parts),
            sum(change_list.count for change_list in record.change_lists),
            f"{target.interface}, port {target.port}" if target.port else None,
            bool(catalog.anew),
        )

    def contents(self) -> Contents:
        documents = self._documents()
        return Contents(self.collection, documents[:MAX_SHOWN], len(documents), self._recent())

    def _documents(self) -> list[PublishedDocument]:
        counts = {("resource", part.number): part.count for part in self._record.parts}
        counts |= {("change", int(change_list.digits)): change_list.count for change_list in self._record.change_lists}
        found = []
        with suppress(OSError):
            for name, status in self._layout.documents().items():
                kind = "change" if name.startswith("change") else "resource"
                entries = counts.get((kind, int(digits_of(name)))) if "_" in name else None
                found.append(PublishedDocument(name, self._layout.url(name), entries, status.st_size, status.st_mtime))
        return sorted(found, key=lambda each: (each.name != CAPABILITIES, "_" in each.name, -each.modified, each.name))

    def _recent(self) -> list[PublishedChange]:
        layout, recent = self._layout, list[PublishedChange]()
        with suppress(Unusable):  # the next run says what is wrong
            for change_list in self._record.change_lists[: -MAX_SHOWN - 1 : -1]:
                if len(recent) >= MAX_SHOWN:
                    break
                last = deque(Reader(layout.file(name_of(change_list)), layout.lists_path), MAX_SHOWN - len(recent))
                for entry in reversed(last):
                    at = moment_of(entry.datetime).timestamp() if entry.datetime else None
                    path = printable(unquoted(entry.path))
                    recent.append(PublishedChange(entry.change, path, layout.prefix + entry.path, at))
        return recent
