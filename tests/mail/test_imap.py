import queue
import re
import shutil
import socket
import urllib.request

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops_agent.config import store
from loops_agent.config.secrets import Secrets
from loops_agent.config.settings import fields
from loops_agent.crawler.mail.imap import account as account_module
from loops_agent.crawler.mail.imap import idle, session
from loops_agent.crawler.mail.imap.oauth import Tokens
from loops_agent.errors import ConfigError
from loops_agent.testing.sandbox import counts, tree
from support.dovecot import PASSWORD, UNICODE_PASSWORD, UNICODE_USER
from support.mail import delivered, described, mail
from support.processes import wait_until

A, B, C = (mail(name, f"text of {name}") for name in "ABC")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(account_module, "PAUSES", (0, 0, 0))


def source_of(sandbox):
    return store.load(sandbox.home).jobs["job"].source


def test_a_mail_arrives_as_it_is_with_decoded_metadata(sandbox, account, imap_job):
    original = mail("Grüße: a/b", cc='"Doe, Jö" <jo@example.org>, eve@example.org', message_id="<1@example.org>")
    account.append(original)
    imap_job({"metadata": {"project": "apollo"}})
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    [(path, content)] = delivered(sandbox).items()
    assert content == original
    assert re.fullmatch(rf"{account.user}@127.0.0.1/INBOX/2024-03-05 Grüße a b [0-9a-f]{{16}}\.eml", path)
    expected = {
        "folder": ["INBOX"],
        "from": ["Ann <ann@example.org>"],
        "to": ["bob@example.org"],
        "cc": ["Doe, Jö <jo@example.org>", "eve@example.org"],
        "subject": ["Grüße: a/b"],
        "date": ["Tue, 05 Mar 2024 10:00:00 +0100"],
        "message-id": ["<1@example.org>"],
        "modified": ["2024-03-05T09:00:00Z"],
        "content-type": ["message/rfc822"],
        "project": ["apollo"],
    }
    assert described(sandbox, path).items() >= expected.items()


def test_it_only_examines_and_peeks_and_fetches_nothing_twice(sandbox, account, tap, imap_job):
    account.append(A, B)
    before = account.flags()
    sandbox.run()
    assert account.flags() == before
    assert not re.search(rb"SELECT|STORE|EXPUNGE|RFC822\b(?!\.SIZE)|BODY\[", tap.said)
    tap.said = b""
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}
    assert b"FETCH" not in tap.said
    account.append(C)
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 2}
    assert re.findall(rb"FETCH (\S+)", tap.said) == [b"3:*", b"3"]


def test_a_new_uidvalidity_loses_and_duplicates_nothing(sandbox, account, imap_job):
    account.append(A)
    sandbox.run()
    shutil.rmtree(account.maildir)
    account.append(B, A)
    uids = account.maildir / "dovecot-uidlist"
    for index in account.maildir.glob("dovecot*.index*"):
        index.unlink()
    uids.write_bytes(re.sub(rb" V\d+", b" V7", uids.read_bytes()))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 1}
    assert sorted(delivered(sandbox).values()) == [A, B]


def test_folder_names_are_decoded_in_filters_paths_and_metadata(sandbox, account, imap_job):
    account.append(A, folder="Entwürfe")
    account.append(B, folder="R&D.2024")
    account.append(C)
    assert (account.maildir / ".Entw&APw-rfe").is_dir()
    imap_job(folders=["ENTWÜRFE", "r&d/*"])
    assert counts(sandbox.run()) == {"status": "ok", "created": 2}
    places = {"/".join(path.split("/")[1:-1]): described(sandbox, path)["folder"] for path in delivered(sandbox)}
    assert places == {"Entwürfe": ["Entwürfe"], "R&D/2024": ["R&D/2024"]}
    offered = fields(type(source_of(sandbox)))["folders"].suggest(sandbox.new_run(), source_of(sandbox))
    assert offered == ["Entwürfe", "INBOX", "R&D/2024"]


def test_junk_trash_and_drafts_are_left_out_by_name_or_by_mark(sandbox, account, imap_job):
    for folder in ("Junk", "Drafts", "Rubbish", "Rubbish.Old", "2024", 'Say "hi"', "Trashy"):
        account.append(mail(folder), folder=folder)
    sandbox.run()
    assert sorted(path.split("/")[1] for path in delivered(sandbox)) == ["2024", "Say hi", "Trashy"]


def test_a_mail_with_several_labels_is_one_document_that_names_them(sandbox, account, tap, imap_job):
    twin = A.replace(b"text of A", b"text of Z")  # with the same header and size
    account.append(A)
    account.append(A, B, folder="Work")
    account.append(A, B, twin, folder="[Gmail].All Mail")
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    folders = {content: described(sandbox, path)["folder"] for path, content in delivered(sandbox).items()}
    all_mail = "[Gmail]/All Mail"
    assert folders == {A: ["INBOX", "Work", all_mail], B: ["Work", all_mail], twin: [all_mail]}
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 3}


@pytest.mark.parametrize("delete", [False, True])
def test_a_moved_or_flagged_mail_is_not_sent_again(sandbox, account, imap_job, delete):
    account.append(A, B, C)
    imap_job({"delete": delete})
    sandbox.run()
    before = tree(sandbox.home.site)
    with account.client("INBOX") as client:
        client.create_folder("Archive")
        client.move([1], "Archive")
        client.add_flags([2], [b"\\Seen", b"\\Flagged"])
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 3}
    with account.client() as client:
        client.rename_folder("Archive", "Old")
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 3}
    assert tree(sandbox.home.site) == before
    with account.client("INBOX") as client:
        client.delete_messages([3])
        client.expunge()
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2} | ({"deleted": 1} if delete else {})
    assert len(delivered(sandbox)) == 3 - delete


def test_a_mail_that_moves_while_it_is_owed_still_arrives(sandbox, account, imap_job):
    account.append(A)
    imap_job({"transfer": "later"})
    sandbox.set("jobs", "night", {"kind": "transfer"})
    sandbox.run()
    with account.client("INBOX") as client:
        client.create_folder("Archive")
        client.move([1], "Archive")
    assert sandbox.run("night").created == 0
    sandbox.run()
    assert sandbox.run("night").created == 1


def test_queued_mails_are_fetched_many_at_a_time(sandbox, account, tap, imap_job):
    account.fill(A + b"%d\r\n" % number for number in range(150))
    imap_job({"transfer": "later"})
    sandbox.run()
    tap.said = b""
    assert counts(sandbox.run(pending_only=True)) == {"status": "ok", "created": 150}
    assert tap.said.count(b"FETCH") == 2


def test_a_mail_that_moves_during_a_run_is_not_deleted(sandbox, account, imap_job, monkeypatch):
    account.append(A, B)
    account.append(folder="Archive")
    imap_job({"delete": True})
    sandbox.run()
    account.append(C)
    keys = account_module.ImapBox.keys

    def move_first(box, known):
        with account.client("INBOX") as client:
            client.move([1], "Archive")
        return keys(box, known)

    with monkeypatch.context() as patch:
        patch.setattr(account_module.ImapBox, "keys", move_first)
        assert sandbox.run().deleted == 0
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 3}


def test_what_was_filtered_out_is_fetched_again_only_when_the_filter_changes(sandbox, account, tap, imap_job):
    account.fill(A.replace(b"text of A", b"%d" % number) for number in range(1000))
    imap_job(subject=["nothing like it"])
    assert counts(sandbox.run()) == {"status": "ok"}
    assert b"BODY.PEEK[]" not in tap.said
    account.append(B)
    tap.said = b""
    assert counts(sandbox.run()) == {"status": "ok"}
    assert re.findall(rb"FETCH (\S+)", tap.said) == [b"1001:*", b"1001"]
    imap_job(subject=["b"])
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    imap_job()
    assert counts(sandbox.run()) == {"status": "ok", "created": 1000, "unchanged": 1}


def test_it_reconnects_and_goes_on(sandbox, account, tap, imap_job):
    account.append(A, B, C)
    tap.cut_at, tap.cuts = b"text of B", 2
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    assert sorted(delivered(sandbox).values()) == [A, B, C]


def test_a_mail_that_always_breaks_the_connection_stops_no_other(sandbox, account, tap, imap_job):
    account.append(A, B, C)
    tap.cut_at, tap.cuts = b"text of B", 100
    assert counts(sandbox.run()) == {"status": "partial", "created": 2, "failed": 1}
    tap.cuts = 0
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 2}


def test_a_mail_over_the_limit_is_listed_and_stops_no_other(sandbox, account, imap_job, monkeypatch):
    monkeypatch.setattr(session, "MAX_MAIL", 1000)
    account.append(A, mail("Large", "x\n" * 1000), C)
    assert counts(result := sandbox.run()) == {"status": "partial", "created": 2, "failed": 1}
    assert any("larger than the limit" in line for line in sandbox.log(result))


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_encryption_is_verified(sandbox, account, tap, imap_job, security):
    account.append(A)
    port = account.server.tls_port if security == "tls" else tap.port
    imap_job(security=security, port=port)
    assert "certificate is not trusted" in sandbox.run().message
    imap_job(security=security, port=port, ca_file=str(account.server.authority), host="localhost")
    assert "certificate is not trusted" in sandbox.run().message
    imap_job(security=security, port=port, ca_file=str(account.server.authority))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert PASSWORD.encode() not in tap.said


def test_the_password_is_never_sent_in_the_clear(sandbox, tap, imap_job):
    tap.alter = lambda data: data.replace(b" STARTTLS", b"")
    imap_job(security="starttls")
    assert "does not offer STARTTLS" in sandbox.run().message
    imap_job(security="tls")
    assert "does not speak TLS" in sandbox.run().message
    assert PASSWORD.encode() not in tap.said
    with pytest.raises(ConfigError, match="unencrypted"):
        imap_job(host="mail.example.invalid")


def test_a_wrong_password_is_tried_once(sandbox, account, tap, imap_job):
    account.append(A, B)
    imap_job({"transfer": "later"})
    sandbox.run()
    imap_job(password_command="echo not-this-one")
    for pending_only in (False, True):
        tap.said = b""
        result = sandbox.run(pending_only=pending_only)
        assert counts(result) == {"status": "failed", "pending": 2}
        assert "refused the user name or password" in result.message
        assert tap.said.count(b"LOGIN") == 1


def test_a_password_need_not_be_ascii(sandbox, imap_job, monkeypatch):
    monkeypatch.setenv("MAIL_PASSWORD", UNICODE_PASSWORD)
    imap_job(username=UNICODE_USER, password_command="", password_env="MAIL_PASSWORD")
    assert counts(sandbox.run()) == {"status": "ok"}


def test_a_silent_server_times_out(sandbox, imap_job):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        imap_job(port=silent.getsockname()[1], timeout=1)
        assert "No answer came in time" in sandbox.run().message


@given(st.sets(st.integers(1, 3000), max_size=900))
def test_uid_sets_name_exactly_the_uids(uids):
    named = []
    for portion in account_module.portions(uids):
        for span in portion.split(","):
            named += range(int(span.split(":")[0]), int(span.split(":")[-1]) + 1)
    assert named == sorted(uids)


def test_watching_uses_idle_and_reconnects(sandbox, account, tap, imap_job, monkeypatch):
    monkeypatch.setattr(idle, "FIRST_PAUSE", 0.01)
    monkeypatch.setattr(idle, "POLL_SECONDS", 600)
    changes = queue.Queue()
    stop = source_of(sandbox).watch(sandbox.home, Secrets(sandbox.home), changes.put)
    try:
        changes.get(timeout=60)
        tap.cut_at, tap.cuts = b" EXISTS", 0
        for cuts, new in enumerate((A, B)):
            wait_until(lambda: tap.said.endswith(b"IDLE\r\n"))
            tap.cuts = cuts
            account.append(new)
            changes.get(timeout=60)
        assert tap.said.count(b"LOGIN") == 2
    finally:
        stop()


def test_watching_notices_other_folders(sandbox, account, imap_job, monkeypatch):
    monkeypatch.setattr(idle, "POLL_SECONDS", 0.1)
    account.append(A, folder="Work")
    changes = queue.Queue()
    stop = source_of(sandbox).watch(sandbox.home, Secrets(sandbox.home), changes.put)
    try:
        changes.get(timeout=60)
        account.append(B, folder="Work")
        assert changes.get(timeout=60) is None
    finally:
        stop()


class TestOAuth:
    @pytest.fixture(autouse=True)
    def signed_in(self, sandbox, provider, imap_job):
        imap_job(password_command="", **provider.settings)
        assert "sign in again" in sandbox.run().message
        tokens = Tokens(source_of(sandbox), sandbox.home, Secrets(sandbox.home))
        attempt = tokens.begin("http://localhost/back")
        with urllib.request.urlopen(attempt.url) as page:
            tokens.finish(attempt, re.search(r"code=([\w-]+)", page.read().decode())[1])
        provider.requests.clear()
        yield
        provider.lifetime, provider.down = 3600, False

    def test_an_expired_token_is_refreshed_in_the_middle_of_a_run(self, sandbox, account, provider, tap):
        account.append(A, B)
        tap.cut_at, tap.cuts, tap.after_cut = b"text of B", 1, provider.access.clear
        assert counts(sandbox.run()) == {"status": "ok", "created": 2}
        provider.access.clear()
        provider.lifetime = 0
        for _ in range(2):
            assert sandbox.run().status == "ok"
        assert [form["grant_type"] for form in provider.requests] == ["refresh_token"] * 3
        holders = [name for name, content in tree(sandbox.home.path).items() if b"-secret-" in content]
        assert holders == ["secrets.json"]

    def test_a_refused_refresh_asks_to_sign_in_again_without_a_storm(self, sandbox, provider, tap):
        provider.access.clear()
        provider.refresh.clear()
        for _ in range(3):
            assert "sign in again" in sandbox.run().message
        assert (len(provider.requests), tap.said.count(b"AUTHENTICATE")) == (1, 1)

    def test_an_outage_of_the_provider_does_not_sign_out(self, sandbox, provider):
        provider.access.clear()
        provider.down = True
        assert "HTTP 500" in sandbox.run().message
        provider.down = False
        assert sandbox.run().status == "ok"
