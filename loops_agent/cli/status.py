"""`loops-agent status`."""

import argparse
import time
from contextlib import closing

import msgspec

from loops_agent.cli.client import Client
from loops_agent.cli.main import Command
from loops_agent.config import store
from loops_agent.home import Home
from loops_agent.state.database import connect
from loops_agent.state.overview import JobOverview, overview
from loops_agent.state.schema import HISTORY, LEDGER
from loops_agent.text import counted, printable


def _when(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


class Status(Command):
    """Show whether the agent runs and how each job stands."""

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="print one JSON object")

    def run(self, home: Home, options: argparse.Namespace) -> int:
        home.create()
        if address := home.agent_address():
            jobs = Client(home, address).call("GET", "/api/jobs/", list[JobOverview])
        else:
            with closing(connect(home.state, LEDGER, HISTORY)) as db:
                jobs = overview(db, home, store.load(home))
        if options.json:
            print(msgspec.json.encode({"running": bool(address), "address": address, "jobs": jobs}).decode())
            return 0
        print(f"The agent is running at {address}." if address else "The agent is not running.")
        for job in jobs:
            print(printable(f"{job.name}: {job.summary} ({job.state}) {job.note}".strip()))
            if last := job.last:
                print(f"  last run {_when(last.started)}: {last.status}, {last.counts()}. {last.message}".rstrip())
            if job.target.outdated:
                print(f"  {job.target.outdated}")
            if job.target.unchecked:
                print(f"  the target cannot be checked. {job.target.unchecked}")
            elif job.target.checked:
                print(f"  last audit {_when(job.target.checked)}")
            if job.next_run:
                print(f"  next run {_when(job.next_run)}{', or on a change' if job.watching else ''}")
            if job.pending:
                print(f"  pending: {counted(job.pending, 'item')}")
        return 0
