"""Settings of the `filesystem` source."""

import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

from loops_agent.config import units
from loops_agent.config.model import Source
from loops_agent.config.settings import Settings, about
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.registry import resolve

if TYPE_CHECKING:
    from loops_agent.config.secrets import Secrets
    from loops_agent.crawler.filesystem.predicates import Predicate


def check_path(path: str) -> None:
    if not path.isprintable() and re.search(r"[\x00-\x1f]", path):
        raise ValueError("The path has a control character. Put a Windows path in single quotes: 'C:\\temp'.")


def _check_pattern(pattern: str) -> None:
    if re.search(r"\w\s*[,;]\s*\*\.|\w \*\.", pattern):
        raise ValueError(f"“{pattern}” looks like several patterns. Give each by itself.")
    if re.search(r"\\(\w|$)|\w\\\*", pattern):
        raise ValueError(f"Write “{pattern}” with / between folders.")
    resolve("crawler.filesystem.filter:compile_patterns")([pattern])


class GatePlugin(Settings, kw_only=True, frozen=True):
    """An element of `gates`, registered under `loops_agent.gates`. Its fields are its settings in the job."""

    group = "gates"

    def build_includes(self, includes: "list[Predicate]") -> "list[Predicate]":
        """The result replaces *includes*. A file is taken only if one of them holds for its absolute path."""
        return includes

    def build_excludes(self, excludes: "list[Predicate]") -> "list[Predicate]":
        """The result replaces *excludes*. A file is left out if one of them holds."""
        return excludes


class FilesystemSource(Source, kw_only=True, frozen=True):
    """The files in and below folders on this computer."""

    label = "Folders"
    offers = frozenset({"documents", "files"})

    directories: Annotated[
        list[Annotated[str, about("Folder", min_length=1)]],
        about("Folders", widget="folder", check=check_path, example="~/Documents"),
    ] = []
    include: Annotated[
        list[str],
        about(
            "Only these", "Names, with * for any text. Empty takes everything.", check=_check_pattern, example="*.pdf"
        ),
    ] = []
    exclude: Annotated[
        list[str],
        about("Leave out", "Names, with * for any text. End a folder with /.", check=_check_pattern, example="drafts/"),
    ] = []
    min_size: Annotated[str, about("Smallest size", advanced=True, check=units.size, example="1 kB")] = ""
    max_size: Annotated[str, about("Largest size", advanced=True, check=units.size, example="500 MB")] = ""
    min_age: Annotated[str, about("Unchanged for at least", advanced=True, check=units.duration, example="1 hour")] = ""
    max_age: Annotated[str, about("Changed within", advanced=True, check=units.duration, example="30 days")] = ""
    hidden: Annotated[bool, about("Take hidden files and folders", advanced=True)] = False
    temporary: Annotated[bool, about("Take lock and temporary files", advanced=True)] = False
    follow_symlinks: Annotated[bool, about("Follow symbolic links", advanced=True)] = False
    selector_file: Annotated[
        str,
        about(
            "Selector file",
            'Further files and folders, in rows of "+","path" to take and "-","path" to leave out.',
            advanced=True,
            widget="file",
            check=check_path,
        ),
    ] = ""
    plugin_dir: Annotated[
        str,
        about(
            "Folder of gate builders",
            "Its Python files are run, and each class ResourceGateBuilder in them reshapes the filters.",
            advanced=True,
            widget="folder",
            check=check_path,
        ),
    ] = ""
    gates: Annotated[list[GatePlugin], about("Gate plug-ins", "Installed filters, with their settings.")] = []

    def check(self) -> None:
        if not self.directories and not self.selector_file:
            raise ConfigError({"directories": "This key is needed."})

    def check_meaning(self) -> None:
        for pattern in self.exclude:
            if re.search(r"(?<!\\)[,;]", pattern):
                advice = "Give each by itself. If the sign is part of a name, put \\ before it."
                raise ConfigError({"exclude": f"“{pattern}” looks like several patterns. {advice}"})

    def summary(self) -> str:
        paths = self.directories or [self.selector_file]
        return ", ".join(os.path.basename(os.path.normpath(path)) or path for path in paths)

    def selected(self, home: Home) -> tuple[list[str], list[str]]:
        """What the selector file includes and excludes. Raises `SourceUnavailable`."""
        if not self.selector_file:
            return [], []
        from loops_agent.crawler.filesystem.selector import read_selector

        return read_selector(home.resolve(self.selector_file))

    def roots(self, home: Home) -> list[str]:
        """The folders in and below which its files lie. Raises `SourceUnavailable`."""
        selected = {path if os.path.isdir(path) else os.path.dirname(path) for path in self.selected(home)[0]}
        return [*map(home.resolve, self.directories), *sorted(selected)]

    def watch(
        self, home: Home, secrets: "Secrets", changed: Callable[[Iterable[str] | None], None]
    ) -> Callable[[], None]:
        stop: Callable[[], None] = resolve("crawler.filesystem.events:watch")(self, home, changed)
        return stop

    def crawler(self, run: Any) -> Any:
        return resolve("crawler.filesystem.crawler:FilesystemCrawler")(self, run)
