"""The pages and API of ResourceSync collections."""

import sqlite3
from urllib.parse import quote

from msgspec import Struct
from twisted.web.server import Request
from werkzeug.exceptions import NotFound

from loops_agent.errors import AgentError, ConfigError
from loops_agent.transporter.resourcesync.catalog import Catalog
from loops_agent.transporter.resourcesync.overview import Collection, Contents, Overview
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget
from loops_agent.web import runs
from loops_agent.web.ui import Ui, argument


class Confirmation(Struct):
    confirm: bool = False


def register(ui: Ui) -> None:
    agent = ui.agent

    def targets() -> dict[str, ResourceSyncTarget]:
        return {name: each for name, each in agent.config.targets.items() if isinstance(each, ResourceSyncTarget)}

    async def named(name: str) -> ResourceSyncTarget:
        await agent.reload()
        if name not in targets():
            raise NotFound(f"There is no collection “{name}”.")
        return targets()[name]

    ui.link("Collections", "/collections", icon="globe", shown=lambda: bool(targets()))

    @ui.api("GET", "/api/collections/")
    async def collections() -> list[Collection]:
        """The ResourceSync collections, with their counts."""
        await agent.reload()
        config, names = agent.config, list(targets())
        return await agent.query(lambda db: [Overview(db, config, agent.home, name).collection for name in names])

    @ui.api("GET", "/api/collections/<name>")
    async def collection(name: str) -> Contents:
        """The documents and recent changes of a collection."""
        await named(name)
        config = agent.config
        return await agent.query(lambda db: Overview(db, config, agent.home, name).contents())

    @ui.api("POST", "/api/collections/<name>/anew", status=202)
    async def start_anew(name: str, body: Confirmation) -> dict[str, int]:
        """Drop the change history of a collection, and publish it again."""
        target = await named(name)
        if not body.confirm:
            raise ConfigError({"confirm": "Starting anew removes the change history for good. Confirm that."})
        if not (job := target.job(agent.config)):
            raise AgentError("No job publishes this collection.")

        def wanted(db: sqlite3.Connection) -> None:
            Catalog(db, target.metadata_folder(agent.home)).request_new_start()

        await agent.query(wanted)
        return {"id": await runs.start(agent, job, runs.RunRequest(verify=True, force=True))}

    @ui.page("/collections")
    async def list_page(request: Request) -> bytes:
        return ui.render(request, "collections/list.html", collections=await collections())

    @ui.page("/collections/<name>")
    async def page(request: Request, name: str) -> bytes:
        contents = await collection(name)
        return ui.render(request, "collections/one.html", contents=contents, collection=contents.collection)

    @ui.page("/collections/<name>/anew", "GET", "POST")
    async def anew_page(request: Request, name: str) -> bytes:
        if request.method == b"POST":
            started = await start_anew(name, Confirmation(bool(argument(request, "confirm"))))
            return ui.redirect(request, f"/runs/{started['id']}")
        shown = (await collection(name)).collection
        return ui.render(request, "collections/anew.html", collection=shown, back=f"/collections/{quote(name)}")
