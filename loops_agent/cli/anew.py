"""`loops-agent anew`."""

import argparse
import sys
from contextlib import closing

from loops_agent.cli.main import Command, dispatch
from loops_agent.config import store
from loops_agent.errors import AgentError, ConfigError
from loops_agent.home import Home
from loops_agent.state.database import connect
from loops_agent.transporter.resourcesync.catalog import Catalog
from loops_agent.transporter.resourcesync.settings import ResourceSyncTarget


class StartAnew(Command):
    """Drop the change history of a ResourceSync collection, and publish it again."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("job", metavar="JOB")
        parser.add_argument("--yes", action="store_true", help="do not ask")

    def run(self, home: Home, options: argparse.Namespace) -> int:
        home.create()
        config = store.load(home)
        target = config.targets.get(getattr(config.jobs.get(options.job), "target", ""))
        if not isinstance(target, ResourceSyncTarget):
            raise ConfigError({"": f"There is no job “{options.job}” that publishes a ResourceSync collection."})
        warning = f"This removes the change history of {target.prefix}, and every client needs a new baseline."
        if not options.yes:
            if not sys.stdin.isatty():
                raise ConfigError({"": f"{warning} To confirm, add --yes."})
            print(warning, "Go on? [y/N] ", end="", flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise AgentError("Nothing was changed.")
        with closing(connect(home.state)) as db:
            Catalog(db, target.metadata_folder(home)).request_new_start()
        return dispatch(["--home", str(home.path), "run", "--verify", options.job])
