"""What needs the user, with Retry and Ignore."""

import sqlite3
from typing import Any, get_args

import msgspec
from twisted.web.server import Request
from werkzeug.exceptions import NotFound

from loops_agent.agent import Agent
from loops_agent.crawler.job import CrawlJob
from loops_agent.run.run import Options
from loops_agent.state import problems
from loops_agent.state.database import migrate
from loops_agent.state.excerpts import other_failures
from loops_agent.state.guard import current_hold
from loops_agent.state.history import Event, History, Result
from loops_agent.state.problems import Trouble
from loops_agent.state.search import Entry
from loops_agent.text import counted
from loops_agent.transporter.job import TransferJob
from loops_agent.web.requests import PAGE, Limit, Offset, offset_of
from loops_agent.web.search import find_key
from loops_agent.web.ui import Ui, argument

FIRST = 10  # of each list, on the page for all jobs


class Attention(msgspec.Struct):
    """What is wrong with one job. Counts end at 10,000, but for `held`.

    `run` is the last one, if it did not go well. `hold` names the held deletions, for a confirmation of just these.
    """

    job: str
    failed: int
    ignored: int
    held: int
    run: Result | None
    disabled: str = ""
    hold: int = 0
    conflicts: int = 0  # of the failed ones, those that someone else has changed at the target

    def needs_attention(self) -> bool:
        return bool(self.failed or self.held or self.run or self.disabled)


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    """`item` is the id of one; without it, all of the job are meant."""

    item: str | None = None


class Retried(msgspec.Struct):
    id: int


class Ignored(msgspec.Struct):
    ignored: int


async def attention(agent: Agent) -> list[Attention]:
    config, jobs = agent.config, agent.scheduler.jobs

    def of_job(db: sqlite3.Connection, name: str) -> Attention:
        failed, ignored, held = (problems.count(db, name, trouble) for trouble in get_args(Trouble))
        hold, held = current_hold(db, name) if held else (0, 0)
        ended = (run for run in History(db).recent(name, 5, False) if run.status in ("ok", "partial", "failed"))
        run = next(ended, None)
        if name in config.jobs and not isinstance(jobs[name], CrawlJob | TransferJob):  # it has no ledger
            held, hold = (run.held, run.hold) if run else (0, 0)
            return Attention(name, 0, 0, held, run if run and run.status != "ok" else None, hold=hold)
        is_itemised = run and run.status == "partial" and name in config.jobs and not other_failures(db, run, FIRST)
        if run and (run.status == "ok" or is_itemised):
            run = None  # its failed items speak for themselves, for as long as they are not ignored
        return Attention(
            name, failed, ignored, held, run, config.disabled.get(name, ""), hold, problems.conflicts(db, name)
        )

    def of_all(db: sqlite3.Connection) -> list[Attention]:
        migrate(db, problems.PROBLEMS)
        return [of_job(db, name) for name in (*jobs, *config.disabled)]

    return [job for job in await agent.query(of_all) if job.needs_attention() or job.ignored]


def register(ui: Ui) -> None:
    agent = ui.agent
    ui.link("Problems", "/problems", "alert", order=60)

    async def on_job(name: str, work: Any, *arguments: Any) -> Any:
        def with_index(db: sqlite3.Connection) -> Any:
            migrate(db, problems.PROBLEMS)
            return work(db, name, *arguments)

        if name not in agent.scheduler.jobs and name not in agent.config.disabled:
            raise NotFound(f"There is no job “{name}”.")
        return await agent.query(with_index)

    @ui.api("GET", "/api/notices")
    async def notices() -> list[str]:
        """What is wrong with the agent as a whole."""
        await agent.reload()
        return list(agent.notices)

    @ui.api("GET", "/api/problems")
    async def everything() -> list[Attention]:
        """The jobs that have problems."""
        await agent.reload()
        return await attention(agent)

    @ui.api("GET", "/api/problems/<name>")
    async def listed(name: str, kind: Trouble = "failed", limit: Limit = 100, offset: Offset = 0) -> list[Entry]:
        """The job's failed items with their causes, its ignored ones, or the deletions that wait for confirmation."""
        return list(await on_job(name, problems.entries, kind, limit, offset))

    @ui.api("POST", "/api/problems/<name>/ignore")
    async def ignore(name: str, body: Choice) -> Ignored:
        """Stop trying failed items until they change."""
        return Ignored(await on_job(name, problems.set_ignored, True, find_key(body.item)[1:] if body.item else None))

    @ui.api("POST", "/api/problems/<name>/retry", status=202)
    async def retry(name: str, body: Choice) -> Retried:
        """Start a run that delivers what is pending. The item, if it is an ignored one, is queued again first."""
        await (on_job(name, problems.set_ignored, False, find_key(body.item)[1:]) if body.item else listed(name))
        job = agent.scheduler.jobs.get(name)
        return Retried(
            agent.scheduler.submit(name, Options(pending_only=bool(job and job.delivers_pending()))).result.id
        )

    @ui.api("POST", "/api/problems/<name>/replace", status=202)
    async def replace(name: str, body: Choice) -> Retried:
        """Start a run that replaces what someone else has changed at the target. To leave it, ignore it."""
        await on_job(name, problems.allow_replacing, find_key(body.item)[1:] if body.item else None)
        return await retry(name, Choice())

    @ui.page("/problems/<name>/<any(retry, replace, ignore):verb>", "POST")
    async def decide(request: Request, name: str, verb: str) -> bytes:
        choice = Choice(argument(request, "item") or None)
        if verb != "ignore":
            return ui.redirect(request, f"/runs/{(await (retry if verb == 'retry' else replace)(name, choice)).id}")
        number = (await ignore(name, choice)).ignored
        return ui.back(request, "/problems", f"Ignoring {counted(number, 'item')} until there is a change.")

    @ui.page("/problems")
    async def page(request: Request) -> bytes:
        name, kind = argument(request, "job"), argument(request, "kind")
        size, offset = (PAGE, offset_of(request)) if kind else (FIRST, 0)
        jobs = [job for job in await everything() if name in ("", job.job)]
        kinds = [each for each in get_args(Trouble) if kind in ("", each)]

        def details(db: sqlite3.Connection) -> list[tuple[Attention, dict[str, list[Entry]], list[Event]]]:
            return [
                (
                    job,
                    {
                        each: problems.entries(db, job.job, each, size + 1, offset)
                        for each in kinds
                        if getattr(job, each)
                    },
                    other_failures(db, job.run, FIRST) if job.run else [],
                )
                for job in jobs
            ]

        found = await agent.query(details)
        return ui.render(request, "problems.html", jobs=found, size=size, offset=offset, most=problems.MAX_COUNT)
