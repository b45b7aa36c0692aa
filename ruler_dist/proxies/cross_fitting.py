"""Cross-fitting: a small network for each fold, so that none judges a row that it learnt from."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.engines.fused.small_network import SmallNetwork, TrainingSet
from ruler_dist.stats.folds import FOLDS

ParallelMap = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]
"""Does some work for each of some numbers, side by side if it can, as ``map`` does."""


def cross_fit(
    training_set: TrainingSet,
    folds: Ints,
    stream: Stream,
    parallel_map: ParallelMap,
    *,
    and_all: bool = False,
) -> tuple[list[SmallNetwork], Doubles]:
    """A network without each fold, and each row's outputs from the one that did not see it.

    With ``and_all``, a last network learns from every row.
    """
    work = functools.partial(_without_fold, training_set, folds, stream)
    networks = list(parallel_map(work, range(FOLDS + and_all)))
    outputs = np.empty((len(folds), networks[0].outputs))
    for fold in range(FOLDS):
        outputs[folds == fold] = networks[fold](training_set.inputs[folds == fold])
    return networks, outputs


def _without_fold(
    training_set: TrainingSet, folds: Ints, stream: Stream, fold: int
) -> SmallNetwork:
    rows = np.flatnonzero((folds != fold) & (training_set.weights > 0))
    return SmallNetwork.fit(training_set, rows, stream.child(fold))
