"""Decides what happens when several items, of one job or of several, want one path at a target."""

import hashlib
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from loops_agent.errors import Gone, ItemError
from loops_agent.items import Item, Parcel
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler
from loops_agent.state.claims import Claim, Claims
from loops_agent.state.collisions import fold_path
from loops_agent.state.database import encode


class Arbiter:
    """Jobs with one destination share a lock while they send. One that touches another's paths takes it alone.

    *flush* waits until all that is under way is recorded.
    """

    def __init__(self, run: Context, crawler: Crawler, destination: str, flush: Callable[[], None]) -> None:
        self._run, self._crawler, self._flush = run, crawler, flush
        self._claims = Claims(run.ledger, crawler.service)
        self._name = f"paths-{hashlib.sha256(encode(destination)).hexdigest()[:16]}"
        self._lock = ExitStack()
        self._shared: bool | None = None

    def close(self) -> None:
        self._lock.close()
        self._shared = None

    def _hold(self, shared: bool) -> None:
        if self._shared is not shared and not self._run.options.dry_run:
            self.close()
            self._lock.enter_context(self._run.holding(self._name, shared))
            self._shared = shared

    def rounds(self, parcels: Sequence[Parcel]) -> Iterator[tuple[list[Parcel], list[Parcel]]]:
        """Yield groups of parcels to send, each with the deletions that only give up a claim."""
        self._hold(shared=True)
        self._claims.enter(parcels)
        claims = self._claims.others(parcels)
        yield [parcel for parcel in parcels if parcel.item.row not in claims], []
        if not (waiting := [parcel for parcel in parcels if parcel.item.row in claims]):
            return
        self._flush()
        self._hold(shared=all(claim.is_own for each in claims.values() for claim in each))
        while waiting:
            first = {fold_path(parcel.path): parcel for parcel in reversed(waiting)}
            waiting = [parcel for parcel in waiting if first[fold_path(parcel.path)] is not parcel]
            yield self._settle([*first.values()])
            self._flush()
        self._hold(shared=True)

    def _settle(self, parcels: list[Parcel]) -> tuple[list[Parcel], list[Parcel]]:
        claims, sending, released = self._claims.others(parcels), [], []
        for parcel in parcels:
            others = claims.get(parcel.item.row, [])
            if parcel.action != "delete":
                self._place(parcel, [claim for claim in others if claim.is_delivered])
            elif any(claim.is_exact and (claim.is_delivered or claim.is_pending) for claim in others):
                released.append(parcel)
                continue
            sending.append(parcel)
        return sending, released

    def lookalikes(self, parcels: Sequence[Parcel]) -> list[Item]:
        """Return the items that the target may delete in place of *parcels*."""
        return [claim.item for each in self._claims.others(parcels).values() for claim in each if not claim.is_exact]

    def _place(self, parcel: Parcel, others: list[Claim]) -> None:
        item, sharing = parcel.item, [claim.item for claim in others if claim.is_exact]
        hashes = {claim.item.sha256 for claim in others if not claim.is_exact and not self._was_renamed(claim)}
        parcel.colliding_hashes = {sha256 for sha256 in hashes if sha256}
        if not sharing or parcel.action == "describe":
            return
        try:
            differing = [other for other in sharing if other.sha256 != parcel.document.digest()]
        except (ItemError, OSError):  # the transfer will tell
            differing = sharing
        if any(not self._crawler.has_global_keys or other.key != item.key for other in differing):
            if parcel.action == "send":
                self.rename(parcel)
            return
        known = [other for other in sharing if other.sha256]
        if latest := max(known, key=lambda other: other.delivered or 0, default=None):
            item.sha256, item.size, item.receipt = latest.sha256, latest.size, latest.receipt
            item.stored, item.dated, parcel.shared = latest.stored, latest.dated, True
        self._claims.invalidate(differing)

    def _was_renamed(self, claim: Claim) -> bool:
        """Then the new name may take the place of the old one."""
        try:
            if claim.is_own:
                self._crawler.open(claim.item)
        except (ItemError, OSError) as error:
            return isinstance(error, Gone)
        return False

    def rename(self, parcel: Parcel) -> None:
        """Give the latecomer a path of its own, which it keeps from now on."""
        item, (stem, extension) = parcel.item, posixpath.splitext(parcel.path)
        suffix = hashlib.sha256(encode(f"{self._run.ledger.name}/{item.key}")).hexdigest()[:8]
        parcel.path, parcel.colliding_hashes = f"{stem}~{suffix}{extension}", None
        item.sha256 = item.delivered = item.conflict = item.receipt = None
        self._run.ledger.invalidate_hash([item])
        self._claims.enter([parcel])
        self._run.log("info", f"Another document has its name, so it is stored as {parcel.path}.", item.key)
