"""The main job, with default settings, against a real loops server."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

from loops_agent.testing.sandbox import counts, tree, write
from support.loops import Loops
from support.mail import mail, mbox

FOREIGN = ["報告書", "請求書", "見積書", "Отчет", "Заказ", "Счет", "Έκθεση", "חשבונית", "تقرير", "보고서"]
SIMILAR = [
    "a b",
    "a_b",
    "a,b",
    "a:b",
    "A B",
    "a+b",
    "a&b",
    "ab",
    "a(b)",
    "Grüße",
    "Gruesse",
    "\u00e9",
    "e\u0301",
    "a\\b",
]
ODD = ["50%", "%41", "#3?", "x;y=z", "'\"", "<b>", "@@index", "++skin++x", " x "]


def test_folders_and_mail_arrive_once_each_with_their_own_bytes(sandbox, tmp_path):
    for number in range(10):
        for name in (*FOREIGN, *SIMILAR, *ODD):
            write(sandbox.files / "ab"[number % 2] / FOREIGN[number] / f"{name}.txt", f"{number} {name}".encode())
    store = write(tmp_path / "inbox", mbox(mail("Rechnung für März")))
    with (loops := Loops(tmp_path / "loops")).running():
        sandbox.set("targets", "office", loops.settings)
        for job in "ab":
            sandbox.folder_job(job, {"directories": [str(sandbox.files / job)]}, target="office")
        sandbox.set("jobs", "mail", {"target": "office", "source": {"type": "mailbox", "paths": [str(store)]}})
        with ThreadPoolExecutor() as pool:
            results = list(pool.map(sandbox.run, ["a", "b", "mail"]))
        assert list(map(counts, results)) == [{"status": "ok", "created": number} for number in (165, 165, 1)]
        write(sandbox.files / "a/報告書/Заказ.txt", b"changed")
        assert counts(sandbox.run("a")) == {"status": "ok", "updated": 1, "unchanged": 164}
    found = loops.resources()
    prefix, files = f"pc/ann/filesystem{sandbox.files}/", tree(sandbox.files)
    expected = {prefix + name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert {name: digest for name, digest in found if "/mail/" not in name} == expected
    sandbox.set("jobs", "mail", {"source": {"type": "mailbox", "paths": [str(store)]}})
    sandbox.run("mail")
    [letter] = tree(sandbox.home.site / "resource_data").values()
    assert [digest for name, digest in found if "/mail/" in name] == [hashlib.sha256(letter).hexdigest()]
    assert (len(found), len(loops.uploads())) == (331, 332)
