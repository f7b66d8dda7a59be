"""Reads, compares and writes one table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, ClassVar, Protocol

from loops_agent.errors import AgentError
from loops_agent.run.run import Run
from loops_agent.state.guard import Loss
from loops_agent.tables import mapping
from loops_agent.tables.compare import Comparison, Duplicate
from loops_agent.tables.deletions import Deletions, within
from loops_agent.tables.job import TableJob, TableOptions
from loops_agent.tables.reading import Normalized, Reading
from loops_agent.tables.report import TableReport
from loops_agent.tables.spool import Scratch, Spool
from loops_agent.tables.store import Batch, Changes, Refused, Store, Table, need

Record = dict[str, Any]


class Sync(Protocol):
    """What an importer needs of its `Handler`."""

    run: Run
    job: TableJob
    source: Store
    target: Store
    pretends: bool


class _First:
    """The first *most* rows of what *batches* gives."""

    def __init__(self, batches: Callable[[], Iterable[Batch]], most: int) -> None:
        self._batches, self._most = batches, most

    def __iter__(self) -> Iterator[Batch]:
        left = self._most
        for rows, places in self._batches() if left else ():
            yield Batch(rows, places) if len(rows) <= left else Batch(rows[:left], places[:left])
            if (left := left - len(rows)) <= 0:
                return


class Importer:
    """Subclass it to change rows on their way, or to protect some. The hooks cost nothing unless overridden."""

    added_fields: ClassVar[Sequence[str]] = ()  # that `normalize_source_object` gives beyond the source's columns

    def __init__(self, handler: Sync, name: str, options: TableOptions) -> None:
        self.handler, self.run, self.job = handler, handler.run, handler.job
        self.name, self.options = name, options
        self.source, self.target = self._tables()
        same_store = self.source.textual or handler.source is handler.target
        if same_store and self.target and self.target.title == self.source.title:
            raise AgentError(f"{self.source.title} is both the source and the target.")
        if type(self).normalize_source_object is not Importer.normalize_source_object:
            self.source = Normalized(self.source, self.normalize_source_object, self.added_fields)
        self.mapping = mapping.match(self.source, self.target, options, self.job.exclude)
        self.report = TableReport(self.target.name if self.target and not handler.target.single else name)
        self._postponed: Callable[[], None] | None = None

    def setup(self) -> None:
        """Comes before the table is read. The tables that it refers to have their new rows by now."""

    def teardown(self) -> None:
        """Comes after the last write to this table, inside the transaction."""

    def normalize_source_object(self, record: Record) -> Record | None:
        """Change a row, given by the source's column names and in its types. `None` leaves it out."""
        return record

    def can_delete_object(self, record: Record) -> bool:
        """Whether this row of the target, which the source lacks, may go."""
        return True

    def _tables(self) -> tuple[Table, Table | None]:
        """The side with real column names is looked at first, which helps to find the header of the other."""
        stores, options = self.handler, self.options
        likely = [*(options.key or mapping.USUAL_KEYS), *options.fields, *options.rename]
        target = None if stores.target.textual else stores.target.table(self.name)
        wanted = options.source or self.name
        source = stores.source.table(wanted, likely + [column.name for column in (target.columns if target else ())])
        if source is None:
            need(wanted, stores.source.names(), stores.source.title, "table")
        assert source
        if stores.target.textual:
            target = stores.target.table(self.name, [*options.rename.values(), *(c.name for c in source.columns)])
        elif not target and not self.job.create_tables:
            try:
                need(self.name, stores.target.names(), stores.target.title, "table")
            except AgentError as error:
                raise AgentError(f"{error} To have it made, set create_tables = true (--create-tables).") from None
        return source, target

    def process(self, scratch: Scratch, deletions: Deletions, referenced: bool) -> None:
        """Create and update. If other tables may point to this one, its deletions wait for `finish`."""
        self.setup()
        if self.mapping.ignored:
            listed = ", ".join(f"“{name}”" for name in self.mapping.ignored)
            advice = "Use “rename” or “exclude” to say what should happen."
            self.run.log("warn", f"{self.source.title}: The target has no column for {listed}. {advice}")
        target = self.make_table()
        reading = Reading(self.source, target, self.mapping, self.job.data_timezone, self.run)
        comparison = Comparison(scratch, self.mapping.keys, self.run.check_cancelled)
        try:
            for batch in reading.source_batches():
                comparison.source.add(batch)
            comparison.against(reading.target_batches())
        except Duplicate as twice:
            raise reading.duplicate(twice) from None
        changes = self._allowed(comparison, reading)

        def removals() -> Changes:
            deletes, held = self._removable(comparison, scratch, deletions)
            self.report.sample(changes._replace(deletes=deletes), held, self.job.max_diffs)
            return changes._replace(creates=(), updates=(), deletes=deletes)

        if target.textual:
            self._write(changes._replace(deletes=removals().deletes))
        elif referenced:
            self._write(changes)
            self._postponed = lambda: self._write(removals())
        else:  # a deletion may free a unique value for a new row
            self._write(removals())
            self._write(changes)

    def finish(self) -> None:
        """Called in reverse order, so that rows go before those that they point to."""
        if self._postponed:
            self._postponed()
        self.teardown()

    def make_table(self) -> Table:
        """The target's table, which is created if it is missing."""
        self.target = self.target or self._create_table()
        return self.target

    def _create_table(self) -> Table:
        columns = {column.name: column for column in self.mapping.columns}
        sources = dict(zip(self.mapping.names, self.mapping.sources, strict=True))

        def values(name: str) -> Iterator[Sequence[Any]]:
            return (block.columns[0] for block in self.source.read([sources[name]]))

        wanted, keys = [columns[name] for name in self.mapping.order], self.mapping.names[: self.mapping.keys]
        table = self.handler.target.create(self.name, wanted, keys, values)
        self.report.made = True
        if not table.textual:
            own = {column.name: column for column in table.columns}
            made = [own[need(name, list(own), table.title)] for name in self.mapping.names]
            self.mapping = self.mapping._replace(columns=made)
        return table

    def _allowed(self, comparison: Comparison, reading: Reading) -> Changes:
        """The creations and updates that the switches and the limits leave."""
        job, report, updates = self.job, self.report, comparison.updates
        report.created = self._grant("create", comparison.missing if job.create else 0)
        report.updated = self._grant("update", updates.rows if job.update else 0)
        report.unchanged = comparison.unchanged
        creates, updated = _First(comparison.creates, report.created), _First(updates.__iter__, report.updated)
        return Changes(self.mapping.columns, self.mapping.keys, reading.blank, creates, updated, (), self.mapping.order)

    def _removable(
        self, comparison: Comparison, scratch: Scratch, deletions: Deletions
    ) -> tuple[Iterable[Batch], Iterable[Batch]]:
        """The rows to delete, and those that wait for confirmation."""
        if not self.job.delete:
            return (), ()
        target, report, missing = self.make_table(), self.report, self._deletable(comparison.deletes, scratch)
        loss = Loss(target.title, comparison.targets if comparison.source.rows else missing.rows, missing.rows)
        allowed, held = deletions.review(target, self.mapping.keys, missing, loss, report)
        if allowed.rows:
            self.source.check_complete()
        report.deleted = self._grant("delete", allowed.rows, lambda most: within(most, target, allowed, report))
        return _First(allowed.__iter__, report.deleted), held

    def _grant(self, verb: str, wished: int, fitting: Callable[[int | None], int] | None = None) -> int:
        """How many of the *wished* changes the limits allow. *fitting* says how many fit into a limit."""
        job, report = self.job, self.report
        left = None if job.max_total is None else job.max_total - report.created - report.updated
        limits = {f"max_{verb}": getattr(job, f"max_{verb}"), "max_total": left}
        most = min((limit for limit in limits.values() if limit is not None), default=None)
        granted = fitting(most) if fitting else wished if most is None else min(wished, most)
        if granted < wished:
            report.pending += wished - granted
            report.limits += [name for name, limit in limits.items() if limit == most and name not in report.limits]
        return granted

    def _deletable(self, candidates: Spool, scratch: Scratch) -> Spool:
        if type(self).can_delete_object is Importer.can_delete_object:
            return candidates
        kept, names = Spool(scratch), self.mapping.names
        for rows, places in candidates:
            marks = [self.can_delete_object(dict(zip(names, row, strict=True))) for row in rows]
            kept.add(Batch(list(compress(rows, marks)), list(compress(places, marks))))
        return kept

    def _write(self, changes: Changes) -> None:
        assert self.target
        if self.handler.pretends:
            return
        try:
            self.target.write(changes)
        except Refused as refusal:
            if refusal.deleting:
                which = "a row" if refusal.place is None else changes.key_of(refusal.place)
                raise AgentError(f"{self.target.title}: {which} cannot be deleted: {refusal}") from None
            where = self.source.title if refusal.place is None else self.source.where(refusal.place)
            raise AgentError(f"{where}: {self.target.title} refuses it: {refusal}") from None
