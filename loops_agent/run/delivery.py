"""Takes pending items to the target: decide, act, then record."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from zlib import crc32

from loops_agent.errors import Conflict, Gone, ItemError, NameTaken, NotYet, SourceUnavailable, TargetUnavailable, cause
from loops_agent.items import Document, Item, Parcel
from loops_agent.run.claims import Arbiter
from loops_agent.run.contracts import Crawler, Publisher, Transporter
from loops_agent.run.run import Run
from loops_agent.state.database import transaction
from loops_agent.state.history import Change
from loops_agent.state.schema import DELETE_PENDING, PENDING
from loops_agent.text import counted, safe

BATCH_ITEMS = 512
BATCH_BYTES = 8 * 2**20
RECORD_SECONDS = 0.5
ROUNDS = 4  # of asking for items that are still being written
_NOTHING = Document("", None)


def _is_in_the_way(item: Item, others: Sequence[Item]) -> bool:
    """Whether it is a file where one of *others* needs a folder, or the reverse."""
    key = f"{item.key}/"
    return any(key.startswith(f"{other.key}/") or other.key.startswith(key) for other in others)


class Delivery:
    def __init__(self, run: Run, crawler: Crawler, transporter: Transporter, predefined: dict[str, str]) -> None:
        self._run, self._crawler, self._transporter, self._ledger = run, crawler, transporter, run.ledger
        form = json.dumps([transporter.description(), predefined], sort_keys=True)
        self._describes, self._publishes = transporter.description() is not None, isinstance(transporter, Publisher)
        self.described = crc32(form.encode()) if self._describes else 0
        self.pretends = run.options.dry_run and not self._publishes
        self.outage: TargetUnavailable | None = None
        self.unreadable: SourceUnavailable | None = None
        self._ended: list[Parcel] = []
        self._recorded_at = time.monotonic()
        self._again_at: float | None = None  # when the items that were put back can be asked for
        self._last_round = self._has_sent = False
        self._failed: list[Item] = []  # some of the uploads that failed
        self._endangered: set[tuple[int, bytes]] = set()
        self._arbiter = (
            Arbiter(run, crawler, transporter.destination(), self._flush) if transporter.stores_by_path else None
        )

    def close(self) -> None:
        try:
            self.record()
        finally:
            if self._arbiter:
                self._arbiter.close()

    def at_target(self, work: Callable[[], None]) -> None:
        """Call *work* unless the target is down, and note if it turns out to be."""
        try:
            if not self.outage:
                work()
        except TargetUnavailable as error:
            self.outage = error

    def offer(self, items: Sequence[Item]) -> None:
        """Start on freshly listed items."""
        self._run.expected += len(items)
        (self.skip_unchanged if self.outage else self._deliver)(items)

    def skip_unchanged(self, items: Sequence[Item]) -> None:
        """For a crawl that only queues: an item that was merely touched is not pending."""
        same = []
        for item in items:
            with suppress(ItemError, OSError, SourceUnavailable):  # the transfer will tell
                if item.sha256 and not self._decide(item, item.document or self._crawler.open(item)):
                    same.append(item)
        self._ledger.mark_unchanged(same)
        self._run.result.unchanged += len(same)

    def drain(self) -> None:
        """Deliver whatever else is pending, then delete, and wait for the end of it all.

        While uploads are missing, what has vanished may be their only copy under an old name, so it stays.
        """
        self._drain_uploads()
        if not self.pretends:
            self.at_target(self._transporter.check_uploads)
        missing = [] if self._publishes else self._failed + self._ledger.undelivered()
        waiting = 0
        for items in self._queue(DELETE_PENDING):
            ready = [item for item in items if _is_in_the_way(item, missing)] if missing else items
            waiting += len(items) - len(ready)
            self._delete(ready, missing)
        if waiting:
            self._run.log("warn", f"{counted(waiting, 'deletion')} must wait until all uploads have succeeded.")
        self._drain_uploads()

    def _drain_uploads(self) -> None:
        for round_number in range(1, ROUNDS + 1):
            self._flush()
            while self._again_at and not self._run.must_not_wait and (left := self._again_at - time.monotonic()) > 0:
                self._run.sleep(min(left, 0.1))
            self._again_at, self._last_round = None, round_number == ROUNDS or self._run.must_not_wait
            for items in self._queue(PENDING):
                self._deliver(items)
            self._flush()
            if self._again_at is None or self.outage or self._last_round:
                break

    def _queue(self, state: int) -> Iterator[list[Item]]:
        for items in () if self.outage else self._ledger.queue(state, self._run.result.id):
            self._run.expected += len(items)
            yield items
            if self.outage:
                return

    def _deliver(self, items: Sequence[Item]) -> None:
        parcels: list[Parcel] = []
        same: list[Item] = []
        held = 0
        for item in items:
            if self.outage:
                break
            try:
                document = item.document or self._crawler.open(item)
                item.document = None
                if (parcel := self._decide(item, document)) is None:
                    same.append(item)
                    continue
            except SourceUnavailable as error:
                self.unreadable = error
                continue
            except (ItemError, OSError) as error:
                self._ended.append(Parcel("send", item, item.key, _NOTHING, error=error))
                continue
            parcels.append(parcel)
            self._run.expected_bytes += document.size
            held += document.size if document.data else 0
            if held >= BATCH_BYTES or len(parcels) >= BATCH_ITEMS:
                self._send(parcels)
                parcels, held = [], 0
        self._ledger.mark_unchanged(same)
        self._run.result.unchanged += len(same)
        self._run.handled += len(same)
        self._send(parcels)

    def _decide(self, item: Item, document: Document) -> Parcel | None:
        permissions = self._transporter.permissions(document)
        parcel = Parcel("send", item, item.path or document.path, document, described=self.described ^ permissions)
        if item.sha256 is None or item.size != document.size or item.sha256 != self._digest(document):
            return parcel
        if item.described != parcel.described and (self._describes or permissions or not item.delivered):
            parcel.action = "describe"
            return parcel
        parcel.action = "verify"
        return parcel if self._run.options.verify else None

    def _digest(self, document: Document) -> bytes | None:
        if document.sha256 is None:
            for _ in document.chunks():
                self._send(())  # keeps other transfers moving, and lets the run be cancelled
        return document.sha256

    def _delete(self, items: Sequence[Item], missing: Sequence[Item]) -> None:
        parcels = [Parcel("delete", item, item.path or item.key, _NOTHING) for item in items]
        # The target may take a deletion for that of a colliding name, or of a folder that has the item's name by now.
        for endangered in (self._arbiter.lookalikes(parcels) if self._arbiter else (), *map(self._ledger.below, items)):
            self._ledger.resend(endangered)
            self._endangered.update(item.row for item in endangered if item.sha256)
        blocked = [item for item in missing if _is_in_the_way(item, items)]
        self._ledger.put_back(blocked)
        others = [item for item in self._failed if item not in blocked]  # the blocked ones get another try
        self._run.result.failed -= len(self._failed) - len(others)
        self._failed = others
        self._send(parcels)

    def _send(self, parcels: Sequence[Parcel]) -> None:
        if not self._arbiter or not parcels or self.outage:
            self._start(parcels)
            return
        for group, released in self._arbiter.rounds(parcels):
            if released:
                self._ledger.remove([parcel.item for parcel in released], tombstones=True)
                self._run.handled += len(released)
            self._start(group)

    def _start(self, parcels: Sequence[Parcel]) -> None:
        self._run.check_cancelled()
        if not self.outage and (parcels or self._has_sent):
            self._has_sent = True
            self._ledger.invalidate_before_change(parcels, durably=not self._publishes)
            self._collect(iter([parcels]) if self.pretends else self._transporter.send(parcels))

    def _flush(self) -> None:
        if not self.outage and not self.pretends:
            self._collect(self._transporter.flush())
        self.record()

    def _collect(self, progress: Iterator[Sequence[Parcel]]) -> None:
        try:
            for ended in progress:
                self._ended += ended
                for parcel in ended:
                    parcel.document.release()
                self._run.check_cancelled()
                if len(self._ended) >= BATCH_ITEMS or time.monotonic() > self._recorded_at + RECORD_SECONDS:
                    self.record()
        except TargetUnavailable as error:
            self.outage = error

    def record(self) -> None:
        """Write what has ended to the ledger, in one transaction."""
        run, ledger = self._run, self._ledger
        ended, self._ended, self._recorded_at = self._ended, [], time.monotonic()
        if not ended:
            return
        sent, deleted, verified = [], [], []
        changes: dict[tuple[Change, str], list[str]] = defaultdict(list)
        with transaction(ledger.db):
            for parcel in ended:
                item = parcel.item
                if parcel.action == "send" and (parcel.error is None or parcel.data_confirmed):
                    try:
                        parcel.document.check()
                    except (ItemError, OSError) as error:
                        parcel.error, parcel.data_confirmed = error, False
                if parcel.error is not None:
                    self._record_failure(parcel, parcel.error)
                elif parcel.action == "verify":
                    verified.append(item)
                elif parcel.action == "delete":
                    deleted.append(item)
                    if item.delivered:
                        changes["deleted", item.folder].append(item.name)
                else:
                    sent.append(parcel)
                    if parcel.redundant or item.row in self._endangered:
                        run.result.unchanged += item.row not in self._endangered  # else this run has counted it before
                    else:
                        changes["updated" if item.delivered else "created", item.folder].append(item.name)
            ledger.confirm(sent)
            ledger.mark_unchanged(verified)
            ledger.remove(deleted, tombstones=self._transporter.stores_by_path)
        run.handled += len(ended)
        run.result.unchanged += len(verified)
        run.result.bytes += sum(parcel.document.size for parcel in sent if parcel.action == "send")
        for (change, folder), names in changes.items():
            run.changed(change, folder, names)
        run.save()

    def _record_failure(self, parcel: Parcel, error: Exception) -> None:
        item, message = parcel.item, safe(cause(error))
        if isinstance(error, Gone):
            self._ledger.drop([item])
            self._run.log("info", message, item.key)
            return
        if isinstance(error, NameTaken) and self._arbiter:
            self._arbiter.rename(parcel)
            self._ledger.put_back([item])
            self._again_at = self._again_at or time.monotonic()
            return
        if isinstance(error, Conflict):
            self._ledger.mark_conflict(item)
        if parcel.data_confirmed:
            self._ledger.confirm([parcel], data_only=True)
        elif parcel.action == "send" and parcel.document is not _NOTHING:
            self._ledger.invalidate_hash([item])  # it may have begun as `verify`, which casts no doubt beforehand
        self._ledger.fail([(item, message)])
        if not isinstance(error, NotYet):
            self._run.fail(item.key, message)
            if parcel.action != "delete" and not isinstance(error, Conflict) and len(self._failed) < BATCH_ITEMS:
                self._failed.append(item)
        elif self._last_round:
            self._run.log("warn", message, item.key)
        else:
            self._ledger.put_back([item])
            self._again_at = max(self._again_at or 0, time.monotonic() + error.seconds)
