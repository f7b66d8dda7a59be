"""What a job remembers of its mail, in the ledger's memos, so that it is saved together with the items.

box ID       the stamp of a mail folder that was read to its end
keys ID N    a page of its keys, each with the identity of its mail and the settings that it was judged by
mail HASH    the documents that a mail gave, and the places that hold it
"""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from loops_agent.state.ledger import Ledger

PAGE = 512
Notes = dict[str, str | None]
_encode = msgspec.json.Encoder().encode


def _dump(value: object) -> str:
    return _encode(value).decode()


class Mail(Struct, array_like=True, gc=False):
    """It outlives its places, so that a mail that returns is recognised."""

    folder: str  # in the ledger: where it was first seen
    stem: str
    service: str
    shape: str = ""  # the settings that made `names`
    names: list[str] = []
    places: list[tuple[str, str]] = []  # box and key
    listed: int = 0  # the last run that listed it
    size: int = 0
    refused: str = ""  # the version of the filter that has left it out since

    @property
    def weight(self) -> int:
        """How many documents the source offers through it."""
        return len(self.names) if self.places else 0


class BoxNote(Struct, array_like=True):
    root: str
    stamp: str | None = None


_page = msgspec.json.Decoder(dict[str, str]).decode
_mail = msgspec.json.Decoder(Mail).decode


class Keys:
    """The keys of one box. A value is an identity, empty if the filter left the mail out, then a dot and a version.

    Only the pages that are being changed are in memory.
    """

    def __init__(self, ledger: Ledger, box: str, versions: tuple[str, ...]) -> None:
        self._ledger, self._prefix = ledger, f"keys {box} "
        self.page_of: dict[str, str] = {}  # for the keys that were saved before
        self.outdated: set[str] = set()  # those of them that have none of *versions*
        self._room: dict[str, int] = {}
        self._count = 0
        self._changed: dict[str, dict[str, str]] = {}
        for name, note in ledger.memos(self._prefix):
            page = _page(note)
            self.page_of |= dict.fromkeys(page, name)
            self.outdated.update(key for key, value in page.items() if not value.endswith(versions))
            self._room |= {name: PAGE - len(page)} if len(page) < PAGE else {}
            self._count += 1

    def _open(self, name: str) -> dict[str, str]:
        if name not in self._changed:
            self._changed[name] = _page(self._ledger.memo(name) or "{}")
        return self._changed[name]

    def identity(self, key: str) -> str:
        return self._open(name).get(key, "").partition(".")[0] if (name := self.page_of.get(key)) else ""

    def set(self, key: str, identity: str, version: str) -> None:
        if not (name := self.page_of.get(key)):
            if not self._room:
                self._room[f"{self._prefix}{self._count}"] = PAGE
                self._count += 1
            name, room = self._room.popitem()
            if room > 1:
                self._room[name] = room - 1
        self._open(name)[key] = f"{identity}.{version}"

    def remove(self, key: str) -> None:
        del self._open(self.page_of.pop(key))[key]

    def notes(self) -> Notes:
        """What has changed since the last call. It must be saved before the next change."""
        changed, self._changed = self._changed, {}
        return {name: _dump(page) for name, page in changed.items()}


class Index:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.boxes = {name[4:]: msgspec.json.decode(note, type=BoxNote) for name, note in ledger.memos("box ")}
        self.offered = int(ledger.memo("offered") or 0)  # the weight of all mails
        self.unsaved: dict[str, Mail] = {}

    def mail(self, identity: str) -> Mail | None:
        if mail := self.unsaved.get(identity):
            return mail
        return _mail(note) if (note := self._ledger.memo(f"mail {identity}")) else None

    def mails(self) -> Iterator[list[tuple[str, Mail]]]:
        """All, in portions between which the ledger may be written to."""
        for first in range(256):
            yield [(name[5:], _mail(note)) for name, note in self._ledger.memos(f"mail {first:02x}")]

    def mail_note(self, identity: str) -> tuple[str, str]:
        return f"mail {identity}", _dump(self.unsaved.pop(identity))

    def box_note(self, box: str, note: BoxNote | None) -> Notes:
        return {f"box {box}": _dump(note) if note else None}
