"""Items that need the user: those that failed, those that are ignored, and deletions that wait for confirmation."""

import sqlite3
from typing import Literal

from loops_agent.items import REPLACE, UNDECIDED
from loops_agent.state.database import Schema, encode, transaction
from loops_agent.state.schema import DELETE_PENDING, HELD, IGNORED, PENDING
from loops_agent.state.search import ENTRY_COLUMNS, Entry, entry_from

# Without it, the few that failed would have to be found among all that are pending.
PROBLEMS = Schema(
    "problems", [f"CREATE INDEX items_troubled ON items (folder, state) WHERE error IS NOT NULL OR state = {HELD}"]
)
MAX_COUNT = 10_000
Trouble = Literal["failed", "ignored", "held"]
_CONDITIONS: dict[Trouble, str] = {
    "failed": f"i.error IS NOT NULL AND i.state IN ({PENDING}, {DELETE_PENDING})",
    "ignored": f"i.error IS NOT NULL AND i.state = {IGNORED}",
    "held": f"i.state = {HELD}",
}


def _of_job(trouble: Trouble) -> str:
    return f"""items i INDEXED BY items_troubled CROSS JOIN folders f ON f.id = i.folder
        CROSS JOIN jobs j ON j.id = f.job WHERE {_CONDITIONS[trouble]} AND j.name = :job"""


def count(db: sqlite3.Connection, job: str, trouble: Trouble) -> int:
    """Up to `MAX_COUNT`."""
    query = f"SELECT count(*) FROM (SELECT 1 FROM {_of_job(trouble)} LIMIT {MAX_COUNT})"
    return int(db.execute(query, {"job": job}).fetchone()[0])


def entries(db: sqlite3.Connection, job: str, trouble: Trouble, limit: int, offset: int = 0) -> list[Entry]:
    query = f"SELECT {ENTRY_COLUMNS} FROM {_of_job(trouble)} LIMIT :limit OFFSET :offset"
    return [entry_from(row) for row in db.execute(query, {"job": job, "limit": limit, "offset": offset})]


def _chosen(trouble: Trouble, item: tuple[str, str] | None) -> tuple[str, dict[str, bytes]]:
    rows = f"SELECT i.folder, i.name FROM {_of_job(trouble)}"
    if not item:
        return rows, {}
    return f"{rows} AND f.path = :folder AND i.name = :name", {"folder": encode(item[0]), "name": encode(item[1])}


def set_ignored(db: sqlite3.Connection, job: str, ignored: bool, item: tuple[str, str] | None = None) -> int:
    """Stop trying the failed *item*, or all, until it changes; or take that back. Returns how many it were."""
    rows, values = _chosen("failed" if ignored else "ignored", item)
    before, after = (PENDING, IGNORED) if ignored else (IGNORED, PENDING)
    with transaction(db):
        query = f"UPDATE items SET state = {after} WHERE state = {before} AND (folder, name) IN ({rows})"
        return db.execute(query, {"job": job, **values}).rowcount


def conflicts(db: sqlite3.Connection, job: str) -> int:
    """Count the failed items that someone else has changed at the target."""
    query = f"SELECT count(*) FROM {_of_job('failed')} AND i.conflict = {UNDECIDED}"
    return int(db.execute(query, {"job": job}).fetchone()[0])


def allow_replacing(db: sqlite3.Connection, job: str, item: tuple[str, str] | None = None) -> None:
    """Let the next run replace what someone else has made of *item*, or of all that failed for that reason."""
    if item:
        set_ignored(db, job, False, item)
    rows, values = _chosen("failed", item)
    query = f"UPDATE items SET conflict = {REPLACE} WHERE conflict = {UNDECIDED} AND (folder, name) IN ({rows})"
    db.execute(query, {"job": job, **values})
