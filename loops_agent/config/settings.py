"""Typed settings. Validation, forms, the API schema and the reference all read the same models."""

from collections.abc import Callable, Iterator
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

if TYPE_CHECKING:
    from loops_agent.home import Home

Suggest = Callable[[Any, Any], list[str]]
Widget = Literal["folder", "file", "target", "job", "schedule", "secret"]


def about(
    title: str,
    description: str = "",
    *,
    advanced: bool = False,
    widget: Widget | None = None,
    check: Callable[[Any], object] | None = None,
    example: str = "",
    suggest: "Suggest | None" = None,
    **limits: Any,
) -> msgspec.Meta:
    """Describe a field, as in `Annotated[int, about("Port", ge=1)]`.

    *advanced* fields are folded away in forms. *check* raises `ValueError` for a bad value; it is given each element
    of a list, and never an empty text. *limits* are those of `msgspec.Meta`.

    *suggest* gives values for a form to offer. It may block, and gets the table as typed so far if that is valid.

    The widget `secret` marks a field `NAME_env`: forms then also take the secret `NAME` itself, for the secret store.
    """
    extra = {"advanced": advanced, "widget": widget, "check": check, "example": example, "suggest": suggest}
    return msgspec.Meta(title=title, description=description or None, extra=extra, **limits)


PasswordVariable = Annotated[
    str, about("Password variable", "The environment variable that holds it.", advanced=True, widget="secret")
]
PasswordCommand = Annotated[
    str | list[str], about("Password command", "A command that prints it. No shell is used.", advanced=True)
]


class Settings(msgspec.Struct, kw_only=True, frozen=True):
    """A table of `agent.toml`. Subclasses repeat `kw_only=True, frozen=True`; their docstring is shown to users."""

    label: ClassVar[str] = ""
    group: ClassVar[Any] = None  # for an abstract model: the entry points among which a table's `type` chooses

    _owner: str = ""  # where it stands in the file, such as `jobs/mail/source`; its stored secrets go by that

    def check(self) -> None:
        """Raise `ConfigError`, with keys relative to this table, if the values do not fit together."""

    def check_meaning(self) -> None:
        """Like `check`, for values that are easily meant otherwise. They stop a form and a run, not the whole file."""

    def outputs(self, home: "Home") -> list[str]:
        """For a target or a top-level table: the files and folders that it writes. Crawlers leave them out."""
        return []

    def links(self, name: str) -> dict[str, str]:
        """Pages about this table, as paths by label. *name* is that of its job or target."""
        return {}

    def secret_scope(self) -> str:
        """Who gets this table's secrets. A stored secret is found only under the scope that it was typed for."""
        return ""


class Field(NamedTuple):
    name: str
    annotation: Any  # with its limits
    type: Any  # bare, and without `None`
    required: bool
    default: Any
    title: str
    description: str
    advanced: bool = False
    widget: Widget | None = None
    check: Callable[[Any], object] | None = None
    example: str = ""
    suggest: "Suggest | None" = None

    @property
    def choices(self) -> tuple[Any, ...]:
        """The allowed values of the field or of its elements; empty if any will do."""
        kind = get_args(self.type)[0] if get_origin(self.type) is list else self.type
        return get_args(kind) if get_origin(kind) is Literal else ()


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Settings)


@cache
def fields(model: type[Settings]) -> dict[str, Field]:
    """The fields of *model* by their key in the file, the required ones first."""
    found = []
    for info in msgspec.structs.fields(model):
        if info.name == "_owner":
            continue
        kind, meta = info.type, msgspec.Meta()
        if get_origin(kind) is Annotated:
            kind, meta = get_args(kind)[:2]
        if get_origin(kind) in (Union, UnionType):
            options = [option for option in get_args(kind) if option is not NoneType]
            kind = options[0] if len(options) == 1 else kind
        default = info.default if info.default_factory is msgspec.NODEFAULT else info.default_factory()
        title = meta.title or info.name.replace("_", " ").capitalize()
        default = None if info.required else default
        found.append(
            Field(info.name, info.type, kind, info.required, default, title, meta.description or "", **meta.extra or {})
        )
    return {field.name: field for field in sorted(found, key=lambda field: not field.required)}


def nested(settings: Any, prefix: str = "") -> Iterator[tuple[str, Settings]]:
    """*settings* and all tables in it, each with the start of its dotted keys."""
    if isinstance(settings, Settings):
        yield prefix, settings
        settings = {key: getattr(settings, key) for key in fields(type(settings))}
    if isinstance(settings, dict | list):
        for key, inner in settings.items() if isinstance(settings, dict) else enumerate(settings):
            yield from nested(inner, f"{prefix}{key}.")


def secret_slots(settings: Any) -> dict[str, tuple[Settings, str]]:
    """By dotted key, each secret that can be typed: the table that it belongs to, and its name there."""
    return {
        prefix + key.removesuffix("_env"): (owner, key.removesuffix("_env"))
        for prefix, owner in nested(settings)
        for key, field in fields(type(owner)).items()
        if field.widget == "secret"
    }
