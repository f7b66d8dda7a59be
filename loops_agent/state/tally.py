"""Counts, for all jobs at once, what is pending and what waits for confirmation."""

import sqlite3
from collections import Counter

from loops_agent.state.schema import DELETE_PENDING, HELD, PENDING

_OPEN = "FROM items INDEXED BY items_open WHERE state != 0"
_ALL = f"""SELECT f.job, sum(o.number) FILTER (WHERE o.state != {HELD}), sum(o.number) FILTER (WHERE o.state = {HELD})
    FROM (SELECT folder, state, count(*) AS number {_OPEN} GROUP BY folder, state) o
    CROSS JOIN folders f ON f.id = o.folder WHERE o.state IN ({PENDING}, {DELETE_PENDING}, {HELD}) GROUP BY f.job"""
_UP_TO = """(SELECT count(*) FROM (SELECT 1 FROM folders f CROSS JOIN items i INDEXED BY items_open ON i.folder = f.id
    WHERE f.job = j.id AND i.state != 0 AND i.state IN ({}) LIMIT :most))"""
_CAPPED = f"SELECT j.id, {_UP_TO.format(f'{PENDING}, {DELETE_PENDING}')}, {_UP_TO.format(HELD)} FROM jobs j"


def tally(db: sqlite3.Connection, most: int | None = None) -> tuple[Counter[int], Counter[int]]:
    """Pending and held items, by the job's number. A page has no time for a million, so counts may end at *most*."""
    many = most is not None and db.execute(f"SELECT 1 {_OPEN} LIMIT 1 OFFSET ?", (most,)).fetchone()
    rows = db.execute(_CAPPED if many else _ALL, {"most": most}).fetchall()
    return Counter({row[0]: row[1] or 0 for row in rows}), Counter({row[0]: row[2] or 0 for row in rows})
