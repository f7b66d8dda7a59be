"""The retry policy: which failures are tried again, after which pauses, and how long a server may make us wait."""

import time
from collections.abc import Mapping

TRANSIENT = frozenset({408, 500, 502, 504})  # statuses that are worth another attempt
THROTTLED = frozenset({429, 503})  # these pause all requests to the host
REQUEST_PAUSES: tuple[float, ...] = (0.25, 1, 3)  # between the attempts at one request
TRANSFER_PAUSES: tuple[float, ...] = (0.25, 0.5, 1, 2, 4)  # the same in bulk transfer
MAX_WAIT = 120  # a longer Retry-After ends the attempts
MAX_REST = 86400  # a longer one is cut to this


def pause(pauses: tuple[float, ...], attempt: int) -> float | None:
    """Return the seconds to wait after the failed *attempt*, counted from 0, or `None` if it was the last."""
    return pauses[attempt] if attempt < len(pauses) else None


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the seconds to wait after so many failed runs in a row."""
    return float(min(longest, first * 2 ** min(failures - 1, 20)))


def requested_rest(status: int, retry_after: float, headers: Mapping[str, str] = {}) -> float:
    """Return the seconds for which a server asks to be left alone, by Retry-After or by a quota that is used up."""
    seconds, reset = retry_after if status in THROTTLED or status == 403 else 0, headers.get("x-ratelimit-reset", "")
    if not seconds and headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        seconds = max(1, int(reset[:12]) - time.time() + 1)
    return min(seconds, MAX_REST)
