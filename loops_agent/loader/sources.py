"""Turns `[software]` into uv's options and environment, so that uv asks those sources and nothing else."""

import os
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import getproxies_environment, url2pathname

import pycurl

from loops_agent.errors import AgentError
from loops_agent.loader.settings import SoftwareSettings
from loops_agent.net import curl
from loops_agent.run.run import Run

_LOOPBACK = "localhost,127.0.0.0/8,::1"
_NOWHERE = "http://127.0.0.1:0"


def options(run: Run) -> list[str]:
    settings = run.config.section(SoftwareSettings)
    indexes: list[str] = []
    pages: list[str] = []
    for source in settings.sources:
        remote = "://" in source and urlsplit(source).scheme != "file"
        url, is_index = _remote(run, settings, source) if remote else _local(run, source)
        (indexes if is_index else pages).append(url)
    return [
        *(f"--index={url}" for url in indexes[:-1]),
        f"--default-index={indexes[-1]}" if indexes else "--no-index",
        *(f"--find-links={url}" for url in pages),
    ]


def _local(run: Run, source: str) -> tuple[str, bool]:
    path = Path(run.home.resolve(url2pathname(urlsplit(source).path) if "://" in source else source))
    if not path.exists():
        raise AgentError(f"The source {path} does not exist.")
    if path.suffix == ".whl":
        raise AgentError(f"The source {path} is a wheel. Name the folder that holds it.")
    return path.as_uri(), not any(path.glob("*.whl")) and any(path.glob("*/index.html"))


def _remote(run: Run, settings: SoftwareSettings, source: str) -> tuple[str, bool]:
    url = quote(source, safe="/%:@[]+~")  # uv splits at commas and spaces
    if urlsplit(url).path.rstrip("/").endswith(("/simple", "/+simple")):  # its front page may be huge
        return url, True

    from loops_agent.net import bridge
    from loops_agent.net.client import Client, RequestFailed

    async def lists_wheels() -> bool:
        client = Client(settings, run.home, bridge.reactor())
        try:
            page = await client.request("GET", url)
        finally:
            await client.close()
        if page.status >= 500 or page.status == 429:
            raise RequestFailed(f"It answers with status {page.status}.")
        return page.status == 200 and b".whl" in page.body

    try:
        return url, not bridge.wait(lists_wheels(), run.check_cancelled)
    except RequestFailed as error:
        raise AgentError(f"The source {source} cannot be read. {error}") from error


def environment(run: Run) -> dict[str, str]:
    settings = run.config.section(SoftwareSettings)
    inherited = {} if settings.proxy else getproxies_environment()
    proxy = inherited.get("https") or inherited.get("all") or ("" if settings.proxy == "none" else settings.proxy)
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("UV_", "PIP_", "SSL_CERT_", "RUST_LOG")) and not name.upper().endswith("_PROXY")
    }
    return kept | {
        "SSL_CERT_FILE": os.fsdecode(curl.options(settings, run.home, "https://")[pycurl.CAINFO]),
        "UV_HTTP_TIMEOUT": str(settings.timeout),
        "HTTP_PROXY": _NOWHERE,  # a source's links and redirects must not lead to plain HTTP either
        "NO_PROXY": ",".join(filter(None, (_LOOPBACK, proxy and inherited.get("no")))),
        **({"HTTPS_PROXY": proxy} if proxy else {}),
    }
