"""Every kind of job, each with a source that `change` alters at random and a `check` that the target equals it."""

import csv
import hashlib
import io
import os
import time
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import urlsplit

from loops_agent.loader.packages import packages_in
from loops_agent.loader.sets import PackageSet, Switch
from loops_agent.testing.sandbox import tree, write
from support import dav, dovecot, fileservers, postgresql, resources_api, tables, wheels
from support.agent import cli
from support.chaos import bad_network, launch
from support.mail import delivered, mail, mbox, unix
from support.registries import Registries
from support.resourcesync import Collection
from support.watches import Watching


class Subject:
    words = ("run", "job", "--confirm-delete")  # the command that does the work
    troubled = None  # another one that is killed in its place

    def __init__(self, sandbox, folder, stack, random):
        self.sandbox, self.folder, self.random, self.enter = sandbox, folder, random, stack.enter_context
        self.networks, self.changes, self.checks, self.has_jumped = [], 0, [], False
        self.set_up()

    def relayed(self, port):
        self.networks.append(self.enter(bad_network(port, self.random.random())))
        return self.networks[-1].port

    def relayed_url(self, url):
        port = urlsplit(url).port
        return url.replace(f":{port}", f":{self.relayed(port)}", 1)

    def revise(self, records, make):
        """Add, change and remove some of *records*. There are few versions, so that changes are often undone."""
        for _ in range(12):
            key = self.random.randrange(40)
            if self.random.random() < 0.25 and len(records) > 5:
                records.pop(key, None)
            else:
                records[key] = make(key, self.random.randrange(3))


class Folder(Subject):
    def set_up(self):
        self.server = self.serve()
        settings = self.server.settings
        url = settings["url"] if settings["url"].startswith("file:") else self.relayed_url(settings["url"])
        self.sandbox.set("targets", "there", settings | {"url": url, "timeout": 2, "connections": 4})
        self.sandbox.folder_job(target="there", delete=True)

    def serve(self):
        return dav.Server(self.folder, {"type": "loops", "url": self.folder.as_uri()})

    def change(self):
        for _ in range(15):
            path = self.sandbox.files / self.random.choice(["", "a", "a/b", "c"]) / f"{self.random.randrange(12)}.txt"
            if self.random.random() < 0.25:
                path.unlink(missing_ok=True)
            else:
                write(path, self.random.choice([b"", b"one", b"two", bytes(300_000), b"x" * 300_000]))

    def check(self):
        files, metadata = tree(self.sandbox.files), tree(self.server.place(self.sandbox.files, "meta"))
        assert self.server.holds(self.sandbox.files) == files
        assert set(metadata) == {f"{name}.xml" for name in files}
        for name, content in files.items():
            assert hashlib.sha256(content).hexdigest().encode() in metadata[f"{name}.xml"]
        self.check_restore(files)

    def check_restore(self, files):
        """The state of the last check comes back, also by a restore that is killed. Clock jumps expire versions."""
        self.checks.append((datetime.now(UTC).isoformat(), files))
        for at, state in self.checks[-2:]:
            to = self.sandbox.files.parent / f"restored-{len(self.checks)}-{at}"
            words = ("restore", "job", "--to", str(to), *(("--at", at) if state is not files else ()))
            with launch(self.sandbox.home, words) as process:
                time.sleep(self.random.uniform(0, 0.4))
                process.kill()
            outcome = cli(self.sandbox.home, *words)
            if state is files or not self.has_jumped:
                found = tree(to / "files")
                assert state.items() <= found.items(), outcome.stderr
                # An upload that was cut off before its metadata cannot be told from what someone else had put there.
                assert (outcome.returncode, found) == (0, state) or state is not files
        self.has_jumped = False


class WebDav(Folder):
    def serve(self):
        return self.enter(dav.nginx(self.folder, full_path=False))


class Ftp(Folder):
    def serve(self):
        return self.enter(fileservers.ftp(self.folder))


class Sftp(Folder):
    def serve(self):
        return self.enter(fileservers.sshd(self.folder))


class Transfer(WebDav):
    def set_up(self):
        super().set_up()
        self.sandbox.set("jobs", "night", {"kind": "transfer", "target": "there"})
        self.sandbox.folder_job(target="there", delete=True, transfer="later", then=["night"])


class Agent(WebDav):
    troubled = ("start", "--port", "0")

    def set_up(self):
        super().set_up()
        self.sandbox.folder_job(target="there", delete=True, watch=True, schedule="every 1 seconds")


class Publication(Folder):
    def set_up(self):
        self.collection = Collection(self.sandbox)
        self.collection.write("first")
        self.collection.run()

    def check(self):
        assert self.collection.is_current()
        followed = {"first": self.collection.hashes()["first"]}
        for entry in self.collection.change_entries():
            path = self.collection.relative(entry["loc"])
            assert (entry["change"] == "created") == (path not in followed)
            followed[path] = entry.get("hash")
            if entry["change"] == "deleted":
                del followed[path]
        assert followed == self.collection.hashes()


class Mbox(Subject):
    def set_up(self):
        self.mails = []
        self.sandbox.set("jobs", "job", {"source": self.source()})

    def source(self):
        return {"type": "mailbox", "paths": [str(self.sandbox.files / "inbox.mbox")]}

    def change(self):
        new = [mail("The same subject", f"Number {len(self.mails) + number}. " * 200) for number in range(10)]
        self.mails += new
        self.receive(new)

    def receive(self, new):
        self.random.shuffle(self.mails)  # as in a compaction
        write(self.folder / "new", mbox(*self.mails)).replace(self.sandbox.files / "inbox.mbox")

    def check(self):
        assert sorted(map(unix, delivered(self.sandbox).values())) == sorted(map(unix, self.mails))


class Imap(Mbox):
    def source(self):
        self.account = self.enter(dovecot.dovecot()).account()
        return self.account.settings | {"port": self.relayed(self.account.server.port), "timeout": 2}

    def receive(self, new):
        self.account.append(*new[1:])
        self.account.append(new[0], folder="Done")
        with self.account.client("INBOX") as client:
            client.move(self.random.sample(client.search(), 4), "Done")


class Resources(Subject):
    dialect = "resources"

    def set_up(self):
        self.server, self.web = self.enter(resources_api.reference(self.dialect)), self.enter(resources_api.Web())
        self.lessons, (user, password) = {}, resources_api.ANN
        target = {"type": "resources-api", "url": self.relayed_url(self.server.url), "dialect": self.dialect}
        self.sandbox.set("targets", "there", target | {"username": user, "password_command": ["echo", password]})
        source = {"type": "urls", "urls": [f"{self.relayed_url(self.web.url)}/list"], "timeout": 2}
        self.sandbox.set("jobs", "job", {"target": "there", "delete": True, "source": source})

    def change(self):
        self.revise(self.lessons, lambda key, version: resources_api.lesson(key, title=f"{key} {version}"))
        for key, lesson in self.lessons.items():
            self.web.put(f"{key}.json", lesson, "application/json")
        self.web.put("list", "".join(f"{key}.json\n" for key in self.lessons))

    def check(self):
        assert self.server.titles() == sorted(lesson["title"] for lesson in self.lessons.values())


class Ressources(Resources):
    dialect = "ressources"


class CsvToSqlite(Subject):
    def set_up(self):
        self.rows, self.files, self.database = {}, tables.Folder(self.sandbox.files), self.connect()
        self.database.run("CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT)")
        self.pair(self.files, self.database)

    def connect(self):
        self.folder.mkdir()
        return tables.Sqlite(self.folder / "crm.db")

    def pair(self, source, target):
        self.sandbox.set("targets", "there", target.settings)
        self.sandbox.set("jobs", "job", {"target": "there", "delete": True, "source": source.settings})

    def wanted(self):
        return sorted((key * 100 + copy, name) for key, name in self.rows.items() for copy in range(100))

    def change(self):
        self.revise(self.rows, lambda key, version: f"name {version}")
        text = "id,name\n" + "".join(f"{key},{name}\n" for key, name in self.wanted())
        write(self.sandbox.files.parent / "new", text.encode()).replace(self.sandbox.files / "person.csv")

    def check(self):
        assert self.database.rows("SELECT * FROM person ORDER BY id") == self.wanted()


class CsvToPostgresql(CsvToSqlite):
    def connect(self):
        server = self.enter(postgresql.postgresql())
        database = tables.Postgres(server, self.enter(closing(server.connect())))
        del database.settings["password_env"]
        database.settings |= {"url": self.relayed_url(server.url()), "password_command": ["echo", server.password]}
        return database


class SqliteToCsv(CsvToSqlite):
    def pair(self, files, database):
        super().pair(database, files)

    def change(self):
        self.revise(self.rows, lambda key, version: f"name {version}")
        values = ", ".join(map(repr, self.wanted()))
        self.database.run(f"BEGIN; DELETE FROM person; INSERT INTO person VALUES {values}; COMMIT")

    def check(self):
        for left in self.sandbox.files.glob(".*"):  # a draft is cleared away once it is too old to be another run's
            os.utime(left, (0, 0))
        cli(self.sandbox.home, *self.words)
        assert list(tree(self.sandbox.files)) == ["person.csv"]
        rows = list(csv.reader(io.StringIO(self.files.text("person").lstrip("\ufeff"))))[1:]
        assert sorted((int(key), name) for key, name in rows) == self.wanted()


class Watches(Subject):
    words = ("watch", "check")
    packages = tuple((kind, f"package{number}") for kind in ("pypi", "npm", "cargo") for number in range(3))

    def set_up(self):
        self.registries, self.published = self.enter(Registries()), []
        url = self.relayed_url(self.registries.url)
        self.watching = Watching(self.sandbox, {kind: f"{url}/{kind}" for kind, _ in self.packages})
        for kind, name in self.packages:
            self.registries.publish(kind, name, "0.1.0")
            self.watching.add(f"pkg:{kind}/{name}", depth=3)
        self.watching.check()
        self.at_first = set(self.watching.delivered())

    def change(self):
        self.changes += 1
        for kind, name in self.random.sample(self.packages, 4):
            self.registries.publish(kind, name, f"1.{self.changes}.0")
            self.published.append(f"pkg:{kind}/{name}@1.{self.changes}.0")

    def check(self):
        new = [report["purl"] for path, report in self.watching.delivered().items() if path not in self.at_first]
        assert sorted(new) == sorted(self.published)


class Software(Subject):
    def set_up(self):
        self.index = self.enter(wheels.Index(self.folder))
        self.sandbox.configure(software={"sources": [f"{self.relayed_url(self.index.url)}/simple/"]})
        self.sandbox.set("jobs", "job", {"kind": "software", "command": "install", "packages": ["notes"]})
        self.change()
        assert cli(self.sandbox.home, "run", "job").returncode == 0
        self.sandbox.set("jobs", "job", {"kind": "software", "command": "update"})

    def change(self):
        self.changes += 1
        made = wheels.plugin(self.sandbox.files, str(self.changes))
        made.replace(self.folder / made.name)

    def check(self):
        home = self.sandbox.home
        installed = packages_in(PackageSet(home, Switch.of(home).current).lib)
        assert {name: package.version for name, package in installed.items()} == {"notes": str(self.changes)}


ALL = [
    *(Folder, WebDav, Ftp, Sftp, Transfer, Agent, Publication, Mbox, Imap, Resources, Ressources),
    *(CsvToSqlite, CsvToPostgresql, SqliteToCsv, Watches, Software),
]
