"""The guard against mass deletion, for documents, collections and table rows.

A hold is a stored set of items. It lasts until they return or a person confirms it. Each run that adds to it takes a
new number, so that a confirmation can name the set that was shown: the items up to that number.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from loops_agent.state.database import transaction

FEWEST = 5
RELEASED = 0  # in place of a hold's number: confirmed, and not deleted yet
HOLD_DELETIONS = "hold deletions"  # a memo: why all that the next whole crawl finds vanished is to be held
_OWN = "job = :job AND scope = :scope"
VANISHED = "(folder, name) IN (SELECT folder, name FROM temp.vanished)"


class Loss(NamedTuple):
    """What would be deleted of one folder, store, account, list or table. The *place* of a whole job is empty."""

    place: str
    known: int
    vanished: int

    def objection(self) -> str | None:
        """Why a person must confirm it, if so."""
        place = f" from {self.place}" if self.place else ""
        if self.vanished and self.vanished >= self.known:
            return f"Everything has vanished{place}. Is the source unavailable?"
        if self.vanished >= FEWEST and 2 * self.vanished > self.known:
            return f"Over half of the {self.known:,} items have vanished{place}."
        return None


class Hold(NamedTuple):
    """What waits for confirmation. With nothing held, the number is 0."""

    number: int
    size: int


def current_hold(db: sqlite3.Connection, job: str) -> Hold:
    query = f"""SELECT coalesce(max(hold), 0), count(*) FROM jobs j CROSS JOIN held ON job = j.id
        WHERE j.name = ? AND hold != {RELEASED}"""
    return Hold(*db.execute(query, (job,)).fetchone())


class DeletionGuard:
    """Judges the keys in `temp.vanished`, which it creates empty. *scope* tells the tables of one job apart."""

    def __init__(self, db: sqlite3.Connection, job: int, scope: bytes = b"") -> None:
        self._db, self._own = db, {"job": job, "scope": scope}
        db.execute("DROP TABLE IF EXISTS temp.vanished")
        db.execute("CREATE TEMP TABLE vanished (folder INTEGER, name BLOB, PRIMARY KEY (folder, name)) WITHOUT ROWID")

    def add(self, names: Iterable[bytes]) -> None:
        """Enter vanished keys that lie in no folder."""
        self._db.executemany("INSERT OR IGNORE INTO vanished VALUES (0, ?)", zip(names))

    def review(self, losses: Iterable[Loss], confirmed: int, objection: str | None = None) -> str | None:
        """Hold what has newly vanished upon a large loss, an *objection* or a hold, and release up to *confirmed*.

        Returns the reason for a new hold. A confirmation has no bearing on what has vanished since.
        """
        db, own, reason = self._db, self._own, None
        new = f"FROM vanished WHERE (folder, name) NOT IN (SELECT folder, name FROM held WHERE {_OWN})"
        with transaction(db):
            if db.execute(f"SELECT 1 {new}", own).fetchone():
                reason = next(filter(None, (loss.objection() for loss in losses)), objection)
                if reason or self.is_holding():
                    number = db.execute("INSERT INTO holds DEFAULT VALUES").lastrowid
                    db.execute(f"INSERT INTO held SELECT :job, :scope, folder, name, {number} {new}", own)
            if confirmed:
                db.execute(f"UPDATE held SET hold = {RELEASED} WHERE {_OWN} AND hold <= {confirmed:d}", own)
        return reason

    def is_holding(self) -> bool:
        query = f"SELECT 1 FROM held WHERE {_OWN} AND hold != {RELEASED}"
        return self._db.execute(query, self._own).fetchone() is not None

    def held(self) -> Iterator[bytes]:
        """The names that wait for confirmation."""
        rows = self._db.execute(f"SELECT name FROM held WHERE {_OWN} AND hold != {RELEASED}", self._own)
        return (name for (name,) in rows)

    def forget_returned(self) -> None:
        """For a caller that has entered all that is missing: the rest is back, or has been deleted."""
        self._db.execute(f"DELETE FROM held WHERE {_OWN} AND NOT {VANISHED}", self._own)
