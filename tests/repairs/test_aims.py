"""Minimum ratios, for each kind that comes back in its own class. New rows judge each repair."""

import pickle
import pickletools

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import ruler_dist

pytestmark = pytest.mark.slow

INPUTS = ["income", "debt", "town", "years"]
SIGNS = [1, -1, 0, 0]
ASKED = {"label": "y", "sensitive": "group", "favourable": 1, "samples": 200}
ASKED |= {"proxies": False, "gap_parts": False}
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def people(seed, rows):
    """Group b has less income and more debt, and lives elsewhere."""
    rng = np.random.default_rng(seed)
    is_b, is_young = rng.random((2, rows)) < 0.4
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=INPUTS)
    table += np.outer(is_b, [-0.5, 0.5, 1.5, 0]) - np.outer(is_young, [0, 0, 0, 1.2])
    merit = 1.5 * table.income - table.debt + table.years / 2 + 0.5
    table = table.round(2).assign(group=np.where(is_b, "b", "a"), young=is_young)
    return table.assign(y=1 * (merit + rng.logistic(size=rows) > 0))


TABLE, NEW = people(0, 12_000), people(1, 60_000)


def booster(**settings):
    return lightgbm.LGBMClassifier(n_estimators=60, num_leaves=8, verbose=-1, n_jobs=1, **settings)


def forest(**settings):
    return RandomForestClassifier(20, min_samples_leaf=30, random_state=0, **settings)


MONOTONE = {
    "lightgbm": booster(monotone_constraints=SIGNS),
    "xgboost": xgboost.XGBClassifier(
        n_estimators=40, max_depth=3, monotone_constraints=tuple(SIGNS), n_jobs=1
    ),
    "catboost": catboost.CatBoostClassifier(60, 0.2, 4, monotone_constraints=SIGNS, **QUIET),
    "hist": HistGradientBoostingClassifier(max_iter=60, max_leaf_nodes=8, monotonic_cst=SIGNS),
    "forest": forest(monotonic_cst=SIGNS),
    "calibrated": CalibratedClassifierCV(booster(monotone_constraints=SIGNS), cv=2),
    "in a pipeline": make_pipeline(StandardScaler(), booster(monotone_constraints=SIGNS)),
}
OTHERS = {
    "gradient boosting": GradientBoostingClassifier(n_estimators=60, random_state=0),
    "linear": LogisticRegression(),
    "calibrated pipeline": CalibratedClassifierCV(
        make_pipeline(StandardScaler(), LinearSVC()), method="isotonic", cv=2
    ),
    "forest with a threshold": FixedThresholdClassifier(forest(), threshold=0.6),
    "catboost in a pipeline": make_pipeline(
        StandardScaler(), catboost.CatBoostClassifier(60, 0.2, 4, **QUIET)
    ),
}


def fitted(model, labels=TABLE.y):
    return model.fit(TABLE[INPUTS], labels)


def ratio(model, rows=NEW, by="group"):
    rates = rows.assign(selected=model.predict(rows[INPUTS])).groupby(by).selected.mean()
    return rates.min() / rates.max()


def gate(run, name):
    (found,) = [each for each in run.report.gates if each.name == name]
    return found


def is_monotone(model, feature, sign):
    rows, values = NEW[INPUTS][:200], np.linspace(-4, 4, 81)
    swept = pd.concat([rows.assign(**{feature: value}) for value in values])
    scores = model.predict_proba(swept)[:, 1].reshape(len(values), -1)
    return (sign * np.diff(scores, axis=0) >= -1e-6).all()


@pytest.mark.parametrize("name", [*MONOTONE, *OTHERS])
def test_a_model_reaches_a_ratio_in_its_own_class(name):
    model = fitted((MONOTONE | OTHERS)[name])
    was = model.predict(NEW[INPUTS])
    run = ruler_dist.repair(TABLE, model=model, min_ratio=0.8, **ASKED)
    fair = run.model
    assert (run.report.passed, type(fair)) == (True, type(model))
    assert (ratio(model) < 0.65, 0.78 < ratio(fair) < 0.9) == (True, True)
    assert fair.predict(NEW[INPUTS]).mean() == pytest.approx(was.mean(), abs=0.015)
    assert (model.predict(NEW[INPUTS]) == was).all()
    names = [str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(fair))]
    assert not [each for each in names if each.startswith("ruler_dist.")]
    reopened = ruler_dist.load_run(run.path, model).predict(NEW[:500])
    assert reopened["prediction"].to_pylist() == fair.predict(NEW[INPUTS][:500]).tolist()
    if name in MONOTONE:
        assert gate(run, "model_constraints").status == "pass"
        assert (is_monotone(fair, "income", 1), is_monotone(fair, "debt", -1)) == (True, True)


@pytest.mark.parametrize("name", ["lightgbm", "catboost", "hist", "forest", "gradient boosting"])
def test_shap_values_add_up_to_the_repaired_scores(name):
    model, rows = fitted((MONOTONE | OTHERS)[name]), NEW[INPUTS][:50]
    fair = ruler_dist.repair(TABLE, model=model, min_ratio=0.8, **ASKED).model
    explained = shap.TreeExplainer(fair)(rows)
    sums = explained.values.sum(axis=1) + explained.base_values
    scores = sums[:, 1] if name == "forest" else expit(sums)
    np.testing.assert_allclose(scores, fair.predict_proba(rows)[:, 1], atol=1e-5)


def test_catboost_from_file_to_file(cli, tmp_path):
    def with_job(rows):
        return rows[INPUTS].assign(job=np.where(rows.town > 1, "clerk", "nurse"))

    model = catboost.CatBoostClassifier(60, 0.2, 4, cat_features=["job"], **QUIET)
    model.fit(with_job(TABLE), TABLE.y).save_model("m.cbm")
    with_job(TABLE).assign(group=TABLE.group, y=TABLE.y).to_csv("rows.csv", index=False)
    cli("init", "rows.csv", "--label=y", "--sensitive=group", "--favourable=1")
    outcome = cli("repair", "--model=m.cbm", "--set=repair.min_ratio=0.8", "--out=run")
    assert outcome.status == 0, outcome.err
    (tmp_path / "m.cbm").unlink()
    assert cli("export", "run", "--output=fair.cbm").status == 0
    selected = catboost.CatBoostClassifier().load_model("fair.cbm").predict(with_job(NEW))
    assert 0.78 < selected[NEW.group == "b"].mean() / selected[NEW.group == "a"].mean() < 0.9


def test_a_forest_that_learnt_its_rows_by_heart_reaches_the_ratio_on_new_ones():
    model = fitted(RandomForestClassifier(30, random_state=0))
    assert ratio(ruler_dist.repair(TABLE, model=model, min_ratio=0.8, **ASKED).model) > 0.78


def test_several_aims_for_several_attributes():
    aims = {"min_ratio": 0.8, "min_tpr_ratio": 0.9, "min_fpr_ratio": 0.6}
    asked = ASKED | aims | {"sensitive": ["group", "young"]}
    run = ruler_dist.repair(TABLE, model=fitted(booster()), **asked)
    assert [gate(run, key).status for key in aims] == ["pass"] * 3
    for by in ("group", "young"):
        for rows, least in zip((NEW, NEW[NEW.y == 1], NEW[NEW.y == 0]), aims.values(), strict=True):
            assert ratio(run.model, rows, by) > least - 0.03


@pytest.mark.parametrize("form", ["weights", "wrapper"])
def test_a_group_that_is_known_only_by_probabilities(form):
    rng = np.random.default_rng(2)
    hint = rng.normal(2 * (TABLE.group == "b"))
    chance = expit(2 * hint - 2 + np.log(0.4 / 0.6))
    table = TABLE.drop(columns="group").assign(p_a=1 - chance, p_b=chance)
    probabilities = {"group": {"a": "p_a", "b": "p_b"}}
    asked = ASKED | {"probabilities": probabilities, "form": form, "min_ratio": 0.8}
    assert 0.76 < ratio(ruler_dist.repair(table, model=fitted(booster()), **asked).model) < 0.92


@pytest.mark.parametrize(
    "model",
    [
        PoissonRegressor(alpha=0),
        HistGradientBoostingRegressor(loss="poisson", max_iter=40),
        RandomForestRegressor(20, min_samples_leaf=30, random_state=0),
        catboost.CatBoostRegressor(60, 0.2, 4, **QUIET),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_regression_keeps_its_total(model):
    amounts = 100 * np.exp((TABLE.income - TABLE.debt) / 3)
    asked = ASKED | {"task": "regression", "favourable": "high", "min_ratio": 0.9}
    fair = ruler_dist.repair(TABLE.assign(y=amounts), model=fitted(model, amounts), **asked).model
    assert (type(fair), ratio(model) < 0.8, 0.88 < ratio(fair) < 0.95) == (type(model), True, True)
    total = model.predict(NEW[INPUTS]).sum()
    assert fair.predict(NEW[INPUTS]).sum() == pytest.approx(total, rel=0.01)


@pytest.mark.parametrize("model", [booster(), LogisticRegression()], ids=["booster", "linear"])
def test_one_class_of_three(model):
    labels = TABLE.y + (TABLE.income - TABLE.debt > 0.5)
    asked = ASKED | {"favourable": 2, "min_ratio": 0.8}
    fair = ruler_dist.repair(TABLE.assign(y=labels), model=fitted(model, labels), **asked).model
    rates = NEW.assign(best=fair.predict(NEW[INPUTS]) == 2).groupby("group").best.mean()
    assert 0.77 < rates.b / rates.a < 0.92


def test_a_declared_sign_is_kept_and_an_aim_that_it_blocks_is_named():
    model = LogisticRegression().fit(TABLE[["income", "debt"]], TABLE.y)
    run = ruler_dist.repair(
        TABLE, model=model, min_ratio=0.95, monotone={"income": 1, "debt": -1}, **ASKED
    )
    found = gate(run, "min_ratio")
    assert (found.status, "monotone" in found.message, found.value < 0.95) == ("fail", True, True)
    assert (run.model.coef_[0] * [1, -1] >= 0).all()


def test_a_constraint_that_the_model_breaks_is_refused():
    model = fitted(LogisticRegression())
    with pytest.raises(ruler_dist.InputError, match="falls as debt rises"):
        ruler_dist.repair(TABLE, model=model, monotone={"debt": 1}, min_ratio=0.8, **ASKED)


def test_an_aim_for_error_rates_needs_labels():
    asked = ASKED | {"label": None, "min_tpr_ratio": 0.9}
    with pytest.raises(ruler_dist.InputError, match=r"min_tpr_ratio needs labels"):
        ruler_dist.repair(TABLE.drop(columns="y"), model=fitted(booster()), **asked)


def test_a_forest_that_reads_the_attribute_is_wrapped_and_the_run_says_why(tmp_path):
    model = forest().fit(TABLE[[*INPUTS, "young"]], TABLE.y)
    joblib.dump(model, file := tmp_path / "m.joblib")
    run = ruler_dist.repair(TABLE, model=file, **ASKED | {"sensitive": "young"})
    assert run.report.form == "wrapper"
    assert any("cannot be averaged out of a forest" in each for each in run.report.remarks)
