"""What generators, fusion and trainer share: they count their own work."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Work:
    """An actor's seconds in each method, the ``blocks`` that it searched, and rows measured."""

    calls: dict[str, float] = field(default_factory=dict)
    blocks: int = 0
    rows: int = 0

    @property
    def seconds(self) -> float:
        return sum(self.calls.values())


def timed(method: F) -> F:
    """Count a method's time as work."""

    @functools.wraps(method)
    def run(self: "Role", *args: object) -> object:
        start = time.perf_counter()
        try:
            return method(self, *args)
        finally:
            calls, name = self._work.calls, method.__name__
            calls[name] = calls.get(name, 0) + time.perf_counter() - start

    return cast(F, run)


class Role:
    def __init__(self) -> None:
        self._work = Work()
        self._kept: dict[int, Sequence[object]] = {}

    def work(self) -> Work:
        return replace(self._work, calls=dict(self._work.calls))

    def keep(self, key: int, shards: Sequence[object]) -> None:
        self._kept[key] = shards

    @timed
    def on_kept(
        self, key: int, method: Callable[..., Any], arguments: Sequence[object]
    ) -> list[Any]:
        return [method(shard, *arguments) for shard in self._kept[key]]

    def close(self) -> None:
        """Let go of what others may wait on, as the end of an actor's process would."""
