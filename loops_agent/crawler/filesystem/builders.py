"""Lets plug-ins and the classes in `plugin_dir` reshape a job's gate."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import structs

from loops_agent.crawler.filesystem.filter import FileFilter
from loops_agent.crawler.filesystem.predicates import GateBuilderException, Predicate
from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.errors import ItemError, cause
from loops_agent.home import Home

CLASS = "ResourceGateBuilder"
# The job's own rules, in the order in which builders get them, each with the settings that switch it off.
_INCLUDE: dict[str, Any] = {"include": []}
_EXCLUDES: tuple[dict[str, Any], ...] = (
    {"hidden": True},
    {"temporary": True},
    {"exclude": [], "min_size": "", "max_size": "", "min_age": "", "max_age": ""},
)


class BuiltGate:
    """The job's own rules that no builder has touched stay in `settings`, where they are quicker and prune folders."""

    def __init__(self, settings: FilesystemSource, home: Home, root_of: Callable[[str], str | None]) -> None:
        self._given, self._root_of = settings, root_of
        own_include = self._own(_INCLUDE)
        own = [self._own(rule) for rule in _EXCLUDES]
        includes: list[Predicate] = [default := lambda path: not own_include(path)]
        excludes = list(own)
        authors: list[tuple[Predicate, str]] = []
        builders = list(_in_folder(home.resolve(settings.plugin_dir))) if settings.plugin_dir else []
        for name, builder in (*builders, *((each.label or type(each).__name__, each) for each in settings.gates)):
            includes = _build(name, builder, "build_includes", includes)
            excludes = _build(name, builder, "build_excludes", excludes)
            authors += [(predicate, name) for predicate in excludes]
        dropped = [rule for rule, predicate in zip(_EXCLUDES, own, strict=True) if predicate not in excludes]
        self._includes = None if includes == [default] else includes
        self._excludes = [(p, next(name for q, name in authors if q is p)) for p in excludes if p not in own]
        self.settings = _without(settings, dropped if self._includes is None else [*dropped, _INCLUDE])

    def _own(self, rule: dict[str, Any]) -> Predicate:
        """Whether that one of the job's rules leaves a file out."""
        rules = cache(
            partial(FileFilter, _without(self._given, [other for other in (_INCLUDE, *_EXCLUDES) if other is not rule]))
        )

        def leaves_out(path: str) -> bool:
            root = self._root_of(path) or ""
            *folders, name = path[len(root) :].strip(os.sep).split(os.sep)
            parent = "".join(f"{folder}/" for folder in folders)
            in_hidden = "hidden" in rule and "/." in f"/{parent}"
            return in_hidden or rules(root).file(parent, name, os.stat(path)) is not None

        return leaves_out

    def file(self, path: str) -> str | None:
        """The reason to leave it out. Raises `ItemError` if a predicate fails."""
        try:
            for predicate, author in self._excludes:
                if predicate(path):
                    return f"excluded by {author}"
            if self._includes is not None and not any(predicate(path) for predicate in self._includes):
                return "included by no gate plug-in"
        except (Exception, SystemExit) as error:
            raise ItemError(f"A gate plug-in failed on this file. {cause(error)}") from error
        return None


def _without(settings: FilesystemSource, rules: list[dict[str, Any]]) -> FilesystemSource:
    return structs.replace(settings, **{key: value for rule in rules for key, value in rule.items()})


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        is_old = isinstance(error, ImportError) and error.name == "rspub"
        hint = ". Import rspub-core's helpers from loops_agent.resourcesync." if is_old else ""
        raise GateBuilderException(f"The gate {name} cannot be used. {cause(error)}{hint}") from error


def _build(name: str, builder: Any, method: str, so_far: list[Predicate]) -> list[Predicate]:
    with _blaming(name):
        built = getattr(builder, method)(list(so_far))
        if not isinstance(built, list):
            raise ItemError(f"{method} must return a list, not {type(built).__name__}.")
        for predicate in built:
            try:
                inspect.signature(predicate).bind("")
            except TypeError:
                raise ItemError(f"{method} gave {predicate!r}, which is no function of one argument.") from None
            except ValueError:  # a built-in function that does not tell
                pass
    return built


def _in_folder(folder: str) -> Iterator[tuple[str, Any]]:
    """An object of each builder class below *folder*. The files are read anew by each run."""

    def refuse(error: OSError) -> None:
        raise GateBuilderException(f"The plug-in folder {error.filename} cannot be read: {cause(error)}.")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        for file in (Path(parent, name) for name in sorted(names) if name.endswith(".py") and name[0] != "."):
            with _blaming(name := os.path.relpath(file, folder)):
                builder = _load(file, folder)
            if builder is not None:
                yield name, builder


def _load(file: Path, folder: str) -> Any:
    if CLASS.encode() not in (source := file.read_bytes()):
        return None
    module = ModuleType(f"loops_agent_gate_{os.fsencode(file).hex()}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.append(folder)  # for the modules beside it
    try:
        exec(compile(source, file, "exec"), vars(module))
    finally:
        sys.path.remove(folder)
    found: Any = getattr(module, CLASS, None)
    return found() if getattr(found, "__module__", None) == module.__name__ else None
