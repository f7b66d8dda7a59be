import shutil
import sqlite3
import threading

import pytest

from loops_agent.crawler.filesystem import walk
from loops_agent.state import database
from loops_agent.state.jobs import rename_job
from loops_agent.testing.sandbox import counts, tree, write
from support.agent import cli
from support.faulty import FaultySite


@pytest.fixture(autouse=True)
def stable_fingerprints(monkeypatch):
    """As for files that have rested, so that the short cut for unchanged folders is taken."""
    monkeypatch.setattr(walk, "QUIET_SECONDS", -1)


def fill(sandbox, number, folder=""):
    return [write(sandbox.files / folder / str(index), b"%d" % index) for index in range(number)]


def test_a_touched_file_is_not_sent_again(sandbox, site):
    fill(sandbox, 2)
    sandbox.run()
    fill(sandbox, 2)
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}
    assert len(site.names()) == 4


def test_new_predefined_metadata_is_sent_alone(sandbox, site):
    fill(sandbox, 1)
    sandbox.run()
    sandbox.folder_job(target="there", metadata={"project": "apollo"})
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
    assert site.names() == ["0", "0.xml", "0.xml"]


def test_metadata_that_is_switched_on_is_sent_alone(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"metadata": "none"})
    fill(sandbox, 1)
    sandbox.run()
    sandbox.set("targets", "there", site.settings)
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
    assert site.names() == ["0", "0.xml"]


def test_a_new_address_gets_everything(sandbox, site):
    fill(sandbox, 3)
    sandbox.run()
    with FaultySite() as other:
        sandbox.set("targets", "there", other.settings)
        assert counts(sandbox.run(dry_run=True)) == {"status": "ok", "created": 3}
        assert counts(sandbox.run()) == {"status": "ok", "created": 3}
        assert other.documents.keys() == site.documents.keys()


def test_a_renamed_job_sends_nothing(sandbox, site):
    fill(sandbox, 2)
    sandbox.run()
    sandbox.folder_job("renamed", target="there")
    rename_job(sandbox.new_run().db, "job", "renamed")
    assert counts(sandbox.run("renamed")) == {"status": "ok", "unchanged": 2}


def test_an_unconfirmed_version_is_replaced_when_the_edit_is_undone(sandbox, site):
    write(sandbox.files / "a", b"one")
    sandbox.run()
    write(sandbox.files / "a", b"two")
    site.fault = lambda r: r.command == "PUT" and (r.store() or r.answer(401))
    assert sandbox.run().status == "failed"
    site.fault = lambda r: False
    write(sandbox.files / "a", b"one")
    sandbox.run()
    assert site.holds(sandbox.files) == {"a": b"one"}


def test_files_that_vanish_and_return_are_neither_deleted_nor_sent(sandbox, site):
    files = fill(sandbox, 3)
    sandbox.run()
    files[0].unlink()
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}
    fill(sandbox, 3)
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 3}
    assert site.names("DELETE") == []


@pytest.mark.parametrize(
    ("total", "removed", "held"), [(20, 10, 0), (20, 11, 11), (19, 18, 18), (7, 4, 0), (9, 5, 5), (3, 3, 3)]
)
def test_mass_deletions_wait_for_confirmation(sandbox, site, total, removed, held):
    sandbox.folder_job(target="there", delete=True)
    files = fill(sandbox, total)
    sandbox.run()
    for file in files[:removed]:
        file.unlink()
    for options in ({"dry_run": True}, {}):
        result = sandbox.run(**options)
        assert (result.status, result.held, result.deleted) == ("partial" if held else "ok", held, removed - held)
    assert sandbox.run().held == held
    assert sandbox.run(confirm_delete=True).deleted == held
    assert len(site.documents) == 2 * (total - removed)


def test_an_emptied_root_is_held_and_costs_nothing_on_return(sandbox, site, tmp_path):
    roots = [str(sandbox.files / name) for name in ("disk", "other")]
    sandbox.folder_job(target="there", delete=True, source={"directories": roots})
    fill(sandbox, 2, "disk/sub")
    fill(sandbox, 30, "other")
    sandbox.run()
    shutil.move(sandbox.files / "disk/sub", tmp_path / "away")
    result = sandbox.run()
    assert counts(result) == {"status": "partial", "unchanged": 30, "held": 2}
    assert "unavailable" in result.message
    shutil.move(tmp_path / "away", sandbox.files / "disk/sub")
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 32}


def test_what_a_filter_leaves_out_is_not_deleted(sandbox, site):
    fill(sandbox, 3)
    fill(sandbox, 1, "sub")
    sandbox.run()
    sandbox.folder_job(target="there", delete=True, source={"exclude": ["/0", "sub/"]})
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}


def test_a_deleted_folder_that_returns_is_sent_again(sandbox, site, tmp_path):
    sandbox.folder_job(target="there", delete=True)
    fill(sandbox, 3)
    fill(sandbox, 1, "sub")
    sandbox.run()
    (sandbox.files / "sub").rename(tmp_path / "away")
    assert sandbox.run().deleted == 1
    (tmp_path / "away").rename(sandbox.files / "sub")
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 3}


def test_verify_mends_data_and_metadata(sandbox, site):
    fill(sandbox, 3)
    sandbox.run()
    whole = site.documents
    site.files[next(name for name in whole if name.endswith("/0"))] = b"!"
    del site.files[next(name for name in whole if name.endswith("/1.xml"))]
    assert counts(sandbox.run(verify=True)) == {"status": "ok", "updated": 2, "unchanged": 1}
    assert (site.documents.keys(), site.holds(sandbox.files)) == (whole.keys(), tree(sandbox.files))


def test_a_cancelled_run_is_finished_by_the_next(sandbox, site):
    fill(sandbox, 100)

    def prepare(run):
        site.fault = lambda request: len(site.files) >= 100 and run.cancel()

    first = sandbox.run(prepare=prepare)
    assert (first.status, first.created + first.pending) == ("cancelled", 100)
    assert 0 < sandbox.run().created <= first.pending  # what arrived without a confirmation is adopted
    assert site.holds(sandbox.files) == tree(sandbox.files)


def test_two_runs_of_one_job_do_not_overlap(sandbox, site):
    fill(sandbox, 50)
    other = threading.Thread(target=sandbox.run)
    other.start()
    sandbox.run()
    other.join()
    assert len(site.names()) == 100


def test_a_locked_database_is_reported_and_kept(sandbox, site, monkeypatch):
    fill(sandbox, 1)
    sandbox.run()
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.05)
    other = sqlite3.connect(sandbox.home.state, isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    assert "locked" in sandbox.run().message
    other.close()
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 1}


def test_a_full_database_loses_nothing(sandbox, site):
    fill(sandbox, 300)
    result = sandbox.run(prepare=lambda run: run.db.execute("PRAGMA max_page_count = 1"))
    assert result.status == "failed"
    assert "full" in result.message
    assert counts(sandbox.run()) == {"status": "ok", "created": 300}


def test_a_damaged_database_is_kept_aside_and_nothing_is_deleted(sandbox, site):
    sandbox.folder_job(target="there", delete=True)
    files = fill(sandbox, 3)
    sandbox.run()
    files[0].unlink()
    with sandbox.home.state.open("r+b") as file:
        file.write(b"rubbish" * 20)
    done = cli(sandbox.home, "run", "job")
    assert (done.returncode, site.names("DELETE")) == (0, [])
    assert str(next(sandbox.home.path.glob("state.sqlite.damaged-*"))) in done.stderr


def test_metadata_that_may_have_arrived_is_corrected_when_the_change_is_undone(sandbox, site):
    write(sandbox.files / "a.txt", b"a")
    sandbox.folder_job(target="there", metadata={"project": "old"})
    sandbox.run()
    sandbox.folder_job(target="there", metadata={"project": "new"})
    site.fault = lambda request: request.command == "PUT" and (request.store(), request.answer(400))
    assert sandbox.run().status == "partial"
    site.fault = lambda request: False
    sandbox.folder_job(target="there", metadata={"project": "old"})
    assert sandbox.run().status == "ok"
    assert b">old<" in site.holds(sandbox.files, "meta")["a.txt.xml"]


def test_a_crawl_that_only_queues_does_not_owe_what_was_merely_touched(sandbox, site):
    for name in "ab":
        write(sandbox.files / name, bytes(300_000))
    sandbox.run()
    sandbox.folder_job(target="there", transfer="later")
    write(sandbox.files / "a", bytes(300_000))
    write(sandbox.files / "b", b"x" * 300_000)
    requests = len(site.seen)
    assert (counts(sandbox.run()), len(site.seen)) == ({"status": "ok", "unchanged": 1, "pending": 1}, requests)
