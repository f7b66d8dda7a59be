import os
import unicodedata
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops_agent.state import problems, search
from loops_agent.state.database import connect
from loops_agent.state.excerpts import run_items
from loops_agent.state.tally import tally
from loops_agent.testing.sandbox import Sandbox, counts, write

NFD = unicodedata.normalize("NFD", "Müller.txt")
NAMES = ["Invoice 2026.PDF", "100%.txt", "a_b", "axb", "[é]*?.txt", "ПЛАН.doc", NFD, "old/Invoice 2025.pdf"]


@pytest.fixture(scope="module")
def delivered(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("found"))
    for name in (*NAMES, os.fsdecode(b"caf\xe9.txt"), "gone/Ärger.txt"):
        write(sandbox.files / name, b"x")
    sandbox.folder_job(delete=True)
    first = sandbox.run()
    (sandbox.files / "gone/Ärger.txt").unlink()
    sandbox.run(dry_run=True)
    sandbox.run()
    with closing(connect(sandbox.home.state)) as db:
        yield db, first


@pytest.mark.parametrize(
    "words, names",
    [
        ("pdf  2026 invo", ["Invoice 2026.PDF"]),
        ("%", ["100%.txt"]),
        ("a_b", ["a_b"]),
        ("[É]*?", ["[é]*?.txt"]),
        ("план", ["ПЛАН.doc"]),
        ("MÜLLER", [NFD]),
        ("caf", ["caf\\xe9.txt"]),
        ("OLD/", ["Invoice 2025.pdf"]),
        ('"files\\old\\Invoice 2025.pdf"', ["Invoice 2025.pdf"]),
        ("ärger", ["Ärger.txt"]),
        (" ", []),
    ],
)
def test_names_as_people_type_them(delivered, words, names):
    assert [entry.name for entry in search.search(delivered[0], words, 50)] == names


@given(st.text(st.sampled_from(list("aeé%_![]*?^-.tП\u0308'")), min_size=1, max_size=3))
def test_search_agrees_with_a_plain_comparison(delivered, word):
    found = {entry.name for entry in search.search(delivered[0], word, 50)}
    assert {name.removeprefix("old/") for name in NAMES if word.lower() in name.removeprefix("old/").lower()} <= found
    assert all(
        unicodedata.normalize("NFD", word.lower()) in unicodedata.normalize("NFD", name.lower())
        for name in found
        if "caf" not in name
    )


def test_the_story_of_a_deleted_file_leaves_dry_runs_out(delivered):
    (entry,) = search.search(delivered[0], "ärger", 50)
    told, history = search.item_history(delivered[0], *search.split_id(entry.id), 10)
    assert (told, told.state, [each.what for each in history]) == (entry, "deleted", ["deleted", "created"])


@given(st.integers(1, 12), st.integers(0, 12))
def test_pages_of_a_run(delivered, limit, offset):
    everything = run_items(*delivered, None, 100, 0)
    assert len(everything) == 10
    assert run_items(*delivered, None, limit, offset) == everything[offset : offset + limit]


def test_an_ignored_item_rests_until_it_changes(sandbox, site):
    for name in ("bad", "good"):
        write(sandbox.files / name, b"x")
    site.fault = lambda handler: handler.name.endswith("/bad") and handler.answer(422)
    assert sandbox.run().failed == 1
    with closing(connect(sandbox.home.state, problems.PROBLEMS)) as db:
        assert tally(db) == tally(db, most=5) == (Counter({1: 1}), Counter())
        assert tally(db, most=0) == (Counter(), Counter())
        assert problems.set_ignored(db, "job", True) == 1
        assert counts(sandbox.run()) == {"status": "ok", "unchanged": 2}
        assert [entry.name for entry in problems.entries(db, "job", "ignored", 10)] == ["bad"]
        site.fault = lambda handler: False
        write(sandbox.files / "bad", b"mended")
        assert sandbox.run().created == 1
        assert problems.count(db, "job", "ignored") == problems.count(db, "job", "failed") == 0
