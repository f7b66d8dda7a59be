"""Starting, following and cancelling runs."""

from typing import Annotated, Any, get_args

import msgspec
from twisted.web.server import Request
from werkzeug.exceptions import NotFound

from loops_agent.agent import Agent
from loops_agent.run.run import Options
from loops_agent.state.excerpts import RunItem, run_events, run_items
from loops_agent.state.guard import current_hold
from loops_agent.state.history import Change, Event, Result
from loops_agent.web.live import Live
from loops_agent.web.requests import PAGE, Limit, Offset, converted, offset_of
from loops_agent.web.ui import Ui, argument


class RunRequest(msgspec.Struct, forbid_unknown_fields=True):
    dry_run: Annotated[bool, msgspec.Meta(description="Say what would happen, and change nothing.")] = False
    verify: Annotated[bool, msgspec.Meta(description="Hash everything again and check the target.")] = False
    confirm_delete: Annotated[bool, msgspec.Meta(description="Allow deletions that were held back.")] = False
    force: Annotated[bool, msgspec.Meta(description="Run in spite of a pause or an unmet condition.")] = False
    hold: Annotated[
        int | None, msgspec.Meta(description="The hold that was shown. By default, all that is held now.")
    ] = None
    audit: Annotated[bool, msgspec.Meta(description="Compare the target with what was delivered.")] = False


class Started(msgspec.Struct):
    id: int


async def find_job(agent: Agent, name: str) -> None:
    await agent.reload()  # a hand edit of a moment ago counts
    if name not in agent.scheduler.jobs and name not in agent.config.disabled:
        raise NotFound(f"There is no job “{name}”.")


async def start(agent: Agent, name: str, wanted: RunRequest) -> int:
    await find_job(agent, name)
    hold = None
    if wanted.confirm_delete:  # decided now: a run that is under way may hold more before this one starts
        hold = (await agent.query(lambda db: current_hold(db, name))).number
        hold = hold if wanted.hold is None else min(hold, wanted.hold)
    options = Options(wanted.dry_run, wanted.verify, wanted.confirm_delete, hold=hold, audit=wanted.audit)
    return agent.scheduler.submit(name, options, wanted.force).result.id


async def find_run(agent: Agent, number: int) -> Result:
    if not (result := await agent.result(number)):
        raise NotFound("There is no such run.")
    return result


def register(ui: Ui, live: Live) -> None:
    agent = ui.agent

    @ui.api("POST", "/api/jobs/<name>/run", status=202)
    async def start_run(name: str, body: RunRequest) -> Started:
        """Start a run of the job."""
        return Started(await start(agent, name, body))

    @ui.api("GET", "/api/runs/<int:number>")
    async def result(number: int) -> Result:
        """The counts and status of a run, which is queued or running until it ends."""
        return await find_run(agent, number)

    @ui.api("POST", "/api/runs/<int:number>/cancel", status=202)
    async def cancel(number: int) -> Result:
        """Stop a run soon. What it has delivered stays recorded."""
        for run in agent.scheduler.active():
            if run.result.id == number:
                agent.scheduler.cancel(run)
        return await result(number)

    @ui.api("GET", "/api/runs/<int:number>/events")
    async def events(number: int, problems: bool = False, limit: Limit = 1000, offset: Offset = 0) -> list[Event]:
        """The log of a run, or its warnings and errors alone."""
        await result(number)
        return await agent.query(lambda db: run_events(db, number, problems, limit, offset))

    @ui.api("GET", "/api/runs/<int:number>/items")
    async def items(number: int, change: Change | None = None, limit: Limit = 100, offset: Offset = 0) -> list[RunItem]:
        """What a run created, updated and deleted."""
        run = await result(number)
        return await agent.query(lambda db: run_items(db, run, change, limit, offset))

    @ui.page("/jobs/<name>/run", "POST")
    async def start_page(request: Request, name: str) -> bytes:
        wanted = RunRequest(*(bool(argument(request, key)) for key in ("dry_run", "verify", "confirm_delete", "force")))
        wanted.hold = converted("hold", hold, int) if (hold := argument(request, "hold")) else None
        wanted.audit = bool(argument(request, "audit"))
        number = await start(agent, name, wanted)
        return ui.back(request, f"/runs/{number}")

    @ui.page("/runs/<int:number>/cancel", "POST")
    async def cancel_page(request: Request, number: int) -> bytes:
        await cancel(number)
        return ui.back(request, f"/runs/{number}")

    @ui.page("/runs/<int:number>")
    async def run_page(request: Request, number: int) -> bytes:
        run, offset = await result(number), offset_of(request)
        show: Any = argument(request, "show") or ("problems" if run.failed else "items")
        rows: list[Any]
        if show in ("log", "problems"):
            rows = await events(number, show == "problems", PAGE + 1, offset)
        else:
            rows = await items(number, show if show in get_args(Change) else None, PAGE + 1, offset)
        return ui.render(
            request,
            "jobs/run.html",
            run=run,
            job=agent.config.jobs.get(run.job),
            progress=live.progress.get(number),
            panels=[await panel(request, run) for panel in ui.panels],
            show=show,
            rows=rows,
            offset=offset,
        )
