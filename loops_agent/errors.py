"""Expected failures, named for what the caller should do next. Their messages are written for users."""


class AgentError(Exception):
    """Something that the user can understand and mend. It is shown without a traceback."""


class ConfigError(AgentError):
    """Settings are wrong. `problems` maps each dotted key to its cause; the key of the whole is empty."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("\n".join(f"{key}: {cause}" if key else cause for key, cause in problems.items()))
        self.problems = problems


class NoSuchTable(AgentError):
    """There is no job, target or section of that name."""


class ItemError(AgentError):
    """This item failed. It stays pending, and the others go on."""


class NotYet(ItemError):
    """The item is being written. Ask again in `seconds`."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Gone(ItemError):
    """The source no longer offers this item, so nothing is pending."""


class SourceUnavailable(AgentError):
    """The source cannot be read. The run fails, and nothing counts as deleted."""


class TargetUnavailable(AgentError):
    """The target takes nothing at present. What it has not confirmed stays pending."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Postponed(AgentError):
    """The job should not run now."""


class Cancelled(Exception):
    """The run was told to stop."""


def cause(error: BaseException) -> str:
    """What to tell the user about *error*."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}"


class Conflict(ItemError):
    """Someone else has changed the item at the target, and the user must say whether to replace it."""


class NameTaken(ItemError):
    """The target takes the item's path for that of another one."""
