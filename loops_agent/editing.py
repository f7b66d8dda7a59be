"""Changes to the configuration, for the pages and the API alike."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from loops_agent.agent import Agent
from loops_agent.config import store
from loops_agent.config.convert import Problems
from loops_agent.config.drafts import Draft, saved_table, validate
from loops_agent.config.model import Config
from loops_agent.config.parse import check_name
from loops_agent.config.places import LOCAL, Place, places
from loops_agent.config.settings import fields, secret_slots
from loops_agent.errors import AgentError, ConfigError
from loops_agent.state import jobs


@asynccontextmanager
async def changing(agent: Agent) -> AsyncIterator[None]:
    """No run starts on half a change. Afterwards, secrets that have lost their last use are forgotten."""

    def secrets(config: Config) -> dict[tuple[str, str, str], Any]:
        slots = [slot for _, settings in places(config) for slot in secret_slots(settings).values()]
        return {(name, owner.secret_scope(), owner._owner): owner for owner, name in slots}

    await agent.reload()
    before, release = secrets(agent.config), agent.scheduler.hold()
    try:
        yield
    finally:
        release()
    for slot in before.keys() - secrets(agent.config).keys():
        if agent.secrets.is_stored(before[slot], slot[0]):
            await agent.in_thread(agent.secrets.store, before[slot], slot[0], None)


def _expect(place: Place, document: Any, revision: str) -> None:
    if place.revision(document.unwrap()) != revision:
        what = "was changed elsewhere meanwhile" if revision else "exists already; give its revision"
        raise store.EditConflict(f"The {place.noun} “{place.name}” {what}.")


def is_taken(agent: Agent, place: Place) -> bool:
    return place == LOCAL or place.get(agent.live.tables) is not None


def check_new(agent: Agent, place: Place) -> None:
    problems = Problems()
    with problems.under("name"):
        check_name(place.name)
        if is_taken(agent, place):
            raise ValueError("This name is taken.")
    problems.raise_any()


def free_name(agent: Agent, place: Place) -> str:
    """That of *place*, with a number if it is taken."""
    stem, number = place.name[:90].rstrip(" ."), 1
    while is_taken(agent, place):
        number += 1
        place = place._replace(name=f"{stem} {number}")
    return place.name


async def _edit(agent: Agent, place: Place, change: Callable[[store.Table], None]) -> None:
    try:
        await agent.edit(change)
    except ConfigError as error:
        raise ConfigError({key.removeprefix(place.prefix): why for key, why in error.problems.items()}) from None


def _without_nulls(value: Any, depth: int = 0) -> Any:
    """TOML has no null."""
    if depth > 20:
        raise ConfigError({"": "The settings are nested too deeply."})
    if isinstance(value, dict):
        return {key: _without_nulls(inner, depth + 1) for key, inner in value.items() if inner is not None}
    return [_without_nulls(inner, depth + 1) for inner in value if inner is not None] if type(value) is list else value


async def save(agent: Agent, place: Place, draft: Draft) -> None:
    def change(document: store.Table) -> None:
        _expect(place, document, draft.revision)
        place.put(document, draft.settings)

    draft.settings = _without_nulls(draft.settings)
    async with changing(agent):
        slots = secret_slots(validate(agent.live, place, draft))
        await _edit(agent, place, change)
        for key, secret in draft.secrets.items():
            await agent.in_thread(agent.secrets.store, *slots[key], secret or None)


async def duplicate(agent: Agent, place: Place, name: str = "") -> str:
    """The copy of a job runs only by hand, until it has been looked over."""
    await agent.reload()
    table = dict(saved_table(agent.live, place))
    for key in ("schedule", "watch") if place.part == "jobs" else ():
        table.pop(key, None)
    copy = place._replace(name=name or free_name(agent, place))
    check_new(agent, copy)
    await save(agent, copy, Draft(table))
    await agent.in_thread(agent.secrets.copy, place.convert(table), copy.convert(table))
    return copy.name


def users(agent: Agent, place: Place) -> list[tuple[Place, str]]:
    """The tables and keys that name the job or target at *place*."""
    found = [
        (user, key)
        for user, settings in places(agent.config)
        for key, field in fields(type(settings)).items()
        if field.widget == place.noun
    ]
    found += [(Place("jobs", name), "then" if place.part == "jobs" else "target") for name in agent.config.disabled]
    return [(user, key) for user, key in found if place.name in listed((user.get(agent.live.tables) or {}).get(key))]


def listed(value: Any) -> list[Any]:
    return [str(each) for each in (value if isinstance(value, list) else [] if value is None else [value])]


def _repoint(document: store.Table, naming: list[tuple[Place, str]], old: str, new: str | None) -> None:
    for user, key in naming:
        if key in (table := user.get(document) or {}):
            names = [name for each in listed(table[key]) if (name := new if each == old else each)]
            table[key] = names if isinstance(table[key], list) or not names else names[0]


def _check_movable(agent: Agent, place: Place) -> None:
    if place.get(agent.live.tables) is None:
        raise AgentError("The target “local” is built in.") if place == LOCAL else place.missing()


async def rename(agent: Agent, place: Place, name: str) -> None:
    """A job keeps its ledger and history, so nothing is sent again."""

    def change(document: store.Table) -> None:
        _expect(place, document, revision)
        _expect(place._replace(name=name), document, "")
        _repoint(document, naming, place.name, name)
        store.rename(document[place.part], place.name, name)

    async with changing(agent):
        _check_movable(agent, place)
        check_new(agent, place._replace(name=name))
        revision, naming = place.revision(agent.live.tables), users(agent, place)
        if place.part != "jobs":
            return await _edit(agent, place, change)
        if any(run.name == place.name for run in agent.scheduler.active()):
            raise AgentError("The job is running. Rename it when the run has ended.")
        await agent.query(lambda db: jobs.announce_rename(db, place.name, name))
        try:
            await _edit(agent, place, change)
        finally:
            await finish_renames(agent)


async def finish_renames(agent: Agent) -> None:
    names = set(agent.live.tables.get("jobs", ()))
    await agent.query(lambda db: jobs.finish_renames(db, names))


async def delete(agent: Agent, place: Place, revision: str | None = None) -> None:
    """Nothing is removed at any target."""

    def change(document: store.Table) -> None:
        _expect(place, document, expected)
        _repoint(document, naming, place.name, None)
        del document[place.part][place.name]

    async with changing(agent):
        _check_movable(agent, place)
        expected = revision or place.revision(agent.live.tables)
        naming = [] if place == LOCAL else users(agent, place)
        if place.part == "targets" and naming:
            raise AgentError(f"“{place.name}” is still used by {', '.join(f'“{user.name}”' for user, _ in naming)}.")
        await _edit(agent, place, change)
        if place.part == "jobs":
            await agent.scheduler.cancel_job(place.name)
            await agent.query(lambda db: jobs.forget_job(db, place.name))
