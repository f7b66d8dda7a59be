"""Restoring a job, and the versions of an item."""

import os
import posixpath
from typing import Annotated
from urllib.parse import quote

import msgspec
from twisted.protocols.basic import FileSender
from twisted.web.server import Request

from loops_agent.errors import AgentError, ConfigError
from loops_agent.restore import item as stored
from loops_agent.restore.item import ItemVersion
from loops_agent.restore.job import NAME, RestoreJob, restorable
from loops_agent.run.run import Options, Run
from loops_agent.state import search
from loops_agent.text import printable, safe
from loops_agent.web.drafts import answer
from loops_agent.web.runs import Started, find_job
from loops_agent.web.search import find_key
from loops_agent.web.ui import Ui, argument


class RestoreRequest(msgspec.Struct, forbid_unknown_fields=True):
    to: Annotated[str, msgspec.Meta(description="A folder on the agent's computer. Nothing in it is overwritten.")]
    at: Annotated[str, msgspec.Meta(description="A time in ISO 8601. By default, now.")] = ""
    paths: Annotated[list[str], msgspec.Meta(description="Files and folders. By default, all.")] = []
    dry_run: Annotated[bool, msgspec.Meta(description="List what would be restored, and write nothing.")] = False
    machine: Annotated[str, msgspec.Meta(description="Under which they were delivered. By default, this one.")] = ""


def register(ui: Ui) -> None:
    agent = ui.agent

    @ui.api("POST", "/api/jobs/<name>/restore", status=202)
    async def restore(name: str, body: RestoreRequest) -> Started:
        """Start a run that copies the job's documents from its target to a folder."""
        await find_job(agent, name)
        folder = os.path.expanduser(body.to)
        job = RestoreJob(job=name, to=folder, at=body.at, paths=body.paths, machine=body.machine, timeout="none")
        job.check_against(agent.config)
        return Started(agent.scheduler.submit(NAME, Options(body.dry_run), force=True, own=job).result.id)

    @ui.page("/jobs/<name>/restore", "GET", "POST")
    async def restore_page(request: Request, name: str) -> bytes:
        await find_job(agent, name)
        restorable(agent.config, name)
        to, at, paths, machine = (argument(request, key).strip() for key in ("to", "at", "paths", "machine"))
        lines = [line.strip() for line in paths.splitlines() if line.strip()]
        wanted, problems = RestoreRequest(to, at, lines, bool(argument(request, "dry_run")), machine), {}
        if request.method == b"POST":
            try:
                return ui.redirect(request, f"/runs/{(await restore(name, wanted)).id}")
            except ConfigError as error:
                problems = error.problems
        status = 400 if problems else 200
        return ui.render(request, "jobs/restore.html", status, name=name, wanted=wanted, problems=problems)

    async def located(item: str) -> tuple[Run, str, str]:
        job, folder, name = find_key(item)
        path = await agent.query(lambda db: search.path_at_target(db, job, folder, name))
        return Run(agent.home, agent.config, job), job, path

    @ui.api("GET", "/api/items/<item>/versions")
    async def versions(item: str) -> list[ItemVersion]:
        """What the target holds of an item right now, the newest first."""
        run, job, path = await located(item)
        return await answer(agent, agent.transporter.ask(run, lambda run: stored.versions(run, job, path)))

    @ui.api("GET", "/api/items/<item>/versions/<version>")
    async def download(request: Request, item: str, version: str) -> bytes:
        """The content of one version, unpacked and checked."""
        run, job, path = await located(item)
        with await agent.transporter.ask(run, lambda run: stored.fetch(run, job, path, version)) as file:
            name = quote(printable(posixpath.basename(path)), safe="")
            request.setHeader(b"Content-Type", b"application/octet-stream")
            request.setHeader(b"Content-Disposition", f"attachment; filename*=UTF-8''{name}".encode())
            request.setHeader(b"Content-Length", b"%d" % file.tell())
            file.seek(0)
            await FileSender().beginFileTransfer(file, request)
        return b""

    @ui.page("/search/<item>/versions/<version>")
    async def download_page(request: Request, item: str, version: str) -> bytes:
        return await download(request, item, version)

    @ui.page("/search/<item>/versions")
    async def versions_page(request: Request, item: str) -> bytes:
        found, problem = [], ""
        try:
            found = await versions(item)
        except AgentError as error:
            problem = safe(str(error))
        job, folder, name = find_key(item)
        return ui.render(
            request,
            "versions.html",
            versions=found,
            problem=problem,
            item=item,
            job=job,
            folder=printable(folder),
            name=printable(name),
        )
