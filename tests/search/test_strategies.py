import math

import numpy as np
import pytest

from ruler_dist.core.randomness import Stream
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget
from ruler_dist.search.seen import Seen
from ruler_dist.search.strategies import STRATEGIES, walk
from ruler_dist.search.strategies.adf import Adf, from_clusters
from ruler_dist.search.strategies.base import SearchContext, SearchSpec
from ruler_dist.search.strategies.eidig import Eidig
from ruler_dist.search.strategies.sg import negated_paths
from tests.cases import plain_logits, plain_predictions, plain_variants, random_case


def quest_of(case, replica, name, enough=math.inf):
    seeds = Rows(replica.domain.snap(case.rows.features), case.rows.labels)
    return SearchSpec(
        STRATEGIES[name], case.state, seeds, Budget(10, 1), Stream(0), enough, math.inf
    )


@pytest.mark.parametrize("seed", [1, 2, 3, 5, 6])
@pytest.mark.parametrize("name", STRATEGIES)
def test_each_find_is_a_distinct_idi_on_the_grid(name, seed, monkeypatch):
    monkeypatch.setattr(walk, "_STEPS", 8)
    case = random_case(seed)
    replica = case.replica("torch" if STRATEGIES[name].needs_torch else "fused")
    pairs, checked = quest_of(case, replica, name)(replica, 0)
    assert 0 < len(pairs.rows) == len(np.unique(pairs.rows, axis=0)) < checked
    for axis, values in zip(replica.domain.axes, pairs.rows.T, strict=True):
        assert np.isin(values, axis.grid().astype(values.dtype)).all()
    assert np.array_equal(plain_predictions(case, pairs.rows), pairs.predictions)
    assert np.array_equal(plain_predictions(case, pairs.others), pairs.other_predictions)
    assert pairs.differ.all()
    sensitive = case.config.data.sensitive
    for row, other in zip(pairs.rows[-20:], pairs.others[-20:], strict=True):
        sets = [sensitive, *([each] for each in sensitive)]
        variants = np.concatenate([plain_variants(case.config, row, each) for each in sets])
        assert (variants == other).all(axis=1).any()


def test_a_global_step_moves_the_features_whose_gradients_agree():
    case = random_case(2)
    replica = case.replica()
    context, checks = SearchContext(quest_of(case, replica, "adf"), replica, 0), []
    check = context.check
    context.check = lambda points: checks.append(check(points)) or checks[-1]
    search = Adf(context)
    search.global_phase(context.seeds().features)
    pairs = search.most_different(checks[0].take(np.flatnonzero(~checks[0].differ)))
    own, other = np.sign(search.gradients(pairs))
    moved = np.sign(checks[1].rows - pairs.rows)
    assert not moved[:, replica.variants.varying].any()
    assert not moved[own != other].any()
    assert moved.any()
    assert (moved[moved != 0] == own[moved != 0]).all()


def test_eidig_follows_the_gradient_of_the_output():
    case = random_case(2)
    replica, place = case.replica(), list(case.config.features).index("amount")
    context = SearchContext(quest_of(case, replica, "eidig"), replica, 0)
    pairs = context.check(case.rows.features)

    def confidence(shift):
        odds = np.exp(plain_logits(case, pairs.rows + shift * (np.arange(6) == place)))
        return odds[np.arange(len(odds)), pairs.predictions] / odds.sum(axis=1)

    fall = (confidence(0) - confidence(1e-6)) / 1e-6
    np.testing.assert_allclose(Eidig(context).gradients(pairs)[0, :, place], fall, atol=1e-3)


def test_seeds_come_from_the_clusters_in_turn():
    domain = random_case(0).replica().domain
    corners = np.array([domain.low, domain.high, domain.low, domain.high], np.float32)
    corners[2:, :3] = corners[:1:-1, :3].copy()
    rows = Rows.unlabelled(corners.repeat([40, 20, 10, 10], axis=0))
    order = from_clusters(rows, domain, Stream(0))
    assert sorted(order) == list(range(80))
    assert all(
        len(np.unique(rows.features[turn], axis=0)) == 4 for turn in order[:40].reshape(-1, 4)
    )


def test_seen_is_a_set():
    rows = np.random.default_rng(0).integers(30, size=(40_000, 4)).astype(np.float32)
    seen = Seen(np.array([0, 1, 3]))
    new = np.concatenate([at + seen.add(rows[at : at + 1000]) for at in range(0, 40_000, 1000)])
    assert new.tolist() == sorted(np.unique(rows[:, [0, 1, 3]], axis=0, return_index=True)[1])
    assert seen.count == len(new)


def test_sg_negates_each_test_of_a_seeds_path():
    """The answer changes where x is over 6 or y under 3."""
    grid = np.stack(np.meshgrid(np.arange(10), np.arange(10)), -1).reshape(1, -1, 2)
    differs = (grid[..., 0] > 6) | (grid[..., 1] < 3)
    found = negated_paths(np.array([[2.0, 8]]), grid.astype(float), differs)
    assert sorted(found.tolist()) == [[2, 2], [7, 8]]
