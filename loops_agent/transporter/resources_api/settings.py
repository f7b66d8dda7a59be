"""Settings of the `resources-api` target."""

import re
from typing import Annotated, Any, Literal

from loops_agent.config.model import Target
from loops_agent.config.settings import about
from loops_agent.errors import ConfigError
from loops_agent.net.settings import Remote, check_url
from loops_agent.registry import resolve

DialectName = Literal["resources", "ressources"]


def _check_api(url: str) -> None:
    check_url(url)
    if "?" in url or "#" in url:
        raise ValueError("The address of the API has no ? or # part.")
    if re.search(r"/v1/ress?ources/?$", url):
        raise ValueError("The address of the API ends with /v1. Leave out what follows.")


def _check_id(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_@.-]{1,64}", name):
        raise ValueError("Use up to 64 of the letters A to Z, digits and _ @ . -")


class ResourcesApiTarget(Target, Remote, kw_only=True, frozen=True):
    """A Schul-Cloud Resources API. Sign in with a user name and password, or with an API key."""

    label = "Resources API"
    takes = frozenset({"resources"})

    url: Annotated[
        str, about("Address", "It usually ends with /v1.", check=_check_api, example="https://content.example.org/v1")
    ]
    api_key_env: Annotated[
        str, about("API key variable", "The environment variable that holds it.", advanced=True, widget="secret")
    ] = ""
    api_key_command: Annotated[
        str | list[str], about("API key command", "A command that prints it. No shell is used.", advanced=True)
    ] = ""
    dialect: Annotated[
        DialectName, about("Dialect", "Servers from before May 2017 spell it “ressources”. The test tells which.")
    ] = "resources"
    crawler_id: Annotated[
        str,
        about(
            "Crawler id",
            "Crawlers with different ids leave each other's resources alone.",
            advanced=True,
            check=_check_id,
            min_length=1,
        ),
    ] = "url-crawler"
    connections: Annotated[int, about("Connections", advanced=True, ge=1, le=16)] = 8

    def check(self) -> None:
        has_key = bool(self.api_key_env or self.api_key_command)
        if not self.url:
            raise ConfigError({"url": "This key is needed."})
        if self.username and has_key:
            raise ConfigError({"username": "Give either a user name or an API key, not both."})
        if ":" in self.username:
            raise ConfigError({"username": "A user name cannot have a colon."})
        if not self.username and (self.password_env or self.password_command):
            raise ConfigError({"username": "A password needs a user name."})
        if self.username or has_key:
            self.check_encrypted(self.url)

    def secret_scope(self) -> str:
        return f"{self.username} at {self.url.rstrip('/')}"

    def summary(self) -> str:
        return self.url

    def transporter(self, run: Any) -> Any:
        return resolve("transporter.resources_api.transporter:ResourcesTransporter")(self, run)

    def test(self, run: Any) -> str:
        return str(resolve("transporter.resources_api.api:test")(self, run))
