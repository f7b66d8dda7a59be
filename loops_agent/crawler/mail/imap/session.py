"""One logged-in connection. It only examines and peeks, so no flag changes."""

import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from imapclient import IMAPClient, SocketTimeout, exceptions, imap_utf7  # type: ignore[import-untyped]

from loops_agent.config.secrets import Fetch, Secrets
from loops_agent.crawler.mail.box import MAX_MAIL
from loops_agent.crawler.mail.filter import is_unwanted
from loops_agent.crawler.mail.settings import ImapSource
from loops_agent.errors import AgentError, ItemError, SourceUnavailable, cause
from loops_agent.home import Home

CONNECT_SECONDS = 10
MAX_LINE = 2**20
BROKEN = (OSError, exceptions.IMAPClientAbortError, exceptions.ProtocolError)  # another connection may do better
_LITERAL = re.compile(rb"\{(\d{1,12})\}\r?\n\Z")
_NEWS = re.compile(rb"\* \d+ (EXISTS|EXPUNGE)", re.IGNORECASE)
_UNWANTED = {b"\\junk", b"\\trash", b"\\drafts", b"\\spam"}
_PASSING = re.compile(r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]")


class Refused(SourceUnavailable):
    """Trying again is pointless until someone changes something."""


class Folder(NamedTuple):
    raw: bytes
    path: str
    unwanted: bool


class Status(NamedTuple):
    validity: int
    next_uid: int
    mails: int


def decode_name(raw: bytes) -> str:
    try:
        return str(imap_utf7.decode(raw)) if raw.isascii() else raw.decode(errors="replace")
    except ValueError:
        return raw.decode()


def _words(error: Exception) -> str:
    return cause(error) if isinstance(error, OSError) else re.sub(r"^b(['\"])(.*)\1$", r"\2", str(error))[:300]


class Session:
    def __init__(self, settings: ImapSource, home: Home, secret: Fetch, check: Callable[[], object]) -> None:
        """Raises `SourceUnavailable`, or one of `BROKEN`."""
        self._settings, self._home, self._secret, self._check = settings, home, secret, check
        self._examined: tuple[bytes, Status] | None = None
        self._fetches = 0
        self.client: Any = None
        try:
            self._connect()
            self._log_in()
        except BaseException as error:
            self.close()
            if isinstance(error, ssl.SSLCertVerificationError):
                advice = "If it is your own, name its authority in ca_file."
                raise Refused(f"The server's certificate is not trusted ({error.verify_message}). {advice}") from None
            if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
                raise Refused("The server does not speak TLS on this port. Check “port” and “security”.") from None
            if isinstance(error, exceptions.IMAPClientError) and not isinstance(error, BROKEN):
                raise SourceUnavailable(f"The server did not let us in: {_words(error)}") from None
            if isinstance(error, AgentError) and not isinstance(error, SourceUnavailable):
                raise Refused(str(error)) from None
            raise

    def _connect(self) -> None:
        settings, context = self._settings, None
        if settings.security != "none":
            try:
                context = ssl.create_default_context(cafile=settings.ca_file and self._home.resolve(settings.ca_file))
            except OSError as error:
                raise Refused(f"The file that ca_file names cannot be read as PEM: {cause(error)}") from None
            if not settings.ca_file and not context.cert_store_stats()["x509_ca"]:  # as with python.org's macOS build
                import certifi

                context.load_verify_locations(certifi.where())
        timeout = SocketTimeout(min(CONNECT_SECONDS, settings.timeout), settings.timeout)
        self.client = IMAPClient(
            *settings.address, ssl=settings.security == "tls", ssl_context=context, timeout=timeout
        )
        self.client.folder_encode = False
        if settings.security == "starttls":
            if not self.client.has_capability("STARTTLS"):
                raise Refused("The server does not offer STARTTLS, so the password was not sent.")
            self.client.starttls(context)

    def _log_in(self) -> None:
        settings = self._settings
        if settings.oauth != "none":
            return self._log_in_with_token()
        if (password := self._secret(settings, "password")) is None:
            raise Refused("No password is set for this account.")
        both = settings.username + password
        if re.search("[\x00\r\n]", both):
            raise Refused("The password has a line break in it.")
        if both.isascii():
            refusal = self._attempt(self.client.login, settings.username, password)
        else:  # LOGIN takes only ASCII
            refusal = self._attempt(self.client.plain_login, settings.username, password)
        if refusal:
            raise Refused(f"The server refused the user name or password: {refusal}")

    def _log_in_with_token(self) -> None:
        from loops_agent.crawler.mail.imap.oauth import Tokens

        tokens = Tokens(self._settings, self._home, Secrets(self._home))
        for renew in (False, True):
            token, is_new = tokens.access(renew, self._check)
            # A server that refuses first sends its reasons as a challenge, which wants an empty answer.
            answers = iter([f"user={self._settings.username}\1auth=Bearer {token}\1\1"])
            refusal = self._attempt(self.client.sasl_login, "XOAUTH2", lambda _, answers=answers: next(answers, ""))
            if not refusal:
                return
            if is_new:
                break
        raise Refused(f"The server refused the sign-in: {refusal} Check the user name, or sign in again.")

    @staticmethod
    def _attempt(login: Callable[..., object], *arguments: object) -> str | None:
        """The server's words if it refuses."""
        try:
            login(*arguments)
        except exceptions.LoginError as error:  # which IMAPClient also makes of a lost connection
            if isinstance(error.__context__, BROKEN):
                raise error.__context__ from None
            if _PASSING.search(str(error)):
                raise SourceUnavailable(f"The server takes no login at present: {_words(error)}") from None
            return _words(error)
        return None

    def folders(self) -> list[Folder]:
        """The inbox first and Gmail's “All Mail” last, because a mail is filed where it is first seen."""
        found, marked = [], []
        for flags, delimiter, name in self.client.list_folders():
            raw, marks = name if isinstance(name, bytes) else str(name).encode(), {flag.lower() for flag in flags}
            parts = raw.split(delimiter) if delimiter else [raw]
            path = "/".join(map(decode_name, parts))
            marked += [f"{path}/"] if marks & _UNWANTED else []
            if not marks & {b"\\noselect", b"\\nonexistent"}:
                is_view = bool(marks & {b"\\all", b"\\flagged", b"\\important"})
                found.append((is_view, path.upper() != "INBOX", path, raw))
        return [
            Folder(raw, path, is_unwanted(path) or f"{path}/".startswith(tuple(marked)))
            for *_, path, raw in sorted(found)
        ]

    def examine(self, folder: bytes, again: bool = False) -> Status:
        if again or not self._examined or self._examined[0] != folder:
            self._examined = None
            try:
                answer = self.client.select_folder(folder, readonly=True)
            except BROKEN:
                raise
            except exceptions.IMAPClientError as error:
                raise ItemError(f"The server does not open it: {_words(error)}") from None
            if b"UIDVALIDITY" not in answer:
                raise ItemError("The server gives it no lasting message numbers (UIDVALIDITY).")
            self._examined = folder, Status(*(answer.get(k, 0) for k in (b"UIDVALIDITY", b"UIDNEXT", b"EXISTS")))
        return self._examined[1]

    def fetch(self, uids: str, items: str) -> Iterator[tuple[bytes, bytes | None]]:
        """Each answer's text, and its literal: empty if it has none, `None` if that is too large.

        IMAPClient would hold all answers in memory, and take longer to parse them than their delivery does.
        """
        self._fetches += 1
        tag, wire = b"F%d " % self._fetches, self.client._imap
        readline, read = wire.readline, wire.read
        wire.send(b"%sUID FETCH %s (%s)\r\n" % (tag, uids.encode(), items.encode()))
        while not (line := readline()).startswith(tag):
            literal: bytes | None = b""
            text = line
            while line.endswith(b"}\r\n") and (size := _LITERAL.search(line, len(line) - 18)):
                if (length := int(size[1])) > MAX_MAIL:
                    literal = None
                    self._skip(read, length)
                else:
                    literal = read(length)
                text += (line := readline())
                if len(text) > MAX_LINE:
                    raise exceptions.ProtocolError("An answer does not end.")
            if not line.endswith(b"\n"):
                raise ConnectionResetError(0, "The server closed the connection")
            if b" FETCH " in text[:24].upper():
                yield text, literal
        if line[len(tag) : len(tag) + 2].upper() != b"OK":
            raise ItemError(
                f"The server does not hand it out: {line[len(tag) :].decode(errors='replace')[:300].strip()}"
            )

    def idle(self, seconds: float) -> bool:
        """Wait that long for the server to tell of new or removed mail in the examined folder; false if it refuses.

        IMAPClient's own `idle_check` misses news that arrive together with the start of the IDLE.
        """
        connection, deadline = self.client.socket(), time.monotonic() + seconds
        connection.sendall(b"I IDLE\r\n")
        rest, news, idling, done = b"", False, False, False
        while True:
            if idling and not done and (news or time.monotonic() >= deadline):
                connection.sendall(b"DONE\r\n")
                done = True
            waiting = idling and not done
            connection.settimeout(max(0.01, deadline - time.monotonic()) if waiting else self._settings.timeout)
            try:
                received = connection.recv(65536)
            except TimeoutError:
                if waiting:
                    continue
                raise
            if not received or len(rest) > MAX_LINE:
                raise ConnectionResetError(0, "The server closed the connection")
            *lines, rest = (rest + received).split(b"\n")
            if any(line.startswith(b"I ") for line in lines):
                connection.settimeout(self._settings.timeout)
                return idling
            idling = idling or any(line.startswith(b"+") for line in lines)
            news = news or any(map(_NEWS.match, lines))

    def _skip(self, read: Callable[[int], bytes], length: int) -> None:
        while length and (piece := read(min(length, MAX_LINE))):
            length -= len(piece)
            self._check()

    def close(self, politely: bool = False) -> None:
        if self.client:
            with suppress(OSError, exceptions.IMAPClientError):
                if politely:  # without waiting for the answer
                    self.client.socket().send(b"Z LOGOUT\r\n")
            with suppress(OSError, exceptions.IMAPClientError):
                self.client.shutdown()


def explain(error: Exception, settings: ImapSource) -> SourceUnavailable:
    """For one of `BROKEN`."""
    words = "No answer came in time" if isinstance(error, TimeoutError) else _words(error).rstrip(".")
    return SourceUnavailable("The mail server {}:{} is unavailable: {}.".format(*settings.address, words))
