"""Kills and other faults, over every kind of job. `make soak` is the long form."""

import json
import os
import random
import subprocess
import time
from contextlib import ExitStack

import pytest

from support import subjects
from support.agent import cli
from support.chaos import launch
from support.processes import wait_until

KILLS = int(os.environ.get("SOAK_KILLS", 2))  # for each kind of job
SEED = os.environ.get("SOAK_SEED", "1")
DAY = 86400


def clean_run(subject):
    """Returns how long it worked."""
    for network in subject.networks:
        network.trouble = 0
    with launch(subject.sandbox.home, subject.words) as process:
        began, output = time.monotonic(), process.communicate(timeout=200)[0]
    seconds = time.monotonic() - began
    if b"Waiting for confirmation" in output:  # a confirmation is only for what an earlier run has held
        output = (process := cli(subject.sandbox.home, *subject.words)).stdout.encode()
    assert process.returncode == 0, output.decode()
    subject.check()
    return seconds


def troubled_run(subject, chance, seconds):
    """Returns whether the kill came before the end."""
    for network in subject.networks:
        network.trouble = chance.choice([0, 0.01, 0.05])
    jump, room = chance.choice([0, 0, 0, 0, -2 * DAY, 400 * DAY]), chance.choice([0, 0, 0, 0, 50_000, 200_000])
    subject.has_jumped |= bool(jump)
    with launch(subject.sandbox.home, subject.troubled or subject.words, jump, room) as process:
        time.sleep(chance.uniform(0, seconds / 2))
        if chance.random() < 0.5:
            subject.change()
        try:
            process.wait(chance.uniform(0, seconds * chance.choice([0.5, 0.5, 0.5, 3]) + 2 * bool(subject.troubled)))
        except subprocess.TimeoutExpired:
            process.kill()
        os.set_blocking(process.stdout.fileno(), False)
        assert b"Traceback" not in (output := process.stdout.read() or b""), output.decode()
    # No client can keep a server from acting on an old request after a newer one.
    wait_until(lambda: time.sleep(0.05) or not any(network.open for network in subject.networks))
    return process.returncode == -9


@pytest.mark.timeout(200 + 30 * KILLS)
@pytest.mark.parametrize("kind", subjects.ALL, ids=lambda kind: kind.__name__)
def test_after_any_faults_one_clean_run_makes_the_target_equal_the_source(sandbox, tmp_path, kind):
    chance, kills = random.Random(f"{SEED} {kind.__name__}"), 0
    with ExitStack() as stack:
        subject = kind(sandbox, tmp_path / "far", stack, chance)
        subject.change()
        seconds = clean_run(subject)
        while kills < KILLS:
            goal = min(KILLS, kills + 5)
            while kills < goal:
                subject.change()
                killed = troubled_run(subject, chance, seconds)
                kills, seconds = kills + killed, seconds * (1.05 if killed else 0.9)
            clean_run(subject)
        for line in cli(sandbox.home, *subject.words, "--json").stdout.splitlines():
            assert not any(json.loads(line)[count] for count in ("created", "updated", "deleted", "failed", "pending"))
