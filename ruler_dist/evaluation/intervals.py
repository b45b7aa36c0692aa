"""Clopper-Pearson intervals, and the sample sizes that they call for."""

import bisect
import math
from collections.abc import Callable

MOST_DRAWS = 10**15


def interval(count: float, total: int, tail: float = 0.025) -> tuple[float, float]:
    """The interval of a share, by default at 95%."""
    low = _beta_quantile(count, total - count + 1, tail) if count else 0.0
    high = _beta_quantile(count + 1, total - count, 1 - tail) if count < total else 1.0
    return low, high


def ratio_interval(
    own: tuple[float, float, float], other: tuple[float, float, float]
) -> tuple[float | None, float | None, float | None]:
    """The ratio of two independent means, with its interval, from each mean with its own.

    This is the method of variance estimates recovery. ``other`` is the larger, so 1 is the most.
    """
    (mean, low, high), (base, base_low, base_high) = own, other
    if base <= 0 or mean < 0:
        return None, None, None

    def bound(own_end: float, base_end: float, sign: int) -> float:
        own_part, base_part = own_end * (2 * mean - own_end), base_end * (2 * base - base_end)
        root = math.sqrt(max(0, (mean * base) ** 2 - own_part * base_part))
        # Two forms of one root of a quadratic. Each is taken where it cannot divide by zero.
        if sign < 0:
            return own_part / (mean * base + root) if mean else 0.0
        return min(1.0, (mean * base + root) / base_part) if base_part > 0 else 1.0

    return mean / base, max(0.0, bound(low, base_high, -1)), bound(high, base_low, 1)


def size_to_pass(rate: float, limit: float) -> int:
    """The least sample in which this rate has its upper bound within ``limit``."""
    return _least(lambda total: interval(rate * total, total)[1] <= limit)


def pilot_size(width: float) -> int:
    """Enough draws to tell a rate near zero, which needs few, from one that needs many."""
    return max(2000, math.ceil(10 / width))


def size_for_width(width: float, counts: list[int], total: int) -> int:
    """The draws that give each interval this width, at any rate that a pilot leaves plausible."""
    plausible = (interval(count, total, tail=0.0005) for count in counts)
    worst = max(min(high, 1 - low, 0.5) for low, high in plausible)

    def is_enough(size: int) -> bool:
        # The next sample's own rate may lie further out still.
        count = min(size / 2, worst * size + 2 * math.sqrt(worst * size))
        low, high = interval(count, size)
        return high - low <= width

    return _least(is_enough)


def _beta_quantile(a: float, b: float, level: float) -> float:
    """SciPy 1.17's inverse is far off for some arguments, such as a = 1000, so it is checked."""
    from scipy.special import betainc, betaincinv

    quantile = float(betaincinv(a, b, level))
    if abs(betainc(a, b, quantile) - level) <= 1e-9:
        return quantile
    low, high = 0.0, 1.0
    while low < (quantile := (low + high) / 2) < high:
        low, high = (quantile, high) if betainc(a, b, quantile) < level else (low, quantile)
    return quantile


def _least(is_enough: Callable[[int], bool]) -> int:
    return bisect.bisect_left(range(MOST_DRAWS), True, lo=1, key=is_enough)
