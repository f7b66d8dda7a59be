"""Writes all new documents aside, and then puts them in place in an order that is safe for readers and for a crash."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum, auto
from pathlib import Path
from typing import BinaryIO, NamedTuple

from loops_agent.durable import sync
from loops_agent.run.context import Context
from loops_agent.transporter.resourcesync import sitemaps
from loops_agent.transporter.resourcesync.layout import CAPABILITIES, Layout
from loops_agent.transporter.resourcesync.sitemaps import Head

_ASIDE = ".staged"


class Turn(IntEnum):
    """What is linked to comes before the link. A change is in the history before a resource list shows it."""

    PACKAGE = auto()
    NEW_CHANGES = auto()
    CHANGE_INDEX = auto()
    OLD_CHANGES = auto()
    NEW_FILES = auto()
    FILE_INDEX = auto()
    OLD_FILES = auto()
    DUMP = auto()
    CAPABILITIES = auto()


class SitemapData(NamedTuple):
    """A document that a run wrote, or would write."""

    resource_count: int
    ordinal: int  # -1 if it is not numbered
    uri: str
    path: str
    capability_name: str
    document_saved: bool


def make_public(folder: str) -> None:
    """Make a folder that a web server can enter, whatever the umask of a daemon is."""
    if not os.path.isdir(folder):
        make_public(os.path.dirname(folder))
        os.mkdir(folder)
        os.chmod(folder, os.stat(folder).st_mode | 0o055)
        sync(os.path.dirname(folder))


class Stage:
    """In a dry run it only takes notes."""

    def __init__(self, layout: Layout, run: Context) -> None:
        self.layout, self.dry, self._run = layout, run.options.dry_run, run
        self.present = set(layout.documents())
        self.wanted: set[str] = set()  # all other documents are removed
        self._mark = os.urandom(8).hex()  # another home may write to the same folder
        self.written: list[SitemapData] = []
        self._waiting: dict[Turn, list[str]] = {turn: [] for turn in Turn}

    def _aside(self, name: str) -> str:
        return self.layout.file(f".{name}.{self._mark}{_ASIDE}")

    def head(self, times: dict[str, str], index: str = "") -> Head:
        links = {"up": self.layout.url(CAPABILITIES)} | ({"index": self.layout.url(index)} if index else {})
        return Head(times, links)

    @contextmanager
    def file(self, name: str, turn: Turn) -> Iterator[BinaryIO]:
        self._run.check_cancelled()
        make_public(self.layout.folder)
        with open(self._aside(name), "xb") as file:
            os.chmod(file.name, 0o644)
            yield file
            file.flush()
            os.fsync(file.fileno())
        self._waiting[turn].append(name)

    def write(self, name: str, turn: Turn, capability: str, head: Head, lines: Iterable[str], count: int) -> None:
        if not self.dry:
            root = "sitemapindex" if turn in (Turn.CHANGE_INDEX, Turn.FILE_INDEX) else "urlset"
            with self.file(name, turn) as file:
                pretty = self.layout.settings.is_saving_pretty_xml
                file.writelines(sitemaps.document(capability, head, lines, pretty, root))
        self.note(name, capability, count)

    def note(self, name: str, capability: str, count: int) -> None:
        self.wanted.add(name)
        ordinal = int(name.partition("_")[2].partition(".")[0] or -1)
        place = self.layout.url(name), self.layout.file(name)
        self.written.append(SitemapData(count, ordinal, *place, capability, not self.dry))

    def commit(self) -> None:
        if self.dry:
            return
        for names in self._waiting.values():
            for name in names:
                os.replace(self._aside(name), self.layout.file(name))
            if names:
                sync(self.layout.folder)
        # Indexes before their members. Newer changes before older ones, so that what a crash leaves has no gap.
        for name in sorted(self.present - self.wanted, key=lambda name: ("_" not in name, name), reverse=True):
            os.unlink(self.layout.file(name))
        sync(self.layout.folder)

    def clean(self) -> None:
        """Remove what this or a killed run has left aside."""
        if not self.dry:
            for file in Path(self.layout.folder).glob(f".*{_ASIDE}"):
                file.unlink()
