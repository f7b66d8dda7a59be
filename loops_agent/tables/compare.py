"""Finds the rows to create, update and delete. Tables too large for memory are split by key, and done in parts."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress, repeat
from operator import itemgetter, ne
from typing import Any

from loops_agent.tables import spool
from loops_agent.tables.spool import Scratch, Spool
from loops_agent.tables.store import Batch, Row

_GATHERED = 4  # the rows of one part are written when they make up this fraction of a batch


class Duplicate(Exception):
    def __init__(self, in_source: bool, row: Row, places: list[Any]) -> None:
        self.in_source, self.row, self.places = in_source, row, places


class Comparison:
    """The first *keys* values of a row are its key. *pause* is called often. Raises `Duplicate`."""

    def __init__(self, scratch: Scratch, keys: int, pause: Callable[[], None]) -> None:
        self._scratch, self._key, self._pause = scratch, itemgetter(*range(keys)), pause
        self.source = Spool(scratch, 1)
        self.updates = Spool(scratch, 0.1)  # each row is (new, old, place in the target)
        self.deletes = Spool(scratch, 0.01)
        self.missing = self.targets = 0  # rows that the target lacks; rows that it has
        self._lacking: bytearray | dict[Any, Row] = {}  # a mark for each row of the source, or their keys

    @property
    def unchanged(self) -> int:
        return self.source.rows - self.missing - self.updates.rows

    def against(self, target: Iterable[Batch]) -> None:
        if self.source.in_memory:
            self._lacking = self._match(self.source, target)
            self.missing = len(self._lacking)
            return
        parts = int(4 * self.source.weight // spool.MEMORY) + 1
        sources, targets = self._split(self._numbered(), parts), self._split(target, parts)
        marks = self._lacking = bytearray(self.source.rows)
        for numbered, own in zip(sources, targets, strict=True):
            batches = list(numbered)
            lacking = self._match(batches, own)
            self.missing += len(lacking)
            for rows, numbers in batches if lacking else ():
                for number, _ in compress(numbers, map(lacking.__contains__, map(self._key, rows))):
                    marks[number] = 1
            del batches, lacking

    def creates(self) -> Iterator[Batch]:
        """In the order of the source."""
        start, lacking = 0, self._lacking
        for rows, places in self.source if self.missing else ():
            if self.missing == self.source.rows:
                yield Batch(rows, places)
                continue
            if isinstance(lacking, dict):
                marks = bytearray(map(lacking.__contains__, map(self._key, rows)))
            else:
                marks, start = lacking[start : start + len(rows)], start + len(rows)
            if any(marks):
                yield Batch(list(compress(rows, marks)), list(compress(places, marks)))

    def _numbered(self) -> Iterator[Batch]:
        start = 0
        for rows, places in self.source:
            yield Batch(rows, list(enumerate(places, start)))
            start += len(rows)

    def _split(self, batches: Iterable[Batch], parts: int) -> list[Spool]:
        spools = [Spool(self._scratch) for _ in range(parts)]
        gathered: list[tuple[list[Row], list[Any]]] = [([], []) for _ in spools]
        for rows, places in batches:
            self._pause()
            # Hashed in a tuple, because a whole number is its own hash, and ids often come in steps.
            for code, row, place in zip(map(hash, zip(map(self._key, rows))), rows, places, strict=True):
                part = gathered[code % parts]
                part[0].append(row)
                part[1].append(place)
            for number, part in enumerate(gathered):
                if len(part[0]) >= max(1, len(rows) // _GATHERED):
                    spools[number].add(Batch(*part))
                    gathered[number] = ([], [])
        for each, part in zip(spools, gathered, strict=True):
            each.add(Batch(*part))
        return spools

    def _match(self, source: Iterable[Batch], target: Iterable[Batch]) -> dict[Any, Row]:
        """Note updates and deletions, and return the rows of *source* that *target* lacks."""
        key, split = self._key, not self.source.in_memory
        waiting: dict[Any, Row] = {}
        count = 0
        for rows, _ in source:
            waiting.update(zip(map(key, rows), rows, strict=True))
            if len(waiting) != (count := count + len(rows)):
                row, both = self._duplicates(source)
                raise Duplicate(True, row, [place[1] for place in both] if split else both)
        places_by_key: dict[Any, Any] = {}
        matched: set[Any] = set()
        for rows, places in target:
            self._pause()
            self.targets += len(rows)
            keys = list(map(key, rows))
            news = list(map(waiting.pop, keys, repeat(None)))
            if news == rows:
                continue
            updates, sources, gone, gone_places = [], [], [], []
            for new, old, place, its in compress(zip(news, rows, places, keys, strict=True), map(ne, news, rows)):
                if new is not None:
                    places_by_key = places_by_key or self._places(source, split)
                    updates.append((new, old, place))
                    sources.append(places_by_key[its])
                    continue
                # The key has been taken from `waiting` already if the target has it twice.
                matched = matched or {key(row) for batch in source for row in batch.rows}
                if its in matched:
                    raise Duplicate(False, old, [place])
                gone.append(old)
                gone_places.append(place)
            self.updates.add(Batch(updates, sources))
            self.deletes.add(Batch(gone, gone_places))
        return waiting

    def _places(self, source: Iterable[Batch], split: bool) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for rows, places in source:
            found.update(zip(map(self._key, rows), map(itemgetter(1), places) if split else places, strict=True))
        return found

    def _duplicates(self, source: Iterable[Batch]) -> tuple[Row, list[Any]]:
        seen: dict[Any, Any] = {}
        for rows, places in source:
            for row, place in zip(rows, places, strict=True):
                if (key := self._key(row)) in seen:
                    return row, [seen[key], place]
                seen[key] = place
        raise AssertionError
