"""What earlier versions stored opens whole."""

import json
import shutil
import tarfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from loops_agent.config import store
from loops_agent.config.secrets import Secrets
from loops_agent.home import Home
from loops_agent.state.database import connect
from loops_agent.testing.sandbox import Sandbox, counts, tree
from support.agent import cli, running_agent
from support.homes import HOMES, PLACE
from support.restoring import restore

OVERLAPPING = HOMES / "0.1.0-overlapping.tar.gz"  # made by that release, with the jobs that its agent.toml shows


@contextmanager
def unpacked(file, place):
    shutil.rmtree(place, ignore_errors=True)
    with tarfile.open(file) as archive:
        archive.extractall(place, filter="data")
    yield place
    shutil.rmtree(place)


@pytest.fixture(params=sorted(set(HOMES.iterdir()) - {OVERLAPPING}), ids=lambda path: path.name)
def home(request):
    with unpacked(request.param, PLACE):
        yield Home(PLACE / "home")


def test_a_kept_home_opens_whole_and_nothing_is_sent_again(home):
    with running_agent(home) as agent:
        jobs = {job["name"]: job for job in agent.api("GET", "/api/jobs/")[1]}
        assert (jobs["documents"]["last"]["created"], jobs["queued"]["pending"], jobs["queued"]["paused"]) == (
            2,
            2,
            True,
        )
        for job, known in {"documents": 2, "mail": 2, "published": 2, "people": 2}.items():
            result = agent.run(job)
            assert [result[key] for key in ("status", "created", "updated", "unchanged")] == ["ok", 0, 0, known], job
        versions = agent.request("GET", "/api/watch/versions?package_url=pkg:npm/example")[1]
        assert [each["version"] for each in json.loads(versions)] == ["1.1.0", "1.0.0"]
    assert Secrets(home).get(store.load(home).targets["office"]) == "an example"
    assert b"news.html" in (PLACE / "files/www/metadata/changelist_0000.xml").read_bytes()
    assert cli(home, "check").returncode == 0


def test_overlapping_jobs_of_the_first_release_send_only_what_it_had_overwritten(tmp_path):
    for order in (("all", "year", "whole", "lean"), ("lean", "whole", "year", "all")):
        with unpacked(OVERLAPPING, Path("/tmp/loops-agent-overlapping")) as place:
            sandbox, site = Sandbox(place), place / "home/site/resource_data"
            before = tree(site)
            results = {job: sandbox.run(job) for job in order}
            assert {job: (result.status, result.bytes > 0) for job, result in results.items()} == {
                job: ("ok", job == "whole") for job in order
            }
            after = tree(site)
            [new] = after.keys() - before.keys()
            assert before.items() <= after.items() and b"a.pdf" in after[new]
            assert all(set(counts(sandbox.run(job, audit=True))) == {"status", "unchanged"} for job in order)
            assert restore(sandbox, tmp_path / order[0], "year").created == 2

            assert counts(sandbox.run("held")) == {"status": "partial", "held": 3}
            assert sandbox.run("held", confirm_delete=True).deleted == 3
            with closing(connect(sandbox.home.state)) as db:
                dump = repr([db.execute(f"SELECT * FROM {name}").fetchall() for name in ("items", "memos", "changes")])
            assert "report.txt" in dump and "s3cr3t" not in dump
