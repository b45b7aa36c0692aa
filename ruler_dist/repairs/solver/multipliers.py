"""The method of multipliers, with each constraint judged out of fold.

Thousands of leaves can meet any constraint on their own rows. So each half of the rows gets a fit
of its own, and is judged by the other half's, with hard decisions. What is still missed is added
to what the fits are asked for, until nothing is. The result is the mean of the two fits.
"""

import math
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Mask
from ruler_dist.core.randomness import Stream
from ruler_dist.repairs.solver.fold import Fold, smoothing
from ruler_dist.repairs.solver.problem import Constraints, Problem
from ruler_dist.runtime.pool import WorkerPool

# Aims that are within reach take one to five rounds. Those that conflict would go on for ever.
_MOST_ROUNDS = 12
# Where the fits gain more on their own rows than out of fold, a miss counts up to so many times.
_MOST_STEP = 2.5
# Steps that overshoot are shortened to this share at the least.
_LEAST_DAMPING = 0.25
# While they fall short, they grow back by this factor.
_RECOVERY = 1.5
# Within this range, a multiple of a fit is about as good as a fit for that much more or less.
_SCALES = 0.8, 1.25
# Shifts beyond this many standard deviations of the scores would drown the model's own judgement.
_LARGEST_SHIFT = 1.5


class Solution(NamedTuple):
    """A ``change`` of the parameters, or None for none, and the rows' ``outcomes`` out of fold."""

    change: Doubles | None
    outcomes: Doubles


class _Round(NamedTuple):
    """The folds' ``changes``, and out of fold the rows' ``shifts`` and what comes of them."""

    changes: list[Doubles]
    shifts: Doubles
    outcomes: Doubles
    violations: Doubles


def solve(
    problem: Problem,
    constraints: Constraints,
    anchor: Doubles,
    stream: Stream,
    pool: WorkerPool | None = None,
) -> Solution:
    """The change nearest to the ``anchor``'s shifts that best meets the constraints."""
    distribution, rows = problem.distribution, len(anchor)
    outcomes = distribution.outcomes()
    rounds = [_Round([], np.zeros(rows), outcomes, constraints.violations(outcomes))]
    if not _shortfall(constraints, rounds[0].violations):
        return Solution(None, outcomes)

    order = stream.shuffled(rows, 0, rows)
    halves = map(np.sort, np.array_split(order, 2))
    folds = [Fold(problem, constraints, anchor, half, pool) for half in halves]

    def judged(changes: list[Doubles]) -> _Round:
        shifts = np.empty(rows)
        for change, other in zip(changes, reversed(folds), strict=True):
            shifts[other.indices] = problem.exact_shifts(change, other.indices)
        outcomes = distribution.outcomes(shifts)
        return _Round(changes, shifts, outcomes, constraints.violations(outcomes))

    _, slopes = smoothing(distribution, slice(None))(np.zeros(rows))
    slope = distribution.deviation * float(np.average(slopes, weights=distribution.weights))
    targets = _Targets(rounds[0].violations / slope)
    for _ in range(_MOST_ROUNDS):
        for fold in folds:
            fold.fit(targets.wanted, slope)
        size = math.sqrt(np.mean([fold.mean_squared_shift() for fold in folds]))
        fitted = judged([fold.change * min(1, _LARGEST_SHIFT / (size or 1)) for fold in folds])
        if distribution.is_flattened(fitted.shifts):  # One score for all meets any ratio.
            break
        achieved = np.mean([fold.achieved for fold in folds], axis=0)[:-1]
        is_active = targets.wanted[:-1] > achieved

        # Another round would move the fits by chance too, so the last bit is made up by scaling.
        scale = _best_scale(problem, constraints, fitted.shifts, is_active)
        scaled = judged([problem.bounds.enforced(scale * each) for each in fitted.changes])
        rounds += [each for each in (fitted, scaled) if not distribution.is_flattened(each.shifts)]
        has_overshot = (is_active & (scaled.violations < -constraints.tolerances)).any()
        if size > _LARGEST_SHIFT or not (
            _shortfall(constraints, scaled.violations) or has_overshot
        ):
            break
        offset = distribution.offset(fitted.shifts) / distribution.deviation
        targets.update(achieved, fitted.violations / slope, offset)
    for fold in folds:
        fold.shards.close()
    best = min(
        rounds, key=lambda each: (_shortfall(constraints, each.violations), each.shifts.std())
    )
    return Solution(np.mean(best.changes, axis=0) if best.changes else None, best.outcomes)


class _Targets:
    """What the fits are asked to add to each constraint, and last of all to the mean outcome."""

    def __init__(self, violations: Doubles) -> None:
        self.wanted = np.append(violations, 0)
        self._first = violations
        self._previous = np.zeros(len(violations))
        self._damping = np.ones(len(violations))

    def update(self, achieved: Doubles, violations: Doubles, offset: float) -> None:
        """After fits that ``achieved`` so much on their own rows, with these ``violations``."""
        previous, self._previous = self._previous, violations
        # A step that went too far tells how much shorter it should have been.
        factors = np.full(len(violations), _RECOVERY)
        np.divide(previous, previous - violations, factors, where=violations * previous < 0)
        self._damping = np.clip(self._damping * factors, _LEAST_DAMPING, 1)

        gained = np.maximum(self._first - violations, 1e-12)
        is_active = self.wanted[:-1] > achieved
        steps = self._damping * np.where(is_active, np.clip(achieved / gained, 1, _MOST_STEP), 1)
        self.wanted[:-1] = np.maximum(self.wanted[:-1], achieved) + steps * violations
        self.wanted[-1] += offset


def _best_scale(
    problem: Problem, constraints: Constraints, shifts: Doubles, is_active: Mask
) -> float:
    """The multiple of the shifts that comes nearest to meeting each active constraint exactly."""
    from scipy import optimize

    def misses(scale: float) -> float:
        violations = constraints.violations(problem.distribution.outcomes(scale * shifts))
        counted = np.where(is_active, violations, np.maximum(violations, 0))
        return float(((counted / constraints.tolerances) ** 2).sum())

    return float(optimize.minimize_scalar(misses, bounds=_SCALES, options={"xatol": 1e-3}).x)


def _shortfall(constraints: Constraints, violations: Doubles) -> float:
    """How far the constraints are from being met, in squared tolerances."""
    return float((np.maximum(0, violations / constraints.tolerances - 1) ** 2).sum())
