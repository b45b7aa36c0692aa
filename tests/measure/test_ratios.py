"""Ratios, their gate and the reviewers' tables, on sums that need no model."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.ratios import World, gate_status
from ruler_dist.stats.moments import Moments
from ruler_dist.stats.two_samples import fisher_test


@pytest.mark.parametrize("kind", ["classes", "prices"])
@pytest.mark.parametrize(("groups", "rows", "runs"), [(2, 40, 100), (10, 30, 60), (200, 50, 10)])
def test_equal_groups_seldom_fail_even_a_limit_of_one(kind, groups, rows, runs):
    world = World(kind, groups, rows)
    failed = sum(gate_status(world, seed, limit=1) == "fail" for seed in range(runs))
    assert failed <= runs / 20


@pytest.mark.parametrize("kind", ["classes", "prices"])
@pytest.mark.parametrize("groups", [2, 20])
def test_a_ratio_of_a_half_fails(kind, groups):
    world = World(kind, groups, 1000, ratio=0.5)
    assert {gate_status(world, seed) for seed in range(10)} == {"fail"}


def test_the_largest_of_many_small_groups_cannot_hide_as_their_reference():
    assert gate_status(World("prices", 60, 3000, ratio=0.5, extra=10), 0) == "fail"


@pytest.mark.parametrize(
    "table",
    [
        ((3, 7), (7, 3)),
        ((0, 12), (5, 400)),
        ((10, 0), (30, 0)),
        ((480, 520), (5200, 4800)),
        ((100_000, 900_000), (100_900, 899_100)),
        ((10, 99_990), (90_000, 10_000)),
    ],
)
def test_the_test_of_equal_rates_is_fishers(table):
    assert fisher_test(*table) == pytest.approx(stats.fisher_exact(table).pvalue, rel=1e-6)


def test_a_weighted_share_has_an_interval_that_covers_it():
    """The rows of the rare outcome are the heavy ones, as after sampling by class."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        values = (rng.random(400) < 0.1).astype(float)
        weights = rng.exponential(size=400) * (1 + 3 * values)
        _, low, high = Moments.of(Moments.by_cell(np.zeros(400, int), 1, values, weights)).share()
        covered.append(low <= 0.4 / 1.3 <= high)
    assert np.mean(covered) >= 0.93
