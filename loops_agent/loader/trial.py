"""Tries a set out in another process, where even a crash or a hang does no harm.

A set that changes how the agent starts is only `pending` until the agent has come up with it on the real home. The
state is put back after that trial, whatever its outcome. This may be an earlier version than the one that wrote it.
"""

import json
import os
import shutil
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from loops_agent import durable
from loops_agent.errors import AgentError, cause
from loops_agent.home import Home
from loops_agent.loader.child import run_child
from loops_agent.loader.sets import PackageSet, Switch

PROBE_SECONDS = 120
ANSWER = "loops-agent probe: "
_PROGRAM = "import sys; sys.path[:0] = sys.argv[5:]; from loops_agent.loader.probe import main; main(*sys.argv[1:5])"


def _probe(verb: str, chosen: PackageSet, home: Home, check: Callable[[], object]) -> dict[str, str]:
    command = [sys.executable, "-P", "-c", _PROGRAM, verb, str(chosen.home.path), chosen.name, str(home.path)]
    command += [str(chosen.agent)] if chosen.updates_agent else []
    status, lines = run_child(command, PROBE_SECONDS, check)
    answers = [json.loads(line.removeprefix(ANSWER)) for line in lines if line.startswith(ANSWER)]
    if status or not answers:
        raise AgentError(f"Its process ended with status {status}. {' '.join(lines[-1:])}".strip())
    return {name: why for answer in answers for name, why in answer.items()}


def load_problems(chosen: PackageSet, check: Callable[[], object] = lambda: None) -> dict[str, str]:
    """By package, or for `agent.toml`, what goes wrong when *chosen* is loaded."""
    try:
        return _probe("load", chosen, chosen.home, check)
    except AgentError as error:
        raise AgentError(f"The new set cannot be loaded. {error}") from None


def start_problem(chosen: PackageSet, home: Home, check: Callable[[], object] = lambda: None) -> str:
    """Why the agent does not come up on *home* with *chosen*; empty if it does."""
    try:
        return " ".join(_probe("start", chosen, home, check).values())
    except AgentError as error:
        return str(error)


def confirm_or_roll_back(home: Home, patient: bool) -> None:
    """Put the pending set in force, or drop it. It stays pending while the agent runs; the *patient* wait for jobs."""
    kept = home.plugins / "before-trial"
    while (kept.exists() or not _agent_runs(home)) and Switch.of(home).pending is not None:
        with ExitStack() as locks:
            # No job may run meanwhile, for its records would be lost when the state is put back.
            jobs = [] if kept.exists() else [path.stem for path in (home.path / "running").glob("job-*.lock")]
            for lock in map(home.lock, ["software", *jobs]):
                if not lock.acquire(timeout=0.1):
                    break
                locks.callback(lock.release)
            else:
                return _decide(home, kept)
        if not (patient or kept.exists()):
            return
        time.sleep(0.1)


def _decide(home: Home, kept: Path) -> None:
    switch = Switch.of(home)
    if switch.pending is None or (not kept.exists() and _agent_runs(home)):
        return
    try:
        if interrupted := kept.exists():
            why = "Its trial was interrupted."
        else:
            why = _try(PackageSet(home, switch.pending), kept)
        _put_back(home, kept, config_too=bool(why) and not interrupted)  # else the user may have edited it since
        if why:
            switch.pending = None
            switch.failure = f"The agent did not come up with the new software, and keeps what it had. {why}"
        else:
            switch.turn_to(switch.pending)
        switch.save(home)
    except (OSError, sqlite3.Error) as error:
        raise AgentError(f"The trial of new software could not be wound up. {cause(error)}") from error


def _agent_runs(home: Home) -> bool:
    lock = home.lock("agent")
    free = lock.acquire(timeout=0.05)
    lock.release()
    return not free


def _try(pending: PackageSet, kept: Path) -> str:
    home, aside = pending.home, pending.home.plugins / "work-backup"
    try:
        shutil.rmtree(aside, ignore_errors=True)
        aside.mkdir()
        _copy_database(home.state, aside / home.state.name)
        if home.config.exists():
            shutil.copy(home.config, aside)
        for path in (*aside.iterdir(), aside):
            durable.sync(path)
        os.replace(aside, kept)
        durable.sync(home.plugins)
    except (OSError, sqlite3.Error) as error:
        shutil.rmtree(aside, ignore_errors=True)
        return f"The state could not be copied for its trial. {cause(error)}"
    return start_problem(pending, home)


def _copy_database(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source, timeout=60)) as old, closing(sqlite3.connect(target, timeout=60)) as new:
        old.backup(new)


def _put_back(home: Home, kept: Path, config_too: bool) -> None:
    if not kept.exists():
        return
    deadline = time.monotonic() + 10
    while _agent_runs(home) and time.monotonic() < deadline:  # an orphaned probe is about to end
        pass
    home.withdraw()
    try:
        _copy_database(kept / home.state.name, home.state)
    except sqlite3.DatabaseError:  # the new version has ruined the file
        for suffix in ("-wal", "-shm", ""):
            Path(f"{home.state}{suffix}").unlink(missing_ok=True)
        _copy_database(kept / home.state.name, home.state)
    if config_too and (config := kept / home.config.name).exists():
        with durable.replacing(home.config) as file:
            file.write(config.read_bytes())
    done = home.plugins / "work-backup"
    os.replace(kept, done)
    durable.sync(home.plugins)
    with suppress(OSError):
        shutil.rmtree(done)


def report_failure(home: Home) -> str:
    """Why the last pending set was dropped, once. The run that prepared it no longer counts as a success."""
    from loops_agent.state.database import connect
    from loops_agent.state.history import Event, History
    from loops_agent.state.schema import HISTORY, LEDGER
    from loops_agent.text import safe

    lock = home.lock("software")
    if not Switch.of(home).failure or not lock.acquire(timeout=1):
        return ""
    try:
        switch = Switch.of(home)
        failure, switch.failure = safe(switch.failure), ""
        with closing(connect(home.state, LEDGER, HISTORY)) as db:
            if failure and (result := History(db).get(switch.run)):
                result.status, result.message = "failed", failure
                result.created = result.updated = result.deleted = 0
                History(db).save(result, [Event(time.time(), "error", failure)])
        switch.save(home)
    finally:
        lock.release()
    return failure
