"""The connection test."""

import os
import tempfile
import time
from contextlib import closing

from loops_agent.errors import AgentError, ItemError, cause
from loops_agent.items import Document
from loops_agent.run.context import Context
from loops_agent.storage.base import Steps, Storage
from loops_agent.transporter.loops.layout import Layout
from loops_agent.transporter.loops.settings import LoopsTarget
from loops_agent.transporter.loops.transporter import open_storage

MAX_SECONDS = 30
NAME = "connection-test.txt"


def try_out(settings: LoopsTarget, run: Context) -> str:
    """Only an upload shows that the permissions and the layout are right."""
    if (folder := settings.folder(run.home)) is not None:
        return _try_folder(folder)
    place, deadline = Layout(settings, run.machine, "test").data(NAME), time.monotonic() + MAX_SECONDS

    def check() -> None:
        run.check_cancelled()
        if time.monotonic() > deadline:
            raise AgentError(f"The server did not take a small file within {MAX_SECONDS} seconds.")

    with closing(open_storage(settings, run)) as storage:
        return storage.complete(_try_server(storage, place), check)


def _try_server(storage: Storage, place: bytes) -> Steps[str]:
    try:
        yield from storage.put(place, Document(NAME, b"loops agent can write here.\n"))
    except ItemError as error:
        raise AgentError(f"The server was reached, but took no file. {error}") from None
    try:
        yield from storage.delete(place)
    except ItemError:
        return f"Uploads work. The server allows no deletions, so {NAME} stays there."
    return "Uploads and deletions work."


def _try_folder(folder: str) -> str:
    nearest = folder
    while not os.path.exists(nearest) and nearest != os.path.dirname(nearest):
        nearest = os.path.dirname(nearest)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise AgentError(f"The folder {nearest} cannot be written to: {cause(error)}.") from None
    return "The folder can be written to." if nearest == folder else "The folder does not exist yet, and can be made."
