"""Makes text from files, mails and servers safe to show."""

import hashlib
import re
import threading
from binascii import b2a_base64

# Controls, the marks that reverse the direction of text, and what XML 1.0 or UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_secrets: dict[str, re.Pattern[str] | None] = {}  # with their spellings in an address; the longest first
_concealing = threading.Lock()
_SECRET_NAME = (
    r"[\w.%\[\]-]{0,40}?(?:token|secret|passw|pwd|signature|credential|(?:api|access|auth|private|rl)[_-]?key)"
    r"[\w.%\[\]-]{0,40}|key|sig|code|jwt|sid|pass|otp|ticket|auth(?:orization)?|\w{0,4}sess(?:ion)?(?:[_-]?id)?"
)
_URL = re.compile(r"https?://[^\s“”\"<>]+", re.IGNORECASE)
_PARAMETER = re.compile(rf"([?&;](?:{_SECRET_NAME})=)(?!\*\*\*)([^&;#]+)", re.IGNORECASE)
# In an address, however many slashes it was typed with, and in a database's connection string.
_LOGIN = re.compile(r"(?<![\w+.-])([a-z][\w+.-]+:/{0,3}[^\s:/@]*):(?!\d+(?:[/?#\s]|$)|/)[^\n]*(?=@)", re.IGNORECASE)
_ASSIGNED = re.compile(
    r"""((?:pwd|passw(?:or)?d)\s*(?:=|%3D)\s*)('[^'\n]*'|"[^"\n]*"|\{[^}\n]*\}|[^&;\s]+)""", re.IGNORECASE
)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # a byte of a file name that is not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def printable(text: str) -> str:
    """*text* on one line, with a backslash escape for each character that cannot be shown."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_escape, text)


def _spellings(character: str) -> str:
    escaped = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    return f"(?:{re.escape(character)}|(?i:{escaped}){'|[+]' if character == ' ' else ''})"


def conceal(secret: str, username: str = "") -> None:
    """Have `safe` blank out *secret* from now on, in case a server or a library repeats it.

    That includes its spellings in an address and, with *username*, in Basic authentication.
    """
    global _secrets
    # Blanking a very short secret out of ordinary words would garble messages and give it away.
    if len(secret) >= 4 and secret not in _secrets:
        is_escapable = len(secret) < 200 and not re.fullmatch(r"[\w.~-]+", secret, re.ASCII)
        with _concealing:
            known = {**_secrets, secret: re.compile("".join(map(_spellings, secret))) if is_escapable else None}
            _secrets = dict(sorted(known.items(), key=lambda pair: -len(pair[0])))
    if username:
        conceal(b2a_base64(f"{username}:{secret}".encode(errors="replace"), newline=False).decode().rstrip("="))


def redacted(text: str) -> str:
    """*text* with stars for the tokens and passwords in the queries of its web addresses."""
    return _URL.sub(lambda url: _PARAMETER.sub(r"\1***", url[0]), text) if "=" in text else text


def url_key(url: str) -> str:
    """*url* without its secrets, and still unlike any address that has other ones."""
    if "=" not in url or not _URL.match(url):
        return url
    mark = hashlib.sha256(url.partition("#")[0].encode(errors="replace")).hexdigest()[:12]
    return _PARAMETER.sub(rf"\1***{mark}", url)


def without_password(typed: str) -> str:
    """What a user has *typed* in place of an address, without the password that it may hold."""
    return _ASSIGNED.sub(r"\1", _LOGIN.sub(r"\1", typed))


def safe(message: str) -> str:
    """*message* as it may be logged, stored or shown."""
    for secret, spellings in _secrets.items():
        message = spellings.sub("***", message) if spellings else message.replace(secret, "***")
    return printable(redacted(message))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
