"""The crawler for all sources of mail. A mail is known by its content, so it stays the same item wherever it goes."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from posixpath import commonpath
from typing import TYPE_CHECKING

from loops_agent.crawler.mail.box import Box, Store, unread
from loops_agent.crawler.mail.filter import MailFilter
from loops_agent.crawler.mail.index import BoxNote, Index, Notes
from loops_agent.crawler.mail.names import folder_of
from loops_agent.crawler.mail.settings import MailSource
from loops_agent.errors import Gone, ItemError, SourceUnavailable
from loops_agent.items import Covered, Document, Finding, Item, Listing, Skipped
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler
from loops_agent.state.schema import PENDING

if TYPE_CHECKING:
    from loops_agent.crawler.mail.ingest import Ingest
    from loops_agent.crawler.mail.refetch import Refetch

# A memo with the filters under which all mail was last listed. The ledger drops a pending item that cannot be found or
# no longer passes, and takes it up again only if it is listed again.
LISTED_BY = "listed by"
RESHAPING = "2"  # changes with the rules of `parts`, so that mails are taken apart again


class MailCrawler(Crawler):
    service = "mail"

    def __init__(self, settings: MailSource, run: Context) -> None:
        self._settings, self._run, self._filter = settings, run, MailFilter(settings)
        self._store: Store = settings.store(run)
        self._shape = f"{settings.content[0]}{settings.attachments[0]}"
        self._shape += "" if self._shape == "bk" else RESHAPING
        self._roots: list[str] = []
        self._outage = ""

    @cached_property
    def _index(self) -> Index:
        return Index(self._run.ledger)

    @cached_property
    def _ingest(self) -> "Ingest":
        from loops_agent.crawler.mail.ingest import Ingest  # which a run with nothing new does without

        return Ingest(self._settings, self._run, self._filter, self._index, self._shape)

    @cached_property
    def _refetch(self) -> "Refetch":
        from loops_agent.crawler.mail.refetch import Refetch

        return Refetch(self._settings, self._run, self._filter, self._index)

    def crawl(self) -> Iterator[Finding]:
        try:
            yield from self._crawl()
        except SourceUnavailable as error:
            self._outage = str(error)
            raise

    def _crawl(self) -> Iterator[Finding]:
        run, index = self._run, self._index
        pending, (_, deleting, describing, *_) = run.ledger.count(PENDING), run.requirements
        boxes = self._store.boxes()
        self._filter.check_folders(box.folder for box in boxes)
        yield from self._store.problems
        taken: dict[Box, str | None] = {}  # with their stamps
        for box in boxes:
            if reason := self._filter.folder(box.folder, box.unwanted):
                yield Skipped(folder_of(box), reason)
            else:
                taken[box] = self._stamp(box)
        self._roots = self._named(taken)
        if boxes and not taken:
            run.log("warn", "None of the mail folders is taken. Check the setting “folders”.")
        changed = [
            box
            for box, stamp in taken.items()
            if not stamp or run.options.verify or index.boxes.get(box.id) != BoxNote(box.root, stamp)
        ]
        if len(changed) > 1 and describing and not run.options.dry_run:
            yield from self._ingest.find_copies(changed)
        sound = not self._store.problems
        for box in changed:
            try:
                sound &= yield from self._ingest.update(box, taken[box])
            except (ItemError, OSError) as error:
                sound = False
                yield unread(folder_of(box), f"The mail folder {box.folder or box.account}", error)
        for lost in index.boxes.keys() - {box.id for box in boxes}:
            if index.boxes[lost].root in self._store.complete:
                yield from self._ingest.forget(lost)
        rules = ascii((self._filter.version, self._settings.folders))
        if deleting or (run.ledger.memo(LISTED_BY) != rules and index.boxes):
            # A mail that has left one folder may be in another that was not read, or was read before it came.
            cover = deleting and sound and (not changed or all(self._stamp(box) == taken[box] for box in taken))
            yield from self._everything({box.id for box in taken}, rules, cover)
        else:
            listed = self._ingest.listed if changed else 0
            memo: Notes = {} if index.boxes else {LISTED_BY: rules}
            yield Listing("", {}, memo=memo, unchanged=max(0, index.offered - listed - pending))

    def _named(self, taken: Iterable[Box]) -> list[str]:
        """The mail folders that the job names, now or earlier: by pattern, or as one of several stores."""
        known = json.loads(self._run.ledger.memo("roots") or "[]")
        boxes = list(taken)
        stores: dict[str, list[str]] = {}
        for box in boxes:
            stores.setdefault(box.root, []).append(folder_of(box))
        named = [folder_of(box) for box in boxes if self._filter.names_folders] + list(map(commonpath, stores.values()))
        if (roots := sorted({*known, *named})) != known:
            self._run.ledger.remember({"roots": json.dumps(roots)})
        return roots

    def roots(self) -> list[str]:
        return self._roots

    def _stamp(self, box: Box) -> str | None:
        self._run.check_cancelled()
        try:
            return (stamp := box.stamp()) and f"{stamp} {self._filter.version} {self._shape}"
        except (ItemError, OSError):  # reading it will report that
            return None

    def _everything(self, taken: set[str], rules: str, cover: bool) -> Iterator[Finding]:
        """List from the index what this run has not, so that the rest counts as vanished."""
        accounts, offered = set(), 0
        for portion in self._index.mails():
            listings: dict[str, Listing] = {}
            for identity, mail in portion:
                offered += mail.weight
                accounts.add(mail.folder.partition("/")[0])
                if mail.places and mail.listed != self._run.id:
                    listing = listings.setdefault(mail.folder, Listing(mail.folder, {}))
                    if mail.refused != self._filter.version and any(box in taken for box, _ in mail.places):
                        listing.fingerprints |= dict.fromkeys(mail.names, mail.shape)
                        listing.locators |= dict.fromkeys(mail.names, identity)
                    else:
                        listing.left_out |= dict.fromkeys(mail.names, "it no longer passes the filters")
            yield from listings.values()
        yield Listing("", {}, memo={LISTED_BY: rules, "offered": str(offered)})
        yield from map(Covered, sorted(accounts) if cover else ())

    def open(self, item: Item) -> Document:
        if self._outage:  # one refused login is enough
            raise SourceUnavailable(self._outage)
        try:
            return self._refetch.document(item)
        except Gone:
            self._run.ledger.remember({LISTED_BY: None})
            raise
        except SourceUnavailable as error:
            self._outage = str(error)
            raise

    def close(self) -> None:
        self._store.close()
        if "_refetch" in self.__dict__:
            self._refetch.close()
