"""The connection test tells the causes apart."""

import pycurl
import pytest

from loops_agent.errors import AgentError
from loops_agent.net import curl, retry
from loops_agent.testing.sandbox import tree, write
from support import dav, fileservers
from support.processes import free_port
from support.zope import ZopeSite


@pytest.fixture
def verdict(sandbox, monkeypatch):
    monkeypatch.setattr(retry, "TRANSFER_PAUSES", (0.01,) * 5)

    def verdict(settings, **changes):
        sandbox.set("targets", "there", settings | changes)
        run = sandbox.new_run()
        try:
            return run.config.targets["there"].test(run)
        except AgentError as error:
            return f"FAILED {error}"

    return verdict


@pytest.mark.parametrize(
    "start", [lambda f: dav.nginx(f, tls=True, login=True), lambda f: fileservers.ftp(f, tls=True)]
)
def test_certificate_and_password(verdict, tmp_path, start):
    with start(tmp_path / "server") as server:
        assert verdict(server.settings) == "Uploads and deletions work."
        assert tree(server.root) == {}
        assert "certificate is not trusted" in verdict(server.settings, ca_file="")
        assert "refused the user name or password" in verdict(server.settings, password_command="echo wrong")


@pytest.mark.parametrize("scheme", ["http", "ftp", "sftp"])
def test_name_and_port(verdict, scheme):
    settings = {"type": "loops", "username": "ann", "proxy": "none", "allow_insecure": True}
    assert "Nothing answers at this host and port" in verdict(settings, url=f"{scheme}://127.0.0.1:{free_port()}/")
    # libcurl refuses this name by itself, without asking a name server.
    assert curl.explain(pycurl.E_COULDNT_RESOLVE_HOST, "") in verdict(settings, url=f"{scheme}://nowhere.onion/")


def test_permission(verdict, tmp_path, site):
    site.fault = lambda request: request.command == "PUT" and request.answer(403)
    assert "does not permit" in verdict(site.settings)
    with fileservers.ftp(tmp_path / "ftp", fault="read-only") as server:
        assert "does not permit" in verdict(server.settings)
    with fileservers.sshd(tmp_path / "sshd", flags="-R") as server:
        assert "does not permit" in verdict(server.settings)
        assert "refused the user name, password or key" in verdict(
            server.settings, key_file=str(tmp_path / "sshd/host")
        )


def test_layout(verdict, tmp_path):
    with ZopeSite() as site:
        assert verdict(site.settings).startswith("Uploads work.")
        assert 'layout = "zope"' in verdict(site.settings, layout="standard")
    with dav.wsgidav(tmp_path / "dav") as server:
        assert 'layout = "standard"' in verdict(server.settings, layout="zope")


def test_folder(verdict, tmp_path):
    assert "can be made" in verdict({"type": "loops"}, url=(tmp_path / "new").as_uri())
    assert not (tmp_path / "new").exists()
    assert "FAILED" in verdict({"type": "loops"}, url=(write(tmp_path / "file", b"") / "below").as_uri())
