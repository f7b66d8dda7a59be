"""The main paths, in Chromium."""

import os
import re
import threading
import tomllib

import pytest
from playwright.sync_api import expect

from loops_agent.testing.sandbox import tree, write
from support import dav
from support.agent import running_agent
from support.browser import assert_accessible, press, window
from support.processes import wait_until

expect.set_options(timeout=30_000)


def saved(sandbox):
    return tomllib.loads(sandbox.home.config.read_text())


def test_four_clicks_from_the_link_to_a_delivered_folder(sandbox, browser, tmp_path):
    write(tmp_path / "ann/Documents/sub/plan.pdf", b"plan")
    with (
        running_agent(sandbox.home, env=os.environ | {"HOME": str(tmp_path / "ann")}) as agent,
        window(browser) as context,
    ):
        page = context.new_page()
        page.goto(agent.url)
        expect(page.get_by_text("loops-agent open")).to_be_visible()
        assert_accessible(page)
        page.goto(agent.link())
        page.get_by_role("link", name="Choose a folder").click()
        press(page, "Documents")
        expect(page.get_by_role("button", name="sub")).to_be_visible()
        assert_accessible(page)
        press(page, "Choose this folder")
        press(page, "Save and run")
        expect(page.locator("#status")).to_have_text("Done")
        page.get_by_role("link", name="plan.pdf").click()
        copy = page.locator("dt:text('Delivered to') + dd").inner_text()
    assert list(saved(sandbox)["jobs"]) == ["Documents"]
    assert str(sandbox.home.site) in copy and copy.endswith("Documents/sub/plan.pdf")


def test_a_target_with_a_password(sandbox, page, agent, tmp_path):
    write(sandbox.files / "plan.pdf", b"plan")
    with dav.nginx(tmp_path / "nginx", login=True) as server:
        page.get_by_role("link", name="Targets").click()
        page.get_by_role("link", name="Add a target").click()
        page.get_by_role("link", name="Site or server").click()
        page.get_by_label("Name", exact=True).fill("office")
        page.get_by_label("Address").fill("https://ann:in-the-address@example.org")
        page.get_by_label("User name").fill(dav.USER)
        page.get_by_label("Password", exact=True).fill(dav.PASSWORD)
        press(page, "Save")
        expect(page.get_by_label("Address")).to_be_focused()
        expect(page.get_by_label("Address")).to_have_accessible_description(re.compile("Leave the user name"))
        assert "in-the-address" not in page.content()
        assert_accessible(page)
        page.get_by_label("Address").fill(server.settings["url"])
        press(page, "Test connection")
        expect(page.locator("[data-result] .good")).to_be_visible()
        assert not sandbox.home.secrets.exists()
        page.get_by_label("Address").press("Enter")
        expect(page.get_by_text("“office” was saved.")).to_be_visible()
        sandbox.folder_job(target="office")
        assert agent.run("job")["created"] == 1

        page.goto(f"{agent.url}/targets/office/edit")
        assert dav.PASSWORD not in page.content() + sandbox.home.config.read_text()
        page.get_by_label("Address").fill(server.settings["url"] + "/other")
        press(page, "Test connection")
        expect(page.get_by_text("so type this again")).to_be_visible()
    assert server.holds(sandbox.files) == tree(sandbox.files)


def test_schedule_preview_and_two_tabs(sandbox, page, agent):
    write(sandbox.files / "a.pdf", b"a")
    write(sandbox.files / "b.txt", b"b")
    sandbox.folder_job()
    other = page.context.new_page()
    for tab in (other, page):
        tab.goto(f"{agent.url}/jobs/job/edit")
    page.get_by_label("Only these").fill("*.pdf")
    page.get_by_label("How often").select_option("weekly")
    page.get_by_label("Days", exact=True).select_option("tue")
    page.get_by_label("Time of day").fill("06:30")
    press(page, "Preview")
    expect(page.get_by_role("list", name="Taken")).to_have_text("a.pdf")
    expect(page.get_by_role("list", name="Left out")).to_contain_text(re.compile(r"b\.txt \w+"))
    expect(page.locator(".next-runs")).to_have_text(re.compile(r"Next: (Tue [\w ]+, 06:30( · )?){3}$"))
    assert_accessible(page)
    press(page, "Save")
    expect(page.get_by_text("“job” was saved.")).to_be_visible()

    other.get_by_label("Leave out").fill("drafts/")
    press(other, "Save")
    expect(other.get_by_text("was changed elsewhere meanwhile")).to_be_visible()
    expect(other.get_by_label("Leave out")).to_have_value("drafts/")
    source = {"type": "filesystem", "directories": [str(sandbox.files)], "include": ["*.pdf"]}
    assert saved(sandbox)["jobs"]["job"] == {"schedule": "30 6 * * tue", "source": source}


def test_rows_are_added_and_removed(sandbox, page, agent):
    page.goto(f"{agent.url}/settings/logging")
    press(page, "Add one")
    third = page.get_by_role("group", name="Destinations, number 3")
    third.get_by_label("Level").select_option("error")
    third.get_by_text("More settings").click()
    third.get_by_label("File", exact=True).fill("logs/errors.log")
    page.get_by_role("button", name="Remove").first.click()
    expect(third).to_have_count(0)
    press(page, "Save")
    expect(page.get_by_text("Logging: saved.")).to_be_visible()
    assert saved(sandbox)["logging"] == {
        "destinations": [{"to": "stdout"}, {"level": "error", "path": "logs/errors.log"}]
    }


@pytest.fixture
def gate(site):
    """The site takes nothing more once it has four files, until this is set."""
    gate = threading.Event()
    site.fault = lambda handler: len(site.documents) >= 4 and not gate.wait(120)
    yield gate
    gate.set()


def test_progress_is_live_and_outlasts_the_tab(sandbox, site, gate, page, agent):
    sandbox.set("targets", "there", site.settings | {"connections": 1, "metadata": "none"})
    for number in range(10):
        write(sandbox.files / f"{number}.txt", bytes(1000))
    page.reload()
    press(page, "Run now")
    expect(page.locator(".progress")).to_contain_text(re.compile(r"4 of 10 items · \d\.\d kB"))
    press(page, "Cancel")
    expect(page.locator(".job .badge")).to_have_text("Cancelled")
    page.get_by_role("button", name="Pause", exact=True).press("Enter")
    expect(page.locator(".job .badge")).to_have_text("Paused")
    press(page, "Run anyway")
    expect(page.locator(".job .badge")).to_have_text("Running")
    page.goto("about:blank")
    gate.set()
    wait_until(lambda: agent.api("GET", "/api/jobs/")[1][0]["last"]["status"] == "ok")
    assert len(site.documents) == 10


def test_retry_ignore_and_markup_as_text(sandbox, site, page, agent):
    name = '<b>x "a" onmouseover=y.txt'
    for each in (name, "other.txt", "fine.txt"):
        write(sandbox.files / each, b"x")
    site.fault = lambda handler: ".txt" in handler.name and "fine" not in handler.name and handler.answer(422, b"<b>x")
    number = agent.run("job")["id"]
    item = agent.api("GET", "/api/search?q=onmouse")[1][0]["id"]
    for path in (f"/runs/{number}", "/search?q=<b>x", f"/search/{item}", "/log", "/problems"):
        page.goto(agent.url + path)
        expect(page.locator("main")).to_contain_text(name)
        assert not page.locator("main b, [onmouseover]").count()
    expect(page.locator("#problem-count")).to_have_text("1")
    press(page, f"Ignore: {name}")
    expect(page.get_by_text("1 item could not be delivered")).to_be_visible()
    site.fault = lambda handler: False
    press(page, "Retry: other.txt")
    expect(page.locator("#status")).to_have_text("Done")
    assert not any("onmouseover" in path for path in site.files)
    page.get_by_role("link", name="Problems").first.click()
    page.get_by_text("1 item ignored").click()
    press(page, f"Retry: {name}")
    expect(page.locator("[data-count=created]")).to_have_text("1")
    assert any(path.endswith(name) for path in site.files)


def test_deletions_wait_for_confirmation(sandbox, page, agent):
    file = write(sandbox.files / "a.txt", b"x")
    sandbox.folder_job(delete=True)
    agent.run("job")
    file.unlink()
    assert agent.run("job")["held"] == 1
    page.goto(f"{agent.url}/problems")
    press(page, "Delete them at the target")  # the question is dismissed
    assert tree(sandbox.home.site / "resource_data")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Delete them at the target")
    expect(page.locator("[data-count=deleted]")).to_have_text("1")
    page.get_by_role("link", name="Search").click()
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("A.TXT\n")
    page.get_by_role("link", name="a.txt").click()
    expect(page.locator("tbody tr")).to_contain_text(["Deleted at the target.", "Delivered for the first time."])


def test_a_table_job_and_its_target(sandbox, page, agent, tmp_path):
    write(sandbox.files / "person.csv", b"id,name\n1,Ann\n")
    page.goto(f"{agent.url}/jobs/new?type=csv")
    expect(page.get_by_text("None of your targets can take this")).to_be_visible()
    page.get_by_role("link", name="New target").click()
    page.get_by_role("link", name="CSV").click()
    page.get_by_label("Folder or file", exact=True).fill(str(tmp_path / "out"))
    page.get_by_label("Name", exact=True).fill("out")
    press(page, "Save")
    page.get_by_role("article", name="out").get_by_role("button", name="Test connection").click()
    expect(page.get_by_text("Files can be written.")).to_be_visible()
    page.goto(f"{agent.url}/jobs/new?type=csv&source.path={sandbox.files}")
    expect(page.get_by_label("Target", exact=True)).to_have_value("out")
    page.get_by_role("button", name="Add one").first.click()
    row = page.locator(".inset")
    expect(row.get_by_label("Name", exact=True)).to_be_focused()
    page.keyboard.type("person")
    row.get_by_label("Key", exact=True).fill("id")
    press(page, "Preview")
    expect(page.get_by_role("list", name="Taken")).to_contain_text("person")
    assert_accessible(page)
    press(page, "Save and run")
    expect(page.locator("#status")).to_have_text("Done")
    assert "Ann" in (tmp_path / "out/person.csv").read_text()


def test_suggestions_before_and_after_the_form_is_valid(sandbox, browser, tmp_path):
    for folder in ("cur", "new", "tmp", ".Projects/cur", ".Projects/new", ".Projects/tmp"):
        (tmp_path / "ann/Maildir" / folder).mkdir(parents=True)
    with (
        running_agent(sandbox.home, env=os.environ | {"HOME": str(tmp_path / "ann")}) as agent,
        window(browser) as context,
    ):
        page = context.new_page()
        page.goto(agent.link())
        page.goto(f"{agent.url}/jobs/new?type=mailbox")
        for key, value in (("paths", "Maildir"), ("folders", "Projects")):
            page.locator(f"[value='suggest:source.{key}']").click()
            page.locator(f".chips[data-for='source.{key}']").get_by_role("button", name=value).click()
        press(page, "Save")
        expect(page.get_by_text("was saved.")).to_be_visible()
    ((_, job),) = saved(sandbox)["jobs"].items()
    assert job["source"]["paths"][0].endswith("Maildir") and job["source"]["folders"] == ["Projects"]


def test_import_rename_and_a_test_notification(sandbox, site, page, agent, tmp_path):
    page.get_by_role("link", name="Settings").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(tmp_path / "exported.toml")
    sandbox.configure(jobs={})
    page.get_by_label("Exported file").set_input_files(tmp_path / "exported.toml")
    press(page, "Import")
    page.get_by_role("link", name="Jobs", exact=True).click()
    page.get_by_label("More for job").press("Enter")
    page.get_by_role("link", name="Rename").press("Enter")
    page.get_by_label("New name").fill("new")
    press(page, "Rename")
    page.get_by_role("link", name="new", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("new")

    site.fault = lambda handler: handler.answer(204)
    page.goto(f"{agent.url}/settings/notifications")
    webhook = page.get_by_role("group", name="Webhook")
    webhook.get_by_label("Address").fill(site.settings["url"] + "/{token}")
    webhook.get_by_label("Token", exact=True).fill("typed-token")
    press(page, "Save and send a test")
    expect(page.get_by_text("A test message was sent by webhook.")).to_be_visible()
    assert [seen[:2] for seen in site.seen] == [("POST", "/typed-token")]
