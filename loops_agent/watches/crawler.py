"""Offers the reports on new versions to the ledger."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from urllib.parse import quote

from loops_agent.errors import Gone, ItemError
from loops_agent.items import Document, Finding, Item, Listing
from loops_agent.run.contracts import Crawler
from loops_agent.watches.purls import Package
from loops_agent.watches.store import AMONG

MAX_NAME = 200


def file_name(version: str) -> str:
    name = quote(version, safe="+!")
    if len(name) > MAX_NAME:
        name = f"{name[:100]}-{hashlib.sha256(version.encode()).hexdigest()[:32]}"
    return f"{name}.json"


class ReportCrawler(Crawler):
    """A version's fingerprint never changes, so it is sent once, even if its watch is removed and added again."""

    service = "packages"

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._listed: list[int] = []
        self._whole = False

    def crawl(self) -> Iterator[Finding]:
        query = """SELECT r.id, w.type, w.namespace, w.name, r.version FROM watch_reports r INDEXED BY
            watch_reports_unlisted CROSS JOIN watches w ON w.id = r.watch
            WHERE unlisted AND r.id > ? AND r.document IS NOT NULL ORDER BY r.id LIMIT 500"""
        while rows := self._db.execute(query, (self._listed[-1] if self._listed else 0,)).fetchall():
            for number, kind, namespace, name, version in rows:
                package, file = Package(kind, namespace, name), file_name(version)
                self._listed.append(number)
                locator = json.dumps([package.key, version])
                yield Listing(f"{kind}/{package.full_name}", {file: 1}, locators={file: locator})
        self._whole = True

    def mark_listed(self) -> None:
        """Call this when the ledger has taken in the crawl."""
        if self._whole:
            self._db.execute(f"UPDATE watch_reports SET unlisted = 0 WHERE id {AMONG}", (json.dumps(self._listed),))

    def open(self, item: Item) -> Document:
        key, version = json.loads(item.locator or "")
        query = """SELECT w.type, w.namespace, w.name, r.found, r.document
            FROM watches w JOIN watch_reports r ON r.watch = w.id WHERE w.key = ? AND r.version = ?"""
        if not (row := self._db.execute(query, (key, version)).fetchone()):
            raise Gone("Its watch was removed.")
        if row[4] is None:
            raise ItemError("Its metadata or scan is still to be fetched.")
        fields = [("purl", Package(*row[:3]).at(version)), ("version", version), ("filename", item.name)]
        return Document(item.key, row[4], fields, row[3], "application/json")
