"""`[scheduler]`."""

from typing import Annotated

from loops_agent.config.model import Job
from loops_agent.config.schedule import limit, period, zone
from loops_agent.config.settings import Settings, about


class SchedulerSettings(Settings, kw_only=True, frozen=True):
    """When and how many jobs run."""

    label = "Scheduler"

    parallel: Annotated[int, about("Runs at the same time", "Further ones wait their turn.", ge=1, le=64)] = 4
    timezone: Annotated[
        str,
        about("Time zone", "For jobs that name none. By default the computer's.", check=zone, example="Europe/Berlin"),
    ] = ""
    timeout: Annotated[
        str, about("Time limit of a run", "For jobs that set none. “none” for no limit.", check=limit, min_length=1)
    ] = "24 hours"
    full_crawl: Annotated[
        str,
        about(
            "Full crawl while watching",
            "How often a watching job with no repeating schedule looks at everything.",
            advanced=True,
            check=period,
            min_length=1,
        ),
    ] = "1 hour"
    poll: Annotated[
        str,
        about(
            "Full crawl instead of watching",
            "How often a job runs whose source cannot be watched.",
            advanced=True,
            check=period,
            min_length=1,
        ),
    ] = "5 minutes"

    def timezone_of(self, job: Job) -> str:
        return job.timezone or self.timezone
