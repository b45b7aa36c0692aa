import numpy as np
import pytest
from scipy import stats

from ruler_dist.core.randomness import seeded
from ruler_dist.measure.individual.counts import Draws
from ruler_dist.measure.individual.exact import slabs
from ruler_dist.stats.intervals import interval, pilot_size, size_for_width, size_to_pass
from tests.measure.test_exact import discrete


@pytest.mark.parametrize(("count", "total"), [(0, 200), (1, 200), (44, 200), (9, 9), (5, 10**9)])
def test_intervals_are_clopper_pearson(count, total):
    low, high = interval(count, total)
    assert stats.binom.sf(count - 1, total, low) == pytest.approx(0.025) if count else low == 0
    assert (
        stats.binom.cdf(count, total, high) == pytest.approx(0.025) if count < total else high == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("total", [2001, *(10**n for n in range(4, 13))])
def test_every_small_count_against_a_plain_sum_of_the_binomial(total):
    def at_most(count, rate):
        k = np.arange(count)
        steps = np.log((total - k) / (k + 1) * rate / (1 - rate))
        return np.exp(total * np.log1p(-rate) + np.cumsum([0, *steps])).sum()

    for count in range(2001):
        low, high = interval(count, total)
        assert at_most(count, high) == pytest.approx(0.025, abs=1e-6)
        assert at_most(count - 1, low) == pytest.approx(0.975, abs=1e-6) if count else low == 0


def test_intervals_of_real_draws_cover_the_exact_rate_as_often_as_they_claim():
    replica = discrete(2).replica()
    (whole,) = (slab(replica) for slab in slabs(replica.variants, 0))
    counts = [Draws(seeded(seed, "measure"), 0, 1000)(replica).idis for seed in range(1000)]
    for rate, seen in zip(whole.rates, np.transpose(counts), strict=True):
        covered = np.mean([low <= rate <= high for low, high in (interval(n, 1000) for n in seen)])
        # 95%, less two standard errors. Far more would show that the draws are not independent.
        assert 0.936 <= covered <= 0.98


def test_the_size_to_pass_is_the_least():
    assert size_to_pass(0, 0.001) == 3688  # (1 - 0.001) ** n <= 0.025


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0, 0.0004, 0.03, 0.5, 0.99])
def test_a_pilot_leads_to_the_wanted_width(rate):
    rng, width, pilot = np.random.default_rng(0), 0.002, pilot_size(0.002)
    sizes = [size_for_width(width, [count], pilot) for count in rng.binomial(pilot, rate, 100)]
    widths = [np.ptp(interval(rng.binomial(size, rate), size)) for size in sizes]
    assert width / 10 < min(widths) <= max(widths) <= width
