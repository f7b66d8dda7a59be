"""What a sync did to each table, with the old and new values of some rows."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

import msgspec

from loops_agent.state.database import Schema, migrate, transaction
from loops_agent.state.history import Change
from loops_agent.tables.forms import shown
from loops_agent.tables.store import Batch, Changes, Row
from loops_agent.text import counted, safe

Action = Literal["create", "update", "delete", "delete once confirmed"]
LISTED = 1000  # keys in the history, for each table and kind of change
KEPT = 200  # reports
SCHEMA = Schema("tables", ["CREATE TABLE table_reports (run INTEGER PRIMARY KEY, report BLOB NOT NULL)"])


class Difference(msgspec.Struct):
    action: Action
    key: str
    fields: list[tuple[str, str | None, str | None]]  # name, old and new value

    def __str__(self) -> str:
        values = (f"{name}: {' → '.join(filter(None, both))}" for name, *both in self.fields)
        return f"to {self.action}: {', '.join(values) or 'the row'}"


class TableReport(msgspec.Struct):
    name: str
    made: bool = False  # the table itself is new
    created: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    pending: int = 0  # beyond the `limits`
    held: int = 0
    limits: list[str] = []
    differences: list[Difference] = []
    keys: dict[Change, list[str]] = {}
    # By table, the rows on which foreign keys act: deleted too, left without their reference, or part of `held`.
    deleted_with: dict[str, int] = {}
    cleared: dict[str, int] = {}
    held_with: dict[str, int] = {}

    def counts(self) -> str:
        text = f"{self.created:,} created, {self.updated:,} updated, {self.deleted:,} deleted"
        text += f", and with them {_listed(self.deleted_with)}" if self.deleted_with else ""
        return text + (f"; the reference is cleared in {_listed(self.cleared)}" if self.cleared else "")

    def waiting(self) -> str:
        among = f", among them {_listed(self.held_with)}" if self.held_with else ""
        return f"Waiting for confirmation: {counted(self.held, 'deletion')}{among}."

    def sample(self, changes: Changes, held: Iterable[Batch], most: int) -> None:
        names = [column.name for column in changes.columns]

        def note(action: Action, old: Row | None, new: Row | None) -> None:
            fields = [
                (
                    safe(name),
                    old and safe(shown(old[index], new and new[index])),
                    new and safe(shown(new[index], old and old[index])),
                )
                for index, name in enumerate(names)
                if index >= changes.keys and not (old and new and old[index] == new[index])
            ]
            key = safe(changes.key_of(new or old or ()))
            self.differences.append(Difference(action, key, [(n, a or None, b or None) for n, a, b in fields]))

        for row in _rows(changes.creates, most):
            note("create", None, row)
        for new, old, _ in _rows(changes.updates, most):
            note("update", old, new)
        for row in _rows(changes.deletes, most):
            note("delete", row, None)
        for row in _rows(held, most):
            note("delete once confirmed", row, None)
        self.keys = {
            "created": [safe(changes.key_of(row)) for row in _rows(changes.creates, LISTED)],
            "updated": [safe(changes.key_of(row[0])) for row in _rows(changes.updates, LISTED)],
            "deleted": [safe(changes.key_of(row)) for row in _rows(changes.deletes, LISTED)],
        }


def _listed(rows: dict[str, int]) -> str:
    return " and ".join(f"{counted(number, 'row')} of {safe(table)}" for table, number in rows.items())


def _rows(batches: Iterable[Batch], most: int) -> Iterator[Row]:
    return islice((row for batch in batches for row in batch.rows), most)


def save(db: sqlite3.Connection, run: int, reports: list[TableReport]) -> None:
    """A report goes with its run, or when `KEPT` later ones exist."""
    migrate(db, SCHEMA)
    encoded = msgspec.json.encode([msgspec.structs.replace(report, keys={}) for report in reports])
    with transaction(db):
        db.execute(
            """DELETE FROM table_reports WHERE NOT EXISTS (SELECT 1 FROM runs WHERE id = run)
            OR run <= (SELECT run FROM table_reports ORDER BY run DESC LIMIT 1 OFFSET ?)""",
            (KEPT - 1,),
        )
        db.execute("INSERT OR REPLACE INTO table_reports VALUES (?, ?)", (run, encoded))


def load(db: sqlite3.Connection, run: int) -> list[TableReport]:
    migrate(db, SCHEMA)
    row = db.execute("SELECT report FROM table_reports WHERE run = ?", (run,)).fetchone() if 0 < run < 2**63 else None
    return msgspec.json.decode(row[0], type=list[TableReport]) if row else []
