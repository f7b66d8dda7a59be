"""The keys of a job whose source offers rows."""

import re
from typing import Annotated, Any

from loops_agent.config.convert import Problems, choice
from loops_agent.config.model import SourceJob
from loops_agent.config.schedule import zone
from loops_agent.config.settings import Settings, about
from loops_agent.errors import AgentError, cause
from loops_agent.registry import resolve

TYPES = ("text", "integer", "decimal", "float", "boolean", "date", "datetime", "time", "uuid", "json", "binary")


def _check_class(name: str) -> None:
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise ValueError("Write it as module:Class.")


def subclass(name: str, base: type[Any]) -> Any:
    """The class that *name* points to; *base* if it is empty."""
    if not name:
        return base
    import pkgutil

    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:
        raise AgentError(f"{name} cannot be loaded. {cause(error)}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise AgentError(f"{name} is not a subclass of {base.__module__}.{base.__name__}.")
    return found


Key = Annotated[list[str], about("Key", "The columns that identify a row. By default the primary key.", example="id")]
Fields = Annotated[list[str], about("Fields", "By default all that both sides have.", advanced=True)]
Exclude = Annotated[list[str], about("Excluded fields", "They are neither compared nor written.", advanced=True)]
_LIMIT = "For each table and run. 0 allows none."


class TableOptions(Settings, kw_only=True, frozen=True):
    """One table. Columns go by their names at the target."""

    source: Annotated[str, about("Name at the source", "If it differs.")] = ""
    key: Key = []
    fields: Fields = []
    exclude: Exclude = []
    rename: Annotated[dict[str, str], about("Renamed columns", example="name at the source = name at the target")] = {}
    types: Annotated[
        dict[str, str],
        about("Types", f"For columns of a new table or a CSV target: {', '.join(TYPES)}.", advanced=True),
    ] = {}
    importer: Annotated[str, about("Importer class", advanced=True, check=_check_class, example="module:Class")] = ""

    def check(self) -> None:
        problems = Problems()
        for column, kind in self.types.items():
            with problems.under(f"types.{column}"):
                choice(kind, TYPES, "type")
        problems.raise_any()


class TableJob(SourceJob, kw_only=True, frozen=True):
    """Makes the rows of a target's tables match those of the source."""

    label = "Table sync"

    tables: Annotated[
        dict[str, TableOptions], about("Tables", "By their names at the target. By default every table of the source.")
    ] = {}
    key: Key = []
    fields: Fields = []
    exclude: Exclude = []
    create: Annotated[bool, about("Create rows")] = True
    update: Annotated[bool, about("Update rows")] = True
    delete: Annotated[bool, about("Delete rows", "Remove at the target what the source does not have.")] = False
    create_tables: Annotated[bool, about("Create missing tables", "CSV files are always created.")] = False
    warn: Annotated[bool, about("Warning mode", "No change is expected: notify me of any.", advanced=True)] = False
    max_create: Annotated[int | None, about("Most creations", _LIMIT, advanced=True)] = None
    max_update: Annotated[int | None, about("Most updates", _LIMIT, advanced=True)] = None
    max_delete: Annotated[int | None, about("Most deletions", _LIMIT, advanced=True)] = None
    max_total: Annotated[int | None, about("Most changes in all", _LIMIT, advanced=True)] = None
    max_diffs: Annotated[
        int, about("Rows shown", "With their values, for each table and kind of change.", advanced=True, ge=0, le=1000)
    ] = 15
    data_timezone: Annotated[
        str, about("Time zone of the data", "For times without an offset.", advanced=True, check=zone)
    ] = "UTC"
    handler: Annotated[str, about("Handler class", advanced=True, check=_check_class, example="module:Class")] = ""

    def check(self) -> None:
        super().check()
        limits = ("max_create", "max_update", "max_delete", "max_total")
        Problems({name: "A limit is 0 or more." for name in limits if (getattr(self, name) or 0) < 0}).raise_any()

    def perform(self, run: Any) -> None:
        subclass(self.handler, resolve("tables.handler:Handler"))(run, self).process()
