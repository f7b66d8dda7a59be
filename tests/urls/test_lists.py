"""Following lists, and what happens when URLs fail."""

import json
import time
from email.utils import formatdate

import pytest

from loops_agent.crawler.urls import crawler, formats
from loops_agent.net import addresses, limiter
from loops_agent.testing.sandbox import counts
from support.processes import free_port
from support.resources_api import Web, lesson

pytestmark = pytest.mark.usefixtures("cloud")


@pytest.fixture
def dialect():
    return "resources"


@pytest.fixture
def lessons(web, job):
    """A list that names a, b and a further list with c and d."""
    for name in "abcd":
        web.put(f"{name}.json", lesson(name))
    web.put("sub/more", "../c.json\n/d.json\n../all.txt\nmore")
    job(web.put("all.txt", "a.json\nb.json\nsub/more"), delete=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_list_as_people_write_it(sandbox, api, web, job, encoding, end):
    for name in ("a", "é b.json", "c"):
        web.put(f"x/{name}", json.dumps(lesson(name[0]), ensure_ascii=False).encode(encoding))
    lines = ["# Größe", "", "  a\t", "é b.json  # the second", " ", f"{web.url}/x/c#top", "./a", "list", "\t# end"]
    job(web.put("x/list", end.join(lines).encode(encoding)))
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    assert (api.titles(), len(web.seen)) == (["a", "c", "é"], 4)


def test_lists_nest_and_may_name_themselves(sandbox, api, web, lessons):
    assert counts(sandbox.run()) == {"status": "ok", "created": 4}
    web.put("d.json", lesson("d", title="D"))
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "unchanged": 3}
    assert sorted(web.statuses) == [200] * 7 + [304] * 5


def test_the_place_of_a_resource_means_nothing(sandbox, front, web, lessons):
    sandbox.run()
    front.writes()
    web.put("all.txt", "b.json\nnew.json")
    web.put("new.json", [lesson(name) for name in "dcba"])
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 4}
    assert front.writes() == []


def test_of_two_rivals_the_first_counts_however_slow_it_is(sandbox, api, web, job):
    job(web.put("slow", lesson("a")), web.put("fast", lesson("a", title="rival")))
    web.trouble = lambda request: request.name == "/slow" and time.sleep(0.2)
    assert "The first one counts" in str(sandbox.log(sandbox.run()))
    del web.files["/slow"]
    sandbox.run()
    assert api.titles() == ["a"]


def test_relative_entries_start_where_a_redirect_ended(sandbox, web, job):
    web.put("new/list", "a")
    web.put("new/a", lesson("a"))
    web.trouble = lambda request: request.name == "/old" and request.answer(301, Location="/new/list")
    job(f"{web.url}/old")
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}


def test_endless_lists_end(sandbox, web, job, monkeypatch):
    web.trouble = lambda request: request.answer(200, b"a/\nb/")
    job(web.url, source={"depth": 3})
    assert "more than 3 deep" in sandbox.log(sandbox.run())[0]
    assert len(web.seen) == 1 + 2 + 4 + 8
    monkeypatch.setattr(crawler, "MAX_URLS", 5)
    assert "more than 5 addresses" in sandbox.log(sandbox.run())[0]


@pytest.mark.parametrize("name", ["all.txt", "sub/more", "a.json"])
@pytest.mark.parametrize(
    ("status", "body"),
    [
        (404, b""),
        (500, b""),
        (204, b""),
        (200, b"<html>Sign in"),
        (200, b'[{"url": "https://lessons.inv'),
        (200, b'{"error": "try later"}'),
        (200, b"Unavailable"),
        (200, b"%PDF-1.4\n\0\1\2\xff\n\0"),
    ],
)
def test_a_url_that_fails_deletes_nothing(sandbox, api, web, lessons, name, status, body):
    sandbox.run()
    web.trouble = lambda request: request.name == f"/{name}" and request.answer(status, body)
    result = sandbox.run(confirm_delete=True)
    assert (result.status != "ok", result.deleted, api.titles()) == (True, 0, list("abcd"))
    web.trouble = lambda request: False
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 4}


def test_a_dead_link_does_not_stop_other_deletions_unless_it_never_loaded(sandbox, api, web, lessons):
    sandbox.run()
    del web.files["/a.json"]
    web.put("all.txt", "a.json\nrenamed.json\nsub/more")
    assert "Nothing is deleted" in str(sandbox.log(sandbox.run()))
    web.put("all.txt", "a.json\nsub/more")
    assert counts(sandbox.run()) == {"status": "partial", "deleted": 1, "unchanged": 2, "failed": 1}
    assert api.titles() == list("acd")


def test_an_emptied_list_waits_for_confirmation(sandbox, api, web, lessons):
    sandbox.run()
    web.put("all.txt", "")
    assert counts(sandbox.run()) == {"status": "partial", "held": 4}
    assert counts(sandbox.run(confirm_delete=True)) == {"status": "ok", "deleted": 4}
    assert [key for key, _ in sandbox.new_run().ledger.memos("re")] == [f"resources {web.url}/all.txt"]


def test_nothing_is_deleted_unless_the_job_says_so(sandbox, api, web, job):
    job(web.put("feed", [lesson(name) for name in "abc"]))
    sandbox.run()
    web.put("feed", [lesson(name) for name in "ab"])
    assert (sandbox.run().deleted, api.titles()) == (0, list("abc"))


def test_a_list_reads_no_file_and_shows_no_password(sandbox, api, web, job, tmp_path):
    (file := tmp_path / "private.json").write_text(json.dumps(lesson("private")))
    web.put("a", lesson("a"))
    web.trouble = lambda request: request.name == "/moved" and request.answer(302, Location=file.as_uri())
    job(web.put("list", "\n".join([file.as_uri(), str(file), "moved", web.url.replace("//", "//u:hush@"), "a"])))
    result = sandbox.run()
    assert (result.failed, api.titles()) == (4, ["a"])
    assert "hush" not in str(sandbox.log(result))


def test_a_public_list_does_not_lead_to_a_private_address(sandbox, api, web, job, monkeypatch):
    """Both servers are on loopback. One is reached by a name that is given an address of the public class."""
    real = addresses.resolve

    async def resolve(reactor, host):
        return ["public"] if host == "localhost" else await real(reactor, host)

    monkeypatch.setattr(addresses, "resolve", resolve)
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "public")
    with Web() as inside:
        secret = inside.put("secret", lesson("secret"))
        web.put("list", f"{secret}\n//127.1:{inside.server_port}/secret")
        web.trouble = lambda request: request.name == "/moved" and request.answer(302, Location=secret)
        public = f"http://localhost:{web.server_port}"
        job(f"{public}/list", f"{public}/moved")
        for _ in ("fresh", "unchanged"):
            assert ["private or loopback" in line for line in sandbox.log(sandbox.run())] == [True] * 3
        assert (inside.seen, api.titles(), web.statuses) == ([], [], [200, 304])
        job(web.put("own", secret))
        assert sandbox.run().created == 1


@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.1 200 OK\r\nETag: \xff\x01\r\nLast-Modified: Mon, 99 Jan 99999 99:99:99 +9999999999999\r\nDate: x",
        b"HTTP/1.1 200 OK\r\nContent-Type: \xff\r\n folded\r\nSet-Cookie: =;;\r\nHTTP/x: y",
        b"HTTP/1.1 103 Early\r\nLink: x\r\n\r\nHTTP/1.1 200",
    ],
)
def test_odd_headers_do_no_harm(sandbox, web, job, head):
    body = json.dumps(lesson("a")).encode()
    web.trouble = lambda request: request.wfile.write(head + b"\r\n\r\n" + body) and request.drop()
    job(web.url)
    assert [counts(sandbox.run()) for _ in "12"] == [{"status": "ok", "created": 1}, {"status": "ok", "unchanged": 1}]


def test_the_date_is_a_condition_unless_it_is_of_this_second(sandbox, api, web, job):
    modified = [formatdate(time.time() + 60, usegmt=True)]

    def trouble(request):
        same = request.headers["If-Modified-Since"] == modified[0]
        web.statuses.append(status := 304 if same else 200)
        return request.answer(status, b"" if same else json.dumps(lesson("a")).encode(), Last_Modified=modified[0])

    web.trouble = trouble
    job(web.url)
    sandbox.run()
    sandbox.run()
    modified[0] = formatdate(time.time() - 60, usegmt=True)
    sandbox.run()
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 1}
    assert web.statuses == [200, 200, 200, 304]


def test_a_redirect_to_an_older_document_is_not_taken_for_unchanged(sandbox, api, web, job):
    latest = ["/a"]

    def trouble(request):
        if request.name == "/":
            return request.answer(302, Location=latest[0])
        if request.headers["If-Modified-Since"]:
            return request.answer(304)
        return request.answer(200, json.dumps(lesson(request.name)).encode(), Last_Modified=formatdate(10**9))

    web.trouble = trouble
    job(web.url)
    sandbox.run()
    latest[0] = "/b"
    assert sandbox.run().created == 1


def test_a_host_gets_no_more_connections_than_allowed(sandbox, web, job):
    ports = set()
    web.trouble = lambda request: ports.add(request.client_address) or time.sleep(0.01)
    job(*(web.put(number, lesson(number)) for number in range(20)), source={"connections": 3})
    assert sandbox.run().created == 20
    assert len(ports) <= 3


def test_a_long_retry_after_outlasts_the_run(sandbox, web, job):
    web.trouble = lambda request: request.answer(429, Retry_After=formatdate(time.time() + 3600, usegmt=True))
    job(*(f"{web.url}/{number}" for number in range(20)), source={"connections": 2})
    for _ in range(2):
        assert "left alone until" in sandbox.run().message
    assert len(web.seen) <= 4


def test_a_dead_host_is_not_asked_for_each_entry(sandbox, web, job, monkeypatch):
    monkeypatch.setattr(limiter, "MAX_FAILURES", 2)
    dead = f"http://127.0.0.1:{free_port()}"
    job(web.put("list", "\n".join([*(f"{dead}/{n}" for n in range(200)), web.put("a", lesson("a"))])))
    result = sandbox.run()
    assert (result.created, result.failed) == (1, 200)
    assert "was not made" in sandbox.log(result)[-1]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("[" * 10**6, "nested more than 64"),
        ('{"a":' * 65 + "1" + "}" * 65, "nested more than 64"),
        (" " * (formats.MAX_TEXT_BYTES + 1), "larger than the limit"),
        ("a\n" * (formats.MAX_ENTRIES + 1), "more than 100,000 addresses"),
        ("[" + "{}," * formats.MAX_ENTRIES + "{}]", "more than 100,000 resources"),
        ('{"title": "a",\n}', "line 2 column 1"),
        ('```json\n{"title": "a"}\n```', "neither JSON nor a list"),
        ('{"duration": NaN}', "JSON cannot hold"),
        (b'{"title": "Gr\xf6\xdfe"}', "Save it as UTF-8"),
        (b"gr\xf6\xdfe.json", "Save the list as UTF-8"),
    ],
    ids=range(10),
)
def test_bad_input_names_its_cause_and_the_rest_goes_on(sandbox, web, job, body, cause):
    job(web.put("bad", body), web.put("good", lesson("a")))
    result = sandbox.run()
    assert counts(result) == {"status": "partial", "created": 1, "failed": 1}
    assert cause in sandbox.log(result)[0]
