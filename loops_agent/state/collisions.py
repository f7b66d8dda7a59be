"""Finds paths that some servers take for one: they ignore letter case, Unicode form, or dots and spaces at the end."""

import unicodedata
from functools import lru_cache
from zlib import crc32

from loops_agent.items import without_service
from loops_agent.state.database import encode


def fold(name: str) -> str:
    return (name.lower() if name.isascii() else unicodedata.normalize("NFD", name).casefold()).rstrip(". ")


def fold_path(path: str) -> str:
    return "/".join(map(fold, path.split("/")))


@lru_cache(maxsize=1024)
def _of_folder(folder: str) -> int:
    return crc32(encode(fold_path(folder))) >> 1 << 32


def collision_key(folder: str, name: str) -> int:
    """Equal for such paths, and rarely for others. The folder gives the high bits, which keeps index writes local."""
    return _of_folder(folder) | crc32(fold(name).encode("utf-8", "surrogatepass"))


def path_key(path: str) -> int:
    """Return the `collision_key` of a `Document.path`, without any service that it names."""
    folder, _, name = without_service(path).rpartition("/")
    return collision_key(folder, name)
