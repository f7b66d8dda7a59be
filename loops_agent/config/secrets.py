"""Passwords, keys and tokens: from the environment, from a command, or stored apart from `agent.toml`."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loops_agent.config.model import Config
from loops_agent.config.settings import Settings, secret_slots
from loops_agent.durable import replacing
from loops_agent.errors import AgentError, cause
from loops_agent.home import Home
from loops_agent.text import conceal

COMMAND_TIMEOUT = 60
Fetch = Callable[[Settings, str], str | None]  # like `Secrets.get`
Stored = dict[str, str | dict[str, str]]  # an empty text: this owner has none, and is not to get another's
_OWNER = re.compile(r"^(jobs|targets|settings)/[^:]*: ")


class Secrets:
    """All calls block. Each job, target and section has secrets of its own, also for the same address and user.

    `secrets.json` maps each stored secret's key to its value, or to `{"keyring": ENTRY}`. Several keys may lead to
    one entry, so an entry never changes, and goes with its last key.
    """

    def __init__(self, home: Home) -> None:
        self._home, self._backup = home, home.secrets.with_suffix(".json.old")
        self._service = f"loops-agent {home.path}"
        self._supplied: dict[str, str] = {}

    def get(self, settings: Settings, name: str = "password") -> str | None:
        """The secret that `NAME_env` or `NAME_command` of *settings* leads to, else the stored one."""
        key = _key(settings, name)
        secret: str | None
        if key in self._supplied:
            secret = self._supplied[key]
        elif variable := getattr(settings, f"{name}_env", ""):
            if (secret := os.environ.get(variable)) is None:
                raise AgentError(f"The environment variable that {name}_env names ({variable}) is not set.")
        elif command := getattr(settings, f"{name}_command", ""):
            secret = _output(command, name)
        elif not (value := self._stored().get(key)):
            return None
        else:
            secret = value if isinstance(value, str) else self._from_keyring(value["keyring"], name)
        conceal(secret, getattr(settings, "username", ""))
        return secret

    def is_stored(self, settings: Settings, name: str = "password") -> bool:
        return bool(self._stored().get(_key(settings, name)))

    def supply(self, settings: Settings, name: str, secret: str) -> None:
        """Have this object alone answer with *secret*, without storing it."""
        conceal(secret)
        self._supplied[_key(settings, name)] = secret

    def store(self, settings: Settings, name: str, secret: str | None) -> None:
        """Keep *secret* in the system's keyring, else in an owner-only file. `None` forgets it."""
        key = _key(settings, name)
        with self._editing() as stored:
            stored.pop(key, None)
            if secret is not None:
                conceal(secret)
                stored[key] = self._to_keyring(key, secret) or secret
            elif any(value and _OWNER.sub("", other) == _scope(settings, name) for other, value in stored.items()):
                stored[key] = ""

    def copy(self, original: Settings, duplicate: Settings) -> None:
        """Give *duplicate* the stored secrets of *original*, which has the same tables."""
        slots = secret_slots(duplicate)
        with self._editing() as stored:
            for dotted, slot in secret_slots(original).items():
                if _key(*slot) in stored:
                    stored[_key(*slots[dotted])] = stored[_key(*slot)]

    def assign(self, config: Config) -> None:
        """Hand each secret whose owner is not in *config* to the new tables with its address and user.

        So it follows a job or target that is renamed, and what version 0.1.0 stored gets its owners.
        """
        if not (known := self._stored()):
            return
        slots = [
            slot for part in (config.jobs, config.targets, config.sections) for slot in secret_slots(part).values()
        ]
        wanted: dict[str, list[str]] = {}
        for slot in slots:
            wanted.setdefault(_scope(*slot), []).append(_key(*slot))
        absent = tuple(f"jobs/{name}/" for name in config.disabled)

        def assigned(stored: Stored) -> Stored:
            result: Stored = {}
            for key, value in sorted(stored.items(), key=lambda pair: bool(pair[1])):  # a secret wins over none
                heirs = [] if key.startswith(absent) else wanted.get(_OWNER.sub("", key), [])
                new = [heir for heir in heirs if heir not in stored]
                if heirs and key not in heirs:
                    result.update(dict.fromkeys(new, value))
                elif value or heirs:
                    result = dict.fromkeys(new, "") | result | {key: value}
            return result

        if assigned(known) != known:
            with self._editing() as stored:
                result = assigned(stored)
                stored.clear()
                stored.update(result)

    def back_up(self) -> None:
        """Keep the stored secrets beside `agent.toml.old`, in place of those that were kept before."""
        with self._editing(self._backup) as kept:
            kept.clear()
            kept.update(self._stored())

    def restore(self) -> None:
        """Swap the stored secrets and those that `back_up` has kept."""
        with self._locked():
            present, kept = self._stored(), self._stored(self._backup)
            for path, stored in ((self._backup, kept | present), (self._home.secrets, kept), (self._backup, present)):
                _write(path, stored)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        lock = self._home.lock("secrets")
        lock.acquire(timeout=60)
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _editing(self, path: Path | None = None) -> Iterator[Stored]:
        with self._locked():
            stored, before = self._stored(path), self._entries()
            yield stored
            _write(path or self._home.secrets, stored)
            for entry in before - self._entries():
                import keyring

                with suppress(keyring.errors.KeyringError):
                    keyring.delete_password(self._service, entry)

    def _entries(self) -> set[str]:
        values = (*self._stored().values(), *self._stored(self._backup).values())
        return {value["keyring"] for value in values if isinstance(value, dict)}

    def _stored(self, path: Path | None = None) -> Stored:
        path = path or self._home.secrets
        try:
            stored = dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            raise AgentError(f"{path} is damaged. Remove it and type the passwords again.") from None
        return {key: {"keyring": key} if value is None else value for key, value in stored.items()}  # null in 0.1.0

    def _to_keyring(self, key: str, secret: str) -> dict[str, str] | None:
        import keyring

        entry = f"{_OWNER.sub('', key)} ({os.urandom(4).hex()})"
        with suppress(Exception):  # no keyring, or a locked one; each backend has errors of its own
            keyring.set_password(self._service, entry, secret)
            if keyring.get_password(self._service, entry) == secret:
                return {"keyring": entry}
        return None

    def _from_keyring(self, key: str, name: str) -> str:
        import keyring

        try:
            secret = keyring.get_password(self._service, key)
        except keyring.errors.KeyringError as error:
            raise AgentError(f"The system's keyring, which holds the {name}, is locked or not running.") from error
        if secret is None:
            raise AgentError(f"The {name} is no longer in the system's keyring. Type it again.")
        return secret


def _scope(settings: Settings, name: str) -> str:
    return f"{name} for {settings.secret_scope()}"


def _key(settings: Settings, name: str) -> str:
    """What nobody types, such as an OAuth token that the provider rotates, belongs to the account as a whole."""
    return f"{settings._owner}: " * hasattr(settings, f"{name}_env") + _scope(settings, name)


def _write(path: Path, stored: Stored) -> None:
    with replacing(path) as file:
        file.write(json.dumps(stored, indent=1).encode())


def _output(command: str | list[str], name: str) -> str:
    import shlex
    import subprocess

    try:
        words = shlex.split(command) if isinstance(command, str) and os.name == "posix" else command
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=COMMAND_TIMEOUT)
    except subprocess.TimeoutExpired:
        raise AgentError(f"{name}_command did not end within {COMMAND_TIMEOUT} seconds.") from None
    except (OSError, ValueError) as error:
        raise AgentError(f"{name}_command could not be run: {cause(error)}.") from None
    if done.returncode or not done.stdout:  # its output may hold the secret, so it is not repeated
        raise AgentError(f"{name}_command gave no {name} (exit status {done.returncode}).")
    return done.stdout.splitlines()[0]
