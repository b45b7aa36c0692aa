import json
import math

import pytest

from ruler_dist.core.randomness import Stream
from ruler_dist.core.storage import Location
from ruler_dist.engines.networks.mlp import new_state
from ruler_dist.engines.networks.weights import save_state
from tests.cases import write_linear


@pytest.fixture
def tiny(tiny_model):
    return "estimate", *tiny_model, "--samples", "5e4", "--json"


def entries(measurement, population):
    return [entry for entry in measurement["unfairness"] if entry["population"] == population]


def counts(measurement):
    return [entry["count"] for entry in entries(measurement, "data")]


@pytest.mark.parametrize("engine", ["fused", "torch"])
def test_counts_made_on_paper(cli, tiny, engine):
    result = cli(*tiny, "--data", "all.parquet", "--engine", engine).json
    assert [entry["attributes"] for entry in entries(result, "data")] == [["a"], ["b"], ["a", "b"]]
    assert counts(result) == [12, 12, 24]
    assert result["prediction_counts"] == {"0": 30, "1": 30}
    assert result["accuracy"] == result["balanced_accuracy"] == pytest.approx(54 / 60)
    for entry, rate in zip(entries(result, "domain"), (0.2, 0.2, 0.4), strict=True):
        assert entry["total"] == 50_000
        assert entry["low"] < entry["rate"] < entry["high"]
        assert entry["rate"] == pytest.approx(rate, abs=0.007)


def test_the_threshold_moves_the_boundary(cli, tiny):
    # Log-odds above 1: the answer is 1 where 2a + b + x > 7.5.
    threshold = f"model.threshold={1 / (1 + math.exp(-1))}"
    result = cli(*tiny, "--data", "all.parquet", "--set", threshold).json
    assert result["prediction_counts"] == {"0": 36, "1": 24}


def test_rows_without_labels(cli, tiny):
    result = cli(*tiny, "--data", "unlabelled.parquet", "--population", "data").json
    assert (result["accuracy"], result["balanced_accuracy"]) == (None, None)
    assert counts(result) == [12, 12, 24]
    assert not entries(result, "domain")


def test_classes_must_match_the_outputs(cli, tiny, tmp_path):
    assert "classes are 0 to 1" in cli(*tiny, "--data", "zeros.parquet").err
    save_state(new_state([3, 3], Stream(0)), Location(tmp_path / "tiny.safetensors"))
    outcome = cli(*tiny, "--data", "all.parquet", "--set", "data.classes=[0, 1]")
    assert "means 3 classes" in outcome.json["error"]["message"]


def test_zero_found_has_an_upper_bound_and_one_answer_a_warning(cli, tiny):
    result = cli(*tiny, "--data", "zeros.parquet").json
    assert entries(result, "data")[0]["high"] == pytest.approx(1 - 0.025 ** (1 / 3))
    assert [warning["code"] for warning in result["warnings"]] == ["one_answer"]
    assert "0 found (up to 70.76%)" in cli(*tiny[:-1], "--data", "zeros.parquet").out


def test_the_domain_needs_no_data(cli, tiny):
    result = cli(*tiny, "--population", "domain", "--set", "data.train=gone.parquet").json
    assert len(entries(result, "domain")) == len(result["unfairness"]) == 3
    assert result != cli(*tiny, "--population", "domain", "--seed", "1").json


def test_a_coarse_grid_is_called_a_lower_bound(cli, tiny):
    result = cli(*tiny, "--data", "all.parquet", "--set", "features.b.step=2").json
    assert [entry["lower_bound"] for entry in entries(result, "data")] == [False, True, True]


def test_out_saves_the_measurement_once(cli, tiny, tmp_path):
    printed = cli(*tiny, "--data", "all.parquet", "--out", "m").json
    assert cli(*tiny, "--data", "zeros.parquet", "--out", "m").status == 2
    assert json.loads((tmp_path / "m" / "measurement.json").read_text()) == printed


def test_nan_is_never_fair(cli, tiny, tmp_path):
    for weights in ([math.nan, 1, 1], [3e38, 3e38, -3e38]):
        write_linear(tmp_path / "tiny.safetensors", weights, 0)
        outcome = cli(*tiny, "--data", "all.parquet")
        assert (outcome.status, outcome.json["error"]["code"]) == (2, "model_nan")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "accuracies", "domain", "rows"),
    [
        ("adult", (84.71, 74.24), (11.82, 9.34, 3.82, 25.03), [1498, 338, 370, 2051]),
        ("bank", (89.19, 58.07), (100 * 24_259_172 / 233_570_304,), [227]),
        ("statlog", (78.50, 71.94), (28.71, 10.28, 38.5), [36, 8, 44]),
    ],
)
def test_known_answers_for_the_published_models(cli, paper, name, accuracies, domain, rows):
    folder = paper / name
    weights = folder / "original.safetensors"
    # Statlog has a group of four, which the balanced accuracy would leave out.
    options = "--activation=relu", "--set=report.min_group_rows=1", "--json"
    result = cli("estimate", folder / "config.toml", "--weights", weights, *options).json
    assert counts(result) == rows
    measured = [100 * result["accuracy"], 100 * result["balanced_accuracy"]]
    assert measured == pytest.approx(accuracies, abs=0.005)
    for entry, known in zip(entries(result, "domain"), domain, strict=True):
        # The known rates come from two million draws, and these from one million.
        error = math.sqrt(known * (100 - known) * (1 / 2e6 + 1 / 1e6))
        assert 100 * entry["rate"] == pytest.approx(known, abs=3 * error)
