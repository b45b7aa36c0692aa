"""Weighted means from sums that add up across shards, with their intervals and tests."""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.evaluation.intervals import interval

#: A mean, and the two ends of its interval.
Bounded = tuple[float, float, float]


class Moments(NamedTuple):
    """Sums over some rows, each of which has a weight w and a value y."""

    rows: float
    w: float
    wy: float
    wyy: float
    ww: float
    wwy: float
    wwyy: float

    @classmethod
    def by_cell(cls, cells: Ints, size: int, values: Doubles, weights: Doubles | None) -> Doubles:
        """The moments of the rows in each of ``size`` cells: (size, moments)."""
        rows = np.bincount(cells, minlength=size).astype(np.float64)
        if weights is None:
            sums = [rows, np.bincount(cells, values, size), np.bincount(cells, values**2, size)] * 2
        else:
            terms = (each * values**power for each in (weights, weights**2) for power in range(3))
            sums = [np.bincount(cells, term, size) for term in terms]
        return np.column_stack([rows, *sums])

    @classmethod
    def of(cls, sums: Doubles) -> "Moments":
        """Those of all the cells of ``sums`` together."""
        return cls(*sums.reshape(-1, len(cls._fields)).sum(axis=0).tolist())

    @property
    def mean(self) -> float:
        return self.wy / self.w

    @property
    def size(self) -> float:
        """How many rows of equal weight would tell as much (Kish's effective sample size)."""
        return self.w**2 / self.ww

    @property
    def spread(self) -> float:
        """The variance of the values."""
        return max(0, self.wyy / self.w - self.mean**2)

    @property
    def doubt(self) -> float:
        """The variance of the mean from sample to sample, also where weights go with values."""
        return max(0, self.wwyy - 2 * self.mean * self.wwy + self.mean**2 * self.ww) / self.w**2

    def share(self, tail: float = 0.025) -> Bounded:
        """For values of 0 and 1: the Clopper-Pearson interval, at the effective size."""
        return self.mean, *interval(self.mean * self._trials, self._trials, tail)

    def amount(self, tail: float = 0.025, least_spread: float = 0) -> Bounded:
        """Student's interval, as if the values had a variance of at least ``least_spread``."""
        from scipy.special import stdtrit

        freedom = max(1, self.size - 1)
        doubt = max(self.doubt * self.size / freedom, least_spread / self.size)
        reach = -float(stdtrit(freedom, tail)) * math.sqrt(doubt)
        return self.mean, self.mean - reach, self.mean + reach

    @property
    def counts(self) -> tuple[int, int]:
        """The ones and the zeros, at the effective size."""
        ones = round(self.mean * self._trials)
        return ones, round(self._trials) - ones

    @property
    def _trials(self) -> float:
        """Fewer than ``size`` where the heavy rows are those of the rarer value."""
        if self.w == self.ww == self.rows or not (0 < self.mean < 1 and self.doubt):
            return self.size
        return min(self.size, self.mean * (1 - self.mean) / self.doubt)


def standardised_difference(own: Moments, other: Moments) -> float | None:
    """Cohen's d: the difference of two means, in their pooled standard deviation."""
    squares = own.size * own.spread + other.size * other.spread
    freedom = own.size + other.size - 2
    # What is left of equal values is rounding.
    if freedom <= 0 or squares <= 1e-12 * (own.size * own.mean**2 + other.size * other.mean**2):
        return None
    return (own.mean - other.mean) / math.sqrt(squares / freedom)


def welch_test(own: Moments, other: Moments) -> float | None:
    """The two-sided p-value of equal means."""
    from scipy.special import stdtr

    if min(own.size, other.size) < 2:
        return None
    one, two = (each.doubt * each.size / (each.size - 1) for each in (own, other))
    if not one + two:
        return None
    freedom = (one + two) ** 2 / (one**2 / (own.size - 1) + two**2 / (other.size - 1))
    return 2 * float(stdtr(freedom, -abs(own.mean - other.mean) / math.sqrt(one + two)))


def fisher_test(own: tuple[int, int], other: tuple[int, int]) -> float:
    """The two-sided p-value of equal rates, from each group's ones and zeros.

    It is SciPy's ``fisher_exact``, whose module takes longer to import than a small audit to run.
    """
    ones, size, total = own[0] + other[0], sum(own), sum(own) + sum(other)
    # Further from the expected count, a table's chance is too small for a float.
    expected = ones * size / total
    reach = 40 * math.sqrt(expected) + 200
    first = max(0, ones + size - total, math.floor(expected - reach))
    last = min(ones, size, math.ceil(expected + reach))
    if not first <= own[0] <= last:
        return 0.0
    k = np.arange(first, last, dtype=np.float64)
    steps = np.log((ones - k) * (size - k) / ((k + 1) * (total - ones - size + k + 1)))
    logs = np.concatenate([[0], np.cumsum(steps)])
    chances = np.exp(logs - logs.max())
    as_rare = chances <= chances[own[0] - first] * (1 + 1e-9)
    return float(chances[as_rare].sum() / chances.sum())
