"""Folds for cross-validation."""

from ruler_dist.core.arrays import Ints
from ruler_dist.core.randomness import Stream

#: The usual number for cross-fitting, with which each model learns from four fifths of the rows.
FOLDS = 5


def folds_of(rows: int, stream: Stream) -> Ints:
    return stream.child("folds").shuffled(rows, 0, rows) % FOLDS
