"""``alternatives``, and the repairs that it offers, where one known feature carries the gap."""

import shlex

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import ruler_dist

pytestmark = pytest.mark.slow

INPUTS = ["years", "savings", "income", "debts"]
ASKED = {"label": "y", "sensitive": "group", "favourable": 1, "samples": 200}


def people(seed, rows):
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b"], rows, p=[0.6, 0.4])
    table = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=INPUTS).assign(group=group)
    table["savings"] -= 1.25 * (group == "b")
    merit = table.years + table.savings + table.income - table.debts / 2 + 0.5
    return table.assign(y=1 * (merit + rng.logistic(0, 0.7, rows) > 0))


TABLE, NEW = people(0, 12_000), people(1, 60_000)


def ratio_of(decisions, rows=NEW):
    return decisions[rows.group == "b"].mean() / decisions[rows.group == "a"].mean()


@pytest.fixture(scope="module")
def model():
    trees = lightgbm.LGBMClassifier(n_estimators=60, num_leaves=8, verbose=-1, n_jobs=1)
    return trees.fit(TABLE[INPUTS], TABLE.y)


@pytest.fixture(scope="module")
def found(model):
    return ruler_dist.alternatives(TABLE, model=model, **ASKED).to_pylist()


def test_the_feature_that_carries_the_gap_ranks_first(found):
    plain, first, *_ = found
    assert (plain["without"], plain["min_ratio"], plain["group"]) == ([], None, "b")
    assert (first["without"], first["gap_closed"] > 0.7) == (["savings"], True)
    assert all(abs(each["selected"] - plain["selected"]) < 0.04 for each in found)
    for own in found:
        better = [e for e in found if e["ratio"] > own["ratio"] and e["auc"] > own["auc"]]
        assert own["on_frontier"] == (not better)


@pytest.mark.parametrize("asked", [{"without": ["savings"]}, {"min_ratio": 0.8}])
def test_a_candidate_is_repaired_as_it_was_listed(model, found, asked):
    listed = next(each for each in found if asked.items() <= each.items())
    run = ruler_dist.repair(TABLE, model=model, **ASKED, **asked)
    assert (run.report.passed, type(run.model)) == (True, lightgbm.LGBMClassifier)
    assert "proxy_gap" not in [each.code for each in run.report.warnings]
    assert any("some laws forbid" in each for each in run.report.remarks) == ("min_ratio" in asked)
    auc = roc_auc_score(NEW.y, run.model.predict_proba(NEW[INPUTS])[:, 1])
    assert auc == pytest.approx(listed["auc"], abs=listed["auc_high"] - listed["auc_low"])
    after = run.report.after
    assert after.auc == pytest.approx(listed["auc"], abs=5e-4)
    assert min(each.ratio for each in after.groups) == pytest.approx(listed["ratio"], abs=0.005)
    assert listed["ratio_low"] < ratio_of(run.model.predict(NEW[INPUTS])) < listed["ratio_high"]


@pytest.mark.parametrize("kind", ["wrapper", "network"])
def test_a_feature_that_is_averaged_out_changes_nothing(kind):
    table, rows = TABLE[:3000], NEW[:300]
    forest = RandomForestClassifier(5, max_depth=5, random_state=0).fit(table[INPUTS], table.y)
    given = forest if kind == "wrapper" else None
    run = ruler_dist.repair(table, model=given, without="savings", epochs=20, **ASKED)
    answers = run.predict(rows)["prediction"].to_pylist()
    assert run.predict(rows.assign(savings=-3.0))["prediction"].to_pylist() == answers
    if kind == "wrapper":
        assert run.model.predict(rows.drop(columns="savings")).tolist() == answers
        assert run.model.predict(rows).tolist() == answers


def test_a_minimum_ratio_that_is_out_of_reach_fails(model):
    """No feature tells these groups apart, so only chance parts them."""
    groups = np.random.default_rng(0).choice(list("abcdefgh"), len(TABLE))
    report = ruler_dist.repair(
        TABLE.assign(group=groups), model=model, min_ratio=0.99, **ASKED
    ).report
    (gate,) = [each for each in report.gates if each.name == "min_ratio"]
    assert (gate.status, "out of reach" in gate.message) == ("fail", True)


def test_a_price_that_people_want_low():
    table = TABLE[:6000].assign(y=100 - 15 * TABLE.savings + 5 * TABLE.debts)
    model = LinearRegression().fit(table[INPUTS], table.y)
    asked = ASKED | {"favourable": "low", "task": "regression"}
    plain, first, *others = ruler_dist.alternatives(table, model=model, **asked).to_pylist()
    assert (plain["group"], first["without"], first["rmse"] > 10) == ("b", ["savings"], True)
    assert others[-1]["min_ratio"] == 0.95
    fair = ruler_dist.repair(table, model=model, min_ratio=0.95, **asked).model
    assert 1 / ratio_of(fair.predict(NEW[INPUTS])) == pytest.approx(0.95, abs=0.02)


def test_the_command_gives_options_that_repair_takes(cli, model, tmp_path):
    TABLE[:4000].rename(columns={"group": "<b>"}).to_csv("rows.csv", index=False)
    model.booster_.save_model("m.txt")
    cli("init", "rows.csv", "--label=y", "--sensitive=<b>")
    command = "alternatives", "ruler.toml", "--model=m.txt", "--output=a.csv", "--report=a.html"
    assert "set favourable" in cli(*command).err
    outcome = cli(*command, "--set=data.favourable=1")
    assert "averaging out savings" in outcome.out
    page = (tmp_path / "a.html").read_text()
    assert ("<svg" in page, "for <b>" in page, "no legal opinion" in page) == (True, False, True)
    options = shlex.split(pd.read_csv("a.csv").options[1])
    repair = "repair", "--model=m.txt", "--set=data.favourable=1", "--samples=100", "--out=run"
    assert "Averaged out too: savings." in cli(*repair, *options).out
    again = cli("alternatives", "run", "--json").json
    assert again["candidates"][0]["options"] == "--set 'repair.without=[]'"
    assert again["candidates"][1]["ratio"] == pytest.approx(pd.read_csv("a.csv").ratio[1])


def test_other_rows_to_test_on_change_no_candidate(cli, model):
    TABLE.to_parquet("rows.parquet")
    NEW[:20_000].to_parquet("new.parquet")
    model.booster_.save_model("m.txt")
    cli("init", "rows.parquet", "--label=y", "--sensitive=group", "--favourable=1")
    given = "ruler.toml", "--model=m.txt", "--json"
    candidates = cli("alternatives", *given, "--data=new.parquet").json["candidates"]
    listed = next(each for each in candidates if each["min_ratio"] == 0.8)
    cli("repair", *given, *shlex.split(listed["options"]), "--out=run")
    repaired = cli("estimate", "run", "--data=new.parquet", "--json").json
    assert repaired["auc"] == pytest.approx(listed["auc"], abs=1e-4)
    assert min(each["ratio"] for each in repaired["groups"]) == pytest.approx(listed["ratio"])
