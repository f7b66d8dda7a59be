"""`loops-agent service`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from loops_agent.cli.main import Command
from loops_agent.config import store
from loops_agent.errors import AgentError, ConfigError, cause
from loops_agent.home import Home
from loops_agent.text import printable


def _variables(value: Any) -> Iterator[str]:
    """The environment variables that a part of the configuration names."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            yield from _variables(inner)
        elif str(key).endswith("_env") and inner:
            yield str(inner)


class Service(Command):
    """Start the agent at each login, or no longer do so."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("action", choices=("install", "uninstall"))
        parser.add_argument("--port", type=int, help="of the browser interface (10095)")

    def run(self, home: Home, options: argparse.Namespace) -> int:
        from loops_agent.scheduler.autostart import Refused, starter

        if options.port is not None and not 0 <= options.port <= 65535:
            raise ConfigError({"--port": "A port is between 0 and 65535."})
        service = starter(home, options.port)
        try:
            if options.action == "uninstall":
                print("The agent no longer starts at login." if service.uninstall() else "No service is installed.")
                return 0
            home.create()
            store.load(home)  # an agent with a wrong configuration would fail unseen
            service.install()
        except OSError as error:
            raise AgentError(f"{service.file} cannot be changed: {cause(error)}.") from error
        print(printable(f"Installed {service.file}, which starts the agent at login."))
        if names := sorted(set(_variables(store.read_tables(store.read_text(home))))):
            advice = "Set them for your login session, or type the secrets in the browser."
            print(printable(f"A service does not see this shell's variables: {', '.join(names)}. {advice}"))
        if home.agent_address():
            print("The agent that is running now is left as it is.")
            return 0
        try:
            service.start()
        except Refused as error:
            print(printable(f"It could not be started now. {error}"), file=sys.stderr)
        else:
            print("It is starting now; “loops-agent open” opens it in the browser.")
        return 0
