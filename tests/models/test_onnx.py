"""ONNX files as they come, and the file that a wrapper around each exports."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import numpy_helper, parser
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import ruler_dist
from ruler_dist.core.errors import InputError
from ruler_dist.core.storage import Location
from ruler_dist.models.descriptions import description_path
from ruler_dist.models.onnx.files import open_onnx

ASKED = {"label": "y", "sensitive": ["sex"], "samples": 200, "gap_parts": False}
ROWS = 600
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=ROWS), "b": RNG.normal(size=ROWS)}).astype("float32")
X["sex"] = RNG.integers(0, 2, ROWS)
MATRIX = X.to_numpy(np.float32)
MERIT = (X.a + X.b + X.sex - 0.5).to_numpy()
TWO = np.where(MERIT > 0, "yes", "no")
THREE = np.array(["low", "mid", "high"])[np.digitize(MERIT, [-0.6, 0.6])]


def fitted(model, y, **options):
    return lambda: (to_onnx(model.fit(MATRIX, y), MATRIX[:1], options=options or None), y)


def written(text, y, **weights):
    def make():
        model = parser.parse_model(text)
        for name, values in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
        return model, y

    return make


OUTER_WEIGHTS = """<ir_version: 8, opset_import: ["" : 17]>
g (float[N, 3] setting) => (float[N, 2] logits, float[N, 2] shares, float[N, 3] hidden) {
  always = Constant<value = bool {1}>()
  hidden = Identity(setting)
  logits = If(always) <
    then_branch = a () => (float[N, 2] t) { t = MatMul(hidden, w) },
    else_branch = b () => (float[N, 2] e) { e = MatMul(setting, w) }>
  shares = Softmax(logits)
}"""
ONLY_ML = """<ir_version: 8, opset_import: ["ai.onnx.ml" : 1]>
g (float[N, 3] x) => (string[N] label, seq(map(string, float)) chances) {
  label, p = ai.onnx.ml.LinearClassifier<classlabels_strings = ["mid", "low", "high"],
    coefficients = [0.0, 0.0, 0.0, -4.0, -4.0, -4.0, 4.0, 4.0, 4.0],
    intercepts = [0.0, -0.4, -4.4], post_transform = "SOFTMAX">(x)
  chances = ai.onnx.ml.ZipMap<classlabels_strings = ["mid", "low", "high"]>(p)
}"""
FOREST = {"n_estimators": 4, "max_depth": 4, "random_state": 0}
VOTERS = [("a", LogisticRegression()), ("b", ensemble.RandomForestClassifier(**FOREST))]
FILES = {
    "forest": fitted(ensemble.RandomForestClassifier(**FOREST), 1 * (MERIT > 0)),
    "boosted": fitted(ensemble.GradientBoostingClassifier(**FOREST), THREE, zipmap=False),
    "voting": fitted(
        ensemble.VotingClassifier(VOTERS, voting="soft", flatten_transform=False), TWO
    ),
    "bagging": fitted(ensemble.BaggingClassifier(n_estimators=3, random_state=0), THREE),
    "one against rest": fitted(OneVsRestClassifier(LogisticRegression()), THREE),
    "margins": fitted(RidgeClassifier(), TWO),
    "columns": fitted(LogisticRegression(), THREE, zipmap="columns"),
    "class list": fitted(LogisticRegression(), TWO, zipmap=False, output_class_labels=True),
    "regressor": fitted(ensemble.RandomForestRegressor(**FOREST), MERIT),
    "outer weights": written(OUTER_WEIGHTS, TWO, w=[[-1, 1], [-1, 1], [-1, 1]]),
    "only ml": written(ONLY_ML, THREE),
}


def ports(session):
    return [(p.name, p.type) for p in (*session.get_inputs(), *session.get_outputs())]


def wrapped(cli, model, table, **settings):
    """The run, and a session of its export."""
    onnx.save(model, "m.onnx")
    run = ruler_dist.repair(table, model="m.onnx", out="run", **ASKED, **settings)
    outcome = cli("export", "run", "--output=fair.onnx")
    assert outcome.status == 0, outcome.err
    session = onnxruntime.InferenceSession("fair.onnx")
    assert ports(session) == ports(onnxruntime.InferenceSession("m.onnx"))
    return run, session


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_an_export_stands_in_for_its_original(cli, name):
    model, y = FILES[name]()
    task = {"task": "regression"} if name == "regressor" else {}
    run, session = wrapped(cli, model, X.assign(y=y), **task)
    assert run.report.before.entries("data")[0].count > 0
    expected = run.predict(X).to_pandas()
    first, *others = session.run(None, {session.get_inputs()[0].name: MATRIX})
    if name == "regressor":
        np.testing.assert_allclose(first[:, 0], expected.prediction, atol=1e-5)
    elif name == "outer weights":
        np.testing.assert_allclose(others[0][:, 1], expected.probability_yes, atol=1e-5)
        assert len(np.unique(others[1][:, 2])) == 1
    else:
        assert first.tolist() == expected.prediction.tolist()
        assert run.report.before.auc > 0.9
    if others and isinstance(others[0], list):
        for label, column in pd.DataFrame(others[0]).items():
            np.testing.assert_allclose(column, expected[f"probability_{label}"], atol=1e-5)
            assert roc_auc_score(y == label, column) > 0.7
    again = ruler_dist.estimate(X.assign(y=y), model="fair.onnx", **ASKED, **task)
    assert again.entries("data")[0].count == 0


@pytest.mark.slow
@pytest.mark.parametrize("fills", [False, True])
def test_missing_and_unseen_values_under_a_correction(cli, fills):
    rng = np.random.default_rng(1)
    sex = rng.integers(0, 2, 3000)
    x = pd.DataFrame({"pay": np.float32(rng.normal(size=3000))})
    x["job"] = np.where(rng.random(3000) < 0.15 + 0.7 * sex, "Builder", "Nurse")
    x["height"] = np.float32(rng.normal(size=3000) + sex)
    y = 1 * (x.pay + 2 * sex - 1 + rng.logistic(0, 0.5, 3000) > 0)
    x.loc[:99, "height"] = np.nan
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job"]), (SimpleImputer(), ["pay", "height"])
    )
    model = to_onnx(make_pipeline(columns, LogisticRegression()).fit(x, y), x[:1])
    features = {
        "pay": {"type": "real", "min": -4, "max": 4},
        "job": {"type": "category", "values": ["Builder", "Nurse"]},
        "height": {"type": "real", "min": -4, "max": 5},
        "sex": {"type": "category", "values": [0, 1], "input": False},
    }
    if fills:
        features["job"]["fill"], features["height"]["fill"] = "Nurse", 3
    run, session = wrapped(cli, model, x.assign(sex=sex, y=y), features=features, proxies=True)
    assert run.report.changes.changed > 0
    rows = x[:300].assign(job=["Builder", "Nurse", "Pilot", None, "Builder"] * 60)
    labels, scores = session.run(None, {name: rows[[name]].to_numpy() for name in rows})
    expected = run.predict(rows.assign(sex=0)).to_pandas()
    np.testing.assert_allclose([each[1] for each in scores], expected.probability_1, atol=1e-5)
    assert labels.tolist() == expected.prediction.tolist()


def test_a_file_that_would_answer_otherwise_is_not_written(cli, monkeypatch):
    model, y = FILES["forest"]()
    wrapped(cli, model, X.assign(y=y))
    for content, cause in ((model.SerializeToString(), "not answer as"), (b"x", "cannot run")):
        monkeypatch.setattr(
            "ruler_dist.models.wrapper.onnx.graph.wrap_onnx", lambda *_, content=content: content
        )
        outcome = cli("export", "run", "--output=other.onnx")
        assert (outcome.status, cause in outcome.err) == (2, True)
        assert not list(Path().glob("other*"))


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes, self.top = nn.Embedding(2, 1), nn.Linear(2, 2)

    def forward(self, x_cat, x_cont):
        return {"hidden": x_cont * 2, "logits": self.top(x_cont) * (1 + self.codes(x_cat)[:, 0])}


@pytest.mark.slow
def test_the_export_of_a_module_with_two_inputs_is_read_back(cli):
    torch.manual_seed(0)
    X.assign(y=TWO).to_parquet("rows.parquet")
    given = {"inputs": {"x_cat": ["sex"], "x_cont": ["b", "a"]}, "take": "logits"}
    given |= {"categorical": ["sex"], "method": "pgd", "epochs": 1}
    run = ruler_dist.repair("rows.parquet", model=TwoInputs(), out="run", **ASKED, **given)
    assert cli("export", "run", "--output=m.onnx").status == 0
    outcome = cli("estimate", "run", "--model=m.onnx", "--json")
    assert outcome.json.get("auc") == pytest.approx(run.report.after.auc, abs=1e-3), outcome.out
    assert cli("export", "run", "--output=m.pt2").status == 0
    described = [json.loads(Path(name).read_text())["file"] for name in ("m.json", "m.pt2.json")]
    assert described == ["m.onnx", "m.pt2"]
    assert description_path(Path("m.onnx")) == Path("m.json")


def test_weights_beside_a_file_behind_a_uri(tmp_path):
    model, _ = FILES["outer weights"]()
    file = tmp_path / "m.onnx"
    onnx.save(model, file, save_as_external_data=True, location="weights", size_threshold=0)
    logits = open_onnx(Location(file.as_uri())).call(MATRIX)
    np.testing.assert_allclose(logits[:, 1], MATRIX.sum(axis=1), atol=1e-5)
    (tmp_path / "weights").unlink()
    with pytest.raises(InputError, match="no weights file"):
        open_onnx(Location(file.as_uri()))
