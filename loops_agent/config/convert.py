"""Turns a table into its settings model, or into one message for each wrong key."""

import datetime
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from loops_agent import registry
from loops_agent.config.settings import Field, Settings, fields, is_model
from loops_agent.errors import ConfigError

S = TypeVar("S", bound=Settings)
_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Problems(dict[str, str]):
    @contextmanager
    def under(self, key: str) -> Iterator[None]:
        """Collect what the block raises, as problems of *key* or of keys below it."""
        try:
            yield
        except ConfigError as error:
            self.update({".".join(filter(None, (key, inner))): why for inner, why in error.problems.items()})
        except msgspec.ValidationError as error:
            self[key] = re.sub(r"`([\w |]+)`", _in_words, str(error).partition(" - at `")[0]) + "."
        except ValueError as error:
            self[key] = str(error)

    def raise_any(self) -> None:
        if self:
            raise ConfigError(dict(self))


def _in_words(match: re.Match[str]) -> str:
    return " or ".join(_WORDS.get(name, name) for name in match[1].split(" | ") if name != "null")


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib

    options = list(known)
    if nearest := difflib.get_close_matches(word.lower(), options, n=1):
        return f"Did you mean “{nearest[0]}”?"
    return f"Known are: {', '.join(options)}." if options else "There are none."


def choice(value: Any, options: Iterable[Any], noun: str = "choice") -> Any:
    """The option that *value* spells, in any letter case."""
    spelled = {str(option).lower(): option for option in options}
    if (word := str(value).strip().lower()) not in spelled:
        raise ValueError(f"There is no {noun} “{value}”. {suggestion(word, spelled)}")
    return spelled[word]


def as_table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("Expected a table of keys and values.")
    return value


def registered(group: registry.Group, table: Any, key: str = "type", default: str = "") -> tuple[Any, dict[str, Any]]:
    """The model that *table* names under *key*, and the rest of the table."""
    rest = dict(as_table(table))
    name = rest.pop(key, default)
    if not name:
        raise ConfigError({key: f"This key is needed. Known are: {', '.join(registry.names(group))}."})
    try:
        name = choice(name, registry.names(group), key)
    except ValueError as error:
        raise ConfigError({key: str(error)}) from None
    return registry.load(group, name), rest


def convert(model: type[S], table: Any, owner: str = "") -> S:
    """Raises `ConfigError`, with keys relative to *table*. *owner* is its place in the file, such as `jobs/mail`."""
    known, problems, values = fields(model), Problems(), {}
    for key, value in as_table(table).items():
        if key in known:
            with problems.under(key):
                values[key] = _value(known[key], value, f"{owner}/{key}")
        elif f"{key}_env" in known:
            problems[key] = f"Secrets are not kept in this file. Use {key}_env, or type it in the browser."
        else:
            problems[key] = f"There is no such key. {suggestion(key, known)}"
    problems.update({key: "This key is needed." for key in known if known[key].required and key not in table})
    problems.raise_any()
    settings = model(**values, _owner=owner)
    settings.check()
    return settings


def _nested(model: type[Settings], table: Any, owner: str) -> Any:
    return convert(*registered(model.group, table), owner) if model.group else convert(model, table, owner)


def _value(field: Field, value: Any, owner: str) -> Any:
    kind, origin, inner = field.type, get_origin(field.type), (get_args(field.type) or (None,))[-1]
    if value is None and field.default is None and not field.required:
        return None
    if is_model(kind):
        return _nested(kind, value, owner)
    if origin is list:
        value = list(value) if isinstance(value, list | tuple) else [value]
    if origin in (list, dict) and is_model(inner):
        problems, converted = Problems(), {}
        for key, table in enumerate(value) if origin is list else as_table(value).items():
            with problems.under(str(key)):
                converted[key] = _nested(inner, table, owner if origin is list else f"{owner}/{key}")
        problems.raise_any()
        return list(converted.values()) if origin is list else converted
    if origin is list:
        value = [_scalar(field, inner, element) for element in value]
    elif origin is dict:
        value = {key: _scalar(field, inner, element) for key, element in as_table(value).items()}
    else:
        value = _scalar(field, kind, value)
    value = msgspec.convert(value, field.annotation, strict=False)
    for element in value if origin is list else [value]:
        if field.check and element != "":
            field.check(element)
    return value


def _scalar(field: Field, kind: Any, value: Any) -> Any:
    """Allow for the quotes that people add or leave out."""
    if field.choices:
        return choice(value, field.choices)
    if kind is bool and isinstance(value, str):
        return _SWITCH.get(value.strip().lower(), value)
    if kind is str and isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value) if kind is str and type(value) is int else value
