"""What every back end must do, against the real servers."""

import random
from contextlib import closing, nullcontext

import pytest

from loops_agent.config.convert import convert
from loops_agent.config.secrets import Secrets
from loops_agent.errors import ItemError
from loops_agent.items import Document
from loops_agent.storage.base import Session
from loops_agent.storage.content import read
from loops_agent.storage.settings import StorageSettings
from loops_agent.testing.sandbox import tree
from support.dav import Server, nginx, wsgidav
from support.faulty import FaultySite
from support.fileservers import ftp, sshd

NAMES = ["plain", "a b", " lead", "50%.txt", "q?#", "a+b&c", "\u00e9", "日本", "x;y=\"z'", ".hidden", "-a", "[*]"]
DATE = 1_700_000_000


def folder(path):
    return nullcontext(Server(path, {"url": path.as_uri()}))


def ftps(path):
    return ftp(path, tls=True)


def memory(path):
    return FaultySite()


@pytest.fixture(params=[folder, nginx, wsgidav, ftp, ftps, sshd, memory], ids=lambda kind: kind.__name__)
def server(request, tmp_path):
    with request.param(tmp_path / "server") as server:
        server.kind = request.param
        yield server


@pytest.fixture
def storage(server, sandbox):
    settings = convert(StorageSettings, {key: value for key, value in server.settings.items() if key != "type"})
    password = Secrets(sandbox.home).get(settings) if settings.username else None
    session = Session(sandbox.home, password, "writer", lambda name: nullcontext(), lambda size: None)
    with closing(settings.back_end()(settings, session)) as storage:
        yield storage


@pytest.fixture
def do(storage):
    return lambda steps: storage.complete(steps, lambda: None)


def held(server):
    if server.kind is memory:
        return {name[1:]: data for name, data in server.files.items()}
    return tree(server.root)


def test_what_is_missing_is_no_error(storage, do):
    do(storage.put(b"a/file", Document("", b"x")))
    for path in (b"a/none", b"none/none", b"a/file/none"):
        assert (do(storage.stat(path)), do(storage.list(path)), do(read(storage, path))) == (None, None, None)
    assert (do(storage.copy(b"a/none", b"a/b")), do(storage.move(b"a/none", b"a/b"))) == (False, False)
    do(storage.delete(b"a/none"))


@pytest.mark.parametrize("size", [0, 1, 700_000])
def test_a_file_comes_back_as_it_was_put(storage, do, server, size):
    document = Document("", random.Random(size).randbytes(size), modified=DATE)
    do(storage.put(b"a/b/file", document))
    assert held(server) == {"a/b/file": document.data}
    assert do(read(storage, b"a/b/file")).sha256 == document.sha256
    assert do(read(storage, b"a/b/file", limit=10)).is_too_long == (size > 10)
    entry = do(storage.stat(b"a/b/file"))
    assert (entry.name, entry.size, entry.is_folder) == (b"file", size, False)
    assert entry.modified == DATE or server.kind is wsgidav  # which lets no client set it


def test_awkward_names_are_listed_copied_moved_and_deleted(storage, do, server):
    # WsgiDAV cuts a Destination at these, which is why the names of versions have none.
    names = [name.encode() for name in NAMES if server.kind is not wsgidav or not set(name) & set("?#;")]
    shown = [name for name in names if server.kind is not nginx or not name.startswith(b".")]
    for name in names:
        do(storage.put(b"in/%s/%s" % (name, name), Document("", name)))
        assert do(storage.stat(b"in/%s/%s" % (name, name))).size == len(name)
        listed = [(each.name, each.size) for each in do(storage.list(b"in/" + name))]
        assert listed == [(name, len(name))] * (name in shown)
        assert do(storage.copy(b"in/%s/%s" % (name, name), b"copies/" + name))
        assert do(storage.move(b"copies/" + name, b"moved/deep/" + name))
    assert sorted((each.name, each.is_folder) for each in do(storage.list(b"in"))) == sorted((n, True) for n in shown)
    assert {b"in", b"moved"} <= {entry.name for entry in do(storage.list(b""))}
    for name in names:
        do(storage.delete(b"in/%s/%s" % (name, name)))
    assert held(server) == {f"moved/deep/{name.decode()}": name for name in names}


def test_replacing_keeps_the_earlier_file_if_asked(storage, do, server):
    do(storage.put(b"file", Document("", b"one and long"), keep=b"old/0"))
    do(storage.put(b"file", Document("", b"two")))
    do(storage.put(b"file", Document("", b"three"), keep=b"old/2"))
    assert held(server) == {"file": b"three", "old/2": b"two"}
    assert do(storage.copy(b"old/2", b"file")) and held(server) == {"file": b"two", "old/2": b"two"}
    do(storage.put(b"other", Document("", b"four")))
    assert do(storage.move(b"other", b"file")) and held(server) == {"file": b"four", "old/2": b"two"}


def test_an_upload_that_breaks_off_leaves_the_earlier_file(storage, do, server):
    class Broken(Document):
        def read(self):
            yield bytes(300_000)
            raise ItemError("It is gone.")

    do(storage.put(b"file", Document("", b"good")))
    broken = Broken("", None)
    broken.size = 600_000
    with pytest.raises(ItemError, match="It is gone"):
        do(storage.put(b"file", broken, keep=b"kept"))
    assert b"good" in held(server).values()
    assert held(server)["file"] == b"good" or server.kind is wsgidav  # which writes in place


def test_many_tasks_run_at_once(storage, server):
    def task(number):
        yield from storage.put(b"%d/%d" % (number % 7, number), Document("", b"%d" % number))
        return number

    ended = [
        result
        for turns in (storage.start(list(map(task, range(90)))), storage.flush())
        for turn in turns
        for result in turn
    ]
    assert sorted(ended) == list(range(90))
    assert held(server) == {f"{number % 7}/{number}": b"%d" % number for number in range(90)}


def test_permissions_are_kept_where_that_is_declared(storage, do, server):
    document = Document("", b"x")
    document.mode = 0o600
    do(storage.put(b"file", document))
    assert any(entry.mode == 0o600 for entry in do(storage.list(b""))) == storage.capabilities.keeps_permissions
