"""Per job and item, what the target has confirmed and what is still pending. It is also the transfer queue."""

import sqlite3
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from loops_agent.items import REPLACE, UNDECIDED, Item, Parcel
from loops_agent.state.collisions import collision_key
from loops_agent.state.database import connect, decode, encode, transaction
from loops_agent.state.guard import RELEASED
from loops_agent.state.jobs import job_id
from loops_agent.state.schema import DELETE_PENDING, DONE, HELD, LEDGER, PENDING

PAGE = 512
ITEM_COLUMNS = "i.locator, i.sha256, i.size, i.described, i.delivered, i.path, i.receipt, i.stored, i.dated, i.conflict"
OF_JOB = "folder IN (SELECT id FROM folders WHERE job = :job)"
_ROW = "folder = ? AND name = ?"
_ITEMS = f"SELECT f.path, i.folder, i.name, {ITEM_COLUMNS} FROM"


def item_from(folder: str, name: str, row: tuple[int, bytes], columns: Sequence[Any]) -> Item:
    locator, sha256, size, described, delivered, path, *rest = columns
    return Item(folder, name, row, locator, sha256, size, described, delivered, path and decode(path), *rest)


def item_of(row: Sequence[Any]) -> Item:
    return item_from(decode(row[0]), decode(row[2]), (row[1], row[2]), row[3:])


def count_open(db: sqlite3.Connection, job: int, *states: int) -> int:
    """The job's items in any of *states*, which `DONE` is not among."""
    query = f"""SELECT count(*) FROM items i INDEXED BY items_open CROSS JOIN folders f ON f.id = i.folder
        WHERE i.state != 0 AND i.state IN ({", ".join(map(str, states))}) AND f.job = ?"""
    return int(db.execute(query, (job,)).fetchone()[0])


class Ledger:
    """*peers* are the jobs that are still configured. The claims of others have lapsed."""

    def __init__(self, db: sqlite3.Connection, job: str, peers: Container[str] = ()) -> None:
        self.db = db
        self.peers = peers
        self.name = job
        self.job = job_id(db, job)

    @classmethod
    def scratch_copy(cls, path: Path, job: str, peers: Container[str] = ()) -> "Ledger":
        """A copy of the job's ledger in a temporary database, so that a dry run can be the real run's code."""
        db = connect("", LEDGER)
        db.execute("ATTACH ? AS kept", (str(path),))
        own = "SELECT destination FROM kept.jobs WHERE name = ?1"
        db.execute(f"INSERT INTO jobs SELECT * FROM kept.jobs WHERE name = ?1 OR destination = ({own})", (job,))
        db.execute("INSERT INTO sites SELECT * FROM kept.sites")
        db.execute("INSERT INTO folders SELECT * FROM kept.folders WHERE job IN (SELECT id FROM jobs)")
        db.execute("INSERT INTO memos SELECT * FROM kept.memos WHERE job IN (SELECT id FROM jobs)")
        db.execute("INSERT INTO items SELECT * FROM kept.items WHERE folder IN (SELECT id FROM folders)")
        db.execute("INSERT INTO held SELECT * FROM kept.held WHERE job IN (SELECT id FROM jobs)")
        db.execute("INSERT OR IGNORE INTO holds SELECT * FROM kept.holds ORDER BY id DESC LIMIT 1")
        db.execute("DETACH kept")
        return cls(db, job, peers)

    def set_destination(self, destination: str, described: int, deleting: bool) -> None:
        """Queue everything for a new destination, and every item's metadata if the predefined part has changed."""
        before = self.db.execute("SELECT destination, described FROM jobs WHERE id = ?", (self.job,)).fetchone()
        values = {"job": self.job, "destination": destination, "described": described}
        with transaction(self.db):
            if not deleting:
                self._cancel_deletions()
            if before[0] != destination:
                self.db.execute("DELETE FROM held WHERE job = :job", values)
                self.db.execute(f"DELETE FROM tombstones WHERE {OF_JOB}", values)
                self.db.execute(
                    f"""UPDATE items SET state = {PENDING}, run = NULL, sha256 = NULL, delivered = NULL, receipt = NULL,
                    stored = NULL, dated = NULL, conflict = NULL, error = NULL WHERE {OF_JOB}""",
                    values,
                )
            elif before[1] != described:
                self.db.execute(f"UPDATE items SET state = {PENDING} WHERE state = {DONE} AND {OF_JOB}", values)
            if before != (destination, described):
                self.db.execute(
                    "UPDATE jobs SET destination = :destination, described = :described WHERE id = :job", values
                )

    def destination(self) -> str | None:
        """What `set_destination` was last given."""
        return self.db.execute("SELECT destination FROM jobs WHERE id = ?", (self.job,)).fetchone()[0]  # type: ignore[no-any-return]

    def adopt(self, destination: str, keys: Iterable[str]) -> None:
        """Start over at a target that holds some version of just these items. Each is looked at again, or vanishes."""
        self.set_destination("", 0, deleting=True)
        self.set_destination(destination, 0, deleting=True)
        folder_row = """INSERT INTO folders (job, path) VALUES (?, ?)
            ON CONFLICT DO UPDATE SET digest = NULL RETURNING id"""
        item_row = f"""INSERT INTO items (state, found, folder, name, likeness, delivered)
            VALUES ({PENDING}, 0, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET delivered = excluded.delivered"""
        parts, now = (key.rpartition("/") for key in keys), time.time()
        while page := list(islice(parts, 8 * PAGE)):
            with transaction(self.db):
                for folder, members in groupby(page, itemgetter(0)):
                    [(number,)] = self.db.execute(folder_row, (self.job, encode(folder)))
                    rows = [(number, encode(name), collision_key(folder, name), now) for _, _, name in members]
                    self.db.executemany(item_row, rows)

    def _cancel_deletions(self) -> None:
        """A hold stays on record, in case deleting is switched on again. A confirmation does not."""
        self.db.execute(f"DELETE FROM held WHERE job = ? AND hold = {RELEASED}", (self.job,))
        self.db.execute(
            f"""UPDATE items INDEXED BY items_open SET state = {DONE}, fingerprint = NULL, error = NULL
            WHERE state != 0 AND state IN ({HELD}, {DELETE_PENDING}) AND {OF_JOB}""",
            {"job": self.job},
        )

    def memo(self, key: str) -> str | None:
        """What a `Listing` or `remember` noted under *key*."""
        row = self.db.execute("SELECT value FROM memos WHERE job = ? AND key = ?", (self.job, key)).fetchone()
        return str(row[0]) if row else None

    def memos(self, prefix: str) -> Iterator[tuple[str, str]]:
        query = "SELECT key, value FROM memos WHERE job = ? AND key >= ? AND key < ?"
        return self.db.execute(query, (self.job, prefix, prefix + "\U0010ffff"))

    def remember(self, notes: dict[str, str | None]) -> None:
        with transaction(self.db):
            for key, value in notes.items():
                if value is None:
                    self.db.execute("DELETE FROM memos WHERE job = ? AND key = ?", (self.job, key))
                else:
                    self.db.execute("INSERT OR REPLACE INTO memos VALUES (?, ?, ?)", (self.job, key, value))

    def count(self, *states: int) -> int:
        return count_open(self.db, self.job, *states)

    def undelivered(self) -> list[Item]:
        """Up to a page of the pending items of which the target has no sound version."""
        query = f"""{_ITEMS} items i INDEXED BY items_open CROSS JOIN folders f ON f.id = i.folder
            WHERE i.state != 0 AND i.state = {PENDING} AND f.job = ?
            AND (i.delivered IS NULL OR i.size IS NULL OR i.conflict = {REPLACE}) LIMIT {PAGE}"""
        return [item_of(row) for row in self.db.execute(query, (self.job,))]

    def queue(self, state: int, run: int) -> Iterator[list[Item]]:
        """Pages of the items in *state* that *run* has not taken up yet, which it hereby does.

        Deletions are only those that the `Survey` of *run* has found.
        """
        query = f"""{_ITEMS} items i INDEXED BY items_open CROSS JOIN folders f ON f.id = i.folder
            WHERE i.state != 0 AND (i.folder, i.state, i.name) > (?, ?, ?) AND i.state = ? AND f.job = ?
            AND {"i.run = -?" if state == DELETE_PENDING else "i.run IS NOT ?"}
            ORDER BY i.folder, i.state, i.name LIMIT {PAGE}"""
        folder, name = 0, b""
        while items := [item_of(row) for row in self.db.execute(query, (folder, state, name, state, self.job, run))]:
            folder, name = items[-1].row
            self.update("run = ?", [(run, *item.row) for item in items])
            yield items

    def next_locators(self, item: Item, limit: int) -> list[str]:
        """Return those of the items that `queue` gives after *item*, in its folder."""
        query = f"""SELECT locator FROM items INDEXED BY items_open
            WHERE state != 0 AND folder = ? AND state = {PENDING} AND name > ? ORDER BY name LIMIT ?"""
        return [locator for (locator,) in self.db.execute(query, (*item.row, limit))]

    def is_claimed(self, item: Item) -> bool:
        """Return whether another job with the same destination offers the key of *item*."""
        query = f"""SELECT j.name FROM jobs own JOIN jobs j USING (destination) JOIN folders f ON f.job = j.id
            JOIN items i ON i.folder = f.id
            WHERE own.id = ? AND j.id != own.id AND f.path = ? AND i.name = ? AND i.state IN ({DONE}, {PENDING})"""
        rows = self.db.execute(query, (self.job, encode(item.folder), encode(item.name))).fetchall()
        return any(name in self.peers for (name,) in rows)

    def below(self, item: Item) -> list[Item]:
        """The items in a folder that has taken the place of *item*."""
        path = encode(item.key)
        query = f"""{_ITEMS} folders f CROSS JOIN items i ON f.id = i.folder
            WHERE f.job = ?1 AND f.path >= ?2 AND f.path < ?4 AND (f.path = ?2 OR f.path > ?3)"""
        return [item_of(row) for row in self.db.execute(query, (self.job, path, path + b"/", path + b"0"))]

    def invalidate_before_change(self, parcels: Sequence[Parcel], durably: bool = True) -> None:
        """Forget what the target holds, before changing it: after a crash it may hold either version."""
        if replacing := [parcel for parcel in parcels if parcel.item.sha256 and parcel.action != "verify"]:
            self.db.execute(f"PRAGMA synchronous = {'FULL' if durably else 'NORMAL'}")
            self.invalidate_hash([parcel.item for parcel in replacing if parcel.action != "describe"])
            self.update("described = NULL", [parcel.item.row for parcel in replacing if parcel.action == "describe"])
            self.db.execute("PRAGMA synchronous = NORMAL")

    def invalidate_hash(self, items: Sequence[Item]) -> None:
        self.update("sha256 = NULL", [item.row for item in items])

    def resend(self, items: Sequence[Item]) -> None:
        """Send *items* again, in this run."""
        rows = [item.row for item in items]
        self.update(f"state = {PENDING}, sha256 = NULL, run = -abs(run)", rows, f"state IN ({DONE}, {PENDING})")

    def confirm(self, parcels: Sequence[Parcel], data_only: bool = False) -> None:
        """Record what the target now holds."""
        now = None if data_only else time.time()
        self.update(
            """state = ?, sha256 = ?, size = ?, described = ?, delivered = coalesce(?, delivered), path = ?,
            receipt = coalesce(?, receipt), stored = ?, dated = ?, conflict = NULL, error = NULL""",
            [
                (
                    DONE if now else PENDING,
                    parcel.document.sha256,
                    parcel.document.size,
                    parcel.described if now else None,
                    None if parcel.action == "describe" and parcel.item.delivered else now,
                    None if parcel.path == parcel.item.key else encode(parcel.path),
                    parcel.receipt,
                    parcel.item.stored,
                    parcel.item.dated,
                    *parcel.item.row,
                )
                for parcel in parcels
            ],
        )

    def mark_unchanged(self, items: Sequence[Item]) -> None:
        """The target already has *items* as they are."""
        self.update(f"state = {DONE}, error = NULL", [item.row for item in items])

    def fail(self, failures: Sequence[tuple[Item, str]]) -> None:
        self.update("error = ?", [(message, *item.row) for item, message in failures])

    def mark_conflict(self, item: Item) -> None:
        self.update(f"conflict = {UNDECIDED}", [item.row])

    def put_back(self, items: Sequence[Item]) -> None:
        """Let `queue` give *items* to the same run once more."""
        self.update("run = -abs(run)", [item.row for item in items])

    def drop(self, items: Sequence[Item]) -> None:
        """The source no longer offers *items*. If it does again, they are looked at anew."""
        self.update(f"state = {DONE}, fingerprint = NULL, error = NULL", [item.row for item in items])
        self.invalidate_digests(items)

    def remove(self, items: Sequence[Item], tombstones: bool = False) -> None:
        """The target has confirmed that *items* are deleted."""
        with transaction(self.db):
            if tombstones:
                columns = ITEM_COLUMNS.replace("i.sha256", "?")  # which was invalidated before the deletion
                query = f"REPLACE INTO tombstones SELECT folder, name, ?, likeness, {columns} FROM items i WHERE {_ROW}"
                self.db.executemany(query, [(time.time(), item.sha256, *item.row) for item in items])
            self.db.executemany(f"DELETE FROM items WHERE {_ROW}", [item.row for item in items])
            self.end_hold([item.row for item in items])
            self.invalidate_digests(items)

    def end_hold(self, rows: Iterable[tuple[int, bytes]]) -> None:
        """These items have returned, or are deleted."""
        self.db.executemany(f"DELETE FROM held WHERE job = {self.job} AND scope = x'' AND {_ROW}", rows)

    def invalidate_digests(self, items: Sequence[Item]) -> None:
        self.db.executemany("UPDATE folders SET digest = NULL WHERE id = ?", {item.row[:1] for item in items})

    def update(self, assignments: str, rows: Sequence[tuple[Any, ...]], condition: str = "true") -> None:
        """For this package only. Each of *rows* ends with an `Item.row`."""
        if rows:
            with transaction(self.db):
                self.db.executemany(f"UPDATE items SET {assignments} WHERE {_ROW} AND {condition}", rows)
