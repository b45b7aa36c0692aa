"""What the loops need from the place where actors live, and its simplest form."""

import socket
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

T = TypeVar("T")


class Ref(Generic[T]):
    """A value that may not be ready, or may be elsewhere. An actor that is passed one gets T."""


class LostError(Exception):
    """An actor, a node or a value is gone. Doing the work again may succeed."""


@dataclass(frozen=True)
class ActorPlace:
    """Where an actor lives: its node's id, host name and IP address, and the GPUs it was given."""

    node: str
    host: str
    gpus: tuple[str, ...] = ()
    address: str = "127.0.0.1"


@dataclass(frozen=True)
class Needs:
    """The shares of a core and of a GPU that an actor takes."""

    cpus: float = 0
    gpus: float = 0


class Actor(Protocol):
    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        """Queue a call to one of the actor's methods. Calls run in the order they were made."""

    def place(self) -> Ref[ActorPlace]:
        """A call like any other, so it also shows whether the actor is there."""

    def end(self) -> None:
        """End the actor, or give up waiting for it."""


class Board(Protocol):
    """Small values by name, through which actors find each other."""

    def __setitem__(self, name: str, value: bytes, /) -> None: ...

    def __delitem__(self, name: str, /) -> None: ...

    def get(self, name: str, /) -> bytes | None: ...


class Cluster(Protocol):
    #: Whether it is only a share of a cluster, which cannot grow.
    is_reservation: bool

    def spawn(self, kind: type, needs: Needs) -> Actor:
        """Start ``kind()``, once there is room for it."""

    def share(self, value: T) -> Ref[T]:
        """Store a value once, for many calls."""

    def get(self, ref: Ref[T]) -> T:
        """Wait for a value, or raise the error that took its place."""

    def future(self, ref: Ref[T]) -> Future[T]:
        """The same without waiting. Its callbacks may run in another thread."""

    def board(self) -> Board:
        """An empty one, which actors can be passed."""

    def resources(self, *, free: bool = False) -> Needs:
        """All the cores and GPUs, or those that no actor or task holds."""

    def gauge(self, name: str, meaning: str, value: float) -> None:
        """Publish a figure among the cluster's own metrics."""


class InProcess:
    """Actors are plain objects, and each call runs at once."""

    is_reservation = False

    def spawn(self, kind: type, needs: Needs) -> Actor:
        return _Object(kind())

    def share(self, value: T) -> Ref[T]:
        return _Ready(value)

    def get(self, ref: Ref[T]) -> T:
        value: T = _resolve(ref)
        return value

    def future(self, ref: Ref[T]) -> Future[T]:
        future = Future[T]()
        future.set_result(self.get(ref))
        return future

    def board(self) -> Board:
        return dict[str, bytes]()

    def resources(self, *, free: bool = False) -> Needs:
        return Needs(cpus=1)

    def gauge(self, name: str, meaning: str, value: float) -> None:
        """One process has no metrics."""


@dataclass(eq=False)
class _Ready(Ref[T]):
    value: T


class _Object:
    def __init__(self, target: object) -> None:
        self._target = target

    def call(self, method: Callable[..., T], *args: object) -> Ref[T]:
        return _Ready(method(self._target, *map(_resolve, args)))

    def place(self) -> Ref[ActorPlace]:
        return _Ready(ActorPlace("local", socket.gethostname()))

    def end(self) -> None:
        self._target = None


def _resolve(argument: object) -> Any:
    return argument.value if isinstance(argument, _Ready) else argument
