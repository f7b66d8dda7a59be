"""`python -m support.homes [NAME]` adds this version's home to tests/homes/, which every later version must open."""

import shutil
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from loops_agent import __version__
from loops_agent.config import store
from loops_agent.config.secrets import Secrets
from loops_agent.state.database import connect
from loops_agent.testing.sandbox import Sandbox, write
from support.agent import cli, running_agent
from support.mail import mail, mbox
from support.processes import ROOT
from support.registries import Registries
from support.watches import Watching

HOMES = ROOT / "tests/homes"
PLACE = Path("/tmp/loops-agent-example")  # always the same, as a ledger knows files by their absolute paths
_LEFT_OUT = ("running", "logs", "token", "agent-output.txt")
CONFIGURATION = """# A comment that must stay.
machine = "pc"

[targets.office]
type = "loops"
url = "http://127.0.0.1:9/site"
username = "ann"

[targets.collection]
type = "resourcesync"
resource_dir = "../files/www"
url_prefix = "https://example.org/"

[targets.crm]
type = "database"
url = "sqlite:///crm.db"

[jobs.documents]
schedule = "0 3 1 1 *"
delete = true
metadata = { project = "apollo" }
source = { type = "filesystem", directories = ["../files/documents"] }

[jobs.queued]
target = "office"
transfer = "later"
source = { type = "filesystem", directories = ["../files/documents"] }

[jobs.mail]
source = { type = "mailbox", paths = ["../files/inbox.mbox"] }

[jobs.published]
target = "collection"
source = { type = "filesystem", directories = ["../files/www"] }

[jobs.people]
target = "crm"
key = ["id"]
create_tables = true
source = { type = "csv", path = "../files/person.csv" }
"""


def make(folder):
    sandbox = Sandbox(folder)
    home, files = sandbox.home, sandbox.files
    home.config.write_text(CONFIGURATION)
    for name in ("documents/plan.txt", "documents/2026/notes.txt", "www/index.html"):
        write(files / name, name.encode())
    write(files / "inbox.mbox", mbox(mail("One"), mail("Two")))
    write(files / "person.csv", b"id,name\n1,Ann\n2,Bob\n")
    Secrets(home).store(store.load(home).targets["office"], "password", "an example")
    with Registries() as registries:
        watching = Watching(sandbox, {"npm": registries.addresses["npm"]})
        registries.publish("npm", "example", "1.0.0", "1.1.0")
        watching.add("pkg:npm/example")
        watching.check()
        watching.sql("UPDATE watches SET work_id = NULL, due = NULL")  # paused, as its registry is about to end
        with running_agent(home) as agent:
            assert {agent.run(job)["status"] for job in store.load(home).jobs} == {"ok"}
            write(files / "www/news.html", b"news")
            agent.run("published")
            cli(home, "pause", "queued")
    with closing(connect(home.state)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


if __name__ == "__main__":
    make(PLACE)
    HOMES.mkdir(exist_ok=True)
    with tarfile.open(HOMES / f"{sys.argv[1] if sys.argv[1:] else __version__}.tar.gz", "w:gz") as archive:
        archive.add(PLACE, ".", filter=lambda entry: None if Path(entry.name).name in _LEFT_OUT else entry)
    shutil.rmtree(PLACE)
