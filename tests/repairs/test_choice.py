import numpy as np
import pytest
from msgspec.structs import replace

from ruler_dist.config.resolved import resolve
from ruler_dist.config.schema import Warmup
from ruler_dist.measure.individual.counts import Counts
from ruler_dist.repairs.methods.warm_up import WarmUp
from ruler_dist.repairs.training.validation import Epoch, EpochScore
from tests.cases import method_of, random_case, stats_of


def score(correct, domain=(0, 0), data=0, collapsed=False):
    """Counts out of 1,000."""
    predicted = np.array([1000, 0] if collapsed else [500, 500])

    def tally(idis):
        return Counts(np.array(idis), predicted, np.array([500, 500]), np.array([correct, 0]), 0)

    return EpochScore(tally([data]), tally(domain))


def choose(method, scores):
    """The number of the epoch that is kept."""
    best = None
    for number, each in enumerate(scores, 1):
        epoch = Epoch(number, {}, each)
        best, enough = method.choose(best or epoch, epoch, BEFORE)
        if enough:
            break
    return best.number


BEFORE = score(850, (100, 500))


def kept(method, *scores, budget=None):
    config = random_case(0).config
    return choose(method_of(config, [5, 5], method=method, max_accuracy_drop=budget), scores)


def warm_up(**settings):
    config = replace(random_case(0).config, warmup=Warmup(**settings))
    return WarmUp(
        resolve(config, WarmUp.resolve(config.repair, 10, 1), (0, 1), 10, 1), stats_of([5, 5])
    )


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
    assert choose(warm_up(accuracy=0.8, patience=1), scores) == 4


def test_warmup_stops_when_patience_runs_out():
    scores = list(map(score, (700, 800, 790, 800, 900)))
    assert choose(warm_up(patience=2), scores) == 2


def test_warmup_waits_out_a_collapsed_start():
    scores = [score(700, collapsed=True)] * 4 + [score(750)]
    assert choose(warm_up(patience=2), scores) == 5
