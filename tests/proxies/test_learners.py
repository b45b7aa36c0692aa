"""The sparse GLM, the boosted trees, and telling copies from people who are alike."""

import numpy as np
import pytest
from scipy.special import expit

from ruler_dist.config.schema import Feature
from ruler_dist.core.randomness import seeded
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants
from ruler_dist.proxies import copies
from ruler_dist.proxies.boosted_trees import Boosting, binned
from ruler_dist.stats.folds import FOLDS, folds_of
from ruler_dist.stats.glm import Link
from ruler_dist.stats.sparse_glm import sparse_glms

ROWS = 5000
RNG, STREAM = np.random.default_rng(0), seeded(0, "test")
INPUTS = RNG.standard_normal((ROWS, 60), np.float32)
ONES, FOLD_OF_ROW = np.ones(ROWS), folds_of(ROWS, STREAM)


@pytest.mark.parametrize("link", Link)
def test_a_sparse_glm_keeps_the_columns_that_tell_and_drops_the_others(link):
    means = link.mean(INPUTS[:, 0] - INPUTS[:, 1] / 2 - 0.5)
    draws = RNG.normal(means), RNG.random(ROWS) < means, RNG.poisson(abs(means))
    found = sparse_glms(link, INPUTS, ONES[:, None], 1.0 * draws[link], ONES, FOLD_OF_ROW)
    np.testing.assert_allclose(found[:, [0, 1, -1]], [[1, -0.5, -0.5]] * FOLDS, atol=0.12)
    assert (abs(found[:, 2:-1]) < 1e-3).mean() > 0.85


def boosted(logits):
    labels, bins = 1.0 * (RNG.random(ROWS) < expit(logits)), binned(INPUTS[:, :8])
    starts = np.tile(INPUTS[:, :1].astype(float), FOLDS)
    trees = Boosting(Link.LOGIT, bins, starts, labels, ONES, FOLD_OF_ROW, STREAM).without_fold(0)
    return trees(bins)[FOLD_OF_ROW == 0]


def test_trees_add_what_the_start_has_missed_and_no_more():
    missed = 2 * ((INPUTS[:, 1] > 0) & (INPUTS[:, 2] > 0))
    assert abs(boosted(INPUTS[:, 0] + missed) - missed[FOLD_OF_ROW == 0]).mean() < 0.25
    assert abs(boosted(INPUTS[:, 0])).mean() < 0.05


@pytest.mark.parametrize(("values", "repeats"), [(10**6, 1), (10**6, 3), (200, 1), (3, 1)])
def test_people_who_are_alike_by_chance_are_no_copies(values, repeats):
    features = {"sex": Feature(type="integer", min=0, max=1)}
    features["postcode"] = Feature(type="integer", min=0, max=values)
    variants = Variants.of(Domain(features), ("sex",), ())
    postcodes = RNG.choice(values, ROWS, replace=values < ROWS)
    matrix = np.column_stack([(postcodes % 2) ^ (RNG.random(ROWS) < 0.05), postcodes])
    rows = Rows.join([Rows(matrix.astype(np.float32), RNG.integers(2, size=ROWS))] * repeats)
    assert copies.has_copies(variants, rows) == (repeats > 1)
    if values > ROWS:
        assert copies.without_copies(variants, rows).weights.tolist() == [repeats] * ROWS
