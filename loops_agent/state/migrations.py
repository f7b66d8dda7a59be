"""Steps of the schema that SQL alone cannot do."""

import json
import sqlite3
from typing import Any

from loops_agent.state.collisions import collision_key, path_key
from loops_agent.state.database import decode, encode
from loops_agent.text import redacted, url_key

_OF_URLS = "job IN (SELECT job FROM memos WHERE key GLOB 'documents*' OR key GLOB 'resources *')"


def redact_addresses(db: sqlite3.Connection) -> None:
    """Take tokens out of the web addresses that name items, and queue the metadata that had them."""
    db.execute("PRAGMA secure_delete = ON")
    _redact_items(db)
    _redact_memos(db)
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchone():
        _redact_history(db)


def _redact_items(db: sqlite3.Connection) -> None:
    query = f"SELECT job, folder, name, locator FROM items JOIN folders ON id = folder WHERE {_OF_URLS}"
    for job, folder, blob, locator in db.execute(f"{query} AND instr(locator, '?')").fetchall():
        if (key := url_key(locator)) != locator:
            name = _renamed(decode(blob), locator)
            db.execute(
                """UPDATE items SET name = ?, likeness = ?, locator = ?, error = NULL, described = NULL,
                state = iif(state = 0 AND fingerprint NOT NULL, 1, state) WHERE folder = ? AND name = ?""",
                (encode(name), collision_key("", name), key, folder, blob),
            )
            db.execute(
                "UPDATE held SET name = ? WHERE (job, folder, name) = (?, ?, ?)", (encode(name), job, folder, blob)
            )


def _renamed(name: str, url: str) -> str:
    """A resource with a `url` of its own keeps that for its name."""
    return url_key(url) + name[len(url) :] if name == url or name.startswith(f"{url}#") else name


def _redact_memos(db: sqlite3.Connection) -> None:
    for job, key, value in db.execute(f"SELECT * FROM memos WHERE {_OF_URLS} AND instr(key || value, '?')").fetchall():
        kind, _, rest = key.partition(" ")
        url, _, name = rest.partition(" ")
        if kind == "copy":
            new = f"copy {url_key(url)} {_renamed(name, url)}"
        elif kind in ("documents", "documents-only", "resources"):
            page: dict[str, Any] = json.loads(value)
            page["items"] = {_renamed(name, url): mark for name, mark in page.get("items", {}).items()}
            page["problems"] = list(map(redacted, page.get("problems", ())))
            page["version"] = (version := page.get("version", {})) | {"url": url_key(version.get("url", ""))}
            new, value = f"{kind} {url_key(url)}", json.dumps(page)
        else:
            continue
        db.execute("UPDATE memos SET key = ?, value = ? WHERE job = ? AND key = ?", (new, value, job, key))


def _redact_history(db: sqlite3.Connection) -> None:
    for row, message, item in db.execute("SELECT rowid, message, item FROM events").fetchall():
        if (clean := (redacted(message), item and encode(url_key(decode(item))))) != (message, item):
            db.execute("UPDATE events SET message = ?, item = ? WHERE rowid = ?", (*clean, row))
    for row, names in db.execute("SELECT rowid, names FROM changes WHERE folder = x''").fetchall():
        keys = "\0".join(map(url_key, decode(names).split("\0")))
        db.execute("UPDATE changes SET names = ? WHERE rowid = ?", (encode(keys), row))
    for run, result in db.execute("SELECT id, result FROM runs WHERE instr(result, x'3f')").fetchall():
        fields = json.loads(result)
        cleaned = json.dumps(fields | {"message": redacted(fields.get("message", ""))})
        db.execute("UPDATE runs SET result = ? WHERE id = ?", (cleaned.encode(), run))


def index_by_path(db: sqlite3.Connection) -> None:
    """Index the items of all jobs by their path at the target, so that they find each other's claims."""

    def key(folder: bytes, name: bytes, path: bytes | None) -> int:
        return path_key(decode(path)) if path else collision_key(decode(folder), decode(name))

    db.create_function("path_key", 3, key)
    db.execute("DROP INDEX items_alike")
    db.execute("UPDATE items SET likeness = path_key((SELECT f.path FROM folders f WHERE id = folder), name, path)")
    db.execute("CREATE INDEX items_alike ON items (likeness)")
