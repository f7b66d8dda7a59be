"""The process in which a set is tried out. Earlier versions start it too, so `main` keeps its arguments."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn, get_args

from loops_agent import registry
from loops_agent.config import store
from loops_agent.config.model import Job, Source, Target
from loops_agent.config.settings import Settings, fields
from loops_agent.errors import AgentError, cause
from loops_agent.home import Home
from loops_agent.loader import boot
from loops_agent.loader.packages import packages_in
from loops_agent.loader.requirements import AGENT
from loops_agent.loader.sets import PackageSet
from loops_agent.loader.trial import ANSWER

_MODELS = {"crawlers": Source, "transporters": Target, "jobs": Job, "gates": Settings, "sections": Settings}


def main(verb: str, owner: str, name: str, home: str) -> NoReturn:
    """Try the set *name* of the home *owner* on *home*."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    boot.use_plugins(owner, name)
    if verb == "load":
        _answer(dict(_load(boot.used[-1])))
    _start(Home(home))


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _answer(problems: dict[str, str]) -> NoReturn:
    lines = [json.dumps({name: why[:500]}) for name, why in problems.items()] or ["{}"]
    os.write(1, "".join(f"\n{ANSWER}{line}\n" for line in lines).encode())
    os._exit(0)


def _load(chosen: PackageSet) -> Iterator[tuple[str, str]]:
    own = packages_in(chosen.agent).get(AGENT) if chosen.updates_agent else None
    for package in [*packages_in(chosen.lib).values(), *filter(None, [own])]:
        for point in package.found.entry_points:
            if point.group.startswith("loops_agent."):
                try:
                    _check_part(point.group.removeprefix("loops_agent."), point.name, point.value)
                except Exception as error:
                    yield package.name, cause(error)
    try:
        store.load(chosen.home)
    except Exception as error:
        yield "agent.toml", f"It is not valid with the new set. {cause(error)}"


def _check_part(group: Any, name: str, value: str) -> None:
    if group not in get_args(registry.Group):
        raise AgentError(f"The agent has no entry point group loops_agent.{group}.")
    if registry.origin(group, name) != value:
        raise AgentError(f"The name “{name}” is already taken among the {group}.")
    part = registry.load(group, name)
    if model := _MODELS.get(group):
        if not (isinstance(part, type) and issubclass(part, model) and (group != "gates" or part.group == group)):
            raise AgentError(f"{value} is not a settings model for {group}.")
        fields(part)


def _start(home: Home) -> NoReturn:
    """Start as usual and serve the first page, but do no work."""
    import urllib.request

    from twisted.internet import reactor as installed

    from loops_agent import tap

    reactor: Any = installed

    def visit() -> None:
        request = urllib.request.Request(f"{home.agent_address()}/", None, {"Authorization": f"Bearer {agent.token}"})
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
        except Exception as error:
            _answer({AGENT: f"Its first page fails. {cause(error)}"})
        _answer({})

    options = tap.Options()
    options.parseOptions([f"--home={home.path}", "--port=0", "--no-link"])
    agent: Any = tap.makeService(options)
    agent.scheduler.hold()
    agent.getServiceNamed("loader").disownServiceParent()
    agent.startService()
    for name in registry.names("services"):
        if name in agent.namedServices:
            agent.getServiceNamed(name).stopService()
    reactor.callWhenRunning(threading.Thread(target=visit).start)
    reactor.run()
    sys.exit("It stopped by itself.")
