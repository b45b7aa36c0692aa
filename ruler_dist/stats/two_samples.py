"""Comparing two samples: tests of equal means, an effect size, and a distance."""

import math

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.stats.moments import Moments


def standardised_difference(own: Moments, other: Moments) -> float | None:
    """Cohen's d: the difference of two means, in their pooled standard deviation."""
    squares = own.size * own.variance + other.size * other.variance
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
    one, two = (each.variance_of_mean * each.size / (each.size - 1) for each in (own, other))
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
    half_width = 40 * math.sqrt(expected) + 200
    first = max(0, ones + size - total, math.floor(expected - half_width))
    last = min(ones, size, math.ceil(expected + half_width))
    if not first <= own[0] <= last:
        return 0.0
    k = np.arange(first, last, dtype=np.float64)
    steps = np.log((ones - k) * (size - k) / ((k + 1) * (total - ones - size + k + 1)))
    logs = np.concatenate([[0], np.cumsum(steps)])
    probabilities = np.exp(logs - logs.max())
    as_rare = probabilities <= probabilities[own[0] - first] * (1 + 1e-9)
    return float(probabilities[as_rare].sum() / probabilities.sum())


def ks_distance(one: Floats, other: Floats) -> float:
    """How far apart two equally long columns' distributions lie (Kolmogorov and Smirnov)."""
    one, other = np.sort(one), np.sort(other)
    below = (np.searchsorted(each, one, side="right") for each in (one, other))
    return float(np.abs(np.subtract(*below)).max())
