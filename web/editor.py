"""The form for a job, a target or a section. Each of its buttons posts it whole, so it also works without scripts."""

import re
from posixpath import commonpath, dirname
from typing import Any
from urllib.parse import urlencode

from twisted.web.server import Request

from loops_agent import editing
from loops_agent.config.convert import Problems
from loops_agent.config.drafts import Draft, saved_table, settings_at, stored_secrets, validate
from loops_agent.config.model import Source, SourceJob
from loops_agent.config.places import Part, Place, links
from loops_agent.config.settings import fields
from loops_agent.config.store import EditConflict
from loops_agent.errors import AgentError, ConfigError
from loops_agent.text import safe
from loops_agent.web import drafts, runs
from loops_agent.web.controls import Control
from loops_agent.web.forms import Builder, Group, installed
from loops_agent.web.ui import Ui, argument, arguments


def _beginning(part: Part, request: Request) -> dict[str, Any]:
    """The table of a new job or target."""
    kind, chosen = argument(request, "kind"), argument(request, "type")
    if part == "targets":
        return {"type": chosen}
    return ({"kind": kind} if kind else {}) | ({"source": {"type": chosen}} if chosen else {})


class Editor:
    """One request to the form. A place without a name is that of something new."""

    def __init__(self, ui: Ui, request: Request, place: Place) -> None:
        self._ui, self._agent, self._request, self.place = ui, ui.agent, request, place
        agent, self._posted = ui.agent, request.method == b"POST"
        self._action = argument(request, "#action") if self._posted else ""
        saved = saved_table(agent.live, place) if place.name else _beginning(place.part, request)
        job = place.name if place.part == "jobs" else ""
        builder = Builder(agent.config, lambda name: arguments(request, name), self._posted, self._action, job)
        self.form = builder.build(place.model(saved)[0], saved)
        self.source = next((node for node in self.form.children if node.field and node.field.type is Source), None)
        self.revision = argument(request, "#revision") if self._posted else place.revision(agent.live.tables)
        self.name = argument(request, "#name").strip()
        self.stored = stored_secrets(agent.live, place)
        self.links = links(place.name, settings_at(agent.config, place))
        self.problems = Problems()
        self.outcome: tuple[str, str] | None = None  # a sentence and its tone
        self.selection: drafts.Selection | None = None
        self.suggestions: dict[str, list[str]] = {}
        self.address = (
            f"?{urlencode({key: argument(request, key) for key in ('kind', 'type')})}" if not place.name else "?"
        )
        self.theirs = ""  # what was saved elsewhere meanwhile
        if not place.name and not self._posted:
            self._offer_a_fitting_target()

    @property
    def can_preview(self) -> bool:
        return isinstance(self.source, Group) and getattr(self.source.model, "crawler", None) is not Source.crawler

    @property
    def common(self) -> str:
        """The folder that all items of the preview are in."""
        items = [*self.selection.taken, *(each.item for each in self.selection.left_out)] if self.selection else []
        return commonpath([dirname(item.strip("/")) for item in items] or [""]) + "/"

    def _controls(self) -> list[Control]:
        return [node for node in self.form.walk() if isinstance(node, Control)]

    def _offer_a_fitting_target(self) -> None:
        offers = getattr(getattr(self.source, "model", None), "offers", None)
        fitting = [name for name, target in self._agent.config.targets.items() if offers and offers & target.takes]
        for control in self._controls():
            if control.key == "target" and offers and control.text not in fitting:
                control.texts = fitting[:1] or control.texts
                if not fitting:
                    self.problems["target"] = "None of your targets can take this. Add one first."

    def _draft(self) -> Draft:
        draft = Draft(self.form.table(self.problems), revision=self.revision)
        for control in self._controls():
            if control.kind == "secret" and (control.text or control.forget):
                draft.secrets[control.key] = control.text or None
        return draft

    async def answer(self) -> bytes:
        try:
            if self._posted and (done := await self._act(*self._action.partition(":")[::2])) is not None:
                return done
        except ConfigError as error:
            self.problems.update(error.problems | self.problems)
        except EditConflict as error:
            await self._conflict(error)
        except AgentError as error:
            self.outcome = safe(str(error)), "bad"
        return self._show()

    async def _act(self, verb: str, subject: str) -> bytes | None:
        if verb in ("add", "remove"):
            return None
        agent, place, draft = self._agent, self.place, self._draft()
        if verb == "suggest":
            self.suggestions[subject] = await drafts.suggest(agent, place, draft, subject)
            return None
        if self.name and not place.name:
            with self.problems.under(""):
                editing.check_new(agent, place._replace(name=self.name))
        settings = validate(agent.live, place, draft)
        self.problems.raise_any()
        if verb == "test" and place.part == "targets":
            self.outcome = await drafts.test(agent, place, draft), "good"
        elif verb == "preview":
            self.selection = await drafts.preview(agent, place, draft)
        else:
            place = place._replace(name=place.name or self.name or self._made_up_name(settings))
            await editing.save(agent, place, draft)
            return await self._after_saving(place, verb)
        return None

    def _made_up_name(self, settings: Any) -> str:
        text = (settings.source if isinstance(settings, SourceJob) else settings).summary()
        text = text.partition("://")[2].strip("/").split("/")[-1 if text.startswith("file:") else 0] or text
        name = " ".join(re.sub(r"[^\w.-]+", " ", text).split())[:60].strip(" .-")
        return editing.free_name(self._agent, self.place._replace(name=name or self.place.noun))

    async def _after_saving(self, place: Place, verb: str) -> bytes | None:
        agent, ui, request = self._agent, self._ui, self._request
        if place.part == "jobs" and verb == "run":
            return ui.redirect(request, f"/runs/{await runs.start(agent, place.name, runs.RunRequest())}")
        if place.part != "settings":
            return ui.redirect(request, "/" if place.part == "jobs" else "/targets", f"“{place.name}” was saved.")
        if verb != "notify":
            return ui.redirect(request, "/settings", f"{self.form.model.label}: saved.")
        self.revision, self.stored = place.revision(agent.live.tables), stored_secrets(agent.live, place)
        try:
            self.outcome = f"Saved. {await drafts.answer(agent, agent.logger.test_notifications())}", "good"
        except AgentError as error:
            self.outcome = safe(f"Saved, but the test failed. {error}"), "bad"
        return None

    async def _conflict(self, error: EditConflict) -> None:
        import tomlkit

        await self._agent.reload()
        self.outcome = f"{error} Nothing was saved. Save again to replace that with what you see here.", "warn"
        if self.place.name:
            self.revision = self.place.revision(self._agent.live.tables)
            self.theirs = tomlkit.dumps(self.place.get(self._agent.live.tables) or {})

    def _show(self) -> bytes:
        keys = {node.key for node in self.form.walk() if node.key} | (set() if self.place.name else {"name"})
        problems = {
            key: safe(why.replace("This key is needed.", "This is needed.")) for key, why in self.problems.items()
        }
        general = [f"{key}: {why}" if key else why for key, why in problems.items() if key not in keys]
        failed = self._posted and (problems or (self.outcome and self.outcome[1] != "good"))
        return self._ui.render(
            self._request, "config/form.html", 400 if failed else 200, editor=self, problems=problems, general=general
        )


def register(ui: Ui) -> None:
    @ui.page("/jobs/new", "GET", "POST")  # by itself, or the route of a job's page would come first
    @ui.page("/<any(targets):part>/new", "GET", "POST")
    async def new(request: Request, part: Part = "jobs") -> bytes:
        await ui.agent.reload()
        if argument(request, "type") or argument(request, "kind"):
            return await Editor(ui, request, Place(part, "")).answer()
        kinds = {name: model for name, model in installed("jobs").items() if "source" not in fields(model)}
        types = installed("crawlers" if part == "jobs" else "transporters")
        return ui.render(request, "config/choose.html", part=part, types=types, kinds=kinds if part == "jobs" else {})

    @ui.page("/settings/<name>", "GET", "POST")
    @ui.page("/<any(jobs, targets):part>/<name>/edit", "GET", "POST")
    async def edit(request: Request, name: str, part: Part = "settings") -> bytes:
        await ui.agent.reload()
        return await Editor(ui, request, Place(part, name)).answer()
