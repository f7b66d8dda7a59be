"""Applies the settings `content` and `attachments` to one mail."""

import html
import mimetypes
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from loops_agent.crawler.mail.mime import MAX_DEPTH, MAX_PARTS, Part, TooComplex, parse
from loops_agent.errors import ItemError, cause

MAX_ENCLOSED = 8  # mails within mails that must be decoded first
_TNEF = ("application/ms-tnef", "application/vnd.ms-tnef")
_SEALED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
_NO_ATTACHMENT = re.compile(r"text/(plain|html|calendar|enriched|rtf|rfc822-headers)|multipart/.*|message/.*-\w+")
_DECORATION = ("image/", "font/", "text/css")
_CID = re.compile(r"""cid:([^\s"'<>()]+)""", re.IGNORECASE)
_CONTENT_FIELDS = re.compile(rb"^content-[\w-]*+[ \t]*+:.*+\n?(?:[ \t].*+\n?)*+", re.IGNORECASE | re.MULTILINE)


class File(NamedTuple):
    name: str
    media_type: str | None
    data: bytes


def reshape(mail: bytes, content: str, attachments: str) -> tuple[bytes, list[File], list[str]]:
    """The mail as it is to be delivered, the attachments to deliver beside it, and warnings."""
    warnings: list[str] = []
    try:
        root = parse(mail)
        files = _Collector(warnings).collect(root, 0) if attachments == "separate" else []
        if attachments == "ignore":
            _drop_attachments(root, warnings)
        if content != "both":
            _choose(root, f"text/{content}")
    except TooComplex:
        limits = f"more than {MAX_PARTS:,} parts or {MAX_DEPTH} levels, or an overlong boundary"
        return mail, [], [f"The mail has {limits}. It is delivered as it is."]
    except Exception as error:  # no mail, however strange, may keep back the others
        return mail, [], [f"The mail cannot be taken apart ({cause(error)}). It is delivered as it is."]
    return bytes(root), files, warnings


def _is_tnef(part: Part) -> bool:
    return part.media_type in _TNEF or part.filename.lower() == "winmail.dat"


def _belongs_to_text(part: Part, parent: Part) -> bool:
    if parent.media_type == "multipart/alternative":
        return part.media_type.startswith("text/")
    if parent.media_type != "multipart/related" or not (identity := part.header.raw("content-id").strip("<> ")):
        return False
    if part is parent.children[0] or part.media_type == "text/html":  # the text itself
        return part.media_type.startswith("text/")
    guessed = mimetypes.guess_type(part.filename)[0] or ""
    is_decoration = part.media_type.startswith(_DECORATION) or guessed.startswith(_DECORATION)
    return is_decoration and identity.lower() in _referenced(parent)


@lru_cache(maxsize=1)
def _referenced(related: Part) -> set[str]:
    """The Content-IDs that the HTML and style sheets in *related* use, in lower case."""
    found, waiting = set[str](), [related]
    while waiting:
        waiting += (part := waiting.pop()).children
        if part.media_type in ("text/html", "text/css"):
            content = part.content().replace(b"\0", b"").decode("latin-1")  # which makes do for UTF-16 too
            found.update(unquote(html.unescape(identity)).lower() for identity in _CID.findall(content))
    return found


def _attachments(part: Part, parent: Part | None = None) -> Iterator[tuple[Part, Part | None]]:
    """With their parents. The text is none, nor are the pictures in it or a signature."""
    if part.media_type in _SEALED and parent is None:
        return
    if part.media_type.startswith("multipart/"):
        for child in part.children[:1] if part.media_type == "multipart/signed" else part.children:
            yield from _attachments(child, part)
    elif part.disposition == "attachment" or _is_tnef(part):
        yield part, parent
    elif parent and _belongs_to_text(part, parent):
        return
    elif part.filename and part.media_type in ("text/plain", "text/html"):
        if parent and parent.children[0] is not part:  # the first is the text, even if it has a name
            yield part, parent
    elif part.filename or not _NO_ATTACHMENT.fullmatch(part.media_type):
        yield part, parent


def _texts(part: Part, attached: set[Part]) -> list[Part]:
    """The parts that are the mail's own text, and not empty."""
    if part in attached:
        return []
    if part.children:
        return [text for child in part.children for text in _texts(child, attached)]
    return [part] if part.media_type in ("text/plain", "text/html") and part.content().strip() else []


def _attached(root: Part) -> set[Part]:
    return {part for part, _ in _attachments(root)}


def _become(part: Part, other: Part) -> None:
    """Give *part* the content of *other*. It keeps its other header fields and its line ends."""
    end = b"\r\n" if part.head.endswith(b"\r\n") else b"\n"
    kept = _CONTENT_FIELDS.sub(b"", part.head).rstrip(b"\r\n")
    given = b"".join(_CONTENT_FIELDS.findall(other.head)).rstrip(b"\r\n")
    head = b"".join(lines + end for lines in (kept, given) if lines) + end
    delimiter = part.delimiter
    part.__dict__ = Part(head).__dict__
    part.body, part.children, part.tail, part.delimiter = other.body, other.children, other.tail, delimiter


def _remove(parent: Part, unwanted: set[Part]) -> None:
    first = parent.children[0].delimiter  # which has no line break before it
    parent.children = [child for child in parent.children if child not in unwanted]
    if parent.children:
        parent.children[0].delimiter = first
    else:
        _become(parent, parse(b"Content-Type: text/plain\r\n\r\n"))


def _drop_attachments(root: Part, warnings: list[str]) -> None:
    found = list(_attachments(root))
    has_text = bool(_texts(root, {part for part, _ in found}))
    leaving: dict[Part, set[Part]] = {}
    for part, parent in found:
        if not has_text and _is_tnef(part):
            from loops_agent.crawler.mail.outlook import tnef

            try:
                _become(part, parse(tnef.to_mail(part.content(), attachments=False)))
            except ItemError:
                warnings.append("winmail.dat is damaged and may hold the only text, so it is kept.")
        elif parent:
            leaving.setdefault(parent, set()).add(part)
        elif not part.media_type.startswith("text/"):
            _become(part, parse(b"Content-Type: text/plain\r\n\r\n"))
    for parent, unwanted in leaving.items():
        _remove(parent, unwanted)


def _choose(root: Part, wanted: str) -> None:
    attached, waiting = _attached(root), [root]
    while waiting:
        part = waiting.pop()
        if part in attached:
            continue
        if part.media_type == "multipart/alternative":
            kinds = {child: {text.media_type for text in _texts(child, attached)} for child in part.children}
            if any(wanted in each for each in kinds.values()):
                others = {child for child, each in kinds.items() if each and wanted not in each}
                # Apple Mail puts attachments inside the HTML alternative.
                rescued = [each for child in part.children if child in others for each, _ in _attachments(child, part)]
                _remove(part, others)
                if rescued:
                    _append(part, rescued)
        waiting += part.children


def _append(alternatives: Part, files: list[Part]) -> None:
    """Make *alternatives* a mixed part, with *files* after the text."""
    alternatives.head = re.sub(rb"(?i)multipart/alternative", b"multipart/mixed", alternatives.head)
    first = alternatives.children[0].delimiter
    end = b"\r\n" if first.endswith(b"\r\n") else b"\n"
    for file in files:
        file.delimiter = end + first.lstrip(b"\r\n")
    alternatives.children += files


class _Collector:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings, self._count = warnings, 0

    def collect(self, mail: Part, depth: int) -> list[File]:
        if depth > MAX_ENCLOSED:
            self._warnings.append(f"Mails nested more than {MAX_ENCLOSED} deep are not taken apart.")
            return []
        files = []
        for part, _ in _attachments(mail):
            if (count := self._count + 1) > MAX_PARTS:
                raise TooComplex
            self._count, data = count, part.content()
            if _is_tnef(part):
                from loops_agent.crawler.mail.outlook import tnef

                try:
                    files += self.collect(parse(tnef.to_mail(data)), depth + 1)
                    continue
                except ItemError as error:
                    self._warnings.append(f"winmail.dat is delivered whole. {error}")
            if part.media_type in ("message/rfc822", "message/global") or part.filename.lower().endswith(".eml"):
                inner = part.children[0] if part.children else parse(data)
                name = part.filename or inner.header.get("subject").replace("/", " ") or "mail"
                files.append(File(name if name.lower().endswith(".eml") else f"{name}.eml", "message/rfc822", data))
                files += self.collect(inner, depth + 1)
            else:
                known = part.media_type != "application/octet-stream"
                name = part.filename or f"attachment{mimetypes.guess_extension(part.media_type) or ''}"
                files.append(File(name, part.media_type if known else None, data))
        return files
