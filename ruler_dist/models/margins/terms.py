"""What is asked of a readable model, in terms of the matrix that its last step is given."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints, Mask
from ruler_dist.engines.trees.forest import Replacement
from ruler_dist.models.margins.parameters import AdditiveParameters

#: The one setting that changes nothing.
UNCHANGED: Replacement = (np.empty(0, np.int64), np.empty((1, 0)))


class MarginLink(NamedTuple):
    """What a margin times ``factor`` is: an amount, its logarithm, its square root or a logit.

    Under ``one_vs_rest``, each class's margin is the logit of that class against all others.
    """

    name: Literal["amount", "log", "sqrt", "logit", "one_vs_rest"]
    factor: float = 1.0


class Varied(NamedTuple):
    """A feature that is averaged over, as the model's ``columns`` hold it.

    Attributes:
        settings: Its cells in each setting: (settings, columns).
        values: For a linked feature, its cells for each value that it may take.
        moves: Which of those values are the link's. A row with any other keeps it.
    """

    columns: Ints
    settings: Doubles
    values: Doubles | None = None
    moves: Mask | None = None


class Terms(AdditiveParameters):
    """Trees or coefficients that are read in full, so that ruler-dist can compute with them."""

    scale: MarginLink

    @abstractmethod
    def slack(self, matrix: Doubles) -> float:
        """The most by which rounding can make the library's own margins differ."""

    @abstractmethod
    def margins(
        self, matrix: Doubles, replacements: Sequence[Replacement], *, only_ends: bool = False
    ) -> list[Doubles]:
        """For each replacement, shape (settings, rows, outputs).

        With ``only_ends``, the least and the greatest margin stand in place of the settings.
        """

    def own_margins(self, matrix: Doubles) -> Doubles:
        """Shape (rows, outputs)."""
        return np.asarray(self.margins(matrix, [UNCHANGED])[0][0])

    def margins_beside(self, own: Doubles, matrix: Doubles, replacement: Replacement) -> Doubles:
        """As ``margins``, where the matrix's ``own_margins`` are known already."""
        return self.margins(matrix, [replacement])[0]

    @abstractmethod
    def reads(self, columns: Ints) -> bool:
        """Whether any split or coefficient reads one of the columns."""

    @abstractmethod
    def tells_apart(self, columns: Ints, values: Doubles) -> bool:
        """False only if the margin is the same for all these cells: (values, columns)."""

    @abstractmethod
    def averaged(self, features: Sequence[Varied], weights: Doubles) -> Self:
        """The terms of the mean margin, over settings that have these weights."""
