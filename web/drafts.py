"""A table that is not saved yet: checking it, and trying it out."""

import dataclasses
from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import Deferred

from loops_agent.agent import Agent
from loops_agent.config.convert import Problems
from loops_agent.config.model import Job, SourceJob, Target, TargetJob
from loops_agent.config.settings import Settings, nested, secret_slots
from loops_agent.errors import AgentError, ConfigError, cause
from loops_agent.run.context import Options, Run
from loops_agent.text import safe
from loops_agent.web.forms import Builder
from loops_agent.web.places import GENERAL, LOCAL, Place

T = TypeVar("T")
TRIAL = "(trial)"  # no job can have this name, so a trial sees an empty ledger
TRIAL_SECONDS = 90


class Draft(msgspec.Struct, forbid_unknown_fields=True):
    """`settings` is the table as in agent.toml. `secrets` has those to store by dotted key; null forgets one.

    `revision` is the one that was read. Without it, only a table that does not exist yet can be saved.
    """

    settings: dict[str, Any]
    secrets: dict[str, str | None] = {}
    revision: str = ""


class LeftOut(msgspec.Struct):
    item: str
    reason: str


class Selection(msgspec.Struct):
    """Unless it is `complete`, there are more."""

    taken: list[str]
    left_out: list[LeftOut]
    complete: bool


def saved_table(agent: Agent, place: Place) -> dict[str, Any]:
    """What the file has, or what holds without it."""
    if (table := place.get(agent.live.tables)) is not None:
        return table
    if place == LOCAL:
        return {"type": "loops", "url": agent.home.site.as_uri()}
    if place.part != "settings":
        raise place.missing()
    place.model({})
    return {"machine": agent.config.machine} if place == GENERAL else {}


def saved_settings(agent: Agent, place: Place) -> Settings | None:
    config = agent.config
    known: Any = {"jobs": config.jobs, "targets": config.targets, "settings": config.sections}[place.part]
    settings: Settings | None = known.get(place.name)
    return settings


def stored_secrets(agent: Agent, place: Place) -> list[str]:
    slots = secret_slots(saved_settings(agent, place))
    return [key for key, (owner, name) in slots.items() if agent.secrets.is_stored(owner, name)]


def check(agent: Agent, place: Place, draft: Draft) -> Any:
    """The settings of *draft*, which is to take the place of what is saved. Raises `ConfigError`."""
    settings, problems = place.convert(draft.settings), Problems()
    for prefix, table in nested(settings):
        with problems.under(prefix.rstrip(".")):
            table.check_meaning()
    slots, before = secret_slots(settings), stored_secrets(agent, place)
    problems.update({key: "There is no such secret." for key in draft.secrets if key not in slots})
    for key, (owner, name) in slots.items():
        elsewhere = getattr(owner, f"{name}_env") or getattr(owner, f"{name}_command", "")
        if draft.secrets.get(key) and elsewhere:
            problems[key] = "It is set to come from a variable or a command. Clear that to type it here."
        elif draft.secrets.get(key):
            with problems.under(key.rpartition(".")[0]):  # the rules for having a secret at all, such as encryption
                msgspec.structs.replace(owner, **{f"{name}_env": "TYPED"}).check()
        elif key in before and key not in draft.secrets and not elsewhere and not agent.secrets.is_stored(owner, name):
            problems[key] = "The address or user has changed, so type this again, or have it forgotten."
    problems.raise_any()
    return settings


def trial_run(agent: Agent, settings: Settings | None, secrets: dict[str, str | None]) -> Run:
    """A context in which *settings* and the secrets typed for them hold."""
    config = agent.config
    if isinstance(settings, TargetJob) and settings.target not in config.targets:
        raise ConfigError({"target": f"There is no target “{settings.target}”."})
    if isinstance(settings, Job):
        config = dataclasses.replace(config, jobs=config.jobs | {TRIAL: settings})
    run = Run(agent.home, config, TRIAL, Options())
    for key, (owner, name) in secret_slots(settings).items():
        if secret := secrets.get(key):
            run.secrets.supply(owner, name, secret)
    return run


async def answer(agent: Agent, question: Deferred[T]) -> T:
    """Whatever goes wrong in a trial is an `AgentError`."""
    try:
        return await question.addTimeout(TRIAL_SECONDS, agent.reactor, _too_slow)
    except AgentError:
        raise
    except Exception as error:
        raise AgentError(cause(error)) from error


def _too_slow(*_: object) -> Any:
    raise AgentError(f"There was no answer within {TRIAL_SECONDS} seconds.")


async def test(agent: Agent, place: Place, draft: Draft) -> str:
    target: Target = check(agent, place, draft)
    return safe(await answer(agent, agent.transporter.test(trial_run(agent, target, draft.secrets), target)))


async def preview(agent: Agent, place: Place, draft: Draft) -> Selection:
    job = check(agent, place, draft)
    if not isinstance(job, SourceJob):
        raise AgentError("This kind of job has no source.")
    found = await answer(agent, agent.crawler.preview(trial_run(agent, job, draft.secrets), job.source))
    left_out = [LeftOut(safe(item), safe(reason)) for item, reason in sorted(found.left_out)]
    return Selection(sorted(map(safe, found.taken)), left_out, found.complete)


async def suggest(agent: Agent, place: Place, draft: Draft, key: str) -> list[str]:
    """Some values can be offered before the rest is valid. If none can, what is wrong with the rest is raised."""
    form = Builder(agent.config, lambda _: [], posted=False).build(place.model(draft.settings)[0], draft.settings)
    offer = next((node.field.suggest for node in form.walk() if node.key == key and node.field), None)
    if offer is None:
        raise ConfigError({key: "There are no suggestions for this key."})
    settings, problems = None, Problems()
    with problems.under(""):
        settings = check(agent, place, draft)
    owner = dict(nested(settings)).get(key[: key.rfind(".") + 1])
    run = trial_run(agent, settings, draft.secrets)
    run.options = Options(dry_run=True)
    if not (values := await answer(agent, agent.crawler.ask(run, lambda run: offer(run, owner)))):
        problems.raise_any()
    return [safe(value) for value in values]
