"""What FTP and SFTP share: a file is uploaded under a temporary name and then renamed."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote_from_bytes

import pycurl

from loops_agent.errors import ItemError
from loops_agent.items import PUBLIC, Document
from loops_agent.net import curl
from loops_agent.net.engine import Reply, Request
from loops_agent.net.threaded import ThreadedEngine
from loops_agent.storage.base import Capabilities, Entry, Session, Sink, Steps, Unsupported
from loops_agent.storage.listing import Listing
from loops_agent.storage.remote import PROBE_SECONDS, RemoteStorage
from loops_agent.storage.settings import StorageSettings

_CONNECTING = frozenset(
    {pycurl.E_COULDNT_CONNECT, pycurl.E_LOGIN_DENIED, pycurl.E_FAILED_INIT, pycurl.E_FTP_WEIRD_SERVER_REPLY}
)
_TOO_MANY = 421
_LISTED_FOLDERS = 1000


def _temporary_names(path: bytes, writer: bytes) -> tuple[bytes, bytes]:
    """The same each time for one *writer*, so that what a crash left goes with the next upload or deletion."""
    stem = b"%s/.%s" % (path.rpartition(b"/")[0], hashlib.sha256(writer + path).hexdigest()[:24].encode())
    return stem + b".part", stem + b".spare"


class FileServerStorage(RemoteStorage):
    """Subclasses set `login`, a URL that leads to no transfer; `prefix`, which a path follows in a URL; and `root`."""

    login: str
    prefix: str
    root: bytes

    capabilities = Capabilities(keeps_permissions=True)
    line_end: bytes  # in listings, as a pattern
    listing_options: curl.Options = {}

    def __init__(self, settings: StorageSettings, session: Session) -> None:
        super().__init__(settings, session, ThreadedEngine)
        engine: Any = self.engine
        self.options |= {
            pycurl.NOPROGRESS: 0,
            pycurl.XFERINFOFUNCTION: engine.progress,
            pycurl.HTTPPROXYTUNNEL: 1,
            pycurl.FTP_RESPONSE_TIMEOUT: settings.timeout,
            **self.own_options(),
        }
        if settings.username:
            self.options[pycurl.USERNAME] = settings.username.encode()
        if self.password is not None:
            self.options[pycurl.PASSWORD] = os.fsencode(self.password)
        self._listing = self.options | self.listing_options
        self._describing = self.options | {pycurl.NOBODY: 1, pycurl.OPT_FILETIME: 1}
        self._uploading, self.commanding = dict(self.options), self.options | {pycurl.NOBODY: 1}
        self._writer = session.writer.encode()
        self._restricted: dict[bytes, dict[bytes, int] | None] = {}  # by folder; `None` while it is being listed
        self._probing_options = self.commanding | {pycurl.TIMEOUT: PROBE_SECONDS}

    @abstractmethod
    def own_options(self) -> curl.Options: ...

    @abstractmethod
    def commands(self, verb: str, *paths: bytes) -> Sequence[bytes]:
        """The protocol's words for `mkdir`, `rmdir`, `rm`, `rename` or `chmod MODE`."""

    @abstractmethod
    def dating(self, path: bytes, seconds: int) -> bytes:
        """The command that sets a file's modification date."""

    @abstractmethod
    def is_refusal(self, reply: Reply) -> bool:
        """Whether the server has said no, so that asking again is pointless."""

    @abstractmethod
    def is_missing(self, reply: Reply) -> bool:
        """Whether the server has said that there is no such file or folder."""

    def perform(self, request: Request, after: Sequence[bytes], size: int | None = None) -> Steps[Reply]:
        """One attempt. The commands *after* follow only a transfer that has succeeded, with *size* bytes if given."""
        request.extra = {pycurl.POSTQUOTE: [*after]}
        reply: Reply = yield request
        return reply

    def check_name(self, path: bytes) -> None:
        pass

    def problem(self, reply: Reply) -> str:
        if self.is_refusal(reply):
            return f"The server does not permit this. ({reply.detail})"
        return curl.explain(reply.error, reply.detail)

    def greet(self) -> Steps[None]:
        reply = yield from self.first_reply(Request(self.login, self._probing_options), lambda reply: not reply.error)
        if reply.error:
            raise self.unavailable(self.problem(reply))

    def probe(self, problem: str) -> Steps[None]:
        reply: Reply = yield Request(self.login, self._probing_options)
        if reply.error:
            raise self.unavailable(problem)

    def _ask(self, attempt_once: Callable[[], Steps[Reply]]) -> Steps[Reply]:
        """Repeat the attempt until it succeeds or is refused."""
        attempt = 0
        while (reply := (yield from attempt_once())).error and not self.is_refusal(reply):
            if (reply.error in _CONNECTING or reply.status == _TOO_MANY) and self.engine.shed():
                continue  # the first connection worked, so the server probably allows only so many
            attempt = yield from self.pause_after(reply, attempt, self.problem(reply))
        return reply

    def command(self, commands: Sequence[bytes]) -> Steps[Reply]:
        return self._ask(lambda: self.perform(self._no_transfer(), commands))

    def url(self, path: bytes) -> str:
        return self.prefix + quote_from_bytes(path)

    def list(self, folder: bytes) -> Steps[Sequence[Entry] | None]:
        self.check_name(folder)
        listing, url = Listing(self.line_end), self.url(self.root + folder + b"/" * bool(folder))
        found = yield from self._download(url, self._listing, listing)
        return listing.entries() if found else None

    def stat(self, path: bytes) -> Steps[Entry | None]:
        self.check_name(path)
        url = self.url(self.root + path)
        reply = yield from self._ask(lambda: self.perform(Request(url, self._describing, describes=True), ()))
        if reply.error and not self.is_missing(reply):
            raise Unsupported(self.problem(reply))
        return None if reply.error else Entry(path.rpartition(b"/")[2], reply.size or 0, reply.modified)

    def get(self, path: bytes, sink: Sink) -> Steps[bool]:
        self.check_name(path)
        found = yield from self._download(self.url(self.root + path), self.options, sink)
        if not found and (yield from self.stat(path)):  # FTP has one code for “missing” and “not permitted”
            raise Unsupported("The server does not permit downloads.")
        return found

    def _download(self, url: str, options: curl.Options, sink: Sink) -> Steps[bool]:
        def attempt() -> Steps[Reply]:
            sink.reset()
            reply = yield from self.perform(Request(url, options, sink=sink.update), ())
            return Reply(0) if reply.error == pycurl.E_WRITE_ERROR else reply  # the sink has had enough

        if (reply := (yield from self._ask(attempt))).error and not self.is_missing(reply):
            raise Unsupported(self.problem(reply))
        return not reply.error

    def put(self, path: bytes, document: Document, keep: bytes | None = None) -> Steps[None]:
        self.check_name(path)
        place = self.root + path
        aside = _temporary_names(place, self._writer)[0]
        is_dated = document.modified is not None and 0 < document.modified < 2**31
        after = [b"*" + self.dating(aside, int(document.modified or 0))] if is_dated else []
        after += [] if keep else self.commands("rename", aside, place)

        def upload() -> Steps[Reply]:
            if mode != PUBLIC:  # before there is anything to read in it
                empty = Request(self.url(aside), self._uploading, upload=Document("", b""))
                if (reply := (yield from self.perform(empty, self._trying(f"chmod {mode:o}", aside)))).error:
                    return reply
            request = Request(self.url(aside), self._uploading, upload=document)
            reply = yield from self.perform(request, after, document.size)
            if keep and not reply.error:
                yield from self.move(path, keep)
                reply = yield from self.perform(self._no_transfer(), self.commands("rename", aside, place))
            return (yield from self._swap(aside, place)) if reply.error == pycurl.E_QUOTE_ERROR else reply

        mode = document.mode & (yield from self._allowed_by(path))
        yield from self._make_parent(place)
        try:
            if (reply := (yield from self._ask(upload))).error:
                raise ItemError(self.problem(reply))
        except (ItemError, OSError):
            yield from self.perform(self._no_transfer(), self.commands("rm", aside))
            raise
        self.succeeded()

    def move(self, source: bytes, path: bytes) -> Steps[bool]:
        self.check_name(source + path)
        old, new = self.root + source, self.root + path
        self.folders.forget(old)
        yield from self._make_parent(new)
        if not (yield from self.command(self.commands("rename", old, new))).error:
            return True
        if not (yield from self.stat(source)):
            return False
        if (reply := (yield from self._swap(old, new))).error:
            raise Unsupported(f"It could not be moved. {self.problem(reply)}")
        return True

    def delete(self, path: bytes) -> Steps[None]:
        self.check_name(path)
        self.folders.forget(self.root + path)
        reply = yield from self.command([*self._leftovers(self.root + path), *self.commands("rm", self.root + path)])
        if reply.error and (yield from self.stat(path)):
            raise ItemError(f"It could not be deleted. {self.problem(reply)}")

    def remove_leftovers(self, path: bytes) -> Steps[None]:
        yield from self.command(self._leftovers(self.root + path))

    def restrict(self, path: bytes, mode: int) -> Steps[None]:
        if mode != PUBLIC:
            yield from self.command(self._trying(f"chmod {mode:o}", self.root + path))

    def _swap(self, source: bytes, place: bytes) -> Steps[Reply]:
        """Some servers rename onto no existing name. The old file goes only once renaming is known to work."""
        spare = _temporary_names(place, self._writer)[1]
        commands = [
            *self._trying("rm", spare),
            *self.commands("rename", source, spare),
            *self.commands("rename", spare, source),
            *self._trying("rm", place),
            *self._trying("rmdir", place),
            *self.commands("rename", source, place),
        ]
        return self.perform(self._no_transfer(), commands)

    def _allowed_by(self, path: bytes) -> Steps[int]:
        """Return the permissions that the file at *path* leaves to its next version. Its folder is listed once."""
        folder, _, name = path.rpartition(b"/")
        while self._restricted.get(folder, {}) is None:
            yield 0.005
        if (found := self._restricted.get(folder)) is None:
            if len(self._restricted) > _LISTED_FOLDERS:
                self._restricted = {other: None for other, modes in self._restricted.items() if modes is None}
            self._restricted[folder], found = None, {}
            try:
                with suppress(Unsupported):
                    found = {
                        each.name: each.mode for each in (yield from self.list(folder)) or () if each.mode != PUBLIC
                    }
            finally:
                del self._restricted[folder]
            self._restricted[folder] = found
        return found.get(name, PUBLIC)

    def _leftovers(self, place: bytes) -> Sequence[bytes]:
        return [command for name in _temporary_names(place, self._writer) for command in self._trying("rm", name)]

    def _no_transfer(self) -> Request:
        return Request(self.login, self.commanding)

    def _trying(self, verb: str, path: bytes) -> Sequence[bytes]:
        return [b"*" + command for command in self.commands(verb, path)]

    def _make_parent(self, place: bytes) -> Steps[None]:
        if not self.folders.has(folder := place.rpartition(b"/")[0]):
            yield from self.folders.make(folder, self._make)

    def _make(self, folder: bytes) -> Steps[None]:
        if folder:
            yield from self.command(self._trying("mkdir", folder))
