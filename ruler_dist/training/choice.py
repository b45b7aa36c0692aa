"""Which epoch to keep: of the warm-up, and of the repair."""

from collections.abc import Iterable

from ruler_dist.config.schema import Warmup, settled
from ruler_dist.training.loop import Epoch
from ruler_dist.training.methods.base import Method, Score


def choose_warmup(epochs: Iterable[Epoch], settings: Warmup) -> Epoch:
    """The first epoch that reaches the threshold or, without one, the most accurate.

    Patience does not run out while the best epoch gives one answer for all.
    """

    def rank(epoch: Epoch) -> tuple[bool, float]:
        return not epoch.score.data.collapsed, epoch.score.data.accuracy

    best, patience = None, settled(settings.patience)
    for epoch in epochs:
        best = max(best or epoch, epoch, key=rank)
        if settings.accuracy is not None:
            if epoch.score.data.accuracy >= settings.accuracy:
                return epoch
        elif not best.score.data.collapsed and epoch.number - best.number >= patience:
            break
    assert best is not None
    return best


def choose_repair(epochs: Iterable[Epoch], method: Method, before: Score) -> Epoch:
    """The fairest epoch within the accuracy budget; failing that, the method's own choice."""
    budget = method.settings.max_accuracy_drop

    def rank(epoch: Epoch) -> tuple[float, ...]:
        score = epoch.score
        if budget is not None and within_budget(score, before, budget):
            worse = max(score.data.rates[-1], score.domain.rates[-1])
            return 1, -worse, score.data.accuracy, epoch.number
        return 0, *method.rank(score, before), epoch.number

    return max(epochs, key=rank)


def accuracy_drop(score: Score, before: Score) -> float:
    return float((before.data.correct.sum() - score.data.correct.sum()) / score.data.total)


def within_budget(score: Score, before: Score, budget: float) -> bool:
    return not score.data.collapsed and accuracy_drop(score, before) <= budget
