"""Which parts of plug-ins `agent.toml` uses. It works on the bare tables, as the plug-ins may not be there to ask."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from loops_agent.errors import AgentError
from loops_agent.loader.requirements import parse_requirement
from loops_agent.loader.sets import PackageSet, Switch


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _word(value: Any) -> str:
    return value.strip().lower() if isinstance(value, str) else ""


def _jobs(tables: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: _table(job) for name, job in _table(tables.get("jobs")).items()}


def _parts_of(job: dict[str, Any], tables: dict[str, Any]) -> set[str]:
    source, target = _table(job.get("source")), _table(_table(tables.get("targets")).get(str(job.get("target"))))
    names = [("jobs", job.get("kind")), ("crawlers", source.get("type")), ("transporters", target.get("type"))]
    names += [("gates", _table(gate).get("type")) for gate in _list(source.get("gates"))]
    return {f"{group}.{_word(name)}" for group, name in names if _word(name)}


def jobs_using(parts: Iterable[str], tables: dict[str, Any]) -> list[str]:
    """The jobs that name one of *parts*, each given as `group.name`."""
    sought = {part.lower() for part in parts}
    return [name for name, job in _jobs(tables).items() if _parts_of(job, tables) & sought]


def missing_parts(chosen: PackageSet) -> dict[str, str]:
    """For parts that are in use, why they may be missing without being a typing error."""
    try:
        stat = chosen.home.config.stat()
        return _excuses(chosen, stat.st_ino, stat.st_mtime_ns, stat.st_size)
    except (OSError, AgentError):  # whoever reads the configuration says so
        return {}


@lru_cache(maxsize=1)
def _excuses(chosen: PackageSet, *revision: int) -> dict[str, str]:
    known = {part.lower(): package for part, package in Switch.of(chosen.home).parts.items()}
    if not known and b"software" not in chosen.home.config.read_bytes().lower():
        return {}

    from loops_agent.config import store

    tables = store.read_tables(store.read_text(chosen.home))
    users = [*_jobs(tables).values(), *({"target": name} for name in _table(tables.get("targets")))]
    used = {part for user in users for part in _parts_of(user, tables)}
    found = {}
    if job := _installer_still_to_run(chosen, tables):
        found = dict.fromkeys(used, f"is not installed. If the job “{job}” brings it, run that.")
    for part in (used | {f"sections.{key}" for key in tables}) & known.keys():
        found[part] = f"is not installed any more. It came with the package {known[part]}."
    return found


def _installer_still_to_run(chosen: PackageSet, tables: dict[str, Any]) -> str | None:
    for name, job in _jobs(tables).items():
        if (_word(job.get("kind")), _word(job.get("command", "install"))) == ("software", "install"):
            with suppress(ValueError):
                if any(parse_requirement(_word(text)).name not in chosen.wanted for text in _list(job.get("packages"))):
                    return name
    return None
