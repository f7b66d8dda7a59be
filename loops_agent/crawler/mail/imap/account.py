"""An account as a store of boxes. A broken connection is made anew, and work goes on where it stopped."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from imapclient.exceptions import IMAPClientError  # type: ignore[import-untyped]

from loops_agent.crawler.mail.box import Box, Read, Store, too_large
from loops_agent.crawler.mail.imap.session import BROKEN, Folder, Session, explain
from loops_agent.crawler.mail.settings import ImapSource
from loops_agent.errors import ItemError, SourceUnavailable
from loops_agent.run.context import Context

T = TypeVar("T")
PAUSES = (0, 0.5, 2)
MAX_RANGES = 300  # in one command, which then stays below the 8 kB that servers take
MAX_BREAKS = 3  # mails in a row that each break the connection, before the server counts as unavailable
_UID = re.compile(rb"[( ]UID (\d{1,10})", re.IGNORECASE)
_SIZE = re.compile(rb"RFC822\.SIZE (\d{1,12})", re.IGNORECASE)
_BODY = re.compile(rb'BODY\[[^\]]*\] (?:(\{)|"((?:[^"\\]|\\.)*+)"|(NIL))', re.IGNORECASE)
_FIELDS = "RFC822.SIZE BODY.PEEK[HEADER.FIELDS (FROM TO CC BCC SUBJECT DATE MESSAGE-ID RECEIVED)]"


def portions(uids: Iterable[int]) -> Iterator[str]:
    """*uids* as the sets of one command each."""
    ranges: list[list[int]] = []
    for uid in sorted(uids):
        if ranges and ranges[-1][1] == uid - 1:
            ranges[-1][1] = uid
        else:
            ranges.append([uid, uid])
    for start in range(0, len(ranges), MAX_RANGES):
        yield ",".join(f"{low}:{high}" if low < high else str(low) for low, high in ranges[start : start + MAX_RANGES])


def _content(body: re.Match[bytes], literal: bytes | None) -> bytes | ItemError:
    if body[3]:
        return ItemError("The server lists the mail but does not hand it out.")
    if body[1]:
        return too_large() if literal is None else literal
    return re.sub(rb"\\(.)", rb"\1", body[2])


class Broke(SourceUnavailable):
    """Logging in works, but the connection breaks each time."""


class Account(Store):
    def __init__(self, settings: ImapSource, run: Context) -> None:
        super().__init__()
        self._settings, self._run = settings, run
        self._session: Session | None = None

    def boxes(self) -> list[Box]:
        root = "{}@{}:{}".format(self._settings.username, *self._settings.address)
        folders = self.ask(Session.folders)
        self.complete = {root}
        return [ImapBox(self, root, self._settings.account, folder) for folder in folders]

    def ask(self, question: Callable[[Session], T]) -> T:
        return list(self.stream(lambda session: [question(session)]))[0]  # noqa: RUF015 (it must run to its end)

    def stream(self, work: Callable[[Session], Iterable[T]]) -> Iterator[T]:
        """What *work* yields. After a break it is called again, and should go on from where it was."""
        failures, began = 0, self._session is not None
        while True:
            self._run.check_cancelled()
            try:
                if not self._session:
                    self._session = Session(self._settings, self._run.home, self._run.secret, self._run.check_cancelled)
                    began = True
                for result in work(self._session):
                    failures = 0
                    yield result
                return
            except BROKEN as error:
                kind = Broke if self._session and not isinstance(error, TimeoutError) else SourceUnavailable
                self._drop()
                failures += 2 if isinstance(error, TimeoutError) else 1
                if failures > len(PAUSES) or (not began and isinstance(error, ConnectionRefusedError | TimeoutError)):
                    raise kind(str(explain(error, self._settings))) from None
                self._run.sleep(PAUSES[failures - 1])
            except IMAPClientError as error:
                self._drop()
                raise explain(error, self._settings) from None
            except GeneratorExit:  # the rest of an answer is still on its way
                self._drop()
                raise

    def check_cancelled(self) -> None:
        self._run.check_cancelled()

    def _drop(self, politely: bool = False) -> None:
        if self._session:
            self._session.close(politely)
        self._session = None

    def close(self) -> None:
        self._drop(politely=True)


class ImapBox(Box):
    """A key is UIDVALIDITY, a dot and the UID."""

    has_cheap_headers = True

    def __init__(self, account: Account, root: str, name: str, folder: Folder) -> None:
        super().__init__(root, folder.raw.hex(), name, folder.path, folder.unwanted)
        self._account, self._raw = account, folder.raw

    def stamp(self) -> str | None:
        status = self._account.ask(lambda session: session.examine(self._raw, again=True))
        return str(tuple(status)) if status.next_uid else None

    def keys(self, known: Collection[str]) -> Sequence[str]:
        return self._account.ask(lambda session: self._keys(session, known))

    def _keys(self, session: Session, known: Collection[str]) -> list[str]:
        status = session.examine(self._raw)
        start = f"{status.validity}."

        def uids(first: int) -> list[int]:
            found = set()
            for text, _ in session.fetch(f"{first}:*", "UID") if status.mails else ():
                self._account.check_cancelled()
                if (uid := _UID.search(text)) and int(uid[1]) >= first:
                    found.add(int(uid[1]))
            return sorted(found)

        if old := [int(key[len(start) :]) for key in known if key.startswith(start)]:
            new = uids(max(old) + 1)
            # No UID is given twice, so if the numbers add up, nothing was expunged.
            if len(old) + sum(uid < status.next_uid for uid in new) == status.mails:
                return [f"{start}{uid}" for uid in old + new]
        return [f"{start}{uid}" for uid in uids(1)]

    def read(self, keys: Sequence[str]) -> Read:
        return ((key, mail) for key, mail, _ in self._fetch(keys, "BODY.PEEK[]"))

    def headers(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes, int]]:
        for key, fields, text in self._fetch(keys, _FIELDS):
            if isinstance(fields, bytes) and (size := _SIZE.search(text)):
                yield key, fields, int(size[1])

    def _fetch(self, keys: Sequence[str], items: str) -> Iterator[tuple[str, bytes | ItemError, bytes]]:
        """One mail that the server cannot hand out, or that makes it hang up, does not keep back the others."""
        waiting = dict.fromkeys(keys)
        breaks, alone = 0, False

        def work(session: Session) -> Iterator[tuple[str, bytes | ItemError, bytes]]:
            start = f"{session.examine(self._raw).validity}."
            asked = [next(iter(waiting))] if alone and waiting else waiting
            for uids in portions([int(key[len(start) :]) for key in asked if key.startswith(start)]):
                for text, literal in session.fetch(uids, items):
                    uid, body = _UID.search(text), _BODY.search(text)
                    if uid and body and (key := f"{start}{int(uid[1])}") in waiting:
                        del waiting[key]
                        yield key, _content(body, literal), text

        while waiting:
            first = next(iter(waiting))
            try:
                yield from self._account.stream(work)
                if not alone:
                    return
                waiting.pop(first, None)
                breaks = 0
            except (ItemError, Broke) as error:
                if alone:
                    if isinstance(error, Broke) and (breaks := breaks + 1) >= MAX_BREAKS:
                        raise
                    self._account.ask(lambda session: session.examine(self._raw))  # or it is the folder's fault
                    if waiting.pop(first, True) is None:
                        yield first, ItemError(str(error)), b""
            alone = not alone
