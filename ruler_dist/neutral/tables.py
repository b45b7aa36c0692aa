"""What is usual among the people who hold each value of a feature, such as a postcode."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.neutral.correction import Table
from ruler_dist.neutral.cross_fitting import FOLDS

# In standard deviations: how far beyond chance a feature's values must differ to get a table, and
# neighbouring numbers to count as codes.
_TELLING, _ROUGH = 2, 4


class Targets(NamedTuple):
    """What tables hold the means of, (rows, targets), with each row's weight and fold.

    A row of no weight takes no part.
    """

    values: Doubles
    weights: Doubles
    folds: Ints


@dataclass(frozen=True)
class ValueMeans:
    """For each of a feature's ``keys``, the means of the targets that it ``tells``.

    The targets are standard scores, by ``centres`` and ``spreads``. Each mean is shrunk towards 0
    by as much as chance explains: it is one of the ``totals`` over one of the ``sizes``, which are
    (keys, told targets) and count some imagined rows of 0.
    """

    feature: str
    keys: Doubles
    tells: Ints
    centres: Doubles
    spreads: Doubles
    totals: Doubles
    sizes: Doubles

    @classmethod
    def fit(
        cls, feature: str, keys: Doubles, places: Ints, is_kept: Mask, targets: Targets
    ) -> tuple["ValueMeans", Floats] | None:
        """The means, and each row's from the other folds. None if the feature tells nothing.

        ``places`` has each row's place among the ``keys``.
        """
        weights = targets.weights * is_kept[places]
        if not weights.any():
            return None
        weights = weights / weights[weights > 0].mean()
        cells = places * FOLDS + targets.folds

        def sums(values: Doubles) -> Doubles:
            return np.bincount(cells, values, len(keys) * FOLDS).reshape(-1, FOLDS).astype(float)

        by_fold = sums(weights)
        size = by_fold.sum(axis=1)
        pairs = (size**2).sum() - (weights**2).sum()
        centres = np.average(targets.values, axis=0, weights=targets.weights)
        spreads = np.sqrt(np.average((targets.values - centres) ** 2, 0, targets.weights)) + 1e-12
        tells, totals, sizes, held_out = [], [], [], []
        for number, target in enumerate(targets.values.T):
            weighted = weights * (target - centres[number]) / spreads[number]
            totals_by_fold = sums(weighted)
            total = totals_by_fold.sum(axis=1)
            # Over the pairs of rows that share a value, the mean product is the share of the
            # target's variance that lies between values.
            products = (total**2).sum() - (weighted**2).sum()
            if pairs < 1 or products < _TELLING * math.sqrt(2 * pairs):
                continue
            counted = size + max(0.1, pairs / products - 1)
            others = (total[:, None] - totals_by_fold) / (counted[:, None] - by_fold)
            tells.append(number)
            totals.append(total[is_kept])
            sizes.append(counted[is_kept])
            held_out.append(others.ravel()[cells])
        if not tells:
            return None
        means = cls(
            feature,
            keys[is_kept],
            np.array(tells),
            centres[tells],
            spreads[tells],
            np.transpose(totals),
            np.transpose(sizes),
        )
        return means, np.array(held_out, np.float32).T

    @property
    def table(self) -> Table:
        return Table(self.feature, self.keys.tolist(), (self.totals / self.sizes).round(4).tolist())

    def with_own(self, values: Floats, targets: Doubles, *, are_new: bool) -> Doubles:
        """Each row's means of the first few targets, with its own ``targets`` counted in."""
        told = np.count_nonzero(self.tells < targets.shape[1])
        places = np.minimum(np.searchsorted(self.keys, values), len(self.keys) - 1)
        totals, sizes = self.totals[places, :told], self.sizes[places, :told]
        if are_new:
            own = targets[:, self.tells[:told]]
            totals = totals + (own - self.centres[:told]) / self.spreads[:told]
            sizes = sizes + 1
        return np.asarray(totals / sizes * (self.keys[places] == values)[:, None])


def is_code(places: Ints, counts: Ints, targets: Targets) -> bool:
    """Whether the holders of neighbouring numbers differ by more than chance, as postcodes' do."""
    if len(counts) < 3 or len(counts) > len(places) / 2:
        return False
    chance = 1 / counts[1:] + 1 / counts[:-1]
    for target in targets.values.T:
        jumps = np.diff(np.bincount(places, target) / counts) ** 2 / chance
        if jumps.mean() > target.var() * (1 + _ROUGH * math.sqrt(3 / len(jumps))):
            return True
    return False
