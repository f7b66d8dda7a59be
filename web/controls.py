"""One value of a settings model in a form: how it is shown, and what typing in it means."""

import re
import shlex
import tomllib
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from loops_agent.config.settings import Field
from loops_agent.text import without_password

Kind = Literal["text", "lines", "pairs", "switch", "select", "ticks", "secret", "toml"]
MAX_ECHO = 10_000  # characters of a line that is shown again
_PLAIN = (str, int, float)


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _is_plain(kind: Any) -> bool:
    return _bare(kind) in _PLAIN or get_origin(kind) is Literal


def kind_of(field: Field, has_options: bool) -> Kind:
    """What fits no other control is written as a TOML value."""
    origin, inner = get_origin(field.type), get_args(field.type)
    if has_options:
        return "ticks" if origin is list else "select"
    if field.type is bool:
        return "switch"
    if origin in (list, dict):
        return "toml" if not _is_plain(inner[-1]) else "lines" if origin is list else "pairs"
    return "text" if _is_plain(field.type) or str in inner else "toml"


def _word(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scalar(text: str, kind: Any) -> Any:
    """A number or a truth value if *kind* allows for one, so that the file reads as if written by hand."""
    for option in map(_bare, (kind, *get_args(kind))):
        if option in (int, float, bool):
            try:
                return msgspec.convert(text, option, strict=False)
            except msgspec.ValidationError:
                pass
        elif isinstance(option, int) and _word(option) == text:
            return option
    return text


@dataclass
class Control:
    name: str  # in the form, where rows are numbered
    key: str  # dotted, as in `ConfigError.problems`
    field: Field
    kind: Kind
    saved: Any  # `None` if the file does not have it
    options: dict[str, str]  # labels by value
    texts: list[str]  # what it holds: one text, or the ticked options
    forget: bool = False  # the stored secret

    @property
    def text(self) -> str:
        return "".join(self.texts[-1:])

    @property
    def takes_folder_url(self) -> bool:
        """Whether it is an address that may be that of a folder."""
        try:
            return self.field.name == "url" and self.field.check is not None and not self.field.check("file:///folder")
        except ValueError:
            return False

    @property
    def echo(self) -> str:
        """The text to show again. An address with a password is refused, and must not bring that back."""
        if self._essence(self.texts) == self._essence(self.shown()):
            return self.text
        return "\n".join(without_password(line[:MAX_ECHO]) for line in self.text.split("\n"))

    def shown(self) -> list[str]:
        """`texts` for what is saved."""
        value = self.field.default if self.saved is None else self.saved
        if value is None or self.kind == "secret":
            return []
        if self.kind == "switch":
            return ["on"] if _word(value).lower() in ("true", "yes", "on", "1") else []
        if self.kind == "toml":
            return [_as_toml(value)] if value or value is False else []
        if isinstance(value, dict):
            return ["\n".join(f"{key} = {_word(element)}" for key, element in value.items())]
        words = [_word(element) for element in (value if isinstance(value, list | tuple) else [value])]
        if self.kind in ("select", "ticks"):
            spelled = {option.lower(): option for option in self.options}
            return [word if word in self.options else spelled.get(word.strip().lower(), word) for word in words]
        if self.kind == "lines":
            return ["\n".join(words)]
        return [re.sub("[\r\n]", " ", shlex.join(words) if isinstance(value, list) else words[0])]

    def value(self) -> Any:
        """For the file; `None` leaves the key out. Raises `ValueError`."""
        if self._essence(self.texts) == self._essence(self.shown()):
            return self.saved  # untouched, also if the control could not have produced it
        value = self._typed()
        return None if value == self.field.default else value

    def _essence(self, texts: list[str]) -> Any:
        lines = [line.strip() for text in texts for line in text.replace("\r", "\n").split("\n") if line.strip()]
        return set(lines) if self.kind == "ticks" else lines

    def _typed(self) -> Any:
        text, inner = self.text.strip(), (get_args(self.field.type) or (str,))[-1]
        if self.kind == "switch":
            return bool(text)
        if self.kind == "ticks":
            return [_scalar(word, inner) for word in self.texts]
        if self.kind == "lines":
            return [_scalar(self._unquoted(line), inner) for line in self._essence(self.texts)]
        if self.kind == "pairs":
            return _pairs(self._essence(self.texts), inner)
        if not text:
            return None
        if self.kind != "toml":
            return _scalar(self._unquoted(text), self.field.type)
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            raise ValueError('Write a TOML value, such as ["a", "b"] or { name = "a" }.') from None

    def _unquoted(self, text: str) -> str:
        """File managers copy a path with quotes around it."""
        return text[1:-1] if self.field.widget in ("folder", "file") and text[0] == text[-1] == '"' else text


def _pairs(lines: list[str], kind: Any) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for name, sign, value in (map(str.strip, line.partition("=")) for line in lines):
        if not (name and sign):
            raise ValueError("Write each line as: name = value")
        if name in pairs:
            raise ValueError(f"“{name}” is there twice.")
        pairs[name] = _scalar(value, kind)
    return pairs


def _as_toml(value: Any) -> str:
    import tomlkit

    holder = tomlkit.array()  # what is in an array is written on one line
    holder.append(msgspec.to_builtins(value))
    return holder.as_string()[1:-1]
