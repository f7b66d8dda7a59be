"""PostgreSQL through psycopg: COPY for new rows, one snapshot for a source, and the server's own word on rare types."""

import zlib
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import psycopg
import sqlalchemy as sa

from loops_agent.tables.alchemy import AlchemyStore, AlchemyTable
from loops_agent.tables.cascade import Link, Relation
from loops_agent.tables.sql import Columns
from loops_agent.tables.store import Column, Table

LOCK_SECONDS = 60
_BITS = {"smallint": 16, "integer": 32, "bigint": 64}
_TYPES = """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = CAST(:table AS regclass) AND attnum > 0"""
_LINKS = """SELECT n.nspname, t.relname, k.conname, k.confdeltype = 'c', own.attname, referred.attname
    FROM pg_constraint k JOIN pg_class t ON t.oid = k.conrelid JOIN pg_namespace n ON n.oid = t.relnamespace
    CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS pair(own, referred, place)
    JOIN pg_attribute own ON (own.attrelid, own.attnum) = (k.conrelid, pair.own)
    JOIN pg_attribute referred ON (referred.attrelid, referred.attnum) = (k.confrelid, pair.referred)
    WHERE k.confdeltype IN ('c', 'n', 'd') AND NOT t.relispartition
    AND k.confrelid = to_regclass(concat_ws('.', quote_ident(CAST(:schema AS text)), quote_ident(CAST(:name AS text))))
    ORDER BY 1, 2, 3, pair.place"""
_FOREIGN = """SELECT 1 FROM pg_partition_tree(CAST(:table AS regclass)) JOIN pg_foreign_table ON ftrelid = relid"""
# New rows brought their own numbers, which the sequence must not hand out again.
_ADVANCE = """SELECT setval(s, :highest) FROM CAST(pg_get_serial_sequence(:table, :column) AS regclass) s
    WHERE has_sequence_privilege(s, 'UPDATE') AND has_sequence_privilege(s, 'USAGE, SELECT')
    AND (SELECT :highest >= coalesce(pg_sequence_last_value(s), seqstart) AND :highest <= seqmax AND seqincrement > 0
        FROM pg_sequence WHERE seqrelid = s)"""


class _Named(sa.types.UserDefinedType[Any]):
    """A type as the server spells it."""

    cache_ok = True

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def get_col_spec(self, **_: Any) -> str:
        return self.spelling


def _check_text(values: Sequence[Any]) -> Sequence[Any]:
    if "\0" in "".join(filter(None, values)):
        raise ValueError("has a NUL character, which PostgreSQL cannot store")
    return values


class PostgresqlTable(AlchemyTable):
    store: "PostgresqlStore"

    def __init__(self, store: AlchemyStore, name: str) -> None:
        super().__init__(store, name)
        self._quoted = ".".join(psycopg.sql.Identifier(part).as_string() for part in (store.schema, name) if part)
        spelled: dict[str, str] = dict(self._connection.execute(sa.text(_TYPES), {"table": self._quoted}).all())
        for column in self.columns:
            column.bits = _BITS.get(spelled[column.name], column.bits)
            if column.kind in ("json", "other"):
                column.native = _Named(spelled[column.name])
            if store.writing and column.kind in ("text", "other"):
                column.restate = _check_text if column.kind == "text" else partial(self._restate, column)
        self.is_foreign = bool(self._connection.scalar(sa.text(_FOREIGN), {"table": self._quoted}))
        if store.writing:  # two syncs into one table take turns
            self._connection.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(self._quoted.encode()))))

    def _restate(self, column: Column, values: Sequence[Any]) -> Sequence[Any]:
        given = sa.func.unnest(sa.cast(list(values), sa.ARRAY(sa.Text))).column_valued()
        try:
            with self.store.savepoint():
                return self._connection.scalars(sa.select(sa.cast(sa.cast(given, column.native), sa.Text))).all()
        except (sa.exc.DataError, sa.exc.IntegrityError):
            raise ValueError(f"is not a value of the type {column.native.spelling}") from None

    def identify(self, keys: Sequence[str]) -> None:
        super().identify(keys)
        if not (self.primary_key or self.pointers):  # the key may have no index
            self._locator.append(sa.literal_column("ctid", _Named("tid")))

    def insert(self, columns: Sequence[Column], batches: Iterable[Columns]) -> None:
        names = ", ".join(psycopg.sql.Identifier(column.name).as_string() for column in columns)
        guarded = "SELECT row_security_active(CAST(:table AS text))"
        if self._connection.scalar(sa.text(guarded), {"table": self._quoted}):  # which rules COPY out
            super().insert(columns, batches)
        else:
            driver: Any = self._connection.connection.driver_connection
            with driver.cursor() as cursor, cursor.copy(f"COPY {self._quoted} ({names}) FROM STDIN") as copy:
                for values in batches:
                    for row in zip(*values, strict=True):
                        copy.write_row(row)
        own = [self.sql.c[column.name] for column in columns]
        self.store.numbered |= {
            (self._quoted, each)
            for each in own
            if each.identity or (each.autoincrement is True and each.server_default)
        }


class PostgresqlStore(AlchemyStore):
    table_class = PostgresqlTable

    def begin(self) -> None:
        self.numbered: set[tuple[str, sa.Column[Any]]] = set()
        super().begin()
        if not self.writing:
            self.connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        for setting in (f"lock_timeout = '{LOCK_SECONDS}s'", "TimeZone = 'UTC'", "DateStyle = 'ISO'"):
            self.connection.exec_driver_sql(f"SET LOCAL {setting}")

    def names(self) -> list[str]:
        """A partition's rows are those of its table."""
        query = """SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relispartition
            AND coalesce(nspname = CAST(:schema AS text), pg_table_is_visible(c.oid))"""
        partitions = set(self.connection.scalars(sa.text(query), {"schema": self.schema}))
        return [name for name in super().names() if name not in partitions]

    def links(self, parent: Relation) -> list[Link]:
        return self.links_from(_LINKS, parent)

    def cannot_undo(self, table: Table) -> str | None:
        assert isinstance(table, PostgresqlTable)
        return f"{table.title} has partitions on other servers." if table.is_foreign else None

    def views(self) -> list[str]:
        return super().views() + self.inspector().get_materialized_view_names(self.schema)

    def defer(self) -> None:
        self.connection.exec_driver_sql("SET CONSTRAINTS ALL DEFERRED")

    def prepare(self) -> None:
        self.connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")

    def commit(self) -> None:
        for table, column in self.numbered:
            highest = self.connection.scalar(sa.select(sa.func.max(column)))
            self.connection.execute(sa.text(_ADVANCE), {"table": table, "column": column.name, "highest": highest})
        super().commit()

    def explain(self, error: BaseException) -> str | None:
        own = getattr(error, "orig", error)
        if not isinstance(own, psycopg.Error):
            return super().explain(error)
        # The detail of other errors repeats the whole row, with columns that are none of this job's business.
        detail = own.diag.message_detail if own.sqlstate in ("23503", "23505") else None
        message = own.diag.message_primary or " ".join(str(own).split())
        return f"{message.rstrip('.')}. {detail or ''}".strip()[:500]
