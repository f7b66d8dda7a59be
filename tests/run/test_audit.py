"""`ok` is true: the ledger and the target do not drift apart unnoticed."""

import os
import shutil
import time
from contextlib import closing

import pytest

from loops_agent.state import problems
from loops_agent.state.database import connect, migrate
from loops_agent.testing.sandbox import Sandbox, counts, tree, write
from support.mail import delivered, mail, mbox, message


@pytest.fixture
def filled(sandbox, site):
    sandbox.folder_job(target="there", delete=True)
    for number in range(8):
        write(sandbox.files / f"{number % 2}/{number}.txt", b"file %d" % number)
    assert counts(sandbox.run()) == {"status": "ok", "created": 8}
    site.seen.clear()
    return f"/resource_data/pc/filesystem{sandbox.files}"


def versions(site):
    return sorted(data for name, data in site.files.items() if "/versions/resource_data" in name)


def answer(sandbox, how, *arguments):
    with closing(connect(sandbox.home.state)) as db:
        migrate(db, problems.PROBLEMS)
        how(db, "job", *arguments)


def copy_of(sandbox, folder):
    other = Sandbox(folder)
    shutil.copytree(sandbox.home.path, other.home.path, dirs_exist_ok=True)
    return other


def test_a_run_with_nothing_to_do_makes_one_request(sandbox, site, filled):
    site.requests.clear()
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 8}
    assert site.requests == [("GET", "/_loops_agent/machines/pc.json")]


def test_an_emptied_target_is_refilled_by_each_job(sandbox, site, filled, tmp_path):
    write(tmp_path / "photos/a", b"photo")
    sandbox.folder_job("photos", {"directories": [str(tmp_path / "photos")]}, target="there")
    sandbox.run("photos")
    site.files.clear()
    assert counts(sandbox.run()) == {"status": "ok", "updated": 8}
    assert counts(sandbox.run("photos")) == {"status": "ok", "updated": 1}
    assert site.holds(sandbox.files) == tree(sandbox.files)


def test_the_built_in_target_is_refilled(sandbox):
    sandbox.folder_job()
    write(sandbox.files / "a", b"x")
    sandbox.run()
    shutil.rmtree(sandbox.home.site)
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}


def test_a_target_that_was_rolled_back_is_brought_up_to_date(sandbox, site, filled):
    snapshot = dict(site.files), dict(site.dates)
    write(sandbox.files / "0/0.txt", b"later!", age=30)
    write(sandbox.files / "new", b"new")
    sandbox.run()
    site.files, site.dates = snapshot
    assert counts(sandbox.run()) == {"status": "ok", "updated": 2, "unchanged": 7}
    assert site.holds(sandbox.files) == tree(sandbox.files)


def test_a_target_swapped_during_a_run_is_not_called_ok(sandbox, site, filled):
    write(sandbox.files / "new", b"new")
    site.fault = lambda request: request.name.endswith("/new") and site.files.clear()
    assert sandbox.run().status == "partial"
    assert sandbox.run().status == "ok" and site.holds(sandbox.files) == tree(sandbox.files)


def test_a_restored_home_sends_nothing_twice_and_misses_nothing(sandbox, site, filled, tmp_path):
    shutil.copytree(sandbox.home.path, tmp_path / "backup")
    write(sandbox.files / "0/0.txt", b"changed")
    (sandbox.files / "1/1.txt").rename(tmp_path / "1.txt")
    sandbox.run()
    (tmp_path / "1.txt").rename(sandbox.files / "1/1.txt")
    shutil.rmtree(sandbox.home.path)
    shutil.copytree(tmp_path / "backup", sandbox.home.path)
    site.seen.clear()
    assert sandbox.run().status == "ok"
    assert (site.names(), site.holds(sandbox.files)) == (["1.txt", "1.txt.xml"], tree(sandbox.files))


def test_two_computers_under_one_name_are_a_problem(sandbox, site, filled, tmp_path):
    other = copy_of(sandbox, tmp_path / "other")
    (sandbox.files / "0/0.txt").unlink()
    assert counts(other.run()) == {"status": "partial", "unchanged": 7, "held": 1}
    for _ in range(2):
        assert (result := sandbox.run()).status == "failed" and "Two computers" in result.message
    assert len(site.holds(sandbox.files)) == 8
    assert sandbox.run(audit=True).status != "failed"
    assert "Two computers" in other.run().message


def test_no_job_writes_to_the_mount_point_of_an_unplugged_disk(sandbox, tmp_path):
    sandbox.set("targets", "usb", {"type": "loops", "url": (tmp_path / "usb").as_uri()})
    write(sandbox.files / "a", b"x")
    for job in ("job", "new"):
        sandbox.folder_job(job, target="usb")
    sandbox.run()
    (tmp_path / "usb").rename(tmp_path / "away")
    (tmp_path / "usb").mkdir()
    assert all("Is the disk connected?" in sandbox.run(job).message for job in ("new", "job"))
    sandbox.configure(machine="renamed")
    assert "Is the disk connected?" in sandbox.run().message and not os.listdir(tmp_path / "usb")
    assert sandbox.run(verify=True).created == 1


def test_a_server_that_says_ok_to_everything_confirms_nothing(sandbox, site):
    write(sandbox.files / "a", b"x")
    site.any_fault = lambda request: request.answer(200)
    for options in ({}, {"verify": True}):
        assert counts(sandbox.run(**options)) == {"status": "failed", "pending": 1}


def test_a_server_that_cuts_uploads_short_fails_them_and_nothing_is_deleted(sandbox, site, filled):
    def cut(request):
        if request.command == "PUT":
            site.files[request.name] = request.body()[:1000]
            return request.answer(201)

    site.fault = cut
    write(sandbox.files / "0/0.txt", bytes(5000)).rename(sandbox.files / "renamed")
    for options in ({}, {}, {"verify": True}):
        result = sandbox.run(**options)
        assert (result.status, result.failed, result.deleted) == ("partial", 1, 0)


@pytest.mark.parametrize("fault", ["refuses the folder", "hides all", "refuses reading"])
def test_a_server_that_cannot_be_checked_still_gets_its_documents_once(sandbox, site, fault):
    site.any_fault = {
        "refuses the folder": lambda request: "_loops_agent" in request.name and request.answer(403),
        "hides all": lambda request: request.command != "PUT" and request.answer(404),
        "refuses reading": lambda request: request.command != "PUT" and request.answer(403),
    }[fault]
    write(sandbox.files / "a", b"x")
    assert counts(first := sandbox.run()) == {"status": "ok", "created": 1}
    assert "cannot be checked" in sandbox.log(first)[0]
    write(sandbox.files / "a", b"longer")
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
    assert counts(sandbox.run(audit=True)) == {"status": "ok", "unchanged": 1}


def test_a_drop_box_gets_each_document_once_and_nothing_else(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"drop_box": True})
    write(sandbox.files / "a", b"x")
    sandbox.run()
    assert len(site.files) == 2
    site.files.clear()
    assert (counts(sandbox.run(audit=True)), site.files) == ({"status": "ok", "unchanged": 1}, {})


def test_an_audit_is_due_after_its_interval_and_mends_what_is_missing(sandbox, site, filled, monkeypatch):
    del site.files[f"{filled}/0/0.txt"], site.files[f"{filled}/1/1.txt.xml".replace("_data", "_meta")]
    site.dates[f"{filled}/0/2.txt"] += 5
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 8}
    assert sandbox.run(audit=True, dry_run=True).updated == 2 and not site.names()
    monkeypatch.setattr("time.time", lambda real=time.time: real() + 90_000)
    assert counts(sandbox.run()) == {"status": "ok", "updated": 2, "unchanged": 6}
    assert sorted(site.names()) == ["0.txt", "0.txt.xml", "1.txt.xml"]


@pytest.mark.parametrize("content", [b"theirs", b"theirs, longer"])
def test_what_someone_else_changed_is_replaced_or_left_as_the_user_says(sandbox, site, filled, content):
    site.files[f"{filled}/0/0.txt"], site.dates[f"{filled}/0/0.txt"] = content, 5
    for options in ({"audit": True}, {}):
        assert counts(sandbox.run(**options)) == {"status": "partial", "unchanged": 7, "failed": 1, "pending": 1}
    answer(sandbox, problems.set_ignored, True)
    assert sandbox.run(audit=True).status == "ok" and site.files[f"{filled}/0/0.txt"] == content
    answer(sandbox, problems.allow_replacing, (f"{sandbox.files}/0"[1:], "0.txt"))
    assert sandbox.run().updated == 1
    assert (site.holds(sandbox.files), versions(site)) == (tree(sandbox.files), [content])


def test_without_versions_nothing_of_someone_else_is_replaced_or_deleted(sandbox, site, filled):
    sandbox.set("targets", "there", site.settings | {"keep_versions": "none"})
    theirs = {f"{filled}/{name}": b"not ours" for name in ("0/0.txt", "new")}
    site.files |= theirs
    write(sandbox.files / "new", b"ours")
    (sandbox.files / "0/0.txt").unlink()
    assert sandbox.run().failed == 1
    answer(sandbox, problems.set_ignored, True)
    assert sandbox.run().failed == 1 and theirs.items() <= site.files.items()


@pytest.mark.parametrize("compress", [False, True])
def test_a_new_home_uploads_nothing_that_is_there(sandbox, site, tmp_path, compress):
    for home in (sandbox, new := Sandbox(tmp_path / "new")):
        home.set("targets", "there", site.settings | {"compress": compress})
        home.folder_job(source={"directories": [str(sandbox.files)]}, target="there")
    for number in range(8):
        write(sandbox.files / str(number), bytes(1000 + number))
    sandbox.run()
    site.seen.clear()
    assert (counts(new.run()), site.names()) == ({"status": "ok", "unchanged": 8}, [])
    assert counts(new.run(audit=True)) == {"status": "ok", "unchanged": 8}


def test_what_another_program_has_copied_is_adopted_or_kept_as_a_version(sandbox, site):
    place = f"/resource_data/pc/filesystem{sandbox.files}"
    for name, there in (("dated", b"same"), ("undated", b"same"), ("other", b"diff"), ("longer", b"different")):
        date = int(write(sandbox.files / name, b"same").stat().st_mtime)
        site.files[f"{place}/{name}"], site.dates[f"{place}/{name}"] = there, date if name == "dated" else 5
    assert counts(sandbox.run()) == {"status": "ok", "created": 2, "unchanged": 2}
    assert sorted(name for name in site.names("GET") if "." not in name) == ["other", "undated"]
    assert versions(site) == [b"diff", b"different"] and len(site.holds(sandbox.files, "meta")) == 4


def test_overlapping_jobs_share_a_file_until_the_last_gives_it_up(sandbox, site, filled):
    sandbox.folder_job("part", {"directories": [str(sandbox.files / "0")]}, target="there", delete=True)
    assert (counts(sandbox.run("part")), site.names()) == ({"status": "ok", "unchanged": 4}, [])
    write(sandbox.files / "0/0.txt", b"changed")
    assert (sandbox.run("part").updated, sandbox.run(audit=True).unchanged) == (1, 8)
    assert site.names() == ["0.txt", "0.txt.xml"]
    (sandbox.files / "0/0.txt").unlink()
    assert sandbox.run(dry_run=True).deleted == sandbox.run().deleted == 0 and "0/0.txt" in site.holds(sandbox.files)
    assert sandbox.run("part").deleted == 1 and site.holds(sandbox.files) == tree(sandbox.files)


def mail_job(sandbox, name, delete=False, **source):
    source = {"type": "mailbox", "paths": [str(sandbox.files / "store")]} | source
    sandbox.set("jobs", name, {"source": source, "delete": delete})


def test_a_mail_that_another_job_still_offers_is_not_deleted(sandbox):
    write(sandbox.files / "store/inbox", mbox(mail("One"), mail("Two")))
    mail_job(sandbox, "job", delete=True)
    mail_job(sandbox, "archive")
    assert (sandbox.run().created, sandbox.run("archive").unchanged) == (2, 2)
    write(sandbox.files / "store/inbox", mbox(mail("Two")))
    assert sandbox.run().status == "ok" and len(delivered(sandbox)) == 2


def test_a_mail_without_its_attachments_does_not_replace_the_whole_one(sandbox):
    whole = message("One")
    whole.add_attachment(b"attached", maintype="application", subtype="pdf", filename="a.pdf")
    write(sandbox.files / "store/inbox", mbox(whole.as_bytes()))
    mail_job(sandbox, "job")
    mail_job(sandbox, "lean", attachments="ignore")
    sandbox.run()
    first = delivered(sandbox)
    assert sandbox.run("lean").created == 1
    assert first.items() < delivered(sandbox).items()
    assert [counts(sandbox.run(job, verify=True)) for job in ("job", "lean")] == [{"status": "ok", "unchanged": 1}] * 2


def test_a_folder_that_agreed_before_is_compared_again_when_either_side_changes(sandbox, site, filled):
    sandbox.run(audit=True)
    before = dict(site.files)
    write(sandbox.files / "0/new", b"new")
    sandbox.run()
    site.files = before | {name: data for name, data in site.files.items() if "_loops_agent" in name}
    del site.files[f"{filled}/1/1.txt.xml".replace("_data", "_meta")]
    assert counts(sandbox.run(audit=True)) == {"status": "ok", "updated": 2, "unchanged": 7}


def test_an_audit_with_failed_requests_is_not_ok_and_is_repeated(sandbox, site, filled, monkeypatch):
    monkeypatch.setattr("loops_agent.net.retry.TRANSFER_PAUSES", (0.001,))
    site.files.clear()
    site.any_fault = lambda request: request.name.startswith("/resource_data") and request.drop()
    assert sandbox.run().status == "partial"
    site.any_fault = lambda request: False
    assert (sandbox.run().status, site.holds(sandbox.files)) == ("ok", tree(sandbox.files))
