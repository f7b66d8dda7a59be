"""`loops-agent worker`."""

import argparse

from loops_agent.cli.main import Command
from loops_agent.config import store
from loops_agent.config.convert import Problems, as_table, convert
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.watches.settings import WatchSettings


class Worker(Command):
    """Check and scan packages for agents that have watch.queue set."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--queue", metavar="URL", help="Redis or Valkey, such as redis://localhost:6379")
        parser.add_argument("--password-env", metavar="NAME", help="the variable that holds the queue's password")
        parser.add_argument("--allow-insecure", action="store_true", help="send that password unencrypted")

    def run(self, home: Home, options: argparse.Namespace) -> int:
        # A worker needs no home. If there is one, its `[watch]` table gives tokens, proxy and trust.
        given = {
            "queue": options.queue,
            "queue_password_env": options.password_env,
            "allow_insecure": options.allow_insecure,
        }
        problems, tables = Problems(), store.read_tables(store.read_text(home))
        with problems.under("watch"):
            table = as_table(tables.get("watch", {})) | {key: value for key, value in given.items() if value}
            settings = convert(WatchSettings, table)
        problems.raise_any()
        if not settings.queue:
            raise ConfigError({"": "Name the queue, as in --queue redis://localhost:6379."})
        from loops_agent.watches.queue.worker import QueueWorker

        QueueWorker(settings, home).work()
        return 0
