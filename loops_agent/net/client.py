"""Request and reply over HTTP, on treq, with redirects, retries, per-host limits and a limit on size."""

import base64
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast
from urllib.parse import SplitResult, quote, urljoin, urlsplit, urlunsplit

import pycurl
import treq
from msgspec import Struct
from treq.client import HTTPClient
from twisted.internet.defer import DeferredLock, DeferredSemaphore
from twisted.internet.task import deferLater
from twisted.python.url import URL
from twisted.web.http_headers import Headers

from loops_agent.home import Home
from loops_agent.net import addresses, curl
from loops_agent.net import retry as policy
from loops_agent.net.agent import BytesProducer, CurlAgent
from loops_agent.net.errors import HostResting, NotPublic, RequestFailed
from loops_agent.net.limiter import HostLimiter, Limits
from loops_agent.net.multi import Multi
from loops_agent.net.settings import Connection, check_url, origin

__all__ = ["Client", "RequestFailed", "Response", "basic", "escaped"]

MAX_BYTES = 32 * 2**20
MAX_REDIRECTS = 5
MAX_SECONDS = 3600  # for one reply, however steadily it trickles
_ERROR_BYTES = 2**16  # kept of a reply that is no success
_HOST = re.compile(r"[a-z0-9_.-]+|[0-9a-f]*:[0-9a-f:.]+")
_REDIRECTS = (301, 302, 303, 307, 308)
_RATE_LIMIT = re.compile(rb"rate limit", re.IGNORECASE)
_UNAVAILABLE = (429, 502, 503, 504)
Sink = Callable[[bytes], object]


class Response(Struct):
    status: int
    headers: dict[str, str]  # names in lower case; repeated values joined by commas
    body: bytes  # empty if a sink took it
    url: str  # after redirects
    retry_after: float
    peer: str


def basic(username: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()}


def escaped(url: str) -> str:
    """*url* as it is asked for. Raises `RequestFailed` unless it is a web address without a password."""
    try:
        check_url(url.strip())
        parts = urlsplit(url.strip())
        path, query = (quote(part, safe="/%:@!$&'()*+,;=?") for part in (parts.path, parts.query))
        return urlunsplit((parts.scheme, _authority(parts), path or "/", query, ""))
    except ValueError as error:
        raise RequestFailed(str(error)) from None


def _authority(parts: SplitResult) -> str:
    host = parts.hostname or ""
    with suppress(ValueError):
        host = host if host.isascii() else URL(host=host).to_uri().host
    if not _HOST.fullmatch(host):
        raise ValueError("The address has no valid host name.")
    port = "" if parts.port in (None, 443 if parts.scheme == "https" else 80) else f":{parts.port}"
    return f"[{host}]{port}" if ":" in host else host + port


class _AsWritten(URL):
    """Keeps treq from encoding an address again, at which it refuses IPv6 and hosts such as `my_host` or `r1--a`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def to_uri(self) -> URL:
        return self

    def to_text(self, with_password: bool = False) -> str:
        return self._text


class _Enough(Exception):
    """The rest of an error's body is not wanted."""


class _Body:
    """Takes the body of one response, up to *limit* bytes."""

    def __init__(self, limit: int, sink: Sink | None) -> None:
        self._limit, self._sink = limit, sink
        self.parts: list[bytes] = []
        self.length = 0
        self.is_spent = False  # the sink has had a part, so the request cannot be repeated

    def take(self, data: bytes) -> None:
        self.length += len(data)
        if self.length > self._limit:
            raise RequestFailed(f"The reply is larger than the limit of {self._limit:,} bytes.")
        self.is_spent = self._sink is not None
        (self._sink or self.parts.append)(data)

    def take_error(self, data: bytes) -> None:
        self.length += len(data)
        self.parts.append(data)
        if self.length > _ERROR_BYTES:
            raise _Enough


class Client:
    """Make it anywhere; use and close it on the thread of *reactor*. It keeps no cookies.

    *http* takes the place of the treq client that sends through libcurl, as a `StubTreq` does in a test.
    """

    def __init__(
        self,
        settings: Connection,
        home: Home,
        reactor: Any,
        per_host: int = 8,
        limiter: HostLimiter | None = None,
        http: Any = None,
    ) -> None:
        self._settings, self._home, self._reactor, self._http = settings, home, reactor, http
        self._per_host, self.limiter = per_host, limiter or HostLimiter()
        self._multi = Multi(reactor)
        self._queues: dict[str, tuple[DeferredSemaphore, DeferredLock]] = {}
        self._addresses: dict[str, list[str]] = {}

    async def close(self) -> None:
        self._multi.close()

    async def is_public(self, response: Response) -> bool:
        """Whether it came from the internet, so that what it names must be asked for with *public_only*."""
        known = await self._resolve(response.url)
        return not known or any(map(addresses.is_public, filter(None, [*known, response.peer])))

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] = {},
        credentials: Mapping[str, str] = {},
        body: bytes | None = None,
        limit: int = MAX_BYTES,
        sink: Sink | None = None,
        inflate: bool = True,
        public_only: bool = False,
        retry: bool | None = None,
        patience: int | None = None,
        limits: Limits | None = None,
        admit: Callable[[str], object] = lambda host: None,
    ) -> Response:
        """Send the request, following redirects, and return the final response. Error statuses do not raise.

        Raises `RequestFailed`, or what *sink* raises. *credentials* are headers for the origin of *url* alone. *sink*
        takes the body of a success piece by piece. Only GET and HEAD follow redirects, and never from a public host to
        a private one. They are also tried again after a transient failure; *retry* says otherwise. A 429 or 503 pauses
        the whole host, for any method.

        *patience* shortens the time-out, and makes it final. *limits* replace those of the host. *admit* is given the
        origin whenever the request's turn has come, and may raise to drop it.
        """
        url, reads = escaped(url), method in ("GET", "HEAD")
        home, attempt, redirects = origin(url), 0, 0
        once, retry = retry is False and not reads, reads if retry is None else retry
        while True:
            if public_only and not addresses.may_be_public(urlsplit(url).hostname or "", await self._resolve(url)):
                raise NotPublic
            options = curl.options(self._settings, self._home, url) | {pycurl.TIMEOUT: MAX_SECONDS}
            if inflate:
                options[pycurl.ACCEPT_ENCODING] = ""
            if patience:
                options[pycurl.LOW_SPEED_TIME] = min(patience, self._settings.timeout)
            agent, received = CurlAgent(self._multi, options, public_only, once), _Body(limit, sink)
            own, pause = limits or Limits(origin(url), 0, self._per_host), policy.pause(policy.REQUEST_PAUSES, attempt)
            sent = {**headers, **(credentials if origin(url) == home else {})}
            try:
                send = partial(self._send, agent, method, url, sent, body, received)
                response = await self._limited(own, pause or 0, partial(admit, origin(url)), send)
            except RequestFailed as error:
                final = error.lasting or (patience and error.code == pycurl.E_OPERATION_TIMEDOUT)
                if final or not retry or pause is None or received.is_spent:
                    if not error.lasting:
                        self.limiter.record(own.name, str(error))
                    raise
            else:
                if reads and response.status in _REDIRECTS and "location" in response.headers:
                    if (redirects := redirects + 1) > MAX_REDIRECTS:
                        raise RequestFailed(f"It redirects more than {MAX_REDIRECTS} times.")
                    public_only = public_only or await self.is_public(response)
                    url = escaped(_joined(url, response.headers["location"]))
                    continue
                status = response.status
                if pause is None or not (status in policy.THROTTLED or (retry and status in policy.TRANSIENT)):
                    self.limiter.record(own.name, f"The server answered {status}." if status in _UNAVAILABLE else None)
                    return response
            attempt += 1
            await deferLater(self._reactor, pause)

    async def _limited(
        self, limits: Limits, pause: float, admit: Callable[[], object], send: Callable[[], Awaitable[Response]]
    ) -> Response:
        """Call *send* when the host's limits allow it, and pass on to the limiter what the response says of them."""
        if limits.name not in self._queues:
            self._queues[limits.name] = DeferredSemaphore(limits.parallel), DeferredLock()
        (slots, line), ticket, rest = self._queues[limits.name], object(), 0.0
        await slots.acquire()
        try:
            self.limiter.check(limits.name)
            async with line:
                while seconds := await self.limiter.enter(limits, ticket):
                    if seconds > limits.patience + limits.gap:
                        raise HostResting(seconds)
                    await deferLater(self._reactor, seconds)
            try:
                admit()
                response = await send()
                status = response.status
                # Only an API with stated limits says so with a 403, or before it refuses.
                if status in policy.THROTTLED or limits.rest:
                    rest = policy.requested_rest(status, response.retry_after, response.headers)
                if status in policy.THROTTLED or (limits.rest and status == 403 and _RATE_LIMIT.search(response.body)):
                    rest = rest or (limits.rest if status != 503 else 0) or pause
            finally:
                await self.limiter.leave(limits, ticket, rest)
        finally:
            # Not at once: a long queue of requests that each fail without waiting would overflow the stack.
            if slots.waiting:
                self._reactor.callLater(0, slots.release)
            else:
                slots.release()
        if rest and (status == 403 or (status in policy.THROTTLED and rest > limits.patience)):
            raise HostResting(rest)
        return response

    async def _send(
        self, agent: CurlAgent, method: str, url: str, headers: dict[str, str], body: bytes | None, received: _Body
    ) -> Response:
        http: Any = self._http or HTTPClient(cast(Any, agent), data_to_body_producer=cast(Any, BytesProducer))
        try:
            response = await http.request(
                method,
                _AsWritten(url),
                headers=Headers({name: [value] for name, value in headers.items()}),
                data=body,
                allow_redirects=False,
                unbuffered=True,
                reactor=self._reactor,
            )
            with suppress(_Enough):
                await treq.collect(response, received.take if response.code < 300 else received.take_error)
        finally:
            if agent.latest:  # a cancelled `collect` leaves the transfer running
                agent.latest.stopProducing()
        fields = {
            name.decode().lower(): b", ".join(values).decode(errors="replace")
            for name, values in response.headers.getAllRawHeaders()
        }
        wait, peer = _seconds_until(fields.get("retry-after", "")), agent.latest.peer if agent.latest else ""
        return Response(response.code, fields, b"".join(received.parts), url, wait, peer)

    async def _resolve(self, url: str) -> list[str]:
        host = urlsplit(url).hostname or ""
        if host not in self._addresses:
            self._addresses[host] = await addresses.resolve(self._reactor, host)
        return self._addresses[host]


def _seconds_until(retry_after: str) -> float:
    if not retry_after or retry_after.isdecimal():
        return int(retry_after[:12] or 0)
    return max(0, (curl.http_date(retry_after) or 0) - time.time())


def _joined(url: str, location: str) -> str:
    try:
        return urljoin(url, location)
    except ValueError:
        raise RequestFailed("It redirects to an address that is not valid.") from None
