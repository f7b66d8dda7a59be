"""The machine's file at a target. If it is not what this home wrote last, the ledger cannot be trusted."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from loops_agent.errors import ItemError, TargetUnavailable, cause
from loops_agent.items import Document
from loops_agent.run.context import Context
from loops_agent.state.database import encode
from loops_agent.state.sites import Site, load_site, save_site, was_filled
from loops_agent.storage.base import Storage, Unsupported
from loops_agent.storage.content import Buffer
from loops_agent.transporter.loops.layout import agent_file
from loops_agent.transporter.loops.settings import AGENT_FOLDER, LoopsTarget

MAX_BYTES = 2**20


class Record(msgspec.Struct):
    home: str  # see `Home.identity`
    place: str
    counter: int
    token: str
    written: datetime
    jobs: dict[str, datetime] = {}  # when each last changed something


def check_connected(settings: LoopsTarget, run: Context, has_lost_file: bool = False) -> None:
    """A folder that held deliveries and has lost them is most likely on a disk that is not mounted."""
    folder = settings.folder(run.home)
    if folder is None or folder == str(run.home.site) or run.options.verify:
        return
    is_bare = not any(os.path.isdir(os.path.join(folder, name)) for name in ("resource_data", AGENT_FOLDER))
    if has_lost_file or (is_bare and was_filled(run.ledger.db, f"{settings.url.rstrip('/')} ")):
        advice = "Is the disk connected? To fill it anew, run with verify."
        raise TargetUnavailable(f"What was delivered to {folder} is not there. {advice}")


class MachineFile:
    """`site` is what the home knows of the target. Its jobs take turns at changing that."""

    def __init__(self, settings: LoopsTarget, run: Context, storage: Storage) -> None:
        self._settings, self._run, self._storage = settings, run, storage
        self.destination = settings.destination(run.home, run.machine)
        self.place = agent_file(f"machines/{run.machine}.json")
        self.site = load_site(run.ledger.db, self.destination)
        self._home, self._computer = run.home.identity()
        storage.login_hint = self.site.login

    @contextmanager
    def editing(self) -> Iterator[Site]:
        with self._run.holding(f"site-{hashlib.sha256(encode(self.destination)).hexdigest()[:16]}"):
            self.site = load_site(self._run.ledger.db, self.destination)
            before = msgspec.json.encode(self.site)
            try:
                yield self.site
            finally:
                if msgspec.json.encode(self.site) != before:
                    self._save()

    def _save(self) -> None:
        save_site(self._run.ledger.db, self.destination, self.site)

    def update(self, has_changed: bool = False) -> None:
        """Start a new epoch if the file is not the expected one. Write it then, or if the target *has_changed*."""
        with self.editing() as site:
            try:
                record = msgspec.json.decode(self._read() or b"", type=Record)
            except (msgspec.MsgspecError, UnicodeError):
                record = None
            site.login = self._storage.login_hint
            if record and record.home == self._home and record.token in site.tokens and site.access == "full":
                site.tokens = [record.token]
            elif record or site.access in ("unknown", "full"):
                self._start_epoch(site, record)
                has_changed = True
            else:
                check_connected(self._settings, self._run)
            if has_changed or (site.access != "full" and (self._run.options.audit or self._run.options.verify)):
                self._write(site, record.jobs if record else {})

    def _read(self) -> bytes | None:
        buffer = Buffer(MAX_BYTES)
        try:
            is_there = self._storage.complete(self._storage.get(self.place, buffer), self._run.check_cancelled)
        except (ItemError, OSError) as error:
            if self.site.access == "full" and not isinstance(error, Unsupported):
                raise TargetUnavailable(f"{self._settings.url} cannot be read. {cause(error)}") from None
            return None
        return buffer.data if is_there else None

    def _start_epoch(self, site: Site, record: Record | None) -> None:
        run, machine = self._run, self._run.machine
        if not record:
            check_connected(self._settings, run, has_lost_file=site.access == "full")
        is_foreign = record and record.home != self._home
        is_rival = record and is_foreign and site.writer == self._home and record.counter > site.counter
        if is_rival and not (run.options.audit or run.options.verify):
            raise TargetUnavailable(
                f"Two computers deliver to {self._settings.url} under the machine name “{machine}”, and would replace "
                "each other's documents. Give one of them another machine name. If the other one no longer "
                "delivers there, run an audit."
            )
        site.epoch += 1
        if record and record.counter < site.counter:
            site.rollbacks = dict([*site.rollbacks.items()][-20:]) | {site.epoch: record.written.timestamp()}
        site.counter = max(site.counter, record.counter if record else 0)
        if record and is_foreign and record.place != self._computer:
            site.taken_over = site.epoch
            run.log("warn", f"Another computer or home has delivered under the machine name “{machine}”.")
        elif site.access == "full":
            run.log("warn", "The target is not as this home left it: one of them was emptied, swapped or restored.")

    def _write(self, site: Site, jobs: dict[str, datetime]) -> None:
        run, now = self._run, datetime.fromtimestamp(time.time(), UTC)
        jobs = {name: at for name, at in jobs.items() if name in run.ledger.peers} | {run.ledger.name: now}
        record = Record(self._home, self._computer, site.counter + 1, os.urandom(8).hex(), now, jobs)
        data = msgspec.json.format(msgspec.json.encode(record)) + b"\n"
        site.tokens = [*site.tokens[-3:], record.token]
        self._save()
        try:
            self._storage.complete(self._storage.put(self.place, Document("a.json", data)), run.check_cancelled)
        except (ItemError, OSError) as error:
            if site.access == "unknown":
                site.access = "refused"
                run.log("warn", f"The target cannot be checked, as it refuses {AGENT_FOLDER}. {cause(error)}")
            return
        if (found := self._read()) is None:
            if site.access != "unreadable":
                run.log("warn", "The target cannot be checked, as it does not give back what it is sent.")
            site.access = "unreadable"
        elif found == data:
            site.epoch += site.access in ("refused", "unreadable")
            site.access, site.tokens, site.counter, site.writer = "full", [record.token], record.counter, self._home
        else:
            problem = "It answers with other bytes than it was sent, so it confirms nothing."
            raise TargetUnavailable(f"{self._settings.url} is unavailable. {problem}")
