"""A web server that knows only the files and documents that have been published."""

import os
import sqlite3
import stat
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from twisted.python.failure import Failure
from twisted.web import static
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Request, Site

from loops_agent.config.model import Config
from loops_agent.crawler.filesystem.document import open_flags
from loops_agent.crawler.filesystem.paths import is_within
from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.errors import SourceUnavailable
from loops_agent.home import Home
from loops_agent.host import Host
from loops_agent.items import Document
from loops_agent.media import content_type
from loops_agent.transporter.resourcesync.catalog import Catalog
from loops_agent.transporter.resourcesync.layout import DOCUMENT, Layout, quoted
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget

_HEADERS = {
    # The agent's own pages are on the same host, and a published page must not reach them.
    "Content-Security-Policy": "sandbox",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Server": "loops-agent",
}


class _OpenFile(static.File):
    """The version that was opened, even if the next one takes its place meanwhile."""

    def __init__(self, file: str, descriptor: int, media: str) -> None:
        super().__init__(file)
        self.type, self.encoding = media, None
        self._stream, self._status = open(descriptor, "rb"), os.fstat(descriptor)  # noqa: SIM115

    def openForReading(self) -> Any:
        return self._stream

    def getFileSize(self) -> int:
        return self._status.st_size


def _open(file: str, follow: bool = False, media: str = "") -> _OpenFile | None:
    with suppress(OSError):
        descriptor = os.open(file, open_flags(follow))
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return _OpenFile(file, descriptor, media or content_type(Document(file, None)))
        os.close(descriptor)
    return None


def _path_in(url: str) -> str:
    return os.fsdecode(unquote_to_bytes(urlsplit(url).path))


def _find(db: sqlite3.Connection, config: Config, home: Home, address: tuple[str, int], path: str) -> _OpenFile | None:
    for target in config.targets.values():
        if not isinstance(target, ResourceSyncTarget) or (target.interface, target.port) != address:
            continue
        layout = Layout(target, home)
        catalog, base = Catalog(db, layout.folder), _path_in(layout.prefix)
        if catalog.record.parts and path == _path_in(layout.description_url):
            return _open(layout.description, follow=True, media="application/xml")
        if not catalog.record.parts or not path.startswith(base):
            continue
        inside = quoted(path[len(base) :])
        if inside.startswith(layout.lists_path) and DOCUMENT.fullmatch(listed := inside[len(layout.lists_path) :]):
            return _open(layout.file(listed))
        if catalog.shows(inside):
            source = getattr(config.jobs.get(target.job(config) or ""), "source", None)
            return _resource(layout, source if isinstance(source, FilesystemSource) else None, home, inside)
    return None


def _resource(layout: Layout, source: FilesystemSource | None, home: Home, path: str) -> _OpenFile | None:
    """A link that has come into its way since the run is followed no further than a run would follow it."""
    file = layout.file_of(path)
    real = os.path.realpath(file)

    def is_direct(root: str) -> bool:
        return is_within(file, root) and real == os.path.join(os.path.realpath(root), os.path.relpath(file, root))

    if is_direct(layout.root):
        return _open(file)
    with suppress(SourceUnavailable):
        if source and not is_within(real, os.path.realpath(home.path)):
            followed = source.follow_symlinks or any(map(is_direct, source.roots(home)))
            return _open(file, source.follow_symlinks) if followed else None
    return None


class _Published(Resource):
    isLeaf = True

    def __init__(self, agent: Host, address: tuple[str, int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._agent, self._address = agent, address

    def render_GET(self, request: Request) -> int:
        for name, value in _HEADERS.items():
            request.setHeader(name, value)
        request.requestHeaders.removeHeader("If-Modified-Since")  # whole seconds cannot tell two versions apart
        config, home, path = self._agent.config, self._agent.home, os.fsdecode(unquote_to_bytes(request.path))
        ended: list[object] = []
        request.notifyFinish().addBoth(ended.append)

        def answer(found: _OpenFile | Failure | None) -> None:
            if isinstance(found, Failure):
                self._agent.log.failure("A published file could not be looked up", found)
            if ended:
                return
            if isinstance(found, _OpenFile):
                request.render(found)
                return
            request.setResponseCode(503 if found else 404)
            request.setHeader("Content-Type", "text/plain")
            request.write(b"Try again later.\n" if found else b"This has not been published.\n")
            request.finish()

        self._agent.query(lambda db: _find(db, config, home, self._address, path)).addBoth(answer)
        return NOT_DONE_YET


class _Bodiless(Request):
    """Twisted would store a body of any size."""

    def handleContentChunk(self, data: bytes) -> None:
        self._received = getattr(self, "_received", 0) + len(data)
        if self._received > 64 * 1024:
            self.channel.forceAbortClient()


class PublicSite(Site):
    requestFactory = _Bodiless
    noisy = False

    def __init__(self, agent: Host, address: tuple[str, int]) -> None:
        super().__init__(_Published(agent, address), timeout=60, reactor=agent.reactor)  # type: ignore[no-untyped-call]

    def log(self, request: Any) -> None:
        """No access log: strangers would fill the agent's."""
