"""What a method decides. As it stands, the base class is plain training: the warm-up."""

import math
from dataclasses import dataclass

import numpy as np

from ruler_dist.config.schema import Repair
from ruler_dist.data.rows import Rows
from ruler_dist.measure.tally import Tally
from ruler_dist.models.engine import Blueprint
from ruler_dist.models.replica import Replica
from ruler_dist.models.stack import State
from ruler_dist.randomness import Stream, seeded
from ruler_dist.training.blocks import Searched


@dataclass(frozen=True)
class Score:
    """How some weights do on the validation rows and on the validation draws."""

    data: Tally
    domain: Tally


class Method:
    #: Whether the run fails when it leaves an unfair model no fairer.
    promises_fairness = True
    #: Whether ``rank`` reads the domain rates, which must then come from many draws.
    ranks_on_draws = False

    def __init__(self, settings: Repair) -> None:
        self.settings = settings
        self.stream = seeded(settings.seed, "warm-up" if type(self) is Method else "repair")

    @property
    def pairs_per_batch(self) -> int:
        return 0

    @property
    def originals_per_batch(self) -> int:
        """In a full batch that holds all the instances it may."""
        return self.settings.batch_rows - 2 * self.pairs_per_batch

    def default_epochs(self, rows: int) -> int:
        return 70

    def default_decay(self, rows: int) -> float:
        return 5e-4

    def prepare(self, state: State, blueprint: Blueprint, training: Rows) -> State:
        """The weights that training starts from."""
        return state

    def frozen_columns(self, blueprint: Blueprint) -> tuple[int, ...]:
        """The model's input columns whose weights training must leave alone."""
        return ()

    def search(self, replica: Replica, originals: Rows, stream: Stream) -> Searched:
        """One block's instances. ``stream`` is the block's own."""
        none = np.empty((0, 1, originals.features.shape[1]), np.float32)
        return Searched(originals, np.zeros(len(originals), np.bool_), none)

    def rate(self, progress: float) -> float:
        """The learning rate once this share of the epochs is done."""
        return self.settings.learning_rate

    def rank(self, score: Score, before: Score) -> tuple[float, ...]:
        """The epoch that ranks highest is kept, and of equals the last."""
        return ()


class PaperSchedule(Method):
    """The RULER authors' schedule: a fifth of the rate from epoch 60 of 70."""

    def rate(self, progress: float) -> float:
        return self.settings.learning_rate * (0.2 if progress >= 60 / 70 else 1)


class CosineSchedule(Method):
    """A rate that falls to zero, so the last epoch is the one to keep.

    Small data gets more epochs, to make enough steps, and more decay, not to overfit in them.
    """

    def default_epochs(self, rows: int) -> int:
        return max(70, math.ceil(2000 / math.ceil(rows / self.originals_per_batch)))

    def default_decay(self, rows: int) -> float:
        return max(5e-4, 13 / rows)

    def rate(self, progress: float) -> float:
        return self.settings.learning_rate * (1 + math.cos(math.pi * progress)) / 2
