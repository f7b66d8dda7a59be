"""Reads the folder listings of FTP and SFTP servers, which look like the output of `ls -l`."""

import re

from loops_agent.items import PRIVATE, PUBLIC
from loops_agent.storage.base import Entry, Unsupported

_LINE = re.compile(rb"([-a-z?])...(.)..(.)..\S* .*? (\d+) +\w{3} +\d+ +[\d:]+ (.+)", re.DOTALL)


class Listing:
    """A `Sink`. The dates in it are too coarse to be of use."""

    def __init__(self, line_end: bytes) -> None:
        self._line_end, self._text = line_end, bytearray()

    def reset(self) -> None:
        self._text.clear()

    def update(self, data: bytes) -> bool:
        self._text += data
        return True

    def entries(self) -> list[Entry]:
        """Return the files and folders, without links and devices."""
        found: list[tuple[bytes, Entry]] = []
        for line in re.split(self._line_end, bytes(self._text))[:-1]:
            if match := _LINE.fullmatch(line):
                kind, group, others, size, name = match.groups()
                mode = PUBLIC if others == b"r" else PRIVATE | 0o040 * (group == b"r")
                found.append((kind, Entry(name, int(size), None, kind == b"d", mode)))
            elif found:  # a name with a line break
                found[-1][1].name += b"\n" + line
            elif not line.startswith(b"total"):
                raise Unsupported("The server lists folders in a form that is not known.")
        return [entry for kind, entry in found if kind in b"-d" and entry.name not in (b".", b"..")]
