"""A job's file at a target, which tells a restore where to look when the ledger is gone."""

import os
import re
from zlib import crc32

import msgspec

from loops_agent.items import PRIVATE, Document
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler
from loops_agent.state.sites import Delivered
from loops_agent.storage.base import Steps, Storage
from loops_agent.storage.content import Buffer
from loops_agent.transporter.loops.layout import Layout, agent_file

MAX_BYTES = 2**26
_WRITTEN, _NAME = "manifest", "manifest of"  # keys of memos
_HIDDEN = re.compile(r"/\.[^/]*")


class Manifest(msgspec.Struct):
    """Paths start with the service, and their bytes are spelled as Latin-1. It only grows, as versions stay."""

    roots: list[str] = []
    hidden: list[str] = []  # files and folders whose names start with a dot, which some servers do not list


def _place(machine: str, job: str) -> bytes:
    return agent_file(f"jobs/{machine}/{job}.json")


def read_manifest(storage: Storage, machine: str, job: str) -> Steps[Manifest]:
    is_there = yield from storage.get(_place(machine, job), buffer := Buffer(MAX_BYTES))
    try:
        return msgspec.json.decode(buffer.data, type=Manifest) if is_there else Manifest()
    except (msgspec.MsgspecError, UnicodeError):
        return Manifest()


def read_with_all_hidden(storage: Storage, machine: str, job: str) -> Steps[Manifest]:
    """Return the job's, with the hidden paths of all the machine's jobs, as it may have had another name."""
    manifest = yield from read_manifest(storage, machine, job)
    for entry in (yield from storage.list(agent_file(f"jobs/{machine}"))) or ():
        if (name := os.fsdecode(entry.name).removesuffix(".json")) != job and not entry.is_folder:
            manifest.hidden += (yield from read_manifest(storage, machine, name)).hidden
    return manifest


def is_renamed(run: Context) -> bool:
    return (run.ledger.memo(_NAME) or run.ledger.name) != run.ledger.name


def write_manifest(storage: Storage, run: Context, crawler: Crawler, layout: Layout, anyway: bool) -> Steps[None]:
    """Add what the ledger knows, if that has changed since the last time or *anyway*."""
    roots, hidden, folder = set[str](), set[str](), None
    for path in Delivered(run.ledger).outline():
        if folder != (folder := path.rpartition("/")[0]) and (root := crawler.root_of(path)) is not None:
            roots.add(layout.with_service(root).rstrip("/"))
        whole = layout.with_service(path)
        hidden.update(whole[: match.end()] for match in _HIDDEN.finditer(whole))
    roots, hidden = ({each.encode(errors="surrogateescape").decode("latin-1") for each in s} for s in (roots, hidden))
    mark = str(crc32(ascii((run.ledger.name, sorted(roots), sorted(hidden))).encode()))
    if anyway or run.ledger.memo(_WRITTEN) != mark:
        before = yield from read_manifest(storage, run.machine, run.ledger.name)
        if is_renamed(run):
            roots.update((yield from read_manifest(storage, run.machine, run.ledger.memo(_NAME) or "")).roots)
        if (now := Manifest(sorted({*roots, *before.roots}), sorted({*hidden, *before.hidden}))) != before:
            document = Document("a.json", msgspec.json.encode(now))
            document.mode = PRIVATE
            yield from storage.put(_place(run.machine, run.ledger.name), document)
        run.ledger.remember({_WRITTEN: mark, _NAME: run.ledger.name})
