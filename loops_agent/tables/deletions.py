"""Decides which of the rows that the source lacks are deleted: the guard, the limits, and what goes with them."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import compress

from loops_agent.run.run import Run
from loops_agent.state.database import connect, encode
from loops_agent.state.guard import DeletionGuard, Loss, current_hold
from loops_agent.state.jobs import job_id
from loops_agent.state.schema import LEDGER
from loops_agent.tables.cascade import CHUNK, Cascade
from loops_agent.tables.forms import as_text
from loops_agent.tables.report import TableReport
from loops_agent.tables.spool import Scratch, Spool
from loops_agent.tables.store import Batch, Row, Table


def _digest(values: Iterable[object]) -> bytes:
    return hashlib.sha256(encode("\0".join(map(as_text, values)))).digest()[:16]


class Deletions:
    """For the tables of one run. Holds are kept in the agent's home, which is left alone while there is none."""

    def __init__(self, run: Run, scratch: Scratch, sides: tuple[str, ...]) -> None:
        self._run, self._scratch, self._sides = run, scratch, sides
        self._holding: set[str] = set()  # the tables in which deletions wait

    def review(self, table: Table, keys: int, missing: Spool, loss: Loss, report: TableReport) -> tuple[Spool, Spool]:
        """Split *missing*, of whose rows the first *keys* values are the key, into those that may go and those held."""
        run, losses = self._run, [loss]
        if missing.rows and (cascade := table.cascade()):
            _follow(cascade, missing)
            for other, rows in cascade.deleted.items():
                is_held = other.name in self._holding  # so none of its rows may go
                losses.append(Loss(f"table {other.name}", rows if is_held else cascade.count(other), rows))
        if not run.home.state.exists() and not any(each.objection() for each in losses):
            return missing, Spool(self._scratch)
        run.home.create()
        with closing(connect(run.home.state, LEDGER)) as db:
            db.execute("BEGIN IMMEDIATE")
            guard = DeletionGuard(db, job_id(db, run.name), _digest((*self._sides, table.name)))
            guard.add(_digest(row[:keys]) for batch in missing for row in batch.rows)
            guard.forget_returned()
            if reason := guard.review(losses, run.confirmed_hold(db)):
                run.log("warn", reason)
            allowed, held = self._split(missing, keys, set(guard.held()))
            self._end(db, bool(held.rows))
        if held.rows:
            self._holding.add(table.name)
            report.held = held.rows
            if cascade := table.cascade():
                _follow(cascade, held)
                report.held, report.held_with = cascade.deleted.total(), _others(cascade, table, held.rows)
        return allowed, held

    def _end(self, db: sqlite3.Connection, holds: bool) -> None:
        if holds and not self._run.options.dry_run:
            self._run.result.hold = current_hold(db, self._run.name).number
        db.execute("ROLLBACK" if self._run.options.dry_run else "COMMIT")

    def _split(self, missing: Spool, keys: int, waiting: set[bytes]) -> tuple[Spool, Spool]:
        allowed, held = Spool(self._scratch), Spool(self._scratch)
        for rows, places in missing if waiting else ():
            marks = [_digest(row[:keys]) in waiting for row in rows]
            for spool, chosen in ((held, marks), (allowed, [not mark for mark in marks])):
                spool.add(Batch(list(compress(rows, chosen)), list(compress(places, chosen))))
        return (allowed if waiting else missing), held


def within(limit: int | None, table: Table, allowed: Spool, report: TableReport) -> int:
    """How many of the first rows of *allowed* can go, if those that go with them count towards *limit* too."""
    if not allowed.rows or not (cascade := table.cascade()):
        return allowed.rows if limit is None else min(allowed.rows, limit)
    granted = _follow(cascade, allowed, limit)
    report.deleted_with = _others(cascade, table, granted)
    report.cleared = {other.name: rows for other, rows in cascade.cleared.items() if rows}
    return granted


def _follow(cascade: Cascade, rows: Spool, limit: int | None = None) -> int:
    granted = 0
    for places in _chunks(rows, CHUNK if limit is None else 1):
        if not cascade.add(places, float("inf") if limit is None else limit):
            break
        granted += len(places)
    return granted


def _chunks(batches: Iterable[Batch], size: int) -> Iterator[list[Row]]:
    return (list(places[start : start + size]) for _, places in batches for start in range(0, len(places), size))


def _others(cascade: Cascade, table: Table, own: int) -> dict[str, int]:
    return dict(Counter({other.name: rows for other, rows in cascade.deleted.items()}) - Counter({table.name: own}))
