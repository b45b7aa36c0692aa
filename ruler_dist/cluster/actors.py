"""Ray actors, behind the interface in ``base``."""

import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import ray
import ray.cloudpickle

from ruler_dist.cluster.base import Actor, Ref
from ruler_dist.errors import RulerError, RunError

T = TypeVar("T")


class RayCluster:
    """Each actor takes one logical CPU, and one that computes takes ``gpu_share`` of a GPU."""

    def __init__(self, gpu_share: float, cpus: float = 1) -> None:
        self._cpus = cpus
        self._gpu_share = gpu_share
        self._classes: dict[type, Any] = {}

    def spawn(self, kind: type, *args: object, computes: bool = True) -> Actor:
        if kind not in self._classes:
            self._classes[kind] = ray.remote(kind)
        gpus = self._gpu_share if computes else 0
        actors = self._classes[kind].options(num_cpus=self._cpus, num_gpus=gpus)
        with _sending_local_code():
            return _RayActor(actors.remote(*args))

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


@contextmanager
def _sending_local_code() -> Iterator[None]:
    """Send classes and functions from the user's own files whole: a worker cannot import them."""
    pickler: Any = ray.cloudpickle
    installed = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    local = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.endswith(".py")
        and Path(file).is_absolute()
        and not file.startswith(installed)
        and name.partition(".")[0] != "ruler_dist"
        and name == module.__name__
        and name not in pickler.cloudpickle.list_registry_pickle_by_value()
    ]
    for module in local:
        pickler.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in local:
            pickler.unregister_pickle_by_value(module)
