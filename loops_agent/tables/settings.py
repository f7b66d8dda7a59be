"""Settings of the `csv` and `database` sources and targets."""

import os
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast

from loops_agent.config.model import Source, Target
from loops_agent.config.settings import PasswordCommand, PasswordVariable, Settings, about
from loops_agent.errors import AgentError, ConfigError
from loops_agent.home import Home
from loops_agent.registry import resolve
from loops_agent.tables import address
from loops_agent.tables.job import TableJob
from loops_agent.text import counted, without_password

if TYPE_CHECKING:
    from loops_agent.tables.store import Store

ROWS = frozenset({"rows"})


def _check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"There is no encoding “{name}”. Examples: utf-8, windows-1250, shift_jis.") from None


class Tables(Settings, kw_only=True, frozen=True):
    """A place that holds tables. Mix it into a `Source` or `Target` to add another kind."""

    icon: ClassVar[str] = "table"

    def open(self, run: Any, *, writing: bool = False, create: bool = False) -> "Store":
        """*create* allows a missing file or folder."""
        raise NotImplementedError

    def describe(self, run: Any) -> str:
        with self.open(run) as store:
            names = store.names()
        listed = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
        return f"Found {counted(len(names), 'table')}{': ' if names else ''}{listed}."


class Csv(Tables, kw_only=True, frozen=True):
    path: Annotated[
        str, about("Folder or file", "A folder of TABLE.csv files, or one file.", widget="folder", min_length=1)
    ]
    delimiter: Annotated[
        Literal["auto", "comma", "semicolon", "tab", "pipe"], about("Delimiter", "New files get commas.", advanced=True)
    ] = "auto"
    encoding: Annotated[
        str,
        about(
            "Encoding",
            "By default it is recognised. New files get UTF-8; utf-8-sig adds the mark for Excel.",
            advanced=True,
            check=_check_encoding,
            example="windows-1250",
        ),
    ] = ""
    decimal: Annotated[
        Literal["auto", "point", "comma"], about("Decimal sign", "Decides what 1,234 means.", advanced=True)
    ] = "auto"
    date_order: Annotated[
        Literal["auto", "dmy", "mdy", "ymd"], about("Date order", "Decides what 03/04/2026 means.", advanced=True)
    ] = "auto"

    def check(self) -> None:
        if without_password(self.path) != self.path:
            raise ConfigError({"path": "This looks like a database with its password. Choose the type “database”."})

    def open(self, run: Any, *, writing: bool = False, create: bool = False) -> "Store":
        return cast("Store", resolve("tables.csv_store:CsvStore")(self, run, writing))


class Database(Tables, kw_only=True, frozen=True):
    url: Annotated[
        str,
        about(
            "Database URL",
            "Any SQLAlchemy URL, without the password.",
            check=address.parse,
            example="postgresql://ann@db.example.org/crm",
            min_length=1,
        ),
    ]
    password_env: PasswordVariable = ""
    password_command: PasswordCommand = ""
    schema: Annotated[str, about("Schema", "By default the user's own.", advanced=True)] = ""
    allow_insecure: Annotated[
        bool, about("Allow an unencrypted connection", "Others on the network could read it.", advanced=True)
    ] = False

    def check(self) -> None:
        try:
            if not self.allow_insecure:
                address.parse(self.url).check_encrypted()
        except ValueError as error:
            raise ConfigError({"url": str(error)}) from None

    def secret_scope(self) -> str:
        return self.url

    def file(self, home: Home) -> str | None:
        """The path of an SQLite database."""
        found = address.parse(self.url)
        return home.resolve(found.database) if found.backend == "sqlite" and found.driver in ("", "pysqlite") else None

    def open(self, run: Any, *, writing: bool = False, create: bool = False) -> "Store":
        if path := self.file(run.home):
            return cast("Store", resolve("tables.sqlite:SqliteStore")(path, run, writing, create))
        found = address.parse(self.url)
        try:
            if found.backend == "postgresql" and found.driver in ("", "psycopg"):
                return cast("Store", resolve("tables.postgresql:PostgresqlStore")(self, run, writing))
            if found.backend in ("mysql", "mariadb"):
                return cast("Store", resolve("tables.mysql:MysqlStore")(self, run, writing))
            return cast("Store", resolve("tables.alchemy:AlchemyStore")(self, run, writing))
        except ImportError as error:
            extra = "postgresql" if found.backend == "postgresql" else "tables"
            if error.name in ("sqlalchemy", "psycopg"):
                included = ", which includes “tables”" if extra == "postgresql" else ""
                advice = f"the extra “{extra}”{included}: pip install 'loops-agent[{extra}]'"
                raise AgentError(f"This database needs {advice}") from error
            raise AgentError(f"The driver for this database is not installed: {error}.") from error


class TableSource(Source, kw_only=True, frozen=True):
    """To be mixed with a kind of `Tables`."""

    offers = ROWS
    job_model: ClassVar[Any] = TableJob

    def crawler(self, run: Any) -> Any:
        assert isinstance(self, Tables)
        return resolve("tables.preview:TableLister")(self, run)


class CsvSource(TableSource, Csv, kw_only=True, frozen=True):
    """Rows of CSV files, as spreadsheets and other programs save them."""

    label = "CSV"


class DatabaseSource(TableSource, Database, kw_only=True, frozen=True):
    """Rows of an SQLite, PostgreSQL or other SQL database. It is only read."""

    label = "Database"

    def summary(self) -> str:
        return address.parse(self.url).name


class CsvTarget(Target, Csv, kw_only=True, frozen=True):
    """One CSV file for each table."""

    label = "CSV"
    takes = ROWS

    def summary(self) -> str:
        return self.path

    def outputs(self, home: Home) -> list[str]:
        from loops_agent.tables.exports import exported

        path = home.resolve(self.path)
        return exported(home, path) if os.path.isdir(path) else [path]

    def test(self, run: Any) -> str:
        with resolve("tables.csv_store:CsvStore")(self, run, writing=True) as store:
            store.check_writable()
            exists = os.path.exists(store.path)
        return f"Files can be written. {self.describe(run) if exists else 'The first run makes them.'}"


class DatabaseTarget(Target, Database, kw_only=True, frozen=True):
    """Tables in an SQLite, PostgreSQL or other SQL database."""

    label = "Database"
    takes = ROWS

    def summary(self) -> str:
        return self.url

    def outputs(self, home: Home) -> list[str]:
        path = self.file(home)
        return [path + suffix for suffix in ("", "-journal", "-wal", "-shm")] if path else []

    def test(self, run: Any) -> str:
        return f"Connected. {self.describe(run)}"
