"""Weighted means from sums that add up across shards, with their intervals and tests."""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.compiling import kernel
from ruler_dist.stats.intervals import interval
from ruler_dist.stats.tally import tally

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
        if weights is None:  # Every weight is 1, and so is its square.
            return _plain_sums(cells, size, np.ascontiguousarray(values))[:, [0, 0, 1, 2, 0, 1, 2]]
        terms = (each * values**power for each in (weights, weights**2) for power in range(3))
        return tally(cells, size, (np.ones(len(cells)), *terms))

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
    def variance(self) -> float:
        """The variance of the values."""
        return max(0, self.wyy / self.w - self.mean**2)

    @property
    def variance_of_mean(self) -> float:
        """The variance of the mean from sample to sample, also where weights go with values."""
        return max(0, self.wwyy - 2 * self.mean * self.wwy + self.mean**2 * self.ww) / self.w**2

    def share(self, tail: float = 0.025) -> Bounded:
        """For values of 0 and 1: the Clopper-Pearson interval, at the effective size."""
        return self.mean, *interval(self.mean * self._trials, self._trials, tail)

    def amount(self, tail: float = 0.025, least_variance: float = 0) -> Bounded:
        """Student's interval, as if the values had a variance of at least ``least_variance``."""
        from scipy.special import stdtrit

        freedom = max(1, self.size - 1)
        variance_of_mean = max(
            self.variance_of_mean * self.size / freedom, least_variance / self.size
        )
        half_width = -float(stdtrit(freedom, tail)) * math.sqrt(variance_of_mean)
        return self.mean, self.mean - half_width, self.mean + half_width

    @property
    def counts(self) -> tuple[int, int]:
        """The ones and the zeros, at the effective size."""
        ones = round(self.mean * self._trials)
        return ones, round(self._trials) - ones

    @property
    def _trials(self) -> float:
        """Fewer than ``size`` where the heavy rows are those of the rarer value."""
        if self.w == self.ww == self.rows or not (0 < self.mean < 1 and self.variance_of_mean):
            return self.size
        return min(self.size, self.mean * (1 - self.mean) / self.variance_of_mean)


@kernel
def _plain_sums(cells: Ints, size: int, values: Doubles) -> Doubles:
    """For each cell: its rows, their values and their squares."""
    sums = np.zeros((size, 3))
    for row in range(len(cells)):
        cell, value = cells[row], values[row]
        sums[cell, 0] += 1
        sums[cell, 1] += value
        sums[cell, 2] += value * value
    return sums
