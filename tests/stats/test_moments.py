import numpy as np
import pytest
from scipy import stats

from ruler_dist.stats.moments import Moments
from ruler_dist.stats.tally import tally
from ruler_dist.stats.two_samples import ks_distance, standardised_difference, welch_test

RNG = np.random.default_rng(0)
ONE, OTHER = RNG.normal(1, 2, 40), RNG.normal(0, 1, 90)


def moments(values, weights=None):
    return Moments.of(Moments.by_cell(np.zeros(len(values), int), 1, values, weights))


def test_a_tally_adds_up_numbers_and_flags_and_puts_unknown_rows_last():
    groups = np.array([0, 1, -1, 0])
    columns = np.array([1.0, 2, 4, 8]), np.array([True, False, True, True])
    assert tally(groups, 4, columns).tolist() == [[9, 2], [2, 0], [0, 0], [4, 1]]


def test_weighted_moments_follow_their_formulas():
    weights = np.random.default_rng(1).exponential(size=len(ONE))
    own, mean = moments(ONE, weights), np.average(ONE, weights=weights)
    assert own.mean == pytest.approx(mean)
    assert own.variance == pytest.approx(np.cov(ONE, aweights=weights, ddof=0))
    assert own.size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    expected = ((weights * (ONE - mean)) ** 2).sum() / weights.sum() ** 2
    assert own.variance_of_mean == pytest.approx(expected)


def test_no_weights_are_weights_of_one():
    assert moments(ONE) == pytest.approx(moments(ONE, np.ones(len(ONE))))


def test_the_interval_of_an_amount_is_students():
    assert moments(ONE).amount()[1:] == pytest.approx(
        stats.ttest_1samp(ONE, 0).confidence_interval()
    )


def test_the_interval_of_a_share_is_clopper_pearson():
    ones = ONE > 2
    expected = stats.binomtest(ones.sum(), len(ones)).proportion_ci()
    assert moments(1.0 * ones).share()[1:] == pytest.approx(expected)


def test_equal_means_are_tested_as_welch_does():
    expected = stats.ttest_ind(ONE, OTHER, equal_var=False).pvalue
    assert welch_test(moments(ONE), moments(OTHER)) == pytest.approx(expected)


def test_the_standardised_difference_is_cohens_d():
    expected = stats.ttest_ind(ONE, OTHER).statistic * np.sqrt(1 / len(ONE) + 1 / len(OTHER))
    assert standardised_difference(moments(ONE), moments(OTHER)) == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_distance_is_kolmogorov_and_smirnovs(sign):
    one, other = sign * ONE.round(), sign * OTHER[: len(ONE)].round()
    expected = stats.ks_2samp(one, other, method="asymp").statistic
    assert ks_distance(one, other) / len(one) == pytest.approx(expected)
