"""`loops-agent restore`."""

import argparse
import os

from loops_agent.cli.main import Command, allow_any_order
from loops_agent.cli.report import Problems, on_interrupt, print_result, progress_bar
from loops_agent.cli.run import check_job
from loops_agent.config import store
from loops_agent.home import Home
from loops_agent.restore.job import NAME, RestoreJob
from loops_agent.run.run import Observer, Options, Run
from loops_agent.run.runner import execute
from loops_agent.state.history import Changed
from loops_agent.text import printable


class _Names(Observer):
    def changed(self, run: Run, changed: Changed) -> None:
        for name in changed.names:
            print(printable(f"{changed.folder}/{name}"))


class Restore(Command):
    """Copy a job's documents from its target to a folder."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        allow_any_order(parser)
        parser.add_argument("job", metavar="JOB")
        parser.add_argument("paths", metavar="PATH", nargs="*", help="only these files and folders")
        parser.add_argument("--to", metavar="DIR", required=True, help="nothing in it is overwritten")
        parser.add_argument("--at", metavar="TIME", default="", help="as they were then, such as 2030-01-31T18:00")
        parser.add_argument("--machine", metavar="NAME", default="", help="under which they were delivered")
        parser.add_argument("--dry-run", action="store_true", help="list what would be restored, and write nothing")
        parser.add_argument("--json", action="store_true", help="print one JSON object")

    def run(self, home: Home, options: argparse.Namespace) -> int:
        home.create()
        check_job(config := store.load(home), options.job)
        folder = os.path.abspath(os.path.expanduser(options.to))
        job = RestoreJob(
            job=options.job, to=folder, at=options.at, paths=options.paths, machine=options.machine, timeout="none"
        )
        job.check_against(config)
        run = Run(home, config, NAME, Options(options.dry_run), job)
        run.observers += [Problems(), *([_Names()] if options.dry_run and not options.json else [])]
        with on_interrupt(run.cancel), progress_bar(run.report):
            result = execute(run, recorded=False)
        print_result(result, job.summary(), options.json)
        return int(result.status != "ok")
