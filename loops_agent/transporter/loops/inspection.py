"""Finds out what a target holds at the path of a parcel, before anything there is replaced or deleted."""

from contextlib import suppress
from typing import NamedTuple

from loops_agent.items import Document, Parcel
from loops_agent.storage.base import Entry, Steps, Storage, Unsupported
from loops_agent.storage.content import read
from loops_agent.transporter.loops.audit import date_of, is_as_recorded
from loops_agent.transporter.loops.lookup import folded
from loops_agent.transporter.loops.metadata import Metadata, read_metadata


class Occupant(NamedTuple):
    entry: Entry
    sha256: bytes | None  # unpacked; `None` unless it is a content that the parcel or the metadata names
    is_packed: bool
    is_ours: bool  # the agent has put it there
    is_described: bool  # the metadata beside it is its own
    metadata: Metadata | None = None


def digest(document: Document) -> Steps[bytes]:
    if document.sha256 is None:
        for _ in document.chunks():
            yield 0
    return document.digest()


def identify(
    storage: Storage,
    parcel: Parcel,
    entry: Entry,
    place: bytes,
    metadata_place: bytes | None,
    reads_all: bool,
    may_pack: bool,
) -> Steps[Occupant]:
    """Equal size and date are trusted, unless it *reads_all*. Raises `Unsupported` only then."""
    item, document, colliding = parcel.item, parcel.document, parcel.colliding_hashes or set()
    is_trusting = not reads_all and not item.conflict and not colliding
    if is_trusting and item.sha256 and is_as_recorded(entry, item):
        return Occupant(entry, item.sha256, bool(item.receipt), True, True)
    metadata = None
    with suppress(Unsupported):
        metadata = (yield from read_metadata(storage, metadata_place)) if metadata_place else None
    may_be_packed = bool(item.receipt or (metadata and metadata.is_packed) or colliding or may_pack)
    wanted = None
    if parcel.action != "delete" and (may_be_packed or entry.size in (None, document.size)):
        wanted = yield from digest(document)
    if is_trusting and not item.delivered and not item.sha256 and entry.size == document.size and document.modified:
        entry = entry if entry.modified else (yield from storage.stat(place)) or entry
        if date_of(entry) == int(document.modified) and (not metadata or metadata.sha256 == wanted):
            return Occupant(entry, wanted, False, bool(metadata), bool(metadata), metadata)
    sizes, sha256, is_packed = (document.size, item.size or 0, metadata.size if metadata else 0), None, False
    if may_be_packed or entry.size is None or entry.size in sizes:
        try:
            content = yield from read(storage, place, float("inf") if colliding else max(sizes), may_be_packed)
        except Unsupported:
            if reads_all:
                raise
            content = None
        known = {wanted, item.sha256, metadata and metadata.sha256, *colliding}
        if content and (content.sha256 in known or content.inner_sha256 in known):
            is_packed = content.sha256 not in known
            sha256 = content.inner_sha256 if is_packed else content.sha256
    is_described = bool(metadata and metadata.sha256 == sha256)
    was_interrupted = bool(item.delivered and item.size is not None and not item.sha256 and not item.conflict)
    is_ours = is_described or was_interrupted or bool(sha256 and sha256 == item.sha256)
    return Occupant(entry, sha256, is_packed, is_ours, is_described, metadata)


def is_spelled_otherwise(storage: Storage, place: bytes, default: bool) -> Steps[bool]:
    """Return whether the server lists the file at *place* under another spelling, or *default* if it lists nothing."""
    folder, _, name = place.rpartition(b"/")
    try:
        while folder:
            names = {entry.name for entry in (yield from storage.list(folder)) or ()}
            if name not in names and folded(name) in map(folded, names):
                return True
            folder, _, name = folder.rpartition(b"/")
    except Unsupported:
        return default
    return False


def holds_no_file(storage: Storage, folder: bytes) -> Steps[bool]:
    for entry in (yield from storage.list(folder)) or ():
        if not entry.is_folder or not (yield from holds_no_file(storage, b"%s/%s" % (folder, entry.name))):
            return False
    return True
