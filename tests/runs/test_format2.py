"""Each kind of run, checkpoint and pickle that format 2 stored must keep working."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from msgspec.structs import asdict

import ruler_dist
from tests.runs.stored import copy_of, unpickled

# lightgbm has a correction as added trees. forest and wrapped-network are wrappers with one.
FINISHED = ["lightgbm", "xgboost", "linear", "forest", "onnx", "network", "wrapped-network"]
RESUME = "--resume", "--json"


@pytest.fixture
def stored(tmp_path):
    return copy_of("format2", tmp_path)


def opened(stored, name):
    original = stored / f"{name}-original.pickle"
    return ruler_dist.load_run(stored / name, unpickled(original) if original.exists() else None)


def predictions(stored, name):
    return pd.read_parquet(stored / name / "predictions.parquet")


def with_categories(stored, columns):
    loans = pd.read_parquet(stored / "loans.parquet").astype({"sex": "category", "job": "category"})
    return loans[columns][:200]


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_predicts_as_it_did(stored, name):
    found = opened(stored, name).predict(stored / "applicants.parquet").to_pandas()
    pd.testing.assert_frame_equal(found, predictions(stored, name))


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_measures_as_it_did_and_has_a_page(cli, stored, name):
    run = opened(stored, name)
    then, now = run.report.after, ruler_dist.estimate(model=run, config=run.path)
    assert now.accuracy == then.accuracy
    for old, new in zip(then.groups, now.groups, strict=True):
        saved = {name: value for name, value in asdict(old).items() if value is not None}
        assert saved.items() <= asdict(new).items()
    assert [each.proven for each in now.unfairness] == [each.proven for each in then.unfairness]
    assert cli("report", run.path, "--output=page.html").status == 0


@pytest.mark.parametrize("name", ["forest", "onnx", "linear"])
def test_a_pickled_estimator_predicts_as_it_did(stored, name):
    expected = predictions(stored, name)
    rows = expected[["sex", "income", "height", "job"]]
    for model in (unpickled(stored / f"{name}.pickle"), opened(stored, name).model):
        assert model.predict(rows).tolist() == expected.prediction.tolist()
        np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected.probability_yes, 1e-6)


@pytest.mark.parametrize("name", ["one-vs-rest", "logitraw", "reordered"])
def test_a_wrapper_whose_model_is_now_read_otherwise_predicts_as_it_did(stored, name):
    rows = with_categories(stored, ["sex", "income"]).assign(sex=0)
    expected = pd.read_parquet(stored / "other-readings.parquet")[name]
    scores = unpickled(stored / f"{name}.pickle").predict_proba(rows)
    np.testing.assert_allclose(scores[:, -1], expected, 1e-6, 1e-8)


def test_a_pickled_module_scores_as_its_run_does(stored):
    reopened = opened(stored, "wrapped-network").model
    inputs = torch.eye(reopened.model[0].in_features)
    assert torch.equal(unpickled(stored / "wrapped-network.pickle")(inputs), reopened(inputs))


def test_a_pickled_module_with_a_correction_scores_as_it_did(stored):
    inputs = torch.tensor(with_categories(stored, ["income", "height"]).to_numpy("float32"))
    logits = unpickled(stored / "corrected-module.pickle")(inputs).detach()[:, 1]
    expected = pd.read_parquet(stored / "corrected-module.parquet").logit
    np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_boosters_export_with_their_scores(cli, stored, tmp_path):
    assert cli("export", stored / "lightgbm", "--output=fair.txt").status == 0
    rows = with_categories(stored, ["income", "height", "job"])
    scores = lightgbm.Booster(model_file=tmp_path / "fair.txt").predict(rows)
    np.testing.assert_allclose(scores, predictions(stored, "lightgbm").probability_yes, 1e-6)

    assert cli("export", stored / "xgboost", "--output=fair.ubj").status == 0
    rows = with_categories(stored, ["sex", "income", "height", "job"])
    exported = xgboost.Booster(model_file=tmp_path / "fair.ubj")
    for booster in (exported, unpickled(stored / "xgboost.pickle")):
        scores = booster.inplace_predict(rows)
        np.testing.assert_allclose(scores, predictions(stored, "xgboost").probability_yes, 1e-5)


def test_a_finished_run_is_returned_by_resume(cli, stored):
    model = "--model", stored / "lightgbm.txt"
    again = cli("repair", stored / "loans.toml", *model, "--out", stored / "lightgbm", *RESUME)
    report = json.loads((stored / "lightgbm/report.json").read_text())
    assert again.json["seconds"] == report["seconds"]


def test_a_killed_training_resumes(cli, stored):
    resumed = cli("repair", stored / "killed.toml", "--out", stored / "killed", *RESUME)
    assert "Going on after repair epoch 3" in resumed.err
    assert resumed.json["epochs"] == 10
    assert resumed.json["after"]["unfairness"][-1]["proven"]


def test_a_killed_repair_of_a_booster_resumes(cli, stored):
    model = "--model", stored / "xgboost.json"
    resumed = cli(
        "repair", stored / "loans.toml", *model, "--out", stored / "killed-booster", *RESUME
    )
    before = json.loads((stored / "xgboost/report.json").read_text())["before"]
    assert resumed.json["before"]["accuracy"] == before["accuracy"]
    assert resumed.json["after"]["unfairness"][-1]["proven"]


@pytest.mark.parametrize("name", ["killed-estimate", "estimate"])
def test_an_estimate_resumes_to_its_result(cli, stored, monkeypatch, name):
    monkeypatch.chdir(stored)
    options = "--model=pipeline.onnx", "--samples=200000", "--out", name
    resumed = cli("estimate", "loans.toml", *options, *RESUME).json
    finished = json.loads((stored / "estimate/measurement.json").read_text())
    for now, then in zip(resumed["groups"], finished["groups"], strict=True):
        assert now.items() >= then.items()
    assert resumed["unfairness"][-1] == finished["unfairness"][-1]
    assert resumed["unfairness"][0]["rate"] == pytest.approx(finished["unfairness"][0]["rate"], 0.3)
