"""The solver and its aims on a plain design, against fairlearn's ratios."""

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_ratio

from ruler_dist.core.randomness import seeded
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores, Task
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.designs import ColumnDesign
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.solver.fold import Fold
from ruler_dist.repairs.solver.multipliers import solve
from ruler_dist.repairs.solver.problem import Constraints, Problem

ROWS = 6000
RNG = np.random.default_rng(0)
GROUPS = RNG.random(ROWS) < 0.4
COLUMNS = np.column_stack([RNG.normal(1.5 * GROUPS), RNG.normal(size=ROWS)])
LOGITS = (COLUMNS @ [-1, 1.5])[:, None]
DESIGN = ColumnDesign(COLUMNS)


def problem(bounds=None):
    rows, task = Rows(COLUMNS.astype(np.float32), np.zeros(ROWS, np.int64)), Task(0.5)
    scores = Scores(LOGITS, task.decide(LOGITS), LOGITS)

    def shifts(change, indices):
        return DESIGN.times(change)[indices]

    return Problem(
        ScoreDistribution(task, scores, rows, 1), DESIGN, bounds or Bounds.none(3), 1, shifts
    )


def at_least(ratio):
    means = np.array([GROUPS / GROUPS.sum(), ~GROUPS / (~GROUPS).sum()])
    one = Constraints(means, np.array([[1, -ratio]]), np.zeros(1), np.array([0.002]))
    return Constraints.stacked([one])


def solved(ratio, bounds=None):
    return solve(problem(bounds), at_least(ratio), np.zeros(ROWS), seeded(0, "solver"))


def fairlearns_ratio(selected):
    return demographic_parity_ratio(selected, selected, sensitive_features=GROUPS)


@pytest.mark.parametrize("ratio", [0.7, 0.8, 0.95])
def test_it_reaches_a_ratio_and_goes_little_further(ratio):
    change, outcomes = solved(ratio)
    assert fairlearns_ratio(outcomes.round()) == pytest.approx(ratio, abs=0.01)
    assert outcomes.mean() == pytest.approx((LOGITS > 0).mean())
    assert change[0] > 2 * abs(change[1])


def test_an_aim_that_is_met_changes_nothing():
    assert solved(0.3).change is None


def test_bounds_hold_even_where_they_put_the_aim_out_of_reach():
    change, outcomes = solved(0.95, Bounds(np.full(3, -np.inf), np.array([0.2, 0, np.inf])))
    assert (change[0] <= 0.2, change[1] <= 0) == (True, True)
    assert fairlearns_ratio(outcomes.round()) < 0.9


def test_the_gradient_is_that_of_the_objective():
    ordered = Bounds.none(3)._replace(
        smaller=np.array([0]), larger=np.array([1]), slack=np.zeros(1)
    )
    fold = Fold(problem(ordered), at_least(0.9), RNG.normal(size=ROWS), np.arange(0, ROWS, 2))
    point, given = np.array([0.3, -0.2, 0.1]), (np.array([2.0, 0.1]), 0.3)
    differences = [
        fold._objective(point + step, *given)[0] - fold._objective(point - step, *given)[0]
        for step in 1e-6 * np.eye(3)
    ]
    np.testing.assert_allclose(
        fold._objective(point, *given)[1], np.divide(differences, 2e-6), 1e-5
    )
