"""Nothing is destroyed, and everything can be got back."""

import gzip
import json
import os
import random
import shutil
import time
from datetime import UTC, datetime

import pytest

from loops_agent.items import Document
from loops_agent.storage.base import Entry
from loops_agent.testing.sandbox import Sandbox, counts, tree, write
from loops_agent.transporter.loops import versions
from loops_agent.transporter.loops.layout import fit
from loops_agent.transporter.loops.metadata import Describer
from support import dav, fileservers
from support.agent import cli
from support.mail import delivered, mail, mbox
from support.restoring import restore

DAY = 86400
NAMES = ["plain.txt", ".hidden", ".git/config", "a b/q?#;%41.tar.gz", "~tilde", "é/" + "n" * 250 + ".txt", "empty"]
SERVERS = {"nginx": dav.nginx, "wsgidav": dav.wsgidav, "ftp": fileservers.ftp, "sshd": fileservers.sshd}


@pytest.fixture(params=["folder", *SERVERS])
def server(request, tmp_path):
    if request.param == "folder":
        yield dav.Server(tmp_path / "far", {"type": "loops", "url": (tmp_path / "far").as_uri()})
    else:
        with SERVERS[request.param](tmp_path / "far") as server:
            yield server


def now():
    time.sleep(0.005)
    return datetime.now(UTC).isoformat()


@pytest.mark.parametrize("settings", [{}, {"compress": True, "metadata": "zip"}], ids=["plain", "packed"])
def test_every_state_comes_back_after_the_computer_has_died(sandbox, server, tmp_path, settings):
    sandbox.set("targets", "there", server.settings | settings)
    sandbox.folder_job(target="there", delete=True, source={"hidden": True})
    states = {}
    for step in range(4):
        for index, name in enumerate(NAMES):
            if (index, step) in ((0, 2), (1, 3), (3, 0), (5, 3)):
                (sandbox.files / name).unlink(missing_ok=True)
            else:
                write(sandbox.files / name, (b"%d" % step * (500 + index)) * (name != "empty"), age=1000 - 10 * step)
        assert (result := sandbox.run()).status == "ok", sandbox.log(result)
        states[now()] = tree(sandbox.files)
    assert counts(sandbox.run(audit=True)) == {"status": "ok", "unchanged": 5}
    date, new = int((sandbox.files / "plain.txt").stat().st_mtime), Sandbox(tmp_path / "new")
    shutil.copy(sandbox.home.config, new.home.config)
    shutil.rmtree(sandbox.files), shutil.rmtree(sandbox.home.path)
    for number, (at, state) in enumerate([*states.items(), ("", [*states.values()][-1])]):
        assert counts(restore(new, tmp_path / str(number), at=at)) == {"status": "ok", "created": len(state)}
        assert tree(tmp_path / str(number) / "files") == state
    assert (tmp_path / "4/files/plain.txt").stat().st_mtime == date


@pytest.fixture
def place(sandbox, site):
    for name in ("a", "b", "sub/c"):
        write(sandbox.files / name, name.encode())
    sandbox.run()
    return f"/resource_data/pc/filesystem{sandbox.files}"


def test_the_command_continues_and_overwrites_nothing(sandbox, site, place, tmp_path):
    def command(*words):
        return cli(sandbox.home, "restore", "job", "--to", str(tmp_path / "back"), *words)

    assert "files/sub/c" in command("--dry-run").stdout and not (tmp_path / "back").exists()
    for path in ("sub", "files/sub/c", str(sandbox.files / "sub")):
        assert command(path).returncode == 0 and tree(tmp_path / "back") == {"files/sub/c": b"sub/c"}
    write(tmp_path / "back/files/a", b"A")
    site.seen.clear()
    result = json.loads(command("--json").stdout)
    assert [result[key] for key in ("status", "created", "unchanged", "failed")] == ["partial", 1, 1, 1]
    assert tree(tmp_path / "back/files") == tree(sandbox.files) | {"a": b"A"}
    assert [name for name in site.names("GET") if "." not in name] == ["b"]
    assert "nothing of that name" in command("typo").stderr and "such as" in command("--at", "noon").stderr
    assert "also has: pc" in command("--machine", "other").stdout


def test_a_damaged_or_lost_copy_is_named_and_not_written(sandbox, site, place, tmp_path):
    site.files[f"{place}/a"] = b"!"
    del site.files[f"{place}/b"]
    assert counts(restore(sandbox, tmp_path / "back")) == {"status": "partial", "created": 1, "failed": 2}
    assert tree(tmp_path / "back") == {"files/sub/c": b"sub/c"}


def test_nothing_is_written_outside_the_folder(sandbox, site, place, tmp_path):
    site.files |= {f"{place}/../out": b"x", f"/_loops_agent/versions{place}/..%2Fout~2999-01-01T000000.000Z": b"x"}
    site.files["/_loops_agent/jobs/pc/job.json"] = b'{"roots": ["filesystem/.."], "hidden": ["../x"]}'
    (tmp_path / "back/files").mkdir(parents=True), (tmp_path / "elsewhere").mkdir()
    (tmp_path / "back/files/sub").symlink_to(tmp_path / "elsewhere")
    assert restore(sandbox, tmp_path / "back", at=now()).failed == 3
    assert set(tree(tmp_path / "back")) == {"files/a", "files/b"} and not os.listdir(tmp_path / "elsewhere")


def test_roots_of_one_name_and_names_that_collided(sandbox, site, tmp_path):
    site.rename = str.lower
    folders = [write(tmp_path / part / "docs/plan", part.encode()).parent for part in "xy"]
    sandbox.folder_job(source={"directories": [*map(str, folders)]}, target="there")
    sandbox.run()
    write(folders[0] / "Plan", b"other")
    sandbox.run()
    restore(sandbox, tmp_path / "back")
    assert sorted(tree(tmp_path / "back").values()) == [b"other", b"x", b"y"]
    assert (tmp_path / "back/docs (2)/plan").read_bytes() == b"y"


def test_mail_is_restored_by_its_store(sandbox, tmp_path):
    store = write(sandbox.files / "inbox.mbox", mbox(mail("One"), mail("Two")))
    sandbox.set("jobs", "job", {"source": {"type": "mailbox", "paths": [str(store)]}})
    sandbox.run()
    assert restore(sandbox, tmp_path / "back").created == 2 and tree(tmp_path / "back") == delivered(sandbox)


def test_versions_expire_and_nothing_else_does(sandbox, site, place, monkeypatch):
    for number in range(14):
        write(sandbox.files / "a", b"%d" % number * (number + 2))
        sandbox.run()
    folder = f"/_loops_agent/versions{place}/"
    kept = [data for name, data in sorted(site.files.items()) if name.startswith(folder)]
    assert kept[0] == b"a" and len(kept) in (11, 12)  # an hour may have begun
    assert sum("/versions/resource_meta" in name for name in site.files) == len(kept)
    site.files[f"{folder}notes~2001.txt"] = b"someone's"
    monkeypatch.setattr("time.time", lambda real=time.time: real() + 31 * DAY)
    assert sandbox.run().status == "ok"
    assert [name for name in site.files if "/versions/" in name] == [f"{folder}notes~2001.txt"]


def test_a_version_that_cannot_be_made_leaves_the_document_as_it_is(sandbox, site, place):
    site.fault = lambda request: request.command == "COPY" and request.answer(507)
    write(sandbox.files / "a", b"rubbish")
    assert (sandbox.run().failed, site.files[f"{place}/a"]) == (1, b"a")


@pytest.mark.parametrize("seed", range(20))
def test_thinning_keeps_the_last_ten_and_the_first_of_each_period(seed):
    chance, today = random.Random(seed), 1000 * DAY
    times = sorted(today - chance.expovariate(1 / (DAY * chance.choice([0.01, 1, 20]))) for _ in range(200))
    made = [versions.Version("", at, b"", Entry(b"")) for at in times]
    kept = set(times) - {version.until for version in versions.expired(made, today, 30 * DAY)}
    due = [at for at in times if today - at <= 30 * DAY]
    assert set(due[-10:]) <= kept <= set(due) and len(kept) <= 10 + 25 + 31
    for at in due:
        assert any(0 <= at - other < (3600 if today - at < DAY else DAY) for other in kept)


def test_a_name_that_was_cut_to_length_is_unpacked_and_checked(sandbox, site, place, tmp_path):
    name, content = "語" * 100 + ".txt", b"text" * 100
    document = Document(name, content, [("filename", name)])
    site.files[f"{place}/{fit(name.encode()).decode()}"] = gzip.compress(content)
    described = Describer("pc", {}).describe(document, "filesystem", "gzip", None)
    site.files[f"{place}/{fit(name.encode() + b'.xml').decode()}".replace("_data", "_meta")] = described
    assert counts(restore(sandbox, tmp_path / "back")) == {"status": "ok", "created": 4}
    assert content in tree(tmp_path / "back").values()


def test_a_rollback_to_the_same_size_and_date_is_mended(sandbox, server, tmp_path):
    sandbox.set("targets", "there", server.settings)
    sandbox.folder_job(target="there")
    for content in (b"A1", b"A2"):
        if content == b"A2":
            shutil.copytree(server.root, tmp_path / "snapshot")
        os.utime(write(sandbox.files / "a", content), (1e9, 1e9))
        sandbox.run()
    shutil.copytree(tmp_path / "snapshot", server.root, dirs_exist_ok=True)
    assert (counts(sandbox.run()), server.holds(sandbox.files)) == ({"status": "ok", "updated": 1}, {"a": b"A2"})
    write(server.place(sandbox.files) / "a", b"A3")
    assert sandbox.run(audit=True).failed == 1


def test_a_file_and_a_folder_take_turns(sandbox, server):
    sandbox.set("targets", "there", server.settings)
    sandbox.folder_job(target="there", delete=True)
    write(sandbox.files / "stays", b"x")
    for name in ("x", "x/y", "x"):
        shutil.rmtree(sandbox.files / "x", ignore_errors=True), (sandbox.files / "x").unlink(missing_ok=True)
        write(sandbox.files / name, name.encode())
        assert (result := sandbox.run()).status == "ok", sandbox.log(result)
        assert server.holds(sandbox.files) == tree(sandbox.files)


def test_hidden_files_are_found_under_a_new_job_name(sandbox, tmp_path):
    with dav.nginx(tmp_path / "far") as server:
        sandbox.set("targets", "there", server.settings)
        for job in ("job", "renamed"):
            sandbox.folder_job(job, {"hidden": True}, target="there")
        write(sandbox.files / ".env", b"x")
        sandbox.run()
        assert restore(sandbox, tmp_path / "back", "renamed").created == 1


def test_equal_files_whose_names_differ_in_case_are_adopted(sandbox, site, tmp_path):
    write(sandbox.files / "a", b"x"), write(sandbox.files / "A", b"x")
    sandbox.run()
    shutil.copy(sandbox.home.config, (new := Sandbox(tmp_path / "new")).home.config)
    assert counts(new.run()) == {"status": "ok", "unchanged": 2}


def test_what_was_packed_is_restored_after_metadata_is_switched_off(sandbox, site, tmp_path):
    states = {}
    for number, settings in enumerate([{"compress": True}, {"metadata": "none"}]):
        sandbox.set("targets", "there", site.settings | settings)
        write(sandbox.files / "a", b"%d" % number * 1000)
        sandbox.run()
        states[now()] = tree(sandbox.files)
    for at, state in states.items():
        assert (restore(sandbox, tmp_path / at, at=at).status, tree(tmp_path / at / "files")) == ("ok", state)


def test_an_update_that_was_cut_off_gives_the_version_before(sandbox, site, place, tmp_path):
    site.fault = lambda request: request.command == "PUT" and request.name.endswith(".xml") and request.answer(401)
    write(sandbox.files / "a", b"newer")
    sandbox.run()
    assert counts(restore(sandbox, tmp_path / "back")) == {"status": "partial", "created": 3}
    assert (tmp_path / "back/files/a").read_bytes() == b"a"


def test_a_moment_beyond_the_versions_is_not_called_ok(sandbox, site, place, tmp_path):
    sandbox.set("targets", "there", site.settings | {"keep_versions": "none"})
    assert restore(sandbox, tmp_path / "back", at=now()).status == "partial"


def test_a_web_address_names_what_to_restore(sandbox, site, tmp_path):
    site.files |= {"/d/a.pdf": b"a", "/d/b.pdf": b"b"}
    sandbox.set("jobs", "job", {"source": {"type": "urls", "urls": [site.url + name for name in site.files]}})
    sandbox.run()
    assert restore(sandbox, tmp_path / "back", paths=[f"{site.url}/d/b.pdf"]).created == 1
    assert restore(sandbox, tmp_path / "back", paths=[f"{site.url}/d/"]).created == 1
