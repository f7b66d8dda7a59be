"""No test here can reach a public registry: they are turned off, and other hosts lead to a proxy that fails it."""

import pytest

from loops_agent.net import retry
from loops_agent.watches import checking
from support.agent import running_agent
from support.registries import Registries, no_way_out
from support.watches import Watching


@pytest.fixture
def registries():
    with Registries() as registries:
        yield registries


@pytest.fixture(autouse=True)
def watching(sandbox, registries, monkeypatch):
    monkeypatch.setattr(checking, "STARTS", {})
    monkeypatch.setattr(retry, "REQUEST_PAUSES", (0.01, 0.01, 0.01))
    with no_way_out() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield Watching(sandbox, registries.addresses)


@pytest.fixture
def agent(watching):
    with running_agent(watching.home) as agent:
        yield agent
    assert "Traceback" not in agent.output.read_text()
