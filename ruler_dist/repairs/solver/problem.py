"""What the solver is given: a model that is linear in some parameters, and constraints on it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.designs import Design
from ruler_dist.proxies.score_distribution import ScoreDistribution


class Problem(NamedTuple):
    """A change of the parameters shifts the scores by about ``gain`` times the design's product.

    ``exact_shifts`` gives the true shifts for a change and some rows' indices. The two differ
    where a link or a calibrator lies between the margin and the score.
    """

    distribution: ScoreDistribution
    design: Design
    bounds: Bounds
    gain: float
    exact_shifts: Callable[[Doubles, Ints], Doubles]


class Constraints(NamedTuple):
    """Each asks that a combination of weighted means of the outcomes is at least its ``bound``.

    ``means`` is a sparse matrix, (means, rows), and ``combinations`` is (constraints, means). One
    is met if it misses by at most its ``tolerance``.
    """

    means: Any
    combinations: Doubles
    bounds: Doubles
    tolerances: Doubles

    @classmethod
    def stacked(cls, parts: Sequence["Constraints"]) -> "Constraints":
        from scipy import linalg, sparse

        return cls(
            sparse.vstack([sparse.csr_array(part.means) for part in parts], format="csr"),
            linalg.block_diag(*(part.combinations for part in parts)),
            np.concatenate([part.bounds for part in parts]),
            np.concatenate([part.tolerances for part in parts]),
        )

    def values(self, outcomes: Doubles) -> Doubles:
        return np.asarray(np.einsum("cm,m->c", self.combinations, self.means @ outcomes))

    def violations(self, outcomes: Doubles) -> Doubles:
        """By how much each is missed. It is negative where there is room."""
        return self.bounds - self.values(outcomes)
