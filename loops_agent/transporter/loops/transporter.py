"""The transporter for loops sites: data first, then metadata."""

import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from loops_agent.errors import ItemError, cause
from loops_agent.items import PUBLIC, Document, Parcel
from loops_agent.run.context import Run
from loops_agent.run.contracts import Transporter
from loops_agent.transporter.loops import packing
from loops_agent.transporter.loops.bandwidth import Bandwidth
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.readback import read
from loops_agent.transporter.loops.settings import LoopsTarget
from loops_agent.transporter.loops.site import Site, Steps, Unreadable

if TYPE_CHECKING:
    from loops_agent.transporter.loops.metadata import Describer


def open_site(settings: LoopsTarget, run: Run) -> Site:
    if (folder := settings.folder(run.home)) is not None:
        from loops_agent.transporter.loops.folder import FolderSite

        return FolderSite(folder, run)
    if (scheme := urlsplit(settings.url).scheme) == "sftp":
        from loops_agent.transporter.loops.sftp import SftpSite

        return SftpSite(settings, run)
    if scheme in ("ftp", "ftps"):
        from loops_agent.transporter.loops.ftp import FtpSite

        return FtpSite(settings, run)
    from loops_agent.transporter.loops.http import HttpSite

    return HttpSite(settings, run)


class LoopsTransporter(Transporter):
    folds_names = True

    def __init__(self, settings: LoopsTarget, run: Run) -> None:
        self._settings, self._run = settings, run
        self.describes = settings.metadata != "none"
        self._site: Site | None = None
        self._warned = False
        self._bandwidth = Bandwidth(settings, run) if settings.bandwidth else None

    def destination(self) -> str:
        settings = self._settings
        is_local = settings.folder(self._run.home) == str(self._run.home.site)  # which moves with the home
        parts = ["local" if is_local else settings.url.rstrip("/"), settings.layout, self._run.config.machine]
        if settings.layout == "zope" or urlsplit(settings.url).scheme in ("ftp", "ftps", "sftp"):
            parts.append(settings.username)  # each user has a place of their own
        return " ".join(parts)

    def description(self) -> str:
        return self._settings.metadata

    def permissions(self, document: Document) -> int:
        return 0 if self._settings.url.startswith("http") else document.mode ^ PUBLIC

    def begin(self, service: str, predefined: dict[str, str]) -> None:
        self._predefined = predefined
        self._layout = Layout(self._settings, self._run.config.machine, service)

    def address(self, path: str) -> str:
        place, folder = self._layout.data(path), self._settings.folder(self._run.home)
        return (
            os.path.join(folder, os.fsdecode(place)) if folder else f"{self._settings.url.rstrip('/')}/{quote(place)}"
        )

    @cached_property
    def _describer(self) -> "Describer":
        from loops_agent.transporter.loops.metadata import Describer

        return Describer(self._run.config.machine, self._predefined)

    def send(self, parcels: Sequence[Parcel]) -> Iterator[Sequence[Parcel]]:
        if parcels and not self._site:  # a run with nothing to send never touches the network
            self._site = open_site(self._settings, self._run)
        return self._site.start([self._task(self._site, parcel) for parcel in parcels]) if self._site else iter(())

    def flush(self) -> Iterator[Sequence[Parcel]]:
        return self._site.flush() if self._site else iter(())

    def close(self) -> None:
        if self._site:
            self._site.close()

    def _task(self, site: Site, parcel: Parcel) -> Steps[Parcel]:
        try:
            place = self._layout.data(parcel.path)
            if parcel.action == "delete":
                if self.describes:
                    yield from site.delete(self._layout.metadata(parcel.path))
                yield from site.delete(place)
                return parcel
            if parcel.rivals:
                yield from self._check_rivals(site, place, parcel, parcel.rivals)
            if parcel.action == "verify":
                yield from self._verify(site, place, parcel)
            if parcel.maybe_there and (yield from self._holds(site, place, parcel)):
                parcel.action = "describe"
            if parcel.action == "send":
                yield from self._send(site, place, parcel)
            elif parcel.action == "describe":
                yield from site.restrict(place, parcel.document.mode)
            if parcel.action != "verify" and self.describes:
                yield from self._describe(site, parcel)
        except (ItemError, OSError) as error:
            parcel.error = error
        return parcel

    def _put(self, site: Site, place: bytes, document: Document, mode: int) -> Steps[None]:
        document = self._bandwidth.limited(document) if self._bandwidth else document
        document.mode = mode
        return site.put(place, document)

    def _holds(self, site: Site, place: bytes, parcel: Parcel) -> Steps[bool]:
        try:
            there = yield from read(site, place, parcel.document.size, is_packed := bool(parcel.item.receipt))
        except Unreadable:
            return False
        return there is not None and (there.inner_sha256 if is_packed else there.sha256) == parcel.document.digest()

    def _send(self, site: Site, place: bytes, parcel: Parcel) -> Steps[None]:
        """The receipt names the compression of what the site holds."""
        packed = (yield from packing.gzip(parcel.document, self._run.home.path)) if self._settings.compress else None
        try:
            yield from self._put(site, place, packed or parcel.document, parcel.document.mode)
        finally:
            if packed:
                packed.release()
        parcel.receipt = "gzip" if packed else parcel.item.receipt and ""

    def _describe(self, site: Site, parcel: Parcel) -> Steps[None]:
        parcel.data_confirmed, form = True, self._settings.metadata
        compression = parcel.receipt if parcel.action == "send" else parcel.item.receipt
        xml = self._describer.describe(parcel.document, self._layout.service(parcel.path), compression)
        metadata = Document("", packing.zipped(xml) if form == "zip" else xml, content_type=f"application/{form}")
        try:
            yield from self._put(site, self._layout.metadata(parcel.path), metadata, parcel.document.mode)
        except (ItemError, OSError) as error:
            hint = f"Is there both a file X and a folder X.{form}? The metadata of X needs that folder's name."
            raise ItemError(f"The document arrived, but not its metadata: {cause(error).rstrip('.')}. {hint}") from None

    def _check_rivals(self, site: Site, place: bytes, parcel: Parcel, rivals: dict[bytes, str]) -> Steps[None]:
        try:
            there = yield from read(site, place, inflate=True)
        except Unreadable:
            return
        for held in (there.sha256, there.inner_sha256) if there else ():
            if held in rivals and held != parcel.document.digest():
                raise ItemError(f"The target takes this name and {rivals[held]} for the same. Rename one of them.")

    def _verify(self, site: Site, place: bytes, parcel: Parcel) -> Steps[None]:
        document, is_packed = parcel.document, bool(parcel.item.receipt)
        try:
            there = yield from read(site, place, document.size, is_packed)
            if not there or (there.inner_sha256 if is_packed else there.sha256) != document.digest():
                parcel.action = "send"
            elif self.describes:
                there = yield from read(site, self._layout.metadata(parcel.path), 2**20)
                xml = there and (packing.unzipped(there.start) if self._settings.metadata == "zip" else there.start)
                if not xml or document.digest().hex().encode() not in xml:
                    parcel.action = "describe"
        except Unreadable as error:
            if not self._warned:
                self._run.log("warn", f"The target could not be checked. {error}")
                self._warned = True
