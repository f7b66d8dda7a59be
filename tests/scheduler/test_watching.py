"""What the scheduler makes of a watched source, on a fake clock."""

from types import SimpleNamespace

import pytest

from loops_agent.crawler.filesystem.settings import FilesystemSource
from loops_agent.errors import AgentError
from loops_agent.scheduler.job_schedule import MAX_HINTS


@pytest.fixture
def source(monkeypatch):
    source = SimpleNamespace(listeners=[], error=None)

    def watch(self, home, secrets, changed):
        if source.error:
            raise source.error
        source.listeners.append(changed)
        return lambda: source.listeners.remove(changed)

    monkeypatch.setattr(FilesystemSource, "watch", watch)
    return source


def tell(clock, source, hints):
    (listener,) = source.listeners
    listener(hints)
    clock.wait(0)


def hints(clock):
    return [run.options.hints and set(run.options.hints) for run in clock.runs]


def test_hints_gather_while_a_run_is_under_way(clock, source):
    clock.job(watch=True)
    clock.outcome = lambda run: None
    for hint in "abc":
        tell(clock, source, [hint])
    clock.end()
    clock.wait(0)
    assert hints(clock) == [None, {"a"}, {"b", "c"}]
    assert clock.overview().watching
    assert [run.must_not_wait for run in clock.runs] == [False, True, False]


@pytest.mark.parametrize("told", [None, [str(number) for number in range(MAX_HINTS + 1)]], ids=["lost", "many"])
def test_lost_or_too_many_events_give_a_full_crawl(clock, source, told):
    clock.job(watch=True)
    tell(clock, source, told)
    assert hints(clock) == [None, None]


def test_a_full_crawl_stays_the_truth(clock, source):
    clock.job(watch=True)
    clock.wait(1800)
    tell(clock, source, ["a"])
    clock.wait(1801)
    assert (clock.starts(), hints(clock)) == (["12:00:00", "12:30:00", "13:00:00"], [None, {"a"}, None])


def test_at_the_watch_limit_the_job_is_polled_until_watching_works(clock, source):
    source.error = AgentError("The limit is reached.")
    clock.job(watch=True)
    clock.wait(301)
    assert clock.overview().note == "The limit is reached. The job runs every 5 minutes instead."
    source.error = None
    clock.wait(900)
    assert clock.starts() == ["12:00:00", "12:05:00", "12:10:00"]
    assert (clock.overview().note, clock.overview().watching, len(clock.lines)) == ("", True, 1)


def test_hints_wait_out_a_pause(clock, source):
    clock.job(watch=True)
    clock.scheduler.pause(seconds=60)
    tell(clock, source, ["a"])
    clock.wait(65)
    assert (clock.starts(), hints(clock)) == (["12:00:00", "12:01:00"], [None, {"a"}])


def test_only_a_change_of_its_own_job_renews_the_watch(clock, source):
    clock.job(watch=True)
    clock.job("other")
    assert len(clock.runs) == 1
    clock.job(watch=True, source={"include": ["*.pdf"]})
    assert (len(clock.runs), len(source.listeners)) == (2, 1)
    clock.job()
    assert source.listeners == []


def test_a_job_does_not_start_itself_or_followers_for_nothing(clock, source, sandbox):
    sandbox.set("targets", "inside", {"type": "loops", "url": (sandbox.files / "out").as_uri()})
    clock.job("next")
    clock.job(watch=True, target="inside", then=["next"])
    tell(clock, source, [f"{sandbox.files}/out/resource_data/x", f"{sandbox.files}/out/.incoming"])
    tell(clock, source, [f"{sandbox.files}/outside"])
    assert clock.names() == ["job", "next", "job"]
