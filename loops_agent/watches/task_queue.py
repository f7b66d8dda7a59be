"""Turns what is due into tasks, and records their outcomes. Nothing is written when a task starts, so whatever
was under way at a crash is simply still due."""

import itertools
import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from loops_agent.state.database import migrate, transaction
from loops_agent.text import printable
from loops_agent.watches import timing
from loops_agent.watches.model import VERSIONS, Cache, Outcome, Release, Report, Task
from loops_agent.watches.purls import Package
from loops_agent.watches.settings import TYPES
from loops_agent.watches.store import AMONG, WATCHES

LISTS_AT_ONCE = 256  # of each type, so that a slow registry holds up no other
LOOKS_AT_ONCE = 16
MAX_FAILURES = 5  # then a version is delivered with its error
UNLISTED = "no longer listed"


def next_due(db: sqlite3.Connection) -> float | None:
    query = "SELECT min(due) FROM {} WHERE type = ? AND due IS NOT NULL"
    tables = ("watches", "watch_reports")
    times = [db.execute(query.format(table), (kind,)).fetchone()[0] for table in tables for kind in TYPES]
    return min((due for due in times if due is not None), default=None)


class _Taken(NamedTuple):
    task: Task
    row: int  # of the watch, or of the report
    due: float


class TaskQueue:
    """Of one run. With *only*, it keeps to those watches."""

    def __init__(self, db: sqlite3.Connection, only: Sequence[int] | None = None) -> None:
        migrate(db, WATCHES)
        self._db, self._until = db, time.time()
        self._only = "" if only is None else f"AND w.id IN ({', '.join(map(str, only))})"
        self._numbers = itertools.count()
        self._rows: dict[tuple[str, bool], set[int]] = defaultdict(set)  # under way, by type and whether it is a list
        self.under_way: dict[int, _Taken] = {}
        self.checked = self.new = 0

    def take(self, window: int) -> list[Task]:
        tasks = []
        for kind, listing in itertools.product(TYPES, (True, False)):
            rows, most = self._rows[kind, listing], window * (LISTS_AT_ONCE if listing else LOOKS_AT_ONCE)
            if len(rows) > most // 2:
                continue
            source = (
                f"w.id, w.due, w.namespace, w.name, {VERSIONS}, '', w.cache FROM watches w"
                if listing
                else "r.id, r.due, w.namespace, w.name, r.depth, r.version, NULL"
                " FROM watch_reports r CROSS JOIN watches w ON w.id = r.watch"
            )
            own = "w" if listing else "r"
            query = f"""SELECT {source} WHERE {own}.type = ? AND {own}.due <= ? AND {own}.id NOT {AMONG} {self._only}
                ORDER BY {own}.due LIMIT ?"""
            found = self._db.execute(query, (kind, self._until, json.dumps(list(rows)), most - len(rows))).fetchall()
            for row, due, namespace, name, depth, version, cache in found:
                cache = cache and msgspec.json.decode(cache, type=Cache)
                tasks.append(task := Task(next(self._numbers), Package(kind, namespace, name), depth, version, cache))
                self.under_way[task.id] = _Taken(task, row, due)
                rows.add(row)
        return tasks

    def record(self, outcomes: Sequence[Outcome]) -> list[tuple[str, str]]:
        """In one transaction. Returns the errors, each with its package URL. A repeated outcome is ignored."""
        errors, now = [], time.time()
        with transaction(self._db):
            for outcome in outcomes:
                if taken := self.under_way.pop(outcome.id, None):
                    task = taken.task
                    self._rows[task.package.type, task.depth == VERSIONS].remove(taken.row)
                    (self._listed if task.depth == VERSIONS else self._looked)(taken, outcome, now)
                    if outcome.error:
                        errors.append((task.package.at(task.version).rstrip("@"), outcome.error))
        return errors

    def _listed(self, taken: _Taken, outcome: Outcome, now: float) -> None:
        db, watch, package = self._db, taken.row, taken.task.package
        query = "SELECT depth, days, work_id, due, failures, newest FROM watches WHERE id = ?"
        if not (row := db.execute(query, (watch,)).fetchone()):
            return  # removed meanwhile
        depth, days, work_id, due, failures, newest = row
        self.checked += 1
        failures = failures + 1 if outcome.error else 0
        if due is not None and (due == taken.due or due >= 0):  # else it was paused, or asked for again
            due = timing.spread(package.purl, days, now) if work_id else None
            if due and outcome.error and not outcome.lasting:
                due = min(due, timing.retry(failures, outcome.wait, now))
        if outcome.releases is not None and not outcome.error:
            newest, first = outcome.newest, taken.task.cache is None
            new = self._store(watch, outcome.releases, first)
            for release in [each for each in new if each.version == newest] if first else new:
                self._report(watch, package, release, depth, now, deliver=True, tell=not first)
            self.new += 0 if first else len(new)
        if newest and depth > VERSIONS and not outcome.error:
            self._deepen(watch, package, newest, depth, now)
        cache = None if outcome.error or not outcome.cache else msgspec.json.encode(outcome.cache)
        db.execute(
            """UPDATE watches SET checked = ?, due = ?, error = ?, failures = ?, newest = ?, cache = coalesce(?, cache)
            WHERE id = ?""",
            (now, due, outcome.error, failures, newest, cache, watch),
        )

    def _store(self, watch: int, releases: list[Release], first: bool) -> list[Release]:
        """Returns those that were not known."""
        query = "SELECT version, published, withdrawn FROM watch_versions WHERE watch = ?"
        known = {} if first else {row[0]: Release(*row) for row in self._db.execute(query, (watch,))}
        new = [release for release in releases if release.version not in known]
        changed = [release for release in releases if known.pop(release.version, None) != release]
        changed += [Release(old.version, old.published, UNLISTED) for old in known.values() if not old.withdrawn]
        self._db.executemany(
            "INSERT OR REPLACE INTO watch_versions VALUES (?, ?, ?, ?)",
            [(watch, release.version, release.published, release.withdrawn) for release in changed],
        )
        return new

    def _report(
        self, watch: int, package: Package, release: Release, depth: int, now: float, *, deliver: bool, tell: bool
    ) -> None:
        due, document = (None, _document(package, release, now, depth)) if depth == VERSIONS else (0, None)
        self._db.execute(
            """INSERT OR IGNORE INTO watch_reports (watch, type, version, found, depth, due, unlisted, untold, document)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            (watch, package.type, release.version, now, depth, due, deliver, tell, document),
        )

    def _deepen(self, watch: int, package: Package, version: str, depth: int, now: float) -> None:
        """After the depth was raised, the newest version catches up. It is not delivered again."""
        self._report(watch, package, Release(version), depth, now, deliver=False, tell=False)
        self._db.execute(
            "UPDATE watch_reports SET depth = ?, due = 0, failures = 0 WHERE watch = ? AND version = ? AND depth < ?",
            (depth, watch, version, depth),
        )

    def _looked(self, taken: _Taken, outcome: Outcome, now: float) -> None:
        db, task = self._db, taken.task
        query = """SELECT watch, found, failures, error, published, withdrawn
            FROM watch_reports JOIN watch_versions USING (watch, version) WHERE id = ? AND depth = ?"""
        if not (row := db.execute(query, (taken.row, task.depth)).fetchone()):
            return  # removed, or wanted deeper by now
        watch, found, failures, earlier, published, withdrawn = row
        failures += bool(outcome.error and not outcome.wait)
        due = document = None
        if outcome.error and not outcome.lasting and failures < MAX_FAILURES:
            due = timing.retry(failures, outcome.wait, now)
        else:
            document = _document(task.package, Release(task.version, published, withdrawn), found, task.depth, outcome)
        db.execute(
            "UPDATE watch_reports SET due = ?, failures = ?, error = ?, document = coalesce(?, document) WHERE id = ?",
            (due, failures, outcome.error, document, taken.row),
        )
        version = printable(task.version)
        if outcome.error:
            db.execute("UPDATE watches SET error = ? WHERE id = ?", (f"{version}: {outcome.error}", watch))
        elif earlier:
            db.execute("UPDATE watches SET error = NULL WHERE id = ? AND error = ?", (watch, f"{version}: {earlier}"))


def _document(package: Package, release: Release, found: float, depth: int, outcome: Outcome | None = None) -> bytes:
    metadata, scans, error = (outcome.metadata, outcome.scans, outcome.error) if outcome else (None, None, None)
    report = Report(
        purl=package.at(release.version),
        package_url=package.purl,
        type=package.type,
        namespace=package.namespace or None,
        name=package.name,
        version=release.version,
        published=release.published or (metadata.published if metadata else None),
        withdrawn=release.withdrawn,
        found=timing.timestamp(found),
        depth=depth,
        metadata=metadata,
        scans=scans,
        error=error,
    )
    return msgspec.json.encode(report) + b"\n"
