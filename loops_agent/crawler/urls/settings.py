"""Settings of the `urls` source."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from loops_agent.config import units
from loops_agent.config.model import Source
from loops_agent.config.settings import about
from loops_agent.net.settings import Connection, check_url
from loops_agent.registry import resolve


def _check_address(url: str) -> None:
    check_url(url)
    if any(f"{gap}http{s}://" in url for gap in (" ", ",", ";") for s in ("", "s")) and "?" not in url:
        raise ValueError("This looks like several addresses. Give each by itself.")


class UrlsSource(Source, Connection, kw_only=True, frozen=True):
    """Web pages, files or JSON resources, and lists of their addresses."""

    label = "Web addresses"
    offers = frozenset({"documents", "resources"})

    urls: Annotated[
        list[Annotated[str, about("Address", min_length=1)]],
        about(
            "Addresses",
            "Each gives a document, JSON resources, or a list of further addresses.",
            check=_check_address,
            example="https://example.org/lessons.txt",
            min_length=1,
        ),
    ]
    depth: Annotated[
        int, about("Levels of lists", "With 0, a list is a document like any other.", advanced=True, ge=0, le=20)
    ] = 5
    connections: Annotated[int, about("Connections per host", advanced=True, ge=1, le=32)] = 8
    max_size: Annotated[str, about("Largest document", advanced=True, check=units.size, min_length=1)] = "500 MB"

    def summary(self) -> str:
        hosts = list(dict.fromkeys(urlsplit(url).hostname or "" for url in self.urls))
        return ", ".join(hosts[:3]) + (", …" if hosts[3:] else "")

    def crawler(self, run: Any) -> Any:
        kind = "resources:ResourceCrawler" if "resources" in run.requirements.takes else "documents:DocumentCrawler"
        return resolve(f"crawler.urls.{kind}")(self, run)
