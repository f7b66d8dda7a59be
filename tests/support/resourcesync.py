"""An independent reader of publications, and the `resync` client."""

import hashlib
import os
import subprocess
import sys
import zipfile
from contextlib import closing, contextmanager
from datetime import datetime
from functools import cache
from urllib.parse import unquote_to_bytes
from xml.etree import ElementTree

from loops_agent.state.database import connect
from loops_agent.testing.sandbox import counts, tree, write
from loops_agent.transporter.resourcesync.catalog import Catalog
from support.processes import ROOT, program, serving

SM, RS = "{http://www.sitemaps.org/schemas/sitemap/0.9}", "{http://www.openarchives.org/rs/terms/}"
PREFIX = "https://example.org/"


def md5(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


class Sitemap:
    def __init__(self, content):
        root = ElementTree.fromstring(content)
        self.is_index = root.tag == f"{SM}sitemapindex"
        self.md = root.find(f"{RS}md").attrib
        self.links = {link.get("rel"): link.get("href") for link in root.findall(f"{RS}ln")}
        self.entries = [
            {child.tag.removeprefix(SM): child.text for child in entry if child.tag.startswith(SM)}
            | entry.find(f"{RS}md").attrib
            | {link.get("rel"): link.get("href") for link in entry.findall(f"{RS}ln")}
            for entry in root.findall(f"{SM}sitemap" if self.is_index else f"{SM}url")
        ]
        assert len(self.entries) <= 50_000 and len(content) <= 50_000_000


class Publication:
    """Reads as a client does, from the description down. A link to nothing, or a broken rule, fails the test."""

    def __init__(self, folder, prefix=PREFIX, metadata="metadata"):
        self.folder, self.prefix, self.lists_folder = folder, prefix, folder / metadata
        self.capabilities_url = f"{prefix}{metadata}/capabilitylist.xml"

    def relative(self, url):
        assert url.startswith(self.prefix) and url.isascii()
        return os.fsdecode(unquote_to_bytes(url.removeprefix(self.prefix)))

    def read(self, url):
        sitemap = Sitemap((self.folder / self.relative(url)).read_bytes())
        assert all((self.folder / self.relative(link)).is_file() for link in sitemap.links.values())
        return sitemap

    def capabilities(self):
        sitemap = self.read(self.capabilities_url)
        assert self.capabilities_url in [entry["loc"] for entry in self.read(sitemap.links["up"]).entries]
        found = {entry["capability"]: entry["loc"] for entry in sitemap.entries}
        assert len(found) == len(sitemap.entries)
        return found

    def lists(self, capability, settled=True):
        if not (url := self.capabilities().get(capability)):
            return []
        first = self.read(url)
        lists = [self.read(entry["loc"]) for entry in first.entries] if first.is_index else [first]
        for sitemap in (first, *lists):
            assert (sitemap.md["capability"], sitemap.links["up"]) == (capability, self.capabilities_url)
        assert not settled or all(each.links.get("index") == (url if first.is_index else None) for each in lists)
        return lists

    def resources(self):
        entries = [entry for sitemap in self.lists("resourcelist") for entry in sitemap.entries]
        found = {self.relative(entry["loc"]): entry for entry in entries}
        assert len(found) == len(entries)
        return found

    def hashes(self):
        return {path: entry["hash"] for path, entry in self.resources().items()}

    def change_entries(self):
        lists, moment = self.lists("changelist"), datetime.fromisoformat
        assert all("until" in sitemap.md for sitemap in lists[:-1])
        for sitemap in lists:
            times = [sitemap.md["from"], *(entry["datetime"] for entry in sitemap.entries), sitemap.md.get("until")]
            times = [moment(time) for time in times if time]
            assert times == sorted(times)
        return [entry for sitemap in lists for entry in sitemap.entries]

    def changes(self):
        return [(entry["change"], self.relative(entry["loc"])) for entry in self.change_entries()]

    def unpacked(self, capability):
        """Change, path and content of all that the packages hold, each checked against its manifest."""
        found = []
        for package in [entry for sitemap in self.lists(capability) for entry in sitemap.entries]:
            with zipfile.ZipFile(self.folder / self.relative(package["loc"])) as archive:
                text = archive.read("manifest.xml")
                assert text == (self.folder / self.relative(package["contents"])).read_bytes()
                manifest, names = Sitemap(text), ["manifest.xml"]
                assert manifest.md["capability"] == f"{capability}-manifest"
                assert manifest.links["up"] == self.capabilities_url
                for entry in manifest.entries:
                    content = None
                    if entry.get("change") != "deleted":
                        assert entry["path"].startswith("/")
                        names.append(entry["path"][1:])
                        content = archive.read(names[-1])
                        assert (entry["hash"], int(entry["length"])) == (md5(content), len(content))
                    found.append((entry.get("change"), self.relative(entry["loc"]), content))
                assert sorted(archive.namelist()) == sorted(names)
        return found

    def names(self):
        return sorted(os.listdir(self.lists_folder))


class Collection(Publication):
    """The sandbox's files, published by its `job`."""

    def __init__(self, sandbox):
        super().__init__(sandbox.files)
        self.sandbox, self.settings = sandbox, {}
        self.configure(type="resourcesync", resource_dir=str(sandbox.files), url_prefix=PREFIX)
        self.select()

    def configure(self, **keys):
        self.settings |= keys
        self.sandbox.set("targets", "collection", self.settings)
        Publication.__init__(self, self.folder, self.settings["url_prefix"])

    def select(self, **source):
        self.sandbox.folder_job(target="collection", source=source)

    def write(self, *names, content=None):
        for name in names:
            write(self.folder / name, name.encode(errors="surrogateescape") if content is None else content)

    def remove(self, *names):
        for name in names:
            (self.folder / name).unlink()

    def run(self, **options):
        self.result = self.sandbox.run(**options)
        return counts(self.result)

    def request_new_start(self):
        with closing(connect(self.sandbox.home.state)) as db:
            Catalog(db, str(self.lists_folder)).request_new_start()

    def files(self):
        own = ("metadata/", ".well-known/")
        return {path: content for path, content in tree(self.folder).items() if not path.startswith(own)}

    def is_current(self):
        return self.hashes() == {path: md5(content) for path, content in self.files().items()}

    def snapshot(self):
        return {path: path.stat().st_mtime_ns for path in (self.folder, *self.folder.rglob("*"))}


@cache
def resync_program(name):
    """`resync` from PyPI, in an environment of its own."""
    folder = ROOT / ".tools/resync"
    if not (folder / "bin" / name).exists():
        subprocess.run([program("uv"), "venv", "-q", "--allow-existing", "-p", sys.executable, folder], check=True)
        install = ["pip", "install", "-q", "--compile-bytecode", "-p", folder, "resync==2.0.1", "setuptools"]
        subprocess.run([program("uv"), *install], check=True)
    return folder / "bin" / name


class Resync:
    """Its exit status says nothing, so each call returns its last `Status:` line."""

    def __init__(self, folder, url):
        self.folder, self.copy, self.url = folder, folder / "copy", url.rstrip("/")
        self.copy.mkdir(parents=True)

    def _sync(self, *words):
        command = [resync_program("resync-sync"), *words, f"{self.url}={self.copy}"]
        environment = os.environ | {"no_proxy": "127.0.0.1"}
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, env=environment)
        output = done.stdout + done.stderr
        assert "Status:" in output and "Error" not in output, output
        return " ".join(output.rpartition("Status:")[2].splitlines()[0].split())

    def baseline(self, *words):
        return self._sync("--baseline", "--delete", "--hash", "md5", *words)

    def incremental(self, name="changelist_0000.xml"):
        return self._sync("--incremental", "--delete", "--changelist-uri", f"{self.url}/metadata/{name}")

    def audit(self, *words):
        return self._sync("--audit", "--hash", "md5", *words)


@contextmanager
def nginx(folder, root, port):
    """Serves *root* as it lies."""
    folder.mkdir()
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}"
        f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; root {root}; }} }}"
    )
    with serving([program("nginx"), "-e", folder / "errors", "-c", folder / "nginx.conf"], port):
        yield
