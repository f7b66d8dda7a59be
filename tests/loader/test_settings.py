import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from loops_agent.config.convert import convert
from loops_agent.errors import ConfigError
from loops_agent.loader.requirements import parse_requirement
from loops_agent.loader.settings import SoftwareJob, SoftwareSettings
from loops_agent.loader.usage import jobs_using

HASH = "ab" * 32


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        (" Loops_Agent.Feeds\r\n", "loops-agent-feeds"),
        ("a\u00a0>= 1, <2", "a<2,>=1"),
        ("a[Y,x] (~=1.4)", "a[x,y]~=1.4"),
        (f"a==1 --hash sha256:{HASH.upper()}\t--hash=sha256:{HASH}", f"a==1 --hash=sha256:{HASH} --hash=sha256:{HASH}"),
    ],
)
def test_a_package_as_people_type_it(typed, line):
    assert parse_requirement(typed).line() == line


@pytest.mark.parametrize(
    "typed",
    [
        *["", "-e .", "--index-url=x", "a --pre", "a\n-r x", "a b", "a,b", "../a", "/a", "a;python_version>'3'", "é"],
        *["a @ file:///a", "https://ann:secret@example.org/a", "a-1-py3-none-any.whl", "a.tar.gz", "a===x", "a=1"],
        *["a==1 --hash=md5:00", f"a --hash=sha256:{HASH}", f"a==1.* --hash=sha256:{HASH}", "a" * 300, "a>1," * 9999],
    ],
    ids=lambda typed: typed[:20],
)
def test_anything_else_is_refused(typed):
    with pytest.raises(ConfigError, match=r"^packages: ") as refusal:
        convert(SoftwareJob, {"packages": [typed]})
    assert "secret" not in str(refusal.value)


PIECES = [*"ab1.-_ ,[]()<>=!~*@;#\\/$\n\0", "==", " --hash=", f"sha256:{HASH}", " -r", ".whl", "a==1"]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_whatever_passes_is_one_plain_requirement(text):
    try:
        requirement = parse_requirement(text)
    except ValueError:
        return
    assert parse_requirement(requirement.line()) == requirement
    parsed = Requirement(requirement.line().partition(" --hash")[0])
    assert (parsed.name, parsed.url, parsed.marker) == (requirement.name, None, None)
    assert requirement.line()[0].isalnum()
    assert not set(requirement.line()) & set("\n\\#$/")


@pytest.mark.parametrize(
    ("command", "packages", "why"),
    [
        ("install", [], "Name the packages"),
        ("remove", ["a==1"], "its name alone"),
        ("remove", ["Loops_Agent"], "can only be updated"),
        ("update", ["a", "A>1"], "named twice"),
        ("rollback", ["a"], "takes no packages"),
    ],
)
def test_commands_that_make_no_sense(command, packages, why):
    with pytest.raises(ConfigError, match=why):
        convert(SoftwareJob, {"command": command, "packages": packages})


@pytest.mark.parametrize(
    "source",
    ["http://example.org/simple", "ftp://example.org/", "https://a:b@example.org/", "file://example.org/a", "", "a\nb"],
)
def test_sources_are_encrypted_or_local(source):
    with pytest.raises(ConfigError, match=r"^sources: "):
        convert(SoftwareSettings, {"sources": [source]})


def test_which_jobs_use_a_part():
    jobs = {
        "crawls": {"source": {"type": " X"}},
        "gated": {"source": {"type": "filesystem", "gates": [{"type": "x"}]}},
        "sends": {"kind": "transfer", "target": "far"},
        "is": {"kind": "x"},
    }
    tables = {"jobs": jobs, "targets": {"far": {"type": "x"}}}
    found = [jobs_using([f"{group}.x"], tables) for group in ("crawlers", "gates", "transporters", "jobs")]
    assert found == [[name] for name in jobs]
