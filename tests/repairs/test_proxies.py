"""The proxy part, and its removal, where the truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier

import ruler_dist
from benchmarks.known_worlds import World
from benchmarks.world_models import trained
from benchmarks.worlds import trial


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "model", "settings"),
    [
        ("Made up", "Network without", {}),
        ("Made up", "Network without", {"form": "wrapper"}),
        ("Postcodes", "LightGBM without", {}),
        ("Strong", "Forest", {}),
        ("Interaction", "LightGBM without", {}),
    ],
)
def test_a_part_is_told_and_removed(world, model, settings):
    found = trial(world, model, 100, settings)
    assert found["low"] < found["truth"] < found["high"]
    assert (found["warned"], found["corrected"], found["passed"]) == (True, True, True)
    assert abs(found["after"]) < 4 < found["truth"]
    assert found["gained"] > 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "is_settled"), [("Risky postcodes", True), ("Claims, no factor", False)]
)
def test_a_model_without_a_part_is_left_alone(world, is_settled):
    """So few claims leave an interval of about 10% of their mean, which is no evidence."""
    found = trial(world, "LightGBM without", 100)
    assert (found["warned"], found["corrected"], found["passed"]) == (False, False, is_settled)
    assert found["after"] == pytest.approx(found["before"])


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"form": "wrapper"}])
def test_a_rate_stays_positive_and_keeps_its_total(settings):
    found = trial("Claims", "LightGBM without", 100, settings)
    assert (found["corrected"], found["least"] > 0, abs(found["total"]) < 0.5) == (True, True, True)


@pytest.mark.slow
def test_proxies_false_leaves_the_part_and_the_page_says_so():
    world = World("Strong", 100)
    run = world.repair(**trained(world, "Forest").settings, proxies=False)
    assert "proxy_gap" in [each.code for each in run.report.warnings]
    assert "verdict good" not in (run.path / "report.html").read_text()


def small(rows, apart):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=rows)
    table = pd.DataFrame({"merit": rng.normal(size=rows), "sign": rng.normal(apart * group)})
    labels = 1 * (table.merit + group + rng.logistic(0, 0.7, rows) > 0.5)
    model = LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(table, labels)
    return table.assign(group=group, y=labels), {"model": model, "label": "y", "sensitive": "group"}


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "apart", "reason"), [(150, 1, "only"), (3000, 8, "all but fix")])
def test_a_part_that_cannot_be_told_has_no_figure_and_earns_no_pass(rows, apart, reason):
    table, asked = small(rows, apart)
    measured = ruler_dist.estimate(table, proxies=True, gate={"proxy": 0.05}, **asked)
    assert (measured.gaps[0].proxy, reason in measured.gaps[0].untold) == (None, True)
    assert not measured.passed
    assert not ruler_dist.repair(table, **asked).report.passed


@pytest.mark.slow
def test_a_saved_correction_has_no_value_that_few_people_hold():
    world = World("Postcodes", 100)
    world.train = world.train[:8000]
    run = world.repair(**trained(world, "LightGBM without").settings, form="wrapper")
    (table,) = run.model.averaging.correction.tables
    features = json.loads(json.dumps(run.model.ruler_dist_config))["features"]
    kept = [features["postcode"]["values"][int(key)] for key in table.keys]
    assert world.train.postcode.value_counts()[kept].min() >= 10
