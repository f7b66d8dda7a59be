"""Finds the parts of the agent through entry points. Built-in parts and plug-ins register alike."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoint, distributions
from typing import Any, Literal

from loops_agent.errors import AgentError, cause

Group = Literal["crawlers", "transporters", "gates", "jobs", "sections", "commands", "services", "pages"]


class LoadError(AgentError):
    """The part cannot be imported, or its plug-in has been removed."""


MissingParts = Callable[[], Mapping[str, str]]
_missing_parts: MissingParts = dict


@cache
def _installed() -> dict[str, dict[str, EntryPoint]]:
    groups: dict[str, dict[str, EntryPoint]] = {}
    points = [point for distribution in distributions() for point in distribution.entry_points]
    # The first of a name wins, and plug-ins replace no built-in.
    for point in sorted(points, key=lambda point: not point.value.startswith("loops_agent.")):
        if point.group.startswith("loops_agent."):
            groups.setdefault(point.group.removeprefix("loops_agent."), {}).setdefault(point.name, point)
    return groups


def refresh(missing_parts: MissingParts = dict) -> None:
    """Look again, after the import path has changed.

    *missing_parts* says why parts, each as `group.name`, may be missing. Such a part fails to load instead of
    being unknown, which disables its jobs and leaves the configuration valid.
    """
    global _missing_parts
    _missing_parts = missing_parts
    _installed.cache_clear()


def names(group: Group) -> list[str]:
    present = list(_installed().get(group, ()))
    missing = {part.partition(".")[2] for part in _missing_parts() if part.startswith(f"{group}.")}
    return present + sorted(missing - {name.lower() for name in present})


def origin(group: Group, name: str) -> str:
    """What `load` imports, as `module:attribute`."""
    return _installed()[group][name].value


def load(group: Group, name: str) -> Any:
    """Import one of `names(group)`."""
    if not (point := _installed().get(group, {}).get(name)):
        reason = _missing_parts().get(f"{group}.{name}", "is not installed.")
        raise LoadError(f"The plug-in “{name}” {reason}")
    try:
        return point.load()
    except (Exception, SystemExit) as error:
        raise LoadError(f"The plug-in “{name}” cannot be loaded. {cause(error)}") from error


def resolve(name: str) -> Any:
    """Import `module:attribute` of this package. So a model can name its working code, which imports the model."""
    module, _, attribute = name.partition(":")
    return getattr(import_module(f"loops_agent.{module}"), attribute)
