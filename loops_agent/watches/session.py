"""What the tasks of one run or batch share: addresses, tokens, connections and limits."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from twisted.internet.defer import DeferredLock

from loops_agent.config.secrets import Secrets
from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.net import bridge
from loops_agent.net.client import Client
from loops_agent.net.limiter import HostLimiter
from loops_agent.net.settings import origin
from loops_agent.watches.model import Directions, Problem
from loops_agent.watches.settings import WatchSettings

T = TypeVar("T")


class Session:
    """Making one blocks, for the tokens. Use and close it on the thread of `bridge.reactor`."""

    def __init__(self, directions: Directions, settings: WatchSettings, home: Home, limiter: HostLimiter) -> None:
        self.directions, self.reactor = directions, bridge.reactor()
        self.scanning = DeferredLock()  # a scan keeps one core busy
        self.client = Client(settings, home, self.reactor, limiter=limiter)
        self._known: dict[str, Any] = {}
        self._asking: dict[str, DeferredLock] = defaultdict(DeferredLock)
        self._logins: dict[str, tuple[str, str] | str] = {  # user name and token, or why there is none
            url: f"This worker has no token for {url}. Add it to watch.logins in the worker's own agent.toml."
            for url in directions.logins
        }
        for login in settings.logins:
            try:
                token = (Secrets(home).get(login, "token") or "").strip()
                if not token or not token.isprintable():
                    raise AgentError(f"The token for {login.url} is missing, or has a line break.")
                self._logins[login.url] = login.username, token
            except AgentError as error:
                self._logins[login.url] = str(error)

    def login(self, url: str) -> tuple[str, str] | None:
        """User name and token for the origin of *url*; of several, the one whose path fits best."""
        if not (known := [each for each in self._logins if origin(each) == origin(url)]):
            return None
        found = self._logins[max(known, key=lambda each: len(each) if url.startswith(each) else 0)]
        if isinstance(found, str):
            raise Problem(found)
        return found

    async def once(self, key: str, ask: Callable[[], Awaitable[T]]) -> T:
        """What *ask* gives, which is the same for all packages."""
        async with self._asking[key]:
            if key not in self._known:
                try:
                    self._known[key] = await ask()
                except AgentError as error:
                    self._known[key] = error
        if isinstance(answer := self._known[key], AgentError):
            raise answer.with_traceback(None)
        known: T = answer
        return known

    async def close(self) -> None:
        await self.client.close()
