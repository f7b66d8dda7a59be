"""`loops-agent watch`. It works on the database itself, and leaves the checking to the agent if one is running."""

import argparse
import sys
import time
from contextlib import closing

import msgspec

from loops_agent.cli.client import Client
from loops_agent.cli.main import Command
from loops_agent.cli.report import Problems, on_interrupt, print_result, progress_bar
from loops_agent.config import store
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.state.database import connect
from loops_agent.state.history import Event, Result
from loops_agent.text import counted, printable
from loops_agent.watches import lists, purls, shapes
from loops_agent.watches.settings import WatchSettings
from loops_agent.watches.store import DEFAULT_DAYS, DEFAULT_DEPTH, MAX_DAYS, RUN, Watches
from loops_agent.watches.store import Watch as Stored

_DEPTHS = "1: versions, 2: also metadata, 3: also a scan of the archive (the default)"


class Watch(Command):
    """Watch packages for new versions."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        actions = parser.add_subparsers(metavar="ACTION", required=True)
        add = actions.add_parser("add", help="start watching")
        add.add_argument("purls", metavar="PURL", nargs="*", help="such as pkg:pypi/twisted")
        add.add_argument(
            "--file",
            "-f",
            action="append",
            default=[],
            help="package URLs, requirements, or CycloneDX or SPDX JSON; - for standard input",
        )
        add.add_argument("--depth", type=int, choices=(1, 2, 3), default=DEFAULT_DEPTH, help=_DEPTHS)
        add.add_argument("--interval", metavar="DAYS", type=int, default=DEFAULT_DAYS, help="between checks (7)")
        show = actions.add_parser("list", help="show the watches")
        remove = actions.add_parser("remove", help="stop watching, and forget the versions")
        remove.add_argument("purls", metavar="PURL", nargs="+")
        check = actions.add_parser("check", help="check now: the named watches, or all active ones")
        check.add_argument("purls", metavar="PURL", nargs="*")
        for each in (show, check):
            each.add_argument("--json", action="store_true", help="print JSON, one object a line")
        for each, action in ((add, _add), (show, _list), (remove, _remove), (check, _check)):
            each.add_argument("--home", metavar="DIR", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
            each.set_defaults(action=action)

    def run(self, home: Home, options: argparse.Namespace) -> int:
        home.create()
        with closing(connect(home.state)) as db:
            return int(options.action(home, Watches(db), options))


def _packages(texts: list[str]) -> list[purls.Package]:
    packages = []
    for text in texts:
        try:
            packages.append(purls.parse(text))
        except ValueError as error:
            hint = "" if text.lower().startswith("pkg:") else " To read a file, use “watch add --file”."
            raise ConfigError({"": f"{text.partition('?')[0]}: {error}{hint}"}) from None
    return packages


def _named(watches: Watches, texts: list[str]) -> list[Stored]:
    found = {package: watches.get(package) for package in _packages(texts)}
    if missing := [package.purl for package, watch in found.items() if not watch]:
        raise ConfigError(dict.fromkeys(missing, "It is not watched."))
    return [watch for watch in found.values() if watch]


def _read(path: str) -> lists.Found:
    try:
        with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
            return lists.read(file.read(lists.MAX_BYTES + 1))
    except OSError as error:
        raise ConfigError({path: f"It cannot be read: {error.strerror}."}) from error
    except ConfigError as error:
        raise ConfigError({path: str(error)}) from error


def _add(home: Home, watches: Watches, options: argparse.Namespace) -> int:
    if not 1 <= options.interval <= MAX_DAYS:
        raise ConfigError({"--interval": f"Give a number of days from 1 to {MAX_DAYS}."})
    packages, status = {package.key: package for package in _packages(options.purls)}, 0
    for path, found in [(path, _read(path)) for path in options.file]:
        packages |= found.packages
        status |= bool(found.errors)
        for remark in (*found.errors, *found.skipped):
            print(f"{printable(path)}, {remark}", file=sys.stderr)
    if not packages:
        raise ConfigError({"": "There is no package to watch. Give package URLs, or a list with --file."})
    added = watches.add(packages.values(), options.depth, options.interval)
    already = f" {len(packages) - added:,} already watched, and left unchanged." if added < len(packages) else ""
    print(f"Now watching {counted(added, 'more package')}.{already}")
    if client := Client.of(home):
        client.call("POST", "/api/watch/check", object, {"package_urls": []})
    return status


def _list(home: Home, watches: Watches, options: argparse.Namespace) -> int:
    for watch in watches.each():
        if options.json:
            print(msgspec.json.encode(shapes.shown(watch, "")).decode())
            continue
        checked = time.strftime("checked %Y-%m-%d %H:%M", time.localtime(watch.checked)) if watch.checked else ""
        rhythm = f"every {counted(watch.days, 'day')}" if watch.active else "paused"
        words = (watch.purl, watch.newest, f"depth {watch.depth}", rhythm, checked or "not checked yet", watch.error)
        print(printable("  ".join(filter(None, words))))
    return 0


def _remove(home: Home, watches: Watches, options: argparse.Namespace) -> int:
    watches.remove(named := _named(watches, options.purls))
    print(f"No longer watching {counted(len(named), 'package')}.")
    return 0


def _check(home: Home, watches: Watches, options: argparse.Namespace) -> int:
    config, began = store.load(home), time.time()
    named = _named(watches, options.purls) if options.purls else None
    watches.ask(named)
    if client := Client.of(home):
        result = _through_agent(client)
    else:
        from loops_agent import standalone
        from loops_agent.run.runner import execute
        from loops_agent.watches.job import WatchJob

        with standalone.runner(home, config) as runner:
            run = runner.new_run(RUN, job=WatchJob(only=[watch.id for watch in named] if named else None))
            with on_interrupt(run.cancel), progress_bar(run.report):
                result = execute(run)
    # The agent may have checked some of them in an earlier run, and others along with them.
    after = watches.each(failing=True) if named is None else _named(watches, options.purls)
    failing = [watch for watch in after if watch.error and (named or watch.active)]
    problems = Problems()
    for watch in failing:
        problems.show(Event(began, "error", watch.error or "", watch.purl))
    if result.status in ("ok", "partial"):
        result.status = "partial" if failing or result.pending else "ok"
    target = config.section(WatchSettings).target
    print_result(result, f"New versions → {target or 'no target'}", options.json)
    return int(result.status != "ok")


def _through_agent(client: Client) -> Result:
    path = f"/api/watch/check/{client.call('POST', '/api/watch/check', dict[str, int], {'package_urls': []})['id']}"
    pause = 0.01
    while (result := client.call("GET", path, Result)).status in ("queued", "running"):
        time.sleep(pause := min(0.5, pause * 1.3))
    return result
