"""`/api/watch/`, in PurlDB's form."""

import math
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec
from twisted.python.failure import Failure
from twisted.web.server import Request

from loops_agent.agent import Agent
from loops_agent.errors import ConfigError
from loops_agent.state.history import Result
from loops_agent.watches import lists, purls, shapes
from loops_agent.watches.service import WatchService
from loops_agent.watches.shapes import Invalid, NewWatch, WatchChange, WatchDetails, WatchPage
from loops_agent.watches.store import RUN, Version, Watch, Watches
from loops_agent.web.requests import argument, body, has_form, header
from loops_agent.web.settings import WebSettings
from loops_agent.web.ui import Ui

T = TypeVar("T")
PAGE_SIZE = 20


class Absent(Exception):
    def __init__(self, detail: str = "Not found.") -> None:
        self.detail = detail


class WatchCheck(msgspec.Struct):
    """Without `package_urls`, all active watches are checked."""

    package_urls: list[str] | None = None


class WatchImport(msgspec.Struct):
    added: int
    already_watched: int
    skipped: list[str]
    errors: list[str]


class WatchController:
    """What the API and the pages both do."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @property
    def service(self) -> WatchService:
        service: WatchService = self._agent.getServiceNamed("watches")
        return service

    async def read(self, work: Callable[[Watches], T]) -> T:
        return await self._agent.query(lambda db: work(Watches(db)))

    async def write(self, work: Callable[[Watches], T]) -> T:
        def and_wake(watches: Watches) -> T:
            done = work(watches)
            self._agent.reactor.callFromThread(self.service.wake)  # also if the client has hung up by now
            return done

        return await self.read(and_wake)

    async def find(self, purl: str) -> Watch:
        return await self.read(lambda watches: _find(watches, purl))

    async def change(self, purl: str, values: dict[str, Any]) -> Watch:
        parameters = map(values.get, ("depth", "watch_interval", "is_active"))
        if not (watch := await self.write(lambda watches: watches.change(_find(watches, purl).package, *parameters))):
            raise Absent
        return watch

    async def remove(self, purl: str) -> None:
        await self.write(lambda watches: watches.remove([_find(watches, purl)]))

    async def check(self, named: list[str] | None) -> int:
        await self.read(lambda watches: watches.ask(None if named is None else [_find(watches, x) for x in named]))
        return self.service.check()

    async def add_all(self, contents: list[bytes], values: dict[str, Any]) -> WatchImport:
        wanted, found = WatchChange(**values), [await self._agent.in_thread(lists.read, each) for each in contents]
        packages = {key: package for each in found for key, package in each.packages.items()}.values()
        added = await self.write(
            lambda watches: watches.add(packages, wanted.depth, wanted.watch_interval, wanted.is_active)
        )
        skipped, errors = [x for each in found for x in each.skipped], [x for each in found for x in each.errors]
        return WatchImport(added, len(packages) - added, skipped, errors)

    async def report(self, purl: str, version: str) -> bytes:
        if not (document := await self.read(lambda watches: watches.document(_find(watches, purl), version))):
            raise Absent
        return document


def _find(watches: Watches, purl: str) -> Watch:
    try:
        watch = watches.get(purls.parse(purl))
    except ValueError:
        raise Absent from None
    if not watch:
        raise Absent
    return watch


def given(request: Request) -> Any:
    """The fields of a form, or else the JSON."""
    assert request.content
    content = request.content.read().decode(errors="replace")
    request.content.seek(0)
    if header(request, "content-type").startswith("application/x-www-form-urlencoded"):
        if not content.lstrip().startswith("{"):  # curl calls anything a form
            return dict(parse_qsl(content, keep_blank_values=True))
    elif has_form(request):
        names = [name.decode(errors="replace") for name in request.args or ()]
        return {name: argument(request, name) for name in names}
    try:
        return body(request, object)
    except ConfigError as error:
        raise Invalid({"non_field_errors": str(error)}) from None


def register(ui: Ui, controller: WatchController) -> None:
    def origin(request: Request) -> str:
        proxied = ui.agent.config.section(WebSettings).reverse_proxy and header(request, "x-forwarded-proto") == "https"
        return f"{'https' if request.isSecure() or proxied else 'http'}://{header(request, 'host')}"

    def takes(model: type) -> None:
        """Describe the body of the latest route, which reads it itself to answer as PurlDB does."""
        ui.operations[-1].types["body"] = model

    @ui.app.handle_errors(Invalid)
    def invalid(request: Request, failure: Failure) -> bytes:
        error: Any = failure.value
        return ui.json(request, {name: [message] for name, message in error.problems.items()}, 400)

    @ui.app.handle_errors(Absent)
    def absent(request: Request, failure: Failure) -> bytes:
        error: Any = failure.value
        if request.path.startswith(b"/api/"):
            return ui.json(request, {"detail": error.detail}, 404)
        return ui.render(request, "error.html", 404, message="There is no such watch or version.", missing=True)

    @ui.api("GET", "/api/watch/")
    async def index(request: Request, page: str = "1", page_size: str = "") -> WatchPage:
        """List the watches, the newest first."""
        size = min(PAGE_SIZE, int(page_size[:9]) if page_size.isdecimal() else 0) or PAGE_SIZE
        count = await controller.read(Watches.count)
        last = max(1, math.ceil(count / size))
        number = last if page == "last" else int(page[:12]) if page.isdecimal() else 0
        if not 1 <= number <= last:
            raise Absent("Invalid page.")
        found = await controller.read(lambda watches: list(watches.each(size, (number - 1) * size)))

        def link(to: int) -> str | None:
            query = "&".join([f"page={to}"] * (to > 1) + [f"page_size={size}"] * bool(page_size))
            return f"{origin(request)}/api/watch/?{query}".rstrip("?") if 1 <= to <= last else None

        return WatchPage(count, link(number + 1), link(number - 1), [shapes.shown(w, origin(request)) for w in found])

    @ui.api("POST", "/api/watch/", status=201)
    async def create(request: Request) -> NewWatch:
        """Watch a package. It is checked at once."""
        values = shapes.values(given(request), NewWatch)
        package = values["package_url"]
        new = NewWatch(**values | {"package_url": package.purl})
        if not await controller.write(
            lambda watches: watches.add([package], new.depth, new.watch_interval, new.is_active)
        ):
            raise Invalid({"package_url": "package watch with this package url already exists."})
        return new

    takes(NewWatch)

    @ui.api("POST", "/api/watch/import", limit=lists.MAX_BYTES)
    async def add_all(request: Request, depth: str = "3", watch_interval: str = "7") -> WatchImport:
        """Watch all packages of the body: package URLs, a requirements file, or CycloneDX or SPDX JSON."""
        assert request.content
        values = shapes.values({"depth": depth, "watch_interval": watch_interval}, WatchChange)
        return await controller.add_all([request.content.read()], values)

    @ui.api("POST", "/api/watch/check", status=202)
    async def check(body: WatchCheck) -> dict[str, int]:
        """Check now. Gives the number of the run."""
        return {"id": await controller.check(body.package_urls)}

    @ui.api("GET", "/api/watch/check/<int:number>")
    async def checked(number: int) -> Result:
        """The state of such a run."""
        if not (result := await ui.agent.result(number)) or result.job != RUN:
            raise Absent
        return result

    @ui.api("GET", "/api/watch/versions")
    async def versions(package_url: str) -> list[Version]:
        """All versions of a watched package, the highest first."""
        return await controller.read(lambda watches: watches.versions(_find(watches, package_url)))

    @ui.api("GET", "/api/watch/report", media="application/json")
    async def report(package_url: str, version: str) -> bytes:
        """The JSON document of one version."""
        return await controller.report(package_url, version)

    @ui.api("GET", "/api/watch/pkg:<path:name>/")
    async def show(request: Request, name: str) -> WatchDetails:
        """One watch."""
        return shapes.shown(await controller.find(f"pkg:{name}"), origin(request))

    @ui.api("PATCH", "/api/watch/pkg:<path:name>/")
    async def change(request: Request, name: str) -> WatchChange:
        """Change, pause or resume a watch."""
        await controller.find(f"pkg:{name}")
        watch = await controller.change(f"pkg:{name}", shapes.values(given(request), WatchChange))
        return WatchChange(depth=watch.depth, watch_interval=watch.days, is_active=watch.active)

    takes(WatchChange)

    @ui.api("DELETE", "/api/watch/pkg:<path:name>/")
    async def remove(name: str) -> None:
        """Remove a watch and its versions. What was delivered stays."""
        await controller.remove(f"pkg:{name}")
