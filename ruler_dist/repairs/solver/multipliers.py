"""The method of multipliers, with each constraint judged out of fold.

Thousands of leaves can meet any constraint on their own rows. So each half of the rows gets a fit
of its own, and is judged by the other half's, with hard decisions. What is still missed is added
to what the fits are asked for, until nothing is. The result is the mean of the two fits.
"""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.core.randomness import Stream
from ruler_dist.repairs.solver.fold import Fold, smoothed
from ruler_dist.repairs.solver.problem import Constraints, Problem

# Aims that are within reach take three to six rounds. Those that conflict would go on for ever.
_MOST_ROUNDS = 12
# Where the fits gain more on their own rows than out of fold, a miss counts up to so many times.
_MOST_STEP = 4
# Shifts beyond this many standard deviations of the scores would drown the model's own judgement.
_LARGEST_SHIFT = 1.5


class Solution(NamedTuple):
    """A ``change`` of the parameters, or None for none, and the rows' ``outcomes`` out of fold."""

    change: Doubles | None
    outcomes: Doubles


class _Round(NamedTuple):
    """Rounds rank by their ``shortfall``, in squared tolerances, and then by the shifts' size."""

    shortfall: float
    size: float
    solution: Solution


def solve(problem: Problem, constraints: Constraints, anchor: Doubles, stream: Stream) -> Solution:
    """The change nearest to the ``anchor``'s shifts that best meets the constraints."""
    distribution, rows = problem.distribution, len(anchor)
    outcomes = distribution.outcomes()
    first_violations = violations = constraints.violations(outcomes)
    rounds = [_Round(_shortfall(constraints, violations), 0, Solution(None, outcomes))]
    if not rounds[0].shortfall:
        return rounds[0].solution

    order = stream.shuffled(rows, 0, rows)
    folds = [Fold(problem, constraints, anchor, np.sort(half)) for half in np.array_split(order, 2)]
    _, slopes = smoothed(distribution, np.zeros(rows), np.arange(rows))
    slope = float(np.average(slopes, weights=distribution.weights))
    wanted = np.append(violations / slope, 0)
    for _ in range(_MOST_ROUNDS):
        for fold in folds:
            fold.fit(wanted, slope)
        size = _size(problem, folds)
        changes = [fold.change * min(1, _LARGEST_SHIFT / (size or 1)) for fold in folds]
        shifts = np.empty(rows)
        for change, other in zip(changes, reversed(folds), strict=True):
            shifts[other.indices] = problem.exact_shifts(change, other.indices)
        outcomes = distribution.outcomes(shifts)
        violations = constraints.violations(outcomes)
        solution = Solution(np.mean(changes, axis=0), outcomes)
        rounds.append(_Round(_shortfall(constraints, violations), size, solution))

        achieved = np.mean([fold.achieved for fold in folds], axis=0)[:-1]
        is_active = wanted[:-1] > achieved
        has_overshot = (is_active & (violations < -constraints.tolerances)).any()
        if size > _LARGEST_SHIFT or not (rounds[-1].shortfall or has_overshot):
            break
        gained = (first_violations - violations) / slope
        steps = np.clip(achieved / np.maximum(gained, 1e-12), 1, _MOST_STEP)
        steps = np.where(is_active, steps, 1)
        wanted[:-1] = np.maximum(wanted[:-1], achieved) + steps * violations / slope
        wanted[-1] += distribution.offset(shifts) / distribution.deviation
    return min(rounds, key=lambda each: (each.shortfall, each.size)).solution


def _shortfall(constraints: Constraints, violations: Doubles) -> float:
    return float((np.maximum(0, violations / constraints.tolerances - 1) ** 2).sum())


def _size(problem: Problem, folds: list[Fold]) -> float:
    """The root mean square of the fits' shifts, in standard deviations of the scores."""
    shifts = np.concatenate([fold.design.times(fold.change) for fold in folds])
    return float(abs(problem.gain) * np.sqrt(np.mean(shifts**2)) / problem.distribution.deviation)
