"""Parses the command line. Commands register under `loops_agent.commands`."""

import argparse
import gc
import importlib
import io
import os
import sqlite3
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

from loops_agent import __version__, registry
from loops_agent.errors import AgentError, ConfigError, cause
from loops_agent.home import Home
from loops_agent.loader import boot
from loops_agent.loader.sets import Switch
from loops_agent.text import safe


class Command(ABC):
    """The docstring of a subclass is its help."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:  # noqa: B027
        pass

    @abstractmethod
    def run(self, home: Home, options: argparse.Namespace) -> int:
        """Return the exit status. `ConfigError` gives 2 and `AgentError` gives 1. *home* may not exist yet."""


def allow_any_order(parser: argparse.ArgumentParser) -> None:
    """Take arguments after options too, and do not repeat a mistyped option's value, which may be a secret."""

    def parse(words: Any, namespace: Any) -> Any:
        del parser.parse_known_args
        options, unknown = parser.parse_known_intermixed_args(words, namespace)
        if unknown:
            parser.error(
                f"there is no option {unknown[0].partition('=')[0] if unknown[0][:2] == '--' else 'like that'}"
            )
        return options, []

    parser.parse_known_args = parse  # type: ignore[assignment, method-assign]


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="loops-agent", description="Finds what is new and delivers it.")
    parser.add_argument("--home", metavar="DIR", help="the folder for the configuration and state")
    parser.add_argument("--version", action="version", version=f"loops-agent {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    names = registry.names("commands")
    for name in [name for name in names if name in words] or names:  # loading them all would slow each down
        try:
            command: Command = registry.load("commands", name)()
        except registry.LoadError as error:
            commands.add_parser(name, help=str(error).replace("%", "%%")).set_defaults(command=error)
            continue
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        own.add_argument("--home", metavar="DIR", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
        own.set_defaults(command=command)
        command.arguments(own)
    return parser


def complain(error: AgentError) -> int:
    """Print *error*, and give the exit status for it."""
    for line in str(error).splitlines():
        print(safe(line), file=sys.stderr)
    return 2 if isinstance(error, ConfigError) else 1


def _try_new_software(home: Home) -> None:
    """After an update that no running agent takes up."""
    from loops_agent.loader import launch, trial

    if not launch.is_restarting(home):
        trial.confirm_or_roll_back(home, patient=False)
        if failure := trial.report_failure(home):
            raise AgentError(failure)


def _home(words: Sequence[str]) -> Home:
    """The home is needed before the commands are known, since its plug-ins may add some."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--home", nargs="?")
    return Home(parser.parse_known_args(words)[0].home)


def dispatch(words: Sequence[str]) -> int:
    options = _parser(words).parse_args(words)
    try:
        if isinstance(options.command, AgentError):
            raise options.command
        home = Home(options.home)
        before = Switch.of(home).pending
        status = int(options.command.run(home, options))
        if Switch.of(home).pending not in (before, None):
            _try_new_software(home)
        return status
    except AgentError as error:
        return complain(error)
    except sqlite3.Error as error:
        from loops_agent.state.database import explain

        return complain(AgentError(explain(error)))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return complain(AgentError(": ".join(filter(None, (str(error.filename or ""), cause(error))))))
    except KeyboardInterrupt:
        return 1


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:]
    gc.set_threshold(50_000)  # items and rows hold no cycles, and searching them for some takes up to a fifth of a run
    try:
        boot.activate(boot.choose(_home(words), patient="start" in words))
    except AgentError as error:
        sys.exit(complain(error))
    except KeyboardInterrupt:
        sys.exit(1)
    sys.exit(importlib.import_module(__name__).dispatch(words))  # of the updated agent, if there is one
