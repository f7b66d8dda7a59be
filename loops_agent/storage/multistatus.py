"""Reads a WebDAV server's answer to PROPFIND as it arrives."""

from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from lxml import etree

from loops_agent.net.curl import http_date
from loops_agent.storage.base import Entry

_HREF, _SIZE, _DATE, _FOLDER = (
    f"{{DAV:}}{tag}" for tag in ("href", "getcontentlength", "getlastmodified", "collection")
)


class Multistatus:
    """A `Sink`. The entry of *url* itself comes first."""

    def __init__(self, url: str) -> None:
        self._own = unquote_to_bytes(urlsplit(url).path).rstrip(b"/")
        self.reset()

    def reset(self) -> None:
        self._parser = etree.XMLPullParser(tag="{DAV:}response", resolve_entities=False)
        self._entries: list[Entry] | None = []

    def update(self, data: bytes) -> bool:
        try:
            if self._entries is not None:
                self._parser.feed(data)
                response: Any = None
                for _, response in self._parser.read_events():
                    self._add(self._entries, response)
                if response is not None and (parent := response.getparent()) is not None:
                    done, response = parent.index(response), None
                    del parent[:done]
        except etree.XMLSyntaxError:
            self._entries = None
        return True

    def entries(self) -> list[Entry] | None:
        """Return `None` unless the answer was whole and well-formed."""
        try:
            self._parser.close()
        except etree.XMLSyntaxError:
            return None
        return self._entries

    def _add(self, entries: list[Entry], response: etree._Element) -> None:
        entry, href = Entry(b""), ""
        for element in response.iter(_HREF, _SIZE, _DATE, _FOLDER):
            tag, text = element.tag, element.text or ""
            if tag == _HREF:
                href = href or text.strip()
            elif tag == _SIZE:
                entry.size = int(text) if text.isdecimal() and len(text) < 20 else entry.size
            elif tag == _DATE:
                entry.modified = http_date(text) or entry.modified
            else:
                entry.is_folder = True
        href = href if href.startswith("/") else urlsplit(href).path
        path = (unquote_to_bytes(href) if "%" in href else href.encode()).rstrip(b"/")
        entry.name = path.rpartition(b"/")[2]
        # Behind a reverse proxy no path may be equal, but then too servers name the folder itself first.
        entries.insert(0 if path == self._own else len(entries), entry)
