"""The dashboard, the page of a job, and pauses."""

from typing import Annotated, Any

import msgspec
from twisted.web.server import Request

from loops_agent.config.places import links
from loops_agent.restore.job import can_restore
from loops_agent.state.history import History, Result
from loops_agent.state.overview import JobOverview
from loops_agent.state.problems import MAX_COUNT
from loops_agent.text import counted
from loops_agent.web.live import Live
from loops_agent.web.requests import Limit, converted
from loops_agent.web.runs import find_job
from loops_agent.web.ui import Ui, argument

CHART_RUNS = 16
LISTED_RUNS = 50


class Pause(msgspec.Struct, forbid_unknown_fields=True):
    """Without `seconds`, it lasts until it is resumed."""

    seconds: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None


def _pending(job: JobOverview) -> str:
    if job.pending < MAX_COUNT:
        return counted(job.pending, "item") if job.pending else "Nothing"
    left = job.last.pending if job.last else 0  # beyond that, counting would take too long
    return f"About {left:,} items" if left >= MAX_COUNT else f"{MAX_COUNT:,} items or more"


def register(ui: Ui, live: Live) -> None:
    agent = ui.agent
    ui.link("Jobs", "/", "jobs", order=10)

    @ui.api("GET", "/api/jobs/")
    async def jobs() -> list[JobOverview]:
        """How each job stands."""
        await agent.reload()
        return await agent.overview()

    @ui.api("GET", "/api/jobs/<name>/runs")
    async def runs(name: str, limit: Limit = LISTED_RUNS) -> list[Result]:
        """The job's runs, the newest first."""
        await find_job(agent, name)
        return await agent.query(lambda db: History(db).recent(name, limit))

    @ui.api("POST", "/api/pause")
    async def pause_all(body: Pause) -> None:
        """Pause everything. Runs under way stop, and go on afterwards."""
        await agent.scheduler.pause(None, body.seconds)

    @ui.api("POST", "/api/resume")
    async def resume_all() -> None:
        """End the pause of everything. Pauses of single jobs stay."""
        await agent.scheduler.resume()

    @ui.api("POST", "/api/jobs/<name>/pause")
    async def pause(name: str, body: Pause) -> None:
        """Pause the job."""
        await find_job(agent, name)
        await agent.scheduler.pause(name, body.seconds)

    @ui.api("POST", "/api/jobs/<name>/resume")
    async def resume(name: str) -> None:
        """End the job's own pause."""
        await find_job(agent, name)
        await agent.scheduler.resume(name)

    @ui.api("POST", "/api/jobs/<name>/cancel", status=202)
    async def cancel(name: str) -> None:
        """Stop the job's runs, also one that is postponed."""
        await find_job(agent, name)
        agent.scheduler.cancel_job(name)

    @ui.page("/<any(pause, resume):verb>", "POST")
    @ui.page("/jobs/<name>/<any(pause, resume, cancel):verb>", "POST")
    async def steer(request: Request, verb: str, name: str = "") -> bytes:
        if verb == "pause":
            length = converted("seconds", {"seconds": argument(request, "seconds") or None}, Pause)
            await (pause(name, length) if name else pause_all(length))
        else:
            await (cancel(name) if verb == "cancel" else resume(name) if name else resume_all())
        return ui.back(request, "/")

    async def cards(only: str | None = None) -> list[dict[str, Any]]:
        await agent.reload()
        chosen = [job for job in await agent.overview(MAX_COUNT) if only in (None, job.name)]
        recent = await agent.query(lambda db: [History(db).recent(job.name, CHART_RUNS, False) for job in chosen])
        active = {run.name: run.report() for run in reversed(agent.scheduler.active())}
        return [
            {
                "job": job,
                "pending": _pending(job),
                "settings": (settings := agent.config.jobs.get(job.name)),
                "restorable": can_restore(agent.config, job.name),
                "links": links(job.name, settings),
                "recent": [run for run in reversed(history) if run.ended],
                "run": (run := active.get(job.name)),
                "progress": run and live.progress.get(run.id),
            }
            for job, history in zip(chosen, recent, strict=True)
        ]

    @ui.page("/")
    async def dashboard(request: Request) -> bytes:
        return ui.render(request, "jobs/dashboard.html", cards=await cards(), paused=agent.scheduler.paused_until())

    @ui.page("/jobs/<name>/")
    async def job_page(request: Request, name: str) -> bytes:
        history = await runs(name)
        return ui.render(request, "jobs/job.html", name=name, cards=await cards(name), runs=history)
