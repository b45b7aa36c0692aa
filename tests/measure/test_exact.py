import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from ruler_dist.config.schema import Feature
from ruler_dist.engines.idis import find_idis
from ruler_dist.measure.individual import exact
from ruler_dist.measure.individual.counts import Counts
from tests.cases import random_case


def discrete(seed):
    case = random_case(seed)
    features = case.config.features
    whole = {
        "age": Feature(type="integer", min=38, max=41, mean=40),
        "amount": Feature(type="integer", min=0, max=2),
    }
    case.config = replace(
        case.config, features={name: whole.get(name, each) for name, each in features.items()}
    )
    return case


@pytest.mark.parametrize("seed", range(20))
def test_the_count_is_that_of_judging_every_point(seed, monkeypatch):
    monkeypatch.setattr(exact, "_PER_TASK", 1)
    replica = discrete(seed).replica()
    points = np.array([*itertools.product(*(axis.grid() for axis in replica.domain.axes))])
    own, found = find_idis(replica, points)
    evaluated, answer = [], replica.variant_predictions
    replica.variant_predictions = lambda r, t: evaluated.append(len(r) * len(t)) or answer(r, t)
    total = sum((slab(replica) for slab in exact.slabs(replica.variants, 0)), Counts.zero(replica))
    assert found.any()
    assert total.idis.tolist() == found.sum(axis=1).tolist()
    assert total.predicted.tolist() == np.bincount(own, minlength=replica.classes).tolist()
    assert sum(evaluated) == len(points)
