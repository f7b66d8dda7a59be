"""Turns file events into hints for the crawler."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

from msgspec import structs
from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import BaseObserver

from loops_agent.crawler.filesystem.document import QUIET_SECONDS
from loops_agent.crawler.filesystem.filter import FileFilter
from loops_agent.crawler.filesystem.paths import Identity, identity, is_within
from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.errors import AgentError, cause
from loops_agent.home import Home

LONGEST_WAIT = 60.0  # for a path that never comes to rest
ROOT_SECONDS = 2.0  # between looks at whether the folders are still the same
STEP_SECONDS = 0.25
MAX_PATHS = 10_000  # beyond this, one full crawl is cheaper
MAX_ROOTS = 200  # each takes a thread
Changed = Callable[[Iterable[str] | None], None]
# Reading causes none of these, or each crawl would start the next.
_KINDS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileClosedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirCreatedEvent,
    events.DirDeletedEvent,
    events.DirMovedEvent,
    events.EventsLostEvent,
]
_ORDINARY = os.stat(__file__)  # stands in for files that are judged by their name alone


class Settling:
    """Keeps each path until it has come to rest, so that a run need not wait for it."""

    def __init__(self) -> None:
        self._paths: dict[str, tuple[float, float, bool]] = {}  # first and last event, and whether that removed it
        self._removed_at = 0.0

    def __len__(self) -> int:
        return len(self._paths)

    def add(self, path: str, removed: bool, now: float) -> None:
        self._paths[path] = (self._paths.get(path, (now,))[0], now, removed)
        if removed:
            self._removed_at = now

    def take(self, now: float) -> dict[str, bool]:
        """Removals wait for each other: in slices, a mass deletion would slip past the guard against it."""
        ripe = {
            path: removed
            for path, (first, last, removed) in self._paths.items()
            if now - (self._removed_at if removed else last) >= QUIET_SECONDS or now - first >= LONGEST_WAIT
        }
        for path in ripe:
            del self._paths[path]
        return ripe


class FolderWatch(events.FileSystemEventHandler):
    def __init__(self, settings: FilesystemSource, home: Home, changed: Changed) -> None:
        self._settings, self._home, self._changed = settings, home, changed
        self._own = os.path.realpath(home.path)
        self._trees: set[str] = set()
        self._roots: set[str] = set()  # also the folders of files that the selector file names
        self._selector: object = ()  # its state when it was read
        # Sizes, ages and plug-ins are left to the crawler: a file that is gone has nothing but its name.
        by_name = structs.replace(settings, min_size="", max_size="", min_age="", max_age="")
        self._filter = cache(partial(FileFilter, by_name))
        self._settling, self._lock = Settling(), threading.Lock()
        self._flooded = False
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._observer: BaseObserver | None = None
        self._watched: dict[str, tuple[str, Identity]] = {}  # by root: where it really is, and which folder that is

    def start(self) -> None:
        self._observe(self._present())
        threading.Thread(target=self._report, name="file events", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def _present(self) -> dict[str, tuple[str, Identity]]:
        settings, home, selector, found = self._settings, self._home, None, {}
        with suppress(OSError):
            selector = settings.selector_file and os.stat(home.resolve(settings.selector_file)).st_ctime_ns
        if selector != self._selector:
            self._roots = set(settings.roots(home))
            self._trees = self._roots & {*map(home.resolve, settings.directories), *settings.selected(home)[0]}
            self._selector = selector
        for root in self._roots:
            with suppress(OSError):
                found[root] = (os.path.realpath(root), identity(os.stat(root)))
        return found

    def _observe(self, roots: dict[str, tuple[str, Identity]]) -> None:
        self._unobserve()
        if len(roots) > MAX_ROOTS:
            raise AgentError(f"More than {MAX_ROOTS} separate folders cannot be watched.")
        self._watched, self._observer = roots, Observer()
        try:
            self._observer.start()
            follow = self._settings.follow_symlinks
            for root, (real, _) in roots.items():
                deep = root in self._trees
                self._observer.schedule(self, real, recursive=deep, event_filter=_KINDS, follow_symlink=follow)
        except OSError as error:
            self._unobserve()
            setting = {errno.ENOSPC: "watches", errno.EMFILE: "instances"}.get(error.errno or 0)
            advice = f" Raise the system's fs.inotify.max_user_{setting}." if setting else ""
            raise AgentError(f"The folders cannot be watched: {cause(error)}.{advice}") from error

    def _unobserve(self) -> None:
        if self._observer:
            self._observer.stop()
        self._watched, self._observer = {}, None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            self._changed(None)
        elif not event.is_synthetic:  # those are about what lies in a folder that has an event of its own
            removed = event.event_type in (events.EVENT_TYPE_DELETED, events.EVENT_TYPE_MOVED)
            self._note(os.fsdecode(event.src_path), event.is_directory, removed)
            if event.dest_path:
                self._note(os.fsdecode(event.dest_path), event.is_directory, False)

    def _note(self, path: str, is_folder: bool, removed: bool) -> None:
        for root, (real, _) in self._watched.items():
            if not is_within(path, real) or (is_within(path, self._own) and not is_within(real, self._own)):
                continue
            names = [name for name in path[len(real) :].split(os.sep) if name]
            if not names and removed:  # one made in its place may get the same identity
                self._watched = {other: place for other, place in self._watched.items() if other != root}
            # Windows cannot tell whether what was removed was a folder.
            if root not in self._trees or self._passes(root, names, is_folder or (removed and os.name == "nt")):
                with self._lock:
                    self._flooded = self._flooded or len(self._settling) >= MAX_PATHS
                    self._settling.add(root if self._flooded else os.path.join(root, *names), removed, time.monotonic())
                self._wake.set()

    def _passes(self, root: str, names: list[str], is_folder: bool) -> bool:
        if self._settings.plugin_dir:  # its gate builders may take more than the settings do
            return True
        inside, rules = "", self._filter(root)
        for depth, name in enumerate(names, 1):
            test = rules.folder if is_folder or depth < len(names) else rules.file
            if test(inside, name, _ORDINARY):
                return False
            inside += f"{name}/"
        return True

    def _is_emptied(self, root: str) -> bool:
        for folder, folders, files in os.walk(root):
            names = [name for name in folder[len(root) :].split(os.sep) if name]
            if any(self._passes(root, [*names, name], False) for name in files):
                return False
            folders[:] = [name for name in folders if self._passes(root, [*names, name], True)]
        return True

    def _report(self) -> None:
        failed_at = float("-inf")
        while not self._stopped.is_set():
            if self._wake.wait(ROOT_SECONDS):
                self._stopped.wait(STEP_SECONDS)
            with self._lock:
                ripe = self._settling.take(time.monotonic())
                if not self._settling and not self._stopped.is_set():
                    self._flooded = False
                    self._wake.clear()
            if ripe:
                # Only a crawl of a whole root asks whether everything in it has vanished.
                emptied = [root for root in self._trees if any(ripe.values()) and self._is_emptied(root)]
                self._changed([*ripe, *emptied])
            # A folder that is unplugged or replaced takes its watches with it, and says nothing when it returns.
            if time.monotonic() - failed_at < LONGEST_WAIT:
                continue
            try:
                selector = self._selector
                if (present := self._present()) == self._watched and selector == self._selector:
                    continue
                self._observe(present)
            except AgentError:
                failed_at = time.monotonic()
            self._changed(None)
        self._unobserve()


def watch(settings: FilesystemSource, home: Home, changed: Changed) -> Callable[[], None]:
    """`Source.watch` for folders."""
    folders = FolderWatch(settings, home, changed)
    folders.start()
    return folders.stop
