"""A site that takes HTTP PUT: loops itself, or any WebDAV server."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import quote, quote_from_bytes, urlsplit

import pycurl

from loops_agent.errors import ItemError
from loops_agent.items import Document, Parcel
from loops_agent.media import content_type
from loops_agent.net import curl
from loops_agent.net.engine import Engine, Reply, Request
from loops_agent.net.settings import authority, is_loopback, origin
from loops_agent.run.context import Run
from loops_agent.transporter.loops.readback import Content, read
from loops_agent.transporter.loops.remote import PROBE_SECONDS, RemoteSite
from loops_agent.transporter.loops.settings import LoopsTarget
from loops_agent.transporter.loops.site import Steps, Unreadable

MAX_REDIRECTS = 5
PATIENCE = 15  # seconds of push-back without any success, before the target counts as unavailable
PATIENCE_IF_TOLD = 300  # when a 429 says how long
_PASSING = frozenset({408, 423, 500, 502, 504})
_PASSING_BUT_500 = _PASSING - {500}  # which is also what nginx says when a folder is missing
_MAYBE_NO_PARENT = frozenset({403, 404, 409, 500})
_PAGE = re.compile(rb"<(!doctype html|html|head|body|form|script|meta)\b", re.IGNORECASE)
_CAUSES = {
    403: "The server does not permit this.",
    404: "The server does not know this address.",
    405: "The server takes no uploads at this address.",
    413: "It is too large for the server.",
    414: "Its path is too long for the server.",
    507: "The server has no space left.",
}
_OTHER_LAYOUT = {
    (False, 404): 'If this is a loops server, set layout = "zope".',
    (True, 404): "The address must be that of the site's resources, such as https://example.org/loops/resources.",
    (True, 409): 'If this is a WebDAV server, set layout = "standard".',
}


def _is_page(reply: Reply) -> bool:
    return bool(reply.start.strip()) and ("html" in reply.content_type.lower() or bool(_PAGE.search(reply.start)))


def _is_alive(reply: Reply) -> bool:
    return bool(reply.status) or reply.error in (pycurl.E_GOT_NOTHING, pycurl.E_RECV_ERROR)


def _problem(reply: Reply) -> str:
    if reply.status < 300:
        if reply.error:
            return curl.explain(reply.error, reply.detail)
        return "The answer was a web page or a promise, not a confirmation. Is a login page in the way?"
    if reply.location:
        return f"The server redirects to {reply.location.partition('?')[0]}. If that is the site, use its address."
    phrase = next((status.phrase for status in HTTPStatus if status == reply.status), "")
    return f"{_CAUSES.get(reply.status, 'The server refused it.')} (HTTP {f'{reply.status} {phrase}'.strip()})"


def _server(url: str) -> str:
    """The same for all addresses that may lead to one server."""
    host = urlsplit(url).hostname
    return "localhost" if is_loopback(host) else host or ""


@lru_cache(maxsize=256)
def _headers(media_type: str, small: bool) -> tuple[str, ...]:
    # A large upload waits for "100 Continue", so that a refusal comes before the body.
    return (f"Content-Type: {media_type}", "Expect:" if small else "Expect: 100-continue")


class HttpSite(RemoteSite):
    def __init__(self, settings: LoopsTarget, run: Run) -> None:
        super().__init__(settings, run, Engine(1 if settings.layout == "zope" else settings.connections))
        parts = urlsplit(settings.url)
        self._base = f"{parts.scheme}://{authority(settings.url)}{quote(parts.path.rstrip('/'), safe='/%:@+,;=')}/"
        self._quoted = lru_cache(maxsize=256)(lambda folder: f"{self._base}{quote_from_bytes(folder)}/")
        self._needs_folders = False
        self._is_zope = settings.layout == "zope"  # which knows nothing but PUT
        self._pushed_back_since: float | None = None
        self._authenticate(0)

    def _authenticate(self, scheme: int) -> None:
        self._scheme, shared = scheme, dict(self.options)
        if scheme and self.settings.username:
            shared[pycurl.HTTPAUTH] = scheme
            shared[pycurl.USERNAME] = self.settings.username.encode()
            shared[pycurl.PASSWORD] = os.fsencode(self.password or "")
        self._methods = {name: shared | {pycurl.CUSTOMREQUEST: name} for name in ("PUT", "MKCOL", "DELETE", "GET")}
        self._methods["UPLOAD"] = shared
        self._methods["HEAD"] = shared | {pycurl.NOBODY: 1, pycurl.TIMEOUT: PROBE_SECONDS}

    def _url(self, path: bytes) -> str:
        folder, _, name = path.rpartition(b"/")
        return self._quoted(folder) + quote_from_bytes(name)

    def start(self, tasks: Sequence[Steps[Parcel]]) -> Iterator[Sequence[Parcel]]:
        """A loops server mixes up the documents of requests that overlap, so all jobs take turns at it."""
        if not self._is_zope:
            yield from super().start(tasks)
        elif tasks:
            with self.run.holding(f"loops-{hashlib.sha256(_server(self._base).encode()).hexdigest()[:16]}"):
                yield from super().start(tasks)
                yield from self.flush()

    def greet(self) -> Steps[None]:
        """Asks without a login, so that a server which offers Digest never sees the password."""
        reply = yield from self.first_reply(Request(self._base, self._methods["HEAD"]), _is_alive)
        if not _is_alive(reply):
            raise self.unavailable(_problem(reply))
        self._authenticate(pycurl.HTTPAUTH_DIGEST if reply.schemes & pycurl.HTTPAUTH_DIGEST else pycurl.HTTPAUTH_BASIC)

    def probe(self, problem: str) -> Steps[None]:
        """A working site denies having a file that cannot exist."""
        reply: Reply = yield Request(f"{self._base}{os.urandom(8).hex()}", self._methods["HEAD"])
        if reply.status < 400 or (reply.status >= 500 and reply.status != 501):
            raise self.unavailable(problem)

    def _ask(
        self,
        method: str,
        url: str,
        document: Document | None = None,
        sink: Content | None = None,
        passing: frozenset[int] = _PASSING,
    ) -> Steps[Reply]:
        """The server's last word on one request."""
        attempt = redirects = 0
        while True:
            scheme = self._scheme
            if document is None:
                request = Request(url, self._methods[method], sink=sink.update if sink else None)
            elif document.data is None:
                headers = _headers(content_type(document), document.size < 2**20)
                request = Request(url, self._methods["UPLOAD"], None, headers, document)
            else:
                request = Request(url, self._methods["PUT"], document.data, _headers(content_type(document), True))
            reply: Reply = yield request
            status = reply.status
            if 200 <= status < 300 and (not reply.error or (sink and sink.is_too_long)):
                self._pushed_back_since = None
                return reply
            if status in (401, 407):
                if status == 407 or scheme == pycurl.HTTPAUTH_DIGEST or not reply.schemes & pycurl.HTTPAUTH_DIGEST:
                    raise self.unavailable(self._login_problem(status))
                self._authenticate(pycurl.HTTPAUTH_DIGEST)
            elif status in (429, 503):
                self._push_back(reply)
            elif status in (307, 308) and origin(reply.location) == origin(url) and redirects < MAX_REDIRECTS:
                url, redirects = reply.location, redirects + 1
            elif status < 300 or status in passing or curl.is_lasting(reply.error):
                attempt = yield from self.pause_after(reply, attempt, _problem(reply))
            else:
                return reply
            if sink:
                sink.reset()

    def _login_problem(self, status: int) -> str:
        if status == 407:
            return "The proxy asks for a login."
        if self.password is None:
            return "The server asks for a user name and password, and none is set for this address."
        return "The server refused the user name or password."

    def _push_back(self, reply: Reply) -> None:
        now = time.monotonic()
        self._pushed_back_since = self._pushed_back_since or now
        waited = now - self._pushed_back_since
        seconds = reply.retry_after or min(4.0, max(0.25, waited))
        if waited + seconds > (PATIENCE_IF_TOLD if reply.status == 429 and reply.retry_after else PATIENCE):
            raise self.unavailable(f"The server asks to come back later (HTTP {reply.status}).", reply.retry_after)
        self.engine.push_back(seconds)

    def put(self, path: bytes, document: Document) -> Steps[None]:
        url, folder = self._url(path), path.rpartition(b"/")[0]
        if self._needs_folders and not self.folders.has(folder):
            yield from self.folders.make(folder, self._make)
        reply = yield from self._ask("PUT", url, document, None, _PASSING if self._is_zope else _PASSING_BUT_500)
        if reply.status in _MAYBE_NO_PARENT and not self._is_zope:
            yield from self.folders.make(folder, self._make)
            reply = yield from self._ask("PUT", url, document)
        if reply.status == 201 or reply.status == 204 or (yield from self._is_confirmed(path, document, reply)):
            self.failures = 0
        elif reply.status < 400:
            yield from self.give_up(_problem(reply))
        else:
            raise ItemError(f"{_problem(reply)} {_OTHER_LAYOUT.get((self._is_zope, reply.status), '')}".strip())

    def _is_confirmed(self, path: bytes, document: Document, reply: Reply) -> Steps[bool]:
        if reply.status == 200 and not _is_page(reply):
            return True
        try:
            there = (yield from read(self, path, document.size)) if reply.status < 300 else None
        except Unreadable:
            return False
        return there is not None and there.sha256 == document.digest()

    def _make(self, folder: bytes) -> Steps[None]:
        url = self._quoted(folder) if folder else self._base
        reply = yield from self._ask("MKCOL", url, passing=_PASSING_BUT_500 - {423})
        self._needs_folders |= reply.status == 201

    def get(self, path: bytes, sink: Content) -> Steps[bool]:
        if self._is_zope:
            raise Unreadable("A loops server does not give documents back.")
        reply = yield from self._ask("GET", self._url(path), sink=sink)
        if reply.status not in (200, 404, 410):
            raise Unreadable(_problem(reply))
        return reply.status == 200

    def delete(self, path: bytes) -> Steps[None]:
        reply = yield from self._ask("DELETE", self._url(path))
        if reply.status in (204, 404, 410) or (reply.status == 200 and not _is_page(reply)):
            return
        if reply.status < 300 and not (yield from read(self, path, 0)):
            return
        if reply.status < 400:
            yield from self.give_up(_problem(reply))
        raise ItemError(f"It could not be deleted. {_problem(reply)}")
