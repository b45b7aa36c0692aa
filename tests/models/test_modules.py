"""Users' own modules, through the command."""

import shutil
import tomllib

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from ruler_dist.engines.networks.torch.programs import as_mlp, entry_layer, export_program
from ruler_dist.engines.networks.torch.signature import Adapter, Signature
from tests import networks
from tests.cases import QUICK, loans_table, unsplit

FILE = networks.__file__


def rows_rate(measurement):
    return measurement["unfairness"][-1]["rate"]


def saved(name, path="w.pt", prefix=""):
    torch.manual_seed(0)
    model = networks.trained(getattr(networks, name)())
    torch.save({prefix + key: value for key, value in model.state_dict().items()}, path)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normed", "Embedded", "Residual"])
def test_any_module_is_repaired_and_its_run_needs_no_source(cli, loans, tmp_path, name):
    model = saved(name, prefix="module.")
    shutil.copy(FILE, "net.py")
    options = (f"--model=net.py:{name}", "--weights=w.pt", "--epochs=25", "--samples=5000")
    report = cli("repair", loans, *options, "--method=ruler-plus", "--out=a", "--json").json
    assert rows_rate(report["after"]) < rows_rate(report["before"]) / 4
    assert report["after"]["accuracy"] > 0.88

    (tmp_path / "net.py").unlink()
    (tmp_path / "a").rename("b")
    assert unsplit(cli("estimate", "b", "--json").json) == unsplit(report["after"])
    assert cli("predict", "b", "--input=loans.parquet", "--output=o.parquet").status == 0
    model.load_state_dict(load_file("b/model.safetensors"))
    inputs, _ = networks.loans_tensors()
    with torch.no_grad():
        outputs = model.eval()(inputs)
    chance = outputs.sigmoid() if outputs.ndim == 1 else outputs.softmax(1)[:, 1]
    np.testing.assert_allclose(pq.read_table("o.parquet")["probability_yes"], chance, atol=1e-5)


@pytest.mark.slow
def test_every_form_of_a_model_measures_the_same(cli, loans, tmp_path):
    saved("normed")
    forms = [f"--model={FILE}:normed", "--weights=w.pt"]
    report = cli("repair", loans, *forms, *QUICK, "--out=a", "--json").json

    def measured(*options):
        return unsplit(cli("estimate", loans, "--samples=2000", "--json", *options).json)

    assert measured("--model=tests.networks:normed", "--weights=w.pt") == unsplit(report["before"])
    assert measured("--model=a/model.pt2") == measured("--model=a") == unsplit(report["after"])
    again = cli("repair", "a/config.toml", "--out=b", "--json").json
    assert again["after"] == report["after"]


@pytest.mark.slow
def test_ruler_moves_an_embedded_attribute(cli, loans):
    saved("Embedded")
    options = (f"--model={FILE}:Embedded", "--weights=w.pt", "--method=ruler", "--epochs=1")
    settings = ("--set=repair.epsilon=0", '--set=data.sensitive=["age"]', "--samples=100")
    cli("repair", loans, *options, *settings, "--out=a")
    with open("a/history.jsonl") as history:  # noqa: PTH123
        assert '"instance_rows":0,' not in history.read()


@pytest.mark.slow
def test_blind_needs_a_layer_at_which_to_cut(cli, loans, tmp_path):
    blind = ("repair", loans, *QUICK, "--method=blind", "--json")
    for name in ("Residual", "Embedded"):
        saved(name)
        after = cli(*blind, f"--model={FILE}:{name}", "--weights=w.pt").json["after"]
        assert after["unfairness"][-1]["proven"]
    net = "from torch import nn\nnet = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 2))"
    (tmp_path / "net.py").write_text(net)
    assert "Use neutral or ruler-plus" in cli(*blind, "--model=net.py:net").err


@pytest.mark.slow
def test_a_module_that_cannot_be_exported_is_still_repaired(cli, loans, tmp_path):
    saved("Branching")
    options = (f"--model={FILE}:Branching", "--weights=w.pt")
    report = cli("repair", loans, *options, *QUICK, "--out=a", "--json").json
    assert "no_program" in [each["code"] for each in report["warnings"]]
    assert not (tmp_path / "a/model.pt2").exists()
    assert unsplit(cli("estimate", "a", "--json").json) == unsplit(report["after"])


@pytest.mark.slow
def test_the_scikit_learn_user(cli, loans, tmp_path):
    """Scaled and one-hot inputs, class weights, a sigmoid, and a threshold of 0.2."""
    frame = loans_table().to_pandas()
    numbers = ["age", "income", "debts"]
    scaler, hot = StandardScaler().fit(frame[numbers]), OneHotEncoder().fit(frame[["sex"]])

    def encoded(rows):
        parts = scaler.transform(rows[numbers]), hot.transform(rows[["sex"]]).toarray()
        return torch.tensor(np.hstack(parts), dtype=torch.float32)

    torch.manual_seed(0)
    model, labels = networks.scorer(), torch.tensor((frame[["approved"]] == "yes").to_numpy("f"))
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimiser.zero_grad()
        nn.BCELoss(1 + 2 * labels)(model(encoded(frame)), labels).backward()
        optimiser.step()
    torch.save(model.state_dict(), "w.pt")

    @torch.no_grad()
    def judged():
        variants = [frame.assign(sex=s, age=a) for s in ("Female", "Male") for a in (1, 2, 3, 4)]
        answers = torch.cat([model.eval()(encoded(each)) > 0.2 for each in variants], dim=1)
        return (answers.any(1) & ~answers.all(1)).numpy().mean(), answers.numpy().mean()

    ranges = [
        "type='integer', min=1, max=4",
        "type='real', min=0, max=100",
        "type='integer', min=0, max=9",
    ]
    features = "".join(
        f"{name} = {{ {span}, mean = {mean}, scale = {scale} }}\n"
        for name, span, mean, scale in zip(
            numbers, ranges, scaler.mean_, scaler.scale_, strict=True
        )
    )
    loans.write_text(
        loans.read_text().partition("[model]")[0]
        + f"[features]\n{features}"
        + "sex = { type = 'category', values = ['Female', 'Male'], encode = 'onehot' }\n"
        + f"[model]\nmodel = '{FILE}:scorer'\nweights = 'w.pt'\nthreshold = 0.2\n"
        + "[repair]\nmethod = 'ruler-plus'\nclass_weight = { yes = 3 }\n"
    )
    assert cli("repair", loans, "--json").json["error"]["code"] == "output_unknown"
    unfair, approved = judged()
    declared = "--set=model.output=probabilities"
    report = cli("repair", loans, declared, "--samples=5000", "--out=a", "--json").json
    assert rows_rate(report["before"]) == pytest.approx(unfair, abs=0.04)
    model.load_state_dict(load_file("a/model.safetensors"))
    assert judged()[0] < 0.005 < 0.1 < unfair
    assert judged()[1] == pytest.approx(approved, abs=0.08)
    assert tomllib.loads((tmp_path / "a/config.toml").read_text())["repair"]["engine"] == "fused"
    in_torch = cli("estimate", "a", "--engine=torch", "--json").json
    assert in_torch["prediction_counts"] == report["after"]["prediction_counts"]


@pytest.mark.parametrize(
    ("code", "options", "cause"),
    [
        ("def make(): return 3", [], "is no nn.Module"),
        ("def maker(): pass", [], "Did you mean 'maker'"),
        ("import missing_package", [], "ModuleNotFoundError"),
        ("def make(): return nn.Linear(5, 1)", [], "matrix of 4 columns"),
        ("def make(): return nn.LSTM(4, 1)", [], "returns a tuple"),
        ("def make(): return nn.Linear(4, 3)", [], "which means 3 classes"),
        ("def make(): return nn.Linear(4, 1)", ["--weights=w.pt"], "lacks 'bias'"),
        ("def make(): return nn.Linear(4, 1).requires_grad_(False)", [], "requires_grad"),
        ("def make(): return nn.Linear(4, 1)", ["--set=model.output=probabilities"], "gives"),
        ("def make(): return nn.BatchNorm1d(4, track_running_stats=False)", [], "other rows"),
        (
            "def make(): return nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 1))",
            ["--engine=fused"],
            "--engine torch",
        ),
    ],
)
def test_a_bad_model_is_named(cli, loans, tmp_path, code, options, cause):
    (tmp_path / "net.py").write_text(f"from torch import nn\n{code}\n")
    torch.save({"weight": torch.ones(1, 4)}, "w.pt")
    outcome = cli("repair", loans, "--model=net.py:make", *options)
    assert outcome.status == 2
    assert cause in outcome.err


@pytest.mark.parametrize(
    ("layers", "probabilities", "is_mlp"),
    [
        ([nn.Flatten(), nn.Linear(4, 3), nn.ReLU(True), nn.Linear(3, 2, False)], False, True),
        ([nn.Linear(4, 3), nn.Softmax(1)], True, True),
        ([nn.Linear(4, 3), nn.LogSoftmax(1)], False, True),
        ([nn.Linear(4, 1), nn.Sigmoid()], False, False),
        ([nn.Linear(4, 2), nn.Sigmoid()], True, False),
        ([nn.Linear(4, 3), nn.Linear(3, 1)], False, False),
        ([nn.Linear(4, 3), nn.ReLU()], False, False),
        ([nn.Linear(4, 3), nn.LeakyReLU(), nn.Linear(3, 1)], False, False),
        ([nn.Linear(4, 3).requires_grad_(False), nn.ReLU(), nn.Linear(3, 1)], False, False),
        ([shared := nn.Linear(4, 4), nn.ReLU(), shared], False, False),
    ],
)
def test_only_a_plain_stack_goes_to_the_fused_engine(layers, probabilities, is_mlp):
    program = export_program(
        Adapter(nn.Sequential(*layers).eval(), Signature()), ((torch.ones(8, 4),), {})
    )
    assert (as_mlp(program, probabilities=probabilities) is not None) == is_mlp
    if layers[0] is not layers[-1]:
        assert entry_layer(program).inputs == 4
