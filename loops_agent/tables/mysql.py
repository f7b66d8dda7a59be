"""MySQL and MariaDB: types that SQLAlchemy reads inexactly, and tables that cannot roll back."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from loops_agent.errors import AgentError
from loops_agent.tables import dates
from loops_agent.tables.alchemy import AlchemyStore, AlchemyTable
from loops_agent.tables.cascade import Link, Relation
from loops_agent.tables.store import Block, Column, Table, Values

_OWN = "{0}_SCHEMA = coalesce(:schema, database()) AND {1} = :name"
_COLUMNS = f"""SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME, CHARACTER_OCTET_LENGTH
    FROM information_schema.COLUMNS WHERE {_OWN.format("TABLE", "TABLE_NAME")}"""
_ENGINE = f"""SELECT t.ENGINE, e.TRANSACTIONS FROM information_schema.TABLES t
    LEFT JOIN information_schema.ENGINES e USING (ENGINE) WHERE {_OWN.format("TABLE", "TABLE_NAME")}"""
_TRIGGERS = f"SELECT 1 FROM information_schema.TRIGGERS WHERE {_OWN.format('EVENT_OBJECT', 'EVENT_OBJECT_TABLE')}"
_LINKS = """SELECT k.TABLE_SCHEMA, k.TABLE_NAME, k.CONSTRAINT_NAME, r.DELETE_RULE = 'CASCADE', k.COLUMN_NAME,
    k.REFERENCED_COLUMN_NAME FROM information_schema.KEY_COLUMN_USAGE k
    JOIN information_schema.REFERENTIAL_CONSTRAINTS r
    ON (r.CONSTRAINT_SCHEMA, r.TABLE_NAME, r.CONSTRAINT_NAME) = (k.CONSTRAINT_SCHEMA, k.TABLE_NAME, k.CONSTRAINT_NAME)
    WHERE k.REFERENCED_TABLE_SCHEMA = coalesce(:schema, database()) AND k.REFERENCED_TABLE_NAME = :name
    AND r.DELETE_RULE NOT IN ('RESTRICT', 'NO ACTION') ORDER BY 1, 2, 3, k.ORDINAL_POSITION"""
# Without these, the server cuts what does not fit, renumbers id 0, and shifts times, all without a word.
_SESSION = (
    "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00'"
)
_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_KINDS = {
    name: kind
    for kind, names in {
        "integer": "tinyint smallint mediumint int bigint year bit",
        "decimal": "decimal",
        "float": "float double",
        "text": "char varchar tinytext text mediumtext longtext",
        "binary": "binary varbinary tinyblob blob mediumblob longblob",
        "datetime": "datetime timestamp",
        "date": "date",
        "time": "time",
        "json": "json",
        "uuid": "uuid",
        "other": "enum set inet4 inet6",
    }.items()
    for name in names.split()
}
_MOST_DIGITS, _MOST_DECIMALS = 65, 30


class _Spelled(sa.types.UserDefinedType[Any]):
    """A type as the server spells it. Values pass to and from the driver as they are."""

    cache_ok = True

    def __init__(self, spelling: str, base: str = "") -> None:
        self.spelling, self.base = spelling, base

    def get_col_spec(self, **_: Any) -> str:
        return self.spelling

    def __str__(self) -> str:
        return self.spelling


def _short(real: float) -> float:
    """A FLOAT with six digits if those are all that it has, so that 0.1 stays 0.1."""
    short = float(f"{real:.6g}")
    return short if abs(short) < 3.4e38 and struct.pack("<f", short) == struct.pack("<f", real) else real


def _padder(length: int) -> Callable[[Sequence[Any]], Sequence[Any]]:
    def check(values: Sequence[Any]) -> Sequence[Any]:
        if any(isinstance(value, bytes) and len(value) != length for value in values):
            raise ValueError(f"does not have the {length} bytes that the column holds")
        return values

    return check


def _check_finite(values: Sequence[Any]) -> Sequence[Any]:
    if any(value is not None and not Decimal(value).is_finite() for value in values):
        raise ValueError("is not a number that this database can store")
    return values


class MysqlTable(AlchemyTable):
    def __init__(self, store: AlchemyStore, name: str) -> None:
        super().__init__(store, name)
        own = {"schema": store.schema, "name": name}
        found = {row[0]: row[1:] for row in self._connection.execute(sa.text(_COLUMNS), own)}
        for column in self.columns:
            self._describe(column, *found[column.name])
            self.sql.c[column.name].type = column.native
        engine, transactional = self._connection.execute(sa.text(_ENGINE), own).one()
        assert isinstance(store, MysqlStore)
        if transactional != "YES":
            store.lasting = f"The engine of {self.title}, {engine}, cannot undo changes."
        elif store.run.options.dry_run and self._connection.scalar(sa.text(_TRIGGERS), own):
            store.lasting = f"The triggers of {self.title} may write to tables that cannot undo changes."

    @staticmethod
    def _describe(column: Column, base: str, spelling: str, charset: str | None, collation: str, octets: int) -> None:
        column.kind = _KINDS.get(base, "unknown")
        column.native = _Spelled(
            f"{spelling} CHARACTER SET {charset} COLLATE {collation}" if charset else spelling, base
        )
        if base in _BITS or base == "bit":
            column.bits = _BITS.get(base) or int(spelling[4:].partition(")")[0])
            column.unsigned = base == "bit" or "unsigned" in spelling
        elif base in ("float", "double", "decimal"):
            column.bits, column.restate = 32 if base == "float" else None, _check_finite
        elif base == "binary":
            column.restate = _padder(octets)
        column.durations = base == "time"

    def expression(self, column: Column) -> Any:
        own = self.sql.c[column.name]
        if column.native.base in ("float", "bit"):  # a FLOAT is sent with six digits, and a BIT as bytes
            return sa.type_coerce(
                own.op("+")(sa.literal_column("0e0" if column.kind == "float" else "0")), column.native
            )
        return own

    def parameter(self, column: Column, name: str) -> Any:
        return sa.bindparam(name, type_=column.native)

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        bases = {column.name: column.native.base for column in self.columns}
        readers: dict[str, Callable[[Any], Any]] = {"time": dates.as_time, "float": _short}
        for columns, places in super().read(names):
            yield Block(
                [
                    [read(value) if isinstance(value, float | timedelta) else value for value in values]
                    if (read := readers.get(bases[name]))
                    else values
                    for name, values in zip(names, columns, strict=True)
                ],
                places,
            )


class MysqlStore(AlchemyStore):
    table_class = MysqlTable
    lasting: str | None = None  # why writes to the tables opened so far may outlast a rollback

    def begin(self) -> None:
        super().begin()
        self.connection.exec_driver_sql(_SESSION)

    def cannot_undo(self, table: Table) -> str | None:
        return self.lasting

    def savepoint(self) -> AbstractContextManager[Any]:
        return nullcontext() if self.lasting else super().savepoint()

    def links(self, parent: Relation) -> list[Link]:
        return self.links_from(_LINKS, parent)

    def new_type(self, column: Column, is_key: bool, values: Values) -> Any:
        if isinstance(column.native, _Spelled):
            return column.native
        if column.kind == "decimal" and not column.precision:
            return mysql.DECIMAL(_MOST_DIGITS, _decimals(column.name, values))
        if column.kind in ("datetime", "time"):
            return (mysql.DATETIME if column.kind == "datetime" else mysql.TIME)(fsp=6)
        if column.kind == "binary":
            return mysql.VARBINARY(255) if is_key else mysql.LONGBLOB()
        if column.kind in ("text", "other", "any", "uuid"):
            length = 36 if column.kind == "uuid" else min(column.length or 255, 768) if is_key else None
            return _Spelled(
                f"{f'VARCHAR({length})' if length else 'LONGTEXT'} CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            )
        return super().new_type(column, is_key, values)


def _decimals(name: str, values: Values) -> int:
    """The scale for a new column: the most that there can be, as later values may need it."""
    for batch in values(name):
        for value in batch:
            if isinstance(value, Decimal) and value.is_finite() and -int(value.as_tuple().exponent) > _MOST_DECIMALS:
                raise AgentError(
                    f"Column “{name}” has more than the {_MOST_DECIMALS} decimals that this database keeps."
                )
    return _MOST_DECIMALS
