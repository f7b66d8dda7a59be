"""Downloads one document, unpacks it and checks its hash."""

import hashlib
import zlib
from collections.abc import Callable
from typing import IO

from loops_agent.errors import ItemError
from loops_agent.restore.catalog import Copy
from loops_agent.storage.base import Steps, Storage
from loops_agent.storage.content import GZIP_BITS

_PIECE = 2**20


class Mismatch(ItemError):
    pass


class Download:
    """A `Sink` that writes to *file*, and never more than the metadata says."""

    def __init__(self, copy: Copy, file: IO[bytes], progress: Callable[[int], None]) -> None:
        self._copy, self._file, self._progress = copy, file, progress
        self._limit = copy.metadata.size if copy.metadata else float("inf")
        self.size = 0
        self.reset()

    def reset(self) -> None:
        if self.size:
            self._file.seek(0)
            self._file.truncate()
        metadata, self._hash, self.size = self._copy.metadata, hashlib.sha256(), 0
        self._inflater = zlib.decompressobj(GZIP_BITS) if metadata and metadata.is_packed else None
        self._error: Exception | None = None

    def update(self, data: bytes) -> bool:
        try:
            if not self._inflater:
                self._write(data)
            while self._inflater and self.size <= self._limit and (part := self._inflater.decompress(data, _PIECE)):
                self._write(part)
                data = self._inflater.unconsumed_tail
        except (OSError, zlib.error) as error:
            self._error = error
        return not self._error and self.size <= self._limit

    def _write(self, data: bytes) -> None:
        self.size += len(data)
        self._hash.update(data)
        self._progress(len(data))
        while data:  # a file without a buffer may take only a part
            data = data[self._file.write(data) :]

    def perform(self, storage: Storage) -> Steps[bytes]:
        """Return the SHA-256. Raises `Mismatch` if it is not that of the metadata."""
        if not (yield from storage.get(self._copy.place, self)):
            raise ItemError("It is missing at the target.")
        if isinstance(self._error, OSError):
            raise self._error
        if (metadata := self._copy.metadata) and (self._error or metadata.sha256 != self._hash.digest()):
            raise Mismatch("The copy at the target does not have the SHA-256 that its metadata names.")
        return self._hash.digest()
