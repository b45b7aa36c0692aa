"""Shards that workers keep between calls, so that a call need only carry a few numbers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ruler_dist.runtime.cluster import Actor
from ruler_dist.runtime.pool import WorkerPool
from ruler_dist.runtime.role import Role

S = TypeVar("S")
T = TypeVar("T")

_keys = itertools.count()


class KeptShards(Generic[S]):
    """Results come in the shards' order, whichever workers keep them.

    A single shard stays in this process, as does each one without a ``pool``.
    """

    def __init__(self, shards: Sequence[S], pool: WorkerPool | None) -> None:
        self._shards, self._key = shards, next(_keys)
        self._pool = pool if len(shards) > 1 else None
        self._keepers: list[Actor] = []
        self._recoveries: int | None = None

    def call(self, method: Callable[..., T], *arguments: object) -> list[T]:
        """``method(shard, *arguments)`` for each. A lost worker's shards are sent out again."""
        if (pool := self._pool) is None:
            return [method(shard, *arguments) for shard in self._shards]
        return pool.retrying(lambda: self._call(pool, method, arguments))

    def close(self) -> None:
        """Free the workers' memory. Nothing waits for that, so a loss does not matter."""
        for actor in self._keepers:
            actor.call(Role.keep, self._key, [])

    def _call(self, pool: WorkerPool, method: Callable[..., T], arguments: object) -> list[T]:
        if self._recoveries != pool.recoveries:
            self._hand_out(pool)
        calls = [each.call(Role.on_kept, self._key, method, arguments) for each in self._keepers]
        results: list[Any] = [None] * len(self._shards)
        for first, call in enumerate(calls):
            results[first :: len(calls)] = pool.cluster.get(call)
        return results

    def _hand_out(self, pool: WorkerPool) -> None:
        self._keepers = keepers = [each.actor for each in pool.workers[: len(self._shards)]]
        calls = [
            actor.call(Role.keep, self._key, self._shards[first :: len(keepers)])
            for first, actor in enumerate(keepers)
        ]
        for call in calls:
            pool.cluster.get(call)
        self._recoveries = pool.recoveries
