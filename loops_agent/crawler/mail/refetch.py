"""Finds the content of a mail that was listed earlier, wherever it is now."""

from functools import cached_property

from loops_agent.crawler.mail.box import Box
from loops_agent.crawler.mail.filter import MailFilter
from loops_agent.crawler.mail.headers import Header
from loops_agent.crawler.mail.index import Index
from loops_agent.crawler.mail.ingest import BATCH_BYTES, identify, maker, prefix
from loops_agent.crawler.mail.settings import MailSource
from loops_agent.errors import Gone, ItemError
from loops_agent.items import Document, Item
from loops_agent.run.context import Context


class Refetch:
    """It has a store of its own, as the crawl's may be in the middle of an answer."""

    def __init__(self, settings: MailSource, run: Context, mail_filter: MailFilter, index: Index) -> None:
        self._run, self._filter, self._index = run, mail_filter, index
        self._store, self._maker = settings.store(run), maker(settings, run)
        self._last: tuple[str, dict[str, Document]] = ("", {})  # a mail and its attachments are asked for in a row
        self._ahead: dict[tuple[str, str], bytes | ItemError | None] = {}

    @cached_property
    def _boxes(self) -> dict[str, Box]:
        return {box.id: box for box in self._store.boxes() if not self._filter.folder(box.folder, box.unwanted)}

    def document(self, item: Item) -> Document:
        identity, name = item.locator or "", item.name
        self._run.check_cancelled()
        if self._last[0] != identity or name not in self._last[1]:
            self._last = identity, self._documents(identity, item)
        if name not in self._last[1]:
            raise Gone("Left out: attachments are no longer delivered by themselves.")
        return self._last[1].pop(name)

    def _read(self, box: Box, key: str, item: Item) -> bytes | ItemError | None:
        """Asking a server for each mail by itself is slow, so those that are pending next come with it."""
        if (box.id, key) not in self._ahead:
            keys, room = {key: None}, BATCH_BYTES
            for identity in self._run.ledger.next_locators(item, 100):
                if (mail := self._index.mail(identity)) and (room := room - mail.size) > 0:
                    keys |= dict.fromkeys([each for place, each in mail.places if place == box.id][:1])
            self._ahead = dict.fromkeys((box.id, each) for each in keys)
            try:
                self._ahead |= {(box.id, each): data for each, data in box.read(list(keys))}
            except BaseException:
                self._ahead = {}
                raise
        return self._ahead.pop((box.id, key))

    def _documents(self, identity: str, item: Item) -> dict[str, Document]:
        mail, failure = self._index.mail(identity), None
        places = [(self._boxes[box], key) for box, key in (mail.places if mail else ()) if box in self._boxes]
        for box, key in places:
            try:
                data = self._read(box, key, item)
            except (ItemError, OSError) as error:
                failure = error
                continue
            if isinstance(data, ItemError):
                failure = data
            elif mail and data is not None and identify(box, data) == identity:
                if reason := self._filter.mail(header := Header(data), len(data)):
                    mail.refused, self._index.unsaved[identity] = self._filter.version, mail
                    self._run.ledger.remember(dict([self._index.mail_note(identity)]))
                    raise Gone(f"Left out: {reason}.")
                sent, folders = header.sent(), list(dict.fromkeys(box.folder for box, _ in places))
                return self._maker.documents(data, header, sent and sent[0], prefix(mail), mail.stem, folders)
        if failure:
            raise failure
        if mail and len(places) < len(mail.places) and self._store.problems:
            raise ItemError(self._store.problems[0].reason)
        raise Gone("The mail is no longer where it was. If it has moved, the next crawl finds it.")

    def close(self) -> None:
        self._store.close()
