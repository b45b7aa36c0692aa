"""Groups, the quality of scores and the parts of a gap, against independent counts."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate
from msgspec.structs import asdict
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import ruler_dist
from benchmarks.known_worlds import World
from ruler_dist.core.progress import Progress
from ruler_dist.data.sources import Source
from ruler_dist.engines.placement import BackendOptions
from ruler_dist.jobs.inputs.context import JobContext
from ruler_dist.jobs.predict import Predictions
from ruler_dist.reports import headlines
from ruler_dist.stats.auc import ScoreSketch
from ruler_dist.stats.intervals import interval, ratio_interval
from tests.cases import QUICK, loans_table

NUMBERS = ["age", "sex", "income", "debts"]


@pytest.fixture(scope="module")
def frame():
    rows = loans_table().to_pandas().drop(columns="id")
    weights = np.random.default_rng(0).exponential(size=len(rows))
    return rows.assign(sex=(rows["sex"] == "Male").astype(int), exposure=weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_rates_ratios_and_scores_are_those_of_the_libraries(frame, weighted):
    model = LogisticRegression().fit(frame[NUMBERS], frame["approved"])
    settings = {"sample_weight": "exposure"} if weighted else {"ignore": ["exposure"]}
    result = ruler_dist.estimate(
        frame, label="approved", sensitive=["sex", "age"], model=model, samples=100, **settings
    )
    truth, scores = frame["approved"] == "yes", model.predict_proba(frame[NUMBERS])[:, 1]
    weights = frame["exposure"] if weighted else pd.Series(np.ones(len(frame)))
    for attribute in ("sex", "age"):
        theirs = MetricFrame(
            metrics=selection_rate,
            y_true=truth,
            y_pred=scores > 0.5,
            sensitive_features=frame[attribute],
            sample_params={"sample_weight": weights},
        )
        ours = [each for each in result.groups if each.attribute == attribute]
        assert [each.selected for each in ours] == pytest.approx(theirs.by_group.tolist())
        assert min(each.ratio for each in ours) == pytest.approx(theirs.ratio())
        assert all(each.ratio_low <= each.ratio <= each.ratio_high for each in ours)
    cells = [frame["sex"], frame["age"]]
    joint = (weights * (scores > 0.5)).groupby(cells).sum() / weights.groupby(cells).sum()
    assert [each.selected for each in result.intersections] == pytest.approx(joint.tolist())
    given = {"sample_weight": frame["exposure"] if weighted else None}
    assert result.auc == pytest.approx(metrics.roc_auc_score(truth, scores, **given), abs=1e-6)
    assert result.brier == pytest.approx(metrics.brier_score_loss(truth, scores, **given))
    assert result.accuracy == pytest.approx(metrics.accuracy_score(truth, scores > 0.5, **given))
    spans = np.ptp(
        [model.predict_proba(frame[NUMBERS].assign(sex=sex))[:, 1] for sex in (0, 1)], axis=0
    )
    assert asdict(result.entries("data")[0].score_gap) == pytest.approx(
        {"mean": spans.mean(), "max": spans.max()}
    )
    assert all(gap.proxy is None and gap.remaining is None for gap in result.gaps)


@pytest.mark.parametrize(("centre", "spread"), [(0, 3), (-4, 1e-3)])
def test_the_auc_of_many_shards_is_near_at_any_scale(centre, spread):
    rng = np.random.default_rng(0)
    truth = rng.random(200_000) < 0.2
    scores = centre + spread * (rng.normal(size=len(truth)) + truth)
    parts = (
        ScoreSketch.of(s[:, None], t[:, None], np.ones(len(s)))
        for s, t in zip(np.split(scores, 8), np.split(truth, 8), strict=True)
    )
    sketch = functools.reduce(ScoreSketch.merge, parts)
    assert len(sketch.keys) <= 16_384
    assert sketch.auc == pytest.approx(metrics.roc_auc_score(truth, scores), abs=1e-4)


def test_a_ratios_interval_covers_the_truth():
    rng = np.random.default_rng(0)
    means = (
        [(count / 150, *interval(count, 150)) for count in pair]
        for pair in rng.binomial(150, [0.1, 0.4], (4000, 2))
    )
    covered = [low <= 0.25 <= high for _, low, high in itertools.starmap(ratio_interval, means)]
    assert 0.94 < np.mean(covered) < 0.995


@pytest.mark.slow
def test_a_bias_that_moved_into_proxies_is_measured_named_and_gated():
    world = World("Made up", 0)
    blind, neutral = (
        world.repair(method=name, gate={"proxy": 0.05}) for name in ("blind", "neutral")
    )
    (gap,) = blind.report.after.gaps
    truth = world.excess(world.outcomes(blind)) * (1 if gap.group == "favoured" else -1)
    assert (gap.direct, gap.proxy) == (0, pytest.approx(truth, abs=0.04))
    assert gap.direct + gap.proxy + gap.remaining == pytest.approx(gap.total)
    assert set(gap.carriers) == {"height", "shop"}
    assert blind.report.after.predictability["group"] > 0.9
    assert (headlines.of_repair(blind.report).tone, blind.report.passed) == ("bad", False)
    assert "proxy_gap" in [each.code for each in blind.report.warnings]
    assert (headlines.of_repair(neutral.report).tone, neutral.report.passed) == ("good", True)
    original = {"model.weights": str(neutral.path / "original.safetensors")}
    context, rows = JobContext.open(str(neutral.path), original), Source.of_table(world.test, "")
    batches = Predictions(context, rows, BackendOptions(), Progress()).outputs()
    changed = world.outcomes(neutral) != np.concatenate([each for _, _, each in batches])
    assert neutral.report.changes.changed == changed.sum()
    alone = ruler_dist.estimate(world.test, config=blind.path, proxies=True, samples=100)
    assert alone.gaps[0].proxy == pytest.approx(truth, abs=0.04)
    unchecked = ruler_dist.estimate(
        world.test, config=blind.path, samples=100, fail_above=0, **{"gate.proxy": None}
    )
    assert headlines.of_measurement(unchecked).tone != "good"


def test_an_attribute_that_a_model_never_saw_is_not_green(frame):
    model = LogisticRegression().fit(frame[["income", "debts"]], frame["approved"])
    rows = frame[["sex", "income", "debts", "approved"]]
    for limit, status in ((0.5, "pass"), (0.99, "inconclusive")):
        result = ruler_dist.estimate(
            rows,
            label="approved",
            sensitive="sex",
            model=model,
            samples=100,
            gate={"ratio": limit},
            favourable="yes",
        )
        assert (result.gates[0].status, result.unfairness[0].rate) == (status, None)
        assert headlines.of_measurement(result).tone != "good"
        assert "--proxies" in result.warnings[0].message


@pytest.mark.slow
def test_a_moved_selection_rate_is_a_caution_and_no_failure(cli, loans):
    cli("repair", loans, *QUICK, "--out=first")
    outcome = cli(
        "repair",
        loans,
        *QUICK,
        "--model=first",
        "--set=repair.class_weight={no=30}",
        "--out=run",
        "--json",
    )
    assert "selection_moved" in [each["code"] for each in outcome.json["warnings"]]
    assert "verdict good" not in Path("run/report.html").read_text()
