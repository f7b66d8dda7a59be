"""Folders to servers, beside rclone."""

import os
import random
import shutil
import subprocess
import time
from functools import partial
from urllib.parse import urlsplit

from benchmarks.harness import agent, compare, digests, forget, make_files, scaled, timed
from loops_agent.testing.sandbox import Sandbox, write
from support import dav, fileservers, relay
from support.processes import program

TUNED = ["--transfers", 16, "--checkers", 16, "--webdav-pacer-min-sleep", 0, "--config", os.devnull, "-q"]


class Race:
    """Both sides copy the sandbox's files to an emptied server, and what arrived is checked."""

    def __init__(self, sandbox, server, remote=None):
        self.sandbox, self.server, self.expected = sandbox, server, digests(sandbox.files)
        self.remote = remote or [":webdav:rclone", "--webdav-url", server.settings["url"]]
        if ca_file := server.settings.get("ca_file"):
            self.remote += ["--ca-cert", ca_file]

    def empty(self):
        for folder in self.server.root.iterdir():
            shutil.rmtree(folder)

    def ours(self, metadata="none"):
        self.empty()
        forget(self.sandbox.home)
        self.sandbox.set("targets", "there", self.server.settings | {"metadata": metadata})
        self.sandbox.folder_job(target="there")
        cost = agent(self.sandbox.home, "run", "job")
        assert digests(self.server.place(self.sandbox.files)) == self.expected
        described = digests(self.server.place(self.sandbox.files, "meta"))
        assert len(described) == (0 if metadata == "none" else len(self.expected))
        return cost

    def copy(self, *flags):
        return timed(program("rclone"), "copy", self.sandbox.files, *self.remote, *TUNED, *flags)

    def rclone(self, *flags):
        self.empty()
        cost = self.copy(*flags)
        assert digests(self.server.root / "rclone") == self.expected
        return cost


def bench_small(folder):
    sandbox = Sandbox(folder)
    make_files(sandbox.files, number := scaled(30_000))
    with dav.nginx(folder / "nginx") as server:
        race = Race(sandbox, server)
        compare(f"{number:,} files of about 4 KiB", ours=race.ours, rclone=race.rclone)
        compare("the same with metadata", ours=lambda: race.ours("xml"), rclone=race.rclone)


def bench_unchanged(folder):
    sandbox = Sandbox(folder)
    make_files(sandbox.files, number := scaled(200_000), size=64)
    with dav.nginx(folder / "nginx") as server:
        race = Race(sandbox, server)
        race.ours()
        race.copy()
        compare(f"{number:,} unchanged files", ours=lambda: agent(sandbox.home, "run", "job"), rclone=race.copy)


def bench_large(folder):
    sandbox = Sandbox(folder)
    for number in range(4):
        (sandbox.files / f"{number}.bin").write_bytes(os.urandom(256 * 2**20))
    time.sleep(2.1)
    with dav.nginx(folder / "nginx") as server:
        race = Race(sandbox, server)

        def with_hashes():
            return race.rclone() + timed(program("rclone"), "hashsum", "sha256", sandbox.files, *TUNED)

        compare("4 files of 256 MiB", ours=race.ours, rclone=race.rclone, rclone_and_hashsum=with_hashes)


def bench_memory(folder):
    for name, number in (("few", scaled(50_000)), ("many", scaled(500_000)), ("huge", 0)):
        sandbox = Sandbox(folder / name)
        if not number:
            with (sandbox.files / "huge.bin").open("wb") as file:
                file.truncate(5 * 2**30)
        make_files(sandbox.files, number, size=64)
        with dav.nginx(folder / name / "nginx") as server:
            print(f"{number:,} files" if number else "one file of 5 GiB", Race(sandbox, server).ours(), flush=True)
        shutil.rmtree(folder / name)


def bench_distant(folder):
    sandbox = Sandbox(folder)
    make_files(sandbox.files, number := scaled(3_000))
    with dav.nginx(folder / "nginx") as server, relay.delayed(urlsplit(server.settings["url"]).port, 40) as port:
        server.settings["url"] = f"http://127.0.0.1:{port}/site"
        race = Race(sandbox, server)
        sides = {
            "ours": race.ours,
            "rclone": lambda: race.rclone("--max-connections", 16),
        }
        compare(f"{number:,} files with 40 ms of round-trip time", **sides)


def bench_tls(folder):
    sandbox = Sandbox(folder)
    make_files(sandbox.files, number := scaled(20_000))
    with dav.nginx(folder / "nginx", tls=True) as server:
        race = Race(sandbox, server)
        compare(f"{number:,} files over TLS", ours=race.ours, rclone=race.rclone)


def _file_server(folder, name, start, flags):
    for title, number, size in (("of about 4 KiB", scaled(5_000), 4096), ("of about 64 MiB", 8, 2**26)):
        sandbox = Sandbox(folder / str(size))
        make_files(sandbox.files, number, size)
        with start(folder / str(size) / "server") as server:
            server.root.mkdir()
            port = urlsplit(server.settings["url"]).port
            remote = [f":{name}:site/rclone", f"--{name}-host", "127.0.0.1", f"--{name}-port", port]
            race = Race(sandbox, server, [*remote, f"--{name}-user", server.settings["username"], *flags(server)])
            compare(f"{name.upper()}: {number:,} files {title}", ours=race.ours, rclone=race.rclone)
        shutil.rmtree(folder / str(size))


def bench_ftp(folder):
    password = subprocess.check_output([program("rclone"), "obscure", dav.PASSWORD], text=True).strip()
    _file_server(folder, "ftp", fileservers.ftp, lambda _: ["--ftp-pass", password, "--no-check-dest"])


def bench_sftp(folder):
    tuned = [
        "--sftp-disable-hashcheck",
        "--sftp-set-modtime=false",
        "--sftp-shell-type",
        "none",
        "--sftp-chunk-size",
        "255k",
    ]
    _file_server(folder, "sftp", fileservers.sshd, lambda s: ["--sftp-key-file", s.settings["key_file"], *tuned])


def bench_local(folder):
    """rclone syncs nothing to the disk here; the agent does."""
    sandbox = Sandbox(folder)
    make_files(sandbox.files, number := scaled(50_000))
    server = dav.Server(folder / "site", {"type": "loops", "url": (folder / "site").as_uri()})
    server.root.mkdir()
    race = Race(sandbox, server, [server.root / "rclone"])
    compare(f"{number:,} files to a folder", ours=race.ours, rclone=race.rclone)


def _wide(files):
    make_files(files, number := scaled(300_000), size=64, per_folder=number)
    return f"one folder of {number:,} files"


def _deep(files):
    for index in range(number := scaled(10_000)):
        write(files.joinpath(str(index // 400), *"d" * (index // 2 % 200), str(index)), b"%d" % index)
    return f"{number:,} files, 200 folders deep"


def _mixed(files):
    generator = random.Random(7)
    for index in range(number := scaled(5_000)):
        write(files / f"{index % 97}/{index}.bin", generator.randbytes(int(generator.lognormvariate(10, 2.1))))
    return f"{number:,} files of mixed sizes"


def bench_shapes(folder):
    for make in (_mixed, _deep, _wide):
        sandbox = Sandbox(folder / "shape")
        title = make(sandbox.files)
        with dav.nginx(folder / "shape/nginx") as server:
            race = Race(sandbox, server)
            compare(title, ours=race.ours, rclone=race.rclone)
            race.ours()  # as rclone has had an emptied server since
            race.copy()
            compare("the same, unchanged", ours=partial(agent, sandbox.home, "run", "job"), rclone=race.copy)
        shutil.rmtree(folder / "shape")


def bench_audit_and_restore(folder):
    """rclone checks and fetches the documents alone, and syncs nothing to the disk."""
    sandbox, back = Sandbox(folder), folder / "back"
    make_files(sandbox.files, number := scaled(30_000))
    with dav.nginx(folder / "nginx") as server:
        race, place = Race(sandbox, server), f":webdav:resource_data/pc/filesystem{sandbox.files}"
        flags = ["--webdav-url", server.settings["url"], *TUNED]

        def restoring(command):
            shutil.rmtree(back, ignore_errors=True)
            os.sync()
            cost = command()
            assert digests(back / "files") == race.expected
            return cost

        for metadata in ("none", "xml"):
            race.ours(metadata)
            print("the first audit", agent(sandbox.home, "run", "job", "--audit"))
            compare(
                f"audit of {number:,} files, metadata {metadata}",
                ours=partial(agent, sandbox.home, "run", "job", "--audit"),
                rclone=partial(timed, program("rclone"), "check", "--size-only", sandbox.files, place, *flags),
            )
            compare(
                f"restore of {number:,} files, metadata {metadata}",
                ours=partial(restoring, partial(agent, sandbox.home, "restore", "job", "--to", back)),
                rclone=partial(restoring, partial(timed, program("rclone"), "copy", place, back / "files", *flags)),
            )


def bench_audit_memory(folder):
    sandbox = Sandbox(folder)
    make_files(sandbox.files, number := scaled(1_000_000), size=0)
    with dav.nginx(folder / "nginx") as server:
        sandbox.set("targets", "there", server.settings | {"metadata": "none"})
        sandbox.folder_job(target="there")
        for words in (("run", "job"), ("run", "job", "--audit"), ("restore", "job", "--to", folder / "back")):
            print(f"{number:,} empty files:", *words[:3], agent(sandbox.home, *words), flush=True)
