"""Reads and saves `agent.toml`."""

import codecs
import hashlib
import re
import threading
import tomllib
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

from loops_agent.config.model import Config
from loops_agent.config.parse import parse
from loops_agent.config.secrets import Secrets
from loops_agent.durable import replacing
from loops_agent.errors import AgentError, ConfigError
from loops_agent.home import Home

MAX_BYTES = 4 * 2**20
# tomllib's time grows with the square of the parts of a key.
_LONG_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")
Table = MutableMapping[str, Any]


class EditConflict(AgentError):
    """The file changed after the editor had read it."""


def read_text(home: Home) -> str:
    try:
        with home.config.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ConfigError({"": f"{home.config} cannot be read: {error.strerror}."}) from error
    return decode(content)


def decode(content: bytes, name: str = "agent.toml") -> str:
    if len(content) > MAX_BYTES:
        raise ConfigError({"": f"{name} is larger than 4 MiB."})
    try:
        return codecs.decode(content, "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError({"": f"{name} is not UTF-8 (line {line}). Save it with the encoding UTF-8."}) from error


def read_tables(text: str, name: str = "agent.toml") -> dict[str, Any]:
    too_deep = ConfigError({"": f"{name} is nested too deeply."})
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        hint = ""
        if "\\" in str(error) or "hex value" in str(error):
            hint = " Put a Windows path in single quotes: 'C:\\Users'."
        elif "Invalid value" in str(error):
            hint = ' Text needs straight quotes ("…"); true and false are written in lower case.'
        raise ConfigError({"": f"{name} is not valid TOML: {error}.{hint}"}) from error


def load(home: Home) -> Config:
    return _in_force(read_tables(read_text(home)), home)


def _in_force(tables: dict[str, Any], home: Home) -> Config:
    config = parse(tables, home)
    with suppress(AgentError, OSError):  # whoever needs a secret reports that
        Secrets(home).assign(config)
    return config


def revision(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def save(home: Home, edit: Callable[[Table], None], expected: str | None = None) -> None:
    """Let *edit* change the document, and save it, comments included, if the result is valid.

    With *expected*, raises `EditConflict` unless the file still has that `revision`.
    """
    import tomlkit

    with _saving(home):
        text = read_text(home)
        if expected is not None and expected != revision(text):
            raise EditConflict("The configuration was changed elsewhere meanwhile. Check it and save again.")
        read_tables(text)
        document = tomlkit.parse(text)
        edit(document)
        edited = tomlkit.dumps(document)
        parse(read_tables(decode(edited.encode())), home)
        with replacing(home.config) as file:
            file.write(edited.encode())
            if read_text(home) != text:  # an editor takes no lock
                raise EditConflict("agent.toml was changed by hand at this very moment. Save again.")


def replace(home: Home, text: str) -> None:
    """Make *text* the whole configuration, if it is valid. The former one is kept for `undo_replace`."""
    parse(read_tables(text), home)
    with _saving(home):
        Secrets(home).back_up()
        _swap(home, text.encode())


def can_undo(home: Home) -> bool:
    return home.config.with_suffix(".toml.old").exists()


def undo_replace(home: Home) -> None:
    """Swap the configuration and its secrets for those from before the last `replace`."""
    if not can_undo(home):
        raise AgentError("The configuration has not been replaced, so there is nothing to undo.")
    with _saving(home):
        former = home.config.with_suffix(".toml.old").read_bytes()
        parse(read_tables(decode(former)), home)
        if home.secrets.with_suffix(".json.old").exists():
            Secrets(home).restore()
        _swap(home, former)


def _swap(home: Home, content: bytes) -> None:
    with replacing(home.config.with_suffix(".toml.old")) as file:
        file.write(home.config.read_bytes() if home.config.exists() else b"")
    with replacing(home.config) as file:
        file.write(content)


@contextmanager
def _saving(home: Home) -> Iterator[None]:
    lock = home.lock("config")
    if not lock.acquire(timeout=10):
        raise EditConflict("Another program is saving the configuration. Try again.")
    try:
        yield
    except OSError as error:
        raise AgentError(f"agent.toml could not be saved and is unchanged: {error.strerror}.") from error
    finally:
        lock.release()


def rename(table: Table, old: str, new: str) -> None:
    """Give a table in *table* another key, with its comments."""
    moved = table[old]
    del table[old]
    table[new] = moved


def put(table: Table, key: str, value: Any) -> None:
    """Make `table[key]` equal *value*, touching only what differs, so that comments stay."""
    present = table.get(key)
    if isinstance(value, dict) and isinstance(present, MutableMapping):
        for stale in present.keys() - value.keys():
            del present[stale]
        for inner, element in value.items():
            put(present, inner, element)
    elif present != value:
        table[key] = value


class LiveConfig:
    """The last good configuration of a running agent."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._text = read_text(home)
        self.tables = read_tables(self._text)
        self.current = _in_force(self.tables, home)
        self.revision = revision(self._text)
        self.error: ConfigError | None = None  # why the file on disk is not in force
        self._refreshing = threading.Lock()

    def refresh(self) -> bool:
        """Read the file again, and say whether `current` or `error` changed. Blocks."""
        with self._refreshing:
            before = (self.revision, str(self.error))
            try:
                text = read_text(self.home)
                if text != self._text or self.error:
                    tables = read_tables(text)
                    self.current = _in_force(tables, self.home)
                    self._text, self.tables, self.revision, self.error = text, tables, revision(text), None
            except ConfigError as error:
                self.error = error
            return before != (self.revision, str(self.error))
