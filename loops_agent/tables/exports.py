"""Remembers the CSV files that jobs write, so that crawlers leave out these and not the rest of their folder."""

import json
import os
from collections.abc import Iterable

from loops_agent.durable import replacing
from loops_agent.home import Home


def _all(home: Home) -> list[str]:
    try:
        return list(json.loads((home.path / "exports.json").read_bytes()))
    except (FileNotFoundError, ValueError):
        return []


def exported(home: Home, folder: str) -> list[str]:
    return [path for path in _all(home) if os.path.dirname(path) == folder]


def remember(home: Home, paths: Iterable[str]) -> None:
    """Call it while holding the lock `exports`."""
    if not (new := set(paths)) <= (known := set(_all(home))):
        with replacing(home.path / "exports.json") as file:
            file.write(json.dumps(sorted(new | known)).encode())
