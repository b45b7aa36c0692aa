"""What is handed over decides as the model that was measured, or is not handed over."""

import json

import joblib
import lightgbm
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.svm import LinearSVC

import ruler_dist
from ruler_dist.jobs.delivery import export
from ruler_dist.models.margins import parameter_model, shell
from tests.models.loans import DIRECT, QUIET, decided, loans


@pytest.mark.slow
@pytest.mark.parametrize("classes", [[0, 1], [1, 0]])
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), {"threshold": 0.5}),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), {}),
        (LinearSVC(), {"threshold": 0.3, "output": "logits"}),
        (LinearSVC(), {}),
    ],
)
def test_the_object_holds_the_threshold(cli, model, settings, classes):
    x, y = loans()
    joblib.dump(model.fit(x, y), "m.joblib")
    asked = {"classes": classes, **settings, **DIRECT}
    run = ruler_dist.repair(x.assign(y=y), model="m.joblib", out="run", **asked)
    assert run.report.form == "weights"
    assert cli("export", "run", "--model=m.joblib", "--output=fair.joblib").status == 0
    for fair in (run.model, joblib.load("fair.joblib")):
        assert (fair.predict(x) == decided(run, x)).all()


def test_an_exported_threshold_is_that_of_the_second_described_class(cli, tmp_path):
    x, y = loans()
    y = np.array(["deny", "approve"])[y]
    joblib.dump(lightgbm.LGBMClassifier(n_estimators=15, **QUIET).fit(x, y), "m.joblib")
    asked = {"classes": ["deny", "approve"], "threshold": 0.3, **DIRECT}
    run = ruler_dist.repair(x.assign(y=y), model="m.joblib", out="run", **asked)
    assert cli("export", "run", "--model=m.joblib", "--output=fair.txt").status == 0
    described = json.loads((tmp_path / "fair.json").read_text())
    assert (described["classes"], described["threshold"]) == (["approve", "deny"], 0.7)
    is_second = lightgbm.Booster(model_file="fair.txt").predict(x) > 0.7
    assert (np.where(is_second, "deny", "approve") == decided(run, x)).all()


def test_a_run_whose_object_decides_otherwise_saves_no_model(monkeypatch, tmp_path):
    x, y = loans()
    monkeypatch.setattr(shell, "with_threshold", lambda model, *_: model)
    with pytest.raises(ruler_dist.RunError, match=r"The repaired model would decide \d+ of"):
        ruler_dist.repair(
            x.assign(y=y),
            model=LogisticRegression().fit(x, y),
            threshold=0.3,
            out=tmp_path / "run",
            **DIRECT,
        )
    assert not [*(tmp_path / "run").glob("model.*"), *(tmp_path / "run").glob("report.*")]


class Forgetful:
    """Its pickle loses its cutoff, which a deep copy keeps."""

    cutoff = 0.0

    def predict(self, rows):
        return 1 * (rows.income + rows.sex > self.cutoff)

    def __deepcopy__(self, memo):
        return self

    def __getstate__(self):
        return {}


def test_a_pickle_that_decides_otherwise_is_an_error():
    (x, y), model = loans(), Forgetful()
    model.cutoff = 1.0
    with pytest.raises(ruler_dist.RunError, match="not be the one that was measured"):
        ruler_dist.repair(x.assign(y=y), model=model, **DIRECT)


def test_an_export_whose_description_misleads_is_not_written(cli, monkeypatch, tmp_path):
    x, y = loans()
    booster = lightgbm.LGBMClassifier(n_estimators=15, **QUIET).fit(x, y).booster_
    ruler_dist.repair(x.assign(y=y), model=booster, threshold=0.3, out="run", **DIRECT)
    wrong = {"classes": (0, 1), "threshold": 0.7}
    monkeypatch.setattr(parameter_model, "in_model_order", lambda *_: dict(wrong))
    refused = cli("export", "run", "--output=fair.txt")
    assert (refused.status, "served by its description" in refused.err) == (2, True)
    assert not list(tmp_path.glob("fair.*"))


def test_an_export_whose_inputs_are_misdescribed_is_not_written(cli, monkeypatch, tmp_path):
    x, y = loans()
    ruler_dist.repair(x.assign(y=y), epochs=2, warmup={"max_epochs": 5}, out="run", **DIRECT)
    inputs = export._inputs
    monkeypatch.setattr(export, "_inputs", lambda *given: inputs(*given)[::-1])
    assert cli("export", "run", "--output=fair.pt2").status == 2
    assert not list(tmp_path.glob("fair.*"))
