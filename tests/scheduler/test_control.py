"""Queueing, cancelling, conditions and pauses, on a fake clock."""

import socket
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest_twisted
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from twisted.internet.defer import Deferred

from loops_agent.run.run import Options
from loops_agent.state.database import connect
from loops_agent.state.jobs import rename_job
from loops_agent.testing.sandbox import Sandbox
from support.clockwork import Clockwork
from support.processes import free_port


def never(run):
    return None


def ask(clock, job="job", *arguments, **options):
    run = clock.scheduler.submit(job, *arguments, **options)
    clock.wait(0)
    return run


@pytest_twisted.ensureDeferred
async def test_a_job_never_overlaps_itself_and_one_run_waits(clock):
    clock.outcome = never
    clock.job(schedule="every 1 minute")
    clock.wait(600)
    waiting = ask(clock)
    assert (ask(clock), len(clock.runs), clock.overview().state) == (waiting, 1, "running")
    ended = clock.scheduler.cancel(clock.runs[0])
    clock.outcome = lambda run: {}
    clock.end(status="cancelled")
    clock.wait(10)
    assert (await ended).status == "cancelled"
    assert clock.runs[1:] == [waiting]


@pytest_twisted.ensureDeferred
async def test_a_run_that_does_not_stop_gives_up_its_slot_but_not_its_job(clock):
    clock.sandbox.configure(scheduler={"parallel": 1, "timeout": "1 minute"})
    clock.outcome = lambda run: None if len(clock.runs) == 1 else {}
    clock.job()
    clock.job("other")
    hung, other = clock.scheduler.run("job"), clock.scheduler.run("other")
    clock.wait(64)
    assert clock.names() == ["job"]
    clock.wait(2)
    assert ((await hung).status, (await other).status) == ("failed", "ok")
    assert "does not end" in ask(clock).result.message
    clock.end(status="cancelled")
    clock.wait(5)
    assert clock.names() == ["job", "other", "job"]


@pytest_twisted.ensureDeferred
async def test_cancelling_the_deferred_withdraws_a_waiting_run(clock):
    clock.outcome = never
    clock.job()
    ask(clock)
    second = clock.scheduler.run("job")
    second.cancel()
    assert (await second).status == "cancelled"
    clock.end()
    clock.wait(10)
    assert len(clock.runs) == 1


def test_the_limit_on_parallel_runs_starves_no_job(clock):
    clock.sandbox.configure(scheduler={"parallel": 2})
    clock.outcome = never
    for name in "abc":
        clock.job(name, schedule="every 1 second")
    assert clock.overview("c").state == "queued"
    for _ in range(7):
        clock.wait(2)
        assert len(clock.under_way) == 2
        clock.end(next(iter(clock.under_way)))
    clock.wait(0)
    assert "".join(clock.names()) == "abcabcabc"


def test_following_jobs_run_after_a_success_only(clock):
    clock.job("last")
    clock.job("next", then=["last"])
    clock.job(schedule="every 1 minute", then=["next"])
    clock.outcome = lambda run: {"status": "partial"}
    clock.wait(60)
    assert clock.names() == ["job", "next", "last", "job"]


@pytest_twisted.ensureDeferred
async def test_a_hold_keeps_runs_for_after_the_restart(clock):
    clock.outcome = never
    clock.job("next")
    clock.job(then=["next"])
    ask(clock)
    clock.scheduler.hold()
    idle = clock.scheduler.when_idle()
    assert not idle.called
    clock.end()
    await idle
    clock.wait(10)
    assert (clock.names(), clock.overview("next").state) == (["job"], "queued")
    clock.restart()
    assert clock.names() == ["job", "next"]


def test_a_renamed_job_keeps_its_place_and_pause(clock, sandbox):
    clock.job(schedule="every 1 hour")
    clock.scheduler.pause("job", 60)
    release = clock.scheduler.hold()
    sandbox.configure(jobs={})
    clock.job("new", schedule="every 1 hour")
    with closing(connect(sandbox.home.state)) as db:
        rename_job(db, "job", "new")
    release()
    clock.wait(0)
    assert clock.scheduler.paused_until("new")
    clock.wait(3601)
    assert clock.starts("new") == ["13:00:00"]


def test_a_time_window_postpones_and_says_so_once(clock):
    clock.job(schedule="every 1 minute", conditions={"between": "12:30-13:00"})
    clock.wait(1700)
    reason = "Waiting for a time between 12:30 and 13:00."
    assert (clock.overview().state, clock.overview().note) == ("postponed", reason)
    assert clock.lines == [f"job: postponed. {reason}"]
    clock.wait(130)
    assert (clock.starts(), clock.overview().state) == (["12:30:00"], "idle")


def test_a_postponed_request_runs_later_without_its_confirmation(clock):
    clock.job(conditions={"weekdays": "tue"})
    assert "Tuesday" in ask(clock, "job", Options(confirm_delete=True)).result.message
    assert ask(clock, "job", Options(dry_run=True)).result.status == "ok"
    clock.restart(86400)
    assert [run.options for run in clock.runs[1:]] == [Options()]


def test_a_postponed_run_can_be_forced_or_dropped(clock):
    clock.job(conditions={"weekdays": "tue"})
    assert [ask(clock).result.status, ask(clock, force=True).result.status] == ["postponed", "ok"]
    assert clock.overview().state == "idle"
    ask(clock)
    clock.scheduler.cancel_job("job")
    clock.restart(86400)
    assert len(clock.runs) == 1


def test_mains_power_a_path_and_the_target(clock, sandbox, monkeypatch, tmp_path):
    battery, port = SimpleNamespace(power_plugged=False), free_port()
    monkeypatch.setattr(psutil, "sensors_battery", lambda: battery)
    sandbox.set("targets", "there", {"type": "loops", "url": f"http://127.0.0.1:{port}"})
    conditions = {"on_ac_power": True, "path_exists": str(tmp_path / "disk"), "target_reachable": True}
    clock.job(schedule="every 1 day", target="there", conditions=conditions)
    assert clock.overview().note == "Waiting for mains power."
    battery = None
    clock.wait(15)
    assert clock.overview().note == f"Waiting for {tmp_path}/disk to exist."
    (tmp_path / "disk").mkdir()
    clock.wait(15)
    assert "“there” to be reachable: 127.0.0.1: Connection refused" in clock.overview().note
    assert clock.runs == []
    with socket.create_server(("127.0.0.1", port)):
        clock.wait(15)
    assert len(clock.runs) == 1


def test_a_target_is_reached_through_its_proxy_or_is_a_folder(clock, sandbox, tmp_path):
    sandbox.set("targets", "disk", {"type": "loops", "url": (tmp_path / "disk").as_uri()})
    clock.job("disk", target="disk", conditions={"target_reachable": True})
    assert "disk is missing" in ask(clock, "disk").result.message
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        target = {"url": f"http://127.0.0.1:{free_port()}", "proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        sandbox.set("targets", "there", {"type": "loops", **target})
        clock.job(target="there", conditions={"target_reachable": True})
        assert ask(clock).result.status == "ok"


def test_a_check_that_hangs_is_not_repeated_and_blocks_nothing(clock):
    clock.job("other")
    clock.job(conditions={"path_exists": "share"})
    looks, usual = [], clock.in_background
    clock.in_background = lambda work: (
        looks.append(work) or Deferred() if "ConditionChecker" in work.__qualname__ else usual(work)
    )
    run = ask(clock)
    assert ask(clock, "other").result.status == "ok"
    clock.wait(100)
    assert (run.result.status, len(looks)) == ("postponed", 1)


def test_pausing_everything_stops_runs_and_survives_a_restart(clock):
    clock.outcome = never
    clock.job()
    ask(clock)
    clock.scheduler.pause(seconds=600)
    assert clock.runs[0].stop_reason == "Paused."
    clock.end(status="cancelled")
    clock.wait(10)
    clock.restart(crash=True)
    clock.wait(600)
    assert (clock.starts(), clock.scheduler.paused_until()) == (["12:00:00", "12:10:00"], None)


def test_one_job_is_paused_until_it_is_resumed(clock):
    clock.job(schedule="every 1 minute")
    clock.job("other", schedule="every 1 minute")
    clock.scheduler.pause("job")
    clock.restart()
    clock.wait(310)
    assert ask(clock).result.message == "The job is paused until it is resumed."
    assert clock.overview().next_run is None
    clock.scheduler.resume("job")
    clock.wait(10)
    assert (clock.starts(), len(clock.starts("other"))) == (["12:00:00", "12:05:10"], 6)


_ACTS = ["ask", "verify", "end", "fail", "cancel", "pause", "resume", "wait", "sleep", "back", "crash"]


@settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
@given(acts=st.lists(st.tuples(st.sampled_from(_ACTS), st.sampled_from("abc")), min_size=10, max_size=30))
def test_whatever_happens_no_limit_is_broken_and_all_goes_on(tmp_path_factory, acts):
    clock = Clockwork(Sandbox(tmp_path_factory.mktemp("acts")))
    clock.sandbox.configure(scheduler={"parallel": 2})
    clock.outcome = never
    clock.job("c")
    clock.job("b", schedule="* * * * *", then=["c"])
    clock.job("a", schedule="every 20 seconds", then=["b", "c"])
    for act, job in acts:
        scheduler = clock.scheduler
        match act:
            case "ask" | "verify":
                scheduler.submit(job, Options(verify=act == "verify"))
            case "end" | "fail" if job in clock.under_way:
                clock.end(job, "ok" if act == "end" else "failed")
            case "cancel" | "pause" | "resume":
                getattr(scheduler, act.replace("cancel", "cancel_job"))(job)
            case "sleep" | "back":
                clock.jump(40_000 if act == "sleep" else -40_000)
            case "crash":
                clock.restart(crash=True)
        for run in scheduler.active():
            if run.stop_reason and run.name in clock.under_way:
                clock.end(run.name, "cancelled")
        clock.wait(25 if act == "wait" else 0)
        assert len(clock.under_way) <= 2
        assert len(clock.scheduler.active()) <= 2 + 2 * 3
    clock.outcome, before = lambda run: {}, len(clock.runs)
    for job in "abc":
        clock.scheduler.resume(job)
        if job in clock.under_way:
            clock.end(job)
    clock.wait(70)
    assert (set(clock.names()[before:]), clock.scheduler.active()) == (set("abc"), [])
