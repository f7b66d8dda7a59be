"""Which items, of any job, claim a path at a destination. An item's row is its claim."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from loops_agent.items import Item, Parcel, with_service
from loops_agent.state.collisions import fold_path, path_key
from loops_agent.state.database import encode, transaction
from loops_agent.state.ledger import ITEM_COLUMNS, Ledger, item_of
from loops_agent.state.schema import PENDING

_ALIKE = """items i INDEXED BY items_alike CROSS JOIN folders f ON f.id = i.folder
    WHERE i.likeness IN (SELECT value FROM json_each(?1)) AND f.job IN (SELECT value FROM json_each(?2))"""


class Claim(NamedTuple):
    """Another item's claim to a path, or to one that some servers take for it."""

    item: Item
    is_exact: bool
    is_own: bool  # of the same job
    is_pending: bool

    @property
    def is_delivered(self) -> bool:
        return bool(self.item.sha256 or self.item.delivered)


class Claims:
    def __init__(self, ledger: Ledger, service: str) -> None:
        self._ledger, self._db, self._service = ledger, ledger.db, service
        self._db.execute("UPDATE jobs SET service = ?1 WHERE id = ?2 AND service IS NOT ?1", (service, ledger.job))

    def enter(self, parcels: Sequence[Parcel]) -> None:
        """Record the paths of *parcels*, where the ledger has other ones."""
        moved = [parcel for parcel in parcels if parcel.path != (parcel.item.path or parcel.item.key)]
        self._ledger.update("path = ?, likeness = ?", [(encode(p.path), path_key(p.path), *p.item.row) for p in moved])
        for parcel in moved:
            parcel.item.path = parcel.path

    def others(self, parcels: Sequence[Parcel]) -> dict[tuple[int, bytes], list[Claim]]:
        """Return the claims of other items, by the row of each parcel that has any."""
        db, own, keys = self._db, self._ledger.job, [path_key(parcel.path) for parcel in parcels]
        query = "SELECT j.id, j.name, j.service FROM jobs own JOIN jobs j USING (destination) WHERE own.id = ?"
        services = {
            job: service or self._service  # a job that has not run since the upgrade may have any
            for job, name, service in db.execute(query, (own,))
            if job == own or name in self._ledger.peers
        }
        jobs = json.dumps([*services])
        query = f"SELECT i.likeness FROM {_ALIKE} GROUP BY i.likeness HAVING count(*) > 1"
        if not (contested := [key for (key,) in db.execute(query, (json.dumps(keys), jobs))]):
            return {}
        groups = defaultdict(list)
        query = f"SELECT i.likeness, f.job, i.state, f.path, i.folder, i.name, {ITEM_COLUMNS} FROM {_ALIKE}"
        for key, job, state, *row in db.execute(query, (json.dumps(contested), jobs)):
            item = item_of(row)
            groups[key].append((item, with_service(item.path or item.key, services[job]), job, state))
        found = defaultdict(list)
        for parcel, key in zip(parcels, keys, strict=True):
            wanted = with_service(parcel.path, self._service)
            for item, path, job, state in groups.get(key, ()):
                if item.row != parcel.item.row and fold_path(path) == fold_path(wanted):
                    found[parcel.item.row].append(Claim(item, path == wanted, job == own, state == PENDING))
        return dict(found)

    def invalidate(self, items: Sequence[Item]) -> None:
        """The content that *items* share is about to be replaced, so their jobs are to look at them again."""
        with transaction(self._db):
            self._ledger.update("sha256 = NULL, fingerprint = NULL", [item.row for item in items])
            self._ledger.invalidate_digests(items)
