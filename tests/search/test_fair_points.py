import weakref
from dataclasses import replace

import numpy as np
import pytest

from ruler_dist.backends.idis import pair_up
from ruler_dist.core.randomness import Stream
from ruler_dist.search import fair_points
from ruler_dist.search.fair_points import FairPoints
from tests.cases import random_case
from tests.search.test_strategies import quest_of


def assert_same(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        assert np.array_equal(own, other)


def count_tries(replica):
    tries, variant_predictions = [], replica.variant_predictions
    replica.variant_predictions = lambda rows, table: (
        tries.append(len(rows)) or variant_predictions(rows, table)
    )
    return tries


@pytest.mark.parametrize("seed", range(12))
def test_remembering_changes_no_pair_off_the_grid_or_under_new_weights(seed):
    case = random_case(seed, rows=2000)
    replica, rng = case.replica(), np.random.default_rng(seed)
    drawn, sensitive = replica.domain.draw(Stream(seed), 0, 2000), list(replica.variants.sensitive)
    strays = drawn.copy()
    strays[:, sensitive] = case.rows.features[:, sensitive]
    strays[:, sensitive] += 3 * (replica.domain.step * replica.domain.is_number)[sensitive]
    moved = {key: rng.normal(each, 0.3).astype(np.float32) for key, each in case.state.items()}
    for state in (case.state, moved):
        replica.load(state)
        for points in (drawn, strays, drawn):
            assert_same(FairPoints(replica, state).pair_up(points, None), pair_up(replica, points))


def test_a_hunt_after_others_finds_the_same_with_fewer_checks():
    case = random_case(2)
    used, fresh = case.replica(), case.replica()
    spec = quest_of(case, used, "ruler")
    forgetful = replace(spec, strategy=replace(spec.strategy, revisits=False))
    spec(used, 0)
    fewer, more = count_tries(used), count_tries(fresh)
    assert_same(spec(used, 1).pairs, forgetful(fresh, 1).pairs)
    assert sum(fewer) < sum(more)


def test_a_table_ends_with_its_replica():
    case = random_case(2)
    replica = case.replica()
    FairPoints(replica, case.state)
    table = weakref.ref(fair_points._tables[replica])
    del replica
    assert table() is None
