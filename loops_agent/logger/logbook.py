"""The log: all its destinations, and the copy that the browser reads."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from loops_agent.home import Home
from loops_agent.logger.lines import LEVELS, Line
from loops_agent.logger.log_writer import LogWriter
from loops_agent.logger.settings import Destination
from loops_agent.run.run import Observer, Run
from loops_agent.state.history import Changed, Event, Level
from loops_agent.text import safe

_VIEWED = Destination(format="json", path="logs/recent.jsonl", max_size="1 MB", keep=1)


class Logbook:
    def __init__(self, home: Home, destinations: list[Destination]) -> None:
        self._home = home
        self._writers: dict[Destination, LogWriter] = {}
        self.configure(destinations)

    def configure(self, destinations: list[Destination]) -> None:
        old = self._writers
        self._writers = {each: old.get(each) or LogWriter(each, self._home) for each in {_VIEWED, *destinations}}
        for destination in old.keys() - self._writers.keys():
            old[destination].close()

    def wants(self, level: Level) -> bool:
        return any(LEVELS.index(level) >= LEVELS.index(destination.level) for destination in self._writers)

    def write(self, line: Line) -> None:
        for destination, writer in self._writers.items():
            if LEVELS.index(line.level) >= LEVELS.index(destination.level):
                writer.write(line)

    def problems(self) -> list[str]:
        return [
            f"The log cannot be written to {each.path if each.to == 'file' else each.to}: {writer.problem}."
            for each, writer in self._writers.items()
            if writer.problem
        ]

    def close(self) -> None:
        writers, self._writers = self._writers, {}
        for writer in writers.values():
            writer.close(0.5)

    def recent(self, limit: int, level: Level, text: str) -> list[Line]:
        """The newest first, of at least *level*, that hold *text* in any letter case. Blocks."""
        found: list[Line] = []
        levels, text, decode = LEVELS[LEVELS.index(level) :], text.casefold(), msgspec.json.Decoder(Line).decode
        for suffix in ("", ".1"):
            with suppress(FileNotFoundError), open(self._home.resolve(_VIEWED.path + suffix), "rb") as file:
                for raw in reversed(file.readlines()):
                    with suppress(ValueError):  # a full disk leaves half a line
                        line = decode(raw)
                        if line.level in levels and text in f"{line.job}: {line.item}: {line.message}".casefold():
                            found.append(line)
                    if len(found) >= limit:
                        return found
        return found


class RunLog(Observer):
    """Turns what runs tell into lines."""

    def __init__(self, write: Callable[[Line], None], wants: Callable[[Level], bool]) -> None:
        self._write, self._wants = write, wants

    def _line(self, run: Run, at: float | None, level: Level, message: str, item: str = "") -> None:
        self._write(Line(at or 0, level, message, safe(run.name), run.result.id, safe(item)))

    def started(self, run: Run) -> None:
        self._line(run, run.result.started, "info", "dry run started" if run.options.dry_run else "started")

    def event(self, run: Run, event: Event) -> None:
        self._line(run, event.at, event.level, event.message, event.item or "")

    def changed(self, run: Run, changed: Changed) -> None:
        if self._wants("debug") and not run.options.dry_run:
            for name in changed.names:
                self._line(run, changed.at, "debug", changed.change, f"{changed.folder}/{name}".lstrip("/"))

    def ended(self, run: Run) -> None:
        result = run.result
        level: Level = "warn" if result.status in ("partial", "failed") else "info"
        self._line(run, result.ended, level, f"{result.status}, {result.counts()}")
