"""The API, the pages and the service of a running agent."""

import json
import subprocess
import sys
import threading
import time

import pytest
from playwright.sync_api import expect

from support import browser
from support.agent import cli, running_agent
from support.browser import assert_accessible
from support.processes import wait_until

SCOPED = "/api/watch/pkg:npm/%40scope/a/"


def test_a_watch_through_the_api(agent, watching, registries):
    def shown():
        return agent.api("GET", SCOPED)[1]

    registries.publish("npm", "@scope/a", "1.0.0")
    created = {"package_url": "pkg:npm/%40scope/a", "depth": 3, "watch_interval": 7, "is_active": True}
    assert agent.api("POST", "/api/watch/", {"package_url": "pkg:npm/@scope/a@1?x=y#z"}) == (201, created)
    assert list(wait_until(watching.delivered)) == ["npm/@scope/a/1.0.0.json"]
    first = shown()
    assert first.keys() - created == {"url", "creation_date", "last_watch_date", "watch_error", "schedule_work_id"}
    assert (first["url"], first["watch_error"]) == (agent.url + SCOPED, None)
    assert first["creation_date"] < first["last_watch_date"] and first["schedule_work_id"]
    for spelling in ("@scope/a", "%2540scope/a", "%40scope%2Fa", "@scope/a@1.0"):
        assert agent.api("GET", f"/api/watch/pkg:npm/{spelling}/") == (200, first)

    changed = agent.api("PATCH", SCOPED, first | {"depth": 1, "package_url": "pkg:npm/other"})
    assert changed == (200, {"depth": 1, "watch_interval": 7, "is_active": True})
    numbers = [shown()["schedule_work_id"]]
    for change in ({"watch_interval": "365"}, {"is_active": False}, {"is_active": True}):
        agent.api("PATCH", SCOPED, change)
        numbers.append(shown()["schedule_work_id"])
    assert (numbers[0], numbers[2], len(set(numbers))) == (first["schedule_work_id"], None, 4)
    assert shown()["last_watch_date"] == first["last_watch_date"]

    agent.api("PATCH", SCOPED, {"is_active": False})
    watching.sql("UPDATE watches SET checked = checked - 2 * 86400")
    registries.publish("npm", "@scope/a", "2.0.0")
    agent.api("PATCH", SCOPED, {"is_active": True, "watch_interval": 1})  # overdue, so at once
    wait_until(lambda: len(watching.delivered()) == 2)
    versions = agent.api("GET", "/api/watch/versions?package_url=pkg:npm/@scope/a")[1]
    assert [(each["version"], each["depth"]) for each in versions] == [("2.0.0", 1), ("1.0.0", 3)]

    registries.publish("npm", "@scope/a", "3.0.0")
    checked = cli(watching.home, "watch", "check", "--json")
    assert (checked.returncode, len(watching.delivered())) == (0, 3)
    assert json.loads(checked.stdout)["status"] == "ok"
    registries.publish("gem", "b", "1.0")
    cli(watching.home, "watch", "add", "pkg:gem/b")
    wait_until(lambda: "gem/b/1.0.json" in watching.delivered())

    assert [agent.api(method, SCOPED, {})[0] for method in ("PUT", "POST", "DELETE", "DELETE")] == [405, 405, 204, 404]
    assert agent.api("GET", SCOPED) == (404, {"detail": "Not found."})


def test_refusals_paging_and_import(agent, registries):
    for number in range(25):
        agent.api("POST", "/api/watch/", {"package_url": f"pkg:pypi/p.{number}", "is_active": False})
    for body, fields in [
        ({}, ["package_url"]),
        ({"package_url": "pkg:pypi/P-1@2"}, ["package_url"]),
        ({"package_url": "pkg:oci/a"}, ["package_url"]),
        ({"package_url": "pkg:pypi/" + "a" * 2048}, ["package_url"]),
        ({"package_url": 7, "depth": 4, "watch_interval": 0}, ["depth", "package_url", "watch_interval"]),
        ({"package_url": "pkg:pypi/a", "watch_interval": 366, "is_active": None}, ["is_active", "watch_interval"]),
        ({"package_url": "pkg:pypi/a", "watch_interval": 1.5, "depth": True}, ["depth", "watch_interval"]),
        ([], ["non_field_errors"]),
    ]:
        status, problems = agent.api("POST", "/api/watch/", body)
        assert (status, sorted(problems)) == (400, fields)
        assert all(isinstance(messages, list) and len(messages) == 1 for messages in problems.values())
    first = agent.api("GET", "/api/watch/?page_size=100")[1]
    assert (first["count"], len(first["results"]), first["previous"]) == (25, 20, None)
    newest = first["results"][0]
    assert (newest["package_url"], newest["last_watch_date"], newest["schedule_work_id"]) == (
        "pkg:pypi/p.24",
        None,
        None,
    )
    second = agent.api("GET", first["next"].removeprefix(agent.url))[1]
    assert (len(second["results"]), second["next"]) == (5, None) and second["previous"]
    assert agent.api("GET", "/api/watch/?page=3") == (404, {"detail": "Invalid page."})
    assert agent.request("GET", "/api/watch/", headers={})[0] == 401
    assert not registries.seen

    status, reply = agent.request("POST", "/api/watch/import?depth=1", b"p.1\nnew\n-e .\n")
    assert (status, json.loads(reply)["added"], json.loads(reply)["already_watched"]) == (200, 1, 1)
    assert agent.request("POST", "/api/watch/", b"package_url=pkg:npm/form&is_active=false")[0] == 201
    for body, days in ((b"watch_interval=2", 2), (b'{"watch_interval": 3}', 3)):
        assert json.loads(agent.request("PATCH", "/api/watch/pkg:npm/form/", body)[1])["watch_interval"] == days


def test_a_new_watch_does_not_wait_for_a_slow_registry(agent, watching, registries):
    def hold(request):
        wait_until(lambda: "/npm/" in request.path or registries.paths("/npm/"))

    registries.before = hold
    agent.api("POST", "/api/watch/", {"package_url": "pkg:maven/g/slow"})
    wait_until(lambda: registries.open)
    agent.api("POST", "/api/watch/", {"package_url": "pkg:npm/quick"})
    wait_until(lambda: len(registries.seen) == 2)
    assert registries.seen[0].path == "/npm/quick"


def test_the_agent_catches_up_when_it_starts_and_wakes_when_a_watch_is_due(watching, registries):
    for name in "abc":
        registries.publish("npm", name, "1.0.0")
    watching.add("pkg:npm/a", "pkg:npm/b", "pkg:npm/c", depth=1)
    watching.check()
    now = time.time()
    watching.sql("UPDATE watches SET due = ? WHERE name = 'a'", now - 9e6)
    watching.sql("UPDATE watches SET due = ? WHERE name = 'b'", now + 3)
    watching.sql("UPDATE watches SET due = ?, checked = ? WHERE name = 'c'", now + 9e7, now + 8e7)  # a wrong clock
    with running_agent(watching.home):
        wait_until(lambda: all(now < watching.get(f"pkg:npm/{name}").checked < now + 999 for name in "abc"))
    assert watching.get("pkg:npm/b").checked >= now + 3 and len(registries.seen) == 6


def test_without_watches_there_is_no_timer_and_no_heavy_import(watching):
    script = """
import sys
from twisted.internet import reactor
from loops_agent.agent import Agent
from loops_agent.home import Home
from loops_agent.web import server

agent = Agent(Home(sys.argv[1]), reactor)
server.resource(agent)
run_at = agent.scheduler.run_at

def look(name, when, after_retry):
    heavy = {"univers", "packageurl", "rq", "redis", "yaml", "loops_agent.watches.tasks"}
    heavy.add("loops_agent.watches.task_queue")
    print("seen", when is not None, sorted(heavy & set(sys.modules)))
    agent.stopService().addBoth(lambda _: reactor.stop())

agent.scheduler.run_at = look
reactor.callWhenRunning(agent.startService)
reactor.run()
"""
    done = subprocess.run([sys.executable, "-I", "-c", script, watching.home.path], capture_output=True, timeout=100)
    assert b"seen False []" in done.stdout, done.stderr


@pytest.fixture(scope="module")
def axe():
    """Installed before the way out is closed."""
    browser._axe()


def test_the_pages(axe, page, watching, registries, tmp_path):
    registries.publish("npm", "@scope/a", "1.0.0", withdrawn=["0.9.0"])
    page.get_by_role("link", name="Watches").click()
    page.get_by_role("link", name="Add packages").click()
    page.get_by_label("Packages", exact=True).fill("pkg:npm/@scope/a\npkg:maven/<b>x")
    (file := tmp_path / "requirements.txt").write_text("missing==1\n")
    page.get_by_label("Or a file").set_input_files(file)
    assert_accessible(page)
    page.get_by_role("button", name="Watch", exact=True).click()
    expect(page.locator("main")).to_contain_text("Now watching 2 more packages")
    expect(page.locator("main")).to_contain_text("line 2: The group is needed")
    wait_until(watching.delivered)

    page.get_by_role("link", name="Go to the watches").click()
    expect(page.get_by_role("row", name="pkg:pypi/missing")).to_contain_text("It was not found")
    page.get_by_role("button", name="Pause: pkg:pypi/missing").click()
    expect(page.get_by_role("row", name="pkg:pypi/missing")).to_contain_text("Paused")
    assert_accessible(page)
    page.screenshot(path=tmp_path / "list.png")

    page.get_by_role("link", name="pkg:npm/@scope/a").click()
    expect(page.get_by_role("row", name="0.9.0")).to_contain_text("deprecated: broken")
    registries.publish("npm", "@scope/a", "2.0.0")
    page.get_by_role("button", name="Check now").click()
    expect(page.get_by_role("link", name="2.0.0")).to_be_visible(timeout=60_000)  # without a reload
    page.get_by_label("Days between checks").fill("999")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("less than or equal to 365")
    assert_accessible(page)
    page.screenshot(path=tmp_path / "package.png")

    page.get_by_role("link", name="2.0.0").click()
    for words in ("Does <b>things</b>", "Verified", "src/main.c"):
        expect(page.locator("main")).to_contain_text(words)
    assert_accessible(page)
    page.screenshot(path=tmp_path / "version.png")
    page.get_by_role("link", name="All versions").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    wait_until(lambda: page.wait_for_timeout(20) or not watching.get("pkg:npm/@scope/a"))


def test_a_check_is_a_run_like_any_other(sandbox, agent, watching, registries, page):
    released = threading.Event()
    registries.before = lambda request: released.wait(60)
    sandbox.configure(scheduler={"parallel": 1, "timeout": "none"})
    sandbox.folder_job()
    agent.api("POST", "/api/watch/", {"package_url": "pkg:npm/slow"})
    wait_until(lambda: registries.open)
    waiting = agent.api("POST", "/api/jobs/job/run", {})[1]["id"]
    page.goto(f"{agent.url}/watches")
    assert agent.api("GET", f"/api/runs/{waiting}")[1]["status"] == "queued"
    browser.press(page, "Cancel")
    assert agent.ended(waiting)["status"] == "ok"

    sandbox.configure(scheduler={"timeout": "1 second"})
    agent.api("GET", "/api/jobs/")
    result = agent.ended(agent.api("POST", "/api/watch/check", {})[1]["id"])
    assert result["status"] == "failed" and "time limit" in result["message"]
    page.goto(f"{agent.url}/problems")
    expect(page.get_by_role("region", name="[watch]")).to_contain_text("time limit")
    released.set()
