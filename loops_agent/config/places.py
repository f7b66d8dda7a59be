"""Where a job, a target or a section stands in `agent.toml`, and which model describes it."""

import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from loops_agent import registry
from loops_agent.config import store
from loops_agent.config.convert import convert, registered
from loops_agent.config.model import Config
from loops_agent.config.parse import check_name, job_model
from loops_agent.config.settings import Settings, about, nested
from loops_agent.errors import NoSuchTable

Part = Literal["jobs", "targets", "settings"]


class General(Settings, kw_only=True, frozen=True):
    """How this computer is known at the targets."""

    label = "This computer"
    icon: ClassVar[str] = "jobs"

    machine: Annotated[
        str,
        about(
            "Machine name",
            "It is part of the address of each document. After a change, everything is sent again.",
            check=check_name,
        ),
    ]


class Place(NamedTuple):
    """The section `general` stands for the keys outside all tables."""

    part: Part
    name: str

    @property
    def noun(self) -> str:
        return "section" if self.part == "settings" else self.part[:-1]

    @property
    def prefix(self) -> str:
        """Of its keys among the problems of a whole configuration."""
        if self.part != "settings":
            return f"{self.part}.{self.name}."
        return "" if self == GENERAL else f"{self.name}."

    def get(self, document: Mapping[str, Any]) -> dict[str, Any] | None:
        if self == GENERAL:
            return {"machine": document["machine"]} if "machine" in document else None
        table: dict[str, Any] | None = (document if self.part == "settings" else document.get(self.part, {})).get(
            self.name
        )
        return table

    def put(self, document: store.Table, table: dict[str, Any]) -> None:
        if self == GENERAL:
            store.put(document, "machine", table["machine"])
        elif self.part == "settings":
            store.put(document, self.name, table)
        elif self.part in document:
            store.put(document[self.part], self.name, table)
        else:
            document[self.part] = {self.name: table}

    def revision(self, document: Mapping[str, Any]) -> str:
        """Changes with this table alone, so that edits of different tables do not stand in each other's way."""
        table = self.get(document)
        return "" if table is None else store.revision(json.dumps(table, sort_keys=True, default=str))

    def model(self, table: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """With the keys that are for it."""
        if self.part != "settings":
            return job_model(table) if self.part == "jobs" else registered("transporters", table)
        if self != GENERAL and self.name not in registry.names("sections"):
            raise self.missing()
        return General if self == GENERAL else registry.load("sections", self.name), table

    def convert(self, table: dict[str, Any]) -> Any:
        return convert(*self.model(table), f"{self.part}/{self.name}")

    def missing(self) -> NoSuchTable:
        return NoSuchTable(f"There is no {self.noun} “{self.name}”.")


GENERAL = Place("settings", "general")
LOCAL = Place("targets", "local")


def places(config: Config) -> Iterator[tuple[Place, Settings]]:
    yield from ((Place("jobs", name), job) for name, job in config.jobs.items())
    yield from ((Place("targets", name), target) for name, target in config.targets.items())
    yield from ((Place("settings", name), section) for name, section in config.sections.items())


def links(name: str, settings: Settings | None) -> dict[str, str]:
    return {label: path for _, owner in nested(settings) for label, path in owner.links(name).items()}
