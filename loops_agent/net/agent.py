"""An `IAgent` that sends through libcurl, so that treq has the trust, proxies and time-outs of bulk transfer."""

import re
from typing import Any
from urllib.parse import urlsplit

import pycurl
from twisted.internet.defer import Deferred, succeed
from twisted.python.failure import Failure
from twisted.web.client import ResponseDone
from twisted.web.http_headers import Headers
from twisted.web.iweb import UNKNOWN_LENGTH, IAgent, IBodyProducer, IResponse
from zope.interface import classImplements

from loops_agent.net import addresses, curl
from loops_agent.net.errors import NotPublic, RequestFailed
from loops_agent.net.multi import Multi, Outcome

_STATUS = re.compile(rb"HTTP/(\d)(?:\.(\d))?\s+(\d{3}) ?(.*)", re.IGNORECASE)


class BytesProducer:
    """An `IBodyProducer` that writes all at once. Twisted's own takes a turn of the reactor for each piece."""

    def __init__(self, body: bytes) -> None:
        self._body, self.length = body, len(body)

    def startProducing(self, consumer: Any) -> Deferred[None]:
        consumer.write(self._body)
        return succeed(None)

    def pauseProducing(self) -> None:
        """There is never anything left to pause, resume or stop."""

    resumeProducing = stopProducing = pauseProducing


class _Collector(list[bytes]):
    """An `IConsumer` of a request's body."""

    write = list.append


class CurlAgent:
    """With *public_only* it talks to no private address. With *once*, libcurl may not repeat a request by itself."""

    def __init__(self, multi: Multi, options: curl.Options, public_only: bool = False, once: bool = False) -> None:
        self._multi, self._options, self._public_only, self._once = multi, options, public_only, once
        self.latest: CurlResponse | None = None

    def request(
        self, method: bytes, uri: bytes, headers: Headers | None = None, bodyProducer: Any = None
    ) -> Deferred["CurlResponse"]:
        """Fire with the response when its body begins. Fail with `RequestFailed`."""
        return Deferred.fromCoroutine(self._request(method, uri, headers or Headers(), bodyProducer))

    async def _request(self, method: bytes, uri: bytes, headers: Headers, producer: Any) -> "CurlResponse":
        fields = (pair for pair in headers.getAllRawHeaders() if pair[0].lower() != b"accept-encoding")
        options = self._options | {
            pycurl.URL: uri,
            pycurl.CUSTOMREQUEST: method,
            pycurl.NOBODY: method == b"HEAD",
            pycurl.HTTPHEADER: [*(b"%s: %s" % (name, each) for name, values in fields for each in values), b"Expect:"],
        }
        if producer is not None:
            await producer.startProducing(body := _Collector())
            options[pycurl.POSTFIELDS] = b"".join(body)
        elif method in (b"POST", b"PUT"):  # so that the length is sent
            options[pycurl.POSTFIELDS] = b""
        self.latest = CurlResponse(uri, self._public_only, self._once)
        return await self.latest.fetch(self._multi, options)


class CurlResponse:
    """An `IResponse`, and the transport of the protocol that gets its body.

    libcurl has inflated that body, so that a limit on its size counts what comes out.
    """

    request = previousResponse = None
    length = UNKNOWN_LENGTH

    def __init__(self, uri: bytes, public_only: bool, once: bool) -> None:
        parts = urlsplit(uri)
        self._port = parts.port or (443 if parts.scheme == b"https" else 80)
        self._public_only, self._once, self._sent = public_only, once, False
        self._started: Deferred[CurlResponse] = Deferred(lambda _: self.stopProducing())
        self._protocol: Any = None
        self._waiting: list[bytes] = []  # for the protocol
        self._end: Exception | None = None
        self._problem: RequestFailed | None = None
        self._stopped = False
        self.version, self.code, self.phrase, self.headers = (b"HTTP", 1, 1), 0, b"", Headers()
        self.peer = ""  # the address of the server, unless a proxy stood between

    def fetch(self, multi: Multi, options: curl.Options) -> Deferred["CurlResponse"]:
        self._multi, self._handle = multi, pycurl.Curl()
        callbacks = {
            pycurl.PREREQFUNCTION: self._connected,
            pycurl.HEADERFUNCTION: self._header,
            pycurl.WRITEFUNCTION: self._write,
        }
        for option, value in (options | callbacks).items():
            self._handle.setopt(option, value)
        self._transfer = multi.perform(self._handle)
        self._transfer.addCallbacks(self._ended, lambda _: self._ended((pycurl.E_ABORTED_BY_CALLBACK, "")))
        return self._started

    def deliverBody(self, protocol: Any) -> None:
        self._protocol = protocol
        protocol.makeConnection(self)
        self._deliver()

    def setPreviousResponse(self, response: Any) -> None:
        self.previousResponse = response

    def pauseProducing(self) -> None:
        self._handle.pause(pycurl.PAUSE_RECV)

    def resumeProducing(self) -> None:
        self._handle.pause(pycurl.PAUSE_CONT)

    def stopProducing(self) -> None:
        if not self._stopped and self._end is None:
            self._stopped = True
            self._multi.soon(self._transfer.cancel)

    loseConnection = stopProducing

    def _connected(self, address: str, _: str, port: int, *__: Any) -> int:
        """The name may lead elsewhere now than when it was checked."""
        self.peer = address if port == self._port else ""
        if self._public_only and self.peer and not addresses.is_public(address):
            self._problem = NotPublic()
        elif self._once and self._sent:  # libcurl repeats a request by itself if a reused connection closes
            self._problem = RequestFailed("The server closed the connection without an answer.", lasting=False)
        self._sent = True
        return pycurl.PREREQFUNC_ABORT if self._problem else pycurl.PREREQFUNC_OK

    def _header(self, line: bytes) -> None:
        name, colon, value = line.partition(b":")
        if status := _STATUS.match(line):
            self.version, self.code = (b"HTTP", int(status[1]), int(status[2] or 0)), int(status[3])
            self.phrase, self.headers = status[4].strip(), Headers()
        elif colon and name.replace(b"-", b"").isalnum() and name.lower() not in (b"content-encoding", b"set-cookie"):
            self.headers.addRawHeader(name, value.strip())

    def _write(self, data: bytes) -> int | None:
        self._waiting.append(data)
        if self._protocol:
            self._deliver()
        elif len(self._waiting) == 1:
            self._multi.soon(self._start)
        return 0 if self._stopped else None

    def _start(self) -> None:
        if not self._started.called:
            self._started.callback(self)

    def _ended(self, outcome: Outcome) -> None:
        code, detail = outcome
        self._handle.close()
        failure = RequestFailed(curl.explain(code, detail), curl.is_lasting(code), code) if code else None
        self._end = self._problem or failure or ResponseDone()
        if code and not self._waiting and not self._started.called:
            self._started.errback(self._end)
        elif self._protocol:
            self._deliver()
        else:
            self._start()

    def _deliver(self) -> None:
        waiting, self._waiting = self._waiting, []
        for data in waiting:
            if not self._stopped:
                self._protocol.dataReceived(data)
        if self._end:
            self._protocol.connectionLost(Failure(self._end))


classImplements(BytesProducer, IBodyProducer)
classImplements(CurlAgent, IAgent)
classImplements(CurlResponse, IResponse)
