"""A model that only answers gets the user's own values, and its own answer is the decision."""

import itertools
import zlib
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import torch
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

import ruler_dist
from tests.cases import QUICK, counted, write_linear

ROWS = 300


def by_hand(predict, x, y, attribute="sex"):
    own, changes = np.asarray(predict(x)), np.zeros(len(x), bool)
    values = x[attribute].drop_duplicates()
    if hasattr(values, "cat"):  # Those that its dtype declares are tried too.
        values = pd.concat([values, pd.Series(values.cat.categories, dtype=values.dtype)])
    for row in range(len(values)):
        other = x.copy()
        other[attribute] = values.iloc[[row] * len(x)].set_axis(x.index)
        changes |= np.asarray(predict(other)) != own
    assert changes.any()
    return changes.sum(), (own == np.asarray(y)).sum()


def audited(data, attribute="sex", **settings):
    result = ruler_dist.estimate(data, label="y", sensitive=[attribute], samples=300, **settings)
    (rows,) = result.entries("data")
    return rows.count, round(result.accuracy * rows.total)


def columns(rng):
    """By name, a column of each kind. Those whose name starts with "few" may be sensitive."""

    def pick(values, dtype=None):
        return pd.Series([values[n] for n in rng.integers(len(values), size=ROWS)], dtype=dtype)

    order = pd.CategoricalDtype(["z", "unused", "a", " b"], ordered=True)
    return {
        "few spelled": pick([" Male", "Male", "male.", "", "NA"]),
        "few gappy": pick(["x", "y", None]),
        "few objects": pick(["x", "y", None], object),
        "few ordered": pick(["z", "a", " b", None], order),
        "few coded": pick([30, 10, 20], "category"),
        "few digits": pick(["01", "1", "2"]),
        "few flags": pick([True, False]),
        "few nullable flags": pick([True, False, None], "boolean"),
        "few small": pick([-1, 0, 1], "int8"),
        "few floats": pick([0.0, 1.0, np.nan]),
        "few days": pick([20240114, 20240115, 20240116]),
        "few huge": pick([2**62 + 1, 2**62 + 2]),
        "few bands": pd.cut(pick(range(1, 9)), [0, 2, 5, 9]),
        "few dates": pick(pd.to_datetime(["2024-01-01", "2024-03-05", None])),
        "nullable": pick([3, 5, 2**40 + 1, None], "Int64"),
        "unsigned": pick(range(200, 256), "uint8"),
        "seconds": pick(range(1_700_000_000, 1_700_000_900)),
        "single": pd.Series(rng.normal(size=ROWS), dtype="float32"),
        "double": pd.Series(rng.normal(1e6, 1, ROWS)).mask(rng.random(ROWS) < 0.2),
        "money": pick([Decimal("0.10"), Decimal("19.99"), Decimal("1234567.89")]),
    }


@pytest.mark.parametrize("seed", range(28))
def test_any_frame_under_a_model_that_reads_every_detail(seed):
    rng = np.random.default_rng(seed)
    pool = columns(rng)
    attribute = [name for name in pool if name.startswith("few")][seed % 14]
    x = pd.DataFrame({name: pool[name] for name in [*rng.choice(list(pool), 5), attribute]})
    if seed % 3 == 0:
        attribute, x.columns = list(x).index(attribute), range(x.shape[1])
    x.index = [x.index, rng.integers(9, size=ROWS), [f"row {n}" for n in x.index]][seed // 3 % 3]
    classes = np.array([["no", "yes"], [1.0, 2.0], [False, True], [-1, 0, 7]][seed % 4])

    def model(rows):
        assert list(rows.columns) == list(x.columns)
        assert list(rows.dtypes) == list(x.dtypes)
        cells = zip(*(rows[name].tolist() for name in rows), strict=True)
        exact = ([c.normalize() if isinstance(c, Decimal) else c for c in row] for row in cells)
        return classes[[zlib.adler32(repr(row).encode()) % 101 % len(classes) for row in exact]]

    y = rng.choice(classes, ROWS)
    assert audited(x.assign(y=y), attribute, model=model) == by_hand(model, x, y, attribute)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"hours": rng.integers(10, 60, 800), "sex": rng.integers(2, size=800)})
    return x, (x.hours + 15 * x.sex + rng.normal(0, 5, 800) > 42).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=20, n_jobs=1, verbose=-1),
        XGBClassifier(n_estimators=20, n_jobs=1, enable_categorical=True),
    ],
)
def test_boosted_trees_with_native_categories_and_missing_values(people, model, stored, tmp_path):
    x, y = people
    x = x.assign(
        hours=x.hours.mask(x.index % 4 == 0),
        sex=pd.Categorical.from_codes(x.sex, ["woman", "man"]),
        job=pd.Categorical.from_codes(x.index % 4 - 1, ["c", "a", "b"]),
    )
    model.fit(x, y)
    x.assign(y=y).to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    data = tmp_path / "rows.parquet" if stored else x.assign(y=y)
    assert audited(data, model=model) == by_hand(model.predict, x, y)
    # The model is given each gap as it is, so nothing may say that one was filled.
    assert not ruler_dist.estimate(data, model=model, label="y", sensitive="sex", samples=9).flaws
    found = ruler_dist.generate(x, sensitive=["sex"], model=model, count=30).to_pandas()
    assert (model.predict(found[list(x)]) == found["prediction"]).all()


def unfair_without_hours(rows):
    return (rows.hours > 30) | (rows.hours.isna() & (rows.sex == 1))


def test_missing_is_in_the_domain_unless_a_fill_wins(people):
    x = people[0].assign(hours=people[0].hours.mask(people[0].index < 80))
    features = {
        "hours": {"type": "integer", "min": 10, "max": 59},
        "sex": {"type": "integer", "min": 0, "max": 1},
    }
    options = {"sensitive": ["sex"], "model": unfair_without_hours, "exact": True}
    result = ruler_dist.estimate(x, features=features, **options)
    assert [(each.count, each.total) for each in result.unfairness] == [(2, 102), (80, 800)]
    assert "domain_widened" in [each.code for each in result.warnings]
    features["hours"]["fill"] = 20
    result = ruler_dist.estimate(x, features=features, **options)
    assert [(each.count, each.total) for each in result.unfairness] == [(0, 100), (0, 800)]


def test_a_value_that_cannot_be_passed_is_refused_by_its_column(people):
    x, y = people
    with pytest.raises(ruler_dist.InputError, match="'hours' has missing values"):
        audited(
            x.assign(y=y, hours=x.hours.mask(x.index < 5)), model=LogisticRegression().fit(x, y)
        )
    features = {
        "hours": {"type": "integer", "min": 2**60, "max": 2**61},
        "sex": {"type": "integer", "min": 0, "max": 1},
    }
    with pytest.raises(ruler_dist.InputError, match=r"'hours'.*too many digits"):
        audited(x.assign(y=y, hours=x.hours + 2**60), model=lambda r: r.sex, features=features)


@pytest.mark.parametrize("trims", [False, True])
def test_a_padded_csv_file_under_either_reading(people, trims, tmp_path):
    x, y = people
    table = x.assign(sex=x.sex.map({0: " F", 1: " M"}), y=y)
    table.to_csv(tmp_path / "rows.csv", index=False)
    x = pd.read_csv(tmp_path / "rows.csv", skipinitialspace=trims).drop(columns="y")
    hot = (OneHotEncoder(handle_unknown="ignore"), ["sex"])
    model = make_pipeline(make_column_transformer(hot, remainder="passthrough"), RidgeClassifier())
    assert audited(tmp_path / "rows.csv", model=model.fit(x, y)) == by_hand(model.predict, x, y)


def test_a_numpy_matrix_and_a_polars_frame(people):
    x, y = people
    expected = by_hand(lambda rows: rows.hours + 15 * rows.sex > 42, x, y)
    matrix = x.assign(y=y).to_numpy()
    result = ruler_dist.estimate(
        matrix, label=2, sensitive=[1], model=lambda rows: rows[:, 0] + 15 * rows[:, 1] > 42
    )
    assert (result.unfairness[-1].count, round(800 * result.accuracy)) == expected
    frame = pl.from_pandas(x.assign(y=y, sex=x.sex.map({0: "F", 1: "M"})))
    rule = pl.col("hours") + 15 * (pl.col("sex") == "M") > 42
    assert audited(frame, model=lambda rows: rows.select(rule)) == expected
    frame = frame.with_columns(pl.col("sex").cast(pl.Categorical))
    assert audited(frame, model=lambda rows: rows.hours + 15 * (rows.sex == "M") > 42) == expected


def test_the_models_own_threshold_holds_until_the_user_sets_one(people):
    x, y = people
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(x, y)
    for given in (model, model.predict_proba):
        assert audited(x.assign(y=y), model=given) == by_hand(model.predict, x, y)
    expected = by_hand(lambda rows: model.predict_proba(rows)[:, 1] > 0.8, x, y)
    assert audited(x.assign(y=y), model=model, threshold=0.8) == expected
    with pytest.raises(ruler_dist.InputError, match="needs probabilities"):
        audited(x.assign(y=y), model=RidgeClassifier().fit(x, y), threshold=0.8)


@pytest.mark.parametrize("classifier", [SVC(), RidgeClassifier(), LogisticRegression()])
def test_the_label_output_of_an_onnx_file_decides(people, classifier, tmp_path):
    x, y = people[0], people[1].map({0: "yes", 1: "no"})
    matrix, file = x.to_numpy(np.float32), tmp_path / "m.onnx"
    file.write_bytes(to_onnx(classifier.fit(matrix, y), matrix[:1]).SerializeToString())
    session = onnxruntime.InferenceSession(file)
    expected = by_hand(lambda rows: session.run(None, {"X": rows.to_numpy("float32")})[0], x, y)
    assert audited(x.assign(y=y), model=file) == expected


@pytest.mark.slow
def test_a_standalone_export_keeps_its_threshold(cli, loans):
    run = cli(
        "repair", loans, *QUICK, "--set=model.threshold=0.2", "--eta=0", "--out=run", "--json"
    )
    cli("export", "run", "--standalone", "--output=m.onnx")
    measured = cli("estimate", loans, "--model=m.onnx", "--samples=2000", "--json").json
    assert counted(measured) == counted(run.json["after"])


def test_a_module_whose_predict_differs_from_its_scores(people):
    class Cautious(torch.nn.Module):
        def forward(self, x):
            return (x[:, 0] + 15 * x[:, 1] - 42.5) / 5

        def predict(self, x):
            return self(x).sigmoid() > 0.9

    x, y = people
    with pytest.raises(ruler_dist.InputError, match=r"model\.threshold"):
        audited(x.assign(y=y), model=Cautious())
    expected = by_hand(lambda r: Cautious().predict(torch.tensor(r.to_numpy("float32"))), x, y)
    assert audited(x.assign(y=y), model=Cautious(), threshold=0.9) == expected


def test_an_unsupported_model_is_named(people):
    x, y = people
    for model, cause in [
        (LinearRegression().fit(x, y), "regressor"),
        ("model.joblib", "no model file"),
        ("model.h5", "Cannot use"),
        ({}, "has no predict"),
        (torch.nn.LSTM(2, 2), "returns a tuple"),
    ]:
        with pytest.raises(ruler_dist.InputError, match=cause):
            audited(x.assign(y=y), model=model)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("attribute", ["sex", "day"])
def test_a_mean_is_subtracted_before_any_rounding(engine, attribute, tmp_path):
    x = pd.DataFrame(itertools.product(range(20240101, 20240132), (0, 1)), columns=["day", "sex"])
    features = {
        "day": {"type": "integer", "min": 20240101, "max": 20240131, "mean": 20240115},
        "sex": {"type": "integer", "min": 0, "max": 1},
    }
    weights = write_linear(tmp_path / "w.safetensors", [1, 1], -0.5)
    options = {"sensitive": [attribute], "features": features, "weights": weights, "engine": engine}
    options |= {"activation": "relu", "output": "logits"}
    result = ruler_dist.estimate(x, exact=True, **options)
    assert [each.count for each in result.unfairness] == [2 if attribute == "sex" else 62] * 2
    for strategy in ("data", "ruler", "adf") * (attribute == "sex"):
        found = ruler_dist.generate(x, strategy=strategy, count=2, **options)
        assert found["day"].to_pylist() == [20240115] * 2


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"method": "ruler", "stream": True}, {"engine": "torch"}])
def test_a_network_learns_from_numbers_that_float32_would_merge(people, options):
    x, y = people
    table = x.assign(hours=x.hours + 1_700_000_000, y=y)
    run = ruler_dist.repair(table, label="y", sensitive=["sex"], epochs=2, samples=500, **options)
    assert run.report.before.accuracy > 0.85


def test_listed_rows_keep_all_their_digits(people, tmp_path):
    x = people[0].assign(hours=people[0].hours + np.pi / 10)
    weights = write_linear(tmp_path / "w.safetensors", [1, 15], -42)
    found = ruler_dist.generate(
        x, sensitive=["sex"], weights=weights, activation="relu", output="logits", strategy="data"
    )
    assert set(found["hours"].to_pylist()) == set(x.hours[x.hours.between(27, 42)])


def test_true_and_false_in_a_csv_file_are_booleans(people, tmp_path):
    x, y = people
    x = x.assign(owner=np.arange(len(x)) % 3 == 0)
    x.assign(y=y).to_csv(file := tmp_path / "rows.csv", index=False)

    def tenants_first(rows):
        return rows.hours + 10 * rows.sex + 15 * ~rows.owner > 55

    assert audited(file, model=tenants_first) == by_hand(tenants_first, x, y)
