"""The service managers are stood in for by a script that notes its arguments."""

import os
import plistlib
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.scheduler.autostart import Launchd, Systemd, WindowsTask
from support.agent import cli
from support.processes import free_port, serving, wait_until


@pytest.fixture
def calls(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in ("systemctl", "launchctl", "schtasks"):
        (folder / name).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\necho no session >&2\nexit ${{FAIL:-0}}')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    for name in ("HOME", "XDG_CONFIG_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    monkeypatch.setenv("USERNAME", "ann")
    return lambda: (tmp_path / "calls").read_text().splitlines()


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / 'my "home" & 100%h $HOME')
    home.create()
    return home


def test_the_unit_starts_an_agent_and_keeps_the_token_out_of_the_journal(calls, home, tmp_path):
    port, unit = free_port(), tmp_path / "user/systemd/user/default.target.wants/loops-agent.service"
    assert cli(home, "service", "install", "--port", port).returncode == 0
    assert calls() == ["--user daemon-reload", "--user start loops-agent.service"]
    line = next(line for line in unit.read_text().splitlines() if line.startswith("ExecStart="))
    command = shlex.split(line.removeprefix("ExecStart=").replace('":', '"', 1).replace("%%", "%"))
    with serving(command, port, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        wait_until(home.agent_address)
        assert "left as it is" in cli(home, "service", "install").stdout
        process.terminate()
        assert home.token().encode() not in process.stdout.read()
    assert "no longer" in cli(home, "service", "uninstall").stdout
    assert calls()[2:] == ["--user stop loops-agent.service"]
    assert list((tmp_path / "user").rglob("*.service")) == []


def test_install_says_what_will_not_work(calls, sandbox, monkeypatch):
    monkeypatch.setenv("FAIL", "1")
    sandbox.set("targets", "a", {"type": "loops", "url": "https://a.invalid", "username": "a", "password_env": "PW"})
    done = cli(sandbox.home, "service", "install")
    assert "variables: PW." in done.stdout
    assert "could not be started now. systemctl --user daemon-reload: no session" in done.stderr
    sandbox.home.config.write_text("machin = 1")
    assert cli(sandbox.home, "service", "install").returncode == 2


@pytest.mark.parametrize("kind", [Systemd, Launchd, WindowsTask])
def test_the_service_of_another_home_is_not_replaced(calls, home, sandbox, kind):
    kind(home).install()
    kind(home, 1234).install()
    with pytest.raises(AgentError, match="another home"):
        kind(sandbox.home).install()
    assert [kind(sandbox.home).uninstall(), kind(home).uninstall()] == [True, False]


def test_launchd(calls, home):
    (service := Launchd(home)).install()
    service.start()
    agent = plistlib.loads(service.file.read_bytes())
    assert agent["ProgramArguments"] == [sys.executable, *service.arguments]
    assert (agent["RunAtLoad"], str(home.path) in service.arguments) == (True, True)
    assert calls()[-1] == f"bootstrap gui/{os.getuid()} {service.file}"


def test_a_windows_task_keeps_running_on_a_laptop(calls, home):
    (service := WindowsTask(home)).install()
    task = {element.tag.partition("}")[2]: element.text for element in ElementTree.parse(service.file).iter()}
    assert (task["StopIfGoingOnBatteries"], task["ExecutionTimeLimit"]) == ("false", "PT0S")
    assert subprocess.list2cmdline([str(home.path)]) in task["Arguments"]
    service.uninstall()
    assert [call.split()[0] for call in calls()] == ["/Create", "/Query", "/End", "/Delete"]
