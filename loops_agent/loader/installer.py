"""Has uv resolve, fetch and unpack wheels into a folder."""

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from loops_agent.errors import AgentError
from loops_agent.loader import sources
from loops_agent.loader.child import run_child
from loops_agent.loader.packages import Packages, packages_in
from loops_agent.loader.requirements import Wanted
from loops_agent.run.run import Run

MAX_SECONDS = 3600
_STAND_IN = "STAND-IN"
# Met already for a package that cannot change; uv would still ask every index about each.
_ALWAYS_NEEDED = re.compile(r"^Requires-Dist: (?!.*\bextra\b).*\n", re.MULTILINE)


@contextmanager
def _standing_in(folder: Path, packages: Packages, fixed: Packages) -> Iterator[None]:
    """Have uv take *packages* for installed in *folder*. So no source needs to offer what the agent already has."""
    folder.mkdir(exist_ok=True)
    for name in packages.keys() - packages_in(folder).keys():
        info = folder / f"{name.replace('-', '_')}-{packages[name].version}.dist-info"
        info.mkdir()
        metadata = packages[name].metadata
        (info / "METADATA").write_text(_ALWAYS_NEEDED.sub("", metadata) if name in fixed else metadata, "utf-8")
        (info / "RECORD").write_text("".join(f"{info.name}/{file},,\n" for file in ("METADATA", "RECORD", _STAND_IN)))
        (info / _STAND_IN).touch()
    yield
    for mark in list(folder.glob(f"*.dist-info/{_STAND_IN}")):
        shutil.rmtree(mark.parent)


class Installer:
    """*work* is an empty folder for uv's files."""

    def __init__(self, run: Run, work: Path) -> None:
        self._run, self._work = run, work

    @cached_property
    def _sources(self) -> list[str]:
        return sources.options(self._run)

    def install(
        self, folder: Path, requirements: Collection[Wanted], upgrade: Iterable[str], present: Packages, fixed: Packages
    ) -> None:
        """Meet *requirements*, changing little but for *upgrade*. The *fixed* packages keep their versions."""
        # What is installed has no hash any more, so it is fetched again.
        options = [f"--reinstall-package={requirement.name}" for requirement in requirements if requirement.hashes]
        self._resolve(folder, requirements, upgrade, present, fixed, "--compile-bytecode", *options)

    def newest(self, requirements: Collection[Wanted], present: Packages, fixed: Packages) -> dict[str, str]:
        """The versions that updating *requirements* would bring, without fetching them."""
        folder = self._work / "plan"
        lines = self._resolve(
            folder, requirements, [requirement.name for requirement in requirements], present, fixed, "--dry-run"
        )
        return {match[1]: match[2] for line in lines if (match := re.fullmatch(r" \+ (\S+)==(\S+)", line))}

    def uninstall(self, folder: Path, names: Collection[str]) -> None:
        if names:
            self._uv("uninstall", folder, "--quiet", "--requirements", self._file("surplus.txt", names))

    def _resolve(
        self,
        folder: Path,
        requirements: Collection[Wanted],
        upgrade: Iterable[str],
        present: Packages,
        fixed: Packages,
        *options: str,
    ) -> list[str]:
        wanted = self._file("wanted.txt", [requirement.line() for requirement in requirements])
        pins = self._file("fixed.txt", [f"{name}=={package.version}" for name, package in fixed.items()])
        options += ("--no-build", "--link-mode=copy", "--requirements", wanted, *self._sources)
        options += ("--constraints", pins) if fixed else ()
        with _standing_in(folder, present, fixed):
            return self._uv("install", folder, *options, *(f"--upgrade-package={name}" for name in upgrade))

    def _file(self, name: str, lines: Iterable[str]) -> str:
        (self._work / name).write_text("\n".join(lines), "utf-8")
        return name

    def _uv(self, verb: str, folder: Path, *options: str) -> list[str]:
        run = self._run
        command = [find_uv_bin(), "pip", verb, "--no-config", "--no-python-downloads", "--color=never", "--no-progress"]
        command += ["--cache-dir=cache", f"--python={sys.executable}", f"--target={folder}", *options]
        status, lines = run_child(
            command,
            MAX_SECONDS,
            run.check_cancelled,
            lambda line: run.log("info", line),
            sources.environment(run),
            self._work,
        )
        if status:
            first = next((number for number, line in enumerate(lines) if line.lstrip().startswith(("error", "×"))), 0)
            why = " ".join(" ".join(lines[first:]).split()).removeprefix("error: ")
            raise AgentError(why[:1500] or f"uv ended with status {status}.")
        return lines
