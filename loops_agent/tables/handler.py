"""Owns the connections of a sync, and one transaction over all its tables."""

from contextlib import ExitStack, closing
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar, Literal

from msgspec import structs

from loops_agent.errors import AgentError
from loops_agent.run.run import Run
from loops_agent.tables import report
from loops_agent.tables.deletions import Deletions
from loops_agent.tables.importer import Importer
from loops_agent.tables.job import TableJob, TableOptions, subclass
from loops_agent.tables.report import TableReport
from loops_agent.tables.settings import Database, Tables
from loops_agent.tables.spool import Scratch
from loops_agent.tables.store import Store, folded
from loops_agent.text import counted


class Handler:
    """Subclass it to choose importers, or to act within the transaction."""

    orientation: ClassVar[Literal["import", "export"] | None] = None  # only wording; by default, files are exported
    source: Store
    target: Store

    def __init__(self, run: Run, job: TableJob) -> None:
        self.run, self.job = run, job
        self.pretends = False  # a dry run that writes nothing, as the target could not take it back

    def get_title(self) -> str:
        return self.job.summary()

    def define_importers(self) -> dict[str, type[Importer]]:
        """The class for each table, by its name at the target. The stores are open by now."""
        chosen = self.job.tables or dict.fromkeys(self.source.names(), TableOptions())
        return {name: subclass(options.importer, Importer) for name, options in chosen.items()}

    def before_commit(self, reports: list[TableReport]) -> None:
        """All is written, in a dry run too. Raise `AgentError` to undo it."""

    def open(self, stack: ExitStack) -> None:
        """Set `source` and `target`, and have *stack* close them."""
        run, source, target = self.run, self.job.source, self.run.config.targets[self.job.target]
        assert isinstance(source, Tables) and isinstance(target, Tables)
        files = {side.file(run.home) if isinstance(side, Database) else None for side in (source, target)}
        shared = len(files) == 1 and None not in files  # a reader of its own would keep SQLite from committing
        if not shared:
            self.source = stack.enter_context(source.open(run))
        self.target = stack.enter_context(target.open(run, writing=True, create=self.job.create_tables))
        if shared:
            self.source = self.target

    def process(self) -> list[TableReport]:
        with ExitStack() as stack:
            self.open(stack)
            scratch = stack.enter_context(closing(Scratch()))
            importers = self._in_order(self._importers())
            referenced = {name for importer in importers if importer.target for name in importer.target.references}
            self._prepare(importers)
            deletions = Deletions(self.run, scratch, (self.source.title, self.target.title, self.target.schema or ""))
            for importer in importers:
                importer.process(scratch, deletions, bool(importer.target and importer.target.name in referenced))
            for importer in reversed(importers):
                importer.finish()
            reports = [importer.report for importer in importers]
            self.before_commit(reports)
            self.target.prepare()
            self.run.check_cancelled()
            if not self.run.options.dry_run:
                self.target.commit()
            wording = self.orientation or ("export" if self.target.textual else "import")
        self._tell(reports, wording)
        return reports

    def _prepare(self, importers: list[Importer]) -> None:
        run, tables = self.run, [importer.target for importer in importers if importer.target]
        if why := next(filter(None, map(self.target.cannot_undo, tables)), None):
            self.pretends = run.options.dry_run
            dry = "So this dry run only compares, and cannot tell whether the database would refuse a row."
            run.log("warn", f"{why} {dry if self.pretends else 'If this run fails, what it has written may stay.'}")
        if self.target.commits_new_tables:  # so they come before any row is written
            for importer in importers:
                importer.make_table()

    def _importers(self) -> list[Importer]:
        job, classes = self.job, self.define_importers()
        if not classes:
            raise AgentError(f"{self.source.title} holds no tables.")
        for store in (self.source, self.target):
            if store.single and len(classes) > 1:
                raise AgentError(f"{store.title} is one file, for one table. Name the table, or give a folder.")
        importers = []
        for name, kind in classes.items():
            own = job.tables.get(name, TableOptions())
            own = structs.replace(own, key=own.key or job.key, fields=own.fields or job.fields)
            importers.append(kind(self, name, own))
        targets = [importer.target.title if importer.target else folded(importer.name) for importer in importers]
        if twice := [each.name for each, title in zip(importers, targets, strict=True) if targets.count(title) > 1]:
            raise AgentError(f"“{twice[0]}” and “{twice[1]}” are one table at the target. Rename one of them.")
        tables = [table for importer in importers for table in (importer.source, importer.target) if table]
        known = {folded(column.name) for table in tables for column in table.columns}
        known.update(folded(name) for importer in importers for name in importer.options.rename.values())
        for name in job.exclude:  # a slip here would let out just what was to be kept in
            if folded(name) not in known:
                raise AgentError(f"“{name}” is to be excluded, but no table has such a column.")
        return importers

    def _in_order(self, importers: list[Importer]) -> list[Importer]:
        """Each table after those that it refers to. Where they refer to each other, one of the links is ignored."""
        named = {(importer.target.name if importer.target else importer.name): importer for importer in importers}
        needs = {
            name: [other for other in named if other != name and each.target and other in each.target.references]
            for name, each in named.items()
        }
        while True:
            try:
                return [named[name] for name in TopologicalSorter(needs).static_order()]
            except CycleError as error:
                first, second = error.args[1][:2]
                needs[second].remove(first)
                self.target.defer()

    def _tell(self, reports: list[TableReport], wording: str) -> None:
        run, job, result = self.run, self.job, self.run.result
        title, dry = self.get_title(), " (dry run)" * run.options.dry_run
        notes, news = [], []
        for table in reports:
            result.unchanged += table.unchanged
            result.pending += table.pending
            result.held += table.held
            for change, keys in table.keys.items():
                if keys:
                    run.changed(change, table.name, keys)
                    setattr(result, change, getattr(result, change) + getattr(table, change) - len(keys))
            result.deleted += sum(table.deleted_with.values())
            changed = table.created or table.updated or table.deleted
            line = f"{title}{dry}: {wording} of {table.name}{' (new)' * table.made}: {table.counts()}"
            run.log("warn" if job.warn and changed else "info", line)
            news += [line, *(f"{each.key} {each}" for each in table.differences)] if changed else []
            for each in table.differences if run.options.dry_run or job.warn else ():
                run.log("info", str(each), f"{table.name} {each.key}")
            if table.limits:
                notes.append(
                    f"{table.name}: {' and '.join(table.limits)} left {counted(table.pending, 'change')} undone."
                )
            if table.held:
                notes.append(f"{table.name}: {table.waiting()}")
        if notes:
            result.status, result.message = "partial", " ".join(notes)
        for line in news if job.warn else ():
            run.notify(line)
        if any(table.differences or table.made or table.pending or table.held for table in reports):
            report.save(run.db, result.id, reports)
