import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_ratio
from scipy.special import expit

from ruler_dist.proxies.memberships import Memberships
from ruler_dist.repairs.neutral.min_ratio import Ratios, Shifting, steps_to
from ruler_dist.stats.selection import selection

ROWS = 6000
RNG = np.random.default_rng(0)
PROXY = RNG.normal(size=ROWS)
PROPENSITY = expit(2 * PROXY - 1)
GROUPS = 1 * (RNG.random(ROWS) < PROPENSITY)[:, None]
SCORES, WEIGHTS = RNG.normal(size=ROWS) - PROXY, np.ones(ROWS)
RATIOS = Ratios(GROUPS, WEIGHTS, ((0, 1),), low_is_better=False)


def outcomes(shifts):
    return selection(SCORES + shifts, 0.3, WEIGHTS).round()


def fairlearns_ratio(selected):
    return demographic_parity_ratio(selected, selected, sensitive_features=GROUPS[:, 0])


def test_the_lowest_ratio_is_fairlearns():
    lowest = RATIOS.lowest(outcomes(0))
    assert (lowest.value, lowest.pair) == (pytest.approx(fairlearns_ratio(outcomes(0))), (0, 1, 0))


@pytest.mark.parametrize("target", [0.6, 0.8, 0.95])
def test_the_steps_reach_a_ratio_and_go_little_further(target):
    shares = GROUPS.mean(axis=0)
    centred = PROPENSITY[:, None] - shares
    shifting = Shifting(Memberships.of(GROUPS), shares, centred, outcomes, SCORES.std())
    shifts = centred @ steps_to(target, RATIOS, shifting)
    assert target <= fairlearns_ratio(outcomes(shifts)) <= target + 0.015
