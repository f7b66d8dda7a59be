"""A restore without the time that a command takes to start."""

from loops_agent.config import store
from loops_agent.restore.job import NAME, RestoreJob
from loops_agent.run.run import Run
from loops_agent.run.runner import execute


def restore(sandbox, to, job="job", **settings):
    order = RestoreJob(job=job, to=str(to), **settings)
    return execute(Run(sandbox.home, store.load(sandbox.home), NAME, None, order), recorded=False)
