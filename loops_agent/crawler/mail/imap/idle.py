"""Tells when an account has changed."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from loops_agent.config.secrets import Secrets
from loops_agent.crawler.mail.filter import MailFilter
from loops_agent.crawler.mail.imap.session import Refused, Session, Status
from loops_agent.crawler.mail.settings import ImapSource
from loops_agent.errors import Cancelled, ItemError
from loops_agent.home import Home

POLL_SECONDS = 60.0  # IDLE covers one folder, and servers limit connections, so the others are asked this often
FIRST_PAUSE = 1.0
LONGEST_PAUSE = 120.0
REFUSED_PAUSE = 900.0  # servers lock an account after a few wrong logins


class Watcher:
    """It reports a failure as a change, once: the run that follows names the cause, and is tried again."""

    def __init__(self, settings: ImapSource, home: Home, secrets: Secrets, changed: Callable[[], None]) -> None:
        self._settings, self._home, self._secrets, self._changed = settings, home, secrets, changed
        self._filter, self._stopped = MailFilter(settings), threading.Event()
        self._session: Session | None = None
        self._seen: dict[bytes, Status] | None = None

    def start(self) -> Callable[[], None]:
        threading.Thread(target=self._keep_watching, name=f"idle {self._settings.account}", daemon=True).start()
        return self._stop

    def _stop(self) -> None:
        self._stopped.set()
        if session := self._session:
            with suppress(OSError):
                socket.socket.shutdown(session.client.socket(), socket.SHUT_RDWR)  # below TLS, which the thread is in

    def _check(self) -> None:
        if self._stopped.is_set():
            raise Cancelled

    def _keep_watching(self) -> None:
        pause = FIRST_PAUSE
        while not self._stopped.is_set():
            began, refused = time.monotonic(), False
            try:
                self._session = Session(self._settings, self._home, self._secrets.get, self._check)
                self._watch(self._session)
            except Exception as error:
                refused = isinstance(error, Refused)
            if session := self._session:
                self._session = None
                session.close()
            elif self._seen != {} and not self._stopped.is_set():
                self._seen = {}
                self._changed()
            pause = FIRST_PAUSE if time.monotonic() > began + LONGEST_PAUSE else pause
            self._rest(REFUSED_PAUSE if refused else pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _rest(self, seconds: float) -> None:
        """Until the time is up, or a password or sign-in has been stored."""
        before, end = self._secrets_changed(), time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not self._stopped.wait(min(left, 1)):
            if self._secrets_changed() != before:
                return

    def _secrets_changed(self) -> int:
        try:
            return self._home.secrets.stat().st_mtime_ns
        except OSError:
            return 0

    def _watch(self, session: Session) -> None:
        while True:
            seen = {}
            # The first, which is the inbox if that is taken, is examined last and so stays open.
            for folder in reversed(session.folders()):
                self._check()
                if not self._filter.folder(folder.path, folder.unwanted):
                    with suppress(ItemError):
                        seen[folder.raw] = session.examine(folder.raw, again=True)
            if seen != self._seen:
                self._seen = seen
                self._changed()
            idled = seen and session.client.has_capability("IDLE") and session.idle(POLL_SECONDS)
            self._stopped.wait(0.1 if idled else POLL_SECONDS)  # a busy account must not keep this busy
            self._check()
