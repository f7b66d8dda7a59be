"""Reads one CSV file as people save it: finds its encoding, delimiter and header, and gives its cells."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice, repeat
from typing import NamedTuple, TextIO

from loops_agent.errors import AgentError
from loops_agent.tables.encoding import ADVICE, WESTERN, encoding_of
from loops_agent.tables.forms import shown
from loops_agent.tables.store import Block, folded

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
MAX_LINE = 16 * 2**20  # characters, also of a cell
HEADER_WITHIN = 50  # rows
_BLOCK = 2**16


class Layout(NamedTuple):
    encoding: str
    delimiter: str
    header: list[str]  # empty for a file without rows
    above: list[list[str]]  # the rows before the header
    spaced: bool = False  # a space follows each delimiter
    trailing: bool = False  # lines end in spaces


class CsvReader:
    """*expected* are names that the header is likely to hold."""

    def __init__(self, path: str, encoding: str, delimiter: str, expected: Collection[str]) -> None:
        csv.field_size_limit(max(MAX_LINE, csv.field_size_limit()))
        self.path = path
        encoding = encoding or encoding_of(path)
        with self._open(encoding) as file:
            self.layout = _layout(file.read(16 * _BLOCK), encoding, delimiter, expected)

    @contextmanager
    def _open(self, encoding: str) -> Iterator[TextIO]:
        try:
            with open(self.path, encoding=encoding, newline="") as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError:
            where = f"{self.path}{self._undecodable(encoding)}"
            raise AgentError(f"{where} is not {encoding} throughout. {ADVICE.format(WESTERN)}") from None

    def _undecodable(self, encoding: str) -> str:
        """Names the first row that is not in *encoding*."""
        with (
            suppress(UnicodeError, csv.Error),
            open(self.path, encoding=encoding, errors="replace", newline="") as file,
        ):
            delimiter = _layout(file.read(16 * _BLOCK), encoding, "", ()).delimiter
            file.seek(0)
            for number, row in enumerate(csv.reader(iter(lambda: self._line(file), ""), delimiter=delimiter), 1):
                if cell := next((cell for cell in row if "\ufffd" in cell), None):
                    return f", row {number}: {shown(cell)} shows that the file"
        return ""

    def _line(self, file: TextIO) -> str:
        if len(line := file.readline(MAX_LINE)) == MAX_LINE:
            raise AgentError(f"{self.path} has a line of more than {MAX_LINE:,} characters.")
        return line

    def blocks(self) -> Iterator[Block]:
        """All columns of the header. Rows are numbered as a spreadsheet shows them."""
        layout, width = self.layout, len(self.layout.header)
        with self._open(layout.encoding) as file:
            rest = iter(lambda: self._line(file), "")
            number = len(layout.above) + 2
            list(islice(csv.reader(rest, delimiter=layout.delimiter, skipinitialspace=layout.spaced), number - 1))
            while width and (text := file.read(_BLOCK) + self._line(file)):
                if columns := self._split(text):
                    block, taken = Block(columns, range(number, number + len(columns[0]))), len(columns[0])
                else:
                    rows = self._parse(text, rest, number)
                    block, taken = self._tidy(rows, number), len(rows)
                number += taken
                if block.places:
                    yield block

    def _split(self, text: str) -> list[list[str]] | None:
        """The columns of regular lines without quotes, in half the time that the csv module takes."""
        layout, width = self.layout, len(self.layout.header)
        if '"' in text or layout.spaced or layout.trailing or not layout.header[-1]:
            return None
        if "\r" in text and "\r" in (text := text.replace("\r\n", "\n")):
            return None
        lines = text.removesuffix("\n").split("\n")
        if set(map(str.count, lines, repeat(layout.delimiter))) != {width - 1}:
            return None
        cells = layout.delimiter.join(lines).split(layout.delimiter)
        columns = [cells[index::width] for index in range(width)]
        return columns if all(map(str.strip, columns[0])) else None  # else some rows may be empty

    def _parse(self, text: str, rest: Iterator[str], number: int) -> list[list[str]]:
        """As many rows as *text* has lines. They take more from *rest* if cells hold line breaks."""
        layout, lines = self.layout, io.StringIO(text, newline="").readlines()
        reader = csv.reader(chain(lines, rest), delimiter=layout.delimiter, skipinitialspace=layout.spaced, strict=True)
        rows: list[list[str]] = []
        try:
            for row in reader:
                rows.append(row)
                if reader.line_num >= len(lines):
                    break
        except csv.Error as error:
            why = "A quotation mark is not closed. The file may be cut off."
            if "expected after" in str(error):
                why = 'Text follows a closing quotation mark. Within a cell, write the mark twice ("").'
            elif "limit" in str(error):
                why = f"A cell has more than {MAX_LINE:,} characters, or a quotation mark is not closed."
            raise AgentError(f"{self.path}, row {number + len(rows)}: {why}") from None
        return rows

    def _tidy(self, rows: list[list[str]], start: int) -> Block:
        """Drop empty rows, and refuse those whose cells may stand under the wrong names."""
        header = self.layout.header
        width, named = len(header), max(index for index, name in enumerate(header, 1) if name)
        kept, places = [], []
        for number, row in enumerate(rows, start):
            if not row or (not row[0].strip() and not "".join(row).strip()):
                continue
            if self.layout.trailing:
                row[-1] = row[-1].rstrip(" \t")
            if len(row) < named or "".join(row[named:]).strip():
                why = "The file may be cut off" if len(row) < named else "A cell with the delimiter in it needs quotes"
                cells = f"{len(row)} cell{'s' * (len(row) != 1)}"
                raise AgentError(f"{self.path}, row {number}: It has {cells}, but the header has {named}. {why}.")
            kept.append(row if len(row) == width else (row + [""] * width)[:width])
            places.append(number)
        return Block(list(zip(*kept, strict=True)), places)


def _layout(start: str, encoding: str, delimiter: str, expected: Collection[str]) -> Layout:
    """The header is the row that holds most of the expected names, else the first that is as wide as most."""
    if announced := re.match(r'"?sep=(.)"?[\r\n]', start, re.IGNORECASE):
        delimiter = delimiter or announced[1]
    wanted = set(map(folded, expected))
    best, score = Layout(encoding, delimiter or ",", [], []), (-1, False, 0)
    for candidate in [delimiter] if delimiter else DELIMITERS.values():
        rows = _first_rows(start, candidate, False)
        filled = [index for index, row in enumerate(rows) if "".join(row).strip()]
        usual = Counter(len(rows[index]) for index in filled).most_common(1)
        for index in filled[bool(announced) :]:
            row = rows[index]
            known = len(wanted.intersection(folded(cell.strip(' "')) for cell in row if len(cell) < 200))
            regular = len(row) == usual[0][0] and (known > 0 or len(row) > 1)
            if (own := (known, regular, len(row) if regular or index == filled[0] else 0)) > score:
                best, score = Layout(encoding, candidate, row, rows[:index]), own
    header = best.header
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:]) and not header[0].startswith(" ")
    trailing = bool(header) and header[-1].endswith((" ", "\t")) and not any(c.endswith(" ") for c in header[:-1])
    if spaced:
        header = _first_rows(start, best.delimiter, True)[len(best.above) :][:1][0]
    return best._replace(header=[cell.strip() for cell in header], spaced=spaced, trailing=trailing)


def _first_rows(start: str, delimiter: str, spaced: bool) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        reader = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=spaced)
        rows.extend(islice(reader, HEADER_WITHIN))
    return rows


def stamp(path: str) -> tuple[int, int, int] | None:
    """Changes when the file does."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino
