"""What a trainer is handed: an objective, an optimiser's settings, and batches."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ruler_dist.core.arrays import Floats, Ints

if TYPE_CHECKING:  # It would load Numba, which the fusion actor has no use for.
    from ruler_dist.engines.networks.mlp import State


class Loss(IntEnum):
    """A term of an objective. A batch's loss is the sum of its terms, each times its weight."""

    #: Of a row, against the class in its target.
    CROSS_ENTROPY = 0
    #: Of two neighbouring rows whose logits differ by d: max(d) - min(d) over the classes, which is
    #: the most that the log-odds of any two classes change. The first row has the weight.
    PAIR_GAP = 1
    #: Of a row and the perturbed copy after it: the row's cross-entropy, plus the copy's weight
    #: times KL(row, copy).
    TRADES = 2
    #: Of a row: its cross-entropy against a target that has a probability for each class.
    SOFT_TARGETS = 3
    #: Of a row: half the sum of the squared differences between its outputs and its target.
    SQUARED_ERROR = 4


class Objective(NamedTuple):
    """The loss of each part of a batch."""

    instances: Loss = Loss.CROSS_ENTROPY
    originals: Loss = Loss.CROSS_ENTROPY


class Batches(NamedTuple):
    """Training batches, end to end. Batch i is rows ``starts[i]`` to ``starts[i + 1]``.

    Its first ``instances[i]`` rows are those of its instances, and its originals follow.
    ``targets`` is (rows, targets), and ``weights`` is (rows,).
    """

    rows: Floats
    targets: Floats
    weights: Floats
    starts: Ints
    instances: Ints

    def slice(self, rank: int, size: int) -> "Batches":
        """One trainer's part of each batch. The losses of all ``size`` parts sum to the batch's.

        Rows are dealt two at a time, which keeps pairs and perturbed copies whole. A trainer that
        would get no row of a batch holds its first, at no weight.
        """
        batch = np.repeat(np.arange(len(self.instances)), np.diff(self.starts))
        index = np.arange(len(batch)) - (self.starts[:-1] + self.instances)[batch]
        is_instance = index < 0
        turn = (index + is_instance * self.instances[batch]) // 2
        is_own = turn % size == rank
        has_none = np.bincount(batch, is_own) == 0
        is_first = (turn == 0) & (is_instance == (self.instances[batch] > 0))
        is_kept = is_own | (has_none[batch] & is_first)
        kept = np.flatnonzero(is_kept)
        return Batches(
            self.rows[kept],
            self.targets[kept],
            (self.weights * is_own)[kept],
            np.searchsorted(kept, self.starts),
            np.bincount(batch[is_kept & is_instance], minlength=len(self.instances)),
        )


@dataclass(frozen=True)
class Adam:
    """Adam with torch's defaults.

    ``scales`` multiplies the steps of some parameters, element by element. 0 holds one still.
    """

    weight_decay: float
    scales: "State" = field(default_factory=dict)
