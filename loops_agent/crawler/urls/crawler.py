"""Follows lists of URLs. What the other URLs offer is up to a subclass."""

import json
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from concurrent import futures
from contextlib import closing
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import msgspec

from loops_agent.crawler.urls import formats
from loops_agent.crawler.urls.fetch import Download, Fetcher, Reply, Version
from loops_agent.crawler.urls.settings import UrlsSource
from loops_agent.errors import ItemError, SourceUnavailable, cause
from loops_agent.items import Covered, Finding, Listing, Skipped
from loops_agent.net import bridge
from loops_agent.net.client import RequestFailed, escaped
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler
from loops_agent.text import url_key

MAX_URLS = 500_000
MAX_URL_BYTES = 128 * 2**20  # of them all
MAX_PROBLEMS = 100  # listed for one URL


class Page(msgspec.Struct, omit_defaults=True):
    """What a URL gave when it last loaded. It stands in while the URL is unchanged or fails."""

    version: Version = msgspec.field(default_factory=Version)
    public_only: bool = False  # the internet led to it
    public: bool = False  # it is on the internet itself
    links: list[str] | None = None  # if it is a list
    items: dict[str, str] = {}  # fingerprints by name
    problems: list[str] = []
    is_page: bool | None = None  # whether a document is HTML
    unclear: bool = False  # something in it could not be identified, and may be what seems to have vanished


class _Visit(NamedTuple):
    url: str
    level: int
    public_only: bool
    origin: str  # the key of the job's own address that led to it


_Turn = tuple[_Visit, Page | None, futures.Future[Reply]]


class UrlCrawler(Crawler):
    """Items are named by URLs and lie in no folder, so their place in a list means nothing.

    Names and memos have an address as its `url_key`, without its secrets. Only a list's `links` are kept whole.
    """

    service = "urls"
    has_global_keys = True
    kind: str  # keeps the memos of the subclasses apart
    ahead: int  # downloads that are begun before their turn

    def __init__(self, settings: UrlsSource, run: Context, limit: int) -> None:
        self._settings, self._run, self._limit = settings, run, limit
        self._waiting: deque[_Visit] = deque()
        self._visited: set[str] = set()
        self._visited_bytes = 0
        self.offered: dict[str, str] = {}  # fingerprints by name
        self.complete = True  # all that the source offers is known

    @abstractmethod
    def _list_in(self, download: Download, before: Page | None) -> list[str] | None:
        """The lines of *download*, if it is a list."""

    @abstractmethod
    def _take(self, download: Download, before: Page | None, page: Page, listing: Listing) -> None:
        """Enter the items of *download* in *page*, and their documents in *listing*. Raises `ItemError`."""

    def _check(self, reply: Reply, before: Page | None, page: Page) -> None:
        """Raise `ItemError` if the download in *reply* is not what was asked for."""

    def _forget(self, url: str, page: Page) -> dict[str, str | None]:
        """The memos to remove when *page* is out of date."""
        return {f"{self.kind} {url_key(url)}": None}

    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher(self._settings, self._run.home, self._limit, json.loads(self._run.ledger.memo("rests") or "{}"))

    def _page(self, url: str) -> Page | None:
        memo = self._run.ledger.memo(f"{self.kind} {url_key(url)}")
        return None if memo is None else msgspec.convert(json.loads(memo), Page)

    def _memo(self, url: str, page: Page) -> dict[str, str | None]:
        return {f"{self.kind} {url_key(url)}": json.dumps(msgspec.to_builtins(page))}

    @cached_property
    def _addresses(self) -> dict[str, str]:
        """By their keys, the addresses with secrets that the job and its lists name."""
        lists = (json.loads(memo).get("links") or () for _, memo in self._run.ledger.memos(f"{self.kind} "))
        urls = chain(map(escaped, self._settings.urls), *lists)
        return {key: url for url in urls if (key := url_key(url)) != url}

    def root_of(self, path: str) -> str:
        return "/".join(path.split("/")[:-1][:2])  # the scheme and the host

    def close(self) -> None:
        if "_fetcher" in self.__dict__:
            self._fetcher.close()

    def crawl(self) -> Iterator[Finding]:
        try:
            self._follow([escaped(url) for url in self._settings.urls], 0, public_only=False, origin=None)
        except (RequestFailed, ItemError) as error:
            raise SourceUnavailable(str(error)) from None
        given, failures = len(self._waiting), []
        with closing(self._replies()) as replies:
            for turn in replies:
                if turn is None:
                    yield Listing("", {})
                    continue
                failure = yield from self._visit(*turn)
                if failure and turn[0].level == 0:
                    failures.append(failure)
                    if len(failures) == given:
                        break
        rests = self._fetcher.limiter.long_rests()
        yield Listing("", {}, memo={"rests": json.dumps(rests) if rests else None})
        if len(failures) == given:
            raise SourceUnavailable(failures[0] if given == 1 else f"None of the addresses loads. {failures[0]}")
        yield from self._tidy()
        if self.complete:
            yield Covered("", root=False)
        elif self._run.requirements.deletes:
            self._run.log("warn", "Nothing is deleted, as it is not known what the entries that failed would offer.")

    def _follow(self, urls: list[str], level: int, public_only: bool, origin: str | None) -> None:
        new = [url for url in dict.fromkeys(urls) if url_key(url) not in self._visited]
        if new and level > self._settings.depth:
            raise ItemError(f"Lists are nested more than {self._settings.depth} deep here. The key depth allows more.")
        size = self._visited_bytes + sum(map(len, new))
        if len(self._visited) + len(new) > MAX_URLS or size > MAX_URL_BYTES:
            raise ItemError(f"With this list there are more than {MAX_URLS:,} addresses, or {MAX_URL_BYTES:,} bytes.")
        self._visited_bytes = size
        self._visited.update(map(url_key, new))
        self._waiting.extend(_Visit(url, level, public_only, origin or url_key(url)) for url in new)

    def _replies(self) -> Generator[_Turn | None, None, None]:
        """Yield replies in the order of the lists, so that a conflict always ends alike, and `None` while waiting."""
        begun: deque[_Turn] = deque()
        try:
            while self._waiting or begun:
                while self._waiting and len(begun) < max(self.ahead, 2 * self._settings.connections):
                    visit = self._waiting.popleft()
                    page = self._page(visit.url)
                    known = page.version if page and not self._run.options.verify else None
                    begun.append((visit, page, bridge.submit(self._fetcher.get(visit.url, visit.public_only, known))))
                reply = begun[0][2]
                yield begun.popleft() if reply.done() or futures.wait([reply], 0.1).done else None
        finally:
            for _, _, reply in begun:
                reply.cancel()

    def _visit(
        self, visit: _Visit, before: Page | None, reply: futures.Future[Reply]
    ) -> Generator[Finding, None, str | None]:
        """Returns why the URL did not load."""
        listing, failure, key = Listing("", {}), None, url_key(visit.url)
        try:
            page = self._read(visit, before, reply.result(), listing)
            problems = page.problems[:]
        except (ItemError, OSError) as error:
            listing, failure = Listing("", {}), cause(error)
            page, problems = before or Page(unclear=True), [failure]
        self.complete &= not page.unclear
        if visit.level or key not in page.items:  # an address of one document is no list
            listing.origin = visit.origin
        try:
            self._follow(page.links or [], visit.level + 1, visit.public_only or page.public, visit.origin)
        except ItemError as error:
            self.complete = False
            problems.append(str(error))
        for name, fingerprint in page.items.items():
            if name in self.offered:
                if self.offered[name] != fingerprint:
                    self._report_conflict(name, key)
            elif failure:
                self.offered[name], listing.left_out[name] = fingerprint, failure
            else:
                self.offered[name] = listing.fingerprints[name] = fingerprint
                listing.locators[name] = key
        if listing.fingerprints or listing.left_out or listing.memo:
            yield listing
        for problem in problems:
            yield Skipped(key, problem, "problem")
        return failure

    def _report_conflict(self, name: str, source: str) -> None:
        self._run.log("warn", f"{source} has a different resource with this url. The first one counts.", name)

    def _read(self, visit: _Visit, before: Page | None, reply: Reply, listing: Listing) -> Page:
        if reply.download is None:
            assert before
            page = msgspec.structs.replace(before, public_only=visit.public_only, public=reply.public)
        else:
            page = Page(reply.version, visit.public_only, reply.public)
            self._check(reply, before, page)
            listing.memo |= self._forget(visit.url, before) if before else {}
            if (lines := self._list_in(reply.download, before)) is None:
                self._take(reply.download, before, page, listing)
            else:
                page.links, page.problems = formats.addresses_in(lines, reply.url)
            if more := page.problems[MAX_PROBLEMS:]:
                page.problems[MAX_PROBLEMS:] = [f"{len(more):,} further entries cannot be used either."]
            page.unclear |= bool(page.problems)
        if page == before:
            listing.memo.clear()
        else:
            listing.memo |= self._memo(visit.url, page)
        return page

    def _tidy(self) -> Iterator[Listing]:
        """Forget the URLs that no list names any more."""
        known = (key.partition(" ")[2] for key, _ in self._run.ledger.memos(f"{self.kind} "))
        for url in [url for url in known if url not in self._visited]:
            yield Listing("", {}, memo=self._forget(url, self._page(url) or Page()))
