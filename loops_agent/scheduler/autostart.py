"""Has the operating system start the agent at login."""

import os
import plistlib
import subprocess
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from loops_agent.durable import replacing
from loops_agent.errors import AgentError, cause
from loops_agent.home import Home

NAME = "loops-agent"


class Refused(AgentError):
    """The system's service manager did not do as asked."""


def _call(*command: str) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"{command[0]} cannot be run: {cause(error)}.") from error
    if done.returncode:
        raise Refused(f"{' '.join(command)}: {' '.join((done.stderr or done.stdout).split())}")


class Starter(ABC):
    """A user has one, for one home."""

    file: Path

    def __init__(self, home: Home, port: int | None = None) -> None:
        self.home = home
        # The link holds the token, and must not end up in the system's log.
        self.arguments = ["-P", "-m", "loops_agent", "--home", str(home.path), "start", "--no-link"]
        self.arguments += [] if port is None else ["--port", str(port)]
        self.search_path = os.environ.get("PATH", os.defpath)  # for password commands

    @abstractmethod
    def definition(self) -> bytes:
        """The content of `file`."""

    @abstractmethod
    def is_ours(self, definition: bytes) -> bool:
        """Whether it starts the agent of this home."""

    @abstractmethod
    def start(self) -> None:
        """Start it now."""

    @abstractmethod
    def withdraw(self) -> None:
        """Stop it, and undo `register`."""

    def register(self) -> None:  # noqa: B027
        """Put `file` into force for the next login."""

    def install(self) -> None:
        if not all(word.isprintable() for word in (sys.executable, self.search_path, *self.arguments)):
            raise AgentError("The home's path or PATH has a control character, which a service cannot be given.")
        if self.file.exists() and not self.is_ours(self.file.read_bytes()):
            raise AgentError(f"{self.file} starts another home. Run “loops-agent service uninstall” first.")
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.file, 0o644) as file:
            file.write(self.definition())
        self.register()

    def uninstall(self) -> bool:
        """Whether there was one."""
        if not self.file.exists():
            return False
        self.withdraw()
        self.file.unlink()
        return True


def _quoted(word: str) -> str:
    return '"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%"))


class Systemd(Starter):
    def __init__(self, home: Home, port: int | None = None) -> None:
        super().__init__(home, port)
        units = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd/user")
        self.file = units / f"{NAME}.service"
        self._link = units / "default.target.wants" / self.file.name

    def definition(self) -> bytes:
        lines = [
            "[Unit]",
            "Description=loops agent",
            "",
            "[Service]",
            # The colon keeps systemd from taking a $ for a variable.
            f"ExecStart={' '.join(map(_quoted, [f':{sys.executable}', *self.arguments]))}",
            f"Environment={_quoted(f'PATH={self.search_path}')}",
            "Restart=on-failure",
            "RestartSec=30",
            "TimeoutStopSec=20",
            "KillMode=mixed",
            "",
            "[Install]",
            "WantedBy=default.target",
            "",
        ]
        return "\n".join(lines).encode()

    def is_ours(self, definition: bytes) -> bool:
        return _quoted(str(self.home.path)).encode() in definition

    def register(self) -> None:
        """What `systemctl enable` does, which fails outside a login session."""
        self._link.parent.mkdir(exist_ok=True)
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(self.file)

    def start(self) -> None:
        _call("systemctl", "--user", "daemon-reload")
        _call("systemctl", "--user", "start", self.file.name)

    def withdraw(self) -> None:
        with suppress(AgentError):  # then there is no session in which it could be running
            _call("systemctl", "--user", "stop", self.file.name)
        self._link.unlink(missing_ok=True)


class Launchd(Starter):
    def __init__(self, home: Home, port: int | None = None) -> None:
        super().__init__(home, port)
        self.file = Path.home() / f"Library/LaunchAgents/{NAME}.plist"

    def definition(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": NAME,
                "ProgramArguments": [sys.executable, *self.arguments],
                "EnvironmentVariables": {"PATH": self.search_path},
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": 30,
            }
        )

    def is_ours(self, definition: bytes) -> bool:
        return f"<string>{escape(str(self.home.path))}</string>".encode() in definition

    def start(self) -> None:
        self.withdraw()
        _call("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self.file))

    def withdraw(self) -> None:
        with suppress(Refused):  # it was not loaded
            _call("launchctl", "bootout", f"gui/{os.getuid()}/{NAME}")


class WindowsTask(Starter):
    def __init__(self, home: Home, port: int | None = None) -> None:
        super().__init__(home, port)
        self.file = Path(os.environ.get("LOCALAPPDATA") or Path.home(), f"{NAME}-task.xml")
        self._user = "\\".join(filter(None, (os.environ.get("USERDOMAIN"), os.environ.get("USERNAME"))))
        self._task = f"{NAME} for {os.environ.get('USERNAME')}"  # all users share the names of tasks

    def definition(self) -> bytes:
        task = ElementTree.Element("Task", xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task")
        for path, text in {
            "Triggers/LogonTrigger/UserId": self._user,
            "Principals/Principal/UserId": self._user,
            "Principals/Principal/LogonType": "InteractiveToken",
            # By default a task is ended on battery power, and after three days.
            "Settings/DisallowStartIfOnBatteries": "false",
            "Settings/StopIfGoingOnBatteries": "false",
            "Settings/ExecutionTimeLimit": "PT0S",
            "Settings/RestartOnFailure/Interval": "PT1M",
            "Settings/RestartOnFailure/Count": "255",
            "Actions/Exec/Command": str(Path(sys.executable).with_name("pythonw.exe")),  # which opens no window
            "Actions/Exec/Arguments": subprocess.list2cmdline(self.arguments),
            "Actions/Exec/WorkingDirectory": str(self.home.logs),
        }.items():
            element = task
            for tag in path.split("/"):
                element = found if (found := element.find(tag)) is not None else ElementTree.SubElement(element, tag)
            element.text = text
        return bytes(ElementTree.tostring(task, "utf-16"))

    def is_ours(self, definition: bytes) -> bool:
        return f">{escape(str(self.home.logs))}<" in definition.decode("utf-16", "replace")

    def register(self) -> None:
        try:
            _call("schtasks", "/Create", "/F", "/TN", self._task, "/XML", str(self.file))
        except AgentError:
            self.file.unlink()
            raise

    def start(self) -> None:
        _call("schtasks", "/Run", "/TN", self._task)

    def withdraw(self) -> None:
        try:
            _call("schtasks", "/Query", "/TN", self._task)
        except Refused:  # the user has removed it
            return
        with suppress(Refused):  # it was not running
            _call("schtasks", "/End", "/TN", self._task)
        _call("schtasks", "/Delete", "/F", "/TN", self._task)


def starter(home: Home, port: int | None = None) -> Starter:
    kinds: dict[str, type[Starter]] = {"darwin": Launchd, "win32": WindowsTask}
    return kinds.get(sys.platform, Systemd)(home, port)
