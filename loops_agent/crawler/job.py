"""`kind = "crawl"`."""

from typing import TYPE_CHECKING, Annotated, Literal

from loops_agent.config.model import Config, SourceJob
from loops_agent.config.settings import about
from loops_agent.errors import ConfigError

if TYPE_CHECKING:
    from loops_agent.run.run import Run


class CrawlJob(SourceJob, kw_only=True, frozen=True):
    """Finds what is new or changed in a source and delivers it to a target."""

    label = "Crawl"

    delete: Annotated[
        bool, about("Delete at the target", "Remove there what has vanished from the source.", advanced=True)
    ] = False
    transfer: Annotated[
        Literal["now", "later"], about("Transfer", "“later” only queues, for a transfer job.", advanced=True)
    ] = "now"
    metadata: Annotated[
        dict[str, str], about("Predefined metadata", "Added to every item.", advanced=True, example="project = apollo")
    ] = {}

    def check_against(self, config: Config) -> None:
        super().check_against(config)
        if self.delete and not config.targets[self.target].can_delete():
            raise ConfigError({"delete": f"Nothing can be deleted at the target “{self.target}”."})

    def delivers_pending(self) -> bool:
        return self.transfer == "now"

    def perform(self, run: "Run") -> None:
        pending_only = run.options.pending_only
        self.move(run, crawl=not pending_only, send=pending_only or run.options.dry_run or self.transfer == "now")

    def move(self, run: "Run", *, crawl: bool, send: bool) -> None:
        from loops_agent.run.pipeline import move
        from loops_agent.state.standing import CRAWLED_WITH, settings_mark

        crawler, transporter = self.source.crawler(run), run.config.targets[self.target].transporter(run)
        move(run, crawler, transporter, predefined=self.metadata, delete=self.delete, crawl=crawl, send=send)
        if crawl and run.options.hints is None:
            run.ledger.remember({CRAWLED_WITH: settings_mark(run.config, run.owner)})
