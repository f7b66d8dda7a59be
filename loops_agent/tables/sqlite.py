"""SQLite, through the standard library: loading SQLAlchemy takes as long as comparing 200,000 rows."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from itertools import chain, groupby
from operator import itemgetter, methodcaller
from typing import Any

from loops_agent.errors import AgentError
from loops_agent.run.context import Context
from loops_agent.tables.cascade import Link, Relation
from loops_agent.tables.forms import NAN, as_text
from loops_agent.tables.sql import Columns, SqlStore, SqlTable, fetched
from loops_agent.tables.store import Block, Column, Row, Table, Values, find

BUSY_SECONDS = 15
_KINDS = (  # by the declared type; the first that matches
    ("BOOL", "boolean"),
    ("INT(?!ERVAL)", "integer"),
    ("UUID|GUID", "uuid"),
    ("JSON", "json"),
    ("CHAR|CLOB|TEXT", "text"),
    ("BLOB", "binary"),
    ("REAL|FLOA|DOUB", "float"),
    ("DATETIME|TIMESTAMP", "datetime"),
    ("DATE", "date"),
    ("TIME", "time"),
    ("NUM|DEC|MONEY", "decimal"),
    ("^$|^ANY$", "any"),
)
_DECLARED = {"decimal": "NUMERIC", "float": "REAL", "binary": "BLOB", "other": "TEXT", "any": ""}
_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?\s*")


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _stored_number(number: Decimal) -> int | float:
    return int(number) if abs(number) < 2**63 and number == int(number) else float(number)


def _check_numbers(values: Sequence[Any]) -> Sequence[Any]:
    """SQLite keeps a number in 64 bits."""
    for value in values:
        if value == NAN:
            raise ValueError("is not a number")
        if type(value) is Decimal and Decimal(repr(float(value))) != value and _stored_number(value) != value:
            raise ValueError("has more digits than an SQLite number keeps. Make it a TEXT column")
    return values


def _check_decimals(values: Sequence[Any]) -> Sequence[Any]:
    spelled = list(map(str, values))
    suspect = max(map(len, spelled)) > 15 or "E" in "".join(spelled) or NAN in spelled
    return _check_numbers(values) if suspect else values


def _check_floats(values: Sequence[Any]) -> Sequence[Any]:
    return _check_numbers(values) if NAN in values else values


def _check_texts(values: Sequence[Any]) -> Sequence[Any]:
    """Under a declared type that it does not know, such as STRING, SQLite turns what it can into numbers."""
    for value in values:
        if value and _NUMBER.fullmatch(value) and as_text(_stored_number(Decimal(value))) != value:
            raise ValueError("would be altered, as SQLite takes this column's type for a number. Make it a TEXT column")
    return values


_CHECKS = {"decimal": _check_decimals, "float": _check_floats}
# Dates and times are spelled as SQLAlchemy stores them.
_STORED: dict[str, Callable[[Any], Any]] = {
    "decimal": _stored_number,
    "date": str,
    "datetime": methodcaller("isoformat", " ", "microseconds"),
    "time": methodcaller("isoformat", "microseconds"),
    "uuid": str,
    "json": str.__str__,
}


def _column(name: str, declared: str, nullable: bool, generated: bool) -> Column:
    kind = next((kind for pattern, kind in _KINDS if re.search(pattern, declared.upper())), "")
    column = Column(name=name, kind=kind or "text", nullable=nullable, generated=generated, zoned=False)
    column.restate = _CHECKS.get(kind) if kind else _check_texts
    column.bits = 64 if kind == "integer" else None
    if kind == "decimal" and (digits := re.search(r"\(\s*\d+\s*,\s*(\d{1,3})\s*\)", declared)):
        column.scale = int(digits[1])
    return column


def _stored(columns: Sequence[Column], values: Columns) -> Iterator[Sequence[Any]]:
    for column, own in zip(columns, values, strict=True):
        store = _STORED.get(column.kind)
        yield [None if value is None else store(value) for value in own] if store else own


class SqliteTable(SqlTable):
    def __init__(self, store: "SqliteStore", name: str, is_view: bool) -> None:
        self.store, self._db, self.name, self.title = store, store.db, name, f"table {name}"
        ask, self._sql = self._db.execute, _quote(name)
        found = ask('SELECT name, type, "notnull", pk, hidden FROM pragma_table_xinfo(?)', (name,)).fetchall()
        self.columns = [_column(n, t, not (required or pk), hidden > 1) for n, t, required, pk, hidden in found]
        self.columns = [column for column, row in zip(self.columns, found, strict=True) if row[4] != 1]
        self.primary_key = [row[0] for row in sorted(found, key=lambda row: row[3]) if row[3]]
        links = ask('SELECT "table", "from" FROM pragma_foreign_key_list(?)', (name,)).fetchall()
        spelled = {each.lower(): each for each in store.names()}
        self.references = frozenset(spelled.get(table.lower(), table) for table, _ in links)
        taken = {column.name.lower() for column in self.columns}
        self._locator = [alias for alias in ("rowid", "_rowid_", "oid") if alias not in taken][:1]
        try:
            ask(f"SELECT {self._locator[0]} FROM {self._sql} LIMIT 0")
        except (sqlite3.OperationalError, IndexError):  # WITHOUT ROWID
            self._locator = list(map(_quote, self.primary_key))
        if is_view or not self._locator:
            self._locator = ["NULL"]
        self._where = " AND ".join(f"{name} = ?" for name in self._locator)

    def identify(self, keys: Sequence[str]) -> None:
        if self._locator == ["NULL"]:
            raise AgentError(f"{self.name} is a view, which can only be a source.")

    def relation(self) -> Relation:
        return Relation(None, self.name, tuple(self.primary_key if self._locator[0][0] == '"' else self._locator))

    def where(self, place: Any) -> str:
        if place is None:
            return self.title
        return f"{self.title}, row with {'rowid' if 'rowid' in self._locator else 'key'} {place}"

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        query = f"SELECT {', '.join([*map(_quote, names), *self._locator])} FROM {self._sql}"
        with self.store.explained():
            for columns in fetched(self._db.execute(query).fetchmany):
                places = columns[-1] if len(self._locator) == 1 else list(zip(*columns[len(names) :], strict=True))
                yield Block(columns[: len(names)], places)

    def _located(self, places: Sequence[Any]) -> Iterable[Sequence[Any]]:
        return [places] if len(self._locator) == 1 else zip(*places, strict=True)

    def _change(self, statement: str, values: Iterable[Sequence[Any]]) -> None:
        if self.name in self.references:  # a row may come before the one that it points to
            self.store.defer()
        self._db.executemany(statement, zip(*values, strict=True))

    def insert(self, columns: Sequence[Column], batches: Iterable[Columns]) -> None:
        names, marks = ", ".join(_quote(column.name) for column in columns), ", ".join("?" * len(columns))
        for values in batches:  # ABORT overrules an ON CONFLICT clause, which would drop rows without a word
            self._change(f"INSERT OR ABORT INTO {self._sql} ({names}) VALUES ({marks})", _stored(columns, values))

    def update(self, columns: Sequence[Column], values: Columns, places: Sequence[Any]) -> None:
        assignments = ", ".join(f"{_quote(column.name)} = ?" for column in columns)
        statement = f"UPDATE OR ABORT {self._sql} SET {assignments} WHERE {self._where}"
        self._change(statement, [*_stored(columns, values), *self._located(places)])

    def delete(self, places: Sequence[Any]) -> None:
        self._change(f"DELETE FROM {self._sql} WHERE {self._where}", self._located(places))


class SqliteStore(SqlStore):
    def __init__(self, path: str, run: Context, writing: bool, create: bool) -> None:
        self.title, self.run = path, run
        self._dangling: Counter[tuple[str, int | None, str]] | None = None  # before the checks were deferred
        self._new = not os.path.exists(path)
        if self._new and not create:
            advice = " Set create_tables = true (--create-tables) to have it made." if writing else ""
            raise AgentError(f"{path} does not exist.{advice}")
        if not self._new and run.home.state.exists() and writing and os.path.samefile(path, run.home.state):
            raise AgentError("The agent's own state.sqlite cannot be a target.")
        with self.explained():
            self.db = sqlite3.connect("" if self._new and run.options.dry_run else path, BUSY_SECONDS)
            self.db.isolation_level = None
            self.db.execute(f"PRAGMA {'foreign_keys' if writing else 'query_only'} = ON")
            if writing:
                self.db.execute("PRAGMA cache_size = -48000")
            self.db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            self.names()  # only now does it show whether the file is a database

    def _listed(self, kind: str) -> list[str]:
        query = r"SELECT name FROM sqlite_master WHERE type = ? AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name"
        return [name for (name,) in self.db.execute(query, (kind,))]

    def names(self) -> list[str]:
        return self._listed("table")

    def table(self, name: str, expected: Sequence[str] = ()) -> Table | None:
        views = self._listed("view")
        found = find(name, self.names() + views, self.title)
        return None if found is None else SqliteTable(self, found, found in views)

    def create(self, name: str, columns: list[Column], keys: Sequence[str], values: Values) -> Table:
        lines = []
        for column in columns:
            declared = _DECLARED.get(column.kind, column.kind.upper())
            if column.kind == "decimal" and column.scale is not None and column.precision:
                declared += f"({column.precision}, {max(0, column.scale)})"
            if check := _CHECKS.get(column.kind):
                try:
                    for batch in values(column.name):
                        check([NAN if value != value else value for value in batch])
                except ValueError:
                    declared = "TEXT"
            lines.append(
                f"{_quote(column.name)} {declared}{' NOT NULL' * (column.name in keys or not column.nullable)}"
            )
        self.db.execute(
            f"CREATE TABLE {_quote(name)} ({', '.join(lines)}, PRIMARY KEY ({', '.join(map(_quote, keys))}))"
        )
        return SqliteTable(self, name, False)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self.db.execute("SAVEPOINT step")
        try:
            yield
        except sqlite3.IntegrityError as error:
            if not self.db.in_transaction:  # a trigger has ended it, so another attempt would take effect at once
                raise AgentError(f"{self.title}: {self.explain(error)}") from error
            self.db.execute("ROLLBACK TO step")
            self.db.execute("RELEASE step")
            raise
        self.db.execute("RELEASE step")

    def links(self, parent: Relation) -> list[Link]:
        query = """SELECT m.name, k.id, k.on_delete, k."from", k."to"
            FROM sqlite_master m, pragma_foreign_key_list(m.name) k
            WHERE m.type = 'table' AND k."table" = ? COLLATE NOCASE AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')
            ORDER BY m.name, k.id, k.seq"""
        found = []
        for (child, _, action), rows in groupby(self.db.execute(query, (parent.name,)).fetchall(), itemgetter(0, 1, 2)):
            columns, referred = zip(*(row[3:] for row in rows), strict=True)
            if None in referred:
                referred = tuple(SqliteTable(self, parent.name, False).primary_key)
            found.append(Link(SqliteTable(self, child, False).relation(), columns, referred, action == "CASCADE"))
        return found

    def lookup(
        self, table: Relation, columns: Sequence[str], by: Sequence[str], values: Sequence[Row]
    ) -> Iterable[Row]:
        wanted, keys = (", ".join(map(_quote, names)) for names in (columns, by))
        rows = ", ".join([f"({', '.join('?' * len(by))})"] * len(values))
        query = f"SELECT {wanted} FROM {_quote(table.name)} WHERE ({keys}) IN (SELECT * FROM (VALUES {rows}))"
        return self.db.execute(query, list(chain.from_iterable(values)))

    def count(self, table: Relation) -> int:
        return int(self.db.execute(f"SELECT count(*) FROM {_quote(table.name)}").fetchone()[0])

    def defer(self) -> None:
        if self._dangling is None:
            self._dangling = Counter(self._violations())
            self.db.execute("PRAGMA defer_foreign_keys = ON")

    def _violations(self) -> Iterator[tuple[str, int | None, str]]:
        return (row[:3] for row in self.db.execute("PRAGMA foreign_key_check"))

    def prepare(self) -> None:
        if self._dangling is not None and (new := Counter(self._violations()) - self._dangling):
            table, row, parent = next(iter(new))
            which = "a row" if row is None else f"the row with rowid {row}"
            raise AgentError(f"In table {table}, {which} would point to a row that table {parent} does not have.")

    def commit(self) -> None:
        self.db.execute("COMMIT")

    def close(self) -> None:
        self.db.rollback()
        self.db.close()
        with suppress(OSError):
            if self._new and not os.path.getsize(self.title):
                os.unlink(self.title)

    def explain(self, error: BaseException) -> str | None:
        if not isinstance(error, sqlite3.Error):
            return None
        return "Another program keeps the database locked." if "is locked" in str(error) else f"{error}."
