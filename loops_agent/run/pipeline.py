"""Crawler → ledger → transporter, for every job that moves documents."""

import time
from collections.abc import Iterator
from contextlib import closing

from loops_agent.errors import SourceUnavailable
from loops_agent.items import Covered, Finding, Listing, Skipped
from loops_agent.run.contracts import Crawler, Publisher, Transporter
from loops_agent.run.delivery import BATCH_BYTES, BATCH_ITEMS, Delivery
from loops_agent.run.run import Run
from loops_agent.state.guard import current_hold
from loops_agent.state.schema import DELETE_PENDING, HELD, PENDING
from loops_agent.state.survey import Survey
from loops_agent.text import counted

GATHER_SECONDS = 0.05


def move(
    run: Run,
    crawler: Crawler,
    transporter: Transporter,
    *,
    predefined: dict[str, str] | None = None,
    delete: bool = False,
    crawl: bool = True,
    send: bool = True,
    guarded: bool = True,
) -> None:
    """Queue what is new, deliver what is pending, or both. Closes *crawler* and *transporter*."""
    ledger, result, predefined = run.ledger, run.result, predefined or {}
    deleting = (exact := isinstance(transporter, Publisher)) or delete
    with closing(crawler), closing(transporter):
        transporter.begin(crawler.service, predefined)
        transporter.reconcile()
        delivery = Delivery(run, crawler, transporter, predefined)
        ledger.set_destination(transporter.destination(), delivery.described, deleting)
        try:
            if send and (run.options.audit or not delivery.pretends):
                delivery.at_target(lambda: transporter.audit(crawler))
            if crawl or ledger.count(DELETE_PENDING):  # only what is missing right now may be deleted
                _crawl(run, crawler, delivery, send, deleting, exact, guarded)
            if send:
                delivery.drain()
                if not delivery.pretends:
                    delivery.at_target(transporter.finish)
        finally:
            delivery.close()
            result.pending, result.held = ledger.count(PENDING, DELETE_PENDING), ledger.count(HELD)
            result.hold = current_hold(ledger.db, run.owner).number if result.held else 0
    if failure := delivery.outage or delivery.unreadable:
        raise failure
    if result.held or (send and result.pending):
        result.status = "partial"
    if result.held:
        result.message = f"{result.message} Waiting for confirmation: {counted(result.held, 'deletion')}.".strip()
        run.log("warn", result.message)


def _crawl(
    run: Run, crawler: Crawler, delivery: Delivery, send: bool, deleting: bool, exact: bool, guarded: bool
) -> None:
    """Goes on when the target is down, so that the ledger knows all that is pending."""
    options, complete = run.options, run.options.hints is None
    survey = Survey(run.ledger, run.result.id, sending=send, deleting=deleting, exact=exact, verify=options.verify)
    try:
        for found in _gather(crawler.crawl()):
            run.check_cancelled()
            if isinstance(found, Covered):
                survey.cover(found)
            elif isinstance(found, Skipped):
                survey.skip(found)
                if found.severity == "unavailable":
                    delivery.unreadable = SourceUnavailable(found.reason)
                if found.severity != "filtered":
                    complete = False
                    run.fail(found.folder, found.reason)
            else:
                items = survey.compare(found)
                run.result.unchanged, survey.unchanged = run.result.unchanged + survey.unchanged, 0
                (delivery.offer if send else delivery.skip_unchanged)(items)
    except SourceUnavailable as error:
        delivery.unreadable = error
        return
    if exact and options.hints is None and not delivery.unreadable:
        survey.cover(Covered("", root=False))  # also what came from folders that the job no longer names
    run.result.message = (
        survey.queue_deletions(crawler.roots(), run.confirmed_hold(run.ledger.db), complete, guarded) or ""
    )
    if not delivery.unreadable:
        survey.end()


def _gather(findings: Iterator[Finding]) -> Iterator[list[Listing] | Skipped | Covered]:
    """Join small listings, so that a tree of tiny folders does not cost a transaction for each."""
    batch: list[Listing] = []
    items, size, due = 0, 0, time.monotonic() + GATHER_SECONDS
    for found in findings:
        if isinstance(found, Skipped) and found.severity == "filtered":  # it has no listing to wait for
            yield found
            continue
        if isinstance(found, Listing):
            batch.append(found)
            items += len(found.fingerprints) + len(found.left_out) + 1
            size += sum(document.size for document in found.documents.values())
            idle = not found.folder and not found.fingerprints
            if items < BATCH_ITEMS and size < BATCH_BYTES and not idle and time.monotonic() < due:
                continue
        yield batch
        if not isinstance(found, Listing):
            yield found
        batch, items, size, due = [], 0, 0, time.monotonic() + GATHER_SECONDS
    yield batch
