"""Reads .pst and .ost files, with libpff."""

import ctypes
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from loops_agent.crawler.mail.box import MAX_MAIL, Box, InUse, Read, too_large
from loops_agent.crawler.mail.filter import is_unwanted
from loops_agent.crawler.mail.local.file import file_stamp, open_unlocked
from loops_agent.crawler.mail.outlook.compose import DATA, NAME, compose
from loops_agent.crawler.mail.outlook.item import BINARY, MAX_DEPTH, Item
from loops_agent.errors import ItemError
from loops_agent.run.context import Context

MAX_FOLDERS = 100_000
_TOP, _TRASH, _CLASS, _MODIFIED, _METHOD = 0x35E0, 0x35E3, 0x3613, 0x3008, 0x3705
_ATTACHED_MAIL, _SEARCH_FOLDER = 5, 3
_MAIL_FOLDERS = ("IPF.Note", "IPF.Imap")
_FAULTS = (OSError, MemoryError, ValueError, SystemError)  # all of these come out of libpff


def _properties(record: Any, only: Collection[int] = ()) -> Item:
    entries = (entry for entry in record.entries if not only or entry.entry_type in only)
    return Item({entry.entry_type: (entry.value_type, entry.data or b"") for entry in entries})


def _first(thing: Any, only: Collection[int] = ()) -> Item:
    return _properties(thing.get_record_set(0), only) if thing and thing.number_of_record_sets else Item()


def _damaged(what: str, error: Exception) -> ItemError:
    return ItemError(f"{what} cannot be read; Outlook's repair tool may help ({str(error).partition('. ')[0][:200]}).")


class PstFile:
    def __init__(self, path: str, run: Context) -> None:
        try:
            import pypff  # type: ignore[import-not-found]
        except ImportError:
            raise ItemError("Reading it needs the extra “outlook”: install loops-agent[outlook]") from None
        self.path, self.run, self._file = path, run, open_unlocked(path, run)
        self.stamp = file_stamp(os.fstat(self._file.fileno()))
        self._store = pypff.file()
        try:
            if self._file.read(4) != b"!BDN":
                raise ItemError("It is not an Outlook data file")
            self._store.open_file_object(self._file)
        except (ItemError, *_FAULTS) as error:
            self._file.close()
            raise (error if isinstance(error, ItemError) else _damaged("The file", error)) from None

    def boxes(self, root: str, account: str, above: list[str]) -> list[Box]:
        try:
            return list(self._boxes(root, account, above))
        except _FAULTS as error:
            raise _damaged("Its list of folders", error) from None

    def _boxes(self, root: str, account: str, above: list[str]) -> Iterator[Box]:
        store = _first(self._store.message_store)
        top, trash = (int.from_bytes(store.data(number)[20:24], "little") for number in (_TOP, _TRASH))
        waiting: list[tuple[Any, list[str], bool]] = [(self._store.root_folder, [], False)]
        for _ in range(MAX_FOLDERS):
            if not waiting:
                return
            folder, path, in_trash = waiting.pop()
            own, number = _first(folder, (NAME, _CLASS)), folder.identifier
            name, kind = own.text("cp1252", NAME), own.text("cp1252", _CLASS)
            path = [] if number == top or name == "IPM_SUBTREE" or not name else [*path, name]
            if number & 0x1F == _SEARCH_FOLDER:
                continue
            in_trash = in_trash or number == trash
            if (not kind or kind.startswith(_MAIL_FOLDERS)) and folder.number_of_sub_messages:
                unwanted = in_trash or is_unwanted("/".join(path))
                yield PstFolder(self, folder, root, account, "/".join(above + path), unwanted)
            waiting += [(each, path, in_trash) for each in reversed(list(folder.sub_folders))]
        raise ItemError(f"It has more than {MAX_FOLDERS:,} folders")

    def check_unchanged(self) -> None:
        if file_stamp(os.fstat(self._file.fileno())) != self.stamp:
            raise InUse

    def close(self) -> None:
        with suppress(*_FAULTS):
            self._store.close()
        self._file.close()


class PstFolder(Box):
    """A key is an item's number and the time of its last change."""

    service = "outlook"

    def __init__(self, file: PstFile, folder: Any, root: str, account: str, path: str, unwanted: bool) -> None:
        super().__init__(root, f"{file.path} {folder.identifier}", account, path, unwanted)
        self._file, self._folder = file, folder
        self._positions: dict[str, int] | None = None

    def stamp(self) -> str | None:
        return self._file.stamp

    def keys(self, known: Collection[str]) -> Sequence[str]:
        return list(self._listed())

    def _listed(self) -> dict[str, int]:
        if self._positions is None:
            positions = {}
            for position in range(self._folder.number_of_sub_messages):
                self._file.run.check_cancelled()
                try:
                    message = self._folder.get_sub_message(position)
                    key = f"{message.identifier}.{_first(message, (_MODIFIED,)).data(_MODIFIED).hex()}"
                except _FAULTS:  # reading it will report that
                    key = f"item {position + 1}"
                positions[key] = position
            self._positions = positions
        return self._positions

    def read(self, keys: Sequence[str]) -> Read:
        for key in (key for key in keys if key in self._listed()):
            mail: bytes | ItemError
            try:
                mail = compose(_item(self._folder.get_sub_message(self._listed()[key]), 0))
            except ItemError as error:
                mail = error
            except _FAULTS as error:
                mail = _damaged("The item", error)
            self._file.check_unchanged()
            yield key, mail


def _item(message: Any, depth: int) -> Item:
    if depth > MAX_DEPTH:
        raise ItemError(f"It has mails nested more than {MAX_DEPTH} deep.")
    item, size = _first(message), 0
    if recipients := message.recipients:
        item.recipients = [_properties(record) for record in recipients.record_sets]
    for attachment in message.attachments:
        item.attachments.append(each := _first(attachment))
        if each.integer(_METHOD) == _ATTACHED_MAIL:
            each.message = _item(_attached_mail(attachment), depth + 1)
        elif DATA in each.properties and each.properties[DATA][0] != BINARY:  # an OLE object
            each.properties[DATA] = BINARY, attachment.read_buffer(min(attachment.size, MAX_MAIL + 1))
        if (size := size + len(each.data(DATA))) > MAX_MAIL:
            raise too_large()
    return item


def _attached_mail(attachment: Any) -> Any:
    """libpff has this, but its Python binding does not. The binding's objects start with libpff's own handle."""
    import pypff

    try:
        library = ctypes.PyDLL(pypff.__file__)
        get, wrap = library.libpff_attachment_get_item, library.pypff_item_new
    except (OSError, AttributeError):
        raise ItemError("It has a mail attached, which this build of libpff-python cannot read.") from None
    handle, found = ctypes.c_void_p.from_address(id(attachment) + object.__basicsize__), ctypes.c_void_p()
    if get(handle, ctypes.byref(found), None) != 1:
        raise OSError("its attached mail is missing")
    wrap.restype = ctypes.py_object
    return wrap(ctypes.py_object(pypff.message), found, ctypes.py_object(attachment))
