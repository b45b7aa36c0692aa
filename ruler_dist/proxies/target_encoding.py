"""What is usual among the people who hold each value of a feature, such as a postcode."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.domain.correction import Table
from ruler_dist.stats.folds import FOLDS

# The standard errors by which a feature's values must differ in a target to be encoded by it.
_ENCODED_Z = 2
# The same for neighbouring numbers, to count as codes. Every number is tested, so it is higher.
_CODE_Z = 4


class Targets(NamedTuple):
    """What tables hold the means of, (rows, targets), with each row's weight and fold.

    A row of no weight takes no part.
    """

    values: Doubles
    weights: Doubles
    folds: Ints


@dataclass(frozen=True)
class ValueMeans:
    """For each of a feature's ``keys``, the means of the targets that it ``target_indices``.

    The targets are standard scores, by ``centres`` and ``deviations``. Each mean is shrunk towards
    0 by as much as chance explains: it is one of the ``totals`` over one of the ``sizes``, which
    are (keys, told targets) and count some imagined rows of 0.
    """

    feature: str
    keys: Doubles
    target_indices: Ints
    centres: Doubles
    deviations: Doubles
    totals: Doubles
    sizes: Doubles

    @classmethod
    def fit(
        cls, feature: str, keys: Doubles, indices: Ints, is_kept: Mask, targets: Targets
    ) -> tuple["ValueMeans", Floats] | None:
        """The means, and each row's from the other folds. None if the feature tells nothing.

        ``indices`` has each row's index among the ``keys``.
        """
        weights = targets.weights * is_kept[indices]
        if not weights.any():
            return None
        weights = weights / weights[weights > 0].mean()
        cells = indices * FOLDS + targets.folds

        def sums(values: Doubles) -> Doubles:
            return np.bincount(cells, values, len(keys) * FOLDS).reshape(-1, FOLDS).astype(float)

        by_fold = sums(weights)
        size = by_fold.sum(axis=1)
        pairs = (size**2).sum() - (weights**2).sum()
        centres = np.average(targets.values, axis=0, weights=targets.weights)
        deviations = (
            np.sqrt(np.average((targets.values - centres) ** 2, 0, targets.weights)) + 1e-12
        )
        target_indices, totals, sizes, held_out = [], [], [], []
        for number, target in enumerate(targets.values.T):
            weighted = weights * (target - centres[number]) / deviations[number]
            totals_by_fold = sums(weighted)
            total = totals_by_fold.sum(axis=1)
            # Over the pairs of rows that share a value, the mean product is the share of the
            # target's variance that lies between values.
            products = (total**2).sum() - (weighted**2).sum()
            if pairs < 1 or products < _ENCODED_Z * math.sqrt(2 * pairs):
                continue
            counted = size + max(0.1, pairs / products - 1)
            others = (total[:, None] - totals_by_fold) / (counted[:, None] - by_fold)
            target_indices.append(number)
            totals.append(total[is_kept])
            sizes.append(counted[is_kept])
            held_out.append(others.ravel()[cells])
        if not target_indices:
            return None
        means = cls(
            feature,
            keys[is_kept],
            np.array(target_indices),
            centres[target_indices],
            deviations[target_indices],
            np.transpose(totals),
            np.transpose(sizes),
        )
        return means, np.array(held_out, np.float32).T

    @property
    def table(self) -> Table:
        return Table(self.feature, self.keys.tolist(), (self.totals / self.sizes).round(4).tolist())

    def with_own(self, values: Floats, targets: Doubles, *, are_new: bool) -> Doubles:
        """Each row's means of the first few targets, with its own ``targets`` counted in."""
        count = np.count_nonzero(self.target_indices < targets.shape[1])
        indices = np.minimum(np.searchsorted(self.keys, values), len(self.keys) - 1)
        totals, sizes = self.totals[indices, :count], self.sizes[indices, :count]
        if are_new:
            own = targets[:, self.target_indices[:count]]
            totals = totals + (own - self.centres[:count]) / self.deviations[:count]
            sizes = sizes + 1
        return np.asarray(totals / sizes * (self.keys[indices] == values)[:, None])


def is_code(indices: Ints, counts: Ints, targets: Targets) -> bool:
    """Whether the holders of neighbouring numbers differ by more than chance, as postcodes' do."""
    if len(counts) < 3 or len(counts) > len(indices) / 2:
        return False
    sampling_variance = 1 / counts[1:] + 1 / counts[:-1]
    for target in targets.values.T:
        jumps = np.diff(np.bincount(indices, target) / counts) ** 2 / sampling_variance
        if jumps.mean() > target.var() * (1 + _CODE_Z * math.sqrt(3 / len(jumps))):
            return True
    return False
