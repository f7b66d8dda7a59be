"""Shows runs on the terminal."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from loops_agent.run.run import Observer, Run
from loops_agent.state.history import Event, Result
from loops_agent.text import printable

MAX_REMARKS = 200
MAX_SHOWN = 20  # problems of one run


def print_result(result: Result, summary: str, as_json: bool) -> None:
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(result), indent=0).decode(), flush=True)
        return
    dry = " (dry run)" if result.dry_run else ""
    print(printable(f"{result.job}: {summary}{dry}: {result.status}, {result.counts()}"), flush=True)
    if result.message:
        print(f"  {result.message}")
    if result.held:
        which = f" --hold {result.hold}" if result.hold else ""
        print(f"  To delete them, run again with --confirm-delete{which}.")


class Problems(Observer):
    """Prints the first warnings and errors of a run, and its first remarks on items."""

    def __init__(self) -> None:
        self._shown = self._remarks = 0

    def event(self, run: Run, event: Event) -> None:
        self.show(event)

    def show(self, event: Event) -> None:
        if event.level == "info" and event.item:
            self._remarks += 1
            if self._remarks <= MAX_REMARKS:
                print(f"{printable(event.item)}: {event.message}", file=sys.stderr)
        elif event.level in ("warn", "error"):
            self._shown += 1
            if self._shown <= MAX_SHOWN:
                print(f"{printable(event.item)}: {event.message}" if event.item else event.message, file=sys.stderr)
            elif self._shown == MAX_SHOWN + 1:
                print("Further problems are listed in the browser.", file=sys.stderr)


@contextmanager
def progress_bar(latest: Callable[[], Result | None]) -> Iterator[None]:
    """Keep a bar for *latest* on the terminal, if there is one."""
    if not sys.stderr.isatty():
        yield
        return
    ended = threading.Event()

    def draw() -> None:
        if ended.wait(0.3):
            return
        from tqdm import tqdm

        with tqdm(unit=" items", leave=False) as bar:
            while not ended.wait(0.2):
                if now := latest():
                    bar.n = now.created + now.updated + now.deleted + now.unchanged + now.failed
                    bar.total = bar.n + now.pending
                    bar.set_description(now.job)

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def on_interrupt(cancel: Callable[[], object]) -> Iterator[None]:
    """Let the first Ctrl-C or termination call *cancel*. The second one ends the program."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        cancel()

    before = [signal.signal(number, handle) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
