"""The transporter for loops sites, and for any other storage."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from loops_agent.errors import ItemError
from loops_agent.items import PUBLIC, Document, Parcel
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler, Transporter
from loops_agent.storage.base import Session, Storage
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.machine import check_connected
from loops_agent.transporter.loops.settings import LoopsTarget
from loops_agent.transporter.loops.upkeep import Upkeep

if TYPE_CHECKING:
    from loops_agent.transporter.loops.placement import Placement


def open_storage(settings: LoopsTarget, run: Context, writes: bool = True) -> Storage:
    password = run.secret(settings) if settings.username else None
    session = Session(
        run.home, password, run.home.writer(run.ledger.job) if writes else "", run.holding, run.add_progress
    )
    storage: Storage = settings.back_end()(settings, session)
    return storage


class LoopsTransporter(Transporter):
    stores_by_path = True

    def __init__(self, settings: LoopsTarget, run: Context) -> None:
        self._settings, self._run = settings, run
        self._upkeep: Upkeep | None = None
        self._placement: Placement | None = None

    @cached_property
    def _storage(self) -> Storage:
        return open_storage(self._settings, self._run)

    def destination(self) -> str:
        return self._settings.destination(self._run.home, self._run.machine)

    def description(self) -> str | None:
        return None if self._settings.metadata == "none" else self._settings.metadata

    def permissions(self, document: Document) -> int:
        return 0 if self._settings.url.startswith("http") else document.mode ^ PUBLIC

    def begin(self, service: str, predefined: dict[str, str]) -> None:
        self._predefined = predefined
        self._layout = Layout(self._settings, self._run.machine, service)

    def address(self, path: str) -> str:
        place, folder = self._layout.data(path), self._settings.folder(self._run.home)
        return (
            os.path.join(folder, os.fsdecode(place)) if folder else f"{self._settings.url.rstrip('/')}/{quote(place)}"
        )

    def audit(self, crawler: Crawler) -> None:
        if not (why := self._settings.why_unchecked()):
            self._upkeep = Upkeep(self._settings, self._run, self._storage, self._layout, crawler)
            self._upkeep.begin()
        elif self._run.options.audit:
            self._run.log("warn", f"The target could not be checked. {why}")

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
        from loops_agent.transporter.loops.placement import Placement, is_new

        if not self._placement:
            if not self._upkeep:
                check_connected(self._settings, self._run)
            self._placement = Placement(self._settings, self._run, self._storage, self._layout, self._predefined)
        if self._upkeep and parcels:
            self._placement.looks = self._upkeep.is_readable
            self._placement.keeps_versions = self._upkeep.keeps_versions
            self._upkeep.before_change()
            places = []
            for parcel in filter(is_new, parcels) if self._placement.looks else ():
                with suppress(ItemError):  # its own task will tell
                    places.append(self._layout.data(parcel.path))
            yield from self._placement.lookup.prepare(places)
        yield from self._storage.start([*map(self._placement.task, parcels)])

    def flush(self) -> Iterator[Sequence[Parcel]]:
        return self._storage.flush() if self._placement else iter(())

    def check_uploads(self) -> None:
        if self._upkeep:
            self._upkeep.check_uploads()

    def finish(self) -> None:
        if self._upkeep:
            self._upkeep.finish(self._placement.versioned if self._placement else ())

    def close(self) -> None:
        if storage := self.__dict__.pop("_storage", None):
            storage.close()
