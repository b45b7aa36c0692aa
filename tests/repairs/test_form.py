"""Weights that stray from the neutral score give way to the wrapper."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import ruler_dist

ASKED = {"label": "y", "sensitive": "sex", "samples": 200, "gap_parts": False, "proxies": False}
# At this rate, training ruins the weights.
RUINOUS = {"epochs": 3, "learning_rate": 30.0}


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["a", "b"]).assign(
        sex=rng.integers(2, size=2000)
    )
    inputs = torch.tensor(table.to_numpy("float32"))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2))
    labels = torch.tensor((table.a * table.b + table.sex > 0.5).to_numpy(int))
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(150):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    return table.assign(y=labels.numpy()), model, inputs


def test_the_run_gives_the_wrapper_and_says_why(case, tmp_path):
    table, model, inputs = case
    run = ruler_dist.repair(table, model=model, out=tmp_path / "run", **ASKED, **RUINOUS)
    report = run.report
    assert (report.form, report.passed, report.after.unfairness[-1].proven) == (
        "wrapper",
        True,
        True,
    )
    assert any("their AUC is" in each for each in report.remarks)
    reopened = ruler_dist.load_run(run.path)
    assert reopened.model(inputs).argmax(1).tolist() == run.predict(table)["prediction"].to_pylist()
    again = ruler_dist.repair(table, model=model, out=run.path, resume=True, **ASKED, **RUINOUS)
    assert again.report == report


def test_a_form_that_was_set_is_kept_and_fails_a_gate(case):
    table, model, _ = case
    report = ruler_dist.repair(table, model=model, form="weights", **ASKED, **RUINOUS).report
    assert (report.form, "fit" in [e.name for e in report.gates if e.status == "fail"]) == (
        "weights",
        True,
    )


@pytest.mark.slow
def test_weights_that_fit_are_kept(case):
    table, model, _ = case
    assert ruler_dist.repair(table, model=model, **ASKED).report.form == "weights"
