"""Walks a job's folders at its target, and copies their documents to `DIR/{root}/{folder}/{filename}`."""

import os
import posixpath
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from loops_agent.config.model import SourceJob
from loops_agent.crawler.filesystem.paths import key_of
from loops_agent.errors import AgentError, ItemError, cause
from loops_agent.restore.catalog import LEADS_OUT, Catalog, Stored, check_name, is_plain_name
from loops_agent.restore.download import Mismatch
from loops_agent.restore.folder import RestoreFolder, original_name
from loops_agent.restore.job import RestoreJob, parse_time, restorable
from loops_agent.run.run import Run
from loops_agent.storage.base import Steps, Storage
from loops_agent.text import counted
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.manifest import Manifest, read_with_all_hidden
from loops_agent.transporter.loops.transporter import open_storage

BATCH = 256  # tasks
SAVE_SECONDS = 1


class Folder(NamedTuple):
    place: bytes  # below the machine's folder at the target
    relative: bytes  # below the folder that is restored to
    has_versions: bool = True


def restore(run: Run, order: RestoreJob) -> None:
    job, target = restorable(run.config, order.job)
    machine = order.machine or run.machine
    run.log("info", f"Restoring {order.summary()}.")
    with closing(job.source.crawler(run)) as crawler:
        layout, service = Layout(target, machine, crawler.service), crawler.service
    with closing(open_storage(target, run, writes=False)) as storage:
        manifest = Manifest()
        with suppress(ItemError):  # as where the agent's folder is refused
            manifest = storage.complete(read_with_all_hidden(storage, machine, order.job), run.check_cancelled)
        catalog = Catalog(
            storage, layout, target.metadata, (path.encode("latin-1", "replace") for path in manifest.hidden)
        )
        places = [path.encode("latin-1", "replace") for path in manifest.roots] + _named_roots(run, job, service)
        if not places:
            below = storage.complete(catalog.folder(service.encode()), run.check_cancelled)[1]
            places = [b"%s/%s" % (service.encode(), name) for name in below]
        if not Restore(run, order, storage, catalog).perform(_roots(places)) and not run.result.failed:
            known = storage.complete(storage.list(b"resource_data"), run.check_cancelled) or ()
            if others := sorted(os.fsdecode(entry.name) for entry in known if os.fsdecode(entry.name) != machine):
                raise AgentError(f"Nothing was found for “{machine}”. The target also has: {', '.join(others)}.")
            raise AgentError(f"The target has nothing of this job{' for that time' * bool(order.at)}.")
    if order.at and parse_time(order.at) < time.time() - target.version_seconds():
        run.result.status = "partial"
        run.result.message = "The target keeps no versions of that time, so what has changed since may be missing."


def _as_stored(path: str) -> bytes:
    if "://" in path:
        from loops_agent.crawler.urls.documents import path_of

        return os.fsencode(posixpath.dirname(path_of(path, None)) if path.endswith("/") else path_of(path, None))
    return os.fsencode(key_of(os.path.normpath(os.path.expanduser(path))))


def _named_roots(run: Run, job: SourceJob, service: str) -> list[bytes]:
    with suppress(AgentError):  # the file that names them is lost too
        return [os.fsencode(f"{service}/{key_of(root)}".rstrip("/")) for root in job.source.roots(run.home)]
    return []


def _roots(places: Iterable[bytes]) -> list[Folder]:
    """Return the outermost of *places*. Those with one name are numbered."""
    roots: list[Folder] = []
    taken = Counter[bytes]()
    for place in sorted(set(places)):
        if all(map(is_plain_name, place.split(b"/"))) and not any(_is_within(place, root.place) for root in roots):
            taken[(name := posixpath.basename(place)).lower()] += 1
            number = taken[name.lower()]
            roots.append(Folder(place, name if number == 1 else b"%s (%d)" % (name, number)))
    return roots


def _is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder + b"/")


class Restore:
    def __init__(self, run: Run, order: RestoreJob, storage: Storage, catalog: Catalog) -> None:
        self._run, self._storage, self._catalog = run, storage, catalog
        self._at = parse_time(order.at) if order.at else None
        self._paths = {_as_stored(path): path for path in order.paths}
        self._to = RestoreFolder(order.to, storage, run.add_progress, run.options.dry_run)
        self._folders: list[Folder] = []
        self._documents: list[tuple[Folder, Stored]] = []
        self._written: dict[bytes, list[str]] = defaultdict(list)
        self._matched: set[bytes] = set()
        self._saved_at, self._unchecked, self._is_inexact = time.monotonic(), 0, False

    def perform(self, roots: list[Folder]) -> bool:
        """Return whether anything was found."""
        run, self._folders = self._run, roots[::-1]
        try:
            while self._folders or self._documents:
                self._collect(self._storage.start(self._next_tasks()))
                if not self._folders and not self._documents:
                    self._collect(self._storage.flush(), until_more=True)
        finally:
            self._save()
        self._to.sync()
        for path in self._paths.keys() - self._matched:
            run.fail(self._paths[path], "The target has nothing of that name.")
        if self._unchecked:
            run.log("warn", f"{counted(self._unchecked, 'file')} had no metadata, so no SHA-256 could be checked.")
        if self._is_inexact:
            run.result.status, run.result.message = "partial", "Some files are older than was asked for."
        return bool(run.result.created or run.result.unchanged)

    def _next_tasks(self) -> list[Steps[None]]:
        tasks = [self._document(*self._documents.pop()) for _ in range(min(BATCH, len(self._documents)))]
        if len(self._documents) < BATCH:
            tasks[:0] = [self._folder(self._folders.pop()) for _ in range(min(8, len(self._folders)))]
        return tasks

    def _collect(self, turns: Iterator[Sequence[None]], until_more: bool = False) -> None:
        for _ in turns:
            self._run.check_cancelled()
            if time.monotonic() > self._saved_at + SAVE_SECONDS:
                self._save()
            if until_more and (self._folders or self._documents):
                return

    def _save(self) -> None:
        written, self._written, self._saved_at = self._written, defaultdict(list), time.monotonic()
        for folder, names in written.items():
            self._run.changed("created", os.fsdecode(folder), names)
        self._run.save()

    def _matching(self, folder: Folder, name: bytes, or_above: bool = False) -> list[bytes]:
        """A path may be given as it will be restored, as that without the root, or as it was at the source."""
        spellings = [b"%s/%s" % (folder.relative, name)]
        spellings += [path.partition(b"/")[2] for path in (spellings[0], b"%s/%s" % (folder.place, name))]
        return [
            path
            for path in self._paths
            if any(_is_within(own, path) or (or_above and _is_within(path, own)) for own in spellings)
        ]

    def _folder(self, folder: Folder) -> Steps[None]:
        try:
            documents, below, versioned = yield from self._catalog.folder(folder.place, folder.has_versions)
        except (ItemError, OSError) as error:
            self._run.fail(os.fsdecode(folder.relative), cause(error))
            return
        for name in reversed(below):
            if not is_plain_name(name):
                self._run.fail(os.fsdecode(b"%s/%s" % (folder.relative, name)), LEADS_OUT)
            elif not self._paths or self._matching(folder, name, or_above=True):
                place, relative = (b"%s/%s" % (path, name) for path in folder[:2])
                self._folders.append(Folder(place, relative, name in versioned))
        documents = [stored for stored in documents if not self._paths or self._matching(folder, stored.name)]
        self._run.expected += len(documents)
        self._documents += [(folder, stored) for stored in reversed(documents)]

    def _document(self, folder: Folder, stored: Stored) -> Steps[None]:
        run = self._run
        try:
            check_name(stored.name)
            if copy := (yield from self._catalog.as_of(stored, self._at)):
                self._matched.update(self._matching(folder, stored.name) if self._paths else ())
                name = original_name(stored, copy)
                try:
                    size = yield from self._to.store(folder.relative, name, copy)
                except Mismatch:
                    if not (copy := (yield from self._catalog.described_by(stored, copy))):
                        raise
                    size = yield from self._to.store(folder.relative, name, copy)
                if size is None:
                    run.result.unchanged += 1
                else:
                    self._written[folder.relative].append(os.fsdecode(name))
                    self._unchecked += not copy.metadata
                    run.result.bytes += size
                if copy.remark:
                    run.log("warn", copy.remark, os.fsdecode(b"%s/%s" % (folder.relative, name)))
                    self._is_inexact = True
        except (ItemError, OSError) as error:
            self._matched.update(self._matching(folder, stored.name))
            run.fail(os.fsdecode(b"%s/%s" % (folder.relative, stored.name)), cause(error))
        run.handled += 1
