"""A WebDAV server, or any other that takes HTTP PUT."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from urllib.parse import quote, quote_from_bytes, urlsplit

import pycurl

from loops_agent.errors import ItemError
from loops_agent.items import Document
from loops_agent.media import content_type
from loops_agent.net import curl, retry
from loops_agent.net.engine import Engine, Reply, Request
from loops_agent.net.settings import authority, origin
from loops_agent.storage.base import Capabilities, Entry, Session, Sink, Steps, Unsupported
from loops_agent.storage.content import Content, read
from loops_agent.storage.remote import PROBE_SECONDS, RemoteStorage
from loops_agent.storage.settings import StorageSettings

MAX_REDIRECTS = 5
PATIENCE = 15  # seconds of throttling without any success, before the server counts as unavailable
PATIENCE_IF_TOLD = 300  # when a 429 says how long
TRANSIENT = retry.TRANSIENT | {423}
_BUT_500 = TRANSIENT - {500}  # which is also what nginx says when a folder is missing
_METHODS = ("PUT", "MKCOL", "DELETE", "GET", "COPY", "MOVE", "PROPFIND")
_MISSING = (404, 410)
_MAYBE_NO_PARENT = frozenset({403, 404, 409, 500})
_PAGE = re.compile(rb"<(!doctype html|html|head|body|form|script|meta)\b", re.IGNORECASE)
_QUERY = b"""<?xml version="1.0"?>
<propfind xmlns="DAV:"><prop><resourcetype/><getcontentlength/><getlastmodified/></prop></propfind>"""
_CAUSES = {
    403: "The server does not permit this.",
    404: "The server does not know this address.",
    405: "The server takes no uploads at this address.",
    413: "It is too large for the server.",
    414: "Its path is too long for the server.",
    507: "The server has no space left.",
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


@lru_cache(maxsize=256)
def _headers(media_type: str, small: bool) -> tuple[str, ...]:
    # A large upload waits for "100 Continue", so that a refusal comes before the body.
    return (f"Content-Type: {media_type}", "Expect:" if small else "Expect: 100-continue")


@lru_cache(maxsize=1024)
def _dated(seconds: int) -> tuple[str, ...]:
    """Headers that ask for a modification date: nginx takes the first, Nextcloud the second."""
    from wsgiref.handlers import format_date_time

    return (f"Date: {format_date_time(seconds)}", f"X-OC-Mtime: {seconds}") if 86400 < seconds < 2**32 else ()


class WebdavStorage(RemoteStorage):
    capabilities = Capabilities(copies=True, gives_fingerprints=True)
    hints = {404: 'If this is a loops server, set layout = "zope".'}  # by the status that refuses an upload

    def __init__(self, settings: StorageSettings, session: Session) -> None:
        super().__init__(settings, session, Engine)
        parts = urlsplit(settings.url)
        self._base = f"{parts.scheme}://{authority(settings.url)}{quote(parts.path.rstrip('/'), safe='/%:@+,;=')}/"
        self._quoted = lru_cache(maxsize=256)(
            lambda folder: self._base + quote_from_bytes(folder + b"/" * bool(folder))
        )
        self._needs_folders, self._lists, self._is_first = False, True, False
        self._pushed_back_since: float | None = None
        self._authenticate(0)

    def _authenticate(self, scheme: int) -> None:
        self._scheme, shared = scheme, dict(self.options)
        if scheme and self.settings.username:
            shared[pycurl.HTTPAUTH] = scheme
            shared[pycurl.USERNAME] = self.settings.username.encode()
            shared[pycurl.PASSWORD] = os.fsencode(self.password or "")
        self._methods = {name: shared | {pycurl.CUSTOMREQUEST: name} for name in _METHODS}
        self._methods["UPLOAD"] = shared
        self._methods["HEAD"] = shared | {pycurl.NOBODY: 1, pycurl.OPT_FILETIME: 1}
        self._probing_options = shared | {pycurl.NOBODY: 1, pycurl.TIMEOUT: PROBE_SECONDS}

    def url(self, path: bytes) -> str:
        folder, _, name = path.rpartition(b"/")
        return self._quoted(folder) + quote_from_bytes(name)

    def check_method(self, method: str) -> None:
        """Raise `Unsupported` if the server is known not to have *method*."""

    def greet(self) -> Steps[None]:
        """Asks without a login, so that a server which offers Digest never sees the password."""
        if self.login_hint == "basic":
            self._is_first = True
        else:
            reply = yield from self._first_reply(Request(self._base, self._probing_options))
            self.login_hint = "digest" if reply.schemes & pycurl.HTTPAUTH_DIGEST else "basic"
        self._authenticate(pycurl.HTTPAUTH_DIGEST if self.login_hint == "digest" else pycurl.HTTPAUTH_BASIC)

    def _first_reply(self, request: Request) -> Steps[Reply]:
        self._is_first, request.options = False, request.options | {pycurl.TIMEOUT: PROBE_SECONDS}
        if not _is_alive(reply := (yield from self.first_reply(request, _is_alive))):
            raise self.unavailable(_problem(reply))
        return reply

    def probe(self, problem: str) -> Steps[None]:
        """A working site denies having a file that cannot exist."""
        reply: Reply = yield Request(f"{self._base}{os.urandom(8).hex()}", self._probing_options)
        if reply.status < 400 or (reply.status >= 500 and reply.status != 501):
            raise self.unavailable(problem)

    def ask(
        self,
        method: str,
        url: str,
        document: Document | None = None,
        sink: Sink | None = None,
        transient: frozenset[int] = TRANSIENT,
        headers: tuple[str, ...] = (),
    ) -> Steps[Reply]:
        """Send the request until it succeeds or is refused, and return the final reply."""
        self.check_method(method)
        attempt = redirects = 0
        update = sink.update if sink else None
        while True:
            scheme = self._scheme
            if document is None:
                request = Request(url, self._methods[method], None, headers, None, update, method == "HEAD")
            elif document.data is None:
                sent = _headers(content_type(document), document.size < 2**20) + headers
                request = Request(url, self._methods["UPLOAD"], None, sent, document)
            else:
                sent = _headers(content_type(document), True) + headers
                request = Request(url, self._methods[method], document.data, sent, None, update)
            reply: Reply = (yield from self._first_reply(request)) if self._is_first else (yield request)
            status = reply.status
            if 200 <= status < 300 and (not reply.error or (sink and reply.error == pycurl.E_WRITE_ERROR)):
                self._pushed_back_since = None
                return reply
            if status in (401, 407):
                if status == 407 or scheme == pycurl.HTTPAUTH_DIGEST or not reply.schemes & pycurl.HTTPAUTH_DIGEST:
                    raise self.unavailable(self._login_problem(status))
                self.login_hint = "digest"
                self._authenticate(pycurl.HTTPAUTH_DIGEST)
            elif status in retry.THROTTLED:
                self._push_back(reply)
            elif status in (307, 308) and origin(reply.location) == origin(url) and redirects < MAX_REDIRECTS:
                url, redirects = reply.location, redirects + 1
            elif status < 300 or status in transient or curl.is_lasting(reply.error):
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
        seconds = retry.requested_rest(reply.status, reply.retry_after) or min(4.0, max(0.25, waited))
        if waited + seconds > (PATIENCE_IF_TOLD if reply.status == 429 and reply.retry_after else PATIENCE):
            raise self.unavailable(f"The server asks to come back later (HTTP {reply.status}).", reply.retry_after)
        if not self.limiter.delay(self.settings.url):  # replies to requests that were under way together count once
            self.engine.slow_down()
        self.limiter.rest(self.settings.url, seconds)

    def list(self, folder: bytes) -> Steps[Sequence[Entry] | None]:
        found = yield from self._propfind(self._quoted(folder), 1)
        return found[1:] if found and found[0].is_folder else None

    def fingerprint(self, folder: bytes) -> Steps[bytes | None]:
        """Parsing the answer takes most of the time of `list`, so it is only hashed."""
        answer = Content(float("inf"), inflate=False)
        is_listing = self._lists and (yield from self._query(self._quoted(folder), 1, answer)).status == 207
        return answer.sha256 if is_listing else None

    def _query(self, url: str, depth: int, answer: Sink) -> Steps[Reply]:
        query = Document("", _QUERY, content_type="application/xml")
        return self.ask("PROPFIND", url, query, answer, _BUT_500, (f"Depth: {depth}",))

    def _propfind(self, url: str, depth: int) -> Steps[Sequence[Entry]]:
        """Return the entry of *url* and those in it, or none if it is missing."""
        from loops_agent.storage.multistatus import Multistatus

        if not self._lists:
            raise Unsupported("The server lists no folders.")
        reply = yield from self._query(url, depth, answer := Multistatus(url))
        if reply.status in _MISSING:
            return ()
        if reply.status != 207 or not (entries := answer.entries()):
            self._lists = reply.status not in (405, 501)
            raise Unsupported(f"The folder cannot be listed. {_problem(reply)}")
        return entries

    def stat(self, path: bytes) -> Steps[Entry | None]:
        with suppress(Unsupported):
            return next(iter((yield from self._propfind(self.url(path), 0))), None)
        reply, name = (yield from self.ask("HEAD", url := self.url(path))), path.rpartition(b"/")[2]
        if reply.status in _MISSING:
            return None
        if reply.location == f"{url}/":
            return Entry(name, is_folder=True)
        if reply.status != 200:
            raise Unsupported(_problem(reply))
        return Entry(name, reply.size, reply.modified)

    def get(self, path: bytes, sink: Sink) -> Steps[bool]:
        reply = yield from self.ask("GET", self.url(path), sink=sink)
        if reply.status != 200 and reply.status not in _MISSING:
            raise Unsupported(_problem(reply))
        return reply.status == 200

    def put(self, path: bytes, document: Document, keep: bytes | None = None) -> Steps[None]:
        """The earlier file is copied and overwritten, not moved, so that it keeps its identity, shares and tags."""
        kept = keep and (yield from self.copy(path, keep))
        reply = yield from self.upload(path, document)
        if reply.status == 201 or reply.status == 204 or (yield from self._is_confirmed(path, document, reply)):
            self.succeeded()
        elif reply.status < 400:
            yield from self.give_up(_problem(reply))
        else:
            if keep and kept and reply.status < 500:  # nothing was replaced
                yield from self.delete(keep)
            raise ItemError(f"{_problem(reply)} {self.hints.get(reply.status, '')}".strip())

    def upload(self, path: bytes, document: Document) -> Steps[Reply]:
        url, folder = self.url(path), path.rpartition(b"/")[0]
        if self._needs_folders and not self.folders.has(folder):
            yield from self.folders.make(folder, self._make)
        dated = () if document.modified is None else _dated(int(document.modified))
        reply = yield from self.ask("PUT", url, document, None, _BUT_500, dated)
        if reply.status in _MAYBE_NO_PARENT:
            yield from self.folders.make(folder, self._make)
            reply = yield from self.ask("PUT", url, document, None, TRANSIENT, dated)
        return reply

    def copy(self, source: bytes, path: bytes) -> Steps[bool]:
        return self._transfer("COPY", source, path)

    def move(self, source: bytes, path: bytes) -> Steps[bool]:
        self.folders.forget(source.rstrip(b"/"))
        return self._transfer("MOVE", source, path)

    def _transfer(self, method: str, source: bytes, path: bytes) -> Steps[bool]:
        self.check_method(method)
        yield from self.folders.make(path.rpartition(b"/")[0], self._make)
        headers = (f"Destination: {self.url(path)}", "Overwrite: T")
        reply = yield from self.ask(method, self.url(source), transient=_BUT_500 - {502}, headers=headers)
        if reply.status in (201, 204):
            return True
        if reply.status in _MISSING and not (yield from self.stat(source)):
            return False
        kind = ItemError if reply.status in (500, 507) else Unsupported
        raise kind(f"It could not be {'copied' if method == 'COPY' else 'moved'}. {_problem(reply)}")

    def _is_confirmed(self, path: bytes, document: Document, reply: Reply) -> Steps[bool]:
        if reply.status == 200 and not _is_page(reply):
            return True
        try:
            there = (yield from read(self, path, document.size)) if reply.status < 300 else None
        except Unsupported:
            return False
        return there is not None and there.sha256 == document.digest()

    def _make(self, folder: bytes) -> Steps[None]:
        reply = yield from self.ask("MKCOL", self._quoted(folder), transient=_BUT_500 - {423})
        self._needs_folders |= reply.status == 201

    def delete(self, path: bytes) -> Steps[None]:
        self.folders.forget(path)
        reply = yield from self.ask("DELETE", self.url(path))
        if reply.status in (204, 404, 410) or (reply.status == 200 and not _is_page(reply)):
            return
        if reply.status < 300 and not (yield from read(self, path, 0)):
            return
        if reply.status < 400:
            yield from self.give_up(_problem(reply))
        raise ItemError(f"It could not be deleted. {_problem(reply)}")
