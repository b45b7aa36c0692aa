"""Ray actors, behind the interface in ``base``."""

import functools
import socket
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import ray
from ray import exceptions
from ray.util import metrics

from ruler_dist.core.errors import RulerError, RunError
from ruler_dist.runtime.cluster import Actor, ActorPlace, LostError, Needs, Ref

T = TypeVar("T")

_LOSSES = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.NodeDiedError)


class RayCluster:
    """Ray restarts nothing here. A restarted trainer would have lost its weights, so the driver
    replaces what is lost, and goes back to a checkpoint.
    """

    def __init__(self) -> None:
        self._gauges: dict[str, metrics.Gauge] = {}

    def spawn(self, kind: type, needs: Needs) -> Actor:
        options = {"num_cpus": needs.cpus, "num_gpus": needs.gpus}
        # Generators spread, so that a lost node takes few.
        strategy = "SPREAD" if needs.cpus else "DEFAULT"
        return _RayActor(_remote(kind).options(**options, scheduling_strategy=strategy).remote())

    def share(self, value: T) -> Ref[T]:
        return cast(Ref[T], ray.put(value))

    def get(self, ref: Ref[T]) -> T:
        try:
            return cast(T, ray.get(cast(Any, ref)))
        except exceptions.RayError as error:
            cause: BaseException = error
            while isinstance(cause, exceptions.RayTaskError):
                cause = cause.cause
            if isinstance(cause, RulerError):
                raise cause from None
            if isinstance(cause, (*_LOSSES, exceptions.OutOfMemoryError)):
                raise LostError(str(cause)) from error
            raise RunError("worker_failed", f"A worker failed: {error}") from error

    def first_done(self, refs: Sequence[Ref[T]], seconds: float | None = None) -> Ref[T] | None:
        done, _ = ray.wait(cast(Any, list(refs)), timeout=seconds)
        return cast(Ref[T], done[0]) if done else None

    def resources(self, *, free: bool = False) -> Needs:
        read: Any = ray.available_resources if free else ray.cluster_resources
        amounts = read()
        return Needs(amounts.get("CPU", 0), amounts.get("GPU", 0))

    def gauge(self, name: str, meaning: str, value: float) -> None:
        if name not in self._gauges:
            self._gauges[name] = metrics.Gauge(f"ruler_dist_{name}", meaning)
        self._gauges[name].set(value)


class _RayActor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        return cast(Ref[T], getattr(self._handle, method.__name__).remote(*args))

    def place(self) -> Ref[ActorPlace]:
        return cast(Ref[ActorPlace], self._handle.place.remote())

    def end(self) -> None:
        ray.kill(self._handle)


@functools.cache
def _remote(kind: type) -> Any:
    """The actor class keeps the role's name, which ``ps`` and Ray's tools show."""
    return ray.remote(
        type(kind.__name__, (kind,), {"place": _place, "__module__": kind.__module__})
    )


def _place(_: object) -> ActorPlace:
    context = ray.get_runtime_context()
    return ActorPlace(
        context.get_node_id(), socket.gethostname(), tuple(map(str, ray.get_gpu_ids()))
    )
