"""Models that only answer: scikit-learn pipelines, functions and ONNX files."""

import itertools

import numpy as np
import pytest
import skl2onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import ruler_dist
from tests.cases import QUICK, counted, loans_table

SENSITIVE = {"sensitive": ["sex", "age"], "samples": 3000}


@pytest.fixture(scope="module")
def people():
    """A table without labels."""
    return loans_table(600).to_pandas().drop(columns=["id", "approved"])


def fitted(people, classifier):
    columns = make_column_transformer((OneHotEncoder(), ["sex"]), remainder="passthrough")
    return make_pipeline(columns, classifier).fit(people, loans_table(600)["approved"].to_pylist())


@pytest.fixture(scope="module")
def boosted(people):
    return fitted(people, GradientBoostingClassifier(n_estimators=30, random_state=0))


def idis_of(pipeline, people):
    settings = itertools.product(["Female", "Male"], range(1, 5))
    answers = np.array([pipeline.predict(people.assign(sex=s, age=a)) for s, a in settings])
    return (answers != answers[0]).any(axis=0).sum()


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.ray)])
def test_a_pipeline_is_measured(boosted, people, workers, tmp_path):
    result = ruler_dist.estimate(
        people, model=boosted, workers=workers, report=tmp_path / "r.html", **SENSITIVE
    )
    assert result.entries("data")[-1].count == idis_of(boosted, people) > 0
    assert result.accuracy is None
    assert result.prediction_counts["yes"] == (boosted.predict(people) == "yes").sum()
    assert "Female" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("strategy", "workers"),
    [("random", 0), ("data", 0), pytest.param("aequitas", 2, marks=pytest.mark.ray)],
)
def test_a_pipeline_is_searched(boosted, people, strategy, workers):
    options = {"sensitive": ["sex"], "strategy": strategy, "count": 15, "workers": workers}
    found = ruler_dist.generate(people, model=boosted, **options).to_pandas()
    rows = found[list(people)]
    assert len(found) == 15
    assert (boosted.predict(rows) == found["prediction"]).all()
    assert (boosted.predict(rows.assign(sex=found["other_sex"])) != found["prediction"]).all()


def test_any_function_of_a_frame(people):
    def rule(frame):
        return frame["income"] + 10 * (frame["sex"] == "Male") > 50

    result = ruler_dist.estimate(people, model=rule, **SENSITIVE)
    affected = people["income"].between(40, 50, inclusive="right").sum()
    assert [each.count for each in result.entries("data")] == [affected, 0, affected]


def test_what_needs_a_gradient_says_so(boosted, people):
    labelled = people.assign(approved=boosted.predict(people))
    for work, options in [
        (ruler_dist.generate, {"strategy": "adf"}),
        (ruler_dist.estimate, {"robust": True}),
        (ruler_dist.repair, {"method": "ruler-plus"}),
    ]:
        with pytest.raises(ruler_dist.InputError, match="no gradient"):
            work(labelled, label="approved", sensitive=["sex"], model=boosted, **options)


def test_an_onnx_pipeline_with_named_inputs(cli, people, tmp_path):
    pipeline = fitted(people, LogisticRegression())
    inputs = [
        (name, (StringTensorType if name == "sex" else FloatTensorType)([None, 1]))
        for name in people
    ]
    (tmp_path / "m.onnx").write_bytes(
        skl2onnx.to_onnx(pipeline, initial_types=inputs).SerializeToString()
    )
    people.to_csv(tmp_path / "people.csv", index=False)
    assert cli("init", "people.csv", "--sensitive=sex,age").status == 0
    source = "ruler.toml", "--model=m.onnx", "--data=people.csv", "--json"
    result = cli("estimate", *source, "--samples=1000").json
    assert result["unfairness"][-1]["count"] == idis_of(pipeline, people)
    assert list(result["prediction_counts"]) == ["no", "yes"]
    made = cli("generate", *source, "--output=o.csv", "--count=20").json
    assert (made["strategy"], made["count"]) == ("aequitas", 20)


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--standalone",)])
def test_an_exported_file_measures_as_its_run_does(cli, loans, options):
    after = cli("repair", loans, *QUICK, "--out=run", "--json").json["after"]
    cli("export", "run", "--output=m.onnx", *options)
    assert counted(cli("estimate", "run", "--model=m.onnx", "--json").json) == counted(after)
