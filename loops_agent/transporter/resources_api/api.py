"""The requests of the API, in both dialects. The coroutines run on the network's thread."""

import base64
import json
from collections.abc import Coroutine
from contextlib import closing, suppress
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from loops_agent.errors import AgentError, ItemError, TargetUnavailable
from loops_agent.net import bridge
from loops_agent.net.client import MAX_BYTES, Client, RequestFailed, Response, basic, escaped
from loops_agent.net.errors import HostDown, HostResting
from loops_agent.net.settings import origin
from loops_agent.run.context import Context
from loops_agent.text import conceal, counted, safe
from loops_agent.transporter.resources_api.settings import DialectName, ResourcesApiTarget

T = TypeVar("T")
FIRST_SECONDS = 12  # for the list of ids to begin, unless the time-out was raised
MAX_REASON = 300
_JSON_API = "application/vnd.api+json"


class Unreachable(TargetUnavailable):
    pass


class LoginRefused(TargetUnavailable):
    pass


class OtherDialect(TargetUnavailable):
    def __init__(self, dialect: DialectName) -> None:
        super().__init__(f"The server speaks the other dialect. Set dialect to “{dialect}”.")
        self.dialect = dialect


class _Entry(msgspec.Struct):
    id: str | int
    attributes: dict[str, Any] = {}


class _One(msgspec.Struct):
    data: _Entry


class _Many(msgspec.Struct):
    data: list[_Entry]


def api_key(settings: ResourcesApiTarget, run: Context) -> str | None:
    return None if settings.username else run.secret(settings, "api_key")


def _credentials(settings: ResourcesApiTarget, run: Context) -> dict[str, str]:
    if settings.username:
        if (password := run.secret(settings)) is None:
            raise AgentError(f"No password is stored for {settings.username}. Type it, or set password_env.")
        headers = basic(settings.username, password)
    elif (key := api_key(settings, run)) is None:
        return {}
    elif not key:
        raise AgentError("The API key is empty.")
    else:
        headers = {"Authorization": "api-key key=" + base64.b64encode(key.encode()).decode()}
    settings.check_encrypted(settings.url)
    conceal(headers["Authorization"].partition(" ")[2].removeprefix("key="))
    return headers


def _decoded(response: Response, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(response.body, type=shape)
    except (ValueError, RecursionError):
        raise ItemError(f"The reply ({response.status}) is not one of a Resources API. Is it a login page?") from None


def _reason(response: Response) -> str:
    """The server's own words: from a JSON:API error, or from the old dialect's error page."""
    text = response.body.decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        text = " ".join(error.get("detail") or error["title"] for error in json.loads(text)["errors"])
    if text.lstrip().startswith("<"):
        from lxml import etree

        page = etree.HTML(text.encode(), etree.HTMLParser(encoding="utf-8"))
        found: Any = [] if page is None else page.xpath("//pre//text()") or page.xpath("//body//text()")
        text = " ".join(found)
    text = safe(" ".join(text.split()))  # before it is cut, which could leave half of a secret
    return f"{response.status} {text[:MAX_REASON]}{'…' if text[MAX_REASON:] else ''}".strip()


class Api:
    """Calls raise `ItemError` for one resource and `TargetUnavailable` for all."""

    def __init__(self, settings: ResourcesApiTarget, run: Context) -> None:
        self.takes_ids = settings.dialect == "resources"  # else the server picks them
        self.credentials = _credentials(settings, run)
        self._settings, self._run = settings, run
        self._base = f"{settings.url.rstrip('/')}/{settings.dialect}"
        self._client = Client(settings, run.home, bridge.reactor(), settings.connections)
        self._outage: TargetUnavailable | None = None

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        return bridge.wait(work, self._run.check_cancelled)

    def close(self) -> None:
        bridge.wait(self._client.close())

    async def ids(self) -> list[str]:
        """All that the account holds."""
        patience = max(FIRST_SECONDS, self._settings.timeout // 5)
        try:
            response = await self._ask("GET", f"{self._base}/ids", patience=patience, limit=8 * MAX_BYTES)
            if response.status == 404:
                other: DialectName = "ressources" if self.takes_ids else "resources"
                if (await self._ask("GET", f"{self._settings.url.rstrip('/')}/{other}/ids")).status == 200:
                    raise OtherDialect(other)
                raise ItemError("There is no Resources API at this address, which usually ends with /v1.")
            self._expect(response, "The API does not list its resources")
            if self.takes_ids:
                return [str(entry.id) for entry in _decoded(response, _Many).data]
            return list(map(str, _decoded(response, list[str | int])))
        except ItemError as error:
            raise Unreachable(str(error)) from None

    async def get(self, id: str) -> dict[str, Any] | None:
        response = await self._ask("GET", self._url(id), limit=4 * MAX_BYTES)
        if response.status == 404:
            return None
        self._expect(response, f"The API does not show the resource {id}")
        return _decoded(response, _One).data.attributes if self.takes_ids else _decoded(response, dict[str, Any])

    async def post(self, resource: dict[str, Any], id: str) -> str:
        """Returns the id that it got. Where the server picks that, a request is never repeated after a fault."""
        body = {"data": {"type": "resource", "id": id, "attributes": resource}} if self.takes_ids else resource
        response = await self._ask(
            "POST",
            self._base,
            body=json.dumps(body).encode(),
            headers={"Content-Type": _JSON_API if self.takes_ids else "application/json"},
            retry=self.takes_ids,
            limit=4 * MAX_BYTES,
        )
        if self.takes_ids and response.status in (403, 409) and await self.get(id) is not None:
            return id  # an attempt whose answer was lost
        self._expect(response, "The API refused it")
        return str((_decoded(response, _One).data if self.takes_ids else _decoded(response, _Entry)).id)

    async def delete(self, id: str) -> None:
        response = await self._ask("DELETE", self._url(id), retry=True)
        if response.status != 404:
            self._expect(response, f"The API does not remove the version {id}")
            if response.body.lstrip().startswith(b"<") and await self.get(id) is not None:
                raise ItemError(f"The API still has the version {id}.")

    async def delete_all(self) -> None:
        self._expect(await self._ask("DELETE", self._base, retry=True), "The API does not empty the account")

    def _url(self, id: str) -> str:
        if not id.strip("."):  # it would name the whole collection
            raise ItemError(f"“{id}” is not an id.")
        return f"{self._base}/{quote(id, safe='+@')}"

    def _expect(self, response: Response, complaint: str) -> None:
        if response.status >= 300:
            raise ItemError(f"{complaint}: {_reason(response)}")

    def _admit(self, host: str) -> None:
        if self._outage:
            raise self._outage

    async def _ask(self, method: str, url: str, **options: Any) -> Response:
        try:
            response = await self._client.request(
                method, url, credentials=self.credentials, admit=self._admit, **options
            )
        except HostResting as error:
            message = f"The API has asked to be left alone for {error.seconds:,.0f} seconds."
            self._outage = self._outage or TargetUnavailable(message, error.seconds)
            raise self._outage from None
        except RequestFailed as error:
            raise self._fault(str(error)) from None
        if response.status == 401:
            what = "the user name or password" if self._settings.username else "the API key"
            self._outage = LoginRefused(
                f"The API refused {what}." if self.credentials else "The API needs a user name or an API key."
            )
        elif response.status in (429, 502, 503, 504):
            raise self._fault(f"The API is not available: {_reason(response)}")
        elif 300 <= response.status < 400 or response.url != escaped(url):
            place = response.headers.get("location", response.url).partition("?")[0]
            self._outage = TargetUnavailable(f"The API redirects to {place}. If it has moved, change its address.")
        else:
            return response
        raise self._outage

    def _fault(self, message: str) -> AgentError:
        try:
            self._client.limiter.check(origin(escaped(self._base)))
        except HostDown:
            self._outage = self._outage or Unreachable(message)
        return self._outage or ItemError(message)


def test(settings: ResourcesApiTarget, run: Context) -> str:
    """Only reads."""
    with closing(Api(settings, run)) as api:
        held = counted(len(api.wait(api.ids())), "resource")
    if not api.credentials:
        return f"The API answers without a login. Its anonymous account, which others may share, holds {held}."
    return (
        f"Signed in {f'as {settings.username}' if settings.username else 'with the API key'}. The account holds {held}."
    )
