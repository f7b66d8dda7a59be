"""Jobs are numbered in the database, so that a job keeps its state when it is renamed."""

import sqlite3
from collections.abc import Container

from loops_agent.state.database import transaction

_NEW_NAME = "'new name'"  # the key of a memo
_RENAMES = f"SELECT j.name, m.value FROM jobs j CROSS JOIN memos m ON m.job = j.id AND m.key = {_NEW_NAME}"


def job_id(db: sqlite3.Connection, name: str) -> int:
    query = "SELECT id FROM jobs WHERE name = ?"
    if not (row := db.execute(query, (name,)).fetchone()):
        if former := next((old for old, new in db.execute(_RENAMES).fetchall() if new == name), None):
            rename_job(db, former, name)
        db.execute("INSERT OR IGNORE INTO jobs (name) VALUES (?)", (name,))
        row = db.execute(query, (name,)).fetchone()
    return int(row[0])


def job_names(db: sqlite3.Connection) -> dict[int, str]:
    return dict(db.execute("SELECT id, name FROM jobs"))


def rename_job(db: sqlite3.Connection, old: str, new: str) -> None:
    with transaction(db):
        if db.execute("SELECT 1 FROM jobs WHERE name = ?", (old,)).fetchone():
            forget_job(db, new)
            db.execute(f"DELETE FROM memos WHERE job = ? AND key = {_NEW_NAME}", (job_id(db, old),))
            db.execute("UPDATE jobs SET name = ? WHERE name = ?", (new, old))


def announce_rename(db: sqlite3.Connection, old: str, new: str) -> None:
    """Comes before the change of `agent.toml`, so that the new name finds the ledger also after a crash."""
    with transaction(db):
        forget_job(db, new)
        db.execute(f"INSERT OR REPLACE INTO memos VALUES (?, {_NEW_NAME}, ?)", (job_id(db, old), new))


def finish_renames(db: sqlite3.Connection, configured: Container[str]) -> None:
    """Finish the announced renames that `agent.toml` shows, and drop the others."""
    for old, new in db.execute(_RENAMES).fetchall():
        if new in configured and old not in configured:
            rename_job(db, old, new)
        else:
            db.execute(f"DELETE FROM memos WHERE job = ? AND key = {_NEW_NAME}", (job_id(db, old),))


def forget_job(db: sqlite3.Connection, name: str) -> None:
    """Drop the job's ledger and history. Its number is never used again."""
    job = "(SELECT id FROM jobs WHERE name = :name)"
    with transaction(db):
        for rows in (
            *(
                f"{table} WHERE folder IN (SELECT id FROM folders WHERE job = {job})"
                for table in ("items", "tombstones")
            ),
            f"events WHERE run IN (SELECT id FROM runs WHERE job = {job})",
            f"changes WHERE run IN (SELECT id FROM runs WHERE job = {job})",
            *(f"{table} WHERE job = {job}" for table in ("folders", "memos", "runs", "held")),
            "jobs WHERE name = :name",
        ):
            db.execute(f"DELETE FROM {rows}", {"name": name})
