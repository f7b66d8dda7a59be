"""The folder that holds everything one agent keeps."""

import hashlib
import os
import sqlite3
from pathlib import Path

from loops_agent.durable import replacing
from loops_agent.errors import AgentError
from loops_agent.text import conceal


class Lock:
    """Excludes other processes and threads until it is released or its process dies.

    It is an SQLite transaction on an empty file, which behaves alike on every platform.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._holder: sqlite3.Connection | None = None

    def acquire(self, timeout: float = 0, shared: bool = False) -> bool:
        """Several can hold it *shared*, while nobody holds it otherwise."""
        holder = sqlite3.connect(self._path, timeout=timeout, isolation_level=None, check_same_thread=False)
        try:
            holder.execute("PRAGMA journal_mode = OFF")
            holder.execute("BEGIN" if shared else "BEGIN EXCLUSIVE")
            holder.execute("PRAGMA user_version").fetchall()
        except sqlite3.OperationalError as error:
            holder.close()
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        self._holder = holder
        return True

    def release(self) -> None:
        if self._holder:
            self._holder.close()
            self._holder = None


class Home:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("LOOPS_AGENT_HOME")
        if not chosen:
            import platformdirs

            chosen = platformdirs.user_data_dir("loops-agent", appauthor=False)
        self.path = Path(os.path.abspath(os.path.expanduser(chosen)))
        self.config = self.path / "agent.toml"
        self.state = self.path / "state.sqlite"
        self.secrets = self.path / "secrets.json"
        self.logs = self.path / "logs"
        self.plugins = self.path / "plugins"
        self.site = self.path / "site"
        self._running = self.path / "running"

    def create(self) -> None:
        """Make what is missing, for the owner's eyes only."""
        try:
            for folder in (self.path, self.logs, self.plugins, self.site, self._running):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.stat().st_mode & 0o077:
                self.path.chmod(0o700)
        except OSError as error:
            raise AgentError(f"{self.path} cannot be the agent's home: {error.strerror}.") from error

    def resolve(self, path: str) -> str:
        """A path from the configuration: `~` is the user's folder, and a relative one starts in this home."""
        return os.path.normpath(os.path.join(self.path, os.path.expanduser(path)))

    def token(self) -> str:
        """The key to the API, made on first use."""
        conceal(token := self._random("token"))
        return token

    def writer(self, job: int) -> str:
        """A name for the temporary files of one job, which no other job has, not even in a copy of this home."""
        import socket

        own = ascii((self._random("id"), socket.gethostname(), os.path.realpath(self.path), job))
        return hashlib.sha256(own.encode()).hexdigest()[:16]

    def identity(self) -> tuple[str, str]:
        """Return a name for this very home, which a copy of it does not have, and one for the place where it is."""
        import socket

        own = f"{self._random('id')} {(self.path / 'id').stat().st_ino}"
        place = ascii((socket.gethostname(), os.path.realpath(self.path)))
        return hashlib.sha256(own.encode()).hexdigest()[:16], hashlib.sha256(place.encode()).hexdigest()[:16]

    def _random(self, name: str) -> str:
        path, lock = self.path / name, self.lock(name)
        lock.acquire(timeout=10)
        try:
            if not path.exists() or not path.read_text().strip():
                with replacing(path) as file:
                    file.write(os.urandom(32).hex().encode())
        finally:
            lock.release()
        return path.read_text().strip()

    def lock(self, name: str) -> Lock:
        return Lock(self._running / f"{name}.lock")

    def announce(self, address: str) -> None:
        """Tell the command line where the agent, which holds the lock `agent`, listens."""
        with replacing(self._running / "address") as file:
            file.write(address.encode())

    def withdraw(self) -> None:
        (self._running / "address").unlink(missing_ok=True)

    def agent_address(self) -> str | None:
        """Where the agent listens, if it runs. After a crash the port may be a stranger's, so the lock decides."""
        try:
            address = (self._running / "address").read_text()
        except FileNotFoundError:
            return None
        lock = self.lock("agent")
        if lock.acquire(timeout=0.02):
            lock.release()
            return None
        return address
