"""`kind = "transfer"`."""

from typing import TYPE_CHECKING

from loops_agent.config.model import TargetJob
from loops_agent.crawler.job import CrawlJob
from loops_agent.errors import SourceUnavailable

if TYPE_CHECKING:
    from loops_agent.run.run import Run


class TransferJob(TargetJob, kw_only=True, frozen=True):
    """Delivers what crawl jobs have queued for a target."""

    label = "Transfer"
    service = "transporter"

    def summary(self) -> str:
        return f"What is pending → {self.target}"

    def delivers_pending(self) -> bool:
        return True

    def perform(self, run: "Run") -> None:
        from loops_agent.run.runner import exclusively
        from loops_agent.state.ledger import Ledger
        from loops_agent.state.schema import DELETE_PENDING, PENDING

        jobs = {n: j for n, j in run.config.jobs.items() if isinstance(j, CrawlJob) and j.target == self.target}
        unreadable = None
        try:
            for name, job in jobs.items():
                with exclusively(run, name), run.on_ledger_of(name):
                    try:
                        job.move(run, crawl=False, send=True)
                    except SourceUnavailable as error:
                        unreadable = error
        finally:
            if not run.options.dry_run:
                run.result.pending = sum(Ledger(run.db, name).count(PENDING, DELETE_PENDING) for name in jobs)
            run.result.held = run.result.hold = 0  # they are confirmed at the job that found them
        if unreadable:
            raise unreadable
