"""The two schedules that methods share."""

import math

from ruler_dist.config.schema import Repair
from ruler_dist.repairs.training.method import Method, room_for


class PaperSchedule(Method):
    """The RULER authors' schedule: a fifth of the rate from epoch 60 of 70.

    Rounds are short, because a point that flips old weights says little about new ones.
    """

    follows_gradient = True
    most_batches_per_block, blocks_per_round = 5, 2

    def lr_schedule(self, progress: float) -> float:
        return 0.2 if progress >= 60 / 70 else 1


class CosineSchedule(Method):
    """A rate that falls to zero, so the last epoch is the one to keep.

    The gaps close only once the weights have travelled far enough, which is the rate times the
    steps. So small data gets more epochs and a higher rate, and more decay not to overfit.
    """

    @classmethod
    def default_length(cls, given: Repair, rows: int) -> tuple[int, float, float]:
        # Counted with every batch full of pairs, so that a method without them runs as long.
        steps = math.ceil(rows / (given.batch_rows - 2 * room_for(given, 2)))
        epochs = max(70, math.ceil(2000 / steps))
        # Any more decay, and it outweighs the data: the network collapses.
        decay = min(max(5e-4, round(16 / rows, 5)), 0.025)
        return epochs, max(3e-3, round(30 / (epochs * steps), 4)), decay

    def lr_schedule(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2
