"""Tells the encoding of a CSV file, or shows the readings between which the user has to choose."""

from itertools import filterfalse
from typing import BinaryIO

from loops_agent.errors import AgentError
from loops_agent.text import printable

ADVICE = 'Save it as UTF-8, or name its encoding, as in encoding = "{}" (--encoding).'
WESTERN = "windows-1252"
_BLOCK = 2**16
_MOST_WORDS = 4000
_ENCODINGS = (
    "utf-8",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "cp1252",
    "cp1250",
    "cp1251",
    "cp1254",
    "cp1257",
    "mac-roman",
    "cp850",
)
_RIVAL = 0.75  # of the confidence in Windows-1252, from which another reading counts too
_SPACES = bytes(byte if byte > 127 or chr(byte).isalpha() else 32 for byte in range(256))


def encoding_of(path: str) -> str:
    """UTF-8 and UTF-16 prove themselves. Windows-1252 is taken if no other code page reads about as well."""
    with open(path, "rb") as file:
        if (start := file.read(_BLOCK))[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise AgentError(f"{path} is a workbook or an archive. Save the table as CSV.")
        file.seek(0)
        is_wide = start.count(0) * 4 > len(start) or start[:2] in (b"\xff\xfe", b"\xfe\xff")
        if not (words := [start] if is_wide else _foreign_words(file)):
            return "utf-8"
    import chardet

    sample = start if is_wide else b" %s " % b" ".join(words)
    found = chardet.detect_all(sample, include_encodings=_ENCODINGS, ignore_threshold=True)
    scores = {each["encoding"].lower(): each["confidence"] for each in found if each["encoding"]}
    if (best := next(iter(scores), "")).startswith("utf-16"):
        return best
    readings: dict[str, str] = {}
    for name in sorted({*scores, WESTERN}, key=lambda name: (name != WESTERN, -scores.get(name, 0))):
        if name == WESTERN or scores[name] >= _RIVAL * scores.get(WESTERN, 0):
            readings.setdefault(sample.decode(name, "replace"), name)
    if len(readings) == 1 and WESTERN in scores:
        return WESTERN
    names = sorted(readings.values(), key=lambda name: -scores.get(name, 0))
    telling = [word for word in words if len({word.decode(name, "replace") for name in names}) > 1] or words
    shown = ", ".join(f"“{printable(b' '.join(telling[:3])[:80].decode(name, 'replace'))}” in {name}" for name in names)
    raise AgentError(f"{path} is not UTF-8. It reads {shown}. {ADVICE.format(names[0])}")


def _foreign_words(file: BinaryIO) -> list[bytes]:
    """Words that are not ASCII; none if one of them is UTF-8, as which the whole file must then be read."""
    words: dict[bytes, None] = {}
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        found = () if block.isascii() else dict.fromkeys(filterfalse(bytes.isascii, block.translate(_SPACES).split()))
        if block.startswith(b"\xef\xbb\xbf") or any("\ufffd" not in word.decode(errors="replace") for word in found):
            return []
        if len(words) < _MOST_WORDS:
            words.update(found)
    return list(words)
