"""Why a request got no usable response."""

import time

from loops_agent.errors import AgentError


class RequestFailed(AgentError):
    """No usable response came. If it is *lasting*, trying again at once is pointless. *code* is libcurl's."""

    def __init__(self, message: str, lasting: bool = True, code: int = 0) -> None:
        super().__init__(message)
        self.lasting, self.code = lasting, code


class HostDown(RequestFailed):
    """So many requests in a row have failed that this one was not made."""


class HostResting(RequestFailed):
    """The host has asked for a longer rest than is waited for."""

    def __init__(self, seconds: float) -> None:
        until = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() + seconds))
        super().__init__(f"The server has asked to be left alone until {until}.")
        self.seconds = seconds


class NotPublic(RequestFailed):
    def __init__(self) -> None:
        super().__init__("It leads from the internet to a private or loopback address, which is not followed.")
