"""What every kind of model must pass, from its audit to its exported file in its own runtime."""

import json
from types import SimpleNamespace

import cloudpickle
import joblib
import numpy as np
import pytest

import ruler_dist
from ruler_dist.cli.main import main
from ruler_dist.jobs.delivery import export_check, objects
from ruler_dist.models.kinds import KINDS
from tests.models.kinds import (
    MAKERS,
    MARKER,
    ROWS,
    TASKS,
    function,
    lightgbm_estimator,
    linear,
    onnx_file,
    people,
    pipeline,
)

TOLERANCE = 2.0
# Each case is a whole repair, so only a linear model's are among the quick tests.
CASES = [
    pytest.param((maker, task), marks=() if maker is linear else pytest.mark.slow)
    for maker in MAKERS
    for task in TASKS
]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0].__name__}-{case[1]}")
def case(request, tmp_path_factory):
    """A model, its audit and its repair, both measured on every row."""
    (maker, task), folder = request.param, tmp_path_factory.mktemp("kind")
    table = people(task)
    subject = maker(table, task, folder)
    settings = {"label": "y", "sensitive": ["sex"], "samples": 200, **subject.settings}
    if TASKS[task] is None:
        settings |= {"task": "regression", "tolerance": TOLERANCE}
    audit = ruler_dist.estimate(table, report=folder / "audit.html", **settings)
    quick = {"proxies": False, "gap_parts": False, "out": folder / "run"}
    run = ruler_dist.repair(table, test=table, **settings, **quick)
    rows = table.drop(columns="y")
    predicted = run.predict(rows)["prediction"].to_numpy(zero_copy_only=False)
    return SimpleNamespace(**locals())


def differ(case, one, other):
    return abs(one - other) > TOLERANCE if TASKS[case.task] is None else one != other


def assert_same(case, one, other):
    if TASKS[case.task] is None:
        np.testing.assert_allclose(one, other, 1e-5)
    else:
        assert list(one) == list(other)


def test_the_audit_counts_what_changing_the_attribute_by_hand_does(case):
    women, men = (np.asarray(case.subject.predict(case.rows.assign(sex=s))) for s in "FM")
    own = np.where(case.rows.sex == "F", women, men)
    for measured in (case.audit, case.run.report.before):
        assert measured.entries("data")[0].count == differ(case, women, men).sum() > 0
        if TASKS[case.task] is None:
            assert measured.mae == pytest.approx(abs(own - case.table.y).mean(), rel=1e-4)
        else:
            assert measured.accuracy == pytest.approx((own == case.table.y).mean())


def test_the_audit_and_the_repair_have_one_fingerprint(case):
    assert case.audit.fingerprints == case.run.report.before.fingerprints


def test_the_repaired_model_is_what_its_report_says(case):
    after = case.run.report.after
    assert all(each.proven and each.count == 0 for each in after.unfairness)
    if TASKS[case.task] is None:
        assert after.mean_prediction == pytest.approx(case.predicted.mean())
    else:
        counts = {label: (case.predicted == label).sum() for label in TASKS[case.task]}
        assert after.prediction_counts == counts


def test_its_object_its_pickle_and_a_reopened_run_agree(case):
    given = {key: case.subject.settings.get(key) for key in ("model", "prepare")}
    if not callable(given["model"]) and not hasattr(given["model"], "predict"):
        given["model"] = None
    reopened = ruler_dist.load_run(case.run.path, **given)
    for model in (case.run.model, cloudpickle.loads(pickled(case)), reopened.model):
        assert_same(case, case.subject.run(model, case.rows), case.predicted)


def pickled(case):
    """After a call, which must leave nothing of its rows behind."""
    case.subject.run(case.run.model, case.rows)
    if "GraphModule" in str(type(getattr(case.run.model, "model", case.run.model))):
        pytest.skip("torch does not pickle a loaded program")
    return cloudpickle.dumps(case.run.model)


def test_a_row_gets_one_answer_in_any_batch_and_with_any_attribute(case):
    def predict(rows):
        return case.subject.run(case.run.model, rows)

    assert_same(case, [predict(case.rows[n : n + 1])[0] for n in range(5)], case.predicted[:5])
    assert_same(case, predict(case.rows[::-3]), case.predicted[::-3])
    for value in ("F", "M", "m", "other", None):
        assert_same(case, predict(case.rows.assign(sex=value)), case.predicted)


def test_an_unseen_value_gets_one_answer_everywhere(case):
    if "features" in case.subject.settings:
        rows = case.rows.assign(hours=np.int16(70))
    else:
        rows = case.rows.assign(job=case.rows.job.replace({"07": "pilot"}))
    predicted = case.run.predict(rows)["prediction"].to_numpy(zero_copy_only=False)
    assert_same(case, case.subject.run(case.run.model, rows), predicted)


def test_an_export_agrees_in_its_own_runtime(case):
    exports = case.subject.exports
    if not exports:
        assert main(["export", str(case.run.path), f"--output={case.folder}/fair.onnx"]) == 2
    for suffix, run in exports.items():
        file = case.folder / f"fair.{suffix}"
        command = ["export", str(case.run.path), f"--output={file}"]
        if suffix in ("joblib", "pkl"):  # A run holds no object, so it needs the original again.
            assert main(command) == 2
            joblib.dump(case.subject.settings["model"], original := case.folder / "original.joblib")
            command.append(f"--model={original}")
        assert main(command) == 0
        assert_same(case, run(file, case.rows), case.predicted)


def test_an_identifier_is_kept_nowhere(case):
    kept = {file.name: file.read_bytes() for file in case.folder.rglob("*") if file.is_file()}
    if hasattr(case.run.model, "predict"):
        kept["the pickle"] = pickled(case)
    assert [name for name, content in kept.items() if f"1{MARKER}".encode() in content] == []


@pytest.mark.slow
@pytest.mark.parametrize("maker", MAKERS)
def test_each_form_holds_the_threshold_names_no_one_and_is_checked(maker, tmp_path, monkeypatch):
    table = people("two").assign(branch=["Held by one", *["north", "south", "east"] * (ROWS // 3)])
    subject = maker(table, "two", tmp_path)
    settings = {"label": "y", "sensitive": ["sex"], "samples": 200, "proxies": False}
    settings |= {"gap_parts": False, **subject.settings}
    if maker is not function:  # It gives only answers.
        settings["threshold"] = 0.3
    if maker in (pipeline, onnx_file, linear, lightgbm_estimator):  # These name their classes.
        settings["classes"] = ["yes", "no"]
    # A repair and an export each check what they hand over, so that they end well is the test.
    run = ruler_dist.repair(table, out=tmp_path / "run", **settings)
    commands = [
        ["export", str(run.path), f"--output={tmp_path}/fair.{each}"] for each in subject.exports
    ]
    if hasattr(settings.get("model"), "predict"):
        joblib.dump(settings["model"], original := tmp_path / "original.joblib")
        commands = [[*each, f"--model={original}"] for each in commands]
    assert [main(each) for each in commands] == [0] * len(commands)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert [file.name for file in files if b"Held by one" in file.read_bytes()] == []

    # They can fail: here the measured model seems to have decided three rows otherwise.
    def otherwise(*given):
        task, logits, predictions = measure(*given)
        clearest = np.argsort(task.uncertainty(logits))[:3]
        predictions[clearest] = 1 - predictions[clearest]
        return objects.Decisions(task, logits, predictions)

    measure = objects.Decisions.of
    monkeypatch.setattr(export_check.Decisions, "of", otherwise)
    assert [main(each) for each in commands] == [2] * len(commands)
    with pytest.raises(ruler_dist.RunError, match="would decide 3 of"):
        ruler_dist.repair(table, **settings)


def test_the_run_records_its_kind(case):
    kind = json.loads((case.run.path / "report.json").read_text())["kind"]
    assert kind in [each.kind for each in KINDS]
    assert f'kind = "{kind}"' in (case.run.path / "config.toml").read_text()
