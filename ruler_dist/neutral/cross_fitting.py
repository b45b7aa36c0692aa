"""Cross-fitting: a small network for each fold, so that none judges a row that it learnt from."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ruler_dist.backends.fused.small_network import Lesson, SmallNetwork
from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.randomness import Stream

FOLDS = 5

Spread = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]
"""Does some work for each of some numbers, side by side if it can, as ``map`` does."""


def folds_of(rows: int, stream: Stream) -> Ints:
    return stream.child("folds").shuffled(rows, 0, rows) % FOLDS


def cross_fit(
    lesson: Lesson, folds: Ints, stream: Stream, spread: Spread, *, and_all: bool = False
) -> tuple[list[SmallNetwork], Doubles]:
    """A network without each fold, and each row's outputs from the one that did not see it.

    With ``and_all``, a last network learns from every row.
    """
    work = functools.partial(_without_fold, lesson, folds, stream)
    networks = list(spread(work, range(FOLDS + and_all)))
    outputs = np.empty((len(folds), networks[0].outputs))
    for fold in range(FOLDS):
        outputs[folds == fold] = networks[fold](lesson.inputs[folds == fold])
    return networks, outputs


def _without_fold(lesson: Lesson, folds: Ints, stream: Stream, fold: int) -> SmallNetwork:
    rows = np.flatnonzero((folds != fold) & (lesson.weights > 0))
    return SmallNetwork.fit(lesson, rows, stream.child(fold))
