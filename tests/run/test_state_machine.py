"""A user who changes things, with two homes, three jobs and two targets. `make soak` runs it for much longer.

The model keeps its own account of what the deletion guard must hold, from the source and the target alone.
"""

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from loops_agent.errors import Cancelled
from loops_agent.net import retry
from loops_agent.testing.sandbox import Sandbox, tree, write
from support.faulty import FaultySite

EXAMPLES = int(os.environ.get("SOAK_EXAMPLES", 40))
DISKS = st.sampled_from(["one", "one", "one", "two", "three"])
JOBS = st.sampled_from([0, 0, 0, 1, 2])
TROUBLES = st.sampled_from([None, None, None, "down", "down", "full", "deaf", "stopped"])
SHARES = st.sampled_from([0.1, 0.4, 0.4, 0.6, 0.6, 0.9, 1])


@dataclass
class Job:
    sandbox: Sandbox
    machine: str
    name: str
    disks: list
    settings: dict = field(default_factory=lambda: {"delete": True, "target": "server", "metadata": {"project": "a"}})
    exclude: list = field(default_factory=list)
    seen: set = field(default_factory=set)  # at some run, and not deleted since
    held: set = field(default_factory=set)  # what the guard must hold
    reported: set = field(default_factory=set)  # of those, what a run has reported as held
    confirmed: set = field(default_factory=set)
    shown: list = field(default_factory=list)  # each hold that the user has seen: its number and its items
    events: set = field(default_factory=set)  # what watching has to report


class User(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.site, self.count = Path(tempfile.mkdtemp()).resolve(), FaultySite(), 0
        self.disks, self.away, self.bin = (self.folder / name for name in ("disks", "away", "bin"))
        desk, laptop = Sandbox(self.folder / "desk"), Sandbox(self.folder / "laptop")
        self.jobs = [
            Job(desk, "desk", "documents", ["one", "two"]),
            Job(desk, "desk", "photos", ["three"]),
            Job(laptop, "laptop", "documents", ["one"]),
        ]
        targets = {"server": self.site.settings, "usb": {"type": "loops", "url": (self.folder / "usb").as_uri()}}
        for job in self.jobs:
            job.sandbox.configure(machine=job.machine, targets=targets)
            self.save(job)

    def teardown(self):
        self.site.__exit__()
        shutil.rmtree(self.folder)

    def save(self, job):
        source = {"directories": [str(self.disks / disk) for disk in job.disks], "exclude": job.exclude}
        job.sandbox.folder_job(job.name, source, **job.settings)

    def changed(self, *paths):
        for job in self.jobs:
            job.events.update(map(str, paths))

    def files(self, disk):
        return sorted(path for path in (self.disks / disk).rglob("*") if path.is_file())

    def fill(self, disk, number):
        for _ in range(number):
            self.count += 1
            name = f"{'abc'[self.count % 3]}/{self.count}.{'txt' if self.count % 4 else 'bak'}"
            self.changed(write(self.disks / disk / name, b"file %d" % self.count))

    def at_target(self, job, kind="data"):
        prefix = f"resource_{kind}/{job.machine}/filesystem{self.disks}/"
        if job.settings["target"] == "usb":
            everything = tree(self.folder / "usb" / prefix)
        else:
            everything = {n[len(prefix) + 1 :]: data for n, data in dict(self.site.files).items() if prefix in n}
        return {name: data for name, data in everything.items() if name.partition("/")[0] in job.disks}

    @initialize(size=st.sampled_from([8, 12, 30]))
    def begin(self, size):
        for disk in ("one", "two", "three"):
            self.fill(disk, size)
        for number in range(len(self.jobs)):
            self.run_by_hand(number, None)

    @rule(disk=DISKS, number=st.sampled_from([1, 3, 12]))
    def add(self, disk, number):
        if (self.disks / disk).exists():
            self.fill(disk, number)

    @rule(disk=DISKS, content=st.sampled_from([b"", b"one", b"two", bytes(300_000)]))
    def edit(self, disk, content):
        self.changed(*(write(path, content) for path in self.files(disk)[:2]))

    @rule(disk=DISKS, share=SHARES)
    def remove(self, disk, share):
        files = self.files(disk)
        for path in files[: round(len(files) * share)]:
            write(self.bin / path.relative_to(self.disks), path.read_bytes())
            path.unlink()
            self.changed(path)

    @precondition(lambda self: self.bin.exists())
    @rule()
    def bring_back(self):
        for name, content in tree(self.bin).items():
            if (self.disks / name.partition("/")[0]).exists():
                self.changed(write(self.disks / name, content))
        shutil.rmtree(self.bin)

    @rule(disk=DISKS, old=st.sampled_from("abc"), new=st.sampled_from("abcd"))
    def rename_folder(self, disk, old, new):
        old, new = self.disks / disk / old, self.disks / disk / new
        if old.exists() and not new.exists():
            self.changed(old, old.rename(new))

    @rule(disk=DISKS, other=st.sampled_from([None, "empty", "another", "another"]))
    def unplug_or_replug(self, disk, other):
        """The mount point goes, stays empty, or gets another disk."""
        place, away = self.disks / disk, self.away / disk
        self.changed(place)
        if away.exists():
            shutil.rmtree(place, ignore_errors=True)
            away.rename(place)
            return
        number = len(self.files(disk))
        self.away.mkdir(exist_ok=True)
        place.rename(away)
        if other:
            place.mkdir()
            self.fill(disk, number if other == "another" else 0)

    @rule(number=JOBS, what=st.sampled_from(["delete", "project", "exclude", "target"]))
    def change_setting(self, number, what):
        job = self.jobs[number]
        if what == "delete":
            job.settings["delete"] = not job.settings["delete"]
        elif what == "project":
            job.settings["metadata"] = {"project": "b" if job.settings["metadata"]["project"] == "a" else "a"}
        elif what == "exclude":
            job.exclude = [] if job.exclude else ["*.bak"]
        elif job.settings["target"] == "server":
            job.settings["target"] = "usb"
            job.held, job.shown = set(), []
        job.events.update(str(self.disks / disk) for disk in job.disks)
        self.save(job)

    @rule(number=JOBS, trouble=TROUBLES)
    def run_by_hand(self, number, trouble):
        self.run(self.jobs[number], trouble)

    @rule(number=JOBS, trouble=TROUBLES)
    def run_by_retry(self, number, trouble):
        self.run(self.jobs[number], trouble, pending_only=True)

    @rule(number=JOBS, trouble=TROUBLES)
    def run_by_watching(self, number, trouble):
        job = self.jobs[number]
        self.run(job, trouble, hints=frozenset(job.events))

    @precondition(lambda self: any(job.shown for job in self.jobs))
    @rule(late=st.booleans(), trouble=TROUBLES)
    def confirm(self, late, trouble):
        job = next(job for job in self.jobs if job.shown)
        number, items = job.shown[0 if late else -1]
        job.shown, job.confirmed, job.held = [], job.confirmed | items, job.held - items
        self.run(job, trouble, confirm_delete=True, **({"hold": number} if number else {}))

    def make_trouble(self, trouble):
        def deaf(request):  # the worst kind: the server does its work, and the agent does not hear of it
            if request.command == "PUT":
                request.store()
            elif request.command == "DELETE":
                self.site.files.pop(request.name, None)
            return request.drop()

        first = len(self.site.seen)
        self.site.fault = {
            "down": lambda request: request.answer(401),
            "full": lambda request: request.command == "PUT" and request.answer(507),
            "deaf": lambda request: (len(self.site.seen) - first) % 3 == 0 and deaf(request),
        }.get(trouble, lambda request: False)

    def run(self, job, trouble, **options):
        def stop_early(run):
            calls = iter(range(4))

            def check():
                if next(calls, None) is None:
                    raise Cancelled

            run.check_cancelled = check

        self.make_trouble(trouble)
        before, source = (
            self.at_target(job),
            {n: c for n, c in tree(self.disks).items() if n.split("/")[0] in job.disks},
        )
        result = job.sandbox.run(job.name, stop_early if trouble == "stopped" else None, **options)
        after, has_crawled = self.at_target(job), not options.get("pending_only") and result.status != "cancelled"
        deleted, missing = before.keys() - after.keys(), before.keys() - source.keys()

        job.held, job.confirmed = job.held - source.keys(), job.confirmed - source.keys()
        job.reported &= job.held
        if has_crawled and job.settings["delete"]:
            self.expect_hold(job, missing, options.get("hints"))
        assert not deleted & source.keys(), "a file that the source has was deleted"
        assert not deleted & job.reported, "a hold released itself"
        assert not (options.get("confirm_delete") and deleted & job.held), "a confirmation went beyond its hold"
        assert not deleted & job.held, "a mass deletion was not held"
        assert not deleted or job.settings["delete"]
        assert all((self.disks / name.partition("/")[0]).exists() for name in deleted), "a missing disk was deleted"
        offered = {name: data for name, data in source.items() if not (job.exclude and name.endswith(".bak"))}
        if deleted and "hints" not in options:
            assert offered.keys() <= after.keys(), "files were deleted while others had not arrived"

        job.seen = (job.seen | source.keys() | before.keys()) - deleted
        if result.held:
            job.shown.append((getattr(result, "hold", 0), missing - deleted))
            job.reported = set(job.held)
        if has_crawled and result.status != "failed":
            job.events = set()
        if result.status == "ok" and has_crawled and "hints" not in options:
            self.check_delivered(job, offered, after)
            assert not job.settings["delete"] or after.keys() <= source.keys()

    def expect_hold(self, job, missing, hints):
        """Over half, and at least five, of one disk."""
        if hints is not None:
            missing = {name for name in missing if hints & set(map(str, (self.disks / name / "_").parents))}
        for disk in (disk for disk in job.disks if (self.disks / disk).exists()):
            gone, known = ({name for name in names if name.startswith(disk)} for names in (missing, job.seen))
            if len(gone) >= 5 and 2 * len(gone) > len(known):
                job.held |= gone - job.confirmed

    def check_delivered(self, job, offered, there):
        metadata = self.at_target(job, "meta")
        for name, content in offered.items():
            assert there[name] == content
            assert hashlib.sha256(content).hexdigest().encode() in metadata[f"{name}.xml"]
            assert f'"project">{job.settings["metadata"]["project"]}<'.encode() in metadata[f"{name}.xml"]


@pytest.mark.timeout(100 + 10 * EXAMPLES)
def test_nothing_is_lost_whatever_the_user_changes(monkeypatch):
    monkeypatch.setattr(retry, "TRANSFER_PAUSES", (0.001,))
    chosen = settings(max_examples=EXAMPLES, stateful_step_count=30, suppress_health_check=list(HealthCheck))
    run_state_machine_as_test(seed(int(os.environ.get("SOAK_SEED", 1)))(User), settings=chosen)
