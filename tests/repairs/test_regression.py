"""A price with a surcharge for one group, and a height that tracks that group."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from torch import nn

import ruler_dist
from ruler_dist.core.errors import InputError

SURCHARGE, COLUMNS = 400, ["man", "risk", "height"]
ASKED = {
    "label": "price",
    "sensitive": ["man"],
    "task": "regression",
    "samples": 2000,
    "device": "cpu",
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    man, risk = rng.integers(2, size=12_000), rng.uniform(0, 10, 12_000)
    height = 165 + 13 * man + rng.normal(0, 5, len(man))
    price = 3000 + 150 * risk + SURCHARGE * man + rng.normal(0, 100, len(man))
    return pd.DataFrame({"man": man, "risk": risk, "height": height, "price": price})


def left(frame, prices):
    """The share of the surcharge that the prices still hold."""
    excess = pd.Series(prices - 150 * frame["risk"]).groupby(frame["man"]).mean()
    return (excess[1] - excess[0]) / SURCHARGE


def linear():
    model = nn.Linear(3, 1)
    model.load_state_dict(
        {"weight": torch.tensor([[SURCHARGE, 150.0, 0]]), "bias": torch.tensor([3000.0])}
    )
    return model


def test_a_tolerance_and_cutoffs_are_counted_by_hand(frame):
    def measure(**settings):
        return ruler_dist.estimate(frame, model=linear(), **ASKED, **settings)

    low, usual = 3000 + 150 * frame["risk"], measure()
    prices = low + SURCHARGE * frame["man"]
    assert (
        usual.unfairness[-1].rate,
        usual.accuracy,
        measure(tolerance=401).unfairness[-1].rate,
    ) == (1, None, 0)
    assert usual.tolerance == pytest.approx(prices.std() / 100, rel=0.01)
    assert usual.rmse == pytest.approx(np.sqrt(np.mean((prices - frame["price"]) ** 2)), rel=1e-5)
    assert usual.mae == pytest.approx(abs(prices - frame["price"]).mean(), rel=1e-5)
    assert [each.selected for each in usual.groups] == pytest.approx(
        prices.groupby(frame["man"]).mean().tolist()
    )
    assert usual.gaps[0].direct == pytest.approx(SURCHARGE * np.sign(usual.gaps[0].total))
    assert measure(cutoffs=[4000]).unfairness[-1].count == low.between(3600, 4000).sum()
    found = ruler_dist.generate(
        frame, model=linear(), cutoffs=[4000], count=50, **ASKED
    ).to_pandas()
    assert (
        len(found),
        ((found["prediction"] >= 4000) != (found["other_prediction"] >= 4000)).all(),
    ) == (50, True)


def test_a_regressor_is_not_read_as_a_logit_without_a_word(frame):
    with pytest.raises(InputError, match="a logit or an amount"):
        ruler_dist.estimate(frame[COLUMNS], model=linear(), sensitive="man", samples=100)
    with pytest.raises(InputError, match="regression"):
        ruler_dist.estimate(frame, model=linear(), label="price", sensitive="man")


@pytest.mark.slow
def test_init_to_export(cli, frame):
    frame.to_csv("prices.csv", index=False)
    assert "regression" in cli("init", "prices.csv", "--label=price", "--sensitive=man").out
    outcome = cli("repair", "--samples=2000", "--out=run")
    assert (outcome.status, "0 (proven)" in outcome.out) == (0, True)
    cli("predict", "run", "--input=prices.csv", "--output=out.csv")
    prices = pd.read_csv("out.csv")["prediction"]
    assert abs(left(frame, prices)) < 0.1
    assert prices.mean() == pytest.approx(frame["price"].mean(), rel=0.01)
    assert "The mean prediction of each group" in Path("run/report.html").read_text()
    cli("export", "run", "--standalone", "--output=fair.onnx")
    (served,) = onnxruntime.InferenceSession("fair.onnx").run(
        None, {"inputs": frame[COLUMNS].to_numpy("float32")}
    )
    np.testing.assert_allclose(served, prices, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["weights", "wrapper"])
@pytest.mark.parametrize("columns", [COLUMNS, COLUMNS[1:]])
def test_a_linear_regressor_loses_its_surcharge(frame, columns, form):
    model = LinearRegression().fit(frame[columns], frame["price"])
    run = ruler_dist.repair(frame, model=model, form=form, **ASKED)
    prices = run.model.predict(frame[columns])
    assert abs(left(frame, prices)) < 0.1 < left(frame, model.predict(frame[columns]))
    assert prices.mean() == pytest.approx(frame["price"].mean(), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ruler-plus", "blind"])
def test_the_other_methods_end_the_idis_and_are_warned_of(frame, method):
    report = ruler_dist.repair(frame, method=method, **ASKED).report
    assert report.after.unfairness[-1].rate < 0.02
    assert report.after.rmse < 250
    assert "proxy_gap" in [each.code for each in report.warnings]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_weights_steer_the_loss(frame, stream):
    heavy = frame.index % 2 == 0
    rows = frame.assign(price=frame["price"] + 1000 * heavy, exposure=np.where(heavy, 9, 1))
    run = ruler_dist.repair(
        rows, sample_weight="exposure", stream=stream, epochs=5, gap_parts=False, **ASKED
    )
    assert run.report.after.mean_prediction == pytest.approx(frame["price"].mean() + 900, abs=80)
    with pytest.raises(InputError, match="a weight must be"):
        ruler_dist.repair(rows.assign(exposure=-1), sample_weight="exposure", **ASKED)
