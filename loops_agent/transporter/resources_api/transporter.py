"""Posts each resource once. The API has no update, so a new version is posted and then the old one is removed."""

import json
import time
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any

from loops_agent.errors import AgentError, ItemError
from loops_agent.items import Document, Item, Parcel
from loops_agent.net import bridge
from loops_agent.run.context import Context
from loops_agent.run.contracts import Transporter
from loops_agent.state.database import encode
from loops_agent.transporter.resources_api.api import Api, api_key
from loops_agent.transporter.resources_api.inventory import Inventory, digest
from loops_agent.transporter.resources_api.settings import ResourcesApiTarget

UNDER_WAY = 128


class ResourcesTransporter(Transporter):
    """Takes documents that are JSON objects. An item's key is its identity."""

    def __init__(self, settings: ResourcesApiTarget, run: Context) -> None:
        self._settings, self._run = settings, run
        self._predefined: dict[str, str] = {}
        self._under_way: set[futures.Future[Parcel]] = set()
        self._ended: SimpleQueue[futures.Future[Parcel]] = SimpleQueue()
        self._opened = ExitStack()

    @cached_property
    def _destination(self) -> str:
        # Another key may be another account. So little of its hash gives nothing away.
        settings, key = self._settings, api_key(self._settings, self._run)
        account = settings.username or (key and f"key:{digest(encode(key))[:6]}") or ""
        return f"{settings.url.rstrip('/')}/{settings.dialect} {settings.crawler_id} {account}"

    def destination(self) -> str:
        return self._destination

    def reconcile(self) -> None:
        """Without a login, a server may put everything into an account that all share."""
        had_key = (self._run.ledger.destination() or "").rpartition(" ")[2].startswith("key:")
        if had_key and self._destination.endswith(" ") and not self._run.options.verify:
            raise AgentError(
                "The target had an API key and has none now. Type it again, or run the job with verify to do without."
            )

    def begin(self, service: str, predefined: dict[str, str]) -> None:
        self._predefined = predefined

    @cached_property
    def _inventory(self) -> Inventory:
        """Made for the first parcel, so a run with nothing to send never touches the network."""
        lock = f"api-{digest(self._destination.encode())}"  # two jobs may offer one resource
        self._opened.enter_context(self._run.holding(lock))
        api = Api(self._settings, self._run)
        inventory = Inventory(api, self._run, self._settings.crawler_id, self._destination)
        self._opened.callback(inventory.save)
        self._opened.enter_context(closing(api))
        inventory.load()
        return inventory

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
        for parcel in parcels:
            if parcel.action != "delete":
                yield from self._start(self._put(self._inventory, parcel))
            elif self._run.ledger.is_claimed(parcel.item):
                yield [parcel]
            else:
                yield from self._start(self._remove(self._inventory, parcel, digest(encode(parcel.item.key))))
        yield from self._collect(UNDER_WAY)

    def flush(self) -> Iterator[Sequence[Parcel]]:
        while self._under_way:
            yield from self._collect(0)

    def sweep(self, keep: Iterable[str]) -> Iterator[Parcel]:
        """Remove all that this crawler has ever posted, but for the items named in *keep*."""
        inventory = self._inventory
        for identity in inventory.others_than(keep):
            parcel = Parcel("delete", Item("", identity), identity, Document("", None))
            for ended in self._start(self._remove(inventory, parcel, identity)):
                yield from ended
        for ended in self.flush():
            yield from ended

    def close(self) -> None:
        for future in self._under_way:
            future.cancel()
        self._opened.close()

    def _start(self, work: Coroutine[Any, Any, Parcel]) -> Iterator[Sequence[Parcel]]:
        self._under_way.add(future := bridge.submit(work))
        future.add_done_callback(self._ended.put)
        while len(self._under_way) > UNDER_WAY:
            yield from self._collect(UNDER_WAY)

    def _collect(self, allowed: int) -> Iterator[Sequence[Parcel]]:
        """Yield what has ended, after a short wait if more than *allowed* are under way. Then raise an outage."""
        ended: list[futures.Future[Parcel]] = []
        with suppress(Empty):
            while True:
                ended.append(self._ended.get(not ended and len(self._under_way) > allowed, 0.2))
        self._under_way.difference_update(ended)
        yield [future.result() for future in ended if not future.exception()]
        for future in ended:
            future.result()

    async def _put(self, inventory: Inventory, parcel: Parcel) -> Parcel:
        document, identity = parcel.document, digest(encode(parcel.item.key))
        version = digest(document.digest() + json.dumps(self._predefined, sort_keys=True).encode())
        label = inventory.label(identity, version)
        try:
            held = await inventory.versions(identity)
            current = next((id for id in held if held[id] == label), None)
            stale = [id for id in held if id != current]
            parcel.redundant = current is not None and not stale
            if not parcel.redundant:
                parcel.action = "send"
            if stale:
                parcel.item.delivered = parcel.item.delivered or time.time()  # an update, whatever the ledger knows
            if current is None:
                source = dict(document.fields()).get("source", "")
                await inventory.post(json.loads(b"".join(document.read())), label, source, self._predefined)
            for id in stale:
                await inventory.delete(identity, id)
        except ItemError as error:
            parcel.error = error
        return parcel

    async def _remove(self, inventory: Inventory, parcel: Parcel, identity: str) -> Parcel:
        try:
            for id in await inventory.versions(identity):
                await inventory.delete(identity, id)
        except ItemError as error:
            parcel.error = error
        return parcel
