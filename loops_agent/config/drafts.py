"""Validates a table that is not saved yet, as a part of the whole configuration."""

from collections.abc import Mapping
from typing import Any

import msgspec

from loops_agent.config.convert import Problems
from loops_agent.config.model import Config
from loops_agent.config.parse import parse
from loops_agent.config.places import GENERAL, LOCAL, Place
from loops_agent.config.secrets import Secrets
from loops_agent.config.settings import Settings, nested, secret_slots
from loops_agent.config.store import LiveConfig
from loops_agent.errors import ConfigError

UNNAMED = "_new_"  # stands in for the name of a new job or target


class Draft(msgspec.Struct, forbid_unknown_fields=True):
    """`settings` is the table as in agent.toml. `secrets` has those to store by dotted key; null forgets one.

    `revision` is the one that was read. Without it, only a table that does not exist yet can be saved.
    """

    settings: dict[str, Any]
    secrets: dict[str, str | None] = {}
    revision: str = ""


def saved_table(live: LiveConfig, place: Place) -> dict[str, Any]:
    """Return what the file has, or what holds without it."""
    if (table := place.get(live.tables)) is not None:
        return table
    if place == LOCAL:
        return {"type": "loops", "url": live.home.site.as_uri()}
    if place.part != "settings":
        raise place.missing()
    place.model({})
    return {"machine": live.current.machine} if place == GENERAL else {}


def settings_at(config: Config, place: Place) -> Settings | None:
    known: Mapping[str, Settings] = getattr(config, "sections" if place.part == "settings" else place.part)
    return known.get(place.name)


def stored_secrets(live: LiveConfig, place: Place) -> list[str]:
    slots, secrets = secret_slots(settings_at(live.current, place)), Secrets(live.home)
    return [key for key, (owner, name) in slots.items() if secrets.is_stored(owner, name)]


def validate(live: LiveConfig, place: Place, draft: Draft) -> Any:
    """Return the settings of *draft*, in the place of what is saved. Raises `ConfigError`, with keys relative to it."""
    place, problems, secrets = place._replace(name=place.name or UNNAMED), Problems(), Secrets(live.home)
    settings = place.convert(draft.settings)
    document = {key: dict(value) if isinstance(value, dict) else value for key, value in live.tables.items()}
    if place != GENERAL:
        (document if place.part == "settings" else document.setdefault(place.part, {}))[place.name] = draft.settings
    try:
        parse(document, live.home)
    except ConfigError as error:
        problems.update({key.removeprefix(place.prefix): why for key, why in error.problems.items()})
    for prefix, table in nested(settings):
        with problems.under(prefix.rstrip(".")):
            table.check_meaning()
    slots, before = secret_slots(settings), stored_secrets(live, place)
    problems.update({key: "There is no such secret." for key in draft.secrets if key not in slots})
    for key, (owner, name) in slots.items():
        elsewhere = getattr(owner, f"{name}_env") or getattr(owner, f"{name}_command", "")
        if draft.secrets.get(key) and elsewhere:
            problems[key] = "It is set to come from a variable or a command. Clear that to type it here."
        elif draft.secrets.get(key):
            with problems.under(key.rpartition(".")[0]):  # the rules for having a secret at all, such as encryption
                msgspec.structs.replace(owner, **{f"{name}_env": "TYPED"}).check()
        elif key in before and key not in draft.secrets and not elsewhere and not secrets.is_stored(owner, name):
            problems[key] = "The address or user has changed, so type this again, or have it forgotten."
    problems.raise_any()
    return settings
