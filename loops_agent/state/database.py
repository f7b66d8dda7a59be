"""Opens `state.sqlite` and keeps its tables up to date."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from loops_agent.errors import AgentError
from loops_agent.home import Home

BUSY_SECONDS = 60
_ROWS = 25
_DAMAGED = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)
# Values of these types go in as they are. Saying so spares `sqlite3` a search for their adapter each time.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), dict[None, None]().get)


class Schema(NamedTuple):
    """The tables of one part of the agent. Its version is the number of steps; a released step never changes."""

    name: str
    steps: list[str | Callable[[sqlite3.Connection], None]]  # a text is SQL statements, separated by semicolons


class Damaged(AgentError):
    pass


def encode(text: str) -> bytes:
    """Names are stored as blobs, because file names need not be valid Unicode."""
    return text.encode("utf-8", "surrogatepass")


def decode(blob: bytes) -> str:
    return blob.decode("utf-8", "surrogatepass")


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Take the write lock at the start, where waiting for it is possible. Joins a transaction that is open."""
    if db.in_transaction:
        yield
        return
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def insert(db: sqlite3.Connection, head: str, rows: Sequence[Sequence[Any]], tail: str = "") -> None:
    """`INSERT INTO head VALUES rows tail`. Many rows in a statement take two thirds of the time of `executemany`."""
    if rows:
        row, whole = f"({', '.join('?' * len(rows[0]))})", len(rows) - len(rows) % _ROWS
        bundles = (list(chain.from_iterable(rows[start : start + _ROWS])) for start in range(0, whole, _ROWS))
        db.executemany(f"INSERT OR FAIL INTO {head} VALUES {', '.join([row] * _ROWS)} {tail}", bundles)
        db.executemany(f"INSERT INTO {head} VALUES {row} {tail}", rows[whole:])


def connect(path: Path | str, *schemas: Schema) -> sqlite3.Connection:
    """A connection in autocommit mode, for one thread at a time."""
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _use_wal(db)
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA journal_size_limit = 16777216")
        db.execute("PRAGMA wal_autocheckpoint = 4000")  # pages; each checkpoint waits for the disk twice
        db.execute("CREATE TABLE IF NOT EXISTS schemas (name TEXT PRIMARY KEY, version INTEGER NOT NULL)")
        for schema in schemas:
            migrate(db, schema)
    except BaseException as error:
        db.close()
        if isinstance(error, sqlite3.Error):
            kind = Damaged if error.sqlite_errorcode & 0xFF in _DAMAGED else AgentError
            raise kind(explain(error)) from error
        raise
    return db


def _use_wal(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:  # the switch of a new file does not wait for other connections
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def migrate(db: sqlite3.Connection, schema: Schema) -> None:
    def version() -> int:
        row = db.execute("SELECT version FROM schemas WHERE name = ?", (schema.name,)).fetchone()
        return int(row[0]) if row else 0

    if version() == len(schema.steps):
        return
    with transaction(db):
        if version() > len(schema.steps):
            raise AgentError("state.sqlite was written by a newer version of loops agent. Install that version.")
        for step in schema.steps[version() :]:
            if callable(step):
                step(db)
            else:
                for statement in step.split(";"):
                    db.execute(statement)
        db.execute("INSERT OR REPLACE INTO schemas VALUES (?, ?)", (schema.name, len(schema.steps)))


def explain(error: sqlite3.Error) -> str:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DAMAGED:
        return (
            "state.sqlite is damaged. Stop the agent, then restore the file from a backup or move it away. "
            "Without it, what a target does not show is sent once more, and nothing is deleted."
        )
    if code == sqlite3.SQLITE_BUSY:
        return "Another program keeps state.sqlite locked. Close that program; the file is intact."
    if code == sqlite3.SQLITE_FULL:
        return "The disk that holds the agent's home is full. Work resumes when there is space."
    return f"state.sqlite cannot be used: {error}."


def set_aside_if_damaged(home: Home) -> str | None:
    """Make way for a new database if the present one cannot be opened, and say so."""
    try:
        connect(home.state).close()
    except Damaged:
        aside = f"{home.state}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
        for suffix in ("-wal", "-shm", ""):
            if (file := Path(f"{home.state}{suffix}")).exists():
                file.rename(aside + suffix)
        return (
            f"state.sqlite was damaged and is kept as {aside}. What a target does not show will be sent once more, "
            "and nothing deleted. To avoid that, stop the agent and restore state.sqlite from a backup."
        )
    return None
