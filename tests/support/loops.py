"""A real loops server, which `make tools` builds from `../shared/loops-server`."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from support.processes import ROOT, free_port, serving

BUILT = ROOT / ".loops-server"


class Loops:
    def __init__(self, folder, site=""):
        if not (BUILT / "built").exists():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no loops server is built in {BUILT}")
        folder.mkdir()
        self._folder, self._port = folder, free_port()
        self._command = [BUILT / "env/bin/python", BUILT / "server.py", folder]
        self._environment = {"PYTHONIOENCODING": "utf-8", "SITE": site, "PATH": os.environ["PATH"]}
        self.settings = {
            "type": "loops",
            "url": f"http://127.0.0.1:{self._port}/loops/resources",
            "layout": "zope",
            "username": "ann",
            "password_command": ["echo", "test-only"],
        }

    @contextmanager
    def running(self):
        with (self._folder / "output").open("a") as log:
            options = {"env": self._environment, "stdout": log, "stderr": log}
            with serving([*self._command, self._port], self._port, **options):
                yield self

    def resources(self):
        """Once it has stopped: the identifier and SHA-256 of each."""
        subprocess.run([*self._command, "dump"], env=self._environment, check=True, capture_output=True)
        return [(each["id"], each["sha256"]) for each in json.loads((self._folder / "dump.json").read_text())]

    def uploads(self):
        return [line for line in (self._folder / "access.log").read_text().splitlines() if "/.data/" in line]
