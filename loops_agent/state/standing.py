"""How far a job's ledger can be trusted under the present settings, and what its target can do."""

import hashlib
import sqlite3

import msgspec

from loops_agent.config.model import Config, SourceJob, Target
from loops_agent.home import Home
from loops_agent.state.sites import last_audit, load_site

CRAWLED_WITH = "crawled with"  # a memo: the `settings_mark` of the last whole crawl
_ACCESS = {
    "unreadable": "It does not give back what it is sent.",
    "refused": "It refuses the folder _loops_agent.",
}


class Standing(msgspec.Struct):
    checked: float | None = None  # the last audit
    unchecked: str = ""  # why the target cannot be checked
    outdated: str = ""  # why the last run says nothing about the present
    former: str = ""  # where the job has delivered, if its settings now name another place


class Abilities(msgspec.Struct):
    """`None` until a job has run."""

    can_be_checked: bool | None
    keeps_versions: bool | None
    why: str = ""


def settings_mark(config: Config, name: str) -> str:
    """Return a text that changes with what the job offers."""
    job = config.jobs[name]
    settings = [getattr(job, key, None) for key in ("source", "metadata", "delete")]
    if isinstance(job, SourceJob):
        settings += [config.machine, config.targets[job.target].summary()]
    return hashlib.sha256(ascii(settings).encode()).hexdigest()[:16]


def abilities(db: sqlite3.Connection, home: Home, machine: str, target: Target) -> Abilities | None:
    """Return `None` for the kinds of target that have no audits and versions."""
    if (destination := target.destination(home, machine)) is None:
        return None
    site = load_site(db, destination)
    if why := target.why_unchecked() or _ACCESS.get(site.access):
        return Abilities(False, False, why)
    if not target.version_seconds():
        return Abilities(site.access == "full" or None, False, "Versions are switched off.")
    why = "It does not copy, move and list files." if site.keeps_versions is False else ""
    return Abilities(site.access == "full" or None, site.keeps_versions, why)


def standing(db: sqlite3.Connection, home: Home, config: Config, name: str) -> Standing:
    job, found = config.jobs.get(name), Standing()
    query = "SELECT destination, (SELECT value FROM memos WHERE job = id AND key = ?) FROM jobs WHERE name = ?"
    recorded, mark = db.execute(query, (CRAWLED_WITH, name)).fetchone() or (None, None)
    if not isinstance(job, SourceJob):
        return found
    if mark and mark != settings_mark(config, name):
        found.outdated = "The settings have changed since the last run."
    target = config.targets[job.target]
    if destination := target.destination(home, config.machine):
        site, audit = load_site(db, destination), last_audit(db, name, destination)
        found.checked, found.unchecked = audit.at, target.why_unchecked() or _ACCESS.get(site.access, "")
        if recorded and recorded != destination:
            found.former, found.outdated = recorded, "The target or the machine name has changed since the last run."
        elif audit.at and audit.epoch != site.epoch and not found.unchecked:
            found.outdated = "The target was emptied, swapped or restored since the last run."
    return found
