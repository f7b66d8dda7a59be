"""Limits how fast documents flow to a site."""

import threading
import time
from collections.abc import Iterator

from loops_agent.config import units
from loops_agent.items import Document
from loops_agent.media import content_type
from loops_agent.run.context import Context
from loops_agent.transporter.loops.settings import LoopsTarget, rate

_PIECES = 50  # a second, so that no wait is long
_BURST_SECONDS = 0.25
_lock = threading.Lock()
_spent_until: dict[str, float] = {}  # by address, for all runs


class Bandwidth:
    def __init__(self, settings: LoopsTarget, run: Context) -> None:
        self._url, self._run, self._rate = settings.url, run, rate(settings.bandwidth)
        self._window = units.window(settings.bandwidth_between) if settings.bandwidth_between else None

    def limited(self, document: Document) -> Document:
        return _Limited(document, self)

    def pace(self, chunk: bytes) -> Iterator[bytes]:
        now = time.localtime()
        if self._window and not self._window.holds(now.tm_hour * 60 + now.tm_min):
            yield chunk
            return
        step = self._rate // _PIECES
        for start in range(0, len(chunk), step):
            piece, moment = chunk[start : start + step], time.monotonic()
            with _lock:
                due = max(_spent_until.get(self._url, 0), moment - _BURST_SECONDS) + len(piece) / self._rate
                _spent_until[self._url] = due
            self._run.sleep(max(0, due - moment))
            yield piece


class _Limited(Document):
    __slots__ = ("_bandwidth", "_document")

    def __init__(self, document: Document, bandwidth: Bandwidth) -> None:
        super().__init__(document.path, None, (), document.modified, content_type(document))
        self._document, self._bandwidth, self.size = document, bandwidth, document.size

    def chunks(self) -> Iterator[bytes]:
        for chunk in self._document.chunks():
            yield from self._bandwidth.pace(chunk)

    def digest(self) -> bytes:
        return self._document.digest()
