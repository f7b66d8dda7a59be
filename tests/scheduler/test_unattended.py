"""A real agent, and the commands without one."""

import json
import threading

import pytest

from loops_agent.testing.sandbox import write
from support.agent import cli, running_agent
from support.processes import wait_until


@pytest.fixture(params=["alone", "through the agent"])
def home(request, sandbox):
    if request.param != "alone":
        request.getfixturevalue("agent")
    return sandbox.home


@pytest.fixture
def stalled(site, sandbox):
    """Until it is set, the site answers nothing."""
    write(sandbox.files / "a", b"x")
    release = threading.Event()
    site.fault = lambda request: not release.wait(200)
    yield release
    release.set()


def run(home, *words):
    done = cli(home, "run", "job", "--json", *words)
    result = json.loads(done.stdout)
    return done.returncode, result["status"], result["message"]


def job(agent):
    return agent.api("GET", "/api/jobs/")[1][0]


def test_run_heeds_conditions_and_pauses(sandbox, home, tmp_path):
    sandbox.folder_job(conditions={"path_exists": str(tmp_path / "disk")})
    assert run(home) == (1, "postponed", f"Waiting for {tmp_path}/disk to exist.")
    assert "Everything is paused until 2" in cli(home, "pause", "--for", "2 hours").stdout
    (tmp_path / "disk").mkdir()
    assert run(home)[:2] == (1, "postponed")
    assert "(paused) Everything is paused" in cli(home, "status").stdout
    assert run(home, "--force")[:2] == (0, "ok")
    assert cli(home, "resume").returncode == 0
    assert run(home)[:2] == (0, "ok")


def test_a_hung_run_fails_at_its_time_limit(sandbox, home, stalled):
    sandbox.folder_job(target="there", timeout="1 second")
    assert run(home) == (1, "failed", "The run was stopped at its time limit of 1 second.")


def test_watching_delivers_just_what_changed(sandbox, site, agent):
    write(sandbox.files / "quiet/a", b"x")
    sandbox.folder_job(target="there", watch=True)
    wait_until(lambda: job(agent)["last"])
    (sandbox.files / "new/deep").mkdir(parents=True)
    (sandbox.files / "new/deep/b").write_bytes(b"y")
    wait_until(lambda: "new/deep/b" in site.holds(sandbox.files) and job(agent)["state"] == "idle")
    assert (job(agent)["last"]["unchanged"], job(agent)["watching"]) == (0, True)
    assert site.names().count("b") == 1


def test_what_is_owed_is_delivered_when_the_target_is_back(sandbox, site, agent):
    write(sandbox.files / "a", b"x")
    site.fault = lambda request: request.answer(401)
    sandbox.folder_job(target="there", schedule="every 1 day")
    assert wait_until(lambda: job(agent)["last"])["status"] == "failed"
    site.fault = lambda request: False
    wait_until(lambda: site.holds(sandbox.files) == {"a": b"x"})


def test_stopping_ends_a_hung_run_and_the_next_start_finishes_it(sandbox, site, stalled):
    sandbox.folder_job(target="there", schedule="every 1 day")
    with running_agent(sandbox.home) as agent:
        wait_until(lambda: site.seen)
        agent.process.terminate()
        agent.process.wait(15)
    last = json.loads(cli(sandbox.home, "status", "--json").stdout)["jobs"][0]["last"]
    assert (last["status"], last["message"]) == ("cancelled", "The agent was stopped.")
    stalled.set()
    with running_agent(sandbox.home) as agent:
        wait_until(lambda: job(agent)["last"]["status"] == "ok")
        assert "next run" in cli(sandbox.home, "status").stdout
    assert site.holds(sandbox.files) == {"a": b"x"}
    assert "Traceback" not in agent.output.read_text()
