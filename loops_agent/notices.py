"""The list of the agent's own problems, which belong to no job."""

from collections.abc import Callable, Iterable, Iterator

from loops_agent.text import safe


class Notices:
    """*log* is told of each new one. Use it on the reactor's thread."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._log = log
        self._texts: dict[str, str] = {}
        self._providers: list[Callable[[], Iterable[str]]] = []

    def set(self, subject: str, text: str | None) -> None:
        """Replace the notice on *subject*. Without a *text*, the problem has ended."""
        if not text:
            self._texts.pop(subject, None)
        elif self._texts.get(subject) != text:
            self._texts[subject] = text
            self._log(text)

    def include(self, provider: Callable[[], Iterable[str]]) -> None:
        """List the problems of a part that works on other threads."""
        self._providers.append(provider)

    def __iter__(self) -> Iterator[str]:
        return map(safe, [*self._texts.values(), *(text for provider in self._providers for text in provider())])
