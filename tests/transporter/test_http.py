import hashlib
import time
import unicodedata
from email.utils import formatdate

import pytest
from lxml import etree

from loops_agent.net import retry
from loops_agent.testing.sandbox import counts, tree, write
from support import dav
from support.faulty import FaultySite
from support.processes import free_port
from support.relay import splice

LOGIN_PAGE = b"<!DOCTYPE html><form>Please sign in</form>"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "TRANSFER_PAUSES", (0.01,) * 5)


def scripted(name, *statuses, **headers):
    left = list(statuses)
    return lambda r: r.command == "PUT" and r.name.endswith(name) and left and r.answer(left.pop(0), **headers)


def test_metadata_follows_the_data_and_describes_it(sandbox, site):
    sandbox.folder_job(target="there", metadata={"project": "a <b> & c"})
    file = write(sandbox.files / "plan\x01.PDF", b"%PDF")
    sandbox.run()
    assert site.names() == ["plan\x01.PDF", "plan\x01.PDF.xml"]
    root = etree.fromstring(site.holds(sandbox.files, "meta")["plan\x01.PDF.xml"])
    assert (root.tag, root.get("version")) == ("metadata", "1")
    assert {field.get("name"): field.text for field in root.findall("field")} == {
        "path": f"{sandbox.files}/plan\\x01.PDF",
        "filename": "plan\\x01.PDF",
        "size": "4",
        "sha256": hashlib.sha256(b"%PDF").hexdigest(),
        "modified": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(file.stat().st_mtime)),
        "content-type": "application/pdf",
        "machine": "pc",
        "service": "filesystem",
        "delivered": root.findtext("field[@name='delivered']"),
    }
    assert root.xpath("set[@name='predefined']/field[@name='project']/text()") == ["a <b> & c"]


def test_the_longest_names_keep_distinct_metadata(sandbox, site):
    for last in "ab":
        write(sandbox.files / ("n" * 254 + last), last.encode())
    assert counts(sandbox.run()) == {"status": "ok", "created": 2}
    assert [len(name) <= 255 and name.endswith(".xml") for name in site.holds(sandbox.files, "meta")] == [True, True]


def test_failed_metadata_leaves_the_item_owed_without_resending_the_data(sandbox, site):
    write(sandbox.files / "a", b"x")
    site.fault = lambda r: r.name.endswith(".xml") and r.answer(400)
    assert counts(sandbox.run()) == {"status": "partial", "failed": 1, "pending": 1}
    site.fault = lambda r: False
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert site.names() == ["a", "a.xml", "a.xml"]


@pytest.mark.parametrize("existing", [405, 406, 409, 423])
def test_folders_are_made_once_whatever_mkcol_answers(sandbox, site, existing):
    folders = {"", "/resource_data", "/resource_meta"}

    def fault(request):
        name = request.name.rstrip("/")
        if request.command == "MKCOL":
            known = name in folders
            folders.add(name)
            return request.answer(existing if known else 201)
        return request.command == "PUT" and name.rpartition("/")[0] not in folders and request.answer(409)

    site.fault = fault
    for number in range(8):
        write(sandbox.files / f"a/b/c/{number}", b"x")
    assert counts(sandbox.run()) == {"status": "ok", "created": 8}
    assert len(site.names("MKCOL")) == len(folders)


def test_passing_faults_are_outlasted(sandbox, site):
    write(sandbox.files / "a", b"x")
    site.fault = scripted("/a", 504, 423, 423)
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert site.names().count("a") == 4


@pytest.mark.parametrize(
    "header", [lambda: {"Retry_After": 2}, lambda: {"Retry_After": formatdate(time.time() + 4, usegmt=True)}]
)
def test_the_whole_target_waits_for_retry_after(sandbox, site, header):
    sandbox.set("targets", "there", site.settings | {"connections": 1})
    for name in "ab":
        write(sandbox.files / name, b"x")
    times = []

    def fault(request):
        if request.command == "PUT":
            times.append(time.monotonic())
            return len(times) == 1 and request.answer(429, **header())

    site.fault = fault
    assert counts(sandbox.run()) == {"status": "ok", "created": 2}
    assert times[1] - times[0] >= 1.9


def test_push_back_uses_up_no_attempts(sandbox, site, monkeypatch):
    monkeypatch.setattr(retry, "TRANSFER_PAUSES", ())
    write(sandbox.files / "a", b"x")
    site.fault = scripted("/a", 429, 429, 503)
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}


def test_a_long_retry_after_ends_the_run_and_is_passed_on(sandbox, site):
    write(sandbox.files / "a", b"x")
    site.fault = scripted("/a", 429, Retry_After=3600)
    runs = []
    assert counts(sandbox.run(prepare=runs.append)) == {"status": "failed", "pending": 1}
    assert runs[0].error.retry_after == 3600


@pytest.mark.parametrize("status", [301, 302, 303])
def test_a_redirect_is_no_confirmation(sandbox, site, status):
    write(sandbox.files / "a", b"x")
    site.fault = lambda r: r.answer(200, LOGIN_PAGE) if r.name == "/login" else r.answer(status, Location="/login")
    result = sandbox.run()
    assert counts(result) == {"status": "failed", "pending": 1}
    assert f"{site.url}/login" in result.message


@pytest.mark.parametrize("size", [1, 2_000_000])
def test_a_307_on_the_same_origin_gets_the_whole_body_again(sandbox, site, size):
    write(sandbox.files / "a", b"x" * size)
    sandbox.set("targets", "there", site.settings | {"drop_box": True})
    site.fault = scripted("/a", 307, Location="/moved")
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert site.files["/moved"] == b"x" * size


def test_another_origin_gets_nothing(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"username": "ann", "password_command": "echo secret"})
    write(sandbox.files / "a", b"x")
    with FaultySite() as other:
        site.fault = scripted("/a", 307, Location=f"{other.url}/a")
        result = sandbox.run()
        assert other.seen == []
    assert (result.created, result.pending) == (0, 1)
    assert f"{other.url}/a" in "".join(sandbox.log(result))


@pytest.mark.parametrize("headers", [{"Content_Type": "text/html"}, {}])
def test_a_login_portal_confirms_nothing(sandbox, site, headers):
    for number in range(40):
        write(sandbox.files / str(number), b"x")
    site.fault = lambda r: r.answer(200, LOGIN_PAGE, **headers)
    assert counts(sandbox.run()) == {"status": "failed", "pending": 40}
    site.fault = lambda r: False  # so the site may yet store a request that was given up, which is then adopted
    assert (sandbox.run().status, site.holds(sandbox.files)) == ("ok", tree(sandbox.files))


def test_a_page_confirms_if_reading_back_gives_the_bytes(sandbox, site):
    write(sandbox.files / "a", b"x")
    site.fault = lambda r: r.command == "PUT" and (r.store() or r.answer(200, b"<html>Saved", Content_Type="text/html"))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}


def test_too_large_is_listed_and_not_repeated(sandbox, site):
    write(sandbox.files / "big", bytes(20_000_000))
    write(sandbox.files / "small", b"x")

    def fault(request):
        if request.name.endswith("/big"):
            request.wfile.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return request.drop()

    site.fault = fault
    site.RequestHandlerClass = type("Silent", (site.RequestHandlerClass,), {"handle_expect_100": lambda self: True})
    result = sandbox.run()
    assert counts(result) == {"status": "partial", "created": 1, "failed": 1, "pending": 1}
    assert "too large" in sandbox.log(result)[0]
    assert site.names().count("big") == 1


@pytest.mark.parametrize("trouble", [lambda r: r.answer(500), lambda r: r.answer(403), lambda r: r.drop()])
def test_many_bad_items_do_not_stop_the_others(sandbox, site, trouble):
    for number in range(40):
        write(sandbox.files / f"{'bad' if number < 30 else 'good'}{number}", b"x")
    site.fault = lambda r: "/bad" in r.name and trouble(r)
    assert counts(sandbox.run()) == {"status": "partial", "created": 10, "failed": 30, "pending": 30}


def test_a_stalled_reply_times_out_and_is_tried_again(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"timeout": 1})
    write(sandbox.files / "a", b"")

    def stall(request):
        if request.command == "PUT" and site.names() == ["a"]:
            request.answer(200, Content_Length=10)
            return request.rfile.read(1) or request.drop()

    site.fault = stall
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert site.names() == ["a", "a", "a.xml"]


def test_a_dead_target_leaves_everything_pending(sandbox):
    sandbox.set("targets", "there", {"type": "loops", "url": f"http://127.0.0.1:{free_port()}"})
    sandbox.folder_job(target="there")
    for number in range(600):
        write(sandbox.files / f"{number % 7}/{number}", b"x")
    result = sandbox.run()
    assert counts(result) == {"status": "failed", "pending": 600}
    assert "Nothing answers" in result.message


def test_certificates_and_passwords_are_checked(sandbox, tmp_path):
    write(sandbox.files / "a", b"x")
    with dav.nginx(tmp_path / "nginx", tls=True, login=True) as server:
        for change, cause in (({"ca_file": ""}, "certificate"), ({"password_command": "echo wrong"}, "password")):
            sandbox.set("targets", "there", server.settings | change)
            sandbox.folder_job(target="there")
            result = sandbox.run()
            assert counts(result) == {"status": "failed", "pending": 1}
            assert cause in result.message


def test_a_proxy_tunnels_and_never_sees_the_login(sandbox, tmp_path):
    write(sandbox.files / "a", b"x")
    with dav.nginx(tmp_path / "nginx", tls=True, login=True) as server, FaultySite() as proxy:
        proxy.fault = lambda r: r.answer(200) and splice(r.connection, int(r.path.rpartition(":")[2])) and r.drop()
        sandbox.set("targets", "there", server.settings | {"proxy": proxy.url})
        sandbox.folder_job(target="there")
        assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert {(method, "Authorization" in headers) for method, _, headers in proxy.seen} == {("CONNECT", False)}


def windows_like(path):
    return "/".join(unicodedata.normalize("NFC", part).lower().rstrip(". ") for part in path.split("/"))


@pytest.mark.parametrize(
    "names", [("Smith, A./x", "Smith, A/x"), ("dir /x", "dir/x"), ("\u00e9.txt", "e\u0301.txt"), ("Plan", "plan")]
)
def test_names_that_the_server_merges_get_a_suffix(sandbox, site, names):
    site.rename = windows_like
    for name in names:
        write(sandbox.files / name, name.encode())
    assert counts(sandbox.run()) == {"status": "ok", "created": 2}
    assert counts(sandbox.run(audit=True)) == {"status": "ok", "unchanged": 2}
    assert {data for name, data in site.files.items() if name.startswith("/resource_data")} == {
        n.encode() for n in names
    }


@pytest.mark.parametrize("delete", [False, True])
def test_a_rename_of_letter_case_loses_nothing_on_such_a_server(sandbox, site, delete):
    site.rename = windows_like
    sandbox.folder_job(target="there", delete=delete)
    write(sandbox.files / "other", b"other")
    old = write(sandbox.files / "plan", b"old")
    sandbox.run()
    old.unlink()
    write(sandbox.files / "Plan", b"new")
    assert sandbox.run().status == "ok"
    assert b"new" in site.files.values()


def test_a_file_can_become_a_folder(sandbox, tmp_path):
    with dav.wsgidav(tmp_path / "dav") as server:
        sandbox.set("targets", "there", server.settings)
        sandbox.folder_job(target="there", delete=True)
        write(sandbox.files / "other", b"x")
        write(sandbox.files / "a", b"file")
        sandbox.run()
        (sandbox.files / "a").unlink()
        write(sandbox.files / "a/b", b"inside")
        sandbox.run()
        assert sandbox.run().status == "ok"
        assert server.holds(sandbox.files) == tree(sandbox.files)
