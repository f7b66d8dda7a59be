"""Source packages: Debian's through Debsources and the pool, Ubuntu's through Launchpad."""

import re
from email import message_from_string
from typing import Any
from urllib.parse import urlencode, urljoin

import msgspec

from loops_agent.watches.model import Dependency, Download, Metadata, Problem, Release
from loops_agent.watches.registries.base import (
    MAX_PAGES,
    Missing,
    Registry,
    gone,
    links,
    moment,
    segment,
    too_many_pages,
)

MAX_DSC = 2**20


class Deb(Registry):
    parallel = 4

    def service(self) -> str:
        return "ubuntu" if self.package.namespace == "ubuntu" else "deb"

    async def _debian(self) -> list[dict[str, Any]]:
        document = msgspec.json.decode((await self.listing(f"{self.base}/api/src/{self.package.name}/")).body)
        if "error" in document:  # with status 200
            if document["error"] != 404:
                raise Problem(f"The registry has a fault (it reports {str(document['error'])[:20]}).")
            raise Missing("It was not found. The name must be that of a source package.")
        return list(document["versions"])

    async def _ubuntu(self, **parameters: str) -> list[dict[str, Any]]:
        query = {"ws.op": "getPublishedSources", "source_name": self.package.name, "exact_match": "true", **parameters}
        url, entries = f"{self.base.removesuffix('/1.0')}/1.0/ubuntu/+archive/primary?{urlencode(query)}", []
        for _ in range(MAX_PAGES):
            page = await self.json(url)
            entries += page["entries"]
            if not (url := page.get("next_collection_link")):
                if not entries:
                    raise Missing("It was not found. The name must be that of a source package.")
                return entries
        raise too_many_pages()

    async def releases(self) -> list[Release]:
        if self.service() == "deb":
            return [Release(entry["version"]) for entry in await self._debian()]
        publications: dict[str, list[dict[str, Any]]] = {}  # one for each series and pocket
        for entry in await self._ubuntu():
            publications.setdefault(entry["source_package_version"], []).append(entry)
        return [
            Release(
                version, _first_date(group), "deleted" if all(e.get("status") == "Deleted" for e in group) else None
            )
            for version, group in publications.items()
        ]

    async def metadata(self, version: str) -> Metadata:
        name, published = self.package.name, None
        if self.service() == "deb":
            if not (entry := next((each for each in await self._debian() if each["version"] == version), None)):
                raise gone()
            area, prefix = segment(entry.get("area") or "main"), name[:4] if name.startswith("lib") else name[0]
            file = segment(f"{name}_{version.split(':', 1)[-1]}.dsc")
            url = f"{self.address('deb-pool')}/pool/{area}/{prefix}/{name}/{file}"
        else:
            entries = await self._ubuntu(version=version)
            files = await self.json(f"{entries[0]['self_link']}?ws.op=sourceFileUrls")
            if not (url := next((each for each in files if each.endswith(".dsc")), "")):
                raise Problem("Launchpad has no .dsc file of this version.")
            published = _first_date(entries)
        body = (await self.get(url, limit=MAX_DSC)).body.decode(errors="replace")
        control = message_from_string(body.partition("\n\n")[2] if body.startswith("-----BEGIN") else body)
        sums = [line.split() for line in control["Checksums-Sha256"].strip().splitlines()]
        needs = ",".join(control.get(f"Build-Depends{kind}", "") for kind in ("", "-Arch", "-Indep")).split(",")
        return Metadata(
            published,
            links=links({"homepage": control["Homepage"], "repository": control["Vcs-Browser"]}),
            dependencies=[
                Dependency(match[1], match[2], "build")
                for need in needs
                if (match := re.fullmatch(r"([\w.+:-]+) ?(.*)", " ".join(need.split())))
            ],
            downloads=[
                Download(urljoin(url, segment(file)), {"sha256": digest})
                for digest, _, file in sums
                if re.search(r"\.tar\.\w+$", file)
            ],
        )


def _first_date(entries: list[dict[str, Any]]) -> str | None:
    return min(filter(None, (moment(entry.get("date_published")) for entry in entries)), default=None)
