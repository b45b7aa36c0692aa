"""A histogram of scores that adds up across shards, from which the AUC follows.

Its bins are float32 values without their last bits. As many are dropped as keep the occupied bins
few, so it follows the scores' own scale, and is the same in whatever order its parts are added.
"""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask

# Rows in one bin count as ties, which with so many bins hardly moves the AUC.
_MOST_BINS = 16_384


class ScoreSketch(NamedTuple):
    """``keys`` has each bin's class and score, less ``dropped`` bits.

    ``weights`` has, for each bin, those of the rows that are not of its class and that are.
    """

    dropped: int = 0
    keys: Ints = np.empty(0, np.int64)
    weights: Doubles = np.empty((0, 2))

    @classmethod
    def of(cls, scores: Floats, are_right: Mask, weights: Doubles) -> "ScoreSketch":
        """``scores`` and ``are_right`` are (rows, classes)."""
        bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
        ordered = np.where(bits < 0, ~bits, bits + 2**31) + (np.arange(scores.shape[1]) << 32)
        both = np.stack([~are_right, are_right], axis=-1) * weights[:, None, None]
        return cls._binned(0, ordered.ravel(), both.reshape(-1, 2))

    def merge(self, other: "ScoreSketch") -> "ScoreSketch":
        if not len(other.keys):
            return self
        dropped = max(self.dropped, other.dropped)
        keys = np.concatenate([each.keys >> (dropped - each.dropped) for each in (self, other)])
        return self._binned(dropped, keys, np.concatenate([self.weights, other.weights]))

    @property
    def auc(self) -> float | None:
        """The mean over the classes, each against the rest. Rows in one bin count as ties."""
        areas, classes = [], self.keys >> (32 - self.dropped)
        for each in np.unique(classes):
            wrong, right = self.weights[classes == each].T
            if wrong.any() and right.any():
                areas.append(right @ (wrong.cumsum() - wrong / 2) / (wrong.sum() * right.sum()))
        return float(np.mean(areas)) if areas else None

    @classmethod
    def _binned(cls, dropped: int, keys: Ints, weights: Doubles) -> "ScoreSketch":
        keys, indices = np.unique(keys, return_inverse=True)
        more = 0
        while np.count_nonzero(np.diff(keys >> more)) >= _MOST_BINS:
            more += 1
        keys, coarse = np.unique(keys >> more, return_inverse=True)
        sums = [np.bincount(coarse[indices], each, len(keys)) for each in weights.T]
        return cls(dropped + more, keys, np.column_stack(sums))
