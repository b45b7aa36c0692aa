"""A value that few people hold is written nowhere, and the model still gets it."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ruler_dist
from tests.models.loans import ASKED, DIRECT, audited, by_hand, decided, loans

RARE = "Held by one"


def employed():
    x, y = loans()
    x["firm"] = np.random.default_rng(1).choice(["Acme", "Kiln", "Zinc"], len(x)).astype(object)
    x.loc[5, "firm"] = RARE
    return x, y


def holders(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if RARE.encode() in file.read_bytes()]


def initialised(cli, table, *options):
    table.to_csv("rows.csv", index=False)
    assert cli("init", "rows.csv", "--label=y", "--sensitive=sex", *options).status == 0
    return tomllib.loads(Path("ruler.toml").read_text())["features"]


def test_a_new_network_and_its_export_never_name_it(cli, tmp_path):
    x, y = employed()
    quick = {"epochs": 2, "warmup": {"max_epochs": 3}, **DIRECT}
    run = ruler_dist.repair(x.assign(y=y), out="run", **quick)
    assert cli("export", "run", "--output=fair.pt2").status == 0
    assert holders(tmp_path) == []
    assert not run.report.flaws
    scores = [run.predict(x.assign(firm=name))["probability_1"] for name in (RARE, "New", "Acme")]
    assert scores[0] == scores[1] != scores[2]


def test_mostly_pooled_rows_cannot_pass_a_gate():
    x, y = employed()
    run = ruler_dist.repair(x.assign(y=y), epochs=2, warmup={"max_epochs": 9}, **DIRECT)
    result = ruler_dist.estimate(
        x.assign(y=y, firm="ACME Ltd"), config=run.path, gate={"ratio": 0.1}, favourable=1
    )
    assert [each.status for each in result.gates] == ["inconclusive"]


def by_firm(rows):
    return 1 * (rows.income + rows.sex + 9 * (rows.firm == RARE) - 2 * (rows.firm == "Acme") > 3)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["inferred", "init", "declared"])
def test_a_function_gets_its_own_cells(cli, tmp_path, source):
    x, y = employed()
    settings = {"model": by_firm}
    if source != "inferred":
        settings["features"] = initialised(cli, (x if source == "init" else x[6:]).assign(y=y))
        assert RARE not in (tmp_path / "ruler.toml").read_text()
    assert audited(x.assign(y=y), **settings) == by_hand(by_firm, x, y)
    run = ruler_dist.repair(x.assign(y=y), out="run", **settings, **DIRECT)
    assert holders(tmp_path / "run") == []
    assert run.model.predict(x)[5] == decided(run, x)[5] == 1
    found = ruler_dist.generate(x.assign(y=y), count=2000, **settings, **ASKED).to_pandas()
    assert (by_firm(found) == found.prediction).all()


def test_values_that_the_model_declares_and_an_attributes_are_listed():
    x, y = employed()
    x["sex"] = x.sex.map({0: "F", 1: "M"}).mask(x.index == 9, "X")
    hot = make_column_transformer((OneHotEncoder(), ["sex", "firm"]), remainder="passthrough")
    run = ruler_dist.repair(
        x.assign(y=y), model=make_pipeline(hot, LogisticRegression()).fit(x, y), **DIRECT
    )
    features = tomllib.loads((run.path / "config.toml").read_text())["features"]
    assert features["sex"]["values"] == ["F", "M", "X"]
    assert features["firm"]["values"] == ["Acme", RARE, "Kiln", "Zinc"]


def test_a_network_of_the_users_keeps_the_codes_of_all_values(cli):
    x, y = employed()
    features = initialised(cli, x.assign(y=y))
    net = torch.nn.Linear(4, 1)
    net.load_state_dict({"weight": torch.tensor([[1.0, 0, 1, 1]]), "bias": torch.tensor([-2.005])})

    def decide(rows):
        return 1 * (rows.income + rows.sex + rows.firm.astype("category").cat.codes > 2.005)

    assert audited(x.assign(y=y), model=net, features=features) == by_hand(decide, x, y)
    features["firm"]["values"].reverse()
    with pytest.raises(ruler_dist.InputError, match="List them all"):
        audited(x.assign(y=y), model=net, features=features)


def test_a_band_of_an_attribute_keeps_its_rare_values(cli):
    rng = np.random.default_rng(0)
    age = np.append(rng.integers(20, 60, 997), [81, 83, 83])
    table = pd.DataFrame({"age": age, "band": [f"{each // 20 * 20}s" for each in age]})
    table.assign(pay=rng.normal(size=1000), y=rng.integers(2, size=1000)).to_csv(
        "rows.csv", index=False
    )
    cli("init", "rows.csv", "--label=y", "--sensitive=age")
    assert tomllib.loads(Path("ruler.toml").read_text())["linked"][0]["values"]["83"] == "80s"


def test_a_few_rows_numbers_are_not_listed(cli, tmp_path):
    rng = np.random.default_rng(0)
    x, y = loans(60)
    x["income"] = rng.integers(12_000, 200_000, 60)
    x["code"] = np.append(np.tile([10, 20, 440], 19), [30, 30, 77])
    features = initialised(cli, x.assign(y=y))
    text = (tmp_path / "ruler.toml").read_text()
    assert not [each for each in x.income if str(each) in text]
    assert (
        0
        < features["income"]["min"]
        <= x.income.min()
        < x.income.max()
        <= features["income"]["max"]
    )
    assert features["code"]["grid"] == [10, 20, 440]


@pytest.mark.parametrize("name", ["floor_area", "county_income", "price_index", "claim"])
@pytest.mark.parametrize("decimals", [0, 3])
def test_a_measure_is_a_feature_whatever_its_name(cli, name, decimals):
    x, y = loans()
    x[name] = np.random.default_rng(2).lognormal(9, 1.5, len(x)).round(decimals)
    assert name in initialised(cli, x.assign(y=y))


def test_new_rows_just_beyond_the_range_are_not_warned_of():
    x, y = loans()
    features = {
        "income": {"type": "real", "min": -3, "max": 3},
        "sex": {"type": "integer", "min": 0, "max": 1},
    }

    def warned(income):
        table = x.assign(y=y, income=income)
        result = ruler_dist.estimate(
            table, model=lambda r: 1 * (r.income > r.sex), features=features, **ASKED
        )
        assert result.flaws[0].kind == "out_of_range"
        return "out_of_range" in [each.code for each in result.warnings]

    assert not warned(x.income)
    assert warned(x.income * 2)
    assert warned(x.income.mask(x.index == 0, -999))


@pytest.mark.slow
@pytest.mark.parametrize("by_init", [False, True])
def test_an_estimate_draws_the_rare_values(cli, tmp_path, by_init):
    x, y = employed()
    table = x[["sex", "firm"]].assign(y=y)
    settings = {"features": initialised(cli, table)} if by_init else {}
    settings["model"] = lambda rows: 1 * (rows.firm == "Acme") + (rows.firm == RARE) * rows.sex
    asked = {"label": "y", "sensitive": ["sex"], **settings}
    result = ruler_dist.estimate(table, exact=True, report=tmp_path / "r.html", **asked)
    (domain,) = result.entries("domain")
    assert (domain.count, domain.total, domain.lower_bound) == (2, 8, False)
    assert RARE not in (tmp_path / "r.html").read_text()
    before = ruler_dist.repair(table, proxies=False, gap_parts=False, **asked).report.before
    assert before.entries("domain")[0].lower_bound


def test_no_range_reaches_values_that_a_model_may_not_know(cli):
    x, y = loans(300)
    rng = np.random.default_rng(3)
    x["item"] = np.append([0, 346], rng.integers(347, size=298))
    x["days"] = np.append(-1, rng.integers(900, size=299))
    x["code"] = 10 * rng.integers(10, 55, 300)
    features = initialised(cli, x.assign(y=y))
    assert (features["item"]["max"], features["days"]["min"]) == (346, -1)
    assert {*features["code"]["grid"]} <= {*x.code[x.code.duplicated()]}
