"""Boosters and linear models, from the user's file to the user's file."""

import json
import pickle
import pickletools

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ruler_dist

ASKED = {"label": "y", "sensitive": ["sex", "age"], "samples": 500, "gap_parts": False}
PLAIN = ASKED | {"proxies": False}
QUIET = {"n_estimators": 25, "verbose": -1, "n_jobs": 1}


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), 3000
    sex, age = rng.choice(["F", "M"], rows), rng.integers(20, 28, rows)
    role = np.where(rng.random(rows) < 0.5, "Single", np.where(sex == "F", "Wife", "Husband"))
    income = rng.normal(size=rows)
    merit = 1.5 * income + (sex == "M") + (role == "Husband") + (age - 24) / 4 - 0.6
    frame = pd.DataFrame({"income": income, "sex": sex, "role": role, "age": age})
    frame.loc[rng.random(rows) < 0.05, "income"] = np.nan
    frame = frame.astype({"sex": "category", "role": "category"})
    return frame.assign(y=1 * (merit + rng.logistic(0, 0.5, rows) > 0))


def variants(rows):
    for sex, spouse in (("F", "Wife"), ("M", "Husband")):
        role = rows.role.where(rows.role == "Single", spouse)
        for age in range(20, 28):
            yield rows.assign(sex=pd.Categorical([sex] * len(rows), ["F", "M"]), role=role, age=age)


def stopped_early(table):
    x, y = table.drop(columns="y"), table.y
    model = xgboost.XGBClassifier(early_stopping_rounds=5, enable_categorical=True, n_jobs=1)
    return model.fit(x[:2000], y[:2000], eval_set=[(x[2000:], y[2000:])], verbose=False)


def boosted(table, **settings):
    return lightgbm.LGBMClassifier(**QUIET, **settings).fit(table.drop(columns="y"), table.y)


@pytest.mark.slow
@pytest.mark.parametrize("fit", [boosted, stopped_early])
def test_a_booster_comes_back_as_its_own_class_with_no_needless_change(table, fit):
    model, rows = fit(table), table.drop(columns="y")
    was = model.predict(rows)
    are_idis = np.any([model.predict(each) != was for each in variants(rows)], axis=0)
    run = ruler_dist.repair(table, test=table, model=model, **PLAIN)
    assert run.report.before.entries("data")[-1].count == are_idis.sum()
    assert (run.report.form, run.report.changes.needless) == ("weights", 0)
    assert (model.predict(rows) == was).all()

    fair = run.model
    assert type(fair) is type(model)
    names = [str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(fair))]
    assert not [each for each in names if each.startswith("ruler_dist.")]
    scores = fair.predict_proba(rows)
    assert all((fair.predict_proba(each) == scores).all() for each in variants(rows))
    assert fair.predict(rows).mean() == pytest.approx(was.mean(), abs=0.01)
    if fit is boosted:
        parts = fair.predict(rows, pred_contrib=True)
    else:
        matrix = xgboost.DMatrix(rows, enable_categorical=True)
        parts = fair.get_booster().predict(matrix, pred_contribs=True)
    assert not parts[:, [1, 3]].any()
    np.testing.assert_allclose(1 / (1 + np.exp(-parts.sum(1))), scores[:, 1], atol=1e-5)
    for proven in (run, fair):
        assert ruler_dist.estimate(table, model=proven, **ASKED).unfairness[-1].proven


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["rows.csv", "rows.parquet"])
def test_from_file_to_file_with_a_threshold(cli, table, tmp_path, rows):
    text = table.astype({"sex": str, "role": str})
    text.to_csv(rows, index=False) if rows.endswith("csv") else text.to_parquet(rows)
    boosted(table).booster_.save_model("m.txt")
    cli("init", rows, "--label=y", "--sensitive=sex,age")
    options = "--model=m.txt", "--set=model.threshold=0.3", "--samples=500"
    outcome = cli("repair", *options, "--set=repair.proxies=false", "--out=run")
    assert (outcome.status, "rewritten in its own form" in outcome.out) == (0, True), outcome.err
    (tmp_path / "m.txt").unlink()
    assert cli("export", "run", "--output=fair.txt").status == 0
    assert json.loads((tmp_path / "fair.json").read_text())["threshold"] == 0.3
    cli("predict", "run", f"--input={rows}", "--output=p.parquet")
    scores = lightgbm.Booster(model_file="fair.txt").predict(table.drop(columns="y"))
    assert (pd.read_parquet("p.parquet").prediction == (scores > 0.3)).all()
    audit = cli("estimate", "ruler.toml", *options, "--model=fair.txt", "--json").json
    assert audit["unfairness"][-1]["proven"]
    assert (
        audit["fingerprints"]["model"] == ruler_dist.load_run("run").report.after.fingerprints.model
    )
    assert cli("repair", "run/config.toml", "--out=again").status == 0
    assert (tmp_path / "again/model.txt").read_bytes() == (tmp_path / "run/model.txt").read_bytes()


def test_a_threshold_stays_with_the_estimator(table):
    rows = table.drop(columns="y")
    run = ruler_dist.repair(table, model=boosted(table), threshold=0.2, **PLAIN)
    assert isinstance(run.model, FixedThresholdClassifier)
    assert run.model.predict(rows).tolist() == run.predict(rows)["prediction"].to_pylist()


def test_a_model_without_the_attribute_is_not_proven_if_it_reads_a_link(table):
    rows = table.drop(columns=["y", "sex"])
    model = lightgbm.LGBMClassifier(**QUIET).fit(rows, table.y)
    by_sex = ruler_dist.estimate(table, model=model, **ASKED).entries("data")[0]
    assert (by_sex.proven, by_sex.count > 0) == (False, True)


def test_another_model_does_not_take_a_runs_trees(table):
    run = ruler_dist.repair(table, model=boosted(table), **PLAIN)
    with pytest.raises(ruler_dist.InputError, match="not the model"):
        ruler_dist.load_run(run.path, boosted(table, num_leaves=4)).predict(table)


def mixing(table):
    hot = make_column_transformer((OneHotEncoder(), ["sex", "role"]), (StandardScaler(), ["age"]))
    return make_pipeline(hot, PCA(3), LogisticRegression()).fit(table.drop(columns="y"), table.y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fit", "reason"),
    [(lambda table: boosted(table, linear_tree=True), "leaves are linear"), (mixing, "may mix")],
)
def test_what_cannot_be_read_is_wrapped_and_the_run_says_why(table, fit, reason):
    model, rows = fit(table), table.drop(columns="y")
    run = ruler_dist.repair(table, model=model, **PLAIN)
    assert (run.report.form, any(reason in each for each in run.report.remarks)) == (
        "wrapper",
        True,
    )
    assert len({run.model.predict(each).tobytes() for each in variants(rows[:200])}) == 1
    with pytest.raises(ruler_dist.InputError, match=reason):
        ruler_dist.repair(table, model=model, form="weights", **PLAIN)


@pytest.mark.parametrize("content", [b"", b"tree\nversion=v4\n", b"{}"])
@pytest.mark.parametrize("name", ["m.txt", "m.json", "m.joblib"])
def test_a_damaged_file_is_named(table, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ruler_dist.InputError, match=name):
        ruler_dist.estimate(table, model=tmp_path / name, **ASKED)


def test_a_poisson_tariff_keeps_its_total(cli):
    rng, count = np.random.default_rng(0), 6000
    rows = pd.DataFrame({"sex": rng.choice(["F", "M"], count), "power": rng.normal(size=count)})
    years = rng.uniform(0.2, 1, count)
    claims = rng.poisson(years * np.exp(0.4 * rows.power + 0.5 * (rows.sex == "M") - 1))
    steps = make_column_transformer((OneHotEncoder(drop="first"), ["sex"]), remainder="passthrough")
    model = make_pipeline(steps, PoissonRegressor(alpha=0))
    joblib.dump(model.fit(rows, claims / years, poissonregressor__sample_weight=years), "m.joblib")
    table = rows.assign(years=years, claims=claims)
    settings = {"label": "claims", "sensitive": "sex", "exposure": "years", "task": "regression"}
    run = ruler_dist.repair(table, test=table, model="m.joblib", samples=500, **settings)
    before, after, fair = run.report.before, run.report.after, run.model
    assert fair[-1].coef_.tolist() == [0, model[-1].coef_[1]]
    assert after.total_prediction == pytest.approx(years @ fair.predict(rows))
    assert after.total_prediction == pytest.approx(before.total_prediction, rel=0.005)
    assert before.total_label == pytest.approx(claims.sum())
    deviance = mean_poisson_deviance(claims / years, fair.predict(rows), sample_weight=years)
    assert after.deviance == pytest.approx(deviance)
    assert "By sex, the mean moved by -" in (run.path / "report.html").read_text()


def test_a_run_folder_alone_unpickles_nothing(table, tmp_path):
    run = ruler_dist.repair(table, model=boosted(table), out=tmp_path / "run", **PLAIN)
    joblib.dump(boosted(table), run.path / "model.pkl")
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace('"model.txt"', '"model.pkl"'))
    with pytest.raises(ruler_dist.InputError, match="Give it again"):
        ruler_dist.load_run(run.path).predict(table)


@pytest.mark.parametrize("is_file", [False, True])
def test_a_name_that_the_library_respelled_keeps_its_place(table, tmp_path, is_file):
    """LightGBM writes ``yearly_income``, and takes a frame's columns by their place alone."""
    table = table.rename(columns={"income": "yearly income"})
    model, rows = boosted(table), table.drop(columns="y")
    are_idis = np.any([model.predict(each) != model.predict(rows) for each in variants(rows)], 0)
    table.to_parquet(tmp_path / "rows.parquet")
    data = tmp_path / "rows.parquet" if is_file else table
    found = ruler_dist.estimate(data, model=model, **ASKED)
    assert found.entries("data")[-1].count == are_idis.sum()
    assert found.accuracy == pytest.approx(model.score(rows, table.y))
