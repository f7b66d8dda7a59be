"""The transporter for loops sites: data first, then metadata."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from loops_agent.errors import ItemError, TargetUnavailable, cause
from loops_agent.items import PUBLIC, Document, Parcel
from loops_agent.run.context import Context
from loops_agent.run.contracts import Transporter
from loops_agent.storage.base import Session, Steps, Storage, Unsupported
from loops_agent.storage.content import read
from loops_agent.transporter.loops import packing
from loops_agent.transporter.loops.bandwidth import Bandwidth
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.settings import LoopsTarget

if TYPE_CHECKING:
    from loops_agent.transporter.loops.metadata import Describer


def open_storage(settings: LoopsTarget, run: Context) -> Storage:
    password = run.secret(settings) if settings.username else None
    session = Session(run.home, password, run.home.writer(run.ledger.job), run.holding, run.add_progress)
    storage: Storage = settings.back_end()(settings, session)
    return storage


class LoopsTransporter(Transporter):
    def __init__(self, settings: LoopsTarget, run: Context) -> None:
        self._settings, self._run = settings, run
        self.describes = settings.metadata != "none"
        self._storage: Storage | None = None
        self._warned = False
        self._bandwidth = Bandwidth(settings, run) if settings.bandwidth else None

    def destination(self) -> str:
        settings = self._settings
        is_local = settings.folder(self._run.home) == str(self._run.home.site)  # which moves with the home
        parts = ["local" if is_local else settings.url.rstrip("/"), settings.layout, self._run.machine]
        if settings.layout == "zope" or urlsplit(settings.url).scheme in ("ftp", "ftps", "sftp"):
            parts.append(settings.username)  # each user has a place of their own
        return " ".join(parts)

    def description(self) -> str | None:
        return self._settings.metadata if self.describes else None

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

    @cached_property
    def _describer(self) -> "Describer":
        from loops_agent.transporter.loops.metadata import Describer

        return Describer(self._run.machine, self._predefined)

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
        if parcels and not self._storage:  # a run with nothing to send never touches the network
            self._check_connected()
            self._storage = open_storage(self._settings, self._run)
        return (
            self._storage.start([self._task(self._storage, parcel) for parcel in parcels])
            if self._storage
            else iter(())
        )

    def _check_connected(self) -> None:
        """A folder that held deliveries and is gone is most likely on a disk that is not mounted."""
        run, folder = self._run, self._settings.folder(self._run.home)
        if folder in (None, str(run.home.site)) or run.options.verify or not run.ledger.has_delivered():
            return
        if not os.path.isdir(os.path.join(folder or "", "resource_data")):
            advice = "Is the disk connected? To fill it anew, run with verify."
            raise TargetUnavailable(f"What was delivered to {folder} is not there. {advice}")

    def flush(self) -> Iterator[Sequence[Parcel]]:
        return self._storage.flush() if self._storage else iter(())

    def close(self) -> None:
        if self._storage:
            self._storage.close()

    def _task(self, storage: Storage, parcel: Parcel) -> Steps[Parcel]:
        try:
            place = self._layout.data(parcel.path)
            if parcel.action == "delete":
                if self.describes:
                    yield from storage.delete(self._layout.metadata(parcel.path))
                yield from storage.delete(place)
                return parcel
            if parcel.colliding_hashes:
                yield from self._check_colliding_hashes(storage, place, parcel, parcel.colliding_hashes)
            if parcel.action == "verify":
                yield from self._verify(storage, place, parcel)
            if parcel.maybe_there and (yield from self._holds(storage, place, parcel)):
                parcel.action = "describe"
            if parcel.action == "send":
                yield from self._send(storage, place, parcel)
            elif parcel.action == "describe":
                yield from storage.restrict(place, parcel.document.mode)
            if parcel.action != "verify" and self.describes:
                yield from self._describe(storage, parcel)
        except (ItemError, OSError) as error:
            parcel.error = error
        return parcel

    def _put(self, storage: Storage, place: bytes, document: Document, mode: int) -> Steps[None]:
        document = self._bandwidth.limited(document) if self._bandwidth else document
        document.mode = mode
        return storage.put(place, document)

    def _holds(self, storage: Storage, place: bytes, parcel: Parcel) -> Steps[bool]:
        try:
            there = yield from read(storage, place, parcel.document.size, is_packed := bool(parcel.item.receipt))
        except Unsupported:
            return False
        return there is not None and (there.inner_sha256 if is_packed else there.sha256) == parcel.document.digest()

    def _send(self, storage: Storage, place: bytes, parcel: Parcel) -> Steps[None]:
        """The receipt names the compression of what the site holds."""
        packed = (yield from packing.gzip(parcel.document, self._run.home.path)) if self._settings.compress else None
        try:
            yield from self._put(storage, place, packed or parcel.document, parcel.document.mode)
        finally:
            if packed:
                packed.release()
        parcel.receipt = "gzip" if packed else parcel.item.receipt and ""

    def _describe(self, storage: Storage, parcel: Parcel) -> Steps[None]:
        parcel.data_confirmed, form = True, self._settings.metadata
        compression = parcel.receipt if parcel.action == "send" else parcel.item.receipt
        xml = self._describer.describe(parcel.document, self._layout.service(parcel.path), compression)
        metadata = Document("", packing.zipped(xml) if form == "zip" else xml, content_type=f"application/{form}")
        try:
            yield from self._put(storage, self._layout.metadata(parcel.path), metadata, parcel.document.mode)
        except (ItemError, OSError) as error:
            hint = f"Is there both a file X and a folder X.{form}? The metadata of X needs that folder's name."
            raise ItemError(f"The document arrived, but not its metadata: {cause(error).rstrip('.')}. {hint}") from None

    def _check_colliding_hashes(
        self, storage: Storage, place: bytes, parcel: Parcel, colliding_hashes: dict[bytes, str]
    ) -> Steps[None]:
        try:
            there = yield from read(storage, place, inflate=True)
        except Unsupported:
            return
        for held in (there.sha256, there.inner_sha256) if there else ():
            if held in colliding_hashes and held != parcel.document.digest():
                raise ItemError(
                    f"The target takes this name and {colliding_hashes[held]} for the same. Rename one of them."
                )

    def _verify(self, storage: Storage, place: bytes, parcel: Parcel) -> Steps[None]:
        document, is_packed = parcel.document, bool(parcel.item.receipt)
        try:
            there = yield from read(storage, place, document.size, is_packed)
            if not there or (there.inner_sha256 if is_packed else there.sha256) != document.digest():
                parcel.action = "send"
            elif self.describes:
                there = yield from read(storage, self._layout.metadata(parcel.path), 2**20)
                xml = there and (packing.unzipped(there.start) if self._settings.metadata == "zip" else there.start)
                if not xml or document.digest().hex().encode() not in xml:
                    parcel.action = "describe"
        except Unsupported as error:
            if not self._warned:
                self._run.log("warn", f"The target could not be checked. {error}")
                self._warned = True
