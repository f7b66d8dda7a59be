"""What a run does at a target besides delivering: the machine's file, audits and the expiry of versions."""

import math
import time
from collections.abc import Iterable

from loops_agent.config.schedule import limit
from loops_agent.errors import ItemError, cause
from loops_agent.items import REPLACE, UNDECIDED
from loops_agent.run.context import Context
from loops_agent.run.contracts import Crawler
from loops_agent.state.guard import HOLD_DELETIONS
from loops_agent.state.sites import Audited, Delivered, last_audit
from loops_agent.storage.base import Storage
from loops_agent.transporter.loops import versions
from loops_agent.transporter.loops.audit import Audit
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.machine import MachineFile
from loops_agent.transporter.loops.manifest import is_renamed, write_manifest
from loops_agent.transporter.loops.settings import LoopsTarget

_CHANGING = "changing since"  # a memo, until the uploads are checked and the machine's file is written


class Upkeep:
    def __init__(self, settings: LoopsTarget, run: Context, storage: Storage, layout: Layout, crawler: Crawler) -> None:
        self._settings, self._run, self._storage, self._layout, self._crawler = settings, run, storage, layout, crawler
        self._file = MachineFile(settings, run, storage)
        self._changing = float(run.ledger.memo(_CHANGING) or 0)
        self._unchecked, self._has_audited, self._uploads_are_checked = 0.0, False, True

    @property
    def is_readable(self) -> bool:
        return self._file.site.access != "unreadable"

    @property
    def keeps_versions(self) -> bool:
        """A target counts as able to until it has shown otherwise."""
        site = self._file.site
        return bool(self._settings.version_seconds()) and site.access == "full" and site.keeps_versions is not False

    def begin(self) -> None:
        if not self._run.options.dry_run:
            self._file.update()
            if self._file.site.keeps_versions is None or self._run.options.audit:
                self._try_versions()
        if self._changing and self._file.site.access == "full":  # an earlier run broke off
            self._check_since(self._changing, fails=False)
        self._audit(self._run.options.audit or self._run.options.verify)

    def _new_audit(self, since: float = 0) -> Audit:
        return Audit(self._run, self._storage, self._layout, self._settings.metadata != "none", since)

    def _check_since(self, since: float, fails: bool) -> None:
        (audit := self._new_audit(since)).perform(fails=fails)
        self._uploads_are_checked &= audit.is_complete

    def _audit(self, is_wanted: bool) -> None:
        run, site, now = self._run, self._file.site, time.time()
        last = last_audit(run.ledger.db, run.ledger.name, self._file.destination)
        if site.access != "full":
            if is_wanted:
                run.log("warn", "The target could not be checked.")
            return
        is_news = last.epoch != site.epoch
        if not is_wanted and not is_news and 0 <= now - (last.at or 0) < limit(self._settings.audit):
            return
        if last.epoch < site.taken_over:
            run.ledger.remember({HOLD_DELETIONS: "Another computer has delivered under this machine name."})
        # After a rollback the differences are our own earlier documents. After an upgrade nobody knows.
        is_explained = is_news and last.at and self.keeps_versions
        audit = self._new_audit()
        audit.doubts_since = min((at for epoch, at in site.rollbacks.items() if epoch > last.epoch), default=math.inf)
        audit.perform(REPLACE if is_explained else UNDECIDED)
        if is_explained and run.requirements.deletes:
            audit.find_deleted()
        found = [f"{number:,} {finding}" for finding, number in audit.counts.items() if number and finding != "same"]
        if found or is_wanted:
            run.log("warn" if found else "info", f"Audit of the target: {', '.join(found) or 'all is there'}.")
        if audit.is_complete:
            Delivered(run.ledger).audited(Audited(self._file.destination, site.epoch, now))
        self._has_audited = True

    def _try_versions(self) -> None:
        if self._file.site.access != "full" or not self._settings.version_seconds():
            return
        with self._file.editing() as site:
            try:
                can = self._storage.complete(
                    versions.can_keep(self._storage, self._run.machine), self._run.check_cancelled
                )
            except (ItemError, OSError):  # such as a full disk, which says nothing about it
                return
            if not can and site.keeps_versions is not False:
                self._run.log("warn", "The target keeps no versions, as it does not copy, move and list files.")
            site.keeps_versions = can

    def before_change(self) -> None:
        self._unchecked = self._unchecked or time.time()
        if not self._changing:
            self._changing = self._unchecked
            self._run.ledger.remember({_CHANGING: str(self._changing)})

    def check_uploads(self) -> None:
        if self._unchecked and self._file.site.access == "full":
            self._check_since(self._unchecked, fails=True)
        self._unchecked = 0

    def finish(self, versioned: Iterable[bytes]) -> None:
        """*versioned* are the folders in which this run has made versions."""
        run = self._run
        self.check_uploads()
        if self._changing:
            self._file.update(has_changed=True)
            self._audit(False)  # if the target was swapped during the run
        if self._file.site.access == "full" and (self._changing or self._has_audited or is_renamed(run)):
            try:
                task = write_manifest(self._storage, run, self._crawler, self._layout, self._has_audited)
                self._storage.complete(task, run.check_cancelled)
            except (ItemError, OSError) as error:
                run.log("warn", f"The job's file, which a restore needs, could not be written. {cause(error)}")
                return
        if self._changing and self._uploads_are_checked:
            run.ledger.remember({_CHANGING: None})
        self._expire(versioned)

    def _expire(self, versioned: Iterable[bytes]) -> None:
        last, seconds = self._file.site.expired, self._settings.version_seconds()
        is_due = self._run.options.audit or not 0 <= time.time() - last < min(versions.DAY, seconds)
        if is_due and last and not self._run.options.audit:
            self._try_versions()
        if not self.keeps_versions and not (is_due and seconds):
            return
        expiry = versions.Expiry(self._storage, seconds, self._run.check_cancelled)
        roots = self._layout.data_root[:-1], self._layout.metadata_root[:-1]
        if self.keeps_versions:
            expiry.perform(roots if is_due else versioned, recursive=is_due)
        if expiry.problem:
            self._run.log("warn", f"Not all old versions could be removed. {cause(expiry.problem)}")
        if is_due:
            with self._file.editing() as site:
                site.expired = time.time()
