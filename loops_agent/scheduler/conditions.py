"""Finds out why a job should not start now. Each test returns the reason, or `None`."""

import os
import socket
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from loops_agent.config.model import Config, TargetJob
from loops_agent.config.schedule import zone
from loops_agent.config.scheduler import SchedulerSettings
from loops_agent.errors import Postponed, cause
from loops_agent.home import Home
from loops_agent.net.settings import is_loopback
from loops_agent.run.run import Run

CONNECT_SECONDS = 5
_PORTS = {
    "http": (80,),
    "https": (443,),
    "ftp": (21,),
    "ftps": (21, 990),
    "sftp": (22,),
    "socks5": (1080,),
    "socks5h": (1080,),
    "postgresql": (5432,),
    "mysql": (3306,),
    "mariadb": (3306,),
    "mssql": (1433,),
    "oracle": (1521,),
}


def postponing(reason: str) -> Callable[[Run], None]:
    """The work of a run that only goes on record as postponed."""

    def work(run: Run) -> None:
        raise Postponed(reason)

    return work


def wrong_time(config: Config, name: str, now: float) -> str | None:
    job = config.jobs[name]
    if not job.conditions.between and not job.conditions.weekdays:
        return None
    timezone = config.section(SchedulerSettings).timezone_of(job)
    return job.conditions.wrong_time(datetime.fromtimestamp(now, zone(timezone) if timezone else None))


class Needs(NamedTuple):
    """The conditions that take a look at the world. Jobs with equal needs share that look."""

    on_ac_power: bool = False
    path: str = ""
    target: str = ""

    @classmethod
    def of(cls, config: Config, name: str) -> "Needs":
        job = config.jobs[name]
        target = job.target if isinstance(job, TargetJob) and job.conditions.target_reachable else ""
        return cls(job.conditions.on_ac_power, job.conditions.path_exists, target)

    def unmet(self, home: Home, config: Config) -> str | None:
        """Blocks."""
        if self.on_ac_power and _on_battery():
            return "Waiting for mains power."
        if self.path and not os.path.exists(home.resolve(self.path)):
            return f"Waiting for {home.resolve(self.path)} to exist."
        if self.target and (why := _unreachable(home, config, self.target)):
            return f"Waiting for the target “{self.target}” to be reachable: {why}."
        return None


def _on_battery() -> bool:
    import psutil

    try:
        battery = psutil.sensors_battery()
    except (AttributeError, OSError):  # the system does not tell
        return False
    return battery is not None and battery.power_plugged is False


def _unreachable(home: Home, config: Config, name: str) -> str | None:
    """Never logs in, so that a wrong password fails a run and is reported instead of being waited out."""
    target = config.targets[name]
    address, outputs = urlsplit(getattr(target, "url", "")), target.outputs(home)
    if address.scheme == "file" or not address.hostname:
        # What a target makes by itself need not be there yet, but the place for it must.
        folders = map(os.path.dirname, outputs[:1])
        return next((f"{folder} is missing" for folder in folders if not os.path.isdir(folder)), None)
    address, why = _proxy(address, getattr(target, "proxy", "none")) or address, None
    for port in (address.port,) if address.port else _PORTS.get(address.scheme.partition("+")[0], ()):
        try:
            socket.create_connection((address.hostname, port), CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            why = f"{address.hostname}: {'no answer' if isinstance(error, TimeoutError) else cause(error)}"
        else:
            return None
    return why


def _proxy(address: SplitResult, proxy: str) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass

    if not proxy and not is_loopback(address.hostname) and not proxy_bypass(address.netloc):
        proxies = getproxies()
        proxy = proxies.get(address.scheme) or proxies.get("all", "")
    return None if proxy in ("", "none") else urlsplit(proxy if "://" in proxy else f"http://{proxy}")
