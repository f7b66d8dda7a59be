"""Decides which mail folders and mails are taken. Each test returns the reason to leave one out, or `None`."""

import fnmatch
import re
import time
import unicodedata
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Generic, TypeVar
from zlib import crc32

from loops_agent.config import units
from loops_agent.crawler.mail.settings import MailSource, midnight
from loops_agent.errors import ConfigError

if TYPE_CHECKING:
    from loops_agent.crawler.mail.headers import Header

T = TypeVar("T")
_UNWANTED = re.compile(
    r"(inbox/|\[(gmail|google mail)\]/)?(junk( e-?mail|-e-mail| mail)?|spam|bulk mail|trash|bin|drafts?"
    r"|deleted( items| messages)?|papierkorb|entwürfe|gelöschte (elemente|objekte)|corbeille|brouillons"
    r"|éléments supprimés|courrier indésirable|papelera|borradores|correo no deseado|cestino|bozze)(/|$)"
)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())


def is_unwanted(folder: str) -> bool:
    """Whether *folder* has a usual name for junk, trash or drafts, or lies in such a one."""
    return bool(_UNWANTED.match(_plain(folder)))


def _whole(pattern: str) -> Callable[[str], object]:
    """Brackets are plain text, as in `[Gmail]/All Mail` and `[jira] *`."""
    return re.compile(fnmatch.translate(re.sub(r"\\([*?])", r"[\1]", pattern.replace("[", "[[]")))).match


def _folder(pattern: str) -> Callable[[str], object]:
    return _whole(pattern.strip("/"))


def _within(pattern: str) -> Callable[[str], object]:
    return _whole(pattern if "*" in pattern else f"*{pattern}*")


def _person(pattern: str) -> Callable[[tuple[str, str]], object]:
    """A pattern with @ is about the address alone: anyone can put an address into their name."""
    if "@" not in pattern:
        within = _within(pattern)
        return lambda person: within(person[0]) or within(person[1])
    address = pattern.rpartition("<")[2].removesuffix(">")
    match = _whole(re.sub("^@", "*@", address))
    return lambda person: match(person[1])


class _Patterns(Generic[T]):
    def __init__(self, patterns: Iterable[str], compiler: Callable[[str], Callable[[T], object]]) -> None:
        plain = [pattern for pattern in map(_plain, patterns) if pattern]
        self.include = [compiler(re.sub(r"^\\!", "!", pattern)) for pattern in plain if pattern[0] != "!"]
        self._exclude = [compiler(pattern[1:].strip()) for pattern in plain if pattern[0] == "!"]

    def __bool__(self) -> bool:
        return bool(self.include or self._exclude)

    def refuse(self, values: list[T]) -> bool:
        if any(match(value) for match in self._exclude for value in values):
            return True
        return bool(self.include) and not any(match(value) for match in self.include for value in values)


class MailFilter:
    def __init__(self, settings: MailSource) -> None:
        self._folders, self._subject = _Patterns(settings.folders, _folder), _Patterns(settings.subject, _within)
        self._typed = settings.folders
        self.names_folders = bool(self._folders.include)
        self._people = {
            "sender": (_Patterns(settings.sender, _person), ("from",)),
            "receiver": (_Patterns(settings.receiver, _person), ("to", "cc", "bcc")),
        }
        self._smallest = units.size(settings.min_size or "0")
        self._largest = units.size(settings.max_size) if settings.max_size else float("inf")
        self._oldest = max(
            midnight(settings.since) if settings.since else float("-inf"),
            time.time() - units.duration(settings.max_age) if settings.max_age else float("-inf"),
        )
        self._before = midnight(settings.before) if settings.before else float("inf")
        names = ("sender", "receiver", "subject", "since", "before", "max_age", "min_size", "max_size")
        rules = [getattr(settings, name) for name in names]
        self.is_choosy = any(rules)
        self.version = f"{crc32(ascii(rules).encode()):08x}"  # what it left out stays out while this is the same

    def check_folders(self, folders: Iterable[str]) -> None:
        """Raise `ConfigError` for a pattern that, among these *folders*, probably means something else than it says."""
        names = set(map(_plain, folders))
        for typed, pattern in zip(self._typed, map(_plain, self._typed), strict=True):
            if not pattern.startswith("!") or any(map(_folder(pattern[1:].strip()), names)):
                continue
            if any(map(_folder(pattern), names)):
                raise ConfigError(
                    {"folders": f"“{typed}” would take every other folder. For this one, write \\{typed}."}
                )
            if names.intersection(part.strip(" !") for part in re.split("[,;]", pattern)):
                raise ConfigError(
                    {"folders": f"“{typed}” looks like several folders. Give each by itself, with its !."}
                )

    def folder(self, path: str, unwanted: bool) -> str | None:
        if self._folders.refuse([_plain(path)]):
            return "not among the folders to take"
        return "junk, trash or drafts" if unwanted and not self._folders.include else None

    def mail(self, header: "Header", size: int) -> str | None:
        if not self.is_choosy:
            return None
        if not self._smallest <= size <= self._largest:
            return "too small" if size < self._smallest else "too large"
        if (sent := header.sent()) and not self._oldest <= sent[0] < self._before:
            return "too old" if sent[0] < self._oldest else "too new"
        if self._subject and self._subject.refuse([_plain(header.get("subject"))]):
            return "its subject does not pass the filter"
        for role, (patterns, fields) in self._people.items():
            if patterns and patterns.refuse([(_plain(name), _plain(at)) for name, at in header.people(*fields)]):
                return f"its {role} does not pass the filter"
        return None
