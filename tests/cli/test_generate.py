import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import save_file

import ruler_dist
from ruler_dist.search.strategies import STRATEGIES
from tests import networks
from tests.cases import loans_table, write_linear
from tests.runtime.rig import run


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return networks.trained(networks.Plain()).eval()


@pytest.fixture
def source(loans, net, tmp_path):
    save_file(net.state_dict(), tmp_path / "net.safetensors")
    return "generate", loans, "--weights", tmp_path / "net.safetensors"


def decide(net, frame):
    inputs = frame[["age", "sex", "income", "debts"]].assign(sex=frame["sex"] == "Male")
    logits = net(torch.tensor(inputs.to_numpy("float32")))[:, 0]
    return ["yes" if logit > 0 else "no" for logit in logits]


@pytest.mark.parametrize("strategy", [*STRATEGIES, "data"])
def test_written_pairs_hold_in_plain_torch(cli, source, net, strategy):
    made = cli(*source, "--strategy", strategy, "--count=50", "--output=o.csv", "--json").json
    frame = pd.read_csv("o.csv")
    features = ["age", "sex", "income", "debts"]
    assert list(frame) == [*features, "prediction", "other_sex", "other_age", "other_prediction"]
    assert (made["count"], made["ended_by"]) == (50, "count")
    assert len(frame) == len(frame.drop_duplicates(features)) == 50
    assert made["groups"] == len(frame.drop_duplicates(["income", "debts"]))
    others = frame.assign(sex=frame["other_sex"], age=frame["other_age"])
    assert decide(net, frame) == frame["prediction"].tolist()
    assert decide(net, others) == frame["other_prediction"].tolist()
    assert (frame["prediction"] != frame["other_prediction"]).all()


def test_attributes_narrow_what_varies(cli, source):
    cli(*source, "--attributes=age", "--count=30", "--output=o.parquet")
    frame = pd.read_parquet("o.parquet")
    assert len(frame) == 30
    assert (frame["sex"] == frame["other_sex"]).all()
    assert (frame["age"] != frame["other_age"]).all()
    assert "Did you mean 'age'" in cli(*source, "--attributes=aeg", "--output=o.csv").err


def test_data_lists_exactly_the_rows_that_are_idis(cli, tiny_model):
    cli("generate", *tiny_model, "--strategy=data", "--data=unlabelled.parquet", "--output=o.csv")
    assert sorted(pd.read_csv("o.csv")["x"]) == sorted([3, 4, 5, 6] * 6)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ruler", "random", "aequitas", "eidig"])
def test_it_ends_when_there_are_no_more(cli, tiny_model, tmp_path, strategy, monkeypatch):
    monkeypatch.setattr("ruler_dist.jobs.generate.default_samples", lambda _: 10_000)
    generate = "generate", *tiny_model, "--strategy", strategy, "--output=o.parquet", "--json"
    made = cli(*generate).json
    assert (made["count"], made["groups"], made["ended_by"]) == (24, 4, "exhausted")
    write_linear(tmp_path / "tiny.safetensors", [0, 0, 1], -4.5)
    fair = cli(*generate)
    assert (fair.status, fair.json["count"], fair.json["warnings"][-1]["code"]) == (
        0,
        0,
        "none_found",
    )
    assert pq.read_table("o.parquet").shape == (0, 7)


def test_seconds_end_a_search(cli, source):
    assert cli(*source, "--seconds=0.05", "--output=o.csv", "--json").json["ended_by"] == "seconds"


@pytest.mark.parametrize(
    "option",
    ["--count=0", "--count=1.5", "--seconds=0", "--output=loans.parquet", "--output=o.txt"],
)
def test_bad_options_lose_nothing(cli, source, option):
    assert cli(*source, "--output=o.csv", option).status == 2
    assert pq.read_table("loans.parquet") == loans_table()


def test_from_python(net):
    frame = loans_table().to_pandas().drop(columns="id")
    frame["sex"] = (frame["sex"] == "Male").astype(int)
    options = {"label": "approved", "sensitive": ["sex"], "model": net}
    listed = ruler_dist.generate(frame, strategy="data", **options)
    measured = ruler_dist.estimate(frame, population="data", **options)
    idis = frame.merge(listed.to_pandas(), on=["age", "sex", "income", "debts"])
    assert len(idis) == measured.unfairness[0].count > 0
    assert len(ruler_dist.generate(frame, count=77, **options)) == 77


@pytest.mark.ray
def test_workers_write_the_same_table(paper, tmp_path):
    adult = paper / "adult"
    source = adult / "config.toml", "--weights", adult / "original.safetensors", "--count=1e5"
    source += ("--activation=relu",)
    for workers in (0, 2):
        options = f"--workers={workers}", f"--output={workers}.parquet"
        assert run("generate", *source, *options, cwd=tmp_path)[1]["count"] == 100_000
    assert pq.read_table(tmp_path / "0.parquet") == pq.read_table(tmp_path / "2.parquet")


@pytest.mark.parametrize("strategy", ["random", "aequitas", "ruler"])
def test_a_linked_pair_differs_in_its_attribute(strategy, tmp_path):
    options = {
        "features": {
            "x": {"type": "integer", "min": 0, "max": 99},
            "role": {"type": "category", "values": ["Wife", "Husband", "Single"]},
            "sex": {"type": "category", "values": ["F", "M"]},
        },
        "linked": [
            {"attribute": "sex", "feature": "role", "values": {"F": "Wife", "M": "Husband"}}
        ],
        "weights": write_linear(tmp_path / "w.safetensors", [1, 30, 0], -60.5),
        "activation": "relu",
        "output": "logits",
    }
    found = ruler_dist.generate(sensitive="sex", strategy=strategy, count=40, **options).to_pandas()
    assert len(found) == 40
    assert (found["sex"] != found["other_sex"]).all()
