"""What every place that holds tables must do. Rows travel in batches."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from msgspec import Struct

from loops_agent.config.convert import suggestion
from loops_agent.errors import AgentError
from loops_agent.tables.cascade import Cascade

Row = tuple[Any, ...]
Values = Callable[[str], Iterable[Sequence[Any]]]  # what the source has for a column, in batches


class Column(Struct, kw_only=True):
    name: str
    kind: str = "text"  # one of `job.TYPES`; `any` takes values as they come, and `unknown` is refused
    nullable: bool = True
    generated: bool = False  # the database computes it
    length: int | None = None
    padded: bool = False  # with spaces, to its length
    precision: int | None = None
    scale: int | None = None  # digits after the point, also of seconds
    bits: int | None = None
    unsigned: bool = False
    durations: bool = False  # a time may be negative, or 24 hours and more
    zoned: bool | None = None  # whether times have an offset; `None` keeps what comes
    native: Any = None  # the store's own description of the type
    # Gives values as the store would give them back, or raises `ValueError` for one that it cannot hold.
    restate: Callable[[Sequence[Any]], Sequence[Any]] | None = None


class Block(NamedTuple):
    """Values as a store gives them, column by column."""

    columns: Sequence[Sequence[Any]]
    places: Sequence[Any]  # by which the table finds each row again


class Batch(NamedTuple):
    """Rows in the types of the target."""

    rows: Sequence[Row]
    places: Sequence[Any]


class Changes(NamedTuple):
    """What to write. Each of the three can be gone through more than once."""

    columns: list[Column]
    keys: int  # how many of the columns, from the start, are the key
    blank_is_null: bool  # an empty text stands for NULL where the column allows it
    creates: Iterable[Batch] = ()  # with their places in the source
    updates: Iterable[Batch] = ()  # each row is (new, old, place in the target)
    deletes: Iterable[Batch] = ()  # with their places in the target
    order: Sequence[str] = ()  # of the columns, for a table that is only getting them

    def key_of(self, row: Row) -> str:
        return ", ".join(
            f"{column.name}={str(value)[:100]}" for column, value in zip(self.columns, row[: self.keys], strict=False)
        )


class Refused(AgentError):
    """The target does not take the row from `place` of the source; when `deleting`, `place` is its own row."""

    def __init__(self, message: str, place: Any, deleting: bool) -> None:
        super().__init__(message)
        self.place, self.deleting = place, deleting


class Table(ABC):
    name: str
    title: str  # for messages
    columns: list[Column]
    primary_key: Sequence[str] = ()
    references: frozenset[str] = frozenset()  # the tables that its foreign keys point to
    textual = False  # every value is a text, and an empty one may mean NULL
    decimal = "auto"  # see the settings of these names
    date_order = "auto"
    usual_decimal = "point"  # how to read 1.234 or 1,234 when nothing else settles it

    @abstractmethod
    def read(self, names: Sequence[str]) -> Iterator[Block]:
        """All rows. It can be called again before an earlier call has ended."""

    def where(self, place: Any) -> str:
        return f"{self.title}, row {place}"

    def identify(self, keys: Sequence[str]) -> None:
        """Learn the key. Comes before a target is read."""
        return

    def check_complete(self) -> None:
        """Raise `AgentError` if what was read may be only a part. Asked of a source before rows are deleted."""
        return

    def cascade(self) -> Cascade | None:
        """For a target: finds the rows that the database deletes or changes together with rows of this table."""
        return None

    def write(self, changes: Changes) -> None:
        """Nothing takes effect before `Store.commit`."""
        raise NotImplementedError


class Store(ABC):
    """One connection with one transaction. Closing it without `commit` changes nothing."""

    title: str
    single = False  # it is one table, whatever that is called
    schema: str | None = None
    commits_new_tables = False  # creating one ends the transaction
    textual = False  # its tables take any column, and are made without being asked for

    @abstractmethod
    def names(self) -> list[str]:
        """The tables, without views."""

    @abstractmethod
    def table(self, name: str, expected: Sequence[str] = ()) -> Table | None:
        """The table or view that *name* spells. *expected* are columns that it is likely to have."""

    def create(self, name: str, columns: list[Column], keys: Sequence[str], values: Values) -> Table:
        """An empty table."""
        raise NotImplementedError

    def cannot_undo(self, table: Table) -> str | None:
        """Why writes to *table* would stay in spite of a rollback, if so."""
        return None

    def defer(self) -> None:
        """Check foreign keys only at the end, if that is possible."""
        return

    def prepare(self) -> None:
        """Raise what `commit` would, as far as that can be known without it."""
        return

    def commit(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        return

    def explain(self, error: BaseException) -> str | None:
        """The message for an error of this store's driver."""
        return None

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the driver's errors into messages that name this store."""
        try:
            yield
        except Exception as error:
            if why := self.explain(error):
                raise AgentError(f"{self.title}: {why}") from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self.explained():
            self.close()
            if error:
                raise error


def folded(name: str) -> str:
    """`First Name`, `first_name` and `FirstName` are one name."""
    return re.sub(r"[\s_.\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold()) or name


def find(name: str, names: Sequence[str], where: str) -> str | None:
    """The one of *names* that *name* spells."""
    wanted = folded(name)
    found = [each for each in names if each == name] or [each for each in names if folded(each) == wanted]
    if len(found) > 1:
        raise AgentError(f"{where} has both “{found[0]}” and “{found[1]}”. Rename one of them.")
    return found[0] if found else None


def need(name: str, names: Sequence[str], where: str, noun: str = "column") -> str:
    if (found := find(name, names, where)) is None:
        raise AgentError(f"{where} has no {noun} “{name}”. {suggestion(name, names[:50])}")
    return found
