"""How soon pages answer, with a million items in the ledger and a transfer running."""

import http.client
import json
import random
import statistics
import time
from contextlib import closing
from urllib.parse import quote

from benchmarks.harness import ROUNDS, make_files, scaled
from loops_agent.state.database import connect, transaction
from loops_agent.state.history import Changed, History, Result
from loops_agent.state.jobs import job_id
from loops_agent.state.schema import DONE, HISTORY, LEDGER, PENDING
from loops_agent.testing.sandbox import Sandbox
from support import dav
from support.agent import running_agent

WORDS = ["Invoice", "Report", "Minutes", "Offer", "Scan", "Contract", "Photo", "Budget", "Letter", "Prüfung"]


def fill(home, job, folders, state):
    """Write the ledger and the history as a run over folders of a hundred files would. Returns the run's number."""
    generator, now = random.Random(1), time.time()
    result = Result(job, "ok", created=folders * 100, id=int(now * 1e6), started=now, ended=now)
    with closing(connect(home.state, LEDGER, HISTORY)) as db, transaction(db):
        for number in range(folders):
            path = f"home/ann/Documents/{number // 100}/Project {number}"
            folder = db.execute(
                "INSERT INTO folders (job, path) VALUES (?, ?)", (job_id(db, job), path.encode())
            ).lastrowid
            names = [f"{generator.choice(WORDS)} {number * 100 + index:07d}.pdf" for index in range(100)]
            db.executemany(
                """INSERT INTO items (folder, name, state, fingerprint, likeness, found, run, sha256, size, described,
                delivered) VALUES (?1, ?2, ?3, random(), ?1 << 32, ?4, ?4, randomblob(32), 4096, 1 << 30, ?5)""",
                [(folder, name.encode(), state, result.id, now) for name in names],
            )
            History(db).save(result, changes=[Changed(now, "created", path, names)])
    return result.id


def measure(folder, title, state):
    sandbox, folders = Sandbox(folder), scaled(10_000)
    make_files(sandbox.files, scaled(100_000))
    with dav.nginx(folder / "nginx") as server:
        sandbox.set("targets", "office", server.settings)
        sandbox.folder_job("archive", transfer="later")
        sandbox.folder_job("busy", target="office")
        big = fill(sandbox.home, "archive", folders, state)
        with running_agent(sandbox.home) as agent:
            connection, watcher = (http.client.HTTPConnection("127.0.0.1", agent.port) for _ in range(2))
            headers = {"Authorization": f"Bearer {sandbox.home.token()}"}
            watcher.request("GET", "/api/events", headers=headers)  # as an open tab does

            def get(path):
                began = time.perf_counter()
                connection.request("GET", path, headers=headers)
                reply = connection.getresponse()
                content = reply.read()
                assert reply.status == 200, path
                return time.perf_counter() - began, content

            def transfer():
                """The number of a run under way. Under a new machine name, everything is sent again."""
                while not (runs := json.loads(get("/api/progress")[1])["runs"]):
                    sandbox.configure(machine=f"pc{time.time_ns()}")
                    agent.api("POST", "/api/jobs/busy/run")
                return runs[0]["id"]

            last = f"{folders * 100 - 1:07d}"
            (found,) = agent.api("GET", f"/api/search?q={last}")[1]
            pages = ["/", "/jobs/archive/", "/jobs/busy/edit", f"/runs/{big}", "/runs/{running}", "/problems"]
            pages += [f"/search/{found['id']}", "/log", "/targets", "/settings"]
            searches = [
                f"/search?q={quote(words)}" for words in (last, "invoice", "no such name", "PRÜFUNG x", "Project 7/")
            ]
            print(f"{title}: median and 95th percentile")
            for path in (*pages, *searches):
                times = [get(path.format(running=transfer()))[0] * 1000 for _ in range(20 * ROUNDS)]
                high = statistics.quantiles(times, n=20, method="inclusive")[-1]
                print(f"    {path[:32]:32} {statistics.median(times):5.0f} ms {high:5.0f} ms", flush=True)
            assert last.encode() in get(searches[0])[1].partition(b"<tbody>")[2]
            runs = agent.api("GET", "/api/jobs/busy/runs")[1]
            assert any(run["created"] for run in runs) and not any(run["failed"] for run in runs)


def bench_pages(folder):
    measure(folder, f"Pages, with {scaled(10_000) * 100:,} items delivered and a transfer running", DONE)


def bench_pages_owed(folder):
    measure(folder, f"Pages, with {scaled(10_000) * 100:,} items pending and a transfer running", PENDING)
