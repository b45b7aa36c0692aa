"""Bounding ranges of a number must give the counts of trying every variant."""

import itertools

import numpy as np
import pytest
from torch import nn

from ruler_dist.config.parsing import parse_config
from ruler_dist.core.errors import InputError
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.rows import Rows
from ruler_dist.engines import idis
from ruler_dist.engines.fused import ranged
from ruler_dist.engines.idis import find_idis
from ruler_dist.engines.spans import judge, span_share
from tests.cases import Case, plain_logits, random_case
from tests.engines import test_folded

AGES = [
    {"type": "integer", "min": 17, "max": 90, "mean": 40, "scale": 14},
    {"type": "integer", "min": 0, "max": 200, "transform": "log1p", "mean": 3},
    {"type": "real", "min": -2, "max": 2, "step": 0.11, "scale": 0.7},
    {"type": "integer", "min": 1, "max": 400, "scale": 99, "only": [n * n for n in range(1, 21)]},
]


def aged_case(seed):
    """A random network whose answers turn several times along a long, sensitive age."""
    rng = np.random.default_rng(seed)
    onehot = [{"encode": "onehot"}, {}, {"encode": "onehot", "drop": "b"}]
    features = {
        "age": AGES[seed % 4],
        "amount": {"type": "real", "min": -2, "max": 2},
        "group": {"type": "category", "values": ["a", "b", "c"], **onehot[seed % 3]},
        "role": {"type": "category", "values": ["a", "b", "c", "d"], **onehot[seed // 3 % 3]},
        "flag": {"type": "integer", "min": 0, "max": 1},
    }
    sensitive = [["age", "group", "flag"], ["age"], ["group", "age"]][seed // 2 % 3]
    tables = {
        "data": {"sensitive": sensitive},
        "features": {name: features[name] for name in rng.permutation(list(features)).tolist()},
    }
    if "group" in sensitive and seed % 5 < 2:
        link = {"attribute": "group", "feature": "role", "values": {"a": "d", "c": "b"}}
        tables["linked"] = [link]
    outputs = [1, 2, 3, 1, 2, 7, 1][seed % 7]
    if outputs < 3 and seed % 2:
        tables["model"] = {"threshold": 0.4}
    config = parse_config(tables)
    widths = [Encoding.of(config.features).width, *rng.integers(6, 40, seed % 11 % 4), outputs]
    state = {}
    for depth, (inputs, units) in enumerate(itertools.pairwise(widths)):
        state[f"{2 * depth}.weight"] = np.float32(rng.normal(0, inputs**-0.5, (units, inputs)))
        state[f"{2 * depth}.bias"] = np.float32(rng.normal(0, 0.3, units))
    case = Case(config, state, Rows.unlabelled(np.empty((0, 5))))
    domain = case.spec().variants.domain
    rows = domain.draw(Stream(seed), 0, 300)
    state[f"{2 * depth}.bias"] -= plain_logits(case, rows).mean(axis=0).astype(np.float32)
    # Real rows may lie between the points of a grid, and outside it.
    rows[::7, domain.names.index("age")] *= 1.3
    case.rows = Rows.unlabelled(rows)
    return case


def by_trying_all(replica, rows):
    own, variants = replica.predict(rows), replica.variants
    tables = map(variants.table, variants.attribute_sets)
    found = np.array([(replica.variant_predictions(rows, each) != own).any(0) for each in tables])
    found[-1] = found.any(axis=0)
    return own, found


def check(replica, rows):
    own, found = replica.own_idis(rows)
    expected_own, expected = by_trying_all(replica, rows)
    assert np.array_equal(own, expected_own)
    assert np.array_equal(found, expected)
    return found


@pytest.mark.parametrize("heed", [1, 0.1])
def test_counts_are_those_of_every_variant_on_random_networks(heed, monkeypatch):
    monkeypatch.setattr(ranged, "_MOST_ROWS", 130)
    rates = []
    for seed in range(84):
        case = aged_case(seed)
        spec = case.spec()
        case.state["0.weight"][:, np.isin(spec.encoding.source, spec.variants.varying)] *= heed
        if (replica := case.replica()).own_idis(case.rows.features[:0]) is not None:
            rates.append(check(replica, case.rows.features)[-1].mean())
    assert len(rates) > 60
    assert 0.05 < np.mean(rates) < 0.95


def one_number_case(state):
    features = {
        "amount": {"type": "real", "min": -0.02, "max": 0.02, "step": 1e-5},
        "age": {"type": "integer", "min": 1, "max": 40},
    }
    config = parse_config({"data": {"sensitive": ["age"]}, "features": features})
    state = {key: np.array(each, np.float32) for key, each in state.items()}
    return Case(config, state, Rows.unlabelled(np.empty((0, 2))))


@pytest.mark.parametrize("age", range(1, 41))
def test_an_answer_that_changes_at_a_single_age_is_found(age):
    spike = {"0.weight": [[0, 1]] * 3, "0.bias": [1 - age, -age, -1 - age]}
    replica = one_number_case(spike | {"2.weight": [[1, -2, 1]], "2.bias": [-0.5]}).replica()
    assert check(replica, replica.domain.draw(Stream(0), 0, 5)).all()


def test_an_idi_that_rounding_alone_makes_is_found():
    cancelling = {"0.weight": [[1, 1000.1], [0, 1000.1]], "0.bias": [10, 10], "2.weight": [[1, -1]]}
    replica = one_number_case(cancelling).replica()
    assert check(replica, replica.domain.draw(Stream(0), 0, 3000)).sum() > 50


def test_a_network_that_overflows_at_some_ages_is_refused():
    replica = one_number_case({"0.weight": [[0, 1e37]], "2.weight": [[1]]}).replica()
    with pytest.raises(InputError, match="NaN or infinity"):
        find_idis(replica, np.array([[0, 1]], np.float32))


def test_a_folded_network_has_its_ranges_bounded(monkeypatch):
    age = {"type": "integer", "min": 17, "max": 90, "mean": 40, "scale": 14}
    monkeypatch.setitem(test_folded.FEATURES, "age", age)
    folded, plain = test_folded.replicas(test_folded.embedded(nn.ReLU()))
    rows = plain.domain.draw(Stream(0), 0, 200)
    found = check(folded, rows)
    assert found.any()
    assert np.array_equal(found, find_idis(plain, rows)[1])


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_a_table_that_is_cut_to_save_memory_gives_the_same(seed, monkeypatch):
    case = random_case(seed)
    replica, rows = case.replica(), case.rows.features
    whole = [*judge(replica, rows, 1), *find_idis(replica, rows)]
    monkeypatch.setattr(idis, "_MOST_LOGITS", 0)
    replica.variants_per_call = 64 * 4
    assert idis.call_shape(replica, replica.variants.combinations)[1] <= 4
    for ours, expected in zip(
        [*judge(replica, rows, 1), *find_idis(replica, rows)], whole, strict=True
    ):
        assert np.array_equal(ours, expected)


def test_only_the_spans_come_from_a_sample_and_no_order_of_rows_changes_it():
    case = aged_case(0)
    replica, rows = case.replica(), case.rows.features
    assert span_share(replica.variants, 10_000) == 0.1
    whole, sampled, backwards = (
        judge(replica, *each) for each in ((rows, 1), (rows, 0.1), (rows[::-1], 0.1))
    )
    for ours, expected in zip(sampled[:3], whole[:3], strict=True):
        assert np.array_equal(ours, expected)
    assert 15 < sampled.spans.shape[1] < 45
    assert np.isin(sampled.spans, whole.spans).all()
    assert np.array_equal(sampled.spans, backwards.spans[:, ::-1])
