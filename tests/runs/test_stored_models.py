"""Each kind of run and pickle that format 1 stored must keep working. Never remake the folder."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import ruler_dist
from tests.runs.stored import copy_of, unpickled

FINISHED = ["module", "wrapped-module", "onnx", "regression", "estimator"]


@pytest.fixture
def stored(tmp_path):
    return copy_of("format1-models", tmp_path)


def opened(stored, name):
    model = unpickled(stored / "pipeline.pickle") if name == "estimator" else None
    return ruler_dist.load_run(stored / name, model=model)


@pytest.mark.parametrize("name", FINISHED)
def test_a_run_predicts_as_it_did(stored, name):
    rows = stored / ("amounts.parquet" if name == "regression" else "loans.parquet")
    expected = pd.read_parquet(stored / name / "predictions.parquet")
    pd.testing.assert_frame_equal(opened(stored, name).predict(rows).to_pandas(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_run_measures_as_it_did_and_has_a_page(cli, stored, name):
    run = opened(stored, name)
    then, now = run.report.after, ruler_dist.estimate(model=run, config=run.path)
    assert now.accuracy == then.accuracy
    assert now.rmse == pytest.approx(then.rmse)
    assert [each.count for each in now.unfairness] == [each.count for each in then.unfairness]
    assert [each.proven for each in now.unfairness] == [each.proven for each in then.unfairness]
    assert cli("report", run.path, "--output=page.html").status == 0


@pytest.mark.parametrize("name", ["estimator", "onnx"])
def test_a_pickle_predicts_as_it_did(stored, name):
    expected = pd.read_parquet(stored / name / "predictions.parquet")
    rows = expected[["age", "sex", "income", "debts"]]
    model = unpickled(stored / f"{name}.pickle")
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.predict(rows).tolist() == expected.prediction.tolist()
        np.testing.assert_allclose(each.predict_proba(rows)[:, 1], expected.probability_yes, 1e-6)


def test_a_wrapped_onnx_file_still_exports(cli, stored):
    assert cli("export", stored / "onnx", "--output=fair.onnx").status == 0


def test_a_finished_run_is_returned_by_resume(cli, stored):
    options = "--method=neutral", "--samples=1000", "--resume", "--json"
    model = "--model", stored / "pipeline.onnx"
    again = cli("repair", stored / "loans.toml", *model, "--out", stored / "onnx", *options)
    assert again.json["seconds"] == json.loads((stored / "onnx/report.json").read_text())["seconds"]


def test_a_killed_neutral_run_resumes(cli, stored):
    resumed = cli(
        "repair", stored / "killed.toml", "--out", stored / "killed", "--resume", "--json"
    )
    assert "Going on after repair epoch 3" in resumed.err
    assert resumed.json["epochs"] == 30
    assert resumed.json["after"]["unfairness"][-1]["proven"]
