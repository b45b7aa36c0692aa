"""Boosters in one form, against each library's own predictions."""

import copy

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from ruler_dist.engines.trees.forest import Node, descend
from ruler_dist.models.margins.parameters import UnreadableError
from ruler_dist.models.margins.terms import Varied
from ruler_dist.models.trees.lightgbm import LightGBMTerms
from ruler_dist.models.trees.xgboost import XGBoostTerms

AGE, RACE, INCOME, JOB, ROLE = range(5)


def people(rows=1500):
    rng = np.random.default_rng(0)
    matrix = np.column_stack(
        [
            rng.integers(18, 60, rows),
            rng.integers(4, size=rows),
            rng.normal(size=rows).round(1),
            rng.integers(40, size=rows),
            rng.integers(4, size=rows),
        ]
    )
    age, race, income, job, role = matrix.T
    merit = (
        (age - 40) / 15
        + (race % 2) * income
        + np.sin(job)
        + (role == 1)
        - (role == 2) * (income + 1)
    )
    matrix[rng.random(matrix.shape) < 0.05] = np.nan
    return matrix, merit + rng.normal(size=rows)


MATRIX, MERIT = people()
LABELS = {
    "two": 1 * (MERIT > 0),
    "three": np.digitize(MERIT, [-0.5, 1]),
    "amount": MERIT,
    "count": np.exp(MERIT / 2).round(),
}
BOOSTERS = {
    "lightgbm": ("two", {"objective": "binary"}),
    "lightgbm, three classes": ("three", {"objective": "multiclass", "num_class": 3}),
    "lightgbm, zero as missing": ("count", {"objective": "poisson", "zero_as_missing": True}),
    "lightgbm, none missing": ("amount", {"use_missing": False}),
    "lightgbm, forest": ("amount", {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}),
    "lightgbm, dart": ("amount", {"boosting": "dart"}),
    "xgboost": ("two", {"objective": "binary:logistic", "max_cat_to_onehot": 1}),
    "xgboost, three classes": ("three", {"objective": "multi:softprob", "num_class": 3}),
    "xgboost, pruned": ("count", {"objective": "count:poisson", "gamma": 2}),
    "xgboost, forest": ("amount", {"num_parallel_tree": 2, "subsample": 0.5}),
    "xgboost, dart": ("amount", {"booster": "dart", "rate_drop": 0.3}),
}


def trained(name, categorical=(RACE, JOB, ROLE), matrix=MATRIX):
    label, settings = BOOSTERS[name]
    if name.startswith("lightgbm"):
        rows = lightgbm.Dataset(matrix, LABELS[label], categorical_feature=list(categorical))
        quiet = {"verbose": -1, "num_threads": 1, "min_data_per_group": 10}
        return LightGBMTerms(LightGBMTerms.content_of(lightgbm.train(settings | quiet, rows, 8)))
    types = ["c" if n in categorical else "q" for n in range(matrix.shape[1])]
    rows = xgboost.DMatrix(matrix, LABELS[label], feature_types=types, enable_categorical=True)
    return XGBoostTerms(XGBoostTerms.content_of(xgboost.train(settings | {"nthread": 1}, rows, 8)))


def library_margins(terms, matrix, *, contributions=False):
    booster = terms.booster(terms.content)
    if isinstance(terms, XGBoostTerms):
        booster.set_param({"nthread": 1})
        rows = xgboost.DMatrix(matrix, feature_types=booster.feature_types, enable_categorical=True)
        found = booster.predict(rows, output_margin=not contributions, pred_contribs=contributions)
    else:  # Only the final prediction of a random forest is its trees' mean.
        is_raw = terms.scale.name != "amount"
        found = booster.predict(matrix, raw_score=is_raw, pred_contrib=contributions, num_threads=1)
    return found.reshape(len(matrix), -1, *[matrix.shape[1] + 1] * contributions)


def on_splits(terms):
    """Rows that lie on each bound and next to it, and some with codes that no split knows."""
    branches = (each for tree in terms.forest.trees for each in descend(tree.root))
    splits = sorted({each.split[:2] for each in branches if isinstance(each, Node)})
    rows = []
    for number, (column, bound) in enumerate(splits):
        for kind in (np.float32, np.float64) if column in (AGE, INCOME) else ():
            for value in (bound, *np.nextafter(kind(min(bound, 1e30)), kind([-np.inf, np.inf]))):
                rows.append(MATRIX[number].copy())
                rows[-1][column] = np.clip(value, -1e30, 1e30)
    unknown = MATRIX[:6].copy()
    unknown[:, JOB] = -1, 40, 63, 64, 1000, 0
    return np.vstack([*rows, unknown, MATRIX[:200]])


def replaced(matrix, columns, values):
    matrix = matrix.copy()
    matrix[:, columns] = values
    return matrix


@pytest.mark.parametrize("name", BOOSTERS)
def test_the_walk_and_the_mean_agree_with_the_library(name):
    terms = trained(name)
    rows, columns = on_splits(terms), np.array([AGE, RACE])
    settings = np.array([[age, race] for race in (0, 1, 3, np.nan) for age in (50, 20, 35, np.nan)])
    wanted = np.stack([library_margins(terms, replaced(rows, columns, s)) for s in settings])
    matrix, close = terms.matrix(rows), {"rtol": 0, "atol": terms.slack(rows)}
    assert np.allclose(terms.own_margins(matrix), library_margins(terms, rows), **close)
    assert np.allclose(terms.margins(matrix, [(columns, settings)])[0], wanted, **close)
    (ends,) = terms.margins(matrix, [(columns, settings)], only_ends=True)
    assert np.allclose(ends, [wanted.min(0), wanted.max(0)], **close)

    weights = np.arange(1, 17) / 136
    fair = terms.averaged([Varied(columns[[n]], settings[:, [n]]) for n in range(2)], weights)
    margins = library_margins(fair, rows)
    assert np.allclose(margins, np.tensordot(weights, wanted, 1), rtol=0, atol=1e-5)
    assert terms.reads(columns)
    assert not fair.reads(columns)
    shares = library_margins(fair, rows[-100:], contributions=True)
    assert np.allclose(shares.sum(-1), margins[-100:], rtol=0, atol=1e-4)
    assert not shares[..., columns].any()
    # SHAP's base value is the mean margin. XGBoost weighs a classifier's rows by their curvature.
    if isinstance(terms, LightGBMTerms) or terms.scale.name == "amount":
        assert np.allclose(shares[0, :, -1], library_margins(fair, MATRIX).mean(0), atol=0.12)


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("coding", ["category", "number", "one-hot", "one-hot, first dropped"])
def test_only_the_values_of_a_link_are_averaged(name, coding):
    """Roles 0 and 2 restate the attribute."""

    def cells(roles):
        if coding in ("category", "number"):
            return roles[:, None]
        return 1.0 * (roles[:, None] == np.arange("dropped" in coding, 4))

    def matrix(roles):
        return np.column_stack([MATRIX[:, :ROLE], cells(roles)])

    roles = np.nan_to_num(MATRIX[:, ROLE], nan=3)
    terms = trained(name, [JOB, ROLE] if coding == "category" else [JOB], matrix(roles))
    columns, held = np.arange(ROLE, matrix(roles).shape[1]), cells(np.array([0.0, 2]))
    link = Varied(columns, held, cells(np.arange(4.0)), np.array([True, False, True, False]))
    fair = terms.averaged([link], np.array([0.3, 0.7]))
    one, other = (library_margins(terms, matrix(np.where(roles % 2, roles, r))) for r in (0, 2))
    assert np.allclose(library_margins(fair, matrix(roles)), 0.3 * one + 0.7 * other, atol=1e-5)
    assert terms.tells_apart(columns, held)
    assert not fair.tells_apart(columns, held)
    assert fair.tells_apart(columns, cells(np.array([1.0, 3])))


@pytest.mark.parametrize("name", ["lightgbm, three classes", "xgboost"])
def test_changed_leaves_move_the_margin_by_the_designs_product(name):
    terms = trained(name)
    before = library_margins(terms, MATRIX)
    adjustable = terms.adjustable([MATRIX], before.shape[1] - 1, [])
    change = np.random.default_rng(0).normal(0, 0.1, len(adjustable.design.ties))
    moves = library_margins(adjustable.changed(change), MATRIX) - before
    np.testing.assert_allclose(moves[:, -1], adjustable.design.times(change), atol=1e-5)
    np.testing.assert_allclose(moves[:, :-1], 0, atol=1e-5)


@pytest.mark.parametrize("columns", [[], [AGE], [RACE, JOB], [5]])
def test_walking_only_the_trees_that_read_some_columns_gives_the_same(columns):
    terms, matrix = trained("lightgbm, three classes"), np.column_stack([MATRIX, MATRIX[:, 0]])
    replacement = np.array(columns, np.int64), matrix[:7, columns]
    beside = terms.margins_beside(terms.own_margins(matrix), matrix, replacement)
    np.testing.assert_allclose(beside, terms.margins(matrix, [replacement])[0], atol=1e-12)


@pytest.mark.parametrize("terms_of", [LightGBMTerms, XGBoostTerms])
def test_an_estimator_keeps_its_categories_and_its_best_round(terms_of):
    frame = pd.DataFrame({"age": MATRIX[:, AGE], "income": MATRIX[:, INCOME]})
    frame["job"] = pd.Categorical(np.nan_to_num(MATRIX[:, JOB]).astype(int).astype(str))
    settings = {"learning_rate": 0.9, "early_stopping_rounds": 3, "n_jobs": 1}
    fitting = frame[:1000], LABELS["two"][:1000]
    checking = frame[1000:], LABELS["two"][1000:]
    if terms_of is LightGBMTerms:
        model = lightgbm.LGBMClassifier(verbose=-1, **settings)
        model.fit(*fitting, eval_X=checking[0], eval_y=checking[1])
    else:
        model = xgboost.XGBClassifier(enable_categorical=True, **settings)
        model.fit(*fitting, verbose=False, eval_set=[checking])
    frame["job"] = frame["job"].cat.reorder_categories(frame["job"].cat.categories[::-1])
    terms, changed = terms_of(terms_of.content_of(model)), copy.deepcopy(model)
    margins = terms.own_margins(terms.matrix(frame))[:, 0]
    assert np.allclose(1 / (1 + np.exp(-margins)), model.predict_proba(frame)[:, 1], atol=1e-6)
    adjustable = terms.adjustable([frame], 0, [])
    adjustable.changed(adjustable.design.constant).put_into(changed)
    assert np.allclose(
        1 / (1 + np.exp(-1 - margins)), changed.predict_proba(frame)[:, 1], atol=1e-6
    )


def test_linear_leaves_are_not_read():
    model = lightgbm.LGBMRegressor(n_estimators=2, linear_tree=True, verbose=-1, n_jobs=1)
    terms = LightGBMTerms(LightGBMTerms.content_of(model.fit(np.nan_to_num(MATRIX), MERIT)))
    with pytest.raises(UnreadableError, match="linear"):
        terms.reads(np.array([AGE]))
