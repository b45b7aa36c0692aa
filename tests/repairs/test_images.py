"""Robust training and its measurement, with no sensitive attribute."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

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


def pictures(rows=300, shape=(3, 8, 8)):
    """A class is bright in one channel. The top row of pixels is always dark."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=rows)
    x = 0.5 * rng.random((rows, *shape), np.float32)
    x[np.arange(rows), y] += 0.4
    x[:, :, 0] = 0
    return x, y


def for_pictures():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    return nn.Sequential(*layers)


SHORT = {
    "frl": {"pretrain_epochs": 12, "attack_steps": 2},
    "epochs": 1,
    "batch_rows": 16,
    "learning_rate": 0.02,
}


@pytest.fixture(scope="module")
def run():
    return ruler_dist.repair(pictures(), model=for_pictures(), **SHORT)


@pytest.mark.slow
def test_an_image_is_one_feature_and_the_model_takes_its_shape(run):
    saved = tomllib.loads((run.path / "config.toml").read_text())
    assert saved["features"] == {"x": {"type": "real", "min": 0, "max": 1, "shape": [3, 8, 8]}}
    assert (run.report.method, run.report.after.accuracy > 0.9) == ("frl", True)
    x, _ = pictures()
    decided = run.model(torch.tensor(x)).argmax(1).tolist()
    assert run.predict(x)["prediction"].to_pylist() == decided
    assert ruler_dist.load_run(run.path).model(torch.tensor(x)).argmax(1).tolist() == decided


@pytest.mark.slow
def test_tensors_a_dataset_and_a_file_measure_alike(run, tmp_path):
    x, y = pictures()
    np.savez_compressed(tmp_path / "images.npz", x=x, y=y)
    tensors = torch.tensor(x), torch.tensor(y)
    forms = (x, y), tensors, TensorDataset(*tensors), tmp_path / "images.npz"
    first, *others = (ruler_dist.estimate(each, model=run.model).classes for each in forms)
    assert all(each == first for each in others)
    assert all(each.robust_error >= each.natural_error for each in first)


def test_the_attack_moves_dark_pixels_too_and_starts_at_random():
    class Corner(nn.Module):
        """It has no gradient where the corner is dark, and changes its answer just above."""

        def forward(self, images):
            bright = (images[:, 0, 0, 0] - 0.002).relu()
            return torch.stack([0.01 + 0 * bright, bright], dim=1)

    x, _ = pictures()
    result = ruler_dist.estimate(
        (x, np.zeros(len(x), int)), model=Corner(), classes=[0, 1], output="logits"
    )
    assert (result.accuracy, result.robust_error > 0.9) == (1, True)


@pytest.mark.slow
def test_without_pretraining_it_starts_from_the_given_model(run):
    settings = SHORT | {"frl": {"pretrain_epochs": 0, "attack_steps": 2}}
    again = ruler_dist.repair(pictures(), model=run.model, **settings)
    assert {line.phase for line in again.history} == {"repair"}
    assert again.report.before.classes == run.report.after.classes


@pytest.mark.slow
def test_from_a_file_to_an_export(cli, tmp_path):
    x, y = pictures(shape=(3, 32, 32))
    np.savez("images.npz", x=(255 * x).astype(np.uint8), y=y)
    torch.export.save(
        torch.export.export(
            for_pictures().eval(),
            (torch.tensor(x[:4]),),
            dynamic_shapes=[{0: torch.export.Dim("n")}],
        ),
        "net.pt2",
    )
    assert cli("init", "images.npz").status == 0
    assert len((tmp_path / "ruler.toml").read_text().splitlines()) < 30
    options = "features.x.scale=255", "frl.pretrain_epochs=2", "frl.attack_steps=2"
    outcome = cli(
        "repair", "--model=net.pt2", "--epochs=1", "--out=run", *(f"--set={e}" for e in options)
    )
    assert "Robust error" in outcome.out, outcome.err
    assert cli("export", "run", "--output=fair.onnx").status == 0
    described = json.loads((tmp_path / "fair.json").read_text())["inputs"]
    assert described == [{"feature": "x", "shape": [3, 32, 32], "mean": 0, "scale": 255}]
    assert cli("estimate", "run", "--data=images.npz", "--json").json["rows"] == 300


def with_a_gap(x):
    x[5, 1, 2, 3] = np.nan
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (np.broadcast_to(np.float32(0), (10**6, 3, 224, 224)), y), "3 by 224 by 224"),
        (lambda x, y: (x, y[1:]), "one label for each"),
        (lambda x, y: (with_a_gap(x), y), "row 6: column 'x' has a pixel that is no number"),
        (lambda x, y: (x[:, :1], y), r"images of shape \['n', 1, 8, 8\]"),
    ],
)
def test_bad_images_are_refused(change, message):
    with pytest.raises(ruler_dist.InputError, match=message):
        ruler_dist.estimate(change(*pictures()), model=for_pictures())


def test_images_need_a_model():
    with pytest.raises(ruler_dist.InputError, match="your own torch module"):
        ruler_dist.repair(pictures())
