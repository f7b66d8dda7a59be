"""Knows, from the API itself, which resources this crawler has posted, so that no local state is needed for that.

Where the client picks ids, they say it all. Elsewhere the mark in each resource has to be read, and the ledger
remembers what was read.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from twisted.internet.defer import Deferred, FirstError, gatherResults

from loops_agent.errors import ItemError, TargetUnavailable
from loops_agent.run.context import Context
from loops_agent.transporter.resources_api.api import Api

MARK = "X-Ressources-Url-Crawler-Source"
READERS = 16


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Inventory:
    """A label is `CRAWLER+IDENTITY.VERSION`: hashes of a resource's `url` and of its content."""

    def __init__(self, api: Api, run: Context, crawler_id: str, destination: str) -> None:
        self._api, self._run, self._crawler_id = api, run, crawler_id
        self._label = re.compile(rf"{re.escape(crawler_id)}\+([0-9a-f]{{32}})\.[0-9a-f]{{32}}")
        self._prefix = f"label {digest(destination.encode())[:8]} "
        self._labels: dict[str, dict[str, str]] = defaultdict(dict)  # by identity and id
        self._learnt: dict[str, str | None] = {}

    def load(self) -> None:
        """Blocks."""
        ids = self._api.wait(self._api.ids())
        if self._api.takes_ids:
            for id in ids:
                self._enter(id, id)
            return
        memos = dict(self._run.ledger.memos("label "))
        unread = []
        for id in ids:
            if (label := memos.pop(self._prefix + id, None)) is None or self._run.options.verify:
                unread.append(id)
            else:
                self._enter(id, label)
        self._learnt = dict.fromkeys(memos)
        try:
            self._api.wait(self._read_all(unread))
        except ItemError as error:  # it may be one of ours, which must not be posted again
            raise TargetUnavailable(str(error)) from None

    def save(self) -> None:
        """Blocks. Call it when no request is under way."""
        self._run.ledger.remember(self._learnt)

    def others_than(self, names: Iterable[str]) -> set[str]:
        """The identities of what this crawler has posted beyond *names*."""
        return {identity for identity, held in self._labels.items() if held} - {digest(n.encode()) for n in names}

    async def versions(self, identity: str) -> dict[str, str]:
        """Labels by id. The server may have given an id to another resource since it was read."""
        if not self._api.takes_ids:
            for id in [id for id in self._labels[identity] if self._prefix + id not in self._learnt]:
                label = await self._read(id)
                del self._labels[identity][id]
                self._note(id, label)
        return dict(self._labels[identity])

    def label(self, identity: str, version: str) -> str:
        return f"{self._crawler_id}+{identity}.{version}"

    async def post(self, resource: dict[str, Any], label: str, source: str, metadata: dict[str, str]) -> None:
        with suppress(ValueError):  # a query may hold a token, and the API shows the mark to others
            source = urlsplit(source)._replace(query="", fragment="").geturl()
        mark = {"crawler": self._crawler_id, "url": source, "id": label} | ({"metadata": metadata} if metadata else {})
        self._note(await self._api.post(resource | {MARK: mark}, label), label)

    async def delete(self, identity: str, id: str) -> None:
        await self._api.delete(id)
        del self._labels[identity][id]

    def _enter(self, id: str, label: str) -> None:
        if ours := self._label.fullmatch(label):
            self._labels[ours[1]][id] = label

    def _note(self, id: str, label: str | None) -> None:
        self._enter(id, label or "")
        if not self._api.takes_ids:
            self._learnt[self._prefix + id] = label

    async def _read(self, id: str) -> str | None:
        """Empty if it is another crawler's, and `None` if it is not there."""
        if (resource := await self._api.get(id)) is None:
            return None
        label = mark.get("id") if isinstance(mark := resource.get(MARK), dict) else None
        return label if isinstance(label, str) and self._label.fullmatch(label) else ""

    async def _read_all(self, ids: list[str]) -> None:
        async def reader() -> None:
            try:
                while ids:
                    self._note(id := ids.pop(), await self._read(id))
            finally:
                ids.clear()

        try:
            await gatherResults([Deferred.fromCoroutine(reader()) for _ in range(READERS)], consumeErrors=True)
        except FirstError as error:
            error.subFailure.raiseException()
