"""Ray actors, behind the interface in ``base``."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import ray

from ruler_dist.cluster.base import Actor, Ref
from ruler_dist.errors import RulerError, RunError

T = TypeVar("T")


class RayCluster:
    """Each actor takes one logical CPU, and one that computes takes ``gpu_share`` of a GPU."""

    def __init__(self, gpu_share: float) -> None:
        self._gpu_share = gpu_share
        self._classes: dict[type, Any] = {}

    def spawn(self, kind: type, *args: object, computes: bool = True) -> Actor:
        if kind not in self._classes:
            self._classes[kind] = ray.remote(kind)
        gpus = self._gpu_share if computes else 0
        return _RayActor(self._classes[kind].options(num_cpus=1, num_gpus=gpus).remote(*args))

    def share(self, value: T) -> Ref[T]:
        return cast(Ref[T], ray.put(value))

    def get(self, ref: Ref[T]) -> T:
        try:
            return cast(T, ray.get(cast(Any, ref)))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, RulerError):
                raise cause from None
            raise RunError("worker_failed", f"A worker failed: {error}") from error

    def first_done(self, refs: Sequence[Ref[T]]) -> Ref[T]:
        done, _ = ray.wait(cast(Any, list(refs)))
        return cast(Ref[T], done[0])


class _RayActor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        return cast(Ref[T], getattr(self._handle, method.__name__).remote(*args))
