"""Keeps the catalog, the ledger and the documents of one collection in step.

The documents decide. Whenever they are not as the record says, be it after a crash or because another program wrote
them, catalog and ledger are made anew from them. So no change is lost, and none is listed twice.
"""

import os
from contextlib import closing
from datetime import UTC, datetime, timedelta

from msgspec import structs

from loops_agent.run.context import Context
from loops_agent.state.database import connect
from loops_agent.transporter.resourcesync import inventory
from loops_agent.transporter.resourcesync.catalog import Catalog, forget_orphans
from loops_agent.transporter.resourcesync.description import announce
from loops_agent.transporter.resourcesync.dumps import Packer
from loops_agent.transporter.resourcesync.history import write_history
from loops_agent.transporter.resourcesync.import_existing import ExistingLists
from loops_agent.transporter.resourcesync.layout import CAPABILITIES, Layout
from loops_agent.transporter.resourcesync.sitemaps import Head, moment_of, pointer, stamp
from loops_agent.transporter.resourcesync.stage import SitemapData, Stage, Turn


class Publication:
    def __init__(self, layout: Layout, run: Context, destination: str, anew: bool = False) -> None:
        self._layout, self._run = layout, run
        layout.check_present()
        if run.options.dry_run:
            with closing(connect(run.home.state)) as kept:
                Catalog(kept, layout.folder).copy_to(run.ledger.db, str(run.home.state))
        else:
            forget_orphans(run.ledger.db)
        catalog = self.catalog = Catalog(run.ledger.db, layout.folder)
        catalog.anew = catalog.anew or anew
        signature, record = layout.signature(), catalog.record
        self._altered = signature != record.signature
        has_lists = bool(self._altered and not catalog.anew and layout.series("resourcelist"))
        if has_lists or record.job != run.ledger.job or run.ledger.destination() != destination:
            self._take_over(destination, signature)
        # Whether clients may know an earlier state, so that each change has to be noted.
        self.is_public = bool(catalog.record.parts or catalog.record.change_lists)

    def _take_over(self, destination: str, signature: str) -> None:
        catalog, ledger = self.catalog, self._run.ledger
        catalog.clear()
        if not catalog.anew:
            ExistingLists(self._layout, catalog, self._run).files()
        if catalog.record.parts:
            self._run.log("info", f"Continuing the publication in {self._layout.folder}. Every file is hashed once.")
        ledger.adopt(destination, (self._layout.key_of(path) for path in catalog.paths()))
        catalog.record.job, catalog.record.signature, self._altered = ledger.job, signature, False
        catalog.save()

    def publish(self) -> list[SitemapData]:
        """Bring the documents up to date, and say which were written."""
        layout, catalog, record, run = self._layout, self.catalog, self.catalog.record, self._run
        former_prefix = record.prefix
        form = repr((structs.replace(layout.settings, port=0, interface=""), layout.description_url))
        everything = catalog.anew or self._altered or form != record.form or run.options.verify
        if (self._altered or not record.parts) and not self._has_files():
            run.log("info", "There is no file to publish, so no document was written.")
            return []
        stage = Stage(layout, run)
        if everything or catalog.has_pending():
            try:
                stage.clean()
                again = self._write(stage, everything)
                stage.commit()
            finally:
                stage.clean()
            record.form, record.prefix, record.signature = form, layout.prefix, layout.signature()
            catalog.published(again)
        return [*stage.written, *filter(None, [announce(layout, run, former_prefix)])]

    def _has_files(self) -> bool:
        """Neither a source that could not be read nor the empty folder of a missing disk gets a publication."""
        return any(os.path.exists(self._layout.file_of(path)) for path in self.catalog.paths())

    def _write(self, stage: Stage, everything: bool) -> list[str]:
        layout, catalog, record = self._layout, self.catalog, self.catalog.record
        packer, strategy = Packer(stage, self._run), layout.settings.strategy
        if catalog.anew:
            record.parts, record.change_lists = [], []
        elif self._altered:
            self._run.log("warn", f"The resource lists in {layout.folder} were missing, and are written again.")
            record.parts = []
            ExistingLists(layout, catalog, self._run).history()
        now = datetime.now(UTC)  # clients go by these times, so they rise even if the clock is set back
        at = stamp(max(now, moment_of(record.at) + timedelta(microseconds=1)) if record.at else now)
        first = {}
        if layout.settings.keeps_history and (record.parts or record.change_lists):
            first = write_history(stage, packer, catalog, at)
            if strategy == "changedump" and inventory.DUMP in stage.present and record.prefix == layout.prefix:
                stage.wanted |= {name for name in stage.present if name.startswith("resourcedump")}
                first["resourcedump"] = inventory.DUMP  # the baseline to which the change dumps apply
        else:
            record.change_lists, record.since = [], at
        first = inventory.write_inventory(stage, packer, catalog, at, everything) | first
        lines = [pointer(layout.url(name), {"capability": capability}) for capability, name in first.items()]
        head = Head({}, {"up": layout.description_url})
        stage.write(CAPABILITIES, Turn.CAPABILITIES, "capabilitylist", head, lines, len(lines))
        record.at = at
        return packer.again
