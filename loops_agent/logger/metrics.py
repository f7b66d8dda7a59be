"""Figures for Prometheus."""

import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

from loops_agent.run.run import Observer, Run
from loops_agent.state.history import History
from loops_agent.state.overview import JobOverview

_OUTCOMES = ("created", "updated", "deleted", "failed")


class Metrics(Observer):
    """Counts from the agent's start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._runs: Counter[tuple[str, ...]] = Counter()
        self._items: Counter[tuple[str, ...]] = Counter()
        self._bytes: Counter[tuple[str, ...]] = Counter()

    def ended(self, run: Run) -> None:
        if not (result := run.result).dry_run:
            with self._lock:
                self._runs[run.name, result.status] += 1
                self._items.update({(run.name, outcome): getattr(result, outcome) for outcome in _OUTCOMES})
                self._bytes[(run.name,)] += result.bytes

    def render(self, db: sqlite3.Connection, jobs: list[JobOverview]) -> bytes:
        from prometheus_client import generate_latest

        with self._lock:
            counters = list(self._counters())
        return generate_latest(cast(Any, SimpleNamespace(collect=lambda: [*counters, *_gauges(History(db), jobs)])))

    def _counters(self) -> Iterator[object]:
        from prometheus_client.core import CounterMetricFamily

        for name, text, labels, counts in (
            ("runs", "Runs that have ended.", ["job_name", "status"], self._runs),
            ("items", "Items that the target confirmed, or that failed.", ["job_name", "outcome"], self._items),
            ("delivered_bytes", "Bytes that the target confirmed.", ["job_name"], self._bytes),
        ):
            family = CounterMetricFamily(f"loops_agent_{name}", text, labels=labels)
            for values, count in counts.items():
                family.add_metric(values, count)
            yield family


def _gauges(history: History, jobs: list[JobOverview]) -> Iterator[object]:
    from prometheus_client.core import GaugeMetricFamily

    ran = [(job.name, job.last) for job in jobs if job.last]
    gauges: list[tuple[str, str, dict[str, float | None]]] = [
        ("running", "1 while the job runs.", {job.name: job.state == "running" for job in jobs}),
        ("pending_items", "Items that are still pending.", {job.name: job.pending for job in jobs}),
        ("held_deletions", "Deletions that wait for confirmation.", {job.name: job.held for job in jobs}),
        ("last_run_ok", "1 if the last run was a success.", {name: last.status == "ok" for name, last in ran}),
        (
            "last_run_duration_seconds",
            "How long the last run took.",
            {name: last.ended - last.started for name, last in ran if last.ended and last.started},
        ),
        (
            "last_success_timestamp_seconds",
            "When the last success ended.",
            {n: history.last_success(n) for n, _ in ran},
        ),
    ]
    for name, text, values in gauges:
        family = GaugeMetricFamily(f"loops_agent_{name}", text, labels=["job_name"])
        for job, value in values.items():
            if value is not None:
                family.add_metric([job], value)
        yield family
