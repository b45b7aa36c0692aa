"""Selecting a fixed share of some rows, by their ranks."""

import numpy as np

from ruler_dist.core.arrays import Doubles

# The share of the rows, on each side of the cut, that tell how many cross it as scores move.
_NEAR = 0.05


def cut_for(ranks: Doubles, share: float, weights: Doubles) -> float:
    """The lowest rank among the highest ``share`` of the rows."""
    least = min(1, max(0, 1 - share + 1e-9))
    if (weights == weights[0]).all():  # Much quicker, as it needs no sorting.
        return float(np.quantile(ranks, least, method="inverted_cdf"))
    return float(np.quantile(ranks, least, weights=weights, method="inverted_cdf"))


def selection(ranks: Doubles, share: float, weights: Doubles) -> Doubles:
    """1 for the highest ``share`` of the rows. Those that tie at the edge share what is left."""
    edge = cut_for(ranks, share, weights)
    above, are_tied = ranks > edge, ranks == edge
    left = share * weights.sum() - weights[above].sum()
    return np.asarray(above + are_tied * np.clip(left / (weights[are_tied].sum() or 1), 0, 1))


def crossing_rates(ranks: Doubles, share: float) -> Doubles:
    """How fast each row's chance of being selected grows with its rank, on average."""
    near = min(_NEAR, share / 2, (1 - share) / 2)
    low, high = np.quantile(ranks, np.clip([1 - share - near, 1 - share + near], 0, 1))
    return np.asarray(
        ((low <= ranks) & (ranks <= high)) / max(high - low, 0.01 * ranks.std(), 1e-9)
    )
