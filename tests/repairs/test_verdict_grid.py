"""A few cells of the grid of verdicts, and awkward tables. Fresh rows judge each repair."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import ruler_dist
from benchmarks.verdicts import Cell, people, trial

pytestmark = pytest.mark.slow

ASKED = {"label": "y", "favourable": 1, "samples": 200}
BLIND = {"is_booster": False, "has_attribute": False}


@pytest.mark.parametrize(
    "cell",
    [
        Cell(50_000, 0, 0.5, 2, 0.5, 1, is_booster=True, has_attribute=False),
        Cell(50_000, 0, 0.1, 2, 0.5, 0, **BLIND),
        Cell(50_000, 0, 0.5, 2, 0.05, 0, **BLIND),
        Cell(50_000, 0, 0.5, 0, 0.5, 1, is_booster=True, has_attribute=True),
    ],
)
def test_a_large_table_earns_a_true_pass(cell):
    found = trial(cell, 200)
    assert (found["status"], abs(found["after"]) < found["limit"]) == ("pass", True)


@pytest.mark.parametrize(
    "cell", [Cell(2000, 100, 0.1, 2, 0.5, 0, **BLIND), Cell(2000, 0, 0.1, 0, 0.05, 0, **BLIND)]
)
def test_a_small_table_earns_none_and_is_made_no_worse(cell):
    found = trial(cell, 200)
    assert found["status"] == "inconclusive"
    assert abs(found["after"]) < abs(found["before"]) + 2


def test_a_minimum_ratio_holds_on_new_rows():
    found = trial(Cell(50_000, 0, 0.5, 1, 0.5, 1, is_booster=True, has_attribute=False), 200, 0.8)
    assert (found["passed"], 0.78 < found["ratio"] < 0.84) == (True, True)


def crossed(seed, rows):
    """A shop is popular with two combinations of groups, and with neither group as a whole."""
    rng = np.random.default_rng(seed)
    sex, old = rng.integers(2, size=(2, rows))
    table = pd.DataFrame({"income": rng.normal(size=rows), "shop": rng.normal(2.0 * (sex == old))})
    leaning = 2 * table.income - 2 * (sex == old) + 1 + rng.logistic(size=rows)
    return table.assign(sex=sex, old=old, y=1 * (leaning > 0))


@pytest.mark.parametrize("asked", [{}, {"form": "wrapper"}, {"min_ratio": 0.9, "proxies": False}])
def test_a_bias_against_intersections_is_removed(asked):
    table, fresh, inputs = crossed(0, 30_000), crossed(1, 50_000), ["income", "shop"]
    model = LogisticRegression().fit(table[inputs], table.y)
    run = ruler_dist.repair(table, model=model, sensitive=["sex", "old"], **ASKED, **asked)
    assert {gap.attribute for gap in run.report.before.gaps if abs(gap.proxy) > 0.1} == {
        "sex + old"
    }
    rates = fresh.assign(now=run.model.predict(fresh[inputs])).groupby(["sex", "old"]).now.mean()
    assert (run.report.passed, np.ptp(rates) < 0.07) == (True, True)


def test_copies_of_the_rows_are_no_further_evidence():
    cell, inputs = Cell(0, 0, 0.5, 2, 0.5, 0, **BLIND), ["first", "second", "proxy"]
    table = people(cell, 3000, np.random.default_rng(0))[0]
    model = LogisticRegression().fit(table[inputs], table.y)
    once, often = (
        ruler_dist.estimate(rows, model=model, sensitive="group", proxies=True, **ASKED).gaps[0]
        for rows in (table, pd.concat([table] * 6, ignore_index=True))
    )
    assert often.proxy == pytest.approx(once.proxy, abs=0.01)
    assert often.proxy_high - often.proxy_low > 0.8 * (once.proxy_high - once.proxy_low)
