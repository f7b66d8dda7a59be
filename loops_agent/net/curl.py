"""Time-outs, trust and proxies as libcurl options, and libcurl's errors in plain words."""

import os
import sys
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

import pycurl

from loops_agent import __version__
from loops_agent.errors import AgentError
from loops_agent.home import Home
from loops_agent.net.settings import Connection, is_loopback

CONNECT_SECONDS = 10
USER_AGENT = f"loops-agent/{__version__}"
Options = dict[int, Any]

_CERTIFICATE = "The server's certificate is not trusted. If it is your own, name its authority in ca_file."
_LASTING = {
    pycurl.E_PEER_FAILED_VERIFICATION: _CERTIFICATE,
    pycurl.E_SSL_CACERT_BADFILE: "The file of trusted certificates (ca_file) cannot be read as PEM.",
    pycurl.E_LOGIN_DENIED: "The server refused the user name or password.",
    pycurl.E_URL_MALFORMAT: "The address is not valid.",
    pycurl.E_USE_SSL_FAILED: "The server does not offer encryption.",
}
_PASSING = {
    pycurl.E_COULDNT_RESOLVE_HOST: "The server's name was not found.",
    pycurl.E_COULDNT_RESOLVE_PROXY: "The proxy's name was not found.",
    pycurl.E_COULDNT_CONNECT: "Nothing answers at this host and port.",
    pycurl.E_OPERATION_TIMEDOUT: "The server did not answer in time.",
    pycurl.E_SSL_CONNECT_ERROR: "No encrypted connection could be set up. Is this the right port?",
}


@cache
def _system_authorities() -> str:
    """The wheel's libcurl does not know where this system keeps them."""
    import ssl

    import certifi

    return ssl.get_default_verify_paths().cafile or certifi.where()


def options(settings: Connection, home: Home, url: str) -> Options:
    """For requests to the origin of *url*. Redirects are never followed by libcurl itself."""
    parts = urlsplit(url)
    chosen: Options = {
        pycurl.NOSIGNAL: 1,
        pycurl.USERAGENT: USER_AGENT,
        pycurl.CONNECTTIMEOUT: min(CONNECT_SECONDS, settings.timeout),
        pycurl.LOW_SPEED_LIMIT: 1,
        pycurl.LOW_SPEED_TIME: settings.timeout,
        pycurl.TCP_KEEPALIVE: 1,
    }
    if settings.ca_file:
        if not os.path.isfile(path := home.resolve(settings.ca_file)):
            raise AgentError(f"The file that ca_file names is missing: {path}")
        chosen |= {pycurl.CAINFO: os.fsencode(path), pycurl.PROXY_CAINFO: os.fsencode(path)}
    elif parts.scheme in ("https", "ftps") or not is_loopback(parts.hostname):
        chosen |= dict.fromkeys((pycurl.CAINFO, pycurl.PROXY_CAINFO), os.fsencode(_system_authorities()))
        if sys.platform == "win32":
            chosen[pycurl.SSL_OPTIONS] = pycurl.SSLOPT_NATIVE_CA
    if settings.proxy == "none" or (not settings.proxy and is_loopback(parts.hostname)):
        chosen[pycurl.PROXY] = ""
    elif settings.proxy:
        chosen |= {pycurl.PROXY: settings.proxy.encode(), pycurl.NOPROXY: ""}
    return chosen


def is_lasting(code: int) -> bool:
    """Whether trying again is pointless until someone changes something."""
    return code in _LASTING


def explain(code: int, detail: str) -> str:
    words = _LASTING.get(code) or _PASSING.get(code) or "The connection failed."
    return f"{words} ({detail})" if detail else words


@lru_cache(maxsize=4096)
def http_date(text: str) -> int | None:
    """Return the seconds since the epoch of a date in a header, or `None` if it is none."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        parts = parsedate_tz(text)
        return mktime_tz(parts) if parts and 1970 <= parts[0] <= 9000 else None
    except (ValueError, OverflowError):
        return None
