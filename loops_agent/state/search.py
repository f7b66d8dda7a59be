"""Finds items by name, and tells what happened to one."""

import base64
import re
import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from loops_agent.items import UNDECIDED, Item
from loops_agent.state.database import Schema, decode, encode, migrate
from loops_agent.state.ledger import ITEM_COLUMNS, item_from
from loops_agent.state.schema import DELETE_PENDING, DONE, HELD, IGNORED, PENDING
from loops_agent.text import printable

# Only some items have a path of their own, and looking for one in each row would double the time of a search.
INDEXES = Schema("search", ["CREATE INDEX items_placed ON items (folder, path) WHERE path IS NOT NULL"])
MAX_WORDS = 10
State = Literal["delivered", "owed", "failed", "ignored", "held", "doomed", "deleted", "dropped"]
ENTRY_COLUMNS = "j.name, f.path, i.name, i.path, i.state, i.delivered, i.size, i.sha256, i.error, i.conflict"
_STATES: dict[int, State] = {
    DONE: "delivered",
    PENDING: "owed",
    IGNORED: "ignored",
    HELD: "held",
    DELETE_PENDING: "doomed",
}
_REAL_RUNS = "CROSS JOIN runs r ON r.id = c.run AND NOT r.dry_run CROSS JOIN jobs j ON j.id = r.job"


class Entry(Struct):
    """An item of a job. `at` is when it was last delivered, or deleted."""

    id: str
    job: str
    folder: str
    name: str
    state: State
    at: float | None = None
    size: int | None = None
    sha256: str | None = None
    error: str | None = None
    conflict: bool = False  # someone else has changed it at the target
    checked: float | None = None  # when it was last seen there


class ItemEvent(Struct):
    """`what` is created, updated, deleted, or the level of a line of the log."""

    at: float
    job: str
    run: int
    what: str
    message: str = ""


def entry_id(job: str, folder: str, name: str) -> str:
    """A key may hold any byte, and an address or JSON may not."""
    return base64.urlsafe_b64encode(encode(f"{job}\0{folder}\0{name}")).decode().rstrip("=")


def split_id(given: str) -> tuple[str, str, str]:
    """Job, folder and name. Raises `ValueError`."""
    job, folder, name = decode(base64.urlsafe_b64decode(given + "==")).split("\0", 2)
    return printable(job), folder, name


def entry_from(row: Sequence[Any]) -> Entry:
    """It is shown by its path at the target, which for a mail says more than its key."""
    job, folder, name, path, number, delivered, size, sha256, error, conflict = row
    folder, name, state = decode(folder), decode(name), _STATES[number]
    shown = decode(path).rpartition("/")[::2] if path else (folder, name)
    if number == PENDING and error:
        state = "failed"
    elif number == DONE and (not delivered or size is None):
        state = "dropped"
    place, title = map(printable, shown)
    return Entry(
        entry_id(job, folder, name),
        job,
        place,
        title,
        state,
        delivered,
        size,
        sha256 and sha256.hex(),
        error,
        conflict == UNDECIDED,
    )


def _deleted(job: str, folder: str, name: str, at: float) -> Entry:
    return Entry(entry_id(job, folder, name), job, printable(folder), printable(name), "deleted", at)


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _contains(column: str, word: str, values: list[str]) -> str:
    """SQL for “holds *word* in any letter case and Unicode form”. SQLite itself knows the cases of ASCII alone."""

    def bound(pattern: str) -> str:
        values.append(pattern)
        return f"?{len(values)}"

    def any_case(letter: str) -> str:
        cases = "".join({case for case in (letter, letter.lower(), letter.upper()) if len(case) == 1})
        return f"[{cases}]" if len(cases) > 1 or letter in "*?[" else letter

    text, forms = f"CAST({column} AS TEXT)", [unicodedata.normalize(form, word) for form in ("NFC", "NFD")]
    outline = re.sub(r"[^\0-\x7f]+", "%", re.sub("[!%_]", r"!\g<0>", forms[0]))
    escape = " ESCAPE '!'" if "!" in outline else ""
    # GLOB is slow, so a quick test comes first: the ASCII letters of the word, or that the name has others.
    quick = f"{text} LIKE {bound(f'%{outline}%')}{escape}" if outline != "%" else f"length({text}) < length({column})"
    if word.isascii():
        return quick
    globs = [f"{text} GLOB {bound('*' + ''.join(map(any_case, form)) + '*')}" for form in set(forms)]
    return f"{quick} AND ({' OR '.join(globs)})"


def search(db: sqlite3.Connection, text: str, limit: int, offset: int = 0) -> list[Entry]:
    """The items whose name holds each word of *text*, and then the deleted ones. What precedes a slash is a folder."""
    text = text.replace("\0", "").strip().strip('"')
    is_url = re.match("https?://", text, re.IGNORECASE)  # the whole name of a web resource
    folder, _, name = ("", "", text) if is_url else text.replace("\\", "/").rpartition("/")
    folder, words = folder.strip("/~"), sorted(name.split(), key=len, reverse=True)[:MAX_WORDS]
    if not folder and not words:
        return []
    migrate(db, INDEXES)
    values: list[str] = []
    in_name, in_path = (
        " AND ".join(_contains(column, word, values) for word in words) or "true" for column in ("m.name", "m.path")
    )
    in_folder = f"m.folder IN (SELECT id FROM folders WHERE {_contains('path', folder, values)})" if folder else "true"
    # The scan of `m` reads nothing but keys, which is its fastest way. Only what matches is looked up.
    joins = f"""CROSS JOIN items i ON (i.folder, i.name) = (m.folder, m.name) CROSS JOIN folders f ON f.id = i.folder
        CROSS JOIN jobs j ON j.id = f.job WHERE {in_folder}"""
    query = f"""SELECT {ENTRY_COLUMNS} FROM items m NOT INDEXED {joins} AND {in_name} UNION ALL SELECT {ENTRY_COLUMNS}
        FROM items m INDEXED BY items_placed {joins} AND m.path IS NOT NULL AND {in_path} AND NOT ({in_name})"""

    def found() -> Iterator[Entry]:
        yield from map(entry_from, db.execute(query, values))
        yield from _search_deleted(db, _fold(folder), [_fold(word) for word in words])

    return list(islice(found(), offset, offset + limit))


def _search_deleted(db: sqlite3.Connection, folder: str, words: list[str]) -> Iterator[Entry]:
    query = f"SELECT j.name, c.at, c.folder, c.names FROM changes c {_REAL_RUNS} WHERE c.change = 'deleted'"
    seen = set()
    for job, at, path, names in db.execute(f"{query} ORDER BY c.rowid DESC"):
        path, names = decode(path), decode(names)
        if folder in _fold(path) and all(word in _fold(names) for word in words):
            for name in names.split("\0")[1:-1]:
                if all(word in _fold(name) for word in words) and (job, path, name) not in seen:
                    seen.add((job, path, name))
                    if not _row(db, "1", job, path, name):
                        yield _deleted(job, path, name, at)


def _row(db: sqlite3.Connection, columns: str, job: str, folder: str, name: str) -> Any:
    query = f"""SELECT {columns} FROM jobs j JOIN folders f ON f.job = j.id JOIN items i ON i.folder = f.id
        WHERE j.name = ? AND f.path = ? AND i.name = ?"""
    return db.execute(query, (job, encode(folder), encode(name))).fetchone()


def item_history(
    db: sqlite3.Connection, job: str, folder: str, name: str, limit: int
) -> tuple[Entry | None, list[ItemEvent]]:
    """The item as it stands, and what any job did with that key, the newest first."""
    changes = f"""SELECT c.at, j.name, c.run, c.change FROM changes c {_REAL_RUNS}
        WHERE c.folder = ? AND instr(c.names, ?) ORDER BY c.rowid DESC LIMIT ?"""
    events = f"""SELECT c.at, j.name, c.run, c.level, c.message FROM events c {_REAL_RUNS}
        WHERE c.item = ? ORDER BY c.rowid DESC LIMIT ?"""
    rows = db.execute(changes, (encode(folder), encode(f"\0{name}\0"), limit)).fetchall()
    rows += db.execute(events, (encode(f"{folder}/{name}" if folder else name), limit))
    happened = [ItemEvent(*row) for row in sorted(rows, reverse=True)[:limit]]
    entry = entry_from(row) if (row := _row(db, ENTRY_COLUMNS, job, folder, name)) else None
    if not entry and (last := next((each for each in happened if each.what == "deleted"), None)):
        entry = _deleted(job, folder, name, last.at)
    return entry, happened


def path_at_target(db: sqlite3.Connection, job: str, folder: str, name: str) -> str:
    """Return the item's `Document.path`, also after its deletion."""
    if item := ledger_item(db, job, folder, name):
        return item.path or item.key
    query = """SELECT t.path FROM jobs j JOIN folders f ON f.job = j.id JOIN tombstones t ON t.folder = f.id
        WHERE j.name = ? AND f.path = ? AND t.name = ? AND t.path NOT NULL"""
    row = db.execute(query, (job, encode(folder), encode(name))).fetchone()
    return decode(row[0]) if row else Item(folder, name).key


def ledger_item(db: sqlite3.Connection, job: str, folder: str, name: str) -> Item | None:
    row = _row(db, f"i.folder, i.name, {ITEM_COLUMNS}", job, folder, name)
    return item_from(folder, name, row[:2], row[2:]) if row else None
