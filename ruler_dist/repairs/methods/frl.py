"""``frl``: TRADES, in which each row trains beside a perturbed copy. Multipliers steer it."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec.structs import replace

from ruler_dist.config.resolved import ResolvedConfig
from ruler_dist.config.schema import Repair
from ruler_dist.core.randomness import Stream
from ruler_dist.data.stats import SplitStats
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.attack import perturbed
from ruler_dist.engines.base import Differentiable, Predictor, require
from ruler_dist.engines.objectives import Loss, Objective
from ruler_dist.measure.gates import guards
from ruler_dist.repairs.methods.schedules import CosineSchedule
from ruler_dist.repairs.training.blocks import Examples, SearchedBlock
from ruler_dist.repairs.training.constraints import Constraints, Multipliers
from ruler_dist.repairs.training.method import Method
from ruler_dist.repairs.training.validation import Epoch, EpochScore
from ruler_dist.results.measurement import Gate


class Trades(Method):
    objective, aims, is_adversarial = Objective(originals=Loss.TRADES), (), True
    follows_gradient = is_robust_training = True
    # A copy that was made for old weights no longer lies where the new ones are weakest.
    most_batches_per_block, blocks_per_round = 8, 2

    def __init__(self, config: ResolvedConfig, stats: SplitStats) -> None:
        super().__init__(config, stats)
        self._steps = config.frl.attack_steps
        copy_weight = config.frl.beta / config.repair.batch_rows
        self.radii = np.full(len(stats.classes), config.frl.epsilon, np.float32)
        self.copy_weights = np.full(len(stats.classes), copy_weight, np.float32)

    def search(self, replica: Predictor, originals: Rows, stream: Stream) -> SearchedBlock:
        rows, radii = originals.features, self.radii[originals.labels]
        own = replica.predict(rows)
        copies = perturbed(require(replica, Differentiable), rows, own, radii, self._steps)
        block = super().search(replica, originals, stream)
        weights = self.copy_weights[originals.labels]
        weights = weights * (originals.weights_or_ones / self.mean_weight).astype(np.float32)
        attacked = Examples(copies[:, None], block.originals.targets, weights[:, None])
        both = Examples._make(map(np.hstack, zip(block.originals, attacked, strict=True)))
        return SearchedBlock(both, block.found, block.instances)


class Pretraining(Trades, CosineSchedule):
    """TRADES with all classes alike."""

    phase = "pre-training"

    def choose(self, best: Epoch, epoch: Epoch, start: EpochScore) -> tuple[Epoch, bool]:
        """The last epoch that beats the commonest class or, if none does, the last."""
        return max(epoch, best, key=lambda e: e.score.data.accuracy > e.score.data.majority), False


class FairRobustLearning(Trades, CosineSchedule):
    """At a constant rate, each epoch would overshoot, and pass the errors on to another class."""

    constraints: Constraints

    def __init__(self, config: ResolvedConfig, stats: SplitStats) -> None:
        super().__init__(config, stats)
        self.constraints = Constraints(config.frl, stats.classes, robust=True)
        epochs, rate = config.frl.pretrain_epochs, config.warmup.learning_rate
        settings = replace(config.repair, epochs=epochs, learning_rate=rate)
        self._pretraining = Pretraining(replace(config, repair=settings), stats)

    @classmethod
    def default_length(cls, given: Repair, rows: int) -> tuple[int, float, float]:
        return 70, 1e-3, 5e-4

    def pretraining(self) -> Method | None:
        return self._pretraining if self._pretraining.settings.epochs else None

    def gates(self, start: EpochScore, kept: EpochScore) -> Iterator[Gate]:
        yield guards.majority_gate(start.data.accuracy, start.data.majority)
        yield from super().gates(start, kept)

    def under(self, multipliers: Multipliers) -> Self:
        method = super().under(multipliers)
        weights = self.copy_weights * self.constraints.weights(multipliers["boundary"])
        method.copy_weights = weights.astype(np.float32)
        method.radii = self.constraints.radii(multipliers).astype(np.float32)
        return method

    def choose(self, best: Epoch, epoch: Epoch, start: EpochScore) -> tuple[Epoch, bool]:
        """It stops once the constraints are met."""
        is_met = self.within_budget(epoch.score, start) and not self.excess(epoch.score)
        return super().choose(best, epoch, start)[0], is_met
