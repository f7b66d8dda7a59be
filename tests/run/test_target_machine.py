"""Two overlapping jobs, a target that others change and roll back, and homes that are copied and restored."""

import os
import shutil
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from loops_agent.net import retry
from loops_agent.state import problems
from loops_agent.state.database import connect, migrate
from loops_agent.testing.sandbox import Sandbox, tree, write
from support.faulty import FaultySite
from support.restoring import restore

EXAMPLES = int(os.environ.get("SOAK_EXAMPLES", 40))
NAMES = st.sampled_from(["a", "b.txt", "shared/c", "shared/d"])
JOBS = ("job", "part")


class World(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.site, self.count = Path(tempfile.mkdtemp()).resolve(), FaultySite(), 0
        self.sandbox = Sandbox(self.folder / "first")
        self.files = self.sandbox.files
        self.snapshot = self.backup = None
        self.tampered = set()  # the jobs whose daily audit is taken to be due
        self.unrecorded = set()  # names that the ledger may not know to be at the target
        self.confirmed = []  # moments, with what a restore must give for them

    def teardown(self):
        self.site.__exit__()
        shutil.rmtree(self.folder)

    @initialize(compress=st.booleans())
    def begin(self, compress):
        self.sandbox.set("targets", "there", self.site.settings | {"compress": compress})
        for job, folder in zip(JOBS, (self.files, self.files / "shared"), strict=True):
            self.sandbox.folder_job(job, {"directories": [str(folder)]}, target="there", delete=True)
        for name in ("a", "shared/c", "shared/stays"):
            self.edit(name, 1)
        self.settle()

    @rule(name=NAMES, repeats=st.sampled_from([1, 1, 100]))
    def edit(self, name, repeats):
        self.count += 1
        write(self.files / name, b"%04d" % self.count * repeats, age=100_000 - 10 * self.count)

    @rule(name=NAMES)
    def remove(self, name):
        (self.files / name).unlink(missing_ok=True)

    @rule(
        name=NAMES, kind=st.sampled_from(["data", "data", "meta"]), content=st.sampled_from([None, b"else", b"other"])
    )
    def tamper(self, name, kind, content):
        path = f"/resource_{kind}/pc/filesystem{self.files}/{name}{'.xml' * (kind == 'meta')}"
        if content and kind == "data" and path in self.site.files:
            self.site.files[path], self.site.dates[path] = content, 7
        else:
            self.site.files.pop(path, None)
        self.tampered, self.confirmed = set(JOBS), []

    @rule()
    def take_snapshot(self):
        self.snapshot = dict(self.site.files), dict(self.site.dates), set(self.tampered)

    @precondition(lambda self: self.snapshot)
    @rule(empty=st.sampled_from([False, False, True]))
    def roll_back(self, empty):
        self.site.files, self.site.dates = ({} if empty else dict(part) for part in self.snapshot[:2])
        self.tampered, self.confirmed = self.tampered | self.snapshot[2], []

    @rule()
    def back_up_home(self):
        self.count += 1
        self.backup = shutil.copytree(self.sandbox.home.path, self.folder / f"backup{self.count}")

    @precondition(lambda self: self.backup)
    @rule(elsewhere=st.booleans())
    def restore_home(self, elsewhere):
        if elsewhere:
            self.count += 1
            self.sandbox = Sandbox(self.folder / f"computer{self.count}")
        shutil.rmtree(self.sandbox.home.path)
        shutil.copytree(self.backup, self.sandbox.home.path)
        self.unrecorded, self.tampered = {"a", "b.txt", "shared/c", "shared/d"}, set(JOBS) if self.tampered else set()

    @rule(job=st.sampled_from(JOBS), deaf=st.sampled_from([0, 0, 0, 2, 3, 5]))
    def run_job(self, job, deaf):
        self.run(job, deaf)

    def run(self, job, deaf=0, **options):
        def lose_answer(request):
            if deaf and (len(self.site.requests) - first) % deaf == 0:
                request.body()
                request.answer = lambda *_, **__: request.drop()

        first, self.site.any_fault = len(self.site.requests), lose_answer
        result = self.sandbox.run(job, audit=job in self.tampered, **options)
        self.site.any_fault = lambda request: False
        if result.status == "ok":
            self.tampered -= {job}
            offered = {name: data for name, data in tree(self.files).items() if job == "job" or "/" in name}
            assert offered.items() <= self.restored().items()
        return result

    def restored(self, at=""):
        self.count += 1
        restore(self.sandbox, to := self.folder / f"restored{self.count}", at=at)
        return tree(to / "files")

    @rule()
    def settle(self):
        """The user says yes to every question."""
        for job in JOBS * 3:
            if self.run(job, confirm_delete=True).status != "ok":
                with closing(connect(self.sandbox.home.state)) as db:
                    migrate(db, problems.PROBLEMS)
                    problems.allow_replacing(db, job)
                self.tampered.add(job)
        self.site.seen.clear()
        assert [self.run(job).status for job in JOBS] == ["ok", "ok"] and not self.site.names()
        source = tree(self.files)
        assert self.site.holds(self.files).keys() - source.keys() <= self.unrecorded
        time.sleep(0.002)
        self.confirmed = [*self.confirmed[-2:], (datetime.now(UTC).isoformat(), source)]
        for at, state in self.confirmed:
            found = self.restored(at)
            assert state.items() <= found.items() and found.keys() - state.keys() <= self.unrecorded


@pytest.mark.timeout(100 + 10 * EXAMPLES)
def test_ok_is_true_and_what_was_confirmed_can_be_restored(monkeypatch):
    monkeypatch.setattr(retry, "TRANSFER_PAUSES", (0.001,))
    chosen = settings(
        max_examples=EXAMPLES, stateful_step_count=25, suppress_health_check=list(HealthCheck), deadline=None
    )
    run_state_machine_as_test(seed(int(os.environ.get("SOAK_SEED", 1)))(World), settings=chosen)
