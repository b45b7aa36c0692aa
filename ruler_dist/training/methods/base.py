"""What a method decides, and the two schedules that the methods share."""

import math
from dataclasses import dataclass

import numpy as np

from ruler_dist.backends.base import ModelSpec
from ruler_dist.backends.placement import Replica
from ruler_dist.config.schema import Repair
from ruler_dist.core.arrays import Floats
from ruler_dist.core.randomness import Stream, seeded
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.counts import Counts
from ruler_dist.evaluation.measurement import Population
from ruler_dist.models.mlp import State
from ruler_dist.training.blocks import SearchedBlock


@dataclass(frozen=True)
class Score:
    """How some weights do on the validation rows and on the validation draws."""

    data: Counts
    domain: Counts


class Method:
    """Plain training, which each method alters."""

    #: Names the random stream of the shuffles and the search.
    purpose = "repair"
    #: Whether the run fails when it leaves an unfair model no fairer.
    promises_fairness = True
    #: The populations on which it must then be fairer.
    aims: tuple[Population, ...] = ("domain", "data")
    #: Whether ``rank`` reads the domain rates, which must then come from many draws.
    ranks_on_draws = False
    #: Whether each row trains beside a perturbed copy, whatever eta is.
    copies_rows = False
    #: For such a method: each class's radius, and the steps of the attack.
    radii: Floats
    attack_steps: int
    #: The default size of a round, which sets how stale the searched weights get.
    most_batches_per_block = 64
    blocks_per_round = 8

    def __init__(self, settings: Repair) -> None:
        self.settings = settings
        self.stream = seeded(settings.seed, self.purpose)

    def room_for(self, size: int) -> int:
        """The instances of ``size`` rows in a full batch: up to the cap, and one per original."""
        batch_rows = self.settings.batch_rows
        return min(math.floor(self.settings.eta * batch_rows) // size, batch_rows // (size + 1))

    @property
    def pairs_per_batch(self) -> int:
        return 0

    @property
    def originals_per_batch(self) -> int:
        """In a full batch that holds all the instances it may."""
        return self.settings.batch_rows - 2 * self.pairs_per_batch

    def default_epochs(self, rows: int) -> int:
        return 70

    def default_rate(self, rows: int) -> float:
        return 3e-3

    def default_decay(self, rows: int) -> float:
        return 5e-4

    def prepare(self, state: State, spec: ModelSpec, training: Rows) -> State:
        """The weights that training starts from."""
        return state

    def frozen_columns(self, spec: ModelSpec) -> tuple[int, ...]:
        """The model's input columns whose weights training must leave alone."""
        return ()

    def search(self, replica: Replica, originals: Rows, stream: Stream) -> SearchedBlock:
        """One block's instances. ``stream`` is the block's own."""
        none = np.empty((0, 1, originals.features.shape[1]), originals.features.dtype)
        return SearchedBlock(originals, np.zeros(len(originals), np.bool_), none)

    def lr_schedule(self, progress: float) -> float:
        """The share of the learning rate that is left once this share of the epochs is done."""
        return 1

    def rank(self, score: Score, before: Score) -> tuple[float, ...]:
        """The epoch that ranks highest is kept, and of equals the last."""
        return ()


class PaperSchedule(Method):
    """The RULER authors' schedule: a fifth of the rate from epoch 60 of 70.

    Rounds are short, because a point that flips old weights says little about new ones.
    """

    most_batches_per_block = 5
    blocks_per_round = 2

    def lr_schedule(self, progress: float) -> float:
        return 0.2 if progress >= 60 / 70 else 1


class CosineSchedule(Method):
    """A rate that falls to zero, so the last epoch is the one to keep.

    The gaps close only once the weights have travelled far enough, which is the rate times the
    steps. So small data gets more epochs and a higher rate, and more decay not to overfit.
    """

    def default_epochs(self, rows: int) -> int:
        return max(70, math.ceil(2000 / self._steps_per_epoch(rows)))

    def default_rate(self, rows: int) -> float:
        return max(3e-3, round(30 / (self.default_epochs(rows) * self._steps_per_epoch(rows)), 4))

    def default_decay(self, rows: int) -> float:
        # Any more, and the decay outweighs the data: the network collapses.
        return min(max(5e-4, round(16 / rows, 5)), 0.025)

    def lr_schedule(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2

    def _steps_per_epoch(self, rows: int) -> int:
        """Counted with every batch full of pairs, so that ``blind`` runs as long as a repair."""
        return math.ceil(rows / (self.settings.batch_rows - 2 * self.room_for(2)))
