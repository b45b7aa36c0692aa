"""``frl``: TRADES, in which each row trains beside a perturbed copy. Multipliers steer it."""

import numpy as np

from ruler_dist.backends.attack import attack
from ruler_dist.backends.placement import Replica
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.training.blocks import SearchedBlock
from ruler_dist.training.methods.base import CosineSchedule, Method


class Trades(Method):
    promises_fairness = False
    copies_rows = True
    # A copy that was made for old weights no longer lies where the new ones are weakest.
    most_batches_per_block = 8
    blocks_per_round = 2

    def search(self, replica: Replica, originals: Rows, stream: Stream) -> SearchedBlock:
        rows, radii = originals.features, self.radii[originals.labels]
        copies, _ = attack(replica, rows, replica.predict(rows), radii, self.attack_steps)
        return SearchedBlock(originals, np.ones(len(rows), np.bool_), copies[:, None])


class Pretraining(Trades, CosineSchedule):
    purpose = "pre-training"


class FairRobustLearning(Trades):
    def default_rate(self, rows: int) -> float:
        return 1e-3
