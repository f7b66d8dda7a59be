"""Compressed forms of documents and metadata."""

import io
import re
import zlib
from contextlib import ExitStack
from pathlib import Path

from loops_agent.items import Document, SpooledDocument
from loops_agent.storage.base import Steps
from loops_agent.storage.content import GZIP_BITS

_ENTRY = "metadata.xml"
_CHUNK = 512 * 1024
_COMPRESSED = re.compile(
    r".*\.(7z|aac|apk|avif?|br|bz2|docx|epub|flac|gif|gz|heic|jar|jpe?g|lz4|m4[av]|mkv|mov|mp[34]|od[gpst]|ogg|opus|png"
    r"|pptx|rar|tgz|web[mp]|whl|wm[av]|woff2|xlsx|xz|zip|zst)",
    re.IGNORECASE | re.DOTALL,
)


def gzip(document: Document, spool: Path) -> Steps[Document | None]:
    """`None` if that gains nothing. A large one rests in a nameless file in *spool*, as its size must be known."""
    if _COMPRESSED.fullmatch(document.path[-8:]):
        return None
    if document.data is not None:
        data = zlib.compress(document.data, wbits=GZIP_BITS)
        return Document("", data, (), document.modified, "application/gzip") if len(data) < document.size else None
    import tempfile

    with ExitStack() as stack:
        file, packer, taken = (
            stack.enter_context(tempfile.TemporaryFile(dir=spool)),
            zlib.compressobj(wbits=GZIP_BITS),
            0,
        )
        for chunk in document.chunks():
            file.write(packer.compress(chunk))
            taken += len(chunk)
            if taken >= 8 * _CHUNK and file.tell() > taken * 0.97:
                return None
            yield 0
        file.write(packer.flush())
        if file.tell() >= document.size:
            return None
        stack.pop_all()
        return SpooledDocument(file, document.modified, "application/gzip")


def zipped(xml: bytes) -> bytes:
    import zipfile

    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(_ENTRY), xml, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unzipped(data: bytes) -> bytes:
    """The beginning of what `zipped` packed; nothing if *data* is something else."""
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, archive.open(_ENTRY) as entry:
            return entry.read(2**20)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, ValueError, RuntimeError):
        return b""
