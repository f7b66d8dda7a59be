"""Search, the story of one item, and the log."""

from contextlib import closing, suppress
from typing import Annotated, Any

import msgspec
from twisted.web.server import Request
from werkzeug.exceptions import NotFound

from loops_agent.agent import Agent
from loops_agent.config.model import SourceJob
from loops_agent.errors import AgentError
from loops_agent.items import Item
from loops_agent.logger.lines import Line
from loops_agent.media import content_type
from loops_agent.restore.job import can_restore
from loops_agent.run.run import Run
from loops_agent.state import search
from loops_agent.state.history import Level
from loops_agent.state.search import Entry, ItemEvent
from loops_agent.state.standing import Standing, standing
from loops_agent.text import safe
from loops_agent.web.drafts import answer
from loops_agent.web.requests import PAGE, Limit, Offset, converted, offset_of
from loops_agent.web.ui import Ui, argument

Words = Annotated[str, msgspec.Meta(max_length=1000)]
MAX_HAPPENINGS = 100


class ItemHistory(msgspec.Struct):
    """`address` is where the item is at the target."""

    item: Entry
    history: list[ItemEvent]
    target: str = ""
    address: str = ""
    predefined: dict[str, str] = {}
    standing: Standing = msgspec.field(default_factory=Standing)
    restorable: bool = False


def find_key(item: str) -> tuple[str, str, str]:
    try:
        return search.split_id(item)
    except ValueError:
        raise NotFound("There is no such item.") from None


def _address(job: SourceJob, run: Run, path: str) -> str:
    target = run.config.targets[job.target]
    with closing(job.source.crawler(run)) as crawler, closing(target.transporter(run)) as transporter:
        transporter.begin(crawler.service, {})
        return safe(transporter.address(path))


def _metadata(job: SourceJob, run: Run, item: Item) -> list[tuple[str, str]]:
    with closing(job.source.crawler(run)) as crawler:
        document = crawler.open(item)
        return [
            (safe(name), safe(value)) for name, value in (*document.fields(), ("content-type", content_type(document)))
        ]


async def _owned(agent: Agent, item: str) -> tuple[SourceJob, Run, Item]:
    key = find_key(item)
    job, found = agent.config.jobs.get(key[0]), await agent.query(lambda db: search.ledger_item(db, *key))
    if not isinstance(job, SourceJob) or not found:
        raise AgentError("No job has this item any more.")
    return job, Run(agent.home, agent.config, key[0]), found


def register(ui: Ui) -> None:
    agent = ui.agent
    ui.link("Search", "/search", "search", order=70)
    ui.link("Log", "/log", "log", order=80)

    async def correct(entries: list[Entry]) -> dict[str, Standing]:
        """What went to a former target is still to be delivered to the present one."""
        await agent.reload()
        config, jobs = agent.config, {entry.job for entry in entries}
        known = await agent.query(lambda db: {job: standing(db, agent.home, config, job) for job in jobs})
        for entry in (entry for entry in entries if entry.state == "delivered"):
            if known[entry.job].former:
                entry.state = "owed"
            elif (audited := known[entry.job].checked) and not known[entry.job].unchecked:
                entry.checked = max(audited, entry.at or 0)  # each upload is checked in its own run
        return known

    @ui.api("GET", "/api/search")
    async def find(q: Words, limit: Limit = 100, offset: Offset = 0) -> list[Entry]:
        """Items whose name holds each word of q. What precedes a slash is looked for in the folder."""
        found = await agent.query(lambda db: search.search(db, q, limit, offset))
        await correct(found)
        return found

    @ui.api("GET", "/api/items/<item>")
    async def item_history(item: str) -> ItemHistory:
        """Where an item is, and what happened to it."""
        key = find_key(item)
        entry, history = await agent.query(lambda db: search.item_history(db, *key, MAX_HAPPENINGS))
        if not entry:
            raise NotFound("Nothing is known of this item.")
        if not isinstance(job := agent.config.jobs.get(entry.job), SourceJob):
            return ItemHistory(entry, history)
        told = ItemHistory(entry, history, job.target, predefined=getattr(job, "metadata", {}))
        told.standing, told.restorable = (await correct([entry]))[entry.job], can_restore(agent.config, entry.job)
        if entry.at and entry.state != "deleted" and not told.standing.former:
            with suppress(AgentError):  # the job's own runs tell what is wrong with it
                job, run, found = await _owned(agent, item)
                told.address = await answer(
                    agent, agent.transporter.ask(run, lambda run: _address(job, run, found.path or found.key))
                )
        return told

    @ui.api("POST", "/api/items/<item>/metadata")
    async def metadata(item: str) -> list[tuple[str, str]]:
        """Read the item's metadata from its source, as it is now."""
        job, run, found = await _owned(agent, item)
        return await answer(agent, agent.crawler.ask(run, lambda run: _metadata(job, run, found)))

    @ui.api("GET", "/api/log")
    async def log(level: Level = "info", q: Words = "", limit: Limit = 200) -> list[Line]:
        """The newest lines of the log first, of at least that level, that hold q."""
        return await agent.logger.recent(limit, level, q)

    @ui.page("/search")
    async def search_page(request: Request) -> bytes:
        words, offset = converted("q", argument(request, "q").strip(), Words), offset_of(request)
        return ui.render(request, "search.html", q=words, found=await find(words, PAGE + 1, offset), offset=offset)

    @ui.page("/search/<item>", "GET", "POST")
    async def story_page(request: Request, item: str) -> bytes:
        told, fields, problem = await item_history(item), [], ""
        try:
            fields = await metadata(item) if request.method == b"POST" else []
        except AgentError as error:
            problem = safe(str(error))
        return ui.render(request, "item.html", story=told, fields=fields, problem=problem)

    @ui.page("/log")
    async def log_page(request: Request) -> bytes:
        level: Any = converted("level", argument(request, "level") or "info", Level)
        words = argument(request, "q").strip()
        return ui.render(request, "log.html", lines=await log(level, words), level=level, q=words)
