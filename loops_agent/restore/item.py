"""The versions of one item, for its page."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO

import msgspec

from loops_agent.errors import ItemError
from loops_agent.restore.catalog import Catalog, Stored
from loops_agent.restore.download import Download
from loops_agent.restore.job import restorable
from loops_agent.run.run import Run
from loops_agent.storage.base import Storage
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.transporter import open_storage

CURRENT = "current"


class ItemVersion(msgspec.Struct):
    """`until` is when it was replaced or deleted. `size` is that at the target, where it may be compressed."""

    id: str
    size: int | None
    until: float | None = None
    deleted: bool = False


@contextmanager
def _opened(run: Run, name: str, path: str) -> Iterator[tuple[Storage, Catalog, Stored]]:
    job, target = restorable(run.config, name)
    with closing(job.source.crawler(run)) as crawler, closing(open_storage(target, run, writes=False)) as storage:
        layout = Layout(target, run.machine, crawler.service)
        catalog, place = Catalog(storage, layout, target.metadata), layout.data(path).removeprefix(layout.data_root)
        alias = layout.metadata(path).rpartition(b"/")[2] if b"~" in place else b""
        yield storage, catalog, storage.complete(catalog.one(place, alias), run.check_cancelled)


def versions(run: Run, job: str, path: str) -> list[ItemVersion]:
    """Return what the target holds right now of the document at *path*, the newest first."""
    with _opened(run, job, path) as (_, _, stored):
        found = [ItemVersion(old.label, old.entry.size, old.until, old.is_deleted) for old in reversed(stored.versions)]
        return [ItemVersion(CURRENT, stored.current.size), *found] if stored.current else found


def fetch(run: Run, job: str, path: str, version: str) -> IO[bytes]:
    """Return a nameless file with that version, unpacked and checked."""
    with _opened(run, job, path) as (storage, catalog, stored), ExitStack() as stack:
        chosen = next((old for old in stored.versions if old.label == version), None)
        if not chosen and version != CURRENT:
            raise ItemError("The target no longer has this version.")
        copy = storage.complete(catalog.copy(stored, chosen), run.check_cancelled)
        file = stack.enter_context(tempfile.TemporaryFile(dir=run.home.path))
        storage.complete(Download(copy, file, run.add_progress).perform(storage), run.check_cancelled)
        stack.pop_all()
        return file
