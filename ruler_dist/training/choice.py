"""Which epoch to keep: of the warm-up, and of the repair."""

from collections.abc import Callable
from typing import NamedTuple

from ruler_dist.config.schema import Warmup, settled
from ruler_dist.models.stack import State
from ruler_dist.training.methods.base import Method, Score


class Epoch(NamedTuple):
    """A finished epoch. ``number`` counts from 1."""

    number: int
    weights: State
    score: Score


Chooser = Callable[[Epoch | None, Epoch], tuple[Epoch, bool]]
"""From the epoch kept so far and a new one: the one to keep, and whether to stop."""


def warmup_chooser(settings: Warmup) -> Chooser:
    """The first epoch that reaches the threshold or, without one, the most accurate.

    Patience does not run out while the best epoch gives one answer for all.
    """

    def rank(epoch: Epoch) -> tuple[bool, float]:
        return not epoch.score.data.collapsed, epoch.score.data.accuracy

    def choose(best: Epoch | None, epoch: Epoch) -> tuple[Epoch, bool]:
        best = max(best or epoch, epoch, key=rank)
        if settings.accuracy is not None:
            reached = epoch.score.data.accuracy >= settings.accuracy
            return epoch if reached else best, reached
        waited = epoch.number - best.number >= settled(settings.patience)
        return best, waited and not best.score.data.collapsed

    return choose


def repair_chooser(method: Method, before: Score) -> Chooser:
    """The fairest epoch within the accuracy budget; failing that, the method's own choice."""
    budget = method.settings.max_accuracy_drop

    def rank(epoch: Epoch) -> tuple[float, ...]:
        score = epoch.score
        if budget is not None and within_budget(score, before, budget):
            worse = max(score.data.rates[-1], score.domain.rates[-1])
            return 1, -worse, score.data.accuracy, epoch.number
        return 0, *method.rank(score, before), epoch.number

    return lambda best, epoch: (max(best or epoch, epoch, key=rank), False)


def accuracy_drop(score: Score, before: Score) -> float:
    return float((before.data.correct.sum() - score.data.correct.sum()) / score.data.total)


def within_budget(score: Score, before: Score, budget: float) -> bool:
    return not score.data.collapsed and accuracy_drop(score, before) <= budget
