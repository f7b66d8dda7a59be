"""The engine for FTP and SFTP. libcurl ends each of their transfers with blocking calls, so each has a thread."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import pycurl

from loops_agent.errors import Cancelled
from loops_agent.net.engine import POLL_SECONDS, Engine, T


class ThreadedEngine(Engine[T]):
    """Conversations go on, and documents are read, on the thread of the run alone."""

    def __init__(self, connections: int, delay: Callable[[], float]) -> None:
        super().__init__(connections, delay)
        self.closed = False
        self._threads = 0
        self._orders: SimpleQueue[pycurl.Curl | None] = SimpleQueue()
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()  # for the thread of the run

    def progress(self, *_: int) -> bool:
        """libcurl's `XFERINFOFUNCTION`: a transfer must not outlive its run."""
        return self.closed

    def next_chunk(self, chunks: Iterator[bytes], end: bytes, /) -> bytes:
        chunk: Future[bytes] = Future()

        def read() -> None:
            try:
                chunk.set_result(next(chunks, end))
            except Exception as error:
                chunk.set_exception(error)

        self._calls.put(read)
        while not self.closed:
            with suppress(TimeoutError):
                chunk.exception(POLL_SECONDS)
            if chunk.done():
                return chunk.result()
        raise Cancelled

    def close(self) -> None:
        self.closed = True
        for line in self._idle:  # saying goodbye blocks too
            self._orders.put(line.curl)
        for _ in range(self._threads):
            self._orders.put(None)
        self._multi.close()

    def _launch(self, curl: pycurl.Curl) -> None:
        if self._threads < len(self._busy):
            self._threads += 1
            threading.Thread(target=self._work, name="transfer", daemon=True).start()
        self._orders.put(curl)

    def _work(self) -> None:
        while curl := self._orders.get():
            code, detail = 0, ""
            try:
                if not self.closed:
                    curl.perform()
            except pycurl.error as error:
                code, detail = int(error.args[0]), curl.errstr_raw().decode(errors="replace")
            if self.closed:
                curl.close()
            else:
                self._calls.put(partial(self._finish, curl, code, detail))

    def _drive(self) -> bool:
        calls = self._calls.qsize()
        for _ in range(calls):
            self._calls.get()()
        return calls > 0

    def _wait(self, seconds: float) -> None:
        try:
            call = self._calls.get(timeout=seconds)
        except Empty:
            return
        call()
