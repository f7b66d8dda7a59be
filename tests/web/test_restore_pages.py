"""Audits, versions and restore in the browser and the API."""

import time

from playwright.sync_api import expect

from loops_agent.testing.sandbox import tree, write
from support.browser import assert_accessible, press


def test_a_version_is_downloaded_and_a_job_restored_as_of_a_moment(sandbox, site, agent, page, tmp_path):
    write(sandbox.files / "plan.txt", b"good")
    agent.run("job")
    time.sleep(1.1)
    moment = time.strftime("%Y-%m-%dT%H:%M:%S")
    write(sandbox.files / "plan.txt", b"rubbish")
    agent.run("job")
    home = page.url.rstrip("/")
    page.goto(f"{home}/search?q=plan")
    page.get_by_role("link", name="plan.txt").click()
    expect(page.locator(".facts")).to_contain_text("Last seen there")
    page.get_by_role("link", name="Versions").click()
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download: Replaced").click()
    assert (download.value.suggested_filename, download.value.path().read_bytes()) == ("plan.txt", b"good")

    page.get_by_role("link", name="Restore its folder").click()
    assert_accessible(page)
    page.get_by_label("Restore to").fill("relative")
    press(page, "Restore")
    expect(page.locator(".problem")).to_contain_text("whole path")
    page.get_by_label("Restore to").fill(str(tmp_path / "back"))
    page.get_by_label("As of").fill(moment)
    press(page, "Restore")
    expect(page.locator("#status")).to_have_text("Done")
    assert tree(tmp_path / "back") == {"files/plan.txt": b"good"}


def test_the_pages_claim_only_what_is_known(sandbox, site, agent, page, tmp_path):
    def badge():
        page.goto(home)
        return expect(page.locator(".job .badge"))

    write(sandbox.files / "plan.txt", b"ours")
    home = page.url.rstrip("/")
    agent.run("job")
    badge().to_have_text("Up to date")
    page.goto(f"{home}/targets")
    expect(page.get_by_role("article", name="there")).to_contain_text("can be checked, and keeps versions for 30 days")

    site.files[f"/resource_data/pc/filesystem{sandbox.files}/plan.txt"] = b"someone else's"
    assert agent.run("job", audit=True)["status"] == "partial"
    page.goto(f"{home}/problems")
    press(page, "Replace it: plan.txt")
    expect(page.locator("#status")).to_have_text("Done")
    assert site.holds(sandbox.files) == {"plan.txt": b"ours"}

    sandbox.set("targets", "there", {"type": "loops", "url": (tmp_path / "box").as_uri(), "drop_box": True})
    badge().to_have_text("Needs a run")
    [entry] = agent.api("GET", "/api/search?q=plan")[1]
    told = agent.api("GET", f"/api/items/{entry['id']}")[1]
    assert (entry["state"], told["address"], site.url in told["standing"]["former"]) == ("owed", "", True)
    agent.run("job")
    badge().to_have_text("Sent, not checked")


def test_a_deleted_item_comes_back_through_the_api(sandbox, site, agent, tmp_path):
    sandbox.folder_job(target="there", delete=True)
    for name in ("gone.html", "stays"):
        write(sandbox.files / name, name.encode())
    agent.run("job")
    (sandbox.files / "gone.html").unlink()
    agent.run("job")
    path = f"/api/items/{agent.api('GET', '/api/search?q=gone')[1][0]['id']}/versions"
    [version] = agent.api("GET", path)[1]
    assert version["deleted"] and agent.request("GET", f"{path}/{version['id']}")[:2] == (200, b"gone.html")
    assert agent.api("GET", f"{path}/current")[0] == 409
    number = agent.api("POST", "/api/jobs/job/restore", {"to": str(tmp_path / "back")})[1]["id"]
    assert agent.ended(number)["created"] == 1
    assert agent.api("GET", "/api/jobs/")[1][0]["last"]["deleted"] == 1
