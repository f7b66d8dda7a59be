"""Checks a whole configuration."""

import re
import socket
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from loops_agent import registry
from loops_agent.config.convert import Problems, as_table, convert, registered, suggestion
from loops_agent.config.model import Config, Job, SourceJob, TargetJob
from loops_agent.errors import ConfigError
from loops_agent.home import Home

_NAME = re.compile(r"\w(?:[\w .-]{0,98}[\w-])?")
_COMMON_HOST_NAMES = {"", "localhost", "unknown", "ubuntu", "debian", "fedora", "raspberrypi", "mac", "macbook-pro"}


def check_name(name: Any) -> None:
    """Names of jobs, targets and the machine become parts of addresses."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError("A name has up to 100 letters, digits, spaces, dots and hyphens, and starts with no sign.")


def default_machine(home: Home) -> str:
    """The host name, made unique if many computers have it. It is kept, as a change would send everything again."""
    kept = home.path / "machine"
    if not kept.exists():
        import secrets

        from loops_agent.durable import replacing

        name = re.sub(r"[^\w-]", "", socket.gethostname().partition(".")[0]).strip("-")
        with replacing(kept) as file:
            file.write((f"pc-{secrets.token_hex(3)}" if name.lower() in _COMMON_HOST_NAMES else name).encode())
    return kept.read_text("utf-8")


def job_model(table: Any) -> tuple[type[Job], dict[str, Any]]:
    """The model of a job, which its kind and its source decide, and the keys for it."""
    model, rest = registered("jobs", table, "kind", "crawl")
    if issubclass(model, SourceJob) and "source" in rest:
        problems = Problems()
        with problems.under("source"):
            model = registered("crawlers", rest["source"])[0].job_model or model
        problems.raise_any()
    return model, rest


def parse(document: dict[str, Any], home: Home) -> Config:
    """Raises `ConfigError` with every problem found."""
    problems, tables = Problems(), {}
    machine = document["machine"] if "machine" in document else default_machine(home)
    config = Config(machine, {}, {})
    with problems.under("machine"):
        check_name(machine)
    for key, value in document.items():
        with problems.under(key):
            if key in ("targets", "jobs"):
                tables[key] = as_table(value)
            elif key in registry.names("sections"):
                with suppress(registry.LoadError):  # a broken plug-in must not stop the other jobs
                    config.sections[key] = convert(registry.load("sections", key), value, f"settings/{key}")
            elif key != "machine":
                known = ["machine", "targets", "jobs", *registry.names("sections")]
                raise ValueError(f"There is no such key. {suggestion(key, known)}")

    targets = {"local": {"type": "loops", "url": home.site.as_uri()}, **tables.get("targets", {})}
    unloadable = {}
    for name, table in targets.items():
        with problems.under(f"targets.{name}"):
            check_name(name)
            try:
                config.targets[name] = convert(*registered("transporters", table), f"targets/{name}")
            except registry.LoadError as error:
                unloadable[name] = str(error)

    jobs = tables.get("jobs", {})
    for name, table in jobs.items():
        with problems.under(f"jobs.{name}"):
            check_name(name)
            try:
                job = convert(*job_model(table), f"jobs/{name}")
            except registry.LoadError as error:
                config.disabled[name] = str(error)
                continue
            for following in job.then:
                if following not in jobs:
                    raise ConfigError({"then": f"There is no job “{following}”. {suggestion(following, jobs)}"})
            if isinstance(job, TargetJob) and job.target not in config.targets:
                if job.target not in targets:
                    hint = suggestion(job.target, targets)
                    raise ConfigError({"target": f"There is no target “{job.target}”. {hint}"})
                config.disabled[name] = unloadable.get(job.target, "")  # else the target has a problem listed
                continue
            if job.conditions.target_reachable and not isinstance(job, TargetJob):
                raise ConfigError({"conditions.target_reachable": "This kind of job has no target."})
            job.check_against(config)
            config.jobs[name] = job

    for name, target in config.targets.items():
        with problems.under(f"targets.{name}"):
            target.check_against(config)

    for key, section in config.sections.items() if not problems and not unloadable else ():
        if check_against := getattr(section, "check_against", None):
            with problems.under(key):
                check_against(config)

    try:
        TopologicalSorter({name: job.then for name, job in config.jobs.items()}).prepare()
    except CycleError as error:
        circle = error.args[1][::-1]
        problems[f"jobs.{circle[0]}.then"] = f"These jobs would start each other for ever: {' → '.join(circle)}."
    problems.raise_any()
    return config
