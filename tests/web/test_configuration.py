"""The API for the configuration."""

import codecs
import errno
import json
import os
import tomllib
from contextlib import closing

import pytest
import tomlkit
from playwright.sync_api import expect

from loops_agent.config import store
from loops_agent.config.secrets import Secrets
from loops_agent.errors import AgentError
from loops_agent.state import jobs
from loops_agent.state.database import connect
from loops_agent.testing.sandbox import tree, write
from support.agent import cli
from support.browser import assert_accessible, press
from support.processes import wait_until

BY_HAND = """machine = "pc" # mine

[targets.office] # the office
type = "loops"
url = "{url}" # its address

[jobs.first]
target = "office" # where to
then = ["second"]

[jobs.first.source] # what
type = "filesystem"
directories = ['{files}']

[jobs.second]
source = {{ type = "filesystem", directories = ['{files}'] }} # inline

[watch]
target = "office"
"""


@pytest.fixture
def by_hand(sandbox, tmp_path):
    write(sandbox.files / "a.txt", b"a")
    (tmp_path / "office").mkdir()
    sandbox.home.config.write_text(BY_HAND.format(url=(tmp_path / "office").as_uri(), files=sandbox.files))


def test_rename_duplicate_and_delete(sandbox, by_hand, agent):
    assert agent.run("first")["created"] == 1
    wait_until(lambda: not agent.api("GET", "/api/progress")[1]["runs"])
    agent.api("POST", "/api/jobs/second/pause")
    for part, old, new in (("jobs", "first", "Mine 1"), ("jobs", "second", "2nd"), ("targets", "office", "Büro")):
        assert agent.api("POST", f"/api/config/{part}/{old}/rename", {"name": new})[0] == 200
    text = sandbox.home.config.read_text()
    assert all(
        comment in text for comment in ("# mine", "# the office", "# its address", "# where to", "# what", "# inline")
    )
    tables = tomllib.loads(text)
    assert (tables["jobs"]["Mine 1"]["then"], tables["watch"]["target"]) == (["2nd"], "Büro")
    assert (result := agent.run("Mine%201"))["unchanged"] == 1
    assert agent.ended(*result["following"])["status"] == "postponed"
    assert len(agent.api("GET", "/api/jobs/Mine%201/runs")[1]) == 2

    assert agent.api("POST", "/api/config/jobs/2nd/rename", {"name": "Mine 1"})[1]["problems"] == {
        "name": "This name is taken."
    }
    assert agent.api("POST", "/api/config/jobs/2nd/duplicate") == (201, {"name": "2nd 2"})
    assert "still used by “Mine 1”" in agent.api("DELETE", "/api/config/targets/B%C3%BCro")[1]["error"]
    assert agent.api("DELETE", "/api/config/jobs/2nd?revision=stale")[0] == 412
    assert agent.api("DELETE", "/api/config/jobs/2nd")[0] == 204
    assert {name: job.get("then") for name, job in agent.api("GET", "/api/config")[1]["jobs"].items()} == {
        "Mine 1": [],
        "2nd 2": None,
    }
    assert {entry["job"] for entry in agent.api("GET", "/api/search?q=a.txt")[1]} == {"Mine 1"}


@pytest.mark.parametrize("saved", [True, False])
def test_a_crash_in_the_middle_of_a_rename_sends_nothing_again(sandbox, by_hand, saved):
    sandbox.run("first")
    with closing(connect(sandbox.home.state)) as db:
        jobs.announce_rename(db, "first", "new")
    if saved:
        store.save(sandbox.home, lambda document: store.rename(document["jobs"], "first", "new"))
    assert sandbox.run("new" if saved else "first").unchanged == 1


@pytest.mark.parametrize(
    "text",
    [
        "jobs = { a = { x = 1 }, b = { x = 2 } }\n",
        "jobs.a.x = 1\njobs.b.x = 2\n",
        "[jobs]\na.x = 1\na.y.z = 2\nb = { x = 2 }\n",
        "[jobs.a]\nx = 1\n[other]\n[jobs.b]\nx = 2\n[jobs.a.y]\nz = 2\n",
        "[jobs.a.y]\nz = 2\n[[jobs.a.rows]]\nq = 1\n[jobs.b]\nx = 2",
    ],
)
def test_renaming_in_each_way_of_writing_toml(text):
    document, before = tomlkit.parse(text), tomllib.loads(text)["jobs"]
    store.rename(document["jobs"], "a", "c d")
    assert tomllib.loads(tomlkit.dumps(document))["jobs"] == {"c d": before["a"], "b": before["b"]}


def test_edits_of_one_table_conflict_and_those_of_two_do_not(sandbox, by_hand, agent):
    def save(name):
        wish = {"settings": read[name]["settings"] | {"delete": True}, "revision": read[name]["revision"]}
        return agent.api("PUT", f"/api/config/jobs/{name}", wish)[0]

    read = {name: agent.api("GET", f"/api/config/jobs/{name}")[1] for name in ("first", "second")}
    sandbox.home.config.write_text(sandbox.home.config.read_text().replace('then = ["second"]', ""))
    assert (save("first"), save("second"), save("second")) == (412, 200, 412)
    assert "# inline" in sandbox.home.config.read_text()
    assert agent.api("PUT", "/api/config/jobs/first", {"settings": read["second"]["settings"]})[0] == 412
    status, refusal = agent.api(
        "PUT", "/api/config/jobs/third", {"settings": read["first"]["settings"] | {"target": "x"}}
    )
    assert (status, list(refusal["problems"])) == (400, ["target"])
    assert agent.api("PUT", "/api/config/settings/scheduler", {"settings": {"parallel": 1, "poll": None}})[0] == 200


def test_a_secret_stays_with_its_address(sandbox, site, agent):
    def save(secrets, **changes):
        present = agent.api("GET", "/api/config/targets/there")[1]
        wish = {"settings": present["settings"] | changes, "revision": present["revision"], "secrets": secrets}
        return agent.api("PUT", "/api/config/targets/there", wish)[1]

    assert list(save({"password": "first-secret"})["problems"]) == ["username"]
    assert save({"password": "first-secret"}, username="ann")["stored_secrets"] == ["password"]
    assert save({}, connections=2)["stored_secrets"] == ["password"]
    for path in ("/api/config", "/api/config/export", "/api/config/targets/there", "/targets/there/edit", "/api/log"):
        assert b"first-secret" not in agent.request("GET", path)[1]
    elsewhere = site.settings["url"] + "/elsewhere"
    assert "type this again" in save({}, url=elsewhere)["problems"]["password"]
    trial = {"settings": site.settings | {"url": elsewhere, "username": "ann"}}
    agent.api("POST", "/api/config/targets/other/test", trial)
    assert not any("YW5uOmZpcnN0LXNlY3JldA" in str(headers) for *_, headers in site.seen)
    assert save({"password": "second-secret"}, url=elsewhere)["stored_secrets"] == ["password"]
    assert "first-secret" not in sandbox.home.secrets.read_text()
    assert save({"password": None})["stored_secrets"] == []


def test_export_and_import(sandbox, by_hand, agent):
    def take(content, query=""):
        status, reply = agent.request("POST", f"/api/config/import{query}", content)
        return status, reply.decode()

    before = agent.api("GET", "/api/config")[1]
    exported = agent.request("GET", "/api/config/export")[1]
    assert tomllib.loads(exported.decode()) == before and b"#" not in exported
    sandbox.home.config.write_text('machine = "other"\n[jobs.second]\nkind = "transfer"\n')
    status, reply = take(codecs.BOM_UTF8 + exported.replace(b"\n", b"\r\n"))
    assert status == 200 and "left as they are: second" in reply
    assert agent.api("GET", "/api/config")[1] == before | {
        "machine": "other",
        "jobs": before["jobs"] | {"second": {"kind": "transfer"}},
    }
    kept = sandbox.home.config.read_text()
    for content, cause in (
        (b"", "no settings"),
        (exported.decode().encode("utf-16"), "not UTF-8"),
        (b"a = ", "not valid TOML"),
        (b"jobs = 1", "Expected a table"),
        (b"loging = 1", "logging"),
        (b"[jobs]\nx = 1", "Expected a table"),
    ):
        for query in ("", "?replace=true"):
            status, reply = take(content, query)
            assert status == 400 and cause in reply
    assert sandbox.home.config.read_text() == kept
    assert take(exported, "?replace=true")[0] == 200
    assert agent.api("GET", "/api/config")[1] == before
    assert (sandbox.home.path / "agent.toml.old").read_text() == kept


def test_a_full_disk_leaves_the_configuration_intact(sandbox, by_hand, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = sandbox.home.config.read_text()
    monkeypatch.setattr(os, "fsync", full)
    for change in (lambda: sandbox.configure(machine="x"), lambda: store.replace(sandbox.home, 'machine = "x"')):
        with pytest.raises(AgentError, match="is unchanged: No space left"):
            change()
    assert sandbox.home.config.read_text() == before


def test_a_hand_edit_during_a_save_is_not_overwritten(sandbox):
    with pytest.raises(store.EditConflict):
        store.save(sandbox.home, lambda _: sandbox.home.config.write_text('machine = "hand"'))
    assert store.load(sandbox.home).machine == "hand"


LOGIN = {"type": "loops", "url": "https://example.org/site", "username": "ann"}


def passwords(sandbox):
    targets = store.load(sandbox.home).targets
    return {name: Secrets(sandbox.home).get(target) for name, target in targets.items() if name != "local"}


def set_password(agent, name, password):
    revision = agent.api("GET", f"/api/config/targets/{name}")[1].get("revision", "")
    draft = {"settings": LOGIN, "secrets": {"password": password}, "revision": revision}
    assert agent.api("PUT", f"/api/config/targets/{name}", draft)[0] == 200


def test_each_target_has_its_own_password(sandbox, agent):
    set_password(agent, "a", "right")
    set_password(agent, "b", "mistyped")
    agent.api("POST", "/api/config/targets/a/duplicate", {"name": "c"})
    assert passwords(sandbox) == {"a": "right", "b": "mistyped", "c": "right"}
    set_password(agent, "c", None)
    agent.api("POST", "/api/config/targets/a/rename", {"name": "d"})
    agent.api("DELETE", "/api/config/targets/b")
    assert passwords(sandbox) == {"c": None, "d": "right"}
    assert "mistyped" not in sandbox.home.secrets.read_text()


@pytest.mark.parametrize("in_keyring", [False, True])
def test_a_password_that_two_targets_shared_goes_to_both(sandbox, monkeypatch, in_keyring):
    key = "password for ann at https://example.org/site"
    ring = {key: "shared"} if in_keyring else {}
    monkeypatch.setattr("keyring.get_password", lambda service, entry: ring.get(entry))
    monkeypatch.setattr("keyring.set_password", lambda service, entry, secret: ring.update({entry: secret}))
    monkeypatch.setattr("keyring.delete_password", lambda service, entry: ring.pop(entry))
    sandbox.home.secrets.write_text(json.dumps({key: None if in_keyring else "shared"}))
    sandbox.configure(targets={"a": LOGIN, "b": LOGIN})
    assert passwords(sandbox) == {"a": "shared", "b": "shared"}
    targets = store.load(sandbox.home).targets
    Secrets(sandbox.home).store(targets["a"], "password", "other")
    assert passwords(sandbox) == {"a": "other", "b": "shared"}
    Secrets(sandbox.home).store(targets["b"], "password", None)
    assert list(ring.values()) == ["other"]


@pytest.mark.parametrize("name", ["office", "local"])
def test_an_imported_job_waits_if_its_target_is_another_one_here(sandbox, site, agent, tmp_path, name):
    write(sandbox.files / "private.txt", b"x")
    sandbox.configure(targets={name: site.settings}, jobs={})
    theirs = {"office": {"type": "loops", "url": (tmp_path / "theirs").as_uri()}} if name == "office" else {}
    job = {"watch": True, "target": name, "source": {"type": "filesystem", "directories": [str(sandbox.files)]}}
    file = tomlkit.dumps({"targets": theirs, "jobs": {"new": job}}).encode()
    assert b"Paused" in agent.request("POST", "/api/config/import", file)[1]
    assert agent.run("new")["status"] == "postponed"
    assert agent.api("GET", "/api/config/jobs/new")[1]["settings"]["target"] == f"{name} imported"
    cli(sandbox.home, "resume", "new")
    wait_until(lambda: tree(tmp_path / "theirs" if theirs else sandbox.home.site))
    assert site.seen == []


def test_replacing_everything_asks_and_can_be_undone_with_the_passwords(sandbox, agent, page, tmp_path):
    set_password(agent, "office", "precious")
    before = sandbox.home.config.read_text()
    page.goto(f"{agent.url}/settings")
    page.get_by_label("Exported file").set_input_files(write(tmp_path / "new.toml", b'machine = "other"'))
    page.get_by_label("Replace everything").check()
    press(page, "Import")
    expect(page.get_by_role("listitem").filter(has_text="target “office”")).to_be_visible()
    assert_accessible(page)
    assert sandbox.home.config.read_text() == before
    press(page, "Replace everything")
    expect(page.get_by_text("The file was imported.")).to_be_visible()
    assert passwords(sandbox) == {}
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Go back to it")
    expect(page.get_by_text("is back")).to_be_visible()
    assert (sandbox.home.config.read_text(), passwords(sandbox)) == (before, {"office": "precious"})


def test_no_button_brings_a_password_in_an_address_back(agent, page):
    page.goto(f"{agent.url}/jobs/new?type=database")
    page.get_by_label("Database URL").fill("postgresql://ann:hunter2@db.example.org/crm")
    press(page, "Add one")
    expect(page.get_by_label("Database URL")).to_have_value("postgresql://ann@db.example.org/crm")
    assert "hunter2" not in page.content()
