"""What every page and API route is given."""

import inspect
import re
import sqlite3
import time
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import jinja2
import msgspec
from klein import Klein
from markupsafe import Markup
from twisted.internet.defer import CancelledError
from twisted.python.failure import Failure
from twisted.web.server import Request
from werkzeug.exceptions import HTTPException, NotFound

from loops_agent import __version__, signin
from loops_agent.agent import Agent
from loops_agent.config.store import EditConflict, revision
from loops_agent.errors import AgentError, ConfigError, NoSuchTable
from loops_agent.state.database import explain
from loops_agent.state.history import Result
from loops_agent.text import safe
from loops_agent.web import wording
from loops_agent.web.operations import Operation, Refusal
from loops_agent.web.requests import MAX_BODY, PAGE, argument, arguments, body, upload

__all__ = ["Ui", "argument", "arguments", "body", "upload"]

F = TypeVar("F", bound=Callable[..., Any])
Panel = Callable[[Request, Result], Awaitable[str | None]]


class Link(NamedTuple):
    label: str
    path: str
    icon: str
    shown: Callable[[], object]
    order: int


class Ui:
    """Routes may raise `ConfigError` (400), another `AgentError` (409), or one of werkzeug's HTTP errors."""

    def __init__(self, agent: Agent, app: Klein) -> None:
        self.agent, self.app = agent, app
        self.links: list[Link] = []
        self.operations: list[Operation] = []
        self.panels: list[Panel] = []
        self.cookie = f"loops-{signin.signature(agent.token, 'cookie')[:8]}"  # two agents may share a host name
        self.templates = jinja2.Environment(
            loader=jinja2.PackageLoader("loops_agent.web"),
            autoescape=True,
            auto_reload=False,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.filters.update(wording.FILTERS)
        self.templates.globals.update(
            version=__version__, page_size=PAGE, describe=wording.describe, icon_of=wording.icon_of
        )
        self.changes = 0  # requests that may have changed something
        self._limits: dict[str, int] = {}  # by endpoint
        self._messages: dict[str, str] = {}  # by session, until the next page

    def link(
        self, label: str, path: str, icon: str = "link", shown: Callable[[], object] = lambda: True, order: int = 50
    ) -> None:
        """Add an entry to the side bar."""
        self.links = sorted([*self.links, Link(label, path, icon, shown, order)], key=lambda link: link.order)

    def page(self, path: str, *methods: str, limit: int = MAX_BODY) -> Callable[[F], F]:
        """Route *path*, by default for GET, to a function of the request. *limit* is that of the request's body."""

        def register(function: F) -> F:
            endpoint = f"{methods} {path}"
            self._limits[endpoint] = limit
            self.app.route(path, methods=list(methods or ["GET"]), endpoint=endpoint)(function)
            return function

        return register

    def api(
        self, method: str, path: str, status: int = 200, limit: int = MAX_BODY, media: str = "application/octet-stream"
    ) -> Callable[[F], F]:
        """Offer a typed function as a route of the API, and describe it in OpenAPI.

        Its parameters are filled from the path, `body` from the JSON, `request` with the request, and the rest from
        the query. What it returns is sent as JSON, or if it is bytes, as *media*.
        """

        def register(function: F) -> F:
            operation = Operation(method, path, function, status, media)
            self.operations.append(operation)

            @self.page(path, method, limit=limit)
            async def route(request: Request, **in_path: Any) -> bytes:
                request.setResponseCode(operation.status)
                request.setHeader(b"Content-Type", media.encode())
                value = function(**operation.bind(request, in_path))
                value = await value if inspect.isawaitable(value) else value
                if isinstance(value, bytes) or request.code == 204:
                    return value if isinstance(value, bytes) else b""
                return self.json(request, value, request.code)

            return function

        return register

    def run_panel(self, panel: Panel) -> Panel:
        """Have the page of a run show the `fragment` that *panel* returns for it."""
        self.panels.append(panel)
        return panel

    def body_limit(self, method: str, path: str) -> int:
        try:
            return self._limits.get(self.app.url_map.bind("").match(path, method)[0], MAX_BODY)
        except HTTPException:
            return MAX_BODY

    def session(self, request: Request) -> str:
        return bytes(request.getCookie(self.cookie.encode()) or b"").decode("latin-1")

    def csrf(self, request: Request) -> str:
        return signin.signature(self.agent.token, "csrf" + self.session(request))

    def stamp(self) -> str:
        """Changes whenever a page may have become out of date, and each minute for the times that it shows."""
        agent = self.agent
        runs = [(run.result.id, run.report().status) for run in agent.scheduler.active()]
        last = [result.id for result in islice(reversed(agent.scheduler.lately), 1)]
        return revision(repr((runs, last, self.changes, agent.live.revision, [*agent.notices], time.time() // 60)))

    def fragment(self, request: Request, template: str, /, **values: Any) -> Markup:
        query = {
            name.decode(errors="replace"): argument(request, name.decode(errors="replace"))
            for name in request.args or ()
        }
        common = {"csrf": self.csrf(request), "here": request.path.decode("latin-1"), "query": query}
        return Markup(self.templates.get_template(template).render(common | values))

    def render(self, request: Request, template: str, /, status: int | None = None, **values: Any) -> bytes:
        """A whole page, from a template that extends `base.html`."""
        if status:
            request.setResponseCode(status)
        request.setHeader(b"Content-Type", b"text/html; charset=utf-8")
        frame = {
            "navigation": [link for link in self.links if link.shown()],
            "notices": list(self.agent.notices),
            "stamp": getattr(request, "stamp", ""),
            "machine": self.agent.config.machine,
            "flash": "" if request.getHeader(b"x-live") else self._messages.pop(self.session(request), ""),
        }
        return self.fragment(request, template, **frame | values).encode(errors="backslashreplace")

    def json(self, request: Request, value: Any, status: int = 200) -> bytes:
        request.setResponseCode(status)
        request.setHeader(b"Content-Type", b"application/json")
        return msgspec.json.encode(value)

    def redirect(self, request: Request, path: str, message: str = "") -> bytes:
        """The next page shows *message*."""
        if message:
            self._messages[self.session(request)] = safe(message)
        request.setResponseCode(303)
        request.setHeader(b"Location", path.encode())
        return b""

    def back(self, request: Request, otherwise: str, message: str = "") -> bytes:
        """Redirect to the page that the form names in its field `back`."""
        path = argument(request, "back")
        return self.redirect(request, path if re.fullmatch(r"/(\w[\w/%?&=+.~-]*)?", path) else otherwise, message)

    def explain(self, request: Request, failure: Failure) -> bytes:
        """The answer to what a route has raised."""
        error, problems = failure.value, {}
        error = NotFound(str(error)) if isinstance(error, NoSuchTable) else error
        if isinstance(error, HTTPException):
            if target := getattr(error, "new_url", None):
                request.setResponseCode(308)
                request.setHeader(b"Location", b"/" + target.split("/", 3)[3].encode())
                return b""
            status, message = error.code or 500, error.description or ""
        elif isinstance(error, CancelledError):  # the browser has gone
            return b""
        elif isinstance(error, sqlite3.OperationalError):
            status, message = 503, explain(error)
        elif not isinstance(error, AgentError):
            self.agent.logger.log.failure("A request failed", failure)
            status, message = 500, "The agent met a fault of its own. The log has the details."
        else:
            status = 400 if isinstance(error, ConfigError) else 412 if isinstance(error, EditConflict) else 409
            message = " ".join(str(error).splitlines())
            problems = {safe(key): safe(why) for key, why in getattr(error, "problems", {}).items()}
        if request.path.startswith(b"/api/"):
            return self.json(request, Refusal(safe(message), problems), status)
        return self.render(request, "error.html", status, message=safe(message), missing=status == 404)
