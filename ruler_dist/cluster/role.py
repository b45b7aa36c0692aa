"""What generators, fusion and trainer share: they count their own work."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Work:
    """An actor's seconds in calls, the ``blocks`` that it searched, and the rows it measured."""

    seconds: float = 0
    blocks: int = 0
    rows: int = 0


class Role:
    def __init__(self) -> None:
        self._work = Work()

    def work(self) -> Work:
        return replace(self._work)


def timed(method: F) -> F:
    """Count a method's time as work."""

    @functools.wraps(method)
    def run(self: Role, *args: object) -> object:
        start = time.perf_counter()
        try:
            return method(self, *args)
        finally:
            self._work.seconds += time.perf_counter() - start

    return cast(F, run)
