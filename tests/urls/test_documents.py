"""The `urls` source with a `loops` target."""

import os
import random
import time

import pytest

from loops_agent.testing.sandbox import counts, tree, write
from support import dav


def delivered(sandbox, kind="data"):
    """By the path below the host."""
    return {path.split("/", 2)[2]: data for path, data in tree(sandbox.home.site / f"resource_{kind}/pc/urls").items()}


def test_a_list_of_pages_and_files_is_kept_current(sandbox, web, job):
    pdf = random.Random(1).randbytes(3_000_000)
    web.put("docs/my plan.pdf", pdf, "application/pdf")
    web.put("page.html", "<p>old", "text/html; charset=utf-8")
    web.put("data.json", "[1]", "application/json")
    job(web.put("list.txt", "docs/my plan.pdf\npage.html\ndata.json"), delete=True)
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    assert delivered(sandbox) == {"docs/my plan.pdf": pdf, "page.html": b"<p>old", "data.json": b"[1]"}
    metadata = delivered(sandbox, "meta")["page.html.xml"].decode()
    assert f"{web.url}/page.html" in metadata
    assert "text/html; charset=utf-8" in metadata
    web.put("page.html", "<p>new", "text/html")
    web.put("list.txt", "docs/my plan.pdf\npage.html")
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "deleted": 1, "unchanged": 1}
    assert delivered(sandbox) == {"docs/my plan.pdf": pdf, "page.html": b"<p>new"}


def test_addresses_that_look_alike_stay_apart(sandbox, web, job):
    names = ["", "index", "a", "a/", "a/b", "a.html", "a.html/b.txt", "a.html?x=1", "a.html?x=2", "a//b", "x/%2e/y"]
    web.trouble = lambda request: request.answer(200, f"<p>{request.path}".encode(), Content_Type="text/html")
    job(*(f"{web.url}/{name}" for name in names))
    assert counts(sandbox.run()) == {"status": "ok", "created": len(names)}
    assert len(set(delivered(sandbox).values())) == len(names)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hello",
        "one\ntwo",
        "# Title\n\nSee https://example.org/ for more.\nhttps://example.org/",
        '{"url":"https://example.org/a.html"}',
        "MIIB/zCCAaWgAwIBAgIU\nZm9v/YmFy+A==",
        "01/02/2024\n3.14",
    ],
)
def test_ordinary_text_is_a_document(sandbox, web, job, text):
    job(web.put("notes.txt", text))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert (delivered(sandbox), len(web.seen)) == ({"notes.txt": text.encode()}, 1)


def test_with_no_levels_a_list_is_a_document(sandbox, web, job):
    web.put("a.pdf", "a", "application/pdf")
    job(url := web.put("list.txt", "a.pdf"))
    sandbox.run()
    job(url, source={"depth": 0})
    sandbox.run()
    assert delivered(sandbox) == {"a.pdf": b"a", "list.txt": b"a.pdf"}


def test_an_error_page_in_place_of_a_list_deletes_nothing(sandbox, web, job):
    job(*(web.put(f"{name}.pdf", name) for name in "abc"), web.put("list", web.put("d.pdf", "d")), delete=True)
    sandbox.run()
    web.put("list", "<html>Down for now</html>", "text/html")
    assert counts(sandbox.run()) == {"status": "partial", "unchanged": 4, "failed": 1}


def test_a_broken_off_or_oversized_download_replaces_nothing(sandbox, web, job):
    job(web.put("a.pdf", "whole"), source={"max_size": "1 kB"})
    sandbox.run()
    web.put("a.pdf", bytes(1001))
    assert "larger than the limit" in sandbox.run().message
    web.trouble = lambda request: request.answer(200, b"half", Content_Length=8) and request.drop()
    assert sandbox.run().status == "failed"
    assert delivered(sandbox) == {"a.pdf": b"whole"}


def test_a_change_between_queueing_and_transfer_and_back_is_noticed(sandbox, web, job):
    job(web.put("a.pdf", "first"), transfer="later")
    sandbox.set("jobs", "night", {"kind": "transfer"})
    for text, name in [("first", "job"), ("second", "night"), ("first", "job"), ("first", "night")]:
        web.put("a.pdf", text)
        sandbox.run(name)
    assert delivered(sandbox) == {"a.pdf": b"first"}


def test_nginx_over_tls_and_two_changes_within_its_second(sandbox, job, tmp_path):
    with dav.nginx(tmp_path / "nginx", tls=True) as server:
        job(f"{server.settings['url']}/a.txt", source={"ca_file": server.settings["ca_file"]})
        now = time.time() + 600
        for text in (b"AAAA", b"BBBB"):
            os.utime(write(server.root / "a.txt", text), (now, now))
            assert sandbox.run().status == "ok"
            assert list(delivered(sandbox).values()) == [text]


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("redirects", [True, False])
@pytest.mark.parametrize(("name", "kind"), [("paper.pdf", "application/pdf"), ("download", "application/pdf")])
def test_a_sign_in_page_does_not_replace_a_document(sandbox, web, job, name, kind, redirects, queued):
    def sign_in(request):
        if redirects and request.path != "/portal":
            return request.answer(302, Location="/portal")
        return request.answer(200, b"<html><form><input type=password>", Content_Type="text/html")

    url = web.put(name, b"%PDF one", kind)
    job(url)
    sandbox.run()
    if queued:
        job(web.put(name, b"%PDF two", kind), transfer="later")
        sandbox.run()
    web.trouble = sign_in
    for options in [{"pending_only": True}] if queued else [{}, {"verify": True}]:
        assert sandbox.run(**options).failed == 1
    assert list(delivered(sandbox).values()) == [b"%PDF one"]


def test_a_page_that_moves_is_followed_but_not_to_a_sign_in_page(sandbox, web, job):
    job(web.put("news.html", "<p>old", "text/html"))
    sandbox.run()
    for place, outcome in (("moved.html", "ok"), ("login", "failed")):
        web.put(place, f"<p>{place}", "text/html")
        web.trouble = lambda request, to=place: request.path == "/news.html" and request.answer(302, Location=f"/{to}")
        assert sandbox.run().status == outcome
    assert delivered(sandbox) == {"news.html": b"<p>moved.html"}


def test_a_token_in_an_address_is_used_and_kept_nowhere_else(sandbox, web, job, agent):
    web.trouble = lambda request: request.answer(404 if "gone" in request.path else 200, request.path[-1:].encode())
    job(
        *(f"{web.url}/{name}?id=7&access_token=SESAME{n}" for n, name in enumerate(["a", "a", "gone"])),
        transfer="later",
    )
    run = agent.run("job")
    assert sandbox.run(pending_only=True).created == 2
    assert sorted(delivered(sandbox).values()) == [b"0", b"1"]
    assert all(b"id=7&amp;access_token=***<" in xml for xml in delivered(sandbox, "meta").values())
    pages = [f"/runs/{run['id']}", "/problems", "/search?q=token", "/api/config/export", "/log"]
    assert not any(b"SESAME" in agent.request("GET", page)[1] for page in pages)
    assert [name for name, content in tree(sandbox.home.path).items() if b"SESAME" in content] == ["agent.toml"]


def test_each_named_list_is_guarded_by_itself(sandbox, web, job):
    names = [web.put(f"{number}.txt", "x y", "text/markdown") for number in range(49)]
    job(web.put("small", "\n".join(names[:9])), web.put("large", "\n".join(names[9:])), delete=True)
    sandbox.run()
    web.put("small", "\n".join(names[:3]))
    assert [sandbox.run().held, sandbox.run().held] == [6, 6]
