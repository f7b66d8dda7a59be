"""Bulk transfer: many conversations with one server over a few connections, on one thread.

A conversation is a generator. It yields a `Request` and is sent the `Reply`, or yields a number of seconds to rest.
"""

import heapq
import itertools
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

import pycurl
from msgspec import Struct

from loops_agent.items import Document
from loops_agent.net.curl import Options

T = TypeVar("T")
KEPT_BYTES = 2048  # of a reply's body
POLL_SECONDS = 0.1
GROW_AFTER = 64  # replies without push-back, before one more connection is used
_UPLOAD_BUFFER = 512 * 1024
_STAY_CONNECTED = (0, pycurl.E_REMOTE_FILE_NOT_FOUND, pycurl.E_REMOTE_ACCESS_DENIED, pycurl.E_QUOTE_ERROR)


class Request(Struct, gc=False):
    url: str
    options: Options  # pass the same object again where possible: a handle is reset when it differs
    body: bytes | None = None  # sent in one piece; HTTP only
    headers: tuple[str, ...] = ()
    upload: Document | None = None  # streamed
    sink: Callable[[bytes], object] | None = None  # takes the reply's body
    describes: bool = False  # the reply is to have `size` and `modified`
    extra: Options | None = None  # every request with these `options` must give the same keys


class Reply(Struct, gc=False):
    status: int  # 0 if none came
    error: int = 0  # libcurl's
    detail: str = ""
    start: bytes = b""  # of the body
    content_type: str = ""
    location: str = ""
    retry_after: int = 0
    schemes: int = 0  # of authentication, as offered by the server
    size: int | None = None
    modified: int | None = None


Conversation = Generator[Request | float, Reply, T]


class _Upload:
    def __init__(self, document: Document, engine: "Engine[Any]") -> None:
        self._document, self._engine = document, engine
        self._next = engine.next_chunk if document.data is None else next
        self.error: Exception | None = None
        self.seek(0, 0)

    def seek(self, offset: int, origin: int) -> int:
        self._chunks, self._rest = self._document.chunks(), memoryview(b"")
        return pycurl.SEEKFUNC_CANTSEEK if offset or origin else pycurl.SEEKFUNC_OK

    def read(self, size: int) -> memoryview | int:
        try:
            self._rest = self._rest or memoryview(self._next(self._chunks, b""))
        except Exception as error:
            self.error = error
            return pycurl.READFUNC_ABORT
        part, self._rest = self._rest[:size], self._rest[size:]
        self._engine.moved += len(part)
        return part


class _Line:
    """One libcurl handle and the request on it."""

    def __init__(self) -> None:
        self.curl = pycurl.Curl()
        self.options: Options | None = None
        self.headers: tuple[str, ...] = ()
        self.conversation: Any = None
        self.upload: _Upload | None = None
        self.sink: Callable[[bytes], object] | None = None
        self.start = b""
        self.received = 0
        self.describes = False

    def write(self, data: bytes) -> int | None:
        if len(self.start) < KEPT_BYTES:
            self.start += data[:KEPT_BYTES]
            self.received = 0
        if self.sink:
            return 0 if self.sink(data) is False else None
        self.received += len(data)
        return 0 if self.received > 2**20 else None  # nobody reads it, and it might never end


class Engine(Generic[T]):
    """*delay* gives the seconds for which the server is to be left alone."""

    def __init__(self, connections: int, delay: Callable[[], float]) -> None:
        self._delay = delay
        self.moved = 0  # bytes handed to the network
        self._most = self._limit = connections
        self._calm = 0
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, connections)
        self._idle: list[_Line] = []
        self._busy: dict[pycurl.Curl, _Line] = {}
        self._fresh: deque[Conversation[T]] = deque()
        self._ready: deque[tuple[Conversation[T], Request]] = deque()
        self._resting: list[tuple[float, int, Conversation[T]]] = []
        self._order = itertools.count()
        self._ended: list[T] = []

    def slow_down(self) -> None:
        """Use half of the connections, and more again as requests succeed."""
        self._limit, self._calm = max(1, self._limit // 2), 0

    def shed(self) -> bool:
        """Use one connection fewer from now on, unless it is the last."""
        if self._most == 1:
            return False
        self._most -= 1
        self._limit = min(self._limit, self._most)
        return True

    def next_chunk(self, chunks: Iterator[bytes], end: bytes, /) -> bytes:
        return next(chunks, end)

    def start(self, conversations: Iterable[Conversation[T]]) -> Iterator[list[T]]:
        """Yield the results of conversations as they end, until all of these have begun."""
        self._fresh.extend(conversations)
        yield self._turn(wait=False)
        while self._fresh:
            yield self._turn(wait=True)

    def flush(self) -> Iterator[list[T]]:
        while self._busy or self._fresh or self._ready or self._resting or self._ended:
            yield self._turn(wait=True)

    def close(self) -> None:
        for curl in self._busy:
            self._multi.remove_handle(curl)
        for line in (*self._idle, *self._busy.values()):
            line.curl.close()
        self._multi.close()

    def _turn(self, wait: bool) -> list[T]:
        now = time.monotonic()
        while self._resting and self._resting[0][0] <= now:
            self._advance(heapq.heappop(self._resting)[2], None)
        if not self._delay():
            self._fill()
        if not self._drive() and wait and not self._ended:
            seconds = min(POLL_SECONDS, self._resting[0][0] - now) if self._resting else POLL_SECONDS
            if seconds > 0:
                (self._wait if self._busy else time.sleep)(seconds)
        ended, self._ended = self._ended, []
        return ended

    def _launch(self, curl: pycurl.Curl) -> None:
        self._multi.add_handle(curl)

    def _drive(self) -> bool:
        """Do what can be done at once, and tell whether a request ended."""
        multi = self._multi
        multi.perform()
        _, succeeded, failed = multi.info_read()
        for curl in succeeded:
            multi.remove_handle(curl)
            self._finish(curl, 0, "")
        for curl, code, detail in failed:
            multi.remove_handle(curl)
            self._finish(curl, code, detail)
        return bool(succeeded or failed)

    def _wait(self, seconds: float) -> None:
        if (due := self._multi.timeout()) != 0:
            self._multi.select(min(seconds, due / 1000) if due > 0 else seconds)

    def _fill(self) -> None:
        while len(self._busy) < self._limit:
            if self._ready:
                self._issue(*self._ready.popleft())
            elif self._fresh and len(self._resting) < 2 * self._most:
                self._advance(self._fresh.popleft(), None)
            else:
                break

    def _advance(self, conversation: Conversation[T], reply: Any, error: Exception | None = None) -> None:
        try:
            step = conversation.throw(error) if error else conversation.send(reply)
        except StopIteration as end:
            self._ended.append(end.value)
            return
        if isinstance(step, Request):
            self._ready.append((conversation, step))
        else:
            heapq.heappush(self._resting, (time.monotonic() + step, next(self._order), conversation))

    def _issue(self, conversation: Conversation[T], request: Request) -> None:
        line = self._idle.pop() if self._idle else _Line()
        curl = line.curl
        if line.options is not request.options:
            curl.reset()
            for option, value in request.options.items():
                curl.setopt(option, value)
            curl.setopt(pycurl.WRITEFUNCTION, line.write)
            line.options, line.headers = request.options, ()
        if line.headers != request.headers:
            curl.setopt(pycurl.HTTPHEADER, request.headers)
            line.headers = request.headers
        curl.setopt(pycurl.URL, request.url)
        if request.extra:
            for option, value in request.extra.items():
                curl.setopt(option, value)
        if request.body is not None:
            curl.setopt(pycurl.POSTFIELDS, request.body)
            self.moved += len(request.body)
        elif request.upload:
            line.upload = _Upload(request.upload, self)
            curl.setopt(pycurl.UPLOAD, 1)
            curl.setopt(pycurl.UPLOAD_BUFFERSIZE, min(request.upload.size + 1, _UPLOAD_BUFFER))
            curl.setopt(pycurl.INFILESIZE_LARGE, request.upload.size)
            curl.setopt(pycurl.READFUNCTION, line.upload.read)
            curl.setopt(pycurl.SEEKFUNCTION, line.upload.seek)
        line.conversation, line.sink, line.start = conversation, request.sink, b""
        line.describes = request.describes
        self._busy[curl] = line
        self._launch(curl)

    def _finish(self, curl: pycurl.Curl, error: int, detail: str) -> None:
        line = self._busy.pop(curl)
        reply = Reply(curl.getinfo(pycurl.RESPONSE_CODE), error, detail, line.start)
        if reply.status != 201 and reply.status != 204:
            reply.content_type = (curl.getinfo_raw(pycurl.CONTENT_TYPE) or b"").decode("latin-1")
            reply.location = (curl.getinfo_raw(pycurl.REDIRECT_URL) or b"").decode("latin-1")
            reply.retry_after = curl.getinfo(pycurl.RETRY_AFTER)
            reply.schemes = curl.getinfo(pycurl.HTTPAUTH_AVAIL)
        if line.describes:
            facts = curl.getinfo(pycurl.CONTENT_LENGTH_DOWNLOAD_T), curl.getinfo(pycurl.INFO_FILETIME)
            reply.size, reply.modified = (None if fact < 0 else int(fact) for fact in facts)
        if self._limit < self._most:
            self._calm += 1
            if self._calm >= GROW_AFTER:
                self._limit, self._calm = self._limit + 1, 0
        unreadable = line.upload.error if line.upload else None
        line.upload = None
        # Those with a live connection are taken first.
        self._idle.insert(len(self._idle) if error in _STAY_CONNECTED else 0, line)
        self._advance(line.conversation, reply, unreadable)
