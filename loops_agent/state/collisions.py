"""Finds keys that some servers take for one: they ignore letter case, Unicode form, or dots and spaces at the end."""

import unicodedata
from functools import lru_cache
from zlib import crc32

from loops_agent.state.database import encode


def fold(name: str) -> str:
    return (name.lower() if name.isascii() else unicodedata.normalize("NFD", name).casefold()).rstrip(". ")


def fold_path(path: str) -> str:
    return "/".join(map(fold, path.split("/")))


@lru_cache(maxsize=1024)
def _of_folder(job: int, folder: str) -> int:
    return crc32(encode(fold_path(folder)), job) >> 1 << 32


def collision_key(job: int, folder: str, name: str) -> int:
    """Equal for such keys, and rarely for others. The folder gives the high bits, which keeps index writes local."""
    return _of_folder(job, folder) | crc32(fold(name).encode("utf-8", "surrogatepass"))
