import numpy as np
import pytest
from scipy.special import expit, logit

from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Regression, Scores, Task
from ruler_dist.proxies.score_distribution import ScoreDistribution

ROWS = 5000
RNG = np.random.default_rng(0)
LOGITS, SHIFTS = RNG.normal(size=(2, ROWS)) / 2
LABELS = 1 * (RNG.random(ROWS) < expit(LOGITS))


def distribution(outputs, task, positive_class=1):
    outputs = outputs[:, None]
    scores = Scores(outputs, task.decide(outputs), outputs)
    return ScoreDistribution(task, scores, Rows(np.zeros((ROWS, 1)), LABELS), positive_class)


@pytest.mark.parametrize(("positive_class", "sign"), [(1, 1), (0, -1)])
def test_as_many_are_selected_after_a_shift(positive_class, sign):
    own = distribution(LOGITS, Task(0.6), positive_class)
    count = np.count_nonzero((expit(LOGITS) > 0.6) == positive_class)
    highest = np.argsort(-(sign * LOGITS + SHIFTS))[:count]
    assert own.outcomes(SHIFTS) == pytest.approx(np.isin(np.arange(ROWS), highest).astype(float))
    shifted = LOGITS + sign * (SHIFTS + own.offset(SHIFTS))
    assert np.count_nonzero((expit(shifted) > 0.6) == positive_class) == pytest.approx(count, abs=1)


def test_positive_amounts_are_multiplied_and_keep_their_total():
    amounts = np.exp(LOGITS)
    expected = amounts * np.exp(SHIFTS)
    expected *= amounts.sum() / expected.sum()
    assert distribution(amounts, Regression()).outcomes(SHIFTS) == pytest.approx(expected)


def test_other_amounts_are_moved_and_keep_their_total():
    expected = LOGITS + SHIFTS - SHIFTS.mean()
    assert distribution(LOGITS, Regression()).outcomes(SHIFTS) == pytest.approx(expected)


@pytest.mark.parametrize("memorised", [0, 0.3])
def test_what_a_model_memorised_is_taken_back(memorised):
    residuals = LABELS - expit(LOGITS)
    own = distribution(logit(expit(LOGITS) + memorised * residuals), Task())
    assert own.as_on_new_rows(residuals).values == pytest.approx(LOGITS, abs=0.15)
