"""What the loops need from the place where actors live, and its simplest form."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class Ref(Generic[T]):
    """A value that may not be ready, or may be elsewhere. An actor that is passed one gets T."""


class Actor(Protocol):
    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        """Queue a call to one of the actor's methods. Calls run in the order they were made."""


class Cluster(Protocol):
    def spawn(self, kind: type, *args: object, computes: bool = True) -> Actor:
        """Start ``kind(*args)``. One that ``computes`` holds a replica, and may get a GPU."""

    def share(self, value: T) -> Ref[T]:
        """Store a value once, for many calls."""

    def get(self, ref: Ref[T]) -> T:
        """Wait for a value, or raise the error that took its place."""

    def first_done(self, refs: Sequence[Ref[T]]) -> Ref[T]:
        """Wait until any is ready."""


class InProcess:
    """Actors are plain objects, and each call runs at once."""

    def spawn(self, kind: type, *args: object, computes: bool = True) -> Actor:
        return _Object(kind(*map(_resolve, args)))

    def share(self, value: T) -> Ref[T]:
        return _Ready(value)

    def get(self, ref: Ref[T]) -> T:
        value: T = _resolve(ref)
        return value

    def first_done(self, refs: Sequence[Ref[T]]) -> Ref[T]:
        return refs[0]


class _Ready(Ref[T]):
    def __init__(self, value: T) -> None:
        self.value = value


class _Object:
    def __init__(self, target: object) -> None:
        self._target = target

    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        return _Ready(method(self._target, *map(_resolve, args)))


def _resolve(argument: object) -> Any:
    return argument.value if isinstance(argument, _Ready) else argument
