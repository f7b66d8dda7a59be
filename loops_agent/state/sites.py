"""What this home knows of each destination as a whole, and of each job's last audit there."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from loops_agent.items import Item
from loops_agent.state.database import decode, transaction
from loops_agent.state.ledger import ITEM_COLUMNS, OF_JOB, Ledger, item_from
from loops_agent.state.schema import DONE, PENDING

_AUDIT = "audit"  # the key of a memo
_PAGE, _FOLDERS = 2048, 512
_THERE = f"i.state = {DONE} AND i.sha256 NOT NULL"
TOMBSTONE_SECONDS = 400 * 86400


class Site(msgspec.Struct):
    access: Literal["unknown", "full", "unreadable", "refused"] = "unknown"  # to the agent's folder
    keeps_versions: bool | None = None  # whether it can
    tokens: list[str] = []  # of the machine file: the one last seen, and any that may have been written since
    counter: int = 0
    writer: str = ""  # as whom this home wrote last
    epoch: int = 0  # grows whenever the machine file is not what this home wrote
    rollbacks: dict[int, float] = {}  # by epoch, the time to which the target was set back
    taken_over: int = 0  # the last epoch that began with a file from another computer
    expired: float = 0  # when old versions were last removed
    login: str = ""  # see `Storage.login_hint`


class Audited(msgspec.Struct):
    """A job's last audit. *at* is `None` if there has been none at this destination."""

    destination: str = ""
    epoch: int = 0
    at: float | None = None


class Folder(NamedTuple):
    id: int
    path: str
    audited: bytes | None


def load_site(db: sqlite3.Connection, destination: str) -> Site:
    row = db.execute("SELECT state FROM sites WHERE destination = ?", (destination,)).fetchone()
    return msgspec.json.decode(row[0], type=Site) if row else Site()


def save_site(db: sqlite3.Connection, destination: str, site: Site) -> None:
    db.execute("INSERT OR REPLACE INTO sites VALUES (?, ?)", (destination, msgspec.json.encode(site)))


def was_filled(db: sqlite3.Connection, prefix: str) -> bool:
    """Return whether any job has delivered to a destination that starts with *prefix*."""
    query = """SELECT 1 FROM jobs j CROSS JOIN folders f ON f.job = j.id CROSS JOIN items i ON i.folder = f.id
        WHERE instr(j.destination, ?1) = 1 AND i.delivered NOT NULL
        UNION ALL SELECT 1 FROM sites WHERE instr(destination, ?1) = 1
        AND json_extract(CAST(state AS TEXT), '$.access') = 'full' LIMIT 1"""
    return db.execute(query, (prefix,)).fetchone() is not None


def last_audit(db: sqlite3.Connection, job: str, destination: str) -> Audited:
    query = "SELECT value FROM jobs j CROSS JOIN memos m ON m.job = j.id WHERE j.name = ? AND m.key = ?"
    row = db.execute(query, (job, _AUDIT)).fetchone()
    audited = msgspec.json.decode(row[0], type=Audited) if row else Audited()
    return audited if audited.destination == destination else Audited(destination)


class Delivered:
    """The items that a job's ledger takes to be at the target, and what an audit finds out about them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def folders(self) -> Iterator[list[Folder]]:
        query = f"SELECT id, path, audited FROM folders WHERE job = ? AND path > ? ORDER BY path LIMIT {_FOLDERS}"
        db, job = self._ledger.db, self._ledger.job
        rows = db.execute(query.replace(">", ">="), (job, b"")).fetchall()
        while rows:
            yield [Folder(number, decode(path), audited) for number, path, audited in rows]
            rows = db.execute(query, (job, rows[-1][1])).fetchall()

    def summary(self, folder: Folder) -> bytes | None:
        """Return a text that changes with what the ledger expects in *folder*, unless that is nothing or elsewhere."""
        query = f"""SELECT count(*), count(path), total(delivered), total(dated), total(size) FROM items i
            WHERE folder = ? AND {_THERE}"""
        row = self._ledger.db.execute(query, (folder.id,)).fetchone()
        return ascii(row).encode() if row[0] and not row[1] else None

    def agreed(self, hashes: dict[int, bytes]) -> None:
        with transaction(self._ledger.db):
            self._ledger.db.executemany("UPDATE folders SET audited = ?2 WHERE id = ?1", hashes.items())

    def pages(self, folders: Sequence[Folder], since: float = 0) -> Iterator[list[Item]]:
        return self._pages(folders, "items", _THERE, since)

    def deleted(self, folders: Sequence[Folder]) -> Iterator[list[Item]]:
        """Yield pages of the items that the job has deleted, and does not have again."""
        is_gone = "NOT EXISTS (SELECT 1 FROM items WHERE (folder, name) = (i.folder, i.name))"
        return self._pages(folders, "tombstones", is_gone, 0)

    def revive(self, items: Sequence[Item]) -> None:
        """These deleted items are back at the target. The next crawl finds them vanished, like any other."""
        columns = ITEM_COLUMNS.replace("i.", "")
        query = f"""INSERT INTO items (state, found, folder, name, likeness, {columns})
            SELECT {DONE}, 0, folder, name, likeness, {columns} FROM tombstones WHERE folder = ? AND name = ?"""
        with transaction(self._ledger.db):
            self._ledger.db.executemany(query, [item.row for item in items])
            self._ledger.invalidate_digests(items)

    def _pages(self, folders: Sequence[Folder], table: str, condition: str, since: float) -> Iterator[list[Item]]:
        query = f"""SELECT i.name, {ITEM_COLUMNS} FROM {table} i
            WHERE folder = ? AND name > ? AND {condition} AND delivered >= ? ORDER BY name LIMIT {_PAGE}"""
        page: list[Item] = []
        for number, path, _ in folders:
            after = b""
            while rows := self._ledger.db.execute(query, (number, after, since)).fetchall():
                page += [item_from(path, decode(row[0]), (number, row[0]), row[1:]) for row in rows]
                if len(page) >= _PAGE:
                    yield page
                    page = []
                after = rows[-1][0]
        if page:
            yield page

    def outline(self) -> Iterator[str]:
        """Yield a path in each folder that the job delivers to, and each path whose name starts with a dot."""
        query = f"""SELECT f.path, (SELECT name FROM items WHERE folder = f.id AND path IS NULL LIMIT 1), NULL
            FROM folders f WHERE f.job = :job UNION ALL
            SELECT f.path, i.name, NULL FROM folders f CROSS JOIN items i ON i.folder = f.id
            WHERE f.job = :job AND i.name >= x'2e' AND i.name < x'2f' AND i.path IS NULL UNION ALL
            SELECT NULL, NULL, path FROM items WHERE path NOT NULL AND {OF_JOB}"""
        for folder, name, path in self._ledger.db.execute(query, {"job": self._ledger.job}):
            if path or name:
                yield decode(path or (b"%s/%s" % (folder, name) if folder else name))

    def note(self, items: Sequence[Item]) -> None:
        """They are as they were delivered. Keep their size and date at the target."""
        self._ledger.update("stored = ?, dated = ?", [(item.stored, item.dated, *item.row) for item in items])

    def missing(self, items: Sequence[Item], error: str | None = None) -> None:
        assignments = f"state = {PENDING}, sha256 = NULL, size = NULL, error = ?"
        self._ledger.update(assignments, [(error, *item.row) for item in items])

    def undescribed(self, items: Sequence[Item]) -> None:
        self._ledger.update(f"state = {PENDING}, described = NULL", [item.row for item in items])

    def differing(self, items: Sequence[Item], conflict: int, error: str | None = None) -> None:
        assignments = f"state = {PENDING}, sha256 = NULL, conflict = ?, error = ?"
        self._ledger.update(assignments, [(conflict, error, *item.row) for item in items])

    def audited(self, audited: Audited) -> None:
        values = {"job": self._ledger.job, "old": time.time() - TOMBSTONE_SECONDS}
        self._ledger.db.execute(f"DELETE FROM tombstones WHERE deleted < :old AND {OF_JOB}", values)
        self._ledger.remember({_AUDIT: msgspec.json.encode(audited).decode()})
