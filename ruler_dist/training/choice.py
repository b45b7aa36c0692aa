"""Which epoch to keep: in each phase."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ruler_dist.config.schema import Warmup, settled
from ruler_dist.models.mlp import State
from ruler_dist.training.constraints import Constraints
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


def pretraining_chooser(best: Epoch | None, epoch: Epoch) -> tuple[Epoch, bool]:
    """The last epoch that beats the commonest class or, if none does, the last."""
    return max(epoch, best or epoch, key=lambda each: each.score.data.beats_majority), False


def repair_chooser(
    method: Method, before: Score, constraints: Constraints | None = None
) -> Chooser:
    """Of the epochs nearest to meeting any constraints, the fairest within the accuracy budget.

    Failing that, or with neither, the method's own choice. ``frl`` stops once they are met.
    """
    budget = method.settings.max_accuracy_drop

    def excess(score: Score) -> float:
        if constraints is None:
            return 0
        return math.inf if score.data.collapsed else constraints.excess(score.data)

    def rank(epoch: Epoch) -> tuple[float, ...]:
        score = epoch.score
        if budget is None:
            by_fairness = constraints is not None and method.promises_fairness
        else:
            by_fairness = within_budget(score, before, budget)
        if by_fairness:
            worse = max(score.data.rates[-1], score.domain.rates[-1])
            return -excess(score), 1, -worse, score.data.accuracy, epoch.number
        return -excess(score), 0, *method.rank(score, before), epoch.number

    def choose(best: Epoch | None, epoch: Epoch) -> tuple[Epoch, bool]:
        affordable = budget is None or within_budget(epoch.score, before, budget)
        enough = method.copies_rows and affordable and not excess(epoch.score)
        return max(best or epoch, epoch, key=rank), enough

    return choose


def accuracy_drop(score: Score, before: Score) -> float:
    return float((before.data.correct.sum() - score.data.correct.sum()) / score.data.total)


def within_budget(score: Score, before: Score, budget: float) -> bool:
    return not score.data.collapsed and accuracy_drop(score, before) <= budget
