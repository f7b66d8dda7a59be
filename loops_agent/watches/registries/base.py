"""What all adapters share. They take a reply's form for granted; `tasks` explains what they raise if it differs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec

from loops_agent.net.client import Response, basic
from loops_agent.net.errors import HostResting
from loops_agent.net.limiter import Limits
from loops_agent.net.settings import origin
from loops_agent.watches.addresses import address
from loops_agent.watches.model import Cache, Dependency, Metadata, Problem, Release
from loops_agent.watches.purls import Package
from loops_agent.watches.session import Session

MAX_REPLY = 128 * 2**20
PATIENCE = 30  # seconds; for a longer rest the task is put off
MAX_PAGES = 1000
MAX_TEXT = 2000
MISSING = (404, 410, 451)


class Unchanged(Exception):
    """The registry says that the list is the same as last time."""


class Missing(Problem):
    pass


def text(value: object) -> str | None:
    """A list of texts is joined. Anything else that is no text counts as absent."""
    if isinstance(value, list):
        value = ", ".join(part for part in value if isinstance(part, str))
    return value.strip()[:MAX_TEXT] or None if isinstance(value, str) else None


def moment(value: object) -> str | None:
    """An ISO date and time, in UTC."""
    try:
        parsed = datetime.fromisoformat(str(value))
        return (parsed.astimezone(UTC) if parsed.tzinfo else parsed).isoformat(timespec="seconds")[:19] + "Z"
    except (ValueError, OverflowError):
        return None


def mark(how: str, reason: object = None) -> str:
    """The text for `Release.withdrawn`."""
    return f"{how}: {why[:200]}" if (why := text(reason)) else how


def links(named: Mapping[str, object]) -> dict[str, str]:
    return {name: url for name, value in named.items() if (url := text(value))}


def table(value: object) -> dict[str, Any]:
    """For a part of a reply that may be absent or, in old packages, of another form."""
    return value if isinstance(value, dict) else {}


def dependencies(entry: Mapping[str, Any], scopes: Mapping[str, str]) -> list[Dependency]:
    """From tables of requirements by name. *scopes* has the scope for each table's key in *entry*."""
    return [
        Dependency(name, text(wanted) or "", scope)
        for key, scope in scopes.items()
        for name, wanted in table(entry.get(key)).items()
    ]


def segment(value: str) -> str:
    """A registry's own text, as one part of a path."""
    if not value.strip("."):
        raise Problem(f"“{value}” cannot be part of an address.", lasting=True)
    return quote(value, safe="+!")


class Registry(ABC):
    """Asks about one package."""

    parallel: ClassVar[int] = 32
    rate: ClassVar[float] = 0
    rest: ClassVar[float] = 2
    scheme: ClassVar[str] = "Bearer "  # before a token
    inner: ClassVar[str | None] = None  # the member of the archive that is the archive of the package's files

    def __init__(self, session: Session, package: Package, cache: Cache | None = None) -> None:
        self.session, self.package, self._before = session, package, cache
        self.cache = Cache()
        self._reply: Response | None = None  # the first, which is the registry's own

    @abstractmethod
    async def releases(self) -> list[Release]:
        """In any order. Raises `Unchanged`."""

    @abstractmethod
    async def metadata(self, version: str) -> Metadata: ...

    def service(self) -> str:
        """The key of `watch.registries`."""
        return self.package.type

    def address(self, name: str) -> str:
        return address(name, self.session.directions.registries, self.session.directions.public)

    @cached_property
    def base(self) -> str:
        return self.address(self.service())

    def credentials(self, url: str) -> dict[str, str]:
        if not (login := self.session.login(url)):
            return {}
        return basic(*login) if login[0] else {"Authorization": self.scheme + login[1]}

    def limits(self, url: str) -> Limits:
        if (host := origin(url)) != origin(self.base):
            return Limits(host, rest=Registry.rest, patience=PATIENCE)
        rate = self.session.directions.rates.get(self.service(), self.usual_rate())
        return Limits(f"{self.service()} {host}", rate, self.parallel, self.rest, PATIENCE)

    def usual_rate(self) -> float:
        return self.rate

    async def get(self, url: str, headers: Mapping[str, str] = {}, **more: Any) -> Response:
        """A success, or 304 if *headers* allow that. *more* is for `Client.request`."""
        client = self.session.client
        named = {self.base, *self.session.directions.registries.values()}
        # An address in a package's metadata is a stranger's word, and must not lead into the user's network.
        foreign = origin(url) not in map(origin, named)
        guarded = foreign and (self._reply is None or await client.is_public(self._reply))
        options: Any = {"limit": MAX_REPLY, "credentials": self.credentials(url), "public_only": guarded}
        try:
            reply = await client.request("GET", url, headers=headers, **options | {"limits": self.limits(url)} | more)
        except HostResting as error:
            message = f"The registry's rate limit is used up for the next {error.seconds / 60 + 0.5:.0f} min."
            raise Problem(message, wait=error.seconds) from None
        self._reply = self._reply or reply
        if reply.status == 200 or (reply.status == 304 and {"If-None-Match", "If-Modified-Since"} & set(headers)):
            return reply
        answer = f"{origin(reply.url)} answers {reply.status}"
        if reply.status in MISSING:
            raise Missing(f"It was not found ({answer}).")
        if reply.status in (401, 403):
            raise Problem(f"Access is refused ({answer}). Check the token in watch.logins.")
        raise Problem(f"The registry has a fault ({answer}).")

    async def optional(self, url: str, **more: Any) -> bytes | None:
        """For what not every registry of this type offers."""
        try:
            return (await self.get(url, **more)).body
        except Missing:
            return None

    async def json(self, url: str, headers: Mapping[str, str] = {}) -> Any:
        return msgspec.json.decode((await self.get(url, headers)).body)

    async def shared_json(self, url: str) -> Any:
        """A document that describes the registry itself."""

        async def ask() -> Response:
            try:
                return await self.get(url)
            except Missing:
                raise Problem(f"There is no {self.package.type} registry at {self.base}.") from None

        reply = await self.session.once(url, ask)
        self._reply = self._reply or reply
        return msgspec.json.decode(reply.body)

    async def listing(self, url: str, headers: Mapping[str, str] = {}, **more: Any) -> Response:
        """The document with the versions, if it has changed. Clear `cache` if it does not hold all of them."""
        before = self._before if self._before and self._before.url == url else Cache()
        condition = {"If-None-Match": before.etag} if before.etag else {"If-Modified-Since": before.modified}
        reply = await self.get(url, {name: value for name, value in {**headers, **condition}.items() if value}, **more)
        if reply.status == 304:
            raise Unchanged
        modified = reply.headers.get("last-modified", "")
        if modified == reply.headers.get("date"):  # it may change again within the same second
            modified = ""
        self.cache = Cache(url, reply.headers.get("etag", ""), modified)
        return reply


def gone() -> Problem:
    return Problem("The registry does not list this version.")


def too_many_pages() -> Problem:
    return Problem(f"The list has more than {MAX_PAGES:,} pages.", lasting=True)
