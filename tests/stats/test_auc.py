import functools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ruler_dist.stats.auc import ScoreSketch, auc, auc_interval


def scored(rows=300):
    """The scores are rounded, so that many tie."""
    rng = np.random.default_rng(0)
    is_positive = rng.random(rows) < 0.3
    return (rng.normal(size=rows) + is_positive).round(1), is_positive, rng.exponential(size=rows)


def test_the_auc_is_scikit_learns():
    scores, is_positive, weights = scored()
    assert auc(scores, is_positive) == pytest.approx(roc_auc_score(is_positive, scores))
    expected = roc_auc_score(is_positive, scores, sample_weight=weights)
    assert auc_interval(scores, is_positive, weights)[0] == pytest.approx(expected)


def test_the_interval_is_delongs():
    scores, is_positive, _ = scored()
    wins = (1 + np.sign(scores[is_positive][:, None] - scores[~is_positive])) / 2
    variance = wins.mean(axis=1).var() / len(wins) + wins.mean(axis=0).var() / len(wins.T)
    expected = wins.mean() + 1.96 * np.sqrt(variance) * np.array([0, -1, 1])
    assert auc_interval(scores, is_positive, np.ones(len(scores))) == pytest.approx(expected)


def test_shards_add_up_to_the_auc_of_all_their_rows():
    scores, is_positive, weights = scored()
    shards = np.array_split(np.arange(len(scores)), 7)
    sketches = (ScoreSketch.of(scores[n, None], is_positive[n, None], weights[n]) for n in shards)
    expected = roc_auc_score(is_positive, scores, sample_weight=weights)
    assert functools.reduce(ScoreSketch.merge, sketches).auc == pytest.approx(expected)
