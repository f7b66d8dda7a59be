"""What crawlers, the ledger and transporters hand to each other.

An item's key is a folder and a name. A folder is a `/`-separated text without a slash at either end.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import IO, Literal

from msgspec import Struct

Fingerprint = int | str
UNSURE = " unsure "  # in a fingerprint: what follows makes the next crawl look again, and tells of no change
Fields = Sequence[tuple[str, str]]
PUBLIC = 0o666
PRIVATE = 0o600
UNDECIDED, REPLACE = 1, 2  # `Item.conflict`


def with_service(path: str, service: str) -> str:
    """Return a `Document.path` behind the service that it names, or else behind *service*."""
    return path[1:] if path.startswith("/") else f"{service}/{path}"


def without_service(path: str) -> str:
    return path[1:].partition("/")[2] if path.startswith("/") else path


class Document:
    """The bytes and metadata of one item. *path* is where it goes at the target, below the service name.

    A *path* that starts with `/` names a service of its own, as in `/outlook/archive/a.eml`.

    For content too large to hold, subclass it: pass no *data*, set `size` and override `read`.
    """

    __slots__ = ("_fields", "content_type", "data", "mode", "modified", "path", "sha256", "size")

    def __init__(
        self,
        path: str,
        data: bytes | None,
        fields: Fields = (),
        modified: float | None = None,
        content_type: str | None = None,  # by default, guessed from the path
    ) -> None:
        self.path = path
        self.data = data
        self.size = 0 if data is None else len(data)
        self.sha256 = None if data is None else hashlib.sha256(data).digest()  # else known after `chunks`
        self.modified = modified
        self.content_type = content_type
        self.mode = PUBLIC  # no copy of it gets permissions beyond these
        self._fields = fields

    def fields(self) -> Fields:
        """Metadata from the source. A name may be repeated."""
        return self._fields

    def read(self) -> Iterator[bytes]:
        """Exactly `size` bytes, from the start on each call. Raises `ItemError` or `OSError`."""
        assert self.data is not None
        yield self.data

    def check(self) -> None:
        """Raise `NotYet` if the item has changed since it was opened."""

    def release(self) -> None:
        """The content is not needed any more."""
        self.data = None

    def chunks(self) -> Iterator[bytes]:
        """`read`, which also finds `sha256` on the way."""
        if self.data is not None:
            yield self.data
            return
        digest, left = hashlib.sha256(), self.size
        for chunk in self.read():
            digest.update(chunk)
            left -= len(chunk)
            if not left:  # a consumer that knows the size does not ask again
                self.sha256 = digest.digest()
            yield chunk
        self.sha256 = digest.digest()

    def digest(self) -> bytes:
        """`sha256`, reading the content if that is still needed."""
        if self.sha256 is None:
            for _ in self.chunks():
                pass
        assert self.sha256 is not None
        return self.sha256


class SpooledDocument(Document):
    """The content of an open *file*, up to its present position."""

    __slots__ = ("_file",)

    def __init__(self, file: IO[bytes], modified: float | None = None, content_type: str | None = None) -> None:
        super().__init__("", None, (), modified, content_type)
        self._file, self.size = file, file.tell()

    def read(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(lambda: self._file.read(2**19), b"")

    def release(self) -> None:
        self._file.close()


class Listing(Struct, gc=False):
    """Up to about a thousand items that a crawler found in one folder."""

    folder: str
    fingerprints: dict[str, Fingerprint]  # by name; a new fingerprint means “hash it again”
    whole: bool = False  # the folder has no other items, so those that the ledger knows beyond these have vanished
    left_out: dict[str, str] = {}  # names that exist but did not pass the filters, with the reason
    locators: dict[str, str] = {}  # what `Crawler.open` needs beside the key; the latest is kept
    documents: dict[str, Document] = {}  # those already at hand, which need no `Crawler.open` in this run
    memo: dict[str, str | None] = {}  # notes for later crawls, saved together with these items; `None` removes one
    unchanged: int = 0  # items that are known to be unchanged and therefore not listed
    origin: str | None = None  # what the user named that led to them, if that is no folder; see `Covered.root`


class Skipped(Struct):
    """A folder that was not entered. Nothing in or below it counts as vanished."""

    folder: str
    reason: str
    severity: Literal["filtered", "problem", "unavailable"] = "filtered"  # the run is ok, partial, failed


class Covered(Struct):
    """Everything in and below this folder has been listed or skipped, so the rest has vanished."""

    folder: str
    root: bool = True  # the user named it, so the deletion guard judges it by itself


Finding = Listing | Skipped | Covered


class Item(Struct, gc=False):
    """An item for which something is pending, with what the target has confirmed of it so far."""

    folder: str
    name: str
    row: tuple[int, bytes] = (0, b"")  # the ledger's own key
    locator: str | None = None
    sha256: bytes | None = None  # `None` if it is not certain what the target holds
    size: int | None = None  # `None` also if the target has lost it
    described: int | None = None  # which predefined metadata the target has
    delivered: float | None = None
    path: str | None = None  # at the target, if that is not the key
    receipt: str | None = None  # the transporter's own note
    stored: int | None = None  # its size at the target, if that is not `size`
    dated: int | None = None  # its modification date at the target
    conflict: int | None = None  # someone else has changed it at the target
    document: Document | None = None
    listed: bool = False  # found by this very run, not taken from the queue

    @property
    def key(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name


class Parcel(Struct, gc=False):
    """One order to a transporter, which fills in the result and hands it back.

    `send`: data and metadata. `describe`: the metadata alone. `verify`: look at the target, and if it lacks something,
    change the action to `send` or `describe` and do that. `delete`: remove it; there is no document.
    """

    action: Literal["send", "describe", "verify", "delete"]
    item: Item
    path: str
    document: Document
    colliding_hashes: set[bytes] | None = None  # of items whose paths some servers take for this one
    shared: bool = False  # another item has the same path, and `item` tells what that one knows of it
    error: Exception | None = None  # `None` on return means confirmed
    data_confirmed: bool = False  # in spite of `error`, so only the metadata is still pending
    receipt: str | None = None  # kept in the ledger, and given back as `item.receipt`
    described: int = 0  # names the metadata and permissions that it is to have
    redundant: bool = False  # the target turned out to hold this very content, so it counts as unchanged
