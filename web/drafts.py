"""Tries out a table that is not saved yet."""

from typing import Any, TypeVar

import msgspec
from twisted.internet.defer import Deferred

from loops_agent.agent import Agent
from loops_agent.config.convert import Problems
from loops_agent.config.drafts import Draft, validate
from loops_agent.config.model import Job, SourceJob, Target
from loops_agent.config.places import Place
from loops_agent.config.settings import Settings, nested, secret_slots
from loops_agent.errors import AgentError, ConfigError, cause
from loops_agent.run.run import Options, Run
from loops_agent.text import safe
from loops_agent.web.forms import Builder

T = TypeVar("T")
TRIAL = "(trial)"  # no job can have this name, so a trial sees an empty ledger
TRIAL_SECONDS = 90


class LeftOut(msgspec.Struct):
    item: str
    reason: str


class Selection(msgspec.Struct):
    """Unless it is `complete`, there are more."""

    taken: list[str]
    left_out: list[LeftOut]
    complete: bool


def trial_run(agent: Agent, settings: Settings | None, secrets: dict[str, str | None]) -> Run:
    """Return a run in which *settings* and the secrets typed for them hold."""
    run = Run(agent.home, agent.config, TRIAL, Options(), settings if isinstance(settings, Job) else None)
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
    target: Target = validate(agent.live, place, draft)
    return safe(await answer(agent, agent.transporter.test(trial_run(agent, target, draft.secrets), target)))


async def preview(agent: Agent, place: Place, draft: Draft) -> Selection:
    job = validate(agent.live, place, draft)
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
        settings = validate(agent.live, place, draft)
    owner = dict(nested(settings)).get(key[: key.rfind(".") + 1])
    run = trial_run(agent, settings, draft.secrets)
    run.options = Options(dry_run=True)
    if not (values := await answer(agent, agent.crawler.ask(run, lambda run: offer(run, owner)))):
        problems.raise_any()
    return [safe(value) for value in values]
