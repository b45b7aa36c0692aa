"""How long work tells its caller what it is doing."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_LOGGER = logging.getLogger("ruler_dist")


class Progress:
    """Ignores every event. Subclass it to show them."""

    def note(self, message: str) -> None:
        """Something that the user should know, such as an assumption."""

    def stage(self, name: str, total: int | None = None) -> None:
        """A stage of ``total`` steps begins, and the one before it has ended."""

    def advance(self, detail: str = "") -> None:
        """One step of the current stage has ended."""

    def counting(self, steps: Iterable[T]) -> Iterator[T]:
        for step in steps:
            yield step
            self.advance()


class Log(Progress):
    """Hands each event to the ``ruler_dist`` logger."""

    def note(self, message: str) -> None:
        _LOGGER.info(message)

    def stage(self, name: str, total: int | None = None) -> None:
        _LOGGER.info(name)

    def advance(self, detail: str = "") -> None:
        if detail:
            _LOGGER.debug(detail)

    def warn(self, *findings: Any) -> None:
        """Log the ``message`` of each warning or gate."""
        for each in findings:
            _LOGGER.warning(each.message)
