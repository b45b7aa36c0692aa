import numpy as np
import pytest

from ruler_dist.proxies.target_encoding import Targets, ValueMeans, is_code
from ruler_dist.stats.folds import FOLDS

VALUES, ROWS = 400, 4000
RNG = np.random.default_rng(0)
CODES, FOLD = np.arange(ROWS) % VALUES, RNG.integers(FOLDS, size=ROWS)
NOISE = RNG.normal(size=ROWS)
# A fifth of its variance lies between the values.
TARGET = RNG.normal(size=VALUES)[CODES] + 2 * NOISE


def targets(values):
    return Targets(values[:, None], np.ones(ROWS), FOLD)


def fit(values):
    keys = np.arange(VALUES, dtype=float)
    return ValueMeans.fit("postcode", keys, CODES, np.ones(VALUES, bool), targets(values))


def test_means_are_shrunk_by_the_ratio_of_the_variances():
    means, _ = fit(TARGET)
    prior_rows = means.sizes[0, 0] - ROWS / VALUES
    assert prior_rows == pytest.approx(4, rel=0.25)
    scores = (TARGET - TARGET.mean()) / TARGET.std()
    expected = np.bincount(CODES, scores) / (ROWS / VALUES + prior_rows)
    assert np.ravel(means.table.values) == pytest.approx(expected, abs=1e-4)


def test_a_rows_own_fold_is_left_out_of_its_mean():
    means, held_out = fit(TARGET)
    prior_rows = means.sizes[0, 0] - ROWS / VALUES
    scores = (TARGET - TARGET.mean()) / TARGET.std()
    for row in range(20):
        others = (CODES[row] == CODES) & (FOLD[row] != FOLD)
        expected = scores[others].sum() / (others.sum() + prior_rows)
        assert held_out[row, 0] == pytest.approx(expected, abs=1e-6)


def test_a_feature_that_tells_nothing_gets_no_table():
    assert fit(NOISE) is None


def test_a_number_is_a_code_only_if_its_neighbours_differ():
    counts = np.bincount(CODES)
    assert is_code(CODES, counts, targets(TARGET - NOISE))
    assert not is_code(CODES, counts, targets(CODES / 100 + NOISE))
