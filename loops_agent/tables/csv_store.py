"""A folder of CSV files, or one file, as tables."""

import csv
import io
import marshal
import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

from loops_agent.durable import replacing
from loops_agent.errors import AgentError, Cancelled, SourceUnavailable, cause
from loops_agent.run.context import Context
from loops_agent.tables import exports, formulas
from loops_agent.tables.csv_reader import DELIMITERS, CsvReader, Layout, stamp
from loops_agent.tables.forms import as_text
from loops_agent.tables.settings import Csv
from loops_agent.tables.spelling import Spelling
from loops_agent.tables.store import Block, Changes, Column, Row, Store, Table, Values, find

SUFFIXES = (".csv", ".tsv")
ABANDONED_SECONDS = 86400
REST_SECONDS = 2  # that a file must have been left alone before its missing rows count as deleted


class CsvTable(Table):
    textual = True

    def __init__(self, store: "CsvStore", name: str, path: str, expected: Sequence[str]) -> None:
        settings = store.settings
        self._store, self.name, self.title = store, name, path
        self._stamp = stamp(path)
        store.opened.append(path)
        delimiter = DELIMITERS.get(settings.delimiter, "")
        self._reader = CsvReader(path, settings.encoding, delimiter, expected) if self._stamp else None
        if self._reader and self._reader.layout.header:
            self._layout = self._reader.layout
        elif not store.writing:
            raise SourceUnavailable(f"{path} is empty: it has not even a header.")
        else:
            usual = "\t" if path.lower().endswith(".tsv") else ","
            self._layout = Layout(settings.encoding or "utf-8", delimiter or usual, [], [])
        self._header = list(formulas.unescape(self._layout.header))
        self.columns = [Column(name=name) for name in self._header if name]
        self.decimal, self.date_order = settings.decimal, settings.date_order
        self.usual_decimal = "comma" if self._layout.delimiter == ";" else "point"

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        """A column that the file lacks is empty."""
        indexes = [self._header.index(name) if name in self._header else None for name in names]
        for columns, places in self._blocks():
            yield Block([[""] * len(places) if i is None else formulas.unescape(columns[i]) for i in indexes], places)
        self.check_unchanged()

    def _blocks(self) -> Iterable[Block]:
        return self._reader.blocks() if self._reader else ()

    def check_unchanged(self) -> None:
        if stamp(self.title) != self._stamp:
            raise AgentError(f"{self.title} was changed during the run. Nothing was committed.")

    def check_complete(self) -> None:
        assert self._stamp
        if 0 <= (age := time.time() - self._stamp[0] / 1e9) < REST_SECONDS:
            self._store.run.sleep(REST_SECONDS - age)
        self.check_unchanged()

    def write(self, changes: Changes) -> None:
        """Other cells and columns, the order of the rows, and what stands above the header are kept."""
        if self._header and not any(chain(changes.creates, changes.updates, changes.deletes)):
            return
        layout, names = self._layout, [column.name for column in changes.columns]
        added = [name for name in changes.order or names if name not in self._header]
        header = self._header + added
        indexes = [header.index(name) for name in names]
        # A code page was only recognised, and cannot hold every text.
        encoding = self._store.settings.encoding or (layout.encoding if "utf" in layout.encoding else "utf-8-sig")
        commas = self._commas(changes.columns)
        file = io.TextIOWrapper(self._store.draft(self), encoding, newline="")
        try:
            writer = csv.writer(file, delimiter=layout.delimiter)
            above = [row for row in layout.above if not "".join(row[:1]).lower().startswith("sep=")]
            if len(above) < len(layout.above):
                file.write(f"sep={layout.delimiter}\r\n")
            writer.writerows([*above, [*layout.header, *formulas.escape(added)]])
            writer.writerows(self._revised(changes, indexes, commas, len(added)))
            for rows, _ in changes.creates:
                self._store.run.check_cancelled()
                cells = dict(zip(indexes, _cells(rows, commas), strict=True))
                writer.writerows(zip(*(cells.get(i, [""] * len(rows)) for i in range(len(header))), strict=True))
        except UnicodeEncodeError as error:
            raise AgentError(f"{self.title}: {encoding} has no “{error.object[error.start]}”. Use utf-8.") from None
        finally:
            file.detach()

    def _commas(self, columns: list[Column]) -> list[bool]:
        """For each column, whether its numbers get a decimal comma."""
        spelling = Spelling(self, {column.name: column.kind for column in columns}, self._store.run.check_cancelled)

        def sign(name: str) -> str:
            if self.decimal != "auto":
                return self.decimal
            return spelling.decimal_sign(name, self.usual_decimal, False) or self.usual_decimal

        return [column.kind in ("decimal", "float") and sign(column.name) == "comma" for column in columns]

    def _revised(self, changes: Changes, indexes: list[int], commas: list[bool], added: int) -> Iterator[Sequence[str]]:
        """The rows that stay. The changes may be many and come in any order, so a temporary database sorts them."""
        with closing(sqlite3.connect("")) as db:
            db.execute("CREATE TABLE edits (place INTEGER PRIMARY KEY, cells)")
            for rows, _ in changes.updates:
                texts = zip(*_cells([row[0] for row in rows], commas), strict=True)
                for (new, old, place), cells in zip(rows, texts, strict=True):
                    own = {i: cell for i, cell, a, b in zip(indexes, cells, new, old, strict=True) if a != b}
                    db.execute("INSERT INTO edits VALUES (?, ?)", (place, marshal.dumps(own)))
            for _, places in changes.deletes:
                db.executemany("INSERT INTO edits VALUES (?, NULL)", zip(places))
            edits = db.execute("SELECT place, cells FROM edits ORDER BY place")
            edited, edit = next(edits, (None, None))
            for columns, places in self._blocks():
                self._store.run.check_cancelled()
                for place, row in zip(places, zip(*columns, *[[""] * len(places)] * added, strict=True), strict=True):
                    if place != edited:
                        yield row
                        continue
                    if edit is not None:
                        replaced = marshal.loads(edit)
                        yield [replaced.get(index, cell) for index, cell in enumerate(row)]
                    edited, edit = next(edits, (None, None))


def _cells(rows: Sequence[Row], commas: list[bool]) -> Iterator[Sequence[str]]:
    for values, comma in zip(zip(*rows, strict=True), commas, strict=True):
        texts: Sequence[Any] = values if set(map(type, values)) == {str} else list(map(as_text, values))
        if comma:
            texts = [t if isinstance(v, str) else t.replace(".", ",") for t, v in zip(texts, values, strict=True)]
        yield formulas.escape(texts)


class CsvStore(Store):
    textual = True

    def __init__(self, settings: Csv, run: Context, writing: bool) -> None:
        self.settings, self.run, self.writing = settings, run, writing
        self.title = self.path = run.home.resolve(settings.path)
        exists = os.path.exists(self.path)
        if not exists and not writing:
            raise SourceUnavailable(f"{self.path} does not exist.")
        self.single = not os.path.isdir(self.path) if exists else self.path.lower().endswith((*SUFFIXES, ".txt"))
        if exists and self.single and not os.path.isfile(self.path):
            raise AgentError(f"{self.path} is neither a file nor a folder.")
        self._folder = os.path.dirname(self.path) if self.single else self.path
        self.opened: list[str] = []
        self._drafts = ExitStack()
        self._written: list[tuple[CsvTable, BinaryIO]] = []

    def _files(self) -> list[str]:
        if self.single:
            return [self.path] if os.path.exists(self.path) else []
        names = sorted(os.listdir(self.path)) if os.path.isdir(self.path) else []
        shown = [name for name in names if name.lower().endswith(SUFFIXES) and not name.startswith((".", "~$"))]
        return [path for name in shown if os.path.isfile(path := os.path.join(self.path, name))]

    def names(self) -> list[str]:
        return [_table_name(Path(path).stem) for path in self._files()]

    def table(self, name: str, expected: Sequence[str] = ()) -> Table | None:
        files, names = self._files(), self.names()
        found = next(iter(names), None) if self.single else find(name, names, self.path)
        return None if found is None else CsvTable(self, found, files[names.index(found)], expected)

    def create(self, name: str, columns: list[Column], keys: Sequence[str], values: Values) -> Table:
        path = self.path if self.single else os.path.join(self.path, _file_name(name) + ".csv")
        return CsvTable(self, name, path, ())

    def draft(self, table: CsvTable) -> BinaryIO:
        """The file that `commit` puts in the place of *table*."""
        if self.run.options.dry_run:
            return self._drafts.enter_context(open(os.devnull, "wb"))
        path = Path(table.title)
        os.makedirs(self._folder, exist_ok=True)
        mode = path.stat().st_mode & 0o777 if path.exists() else None
        file = self._drafts.enter_context(replacing(path, 0o666 if mode is None else mode))
        if mode is not None and os.name == "posix":
            os.fchmod(file.fileno(), mode)
        self._written.append((table, file))
        return file

    def check_writable(self) -> None:
        folder = next(each for each in (Path(self._folder), *Path(self._folder).parents) if each.exists())
        import tempfile

        tempfile.TemporaryFile(dir=folder).close()

    def commit(self) -> None:
        for _, file in self._written:  # a full disk must show before the first file is replaced
            file.flush()
            os.fsync(file.fileno())
        for table, _ in self._written:
            table.check_unchanged()
        if not self.single and self.run.machine:  # else it is a command without a configuration
            with self.run.holding("exports"):
                exports.remember(self.run.home, self.opened)
        self._drafts.close()

    def close(self) -> None:
        self._drafts.__exit__(Cancelled, Cancelled(), None)
        if self.writing and not self.run.options.dry_run:
            for left in Path(self._folder).glob(f".{'[0-9a-f]' * 16}.tmp"):  # by a run that was killed
                with suppress(OSError):
                    if time.time() - left.stat().st_mtime > ABANDONED_SECONDS:
                        left.unlink()

    def explain(self, error: BaseException) -> str | None:
        if isinstance(error, OSError) and str(error.filename or "").startswith(self._folder):
            name = os.path.basename(error.filename)
            return f"{name}: {cause(error)}." if name.lower().endswith(SUFFIXES) else f"{cause(error)}."
        return None


def _file_name(table: str) -> str:
    """A table's name cannot lead out of the folder, or hide its file."""
    return re.sub(r'^[.~]|[/\\:*?"<>|\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", table)


def _table_name(stem: str) -> str:
    return unquote(stem) if _file_name(unquote(stem)) == stem else stem
