"""`loops-agent run`."""

import argparse
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from loops_agent.cli.client import Client
from loops_agent.cli.main import Command
from loops_agent.cli.report import Problems, on_interrupt, print_result, progress_bar
from loops_agent.config import store
from loops_agent.config.convert import suggestion
from loops_agent.config.model import Config
from loops_agent.errors import AgentError, ConfigError
from loops_agent.home import Home
from loops_agent.run.run import Options, Run
from loops_agent.standalone import run_jobs
from loops_agent.state.history import Event, Result


class _Order(NamedTuple):
    """A run to ask of the agent, or with a *number*, one that it has queued."""

    job: str
    parameters: dict[str, bool | int]
    number: int | None = None


def check_job(config: Config, job: str) -> None:
    if job not in config.jobs and job not in config.disabled:
        raise ConfigError({"": f"There is no job “{job}”. {suggestion(job, config.jobs)}"})


class RunJob(Command):
    """Run a job and its following jobs, through the agent if one is running."""

    def __init__(self) -> None:
        self._run: Run | None = None
        self._latest: Result | None = None
        self._interrupted = False

    def arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("job", metavar="JOB")
        parser.add_argument("--dry-run", action="store_true", help="say what would happen, and change nothing")
        parser.add_argument("--verify", action="store_true", help="hash everything again and check the target")
        parser.add_argument("--audit", action="store_true", help="compare the target with what was delivered")
        parser.add_argument("--confirm-delete", action="store_true", help="allow deletions that were held back")
        parser.add_argument("--hold", type=int, metavar="N", help="with --confirm-delete: only those of that hold")
        parser.add_argument("--force", action="store_true", help="run in spite of a pause or an unmet condition")
        parser.add_argument("--json", action="store_true", help="print one JSON object for each job")

    def run(self, home: Home, options: argparse.Namespace) -> int:
        home.create()
        config, job = store.load(home), options.job
        check_job(config, job)
        if client := Client.of(home):
            parameters = {
                name: getattr(options, name)
                for name in ("dry_run", "verify", "confirm_delete", "force", "hold", "audit")
            }
            results = self._ask(home, client, config, _Order(job, parameters))
        else:
            chosen = Options(
                options.dry_run, options.verify, options.confirm_delete, hold=options.hold, audit=options.audit
            )
            results = run_jobs(home, config, job, chosen, self._prepare, options.force)
        status = 0
        with on_interrupt(self._interrupt):
            while True:
                with progress_bar(lambda: self._run.report() if self._run else self._latest):
                    result = next(results, None)
                if result is None:
                    return status
                summary = config.jobs[result.job].summary() if result.job in config.jobs else "disabled"
                print_result(result, summary, options.json)
                if result.status == "postponed" and not options.json:
                    print(
                        "  It will run when it can." if client else "  Nothing runs it later.", "--force runs it now."
                    )
                status |= result.status != "ok"

    def _prepare(self, run: Run) -> None:
        self._run = run
        run.observers.append(Problems())
        if self._interrupted:
            run.cancel()

    def _interrupt(self) -> None:
        self._interrupted = True
        if self._run:
            self._run.cancel()

    def _ask(self, home: Home, client: Client, config: Config, first: _Order) -> Iterator[Result]:
        queue = deque([first])
        while queue:
            try:
                result = self._await(home, client, queue[0])
            except AgentError:
                from loops_agent.loader.launch import wait_for_restart

                if not wait_for_restart(home):
                    raise
                queue = deque(order._replace(number=None) for order in queue)  # the agent has forgotten those
                continue
            queue.popleft()
            yield result
            then = config.jobs[result.job].then if result.job in config.jobs else []
            for name, number in zip(then, result.following, strict=False):
                if all(order.number != number for order in queue):
                    queue.append(_Order(name, {"dry_run": result.dry_run}, number))

    def _await(self, home: Home, client: Client, order: _Order) -> Result:
        start = f"/api/jobs/{quote(order.job)}/run"
        path, pause = (
            f"/api/runs/{order.number or client.call('POST', start, dict[str, int], order.parameters)['id']}",
            0.01,
        )
        while (result := client.call("GET", path, Result)).status in ("queued", "running"):
            self._latest = result
            if self._interrupted:
                client.call("POST", f"{path}/cancel", object)
            time.sleep(pause := min(0.2, pause * 1.3))
        if result.status == "cancelled" and not self._interrupted:
            from loops_agent.loader.launch import is_restarting

            if is_restarting(home):
                raise AgentError(result.message)
        problems = Problems()
        for event in client.call("GET", f"{path}/events", list[Event]):
            problems.show(event)
        return result
