"""What a model or a frame says of itself is used, and what it leaves open is asked for."""

import pickle

import numpy as np
import pandas as pd
import polars
import pytest
import xgboost
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import ruler_dist
from tests.models.loans import ASKED, DIRECT, QUIET, audited, by_hand, decided, loans


def shuffled_columns(x, y):
    return x.assign(y=y)[[*reversed(x.columns), "y"]]


def test_catboosts_columns():
    catboost, (x, y) = pytest.importorskip("catboost"), loans()
    model = catboost.CatBoostClassifier(20, verbose=0, thread_count=1, allow_writing_files=False)
    table = shuffled_columns(x, y).assign(unused=1.5 * x.debt)
    assert audited(table, model=model.fit(x, y)) == by_hand(model.predict, x, y)
    assert ruler_dist.estimate(table, model=model.fit(x[["income", "debt"]], y), **ASKED).ignored
    assert ruler_dist.estimate(table, model=model, **ASKED).unfairness[-1].rate is None


@pytest.mark.parametrize("by_formula", [False, True])
def test_statsmodels_columns_and_its_probabilities(by_formula):
    statsmodels, (x, y) = pytest.importorskip("statsmodels.api"), loans()
    x = x.assign(const=1.0)
    model = statsmodels.Logit(y, x)
    if by_formula:
        model = statsmodels.Logit.from_formula("y ~ income + debt + C(sex)", x.assign(y=y))
    fitted = model.fit(disp=0)
    wanted = by_hand(lambda rows: 1 * (fitted.predict(rows) > 0.5), x, y)
    assert audited(shuffled_columns(x, y), model=fitted) == wanted


def test_a_regressor_that_predicts_a_probability():
    x, y = loans()
    model = DecisionTreeRegressor(max_depth=4).fit(x, y)
    with pytest.raises(ruler_dist.InputError, match=r"model\.output"):
        audited(x.assign(y=y), model=model)
    wanted = by_hand(lambda rows: 1 * (model.predict(rows) > 0.5), x, y)
    assert audited(x.assign(y=y), model=model, output="probabilities") == wanted


@pytest.mark.parametrize("columns", [["good", "bad"], ["p_good", "p_bad"], ["bad"], "Bad", "good"])
def test_probabilities_that_are_named_for_their_classes(columns):
    x, y = loans()
    model = LogisticRegression().fit(x, y := y.map({0: "bad", 1: "good"}))

    def chances(rows):
        bad, good = model.predict_proba(rows).T
        every = {"bad": bad, "Bad": bad, "p_bad": bad, "good": good, "p_good": good}
        return pd.DataFrame(every)[columns]

    assert audited(x.assign(y=y), model=chances, output="probabilities") == by_hand(
        model.predict, x, y
    )


@pytest.mark.parametrize("as_keys", [False, True])
def test_results_are_matched_by_their_index(as_keys):
    x, y = loans()

    def decide(rows):
        parts = {sex: 1 * (own.income + sex > 0.5) for sex, own in rows.groupby("sex")}
        return pd.concat(parts if as_keys else parts.values())

    wanted = by_hand(lambda rows: 1 * (rows.income + rows.sex > 0.5), x, y)
    assert audited(x.assign(y=y).sample(frac=1, random_state=0), model=decide) == wanted


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.6, 0.7, 0.9])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_score_that_equals_the_threshold_is_not_above_it(threshold, dtype):
    x, y = loans()

    def tenths(rows):
        return (np.clip(np.round(5 + 3 * rows.income + rows.sex), 0, 10) / 10).to_numpy(dtype)

    settings = {"model": tenths, "output": "probabilities", "threshold": threshold}
    wanted = by_hand(lambda rows: 1 * (tenths(rows) > threshold), x, y)
    assert audited(x.assign(y=y), **settings) == wanted


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(5),
        xgboost.XGBClassifier(n_estimators=5, n_jobs=1),
        make_pipeline(StandardScaler(), RandomForestClassifier(5)),
    ],
    ids=["forest", "xgboost", "pipeline"],
)
def test_two_targets_are_refused(model):
    x, y = loans()
    with pytest.raises(ruler_dist.InputError, match="2 targets"):
        audited(x.assign(y=y), model=model.fit(x, np.c_[y, x.debt > 0]))


@pytest.mark.parametrize(
    ("columns", "output"),
    [
        (lambda p: np.c_[1 - p, p, p > 0.5], "probabilities"),
        (lambda p: np.c_[p, p**2], "probabilities"),
        (lambda p: np.c_[np.log(1 - p), np.log(p), p > 0.5], "logits"),
        (lambda p: pd.DataFrame({"p": p, "answer": np.where(p > 0.5, "yes", "no")}), None),
    ],
)
def test_columns_that_are_not_one_for_each_class_are_refused(columns, output):
    x, y = loans()
    model = LogisticRegression().fit(x, y)
    with pytest.raises(ruler_dist.InputError, match="not one score for each class"):
        audited(
            x.assign(y=y),
            model=lambda rows: columns(model.predict_proba(rows)[:, 1]),
            output=output,
        )


@pytest.mark.parametrize("as_file", [False, True])
def test_a_model_that_reads_the_index_is_refused(tmp_path, as_file):
    x, y = loans()
    table = x.assign(y=y, branch=np.where(x.sex, "A", "B")).set_index("branch")
    table.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(ruler_dist.InputError, match="reads the frame's index"):
        audited(
            tmp_path / "rows.parquet" if as_file else table,
            model=lambda rows: 1 * (rows.income + (rows.index == "A") > 0.5),
        )


def test_an_attribute_that_is_only_in_the_index():
    x, y = loans()
    table = x.assign(y=y).set_index("sex")
    result = ruler_dist.estimate(table, model=lambda rows: 1 * (rows.sum(axis=1) > 0), **ASKED)
    wanted = (x.income + x.debt > 0).groupby(x.sex).mean()
    assert [each.selected for each in result.groups] == pytest.approx(wanted.tolist())


def test_a_lazy_frame():
    x, y = loans()
    model = LogisticRegression().fit(x, y)
    assert audited(polars.from_pandas(x.assign(y=y)).lazy(), model=model) == by_hand(
        model.predict, x, y
    )


def sparse(x):
    return pd.get_dummies(x.assign(sex=x.sex.map({0: "F", 1: "M"})), sparse=True)


def as_bytes(x):
    return x.assign(sex=x.sex.map({0: b"F", 1: b"M"}))


@pytest.mark.parametrize(
    ("encoded", "is_male"),
    [
        (sparse, lambda rows: rows.sex_M.sparse.to_dense()),
        (as_bytes, lambda rows: rows.sex == b"M"),
    ],
)
def test_a_wrapper_knows_its_function_whatever_the_types(encoded, is_male):
    x, y = loans()

    def decide(rows):
        return 1 * (rows.income + is_male(rows) > 0.5)

    rows = encoded(x)
    run = ruler_dist.repair(rows.assign(y=y), test=rows.assign(y=y), model=decide, **DIRECT)
    assert run.report.before.entries("data")[0].count == x.income.between(-0.5, 0.5, "right").sum()
    assert (run.model.predict(rows) == decided(run, rows)).all()


def test_sparse_columns_reach_a_booster():
    x, y = loans()
    model = LGBMClassifier(n_estimators=10, **QUIET).fit(sparse(x), y)
    run = ruler_dist.repair(sparse(x).assign(y=y), model=model, **DIRECT)
    fair = pickle.loads(pickle.dumps(run.model))
    assert type(fair) is LGBMClassifier
    assert (fair.predict(sparse(x.assign(sex=1 - x.sex))) == decided(run, sparse(x))).all()


def test_a_pipeline_keeps_its_class_without_a_column_that_it_drops():
    x, y = loans()
    model = make_pipeline(make_column_transformer((StandardScaler(), [*x])), LogisticRegression())
    model.fit(x.assign(number=1.0)[["number", *x]], y)
    fair = ruler_dist.repair(x.assign(y=y), model=model, **DIRECT).model
    assert fair[-1].coef_[0, 2] == 0 != fair[-1].coef_[0, 1]


def three_sexes():
    x, y = loans()
    x["sex"] = pd.Categorical.from_codes(x.sex.mask(x.index % 5 == 0, 2), ["F", "M", "X"])
    return x, y.mask(x.sex == "X", 0)


def one_hot():
    columns = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    return make_pipeline(columns, LogisticRegression())


@pytest.mark.parametrize(
    "model",
    [
        one_hot(),
        LGBMClassifier(n_estimators=10, **QUIET),
        xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1),
        HistGradientBoostingClassifier(max_iter=10),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_group_that_the_model_knows_is_tried_though_the_rows_lack_it(tmp_path, model):
    x, y = three_sexes()
    model.fit(x, y)
    x, y = x[x.sex != "X"], y[x.sex != "X"]
    x.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    wanted = by_hand(model.predict, x, y, "FMX")
    assert audited(tmp_path / "rows.csv", model=model) == wanted != by_hand(model.predict, x, y)


def test_a_group_that_the_dtype_declares_is_tried_if_the_model_takes_it():
    x, y = three_sexes()
    x, y = x[x.sex != "X"], y[x.sex != "X"]

    def with_bonus(bonus):
        return lambda rows: 1 * (rows.income + [bonus[each] for each in rows.sex] > 0.5)

    knows, fails = with_bonus({"F": 0, "M": 1, "X": -2}), with_bonus({"F": 0, "M": 1})
    assert audited(x.assign(y=y), model=knows) == by_hand(knows, x, y, "FMX")
    assert audited(x.assign(y=y), model=fails) == by_hand(fails, x, y)
    strict = one_hot().fit(x.astype({"sex": str}), y)
    assert audited(x.assign(y=y), model=strict) == by_hand(strict.predict, x, y)


def test_a_column_that_is_read_and_is_no_feature_is_a_caution():
    x, y = loans()
    x["email"] = [f"{'a' * (n % 7)}{n}@mail.example" for n in range(len(x))]
    x["phone"] = [f"555-010-{n:04}" for n in range(len(x))]
    result = ruler_dist.estimate(
        x.assign(y=y), model=lambda rows: 1 * (rows.email.str.len() + rows.sex > 19), **ASKED
    )
    (message,) = [each.message for each in result.warnings if each.code == "unexamined_input"]
    assert "'email'" in message
    assert "phone" not in message


def test_no_draws_are_spent_on_an_attribute_that_is_no_input():
    x, y = loans()
    model = LogisticRegression().fit(x[["income", "debt"]], y)
    result = ruler_dist.estimate(x.assign(y=y), model=model, label="y", sensitive=["sex"])
    assert result.entries("domain")[0].total < 10_000
    assert "not_an_input" not in [each.code for each in result.warnings]

    renamed = x.assign(sex_code=x.sex + x.debt / 9)
    model.fit(renamed.drop(columns="sex"), y)
    result = ruler_dist.estimate(renamed.assign(y=y), model=model, **ASKED)
    assert "'sex_code'" in {each.code: each.message for each in result.warnings}["not_an_input"]


def test_an_index_that_a_look_up_left_is_not_the_rows():
    (x, y), names = loans(), pd.Series(["no", "yes"])
    table = x.assign(y=names[y].to_numpy())
    fair = ruler_dist.repair(table, model=lambda r: names[1 * (r.income > r.sex)], **DIRECT).model
    assert [fair.predict(x[n : n + 1])[0] for n in range(40)] == fair.predict(x[:40]).tolist()


def test_a_group_that_only_the_test_rows_have():
    x, y = three_sexes()
    table = x.assign(y=y).astype({"sex": str})

    def decide(rows):
        return 1 * (rows.income + (rows.sex == "M") > 0.5)

    run = ruler_dist.repair(table[table.sex != "X"], test=table, model=decide, **DIRECT)
    assert [each.group for each in run.report.before.groups] == ["F", "M", "X"]


@pytest.mark.slow
@pytest.mark.parametrize("strips", [False, True])
def test_a_wrapper_takes_the_frame_that_its_model_does_though_the_run_read_a_file(tmp_path, strips):
    x, y = loans(4000)
    rng = np.random.default_rng(5)
    x["job"] = rng.choice([" clerk", " smith", " ?"], len(x)).astype(object)
    x.loc[:2, "job"] = " diver"
    x["zip"] = np.where(rng.random(len(x)) < 0.15 + 0.7 * x.sex, "07", "11")
    x.assign(y=y, sex=x.sex.map({0: " F", 1: " M"})).to_csv(file := tmp_path / "r.csv", index=False)
    x = pd.read_csv(file, skipinitialspace=strips).drop(columns="y")
    hot = make_column_transformer(
        (OneHotEncoder(), ["job", "zip"]), ("passthrough", ["income", "debt"])
    )
    model = make_pipeline(hot, RandomForestClassifier(9, max_depth=5, random_state=0)).fit(x, y)
    run = ruler_dist.repair(file, model=model, categorical=["zip"], **ASKED)
    assert "some laws forbid" in run.report.remarks[-1]
    assert (run.model.predict(x) == decided(run, file)).all()
    assert (decided(run, x) == decided(run, file)).all()
