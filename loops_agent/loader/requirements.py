"""Reads how a job names a package. What reaches the installer is written anew from the parts, never passed on."""

import re
from typing import NamedTuple

AGENT = "loops-agent"
MAX_LENGTH = 4000
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,198}[A-Za-z0-9])?")
_HASH = re.compile(r"[= ] *sha256:([0-9a-fA-F]{64}) *")
_ARCHIVES = (".whl", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".zst", ".lz", ".tlz", ".lzma")


class Wanted(NamedTuple):
    name: str  # normalised
    extras: tuple[str, ...] = ()
    versions: str = ""
    hashes: tuple[str, ...] = ()

    def line(self) -> str:
        """As a line of a requirements file."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return self.name + extras + self.versions + "".join(f" --hash=sha256:{digest}" for digest in self.hashes)


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def parse_requirement(text: str) -> Wanted:
    """Raises `ValueError`, which does not repeat *text*: that might be an address with a password."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"A package is named in at most {MAX_LENGTH:,} characters.")
    named, *options = " ".join(text.split()).split(" --hash")
    if named.lower().endswith(_ARCHIVES):
        raise ValueError("Give the name of the package, not of its file, and list the folder among the sources.")
    hashes = [match[1].lower() for option in options if (match := _HASH.fullmatch(option))]
    if len(hashes) != len(options):
        raise ValueError("A hash is written --hash=sha256: and 64 hexadecimal digits.")
    # A bare name spares every command the time that `packaging` takes to load.
    requirement = Wanted(normal(named)) if _NAME.fullmatch(named) else _with_versions(named)
    if hashes and not re.fullmatch(r"==[^,*]+", requirement.versions):
        raise ValueError(
            f"A hash belongs to one release, so give that too, as in {requirement.name}==1.0 --hash=sha256:…."
        )
    return requirement._replace(hashes=tuple(hashes))


def _with_versions(text: str) -> Wanted:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        parsed = Requirement(text) if text.isascii() and not re.search("[@;]|===", text) else None
    except InvalidRequirement:
        parsed = None
    if not parsed or not all(map(_NAME.fullmatch, [parsed.name, *parsed.extras])):
        raise ValueError(
            "Give one package name, with a version range if you like, as in loops-agent-feeds>=1,<2. "
            "Options, addresses and paths are not allowed."
        )
    return Wanted(normal(parsed.name), tuple(sorted({normal(extra) for extra in parsed.extras})), str(parsed.specifier))
