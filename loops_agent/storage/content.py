"""Reads a file back, to learn its hash."""

import hashlib
import zlib

from loops_agent.storage.base import Steps, Storage

GZIP_BITS = 31
_PIECE = 2**20


class Buffer:
    """A `Sink` for a small file, which is not read far beyond *limit* bytes."""

    def __init__(self, limit: int) -> None:
        self._limit, self.data = limit, b""

    def reset(self) -> None:
        self.data = b""

    def update(self, data: bytes) -> bool:
        self.data += data
        return len(self.data) <= self._limit


class Content:
    """A `Sink`: the hash of a file, which is not read far beyond *limit* bytes.

    With *inflate*, a gzip file also has the hash of what it holds.
    """

    def __init__(self, limit: float, inflate: bool) -> None:
        self._limit, self._inflate = limit, inflate
        self.reset()

    def reset(self) -> None:
        self._hash, self.size = hashlib.sha256(), 0
        self._inflater = zlib.decompressobj(GZIP_BITS) if self._inflate else None
        self._inner, self._inner_size = hashlib.sha256(), 0

    def update(self, data: bytes) -> bool:
        """False says that this is enough."""
        self._hash.update(data)
        self.size += len(data)
        try:
            while self._inflater and not self.is_too_long and (part := self._inflater.decompress(data, _PIECE)):
                self._inner.update(part)
                self._inner_size += len(part)
                data = self._inflater.unconsumed_tail
        except zlib.error:
            self._inflater = None
        return not self.is_too_long

    @property
    def is_too_long(self) -> bool:
        return max(self.size, self._inner_size) > self._limit

    @property
    def sha256(self) -> bytes:
        return self._hash.digest()

    @property
    def inner_sha256(self) -> bytes:
        """Empty unless it was whole gzip."""
        return self._inner.digest() if self._inflater and self._inflater.eof else b""


def read(storage: Storage, path: bytes, limit: float = float("inf"), inflate: bool = False) -> Steps[Content | None]:
    content = Content(limit, inflate)
    return content if (yield from storage.get(path, content)) else None
