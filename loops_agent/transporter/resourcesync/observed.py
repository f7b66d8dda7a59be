"""A job's ordinary run, told to observers in rspub-core's events."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from loops_agent.crawler.filesystem.crawler import FilesystemCrawler
from loops_agent.crawler.filesystem.paths import path_of
from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.items import Finding, Listing, Skipped
from loops_agent.run.pipeline import move
from loops_agent.run.run import Run
from loops_agent.transporter.resourcesync.observers import ExecutorEvent, Observable
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget
from loops_agent.transporter.resourcesync.sitemaps import stamp
from loops_agent.transporter.resourcesync.transporter import ResourceSyncTransporter


class Resource(NamedTuple):
    uri: str
    md5: str
    length: int
    lastmod: str
    mime_type: str | None


class _Crawler(FilesystemCrawler):
    audience: Observable

    def crawl(self) -> Iterator[Finding]:
        inform, folder = self.audience.observers_inform, None
        for found in super().crawl():
            if isinstance(found, Skipped):
                inform(ExecutorEvent.rejected_file, file=path_of(found.folder))
            elif isinstance(found, Listing) and not found.memo:
                if folder != (folder := path_of(found.folder)):
                    inform(ExecutorEvent.start_file_search, directory=folder)
                for name in found.left_out:
                    inform(ExecutorEvent.rejected_file, file=os.path.join(folder, name))
            yield found


def publish(run: Run, source: FilesystemSource, target: ResourceSyncTarget, audience: Observable, anew: bool) -> None:
    inform, result = audience.observers_inform, run.result
    inform(ExecutorEvent.execution_start, date_start_processing=stamp(datetime.now(UTC)))
    crawler, transporter = _Crawler(source, run), ResourceSyncTransporter(target, run, anew)
    crawler.audience, layout = audience, transporter.layout
    move(run, crawler, transporter, guarded=not anew)
    for count, row in enumerate(transporter.publication.catalog.files() if audience.observers else (), 1):
        path, md5, length, lastmod, kind = row[:5]
        resource = Resource(layout.prefix + path, md5, length, lastmod, kind or None)
        inform(ExecutorEvent.created_resource, resource=resource, count=count, file=layout.file_of(path))
    counts = {name: getattr(result, name) for name in ("created", "updated", "deleted", "unchanged")}
    inform(ExecutorEvent.found_changes, **counts)
    for written in transporter.written:
        inform(ExecutorEvent.completed_document, document=written.path, sitemap_data=written)
    inform(ExecutorEvent.execution_end, date_end_processing=stamp(datetime.now(UTC)), new_sitemaps=transporter.written)
