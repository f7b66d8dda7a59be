import pytest

from loops_agent.net import retry
from support.resources_api import ANN, DIALECTS, Front, Web, reference


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "REQUEST_PAUSES", (0.01, 0.01, 0.01))


@pytest.fixture(scope="session")
def servers():
    with reference("resources") as current, reference("ressources") as old:
        yield {server.dialect: server for server in (current, old)}


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def api(servers, dialect):
    servers[dialect].empty()
    return servers[dialect]


@pytest.fixture
def front(api):
    with Front(api) as front:
        yield front


@pytest.fixture
def web():
    with Web() as web:
        yield web


@pytest.fixture
def cloud(sandbox, front, dialect, monkeypatch):
    """Sets the target `cloud`, by default with Ann's login. `None` leaves a key out."""

    def cloud(**keys):
        table = {"type": "resources-api", "url": front.api, "dialect": dialect}
        table |= {"username": ANN[0], "password_env": "CLOUD_PASSWORD"} | keys
        sandbox.set("targets", "cloud", {key: value for key, value in table.items() if value is not None})

    monkeypatch.setenv("CLOUD_PASSWORD", ANN[1])
    cloud()
    return cloud


@pytest.fixture
def job(sandbox, request):
    """Sets a job on *urls*. It goes to `cloud` if the test uses that, else to `local`."""
    target = "cloud" if "cloud" in request.fixturenames and request.getfixturevalue("cloud") else "local"

    def job(*urls, name="job", source=None, **keys):
        sandbox.set("jobs", name, {"target": target, "source": {"type": "urls", "urls": urls} | (source or {})} | keys)

    return job
