"""`loops-agent sync`."""

import argparse
import dataclasses
import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from msgspec import structs

from loops_agent.cli.main import Command, allow_any_order
from loops_agent.cli.report import Problems, on_interrupt, print_result, progress_bar
from loops_agent.config import convert, store
from loops_agent.config.model import Config
from loops_agent.config.parse import parse
from loops_agent.config.settings import fields
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.run.run import Options, Run
from loops_agent.run.runner import Runner, execute
from loops_agent.state.history import Event
from loops_agent.tables import address, settings
from loops_agent.tables.job import TableJob
from loops_agent.text import printable, without_password

NAME = "sync (command)"  # no job of the configuration can be called so
_CSV_KEYS = ("delimiter", "encoding", "decimal", "date_order")
_JOB_KEYS = ("create", "update", "delete", "create_tables", "warn", "key", "fields", "exclude", "data_timezone")
_LIMITS = ("max_create", "max_update", "max_delete", "max_total", "max_diffs")


def _listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [word.partition("=") for word in _listed(text)]
    if not all(all(pair) for pair in pairs):
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return [(name.strip(), value.strip()) for name, _, value in pairs]


class _Lines(Problems):
    """Also prints the line of each table."""

    def show(self, event: Event) -> None:
        if event.level == "info" and not event.item:
            print(event.message, flush=True)
        else:
            super().show(event)


class Sync(Command):
    """Sync tables between CSV files and databases, without a configuration."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        parser.usage = "%(prog)s [options] SOURCE TARGET [TABLE ...]"
        place = "a CSV file or folder, a database URL, an SQLite file, or the name of a target in agent.toml"
        add("words", nargs="*", metavar="SOURCE TARGET [TABLE ...]", help=f"SOURCE and TARGET are each {place}")
        add("-i", "--input", metavar="PATH", help="a CSV file or folder, in the place of SOURCE")
        add("-o", "--output", metavar="PATH", help="a CSV file or folder, in the place of TARGET")
        add("-l", "--list-models", action="store_true", help="list the tables of the source, and do nothing else")
        for verb, default in (("create", True), ("update", True), ("delete", False)):
            told = f"{verb} rows at the target ({'on' if default else 'off'} by default)"
            add(f"--{verb}", action=argparse.BooleanOptionalAction, help=told)
        columns: dict[str, Any] = {"type": _listed, "action": "extend", "metavar": "A,B"}
        add("--key", "--keys", **columns, help="the columns that identify a row; by default the primary key")
        add("--fields", **columns, help="only these columns")
        add("--exclude", **columns, help="not these columns")
        add("--rename", type=_pairs, action="extend", metavar="OLD=NEW", help="columns with another name at the target")
        add("--types", type=_pairs, action="extend", metavar="COLUMN=TYPE", help="for a new table or a CSV target")
        for name in (*_LIMITS, "data_timezone", "handler"):
            field = fields(TableJob)[name]
            add(_option(name), metavar="N" if name in _LIMITS else "NAME", help=f"{field.title}. {field.description}")
        add("--create-tables", action="store_true", help="make tables that the target lacks")
        add("--dry-run", action="store_true", help="show old and new values, and change nothing")
        add("--confirm-delete", action="store_true", help="allow deletions that were held back")
        add("--hold", type=int, metavar="N", help="with --confirm-delete: only those of that hold")
        add(
            "-W", "--warn", action="store_true", help="no change is expected: notify as agent.toml says if there is one"
        )
        add("--recip", "--recips", **columns, help="mail the warning to these addresses instead")
        for name in _CSV_KEYS:
            field = fields(settings.Csv)[name]
            add(_option(name), metavar="|".join(field.choices[1:]) or "NAME", help=f"of CSV. {field.description}")
        for side in ("source", "target"):
            add(f"--{side}-password-env", metavar="NAME", help="the variable that holds that database's password")
            add(f"--{side}-schema", metavar="NAME", help="the schema in that database")
        add("--allow-insecure", action="store_true", help="allow an unencrypted connection to a database")
        add("--json", action="store_true", help="print the result as one JSON object")
        allow_any_order(parser)

    def run(self, home: Home, options: argparse.Namespace) -> int:
        words = list(options.words)
        if len(words) < (not options.input) + (not options.output and not options.list_models):
            raise ConfigError({"": "Give a SOURCE and a TARGET, as in: loops-agent sync exports/ sqlite:///crm.db"})
        source, origin = _side(home, options, "source", options.input or words.pop(0), bool(options.input))
        if options.list_models:
            return _list(home, convert.convert(*convert.registered("crawlers", source), f"targets/{origin}"))
        target, name = _side(home, options, "target", options.output or words.pop(0), bool(options.output))
        if any(without_password(word) != word for word in words):
            raise ConfigError({"TABLE": "Leave the password out, and write a database as one URL."})
        keys = {key: getattr(options, key) for key in (*_JOB_KEYS, *_LIMITS, "handler")}
        keys = {key: value for key, value in keys.items() if value is not None} | {"source": source, "target": name}
        problems = convert.Problems()
        with problems.under("target"):
            targets = {name: convert.convert(*convert.registered("transporters", target), f"targets/{name}")}
        with problems.under(""):
            job = convert.convert(TableJob, keys | {"tables": _tables(words, options, source)})
            job = structs.replace(job, source=structs.replace(job.source, _owner=f"targets/{origin}"))
        if problems:
            raise ConfigError({_option(key): why for key, why in problems.items()})
        return self._perform(home, Config("", targets, {NAME: job}), options)

    def _perform(self, home: Home, config: Config, options: argparse.Namespace) -> int:
        """Only held deletions, and warning mode, which needs the notifications, leave a trace in the agent's home."""
        runs: AbstractContextManager[Runner] = nullcontext(Runner(home, lambda: config))
        if options.warn:
            from loops_agent import standalone

            runs = standalone.runner(home, _notifying(home, config, options.recip))
        with runs as runner:
            run = runner.new_run(NAME, Options(options.dry_run, False, options.confirm_delete, hold=options.hold))
            run.observers.append(Problems() if options.json else _Lines())
            with on_interrupt(run.cancel), progress_bar(run.report):
                result = execute(run, recorded=options.warn)
        if options.json:
            print_result(structs.replace(result, job="sync"), "", as_json=True)
        elif result.status in ("ok", "partial"):
            print_result(structs.replace(result, job="sync"), config.jobs[NAME].summary(), as_json=False)
        return int(result.status != "ok")


def _option(key: str) -> str:
    """How a key of the settings is given on the command line."""
    side, _, name = key.rpartition(".")
    if name in ("url", "path"):
        return side.upper()
    return "--types" if ".types" in side else "--" + name.replace("_", "-")


def _side(home: Home, options: argparse.Namespace, side: str, word: str, is_csv: bool) -> tuple[dict[str, Any], str]:
    """The table of settings for *word*, and its name in “CSV → crm”."""
    if without_password(word) != word:
        advice = f"Write a database as postgresql://USER@HOST/NAME, and use --{side}-password-env"
        raise ConfigError({side.upper(): f"Leave the password out. {advice}."})
    if not is_csv and not os.path.exists(word) and re.fullmatch(r"[\w .-]+", word) and home.config.exists():
        named = store.read_tables(store.read_text(home)).get("targets", {}).get(word)
        if isinstance(named, dict):
            with suppress(ConfigError):
                store.load(home)  # which finds the target's stored password
            if not issubclass(convert.registered("transporters", named)[0], settings.Tables):
                raise ConfigError({"": f"The target “{word}” holds no tables."})
            return named | _given(options, side, str(named["type"]).lower() == "csv"), word
    if not is_csv and re.search(r"\.(db|sqlite3?|db3)$", word, re.IGNORECASE) and "://" not in word:
        word = f"sqlite:///{word.replace('%', '%25').replace('?', '%3F')}"
    if not is_csv and "://" not in word and address.is_mistyped(word):
        raise ConfigError({side.upper(): "Write a database as a URL, such as postgresql://ann@db.example.org/crm."})
    if is_csv or "://" not in word:
        return {"type": "csv", "path": os.path.abspath(os.path.expanduser(word))} | _given(options, side, True), "CSV"
    try:
        found = address.parse(word)
    except ValueError as error:
        why = str(error).replace("Use password_env, or type it in the browser", f"Use --{side}-password-env")
        raise ConfigError({side.upper(): why}) from None
    if found.backend == "sqlite":  # relative to the working folder, not to the home
        path = os.path.abspath(os.path.expanduser(found.database)).replace("%", "%25").replace("?", "%3F")
        word = f"{word.partition('://')[0]}:///{path}"
    return {"type": "database", "url": word} | _given(options, side, False), found.name


def _given(options: argparse.Namespace, side: str, is_csv: bool) -> dict[str, Any]:
    given = {key: getattr(options, f"{side}_{key}") for key in ("password_env", "schema")}
    given["allow_insecure"] = options.allow_insecure
    if is_csv:
        given = {key: getattr(options, key) for key in _CSV_KEYS}
        spelled = {",": "comma", ";": "semicolon", "\t": "tab", "\\t": "tab", "|": "pipe", ".": "point"}
        given = {key: spelled.get(value, value) for key, value in given.items()}
    return {key: value for key, value in given.items() if value}


def _tables(names: list[str], options: argparse.Namespace, source: dict[str, Any]) -> dict[str, Any]:
    own = {"rename": dict(options.rename or ()), "types": dict(options.types or ())}
    if any(own.values()) and not names:
        if not os.path.isfile(source.get("path", "")):
            raise ConfigError({"rename" if own["rename"] else "types": "Name the table that it is for."})
        names = [os.path.splitext(os.path.basename(source["path"]))[0]]
    return dict.fromkeys(names, own)


def _list(home: Home, source: settings.Tables) -> int:
    with source.open(Run(home, Config("", {}, {}), NAME)) as tables:
        for name in tables.names():
            print(printable(name))
    return 0


def _notifying(home: Home, config: Config, receivers: list[str] | None) -> Config:
    """*config* with the notifications and the log of `agent.toml`."""
    home.create()
    document = store.read_tables(store.read_text(home))
    if receivers:
        email = document.get("notifications", {}).get("email", {})
        if not email.get("host"):
            raise ConfigError({"--recip": "It needs a mail server: set up [notifications.email] in agent.toml."})
        email["to"] = receivers
    saved = parse(document, home)
    return dataclasses.replace(saved, targets=saved.targets | config.targets, jobs=saved.jobs | config.jobs)
