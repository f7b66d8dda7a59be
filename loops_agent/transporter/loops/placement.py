"""Takes one parcel to a storage: data first, then metadata. Nothing is sent that is there, and nothing destroyed."""

import os
import time
from contextlib import suppress

from loops_agent.errors import Conflict, ItemError, NameTaken, cause
from loops_agent.items import REPLACE, UNDECIDED, Document, Parcel
from loops_agent.run.context import Context
from loops_agent.storage.base import Steps, Storage, Unsupported
from loops_agent.transporter.loops import packing, versions
from loops_agent.transporter.loops.audit import date_of
from loops_agent.transporter.loops.bandwidth import Bandwidth
from loops_agent.transporter.loops.inspection import Occupant, digest, holds_no_file, identify, is_spelled_otherwise
from loops_agent.transporter.loops.layout import Layout, agent_file
from loops_agent.transporter.loops.lookup import Lookup
from loops_agent.transporter.loops.metadata import Describer, Metadata, moment, read_metadata
from loops_agent.transporter.loops.settings import LoopsTarget


def is_new(parcel: Parcel) -> bool:
    """Return whether no item is known to have its path, so that an earlier listing can tell what is there."""
    item = parcel.item
    return (item.size is None or not (item.delivered or item.sha256)) and parcel.colliding_hashes is None


class Placement:
    """Where it `looks`, it asks what is at a path before it changes that."""

    looks = keeps_versions = False

    def __init__(
        self, settings: LoopsTarget, run: Context, storage: Storage, layout: Layout, predefined: dict[str, str]
    ) -> None:
        self._settings, self._run, self._storage, self._layout = settings, run, storage, layout
        self._describes, self._describer = settings.metadata != "none", Describer(run.machine, predefined)
        self._bandwidth = Bandwidth(settings, run) if settings.bandwidth else None
        self._warned = False
        self.lookup = Lookup(storage)
        self.versioned: set[bytes] = set()  # the folders in which versions were made

    def task(self, parcel: Parcel) -> Steps[Parcel]:
        try:
            place = self._layout.data(parcel.path)
            if parcel.action == "describe":
                yield from self._storage.restrict(place, parcel.document.mode)
                yield from self._describe_again(parcel, None)
            elif parcel.action == "delete":
                yield from self._delete(place, parcel)
            elif self.looks and is_new(parcel) and self.lookup.is_missing(place):
                yield from self._send(place, parcel, None)
            else:
                yield from self._store(place, parcel)
        except (ItemError, OSError) as error:
            parcel.error = error
        return parcel

    def _occupant(self, place: bytes, parcel: Parcel) -> Steps[Occupant | None]:
        """Raises `Unsupported` if that cannot be told."""
        verifies = self._run.options.verify
        if not (self.looks or verifies or parcel.colliding_hashes):
            raise Unsupported("The target is not read.")
        entry = yield from (self.lookup.entry if is_new(parcel) else self._storage.stat)(place)
        if entry and entry.is_folder and parcel.action != "delete":
            yield from self._clear_folder(place)
        if not entry or entry.is_folder:
            return None
        metadata = self._layout.metadata(parcel.path) if self._describes else None
        return (yield from identify(self._storage, parcel, entry, place, metadata, verifies, self._settings.compress))

    def _clear_folder(self, place: bytes) -> Steps[None]:
        """An emptied folder blocks a file of its name. It is moved aside, as it may hold what is not listed."""
        if (
            self.keeps_versions
            and self._storage.capabilities.copies
            and (yield from holds_no_file(self._storage, place))
        ):
            aside = agent_file(f"folders/{versions.label(time.time())}-{os.urandom(4).hex()}")
            yield from self._storage.move(place + b"/", aside + b"/")

    def _store(self, place: bytes, parcel: Parcel) -> Steps[None]:
        item, document = parcel.item, parcel.document
        try:
            there = yield from self._occupant(place, parcel)
        except Unsupported as error:
            if parcel.action == "verify":
                if not self._warned:
                    self._run.log("warn", f"The target could not be checked. {error}")
                self._warned = True
            elif parcel.shared and item.sha256 == document.sha256:
                parcel.action, parcel.redundant, parcel.receipt = "describe", True, item.receipt
            else:
                yield from self._send(place, parcel, self._describes if item.delivered else None)
            return
        if there and there.sha256 in (parcel.colliding_hashes or ()):
            is_own_too = there.sha256 in (item.sha256, (yield from digest(document)))
            if not is_own_too or (yield from is_spelled_otherwise(self._storage, place, not item.delivered)):
                raise NameTaken
        if there and there.sha256 and there.sha256 == document.sha256:
            yield from self._adopt(place, parcel, there)
            return
        if there and not there.is_ours:
            self._allow_change(parcel, "replaced")
        yield from self._send(place, parcel, there and there.is_described)

    def _allow_change(self, parcel: Parcel, verb: str) -> None:
        """What someone else has put there gives way if it can be kept, or if the user has said so."""
        item = parcel.item
        is_ordered = item.conflict == REPLACE or self._run.options.verify or not self.looks
        if not is_ordered and (not self.keeps_versions or (item.conflict == UNDECIDED and verb == "replaced")):
            what = "Someone else has changed it" if item.delivered else "Another document has its name"
            raise Conflict(f"{what} at the target, so it was not {verb}.")
        kept = " That is kept as a version." * self.keeps_versions
        self._run.log("warn", f"The target held something else, which was {verb}.{kept}", item.key)

    def _adopt(self, place: bytes, parcel: Parcel, there: Occupant) -> Steps[None]:
        item = parcel.item
        if parcel.action == "verify" and (there.is_described or not self._describes):
            return
        parcel.redundant, parcel.action = parcel.action == "send", "describe"
        item.receipt = parcel.receipt = "gzip" if there.is_packed else item.receipt and ""
        item.stored, item.dated = there.entry.size if there.is_packed else None, date_of(there.entry)
        yield from self._storage.remove_leftovers(place)
        yield from self._storage.restrict(place, parcel.document.mode)
        yield from self._describe_again(parcel, there.metadata)

    def _send(self, place: bytes, parcel: Parcel, is_described: bool | None) -> Steps[None]:
        """*is_described* is `None` if nothing is replaced. The receipt names the compression at the target."""
        item, document, parcel.action = parcel.item, parcel.document, "send"
        packed = (yield from packing.gzip(document, self._run.home.path)) if self._settings.compress else None
        now, keep = time.time(), None
        try:
            if self.keeps_versions and is_described is not None:
                keep = yield from self._prepare_version(place, parcel, versions.label(now), is_described)
            yield from self._put(place, packed or document, document.mode, keep)
        finally:
            if packed:
                packed.release()
        item.receipt = parcel.receipt = "gzip" if packed else item.receipt and ""
        item.stored, item.dated = packed.size if packed else None, int(document.modified or 0)
        if self._describes:
            yield from self._describe(parcel, self._xml(parcel, moment(now)))

    def _prepare_version(self, place: bytes, parcel: Parcel, label: str, is_described: bool) -> Steps[bytes]:
        """Copy the metadata aside, and return where the document is to be kept."""
        if self._describes and is_described:
            metadata = self._layout.metadata(parcel.path)
            yield from self._storage.copy(metadata, versions.place_of(metadata, label))
        elif (
            not self._describes and parcel.item.receipt
        ):  # only the metadata of earlier settings says that it is packed
            for form in ("xml", "zip"):
                metadata = self._layout.metadata(parcel.path, form)
                yield from self._storage.copy(metadata, versions.place_of(metadata, label))
        self.versioned.add(place.rpartition(b"/")[0])
        return versions.place_of(place, label)

    def _put(self, place: bytes, document: Document, mode: int, keep: bytes | None = None) -> Steps[None]:
        document = self._bandwidth.limited(document) if self._bandwidth else document
        document.mode = mode
        return self._storage.put(place, document, keep)

    def _xml(self, parcel: Parcel, delivered: str | None) -> bytes:
        service, delivered = self._layout.service(parcel.path), delivered if self.looks else None
        return self._describer.describe(parcel.document, service, parcel.item.receipt, delivered)

    def _describe_again(self, parcel: Parcel, old: Metadata | None) -> Steps[None]:
        """The content is not new, so neither is its time of delivery. Of a shared one, the first metadata stays."""
        if not self._describes:
            return
        place, parcel.data_confirmed = self._layout.metadata(parcel.path), True
        with suppress(Unsupported):
            old = old or ((yield from read_metadata(self._storage, place)) if self.looks else None)
        if old and old.sha256 != parcel.document.sha256:
            old = None
        xml = self._xml(parcel, old.fields.get("delivered") if old else moment(time.time()))
        if old and (old.xml == xml or parcel.shared):
            yield from self._storage.restrict(place, parcel.document.mode)
        else:
            yield from self._describe(parcel, xml)

    def _describe(self, parcel: Parcel, xml: bytes) -> Steps[None]:
        parcel.data_confirmed, form = True, self._settings.metadata
        metadata = Document("", packing.zipped(xml) if form == "zip" else xml, content_type=f"application/{form}")
        try:
            yield from self._put(self._layout.metadata(parcel.path), metadata, parcel.document.mode)
        except (ItemError, OSError) as error:
            hint = f"Is there both a file X and a folder X.{form}? The metadata of X needs that folder's name."
            raise ItemError(f"The document arrived, but not its metadata: {cause(error).rstrip('.')}. {hint}") from None

    def _delete(self, place: bytes, parcel: Parcel) -> Steps[None]:
        there, is_known = None, False
        with suppress(Unsupported):
            there, is_known = (yield from self._occupant(place, parcel)), True
        if there and not there.is_ours:
            self._allow_change(parcel, "deleted")
        if self.keeps_versions and (there or not is_known):
            label = versions.label(time.time(), deleted=True)
            keep = yield from self._prepare_version(place, parcel, label, not there or there.is_described)
            yield from self._storage.move(place, keep)
        if self._describes:
            yield from self._storage.delete(self._layout.metadata(parcel.path))
        if not self.keeps_versions and (there or not is_known or not self.looks):
            yield from self._storage.delete(place)
        else:
            yield from self._storage.remove_leftovers(place)
