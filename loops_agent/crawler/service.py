"""The crawler service."""

import time
from contextlib import closing
from typing import NamedTuple

from msgspec import structs
from twisted.internet.defer import Deferred

from loops_agent.config.model import Source
from loops_agent.items import Listing, Skipped
from loops_agent.run.run import Run
from loops_agent.workers import RunService

PREVIEW_SECONDS = 3


class Preview(NamedTuple):
    taken: list[str]
    left_out: list[tuple[str, str]]  # with the reason
    complete: bool


class CrawlerService(RunService):
    """`perform` runs a crawl job."""

    name = "crawler"

    def preview(self, run: Run, source: Source, limit: int = 200) -> Deferred[Preview]:
        """Fire with the first items that *source* takes and leaves out. Nothing is recorded or sent."""
        run.options = structs.replace(run.options, dry_run=True, verify=True)
        return self.ask(run, lambda run: _preview(run, source, limit))


def _preview(run: Run, source: Source, limit: int) -> Preview:
    taken: list[str] = []
    left_out: list[tuple[str, str]] = []
    deadline = time.monotonic() + PREVIEW_SECONDS
    with closing(source.crawler(run)) as crawler:
        for found in crawler.crawl():
            if isinstance(found, Skipped):
                left_out.append((f"{found.folder}/", found.reason))
            elif isinstance(found, Listing):
                at_hand = found.documents
                taken += [at_hand[n].path if n in at_hand else f"{found.folder}/{n}" for n in found.fingerprints]
                left_out += [(f"{found.folder}/{name}", reason) for name, reason in found.left_out.items()]
            if max(len(taken), len(left_out) // 10) > limit or time.monotonic() > deadline:
                return Preview(taken[:limit], left_out[:limit], complete=False)
    return Preview(taken, left_out[:limit], complete=len(left_out) <= limit)
