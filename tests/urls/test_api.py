"""The `resources-api` target, against both reference servers."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from benchmarks.harness import forget
from loops_agent.config import store
from loops_agent.config.secrets import Secrets
from loops_agent.errors import AgentError, ConfigError
from loops_agent.testing.sandbox import counts
from support.faulty import FaultySite
from support.processes import free_port, program
from support.resources_api import ANN, BOB, DIALECTS, KEY, MARK, lesson

pytestmark = pytest.mark.usefixtures("cloud")
NO_USER = {"username": None, "password_env": None}


@pytest.fixture
def feed(web, job):
    """The job's only URL gives the lessons a, b and c, or what a later call says."""

    def feed(*lessons):
        return web.put("feed.json", [lesson(one) if isinstance(one, str) else one for one in lessons])

    job(feed(*"abc"), delete=True)
    return feed


def connection_test(sandbox):
    with closing(sandbox.new_run()) as run:
        return run.config.targets["cloud"].test(run)


def test_resources_arrive_once_in_the_right_account(sandbox, api, front, web, feed):
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    found = sorted(api.resources(), key=lambda resource: resource["title"])
    assert {resource.pop(MARK)["url"] for resource in found} == {f"{web.url}/feed.json"}
    assert found == [lesson(name) for name in "abc"]
    assert api.ids(BOB) == api.ids(None) == []
    assert front.writes() == ["POST"] * 3
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 3}
    assert (front.seen, web.statuses) == ([], [200, 304])
    assert not any("Authorization" in headers for _, _, headers in web.seen)


def test_an_api_key_signs_in_and_a_new_account_gets_everything(sandbox, api, cloud, feed, monkeypatch):
    cloud(**NO_USER)
    sandbox.run()
    monkeypatch.setenv("CLOUD_KEY", KEY)
    cloud(**NO_USER, api_key_env="CLOUD_KEY")
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    assert api.titles(ANN) == api.titles(None) == list("abc")
    assert KEY.encode() not in b"".join(file.read_bytes() for file in sandbox.home.path.glob("state.*"))


def test_a_lost_key_does_not_lead_to_the_anonymous_account(sandbox, api, cloud, feed):
    cloud(**NO_USER)
    Secrets(sandbox.home).store(store.load(sandbox.home).targets["cloud"], "api_key", KEY)
    assert sandbox.run().created == 3
    sandbox.home.secrets.unlink()
    assert "has none now" in sandbox.run().message
    assert (api.titles(ANN), api.titles(None)) == (list("abc"), [])
    assert sandbox.run(verify=True).created == 3


def test_a_new_version_is_posted_before_the_old_is_removed(sandbox, api, front, feed):
    sandbox.run()
    front.writes()
    feed("c", lesson("b", title="B"), dict(reversed(lesson("a").items())))
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "unchanged": 2}
    assert (front.writes(), api.titles()) == (["POST", "DELETE"], ["B", "a", "c"])


def test_a_refused_version_leaves_the_old_one_and_the_rest_go_on(sandbox, api, feed):
    sandbox.run()
    feed(lesson("a", contentCategory="nonsense"), "b", "c", "d")
    result = sandbox.run()
    assert counts(result) == {"status": "partial", "created": 1, "unchanged": 2, "failed": 1, "pending": 1}
    [problem] = sandbox.log(result)
    assert problem.startswith("https://lessons.invalid/a: The API refused it: 4")
    assert "nonsense" in problem
    assert api.titles() == list("abcd")


def test_an_invalid_resource_is_forgotten_when_it_is_withdrawn(sandbox, web, job):
    job(web.put("feed", [{"title": "no url"}, 7, lesson("a")]))
    result = sandbox.run()
    assert (result.created, result.failed) == (1, 2)
    assert "is a required property" in str(sandbox.log(result))
    web.put("feed", [lesson("a")])
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 1}


def test_with_its_home_lost_it_posts_nothing_again(sandbox, api, front, feed):
    feed(*"abcd")
    sandbox.run()
    front.writes()
    forget(sandbox.home)
    feed("a", "b", "c", lesson("d", title="D"))
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "unchanged": 3}
    assert front.writes() == ["POST", "DELETE"]
    feed("a", "b", lesson("d", title="D"))
    assert counts(sandbox.run()) == {"status": "ok", "deleted": 1, "unchanged": 3}
    assert api.titles() == ["D", "a", "b"]


def test_the_resources_of_others_are_left_alone(sandbox, api, cloud, feed):
    api.add(lesson("a", title="by hand", **{MARK: "elsewhere"}))
    cloud(crawler_id="url-crawler-2")
    sandbox.run()
    cloud()
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    feed(lesson("b", title="B"), "c")
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "deleted": 1, "unchanged": 1}
    assert api.titles() == ["B", "a", "b", "by hand", "c", "c"]


@pytest.mark.parametrize("dialect", ["ressources"])
def test_an_id_that_the_server_gave_to_another_resource_is_not_deleted(sandbox, api, front, feed):
    sandbox.run()
    front.trouble = lambda r: r.name[-1].isdigit() and r.answer(200, json.dumps(lesson("theirs")).encode())
    front.writes()
    feed(lesson("a", title="A"), "b")
    sandbox.run()
    assert front.writes() == ["POST"]


@pytest.mark.parametrize("dialect", ["ressources"])
def test_the_marks_of_the_old_dialect_are_read_once(sandbox, api, front, feed):
    api.add(lesson("theirs"))
    sandbox.run()
    front.writes()
    feed(*"abcd")
    sandbox.run()
    assert front.names("GET") == ["ids"]


def test_two_jobs_share_a_resource(sandbox, api, web, job, feed):
    job(web.put("other", [lesson("a"), lesson("d")]), name="other")
    with ThreadPoolExecutor() as pool:
        assert sum(result.created for result in pool.map(sandbox.run, ["job", "other"])) == 4
    feed("b", "c")
    assert sandbox.run().status == "ok"
    assert api.titles() == list("abcd")


@pytest.mark.parametrize("how", ["drop", 502])
def test_a_lost_answer_makes_no_duplicate(sandbox, api, front, feed, how):
    def trouble(request):
        if request.command == "POST" and len(front.names("POST")) == 1:
            front.forward(request)
            return request.drop() if how == "drop" else request.answer(how)

    feed("a")
    front.trouble = trouble
    sandbox.run()
    assert sandbox.run().status == "ok"
    assert api.titles() == ["a"]


def test_an_old_version_that_could_not_be_removed_goes_later(sandbox, api, front, feed):
    sandbox.run()
    feed(lesson("a", title="A"), "b", "c")
    front.trouble = lambda request: request.command == "DELETE" and request.answer(200, b"<html>Sign in")
    assert sandbox.run().failed == 1
    front.trouble, front.seen = lambda request: False, []
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1, "unchanged": 2}
    assert (front.writes(), api.titles()) == (["DELETE"], ["A", "b", "c"])


def test_a_kill_in_the_middle_duplicates_nothing(sandbox, api, front, cloud, feed):
    cloud(connections=1)  # so that no request of the dead process arrives during the next run
    names = sorted(map(str, range(30)))
    feed(*names)

    def trouble(request):
        if len(front.names("POST")) == 10:
            front.forward(request)
            process.kill()
            return True

    front.trouble = trouble
    with subprocess.Popen([program("loops-agent"), "--home", sandbox.home.path, "run", "job"]) as process:
        assert process.wait(100) == -9
    front.trouble = lambda request: False
    assert sandbox.run().status == "ok"
    assert api.titles() == names


def test_verify_posts_what_the_api_lost(sandbox, api, feed):
    sandbox.run()
    api.call("DELETE", f"/{api.ids()[0]}")
    assert counts(sandbox.run(verify=True)) == {"status": "ok", "updated": 1, "unchanged": 2}
    assert api.titles() == list("abc")


def test_queued_resources_are_posted_without_their_source(sandbox, api, web, job):
    job(web.put("feed", lesson("a")), transfer="later")
    sandbox.set("jobs", "night", {"kind": "transfer", "target": "cloud"})
    assert counts(sandbox.run()) == {"status": "ok", "pending": 1}
    web.files.clear()
    assert counts(sandbox.run("night")) == {"status": "ok", "created": 1}


def test_the_mark_has_the_metadata_but_not_the_query(sandbox, api, web, job):
    job(url := web.put("feed?token=hush", lesson("a")))
    sandbox.run()
    job(url, metadata={"project": "apollo"})
    assert counts(sandbox.run()) == {"status": "ok", "updated": 1}
    [resource] = api.resources()
    assert (resource[MARK]["url"], resource[MARK]["metadata"]) == (f"{web.url}/feed", {"project": "apollo"})


@pytest.mark.parametrize("methods", [("GET", "POST"), ("POST",)])
def test_a_login_page_confirms_nothing(sandbox, api, front, feed, methods):
    front.trouble = lambda request: request.command in methods and request.answer(200, b"<html><form>")
    result = sandbox.run()
    assert (result.created, result.pending) == (0, 3)
    front.trouble = lambda request: False
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_redirect_gets_no_credentials_and_is_named(sandbox, front, feed, method):
    with FaultySite() as other:
        front.trouble = lambda request: request.command == method and request.answer(302, Location=other.url)
        result = sandbox.run()
    assert (result.status, result.pending) == ("failed", 3)
    assert other.url in result.message
    assert not any("Authorization" in headers for _, _, headers in other.seen)


def test_push_back_is_obeyed(sandbox, api, front, feed):
    front.trouble = lambda request: request.command == "POST" and request.answer(429, Retry_After=900)
    runs = []
    assert sandbox.run(prepare=runs.append).status == "failed"
    assert runs[0].error.retry_after == 900
    front.trouble = lambda request: len(front.seen) == 2 and request.answer(429)
    front.seen = []
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}


def test_an_api_that_dies_is_not_asked_for_each_resource(sandbox, front, feed):
    feed(*map(str, range(400)))
    front.trouble = lambda request: request.command == "POST" and request.answer(502)
    result = sandbox.run()
    assert (result.status, result.pending) == ("failed", 400)
    assert len(front.names("POST")) < 600


def test_a_silent_api_is_asked_once(sandbox, front, cloud, feed):
    cloud(timeout=1)
    front.trouble = lambda request: not request.rfile.read(1)
    result = sandbox.run()
    assert (result.status, result.pending, len(front.seen)) == ("failed", 3, 1)


def test_a_secret_that_the_server_repeats_is_not_logged(sandbox, front, feed):
    front.trouble = lambda r: r.command == "POST" and r.answer(400, f"{r.headers['Authorization']} {ANN[1]}".encode())
    assert [line[-17:] for line in sandbox.log(sandbox.run())] == ["400 Basic *** ***"] * 3


def test_the_connection_test_names_what_it_finds(sandbox, api, front, cloud, dialect, monkeypatch):
    api.add(lesson("a"))
    assert connection_test(sandbox) == f"Signed in as {ANN[0]}. The account holds 1 resource."
    cloud(**NO_USER)
    assert "anonymous" in connection_test(sandbox)
    other = DIALECTS[1 - DIALECTS.index(dialect)]
    monkeypatch.setenv("WRONG", "not-this-one")
    monkeypatch.setenv("EMPTY", "")
    for keys, cause in [
        ({"dialect": other}, f"Set dialect to “{dialect}”"),
        ({"url": front.url}, "ends with /v1"),
        ({"url": f"http://127.0.0.1:{free_port()}/v1"}, "Nothing answers"),
        ({"password_env": "WRONG"}, "refused the user name or password"),
        ({"password_env": None}, "No password is stored"),
        (NO_USER | {"api_key_env": "WRONG"}, "refused the API key"),
        (NO_USER | {"api_key_env": "EMPTY"}, "is empty"),
    ]:
        cloud(**keys)
        with pytest.raises(AgentError, match=cause):
            connection_test(sandbox)
    assert front.writes() == []


@pytest.mark.parametrize("dialect", ["resources"])
def test_settings_that_make_no_sense_are_refused(sandbox, cloud, job):
    for keys, cause in [
        ({"api_key_env": "KEY"}, "not both"),
        ({"url": "http://content.invalid/v1"}, "unencrypted"),
        (NO_USER | {"url": "http://content.invalid/v1", "api_key_env": "KEY"}, "unencrypted"),
        ({"url": "https://content.invalid/v1/resources"}, "ends with /v1"),
        ({"crawler_id": "a+b"}, "letters"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            cloud(**keys)
    with pytest.raises(ConfigError, match="cannot take"):
        sandbox.folder_job(target="cloud")
    for url in ("file:///lessons.txt", "https://ann:pw@a.invalid/", "https://a.invalid/x https://b.invalid/y"):
        with pytest.raises(ConfigError, match="urls"):
            job(url)
    assert store.load(sandbox.home).jobs == {}
