import numpy as np
import pytest

from ruler_dist.config.schema import Repair, Warmup
from ruler_dist.evaluation.counts import Counts
from ruler_dist.training.choice import Epoch, repair_chooser, warmup_chooser
from ruler_dist.training.methods import METHODS
from ruler_dist.training.methods.base import Score


def score(correct, domain=(0, 0), data=0, collapsed=False):
    """Counts out of 1,000."""
    predicted = np.array([1000, 0] if collapsed else [500, 500])

    def tally(idis):
        return Counts(np.array(idis), predicted, np.array([500, 500]), np.array([correct, 0]), 0)

    return Score(tally([data]), tally(domain))


def choose(chooser, scores):
    """The number of the epoch that is kept."""
    best = None
    for number, each in enumerate(scores, 1):
        best, enough = chooser(best, Epoch(number, {}, each))
        if enough:
            break
    return best.number


BEFORE = score(850, (100, 500))


def kept(method, *scores, budget=None):
    chooser = METHODS[method](Repair(max_accuracy_drop=budget))
    return choose(repair_chooser(chooser, BEFORE), scores)


def test_ruler_keeps_the_most_accurate_epoch_that_fell_enough_on_every_attribute():
    enough, better, one_short = score(800, (0, 0)), score(820, (7, 39)), score(840, (9, 10))
    assert kept("ruler", enough, better, one_short, score(830, collapsed=True)) == 2


def test_ruler_otherwise_keeps_the_fairest_that_has_not_collapsed():
    assert (
        kept("ruler", score(840, (50, 90)), score(800, (50, 60)), score(700, collapsed=True)) == 2
    )


@pytest.mark.parametrize("method", ["ruler-plus", "blind", "pgd"])
def test_the_others_keep_the_last(method):
    assert kept(method, score(850), score(800, (9, 9))) == 2


def test_a_budget_keeps_the_fairest_within_it_by_the_worse_population():
    scores = score(850, (0, 0), 9), score(840, (5, 5), 5), score(845, (8, 8), 0), score(839)
    assert kept("ruler-plus", *scores, score(850, collapsed=True), budget=0.01) == 2


def test_a_budget_that_no_epoch_meets_leaves_the_choice_to_the_method():
    assert kept("ruler-plus", score(840), score(830), budget=0.005) == 2


def test_warmup_stops_at_the_threshold():
    scores = list(map(score, (700, 700, 700, 800, 900)))
    assert choose(warmup_chooser(Warmup(accuracy=0.8, patience=1)), scores) == 4


def test_warmup_stops_when_patience_runs_out():
    scores = list(map(score, (700, 800, 790, 800, 900)))
    assert choose(warmup_chooser(Warmup(patience=2)), scores) == 2


def test_warmup_waits_out_a_collapsed_start():
    scores = [score(700, collapsed=True)] * 4 + [score(750)]
    assert choose(warmup_chooser(Warmup(patience=2)), scores) == 5
