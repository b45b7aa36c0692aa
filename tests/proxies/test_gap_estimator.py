from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from ruler_dist.proxies.gap_estimator import GapEstimator, GroupPair, ProxyPart, warned_size
from ruler_dist.proxies.reference_fit import ReferencePredictions, TargetTransform
from ruler_dist.stats.glm import Link

ROWS = 900
RNG = np.random.default_rng(0)
GROUPS = np.arange(ROWS) % 3
REFERENCE = RNG.normal(size=ROWS) + GROUPS
MODEL = REFERENCE + RNG.normal(size=ROWS) - 0.5 * (GROUPS == 1)


def gap(values, group=1):
    return values[group == GROUPS].mean() - values[GROUPS == 0].mean()


def estimator(groups=(1,), coefficient_variance=0, members=(1, 1), second=REFERENCE):
    """For amounts, with references whose score is one column times a coefficient of 1."""
    references = SimpleNamespace(
        transform=TargetTransform(None, Link.IDENTITY),
        covariance=np.array([[coefficient_variance]]),
    )
    column = REFERENCE[:, None]
    predictions = ReferencePredictions(
        REFERENCE, column * members, column, None, None, None, second
    )
    pairs = [GroupPair(0, group, 0) for group in groups]
    return GapEstimator(
        references, predictions, GROUPS[:, None], np.ones(ROWS), pairs, MODEL.mean()
    )


def variance(part, pairs=1):
    return (part.half_width / stats.norm.isf(0.025 / pairs)) ** 2


def test_a_part_is_the_models_gap_less_the_references():
    parts = estimator(groups=(1, 2)).parts(MODEL)
    expected = [gap(MODEL, group) - gap(REFERENCE, group) for group in (1, 2)]
    assert [part.value for part in parts] == pytest.approx(expected)


@pytest.mark.parametrize("groups", [(1,), (1, 2)])
def test_its_sampling_error_is_that_of_two_means_with_bonferronis_correction(groups):
    excess = MODEL - REFERENCE
    expected = sum(max(excess[each == GROUPS].var(), excess.var()) / 300 for each in (0, 1))
    assert variance(estimator(groups).parts(MODEL)[0], len(groups)) == pytest.approx(expected)


def test_the_references_own_error_is_added():
    (exact,) = estimator().parts(MODEL)
    (unsure,) = estimator(coefficient_variance=0.01).parts(MODEL)
    assert variance(unsure) - variance(exact) == pytest.approx(0.01 * gap(REFERENCE) ** 2)
    (varied,) = estimator(members=(0.9, 1.1)).parts(MODEL)
    expected = np.var([0.9, 1.1], ddof=1) * gap(REFERENCE) ** 2
    assert variance(varied) - variance(exact) == pytest.approx(expected)


def test_an_interval_spans_the_second_opinion():
    (part,) = estimator(second=MODEL).parts(MODEL)
    assert part.interval == pytest.approx((part.value - part.half_width, part.half_width))


def test_an_interval_spans_what_was_memorised():
    part = ProxyPart(value=0.1, half_width=0.02, memorised=0.09)
    assert (part.interval, part.is_clear) == (pytest.approx((-0.01, 0.12)), False)


def test_a_smaller_part_is_warned_of_where_few_are_selected():
    sizes = [warned_size(rate, is_regression=False) for rate in (0.5, 0.05)]
    assert [*sizes, warned_size(200, is_regression=True)] == pytest.approx([0.03, 0.005, 6])
