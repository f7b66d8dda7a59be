"""`loops-agent post`, with the flags and exit statuses of schul-cloud-url-crawler."""

import argparse
import os
import sys
from contextlib import ExitStack

from loops_agent.cli.main import Command, allow_any_order
from loops_agent.cli.report import Problems, on_interrupt, print_result, progress_bar
from loops_agent.home import Home
from loops_agent.run.run import Observer, Run
from loops_agent.state.history import Event

BASIC_REFUSED, KEY_REFUSED, LOGIN_NEEDED, UNREACHABLE, BOTH_GIVEN, NO_COLON = range(3, 9)
BASIC_VARIABLE, KEY_VARIABLE = "LOOPS_AGENT_BASIC", "LOOPS_AGENT_APIKEY"


class EveryProblem(Observer):
    """No history is kept in which to look up the rest."""

    def event(self, run: Run, event: Event) -> None:
        Problems().show(event)


class Post(Command):
    """Fetch resources from URLs and post each to a Resources API once. Needs no configuration."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("api", metavar="API", help="the address of the API, such as https://content.example.org/v1")
        add("urls", metavar="URL", nargs="*", default=[], help="gives a resource, an array of them, or a list of URLs")
        add("--basic", metavar="USER:PASSWORD", help=f"or set {BASIC_VARIABLE}, which other users cannot see")
        add("--apikey", metavar="KEY", help=f"or set {KEY_VARIABLE}")
        add("--id", dest="crawler_id", metavar="NAME", help="crawlers with different ids leave each other alone")
        add("--delete-not-mentioned", action="store_true", help="delete what this crawler posted and no URL offers now")
        add("--delete-all", action="store_true", help="first empty the account, of other crawlers' resources too")
        add("--dialect", choices=["resources", "ressources"], help="by default, the one that the server speaks")
        add("--ca-file", metavar="PEM", help="the certificate authority to trust instead of the system's")
        add("--allow-insecure", action="store_true", help="send the secret over http:// to another computer")
        add("--json", action="store_true", help="print the result as a JSON object")
        parser.allow_abbrev = False
        allow_any_order(parser)

    def run(self, home: Home, options: argparse.Namespace) -> int:
        from loops_agent.post import Posting
        from loops_agent.transporter.resources_api.api import LoginRefused, Unreachable

        basic, key = options.basic, options.apikey
        if basic is None and key is None:
            basic, key = os.environ.get(BASIC_VARIABLE), os.environ.get(KEY_VARIABLE)
        if basic is not None and key is not None:
            print("Give either a user name and password or an API key, not both.", file=sys.stderr)
            return BOTH_GIVEN
        if basic is not None and ":" not in basic:
            print("Write the login as USER:PASSWORD, with a colon.", file=sys.stderr)
            return NO_COLON
        keys = ("crawler_id", "dialect", "ca_file", "allow_insecure")
        settings = {name: value for name in keys if (value := getattr(options, name)) is not None}
        posting = Posting(options.api, basic and tuple(basic.split(":", 1)), key, **settings)
        with ExitStack() as shown:

            def prepare(run: Run) -> None:
                run.observers.append(EveryProblem())
                shown.enter_context(on_interrupt(run.cancel))
                shown.enter_context(progress_bar(run.report))

            run = posting.perform(
                posting.urls(options.urls),
                prepare,
                delete_not_mentioned=options.delete_not_mentioned,
                delete_all=options.delete_all,
            )
        print_result(run.result, f"URLs → {options.api}", options.json)
        if isinstance(run.error, LoginRefused):
            return BASIC_REFUSED if basic else KEY_REFUSED if key else LOGIN_NEEDED
        return UNREACHABLE if isinstance(run.error, Unreachable) else int(run.result.status != "ok")
