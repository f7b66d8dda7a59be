"""The agent's side of the queue. A batch that is neither waiting nor in a living worker's hands is sent again."""

import itertools
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import msgspec
import redis
from rq import Queue
from rq.job import Job

from loops_agent.errors import AgentError
from loops_agent.run.run import Run
from loops_agent.text import safe
from loops_agent.watches.model import METADATA, SCAN, VERSIONS, Directions, Outcome, Task
from loops_agent.watches.queue import protocol
from loops_agent.watches.settings import WatchSettings

BATCH_TASKS = {VERSIONS: 128, METADATA: 16, SCAN: 4}
MAX_LOSSES = 4  # then the task itself is taken for the cause
PATIENCE_SECONDS = 15  # without a queue, or without any worker
_PICKING_UP = 3  # seconds between leaving the queue and the worker's first sign


class QueuePool:
    """Like `tasks.Pool`."""

    def __init__(self, run: Run, settings: WatchSettings) -> None:
        self._run, self._settings, self._directions = run, settings, Directions.of(settings)
        self._redis = protocol.connect(settings, run.home)
        self._queue = protocol.queue_on(self._redis)
        self._reply = f"{protocol.NAME}:outcomes:{uuid.uuid4().hex}"
        self._open: dict[int, Task] = {}
        self._unsent: list[int] = []
        self._jobs: dict[str, tuple[list[int], float]] = {}  # its tasks, and when it was last seen
        self._losses: Counter[int] = Counter()
        self._served = time.monotonic()  # when the queue last had a worker
        self._surveyed = 0.0
        self.window = 2

    def submit(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self._open[task.id] = task
            self._unsent.append(task.id)

    def outcomes(self, seconds: float) -> list[Outcome]:
        """Raises `AgentError` if the work cannot go on. It then stays due."""
        found: list[Outcome] = []
        try:
            self._send()
            if first := self._redis.blpop([self._reply], seconds):
                found += self._accept([first[1]])
                found += self._accept(self._redis.lpop(self._reply, 1000) or [])
            if time.monotonic() > self._surveyed + protocol.BEAT_SECONDS:
                self._survey(found)
        except redis.RedisError as error:
            self._surveyed = time.monotonic()
            if not found and (isinstance(error, redis.AuthenticationError) or self._waited_in_vain()):
                raise protocol.failure(self._settings, error) from error
            self._run.sleep(seconds)
        else:
            if not found and self._waited_in_vain():
                command = f"loops-agent worker --queue {self._settings.queue}"
                raise AgentError(f"No worker listens on the queue. Start one with: {command}")
        return found

    def close(self) -> None:
        with suppress(redis.RedisError), self._redis.pipeline() as pipeline:
            for job in self._jobs:
                pipeline.lrem(self._queue.key, 0, job).expire(Job.key_for(job), protocol.KEEP_SECONDS)
            pipeline.delete(self._reply).execute()
        self._redis.close()

    def _waited_in_vain(self) -> bool:
        return self._surveyed > self._served + PATIENCE_SECONDS

    def _send(self) -> None:
        def kind(task: Task) -> tuple[str, int, int]:
            return task.package.type, task.depth, task.id if self._losses[task.id] >= 2 else -1  # a suspect goes alone

        jobs, batches = [], {}
        tasks = sorted((self._open[number] for number in self._unsent if number in self._open), key=kind)
        for (_, depth, _), group in itertools.groupby(tasks, kind):
            while some := list(itertools.islice(group, BATCH_TASKS[depth])):
                name, batch = uuid.uuid4().hex, protocol.Batch(self._directions, some, self._reply)
                batches[name] = [task.id for task in some], time.monotonic()
                jobs.append(
                    Queue.prepare_data(
                        protocol.FUNCTION,
                        [msgspec.to_builtins(batch)],
                        job_id=name,
                        description=f"{len(some)} of {some[0].package.type} at depth {depth}",
                        timeout=-1,  # each request has its own
                        result_ttl=0,
                        ttl=24 * 3600,
                        failure_ttl=protocol.KEEP_SECONDS,
                    )
                )
        if jobs:
            self._queue.enqueue_many(jobs)
        self._jobs |= batches
        self._unsent = []

    def _accept(self, messages: list[bytes]) -> list[Outcome]:
        found = []
        for message in messages:
            with suppress(msgspec.DecodeError):  # its tasks will count as lost
                found += msgspec.json.decode(message, type=list[Outcome])
        for outcome in found:
            outcome.error = outcome.error and safe(outcome.error)
        return [outcome for outcome in found if self._open.pop(outcome.id, None)]

    def _survey(self, found: list[Outcome]) -> None:
        self._jobs = {job: known for job, known in self._jobs.items() if any(n in self._open for n in known[0])}
        with self._redis.pipeline() as pipeline:
            pipeline.time().zrange(protocol.WORKERS, 0, -1, withscores=True).llen(self._reply)
            for job in self._jobs:
                pipeline.lpos(self._queue.key, job).exists(protocol.working_on(job))
            (server_time, _), workers, unread, *signs = pipeline.execute()
        now = self._surveyed = time.monotonic()
        if living := sum(until > server_time for _, until in workers):
            self._served, self.window = now, max(2, living)
        for (job, (numbers, seen)), place, working in zip(
            list(self._jobs.items()), signs[::2], signs[1::2], strict=True
        ):
            if place is not None or working:
                self._jobs[job] = numbers, now
            elif now > seen + _PICKING_UP and not unread:
                del self._jobs[job]
                self._run.log("info", "A batch was lost with its worker or the queue, and is sent again.")
                self._lose([number for number in numbers if number in self._open], found)

    def _lose(self, numbers: list[int], found: list[Outcome]) -> None:
        self._losses.update(numbers)
        for number in numbers:
            if self._losses[number] < MAX_LOSSES:
                self._unsent.append(number)
            else:
                del self._open[number]
                found.append(Outcome(number, "Workers keep failing on it. See their output, and check their version."))
