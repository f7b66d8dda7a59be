"""Writes to one destination on a thread of its own, so that a slow or broken one holds nothing up."""

import logging
import os
import queue
import sys
import threading
import time
from contextlib import closing
from logging.handlers import RotatingFileHandler, SysLogHandler
from pathlib import Path

from loops_agent.config import units
from loops_agent.errors import cause
from loops_agent.home import Home
from loops_agent.logger.lines import Line, render
from loops_agent.logger.settings import Destination
from loops_agent.text import counted

MAX_WAITING = 20_000  # lines


class _Raising(logging.Handler):
    def handleError(self, record: logging.LogRecord) -> None:
        raise


class _File(_Raising, RotatingFileHandler):
    def _open(self):  # type: ignore[no-untyped-def]
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))


class _Syslog(_Raising, SysLogHandler):
    ident = "loops-agent: "


class _Stdout(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if sys.__stdout__:  # twistd turns `sys.stdout` into a log; and a blocked buffer would hold its lock at exit
            os.write(sys.__stdout__.fileno(), f"{record.msg}\n".encode(sys.__stdout__.encoding, "backslashreplace"))


class LogWriter:
    def __init__(self, destination: Destination, home: Home) -> None:
        self.destination, self._home = destination, home
        self.problem = ""  # why the last line could not be written
        self._waiting: queue.SimpleQueue[Line | None] = queue.SimpleQueue()
        self._lost = 0
        self._thread = threading.Thread(target=self._work, name="log", daemon=True)
        self._thread.start()

    def write(self, line: Line) -> None:
        if self._waiting.qsize() < MAX_WAITING:
            self._waiting.put(line)
        else:
            self._lost += 1

    def close(self, seconds: float = 0) -> None:
        """End when all is written, and wait up to *seconds* for that."""
        self._waiting.put(None)
        self._thread.join(seconds)

    def _open(self) -> logging.Handler:
        destination = self.destination
        if destination.to == "stdout":
            return _Stdout()
        if destination.to == "syslog":
            host, _, port = destination.address.partition(":")
            return _Syslog(destination.address if host.startswith("/") else (host, int(port or 514)))
        path = Path(self._home.resolve(destination.path))
        path.parent.mkdir(parents=True, exist_ok=True)
        return _File(path, maxBytes=units.size(destination.max_size), backupCount=destination.keep)

    def _work(self) -> None:
        """The destination is opened for each burst of lines, so that it recovers from whatever happened to it."""
        while line := self._waiting.get():
            try:
                with closing(self._open()) as handler:
                    if lost := self._lost:
                        self._emit(handler, Line(time.time(), "warn", f"Not written here: {counted(lost, 'line')}."))
                        self._lost -= lost
                    while line:
                        self._emit(handler, line)
                        self.problem = ""
                        if self._waiting.empty():
                            break
                        line = self._waiting.get()
            except (OSError, UnicodeError) as error:
                self.problem, self._lost = cause(error), self._lost + 1
            if line is None:
                return

    def _emit(self, handler: logging.Handler, line: Line) -> None:
        level = "WARNING" if line.level == "warn" else line.level.upper()
        handler.emit(logging.makeLogRecord({"msg": render(line, self.destination), "levelname": level}))
