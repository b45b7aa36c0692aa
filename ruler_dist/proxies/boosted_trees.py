"""Gradient-boosted trees that go on from another learner's scores.

They start from a GLM that holds the groups' effects, so they need not learn those from proxies.
scikit-learn's histogram booster cannot start from given scores.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Floats, Ints
from ruler_dist.core.compiling import kernel
from ruler_dist.core.randomness import Stream
from ruler_dist.stats.glm import Link

Bins = NDArray[np.uint8]

# Inputs are standard scores or indicators, so even bins within three deviations serve them all.
_BINS = 32
_REACH = 3
# All nodes of a level share one split, as in CatBoost. Three levels let three features interact.
_DEPTH = 3
# Few trees with large steps, since they only add what a linear fit has missed.
_MOST_TREES = 60
_RATE = 0.3
# Growing stops once so many trees in a row have not helped the held-out rows.
_PATIENCE = 6
# Each tree sees a sample, so that a fit takes about as long on many rows as on few.
_ROWS_PER_TREE = 4096
# A leaf's value is shrunk as if this much more curvature, about 40 rows', had no gradient.
_RIDGE = 10.0


def binned(inputs: Floats) -> Bins:
    return np.asarray(np.clip((inputs + _REACH) * (_BINS / 2 / _REACH), 0, _BINS - 1), np.uint8)


class BoostedTrees(NamedTuple):
    """``columns`` and ``cuts`` are (trees, depth), and ``values`` is (trees, leaves)."""

    columns: Ints
    cuts: Ints
    values: Doubles

    def take(self, trees: slice) -> "BoostedTrees":
        return BoostedTrees(self.columns[trees], self.cuts[trees], self.values[trees])

    def __call__(self, bins: Bins) -> Doubles:
        return _predict(bins, *self)


class Boosting(NamedTuple):
    """What to learn. ``starts`` has every row's score so far, for each fold: (rows, folds)."""

    link: Link
    bins: Bins
    starts: Doubles
    targets: Doubles
    weights: Doubles
    folds: Ints
    stream: Stream

    def without_fold(self, fold: int) -> BoostedTrees:
        """That fold only tells how many trees to keep."""
        is_used = self.weights > 0
        rows = np.flatnonzero(is_used & (self.folds != fold))
        rows = rows[self.stream.child(fold).shuffled(len(rows), 0, len(rows))]
        held = np.flatnonzero(is_used & (self.folds == fold))
        weights, scores = self.weights / self.weights[is_used].mean(), self.starts[:, fold].copy()
        columns, cuts = np.zeros((2, _MOST_TREES, _DEPTH), np.int64)
        trees = BoostedTrees(columns, cuts, np.zeros((_MOST_TREES, 1 << _DEPTH)))

        def loss() -> float:
            return float((weights[held] * self.link.loss(scores[held], self.targets[held])).sum())

        losses, size = [loss()], min(len(rows), _ROWS_PER_TREE)
        for number in range(_MOST_TREES):
            some = np.sort(rows.take(number * size + np.arange(size), mode="wrap"))
            means = self.link.mean(scores[some])
            gradients = weights[some] * (self.targets[some] - means)
            curvatures = weights[some] * self.link.slope(means)
            _grow(self.bins, some, gradients, curvatures, *(each[number] for each in trees))
            scores += trees.take(slice(number, number + 1))(self.bins)
            losses.append(loss())
            if number - np.argmin(losses) >= _PATIENCE - 1:
                break
        return trees.take(slice(np.argmin(losses)))


@kernel
def _grow(
    bins: Bins,
    rows: Ints,
    gradients: Doubles,
    curvatures: Doubles,
    columns: Ints,
    cuts: Ints,
    values: Doubles,
) -> None:
    """Fill the last three with one tree, by Newton's method on histograms."""
    leaves = np.zeros(len(rows), np.int64)
    for level in range(_DEPTH):
        # A gradient and a curvature are added in one step, as the parts of a complex number.
        sums = np.zeros((1 << level, bins.shape[1], _BINS), np.complex128)
        for at in range(len(rows)):
            own, row = sums[leaves[at]], np.uint64(rows[at])
            both = complex(gradients[at], curvatures[at])
            for column in range(bins.shape[1]):
                own[column, bins[row, column]] += both
        gains = np.zeros((bins.shape[1], _BINS))
        for histograms in sums:
            for column, histogram in enumerate(histograms):
                left, right = _RIDGE * 1j, histogram.sum() + _RIDGE * 1j
                for cut in range(_BINS):
                    left, right = left + histogram[cut], right - histogram[cut]
                    gains[column, cut] += left.real**2 / left.imag + right.real**2 / right.imag
        columns[level], cuts[level] = divmod(gains.argmax(), _BINS)
        for at in range(len(rows)):
            leaves[at] = 2 * leaves[at] + (bins[rows[at], columns[level]] > cuts[level])
    totals, sizes = np.zeros(len(values)), np.full(len(values), _RIDGE)
    for at in range(len(rows)):
        totals[leaves[at]] += gradients[at]
        sizes[leaves[at]] += curvatures[at]
    for leaf in range(len(values)):
        values[leaf] = _RATE * totals[leaf] / sizes[leaf]


@kernel
def _predict(bins: Bins, columns: Ints, cuts: Ints, values: Doubles) -> Doubles:
    scores = np.zeros(len(bins))
    for row in range(len(bins)):
        for tree in range(len(values)):
            leaf = 0
            for level in range(_DEPTH):
                leaf = 2 * leaf + (bins[row, columns[tree, level]] > cuts[tree, level])
            scores[row] += values[tree, leaf]
    return scores
