"""An SSH server."""

import base64
import hashlib
import os
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import pycurl

from loops_agent.errors import AgentError
from loops_agent.net import curl
from loops_agent.net.engine import Reply
from loops_agent.net.settings import authority
from loops_agent.storage.base import Session
from loops_agent.storage.fileserver import FileServerStorage
from loops_agent.storage.settings import StorageSettings

_REFUSALS = frozenset(
    {pycurl.E_REMOTE_ACCESS_DENIED, pycurl.E_REMOTE_FILE_NOT_FOUND, pycurl.E_REMOTE_DISK_FULL, pycurl.E_QUOTE_ERROR}
)


class SftpStorage(FileServerStorage):
    line_end = rb"\n"

    def __init__(self, settings: StorageSettings, session: Session) -> None:
        self._presented = ""  # the fingerprint of a host key that was not trusted
        super().__init__(settings, session)
        server, folder = f"sftp://{authority(settings.url)}", unquote_to_bytes(urlsplit(settings.url).path)
        self.login = f"{server}/~/"
        if folder in (b"", b"/~") or folder.startswith(b"/~/"):
            self.prefix, folder = self.login, folder[3:].rstrip(b"/")
            self.root = folder + b"/" if folder else b""
        else:
            self.prefix, self.root = server, folder.rstrip(b"/") + b"/"

    def own_options(self) -> curl.Options:
        settings, known_hosts = self.settings, os.path.expanduser("~/.ssh/known_hosts")
        options: curl.Options = {pycurl.SSH_AUTH_TYPES: pycurl.SSH_AUTH_AGENT | pycurl.SSH_AUTH_PUBLICKEY}
        if settings.host_key or not os.path.isfile(known_hosts):
            options[pycurl.SSH_HOSTKEYFUNCTION] = self._check_pinned
        else:
            options |= {pycurl.SSH_KNOWNHOSTS: os.fsencode(known_hosts), pycurl.SSH_KEYFUNCTION: self._check_known}
        if settings.key_file:
            if not os.path.isfile(path := self.session.home.resolve(settings.key_file)):
                raise AgentError(f"The file that key_file names is missing: {path}")
            options[pycurl.SSH_AUTH_TYPES] = pycurl.SSH_AUTH_PUBLICKEY
            options[pycurl.SSH_PRIVATE_KEYFILE] = os.fsencode(path)
            options[pycurl.KEYPASSWD] = os.fsencode(self.password or "")
        elif self.password is not None:
            options[pycurl.SSH_AUTH_TYPES] = pycurl.SSH_AUTH_PASSWORD | pycurl.SSH_AUTH_KEYBOARD
        return options

    def _check_pinned(self, kind: int, key: bytes) -> int:
        if (found := _fingerprint(key)) == self.settings.host_key.rstrip("="):
            return pycurl.KHMATCH_OK
        self._presented = found
        return pycurl.KHMATCH_MISMATCH

    def _check_known(self, known: Any, found: Any, match: int) -> int:
        if match == pycurl.KHMATCH_OK:
            return pycurl.KHSTAT_FINE
        self._presented = _fingerprint(found.key)
        return pycurl.KHSTAT_REJECT

    def problem(self, reply: Reply) -> str:
        if reply.error == pycurl.E_PEER_FAILED_VERIFICATION:
            return (
                f"The server's host key is unknown or has changed. It shows {self._presented or 'another one'}. "
                "If the server's owner confirms that, put it in host_key."
            )
        if reply.error == pycurl.E_LOGIN_DENIED:
            return "The server refused the user name, password or key."
        return super().problem(reply)

    def commands(self, verb: str, *paths: bytes) -> Sequence[bytes]:
        quoted = [b'"%s"' % path.replace(b"\\", b"\\\\").replace(b'"', b'\\"') for path in paths]
        return [b" ".join([verb.encode(), *quoted])]

    def is_refusal(self, reply: Reply) -> bool:
        return reply.error in _REFUSALS

    def is_missing(self, reply: Reply) -> bool:
        return reply.error == pycurl.E_REMOTE_FILE_NOT_FOUND

    def dating(self, path: bytes, seconds: int) -> bytes:
        return self.commands("mtime", time.strftime("%Y%m%d %H:%M:%S GMT", time.gmtime(seconds)).encode(), path)[0]


def _fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")
