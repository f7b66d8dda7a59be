"""What a configuration consists of. Sources, targets and kinds of job subclass these and register by entry point.

Modules that define settings stay light: their methods import the working code when it is needed. A *run* that they are
given is a `run.context.Context`, and for `Job.perform` a `run.run.Run`; this layer only passes it on.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

from loops_agent.config.conditions import Conditions
from loops_agent.config.schedule import limit, parse_schedule, zone
from loops_agent.config.settings import Settings, about
from loops_agent.errors import AgentError, ConfigError
from loops_agent.home import Home

S = TypeVar("S", bound=Settings)


class Requirements(NamedTuple):
    """What a job and its target ask of the source."""

    takes: frozenset[str] = frozenset({"documents"})
    deletes: bool = False  # so the crawler must tell what has vanished
    metadata: bool = True
    served_folder: str | None = None  # files are made known where they lie, and only those in here
    barred: Sequence[str] = ()  # what the target keeps in that folder
    follows_links: bool = False  # the source does, so the target must when it reads files in place


class Source(Settings, kw_only=True, frozen=True):
    """`[jobs.NAME.source]`, registered under `loops_agent.crawlers`."""

    group = "crawlers"
    offers: ClassVar[frozenset[str]] = frozenset({"documents"})  # must meet what the target `takes`
    job_model: ClassVar["type[Job] | None"] = None  # for sources whose jobs have keys of their own

    def summary(self) -> str:
        """The left side of “Documents → office”."""
        return self.label

    def crawler(self, run: Any) -> Any:
        raise NotImplementedError

    def roots(self, home: Home) -> list[str]:
        """The folders that it reads, if its hints are paths."""
        return []

    def watch(
        self, home: Home, secrets: Any, changed: Callable[[Iterable[str] | None], None]
    ) -> Callable[[], None] | None:
        """Start calling *changed*, from any thread, with hints for the crawler or with `None` for “look at all”.

        May block. Returns the call that ends it, or `None` if this source cannot be watched. Raises
        `AgentError` if it cannot be at present.
        """
        return None


class Target(Settings, kw_only=True, frozen=True):
    """`[targets.NAME]`, registered under `loops_agent.transporters`."""

    group = "transporters"
    takes: ClassVar[frozenset[str]] = frozenset({"documents"})

    def summary(self) -> str:
        """Where it is, without secrets."""
        return self.label

    def destination(self, home: Home, machine: str) -> str | None:
        """Return `Transporter.destination`, if this kind of target is audited."""
        return None

    def why_unchecked(self) -> str:
        """Say why its settings rule out audits and versions, if they do."""
        return ""

    def version_seconds(self) -> float:
        """Return for how long it is to keep what is replaced or deleted."""
        return 0

    def can_delete(self) -> bool:
        return True

    def requirements(self, home: Home) -> Requirements:
        return Requirements(self.takes)

    def check_against(self, config: "Config") -> None:
        """Raise `ConfigError`, with keys relative to this target, if it does not fit the rest of *config*."""

    def transporter(self, run: Any) -> Any:
        raise NotImplementedError

    def test(self, run: Any) -> str:
        """Try the target out and say what was found, or raise `AgentError` with the cause. Blocks."""
        raise AgentError("This kind of target has no connection test.")


class Job(Settings, kw_only=True, frozen=True):
    """`[jobs.NAME]`, registered by `kind` under `loops_agent.jobs`."""

    service: ClassVar[str] = "crawler"  # the service that runs it

    schedule: Annotated[
        str,
        about(
            "Schedule",
            "manual, every 15 minutes, daily at 18:00, a cron line, or a date and time such as 2030-01-31T18:00.",
            widget="schedule",
            check=parse_schedule,
            example="every 15 minutes",
        ),
    ] = "manual"
    timezone: Annotated[
        str,
        about(
            "Time zone",
            "For the schedule and the conditions. By default that of the scheduler.",
            advanced=True,
            check=zone,
            example="Europe/Berlin",
        ),
    ] = ""
    timeout: Annotated[
        str,
        about(
            "Time limit",
            "A run that takes longer is stopped. “none” for no limit; by default that of the scheduler.",
            advanced=True,
            check=limit,
            example="2 hours",
        ),
    ] = ""
    conditions: Annotated[Conditions, about("Conditions", "A run waits until all hold.", advanced=True)] = Conditions()
    then: Annotated[list[str], about("Then run", "Jobs to run after a success.", advanced=True, widget="job")] = []

    def summary(self) -> str:
        """What it does, such as “Documents → office”."""
        return self.label

    def repeats(self) -> bool:
        """Whether it runs again and again by itself."""
        return parse_schedule(self.schedule).repeats or self.watched() is not None

    def watched(self) -> Source | None:
        """The source whose changes start it."""
        return None

    def delivers_pending(self) -> bool:
        """Whether a run with `Options.pending_only` should make up for what an earlier one left pending."""
        return False

    def check_against(self, config: "Config") -> None:
        """Raise `ConfigError`, with keys relative to this job, if it does not fit the rest of *config*."""

    def perform(self, run: Any) -> None:
        """Do the work, on the thread of the run. Raise `AgentError` to fail."""
        raise NotImplementedError


class TargetJob(Job, kw_only=True, frozen=True):
    target: Annotated[str, about("Target", "Where it goes.", widget="target")] = "local"


class SourceJob(TargetJob, kw_only=True, frozen=True):
    source: Annotated[Source, about("Source")]
    watch: Annotated[bool, about("Watch for changes", "Also run as soon as the source changes.")] = False

    def watched(self) -> Source | None:
        return self.source if self.watch else None

    def requirements(self, config: "Config", home: Home) -> Requirements:
        target = config.targets.get(self.target)
        own = target.requirements(home) if target else Requirements()
        deletes = own.deletes or getattr(self, "delete", False)
        return own._replace(deletes=deletes, follows_links=getattr(self.source, "follow_symlinks", False))

    def summary(self) -> str:
        return f"{self.source.summary()} → {self.target}"

    def check_against(self, config: "Config") -> None:
        target = config.targets[self.target]
        if not self.source.offers & target.takes:
            raise ConfigError({"target": f"“{self.target}” ({target.label}) cannot take this ({self.source.label})."})


@dataclass(frozen=True)
class Config:
    machine: str
    targets: dict[str, Target]
    jobs: dict[str, Job]
    sections: dict[str, Settings] = field(default_factory=dict)
    disabled: dict[str, str] = field(default_factory=dict)  # jobs whose plug-in does not load, with the cause

    def basis(self, name: str) -> object:
        """What decides the work of a job, for comparing with that in another configuration."""
        job = self.jobs[name]
        return job, self.machine, self.targets[job.target] if isinstance(job, TargetJob) else None

    def outputs(self, home: Home) -> set[str]:
        """The real paths of the files and folders that the agent writes, which crawlers leave out."""
        writers = (*self.targets.values(), *self.sections.values())
        return set(map(os.path.realpath, [str(home.path), *(path for each in writers for path in each.outputs(home))]))

    def section(self, model: type[S]) -> S:
        """The top-level table that *model*, registered under `loops_agent.sections`, describes."""
        return next((found for found in self.sections.values() if isinstance(found, model)), None) or model()
