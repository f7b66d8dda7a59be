"""Reads what a URL gives: JSON resources, or a list of further URLs."""

import hashlib
import json
import re
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urljoin

from loops_agent import media
from loops_agent.errors import ItemError
from loops_agent.items import Document
from loops_agent.net.client import RequestFailed, escaped
from loops_agent.text import url_key

MAX_TEXT_BYTES = 32 * 2**20
MAX_ENTRIES = 100_000  # of one list or array
MAX_NESTING = 64
MAX_URL = 8000

_TOO_DEEP = f"The JSON is nested more than {MAX_NESTING} levels deep."
_LINE = re.compile(r"\S[^\r\n\x85\u2028\u2029]*")
_COMMENT = re.compile(r"\s#")
_ABSOLUTE = re.compile(r"[a-zA-Z][a-zA-Z0-9+]*:/")
_WORD = re.compile(r'[^\s<>"{}`|\\]+')
_PATH = re.compile(r"^\.{0,2}/|/$|^[a-z][a-z0-9_-]*/[a-z0-9_/-]+$|\w\.[a-zA-Z][a-zA-Z0-9]{1,4}($|[?#])|\?\w+=")
_SAMPLE = 200  # lines that decide whether a text is a list


class Resource(NamedTuple):
    name: str
    data: bytes  # the same for any order of keys and any spacing
    named: bool  # by a `url` of its own


def text_of(body: bytes) -> str:
    """UTF-8, or what a byte order mark says. Other bytes spoil only the line or the resource that has them."""
    return body.decode(json.detect_encoding(body), "surrogateescape")


def lines_of(text: str) -> list[str]:
    """The lines without comments. It stops one past the limit."""
    lines = (match[0] for match in _LINE.finditer(text) if match[0][0] != "#")
    return [_COMMENT.split(line, 1)[0].rstrip() for line in islice(lines, MAX_ENTRIES + 1)]


def is_list(lines: list[str], bare_words: bool) -> bool:
    """Whether most lines look like addresses. Any word could be a relative one, but counts only with *bare_words*."""

    def is_address(line: str) -> bool:
        if len(line) > MAX_URL or "\0" in line:
            return False
        if _ABSOLUTE.match(line):
            return True
        if _WORD.fullmatch(line):
            return bare_words or bool(_PATH.search(line))
        words = line.split(" ")
        is_name = len(words) <= 5 and all(map(_WORD.fullmatch, words))
        return is_name and "." in line and media.content_type(Document(line, None)) != media.UNKNOWN

    sample = lines[:_SAMPLE]
    return 2 * sum(map(is_address, sample)) + bare_words > len(sample)


def addresses_in(lines: list[str], base: str) -> tuple[list[str], list[str]]:
    """The URLs that *lines* name, and what is wrong with the other lines."""
    if len(lines) > MAX_ENTRIES:
        raise ItemError(f"The list has more than {MAX_ENTRIES:,} addresses. Split it into a list of lists.")
    found, problems, size = {}, [], 0
    for number, line in enumerate(lines, 1):
        try:
            line.encode()
            if len(url := escaped(urljoin(base, line))) > MAX_URL:
                raise RequestFailed(f"The address is longer than {MAX_URL:,} characters.")
        except (ValueError, RequestFailed) as error:
            why = "It is not UTF-8. Save the list as UTF-8." if isinstance(error, UnicodeError) else str(error)
            problems.append(f"Address {number}, “{url_key(line[:300]).rpartition('@')[2][:100]}”: {why}")
            continue
        found[url] = True
        if (size := size + len(url)) > MAX_TEXT_BYTES:
            raise ItemError(f"Written in full, the list's addresses take more than {MAX_TEXT_BYTES:,} bytes.")
    return list(found), problems


def values_in(text: str) -> list[Any]:
    """The one JSON value, or the elements of an array."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise ItemError(_TOO_DEEP) from None
    except ValueError as error:
        raise ItemError(f"It is not valid JSON: {error}.") from None
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_ENTRIES:
        raise ItemError(f"The array has more than {MAX_ENTRIES:,} resources. Split it, and list the parts.")
    return values


def resource(value: Any, source: str) -> Resource:
    """Whether it fits the schema is left to the API. Without a `url`, it is named for its *source* and content."""
    if not isinstance(value, dict):
        raise ItemError("It is not a JSON object.")
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        members = (member for part in level for member in (part.values() if isinstance(part, dict) else part))
        if not (level := [member for member in members if isinstance(member, dict | list | tuple)]):
            break
    else:
        raise ItemError(_TOO_DEEP)
    try:
        data = json.dumps(value, ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":")).encode()
    except UnicodeError:
        raise ItemError("It has text that is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, TypeError) as error:
        raise ItemError(f"JSON cannot hold one of its values: {error}.") from None
    url = value.get("url")
    if isinstance(url, str) and 0 < len(url) <= MAX_URL and "\0" not in url:
        return Resource(url, data, named=True)
    return Resource(f"{source}#{hashlib.sha256(data).hexdigest()[:16]}", data, named=False)
