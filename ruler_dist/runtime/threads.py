"""Actors as threads of this process. The kernels and torch release the GIL while they compute."""

import socket
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

from ruler_dist.runtime.cluster import Actor, ActorPlace, InProcess, Needs, Ref
from ruler_dist.runtime.role import Role

T = TypeVar("T")


def usable_cores() -> int:
    """Those that the process may run on, within its container's quota."""
    import joblib

    return int(joblib.cpu_count())


class Threads(InProcess):
    """Each actor has a thread, which runs its calls in order."""

    def spawn(self, kind: type, needs: Needs) -> Actor:
        return _Thread(kind())

    def get(self, ref: Ref[T]) -> T:
        return cast(T, ref.result()) if isinstance(ref, Future) else super().get(ref)

    def future(self, ref: Ref[T]) -> Future[T]:
        return ref if isinstance(ref, Future) else super().future(ref)


class _Thread:
    def __init__(self, target: Role) -> None:
        self._target, self._executor = target, ThreadPoolExecutor(1, type(target).__name__)

    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        def run() -> T:
            return method(self._target, *map(Threads().get, cast(Any, args)))

        return cast(Ref[T], self._executor.submit(run))

    def place(self) -> Ref[ActorPlace]:
        return self.call(lambda _: ActorPlace("local", socket.gethostname()))

    def end(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._target.close()
