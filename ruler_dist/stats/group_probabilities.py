"""Groups that are known only by each row's chance of belonging to them.

There are two estimates of a group's mean outcome. The *weighted* one is the mean over all rows,
each weighted by its chance, and tends to understate a gap. The *linear* one is the regression of
the outcome on the probabilities, and tends to overstate it. Both, with their sampling errors,
follow from sums of products of a row's probabilities and its outcome, which add across shards.
"""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.stats.moments import Bounded

_ROWS_AT_ONCE = 2048
# Below this share of the largest, a direction of the probabilities is only their rounding.
_LEAST_SPREAD = 1e-10


def probability_products(probabilities: Doubles, outcomes: Doubles, weights: Doubles) -> Doubles:
    """Flat sums. ``probabilities`` is (rows, groups), and all zero for a row that has none.

    With a row's probabilities and its outcome as one vector, these are the sums of the products of
    every two entries times the weight, and then of every four times the squared weight.
    """
    terms = np.column_stack([probabilities, outcomes * probabilities.any(axis=1)])
    size = terms.shape[1] ** 2
    twos, fours = np.zeros(size), np.zeros((size, size))
    for start in range(0, len(terms), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        pairs = np.einsum("r,ri,rj->rij", weights[some], terms[some], terms[some]).reshape(-1, size)
        twos += pairs.sum(axis=0)
        fours += pairs.T @ pairs
    return np.concatenate([twos, fours.ravel()])


class Estimate(NamedTuple):
    """Each group's mean outcome, NaN where the rows do not tell it, and their ``covariance``."""

    means: Doubles
    covariance: Doubles

    def bounded(self, group: int, tail: float, *, is_share: bool) -> Bounded | None:
        """With the normal interval. A share is brought within 0 and 1 first."""
        from scipy.special import ndtri

        if math.isnan(mean := float(self.means[group])):
            return None
        if is_share:
            mean = min(1, max(0, mean))
        half_width = -float(ndtri(tail)) * self._error(group)
        return mean, mean - half_width, mean + half_width

    def correlation(self, one: int, other: int) -> float:
        errors = self._error(one) * self._error(other)
        return float(np.clip(self.covariance[one, other] / errors, -1, 1)) if errors else 0

    def _error(self, group: int) -> float:
        return math.sqrt(max(0, self.covariance[group, group]))


class Products:
    """The ``probability_products`` of all rows, for an attribute with so many ``groups``."""

    def __init__(self, sums: Doubles, groups: int) -> None:
        size = groups + 1
        twos = sums[: size**2].reshape(size, size)
        self._of_probabilities = twos[:-1, :-1]
        self._with_outcome = twos[:-1, -1]
        # A residual is always taken times a chance, so the outcome is needed in two places only.
        self._fours = sums[size**2 :].reshape((size,) * 4)[:-1, :, :-1, :]

    def weighted(self) -> Estimate:
        totals = self._of_probabilities.sum(axis=1)
        inverse = np.diag(np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0))
        means = inverse @ self._with_outcome
        # A row's probabilities sum to one, so this fits each row with the group's own mean.
        fits = np.repeat(means[:, None], len(means), axis=1)
        return Estimate(np.where(totals > 0, means, np.nan), self._covariance(inverse, fits))

    def linear(self) -> Estimate:
        """Groups whose probabilities keep in step from row to row cannot be told apart."""
        inverse = np.asarray(np.linalg.pinv(self._of_probabilities, _LEAST_SPREAD, hermitian=True))
        means = inverse @ self._with_outcome
        is_told = np.diag(inverse @ self._of_probabilities) > 1 - 1e-4
        fits = np.tile(means, (len(means), 1))
        return Estimate(np.where(is_told, means, np.nan), self._covariance(inverse, fits))

    def _covariance(self, inverse: Doubles, fits: Doubles) -> Doubles:
        """White's sandwich. A row's residual for group g is its outcome less its fit by fits[g]."""
        residuals = np.column_stack([-fits, np.ones(len(fits))])
        meat = np.einsum("gi,gihj,hj->gh", residuals, self._fours, residuals)
        return np.asarray(inverse @ meat @ inverse)
