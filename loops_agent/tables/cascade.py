"""Follows foreign keys to the rows that a database deletes or changes together with others."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

Row = tuple[Any, ...]
CHUNK = 200


class Relation(NamedTuple):
    """A table, with the columns that identify its rows, if it has any."""

    schema: str | None
    name: str
    key: tuple[str, ...]


class Link(NamedTuple):
    """A foreign key that acts on a deletion."""

    child: Relation
    columns: tuple[str, ...]
    referred: tuple[str, ...]  # of the parent
    deletes: bool  # else it clears `columns`


# The columns of those rows of a table whose other columns have one of the given values.
Lookup = Callable[[Relation, Sequence[str], Sequence[str], Sequence[Row]], Iterable[Row]]


class Cascade:
    """Only reads. Each row is counted once, however many paths lead to it."""

    def __init__(
        self,
        table: Relation,
        links: Callable[[Relation], list[Link]],
        lookup: Lookup,
        count: Callable[[Relation], int],
        key_of: Callable[[Any], Row],
    ) -> None:
        self._table, self._links, self._lookup, self.count, self._key_of = table, links, lookup, count, key_of
        self._seen: set[tuple[str | None, str, Any]] = set()
        self.deleted: Counter[Relation] = Counter()  # with those that were given
        self.cleared: Counter[Relation] = Counter()

    def add(self, places: Sequence[Any], most: float = float("inf")) -> bool:
        """Count the rows at *places* and what goes with them, unless that would make more than *most* in all."""
        deleted, cleared, seen = Counter[Relation](), Counter[Relation](), set()
        waiting = [(self._table, self._table.key, list(map(self._key_of, places)))]
        while waiting:
            table, by, values = waiting.pop()
            links = self._links(table)
            columns = list(dict.fromkeys([*table.key, *(name for link in links for name in link.referred)] or by))
            for start in range(0, len(values), CHUNK):
                rows = []
                for row in self._lookup(table, columns, by, values[start : start + CHUNK]):
                    known = len(table.key) or bool(links and None not in row) * len(row)
                    mark = (table.schema, table.name, row[:known] if known else object())
                    if mark not in seen and mark not in self._seen:
                        seen.add(mark)
                        rows.append(dict(zip(columns, row, strict=True)))
                deleted[table] += len(rows)
                if self.deleted.total() + deleted.total() > most:
                    return False
                for link in links if rows else ():
                    keys = [tuple(row[name] for name in link.referred) for row in rows]
                    if link.deletes:
                        waiting.append((link.child, link.columns, keys))
                    else:
                        cleared[link.child] += sum(
                            1 for _ in self._lookup(link.child, link.columns, link.columns, keys)
                        )
        self.deleted += deleted
        self.cleared += cleared
        self._seen |= seen
        return True
