import numpy as np
import pytest
from scipy import stats

from ruler_dist.core.randomness import seeded
from ruler_dist.stats.folds import FOLDS, folds_of
from ruler_dist.stats.selection import crossing_rates, cut_for, selection


def test_the_highest_share_is_selected():
    ranks, weights = np.array([3.0, 1, 4, 2, 5]), np.ones(5)
    assert cut_for(ranks, 0.4, weights) == 4
    assert selection(ranks, 0.4, weights).tolist() == [0, 0, 1, 0, 1]


def test_rows_that_tie_at_the_cut_share_what_is_left():
    ranks, weights = np.array([0.0, 1, 1, 2]), np.array([4.0, 1, 3, 2])
    assert selection(ranks, 0.3, weights) == pytest.approx([0, 0.25, 0.25, 1])


def test_the_mean_crossing_rate_is_the_density_at_the_cut():
    ranks = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    expected = stats.norm.pdf(stats.norm.isf(0.3))
    assert crossing_rates(ranks, 0.3, np.ones(len(ranks))).mean() == pytest.approx(
        expected, rel=0.01
    )


def test_folds_are_of_one_size_and_follow_the_seed():
    folds = folds_of(20 * FOLDS, seeded(0, "test"))
    assert np.bincount(folds).tolist() == [20] * FOLDS
    assert (folds != folds_of(20 * FOLDS, seeded(1, "test"))).any()


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.999, 1])
def test_a_weighted_cut_of_many_rows_is_numpys_quantile(share):
    rng = np.random.default_rng(0)
    ranks, weights = rng.standard_cauchy(20_000).round(2), rng.integers(0, 4, 20_000) / 3
    least = min(1, 1 - share + 1e-9)
    assert cut_for(ranks, share, weights) == np.quantile(
        ranks, least, weights=weights, method="inverted_cdf"
    )
