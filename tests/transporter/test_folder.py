import errno
import os

from loops_agent import durable
from loops_agent.testing.sandbox import counts, tree, write


def test_content_is_on_disk_before_its_name_and_its_name_before_the_record(sandbox, monkeypatch):
    sandbox.set("targets", "usb", {"type": "loops", "url": (sandbox.files.parent / "usb").as_uri(), "metadata": "none"})
    sandbox.folder_job(target="usb")
    write(sandbox.files / "a", b"x")
    sandbox.home.writer(1)
    steps, replace = [], os.replace
    monkeypatch.setattr(durable, "sync", lambda path: steps.append("folder" if os.path.isdir(path) else "file"))
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), steps.append("rename")))
    assert sandbox.run().created == 1
    assert list(dict.fromkeys(steps)) == ["file", "rename", "folder"]


def test_an_unplugged_disk_is_not_filled_in_on_its_mount_point(sandbox, tmp_path):
    sandbox.set("targets", "usb", {"type": "loops", "url": (tmp_path / "usb/site").as_uri()})
    sandbox.folder_job(target="usb")
    write(sandbox.files / "a", b"x")
    sandbox.run()
    (tmp_path / "usb").rename(tmp_path / "away")
    write(sandbox.files / "b", b"y")
    assert counts(sandbox.run()) == {"status": "failed", "unchanged": 1, "pending": 1}
    assert not (tmp_path / "usb").exists()


def test_a_full_disk_keeps_the_old_version_and_clears_by_itself(sandbox, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sandbox.folder_job()
    write(sandbox.files / "a", b"old")
    sandbox.run()
    write(sandbox.files / "a", b"new!")
    with monkeypatch.context() as patch:
        patch.setattr(durable, "sync", full)
        assert counts(sandbox.run()) == {"status": "failed", "pending": 1}
    assert list(tree(sandbox.home.site / "resource_data").values()) == [b"old"]
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
    assert sorted(os.listdir(sandbox.home.site)) == ["_loops_agent", "resource_data", "resource_meta"]


def test_metadata_that_clashes_with_a_folder_is_listed(sandbox):
    sandbox.folder_job()
    write(sandbox.files / "a", b"x")
    write(sandbox.files / "a.xml/b", b"y")
    result = sandbox.run()
    assert counts(result) == {"status": "partial", "created": 1, "failed": 1, "pending": 1}
    assert "folder X.xml" in sandbox.log(result)[0]
    assert len(tree(sandbox.home.site / "resource_data")) == 2
