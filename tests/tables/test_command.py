"""`loops-agent sync`, table jobs in `agent.toml`, and what happens to passwords."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from loops_agent.cli.main import dispatch
from loops_agent.errors import AgentError, ConfigError
from loops_agent.run.runner import execute
from loops_agent.tables import address
from loops_agent.tables.handler import Handler
from loops_agent.testing.sandbox import tree
from support.agent import cli
from support.tables import done, failure, new_run

PERSON = "CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT, born DATE); INSERT INTO person VALUES (1,'Ann',NULL)"


@pytest.fixture
def command(sandbox, capsys, monkeypatch, files, lite):
    lite.run(PERSON)
    files.put(person="id,name\n1,Anna\n2,Bob\n")
    monkeypatch.chdir(sandbox.home.path.parent)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)

    def command(words):
        status = dispatch(["--home", str(sandbox.home.path), "sync", *words.split()])
        return status, "".join(capsys.readouterr())

    return command


def test_dry_run_then_import_then_export(command, sandbox, out):
    status, told = command("exports sqlite:///crm.db --dry-run person")
    assert status == 0 and "person id=1: to update: name: “Ann” → “Anna”" in told
    assert command("exports/person.csv crm.db") == (
        0,
        "CSV → crm: import of person: 1 created, 1 updated, 0 deleted\nsync: CSV → crm: ok, 1 created, 1 updated\n",
    )
    status, told = command("crm.db --output out --exclude born --delimiter ; --rename name=Name person")
    assert "crm → CSV: export of person (new): 2 created" in told and out.text("person") == "id;Name\n1;Anna\n2;Bob\n"
    assert command("--list-models crm.db") == (0, "person\n")
    assert not sandbox.home.state.exists()


def test_a_limit_is_partial(command):
    status, told = command("-i exports crm.db --max-create 0 --no-update --json")
    assert status == 1 and json.loads(told).items() >= {"status": "partial", "updated": 0, "pending": 1}.items()


def test_the_option_that_the_message_names_decides(command, files, lite):
    files.put(person="id,born\n1,03/04/2026\n")
    status, told = command("exports crm.db")
    assert status == 1 and told.count("--date-order") == 1
    assert command("exports crm.db --date-order dmy")[0] == 0
    assert lite.rows("SELECT born FROM person") == [("2026-04-03",)]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("exports", "Give a SOURCE and a TARGET"),
        ("exports crm.db --max-delete -1", "--max-delete: A limit is 0 or more."),
        ("exports crm.db --date-order dym", "--date-order: There is no choice"),
        ("exports crm.db person --types id=number", "--types: There is no type"),
        ("exports postgresql://ann:hunter2@127.0.0.1/crm", "TARGET: Leave the password out"),
        ("exports crm.db -W --recip ann@example.org", "--recip: It needs a mail server"),
    ],
)
def test_bad_usage(command, words, told):
    status, output = command(words)
    assert status == 2 and told in output and "hunter2" not in output


def test_warning_mode_reaches_the_webhook(command, sandbox):
    bodies = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sandbox.configure(notifications={"webhook": {"url": f"http://127.0.0.1:{server.server_port}/"}})
        sandbox.set("targets", "crm", {"type": "database", "url": "sqlite:///../crm.db"})
        assert [cli(sandbox.home, "sync", "exports", "crm", "-W").returncode for _ in range(2)] == [0, 0]
        server.shutdown()
    assert len(bodies) == 1 and "“Ann” → “Anna”" in str(bodies[0])


def test_a_job_shows_its_dry_run_in_the_terminal(command, sandbox, lite):
    sandbox.set("targets", "crm", lite.settings)
    sandbox.set("jobs", "people", {"target": "crm", "source": {"type": "csv", "path": "../exports"}})
    ran = cli(sandbox.home, "run", "people", "--dry-run")
    assert "people: CSV → crm (dry run): ok" in ran.stdout and "“Ann” → “Anna”" in ran.stdout + ran.stderr


def test_senseless_pairs_are_refused(sandbox, files, lite):
    sandbox.set("targets", "crm", lite.settings)
    with pytest.raises(ConfigError, match="cannot take this"):
        sandbox.set("jobs", "job", {"source": files.settings})
    with pytest.raises(ConfigError, match="cannot take this"):
        sandbox.folder_job(target="crm")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@db.example.org/crm",
        "postgresql://ann:a/b@hunter2@db.example.org/crm",
        "postgresql://ann@db.example.org/crm?PassWord=hunter2",
        "postgresql://ann@db.example.org/crm?sslpassword=hunter2",
        "mssql+pyodbc:///?odbc_connect=UID%3Dann%3BPWD%3Dhunter2",
        "host=db.example.org password=hunter2",
        "postgresql://db.example.org/crm?sslmode=require",
        "postgresql:///crm?host=db.example.org&sslmode=disable",
        "mysql+pymysql://ann@db.example.org/crm",
        "sqlite://crm.db",
    ],
)
def test_urls_that_are_not_saved(sandbox, url):
    with pytest.raises(ConfigError, match=r"targets\.crm\.url") as refusal:
        sandbox.set("targets", "crm", {"type": "database", "url": url})
    assert "hunter2" not in str(refusal.value) + sandbox.home.config.read_text()


def test_a_wrong_password_is_explained_and_not_kept(sandbox, sync, files, pg, monkeypatch):
    monkeypatch.setenv("PG_SECRET", "hunter2")
    assert "password authentication failed" in failure(sync(files.put(t="id\n1\n"), pg))
    assert not any(b"hunter2" in content for content in tree(sandbox.home.path).values())


def test_the_driver_s_own_password_variable(command, sandbox, pg, pg_server):
    pg.run(PERSON)
    words = ["sync", "exports", pg_server.url(), "--target-schema", pg.schema]
    ran = cli(sandbox.home, *words, env=os.environ | {"PGPASSWORD": pg_server.password})
    assert (ran.returncode, ran.stderr) == (0, "") and pg.rows("SELECT count(*) FROM person") == [(2,)]


def test_another_computer_gets_the_password_only_over_tls(sync, files, pg, monkeypatch):
    monkeypatch.setattr(address.Address, "is_local", False)
    assert "SSL was required" in failure(sync(files.put(t="id\n1\n"), pg, create_tables=True))
    assert done(sync(files, pg, create_tables=True, writing={"allow_insecure": True})) == (1, 0, 0)


def test_connection_tests_and_outputs(sandbox, files, db, lite, out):
    def target(side):
        run = new_run(sandbox.home, files, side)
        return run.config.targets["crm"], run

    def tested(side):
        settings, run = target(side)
        return settings.test(run)

    db.run(PERSON)
    assert tested(db) == "Connected. Found 1 table: person."
    assert tested(out) == "Files can be written. The first run makes them." and not out.path.exists()
    assert target(out)[0].outputs(sandbox.home) == [str(out.path)]
    assert {str(lite.path), f"{lite.path}-wal"} < set(target(lite)[0].outputs(sandbox.home))
    lite.path.write_text("no database, but long enough to be looked at")
    with pytest.raises(AgentError, match=r"crm\.db: file is not a database"):
        tested(lite)


def test_a_lost_connection_commits_nothing(sandbox, files, pg, monkeypatch):
    pg.run(PERSON)
    end = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'loops-agent'"
    monkeypatch.setattr(Handler, "before_commit", lambda *_: pg.run(end))
    message = failure(execute(new_run(sandbox.home, files.put(person="id\n2\n"), pg)))
    assert message.startswith(pg.settings["url"]) and pg.rows("SELECT id FROM person") == [(1,)]


def python(code, *words, **options):
    script = f"import os, sys\n{code}\nfrom loops_agent.cli.main import main\nmain()"
    return subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True, **options)


def test_without_the_extra(command, sandbox):
    missing, home = "sys.modules['sqlalchemy'] = sys.modules['psycopg'] = None", ["--home", sandbox.home.path]
    sandbox.set("targets", "crm", {"type": "database", "url": "mysql://127.0.0.1/crm"})
    assert python(missing, *home, "check").returncode == 0
    assert python(missing, *home, "sync", "exports", "crm.db").returncode == 0
    refused = python(missing, *home, "sync", "exports", "crm")
    assert refused.returncode == 1 and "pip install 'loops-agent[tables]'" in refused.stderr


@pytest.mark.parametrize("target", ["crm.db", "out"])
def test_a_kill_before_the_commit_leaves_the_target_as_it_was(command, sandbox, lite, out, target):
    out.put(person="id,name\n1,Ann\n")
    kill = "from loops_agent.tables.handler import Handler\nHandler.before_commit = lambda *_: os.kill(os.getpid(), 9)"
    assert python(kill, "--home", sandbox.home.path, "sync", "exports", target).returncode == -9
    assert lite.rows("SELECT name FROM person") == [("Ann",)] and out.text("person") == "id,name\n1,Ann\n"
    for left in out.path.iterdir():
        os.utime(left, (0, 0))
    assert "1 created, 1 updated" in command(f"exports {target}")[1]
    assert list(tree(out.path)) == ["person.csv"]


@pytest.mark.parametrize(
    "target",
    [
        "host=h password=hunter2",
        "postgresql:/ann:hunter2@h/db",
        "postgresql:ann:hunter2@h",
        "Server=h;Pwd=hunter2",
        "host=h",
    ],
)
@pytest.mark.parametrize("form", [[], ["--output"]])
def test_a_mistyped_database_is_refused_and_not_repeated(sandbox, files, target, form):
    before = sorted(files.put(t="id\n1\n").path.parent.iterdir())
    done = cli(sandbox.home, "sync", files.path, *(form if "hunter2" in target else ()), target)
    assert done.returncode == 2 and "hunter2" not in done.stdout + done.stderr
    assert sorted(files.path.parent.iterdir()) == before
