"""Posts to a Resources API without a configuration or a home: for `loops-agent post` and for other programs."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from loops_agent.config.convert import convert
from loops_agent.config.model import Config
from loops_agent.crawler.urls import formats
from loops_agent.crawler.urls.resources import ResourceCrawler, as_document
from loops_agent.crawler.urls.settings import UrlsSource
from loops_agent.errors import ConfigError, Gone, ItemError, cause
from loops_agent.home import Home
from loops_agent.items import Document, Finding, Item, Listing, Skipped
from loops_agent.run.contracts import Crawler
from loops_agent.run.pipeline import move
from loops_agent.run.run import Observer, Run
from loops_agent.run.runner import Runner, execute
from loops_agent.state.history import Event, Result
from loops_agent.transporter.resources_api.api import Api, OtherDialect
from loops_agent.transporter.resources_api.settings import ResourcesApiTarget
from loops_agent.transporter.resources_api.transporter import ResourcesTransporter

__all__ = ["Posted", "post_resources"]


class Posted(NamedTuple):
    result: Result  # `status`, and the counts `created`, `updated`, `deleted`, `unchanged` and `failed`
    problems: list[tuple[str, str]]  # each resource that failed, with the cause


class _Given(Crawler):
    service = "urls"

    def __init__(self, resources: Iterable[Any], source: str) -> None:
        self._resources, self._source = resources, source
        self.offered: dict[str, str] = {}
        self.complete = True

    def crawl(self) -> Iterator[Finding]:
        for number, value in enumerate(self._resources, 1):
            try:
                name, data, named = formats.resource(value, self._source)
            except ItemError as error:
                self.complete = False
                yield Skipped(f"Resource {number}", str(error), "problem")
                continue
            self.complete &= named
            document = as_document(name, data, self._source)
            fingerprint = document.digest().hex()
            if name not in self.offered:
                self.offered[name] = fingerprint
                yield Listing("", {name: fingerprint}, documents={name: document})
            elif self.offered[name] != fingerprint:
                yield Skipped(name, "A different resource with this url came first.", "problem")

    def open(self, item: Item) -> Document:
        raise Gone("It was given only once.")


class _Problems(Observer, list[tuple[str, str]]):
    def event(self, run: Run, event: Event) -> None:
        if event.level == "error" and event.item:
            self.append((event.item, event.message))


class Posting:
    """One run in a home that is thrown away. *settings* are keys of the target; without `dialect`, it is found out."""

    def __init__(self, api: str, basic: tuple[str, str] | None, api_key: str | None, **settings: Any) -> None:
        if basic and api_key is not None:
            raise ConfigError({"": "Give either a user name and password or an API key, not both."})
        if basic and not basic[0]:
            raise ConfigError({"": "A password needs a user name."})
        if settings.get("ca_file"):
            settings["ca_file"] = os.path.abspath(os.path.expanduser(settings["ca_file"]))
        self._secret = ("password", basic[1]) if basic else None if api_key is None else ("api_key", api_key)
        self._any_dialect = "dialect" not in settings
        self._target = convert(ResourcesApiTarget, {"url": api, "username": basic[0] if basic else ""} | settings)
        if self._secret:
            self._target.check_encrypted(api)

    def urls(self, urls: Sequence[str]) -> Callable[[Run], ResourceCrawler | _Given]:
        if not urls:
            return lambda run: _Given((), "")
        shared = {key: getattr(self._target, key) for key in ("ca_file", "proxy", "timeout")}
        source = convert(UrlsSource, {"urls": list(urls)} | shared)
        return partial(ResourceCrawler, source)

    def perform(
        self,
        crawler: Callable[[Run], ResourceCrawler | _Given],
        prepare: Callable[[Run], object],
        *,
        delete_not_mentioned: bool = False,
        delete_all: bool = False,
    ) -> Run:
        def work(run: Run) -> None:
            self._connect(run, delete_all)
            source = crawler(run)
            move(run, source, ResourcesTransporter(self._target, run))
            if delete_not_mentioned:
                self._sweep(run, source)

        with tempfile.TemporaryDirectory(prefix="loops-agent-") as folder:
            home = Home(folder)
            home.create()
            run = Runner(home, lambda: Config("", {}, {})).new_run("post")
            if self._secret:
                run.secrets.supply(self._target, *self._secret)
            prepare(run)
            execute(run, work)
        return run

    def _connect(self, run: Run, delete_all: bool) -> None:
        """A wrong login shows before anything is fetched, and also if there is nothing to post."""
        try:
            with closing(Api(self._target, run)) as api:
                ids = api.wait(api.ids())
                if delete_all:
                    api.wait(api.delete_all())
                    run.result.deleted += len(ids)
        except OtherDialect as found:
            if not self._any_dialect:
                raise
            self._target, self._any_dialect = structs.replace(self._target, dialect=found.dialect), False
            self._connect(run, delete_all)

    def _sweep(self, run: Run, source: ResourceCrawler | _Given) -> None:
        if not source.complete or (isinstance(source, ResourceCrawler) and (source.met_empty or not source.offered)):
            why = (
                "The URLs, or one of them, gave nothing"
                if source.complete
                else "Not all that is offered could be identified"
            )
            run.result.status, run.result.message = "partial", f"{why}, so nothing was deleted."
            return
        with closing(ResourcesTransporter(self._target, run)) as transporter:
            for parcel in transporter.sweep(source.offered):
                run.check_cancelled()
                if parcel.error:
                    run.fail(parcel.item.key, cause(parcel.error))
                else:
                    run.result.deleted += 1


def post_resources(
    api: str,
    resources: Iterable[dict[str, Any]],
    *,
    source: str = "",
    basic: tuple[str, str] | None = None,
    api_key: str | None = None,
    delete_not_mentioned: bool = False,
    **settings: Any,
) -> Posted:
    """Post those of *resources* that the API lacks, and replace those that have changed. Blocks.

    *source* says where they came from. *settings* are keys of a `resources-api` target, such as `crawler_id`.
    Raises `AgentError` if the API cannot be used, and whatever *resources* raises.
    """
    problems = _Problems()
    run = Posting(api, basic, api_key, **settings).perform(
        lambda run: _Given(resources, source),
        lambda run: run.observers.append(problems),
        delete_not_mentioned=delete_not_mentioned,
    )
    if run.error:
        raise run.error
    return Posted(run.result, list(problems))
