"""Recognises the mail stores in and below the paths that a job names."""

import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from loops_agent.crawler.mail.box import Box, Store, unread
from loops_agent.crawler.mail.filter import is_unwanted
from loops_agent.crawler.mail.local.file import is_busy, open_file
from loops_agent.crawler.mail.local.folders import EmlxFiles, Files, Maildir, MsgFiles
from loops_agent.crawler.mail.local.mbox import REACH, Mbox, first_separator
from loops_agent.crawler.mail.names import segment
from loops_agent.crawler.mail.settings import MailboxSource
from loops_agent.crawler.mounts import Mounts, missing_disk
from loops_agent.errors import ItemError, cause
from loops_agent.items import Skipped
from loops_agent.run.context import Context

if TYPE_CHECKING:
    from loops_agent.crawler.mail.outlook.pst import PstFile

_SINGLE = {kind.suffix: kind for kind in (Files, EmlxFiles, MsgFiles)}
_OUTLOOK = (".pst", ".ost")
_NEVER_MBOX = (".msf", ".dat", ".lock", ".sqlite", ".json", ".html", ".plist", ".patch", ".diff", ".tmp", "~")
_COMPACTING = "nstmp"  # Thunderbird's copy of a folder


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _bare(name: str) -> str:
    return os.path.splitext(name)[0] if _suffix(name) in (".mbox", ".mbx", ".sbd", ".imapmbox", *_OUTLOOK) else name


def _from_imap(name: str) -> str:
    """Stores that mirror a server keep its modified UTF-7."""
    if "&" not in name or "-" not in name.rpartition("&")[2] or not name.isascii():
        return name
    from loops_agent.crawler.mail.imap.session import decode_name

    return decode_name(name.encode())


class LocalStore(Store):
    def __init__(self, settings: MailboxSource, run: Context) -> None:
        super().__init__()
        self._run, self._roots = run, list(dict.fromkeys(map(run.home.resolve, settings.paths)))
        self._open: list[PstFile] = []
        self._root = ""

    def boxes(self) -> list[Box]:
        run, boxes = self._run, []
        self._own, self._mounts = run.outputs(), Mounts(run)
        self.problems, self.complete = [], set()
        for self._root in self._roots:  # noqa: B020
            problems, name = len(self.problems), os.path.basename(self._root)
            try:
                found = list(self._named(self._root, _bare(name).lstrip(".") or "mail"))
            except (ItemError, OSError) as error:
                reason = f"The source {self._root} is unavailable. {cause(error).rstrip('.')}."
                self.problems.append(Skipped(segment(_bare(name)) or "_", reason, "unavailable"))
                continue
            for disk in self._mounts.missing(self._root):
                self.problems.append(Skipped(segment(_bare(name)) or "_", missing_disk(disk), "unavailable"))
            if len(self.problems) == problems:
                self.complete.add(self._root)
                if not found:
                    run.log("warn", f"No mail was found in {self._root}.")
            boxes += sorted(found, key=lambda box: (box.folder.endswith("All Mail"), box.folder.upper() != "INBOX"))
        self._mounts.end()
        return boxes

    def _box(self, kind: Callable[..., Box], path: str, account: str, folder: list[str]) -> Box:
        name = "/".join(folder)
        return kind(self._run, self._root, path, account, name, path != self._root and is_unwanted(name))

    def _named(self, root: str, account: str) -> Iterator[Box]:
        if os.path.isdir(root):
            if os.path.realpath(root) in self._own:
                raise ItemError("The agent itself writes to it")
            yield from self._tree(root, account)
        elif _suffix(root) in _OUTLOOK:
            yield from self._outlook(root, account, [])
        elif kind := _SINGLE.get(_suffix(root)):
            os.stat(root)
            yield self._box(kind, root, os.path.basename(os.path.dirname(root)) or "mail", [])
        elif self._is_mbox(root):
            yield self._box(Mbox, root, account, [account])
            if os.path.isdir(f"{root}.sbd"):
                yield from self._tree(f"{root}.sbd", account, [account])
        else:
            raise ItemError("It is none of these: mbox, .pst, .ost, .eml, .emlx, .msg, or a folder")

    def _tree(self, top: str, account: str, start: list[str] | None = None) -> Iterator[Box]:
        waiting = [(top, account, start or [])]
        while waiting:
            self._run.check_cancelled()
            path, account, folder = waiting.pop()
            self._mounts.note(path)
            try:
                with os.scandir(path) as scan:
                    entries = sorted(scan, key=lambda entry: entry.name)
            except OSError as error:
                if path == self._root:
                    raise
                self._problem(path, account, error)
                continue
            folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
            files = [entry.name for entry in entries if entry.is_file(follow_symlinks=False) and entry.name[0] != "."]
            below: list[tuple[str, str, list[str]]]
            if "prefs.js" in files and {"Mail", "ImapMail"} & {*folders}:  # a Thunderbird profile
                below = [(os.path.join(path, name), "", []) for name in ("Mail", "ImapMail") if name in folders]
            else:
                if "cur" in folders and {"new", "tmp"} & {*folders}:
                    yield self._box(Maildir, path, account, folder or ["INBOX"])
                    folders = [name for name in folders if name not in ("cur", "new", "tmp")]
                if account:
                    yield from self._files(path, files, account, folder)
                below = list(self._below(path, folders, account, folder))
            waiting += [each for each in reversed(below) if os.path.realpath(each[0]) not in self._own]

    @staticmethod
    def _below(path: str, names: list[str], account: str, folder: list[str]) -> Iterator[tuple[str, str, list[str]]]:
        in_apple_box = any(_suffix(part) in (".mbox", ".imapmbox") for part in path.split(os.sep))
        for name in names:
            child = os.path.join(path, name)
            if name[0] == ".":
                if os.path.isdir(os.path.join(child, "cur")):  # Maildir++
                    yield child, account, [*folder, *map(_from_imap, name[1:].split("."))]
            elif not account:  # Thunderbird has a folder for each
                yield child, name, []
            elif name.endswith(".mozmsgs") or name == "MailData" or (in_apple_box and name == "Attachments"):
                continue  # copies for the system's search, and files that belong to mails
            elif _suffix(name) in (".mbox", ".imapmbox"):
                yield child, account, [*folder, _bare(name)]
            elif in_apple_box:
                yield child, account, folder
            elif len(name) == 36 and name.count("-") == 4 and _has_apple_boxes(child):
                yield child, name, []
            else:
                yield child, account, [*folder, _from_imap(_bare(name))]

    def _files(self, path: str, names: list[str], account: str, folder: list[str]) -> Iterator[Box]:
        for suffix in sorted({_suffix(name) for name in names} & _SINGLE.keys()):
            yield self._box(_SINGLE[suffix], path, account, folder)
        for name in names:
            file = os.path.join(path, name)
            try:
                if _suffix(name) in _OUTLOOK:
                    yield from self._outlook(file, account, [*folder, _bare(name)])
                elif _suffix(name) in _SINGLE or name.lower().endswith(_NEVER_MBOX) or name.startswith(_COMPACTING):
                    continue
                elif self._is_mbox(file, if_empty=False):
                    inner = [] if name == "mbox" and _suffix(path) == ".mbox" else [_from_imap(_bare(name))]
                    yield self._box(Mbox, file, account, [*folder, *inner])
                elif (_suffix(name) == ".mbox" or os.path.exists(f"{file}.msf")) and os.path.getsize(file):
                    raise ItemError("It does not start like an mbox file")
            except FileNotFoundError:
                continue
            except (ItemError, OSError) as error:
                self._problem(file, account, error)

    @staticmethod
    def _is_mbox(path: str, if_empty: bool = True) -> bool:
        try:
            with open_file(path) as file:
                start = file.read(REACH)
        except OSError as error:
            if is_busy(error):  # reading it will report that
                return True
            raise
        return first_separator(start) is not None if start else if_empty

    def _outlook(self, path: str, account: str, folder: list[str]) -> Iterator[Box]:
        from loops_agent.crawler.mail.outlook.pst import PstFile

        self._open.append(file := PstFile(path, self._run))
        yield from file.boxes(self._root, account, folder)

    def _problem(self, path: str, account: str, error: Exception) -> None:
        key = f"{segment(account) or '_'}/{segment(os.path.basename(path)) or '_'}"
        self.problems.append(unread(key, path, error))

    def close(self) -> None:
        while self._open:
            self._open.pop().close()


def _has_apple_boxes(path: str) -> bool:
    try:
        return any(name.endswith(".mbox") for name in os.listdir(path))
    except OSError:
        return False
