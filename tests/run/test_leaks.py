"""Nothing goes out that the user meant to keep in, and no copy is readable by more people than its source."""

import getpass
import os
import stat
import threading
from contextlib import nullcontext

import pytest

from loops_agent.testing.sandbox import Sandbox, counts, tree, write
from support.dav import Server
from support.fileservers import ftp, sshd
from support.mail import mail, mbox


def folder(path):
    return nullcontext(Server(path, {"type": "loops", "url": path.as_uri()}))


@pytest.fixture(params=[folder, sshd, ftp], ids=lambda kind: kind.__name__)
def server(request, sandbox, tmp_path):
    before = os.umask(0o022)
    with request.param(tmp_path / "server") as server:
        sandbox.set("targets", "there", server.settings)
        sandbox.folder_job(target="there")
        yield server
    os.umask(before)


def modes(server, folder, kind="data"):
    files = (path for path in server.place(folder, kind).rglob("*") if path.is_file())
    return {path.name.removesuffix(".xml"): stat.S_IMODE(path.stat().st_mode) for path in files}


def test_no_copy_is_readable_by_more_people_than_the_source_or_the_old_copy(sandbox, server):
    for name, mode in {"open": 0o644, "own": 0o600, "group": 0o640, "closed/inside": 0o644, "later": 0o644}.items():
        write(sandbox.files / name, b"one").chmod(mode)
    (sandbox.files / "closed").chmod(0o700)
    sandbox.run()
    expected = {"open": 0o644, "own": 0o600, "group": 0o600, "inside": 0o600, "later": 0o644}
    assert modes(server, sandbox.files) == modes(server, sandbox.files, "meta") == expected
    (server.place(sandbox.files) / "open").chmod(0o600)
    write(sandbox.files / "open", b"two")
    (sandbox.files / "later").chmod(0o600)
    assert counts(sandbox.run()) == {"status": "ok", "updated": 2, "unchanged": 3}
    assert set(modes(server, sandbox.files).values()) == {0o600}
    assert server.holds(sandbox.files) == tree(sandbox.files)


def test_mail_is_for_its_owner_alone(sandbox, server):
    store = write(sandbox.files / "inbox", mbox(mail("One")))
    sandbox.set("jobs", "job", {"target": "there", "source": {"type": "mailbox", "paths": [str(store)]}})
    sandbox.run()
    assert [stat.S_IMODE(path.stat().st_mode) for path in server.root.rglob("*.eml*")] == [0o600, 0o600]


def test_two_homes_deliver_to_one_place_at_once(sandbox, server, tmp_path):
    other = Sandbox(tmp_path / "other")
    other.configure(machine="laptop")
    other.set("targets", "there", server.settings)
    other.folder_job(target="there")
    homes, results = (sandbox, other), []
    for home in homes:
        for number in range(300):
            write(home.files / str(number), bytes(home.files / str(number)))
    threads = [threading.Thread(target=lambda home=home: results.append(home.run())) for home in homes]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [counts(result) for result in results] == [{"status": "ok", "created": 300}] * 2
    assert server.holds(sandbox.files) == tree(sandbox.files)
    assert tree(server.root / f"resource_data/laptop/filesystem{other.files}") == tree(other.files)


def test_only_what_the_agent_writes_is_left_out(sandbox, tmp_path):
    for name in ("backup/own.txt", "exports/own.csv"):
        write(sandbox.files / name, b"mine")
    sandbox.set("targets", "inside", {"type": "loops", "url": (sandbox.files / "backup").as_uri()})
    sandbox.set("targets", "csv", {"type": "csv", "path": str(sandbox.files / "exports")})
    source = {"type": "csv", "path": str(write(tmp_path / "person.csv", b"id\n1\n"))}
    sandbox.set("jobs", "rows", {"target": "csv", "source": source})
    sandbox.folder_job(target="inside")
    assert sandbox.run("rows").created == 1
    assert [counts(sandbox.run()) for _ in "12"] == [{"status": "ok", "created": 2}, {"status": "ok", "unchanged": 2}]


@pytest.mark.parametrize(
    "pattern", ["{}/drafts", "{}/drafts/", '"{}/drafts"', "~/files/drafts/", "files/drafts/", "/drafts"]
)
def test_a_path_leaves_out_what_it_names(sandbox, site, monkeypatch, pattern):
    monkeypatch.setenv("HOME", str(sandbox.files.parent))
    for name in ("drafts/secret", "other/drafts/kept"):
        write(sandbox.files / name, getpass.getuser().encode())
    sandbox.folder_job(target="there", source={"exclude": [pattern.format(sandbox.files)]})
    sandbox.run()
    assert list(site.holds(sandbox.files)) == ["other/drafts/kept"]


@pytest.mark.parametrize("pattern", ["drafts, Projects", "drafts;Projects", "*.{pdf,docx}"])
def test_several_patterns_in_one_are_refused(sandbox, site, agent, pattern):
    write(sandbox.files / "drafts, Projects/a", b"x")
    source = {"type": "filesystem", "directories": [str(sandbox.files)], "exclude": [pattern]}
    status, reply = agent.api("PUT", "/api/config/jobs/new", {"settings": {"source": source}})
    assert status == 400 and "several patterns" in reply["problems"]["source.exclude"]
    sandbox.folder_job(target="there", source=source)
    assert "several patterns" in sandbox.run().message
    sandbox.folder_job(target="there", source={"exclude": ["drafts\\, Projects"]})
    assert (sandbox.run().status, site.documents) == ("ok", {})


def test_a_mail_folder_that_starts_with_an_exclamation_mark(sandbox, agent):
    for name in ("!Wichtig", "Privat", "Rest"):
        write(sandbox.files / name, mbox(mail(name)))
    source = {"type": "mailbox", "paths": [str(sandbox.files)]}
    offered = agent.api("POST", "/api/config/jobs/new/suggest?key=source.folders", {"settings": {"source": source}})[1]
    assert offered == ["Privat", "Rest", "\\!Wichtig"]
    for folders, why in ((["!Wichtig"], "write \\!Wichtig"), (["!Privat, Rest"], "several folders")):
        sandbox.set("jobs", "job", {"source": source | {"folders": folders}})
        assert why in sandbox.run().message and not tree(sandbox.home.site / "resource_data")
    sandbox.set("jobs", "job", {"source": source | {"folders": offered[2:]}})
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
