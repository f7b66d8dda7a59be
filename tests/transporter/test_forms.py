"""The forms in which documents travel: layouts, compression, and a limit on bandwidth."""

import gzip
import hashlib
import io
import os
import time
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops_agent.config import units
from loops_agent.errors import ConfigError
from loops_agent.storage.content import Content
from loops_agent.testing.sandbox import counts, write
from support.zope import ZopeSite

TEXT = b"the same words again, " * 100


def test_zope_gets_the_user_in_the_path_and_metadata_without_a_suffix(sandbox):
    with ZopeSite() as site:
        sandbox.set("targets", "there", site.settings | {"username": "ann", "password_command": "echo secret"})
        sandbox.folder_job(target="there")
        write(sandbox.files / "a.txt", b"x")
        sandbox.run()
        path = f"pc/ann/filesystem{sandbox.files}/a.txt"
        assert [name for method, name, _ in site.seen if method == "PUT"] == [
            f"/loops/resources/.data/{path}",
            f"/loops/resources/.meta/{path}",
        ]
        assert site.files == {path: b"x"}


def test_a_loops_server_that_refuses_the_standard_layout_is_pointed_out(sandbox):
    with ZopeSite() as site:
        sandbox.set("targets", "there", site.settings | {"layout": "standard"})
        sandbox.folder_job(target="there")
        write(sandbox.files / "a.txt", b"x")
        assert 'layout = "zope"' in sandbox.log(sandbox.run())[0]


@pytest.mark.parametrize(
    ("keys", "job", "blamed"),
    [
        ({"layout": "zope", "compress": True}, {}, "targets.there.compress"),
        ({"layout": "zope", "metadata": "zip"}, {}, "targets.there.metadata"),
        ({"layout": "zope"}, {"delete": True}, "jobs.job.delete"),
        ({"metadata": "none", "compress": True}, {}, "targets.there.compress"),
        ({"url": "sftp://example.org/x"}, {}, "targets.there.username"),
        ({"url": "ftp://example.org/x", "username": "ann"}, {}, "targets.there.url"),
        ({"url": "ftp://example.org/x%0D%0ADELE y"}, {}, "targets.there.url"),
        ({"bandwidth": "500"}, {}, "targets.there.bandwidth"),
    ],
)
def test_what_cannot_work_is_refused(sandbox, keys, job, blamed):
    with pytest.raises(ConfigError) as caught:
        sandbox.set("targets", "there", {"type": "loops", "url": "https://example.org/"} | keys)
        sandbox.folder_job(target="there", **job)
    assert list(caught.value.problems) == [blamed]


def test_only_what_shrinks_is_compressed_and_the_metadata_says_which(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"compress": True})
    files = {
        "small.txt": TEXT,
        "large.txt": TEXT * 3000,
        "named.JPG": TEXT,
        "noise": os.urandom(5_000_000),
        "none": b"",
    }
    for name, content in files.items():
        write(sandbox.files / name, content)
    sandbox.run()
    for name, content in files.items():
        held, metadata = site.holds(sandbox.files)[name], site.holds(sandbox.files, "meta")[f"{name}.xml"]
        assert (b'"compression">gzip<' in metadata) == name.endswith(".txt")
        assert (gzip.decompress(held) if name.endswith(".txt") else held) == content
        assert hashlib.sha256(content).hexdigest().encode() in metadata


def test_metadata_stays_true_when_compression_is_switched(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"compress": True})
    for name in "ab":
        write(sandbox.files / name, TEXT)
    sandbox.run()
    sandbox.set("targets", "there", site.settings)
    write(sandbox.files / "b", TEXT * 2)
    for project in "12":
        sandbox.folder_job(target="there", metadata={"project": project})
        sandbox.run()
        assert {name: b"gzip" in xml for name, xml in site.holds(sandbox.files, "meta").items()} == {
            "a.xml": True,
            "b.xml": False,
        }
    assert counts(sandbox.run(verify=True)) == {"status": "ok", "unchanged": 2}


@given(st.binary(max_size=200), st.integers(1, 20_000), st.integers(1, 50))
def test_gzip_is_recognised_however_it_is_cut(part, times, step):
    content, packed = Content(float("inf"), True), gzip.compress(part * times)
    for start in range(0, len(packed), step * 20):
        content.update(packed[start : start + step * 20])
    assert content.inner_sha256 == hashlib.sha256(part * times).digest()


def test_zipped_metadata(sandbox, site):
    sandbox.set("targets", "there", site.settings | {"metadata": "zip"})
    write(sandbox.files / "a", b"x")
    sandbox.run()
    assert b'"filename">a<' in zipfile.ZipFile(io.BytesIO(site.holds(sandbox.files, "meta")["a.zip"])).read(
        "metadata.xml"
    )


@pytest.mark.parametrize(("hours_from_now", "is_limited"), [(None, True), (-1, True), (2, False)])
def test_the_bandwidth_is_limited_within_its_hours(sandbox, site, hours_from_now, is_limited):
    limit = {"bandwidth": "200 kB/s"}
    if hours_from_now is not None:
        start = time.localtime().tm_hour + hours_from_now
        limit["bandwidth_between"] = f"{start % 24}:00-{(start + 3) % 24}:00"
    sandbox.set("targets", "there", site.settings | limit)
    for name in "abc":
        write(sandbox.files / name, bytes(50_000))
    waits = []
    result = sandbox.run(prepare=lambda run: setattr(run, "sleep", lambda s: (waits.append(s), time.sleep(s))))
    assert (result.created, bool(waits)) == (3, is_limited)
    assert not is_limited or result.ended - result.started >= 150_000 / 200_000 - 0.25


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [("08:00-18:00", 480, 1080), ("22 to 6", 30, 360), ("8.30 \u2013 24:00", 1439, 0), ("23:00-0:00", 1400, 0)],
)
def test_hours_as_people_write_them(text, inside, outside):
    assert units.window(text).holds(inside) and not units.window(text).holds(outside)
