"""Where a document and its metadata go on a site."""

import hashlib

from loops_agent.errors import ItemError
from loops_agent.items import with_service
from loops_agent.transporter.loops.settings import AGENT_FOLDER, LoopsTarget

MAX_NAME = 255  # bytes, on nearly every file system


def fit(name: bytes) -> bytes:
    """A name that is too long is cut, and gets a hash that keeps it distinct."""
    if len(name) <= MAX_NAME:
        return name
    extension = name[name.rfind(b".", -10) :] if b"." in name[-10:] else b""
    stem = name[:200].decode(errors="ignore").encode()
    return b"%s~%s%s" % (stem, hashlib.sha256(name).hexdigest()[:32].encode(), extension)


def _below(prefix: bytes, path: str) -> bytes:
    try:
        raw = path.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise ItemError("The name is not valid Unicode.") from None
    fenced = b"/%s/" % raw
    if b"//" in fenced or b"/../" in fenced or b"/./" in fenced or b"\0" in raw:
        raise ItemError("The path has a part that is empty or only dots.")
    return prefix + (raw if len(raw) <= MAX_NAME else b"/".join(map(fit, raw.split(b"/"))))


def agent_file(path: str) -> bytes:
    return _below(f"{AGENT_FOLDER}/".encode(), path)


class Layout:
    """Paths are bytes, relative to the site and not yet escaped."""

    def __init__(self, settings: LoopsTarget, machine: str, service: str) -> None:
        if settings.layout == "zope":
            middle = f"{machine}/{settings.zope_user()}/"
            data, metadata, self._suffix = f".data/{middle}", f".meta/{middle}", ""
        else:
            data, metadata, self._suffix = (
                f"resource_data/{machine}/",
                f"resource_meta/{machine}/",
                f".{settings.metadata}",
            )
        self.data_root, self.metadata_root = data.encode(), metadata.encode()
        self._service = service

    def service(self, path: str) -> str:
        return path.split("/")[1] if path.startswith("/") else self._service

    def with_service(self, path: str) -> str:
        return with_service(path, self._service)

    def folders(self, folder: str) -> tuple[bytes, bytes]:
        """Return where the documents and the metadata of that folder are."""
        path = f"{folder}/_" if folder else "_"
        return self.data(path).rpartition(b"/")[0], self.metadata(path).rpartition(b"/")[0]

    def data(self, path: str) -> bytes:
        return _below(self.data_root, with_service(path, self._service))

    def metadata(self, path: str, form: str = "") -> bytes:
        return _below(self.metadata_root, with_service(path, self._service) + (f".{form}" if form else self._suffix))
