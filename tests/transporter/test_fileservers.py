import os
import threading

import pytest

from loops_agent.net import retry
from loops_agent.storage import fileserver
from loops_agent.testing.sandbox import counts, tree, write
from support import fileservers
from support.processes import wait_until


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "TRANSFER_PAUSES", (0.01,) * 5)


def aim(sandbox, settings):
    sandbox.set("targets", "there", settings)
    sandbox.folder_job(target="there")


@pytest.mark.parametrize("fault", ["cut", "drop", "no-rename"])
@pytest.mark.parametrize("size", [100, 400_000])
def test_a_broken_upload_never_replaces_a_good_version(sandbox, tmp_path, fault, size):
    with fileservers.ftp(tmp_path / "ftp", fault=fault) as server:
        aim(sandbox, server.settings)
        write(sandbox.files / "a", b"good")
        sandbox.run()
        switch = write(server.root.parent / fault, b"")
        write(sandbox.files / "a", bytes(size))
        assert counts(sandbox.run()) == {"status": "partial", "failed": 1, "pending": 1}
        assert server.holds(sandbox.files) == {"a": b"good"}
        switch.unlink()
        assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
        assert server.holds(sandbox.files) == {"a": bytes(size)}


@pytest.fixture(params=["ftp", "sshd"])
def server(request, sandbox, tmp_path):
    with getattr(fileservers, request.param)(tmp_path / "server") as server:
        aim(sandbox, server.settings)
        yield server


def test_a_cancelled_upload_leaves_the_good_version_and_the_next_run_cleans_up(sandbox, server):
    write(sandbox.files / "a", b"good")
    sandbox.run()
    write(sandbox.files / "a", os.urandom(3_000_000))
    aim(sandbox, server.settings | {"bandwidth": "200 kB"})

    def cancel_half_way(run):
        threading.Thread(
            target=lambda: wait_until(lambda: len(server.holds(sandbox.files)) > 1) and run.cancel()
        ).start()

    assert sandbox.run(prepare=cancel_half_way).status == "cancelled"
    assert server.holds(sandbox.files)["a"] == b"good"
    wait_until(lambda: "transfer" not in [thread.name for thread in threading.enumerate()])
    aim(sandbox, server.settings)
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
    assert server.holds(sandbox.files) == tree(sandbox.files)


def test_verify_sends_what_is_missing_or_wrong(sandbox, server):
    for name in "abc":
        write(sandbox.files / name, b"right")
    sandbox.run()
    (server.place(sandbox.files) / "a").unlink()
    write(server.place(sandbox.files) / "b", bytes(2_000_000))
    assert counts(sandbox.run(verify=True)) == {"status": "ok", "updated": 2, "unchanged": 1}
    assert server.holds(sandbox.files) == tree(sandbox.files)


def test_deleting_what_is_already_gone_succeeds_and_a_file_may_replace_a_folder(sandbox, server):
    sandbox.folder_job(target="there", delete=True)
    for name in ("a", "b", "c", "d/e"):
        write(sandbox.files / name, b"x")
    sandbox.run()
    for path in (sandbox.files / "a", server.place(sandbox.files) / "a", sandbox.files / "d/e"):
        path.unlink()
    (sandbox.files / "d").rmdir()
    write(sandbox.files / "d", b"now a file")
    sandbox.run()
    assert sandbox.run().status == "ok"
    assert server.holds(sandbox.files) == tree(sandbox.files)


def test_a_name_cannot_become_an_ftp_command(sandbox, tmp_path):
    with fileservers.ftp(tmp_path / "ftp") as server:
        aim(sandbox, server.settings)
        for name in ("a\r\nMKD planted", "caf\udce9", "fine"):
            write(sandbox.files / name, b"x")
        result = sandbox.run()
        assert counts(result) == {"status": "partial", "created": 1, "failed": 2, "pending": 2}
        assert all("Rename it" in line for line in sandbox.log(result))
        assert not list(server.root.parent.rglob("*planted*"))


def test_ftps_never_falls_back_to_plain_text(sandbox, tmp_path):
    with fileservers.ftp(tmp_path / "ftp") as server:
        aim(sandbox, server.settings | {"url": server.settings["url"].replace("ftp:", "ftps:")})
        write(sandbox.files / "a", b"x")
        assert "does not offer encryption" in sandbox.run().message
        assert tree(server.root) == {}


@pytest.mark.parametrize("trust", ["nothing", "another pin", "another known host", "known host"])
def test_host_keys_are_checked(sandbox, tmp_path, monkeypatch, trust):
    monkeypatch.setenv("HOME", str(tmp_path))
    with fileservers.sshd(tmp_path / "sshd") as server:
        other = fileservers.key_pair(tmp_path / "other")
        if "known" in trust:
            key = (tmp_path / ("other.pub" if "another" in trust else "sshd/host.pub")).read_text()
            port = server.settings["url"].split("/")[2].split(":")[1]
            write(tmp_path / ".ssh/known_hosts", f"[127.0.0.1]:{port} {key}".encode())
        aim(sandbox, server.settings | {"host_key": other if "pin" in trust else ""})
        write(sandbox.files / "a", b"x")
        result = sandbox.run()
        if trust == "known host":
            assert counts(result) == {"status": "ok", "created": 1}
        else:
            assert (result.status, tree(server.root)) == ("failed", {})
            assert server.settings["host_key"] in result.message


def test_a_key_with_a_passphrase_and_a_folder_below_the_home(sandbox, tmp_path):
    with fileservers.sshd(tmp_path / "sshd", passphrase="open sesame") as server:
        url = "/".join(server.settings["url"].split("/")[:3]) + "/~/site"
        aim(sandbox, server.settings | {"url": url, "password_command": ["echo", "open sesame"]})
        write(sandbox.files / "a", b"x")
        assert counts(sandbox.run()) == {"status": "ok", "created": 1}
        assert server.holds(sandbox.files) == {"a": b"x"}


def test_a_deletion_takes_along_what_a_crash_left(sandbox, server):
    sandbox.folder_job(target="there", delete=True)
    for name in "abc":
        write(sandbox.files / name, b"x")
    sandbox.run()
    place = server.place(sandbox.files) / "a"
    named = place if server.settings["url"].startswith("sftp") else place.relative_to(server.root.parent)
    for name in fileserver._temporary_names(bytes(named), sandbox.home.writer(1).encode()):
        write(place.with_name(os.path.basename(name).decode()), b"half")
    (sandbox.files / "a").unlink()
    assert sandbox.run().deleted == 1
    assert server.holds(sandbox.files) == tree(sandbox.files)
