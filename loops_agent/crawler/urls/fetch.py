"""Downloads, on the reactor's thread."""

import hashlib
import re
import tempfile
import time
import weakref
from collections.abc import Iterator
from http.client import responses
from typing import IO

from msgspec import Struct

from loops_agent.crawler.urls.settings import UrlsSource
from loops_agent.errors import ItemError
from loops_agent.home import Home
from loops_agent.items import Document
from loops_agent.net import bridge
from loops_agent.net.client import Client, RequestFailed, Response
from loops_agent.net.curl import http_date
from loops_agent.text import redacted, url_key

IN_MEMORY = 2**18


class Download(Document):
    """Is written piece by piece, and moves to a nameless file in *home* when it grows large."""

    def __init__(self, home: Home) -> None:
        super().__init__("", b"")
        self.url = ""
        self._home, self._hash = home, hashlib.sha256()
        self._file: IO[bytes] | None = None

    def write(self, piece: bytes) -> None:
        self.size += len(piece)
        self._hash.update(piece)
        self.sha256 = self._hash.digest()
        if not self._file:
            self.data = (self.data or b"") + piece
            if self.size <= IN_MEMORY:
                return
            self._file = tempfile.TemporaryFile(dir=self._home.path)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            piece, self.data = self.data, None
        self._file.write(piece)

    def read(self) -> Iterator[bytes]:
        if not self._file:
            yield from super().read()
            return
        for start in range(0, self.size, IN_MEMORY):
            self._file.seek(start)
            yield self._file.read(IN_MEMORY)

    def release(self) -> None:
        super().release()
        if self._file:
            self._file.close()

    def fields(self) -> list[tuple[str, str]]:
        return [("url", redacted(self.url)), ("filename", self.path.rpartition("/")[2])]


class Version(Struct):
    """What lets a server answer that nothing has changed."""

    url: str = ""  # after redirects, as a `url_key`
    conditions: dict[str, str] = {}


class Reply(Struct):
    version: Version
    public: bool
    download: Download | None  # `None` if it has not changed
    url: str = ""  # after redirects


def _version(response: Response, modified: int | None) -> Version:
    tag, date = response.headers.get("etag", ""), response.headers.get("last-modified", "")
    if modified is not None and modified >= (http_date(response.headers.get("date", "")) or time.time() - 1):
        # It may change again within the same second. The tags of nginx are made of that second and the size.
        tag, date = "" if f"{modified:x}" in tag else tag, ""
    conditions = {"If-None-Match": tag, "If-Modified-Since": date}
    return Version(
        url_key(response.url), {name: value for name, value in conditions.items() if re.fullmatch("[ -~]+", value)}
    )


class Fetcher:
    def __init__(self, settings: UrlsSource, home: Home, limit: int, rests: dict[str, float]) -> None:
        self._settings, self._home, self._limit = settings, home, limit
        self._client = Client(settings, home, bridge.reactor(), settings.connections)
        self.limiter = self._client.limiter
        self.limiter.resume_rests(rests)

    def close(self) -> None:
        bridge.wait(self._client.close())

    async def get(self, url: str, public_only: bool, known: Version | None = None) -> Reply:
        """Raises `ItemError` or `OSError`."""
        download, conditions = Download(self._home), known.conditions if known else {}
        try:
            response = await self._client.request(
                "GET",
                url,
                headers=conditions,
                limit=self._limit,
                sink=download.write,
                public_only=public_only,
                patience=self._settings.timeout,
            )
        except RequestFailed as error:
            raise ItemError(str(error)) from None
        public = public_only or await self._client.is_public(response)
        if response.status == 304 and known and conditions:
            # A redirect that now leads elsewhere has compared another document with the known date.
            is_same = url_key(response.url) == known.url
            return Reply(known, public, None) if is_same else await self.get(url, public_only)
        if response.status not in (200, 203):
            raise ItemError(f"The server answered {response.status} {responses.get(response.status, '')}".strip() + ".")
        download.url, download.content_type = url, response.headers.get("content-type")
        download.modified = modified = http_date(response.headers.get("last-modified", ""))
        return Reply(_version(response, modified), public, download, response.url)
