"""What FTP and SFTP sites share: a file is uploaded under a temporary name and then renamed."""

import hashlib
import os
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from urllib.parse import quote_from_bytes

import pycurl

from loops_agent.errors import ItemError
from loops_agent.items import PRIVATE, PUBLIC, Document
from loops_agent.net import curl
from loops_agent.net.engine import Reply, Request
from loops_agent.net.threaded import ThreadedEngine
from loops_agent.run.context import Run
from loops_agent.transporter.loops.readback import Content
from loops_agent.transporter.loops.remote import PROBE_SECONDS, RemoteSite
from loops_agent.transporter.loops.settings import LoopsTarget
from loops_agent.transporter.loops.site import Steps, Unreadable

_CONNECTING = frozenset(
    {pycurl.E_COULDNT_CONNECT, pycurl.E_LOGIN_DENIED, pycurl.E_FAILED_INIT, pycurl.E_FTP_WEIRD_SERVER_REPLY}
)
_TOO_MANY = 421
_LISTED_FOLDERS = 1000
# A line of `ls -l` for a file that others cannot read: whether its group can, and its name.
_RESTRICTED = re.compile(rb"^-...(.)..-..\S* .*? \d+ \w{3} +\d+ +[\d:]+ (.+?)\r?$", re.MULTILINE)


def _temporary_names(path: bytes, writer: bytes) -> tuple[bytes, bytes]:
    """The same each time for one *writer*, so that what a crash left goes with the next upload or deletion."""
    stem = b"%s/.%s" % (path.rpartition(b"/")[0], hashlib.sha256(writer + path).hexdigest()[:24].encode())
    return stem + b".part", stem + b".spare"


class FileServerSite(RemoteSite):
    """Subclasses set `login`, a URL that leads to no transfer; `prefix`, which a path follows in a URL; and `root`."""

    login: str
    prefix: str
    root: bytes

    def __init__(self, settings: LoopsTarget, run: Run) -> None:
        engine: ThreadedEngine[object] = ThreadedEngine(settings.connections)
        super().__init__(settings, run, engine)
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
        self._listing = dict(self.options)
        self._uploading, self.commanding = dict(self.options), self.options | {pycurl.NOBODY: 1}
        self._writer = run.home.writer(run.ledger.job).encode()
        self._restricted: dict[bytes, dict[bytes, int] | None] = {}  # by folder; `None` while it is being listed
        self._probing_options = self.commanding | {pycurl.TIMEOUT: PROBE_SECONDS}

    @abstractmethod
    def own_options(self) -> curl.Options: ...

    @abstractmethod
    def commands(self, verb: str, *paths: bytes) -> list[bytes]:
        """The protocol's words for `mkdir`, `rmdir`, `rm`, `rename` or `chmod MODE`."""

    @abstractmethod
    def is_refusal(self, reply: Reply) -> bool:
        """Whether the server has said no, so that asking again is pointless."""

    @abstractmethod
    def absent(self, path: bytes) -> Steps[bool]:
        """Whether it is certain that there is no such file."""

    def perform(self, request: Request, after: Sequence[bytes], size: int | None = None) -> Steps[Reply]:
        """One attempt. The commands *after* follow only a transfer that has succeeded, with *size* bytes if given."""
        request.extra = {pycurl.POSTQUOTE: list(after)}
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
        """Success, or the server's refusal."""
        attempt = 0
        while (reply := (yield from attempt_once())).error and not self.is_refusal(reply):
            if (reply.error in _CONNECTING or reply.status == _TOO_MANY) and self.engine.shed():
                continue  # the first connection worked, so the server probably allows only so many
            attempt = yield from self.pause_after(reply, attempt, self.problem(reply))
        return reply

    def command(self, commands: Sequence[bytes]) -> Steps[Reply]:
        return self._ask(lambda: self.perform(Request(self.login, self.commanding), commands))

    def url(self, path: bytes) -> str:
        return self.prefix + quote_from_bytes(path)

    def put(self, path: bytes, document: Document) -> Steps[None]:
        self.check_name(path)
        path = self.root + path
        folder = path.rpartition(b"/")[0]
        aside, spare = _temporary_names(path, self._writer)

        def upload() -> Steps[Reply]:
            if mode != PUBLIC:  # before there is anything to read in it
                empty = Request(self.url(aside), self._uploading, upload=Document("", b""))
                if (reply := (yield from self.perform(empty, self._trying(f"chmod {mode:o}", aside)))).error:
                    return reply
            request = Request(self.url(aside), self._uploading, upload=document)
            reply = yield from self.perform(request, self.commands("rename", aside, path), document.size)
            if reply.error != pycurl.E_QUOTE_ERROR:
                return reply
            # Some servers rename onto no existing name. The old version goes only once renaming is known to work.
            swap = [
                *self._trying("rm", spare),
                *self.commands("rename", aside, spare),
                *self.commands("rename", spare, aside),
                *self._trying("rm", path),
                *self._trying("rmdir", path),
                *self.commands("rename", aside, path),
            ]
            return (yield from self.perform(Request(self.login, self.commanding), swap))

        if not self.folders.has(folder):
            yield from self.folders.make(folder, self._make)
        mode = document.mode & (yield from self._allowed_by(path))
        try:
            if (reply := (yield from self._ask(upload))).error:
                raise ItemError(self.problem(reply))
        except (ItemError, OSError):
            yield from self.perform(Request(self.login, self.commanding), self.commands("rm", aside))
            raise
        self.failures = 0

    def restrict(self, path: bytes, mode: int) -> Steps[None]:
        if mode != PUBLIC:
            yield from self.command(self._trying(f"chmod {mode:o}", self.root + path))

    def _allowed_by(self, path: bytes) -> Steps[int]:
        """The permissions that the file at *path* leaves to its next version. Its folder is listed once."""
        folder, _, name = path.rpartition(b"/")
        while self._restricted.get(folder, {}) is None:
            yield 0.005
        if (found := self._restricted.get(folder)) is None:
            if len(self._restricted) > _LISTED_FOLDERS:
                self._restricted = {other: None for other, modes in self._restricted.items() if modes is None}
            self._restricted[folder], listing = None, bytearray()
            try:
                yield from self._ask(lambda: self._list(folder, listing))
            finally:
                del self._restricted[folder]
            lines = _RESTRICTED.finditer(listing)
            found = {bytes(line[2]): PRIVATE | 0o040 * (line[1] == b"r") for line in lines}
            self._restricted[folder] = found
        return found.get(name, PUBLIC)

    def _list(self, folder: bytes, listing: bytearray) -> Steps[Reply]:
        listing.clear()
        return self.perform(Request(self.url(folder + b"/"), self._listing, sink=listing.extend), ())

    def _trying(self, verb: str, path: bytes) -> list[bytes]:
        return [b"*" + command for command in self.commands(verb, path)]

    def _make(self, folder: bytes) -> Steps[None]:
        if folder:
            yield from self.command(self._trying("mkdir", folder))

    def get(self, path: bytes, sink: Content) -> Steps[bool]:
        def download() -> Steps[Reply]:
            sink.reset()
            reply = yield from self.perform(Request(self.url(self.root + path), self.options, sink=sink.update), ())
            return Reply(0) if sink.is_too_long else reply

        self.check_name(path)
        reply = yield from self._ask(download)
        if reply.error and not (yield from self.absent(self.root + path)):
            raise Unreadable(self.problem(reply))
        return not reply.error

    def delete(self, path: bytes) -> Steps[None]:
        self.check_name(path)
        names = _temporary_names(self.root + path, self._writer)
        leftovers = [command for name in names for command in self._trying("rm", name)]
        reply = yield from self.command([*leftovers, *self.commands("rm", self.root + path)])
        if reply.error and not (yield from self.absent(self.root + path)):
            raise ItemError(f"It could not be deleted. {self.problem(reply)}")
