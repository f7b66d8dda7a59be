"""Sides of a table sync, and a way to run one."""

import sqlite3
from contextlib import closing

from loops_agent.config.convert import convert, registered
from loops_agent.config.model import Config
from loops_agent.run.run import Options, Run
from loops_agent.run.runner import execute
from loops_agent.tables.job import TableJob
from loops_agent.testing.sandbox import write


class Sqlite:
    def __init__(self, path):
        self.path = path
        self.settings = {"type": "database", "url": f"sqlite:///{path}"}
        self.run("")

    def run(self, script):
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(script)

    def rows(self, query):
        with closing(sqlite3.connect(self.path)) as db:
            return db.execute(query).fetchall()


class Postgres:
    """A schema of its own, which is made much faster than a database."""

    count = 0

    def __init__(self, server, connection):
        Postgres.count += 1
        self.schema, self.connection = f"s{Postgres.count}", connection
        connection.execute(f"CREATE SCHEMA {self.schema}")
        self.settings = {"type": "database", "url": server.url(), "password_env": "PG_SECRET", "schema": self.schema}

    def run(self, script):
        self.connection.execute(f"SET search_path = {self.schema}")
        return self.connection.execute(script)

    def rows(self, query):
        return self.run(query).fetchall()


class Folder:
    def __init__(self, path):
        self.path = path
        self.settings = {"type": "csv", "path": str(path)}

    def put(self, **tables):
        for name, content in tables.items():
            write(self.path / f"{name}.csv", content.encode() if isinstance(content, str) else content)
        return self

    def text(self, name):
        return (self.path / f"{name}.csv").read_bytes().decode().replace("\r\n", "\n")


def new_run(home, source, target, *, reading=None, writing=None, dry_run=False, confirm_delete=False, **keys):
    """*reading* and *writing* are further settings of the two sides."""
    job = convert(TableJob, keys | {"source": source.settings | (reading or {}), "target": "crm"})
    there = convert(*registered("transporters", target.settings | (writing or {})))
    options = Options(dry_run=dry_run, confirm_delete=confirm_delete)
    return Run(home, Config("pc", {"crm": there}, {"job": job}), "job", options)


def sync(home, source, target, **keys):
    return execute(new_run(home, source, target, **keys))


def done(result):
    """Created, updated and deleted, of a run that went well."""
    assert result.status == "ok", result.message
    return result.created, result.updated, result.deleted


def failure(result):
    assert (result.status, result.created, result.updated, result.deleted) == ("failed", 0, 0, 0)
    return result.message
