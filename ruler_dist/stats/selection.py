"""Selecting a fixed share of some rows, by their ranks."""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles

# The share of the rows, on each side of the cut, that tell how many cross it as scores move.
_NEAR = 0.05
# A weighted quantile is looked for in one of so many bins, so that only that bin is sorted.
_BINS = 1024


class Cut(NamedTuple):
    """Rows that rank above the ``edge`` are selected, and this ``tied_share`` of those at it."""

    edge: float
    tied_share: float

    @classmethod
    def of(cls, ranks: Doubles, share: float, weights: Doubles) -> "Cut":
        """The one that selects a ``share`` of these rows."""
        edge = cut_for(ranks, share, weights)
        left = share * weights.sum() - weights[ranks > edge].sum()
        return cls(edge, float(np.clip(left / (weights[ranks == edge].sum() or 1), 0, 1)))

    def __call__(self, ranks: Doubles) -> Doubles:
        return np.asarray((ranks > self.edge) + (ranks == self.edge) * self.tied_share)


def cut_for(ranks: Doubles, share: float, weights: Doubles) -> float:
    """The lowest rank among the highest ``share`` of the rows."""
    least = min(1, max(0, 1 - share + 1e-9))
    if (weights == weights[0]).all():  # Much quicker, as it needs no sorting.
        return float(np.quantile(ranks, least, method="inverted_cdf"))
    low, high = ranks.min(), ranks.max()
    if len(ranks) > _BINS and 0 < high - low < np.inf and least:
        bins = ((ranks - low) / (high - low) * _BINS).astype(np.int64)
        sums = np.append(0, np.bincount(bins, weights).cumsum())
        wanted = least * sums[-1]
        after = int(np.searchsorted(sums, wanted))
        least = (wanted - sums[after - 1]) / (sums[after] - sums[after - 1])
        ranks, weights = ranks[bins == after - 1], weights[bins == after - 1]
    return float(np.quantile(ranks, least, weights=weights, method="inverted_cdf"))


def selection(ranks: Doubles, share: float, weights: Doubles) -> Doubles:
    """1 for the highest ``share`` of the rows. Those that tie at the edge share what is left."""
    return Cut.of(ranks, share, weights)(ranks)


def crossing_rates(ranks: Doubles, share: float, weights: Doubles) -> Doubles:
    """How fast each row's chance of being selected grows with its rank, on average."""
    near = min(_NEAR, share / 2, (1 - share) / 2)
    low, high = (cut_for(ranks, each, weights) for each in (share + near, share - near))
    return np.asarray(
        ((low <= ranks) & (ranks <= high)) / max(high - low, 0.01 * ranks.std(), 1e-9)
    )
