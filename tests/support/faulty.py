"""An HTTP site in memory that a test can make misbehave."""

import os
import sys
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote_to_bytes, urlsplit

_FOLDER = "<resourcetype><collection/></resourcetype>"


def _name_of(path):
    return os.fsdecode(unquote_to_bytes(path))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def body(self):
        if self._body is None:
            length = int(self.headers.get("Content-Length", 0))
            self._body = self.rfile.read(length)
            if len(self._body) < length:
                raise ConnectionError
        return self._body

    def answer(self, status, body=b"", **headers):
        self.body()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def drop(self):
        self.close_connection = True
        return True

    def store(self):
        self.server.files[self.name] = self.body()
        self.server.dates[self.name] = int(self.headers.get("X-OC-Mtime", time.time()))

    def transfer(self):
        site, new = self.server, self.server.rename(_name_of(urlsplit(self.headers["Destination"]).path))
        site.files[new], site.dates[new] = site.files[self.name], site.dates.get(self.name, 0)
        if self.command == "MOVE":
            del site.files[self.name]

    def facts(self, name):
        size = len(self.server.files.get(name, b""))
        return f"<getcontentlength>{size}</getcontentlength><getlastmodified>{self.server.date(name)}</getlastmodified>"

    def listing(self):
        site, prefix, entries = self.server, self.name.rstrip("/") + "/", {}
        for name in list(site.files):
            if name.startswith(prefix):
                child, slash, _ = name[len(prefix) :].partition("/")
                entries[prefix + child] = _FOLDER if slash else self.facts(name)
        if self.name in site.files:
            prefix, entries = self.name, {self.name: self.facts(self.name)}
        elif not entries:
            return self.answer(404)
        elif self.headers["Depth"] == "0":
            entries = {}
        responses = (
            f"<response><href>{quote(os.fsencode(name))}</href><propstat><prop>{facts}</prop></propstat></response>"
            for name, facts in ({prefix: _FOLDER} | entries).items()
        )
        return self.answer(207, f'<multistatus xmlns="DAV:">{"".join(responses)}</multistatus>'.encode())

    def respond(self):
        site, self._body = self.server, None
        self.name = site.rename(_name_of(self.path))
        site.requests.append((self.command, self.name))
        if site.any_fault(self):
            return
        if self.command != "PROPFIND" and "/_loops_agent" not in self.name:
            site.seen.append((self.command, self.name, dict(self.headers)))
            if site.fault(self):
                return
        if self.command == "PUT":
            self.store()
            self.answer(201)
        elif self.command == "MKCOL":
            self.answer(405)
        elif self.command == "PROPFIND":
            self.listing()
        elif self.name not in site.files:
            self.answer(404)
        elif self.command in ("COPY", "MOVE"):
            self.transfer()
            self.answer(201)
        elif self.command == "DELETE":
            del site.files[self.name]
            self.answer(204)
        else:
            self.answer(200, site.files[self.name], Last_Modified=site.date(self.name))

    do_PUT = do_GET = do_HEAD = do_DELETE = do_MKCOL = do_CONNECT = do_POST = respond
    do_COPY = do_MOVE = do_PROPFIND = respond


class FaultySite(ThreadingHTTPServer):
    """`fault` is given each request first, and returns true if it has dealt with it.

    It and `seen` leave out listings and the agent's own folder. `any_fault` and `requests` do not.
    """

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files, self.dates, self.seen, self.requests = {}, {}, [], []
        self.fault = self.any_fault = lambda request: False
        self.rename = lambda name: name
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"type": "loops", "url": self.url}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def date(self, name):
        return formatdate(self.dates.get(name, 0), usegmt=True)

    @property
    def documents(self):
        return {name: data for name, data in dict(self.files).items() if "/_loops_agent/" not in name}

    def holds(self, folder, kind="data"):
        prefix = f"/resource_{kind}/pc/filesystem{folder}/"
        return {name.removeprefix(prefix): data for name, data in dict(self.files).items() if name.startswith(prefix)}

    def names(self, method="PUT"):
        """The last parts of the paths that were asked for."""
        return [name.rpartition("/")[2] for command, name, _ in self.seen if command == method]
