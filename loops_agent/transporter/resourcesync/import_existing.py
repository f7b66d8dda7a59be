"""Learns a publication from its documents: rspub-core's, or the agent's own after a crash or the loss of its state."""

from collections.abc import Iterator
from itertools import groupby, islice

from loops_agent.run.context import Context
from loops_agent.state.database import transaction
from loops_agent.transporter.resourcesync.catalog import Catalog, ChangeList, Part
from loops_agent.transporter.resourcesync.layout import CAPABILITIES, Layout, digits_of
from loops_agent.transporter.resourcesync.limits import Limits
from loops_agent.transporter.resourcesync.sitemaps import Entry, Reader, Unusable, moment_of, stamp

BATCH = 5000


class ExistingLists:
    def __init__(self, layout: Layout, catalog: Catalog, run: Context) -> None:
        self._layout, self._catalog, self._run = layout, catalog, run
        self._latest = ""  # in the list that is being read

    def files(self) -> None:
        """Fill the empty catalog from the resource lists and all changes."""
        record, documents = self._catalog.record, self._layout.documents()
        if CAPABILITIES in documents or self._layout.series("changelist"):  # else no client has seen the lists
            for name in self._layout.series("resourcelist"):
                part = Part(int(digits_of(name)), self._catalog.next_number())
                reader = Reader(self._layout.file(name), self._layout.lists_path)
                for batch in self._batches(reader):
                    self._apply(batch)
                record.since, record.prefix = record.at, reader.prefix
                if all(part.number != other.number for other in record.parts[-1:]):
                    record.parts.append(part)
        self.history(replay=True)

    def history(self, replay: bool = False) -> None:
        record, limits, documents = self._catalog.record, Limits(self._layout), self._layout.documents()
        record.change_lists, ends = [], []
        for name in self._layout.series("changelist"):
            reader = Reader(self._layout.file(name), self._layout.lists_path)
            change_list = ChangeList(digits_of(name), "", packed=f"changedump_{digits_of(name)}.zip" in documents)
            for batch in self._batches(reader):
                if not all(entry.change for entry in batch):
                    raise Unusable(self._layout.file(name), "it is no change list")
                change_list.count += len(batch)
                change_list.size += sum(limits.weight(len(entry.path) + len(entry.type)) for entry in batch)
                if replay:
                    self._apply(batch)
            times, record.prefix = reader.head.times, reader.prefix
            change_list.start, change_list.until = (
                times.get("from") or record.since or record.at,
                times.get("until", ""),
            )
            change_list.links = f"{reader.prefix} {reader.head.links.get('index', '')}"
            record.change_lists.append(change_list)
            ends.append(self._latest)
        for change_list, end, following in zip(record.change_lists, ends, record.change_lists[1:], strict=False):
            if not change_list.until:  # rspub-core leaves full lists open
                change_list.until, change_list.links = max(end, stamp(moment_of(following.start))), ""

    def _batches(self, reader: Reader) -> Iterator[list[Entry]]:
        entries, record = iter(reader), self._catalog.record
        self._latest = ""
        while batch := list(islice(entries, BATCH)):
            self._run.check_cancelled()
            self._saw({entry.datetime for entry in batch} - {""})
            yield batch
        self._saw(set(reader.head.times.values()))
        record.at = max(record.at, self._latest) or "1970-01-01T00:00:00.000000Z"

    def _saw(self, times: set[str]) -> None:
        self._latest = max([self._latest, *(stamp(moment_of(time)) for time in times)])

    def _apply(self, batch: list[Entry]) -> None:
        with transaction(self._catalog.db):
            for deleted, entries in groupby(batch, lambda entry: entry.change == "deleted"):
                if deleted:
                    self._catalog.remove(entry.path for entry in entries)
                else:
                    self._catalog.put(entry[:5] for entry in entries)
