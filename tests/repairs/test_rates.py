"""Claims over an exposure, and a model that gives the logarithm of their rate."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import ruler_dist
from ruler_dist.core.errors import InputError

FACTOR = 1.5
ASKED = {"label": "claims", "sensitive": ["man"], "exposure": "years", "samples": 500}


def log_rate(frame):
    return -2 + np.log(FACTOR) * frame["man"] + 0.2 * frame["risk"]


@pytest.fixture(scope="module")
def policies():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"man": rng.integers(2, size=3000), "risk": rng.uniform(0, 5, 3000)})
    # Men stay for longer, so a mean that ignores the exposure is far off.
    frame["years"] = rng.uniform(0.1, 1, 3000) * (1 + 4 * frame["man"])
    frame.loc[0, "years"] = 0
    frame["claims"] = rng.poisson(np.exp(log_rate(frame)) * frame["years"])
    return frame


def network():
    model = nn.Linear(2, 1)
    weight = torch.tensor([[np.log(FACTOR), 0.2]], dtype=torch.float32)
    model.load_state_dict({"weight": weight, "bias": torch.tensor([-2.0])})
    return model


def test_rates_are_amounts_and_the_exposure_weights_them(policies):
    found = ruler_dist.estimate(policies, model=log_rate, output="log", tolerance=0.1, **ASKED)
    rates, years = np.exp(log_rate(policies)), policies["years"]
    errors = (rates - policies["claims"] / years).fillna(0)
    assert found.mean_prediction == pytest.approx(np.average(rates, weights=years))
    assert found.rmse == pytest.approx(np.sqrt(np.average(errors**2, weights=years)))
    spans = (FACTOR - 1) * np.exp(log_rate(policies.assign(man=0)))
    on_rows = next(each for each in found.unfairness if each.total == len(policies))
    assert on_rows.rate == pytest.approx((spans > 0.1).mean())


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wrapper", "weights"])
def test_a_repair_keeps_the_total(policies, form):
    run = ruler_dist.repair(
        policies, model=network(), output="log", method="neutral", form=form, proxies=False, **ASKED
    )
    rows = torch.tensor(policies[["man", "risk"]].to_numpy(np.float32))
    with torch.no_grad():
        before, after = (model(rows)[:, 0].exp().numpy() for model in (network(), run.model))
    assert after @ policies["years"] == pytest.approx(before @ policies["years"], rel=0.02)
    assert np.ptp(np.log(after) - 0.2 * policies["risk"]) < 0.03


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({}, "data.exposure is for a model of rates"),
        ({"output": "log", "sample_weight": "years"}, "weights the rows already"),
        ({"output": "log", "method": "blind"}, "Only neutral can repair"),
    ],
)
def test_what_does_not_fit_is_refused(policies, settings, told):
    with pytest.raises(InputError, match=told):
        ruler_dist.repair(policies, model=network(), **ASKED, **settings)
