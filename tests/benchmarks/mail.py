"""Mail from Dovecot to nginx, beside mbsync and then rclone; and a large mbox."""

import base64
import hashlib
import os
import random
import shutil
import time

from benchmarks.folders import TUNED
from benchmarks.harness import agent, compare, digests, forget, scaled, timed
from loops_agent.testing.sandbox import Sandbox
from support import dav
from support.dovecot import PASSWORD, dovecot
from support.mail import mbox, message
from support.processes import program


def mails(number, attachment_size):
    """Each has text and HTML. Every fifth has an attachment of about that size, and an encoded subject."""
    generator, templates = random.Random(number), []
    for subject in ("Weekly report NUMBER", "NUMBER Grüße aus München"):
        text = "The quick brown fox jumps over the lazy dog.\n" * 30
        made = message(subject, text, message_id="<NUMBER@example.org>", received="from a.example.org by b.example.org")
        made.add_alternative(f"<p>{text}</p>", subtype="html")
        if templates:
            made.add_attachment(b"DATA", "application", "pdf", filename="report.pdf")
        templates.append(bytes(made))
    for index in range(number):
        content = templates[index % 5 == 0].replace(b"NUMBER", b"%d" % index)
        if index % 5 == 0:
            data = generator.randbytes(generator.randint(attachment_size // 2, attachment_size * 3 // 2))
            content = content.replace(b"REFUQQ==\r\n", base64.encodebytes(data).replace(b"\n", b"\r\n"))
        yield content


def _job(sandbox, server, source):
    sandbox.set("targets", "there", server.settings | {"metadata": "none"})
    sandbox.set("jobs", "job", {"target": "there", "source": source})


def bench_imap(folder):
    sandbox, number, copy = Sandbox(folder), scaled(20_000), folder / "copy"
    with dovecot() as imap, dav.nginx(folder / "nginx") as server:
        account = imap.account()
        account.fill(contents := list(mails(number, 20_000)))
        expected = sorted(hashlib.sha256(each).digest() for each in contents)
        _job(sandbox, server, account.settings)
        (folder / "mbsyncrc").write_text(
            "FSync no\n\n"
            f"IMAPStore far\nHost 127.0.0.1\nPort {imap.port}\nUser {account.user}\nPass {PASSWORD}\nSSLType None\n"
            f"AuthMechs LOGIN\n\nMaildirStore near\nPath {copy}/\nInbox {copy}/INBOX\n\n"
            "Channel all\nFar :far:\nNear :near:\nCreate Near\nSync Pull\nSyncState *\n"
        )

        def empty():
            for each in (*server.root.iterdir(), copy):
                shutil.rmtree(each, ignore_errors=True)
            copy.mkdir()
            forget(sandbox.home)

        def ours():
            empty()
            cost = agent(sandbox.home, "run", "job")
            assert sorted(digests(server.root / "resource_data").values()) == expected
            return cost

        def chain():
            empty()
            cost = timed(program("mbsync"), "-qq", "-c", folder / "mbsyncrc", "all")
            remote = [":webdav:rclone", "--webdav-url", server.settings["url"], "--exclude", ".*"]
            cost += timed(program("rclone"), "copy", copy, *remote, *TUNED)
            assert len(digests(server.root)) == number
            return cost

        ours()  # Dovecot builds its index
        first = compare(f"{number:,} mails", ours=ours, mbsync_then_rclone=chain)["ours"]
        ours()
        again = compare("nothing new", ours=lambda: agent(sandbox.home, "run", "job"))["ours"]
        print(f"    {again.seconds / first.seconds:.3f} of the first run", flush=True)


def bench_mbox(folder):
    sandbox, number = Sandbox(folder), scaled(35_000)
    path = sandbox.files / "archive"

    def append(contents):
        with path.open("ab") as file:
            file.writelines(map(mbox, contents))
        os.utime(path, (time.time() - 60,) * 2)

    append(mails(number, 200_000))
    with dav.nginx(folder / "nginx") as server:
        _job(sandbox, server, {"type": "mailbox", "paths": [str(path)]})
        print(f"an mbox of {path.stat().st_size / 1e9:.2f} GB", agent(sandbox.home, "run", "job"), flush=True)
        append([bytes(message())])
        print("after one appended mail", agent(sandbox.home, "run", "job"), flush=True)
        assert sum(len(names) for *_, names in os.walk(server.root / "resource_data")) == number + 1
