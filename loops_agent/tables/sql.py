"""What all SQL databases share: the order of writes, and naming the row that a constraint refuses."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import compress
from operator import ne
from typing import Any

from loops_agent.run.context import Context
from loops_agent.tables.cascade import Cascade, Link, Relation
from loops_agent.tables.spool import weight
from loops_agent.tables.store import Batch, Changes, Column, Refused, Row, Store, Table

Columns = Sequence[Sequence[Any]]
BATCH_BYTES = 500_000  # small enough to stay in the processor's cache


def fetched(fetch: Callable[[int], Sequence[Any]]) -> Iterator[list[tuple[Any, ...]]]:
    """The columns of a cursor's rows, in batches of about `BATCH_BYTES`, be the rows small or large."""
    size = 4
    while rows := fetch(size):
        yield list(zip(*rows, strict=True))
        size = max(1, min(8 * size, BATCH_BYTES * len(rows) // weight(rows)))


class SqlStore(Store):
    run: Context

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[Any]:
        """Undoes the block if it raises."""

    @abstractmethod
    def links(self, parent: Relation) -> list[Link]:
        """The foreign keys that point to *parent* and act on a deletion."""

    @abstractmethod
    def lookup(
        self, table: Relation, columns: Sequence[str], by: Sequence[str], values: Sequence[Row]
    ) -> Iterable[Row]:
        """The *columns* of the rows that have one of *values* in the columns *by*."""

    @abstractmethod
    def count(self, table: Relation) -> int: ...


class SqlTable(Table):
    """The place of a row is whatever finds it fastest, such as its primary key."""

    store: SqlStore
    pointers: Sequence[str] = ()  # columns that refer to other rows of this table, and may be NULL

    @abstractmethod
    def insert(self, columns: Sequence[Column], batches: Iterable[Columns]) -> None: ...

    @abstractmethod
    def update(self, columns: Sequence[Column], values: Columns, places: Sequence[Any]) -> None: ...

    @abstractmethod
    def delete(self, places: Sequence[Any]) -> None: ...

    @abstractmethod
    def relation(self) -> Relation:
        """With the columns that a place starts with for its key."""

    def cascade(self) -> Cascade | None:
        store, own = self.store, self.relation()

        @cache
        def links(parent: Relation) -> list[Link]:  # a table that points to itself must be counted as one
            return [link._replace(child=own) if link.child[:2] == own[:2] else link for link in store.links(parent)]

        def key_of(place: Any) -> Row:
            store.run.check_cancelled()
            return place[: len(own.key)] if isinstance(place, tuple) else (place,)

        return Cascade(own, links, store.lookup, store.count, key_of) if links(own) else None

    def write(self, changes: Changes) -> None:
        def values(columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> Columns:
            self.store.run.check_cancelled()
            return [
                [None if value == "" else value for value in own]
                if changes.blank_is_null and column.nullable and "" in own
                else own
                for column, own in zip(columns, zip(*rows, strict=True), strict=True)
            ]

        def create(batches: Iterable[Batch]) -> None:
            self.insert(changes.columns, (values(changes.columns, rows) for rows, _ in batches))

        def update(batches: Iterable[Batch]) -> None:
            for rows, _ in batches:
                alike: dict[tuple[bool, ...], list[Any]] = {}  # only the cells that differ are written
                for row in rows:
                    alike.setdefault(tuple(map(ne, row[0], row[1])), []).append(row)
                for differing, group in alike.items():
                    columns = list(compress(changes.columns, differing))
                    news = [tuple(compress(new, differing)) for new, _, _ in group]
                    self.update(columns, values(columns, news), [place for _, _, place in group])

        def delete(batches: Iterable[Batch]) -> None:
            for _, places in batches:
                self.store.run.check_cancelled()
                self.delete(places)

        if pointers := [column for column in self.columns if column.name in self.pointers]:
            for _, places in changes.deletes:  # so that they can go in any order
                self.update(pointers, [[None] * len(places)] * len(pointers), places)
        # An update may free a unique value for a new row; but in a tree it may point to one.
        steps = [(update, changes.updates), (create, changes.creates)][:: -1 if self.name in self.references else 1]
        for step, batches in (*steps, (delete, changes.deletes)):
            if any(batches):
                self._attempt(step, batches, step is delete)

    def _attempt(self, step: Callable[[Iterable[Batch]], None], batches: Iterable[Batch], deleting: bool) -> None:
        """All at once. If that is refused, once more in ever smaller parts, to find the row."""
        if (why := self._refusal(step, batches)) is None:
            return
        for rows, places in () if self.store.cannot_undo(self) else batches:
            if self._refusal(step, [Batch(rows, places)]) is None:
                continue
            for row, place in zip(rows, places, strict=True):
                if self._refusal(step, [Batch([row], [place])]) == why:
                    raise Refused(why, row if deleting else place, deleting)
            break
        raise Refused(why, None, deleting)

    def _refusal(self, step: Callable[[Iterable[Batch]], None], batches: Iterable[Batch]) -> str | None:
        try:
            with self.store.savepoint():
                step(batches)
        except Exception as error:
            kinds = {kind.__name__ for kind in type(getattr(error, "orig", error)).__mro__}
            if not kinds & {"IntegrityError", "DataError", "RaiseException"}:  # the first two are in every driver
                raise
            return self.store.explain(error) or str(error)
        return None
