"""The documents that one mail gives."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from loops_agent.crawler.mail.headers import Header
from loops_agent.crawler.mail.names import attachment_name
from loops_agent.crawler.mail.settings import MailSource
from loops_agent.items import PRIVATE, Document, Fields, without_service

LARGE = 4 * 2**20
CHUNK = 512 * 1024


class MailDocument(Document):
    """A mail or an attachment. Its header fields are decoded only if the target takes metadata."""

    __slots__ = ("_file", "extra", "header")
    header: Header
    extra: Fields

    def fields(self) -> Fields:
        header = self.header
        fields = [("path", without_service(self.path)), ("filename", self.path.rpartition("/")[2]), *self.extra]
        for name in ("from", "to", "cc", "bcc"):
            fields += [(name, f"{who} <{at}>" if who and at else who or at) for who, at in header.people(name)]
        return fields + [(name, value) for name in _TEXTS if (value := header.get(name))]

    def spool(self, folder: Path) -> None:
        """Move the content to a file without a name, as many documents can be under way at once."""
        assert self.data is not None
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._file.write(self.data)
        self.data = None

    def read(self) -> Iterator[bytes]:
        if self.data is not None:
            yield self.data
            return
        for start in range(0, self.size, CHUNK):
            self._file.seek(start)
            yield self._file.read(CHUNK)

    def release(self) -> None:
        if self.size > LARGE:
            self._file.close()
        self.data = None

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


_TEXTS = ("subject", "date", "message-id", "in-reply-to")


class Maker:
    def __init__(self, settings: MailSource, scratch: Path, warn: Callable[[str, str], None]) -> None:
        self._settings, self._scratch, self._warn = settings, scratch, warn
        self._as_it_is = settings.content == "both" and settings.attachments == "keep"

    def documents(
        self, mail: bytes, header: Header, sent: float | None, folder: str, stem: str, folders: Sequence[str]
    ) -> dict[str, Document]:
        """By their names in *folder*; the mail comes first. *folders* are the mail folders that hold it."""
        name, shared = f"{stem}.eml", [("folder", each) for each in folders]
        if self._as_it_is:
            return {name: self._document(f"{folder}/{name}", mail, header, sent, "message/rfc822", shared)}
        from loops_agent.crawler.mail.parts import reshape

        mail, files, warnings = reshape(mail, self._settings.content, self._settings.attachments)
        path, taken = f"{folder}/{name}", dict[str, int]()
        attached: dict[str, Document] = {}
        for file in files:
            key = f"{stem}/{attachment_name(file.name, taken)}"
            links = [*shared, ("mail", without_service(path)), ("attachment-name", file.name)]
            attached[key] = self._document(f"{folder}/{key}", file.data, header, sent, file.media_type, links)
        for warning in warnings:
            self._warn(warning, path)
        links = [*shared, *(("attachment", without_service(each.path)) for each in attached.values())]
        links += [("warning", warning) for warning in warnings]
        return {name: self._document(path, mail, header, sent, "message/rfc822", links), **attached}

    def _document(
        self, path: str, data: bytes, header: Header, sent: float | None, media_type: str | None, extra: Fields
    ) -> Document:
        document = MailDocument(path, data, (), sent, media_type)
        document.header, document.extra, document.mode = header, extra, PRIVATE
        if document.size > LARGE:
            document.spool(self._scratch)
        return document
