"""An RQ worker that does batches of tasks and nothing else."""

import threading
import time
from contextlib import closing, suppress
from typing import Any

import msgspec
import redis
from rq import SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job
from rq.serializers import JSONSerializer

from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.watches.queue import protocol
from loops_agent.watches.queue.limiter import SharedLimiter
from loops_agent.watches.session import Session
from loops_agent.watches.settings import WatchSettings
from loops_agent.watches.tasks import Pool

GATHER_SECONDS = 0.02


class QueueWorker:
    """*settings* are this machine's: the queue, tokens, proxy and trust. Addresses and rates come with each batch."""

    def __init__(self, settings: WatchSettings, home: Home) -> None:
        self._settings, self._home = settings, home
        self._redis = self._connect()
        self._limiter = SharedLimiter(self._redis)
        self._name = self._job = ""
        self.stopping = False

    def _connect(self) -> Any:
        return protocol.connect(self._settings, self._home)

    def work(self) -> None:
        """Until a signal stops it. Raises `AgentError` if the queue cannot be used at the start."""
        owner = self

        class OnlyBatches(Job):
            """RQ would import and call whatever a job names, and its callbacks."""

            success_callback = failure_callback = stopped_callback = None

            def perform(self) -> None:
                if self.func_name != protocol.FUNCTION:
                    raise AgentError("This job is not from loops agent, or is from another version.")
                owner.perform(self.id, msgspec.convert(self.args[0], protocol.Batch))

        class Worker(SimpleWorker):
            def subscribe(self) -> None:
                """No remote commands: RQ can hang at exit while it closes the connection that listens for them."""

            def request_stop(self, signum: Any, frame: Any) -> None:
                owner.stopping = True
                super().request_stop(signum, frame)  # type: ignore[no-untyped-call, unused-ignore]

        try:
            self._redis.ping()
        except redis.RedisError as error:
            raise protocol.failure(self._settings, error) from error
        threading.Thread(target=self._beat_on, name="heartbeat", daemon=True).start()
        while not self.stopping:  # RQ gives up when the server goes away in the middle of a job
            with suppress(redis.RedisError, StopRequested), closing(self._connect()) as connection:
                time.sleep(1 if self._name else 0)
                worker = Worker(protocol.NAME, connection=connection, serializer=JSONSerializer, job_class=OnlyBatches)
                worker.max_connection_wait_time = 2
                self._name = self._name or worker.name
                self._beat()
                worker.work()
        with suppress(redis.RedisError):
            self._redis.zrem(protocol.WORKERS, self._name)

    def perform(self, job: str, batch: protocol.Batch) -> None:
        """Outcomes go back as they come, so a worker that is killed takes only unfinished tasks with it."""
        self._job, left = job, len(batch.tasks)
        try:
            self._beat()
            with closing(Pool(Session(batch.directions, self._settings, self._home, self._limiter))) as pool:
                pool.submit(batch.tasks)
                while left:
                    if outcomes := pool.outcomes(1):
                        with self._redis.pipeline() as pipeline:
                            pipeline.rpush(batch.reply, msgspec.json.encode(outcomes))
                            pipeline.expire(batch.reply, protocol.KEEP_SECONDS).execute()
                        left -= len(outcomes)
                        time.sleep(GATHER_SECONDS if left > 4 else 0)
                    else:
                        self._redis.ping()  # or it would wait at the limiter for a queue that is gone
        finally:
            self._job = ""
            with suppress(redis.RedisError):
                self._redis.delete(protocol.working_on(job))

    def _beat(self) -> None:
        now, job = self._redis.time()[0], self._job
        with self._redis.pipeline() as pipeline:
            if self._name:
                pipeline.zadd(protocol.WORKERS, {self._name: now + protocol.LEASE_SECONDS})
            pipeline.zremrangebyscore(protocol.WORKERS, 0, now)
            if job:
                pipeline.set(protocol.working_on(job), 1, ex=protocol.LEASE_SECONDS)
            pipeline.execute()
        self._limiter.renew()

    def _beat_on(self) -> None:
        while True:
            time.sleep(protocol.BEAT_SECONDS)
            with suppress(redis.RedisError):
                self._beat()
