"""The area under the ROC curve: of some rows, with its interval, and of many shards."""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask
from ruler_dist.stats.intervals import Z_95

# Rows in one bin count as ties, which with so many bins hardly moves the AUC.
_MOST_BINS = 16_384
# Up to this range of keys, counting into a bin for each is quicker than searching for them.
_MOST_DENSE_BINS = 1 << 18


def auc(scores: Floats, is_positive: Mask) -> float:
    """The chance that a positive row scores above a negative one. Ties count as half."""
    return _area(*_histograms(scores, is_positive, np.ones(len(scores))))


def auc_interval(scores: Floats, is_positive: Mask, weights: Doubles) -> tuple[float, float, float]:
    """The AUC of weighted rows, and the two ends of DeLong's 95% interval."""
    negatives, positives = _histograms(scores, is_positive, weights)
    negative_squares, positive_squares = _histograms(scores, is_positive, weights**2)
    area = _area(negatives, positives)
    # Each row's placement is the share of the other class that it outranks.
    variance = (
        positive_squares @ (_placements(negatives) - area) ** 2 / positives.sum() ** 2
        + negative_squares @ (_placements(positives) - (1 - area)) ** 2 / negatives.sum() ** 2
    )
    half_width = Z_95 * math.sqrt(variance)
    return area, max(0, area - half_width), min(1, area + half_width)


def _histograms(scores: Floats, is_positive: Mask, weights: Doubles) -> tuple[Doubles, Doubles]:
    """The weights of the negative and of the positive rows, at each distinct score in order."""
    _, bins = np.unique(scores, return_inverse=True)
    negatives = np.bincount(bins, weights * ~is_positive).astype(np.float64)
    return negatives, np.bincount(bins, weights * is_positive).astype(np.float64)


def _placements(histogram: Doubles) -> Doubles:
    """The share of a histogram that lies below each bin, with half of the bin's own."""
    return np.asarray((histogram.cumsum() - histogram / 2) / histogram.sum())


def _area(negatives: Doubles, positives: Doubles) -> float:
    return float(positives @ _placements(negatives) / positives.sum())


class ScoreSketch(NamedTuple):
    """A histogram of scores that adds up across shards, from which the AUC follows.

    Its bins are float32 values without their last bits. As many are dropped as keep the occupied
    bins few, so it follows the scores' own scale, and is the same in whatever order its parts are
    added.

    ``keys`` has each bin's class and score, less ``dropped`` bits.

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
        both = np.array([(each * weights[:, None]).ravel() for each in (~are_right, are_right)])
        return cls._binned(0, ordered.ravel(), both.T)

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
                areas.append(_area(wrong, right))
        return float(np.mean(areas)) if areas else None

    @classmethod
    def _binned(cls, dropped: int, keys: Ints, weights: Doubles) -> "ScoreSketch":
        ordered = np.sort(keys)
        # Two neighbours share a bin once the highest bit in which they differ is dropped.
        differing = ordered[1:] ^ ordered[:-1]
        more = 0
        if len(differing) >= _MOST_BINS:
            more = int(np.partition(differing, -_MOST_BINS)[-_MOST_BINS]).bit_length()
        is_first = np.append(True, differing >> more > 0)[: len(keys)]
        kept = ordered[is_first] >> more
        if len(kept) and kept[-1] - kept[0] < _MOST_DENSE_BINS:
            places, bins = kept - kept[0], (keys >> more) - kept[0]
        else:
            places, bins = np.arange(len(kept)), np.searchsorted(kept, keys >> more)
        sums = [np.bincount(bins, each)[places] for each in weights.T]
        return cls(dropped + more, kept, np.column_stack(sums).astype(np.float64))
