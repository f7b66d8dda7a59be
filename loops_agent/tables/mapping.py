"""Decides which columns of a source go to which of a target, in which types, and which are the key."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from loops_agent.errors import AgentError
from loops_agent.tables.job import TableOptions
from loops_agent.tables.store import Column, Table, find, folded, need

USUAL_KEYS = ("id", "uuid")  # when neither side has a primary key


class Mapping(NamedTuple):
    """The key comes first in `sources` and `columns`."""

    sources: list[str]
    columns: list[Column]
    keys: int
    order: list[str]  # the names of `columns`, as the source or the setting `fields` orders them
    ignored: list[str]  # columns of the source that the target lacks

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def offered(source: Table, options: TableOptions) -> dict[str, Column]:
    """The columns of *source* by the names that they have at the target."""
    names = [column.name for column in source.columns]
    renamed = {need(old, names, source.title): new for old, new in options.rename.items()}
    replaced = set(map(folded, renamed.values()))
    found: dict[str, Column] = {}
    for column in source.columns:
        if column.name in renamed or folded(column.name) not in replaced:
            if (name := renamed.get(column.name, column.name)) in found:
                raise AgentError(f"{source.title} has two columns for “{name}”. Rename one of them.")
            found[name] = column
    return found


def _untyped(name: str, column: Column, options: TableOptions) -> Column:
    """For a table that is still to be made, or that has no types: the setting decides, else the source."""
    if wanted := find(name, list(options.types), "The setting “types”"):
        return Column(name=name, kind=options.types[wanted].strip().lower())
    return structs.replace(column, name=name, generated=False, restate=None)


def match(source: Table, target: Table | None, options: TableOptions, also_excluded: Sequence[str]) -> Mapping:
    """*also_excluded* may name columns of other tables."""
    given = offered(source, options)
    names = list(given)
    typed = target is not None and not target.textual
    own = {column.name: column for column in target.columns} if target else {}
    where = target.title if target else ""
    for name in options.types:
        need(name, names, source.title)
    for name in options.exclude:
        if not any(folded(name) == folded(each) for each in [*own, *options.rename]):
            need(name, names, source.title)

    chosen = options.key or _usual_key(source, target, given)
    keys = list(dict.fromkeys(need(name, names, source.title) for name in chosen))
    excluded = set(map(folded, [*options.exclude, *also_excluded]))
    fields = [need(name, names, source.title) for name in options.fields] or names
    unwanted = [name for name in names if {folded(name), folded(given[name].name)} & excluded]
    if needed := [name for name in keys if name in unwanted]:
        raise AgentError(f"{source.title}: “{needed[0]}” is the key, so it cannot be excluded. Name another key.")
    fields = [name for name in fields if name not in unwanted]
    fields = list(dict.fromkeys([*(name for name in keys if name not in fields), *fields]))

    pairs: dict[str, Column] = {}
    ignored = []
    for name in fields:
        required = bool(own) and (name in keys or (typed and (options.fields or name in options.rename.values())))
        there = need(name, list(own), where) if required else find(name, list(own), where)
        if (
            there is not None and there != name and there in given and not source.textual
        ):  # another column is spelled exactly so
            there = None
        if not typed:
            pairs[name] = _untyped(there or name, given[name], options)
        elif there is None:
            ignored.append(given[name].name)
        elif name in keys or not own[there].generated:
            pairs[name] = own[there]
    for name, column in pairs.items():
        for table, each in ((source, given[name]), (target, column)):
            if table and each.kind == "unknown":
                why = f"has the type {each.native}, which cannot be copied exactly. Leave it out with “exclude”"
                raise AgentError(f"{table.title}, column “{each.name}” {why}.")
    taken: dict[str, str] = {}
    for name, column in pairs.items():
        if taken.setdefault(column.name, name) != name:
            raise AgentError(f"{source.title} has both “{taken[column.name]}” and “{name}”. Rename one of them.")
    ordered = [*keys, *(name for name in pairs if name not in keys)]
    order = [column.name for column in pairs.values()]
    return Mapping([given[name].name for name in ordered], [pairs[name] for name in ordered], len(keys), order, ignored)


def _usual_key(source: Table, target: Table | None, given: dict[str, Column]) -> Sequence[str]:
    advice = 'Name the columns that identify a row, as in key = ["email"] (--key).'
    names = list(given)
    if target and target.primary_key:
        if lacking := [name for name in target.primary_key if not find(name, names, source.title)]:
            has = ", ".join(names[:20])
            raise AgentError(f"{source.title} lacks “{lacking[0]}”, the key of {target.title}. It has: {has}. {advice}")
        return target.primary_key
    if source.primary_key:
        renamed = {column.name: name for name, column in given.items()}
        return [renamed.get(name, name) for name in source.primary_key]
    if usual := [name for name in USUAL_KEYS if find(name, names, source.title)]:
        return usual[:1]
    raise AgentError(f"{source.title} has no primary key. It has: {', '.join(names[:20])}. {advice}")
