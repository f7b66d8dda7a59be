"""A restore, as a job that is run once."""

import os
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from loops_agent.config.model import Config, Job, SourceJob
from loops_agent.config.settings import about
from loops_agent.errors import AgentError, ConfigError
from loops_agent.transporter.loops.settings import LoopsTarget

if TYPE_CHECKING:
    from loops_agent.run.run import Run

NAME = "[restore]"  # of its runs; no job can have it


def parse_time(text: str) -> float:
    """Without a zone it is local time."""
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise ConfigError({"at": "Write a time such as 2030-01-31T18:00."}) from None


def restorable(config: Config, name: str) -> tuple[SourceJob, LoopsTarget]:
    """Raises `AgentError` with the reason if nothing of the job can be restored."""
    job = config.jobs.get(name)
    if not isinstance(job, SourceJob) or not isinstance(target := config.targets[job.target], LoopsTarget):
        raise AgentError("Only what a job has delivered to a site, server or folder can be restored.")
    if target.layout == "zope":
        raise AgentError(target.why_unchecked())
    return job, target


def can_restore(config: Config, name: str) -> bool:
    with suppress(AgentError):
        return bool(restorable(config, name))
    return False


class RestoreJob(Job, kw_only=True, frozen=True):
    """Copies a job's documents from its target to a folder."""

    label = "Restore"
    service = "transporter"

    job: Annotated[str, about("Job")]
    to: Annotated[str, about("Folder")]
    at: Annotated[str, about("As of")] = ""
    paths: Annotated[list[str], about("Files and folders")] = []
    machine: Annotated[str, about("Machine name")] = ""

    def check_against(self, config: Config) -> None:
        restorable(config, self.job)
        if not os.path.isabs(self.to) or "\0" in self.to:
            raise ConfigError({"to": "Give the whole path of a folder."})
        if self.at:
            parse_time(self.at)

    def summary(self) -> str:
        return f"{self.job} → {self.to}"

    def perform(self, run: "Run") -> None:
        from loops_agent.restore.restore import restore

        restore(run, self)
