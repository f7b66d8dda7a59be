"""The API for the configuration, and the pages that need no form of a model."""

from typing import Any, Literal
from urllib.parse import quote

import msgspec
from twisted.web.server import Request

from loops_agent import editing, importing, registry
from loops_agent.config.drafts import Draft, saved_table, stored_secrets
from loops_agent.config.places import LOCAL, General, Part, Place, links
from loops_agent.config.store import MAX_BYTES, can_undo
from loops_agent.errors import AgentError
from loops_agent.state.standing import abilities
from loops_agent.text import safe
from loops_agent.web import drafts
from loops_agent.web.drafts import Selection
from loops_agent.web.forms import installed
from loops_agent.web.operations import openapi
from loops_agent.web.ui import Ui, argument, upload

Named = Literal["jobs", "targets"]
_ANY = "/api/config/<any(jobs, targets, settings):part>/<name>"
_NAMED = "/<any(jobs, targets):part>/<name>"
_GROUPS: tuple[registry.Group, ...] = ("jobs", "crawlers", "transporters", "gates", "sections")


class Saved(msgspec.Struct):
    """`stored_secrets` has the dotted keys of the secrets that are stored, never their values."""

    settings: dict[str, Any]
    revision: str
    stored_secrets: list[str]


class Name(msgspec.Struct, forbid_unknown_fields=True):
    name: str = ""


class Outcome(msgspec.Struct):
    message: str


def register(ui: Ui) -> None:
    _tables(ui)
    _whole(ui)


def _tables(ui: Ui) -> None:
    agent = ui.agent
    ui.link("Targets", "/targets", "target", order=20)

    @ui.api("GET", _ANY)
    async def read(part: Part, name: str) -> Saved:
        """A job, a target, or a section such as logging. The section “general” has the machine name."""
        await agent.reload()
        place = Place(part, name)
        return Saved(
            saved_table(agent.live, place), place.revision(agent.live.tables), stored_secrets(agent.live, place)
        )

    @ui.api("PUT", _ANY)
    async def save(part: Part, name: str, body: Draft) -> Saved:
        """Add or replace it. The answer is 412 if it no longer has the revision given."""
        await editing.save(agent, Place(part, name), body)
        return await read(part, name)

    @ui.api("DELETE", f"/api/config{_NAMED}")
    async def delete(part: Named, name: str, revision: str = "") -> None:
        """Remove it, and a job's history with it. What was delivered stays."""
        await editing.delete(agent, Place(part, name), revision)

    @ui.api("POST", f"/api/config{_NAMED}/rename")
    async def rename(part: Named, name: str, body: Name) -> Name:
        """Rename it wherever it is named. Nothing is sent again."""
        if body.name != name:
            await editing.rename(agent, Place(part, name), body.name)
        return body

    @ui.api("POST", f"/api/config{_NAMED}/duplicate", status=201)
    async def duplicate(part: Named, name: str, body: Name) -> Name:
        """Copy it, by default under a numbered name. The copy of a job has no schedule and does not watch."""
        return Name(await editing.duplicate(agent, Place(part, name), body.name))

    @ui.api("POST", "/api/config/targets/<name>/test")
    async def test(name: str, body: Draft) -> Outcome:
        """Try a target out without saving it. The answer is 409 with the cause if it does not work."""
        return Outcome(await drafts.test(agent, Place("targets", name), body))

    @ui.api("POST", "/api/config/jobs/<name>/preview")
    async def preview(name: str, body: Draft) -> Selection:
        """The first items that a job would take and leave out, without saving it."""
        return await drafts.preview(agent, Place("jobs", name), body)

    @ui.api("POST", f"{_ANY}/suggest")
    async def suggest(part: Part, name: str, key: str, body: Draft) -> list[str]:
        """Values for a dotted key, such as the folders of a mail account."""
        return await drafts.suggest(agent, Place(part, name), body, key)

    @ui.page(f"{_NAMED}/<any(delete, duplicate):verb>", "POST")
    async def change(request: Request, part: Named, name: str, verb: str) -> bytes:
        if verb == "delete":
            await delete(part, name)
            return ui.redirect(request, "/" if part == "jobs" else "/targets", f"“{name}” was deleted.")
        copy = (await duplicate(part, name, Name())).name
        hint = " It runs only by hand until you give it a schedule." if part == "jobs" else ""
        return ui.redirect(request, f"/{part}/{quote(copy)}/edit", f"This is the copy.{hint}")

    @ui.page(f"{_NAMED}/rename", "GET", "POST")
    async def rename_page(request: Request, part: Named, name: str) -> bytes:
        await read(part, name)
        new, problem = name, ""
        if request.method == b"POST":
            try:
                await rename(part, name, Name(new := argument(request, "name").strip()))
                return ui.redirect(request, "/" if part == "jobs" else "/targets", f"It is now called “{new}”.")
            except AgentError as error:
                problem = safe(str(error).removeprefix("name: "))
        return ui.render(
            request, "config/rename.html", 400 if problem else 200, place=Place(part, name), new=new, problem=problem
        )

    @ui.page("/targets", "GET", "POST")
    async def targets(request: Request) -> bytes:
        await agent.reload()
        tested, outcome = argument(request, "test"), None
        if request.method == b"POST":
            try:
                outcome = (await test(tested, Draft((await read("targets", tested)).settings))).message, "good"
            except AgentError as error:
                outcome = safe(str(error)), "bad"
        config = agent.config
        able = await agent.query(
            lambda db: {name: abilities(db, agent.home, config.machine, each) for name, each in config.targets.items()}
        )
        rows = [
            {
                "name": name,
                "target": target,
                "links": links(name, target),
                "jobs": [job for job, settings in agent.config.jobs.items() if getattr(settings, "target", "") == name],
                "built_in": name == LOCAL.name and LOCAL.get(agent.live.tables) is None,
                "abilities": able[name],
                "outcome": outcome if name == tested else None,
            }
            for name, target in config.targets.items()
        ]
        unloadable = [name for name in agent.live.tables.get("targets", ()) if name not in agent.config.targets]
        return ui.render(request, "config/targets.html", rows=rows, unloadable=unloadable)


def _whole(ui: Ui) -> None:
    agent = ui.agent
    ui.link("Settings", "/settings", "settings", order=90)

    @ui.api("GET", "/api/config")
    async def everything() -> dict[str, Any]:
        """All tables of agent.toml that are in force."""
        await agent.reload()
        return agent.live.tables

    @ui.api("GET", "/api/config/export", media="application/toml")
    async def export(request: Request) -> bytes:
        """The configuration as a file, without secrets and comments."""
        await agent.reload()
        request.setHeader(b"Content-Disposition", b'attachment; filename="agent.toml"')
        return importing.export(agent)

    @ui.api("POST", "/api/config/import")
    async def import_(request: Request, replace: bool = False) -> Outcome:
        """Take the body as an agent.toml. Add what is new, or with replace, take it in place of everything."""
        content: Any = request.content
        return await imported(content.read(MAX_BYTES + 1), replace)

    async def imported(content: bytes, replace: bool) -> Outcome:
        told = ["The file was imported. Passwords are not part of it, so type any that are new."]
        if replace:
            await importing.replace(agent, content)
            return Outcome(told[0])
        kept, targets, paused = await importing.add(agent, content)
        if kept:
            told.append(f"These differ from the file and were left as they are: {', '.join(kept)}.")
        told += [f"The file's target “{old}” was added as “{new}”." for old, new in targets.items()]
        if paused:
            told.append(f"Paused, as they name one of those: {', '.join(paused)}. Check each job, then resume it.")
        return Outcome(" ".join(told))

    @ui.api("POST", "/api/config/undo")
    async def undo() -> Outcome:
        """Go back to the configuration and passwords from before the last import with replace."""
        await importing.undo(agent)
        return Outcome("The former configuration is back, with its passwords.")

    @ui.page("/settings/undo", "POST")
    async def undo_page(request: Request) -> bytes:
        return ui.redirect(request, "/settings", (await undo()).message)

    @ui.api("POST", "/api/notifications/test")
    async def test_notifications() -> Outcome:
        """Send a test message with the saved settings."""
        await agent.reload()
        return Outcome(await drafts.answer(agent, agent.logger.test_notifications()))

    @ui.api("GET", "/api/openapi.json")
    def description() -> dict[str, Any]:
        """This description. Its schemas include those of all jobs, sources, targets and sections."""
        return openapi(ui.operations, [model for group in _GROUPS for model in installed(group).values()])

    @ui.page("/settings", "GET", "POST")
    async def settings(request: Request) -> bytes:
        await agent.reload()
        problem, replace = "", bool(argument(request, "replace"))
        if request.method == b"POST":
            try:
                if revision := argument(request, "revision"):
                    outcome = await imported(importing.proposed(agent, revision), replace=True)
                    return ui.redirect(request, "/settings", outcome.message)
                content = upload(request, "file").stream.read(MAX_BYTES + 1)
                if replace:
                    plan = await agent.in_thread(importing.propose, agent, content)
                    return ui.render(request, "config/replace.html", plan=plan)
                return ui.redirect(request, "/settings", (await imported(content, replace=False)).message)
            except AgentError as error:
                problem = safe(" ".join(str(error).splitlines()).removeprefix("file: "))
        sections = {"general": General} | installed("sections")
        return ui.render(
            request,
            "config/settings.html",
            400 if problem else 200,
            sections=sections,
            problem=problem,
            replace=replace,
            can_undo=can_undo(agent.home),
        )

    @ui.page("/settings/api")
    def reference(request: Request) -> bytes:
        return ui.render(request, "config/api.html", paths=openapi(ui.operations, [])["paths"])
