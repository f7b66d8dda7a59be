import json
import socket
import time
from contextlib import closing

import pytest

from loops_agent.config import store
from loops_agent.errors import ConfigError
from loops_agent.logger import retention
from loops_agent.logger.lines import Line
from loops_agent.logger.logbook import Logbook
from loops_agent.logger.settings import Destination
from loops_agent.run.run import Options
from loops_agent.standalone import run_jobs
from loops_agent.state.database import connect
from loops_agent.state.history import History
from loops_agent.testing.sandbox import tree, write
from support.processes import wait_until


def run_alone(sandbox):
    [result] = run_jobs(sandbox.home, store.load(sandbox.home), "job", Options(), lambda run: None)
    return result


def lines(path, number):
    wait_until(lambda: path.exists() and len(path.read_text().splitlines()) >= number)
    return path.read_text().splitlines()


def test_each_destination_has_its_format_and_level_and_a_name_stays_on_its_line(sandbox):
    destinations = [
        {"path": "text.log"},
        {"path": "json.log", "format": "json", "level": "debug"},
        {"path": "own.log", "format": "template", "template": "{job}|{level}|{message}"},
    ]
    sandbox.configure(logging={"destinations": destinations})
    sandbox.folder_job()
    write(sandbox.files / "a\n{job} caf\udce9", b"x")
    result = run_alone(sandbox)
    assert [line.split(None, 1)[1] for line in lines(sandbox.home.path / "text.log", 2)] == [
        "info  job: started",
        "info  job: ok, 1 created",
    ]
    assert lines(sandbox.home.path / "own.log", 2) == ["job|info|started", "job|info|ok, 1 created"]
    item = json.loads(lines(sandbox.home.path / "json.log", 3)[1])
    assert (item["message"], item["run"], item["item"].rpartition("/")[2]) == (
        "created",
        result.id,
        r"a\x0a{job} caf\xe9",
    )
    assert (sandbox.home.path / "text.log").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("template", ["{nothing}", "{message.__class__}", "{job", "{}", "{job:>999999999}", "{job:d}"])
def test_a_template_can_only_name_fields(sandbox, template):
    with pytest.raises(ConfigError, match="template"):
        sandbox.configure(logging={"destinations": [{"format": "template", "template": template}]})


def test_files_rotate_and_old_ones_are_pruned(sandbox):
    with closing(Logbook(sandbox.home, [Destination(max_size="1 kB", keep=2)])) as logbook:
        for number in range(200):
            logbook.write(Line(0, "info", f"line {number}"))
        wait_until(lambda: logbook.recent(1, "info", "LINE 199"))
    wait_until(lambda: b"line 199" in tree(sandbox.home.logs).get("agent.log", b""))
    files = {name: data for name, data in tree(sandbox.home.logs).items() if name.startswith("agent")}
    assert set(files) == {"agent.log", "agent.log.1", "agent.log.2"}
    assert max(map(len, files.values())) <= 1000


def test_syslog(sandbox):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(30)
        destination = Destination(to="syslog", address=f"127.0.0.1:{server.getsockname()[1]}")
        with closing(Logbook(sandbox.home, [destination])) as logbook:
            logbook.write(Line(0, "warn", "look", "job"))
            assert server.recv(1000) == b"<12>loops-agent: job: look\0"


def test_a_full_log_disk_stops_nothing_and_logging_resumes(sandbox):
    log = sandbox.home.logs / "agent.log"
    log.symlink_to("/dev/full")
    sandbox.folder_job()
    write(sandbox.files / "a", b"x")
    assert run_alone(sandbox).created == 1
    with closing(Logbook(sandbox.home, [Destination()])) as logbook:
        logbook.write(Line(0, "info", "lost"))
        assert "No space left" in wait_until(logbook.problems)[0]
        log.unlink()
        logbook.write(Line(0, "info", "back"))
        assert [line.split(None, 2)[2] for line in lines(log, 2)] == ["Not written here: 1 line.", "back"]
        wait_until(lambda: not logbook.problems())


def test_a_log_inside_a_crawled_folder_is_not_delivered(sandbox):
    sandbox.configure(logging={"destinations": [{"path": str(sandbox.files / "agent.log")}]})
    sandbox.folder_job()
    write(sandbox.files / "agent.log", b"old\n")
    write(sandbox.files / "a", b"x")
    result = run_alone(sandbox)
    assert (result.status, result.created, result.pending) == ("ok", 1, 0)


def test_history_is_kept_for_its_time_and_uneventful_runs_go_sooner(sandbox, monkeypatch):
    def kept():
        with closing(connect(sandbox.home.state)) as db:
            return [result.id for result in History(db).recent("job", 100)]

    monkeypatch.setattr(retention, "UNEVENTFUL_RUNS", 2)
    sandbox.folder_job()
    write(sandbox.files / "a", b"x")
    numbers = [run_alone(sandbox).id for _ in range(5)]
    assert kept() == [numbers[4], numbers[3], numbers[0]]
    sandbox.configure(logging={"keep_history": "0.01 seconds"})
    time.sleep(0.02)
    result = run_alone(sandbox)
    assert (kept(), result.unchanged) == ([result.id], 1)


def test_the_agent_takes_up_a_new_destination_without_a_restart(sandbox, agent):
    sandbox.folder_job()
    sandbox.configure(logging={"destinations": [{"path": "new.log"}]})
    wait_until(lambda: agent.api("POST", "/api/jobs/job/run")[0] == 202 and (sandbox.home.path / "new.log").exists())
    assert "job: " in lines(sandbox.home.path / "new.log", 1)[0]
