"""Cargo's sparse index, and the web API that it names."""

from typing import Any

import msgspec

from loops_agent.net.limiter import Limits
from loops_agent.net.settings import origin
from loops_agent.watches.model import Dependency, Download, Metadata, Release
from loops_agent.watches.registries.base import PATIENCE, Registry, gone, links, moment, segment, table, text


class _Line(msgspec.Struct):
    vers: Any = None
    yanked: bool | None = False
    pubtime: str | None = None
    name: str = ""
    cksum: str = ""
    deps: msgspec.Raw = msgspec.Raw(b"[]")


def _prefix(name: str) -> str:
    return str(len(name)) if len(name) < 3 else f"3/{name[0]}" if len(name) == 3 else f"{name[:2]}/{name[2:4]}"


def _lines(body: bytes) -> list[_Line]:
    return msgspec.json.Decoder(_Line).decode_lines(body)


class Cargo(Registry):
    scheme = ""

    def _url(self) -> str:
        name = self.package.name.lower()
        return f"{self.base}/{_prefix(name)}/{name}"

    async def releases(self) -> list[Release]:
        lines = _lines((await self.listing(self._url())).body)
        return [Release(line.vers, moment(line.pubtime), "yanked" if line.yanked else None) for line in lines]

    async def metadata(self, version: str) -> Metadata:
        line = next((line for line in _lines((await self.get(self._url())).body) if line.vers == version), None)
        if line is None:
            raise gone()
        config, name = await self.shared_json(f"{self.base}/config.json"), segment(line.name or self.package.name)
        markers = {
            "{crate}": name,
            "{version}": segment(version),
            "{prefix}": _prefix(name),
            "{lowerprefix}": _prefix(name.lower()),
            "{sha256-checksum}": line.cksum,
        }
        url = config["dl"]
        if not any(marker in url for marker in markers):
            url = url.rstrip("/") + "/{crate}/{version}/download"
        for marker, value in markers.items():
            url = url.replace(marker, value)
        info = {}
        if api := config.get("api"):
            rate = self.session.directions.rates.get("cargo", 1)
            limits = Limits(f"cargo API {origin(api)}", rate, 1, self.rest, PATIENCE)
            body = await self.optional(f"{api.rstrip('/')}/api/v1/crates/{name}/{segment(version)}", limits=limits)
            info = table(msgspec.json.decode(body or b"{}").get("version"))
        return Metadata(
            moment(info.get("created_at") or line.pubtime),
            text(info.get("description")),
            text(info.get("license")),
            links({key: info.get(key) for key in ("homepage", "repository", "documentation")}),
            [
                Dependency(
                    each.get("package") or each["name"],
                    each["req"],
                    "optional" if each.get("optional") else each.get("kind") or "normal",
                )
                for each in msgspec.json.decode(line.deps)
            ],
            [Download(url, {"sha256": line.cksum} if line.cksum else {})],
        )
