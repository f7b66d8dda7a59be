"""ZIP packages with their manifests."""

import hashlib
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from html import escape

from loops_agent.crawler.filesystem.document import CHUNK, FileDocument
from loops_agent.errors import ItemError, cause
from loops_agent.run.context import Context
from loops_agent.transporter.resourcesync import sitemaps
from loops_agent.transporter.resourcesync.layout import unquoted
from loops_agent.transporter.resourcesync.sitemaps import Entry
from loops_agent.transporter.resourcesync.stage import Stage, Turn


def _member(path: str) -> str:
    """A name that ZIP, XML or an unpacking program might alter stays encoded, in a folder where it meets no other."""
    name = unquoted(path)
    return f"resources/{name}" if name.isprintable() and "\\" not in name else f"encoded/{path}"


def _named(kind: str, digits: str) -> tuple[str, str]:
    return f"{kind}_{digits}.zip", f"{kind}-manifest_{digits}.xml"


class _Unreadable(Exception):
    pass


class Packer:
    """A manifest describes the bytes that were packed, even if the file has changed since it was listed."""

    def __init__(self, stage: Stage, run: Context) -> None:
        self._stage, self._layout, self._run = stage, stage.layout, run
        self._follow = run.requirements.follows_links
        self.again: list[str] = []  # the paths that could not be packed as listed

    def pointer(self, kind: str, digits: str, times: dict[str, str]) -> str:
        """The entry of a package in its dump. The package is kept."""
        package, manifest = _named(kind, digits)
        self._stage.wanted |= {package, manifest}
        url = self._layout.url
        return sitemaps.pointer(url(package), {"type": "application/zip"} | times, contents=url(manifest))

    def pack(self, kind: str, digits: str, times: dict[str, str], entries: Iterable[Entry], count: int) -> None:
        stage, (package, manifest) = self._stage, _named(kind, digits)
        head, lines = stage.head(times), []
        if not stage.dry:
            with ExitStack() as stack:
                file = stack.enter_context(stage.file(package, Turn.PACKAGE))
                archive, before = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED)), None
                if kind == "resourcedump":
                    with suppress(OSError, zipfile.BadZipFile):
                        before = stack.enter_context(zipfile.ZipFile(self._layout.file(package)))
                lines = list(self._pack_all(archive, before, entries))
                pretty = self._layout.settings.is_saving_pretty_xml
                _add(archive, "manifest.xml", sitemaps.document(f"{kind}-manifest", head, lines, pretty), 0)
        stage.note(package, kind, count)
        stage.write(manifest, Turn.PACKAGE, f"{kind}-manifest", head, lines, count)

    def _pack_all(
        self, archive: zipfile.ZipFile, before: zipfile.ZipFile | None, entries: Iterable[Entry]
    ) -> Iterator[str]:
        prefix = escape(self._layout.prefix)
        for entry in entries:
            if entry.change == "deleted":
                yield sitemaps.line(prefix, entry)
                continue
            name, size = _member(entry.path), entry.length or 0
            try:
                md5, length = _add(archive, name, self._read(entry.path), size)
            except _Unreadable as error:
                self._run.log("warn", f"It will be packed by a later run. {error}", self._layout.key_of(entry.path))
                self.again.append(entry.path)
                if not before or name not in before.NameToInfo:
                    continue
                with before.open(name) as old:  # a missing source is no deletion
                    md5, length = _add(archive, name, iter(partial(old.read, CHUNK), b""), size)
            if md5 != entry.md5:
                self.again.append(entry.path)
            yield sitemaps.line(prefix, entry._replace(md5=md5, length=length), f"/{name}")

    def _read(self, path: str) -> Iterator[bytes]:
        try:
            for chunk in FileDocument(path, self._layout.file_of(path), self._follow).read():
                self._run.check_cancelled()
                yield chunk
        except (ItemError, OSError) as error:
            raise _Unreadable(cause(error)) from error


def _add(archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes], size: int) -> tuple[str, int]:
    info, digest = zipfile.ZipInfo(name, time.gmtime()[:6]), hashlib.md5(usedforsecurity=False)
    info.compress_type, info.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
    try:
        with archive.open(info, "w", force_zip64=size > 2**28) as member:
            for chunk in chunks:
                digest.update(chunk)
                member.write(chunk)
    except _Unreadable:
        archive.filelist.remove(info)  # which keeps the torn bytes out of the ZIP's directory
        del archive.NameToInfo[info.filename]
        raise
    return digest.hexdigest(), info.file_size
