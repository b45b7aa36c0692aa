"""The fitted numbers of a library's model, which a repair may change and put back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ruler_dist.core.arrays import Doubles
from ruler_dist.engines.networks.mlp import State
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.designs import Design

#: For one monotone feature: the columns that it moves, each with the way that the margin must go
#: as that column rises, 1 or -1. A column that is listed with both must not matter.
Directions = frozenset[tuple[int, int]]


class UnreadableError(Exception):
    """A model cannot be read or rewritten exactly, so it is only called. The text says why."""


class Adjustable(NamedTuple):
    """Some rows' ``design``, the ``bounds`` on a change, and the parameters once ``changed``."""

    design: Design
    bounds: Bounds
    changed: Callable[[Doubles], Any]
    #: The margin that the design moves, of those that the model has.
    output: int = 0


class Member(NamedTuple):
    """One model of an ensemble, and the ``steps`` of its own pipeline."""

    steps: tuple[Any, ...]
    parameters: "AdditiveParameters"


class Parameters(ABC):
    @abstractmethod
    def state(self) -> State:
        """What a run saves of them."""

    @abstractmethod
    def loaded(self, state: State) -> Self:
        """The same model's parameters, as a ``state`` has them."""

    @abstractmethod
    def put_into(self, estimator: Any) -> None:
        """Make a copy of the library's object compute with these parameters."""

    def check_adjustable(self) -> None:  # noqa: B027
        """Raise ``UnreadableError`` if they cannot be changed."""

    @abstractmethod
    def members(self) -> list[Member]:
        """The models that they belong to."""

    @abstractmethod
    def with_members(self, parameters: Sequence[Any]) -> Self:
        """With other parameters for each of those."""


class AdditiveParameters(Parameters):
    """Leaves or coefficients, which add up to a *margin*. Columns are those of its ``matrix``."""

    def members(self) -> list[Member]:
        return [Member((), self)]

    def with_members(self, parameters: Sequence[Self]) -> Self:
        return parameters[0]

    def monotone(self) -> Mapping[int, int]:
        """By column, the monotone or sign constraints that the model states."""
        return {}

    def interactions(self) -> Sequence[Sequence[int]] | None:
        """The groups of columns that may interact, if the model states any."""
        return None

    @abstractmethod
    def matrix(self, inputs: Any) -> Doubles:
        """The numbers that the library makes of a frame or a matrix. NaN is a missing one."""

    @abstractmethod
    def adjustable(
        self, batches: Iterable[Any], output: int, monotone: Sequence[Directions]
    ) -> Adjustable:
        """The parameters of one ``output``, for the rows of some frames or matrices."""
