"""Reads both sides of a table in the types of the target, and says where a bad value stands."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from itertools import compress
from typing import Any

from loops_agent.config import schedule
from loops_agent.errors import AgentError
from loops_agent.run.run import Run
from loops_agent.tables.compare import Duplicate
from loops_agent.tables.forms import as_text, shown
from loops_agent.tables.mapping import Mapping
from loops_agent.tables.spelling import Spelling
from loops_agent.tables.store import Batch, Block, Column, Table
from loops_agent.tables.values import BadValue, Converter


class Reading:
    def __init__(self, source: Table, target: Table, mapping: Mapping, zone: str, run: Run) -> None:
        self._source, self._target, self._mapping, self._run = source, target, mapping, run
        self.blank = source.textual or target.textual  # CSV cannot tell NULL from an empty text
        self._zone = UTC if zone in ("", "UTC") else schedule.zone(zone)
        self._columns = mapping.columns
        if target.textual:  # a file holds whatever comes
            self._columns = [Column(name=c.name, kind=c.kind, padded=c.padded) for c in mapping.columns]

    def source_batches(self) -> Iterator[Batch]:
        source, names, keys = self._source, self._mapping.sources, self._mapping.keys
        for columns, places in self._blocks(source, names, self._target.textual and not source.textual):
            self._run.expected += len(places)
            for name, values in zip(names[:keys], columns, strict=False):
                for empty in (None, "") if keys == 1 and self.blank else (None,):
                    if not all(values) and empty in values:
                        raise self._error(source, places[values.index(empty)], name, "The key is empty")
            yield Batch(list(zip(*columns, strict=True)), places)

    def target_batches(self) -> Iterator[Batch]:
        """Rows without a key are left alone."""
        keys = self._mapping.keys
        self._target.identify(self._mapping.names[:keys])
        empty = (None, "") if keys == 1 and self.blank else (None,)
        for columns, places in self._blocks(self._target, self._mapping.names, True):
            self._run.handled += len(places)
            rows = list(zip(*columns, strict=True))
            if not all(map(all, columns[:keys])):
                marks = [not any(value in empty for value in row[:keys]) for row in rows]
                rows, places = list(compress(rows, marks)), list(compress(places, marks))
            yield Batch(rows, places)

    def _blocks(self, table: Table, names: Sequence[str], lenient: bool) -> Iterator[Block]:
        pairs = list(zip(names, self._columns, strict=True))
        spelling = Spelling(table, {name: column.kind for name, column in pairs}, self._run.check_cancelled)
        converters = [
            Converter(column, name, spelling, self._zone, blank=self.blank, lenient=lenient, key=n < self._mapping.keys)
            for n, (name, column) in enumerate(pairs)
        ]
        for columns, places in table.read(names):
            self._run.check_cancelled()
            converted, faults = [], []
            for name, converter, values in zip(names, converters, columns, strict=True):
                try:
                    converted.append(converter(values))
                except BadValue as bad:
                    faults.append((bad.index, name, bad.why))
            if faults:
                index, name, why = min(faults, key=lambda fault: fault[0])
                raise self._error(table, places[index], name, why)
            yield Block(converted, places)

    def _error(self, table: Table, place: Any, name: str, why: str) -> AgentError:
        return AgentError(f"{table.where(place)}, column “{name}”: {why}.")

    def duplicate(self, twice: Duplicate) -> AgentError:
        keys = self._mapping.keys
        table, names = (self._source, self._mapping.sources) if twice.in_source else (self._target, self._mapping.names)
        key = ", ".join(map(shown, twice.row[:keys]))
        first = table.where(twice.places[0]).removeprefix(table.title).removeprefix(", ") if twice.in_source else ""
        why = f"The key {key} occurs twice" + (f", first in {first}" if first else "")
        return self._error(table, twice.places[-1], "”, “".join(names[:keys]), why)


class Normalized(Table):
    """A table as an importer's `normalize_source_object` shows it."""

    def __init__(
        self, table: Table, normalize: Callable[[dict[str, Any]], dict[str, Any] | None], added: Sequence[str]
    ) -> None:
        self._table, self._normalize = table, normalize
        for name in ("name", "title", "primary_key", "references", "textual", "decimal", "date_order", "usual_decimal"):
            setattr(self, name, getattr(table, name))
        self._own = [column.name for column in table.columns]
        self.columns = [*table.columns, *(Column(name=name) for name in added if name not in self._own)]

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        for columns, places in self._table.read(self._own):
            records, kept = [], []
            for row, place in zip(zip(*columns, strict=True), places, strict=True):
                try:
                    record = self._normalize(dict(zip(self._own, row, strict=True)))
                except ValueError as error:
                    raise AgentError(f"{self.where(place)}: {error}") from error
                if record:
                    records.append(record)
                    kept.append(place)
            if records:
                values = [[record.get(name) for record in records] for name in names]
                yield Block([list(map(as_text, own)) for own in values] if self.textual else values, kept)

    def where(self, place: Any) -> str:
        return self._table.where(place)

    def check_complete(self) -> None:
        self._table.check_complete()
