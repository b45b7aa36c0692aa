import itertools
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ruler_dist
from ruler_dist.config.files import load_config, to_tables
from ruler_dist.core.errors import InputError
from ruler_dist.domain.encoding import Encoding
from ruler_dist.domain.rows import Rows
from ruler_dist.jobs.inputs.context import JobContext
from tests import networks
from tests.cases import loans_table, write_linear, write_loans

ASKED = {"sensitive": ["sex", "age"], "samples": 2000, "device": "cpu"}
LINK = {"attribute": "sex", "feature": "role", "values": {"Female": "Wife", "Male": "Husband"}}


@pytest.fixture(scope="module")
def frame():
    rows = loans_table().to_pandas().drop(columns="id")
    spouse = np.where(rows["sex"] == "Male", "Husband", "Wife")
    return rows.assign(role=np.where(rows.index % 3, spouse, "Single"))


def pipeline(frame, last=None, texts=("sex", "role")):
    columns = make_column_transformer((OneHotEncoder(), [*texts]), remainder=StandardScaler())
    steps = make_pipeline(columns, last or LogisticRegression())
    return steps.fit(frame.drop(columns="approved"), frame["approved"])


def variants_of(rows):
    for sex, age in itertools.product(("Female", "Male"), range(1, 5)):
        role = rows["role"].where(rows["role"] == "Single", LINK["values"][sex])
        yield rows.assign(sex=sex, age=age, role=role)


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [None, 0.2])
def test_a_wrapped_estimator_is_the_weighted_mean_and_keeps_fair_decisions(frame, threshold):
    last = threshold and FixedThresholdClassifier(LogisticRegression(), threshold=threshold)
    model, rows = pipeline(frame, last), frame.drop(columns="approved")
    run = ruler_dist.repair(
        rows, model=model, form="wrapper", linked=[LINK], test=rows, validation=rows, **ASKED
    )
    assert (run.report.form, run.report.passed, run.report.after.accuracy) == (
        "wrapper",
        True,
        None,
    )
    assert all(each.proven and each.high == 0 for each in run.report.after.unfairness)
    wrapped = pickle.loads(pickle.dumps(run.model))
    mean = sum(
        weight
        * model.predict_proba(
            next(v for v in variants_of(rows) if (v.sex[0], v.age[0]) == (sex, age))
        )
        for (sex, age), weight in zip(
            wrapped.averaging.settings, wrapped.averaging.weights, strict=True
        )
    )
    np.testing.assert_allclose(wrapped.predict_proba(rows), mean, atol=1e-9)
    was, now = model.predict(rows), wrapped.predict(rows)
    fair = np.all([model.predict(each) == was for each in variants_of(rows)], axis=0)
    assert (now == was)[fair].all()
    assert np.mean(now == "yes") == pytest.approx(np.mean(was == "yes"), abs=0.002)
    assert (wrapped.predict(rows.drop(columns=["sex", "age"])) == now).all()
    for each in (wrapped, run):
        assert ruler_dist.estimate(rows, model=each, fail_above=0, **ASKED).passed


@pytest.mark.slow
def test_a_run_around_an_object_holds_no_copy_and_asks_for_it(cli, frame, tmp_path):
    model, rows = pipeline(frame), frame.drop(columns="approved")
    run = ruler_dist.repair(frame, label="approved", model=model, out=tmp_path / "run", **ASKED)
    assert {file.suffix for file in run.path.iterdir()} <= {
        "",
        ".toml",
        ".json",
        ".jsonl",
        ".html",
        ".safetensors",
    }
    error = cli("estimate", "run", "--population=domain", "--json").json["error"]
    assert "load_run(path, model=...)" in error["message"]
    assert (
        ruler_dist.load_run(run.path, model).model.predict(rows) == run.model.predict(rows)
    ).all()
    with pytest.raises(InputError, match="not the model"):
        ruler_dist.load_run(run.path, pipeline(frame[:200])).predict(rows)


@pytest.mark.slow
def test_a_wrapper_is_not_proven_for_an_attribute_or_a_link_that_it_does_not_cover(frame):
    rows = frame.drop(columns="approved")
    wrapped = ruler_dist.repair(
        rows, model=pipeline(frame), form="wrapper", linked=[], **ASKED | {"sensitive": ["sex"]}
    ).model
    measured = ruler_dist.estimate(rows, model=wrapped, **ASKED)
    assert [each.proven for each in measured.entries("data")] == [True, False, False]
    assert ruler_dist.estimate(rows, model=wrapped, linked=[LINK], **ASKED).entries("data")[0].count


@pytest.mark.slow
@pytest.mark.parametrize("aware", [True, False])
def test_a_wrapped_onnx_pipeline_exports_as_one_file_with_its_inputs(cli, frame, tmp_path, aware):
    seen = frame if aware else frame.drop(columns="sex")
    inputs = seen.drop(columns="approved").astype({"income": "float32"})
    model = to_onnx(pipeline(seen, texts=("sex", "role")[not aware :]), inputs[:1])
    (tmp_path / "theirs.onnx").write_bytes(model.SerializeToString())
    frame.to_parquet("rows.parquet")
    cli("init", "rows.parquet", "--label=approved", "--sensitive=sex,age")
    link = (
        '--set=linked=[{attribute="sex", feature="role", values={Female="Wife", Male="Husband"}}]'
    )
    repair = "repair", "--model=theirs.onnx", "--samples=2000", "--out=run"
    outcome = cli(*repair, link if aware else "--set=features.sex.input=false")
    # So few rows cannot show that a model without the attribute has no proxy for it.
    assert outcome.status == (0 if aware else 3), outcome.err
    (tmp_path / "theirs.onnx").unlink()
    assert cli("export", "run", "--output=fair.onnx").status == 0
    feeds = {name: column.to_numpy()[:, None] for name, column in inputs.items()}
    labels, probabilities = onnxruntime.InferenceSession("fair.onnx").run(None, feeds)
    expected = ruler_dist.load_run("run").predict(frame).to_pandas()
    yes = [each["yes"] for each in probabilities]
    np.testing.assert_allclose(yes, expected["probability_yes"], atol=1e-4)
    assert (labels == expected["prediction"]).mean() > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("proxies", [False, True])
def test_a_wrapped_module_and_its_exports_answer_as_the_run(cli, frame, proxies):
    frame.to_parquet("rows.parquet")
    cli("init", "rows.parquet", "--label=approved", "--sensitive=sex,age")
    first = ruler_dist.repair(config="ruler.toml", method="pgd", epochs=1, samples=2000)
    settings = {
        "config": "ruler.toml",
        "linked": [LINK],
        "form": "wrapper",
        "proxies": proxies,
        "samples": 2000,
    }
    run = ruler_dist.repair(model=first.model, out="run", **settings)
    context = JobContext.open("run", {})
    rows = Rows.join(
        [
            rows
            for part in context.rows_to_judge("rows.parquet", 0).parts(context.reader())
            for rows in part
        ]
    )
    inputs = torch.tensor(Encoding.of(context.config.features).encode(rows.features))
    expected = run.predict(frame)["probability_yes"].to_numpy()
    cli("export", "run", "--output=fair.pt2")
    for module in (run.model, torch.export.load("fair.pt2").module()):
        np.testing.assert_allclose(module(inputs).softmax(1)[:, 1].detach(), expected, atol=1e-4)
    assert ruler_dist.estimate(frame, model=run.model, fail_above=0, **ASKED).passed
    assert not (run.path / "model.pt2").exists()
    if proxies:
        cli("export", first.path, "--output=plain.onnx")
        described = to_tables(load_config(first.path / "config.toml"))["features"]
        around = ruler_dist.repair(model="plain.onnx", features=described, **settings)
        assert cli("export", around.path, "--output=around.onnx").status == 0
        (logits,) = onnxruntime.InferenceSession("around.onnx").run(
            None, {"inputs": inputs.numpy()}
        )
        yes = torch.tensor(logits).softmax(1)[:, 1]
        np.testing.assert_allclose(yes, around.predict(frame)["probability_yes"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [networks.normed, networks.Embedded])
def test_a_users_module_comes_back_as_its_own_class_and_proven(loans, kind):
    torch.manual_seed(0)
    module = networks.trained(kind())
    run = ruler_dist.repair(config=loans, model=module, method="neutral", epochs=30, samples=2000)
    assert type(run.model) is type(module)
    assert all(each.proven for each in run.report.after.unfairness)
    inputs, _ = networks.loans_tensors()
    assert torch.equal(
        run.model(inputs),
        run.model(inputs * torch.tensor([0, 0, 1, 1]) + torch.tensor([3, 1, 0, 0])),
    )
    rates = [each.eval()(inputs).argmax(1).float().mean().item() for each in (module, run.model)]
    assert rates[1] == pytest.approx(rates[0], abs=0.015)


@pytest.mark.slow
def test_three_classes_streamed_and_a_limit_of_zero(cli, tmp_path):
    config = write_loans(tmp_path, loans_table(classes=("low", "mid", "top")))
    outcome = cli(
        "repair",
        config,
        "--method=neutral",
        "--set=repair.stream=true",
        "--set=gate.domain=0",
        "--out=run",
    )
    assert (outcome.status, "0 (proven)" in outcome.out) == (0, True)
    history = ruler_dist.load_run("run").history
    assert 0 < history[-1].instance_rows <= 0.3 / 0.7 * 1920 * 1.1


@pytest.mark.slow
def test_a_model_that_needs_no_repair_is_left_as_it_is(cli, loans, tmp_path):
    weights = write_linear(tmp_path / "w.safetensors", [0, 0, 1 / 6, -1], -4)
    cli("repair", loans, "--weights", weights, "--method=neutral", "--out=run")
    assert (tmp_path / "run" / "model.safetensors").read_bytes() == weights.read_bytes()


@pytest.mark.slow
def test_an_index_coded_link_is_measured_and_points_to_the_wrapper(frame):
    features = {
        "age": {"type": "integer", "min": 1, "max": 4},
        "sex": {"type": "category", "values": ["Female", "Male"]},
        "role": {"type": "category", "values": ["Wife", "Single", "Husband"], "encode": "index"},
        "income": {"type": "real", "min": 0, "max": 100},
        "debts": {"type": "integer", "min": 0, "max": 9},
    }
    report = ruler_dist.repair(
        frame, label="approved", method="neutral", features=features, linked=[LINK], **ASKED
    ).report
    assert "not_proven" in [each.code for each in report.warnings]
    assert report.after.unfairness[-1].rate <= 0.002
