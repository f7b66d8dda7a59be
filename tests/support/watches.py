"""Watches in a sandbox, a real queue and real workers."""

import json
import os
import shutil
import subprocess
from contextlib import closing, contextmanager

import redis

from loops_agent import standalone
from loops_agent.config import store
from loops_agent.run.runner import execute
from loops_agent.state.database import connect
from loops_agent.testing.sandbox import tree
from loops_agent.watches import purls
from loops_agent.watches.job import WatchJob
from loops_agent.watches.queue.protocol import WORKERS
from loops_agent.watches.store import RUN, Watches
from support.processes import free_port, program, serving, wait_until


class Watching:
    """Public registries are off in every configuration that this writes."""

    def __init__(self, sandbox, addresses):
        self.sandbox, self.home, self._settings = sandbox, sandbox.home, {}
        self.configure(target="local", registries=addresses)

    def configure(self, **keys):
        self._settings |= keys | {"public": False}
        assert all(url.startswith("http://127.0.0.1:") for url in self._settings["registries"].values())
        self.sandbox.configure(watch=self._settings)

    @contextmanager
    def store(self):
        with closing(connect(self.home.state)) as db:
            yield Watches(db)

    def sql(self, statement, *values):
        with closing(connect(self.home.state)) as db:
            return db.execute(statement, values).fetchall()

    def add(self, *texts, **options):
        with self.store() as watches:
            return watches.add(map(purls.parse, texts), **options)

    def get(self, purl):
        with self.store() as watches:
            return watches.get(purls.parse(purl))

    def versions(self, purl):
        """The highest first, each with how it was withdrawn."""
        with self.store() as watches:
            return {each.version: each.withdrawn for each in watches.versions(self.get(purl))}

    def check(self):
        with self.store() as watches:
            watches.ask()
        return self.run()

    def run(self):
        """Do what is due."""
        with standalone.runner(self.home, store.load(self.home)) as runner:
            self.last = runner.new_run(RUN, job=WatchJob())
            return execute(self.last)

    def delivered(self):
        files = tree(self.home.site / "resource_data/pc/packages")
        return {path: json.loads(content) for path, content in files.items() if path.endswith(".json")}


class Queue:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url, self.client = f"redis://127.0.0.1:{self.port}", redis.Redis("127.0.0.1", self.port)

    def serving(self, *options):
        """Keeps nothing when it ends."""
        server = program("valkey-server" if shutil.which("valkey-server") else "redis-server")
        words = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", self.folder, *options]
        return serving([server, *words], self.port, stdout=subprocess.DEVNULL)

    @contextmanager
    def workers(self, number, *words, home="no-home", **variables):
        before = set(self.client.zrange(WORKERS, 0, -1))
        command = [program("loops-agent"), "--home", self.folder / home, "worker", "--queue", self.url, *words]
        with (self.folder / "workers.txt").open("a") as log:
            options = {"stdout": log, "stderr": log, "env": os.environ | variables, "cwd": self.folder}
            processes = [subprocess.Popen(command, **options) for _ in range(number)]
        try:
            wait_until(lambda: len(set(self.client.zrange(WORKERS, 0, -1)) - before) == number)
            yield processes
        finally:
            for process in processes:
                process.kill()
                process.wait()
