"""URLs as a source of documents of any type."""

import hashlib
import mimetypes
import re
from urllib.parse import quote, unquote, urlsplit

from loops_agent.config import units
from loops_agent.crawler.urls import formats
from loops_agent.crawler.urls.crawler import Page, UrlCrawler
from loops_agent.crawler.urls.fetch import Download, Reply, Version
from loops_agent.crawler.urls.settings import UrlsSource
from loops_agent.errors import Gone, ItemError
from loops_agent.items import Document, Item, Listing
from loops_agent.net import bridge
from loops_agent.run.context import Context
from loops_agent.text import url_key

_MAYBE_LISTS = ("", "text/plain", "text/uri-list", "text/html", "application/octet-stream", "binary/octet-stream")
_EXTENSION = re.compile(r"\.[a-zA-Z][a-zA-Z0-9]{0,5}$")
_UNFIT = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|~]|^[. ]|[. ]$|^$')
_PAGES = ("text/html", "application/xhtml+xml")
_MARKUP = re.compile(rb"<(!doctype html|html|head|body|form|script|meta|h1|p|div|a)\b", re.IGNORECASE)
_PASSWORD_FIELD = re.compile(rb"""type\s*=\s*["']?password""", re.IGNORECASE)
_SIGN_IN = re.compile(r"\b(log|sign)[_-]?(in|on)\b|\b(sso|saml2?|oauth2?|auth|authorize|ServiceLogin)\b", re.IGNORECASE)
MAX_FOLDERS = 16


def _bare(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def path_of(url: str, content_type: str | None) -> str:
    """`scheme/host/path`, with a hash in the name unless the path says all that *url* does.

    Files have an extension and folders have none, so `/a` and `/a/b` do not get in each other's way.
    """
    parts = urlsplit(url)
    *given, last = parts.path.split("/")[1:]
    *folders, name = (_UNFIT.sub("_", unquote(part)[:200]) for part in (*given[:MAX_FOLDERS], last or "index"))
    folders = [f"{folder}_" if _EXTENSION.search(folder) else folder for folder in folders]
    found = _EXTENSION.search(name)
    exact = quote("/".join(["", *folders, name]), safe="/@!$&'()+,;=") == parts.path
    if not found or not exact or parts.query or _UNFIT.search(parts.netloc.replace(":", "", 1)):
        guessed = mimetypes.guess_extension(_bare(content_type)) or ""
        extension = guessed if _EXTENSION.fullmatch(guessed) and guessed != ".bin" else found[0] if found else ".bin"
        name = f"{_EXTENSION.sub('', name)}~{hashlib.sha256(url.encode()).hexdigest()[:16]}{extension}"
    return "/".join([parts.scheme, _UNFIT.sub("_", parts.netloc), *folders, name])


class DocumentCrawler(UrlCrawler):
    ahead = 32

    def __init__(self, settings: UrlsSource, run: Context) -> None:
        super().__init__(settings, run, units.size(settings.max_size))
        self.kind = "documents" if settings.depth else "documents-only"

    def open(self, item: Item) -> Document:
        if not (page := self._page(item.name)) or not page.items:
            raise Gone("No list names this document any more.")
        url = self._addresses.get(item.name, item.name) if "=***" in item.name else item.name
        reply = bridge.wait(self._fetcher.get(url, page.public_only), self._run.check_cancelled)
        download, now = reply.download, Page(Version(reply.version.url), page.public_only, items={item.name: ""})
        assert download
        self._check(reply, page, now)
        download.path = path_of(download.url, download.content_type)
        if not page.items[item.name].startswith(download.digest().hex()):
            # Other bytes go out than were listed. A change back to those must get a fingerprint of its own.
            self._run.ledger.remember(self._memo(item.name, now))
        return download

    def _check(self, reply: Reply, before: Page | None, page: Page) -> None:
        """A sign-in page must not take a document's place."""
        assert reply.download
        url, start = reply.download.url, next(reply.download.read(), b"")
        page.is_page = _bare(reply.download.content_type) in _PAGES and bool(_MARKUP.search(start))
        if not page.is_page:
            return
        named = mimetypes.guess_type(urlsplit(url).path)[0]
        was_page = before.is_page if before and before.is_page is not None else named in (None, *_PAGES)
        known = before.version.url if before and before.version.url else url_key(url)
        moved = reply.version.url.partition("?")[0] != known.partition("?")[0]
        asks = _PASSWORD_FIELD.search(start) or _SIGN_IN.search(reply.url.partition("?")[0])
        if moved and asks:
            raise ItemError(f"It redirects to a sign-in page, {reply.url.partition('?')[0]}.")
        if not was_page and (moved or (before and before.items)) and (asks or not self._run.options.verify):
            raise ItemError("A web page came in place of the document. If that is right, run the job with verify.")

    def _list_in(self, download: Download, before: Page | None) -> list[str] | None:
        kind = _bare(download.content_type)
        if not self._settings.depth or kind not in _MAYBE_LISTS or download.size > formats.MAX_TEXT_BYTES:
            return None
        try:
            lines = formats.lines_of(formats.text_of(b"".join(download.read())))
        except UnicodeError:
            return None
        was_list = bool(before and before.links is not None)
        if kind == "text/uri-list" or formats.is_list(lines, bare_words=was_list):
            return lines
        if was_list and not self._run.options.verify:
            raise ItemError("It was a list of addresses, and is none now. If that is right, run the job with verify.")
        return None

    def _take(self, download: Download, before: Page | None, page: Page, listing: Listing) -> None:
        download.path = path_of(download.url, download.content_type)
        name, digest = url_key(download.url), download.digest().hex()
        known = before.items.get(name, "") if before else ""
        page.items[name] = known if known.startswith(digest) else f"{digest} {self._run.id}"
        listing.documents[name] = download
