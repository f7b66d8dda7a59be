"""Schedules, sleep, restarts and retries, on a fake clock."""

import sqlite3

import pytest

from loops_agent.errors import SourceUnavailable, TargetUnavailable
from loops_agent.scheduler import timetable
from loops_agent.testing.sandbox import write
from support.clockwork import moment

HOUR, DAY = 3600, 86400
DOWN = {"status": "failed", "error": TargetUnavailable("down"), "pending": 3}


def test_an_interval_starts_at_once_and_keeps_its_beat(clock):
    clock.job(schedule="every 7 seconds")
    clock.job("by hand")
    clock.wait(22)
    assert clock.starts() == ["12:00:00", "12:00:07", "12:00:14", "12:00:21"]
    assert clock.overview().next_run == moment("2030-01-07T12:00:28Z")
    assert (clock.starts("by hand"), clock.overview("by hand").next_run) == ([], None)


def test_cron_goes_by_the_zone_of_the_job(clock):
    clock.job(schedule="45 17 * * *", timezone="Asia/Kolkata")
    clock.wait(HOUR)
    assert clock.starts() == ["12:15:00"]


@pytest.mark.parametrize("down", [0, DAY])
def test_a_one_off_runs_once_even_if_it_was_missed(clock, down):
    clock.job(schedule="2030-01-07T12:10")
    clock.restart(down)
    clock.wait(700)
    clock.restart()
    clock.jump(-2 * DAY)
    clock.wait(10)
    clock.jump(3 * DAY)
    clock.wait(10)
    assert len(clock.runs) == 1


@pytest.mark.parametrize("crash", [False, True])
def test_a_restart_neither_adds_nor_moves_a_run(clock, crash):
    clock.job(schedule="every 10 minutes")
    clock.wait(100)
    clock.restart(60, crash)
    clock.wait(500)
    assert clock.starts() == ["12:00:00", "12:10:00"]


def test_downtime_gives_one_catch_up_run(clock):
    clock.job(schedule="0 3 * * *")
    clock.restart(30 * DAY)
    clock.wait(600)
    assert clock.starts() == ["12:00:00"]


@pytest.mark.parametrize("crash", [False, True])
def test_a_run_that_was_cut_off_is_taken_up_again(clock, crash):
    clock.outcome = lambda run: None
    clock.job(schedule="every 1 day")
    clock.restart(5, crash)
    clock.end()
    clock.wait(0)
    clock.restart(5, crash)
    assert clock.starts() == ["12:00:00", "12:00:05"]


def test_sleep_and_a_clock_set_back(clock):
    clock.job("cron", schedule="0 * * * *")
    clock.job(schedule="every 10 minutes", timeout="2 minutes")
    clock.jump(9 * HOUR + 1800)
    clock.wait(60)
    assert clock.names() == ["job", "cron", "job"]
    clock.outcome = lambda run: None if run.name == "job" else {}
    clock.jump(-DAY)
    clock.wait(615)
    assert len(clock.starts()) == 3
    clock.jump(DAY)
    clock.wait(60)
    assert not clock.runs[3].stop_reason
    clock.jump(-DAY)
    clock.wait(60)
    assert "time limit" in clock.runs[3].stop_reason


def test_a_small_correction_of_the_clock_repeats_nothing(clock):
    clock.job(schedule="1 12 * * *")
    clock.wait(62)
    clock.jump(-10)
    clock.wait(60)
    assert len(clock.runs) == 1


def test_other_timers_survive_a_clock_set_back(clock):
    fired = []
    clock.reactor.callLater(30, fired.append, "before")
    clock.jump(-DAY)
    clock.reactor.callLater(60, fired.append, "after")
    clock.wait(29)
    assert fired == []
    clock.wait(2)
    assert fired == ["before"]
    clock.wait(30)
    assert fired == ["before", "after"]


def test_missed_runs_are_not_enumerated(clock):
    clock.job(schedule="every 1 second")
    clock.jump(3650 * DAY)
    clock.wait(0.5)
    assert len(clock.runs) == 2


def test_a_changed_or_removed_schedule_counts_at_once(clock):
    clock.job(schedule="0 3 * * *")
    clock.job(schedule="5 12 * * *")
    clock.wait(310)
    clock.job(schedule="every 1 minute")
    clock.sandbox.configure(jobs={})
    clock.reload()
    clock.wait(300)
    assert clock.starts() == ["12:05:00", "12:05:10"]


def test_what_is_owed_goes_out_when_the_target_is_back(clock):
    clock.job(schedule="0 3 * * *")
    clock.jump(DAY)
    back = clock.steady() + 30
    clock.outcome = lambda run: DOWN if clock.steady() < back else {}
    clock.wait(HOUR)
    assert clock.starts() == ["12:00:00", "12:00:05", "12:00:15", "12:00:35"]
    assert [run.options.pending_only for run in clock.runs] == [False, True, True, True]


def test_backoff_has_a_ceiling_and_heeds_the_server(clock):
    clock.job()
    clock.outcome = lambda run: DOWN
    clock.scheduler.submit("job")
    clock.wait(HOUR)
    assert clock.runs[-1].result.started - clock.runs[-2].result.started == 300
    clock.outcome = lambda run: DOWN | {"error": TargetUnavailable("busy", retry_after=1000)}
    clock.wait(300)
    assert clock.overview().next_run == clock.runs[-1].result.started + 1000
    clock.outcome = lambda run: {}
    clock.job(delete=True)
    assert (clock.runs[-1].result.status, clock.overview().next_run) == ("ok", None)


def test_a_missing_source_is_tried_again_unless_the_run_was_by_hand(clock):
    clock.outcome = lambda run: {"status": "failed", "error": SourceUnavailable("gone")}
    clock.job(schedule="every 1 day")
    clock.job("by hand")
    clock.scheduler.submit("by hand")
    clock.wait(35)
    assert clock.starts() == ["12:00:00", "12:00:10", "12:00:30"]
    assert not clock.runs[-1].options.pending_only
    assert len(clock.starts("by hand")) == 1


@pytest.mark.parametrize("restart", [False, True])
def test_making_a_failing_job_manual_ends_its_runs(clock, restart):
    clock.outcome = lambda run: {"status": "failed", "error": SourceUnavailable("gone")}
    clock.job(schedule="every 1 day")
    clock.sandbox.folder_job()
    clock.restart() if restart else clock.reload()
    clock.wait(600)
    assert len(clock.runs) == 1


def test_what_is_queued_for_later_waits_for_the_transfer_job(clock):
    clock.outcome = lambda run: {"pending": 3} if run.name == "job" else DOWN
    clock.sandbox.set("jobs", "night", {"kind": "transfer", "conditions": {"between": "12:30-12:31"}})
    clock.job(schedule="every 1 day", transfer="later", then=["night"])
    clock.wait(HOUR)
    assert clock.starts() == ["12:00:00"]
    assert clock.starts("night") == ["12:30:00", "12:30:05", "12:30:15", "12:30:35"]


def test_what_was_left_owed_without_an_agent_is_delivered(clock, sandbox):
    write(sandbox.files / "a", b"x")
    sandbox.folder_job(transfer="later")
    sandbox.run()
    clock.restart()
    assert clock.runs == []
    sandbox.folder_job()
    clock.restart()
    assert [run.options.pending_only for run in clock.runs] == [True]


def test_a_full_disk_stops_no_schedule(clock, monkeypatch):
    def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(timetable, "save_plans", full)
        clock.job(schedule="every 1 minute")
        clock.wait(130)
    clock.wait(20)
    clock.restart(crash=True)
    assert clock.starts() == ["12:00:00", "12:01:00", "12:02:00"]
    assert len([line for line in clock.lines if "disk is full" in line]) == 1
