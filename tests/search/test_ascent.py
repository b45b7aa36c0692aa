import numpy as np
import pytest

from ruler_dist.config.parsing import parse_config
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.ascent import Budget, ascend, step_as_authors
from ruler_dist.engines.ascent_step import AscentStep
from tests.cases import Case, plain_predictions, random_case


def linear_case(features, weights, bias, rows, labels):
    config = parse_config({"data": {"sensitive": ["s"]}, "features": features})
    state = {"0.weight": np.array([weights], np.float32), "0.bias": np.array([bias], np.float32)}
    return Case(config, state, Rows(np.array(rows, np.float32), np.array(labels)))


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize(
    ("budget", "ends", "flipped"),
    [
        # The logit is s + x - 6.5. Row 0 goes (0, 2), (1, 3), (2, 3), (3, 3), (4, 3), and flips.
        # Row 1 stalls at (4, 1). Row 2 is labelled 1, so it goes down: (4, 4), (3, 3).
        (Budget(10, 1), [[4, 3], [4, 1], [3, 3]], [True, False, True]),
        (Budget(3, 1), [[3, 3], [3, 1], [3, 3]], [False, False, True]),
        (Budget(10, 1, bound_sensitive=True), [[1, 3], [1, 1], [3, 3]], [False, False, True]),
    ],
)
def test_a_search_worked_on_paper(engine, budget, ends, flipped):
    number = {"type": "integer", "min": 0, "max": 4}
    case = linear_case(
        {"s": number, "x": number}, [1, 1], -6.5, [[0, 2], [0, 0], [4, 4]], [0, 0, 1]
    )
    found = ascend(case.replica(engine), case.rows, budget)
    assert (found[0].tolist(), found[1].tolist()) == (ends, flipped)


def test_a_sensitive_category_takes_its_worst_value_and_another_stays():
    features = {
        "s": {"type": "category", "values": ["a", "b", "c"], "encode": "onehot"},
        "other": {"type": "category", "values": ["a", "b"]},
    }
    case = linear_case(features, [0, 3, 2, 9], -1, [[0, 0]], [0])
    ends, flipped = ascend(case.replica(), case.rows, Budget(10, 1))
    assert (ends.tolist(), flipped.tolist()) == ([[1, 0]], [True])


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("seed", range(24))
def test_instances_stay_in_bounds_and_flip_their_replica(seed, engine):
    case, epsilon = random_case(seed), 1 + seed % 2
    replica, start = case.replica(engine), case.rows.features
    ends, flipped = ascend(replica, case.rows, Budget(10, epsilon))
    assert flipped.any()
    assert np.array_equal(plain_predictions(case, ends) != plain_predictions(case, start), flipped)
    links = {link.feature: link for link in case.config.linked or ()}
    for (name, feature), was, now in zip(
        case.config.features.items(), start.T, ends.T, strict=True
    ):
        low, high = (0, len(feature.values) - 1) if feature.values else (feature.min, feature.max)
        assert ((low <= now) & (now <= high)).all()
        assert feature.type == "real" or (now % 1 == 0).all()
        if name in links:
            held = [feature.values.index(value) for value in links[name].values.values()]
            assert np.array_equal(np.isin(was, held), np.isin(now, held))
            assert (was == now)[~np.isin(was, held)].all()
        elif name not in case.config.data.sensitive:
            reach = 0 if feature.values else epsilon * (feature.step or 1)
            assert (np.abs(now - was) <= reach + 1e-6).all()


def test_a_linked_feature_follows_a_number():
    config = parse_config(
        {
            "data": {"sensitive": ["s"]},
            "features": {name: {"type": "integer", "min": 0, "max": 2} for name in ("s", "role")},
            "linked": [{"attribute": "s", "feature": "role", "values": {"0": 0, "1": 2}}],
        }
    )
    state = {"0.weight": np.array([[0.1, 1]], np.float32), "0.bias": np.array([-1.5], np.float32)}
    rows = Rows(np.array([[0, 0], [0, 1]], np.float32), np.array([0, 0]))
    ends, flipped = ascend(Case(config, state, rows).replica(), rows, Budget(10, 1))
    assert (ends.tolist(), flipped.tolist()) == ([[1, 2], [2, 1]], [True, False])


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_kernels_take_the_steps_of_the_definition(seed):
    case, budget = random_case(seed), Budget(9 + seed % 2, 2)
    fused, plain = case.replica(), case.replica()
    plain.ascent = AscentStep()
    for ours, theirs in zip(
        ascend(fused, case.rows, budget), ascend(plain, case.rows, budget), strict=True
    ):
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("seed", range(4))
def test_the_authors_search_gives_a_wrong_variant_or_a_bare_right_one(seed, engine):
    case = random_case(seed)
    replica, rows = case.replica(engine), case.rows
    ends, found = step_as_authors(replica, rows)
    others = np.delete(np.arange(rows.features.shape[1]), replica.variants.varying)
    is_own = (ends[:, others] == rows.features[:, others]).all(axis=1)
    is_right = plain_predictions(case, ends) == rows.labels
    assert is_own.any()
    assert not (is_own & is_right).any()
    assert not ends[~is_own][:, others][:, replica.domain.low[others] == 0].any()
    assert np.array_equal(found, is_own | is_right)
