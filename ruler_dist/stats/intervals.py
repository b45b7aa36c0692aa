"""Clopper-Pearson intervals, and the sample sizes that they call for."""

import bisect
import math
from collections.abc import Callable

#: The standard errors to each side of a 95% normal interval.
Z_95 = 1.96
MOST_DRAWS = 10**15
#: A ratio and the ends of its interval, each None where there is none.
Ratio = tuple[float | None, float | None, float | None]


def interval(count: float, total: float, tail: float = 0.025) -> tuple[float, float]:
    """The interval of a share, by default at 95%."""
    low = _beta_quantile(count, total - count + 1, tail) if count else 0.0
    high = _beta_quantile(count + 1, total - count, 1 - tail) if count < total else 1.0
    return low, high


def ratio_interval(
    own: tuple[float, float, float], other: tuple[float, float, float], correlation: float = 0
) -> Ratio:
    """The ratio of two means, with its interval, from each mean with its own.

    This is the method of variance estimates recovery. Where ``other`` may be zero, the ratio has
    no upper bound.
    """
    (mean, low, high), (base, base_low, base_high) = own, other
    if base <= 0 or mean < 0:
        return None, None, None

    def terms(own_end: float, base_end: float) -> tuple[float, float, float]:
        own_part = own_end * (2 * mean - own_end)
        base_part = base_end * (2 * base - base_end)
        shared = mean * base - correlation * (mean - own_end) * (base_end - base)
        root = math.sqrt(max(0, shared**2 - own_part * base_part))
        return own_part, shared + root, base_part

    # Each bound is a root of a quadratic, in the form that cannot divide by zero there.
    own_part, middle, _ = terms(low, base_high)
    least = own_part / middle if low > 0 else 0.0
    _, middle, base_part = terms(high, base_low)
    return mean / base, least, middle / base_part if base_low > 0 else None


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
