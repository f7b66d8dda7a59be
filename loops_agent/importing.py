"""Exports the configuration as a file, and imports one."""

from typing import Any, NamedTuple

from loops_agent.agent import Agent
from loops_agent.config import store
from loops_agent.config.parse import parse
from loops_agent.config.places import LOCAL, Place
from loops_agent.config.settings import fields
from loops_agent.durable import replacing
from loops_agent.editing import changing, free_name, listed
from loops_agent.errors import AgentError, ConfigError
from loops_agent.text import redacted


class Imported(NamedTuple):
    kept: list[str]  # tables that are here already and differ
    targets: dict[str, str]  # the names under which such targets were added
    paused: list[str]  # new jobs that name such a target or job


class Replacement(NamedTuple):
    """What taking a file in place of everything would do."""

    revision: str
    removed: list[str]
    changed: list[str]
    added: list[str]


def export(agent: Agent) -> bytes:
    """Without comments, as people note passwords in them, and without the tokens in addresses."""
    import tomlkit

    return redacted(tomlkit.dumps({"machine": agent.config.machine} | agent.live.tables)).encode()


def _read(content: bytes) -> tuple[str, dict[str, Any]]:
    text = store.decode(content, "The file")
    if not (tables := store.read_tables(text, "The file")):
        raise ConfigError({"": "The file holds no settings."})
    return text, tables


def _places(tables: dict[str, Any]) -> list[Place]:
    found = [Place("settings", key) for key in tables if key not in ("machine", "jobs", "targets")]
    for part in ("targets", "jobs"):
        if not isinstance(tables.get(part, {}), dict):
            raise ConfigError({part: "Expected a table of keys and values."})
        found += [Place(part, name) for name in tables.get(part, ())]
    return found


def _named(place: Place, table: dict[str, Any]) -> dict[str, list[Place]]:
    """By key, the targets and jobs that *table* names, also by default."""
    try:
        known = fields(place.model(table)[0]).values()
    except (AgentError, ValueError):  # saving it will tell
        return {}
    return {
        field.name: [Place(f"{field.widget}s", name) for name in listed(table.get(field.name, field.default))]  # type: ignore[arg-type]
        for field in known
        if field.widget in ("target", "job")
    }


async def add(agent: Agent, content: bytes) -> Imported:
    """Add the tables of a file that are new here. The machine name stays, as two computers must not share one.

    A new job must not deliver to a target that merely has the name of its own. So that one is added under another
    name, and the job is paused until the user has chosen.
    """
    tables, outcome = _read(content)[1], Imported([], {}, [])
    async with changing(agent):
        present = agent.live.tables
        built_in = {"type": "loops", "url": agent.home.site.as_uri()}
        theirs = {LOCAL: built_in} | {place: place.get(tables) or {} for place in _places(tables)}
        ours = {place: place.get(present) or (built_in if place == LOCAL else place.get(present)) for place in theirs}
        differing = [place for place in theirs if ours[place] not in (None, theirs[place])]
        outcome.kept.extend(place.name for place in differing if place.get(tables) is not None)
        new = {place: table for place, table in theirs.items() if ours[place] is None}
        for place, table in list(new.items()):
            clashes = {key: named for key, named in _named(place, table).items() if set(named) & set(differing)}
            if clashes and place.part != "jobs":  # a section cannot wait
                outcome.kept.append(place.name)
                del new[place]
            elif clashes:
                outcome.paused.append(place.name)
                if target := next(iter(clashes.get("target", ())), None):
                    name = free_name(agent, target._replace(name=f"{target.name[:80]} imported"))
                    table["target"] = outcome.targets.setdefault(target.name, name)
                    new[target._replace(name=table["target"])] = theirs[target]

        def change(document: store.Table) -> None:
            for place, table in new.items():
                place.put(document, table)

        for job in outcome.paused:  # first, so that not even a crash lets one run
            await agent.scheduler.pause(job)
        try:
            await agent.edit(change)
        except AgentError:
            for job in outcome.paused:
                await agent.scheduler.resume(job)
            raise
    return outcome


async def replace(agent: Agent, content: bytes) -> None:
    text = _read(content)[0]
    async with changing(agent):
        await agent.in_thread(store.replace, agent.home, text)
        await agent.reload()


async def undo(agent: Agent) -> None:
    async with changing(agent):
        await agent.in_thread(store.undo_replace, agent.home)
        await agent.reload()


def propose(agent: Agent, content: bytes) -> Replacement:
    """Keep the file in the home for `proposed`, as a page must not repeat it. Blocks."""
    (text, tables), present = _read(content), agent.live.tables
    machine = parse(tables, agent.home).machine
    with replacing(agent.home.config.with_suffix(".toml.new")) as file:
        file.write(content)
    ours, theirs = _places(present), _places(tables)

    def titles(places: list[Place]) -> list[str]:
        return [f"{place.noun} “{place.name}”" for place in places]

    changed = titles([place for place in ours if place.get(tables) not in (None, place.get(present))])
    changed += [f"the machine name, to “{machine}”"] * (machine != agent.config.machine)
    removed, added = [place for place in ours if place not in theirs], [p for p in theirs if p not in ours]
    return Replacement(store.revision(text), titles(removed), changed, titles(added))


def proposed(agent: Agent, revision: str) -> bytes:
    path = agent.home.config.with_suffix(".toml.new")
    content = path.read_bytes() if path.exists() else b""
    if store.revision(store.decode(content)) != revision:
        raise AgentError("That file is no longer here. Import it again.")
    path.unlink()
    return content
