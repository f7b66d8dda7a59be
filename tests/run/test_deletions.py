"""The deletion guard for documents, and when deletions are carried out."""

import shutil

import pytest

from loops_agent.crawler import mounts
from loops_agent.testing.sandbox import counts, tree, write
from support.mail import mail, mbox


def fill(sandbox, number, folder="", start=0):
    return [write(sandbox.files / folder / f"{n}.txt", b"%d" % n) for n in range(start, start + number)]


def remove(files):
    for file in files:
        file.unlink()
    return frozenset(map(str, files))


@pytest.fixture
def forty(sandbox, site):
    sandbox.folder_job(target="there", delete=True, metadata={})
    files = fill(sandbox, 40)
    sandbox.run()
    return files


@pytest.mark.parametrize("first", ["by hand", "stopped"])
def test_a_hold_outlasts_new_files_and_every_kind_of_run(sandbox, site, forty, first):
    hints, running = remove(forty), []
    fill(sandbox, 50, start=100)
    if first == "stopped":
        site.fault = lambda request: request.command == "PUT" and running[0].cancel()
        assert sandbox.run(prepare=running.append).status == "cancelled"
        site.fault = lambda request: False
    for options in ({}, {}, {"pending_only": True}, {"hints": hints}, {"verify": True}):
        assert sandbox.run(**options).held == 40
    sandbox.folder_job(target="there")
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 50}
    sandbox.folder_job(target="there", delete=True)
    assert (sandbox.run().held, site.names("DELETE")) == (40, [])
    fill(sandbox, 40)
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 90}
    remove(forty[:1])
    assert sandbox.run().deleted == 1


@pytest.mark.parametrize("run_between", [False, True])
def test_a_confirmation_releases_what_was_shown_and_no_more(sandbox, site, forty, run_between):
    remove(forty[:21])
    shown = sandbox.run()
    remove(forty[21:])
    assert not run_between or sandbox.run().held == 40
    result = sandbox.run(confirm_delete=True, hold=shown.hold if run_between else None)
    assert counts(result) == {"status": "partial", "deleted": 21, "held": 19}
    assert counts(sandbox.run(confirm_delete=True, hold=shown.hold)) == {"status": "partial", "held": 19}
    assert counts(sandbox.run(confirm_delete=True, hold=result.hold)) == {"status": "ok", "deleted": 19}


def test_the_browser_names_the_number_and_a_stale_page_releases_no_more(sandbox, forty, site, agent, page):
    remove(forty[:21])
    agent.run("job")
    page.route("**/live*", lambda route: route.abort())
    page.goto(f"{agent.url}/problems")
    form = page.locator("form[data-confirm^=Delete]")
    assert "Delete 21 items" in form.get_attribute("data-confirm")
    fields = {each.get_attribute("name"): each.input_value() for each in form.locator("input").all()}
    remove(forty[21:])
    assert agent.run("job")["held"] == 40
    reply = page.request.post(f"{agent.url}/jobs/job/run", form=fields)
    result = agent.ended(int(reply.url.rpartition("/")[2]))
    assert (result["deleted"], result["held"], len(site.holds(sandbox.files))) == (21, 19, 19)


def test_a_confirmation_outlasts_an_outage(sandbox, site, forty):
    remove(forty[:30])
    sandbox.run()
    site.fault = lambda request: request.answer(401)
    assert counts(sandbox.run(confirm_delete=True)) == {"status": "failed", "unchanged": 10, "pending": 30}
    site.fault = lambda request: False
    assert sandbox.run(pending_only=True).deleted == 30


@pytest.mark.parametrize("how", ["retry", "transfer", "watch"])
def test_the_source_is_looked_at_again_just_before_deleting(sandbox, site, forty, how):
    sandbox.set("jobs", "night", {"kind": "transfer", "target": "there"})
    site.fault = lambda request: request.answer(401)
    remove(forty[:14])
    assert sandbox.run().pending == 14
    fill(sandbox, 13)
    site.fault = lambda request: False
    if how == "watch":
        assert sandbox.run(hints=frozenset([str(write(sandbox.files / "new/deep/a", b"a").parent)])).deleted == 0
    assert (sandbox.run("night") if how == "transfer" else sandbox.run(pending_only=True)).deleted == 1
    assert site.holds(sandbox.files) == tree(sandbox.files)


def test_deletions_that_an_outage_left_pending_add_up(sandbox, site, forty):
    site.fault = lambda request: request.answer(401)
    remove(forty[:15])
    sandbox.run()
    remove(forty[15:25])
    site.fault = lambda request: False
    assert (sandbox.run().held, site.names("DELETE")[16:]) == (25, [])


def test_each_named_folder_is_judged_by_itself_also_when_watched(sandbox, site):
    sandbox.folder_job(target="there", delete=True, source={"directories": [str(sandbox.files / n) for n in "ab"]})
    small, _ = fill(sandbox, 9, "a"), fill(sandbox, 40, "b")
    sandbox.run()
    assert sandbox.run(hints=remove(small[:5])).held == 5


def test_each_named_store_and_mail_folder_is_judged_by_itself(sandbox):
    mails = [mail(f"Number {n}") for n in range(49)]
    small = write(sandbox.files / "small", mbox(*mails[:9]))
    write(sandbox.files / "large", mbox(*mails[9:]))
    source = {"type": "mailbox", "paths": [str(sandbox.files)], "folders": ["small", "large"]}
    sandbox.set("jobs", "job", {"delete": True, "source": source})
    sandbox.run()
    write(small, mbox(*mails[:3]))
    assert sandbox.run().held == 6


@pytest.mark.parametrize("new", ["renamed", "OLD"])
def test_old_copies_stay_while_the_new_ones_do_not_arrive(sandbox, site, forty, new):
    fill(sandbox, 3, "old")
    sandbox.run()
    (sandbox.files / "old").rename(sandbox.files / new)
    site.fault = lambda request: request.command == "PUT" and request.answer(507)
    for options in ({}, {"pending_only": True}):
        result = sandbox.run(**options)
        assert (result.status, result.deleted, result.failed, site.names("DELETE")) == ("partial", 0, 3, [])
    site.fault, site.seen = lambda request: False, []
    assert counts(sandbox.run()) == {"status": "ok", "created": 3, "deleted": 3, "unchanged": 40}
    assert (site.holds(sandbox.files), site.names().count("0.txt")) == (tree(sandbox.files), 1)


@pytest.mark.parametrize("left", ["nothing", "empty", "hidden file", "stray file"])
@pytest.mark.parametrize("kind", ["filesystem", "mailbox"])
def test_a_disk_that_goes_is_unavailable(sandbox, monkeypatch, tmp_path, kind, left):
    disk, mounted = sandbox.files / "disk", {str(sandbox.files / "disk")}
    monkeypatch.setattr(mounts, "is_mounted", mounted.__contains__)
    for number in range(12):
        write((disk if number < 2 else sandbox.files) / f"{number}.eml", mail(f"Number {number}"))
    source = {"type": kind, "paths" if kind == "mailbox" else "directories": [str(sandbox.files)]}
    sandbox.set("jobs", "job", {"delete": True, "source": source})
    assert sandbox.run().created == 12
    mounted.clear()
    shutil.move(disk, tmp_path / "away")
    if left != "nothing":
        disk.mkdir()
    if "file" in left:
        write(disk / (".keep" if left == "hidden file" else "stray"), b"")
    for options in ({}, {"confirm_delete": True}, {"hints": frozenset([str(disk)])}):
        result = sandbox.run(**options)
        assert (result.status, result.deleted, result.held) == ("failed", 0, 0)
        assert f"The disk that was mounted at {disk} is missing" in result.message
    shutil.rmtree(disk, ignore_errors=True)
    shutil.move(tmp_path / "away", disk)
    mounted.add(str(disk))
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 12}


def test_a_disk_that_is_gone_for_good_is_held_after_verify(sandbox, site, forty, monkeypatch):
    mounted = {str(sandbox.files / "disk")}
    monkeypatch.setattr(mounts, "is_mounted", mounted.__contains__)
    fill(sandbox, 2, "disk")
    sandbox.run()
    mounted.clear()
    shutil.rmtree(sandbox.files / "disk")
    assert [sandbox.run(verify=True).held, sandbox.run().held, sandbox.run(confirm_delete=True).deleted] == [2, 2, 2]
