"""The warm-up: plain training of a new network, before its repair."""

from msgspec.structs import replace

from ruler_dist.config.resolved import ResolvedConfig
from ruler_dist.config.schema import Repair
from ruler_dist.data.stats import SplitStats
from ruler_dist.repairs.training.method import Method
from ruler_dist.repairs.training.validation import Epoch, EpochScore


class WarmUp(Method):
    """It ignores the method that follows, so that all start from the same network."""

    phase = "warm-up"

    def __init__(self, config: ResolvedConfig, stats: SplitStats) -> None:
        self._goal, repair = config.warmup, config.repair
        rows = stats.rows if repair.stream else len(stats.sample)
        given = Repair(
            seed=repair.seed,
            epochs=config.warmup.max_epochs,
            batch_rows=repair.batch_rows,
            learning_rate=config.warmup.learning_rate,
            class_weight=repair.class_weight,
            weight_decay=0 if config.model.is_regression else None,
        )
        super().__init__(replace(config, repair=self.resolve(given, rows, 1)), stats)

    def choose(self, best: Epoch, epoch: Epoch, start: EpochScore) -> tuple[Epoch, bool]:
        """The first epoch that reaches the wanted accuracy or, without one, the most accurate.

        Patience does not run out while the best epoch gives one answer for all.
        """
        best = max(
            best,
            epoch,
            key=lambda e: (
                not e.score.data.collapsed,
                e.score.data.accuracy,
                -(e.score.data.rmse or 0),
            ),
        )
        if self._goal.accuracy is not None:
            reached = epoch.score.data.accuracy >= self._goal.accuracy
            return epoch if reached else best, reached
        waited = epoch.number - best.number >= self._goal.patience
        return best, waited and not best.score.data.collapsed
