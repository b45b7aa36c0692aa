"""Actors as threads of this process. The kernels and torch release the GIL while they compute."""

import math
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from ruler_dist.runtime.cluster import Actor, ActorPlace, InProcess, Needs, Ref
from ruler_dist.runtime.role import Role

T = TypeVar("T")


def usable_cores() -> int:
    """Those that the process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(
        1, min(cores or 1, math.ceil(min(_quotas(Path("/sys/fs/cgroup")), default=cores or 1)))
    )


def _quotas(root: Path) -> Iterator[float]:
    """In cores: those of cgroup version 2, from the process's own group up, and of version 1."""
    groups = [root]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        groups += [root / each for each in (own, *own.parents)]
    files = [[each / "cpu.max"] for each in groups]
    files.append([root / "cpu" / f"cpu.cfs_{name}_us" for name in ("quota", "period")])
    for parts in files:
        with suppress(OSError, ValueError):  # No quota is written as "max", or as -1.
            quota, period = map(float, " ".join(each.read_text() for each in parts).split())
            yield from [quota / period] * (quota > 0)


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
