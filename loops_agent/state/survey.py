"""Compares what one crawl finds with the ledger: what is new or changed, and what has vanished."""

import hashlib
import marshal
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from loops_agent.items import UNSURE, Covered, Fingerprint, Item, Listing, Skipped
from loops_agent.state.collisions import collision_key
from loops_agent.state.database import encode, insert, transaction
from loops_agent.state.guard import HOLD_DELETIONS, RELEASED, VANISHED, DeletionGuard, Loss
from loops_agent.state.ledger import ITEM_COLUMNS, OF_JOB, Ledger, item_from
from loops_agent.state.schema import DELETE_PENDING, DONE, HELD, IGNORED, PENDING

_KNOWN = f"SELECT i.name, i.state, i.fingerprint, i.run, i.origin, {ITEM_COLUMNS} FROM items i WHERE i.folder = ?"
_BELOW = "SELECT id FROM folders WHERE job = :job AND path >= :path AND path < :high AND (path = :path OR path > :low)"
_HELD = "SELECT folder, name FROM held WHERE job = :job AND scope = x''"
_JUDGED = "judged"  # a memo: the last run whose crawl came to its end
_LOOKUP = 500
Offered = dict[bytes, tuple[str, Fingerprint]]  # by the name as it is stored


class Survey:
    """One crawl's findings. Sets of keys live in temporary tables, so memory does not grow with the source.

    When *sending*, the run takes up the items that `compare` returns; else they are only queued. With *exact*, what
    the filters leave out counts as vanished.
    """

    def __init__(self, ledger: Ledger, run: int, *, sending: bool, deleting: bool, exact: bool, verify: bool) -> None:
        self._ledger, self._db, self._number = ledger, ledger.db, run
        self._run = run if sending else None
        self._deleting, self._exact, self._verify = deleting, exact, verify
        self._roots: list[str] = []
        self._has_hold = bool(self._db.execute(_HELD, {"job": ledger.job}).fetchone())
        self.unchanged = 0
        if deleting:
            self._guard = DeletionGuard(self._db, ledger.job)
            self._db.executescript(
                """
                DROP TABLE IF EXISTS temp.visited; DROP TABLE IF EXISTS temp.unseen;
                CREATE TEMP TABLE visited (folder INTEGER PRIMARY KEY);
                CREATE TEMP TABLE unseen (folder INTEGER, name BLOB, PRIMARY KEY (folder, name)) WITHOUT ROWID;
                """
            )

    def compare(self, listings: Sequence[Listing]) -> list[Item]:
        """Record as pending, and return, the items that need a closer look."""
        pending: list[Item] = []
        with transaction(self._db):
            for listing in listings:
                self.unchanged += listing.unchanged
                if listing.fingerprints or (self._deleting and (listing.whole or listing.left_out)):
                    pending += self._compare(listing)
                if listing.memo:
                    self._ledger.remember(listing.memo)
        return pending

    def _compare(self, listing: Listing) -> list[Item]:
        db, job, path = self._db, self._ledger.job, encode(listing.folder)
        kept = listing.left_out if self._deleting and not self._exact else {}
        digest = None
        if listing.whole:
            content = marshal.dumps((listing.fingerprints, listing.locators, list(kept), self._deleting), 2)
            digest = hashlib.sha256(content).digest()[:16]
        found = db.execute(
            """SELECT id, digest, EXISTS (SELECT 1 FROM items INDEXED BY items_open WHERE folder = id AND state != 0)
            FROM folders WHERE job = ? AND path = ?""",
            (job, path),
        ).fetchone()
        if not found and not listing.fingerprints:
            return []
        create = "INSERT INTO folders (job, path) VALUES (?, ?)"
        folder: Any = found[0] if found else db.execute(create, (job, path)).lastrowid
        first_visit = self._deleting and db.execute("INSERT OR IGNORE INTO visited VALUES (?)", (folder,)).rowcount
        if found and digest and found[1:] == (digest, False) and not self._verify:
            self.unchanged += len(listing.fingerprints)
            return []

        names = [name.encode("utf-8", "surrogatepass") for name in listing.fingerprints]
        offered = dict(zip(names, listing.fingerprints.items(), strict=True))
        if found and found[2] and kept:
            self._keep([(folder, encode(name)) for name in kept])
        if self._has_hold:
            self._ledger.end_hold((folder, name) for name in (*names, *map(encode, kept)))
        if found and listing.whole and not listing.locators and not self._verify:
            offered = self._unsettled(folder, offered)
        pending = self._record(listing, folder, offered, self._known(folder, list(offered)) if found else {})
        all_seen = (
            first_visit
            and listing.whole
            and db.execute("SELECT count(*) FROM items WHERE folder = ?", (folder,)).fetchone()[0] == len(names)
        )
        if self._deleting and not all_seen:
            if first_visit:
                db.execute("INSERT INTO unseen SELECT folder, name FROM items WHERE folder = ?", (folder,))
            seen = [(folder, name) for name in (*names, *map(encode, kept))]
            db.executemany("DELETE FROM unseen WHERE folder = ? AND name = ?", seen)
            if listing.whole and self._vanish("SELECT * FROM unseen WHERE folder = :id", {"id": folder}):
                digest = None
        db.execute("UPDATE folders SET digest = ? WHERE id = ? AND digest IS NOT ?", (digest, folder, digest))
        return pending

    def _keep(self, rows: Sequence[Any]) -> None:
        """Call off the deletion of these items."""
        self._db.executemany(
            f"""UPDATE items SET state = {DONE}, fingerprint = NULL, error = NULL
            WHERE state IN ({HELD}, {DELETE_PENDING}) AND folder = ? AND name = ?""",
            rows,
        )

    def _unsettled(self, folder: int, offered: Offered) -> Offered:
        """Those that are not delivered as they are. Two columns of the whole folder are cheaper than `_known`."""
        query = f"SELECT name, fingerprint FROM items WHERE folder = ? AND state = {DONE} LIMIT ?"
        settled = dict(self._db.execute(query, (folder, 2 * len(offered))))
        rest = {blob: pair for blob, pair in offered.items() if settled.get(blob) != pair[1]}
        self.unchanged += len(offered) - len(rest)
        return rest

    def _known(self, folder: int, names: list[bytes]) -> dict[bytes, Any]:
        known: dict[bytes, Any] = {}
        for start in range(0, len(names), _LOOKUP):
            some = names[start : start + _LOOKUP]
            slots = 1 << (len(some) - 1).bit_length()  # few shapes of statement, so that they stay prepared
            query = f"{_KNOWN} AND i.name IN ({'?,' * (slots - 1)}?)"
            known |= {row[0]: row for row in self._db.execute(query, (folder, *some, *[b""] * (slots - len(some))))}
        return known

    def _record(self, listing: Listing, folder: int, offered: Offered, known: dict[bytes, Any]) -> list[Item]:
        pending, new, changed, moved = [], [], [], []
        run, path, origin = self._run, listing.folder, listing.origin
        for blob, (name, fingerprint) in offered.items():
            locator = listing.locators.get(name)
            if (row := known.get(blob)) is None:
                item = Item(path, name, (folder, blob))
                mark = collision_key(path, name)
                new.append((PENDING, self._number, folder, blob, fingerprint, mark, run, locator, origin))
            else:
                if row[1] == IGNORED:
                    same = str(row[2]).partition(UNSURE)[0] == str(fingerprint).partition(UNSURE)[0]
                else:
                    same = row[2] == fingerprint and row[1] == DONE and not self._verify
                if same or (run is not None and row[3] == run):  # the latter is listed twice in this crawl
                    self.unchanged += 1
                    if (origin, locator) != row[4:6]:
                        moved.append((locator, origin, folder, blob))
                    continue
                item = item_from(path, name, (folder, blob), row[5:])
                changed.append((fingerprint, run, locator, origin, folder, blob))
            item.locator, item.document, item.listed = locator, listing.documents.get(name), True
            pending.append(item)
        insert(self._db, "items (state, found, folder, name, fingerprint, likeness, run, locator, origin)", new)
        for statement, rows in (
            (
                f"""UPDATE items SET state = {PENDING}, fingerprint = ?, run = coalesce(?, run), locator = ?, origin = ?
                WHERE folder = ? AND name = ?""",
                changed,
            ),
            ("UPDATE items SET locator = ?, origin = ? WHERE folder = ? AND name = ?", moved),
        ):
            if rows:
                self._db.executemany(statement, rows)
        return pending

    def _scope(self, folder: str) -> dict[str, Any]:
        path = encode(folder)
        low, high = (path + b"/", path + b"0") if path else (b"", b"\xff")  # "0" is the character after "/"
        return {"job": self._ledger.job, "path": path, "low": low, "high": high}

    def _vanish(self, select: str, values: dict[str, Any]) -> bool:
        return self._db.execute(f"INSERT OR REPLACE INTO vanished {select}", values).rowcount > 0

    def skip(self, skipped: Skipped) -> None:
        if self._deleting and not (self._exact and skipped.severity == "filtered"):
            scope = self._scope(skipped.folder)
            self._db.execute(f"INSERT OR IGNORE INTO visited {_BELOW}", scope)
            parent, _, name = encode(skipped.folder).rpartition(b"/")
            itself = "folder = (SELECT id FROM folders WHERE job = ? AND path = ?) AND name = ?"
            for table in ("unseen", "vanished"):
                self._db.execute(f"DELETE FROM {table} WHERE folder IN ({_BELOW})", scope)
                if skipped.severity != "filtered":  # it may be a file that could not be judged
                    self._db.execute(f"DELETE FROM {table} WHERE {itself}", (self._ledger.job, parent, name))

    def cover(self, covered: Covered) -> None:
        if self._deleting:
            scope = self._scope(covered.folder)
            self._vanish(f"SELECT * FROM unseen WHERE folder IN ({_BELOW})", scope)
            self._vanish(f"SELECT folder, name FROM items WHERE folder IN ({_BELOW} AND id NOT IN visited)", scope)
            if covered.root:
                self._roots.append(covered.folder)

    def queue_deletions(self, roots: Iterable[str], confirmed: int, complete: bool, guarded: bool = True) -> str | None:
        """Queue the deletion of what has vanished, or hold it back and say why.

        *confirmed* is the number of the hold to release. A *complete* crawl has seen all that the job names.
        """
        if not self._deleting:
            return None
        db, values = self._db, {"job": self._ledger.job, "run": self._number}
        with transaction(db):
            never_sent = f"{VANISHED} AND run IS NULL AND delivered IS NULL"
            db.execute(f"DELETE FROM items WHERE {never_sent} AND (folder, name) NOT IN ({_HELD})", values)
            db.execute(
                """DELETE FROM vanished AS v
                WHERE NOT EXISTS (SELECT 1 FROM items WHERE (folder, name) = (v.folder, v.name))"""
            )
            if not guarded:
                db.execute("DELETE FROM held WHERE job = :job", values)
            distrust = self._ledger.memo(HOLD_DELETIONS)
            reason = self._guard.review(self._losses(roots) if guarded else (), confirmed, distrust)
            waiting = f"(folder, name) IN ({_HELD} AND hold != {RELEASED})"
            db.execute(
                f"UPDATE items SET state = {DELETE_PENDING}, run = -:run WHERE {VANISHED} AND NOT {waiting}", values
            )
            if self._has_hold or reason:
                db.execute(f"UPDATE items SET state = {HELD}, error = NULL WHERE {waiting} AND state != {HELD}", values)
                db.execute(
                    f"UPDATE items SET state = {DELETE_PENDING} WHERE (folder, name) IN ({_HELD} AND hold = 0)", values
                )
            if complete:  # so these are in a folder that is left out now, or no longer named
                unseen = f"""SELECT folder, name FROM items INDEXED BY items_open
                    WHERE state != 0 AND state = {DELETE_PENDING} AND {OF_JOB} AND NOT {VANISHED}"""
                rows = db.execute(unseen, values).fetchall()
                self._keep(rows)
                self._ledger.end_hold(rows)
                self._ledger.remember({HOLD_DELETIONS: None})
            db.execute("UPDATE folders SET digest = NULL WHERE id IN (SELECT folder FROM vanished)")
        return reason

    def end(self) -> None:
        """The crawl has come to its end, so what it found counts as known from now on."""
        self._ledger.remember({_JUDGED: str(self._number)})

    def _losses(self, roots: Iterable[str]) -> Iterator[Loss]:
        # Newcomers are not counted, or a disk mounted in place of another would pass for a small change.
        values = {"run": self._number, "judged": int(self._ledger.memo(_JUDGED) or self._number)}
        counts = f"""count(*), sum({VANISHED}) FROM items
            WHERE folder IN ({_BELOW}) AND (found != :run AND found <= :judged OR {VANISHED})"""
        for root in dict.fromkeys((*self._roots, *roots, "")):
            known, vanished = self._db.execute(f"SELECT {counts}", self._scope(root) | values).fetchone()
            yield Loss(root, known, vanished or 0)
        query = f"SELECT origin, {counts} AND origin NOT NULL GROUP BY origin"
        yield from map(Loss._make, self._db.execute(query, self._scope("") | values).fetchall())
