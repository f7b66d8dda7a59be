"""Keeps the sources of jobs with `watch = true` watched."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

from twisted.python.failure import Failure

from loops_agent.config.model import Source
from loops_agent.config.schedule import period
from loops_agent.config.scheduler import SchedulerSettings
from loops_agent.errors import cause
from loops_agent.host import Host
from loops_agent.run.run import Options
from loops_agent.scheduler.job_schedule import WHOLE
from loops_agent.text import safe


@dataclass
class Watch:
    source: Source
    basis: object  # when this changes, it starts anew
    outputs: list[str]
    stop: Callable[[], None] | None = None
    problem: str = ""
    again_at: float | None = None


class Watching:
    """Calls *changed* on the reactor with a job's name and the run that it needs."""

    def __init__(self, host: Host, changed: Callable[[str, Options], None]) -> None:
        self._host, self._changed = host, changed
        self.watches: dict[str, Watch] = {}

    def keep(self, names: Iterable[str]) -> None:
        """Watch for those of the jobs *names* that ask for it, and for no others."""
        config, wanted = self._host.config, {}
        if sources := {name: source for name in names if (source := config.jobs[name].watched())}:
            writers = (*config.targets.values(), *config.sections.values())
            outputs = [path for writer in writers for path in writer.outputs(self._host.home)]
            for name, source in sources.items():
                wanted[name] = Watch(source, (config.basis(name), outputs), outputs)
        for name, watch in list(self.watches.items()):
            if name not in wanted or wanted[name].basis != watch.basis:
                self._end(self.watches.pop(name))
        for name in wanted.keys() - self.watches.keys():
            self.watches[name] = wanted[name]
            self._begin(name, wanted[name])

    def poll(self) -> None:
        """Try again where watching could not start. Each try makes the job run."""
        for name, watch in self.watches.items():
            if watch.again_at is not None and watch.again_at <= self._host.steady():
                self._begin(name, watch)

    def _end(self, watch: Watch) -> None:
        if watch.stop:
            stopped = self._host.in_background(watch.stop)
            stopped.addErrback(lambda failure: self._host.log.failure("Watching did not end well", failure))

    def _begin(self, name: str, watch: Watch) -> None:
        host, watch.again_at = self._host, None

        def tell(options: Options) -> None:
            if self.watches.get(name) is watch:
                self._changed(name, options)

        def changed(foreign: Callable[[str], bool], hints: Iterable[str] | None) -> None:
            if hints is None:
                host.reactor.callFromThread(tell, WHOLE)
            elif kept := frozenset(filter(foreign, hints)):
                host.reactor.callFromThread(tell, Options(hints=kept))

        def begun(outcome: Callable[[], None] | Failure | None) -> None:
            if outcome is None or isinstance(outcome, Failure):
                poll = host.config.section(SchedulerSettings).poll
                why = cause(outcome.value) if outcome and outcome.value else "This kind of source cannot be watched."
                if (problem := safe(f"{why} The job runs every {poll} instead.")) != watch.problem:
                    host.log.warn("{job}: {problem}", job=name, problem=problem)
                watch.problem, watch.again_at = problem, host.steady() + period(poll)
            else:
                watch.problem, watch.stop = "", outcome
            if self.watches.get(name) is not watch:
                self._end(watch)
            tell(WHOLE)  # for all that happened while nobody was watching

        def begin() -> Callable[[], None] | None:
            foreign = _foreign(watch.source.roots(host.home), watch.outputs)
            return watch.source.watch(host.home, host.secrets, partial(changed, foreign))

        host.in_background(begin).addBoth(begun)


def _foreign(roots: list[str], outputs: list[str]) -> Callable[[str], bool]:
    """A test for hints that are not about the agent's own writing, by which a job would start itself for ever."""
    inside = [
        os.path.join(root, output.relative_to(real))
        for root, real in ((root, os.path.realpath(root)) for root in roots)
        for output in (PurePath(os.path.realpath(path)) for path in outputs)
        if real in map(str, output.parents)
    ]
    below = tuple(path + os.sep for path in inside)
    return lambda hint: hint not in inside and not hint.startswith(below)
