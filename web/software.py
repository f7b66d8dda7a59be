"""The Software page, and its API."""

from typing import Any

import msgspec
from twisted.web.server import Request

from loops_agent.config import store
from loops_agent.config.convert import convert
from loops_agent.errors import AgentError, ConfigError
from loops_agent.loader.overview import Software, overview
from loops_agent.loader.service import BY_HAND, SHOWN_EVENTS, LoaderService
from loops_agent.loader.settings import Command, SoftwareJob, SoftwareSettings
from loops_agent.run.run import Options
from loops_agent.state.history import Event, History, Result
from loops_agent.text import counted, safe
from loops_agent.web.ui import Ui, argument


class Order(msgspec.Struct, forbid_unknown_fields=True):
    command: Command
    packages: list[str] = []
    dry_run: bool = False
    confirm_delete: bool = False  # also if a job uses what would go


def register(ui: Ui) -> None:
    agent = ui.agent
    loader: LoaderService = agent.getServiceNamed("loader")
    ui.link("Software", "/software", icon="package", order=70)

    @ui.api("GET", "/api/software")
    async def installed() -> Software:
        """The agent's version and the plug-ins."""
        found = await agent.in_thread(overview, agent.home, agent.live.tables, loader.available)
        found.checked, found.restarting = loader.checked, loader.restart.imminent
        return found

    @ui.api("POST", "/api/software/check")
    async def check() -> dict[str, str]:
        """Ask the sources for updates. The reply gives the newer version by package."""
        await agent.reload()
        return await loader.updates()

    @ui.api("POST", "/api/software/run", status=202)
    async def start(body: Order) -> dict[str, int]:
        """Install, update, remove or roll back without a job. The reply gives the number of the run."""
        await agent.reload()
        job = convert(SoftwareJob, {"command": body.command, "packages": body.packages})
        run = loader.new_run(job, Options(body.dry_run, confirm_delete=body.confirm_delete))
        loader.perform(run)
        return {"id": run.result.id}

    async def latest() -> tuple[Result | None, list[Event], Any]:
        """The last software run, its output, and its job if that is still known."""
        if output := loader.output:
            return output.run.result, list(output.events), output.run.job
        names = [BY_HAND, *(name for name, job in agent.config.jobs.items() if isinstance(job, SoftwareJob))]

        def read(history: History) -> tuple[Result | None, list[Event], None]:
            last = max((run for name in names for run in history.recent(name, 1)), key=lambda r: r.id, default=None)
            return last, history.events(last.id, SHOWN_EVENTS) if last else [], None

        return await agent.query(lambda db: read(History(db)))

    async def show(request: Request, problems: dict[str, str] | None = None) -> bytes:
        busy = loader.busy  # first: if it is not, all that follows is final
        result, events, job = await latest()
        return ui.render(
            request,
            "software/page.html",
            400 if problems else None,
            software=await installed(),
            sources=agent.config.section(SoftwareSettings).sources,
            result=result,
            events=[event for event in events if event.level != "debug"],
            job=job,
            busy=busy,
            problems={key: safe(why) for key, why in (problems or {}).items()},
            typed={name: argument(request, name) for name in ("command", "packages", "source")},
        )

    @ui.page("/software")
    async def page(request: Request) -> bytes:
        return await show(request)

    @ui.page("/software/run", "POST")
    async def order(request: Request) -> bytes:
        command: Any = argument(request, "command")
        packages = [line for line in argument(request, "packages").splitlines() if line.strip()]
        try:
            await start(Order(command, packages, *(bool(argument(request, name)) for name in ("dry_run", "confirm"))))
        except ConfigError as error:
            return await show(request, {"packages": " ".join(error.problems.values())})
        return ui.redirect(request, "/software")

    @ui.page("/software/cancel", "POST")
    async def cancel(request: Request) -> bytes:
        loader.cancel()
        return ui.redirect(request, "/software")

    @ui.page("/software/check", "POST")
    async def look(request: Request) -> bytes:
        try:
            found = await check()
        except AgentError as error:
            return await show(request, {"check": str(error)})
        message = f"{counted(len(found), 'update')} found." if found else "Everything is up to date."
        return ui.redirect(request, "/software", message)

    @ui.page("/software/sources", "POST")
    async def edit_sources(request: Request) -> bytes:
        source, gone = argument(request, "source").strip(), argument(request, "remove")

        def change(document: store.Table) -> None:
            kept = [each for each in agent.config.section(SoftwareSettings).sources if each not in (source, gone)]
            document.setdefault("software", {})
            document["software"]["sources"] = kept if gone else [*kept, source]

        try:
            await agent.reload()
            await agent.edit(change, agent.live.revision)
        except ConfigError as error:
            return await show(request, {"source": " ".join(error.problems.values())})
        return ui.redirect(request, "/software", "The source is removed." if gone else "The source is added.")
