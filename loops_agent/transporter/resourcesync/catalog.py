"""What a collection holds, and which of that its documents do not show yet."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from loops_agent.state.database import Schema, encode, insert, migrate, transaction
from loops_agent.state.jobs import job_names
from loops_agent.transporter.resourcesync.sitemaps import Entry

SCHEMA = Schema(
    "resourcesync",
    [
        """
        CREATE TABLE rs_collections (
            id INTEGER PRIMARY KEY,
            folder BLOB NOT NULL UNIQUE, -- of its lists
            record BLOB, -- JSON
            anew INTEGER NOT NULL DEFAULT 0 -- the user has confirmed that the history is to go
        );
        CREATE TABLE rs_files (
            id INTEGER PRIMARY KEY, -- gives the file its place in the resource lists
            collection INTEGER NOT NULL,
            path TEXT NOT NULL,
            md5 TEXT NOT NULL,
            length INTEGER,
            lastmod TEXT NOT NULL,
            type TEXT NOT NULL,
            UNIQUE (collection, path)
        );
        CREATE TABLE rs_pending ( -- what the documents show of a file that has changed: all NULL if it is new
            collection INTEGER NOT NULL,
            path TEXT NOT NULL,
            id INTEGER,
            md5 TEXT,
            length INTEGER,
            type TEXT,
            PRIMARY KEY (collection, path)
        ) WITHOUT ROWID
        """
    ],
)
_TABLES = (("rs_files", "collection"), ("rs_pending", "collection"), ("rs_collections", "id"))
END = 2**63 - 1
_FACTS = "path, md5, length, lastmod, type"
_RANGE = "id >= ? AND id < ? AND +collection = ? ORDER BY id"
_PENDING = "rs_pending p LEFT JOIN rs_files f USING (collection, path) WHERE p.collection = ?1"


class Part(msgspec.Struct):
    """A resource list. It holds the files from number `first` up to the next part's, so no file moves about."""

    number: int
    first: int
    count: int = 0
    at: str = ""


class ChangeList(msgspec.Struct):
    """A change list."""

    digits: str  # in its name
    start: str
    until: str = ""
    count: int = 0
    size: int = 0  # at most
    packed: bool = False  # it has a change dump
    links: str = ""  # the prefix and index that it names


class Record(msgspec.Struct):
    """The documents as the agent last saw them."""

    job: int = 0  # whose ledger agrees with the catalog
    signature: str = ""
    form: str = ""  # the settings that they were written by
    prefix: str = ""
    since: str = ""  # when the history begins
    at: str = ""  # the latest time in them
    parts: list[Part] = []
    change_lists: list[ChangeList] = msgspec.field(default_factory=list, name="chapters")  # as it is stored


def forget_orphans(db: sqlite3.Connection) -> None:
    """Drop the catalogs of jobs that were deleted. Their publications can still be continued."""
    migrate(db, SCHEMA)
    query = f"""SELECT id FROM rs_collections WHERE NOT anew
        AND json_extract(CAST(record AS TEXT), '$.job') NOT IN ({", ".join(map(str, [0, *job_names(db)]))})"""
    if db.execute(query).fetchone():
        with transaction(db):
            for table, column in _TABLES:
                db.execute(f"DELETE FROM {table} WHERE {column} IN ({query})")


class Catalog:
    def __init__(self, db: sqlite3.Connection, folder: str) -> None:
        migrate(db, SCHEMA)
        self.db, self._folder = db, encode(folder)
        row = db.execute("SELECT id, record, anew FROM rs_collections WHERE folder = ?", (self._folder,)).fetchone()
        self._id, self.anew = (int(row[0]), bool(row[2])) if row else (0, False)
        self.record = msgspec.json.decode(row[1], type=Record) if row and row[1] else Record()

    def _create(self) -> None:
        create = "INSERT INTO rs_collections (folder) VALUES (?) ON CONFLICT DO UPDATE SET id = id RETURNING id"
        [(self._id,)] = self.db.execute(create, (self._folder,))

    def copy_to(self, db: sqlite3.Connection, state: str) -> None:
        """For a dry run. *state* is the file of this catalog."""
        migrate(db, SCHEMA)
        db.execute("ATTACH ? AS kept", (state,))
        for table, column in _TABLES:
            db.execute(f"INSERT INTO main.{table} SELECT * FROM kept.{table} WHERE {column} = ?", (self._id,))
        db.execute("DETACH kept")

    def request_new_start(self, wanted: bool = True) -> None:
        """Have the next run drop the change history."""
        self._create()
        self.db.execute("UPDATE rs_collections SET anew = ? WHERE id = ?", (wanted, self._id))

    def save(self) -> None:
        self.db.execute(
            "UPDATE rs_collections SET record = ? WHERE id = ?", (msgspec.json.encode(self.record), self._id)
        )

    def clear(self) -> None:
        with transaction(self.db):
            self._create()
            self.record = Record()
            self.save()
            for table in ("rs_files", "rs_pending"):
                self.db.execute(f"DELETE FROM {table} WHERE collection = ?", (self._id,))

    def published(self, again: Iterable[str]) -> None:
        """The documents show all that was pending, and are as `record` says. The files *again* count as updated."""
        with transaction(self.db):
            self.save()
            if self.anew:
                self.request_new_start(False)
            self.db.execute("DELETE FROM rs_pending WHERE collection = ?", (self._id,))
            self.note(list(again))
            self.db.execute("UPDATE rs_pending SET md5 = '' WHERE collection = ?", (self._id,))

    def note(self, paths: Sequence[str]) -> None:
        """Keep what the documents show of *paths*, which are about to change."""
        self.db.execute(
            """INSERT OR IGNORE INTO rs_pending SELECT ?1, j.value, f.id, f.md5, f.length, f.type
            FROM json_each(?2) j LEFT JOIN rs_files f ON f.collection = ?1 AND f.path = j.value""",
            (self._id, json.dumps(paths)),
        )

    def hashes(self, paths: Sequence[str]) -> dict[str, str]:
        query = "SELECT path, md5 FROM rs_files WHERE collection = ? AND path IN (SELECT value FROM json_each(?))"
        return dict(self.db.execute(query, (self._id, json.dumps(paths)))) if paths else {}

    def put(self, rows: Iterable[Sequence[Any]]) -> None:
        """Each row has the first five fields of an `Entry`."""
        update = """ON CONFLICT DO UPDATE
            SET md5 = excluded.md5, length = excluded.length, lastmod = excluded.lastmod, type = excluded.type"""
        insert(self.db, f"rs_files (collection, {_FACTS})", [(self._id, *row) for row in rows], update)

    def remove(self, paths: Iterable[str]) -> None:
        self.db.executemany("DELETE FROM rs_files WHERE collection = ? AND path = ?", ((self._id, p) for p in paths))

    def next_number(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(id), 0) + 1 FROM rs_files").fetchone()[0])

    def files(self, first: int = 0, end: int = END) -> Iterator[Sequence[Any]]:
        """Rows with the fields of an `Entry`."""
        return self.db.execute(f"SELECT {_FACTS}, '', '' FROM rs_files WHERE {_RANGE}", (first, end, self._id))

    def paths(self) -> Iterator[str]:
        """In pages: a read that stays open keeps the caller from writing once another connection has."""
        query, last = "SELECT path FROM rs_files WHERE collection = ? AND path > ? ORDER BY path LIMIT 1000", ""
        while page := [path for (path,) in self.db.execute(query, (self._id, last))]:
            yield from page
            last = page[-1]

    def sizes(self, first: int, end: int) -> Iterator[tuple[int, int]]:
        """The number of each file, and the length of its texts that vary."""
        query = f"SELECT id, length(path) + length(type) FROM rs_files WHERE {_RANGE}"
        return self.db.execute(query, (first, end, self._id))

    def extent(self, first: int, end: int) -> tuple[int, int]:
        """The number of those files, and the sum of their `sizes`."""
        query = f"SELECT count(*), total(length(path) + length(type)) FROM rs_files WHERE {_RANGE}"
        count, length = self.db.execute(query, (first, end, self._id)).fetchone()
        return count, int(length)

    def has_pending(self) -> bool:
        return bool(self.db.execute("SELECT 1 FROM rs_pending WHERE collection = ?", (self._id,)).fetchone())

    def touched(self) -> Iterator[int]:
        """The numbers that pending files have or had."""
        for numbers in self.db.execute(f"SELECT p.id, f.id FROM {_PENDING}", (self._id,)):
            yield from filter(None, numbers)

    def edits(self, first: int, end: int) -> Iterator[tuple[bool, Entry]]:
        """The pending files that had or have a number in that range, and whether they have one now."""
        inside = "f.id >= ?2 AND f.id < ?3"
        query = f"""SELECT {inside}, path, f.md5, f.length, f.lastmod, f.type FROM {_PENDING}
            AND ({inside} OR p.id >= ?2 AND p.id < ?3) ORDER BY f.id"""
        return ((bool(row[0]), Entry(*row[1:])) for row in self.db.execute(query, (self._id, first, end)))

    def changes(self, when: str = "") -> Iterator[Entry]:
        """Deletions come first, as a folder may have taken the name of a file."""
        gone = f"SELECT path, p.md5, p.length, '', p.type, 'deleted', ?2 FROM {_PENDING} AND f.id IS NULL AND p.id"
        there = f"SELECT path, f.md5, f.length, f.lastmod, f.type, ?3, ?2 FROM {_PENDING} AND f.id AND"
        for query, *change in ((gone,), (f"{there} p.id IS NULL", "created"), (f"{there} p.md5 != f.md5", "updated")):
            yield from map(Entry._make, self.db.execute(f"{query} ORDER BY path", (self._id, when, *change)))

    def shows(self, path: str) -> bool:
        """Whether the documents list that file, and it has not been withdrawn since."""
        query = """SELECT 1 FROM rs_files f LEFT JOIN rs_pending p USING (collection, path)
            WHERE f.collection = ? AND f.path = ? AND (p.path IS NULL OR p.id)"""
        return bool(self.record.parts and self.db.execute(query, (self._id, path)).fetchone())
