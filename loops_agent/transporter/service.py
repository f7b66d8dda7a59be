"""The transporter service."""

from twisted.internet.defer import Deferred

from loops_agent.config.model import Target
from loops_agent.run.run import Run
from loops_agent.workers import RunService


class TransporterService(RunService):
    """`perform` runs a transfer job."""

    name = "transporter"

    def test(self, run: Run, target: Target) -> Deferred[str]:
        """Fire with a sentence on what works, or fail with an `AgentError` that names the cause."""
        return self.ask(run, target.test)
