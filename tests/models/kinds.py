"""A model of each kind for the suite in test_kinds.py. A new kind joins it by a line in MAKERS."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import catboost
import joblib
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import torch
import xgboost
from safetensors.torch import save_file
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

ROWS = 400
MARKER = "@marker.example"
TASKS = {"two": ["no", "yes"], "three": ["high", "low", "mid"], "amount": None}
INPUTS = ["hours", "sex", "job", "debt"]
FEATURES = {
    "hours": {"type": "integer", "min": 10, "max": 59, "mean": 35, "scale": 15},
    "sex": {"type": "category", "values": ["F", "M"]},
    "job": {"type": "category", "values": ["07", "clerk", "nurse"], "encode": "onehot"},
    "debt": {"type": "real", "min": -4, "max": 4},
}


def people(task):
    """Awkward types, an identifier, an index of its own, and columns in no model's order."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "debt": rng.normal(size=ROWS).clip(-4, 4).astype(np.float32),
            "email": [f"person{n}{MARKER}" for n in range(ROWS)],
            "job": rng.choice(["07", "clerk", "nurse"], ROWS),
            "sex": rng.choice(["F", "M"], ROWS),
            "hours": rng.integers(10, 60, ROWS).astype(np.int16),
        },
        index=rng.permutation(ROWS) * 3,
    )
    merit = (
        (table.hours - 35) / 12 - table.debt / 2 + (table.job == "07") + (table.sex == "M") - 0.8
    )
    merit += rng.normal(0, 0.3, ROWS)
    labels = {
        "two": np.where(merit > 0, "yes", "no"),
        "three": np.array(["low", "mid", "high"])[np.digitize(merit, [-0.7, 0.7])],
        "amount": 100 + 10 * merit,
    }
    return table.assign(y=labels[task])


@dataclass
class Subject:
    """The ``settings`` that give a model to ruler-dist, and its own way to ``predict`` a frame.

    ``run`` is that of a repaired model, or of an export with one of the ``exports``' extensions.
    """

    settings: dict[str, Any]
    predict: Callable[[Any], Any]
    run: Callable[[Any, Any], Any] = lambda model, rows: model.predict(rows)
    exports: dict[str, Callable[[Any, Any], Any]] = field(default_factory=dict)


def matrix(rows):
    jobs = [rows.job == each for each in FEATURES["job"]["values"]]
    columns = [(rows.hours - 35) / 15, rows.sex == "M", *jobs, rows.debt]
    return np.column_stack(columns).astype(np.float32)


def decided(outputs, task):
    outputs = np.asarray(outputs)
    return outputs[:, 0] if TASKS[task] is None else np.array(TASKS[task])[outputs.argmax(1)]


def trained(table, task, activation):
    torch.manual_seed(0)
    classes, inputs = TASKS[task], torch.tensor(matrix(table))
    net = nn.Sequential(nn.Linear(6, 8), activation, nn.Linear(8, len(classes or "1")))
    optimiser = torch.optim.Adam(net.parameters(), 0.05)
    if classes is None:
        targets, loss = torch.tensor(table.y.to_numpy("float32")[:, None] - 100), nn.MSELoss()
    else:
        targets, loss = torch.tensor(np.searchsorted(classes, table.y)), nn.CrossEntropyLoss()
    for _ in range(60):
        optimiser.zero_grad()
        loss(net(inputs), targets).backward()
        optimiser.step()
    net[2].bias.data += 100 * (classes is None)
    return net


def network(net, task, **settings):
    @torch.no_grad()
    def run(module, rows):
        return decided(module(torch.tensor(matrix(rows))), task)

    def in_onnxruntime(file, rows):
        session = onnxruntime.InferenceSession(file)
        return decided(session.run(None, {session.get_inputs()[0].name: matrix(rows)})[0], task)

    exports = {"pt2": lambda file, rows: run(torch.export.load(file).module(), rows)}
    if task == "three":  # Writing ONNX is slow.
        exports = {"onnx": in_onnxruntime}
    return Subject({"features": FEATURES, **settings}, lambda rows: run(net, rows), run, exports)


def stack(table, task, folder):
    save_file(
        (net := trained(table, task, nn.ReLU())).state_dict(), file := folder / "w.safetensors"
    )
    return network(net, task, weights=file, activation="relu", form="weights", epochs=5)


def wrapped_chain(table, task, folder):
    torch.save((net := trained(table, task, nn.Tanh())).state_dict(), file := folder / "w.pt")
    return network(net, task, weights=file, activation="tanh", form="wrapper")


def module(table, task, folder):
    net = trained(table, task, nn.Softplus())
    return network(net, task, model=net, form="weights", epochs=2)


def encoder():
    hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((hot, ["sex", "job"]), (StandardScaler(), ["hours", "debt"]))


def prepared(table, task, folder):
    net = trained(table, task, nn.ReLU())
    return Subject({"model": net, "prepare": matrix}, network(net, task).predict)


def pipeline(table, task, folder):
    forest = RandomForestRegressor if TASKS[task] is None else RandomForestClassifier
    model = make_pipeline(encoder(), forest(5, max_depth=5, random_state=0))
    columns = [*INPUTS, "email"]
    model.fit(table[columns], table.y)
    return Subject({"model": model}, lambda rows: model.predict(rows[columns]))


def function(table, task, folder):
    """It goes by position, and reads a column that is no feature."""

    def answer(rows):
        is_early = rows.iloc[:, 1].str.len() < len(f"person100{MARKER}")
        merit = (rows.iloc[:, 4] - 35) / 12 - rows.iloc[:, 0] + (rows.iloc[:, 3] == "M") - is_early
        if TASKS[task] is None:
            return 100 + 10 * merit
        return np.array(TASKS[task])[np.digitize(merit, [0, 1][: len(TASKS[task]) - 1])]

    return Subject({"model": answer}, answer)


def onnx_file(table, task, folder):
    model = make_pipeline(encoder(), Ridge() if TASKS[task] is None else LogisticRegression())
    model.fit(table[INPUTS], table.y)
    texts = "sex", "job"
    types = [(n, (StringTensorType if n in texts else FloatTensorType)([None, 1])) for n in INPUTS]
    file = folder / "m.onnx"
    file.write_bytes(convert_sklearn(model, initial_types=types).SerializeToString())

    def run(file, rows):
        feeds = {n: rows[[n]].to_numpy(object if n in texts else np.float32) for n in INPUTS}
        return onnxruntime.InferenceSession(file).run(None, feeds)[0].ravel()

    return Subject({"model": file}, lambda rows: run(file, rows), exports={"onnx": run})


def linear(table, task, folder):
    model = make_pipeline(encoder(), Ridge() if TASKS[task] is None else LogisticRegression())
    model.fit(table[INPUTS], table.y)
    exports = {"joblib": lambda file, rows: joblib.load(file).predict(rows)}
    return Subject({"model": model}, model.predict, exports=exports)


def gradient_boosting(table, task, folder):
    kind = GradientBoostingRegressor if TASKS[task] is None else GradientBoostingClassifier
    model = make_pipeline(encoder(), kind(n_estimators=15, random_state=0))
    model.fit(table[INPUTS], table.y)
    exports = {"joblib": lambda file, rows: joblib.load(file).predict(rows)}
    return Subject({"model": model}, model.predict, exports=exports)


def hist_gradient_boosting(table, task, folder):
    kind = HistGradientBoostingRegressor if TASKS[task] is None else HistGradientBoostingClassifier
    model = kind(max_iter=15, categorical_features=["sex", "job"]).fit(table[INPUTS], table.y)

    def run(model, rows):
        return model.predict(rows[INPUTS])

    exports = {"pkl": lambda file, rows: run(joblib.load(file), rows)}
    return Subject({"model": model}, lambda rows: run(model, rows), run, exports)


def catboost_estimator(table, task, folder):
    """It reads the attribute, so it comes back as a wrapper."""
    kind = catboost.CatBoostRegressor if TASKS[task] is None else catboost.CatBoostClassifier
    model = kind(15, 0.3, 3, cat_features=["sex", "job"], verbose=0, allow_writing_files=False)
    model.fit(table[INPUTS], table.y)

    def run(model, rows):
        return model.predict(rows[INPUTS]).ravel()

    return Subject({"model": model}, lambda rows: run(model, rows), run)


def coded(rows):
    """As boosted trees take a frame. An unseen value is missing."""
    types = {name: pd.Index(FEATURES[name]["values"]) for name in ("sex", "job")}
    return rows[INPUTS].assign(
        **{
            n: pd.Categorical.from_codes(each.get_indexer(rows[n]), each)
            for n, each in types.items()
        }
    )


def from_scores(scores, task):
    if TASKS[task] is None:
        return scores
    return decided(scores if scores.ndim == 2 else np.column_stack([1 - scores, scores]), task)


def lightgbm_estimator(table, task, folder):
    kind = lightgbm.LGBMRegressor if TASKS[task] is None else lightgbm.LGBMClassifier
    model = kind(n_estimators=15, min_child_samples=5, min_data_per_group=5, verbose=-1, n_jobs=1)
    model.fit(coded(table), table.y)

    def run(model, rows):
        return model.predict(coded(rows))

    exports = {
        "txt": lambda file, rows: from_scores(run(lightgbm.Booster(model_file=file), rows), task),
        "pkl": lambda file, rows: run(joblib.load(file), rows),
    }
    return Subject({"model": model}, lambda rows: run(model, rows), run, exports)


def xgboost_file(table, task, folder):
    settings = {
        "two": {"objective": "binary:logistic"},
        "three": {"objective": "multi:softprob", "num_class": 3},
        "amount": {"objective": "reg:gamma"},
    }[task]
    labels = table.y if TASKS[task] is None else np.searchsorted(TASKS[task], table.y)
    rows = xgboost.DMatrix(coded(table), labels, enable_categorical=True)
    booster = xgboost.train(settings | {"max_depth": 3, "nthread": 1}, rows, 15)
    booster.save_model(file := folder / "m.ubj")

    def run(booster, rows):
        return from_scores(booster.inplace_predict(coded(rows)), task)

    def load(file, rows):
        return run(xgboost.Booster(model_file=file), rows)

    return Subject(
        {"model": file}, lambda rows: run(booster, rows), run, {"json": load, "ubj": load}
    )


MAKERS = [
    stack,
    wrapped_chain,
    module,
    prepared,
    pipeline,
    function,
    onnx_file,
    linear,
    gradient_boosting,
    hist_gradient_boosting,
    catboost_estimator,
    lightgbm_estimator,
    xgboost_file,
]
