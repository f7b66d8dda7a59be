"""The loader service."""

from collections import deque
from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred, DeferredLock

from loops_agent.errors import AgentError
from loops_agent.loader import boot
from loops_agent.loader.launch import restart_mark
from loops_agent.loader.restart import Restart
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.loader.settings import Command, SoftwareJob
from loops_agent.run.run import Observer, Options, Run
from loops_agent.scheduler.service import ScheduledHost
from loops_agent.state.history import Event, Result
from loops_agent.workers import RunService

BY_HAND = "(software)"  # the name of runs that are no job of `agent.toml`, where no name can look like this
SHOWN_EVENTS = 500


class Output(Observer):
    """The latest software run and what it has said."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.events: deque[Event] = deque(maxlen=SHOWN_EVENTS)

    def event(self, run: Run, event: Event) -> None:
        self.events.append(event)


class LoaderService(RunService):
    """`perform` runs a software job, and puts what it has changed into force."""

    name = "loader"

    def __init__(self, agent: ScheduledHost) -> None:
        super().__init__(agent.reactor)
        self._agent = agent
        self._taking_up = DeferredLock()
        self.restart = Restart(agent, lambda: bool(self._working))
        self.output: Output | None = None
        self.available: dict[str, str] = {}  # what `updates` last found
        self.checked: float | None = None

    def startService(self) -> None:
        super().startService()  # type: ignore[no-untyped-call]
        self._reactor.callLater(0, restart_mark(self._agent.home).unlink, missing_ok=True)  # when all have started
        if Switch.of(self._agent.home).failure:
            self._report_failure()

    @property
    def busy(self) -> bool:
        return bool(self._working) or self._taking_up.locked or self.restart.imminent

    def install(self, *packages: str, dry_run: bool = False) -> Deferred[Result]:
        return self._command("install", packages, Options(dry_run))

    def update(self, *packages: str, dry_run: bool = False) -> Deferred[Result]:
        """Without *packages*, all plug-ins."""
        return self._command("update", packages, Options(dry_run))

    def remove(self, *packages: str, dry_run: bool = False, confirm: bool = False) -> Deferred[Result]:
        """Without *confirm*, a plug-in that a job uses stays, and the result says so."""
        return self._command("remove", packages, Options(dry_run, confirm_delete=confirm))

    def rollback(self, dry_run: bool = False, confirm: bool = False) -> Deferred[Result]:
        return self._command("rollback", (), Options(dry_run, confirm_delete=confirm))

    def updates(self) -> Deferred[dict[str, str]]:
        """Ask the sources. Fires with the version that an update would bring, by package."""
        from loops_agent.loader.prepare import updates

        def keep(found: dict[str, str]) -> dict[str, str]:
            self.available, self.checked = found, self._reactor.seconds()
            return found

        return self.ask(self._agent.new_run(BY_HAND), updates).addCallback(keep)

    def cancel(self) -> None:
        """Stop all that it is doing. What has not been switched to is thrown away."""
        for run in self._working:
            run.cancel()

    def new_run(self, job: SoftwareJob, options: Options | None = None) -> Run:
        """A run of *job* for `perform`, although `agent.toml` does not have it."""
        job.check()
        if self.restart.imminent:
            raise AgentError("The agent is about to restart. Try again when it is back.")
        run = self._agent.new_run(BY_HAND, options, job)
        self._agent.scheduler.lately.append(run.result)  # so that its number is known at once
        return run

    def perform(self, run: Run, work: Callable[[Run], None] | None = None) -> Deferred[Result]:
        def take_up(outcome: Any) -> Deferred[Result]:
            taken = self._taking_up.run(self._take_up)
            taken.addErrback(lambda failure: self._agent.log.failure("New software is not in force", failure))
            return taken.addCallback(lambda _: outcome)

        self.output = Output(run)
        run.observers.append(self.output)
        return super().perform(run, work).addBoth(take_up)

    def _command(self, command: Command, packages: tuple[str, ...], options: Options) -> Deferred[Result]:
        async def perform() -> Result:
            return await self.perform(self.new_run(SoftwareJob(command=command, packages=list(packages)), options))

        return Deferred.fromCoroutine(perform())

    def _report_failure(self) -> None:
        """As a failed run, so that the log and the notifications have it."""
        from loops_agent.loader.trial import report_failure

        def work(run: Run) -> None:
            if failure := report_failure(run.home):
                self._reactor.callFromThread(self._agent.notices.set, "update", failure)
                raise AgentError(failure)

        self.perform(self.new_run(SoftwareJob(command="rollback")), work)

    async def _take_up(self) -> None:
        if not (self.running and boot.used) or self.restart.imminent:
            return
        switch = await self._agent.in_thread(Switch.of, self._agent.home)
        if switch.latest == boot.used[-1].name:
            return
        latest = PackageSet(self._agent.home, switch.latest)
        # Jobs that are disabled may be waiting for the new plug-in, and only a new start looks at them again.
        at_once = switch.pending is None and not self._agent.config.disabled
        if at_once and await self._agent.in_thread(_only_adds, boot.used[-1], latest):
            boot.use_plugins(str(latest.home.path), latest.name)
            await self._agent.reload()
        else:
            self.restart.request()


def _only_adds(old: PackageSet, new: PackageSet) -> bool:
    """Python cannot unload a module, so anything else needs a restart."""
    from loops_agent.loader.change import differences
    from loops_agent.loader.packages import Inventory

    before = Inventory(old)
    changes = differences(before, Inventory(new, before.base))
    return all(difference.change == "created" and not difference.concerns_start for difference in changes)
