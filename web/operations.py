"""Turns typed functions into API routes, and into their OpenAPI description."""

import inspect
import re
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec
from twisted.web.server import Request

from loops_agent import __version__
from loops_agent.errors import ConfigError
from loops_agent.web.requests import arguments, body, converted

_VARIABLE = re.compile(r"<(?:[^>]*:)?(\w+)>")


class Refusal(msgspec.Struct):
    """`problems` has the cause for each wrong key."""

    error: str
    problems: dict[str, str] = {}


class Operation:
    def __init__(self, method: str, path: str, function: Callable[..., Any], status: int, media: str) -> None:
        self.method, self.path, self.function, self.media = method, path, function, media
        self.types = get_type_hints(function, include_extras=True)
        self.reply = self.types.pop("return", Any)
        self.status = 204 if self.reply is type(None) and status == 200 else status
        self._parameters = inspect.signature(function).parameters
        self._in_path = _VARIABLE.findall(path)
        self._in_query = [name for name in self._parameters if name not in ("request", "body", *self._in_path)]

    def _required(self, name: str) -> bool:
        return self._parameters[name].default is inspect.Parameter.empty

    def bind(self, request: Request, in_path: dict[str, Any]) -> dict[str, Any]:
        """The function's arguments."""
        values = dict(in_path)
        for name in self._in_query:
            if given := arguments(request, name):
                values[name] = converted(name, given[-1], self.types[name])
            elif self._required(name):
                raise ConfigError({name: "This parameter is needed."})
        if "body" in self._parameters:
            values["body"] = body(request, self.types["body"])
        if "request" in self._parameters:
            values["request"] = request
        return values

    def described_types(self) -> list[Any]:
        return [self.reply, *(kind for name, kind in self.types.items() if name != "request")]

    def describe(self, schema: Callable[[Any], Any]) -> dict[str, Any]:
        def as_json(kind: Any) -> dict[str, Any]:
            return {"content": {"application/json": {"schema": schema(kind)}}}

        summary, _, rest = inspect.cleandoc(self.function.__doc__ or "").partition("\n\n")
        reply = {} if self.reply is type(None) else as_json(self.reply)
        described = {
            "operationId": re.sub(r"\W+", "_", self.method.lower() + self.template.removeprefix("/api")).strip("_"),
            "summary": " ".join(summary.split()),
            "description": rest,
            "tags": [self.path.split("/")[2].partition(".")[0]],
            "parameters": [
                {
                    "name": name,
                    "in": "path" if name in self._in_path else "query",
                    "required": name in self._in_path or self._required(name),
                    "schema": schema(self.types[name]),
                }
                for name in (*self._in_path, *self._in_query)
            ],
            "responses": {
                str(self.status): {"description": "Done."}
                | ({"content": {self.media: {}}} if self.reply is bytes else reply),
                "default": {"description": "Refused, with the cause."} | as_json(Refusal),
            },
        }
        return described | ({"requestBody": as_json(self.types["body"])} if "body" in self.types else {})

    @property
    def template(self) -> str:
        return _VARIABLE.sub(r"{\1}", self.path)


def openapi(operations: list[Operation], models: list[Any]) -> dict[str, Any]:
    """*models* are described too, although no operation names them."""
    kinds = [Refusal, *models, *(kind for operation in operations for kind in operation.described_types())]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    for component in components.values():
        component.get("properties", {}).pop("_owner", None)
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        described = operation.describe(lambda kind: schemas[kinds.index(kind)])
        paths.setdefault(operation.template, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "loops agent", "version": __version__},
        "security": [{"token": []}],
        "paths": dict(sorted(paths.items())),
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
