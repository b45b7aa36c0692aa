"""The values that are drawn and tried, and the bands that are compared."""

import numpy as np
import pandas as pd
import pytest
import torch

import ruler_dist
from ruler_dist.config.parsing import parse_config
from ruler_dist.core.randomness import Stream
from ruler_dist.data.inference.features import infer_features
from ruler_dist.data.sources import Source
from ruler_dist.domain.axes import Domain
from ruler_dist.domain.bands import band_names, cut_bands
from ruler_dist.engines.torch.draws import draw

FEATURES = {
    "age": {"type": "integer", "min": 18, "max": 60, "step": 10},
    "job": {"type": "integer", "only": [440, 10, 20, 9130]},
    "pay": {"type": "real", "grid": [0.1, 0.25, 7]},
    "sex": {"type": "category", "values": ["F", "<unk>", "M"], "reserved": ["<unk>"]},
}
GRIDS = [[18, 28, 38, 48, 58, 60], [10, 20, 440, 9130], [0.1, 0.25, 7], [0, 2]]


def domain_of(features, double=False):
    return Domain(parse_config({"features": features}).features, double=double)


def inferred(table, sensitive):
    config = parse_config({"data": {"sensitive": [sensitive]}})
    source = Source.of_table(pd.DataFrame(table), "rows")
    return infer_features(config, source, supplied=True).config.features


@pytest.mark.parametrize("double", [False, True])
def test_draws_are_uniform_on_each_grid(double):
    domain = domain_of(FEATURES, double)
    rows = domain.draw(Stream(1), 0, 12_000)
    for column, grid in zip(rows.T, GRIDS, strict=True):
        values, counts = np.unique(column, return_counts=True)
        assert values.tolist() == np.array(grid, domain.dtype).tolist()
        assert counts / len(rows) == pytest.approx(1 / len(grid), abs=0.02)
    assert (domain.snap(rows) == rows).all()
    off = np.array([[59.5, 300, 3, 0.9], [58.5, 0, 90, 5]], domain.dtype)
    assert domain.snap(off).tolist() == [[60, 440, 0.25, 0], [58, 10, 7, 2]]


def test_torch_draws_the_same_rows():
    domain = domain_of(FEATURES)
    listed = {place: torch.tensor(points) for place, points in domain.listed.items()}
    drawn = draw([*map(torch.tensor, domain.even)], listed, Stream(1), 5, 500)
    assert (drawn.numpy() == domain.draw(Stream(1), 5, 500)).all()


def test_a_step_goes_to_the_next_listed_value():
    domain = domain_of(FEATURES)
    rows = np.array([[18, job, 7, 0] for job in (20, 20, 10, 9130)], np.float32)
    moved = domain.stepped(rows, np.ones(4, np.int64), np.array([1, 0, 0, 1]))
    assert moved[:, 1].tolist() == [440, 10, 20, 440]


def test_an_exact_count_covers_the_listed_values_alone():
    net = torch.nn.Linear(3, 2)
    weight = torch.tensor([[0, 0, 0], [0.01, 1, 0.5]])
    net.load_state_dict({"weight": weight, "bias": torch.tensor([0, -5.0])})
    features = {**FEATURES, "pay": {"type": "real", "only": [0.1, 0.25, 7]}}
    del features["age"]
    asked = {"model": net, "features": features, "population": "domain", "exact": True}
    (by_sex,) = ruler_dist.estimate(sensitive=["sex"], **asked).unfairness
    # Sex adds 1 to the score, which decides where the job is 440 and the pay is 0.1 or 0.25.
    assert (by_sex.count, by_sex.total, by_sex.lower_bound) == (4, 24, False)
    (by_pay,) = ruler_dist.estimate(sensitive=["pay"], **asked).unfairness
    assert by_pay.count == 3 * (2 + 2 + 1)


def test_an_inferred_number_takes_the_values_that_occur():
    rng = np.random.default_rng(0)
    table = {
        "age": rng.choice([*range(18, 80), 9999], 5000),
        "job": rng.choice([10, 20, 440], 5000),
        "scaled": rng.choice([-1.0143, 0.9859], 5000),
        "children": rng.integers(0, 5, 5000),
        "pay": rng.lognormal(10, 2, 5000),
    }
    features = inferred(table, "age")
    assert features["age"].only == (*range(18, 80), 9999)
    assert (features["job"].only, features["scaled"].only) == ((10, 20, 440), (-1.0143, 0.9859))
    assert (features["children"].only, features["pay"].grid) == (None, None)
    grid = inferred(table, "pay")["pay"].grid
    assert set(grid) <= set(table["pay"])
    below = np.searchsorted(np.sort(table["pay"]), grid) / 5000
    assert below == pytest.approx(np.linspace(0, 1, 101), abs=0.001)


def test_bands_hold_as_many_people_each():
    features = {"age": {"type": "integer", "min": 0, "max": 999}}
    (axis,) = domain_of(features).axes
    ages = np.array([*range(20, 79), 999] * 10, float)
    assert cut_bands(axis, ages) == (30, 40, 50, 60, 70)
    assert cut_bands(axis, np.array([0] * 900 + [*range(1, 101)], float)) == (1, 21, 41, 61, 81)
    (axis,) = domain_of({"job": {**FEATURES["job"], "bands": [440]}}).axes
    assert band_names(axis) == ["10 to 20", "440 to 9130"]


@pytest.mark.parametrize("declared", [None, {"age": {"type": "integer", "min": 18, "max": 999}}])
def test_a_code_for_unknown_hides_no_gap_between_ages(declared):
    ages = np.resize([*range(18, 78), 999], 3050)
    result = ruler_dist.estimate(
        pd.DataFrame({"age": ages}),
        sensitive=["age"],
        features=declared or {},
        model=lambda rows: 1 * (np.asarray(rows)[:, 0] < 58),
        favourable=1,
        population="data",
    )
    assert [each.selected for each in result.groups] == pytest.approx([1, 1, 1, 1, 0, 0], abs=0.11)


@pytest.mark.parametrize(
    ("feature", "cause"),
    [
        ({"type": "integer", "only": [1, 2.5, 3]}, "not whole"),
        ({"type": "integer", "min": 2, "only": [1, 3]}, "between min and max"),
        ({"type": "category", "values": ["a", "b"], "reserved": ["c"]}, "reserved names 'c'"),
        ({"type": "category", "values": ["a"], "reserved": ["a"]}, "none is left"),
        ({"type": "category", "values": ["a"], "only": [1]}, "only does not apply"),
    ],
)
def test_refusals(feature, cause):
    with pytest.raises(ruler_dist.InputError, match=cause):
        parse_config({"features": {"x": feature}})
