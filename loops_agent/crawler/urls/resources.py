"""URLs as a source of JSON resources. The ledger keeps a copy of each, so that opening one needs no request."""

from loops_agent.crawler.urls import formats
from loops_agent.crawler.urls.crawler import Page, UrlCrawler
from loops_agent.crawler.urls.fetch import Download
from loops_agent.crawler.urls.settings import UrlsSource
from loops_agent.errors import Gone, ItemError
from loops_agent.items import Document, Item, Listing
from loops_agent.run.context import Context
from loops_agent.text import redacted, url_key


def as_document(name: str, data: bytes, source: str) -> Document:
    """What a target that takes `resources` is given."""
    return Document(name, data, [("source", redacted(source))], content_type="application/json")


def _copy(source: str, name: str) -> str:
    return f"copy {source} {name}"


def _text(download: Download) -> str:
    try:
        return formats.text_of(b"".join(download.read())).lstrip()
    except UnicodeError:
        raise ItemError("It is not text.") from None


class ResourceCrawler(UrlCrawler):
    kind = "resources"
    ahead = 128

    def __init__(self, settings: UrlsSource, run: Context) -> None:
        super().__init__(settings, run, formats.MAX_TEXT_BYTES)
        self.met_empty = False  # an empty list, or an export that failed

    def open(self, item: Item) -> Document:
        if (copy := self._run.ledger.memo(_copy(item.locator or "", item.name))) is None:
            raise Gone("The source no longer offers this resource.")
        return as_document(item.name, copy.encode(), item.locator or "")

    def _list_in(self, download: Download, before: Page | None) -> list[str] | None:
        if (text := _text(download)).startswith(("{", "[")):
            return None
        if text.startswith("<"):
            raise ItemError("It is a web page or XML, not JSON or a list of addresses.")
        if not text:
            if before and before.links is None:
                raise ItemError("It is empty. For no resources at all, write [].")
            self.met_empty = True
            self._run.log("warn", "It is empty.", url_key(download.url))
        if not formats.is_list(lines := formats.lines_of(text), bare_words=True):
            raise ItemError("It is neither JSON nor a list with one address on each line.")
        return lines

    def _take(self, download: Download, before: Page | None, page: Page, listing: Listing) -> None:
        url = url_key(download.url)
        for number, value in enumerate(formats.values_in(_text(download)), 1):
            try:
                name, data, named = formats.resource(value, url)
            except ItemError as error:
                page.problems.append(f"Resource {number}: {error}")
                continue
            page.unclear |= not named
            document = as_document(name, data, url)
            if (first := listing.documents.setdefault(name, document)) is document:
                page.items[name] = document.digest().hex()[:32]
                listing.memo[_copy(url, name)] = data.decode()
            elif first.data != data:
                self._report_conflict(name, url)

    def _forget(self, url: str, page: Page) -> dict[str, str | None]:
        return super()._forget(url, page) | {_copy(url, name): None for name in page.items}
