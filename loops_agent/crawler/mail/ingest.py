"""Reads what is new in a box, and keeps the index in step with the items that it lists."""

import hashlib
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

from loops_agent.crawler.mail.box import Box
from loops_agent.crawler.mail.documents import Maker
from loops_agent.crawler.mail.filter import MailFilter
from loops_agent.crawler.mail.headers import Header
from loops_agent.crawler.mail.index import BoxNote, Index, Keys, Mail, Notes
from loops_agent.crawler.mail.names import folder_of, mail_stem
from loops_agent.crawler.mail.settings import MailSource
from loops_agent.errors import ItemError, cause
from loops_agent.items import Document, Listing
from loops_agent.run.context import Context

BATCH_MAILS = 500
BATCH_BYTES = 6 * 2**20
BATCH_SECONDS = 0.25


def identify(box: Box, mail: bytes) -> str:
    digest = hashlib.sha256()
    for piece in box.essence(mail):
        digest.update(piece)
    return digest.hexdigest()[:32]


def maker(settings: MailSource, run: Context) -> Maker:
    return Maker(settings, run.home.path, lambda message, item: run.log("warn", message, item))


def prefix(mail: Mail) -> str:
    """Where its documents go at the target."""
    return mail.folder if mail.service == "mail" else f"/{mail.service}/{mail.folder}"


class Ingest:
    def __init__(self, settings: MailSource, run: Context, mail_filter: MailFilter, index: Index, shape: str) -> None:
        self._run, self._filter, self._index, self._shape = run, mail_filter, index, shape
        self._maker = maker(settings, run)
        self._listings: dict[str, Listing] = {}
        self._bytes, self._due = 0, time.monotonic() + BATCH_SECONDS
        self._present: dict[str, Sequence[str]] = {}  # the keys of boxes, as `find_copies` saw them
        self._copies: dict[str, dict[str, str]] = {}  # the identities that it found, by box and key
        self._also_in: dict[str, list[str]] = {}  # their folders, by identity
        self.listed = 0

    def _keys(self, box: str) -> Keys:
        return Keys(self._run.ledger, box, (f".{self._shape}", f".{self._filter.version}"))

    def _look(self, box: Box, keys: Keys) -> tuple[Sequence[str], list[str]]:
        """The keys that *box* has, and those among them that were not yet judged by the present settings."""
        verify = self._run.options.verify
        if (present := self._present.get(box.id)) is None:
            # The keys of a box that was not read to its end have gaps, so they are no help.
            whole = not verify and (note := self._index.boxes.get(box.id)) and note.stamp
            present = box.keys(keys.page_of if whole else ())
        return present, [key for key in present if verify or key not in keys.page_of or key in keys.outdated]

    def find_copies(self, boxes: Sequence[Box]) -> Iterator[Listing]:
        """Identify the new mails that look like one in an earlier box, so that its metadata can name all folders."""
        waiting = []
        for box in boxes:
            try:
                self._present[box.id], new = self._look(box, self._keys(box.id))
            except (ItemError, OSError):  # `update` will report it
                continue
            waiting += [(box, new)] if new else []
            yield Listing("", {})
        seen: set[int] = set()
        for box, new in waiting if len(waiting) > 1 else ():
            marks = {}
            try:
                for key, start, size in box.headers(new):
                    if not self._filter.mail(header := Header(start), size):
                        marks[key] = hash((header.raw("message-id"), header.raw("date"), header.raw("subject")))
                    yield from self._flush_if_due()
                for key, mail in box.read([key for key, mark in marks.items() if mark in seen]):
                    if isinstance(mail, bytes):
                        identity = self._copies.setdefault(box.id, {})[key] = identify(box, mail)
                        self._also_in.setdefault(identity, []).append(box.folder)
                    yield from self._flush_if_due()
            except (ItemError, OSError):
                continue
            seen.update(marks.values())

    def update(self, box: Box, stamp: str | None) -> Generator[Listing, None, bool]:
        """Returns whether every mail in *box* was read."""
        keys, folder = self._keys(box.id), folder_of(box)
        present, new = self._look(box, keys)
        self._present.pop(box.id, None)
        yield Listing("", {}, memo=self._index.box_note(box.id, BoxNote(box.root)))
        yield from self._remove(
            box.id,
            keys,
            set(keys.page_of).difference(present) if len(present) - len(new) < len(keys.page_of) else set(),
        )
        waiting, reasons = dict.fromkeys(new), Counter[str]()
        try:
            for key, identity in self._copies.pop(box.id, {}).items():
                if (known := self._index.mail(identity)) and known.listed == self._run.id:
                    self._place(box, keys, key, identity, known)
                    del waiting[key]
                    yield from self._flush_if_due(keys)
            if self._filter.is_choosy and box.has_cheap_headers:
                for key, start, size in box.headers(list(waiting)):
                    if self._leaves_out(keys, key, folder, Header(start), size, reasons):
                        waiting.pop(key, None)
                    yield from self._flush_if_due(keys)
            for key, mail in box.read(list(waiting)):
                if isinstance(mail, ItemError):
                    self._run.fail(f"{folder}/{key}", cause(mail))
                    continue
                if not self._leaves_out(keys, key, folder, header := Header(mail), len(mail), reasons):
                    self._take(box, keys, key, folder, header, mail)
                waiting.pop(key, None)
                del mail
                yield from self._flush_if_due(keys)
        except Exception:
            yield from self._flush(keys)
            raise
        for reason, number in reasons.items():
            self._run.log("info", f"{number:,} left out: {reason}.", folder)
        yield from self._flush(keys, self._index.box_note(box.id, BoxNote(box.root, None if waiting else stamp)))
        return not waiting

    def forget(self, box: str) -> Iterator[Listing]:
        """The box no longer exists."""
        keys = self._keys(box)
        yield from self._remove(box, keys, set(keys.page_of))
        yield from self._flush(keys, self._index.box_note(box, None))

    def _remove(self, box: str, keys: Keys, gone: set[str]) -> Iterator[Listing]:
        for key in sorted(gone, key=keys.page_of.__getitem__):
            identity = keys.identity(key)
            keys.remove(key)
            if identity and (mail := self._index.mail(identity)) and (box, key) in mail.places:
                self._index.offered -= mail.weight
                mail.places.remove((box, key))
                self._index.offered += mail.weight
                self._index.unsaved[identity] = mail
            yield from self._flush_if_due(keys)

    def _leaves_out(self, keys: Keys, key: str, folder: str, header: Header, size: int, reasons: Counter[str]) -> bool:
        if not (reason := self._filter.mail(header, size)):
            return False
        reasons[reason] += 1
        keys.set(key, identity := keys.identity(key), self._filter.version)
        if identity and (mail := self._index.mail(identity)):
            mail.refused, self._index.unsaved[identity] = self._filter.version, mail
        if self._run.options.dry_run:  # for the preview
            self._listing(folder).left_out[mail_stem(header.get("subject"), "", key)] = reason
        return True

    def _take(self, box: Box, keys: Keys, key: str, folder: str, header: Header, data: bytes) -> None:
        identity, run = identify(box, data), self._run.id
        sent, day = header.sent() or (None, "")
        mail = self._index.mail(identity) or Mail(folder, mail_stem(header.get("subject"), day, identity), box.service)
        if mail.listed != run:
            folders = [box.folder, *self._also_in.pop(identity, ())]
            made = self._maker.documents(data, header, sent, prefix(mail), mail.stem, list(dict.fromkeys(folders)))
            self._index.offered -= mail.weight
            mail.names, mail.shape, mail.listed, mail.size = list(made), self._shape, run, len(data)
            self._index.offered += mail.weight
            self._list(mail.folder, identity, made)
        self._place(box, keys, key, identity, mail)

    def _list(self, folder: str, identity: str, documents: dict[str, Document]) -> None:
        listing = self._listing(folder)
        for name, document in documents.items():
            listing.fingerprints[name], listing.locators[name] = self._shape, identity
            listing.documents[name] = document
            self._bytes += document.size
        self.listed += len(documents)

    def _place(self, box: Box, keys: Keys, key: str, identity: str, mail: Mail) -> None:
        if (box.id, key) not in mail.places:
            self._index.offered += 0 if mail.places else len(mail.names)
            mail.places.append((box.id, key))
        keys.set(key, identity, self._shape)
        self._index.unsaved[identity] = mail

    def _listing(self, folder: str) -> Listing:
        return self._listings.get(folder) or self._listings.setdefault(folder, Listing(folder, {}))

    def _flush_if_due(self, keys: Keys | None = None) -> Sequence[Listing]:
        if len(self._index.unsaved) < BATCH_MAILS and self._bytes < BATCH_BYTES and time.monotonic() < self._due:
            return ()
        return self._flush(keys)

    def _flush(self, keys: Keys | None, notes: Notes | None = None) -> Sequence[Listing]:
        """A mail's note is saved with its items. Keys come last: after a crash a mail is read again, never missed."""
        index, listings = self._index, self._listings
        last = Listing("", {}, memo=(keys.notes() if keys else {}) | (notes or {}) | {"offered": str(index.offered)})
        for identity, mail in list(index.unsaved.items()):
            name, note = index.mail_note(identity)
            listings.get(mail.folder, last).memo[name] = note
        if self._run.options.dry_run:  # its ledger is a copy, and a preview has no pipeline to save them
            for listing in (*listings.values(), last):
                self._run.ledger.remember(listing.memo)
        if len(listings) == 1:  # the usual case, in one transaction
            next(iter(listings.values())).memo.update(last.memo)
            last = Listing("", {})
        self._listings, self._bytes, self._due = {}, 0, time.monotonic() + BATCH_SECONDS
        return [*listings.values(), last]  # the pipeline saves at once when a listing has neither folder nor items
