"""Robust training and its measurement, with no sensitive attribute."""

from pathlib import Path

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import ruler_dist


def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10)
    return nn.Sequential(nn.Unflatten(1, (1, 8, 8)), *layers)


@pytest.mark.slow
def test_digits_are_trained_measured_and_reported(cli):
    digits = load_digits(as_frame=True)
    pixels = {name: {"type": "real", "min": 0, "max": 16, "scale": 16} for name in digits.data}
    settings = {"features": pixels, "frl": {"pretrain_epochs": 15, "attack_steps": 3}, "epochs": 2}
    run = ruler_dist.repair(
        digits.frame, label="target", model=convolutional(), method="frl", out="run", **settings
    )
    after = run.report.after
    assert (after.unfairness, after.groups, run.history[-1].data_unfairness) == ((), (), None)
    assert (len(after.classes), 0.15 > 1 - after.accuracy < after.robust_error) == (10, True)
    assert "discrimination was not measured" in Path("run/report.html").read_text()
    digits.frame.to_parquet("digits.parquet")
    estimate = "estimate", "run", "--data=digits.parquet"
    outcome = cli(*estimate, "--robust", "--report=robust.html")
    assert (outcome.status, "Robust error" in outcome.out) == (0, True)
    assert "robustness alone" in Path("robust.html").read_text()
    assert cli("predict", "run", "--input=digits.parquet", "--output=out.csv").status == 0
    for refused in (estimate, (*estimate, "--robust", "--fail-above=0.1")):
        assert "data.sensitive is missing" in cli(*refused).err


def test_the_commands_need_no_attribute_for_frl_alone(cli, loans):
    loans.write_text(loans.read_text().replace('sensitive = ["sex", "age"]', ""))
    short = "--epochs=1", "--set=frl.pretrain_epochs=1", "--set=warmup.max_epochs=3"
    for name in "ab":
        assert "Robust error" in cli("repair", loans, "--method=frl", *short, f"--out={name}").out
    assert cli("report", "a", "b").status == cli("export", "a", "--output=a.pt2").status == 0
    for refused in (("repair", loans), ("generate", "a", "--output=a.csv")):
        assert "data.sensitive is missing" in cli(*refused).err
    with pytest.raises(ruler_dist.InputError, match=r"data\.sensitive is missing"):
        ruler_dist.repair(config=loans, method="frl", gate={"data": 0.1})
