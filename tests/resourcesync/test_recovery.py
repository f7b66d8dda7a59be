"""Publications that the ledger does not know: rspub-core's, and our own after a crash or the loss of the state."""

import base64
import errno
import hashlib
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops_agent.state.database import connect
from loops_agent.state.jobs import forget_job
from loops_agent.testing.sandbox import Sandbox, tree, write
from loops_agent.transporter.resourcesync import dumps
from loops_agent.transporter.resourcesync.catalog import forget_orphans
from loops_agent.transporter.resourcesync.sitemaps import Reader, Unusable
from support.resourcesync import PREFIX, Collection, md5

THEN, LATER = "2017-03-01T10:00:00Z", "2017-03-02T10:00:00.5Z"


def rspub_list(facts, entries, prefix=PREFIX):
    """Written by hand after rspub-core's output."""
    lines = [
        f'<url><loc>{prefix}{path}</loc><lastmod>{THEN}</lastmod><rs:md {more} length="1" type="text/plain" /></url>'
        for path, more in entries
    ]
    return (
        "<?xml version='1.0' encoding='UTF-8'?>\n"
        '<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:rs="http://www.openarchives.org/rs/terms/">\n'
        f'<rs:ln href="{prefix}metadata/capabilitylist.xml" rel="up" />\n<rs:md {facts} />\n'
        f"{chr(10).join(lines)}\n</urlset>"
    ).encode()


def changed(change, content):
    return f'change="{change}" datetime="{LATER}" hash="{md5(content)}"'


CHANGES = rspub_list(
    f'capability="changelist" from="{THEN}"', [("d/b", changed("updated", b"d/b")), ("d/c", changed("deleted", b"x"))]
)


@pytest.fixture
def rspub(collection):
    """Its resource list is stale, and its full change list is not closed."""
    old_style = f"md5:{base64.b64encode(hashlib.md5(b'd/a a').digest()).decode()}"
    hashes = {"d/a%20a": old_style, "d/b": md5(b"old"), "d/c": md5(b"x"), "d/gone": md5(b"x"), "d/e": md5(b"old")}
    listed = [(path, f'hash="{digest}"') for path, digest in hashes.items()]
    later = rspub_list(f'capability="changelist" from="{THEN}"', [("d/f", changed("created", b"d/f"))])
    folder = collection.lists_folder
    write(folder / "resourcelist_0000.xml", rspub_list(f'at="{THEN}" capability="resourcelist"', listed))
    write(folder / "changelist_0000.xml", CHANGES)
    write(folder / "changelist_0001.xml", later)
    write(folder / "capabilitylist.xml", b"")
    collection.write("d/a a", "d/b", "d/e", "d/f", "top")
    return collection


HISTORY = [("updated", "d/b"), ("deleted", "d/c"), ("created", "d/f")]


@pytest.mark.parametrize("strategy", ["inc_changelist", "new_changelist", "changedump"])
def test_a_publication_of_rspub_core_is_continued(rspub, strategy):
    rspub.configure(strategy=strategy)
    expected, before = {"status": "ok", "created": 1, "updated": 1, "deleted": 1, "unchanged": 3}, rspub.snapshot()
    assert rspub.run(dry_run=True) == expected and rspub.snapshot() == before
    assert rspub.run() == expected
    assert rspub.changes() == [*HISTORY, ("deleted", "d/gone"), ("created", "top"), ("updated", "d/e")]
    assert rspub.is_current()
    assert rspub.resources()["d/a a"]["lastmod"] == THEN  # which the copies of its clients carry
    assert rspub.run() == {"status": "ok", "unchanged": 5}


def test_taking_over_keeps_the_guard_against_many_deletions(rspub):
    shutil.rmtree(rspub.folder / "d")
    assert rspub.run() == {"status": "partial", "created": 1, "held": 5}
    assert rspub.changes() == [*HISTORY, ("created", "top")]


@pytest.mark.parametrize(
    "content",
    [CHANGES[:-30], b"<html/>", CHANGES.replace(b"d/b", b"../b"), CHANGES.replace(b"/metadata/", b"/other/")],
    ids=["cut", "no list", "outside", "of another collection"],
)
def test_a_damaged_history_is_named_and_left_alone(rspub, sandbox, content):
    write(rspub.lists_folder / "changelist_0000.xml", content)
    before = rspub.snapshot()
    assert rspub.run() == {"status": "failed"}
    assert "changelist_0000.xml" in rspub.result.message and "anew" in rspub.result.message
    assert rspub.snapshot() == before
    rspub.request_new_start()
    assert rspub.run() == {"status": "ok", "created": 5}
    assert rspub.is_current() and rspub.changes() == []


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, len(CHANGES)), st.integers(0, 9), st.text('<>"&/%=:-.09aTé\0', max_size=4))))
def test_the_reader_gives_safe_entries_or_names_the_file(edits):
    content = CHANGES
    for place, length, text in edits[:2]:
        content = content[:place] + text.encode() + content[place + length :]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        try:
            assert not set("".join(str(field) for entry in Reader(file.name, "metadata/") for field in entry)) & set(
                '<>&"'
            )
        except Unusable as error:
            assert file.name in str(error)


def test_the_loss_of_the_state_loses_no_change(collection, sandbox):
    collection.write(*"abc")
    collection.run()
    sandbox.home.state.unlink()
    collection.remove("a")
    collection.write("b", content=b"new")
    assert collection.run() == {"status": "ok", "updated": 1, "deleted": 1, "unchanged": 1}
    assert collection.changes() == [("deleted", "a"), ("updated", "b")]


def test_a_job_that_was_deleted_and_made_again_loses_no_change(collection, sandbox):
    collection.write(*"abc")
    collection.run()
    with closing(connect(sandbox.home.state)) as db:
        forget_job(db, "job")
        forget_orphans(db)
        assert db.execute("SELECT count(*) FROM rs_files").fetchone() == (0,)
    collection.remove("a")
    assert collection.run() == {"status": "ok", "deleted": 1, "unchanged": 2}


def test_a_job_that_was_aimed_elsewhere_for_a_while_loses_no_change(collection, sandbox):
    collection.write(*"abc")
    collection.run()
    collection.remove("a")
    sandbox.folder_job(delete=True)
    sandbox.run()
    collection.select()
    assert collection.run() == {"status": "ok", "deleted": 1, "unchanged": 2}


KILLED = """
import os, signal, sys
from loops_agent.cli.main import dispatch
import loops_agent.transporter.resourcesync.transporter, lxml.etree
for line in sys.stdin:
    left = int(line)
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    def hook(event, arguments):
        global left
        if event in ("os.rename", "os.remove", "os.chmod") and "/metadata/" in str(arguments[0]):
            if (left := left - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
    os.dup2(2, 1)
    os._exit(dispatch(["--home", sys.argv[1], "run", "job"]))
"""


@pytest.mark.parametrize("strategy", ["inc_changelist", "changedump", "resourcedump"])
def test_a_kill_at_any_step_leaves_whole_documents_and_loses_and_repeats_nothing(collection, sandbox, strategy):
    collection.configure(strategy=strategy, max_items_in_list=2)
    for names in ("ab", "c", "x"):
        collection.write(*names)
        collection.run()
    collection.remove("c", "x")
    collection.write("d", "e", "f")
    collection.write("a", content=b"new")
    expected = [("created", name) for name in "cdefx"] + [("deleted", "c"), ("deleted", "x"), ("updated", "a")]
    kept = {each: sandbox.files.with_name(f"{each.name}.kept") for each in (sandbox.home.path, collection.lists_folder)}
    for folder, copy in kept.items():
        shutil.copytree(folder, copy)
    command = [sys.executable, "-c", KILLED, sandbox.home.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as killer:
        for step in itertools.count():
            print(step, file=killer.stdin)
            status = int(killer.stdout.readline())
            for capability in ("resourcelist", "changelist"):
                collection.lists(capability, settled=False)
            assert collection.run()["status"] == "ok"
            assert collection.is_current() and not any(name[0] == "." for name in collection.names())
            assert sorted(collection.changes()) == (expected if "change" in strategy else [])
            unpacked = collection.unpacked(strategy) if "dump" in strategy else []
            if strategy == "changedump":
                assert sorted(entry[:2] for entry in unpacked) == expected
            elif strategy == "resourcedump":
                assert {path: content for _, path, content in unpacked} == collection.files()
            if status != -signal.SIGKILL:
                break
            for folder, copy in kept.items():
                shutil.rmtree(folder)
                shutil.copytree(copy, folder)
    assert status == 0 and step > 10


def test_a_full_disk_leaves_the_publication_as_it_was(collection, monkeypatch):
    collection.write("a")
    collection.run()
    collection.write("b")
    before, real, calls = tree(collection.folder), os.fsync, itertools.count()

    def fsync(descriptor):
        if next(calls):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert collection.run()["status"] == "failed" and "No space left" in collection.result.message
    assert tree(collection.folder) == before
    collection.run()
    assert collection.changes() == [("created", "b")]


@pytest.mark.parametrize("strategy", ["resourcedump", "changedump"])
def test_files_that_change_before_they_are_packed_are_packed_again(collection, monkeypatch, strategy):
    collection.configure(strategy=strategy)
    collection.write("a", "b", "c")
    collection.run()
    collection.write("a", "b", content=b"second")
    real = dumps.Packer.pack

    def pack(*arguments):
        collection.write("a", content=b"third")
        collection.remove("b")
        real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(dumps.Packer, "pack", pack)
        collection.run()
    packed = {path: content for _, path, content in collection.unpacked(strategy)}
    assert packed == ({"a": b"third"} if strategy == "changedump" else {"a": b"third", "b": b"b", "c": b"c"})
    collection.write("a", "b", content=b"second")  # so the ledger sees no change
    collection.run()
    packed = {path: content for _, path, content in collection.unpacked(strategy)}
    assert packed["a"] == packed["b"] == b"second"


STEPS = st.one_of(
    st.dictionaries(st.sampled_from(["a", "b", "c", "d/e", "d/f", "é &"]), st.sampled_from([b"1", b"2", None])),
    st.fixed_dictionaries(
        {
            "strategy": st.sampled_from(["inc_changelist", "new_changelist", "changedump"]),
            "max_items_in_list": st.integers(1, 4),
            "zero_fill_filename": st.integers(1, 3),
        }
    ),
    st.just("forget"),
)


@settings(max_examples=25)
@given(st.lists(STEPS, min_size=3, max_size=8))
def test_replaying_the_history_always_gives_the_files(steps):
    with tempfile.TemporaryDirectory() as folder:
        collection = Collection(Sandbox(Path(folder)))
        collection.write("first")
        collection.run()
        for step in steps:
            if step == "forget":
                collection.sandbox.home.state.unlink()
            elif "strategy" in step:
                collection.configure(**step)
            else:
                for name, content in step.items():
                    (collection.folder / name).unlink(missing_ok=True)
                    if content:
                        collection.write(name, content=content)
            assert collection.run()["status"] == "ok" or collection.run(confirm_delete=True)["status"] == "ok"
            replayed = {"first": md5(b"first")}
            for entry in collection.change_entries():
                before = replayed.pop(path := collection.relative(entry["loc"]), None)
                assert (before is None) == (entry["change"] == "created")
                if entry["change"] != "deleted":
                    assert entry["hash"] != before
                    replayed[path] = entry["hash"]
            assert replayed == collection.hashes() and collection.is_current()
