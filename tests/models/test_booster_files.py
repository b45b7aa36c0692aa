"""A booster is measured as its owner calls it, with what its file says and what it leaves out."""

import json

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

import ruler_dist
from tests.models.loans import ASKED, DIRECT, QUIET, audited, by_hand, decided, graded, loans

GRADES = ["low", "medium", "high", "top"]


def stopped_early():
    x, y = loans()
    model = xgboost.XGBClassifier(
        n_estimators=99, learning_rate=1, early_stopping_rounds=20, n_jobs=1
    )
    return model.fit(x[:800], y[:800], eval_set=[(x[800:], y[800:])], verbose=False), x, y


def test_a_booster_uses_every_tree_and_its_estimator_the_best_rounds(tmp_path):
    model, x, y = stopped_early()
    model.save_model(file := tmp_path / "m.json")
    booster = xgboost.Booster(model_file=file)
    whole = by_hand(lambda rows: 1 * (booster.inplace_predict(rows) > 0.5), x, y)
    assert audited(x.assign(y=y), model=booster) == whole != by_hand(model.predict, x, y)
    assert audited(x.assign(y=y), model=file) == by_hand(model.predict, x, y)


def test_a_repaired_estimator_keeps_its_best_score():
    model, x, y = stopped_early()
    fair = ruler_dist.repair(x.assign(y=y), model=model, **DIRECT).model
    assert fair.best_score == model.best_score


def without_names(model, file):
    """As XGBoost saved a model before 3.1."""
    saved = json.loads(model.get_booster().save_raw("json"))
    del saved["learner"]["gradient_booster"]["model"]["cats"]
    file.write_text(json.dumps(saved | {"version": [3, 0, 2]}))


@pytest.mark.slow
@pytest.mark.parametrize("grades", [GRADES, ["Öst", "Väst", "Syd", "Nord"], [30, 10, 20, 5]])
def test_categories_that_a_file_lacks_are_asked_for(cli, tmp_path, grades):
    x, y = graded(grades)
    model = xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1).fit(x, y)
    if "Syd" in grades:
        model.save_model(tmp_path / "m.json")
    else:
        without_names(model, tmp_path / "m.json")
    x.assign(y=y).to_csv("rows.csv", index=False)
    with pytest.raises(ruler_dist.InputError, match=r'categories = \{ "grade"'):
        audited("rows.csv", model="m.json")
    wanted = by_hand(model.predict, x, y)
    assert audited("rows.csv", model="m.json", categories={"grade": grades}) == wanted

    # A frame's dtype states them, and its run and the export then do.
    run = ruler_dist.repair(x.assign(y=y), model="m.json", out="run", **DIRECT)
    assert (decided(run, "rows.csv") == run.model.inplace_predict(x).round()).all()
    assert cli("export", "run", "--output=fair.ubj").status == 0
    inputs = json.loads((tmp_path / "fair.ubj.json").read_text())["inputs"]
    assert inputs[-1] == {"feature": "grade", "categories": grades}


def test_a_function_that_reads_codes_is_not_given_a_guess(tmp_path):
    x, y = graded(GRADES)
    x.assign(y=y).to_csv(file := tmp_path / "rows.csv", index=False)

    def decide(rows):
        return 1 * (rows.income + rows.sex + rows.grade.cat.codes > 2)

    with pytest.raises(ruler_dist.InputError, match="reads their codes"):
        audited(file, model=decide)
    assert audited(file, model=decide, categories={"grade": GRADES}) == by_hand(decide, x, y)


@pytest.mark.parametrize("as_categories", ["auto", ["region"], ["grade", "region"]])
@pytest.mark.parametrize("regions", [range(10, 16), range(1, 5)])
@pytest.mark.parametrize("grades", [[1, 2, 3, 4, 5], GRADES])
def test_lightgbms_lists_go_to_their_own_columns(tmp_path, grades, regions, as_categories):
    x, y = graded(grades, ordered=True)
    x["region"] = np.random.default_rng(2).choice(regions, len(x))
    y ^= x.region % 2
    model = lightgbm.LGBMClassifier(n_estimators=15, **QUIET)
    model.fit(x, y, categorical_feature=as_categories).booster_.save_model(tmp_path / "m.txt")
    x.assign(y=y).to_csv(file := tmp_path / "rows.csv", index=False)
    assert audited(file, model=tmp_path / "m.txt") == by_hand(model.predict, x, y)


def claims():
    x, _ = loans(3000)
    rng = np.random.default_rng(3)
    years = rng.uniform(0.2, 1, len(x))
    return x, years, rng.poisson(years * np.exp(0.4 * x.income + 0.5 * x.sex - 2))


RATES = {"task": "regression", "exposure": "years"}


@pytest.mark.slow
@pytest.mark.parametrize("as_booster", [False, True])
def test_a_base_margin_is_asked_for_and_then_used(as_booster):
    x, years, counts = claims()
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=30, max_depth=2, n_jobs=1)
    model.fit(x, counts, base_margin=np.log(years))
    table, given = x.assign(y=counts, years=years), model.get_booster() if as_booster else model
    with pytest.raises(ruler_dist.InputError, match=r"model\.offset"):
        ruler_dist.estimate(table, model=given, **ASKED, **RATES)
    run = ruler_dist.repair(table, test=table, model=given, offset=True, **DIRECT, **RATES)
    for each, measured in ((given, run.report.before), (run.model, run.report.after)):
        predict = each.inplace_predict if as_booster else each.predict
        total = predict(x, base_margin=np.log(years)).sum()
        assert measured.total_prediction == pytest.approx(total, rel=1e-4)
    # Without the exposure nothing asks for it, but the labels show that something is amiss.
    unaware = ruler_dist.estimate(x.assign(y=counts), model=given, task="regression", **ASKED)
    assert "total_differs" in [each.code for each in unaware.warnings]


def test_a_model_of_rates_needs_no_word_on_offsets():
    x, years, counts = claims()
    model = xgboost.XGBRegressor(objective="count:poisson", n_estimators=9, subsample=0.7, n_jobs=1)
    model.fit(x, counts / years, sample_weight=years)
    result = ruler_dist.estimate(x.assign(y=counts, years=years), model=model, **ASKED, **RATES)
    assert result.total_prediction == pytest.approx(model.predict(x) @ years, rel=1e-4)
    assert "total_differs" not in [each.code for each in result.warnings]


def test_an_export_records_what_stands_for_missing(cli, tmp_path):
    x, y = loans()
    x["debt"] = x.debt.mask(x.debt > 0.8, -999)
    model = xgboost.XGBClassifier(n_estimators=10, missing=-999, n_jobs=1).fit(x, y)
    joblib.dump(model, "m.joblib")
    run = ruler_dist.repair(x.assign(y=y), model="m.joblib", out="run", **DIRECT)
    assert cli("export", "run", "--model=m.joblib", "--output=fair.ubj").status == 0
    missing = json.loads((tmp_path / "fair.ubj.json").read_text())["missing"]
    scores = xgboost.Booster(model_file="fair.ubj").inplace_predict(x, missing=missing)
    assert (scores.round() == decided(run, x)).all()


def test_a_refit_takes_steps_of_the_originals_size():
    (x, y), newer, (unseen, truth) = loans(3000), loans(3000, 1), loans(3000, 2)
    model = lightgbm.LGBMClassifier(**QUIET).fit(x, y).booster_
    fair = ruler_dist.repair(x.assign(y=y), model=model, **DIRECT).model
    rates = [
        {tree["shrinkage"] for tree in each.dump_model()["tree_info"]} for each in (model, fair)
    ]
    assert rates[0] == rates[1]
    refitted = fair.refit(*newer, decay_rate=0.5)
    assert log_loss(truth, refitted.predict(unseen)) < log_loss(truth, fair.predict(unseen)) + 0.01


def three_classes(x, y):
    return y + (x.debt < -0.5)


OTHER_LINKS = {
    "multiclassova": (lightgbm.LGBMClassifier(objective="multiclassova", **QUIET), three_classes),
    "sgd": (SGDClassifier("log_loss", random_state=0), three_classes),
    "hinge": (SGDClassifier(random_state=0), three_classes),
    "logitraw": (xgboost.XGBClassifier(objective="binary:logitraw", n_jobs=1), lambda x, y: y),
    "reg_sqrt": (lightgbm.LGBMRegressor(reg_sqrt=True, **QUIET), lambda x, y: 3 * y + x.income),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHER_LINKS)
def test_another_link_comes_back_in_its_own_class(name):
    (model, labels), (x, y) = OTHER_LINKS[name], loans()
    if hasattr(model, "n_estimators"):
        model.set_params(n_estimators=15)
    model.fit(x, y := labels(x, y))
    task = "regression" if name == "reg_sqrt" else "classification"
    run = ruler_dist.repair(x.assign(y=y), model=model, task=task, **DIRECT)
    assert type(run.model) is type(model)
    for sex in (0, 1):
        np.testing.assert_allclose(run.model.predict(x.assign(sex=sex)), decided(run, x), 1e-6)


def test_a_wrapper_in_place_of_the_own_class_is_warned_of():
    x, y = loans()
    model = lightgbm.LGBMClassifier(n_estimators=5, linear_tree=True, **QUIET).fit(x, y)
    warnings = ruler_dist.repair(x.assign(y=y), model=model, **DIRECT).report.warnings
    assert "linear models" in {each.code: each.message for each in warnings}["wrapped"]


def test_the_file_of_another_library_is_refused_as_such(tmp_path):
    x, y = loans()
    pd.Series({"oblivious_trees": []}).to_json(tmp_path / "m.json")
    with pytest.raises(ruler_dist.InputError, match="not XGBoost's"):
        audited(x.assign(y=y), model=tmp_path / "m.json")
