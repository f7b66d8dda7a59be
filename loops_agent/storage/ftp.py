"""An FTP server, with or without TLS."""

import re
import time
from collections.abc import Sequence
from urllib.parse import unquote_to_bytes, urlsplit

import pycurl

from loops_agent.errors import ItemError
from loops_agent.net import curl
from loops_agent.net.engine import Reply, Request
from loops_agent.net.settings import authority
from loops_agent.storage.base import Session, Steps
from loops_agent.storage.fileserver import FileServerStorage
from loops_agent.storage.settings import StorageSettings

IMPLICIT_TLS_PORT = 990
_VERBS = {"mkdir": [b"MKD"], "rmdir": [b"RMD"], "rm": [b"DELE"], "rename": [b"RNFR", b"RNTO"]}
_UNSAFE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")
_SIZE = re.compile(rb"213 (\d+)\s*")
_NO_FILE = 550


class FtpStorage(FileServerStorage):
    line_end = rb"\r?\n"
    # Servers disagree on options beside a path, and some take a path for a pattern.
    listing_options = {pycurl.FTP_FILEMETHOD: pycurl.FTPMETHOD_SINGLECWD, pycurl.CUSTOMREQUEST: "LIST -a"}

    def __init__(self, settings: StorageSettings, session: Session) -> None:
        super().__init__(settings, session)
        parts = urlsplit(settings.url)
        is_implicit = parts.scheme == "ftps" and parts.port == IMPLICIT_TLS_PORT
        self.login = self.prefix = f"{'ftps' if is_implicit else 'ftp'}://{authority(settings.url)}/"
        folder = unquote_to_bytes(parts.path[1:]).rstrip(b"/")
        self.root = folder + b"/" if folder else b""

    def own_options(self) -> curl.Options:
        options: curl.Options = {pycurl.FTP_FILEMETHOD: pycurl.FTPMETHOD_NOCWD}
        if urlsplit(self.settings.url).scheme == "ftps":
            options |= {pycurl.USE_SSL: pycurl.USESSL_ALL, pycurl.FTPSSLAUTH: pycurl.FTPAUTH_TLS}
        return options

    def check_name(self, path: bytes) -> None:
        """A line break would start a command, and servers replace bytes that are not UTF-8."""
        if _UNSAFE.search(path.decode(errors="surrogateescape")):
            raise ItemError("FTP cannot carry a name with control characters, or one that is not UTF-8. Rename it.")

    def commands(self, verb: str, *paths: bytes) -> Sequence[bytes]:
        if verb.startswith("chmod"):
            return [b"SITE %s %s" % (verb.upper().encode(), *paths)]
        return [b"%s %s" % pair for pair in zip(_VERBS[verb], paths, strict=True)]

    def is_refusal(self, reply: Reply) -> bool:
        return (reply.status >= 500 or self.is_missing(reply)) and not curl.is_lasting(reply.error)

    def perform(self, request: Request, after: Sequence[bytes], size: int | None = None) -> Steps[Reply]:
        """A server also says “complete” when the data connection was cut, so it is asked for the size."""
        said = b""

        def hear(line: bytes) -> int | None:
            nonlocal said
            said = line
            return 0 if size is not None and (told := _SIZE.fullmatch(line)) and int(told[1]) != size else None

        if size is not None:
            after = [b"*SIZE " + unquote_to_bytes(request.url[len(self.prefix) :]), *after]
        request.extra = {pycurl.POSTQUOTE: [*after], pycurl.HEADERFUNCTION: hear}
        reply: Reply = yield request
        if reply.error == pycurl.E_WRITE_ERROR and size is not None and _SIZE.fullmatch(said):
            reply.error, reply.detail = pycurl.E_PARTIAL_FILE, "only a part arrived"
        elif reply.error and said[:1] in (b"4", b"5") and said[:3].isdigit():
            reply.status, reply.detail = int(said[:3]), said[:200].decode(errors="replace").strip()
        return reply

    def is_missing(self, reply: Reply) -> bool:
        return reply.status == _NO_FILE or reply.error == pycurl.E_REMOTE_FILE_NOT_FOUND

    def dating(self, path: bytes, seconds: int) -> bytes:
        return b"MFMT %s %s" % (time.strftime("%Y%m%d%H%M%S", time.gmtime(seconds)).encode(), path)
