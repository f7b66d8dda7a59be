"""The tables that every run uses."""

from loops_agent.state.database import Schema
from loops_agent.state.migrations import index_by_path, redact_addresses

# `items.state`. A vanished item that is not to be deleted stays DONE, so that it is recognised if it returns.
DONE = 0
PENDING = 1
IGNORED = 2  # it failed, and the user does not want it tried again until it changes
HELD = 3  # it vanished, and its deletion waits for confirmation
DELETE_PENDING = 4  # its deletion is pending

LEDGER = Schema(
    "ledger",
    [
        """
        CREATE TABLE jobs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE,
            destination TEXT,
            described INTEGER
        );
        CREATE TABLE folders (
            id INTEGER PRIMARY KEY,
            job INTEGER NOT NULL,
            path BLOB NOT NULL,
            digest BLOB, -- of the last whole listing, while the rows in items agree with it
            UNIQUE (job, path)
        );
        CREATE TABLE items (
            folder INTEGER NOT NULL,
            name BLOB NOT NULL,
            state INTEGER NOT NULL,
            fingerprint,
            likeness INTEGER NOT NULL, -- equal for keys that some servers take for the same
            found INTEGER NOT NULL, -- the run that first listed it
            run INTEGER, -- the last run that took it up to send, negative if it put it back
            locator TEXT,
            sha256 BLOB,
            size INTEGER,
            described INTEGER,
            delivered REAL,
            path BLOB,
            receipt TEXT,
            error TEXT,
            PRIMARY KEY (folder, name)
        ) WITHOUT ROWID;
        CREATE INDEX items_open ON items (folder, state) WHERE state != 0;
        CREATE INDEX items_alike ON items (likeness);
        CREATE TABLE memos (job INTEGER, key TEXT, value TEXT NOT NULL, PRIMARY KEY (job, key)) WITHOUT ROWID
        """,
        f"""
        ALTER TABLE items ADD COLUMN origin TEXT;
        CREATE TABLE holds (id INTEGER PRIMARY KEY AUTOINCREMENT);
        CREATE TABLE held (
            job INTEGER,
            scope BLOB, -- empty for the ledger's items, else it names a table
            folder INTEGER,
            name BLOB,
            hold INTEGER NOT NULL, -- 0 once it is confirmed
            PRIMARY KEY (job, scope, folder, name)
        ) WITHOUT ROWID;
        INSERT INTO holds VALUES (1);
        INSERT INTO held SELECT job, x'', folder, name, 1 FROM items JOIN folders ON id = folder WHERE state = {HELD}
        """,
        redact_addresses,
        """
        ALTER TABLE items ADD COLUMN stored INTEGER; -- its size at the target, if that is not `size`
        ALTER TABLE items ADD COLUMN dated INTEGER; -- its modification date at the target
        ALTER TABLE items ADD COLUMN conflict INTEGER;
        ALTER TABLE jobs ADD COLUMN service TEXT;
        ALTER TABLE folders ADD COLUMN audited BLOB; -- a hash of its items and listings, when they last agreed
        CREATE TABLE tombstones ( -- deleted items, to find their versions and to know them after a rollback
            folder INTEGER NOT NULL,
            name BLOB NOT NULL,
            deleted REAL NOT NULL,
            likeness INTEGER NOT NULL,
            locator TEXT,
            sha256 BLOB,
            size INTEGER,
            described INTEGER,
            delivered REAL,
            path BLOB,
            receipt TEXT,
            stored INTEGER,
            dated INTEGER,
            conflict INTEGER,
            PRIMARY KEY (folder, name)
        ) WITHOUT ROWID;
        CREATE TABLE sites (destination TEXT PRIMARY KEY, state BLOB NOT NULL)
        """,
        index_by_path,
    ],
)

HISTORY = Schema(
    "history",
    [
        """
        CREATE TABLE runs (
            id INTEGER PRIMARY KEY,
            job INTEGER NOT NULL,
            status TEXT NOT NULL,
            dry_run INTEGER NOT NULL,
            result BLOB NOT NULL -- JSON
        );
        CREATE INDEX runs_of_job ON runs (job, id);
        CREATE TABLE events (
            run INTEGER NOT NULL,
            at REAL NOT NULL,
            level TEXT NOT NULL,
            message TEXT NOT NULL,
            item BLOB
        );
        CREATE INDEX events_of_run ON events (run);
        CREATE INDEX events_of_item ON events (item) WHERE item IS NOT NULL;
        CREATE TABLE changes (
            run INTEGER NOT NULL,
            at REAL NOT NULL,
            change TEXT NOT NULL,
            folder BLOB NOT NULL,
            names BLOB NOT NULL -- one row holds a batch, with a NUL before, between and after the names
        );
        CREATE INDEX changes_of_run ON changes (run);
        CREATE INDEX changes_in_folder ON changes (folder)
        """
    ],
)
