"""A loops server, which knows nothing but PUT."""

import hashlib
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

from msgspec import structs

from loops_agent.items import Document
from loops_agent.net.engine import Reply
from loops_agent.net.settings import is_loopback
from loops_agent.storage.base import Capabilities, Session, Steps, T, Unsupported
from loops_agent.storage.settings import StorageSettings
from loops_agent.storage.webdav import TRANSIENT, WebdavStorage


class ZopeStorage(WebdavStorage):
    """It mixes up the documents of requests that overlap, so it gets one at a time, from all jobs together."""

    capabilities = Capabilities(reads=False, deletes=False, keeps_dates=False)
    hints = {
        404: "The address must be that of the site's resources, such as https://example.org/loops/resources.",
        409: 'If this is a WebDAV server, set layout = "standard".',
    }

    def __init__(self, settings: StorageSettings, session: Session) -> None:
        super().__init__(structs.replace(settings, connections=1), session)
        host = urlsplit(settings.url).hostname or ""
        self._lock = f"loops-{hashlib.sha256(b'' if is_loopback(host) else host.encode()).hexdigest()[:16]}"

    def start(self, tasks: Sequence[Steps[T]]) -> Iterator[Sequence[T]]:
        if tasks:
            with self.session.lock(self._lock):
                yield from super().start(tasks)
                yield from self.flush()

    def upload(self, path: bytes, document: Document) -> Steps[Reply]:
        return self.ask("PUT", self.url(path), document, transient=TRANSIENT)

    def check_method(self, method: str) -> None:
        if method != "PUT":
            raise Unsupported("A loops server does not give documents back, and deletes none.")
