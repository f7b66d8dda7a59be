"""Where one run of a folder job looks, and its rules on whole paths: selector file, target and plug-ins."""

import os
from collections.abc import Container, Iterable
from functools import cache, cached_property, partial
from pathlib import Path

from loops_agent.crawler.filesystem.filter import FileFilter
from loops_agent.crawler.filesystem.paths import is_within, key_of
from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.errors import SourceUnavailable
from loops_agent.items import Item
from loops_agent.run.context import Context


def nearest(path: str, folders: Container[str]) -> str | None:
    """*path* if it is one of *folders*, else the deepest of them that it lies in."""
    while path not in folders:
        path, name = os.path.split(path)
        if not name:
            return None
    return path


def _seen_from(folder: str, path: str) -> str:
    """*path* as a walk from *folder* would spell it, if links make them the same place."""
    if is_within(path, folder):
        return path
    real, base = os.path.realpath(path), os.path.realpath(folder)
    return os.path.normpath(os.path.join(folder, os.path.relpath(real, base))) if is_within(real, base) else path


class Selection:
    """`file` and `folder` take absolute paths, and give the reason to leave one out. Raises `SourceUnavailable`."""

    def __init__(self, settings: FilesystemSource, run: Context) -> None:
        self._run, home = run, run.home
        settings.check_meaning()
        needs = run.requirements
        self._fence, self.in_place = needs.served_folder, needs.served_folder is not None
        self._barred = dict.fromkeys(needs.barred, "the agent writes to it")  # files and folders, with the reason
        if settings.plugin_dir:
            self._barred[home.resolve(settings.plugin_dir)] = "the folder of the plug-ins"
        includes, excludes = settings.selected(home)
        self._barred |= dict.fromkeys(excludes, "excluded by the selector file")
        for path in excludes:
            if not os.path.lexists(path):
                run.log("warn", "The selector file excludes this, but there is no such file or folder.", key_of(path))
        self._trees = {self._fenced(home.resolve(folder)) for folder in settings.directories}
        self.named: dict[str, set[str]] = {}  # folders of which only these files are taken
        self._sort(includes)
        if not self._trees and not self.named:
            raise SourceUnavailable("The selector file includes nothing that exists.")
        self._bar_aliases()
        self._built = None
        if settings.plugin_dir or settings.gates:
            from loops_agent.crawler.filesystem.builders import BuiltGate

            self._built = BuiltGate(settings, home, self.root_of)
            settings = self._built.settings
        self.filter, self._hides = cache(partial(FileFilter, settings)), not settings.hidden
        # The deepest first: a folder that is named inside another one has its own walk.
        self.roots = sorted((*self._trees, *self.named), reverse=True)

    def _fenced(self, path: str) -> str:
        return _seen_from(self._fence, path) if self._fence else path

    def _sort(self, includes: list[str]) -> None:
        """Tell folders from files. What is missing is a folder if it was one, and then the source is unavailable."""

        @cache
        def had_files(folder: str) -> bool:
            return bool(self._run.ledger.below(Item("", key_of(folder))))

        files = []
        for path in map(self._fenced, includes):
            if os.path.isdir(path) or (not os.path.lexists(path) and had_files(path)):
                self._trees.add(path)
            else:
                files.append(path)
        for path in files:
            folder, name = os.path.split(path)
            if not os.path.lexists(path):
                self._run.log("warn", "The selector file includes this, but there is no such file.", key_of(path))
            if not nearest(folder, self._trees) and (os.path.isdir(folder) or had_files(folder)):
                self.named.setdefault(folder, set()).add(name)

    def _bar_aliases(self) -> None:
        """A link in the way must not undo an exclusion."""
        if not self._barred:
            return
        barred = self._barred | {os.path.realpath(path): why for path, why in self._barred.items()}
        aliases: dict[str, list[str]] = {}
        for root in (*self._trees, *self.named):
            if (real := os.path.realpath(root)) != root:
                aliases.setdefault(real, []).append(root)
                if above := nearest(real, barred):
                    self._barred[root] = barred[above]
        for path, why in barred.items():
            self._barred[path] = why
            for real in map(str, Path(path).parents) if aliases else ():
                for root in aliases.get(real, ()):
                    self._barred[os.path.join(root, os.path.relpath(path, real))] = why

    def root_of(self, path: str) -> str | None:
        """The named folder whose walk comes to *path*."""
        return nearest(path, self._trees) or next((p for p in (path, os.path.dirname(path)) if p in self.named), None)

    def root(self, path: str) -> str | None:
        """Naming a folder lifts the rule on hidden ones, but not in a tree that is served to the public."""
        inside = path[len(self._fence) :] if self._fence and is_within(path, self._fence) else ""
        if self._hides and f"{os.sep}." in os.sep + inside:
            return "hidden"
        return self.folder(nearest(path, self._barred) or path)

    def folder(self, path: str) -> str | None:
        if self._fence and not is_within(path, self._fence) and not is_within(self._fence, path):
            return f"outside {self._fence}"
        return self._barred.get(path)

    def passes_all(self, folder: str, names: Iterable[str]) -> bool:
        """True only if `file` would pass each of *names*."""
        if self._built or folder in self.named or (self._fence and not is_within(folder, self._fence)):
            return False
        return folder not in self._barred_in or self._barred_in[folder].isdisjoint(names)

    @cached_property
    def _barred_in(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for folder, name in map(os.path.split, self._barred):
            found.setdefault(folder, set()).add(name)
        return found

    def file(self, folder: str, name: str) -> str | None:
        """Raises `ItemError` if a plug-in cannot decide."""
        if folder in self.named and name not in self.named[folder]:
            return "not in the selector file"
        if self._fence and not is_within(folder, self._fence):
            return f"outside {self._fence}"
        path = os.path.join(folder, name)
        return self._barred.get(path) or (self._built.file(path) if self._built else None)
