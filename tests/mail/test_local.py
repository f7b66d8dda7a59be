import fcntl
import mailbox
import os
import subprocess
import sys
from email import message_from_bytes
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from loops_agent.crawler.mail import documents, index
from loops_agent.crawler.mail.local import file as file_module
from loops_agent.crawler.mail.local import mbox as mbox_module
from loops_agent.crawler.mail.local.mbox import Mbox
from loops_agent.crawler.mail.local.usual import stores_on_this_computer
from loops_agent.crawler.service import _preview
from loops_agent.testing.sandbox import Sandbox, counts, write
from support.mail import delivered, described, mail, mbox, message, unix

A, B, C, D = (unix(mail(name, f"text of {name}")) for name in "ABCD")
pytestmark = pytest.mark.usefixtures("local_job")


def folders(sandbox):
    return {content: path.rpartition("/")[0] for path, content in delivered(sandbox).items()}


def maildir(path):
    for part in ("cur", "new", "tmp"):
        (path / part).mkdir(parents=True)
    return path


def status(flags, content):
    return b"X-Mozilla-Status: %s\nX-Mozilla-Status2: 00000000\n%s" % (flags, content)


def test_maildir_with_subfolders(sandbox):
    root = maildir(sandbox.files)
    write(root / "new/1", A)
    write(root / "tmp/2", B)
    write(root / "cur/3:2,ST", C)
    write(maildir(root / ".R&-D.Entw&APw-rfe") / os.fsdecode(b"cur/caf\xe9:2,"), D)
    write(maildir(root / ".Trash") / "cur/5", B)
    assert counts(sandbox.run()) == {"status": "ok", "created": 2}
    assert folders(sandbox) == {A: "files/INBOX", D: "files/R&D/Entwürfe"}
    for old, new in (("new/1", "cur/1:2,S"), ("cur/1:2,S", ".R&-D.Entw&APw-rfe/cur/9:2,FS")):
        (root / old).rename(root / new)
        assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}


def test_thunderbird_skips_deleted_mail_and_survives_compaction(sandbox):
    write(sandbox.files / "x.default/prefs.js", b"")
    write(sandbox.files / "x.default/cache/stray.eml", mail("not mail of the profile"))
    inbox = sandbox.files / "x.default/Mail/Local Folders/Inbox"
    write(inbox, mbox(status(b"0000", A), status(b"0009", B), status(b"0000", C)))
    write(inbox.with_name("Inbox.msf"), b"// <!-- <mdb:mork:z v='1.4'/> -->\nFrom - Tue Mar  5 10:00:00 2024\n")
    write(inbox.with_name("Trash"), mbox(B))
    assert counts(sandbox.run()) == {"status": "ok", "created": 2}
    write(inbox, mbox(status(b"0001", A), status(b"0005", D)))
    write(inbox.with_name("Inbox.sbd") / "Done", mbox(b"X-Mozilla-Keys: $label1\n" + status(b"0001", C)))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 2}
    assert sorted(content[-2:-1] for content in folders(sandbox)) == [b"A", b"C", b"D"]
    assert set(folders(sandbox).values()) == {"Local Folders/Inbox"}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\n"])
def test_from_lines_in_the_text_do_not_split_a_mail(sandbox, local_job, line_end, start):
    text = b"\nFrom here on\nNote: all is well\n\nFrom ann@example.org we heard nothing\n"
    stored = start + mbox(A + text + b">From the start\n>>From then\n", B).replace(b"\n", line_end)
    local_job(write(sandbox.files / "archive.mbox", stored))
    sandbox.run()
    mails = (A + text + b"From the start\n>From then\n", B)
    assert folders(sandbox) == {each.replace(b"\n", line_end): "archive/archive" for each in mails}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    st.lists(st.lists(st.sampled_from([b"From x", b"", b"Fro", b"text \xff", b"A: b"]), max_size=6), min_size=1),
    st.integers(3, 200),
)
def test_mbox_gives_back_what_the_standard_library_wrote(sandbox, monkeypatch, bodies, block):
    monkeypatch.setattr(mbox_module, "BLOCK", block)
    mails = [b"Subject: x\n\n" + b"".join(line + b"\n" for line in body) for body in bodies]
    store = mailbox.mbox(path := write(sandbox.files / "box", b""))
    for each in mails:
        store.add(each)
    store.close()
    write(path, path.read_bytes())
    box = Mbox(sandbox.new_run(), "", str(path), "", "", False)
    assert [content for _, content in box.read(box.keys(()))] == mails


def test_an_appended_mail_is_found_without_reading_the_rest(sandbox, monkeypatch):
    stored = mbox(*(A + b"%d\n" % number + b"filler\n" * 200 for number in range(500)))
    write(sandbox.files / "box", stored)
    sandbox.run()
    write(sandbox.files / "box", stored + mbox(B))
    lengths, read = [], mbox_module._read
    monkeypatch.setattr(mbox_module, "_read", lambda *where: lengths.append(where[2]) or read(*where))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 500}
    assert sum(lengths) < len(stored) / 20


def test_a_compaction_during_the_run_delivers_no_fragment(sandbox, monkeypatch):
    path, keys = write(sandbox.files / "box", mbox(A + b"longer\n", B, C)), Mbox.keys
    with monkeypatch.context() as patch:
        patch.setattr(Mbox, "keys", lambda *arguments: (keys(*arguments), write(path, mbox(B, C, D)))[0])
        assert counts(sandbox.run()) == {"status": "ok"}
    sandbox.run()
    assert sorted(folders(sandbox)) == [B, C, D]


def test_a_mail_that_is_being_written_is_waited_for(sandbox, monkeypatch):
    path = write(sandbox.files / "box", mbox(A)[:-6], age=0)

    def finish_while_it_waits(run):
        run.sleep = lambda seconds: seconds and write(path, mbox(A))

    sandbox.run(prepare=finish_while_it_waits)
    assert list(folders(sandbox)) == [A]


@pytest.mark.parametrize("kind", ["dot", "flock", "fcntl"])
def test_a_locked_store_is_in_use_and_tried_again(sandbox, monkeypatch, kind):
    monkeypatch.setattr(file_module, "PAUSES", (0,))
    path, lock = write(sandbox.files / "box", mbox(A)), sandbox.files / "box.lock"
    write(sandbox.files / "other", mbox(B))
    holder = "import fcntl,sys; f=open(sys.argv[1],'a'); sys.argv[2]=='fcntl' and fcntl.lockf(f,2); print(); input()"
    command = [sys.executable, "-u", "-c", holder, path, kind]
    with path.open() as file, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        if kind == "dot":
            lock.touch()
        elif kind == "flock":
            fcntl.flock(file, fcntl.LOCK_EX)
        result = sandbox.run()
        other.communicate(b"\n")
    assert (result.status, result.created) == ("failed", 1)
    assert "in use" in result.message
    lock.unlink(missing_ok=True)
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 1}


def test_apple_mail_with_an_attachment_kept_apart(sandbox):
    def emlx(content):
        return b"%-10d\n%s<?xml version='1.0'?><plist><dict/></plist>\n" % (len(content), content)

    account = sandbox.files / "0A1B2C3D-0000-1111-2222-333344445555"
    write(account / "INBOX.mbox/U/Data/Messages/1.emlx", emlx(A))
    write(account / "Deleted Messages.mbox/U/Data/Messages/2.emlx", emlx(B))
    whole = message()
    whole.add_attachment(b"%PDF", "application", "pdf", filename="a.pdf", headers=["X-Apple-Content-Length: 8"])
    data = account / "Work.mbox/2024.mbox/U/Data/1"
    write(data / "Messages/1003.partial.emlx", emlx(unix(bytes(whole)).replace(b"JVBERg==\n", b"")))
    write(data / "Attachments/1003/2/a.pdf", b"%PDF")
    write(data / "Attachments/1004/2/attached.eml", C)
    write(sandbox.files / "Export.mbox/mbox", mbox(D))
    assert counts(sandbox.run()) == {"status": "ok", "created": 3}
    found = {folder: content for content, folder in folders(sandbox).items()}
    assert (found[f"{account.name}/INBOX"], found["files/Export"]) == (A, D)
    assert message_from_bytes(found[f"{account.name}/Work/2024"]).get_payload(1).get_payload(decode=True) == b"%PDF"


def test_different_mails_are_never_merged_and_damaged_ones_arrive_whole(sandbox):
    same = mail(message_id="<same@example.org>")
    mails = [
        same,
        same.replace(b"Some text.", b"Some text!"),
        b"Received: elsewhere\r\n" + same,
        b'Content-Type: multipart/mixed; boundary="x"\nSubject: \xe9\x00\xff =?x?Q?=zz?=\n\nno start \xfe\n--x--',
        b"\x00\x01 no mail at all",
        b"Date: 99 Foo 99999\nFrom: " + b"(" * 5000 + b"\nSubject: ../../..\n\n",
    ]
    for number, each in enumerate(mails):
        write(sandbox.files / f"deep/{number}.EML", each)
    assert counts(sandbox.run()) == {"status": "ok", "created": len(mails)}
    assert folders(sandbox) == dict.fromkeys(mails, "files/deep")


def test_copies_in_different_kinds_of_store_are_one_mail(sandbox):
    write(sandbox.files / "Inbox", mbox(b"Status: RO\n" + A))
    write(sandbox.files / "Saved/a.eml", A.replace(b"\n", b"\r\n"))
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}
    assert described(sandbox, *delivered(sandbox))["folder"] == ["Inbox", "Saved"]


def test_a_large_mail_is_not_held_in_memory_while_it_is_sent(sandbox, monkeypatch):
    monkeypatch.setattr(documents, "LARGE", 1000)
    monkeypatch.setattr(documents, "CHUNK", 700)
    write(sandbox.files / "a.eml", large := A + b"more\n" * 1000)
    sandbox.run()
    assert list(folders(sandbox)) == [large]
    assert counts(sandbox.run(verify=True)) == {"status": "ok", "unchanged": 1}


def test_links_hidden_files_pipes_and_the_agents_own_site_are_left_out(sandbox, local_job, tmp_path_factory):
    write(sandbox.files / "a.eml", A)
    write(sandbox.files / ".hidden/b.eml", B)
    (sandbox.files / "c.eml").symlink_to(write(tmp_path_factory.mktemp("outside") / "c.eml", C))
    os.mkfifo(sandbox.files / "pipe.eml")
    write(sandbox.home.site / "d.eml", D)
    local_job(sandbox.files.parent)
    assert counts(sandbox.run()) == {"status": "ok", "created": 1}


@pytest.mark.parametrize(
    ("name", "words"), [("notes.txt", "none of these"), ("a.pst", "not an Outlook data file"), (None, "No such file")]
)
def test_a_path_that_is_no_store_is_named_and_stops_no_other(sandbox, local_job, name, words):
    path = write(sandbox.files / name, b"words") if name else sandbox.files / "missing"
    local_job(path, write(sandbox.files / "a.eml", A))
    result = sandbox.run()
    assert (result.status, result.created) == ("failed", 1)
    assert words in result.message
    assert str(path) in result.message


def test_an_mbox_with_classic_mac_line_ends_is_refused(sandbox):
    write(sandbox.files / "box", mbox(A, B).replace(b"\n", b"\r"))
    assert counts(result := sandbox.run()) == {"status": "partial", "failed": 1}
    assert "classic Mac OS" in " ".join(sandbox.log(result))


def test_an_emptied_store_deletes_nothing_and_sends_nothing_on_return(sandbox, local_job):
    local_job(job={"delete": True})
    path = write(sandbox.files / "box", mbox(A, B))
    sandbox.run()
    path.unlink()
    assert counts(sandbox.run()) == {"status": "partial", "held": 2}
    write(path, mbox(A, B))
    assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}


@pytest.mark.parametrize("narrower", [{"subject": ["b"]}, {"folders": ["two"]}])
def test_a_narrower_filter_holds_back_what_is_owed_and_deletes_nothing(sandbox, local_job, narrower):
    write(sandbox.files / "one", mbox(A))
    write(sandbox.files / "two", mbox(B))
    local_job(job={"transfer": "later"})
    sandbox.run()
    local_job(**narrower)
    for _ in range(2):
        sandbox.run()
    assert list(folders(sandbox)) == [B]
    assert not [line for line in sandbox.log(sandbox.run()) if "Left out" in line]
    local_job()
    assert counts(sandbox.run()) == {"status": "ok", "created": 1, "unchanged": 1}
    local_job(job={"delete": True}, **narrower)
    assert (sandbox.run().deleted, len(delivered(sandbox))) == (0, 2)


def test_the_preview_shows_what_new_filters_would_do(sandbox, local_job):
    write(sandbox.files / "box", mbox(A, B))
    sandbox.run()
    local_job(subject=["b"])
    run = sandbox.new_run(dry_run=True, verify=True)
    taken, left_out, _ = _preview(run, run.job.source, 10)
    run.close()
    assert [path.split()[1] for path in taken] == ["B"]
    assert left_out[0][1] == "its subject does not pass the filter"


STEP = st.tuples(st.sampled_from(["add", "add", "move", "remove", "run", "queue", "send"]), st.integers(0, 7))


@settings(max_examples=25)
@given(st.lists(STEP, max_size=25), st.booleans())
def test_whatever_happens_each_mail_that_is_left_arrives_once(tmp_path_factory, steps, delete):
    sandbox, boxes, created = Sandbox(tmp_path_factory.mktemp("steps")), [[], [], []], 0
    source = {"type": "mailbox", "paths": [str(sandbox.files)]}
    with mock.patch.object(index, "PAGE", 2):
        for action, number in [*steps, ("run", 0)]:
            box = boxes[number % 3]
            if action == "add":
                box.append(A + b"%d\n" % (number // 2))
            elif action in ("move", "remove"):
                boxes[(number + 1) % 3] += box[:1] if action == "move" else []
                del box[:1]
            else:
                for name, mails in enumerate(boxes):
                    write(sandbox.files / str(name), mbox(*mails), age=60 + len(mails))
                transfer = "later" if action == "queue" else "now"
                sandbox.set("jobs", "job", {"source": source, "delete": delete, "transfer": transfer})
                result = sandbox.run(pending_only=action == "send")
                while result.held:
                    created += result.created - result.deleted
                    result = sandbox.run(confirm_delete=True)
                assert (result.status, result.updated) == ("ok", 0)
                created += result.created - result.deleted
    arrived, left = list(delivered(sandbox).values()), {each for box in boxes for each in box}
    assert len(arrived) == len(set(arrived)) == created
    assert set(arrived) == left if delete else set(arrived) >= left


def test_the_stores_on_this_computer_are_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MAIL", str(write(tmp_path / "spool", b"")))
    for name in (".thunderbird/a.default/prefs.js", ".thunderbird/Crash Reports/x", "Documents/Outlook Files/a.pst"):
        write(tmp_path / name, b"")
    expected = ["~/.thunderbird/a.default", "~/Documents/Outlook Files/a.pst", str(tmp_path / "spool")]
    assert stores_on_this_computer() == expected
