"""The metadata document."""

import time
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from lxml import etree

from loops_agent.items import Document
from loops_agent.media import content_type
from loops_agent.storage.base import Steps, Storage
from loops_agent.storage.content import Buffer
from loops_agent.text import printable
from loops_agent.transporter.loops.packing import unzipped

MAX_BYTES = 2**24
_PARSER = etree.XMLParser(resolve_entities=False, collect_ids=False, remove_blank_text=True)


@lru_cache(maxsize=256)
def _timestamp(seconds: int) -> str | None:
    try:
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
    except (OverflowError, OSError, ValueError):
        return None


def _add(parent: etree._Element, name: str, value: str = "") -> etree._Element:
    element = etree.SubElement(parent, "field", name=printable(name))
    _fill(element, value)
    return element


def _fill(element: etree._Element, value: str) -> None:
    try:
        element.text = value
    except ValueError:  # XML 1.0 cannot hold control characters, nor bytes that are not UTF-8
        element.text = printable(value)


class Describer:
    """Writes metadata. It keeps one tree for each sequence of field names, as refilling is faster than building."""

    def __init__(self, machine: str, predefined: dict[str, str]) -> None:
        self._machine, self._predefined = machine, predefined
        self._tree = lru_cache(maxsize=64)(self._build)

    def _build(self, names: tuple[str, ...], service: str) -> tuple[etree._Element, list[etree._Element]]:
        root = etree.Element("metadata", version="1")
        slots = [_add(root, name) for name in names]
        _add(root, "machine", self._machine)
        _add(root, "service", service)
        if self._predefined:
            predefined = etree.SubElement(root, "set", name="predefined")
            for name, value in self._predefined.items():
                _add(predefined, name, value)
        etree.indent(root)
        return root, slots

    def describe(self, document: Document, service: str, compression: str | None, delivered: str | None) -> bytes:
        fields = [
            *document.fields(),
            ("size", str(document.size)),
            ("content-type", content_type(document)),
            ("sha256", document.digest().hex()),
        ]
        if document.modified is not None and (modified := _timestamp(int(document.modified))):
            fields.append(("modified", modified))
        if compression:
            fields.append(("compression", compression))
        if delivered:
            fields.append(("delivered", delivered))
        names, values = zip(*fields, strict=True)
        root, slots = self._tree(names, service)
        for slot, value in zip(slots, values, strict=True):
            _fill(slot, value)
        return b'<?xml version="1.0" encoding="UTF-8"?>\n%s\n' % etree.tostring(root, encoding="UTF-8")


def moment(seconds: float) -> str:
    """Return the value of the field `delivered`."""
    return f"{(_timestamp(int(seconds)) or '')[:-1]}.{int(seconds % 1 * 1000):03}Z"


class Metadata(NamedTuple):
    """A metadata document that was read from a target."""

    xml: bytes
    fields: dict[str | None, str | None]
    sha256: bytes
    size: int

    @property
    def is_packed(self) -> bool:
        return self.fields.get("compression") == "gzip"

    def time(self, name: str) -> float | None:
        try:
            return datetime.fromisoformat(self.fields.get(name) or "").timestamp()
        except ValueError:
            return None


def read_metadata(storage: Storage, place: bytes) -> Steps[Metadata | None]:
    """Return `None` if there is none, or something else is in its place."""
    if not (yield from storage.get(place, buffer := Buffer(MAX_BYTES))):
        return None
    xml = unzipped(buffer.data) if buffer.data.startswith(b"PK") else buffer.data
    try:
        fields = {each.get("name"): each.text for each in etree.fromstring(xml, _PARSER).iterchildren("field")}
        return Metadata(xml, fields, bytes.fromhex(fields["sha256"] or ""), int(fields["size"] or ""))
    except (etree.XMLSyntaxError, KeyError, ValueError):
        return None
