"""The Watches pages."""

from typing import Any
from urllib.parse import urlencode

import msgspec
from twisted.web.server import Request

from loops_agent.errors import ConfigError
from loops_agent.text import counted
from loops_agent.watches import lists, shapes
from loops_agent.watches.model import Report
from loops_agent.watches.settings import WatchSettings
from loops_agent.watches.shapes import Invalid, WatchChange
from loops_agent.watches.store import RUN
from loops_agent.web import watches_api
from loops_agent.web.requests import argument, offset_of
from loops_agent.web.ui import Ui

PAGE = 50
FILES_PAGE = 200
DEPTHS = {"1": "Versions", "2": "Versions and metadata", "3": "Versions, metadata and a scan"}


def _address(purl: str) -> str:
    return f"/watches/package?{urlencode({'purl': purl})}"


def _typed(request: Request) -> dict[str, str]:
    return {name: argument(request, name) for name in ("depth", "watch_interval")}


def register(ui: Ui) -> None:
    controller = watches_api.WatchController(ui.agent)
    watches_api.register(ui, controller)
    ui.link("Watches", "/watches", icon="eye")

    def render(request: Request, page: str, problems: dict[str, str] | None = None, **values: Any) -> bytes:
        shared = {"depths": DEPTHS, "address": _address, "offset": offset_of(request), "problems": problems or {}}
        return ui.render(request, f"watches/{page}.html", 400 if problems else None, **shared, **values)

    @ui.page("/watches")
    async def index(request: Request) -> bytes:
        text, failing, offset = argument(request, "q").strip(), bool(argument(request, "failing")), offset_of(request)
        rows, total, failed = await controller.read(
            lambda watches: (
                list(watches.each(PAGE + 1, offset, text, failing)),
                watches.count(),
                watches.count("", True),
            )
        )
        return render(
            request,
            "list",
            watches=rows,
            page_size=PAGE,
            total=total,
            failed=failed,
            last=next((result for result in reversed(ui.agent.scheduler.lately) if result.job == RUN), None),
            running=next((run.id for run in ui.agent.scheduler.active() if run.name == RUN), None),
            target=ui.agent.config.section(WatchSettings).target,
        )

    @ui.page("/watches/new", "GET", "POST", limit=lists.MAX_BYTES)
    async def new(request: Request) -> bytes:
        if request.method != b"POST":
            return render(request, "new", typed={"depth": "3", "watch_interval": "7", "list": ""}, result=None)
        typed, file = _typed(request) | {"list": argument(request, "list")}, getattr(request, "files", {}).get("file")
        contents = [typed["list"].encode(), await ui.agent.in_thread(file.read) if file else b""]
        try:
            result = await controller.add_all(contents, shapes.values(typed, WatchChange))
        except Invalid as error:
            return render(request, "new", error.problems, typed=typed, result=None)
        except ConfigError as error:
            return render(request, "new", {"file" if file else "list": str(error)}, typed=typed, result=None)
        if not result.added + result.already_watched:
            return render(request, "new", {"list": "There is no package to watch."}, typed=typed, result=result)
        if result.errors or result.skipped:
            return render(request, "new", typed=typed, result=result)
        already = f" {result.already_watched:,} already watched." if result.already_watched else ""
        return ui.redirect(request, "/watches", f"Now watching {counted(result.added, 'more package')}.{already}")

    @ui.page("/watches/package", "GET", "POST")
    async def package(request: Request) -> bytes:
        watch, problems = await controller.find(argument(request, "purl")), {}
        typed = {"depth": str(watch.depth), "watch_interval": str(watch.days)}
        if request.method == b"POST":
            try:
                await controller.change(watch.purl, shapes.values(typed := _typed(request), WatchChange))
                return ui.redirect(request, _address(watch.purl), "Saved.")
            except Invalid as error:
                problems = error.problems
        versions = await controller.read(lambda watches: watches.versions(watch))
        return render(request, "package", problems, watch=watch, typed=typed, versions=versions, page_size=PAGE)

    @ui.page("/watches/version")
    async def version(request: Request) -> bytes:
        document = await controller.report(argument(request, "purl"), argument(request, "version"))
        return render(request, "version", report=msgspec.json.decode(document, type=Report), page_size=FILES_PAGE)

    @ui.page("/watches/<any(check,pause,resume,remove):action>", "POST")
    async def act(request: Request, action: str) -> bytes:
        purl = argument(request, "purl")
        if action == "check":
            await controller.check([purl] if purl else None)
        elif action == "remove":
            await controller.remove(purl)
        else:
            await controller.change(purl, {"is_active": action == "resume"})
        stay = argument(request, "stay") and action != "remove"
        message = {"check": "Checking.", "pause": "Paused.", "resume": "Resumed.", "remove": "Removed."}[action]
        return ui.redirect(request, _address(purl) if stay else "/watches", message)
