"""Any database that SQLAlchemy knows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from operator import itemgetter
from typing import Any

import certifi
import sqlalchemy as sa

from loops_agent.errors import AgentError
from loops_agent.run.context import Context
from loops_agent.tables import address
from loops_agent.tables.cascade import Link, Relation
from loops_agent.tables.settings import Database
from loops_agent.tables.sql import Columns, SqlStore, SqlTable, fetched
from loops_agent.tables.store import Block, Column, Row, Table, Values, find

CONNECT_SECONDS = 15
_KINDS: tuple[tuple[Any, str], ...] = (  # the first that matches
    (sa.Boolean, "boolean"),
    (sa.Integer, "integer"),
    (sa.Float, "float"),
    (sa.Numeric, "decimal"),
    (sa.DateTime, "datetime"),
    (sa.Date, "date"),
    (sa.Time, "time"),
    (sa.Uuid, "uuid"),
    (sa.JSON, "json"),
    ((sa.LargeBinary, sa.BINARY, sa.VARBINARY), "binary"),
    (sa.Enum, "other"),
    (sa.String, "text"),
)
_TRANSACTIONAL = ("postgresql", "sqlite", "mssql", "oracle")
_AS_TEXT = ("json", "other")  # the database spells and parses these


def _column(found: sa.Column[Any]) -> Column:
    native: Any = found.type
    base = getattr(native, "data_type", native)  # of a domain
    kind = next((kind for family, kind in _KINDS if isinstance(base, family)), "unknown")
    column = Column(name=str(found.name), kind=kind, nullable=bool(found.nullable), generated=bool(found.computed))
    column.native = native
    if kind == "text":
        column.length, column.padded = base.length, isinstance(base, sa.CHAR | sa.NCHAR)
    elif kind == "decimal" and base.precision:
        column.precision, column.scale = base.precision, base.scale or 0
    elif kind in ("datetime", "time"):
        column.zoned = bool(base.timezone)
        column.scale = (base.fsp or 0) if hasattr(base, "fsp") else getattr(base, "precision", None)
    elif kind == "float" and isinstance(base, sa.REAL):
        column.bits = 32
    return column


def _type(column: Column, is_key: bool, dialect: str) -> Any:
    if column.kind == "decimal":
        unlimited = (None, None) if dialect == "postgresql" else (38, 10)
        return sa.Numeric(*((column.precision, column.scale) if column.precision else unlimited))
    if column.kind in ("datetime", "time"):
        return (sa.DateTime if column.kind == "datetime" else sa.Time)(timezone=bool(column.zoned))
    own = {"integer": sa.BigInteger, "float": sa.Double, "binary": sa.LargeBinary}
    family = own.get(column.kind) or next((family for family, kind in _KINDS[:9] if kind == column.kind), None)
    length = column.length or (255 if is_key and dialect != "postgresql" else None)
    return family() if family else sa.Unicode(length) if length else sa.UnicodeText()


class AlchemyTable(SqlTable):
    store: "AlchemyStore"

    def __init__(self, store: "AlchemyStore", name: str) -> None:
        self.store, self.name, self.title = store, name, f"table {name}"
        self._connection = store.connection
        table = sa.Table(name, sa.MetaData(store.schema), autoload_with=store.connection, resolve_fks=False)
        self.sql = table
        self.columns = [_column(column) for column in table.columns]
        for column in self.columns if store.connection.dialect.name == "postgresql" else ():
            column.kind = "other" if column.kind == "unknown" else column.kind  # it spells every type without loss
        self.primary_key = [str(column.name) for column in table.primary_key]
        links = store.inspector().get_foreign_keys(name, store.schema)
        self.references = frozenset(link["referred_table"] for link in links)
        own = [each for link in links if link["referred_table"] == name for each in link["constrained_columns"]]
        self.pointers = [each for each in own if table.c[each].nullable]
        self._locator: list[Any] = list(table.primary_key)

    def identify(self, keys: Sequence[str]) -> None:
        self._locator = list(self.sql.primary_key) or [self.sql.c[name] for name in keys]

    def relation(self) -> Relation:
        named = [str(column.name) for column in self._locator if isinstance(column, sa.Column)]
        return Relation(self.store.schema, self.name, tuple(named))

    def where(self, place: Any) -> str:
        named = self.primary_key and ", ".join(f"{n} = {v}" for n, v in zip(self.primary_key, place, strict=True))
        return f"{self.title}, row with {named}" if named else self.title

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        columns = {column.name: column for column in self.columns}
        chosen = [self.expression(columns[name]) for name in names]
        labelled = [each.label(f"c{number}") for number, each in enumerate([*chosen, *self._locator])]
        query = sa.select(*labelled).select_from(self.sql)
        if self.store.ordered:
            query = query.order_by(*self.sql.primary_key)
        with self.store.explained(), self._connection.execute(query.execution_options(stream_results=True)) as result:
            for values in fetched(result.fetchmany):
                places: Sequence[Any] = list(zip(*values[len(names) :], strict=True)) or [()] * len(values[0])
                yield Block(values[: len(names)], places)

    def expression(self, column: Column) -> Any:
        """What to select for the exact values of *column*."""
        own = self.sql.c[column.name]
        return sa.cast(own, sa.Text) if column.kind in _AS_TEXT else own

    def _assignments(self, columns: Sequence[Column]) -> dict[str, Any]:
        return {column.name: self.parameter(column, f"v_{number}_") for number, column in enumerate(columns)}

    def parameter(self, column: Column, name: str) -> Any:
        if column.kind not in _AS_TEXT:
            return sa.bindparam(name, type_=column.native)
        text = sa.bindparam(name, type_=sa.Text)
        return sa.cast(text, column.native) if self._connection.dialect.name == "postgresql" else text

    def _found(self) -> Any:
        pairs: Any = ((each, sa.bindparam(f"k_{number}_")) for number, each in enumerate(self._locator))
        return sa.and_(*(a.is_not_distinct_from(b) if getattr(a, "nullable", False) else a == b for a, b in pairs))

    def _run(self, statement: Any, values: Columns, places: Sequence[Any] = ()) -> int:
        located = list(zip(*places, strict=True))
        names = [f"v_{number}_" for number in range(len(values))] + [f"k_{number}_" for number in range(len(located))]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*values, *located, strict=True)]
        return int(self._connection.execute(statement, rows).rowcount)

    def insert(self, columns: Sequence[Column], batches: Iterable[Columns]) -> None:
        for values in batches:
            self._run(self.sql.insert().values(self._assignments(columns)), values)

    def update(self, columns: Sequence[Column], values: Columns, places: Sequence[Any]) -> None:
        found = self._run(self.sql.update().where(self._found()).values(self._assignments(columns)), values, places)
        if self._connection.dialect.supports_sane_multi_rowcount and 0 <= found < len(places):
            raise AgentError(f"Rows of {self.title} were changed during the run, or this user may not update them.")

    def delete(self, places: Sequence[Any]) -> None:
        self._run(self.sql.delete().where(self._found()), [], places)


class AlchemyStore(SqlStore):
    table_class = AlchemyTable

    def __init__(self, settings: Database, run: Context, writing: bool) -> None:
        found = address.parse(settings.url)
        self.title, self.run, self.schema = settings.url, run, settings.schema or None
        self.writing = writing
        self.ordered = not writing  # a source gives its rows by primary key, so that new files are in that order
        password = run.secret(settings)
        try:
            url = sa.make_url(settings.url).set(password=password)
            if found.backend == "postgresql":
                url = url.set(drivername=f"postgresql+{found.driver or 'psycopg'}")
            if found.uses_libpq:
                safe = {"connect_timeout": str(CONNECT_SECONDS), "application_name": "loops-agent"}
                safe |= {"keepalives_idle": "60", "keepalives_interval": "10"}  # a dead link must not hang a run
                if not (found.is_local or settings.allow_insecure or "sslmode" in found.options):
                    safe |= {"sslmode": "verify-full", "sslrootcert": certifi.where()}
                url = url.set(query=safe | {"client_encoding": "utf8"} | dict(url.query))
            self.connection = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True).connect()
        except sa.exc.NoSuchModuleError:
            raise AgentError(f"SQLAlchemy knows no database “{settings.url.partition(':')[0]}”.") from None
        except (sa.exc.SQLAlchemyError, ValueError, TypeError) as error:
            raise AgentError(f"{self.title}: {self.explain(error) or error}") from None
        self.commits_new_tables = self.connection.dialect.name not in ("postgresql", "mssql")
        self.begin()

    def begin(self) -> None:
        self.connection.begin()

    def inspector(self) -> sa.Inspector:
        return sa.inspect(self.connection)

    def names(self) -> list[str]:
        return sorted(self.inspector().get_table_names(self.schema))

    def views(self) -> list[str]:
        return self.inspector().get_view_names(self.schema)

    def table(self, name: str, expected: Sequence[str] = ()) -> Table | None:
        found = find(name, self.names() + ([] if self.writing else self.views()), self.title)
        return None if found is None else self.table_class(self, found)

    def create(self, name: str, columns: list[Column], keys: Sequence[str], values: Values) -> Table:
        if self.run.options.dry_run and self.commits_new_tables:
            raise AgentError(f"This database cannot undo the creation of a table, so a dry run cannot try “{name}”.")
        made = [
            sa.Column(c.name, self.new_type(c, c.name in keys, values), nullable=c.nullable, autoincrement=False)
            for c in columns
        ]
        sa.Table(name, sa.MetaData(self.schema), *made, sa.PrimaryKeyConstraint(*keys)).create(self.connection)
        return self.table_class(self, name)

    def new_type(self, column: Column, is_key: bool, values: Values) -> Any:
        """For a new table. It must hold all of the source's *values*."""
        return _type(column, is_key, self.connection.dialect.name)

    def cannot_undo(self, table: Table) -> str | None:
        dialect = self.connection.dialect.name
        return None if dialect in _TRANSACTIONAL else f"It is not known whether {dialect} can undo changes."

    def links(self, parent: Relation) -> list[Link]:
        inspector, found = self.inspector(), []
        for (schema, child), keys in inspector.get_multi_foreign_keys(parent.schema).items():
            for key in keys:
                action = key.get("options", {}).get("ondelete", "").upper()
                if key["referred_table"] == parent.name and action.startswith(("CASCADE", "SET")):
                    own = inspector.get_pk_constraint(child, schema)["constrained_columns"]
                    columns, referred = tuple(key["constrained_columns"]), tuple(key["referred_columns"])
                    found.append(Link(Relation(schema, child, tuple(own)), columns, referred, action == "CASCADE"))
        return found

    def links_from(self, query: str, parent: Relation) -> list[Link]:
        """For a catalog that spans all schemas. *query* gives each key's table, name, action and columns in rows."""
        inspector, found = self.inspector(), []
        rows = self.connection.execute(sa.text(query), {"schema": parent.schema, "name": parent.name}).all()
        for (schema, child, _, deletes), parts in groupby(rows, itemgetter(0, 1, 2, 3)):
            columns, referred = zip(*(part[4:] for part in parts), strict=True)
            key = tuple(inspector.get_pk_constraint(child, schema)["constrained_columns"])
            schema = self.schema if schema == (self.schema or inspector.default_schema_name) else schema
            found.append(Link(Relation(schema, child, key), columns, referred, bool(deletes)))
        return found

    def lookup(
        self, table: Relation, columns: Sequence[str], by: Sequence[str], values: Sequence[Row]
    ) -> Iterable[Row]:
        def untyped(row: Row) -> Any:
            return sa.tuple_(*(sa.bindparam(None, value, sa.types.NullType()) for value in row))

        own = sa.table(table.name, *map(sa.column, {*columns, *by}), schema=table.schema)
        found = sa.tuple_(*(own.c[name] for name in by)).in_(list(map(untyped, values)))
        return map(tuple, self.connection.execute(sa.select(*(own.c[name] for name in columns)).where(found)).all())

    def count(self, table: Relation) -> int:
        query = sa.select(sa.func.count()).select_from(sa.table(table.name, schema=table.schema))
        return int(self.connection.execute(query).scalar_one())

    def savepoint(self) -> AbstractContextManager[Any]:
        return self.connection.begin_nested()

    def commit(self) -> None:
        self.connection.commit()

    def close(self) -> None:
        self.connection.close()

    def explain(self, error: BaseException) -> str | None:
        if not isinstance(error, sa.exc.SQLAlchemyError):
            return None
        return " ".join(str(getattr(error, "orig", None) or error).split())[:500]
