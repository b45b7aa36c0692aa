"""Ray actors, behind the interface in ``cluster``."""

import functools
import socket
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import ray
from ray import exceptions
from ray.experimental import internal_kv
from ray.util import metrics
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ruler_dist.core.errors import RulerError, RunError
from ruler_dist.runtime.cluster import Actor, ActorPlace, Board, LostError, Needs, Ref

T = TypeVar("T")

_LOSSES = (
    exceptions.RayActorError,
    exceptions.ObjectLostError,
    exceptions.NodeDiedError,
    exceptions.OutOfMemoryError,
)


class RayCluster:
    """Ray restarts nothing here. A restarted trainer would have lost its weights, so the driver
    replaces what is lost, and goes back to a checkpoint.
    """

    def __init__(self) -> None:
        self._gauges: dict[str, metrics.Gauge] = {}
        # A Tune trial, for one, is to start its actors within its own placement group.
        is_captured = ray.get_runtime_context().should_capture_child_tasks_in_placement_group
        self._group = ray.util.get_current_placement_group() if is_captured else None
        self.is_reservation = self._group is not None

    def spawn(self, kind: type, needs: Needs) -> Actor:
        options = {"num_cpus": needs.cpus, "num_gpus": needs.gpus}
        # Generators spread, so that a lost node takes few.
        strategy: Any = "SPREAD" if needs.cpus else "DEFAULT"
        if self._group is not None:
            strategy = PlacementGroupSchedulingStrategy(self._group)
        return _RayActor(_remote(kind).options(**options, scheduling_strategy=strategy).remote())

    def share(self, value: T) -> Ref[T]:
        return cast(Ref[T], ray.put(value))

    def get(self, ref: Ref[T]) -> T:
        try:
            return cast(T, ray.get(cast(Any, ref)))
        except exceptions.RayError as error:
            raise _translated(error) from None

    def future(self, ref: Ref[T]) -> Future[T]:
        """``ray.wait`` would take time in proportion to all the calls in flight."""
        ours = Future[T]()

        def settle(rays: Future[T]) -> None:
            if (error := rays.exception()) is None:
                ours.set_result(rays.result())
            else:
                ours.set_exception(_translated(error))

        cast(Any, ref).future().add_done_callback(settle)
        return ours

    def board(self) -> Board:
        return _RayBoard(f"ruler-dist/{uuid.uuid4().hex}/")

    def resources(self, *, free: bool = False) -> Needs:
        if self._group is not None:
            own = _assigned()
            cpus, gpus = (
                sum(bundle.get(name, 0) for bundle in self._group.bundle_specs) - own.get(name, 0)
                for name in ("CPU", "GPU")
            )
            return Needs(cpus, gpus)
        read: Any = ray.available_resources if free else ray.cluster_resources
        amounts = read()
        return Needs(amounts.get("CPU", 0), amounts.get("GPU", 0))

    def gauge(self, name: str, meaning: str, value: float) -> None:
        if name not in self._gauges:
            self._gauges[name] = metrics.Gauge(f"ruler_dist_{name}", meaning)
        self._gauges[name].set(value)


def _assigned() -> dict[str, float]:
    """What the task or the actor that called us holds itself."""
    return dict(cast(Any, ray.get_runtime_context()).get_assigned_resources())


def _translated(error: BaseException) -> Exception:
    cause = error
    while isinstance(cause, exceptions.RayTaskError):
        cause = cause.cause
    if isinstance(cause, RulerError | LostError):
        return cause
    if isinstance(cause, _LOSSES):
        return LostError(str(cause))
    return RunError("worker_failed", f"A worker failed: {error}")


@dataclass(frozen=True)
class _RayBoard:
    """The names with a prefix, in the key-value store of the cluster's head."""

    prefix: str

    def __setitem__(self, name: str, value: bytes) -> None:
        internal_kv._internal_kv_put(self.prefix + name, value)

    def __delitem__(self, name: str) -> None:
        internal_kv._internal_kv_del(self.prefix + name)

    def get(self, name: str) -> bytes | None:
        return cast(bytes | None, internal_kv._internal_kv_get(self.prefix + name))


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
    node, gpus = ray.get_runtime_context().get_node_id(), tuple(map(str, ray.get_gpu_ids()))
    return ActorPlace(node, socket.gethostname(), gpus, cast(Any, ray.util).get_node_ip_address())
