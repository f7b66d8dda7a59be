"""What “Preview” shows for a source of rows: its tables with their columns."""

from collections.abc import Iterator

from loops_agent.errors import AgentError, Gone
from loops_agent.items import Document, Finding, Item, Listing, Skipped
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler
from loops_agent.tables.mapping import USUAL_KEYS
from loops_agent.tables.settings import Tables


class TableLister(Crawler):
    service = "tables"

    def __init__(self, source: Tables, run: Context) -> None:
        self._source, self._run = source, run

    def crawl(self) -> Iterator[Finding]:
        with self._source.open(self._run) as store:
            for name in store.names():
                try:
                    table = store.table(name, USUAL_KEYS)
                except AgentError as error:
                    yield Skipped(name, str(error), "problem")
                    continue
                line = f"{name}: {', '.join(column.name for column in (table.columns if table else ()))}"
                yield Listing("", {name: 0}, documents={name: Document(line, b"")})

    def open(self, item: Item) -> Document:
        raise Gone("A table is not a document.")
