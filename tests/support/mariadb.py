"""A real MariaDB server on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql

from support.processes import free_port, program, serving, wait_until

USER, PASSWORD = "ann", "p@ss:w/ord%-of-ann"


class Mariadb:
    """A database of its own, as a side of a table sync."""

    count = 0

    def __init__(self, port):
        Mariadb.count += 1
        name, self.connection = f"d{Mariadb.count}", _connect(port)
        self.run(f"CREATE DATABASE {name}; USE {name}")
        url = f"mysql+pymysql://{USER}@127.0.0.1:{port}/{name}"
        self.settings = {"type": "database", "url": url, "password_env": "MARIADB_SECRET"}

    def run(self, script):
        for statement in filter(str.strip, script.split(";")):
            self.rows(statement)

    def rows(self, query):
        with self.connection.cursor() as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())


def _connect(port):
    return pymysql.connect(host="127.0.0.1", port=port, user=USER, password=PASSWORD, autocommit=True)


def _is_ready(port):
    with suppress(pymysql.OperationalError), _connect(port):
        return True


@contextmanager
def mariadb():
    """Gives the port."""
    with tempfile.TemporaryDirectory(prefix="mariadb-") as name:
        folder, port = Path(name), free_port()
        common = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        common += ["--user=root"] * (os.getuid() == 0)
        subprocess.run([program("mariadb-install-db"), *common, "--skip-test-db"], check=True, capture_output=True)
        (folder / "init.sql").write_text(f"GRANT ALL ON *.* TO {USER}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';")
        command = [program("mariadbd"), *common, "--bind-address=127.0.0.1", f"--port={port}", "--skip-name-resolve"]
        command += [f"--socket={folder}/socket", f"--init-file={folder}/init.sql", "--innodb-flush-log-at-trx-commit=0"]
        with (folder / "log").open("w") as log, serving(command, port, stderr=log):
            wait_until(lambda: _is_ready(port))
            yield port
