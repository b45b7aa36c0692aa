"""The fit on one fold of the rows: least squares, with a penalty for each missed constraint.

Shifts are in standard deviations of the scores, and so are the constraints: a change of 1 is what
shifting every row by 1 would do to the mean outcome.
"""

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.models.adjusting.designs import FIXED
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.solver.problem import Constraints, Problem

# A decision is smoothed over this share of the scores' standard deviation. On held-out rows of
# Adult, half of it cost accuracy, and twice it cost AUC.
_TEMPERATURE = 0.2
# The weight of a constraint's miss, against that of the mean squared shift. The multipliers make
# up what it leaves, and a larger one would slow L-BFGS down.
_PENALTY = 30
# The same for two leaves that are out of order, for each tree.
_ORDER_PENALTY = 3
# One constraint takes about twenty steps of L-BFGS. Several that pull apart would take hundreds.
_MOST_STEPS = 50
# A fit ends once so many steps together have lowered the objective by less than this share.
_PATIENCE = 4
_LEAST_GAIN = 0.02


class Fold:
    """``change`` is the latest solution, and ``achieved`` what that adds to each constraint.

    The last constraint holds the mean outcome, and is the only one that may miss either way.
    """

    def __init__(
        self, problem: Problem, constraints: Constraints, anchor: Doubles, indices: Ints
    ) -> None:
        """The shifts stay as close as they can to the ``anchor``, which has one for each row."""
        distribution = problem.distribution
        self.indices, self.design = indices, problem.design.take(indices)
        self._distribution, self._bounds = distribution, problem.bounds
        self._unit = distribution.deviation
        self._gain = problem.gain / self._unit
        self._anchor = anchor[indices] / self._unit
        self._weights = distribution.weights[indices] / distribution.weights[indices].sum()
        share = len(indices) / len(anchor)
        self._constraints = constraints._replace(means=constraints.means[:, indices] / share)
        self._start = self._outcomes(np.zeros(len(indices)))[0]

        self._is_free = self.design.ties != FIXED
        self._ties = self.design.ties[self._is_free]
        masses = self.design.sums_of_squares(self._weights)
        ridge = self.design.ridge / len(indices)
        self._ridge = self._tied(ridge) / self._tied(np.ones(len(ridge))) * self._gain**2
        # Each variable is scaled to the same curvature, which L-BFGS needs.
        self._scale = 1 / np.sqrt(self._tied(masses) * self._gain**2 + self._ridge)
        smaller, larger = problem.bounds.smaller, problem.bounds.larger
        stiffness = _ORDER_PENALTY * self.design.ridge * (masses + ridge) * self._gain**2
        self._order_weights = np.minimum(stiffness[smaller], stiffness[larger])

        self._variables = np.zeros(len(self._scale))
        self.change = np.zeros(len(self._is_free))
        self.achieved = np.zeros(len(constraints.bounds) + 1)

    def fit(self, wanted: Doubles, slope: float) -> None:
        """``wanted`` is what to add to each constraint, and ``slope`` their unit, as an outcome."""
        from scipy import optimize

        # Tied parameters may go as far as the freest of them. The others are clipped afterwards.
        lower, upper = np.zeros((2, len(self._scale)))
        np.minimum.at(lower, self._ties, self._bounds.lower[self._is_free])
        np.maximum.at(upper, self._ties, self._bounds.upper[self._is_free])
        is_bounded = np.isfinite([lower, upper]).any()
        values: list[float] = []

        def stop_if_flat(intermediate_result: optimize.OptimizeResult) -> None:
            values.append(intermediate_result.fun)
            if len(values) > _PATIENCE and values[-1] > (1 - _LEAST_GAIN) * values[-1 - _PATIENCE]:
                raise StopIteration

        self._variables = optimize.minimize(
            self._objective,
            self._variables,
            (wanted, slope),
            method="L-BFGS-B",
            jac=True,
            bounds=optimize.Bounds(lower / self._scale, upper / self._scale)
            if is_bounded
            else None,
            callback=stop_if_flat,
            options={"maxiter": _MOST_STEPS, "ftol": 1e-12, "gtol": 1e-9},
        ).x
        change = self._change_of(self._variables)
        outcomes, _ = self._outcomes(self._gain * self.design.times(change))
        self.achieved = self._added(outcomes) / slope
        self.change = self._bounds.enforced(change)

    def _objective(
        self, variables: Doubles, wanted: Doubles, slope: float
    ) -> tuple[float, Doubles]:
        """Its value and its gradient."""
        tied, change = variables * self._scale, self._change_of(variables)
        shifts = self._gain * self.design.times(change)
        outcomes, slopes = self._outcomes(shifts)
        misses = wanted - self._added(outcomes) / slope
        misses[:-1] = np.maximum(misses[:-1], 0)
        departures, disorder = shifts - self._anchor, self._bounds.violations(change)
        value = (
            (self._weights * departures**2).sum()
            + (self._ridge * tied**2).sum()
            + _PENALTY * (misses**2).sum()
            + (self._order_weights * disorder**2).sum()
        )

        pulls = self._constraints.row_weights(misses[:-1]) + misses[-1] * self._weights
        by_row = self._weights * departures - _PENALTY * pulls * slopes / slope
        gradient = self._gain * self.design.transposed_times(by_row)
        for leaves, sign in ((self._bounds.smaller, 1), (self._bounds.larger, -1)):
            gradient += sign * np.bincount(leaves, self._order_weights * disorder, len(gradient))
        return float(value / 2), (self._tied(gradient) + self._ridge * tied) * self._scale

    def _outcomes(self, shifts: Doubles) -> tuple[Doubles, Doubles]:
        return smoothed(self._distribution, shifts, self.indices)

    def _added(self, outcomes: Doubles) -> Doubles:
        added = outcomes - self._start
        return np.append(self._constraints.values(added), (self._weights * added).sum())

    def _change_of(self, variables: Doubles) -> Doubles:
        change = np.zeros(len(self._is_free))
        change[self._is_free] = (variables * self._scale)[self._ties]
        return change

    def _tied(self, values: Doubles) -> Doubles:
        """The sum over each set of tied parameters."""
        return np.asarray(np.bincount(self._ties, values[self._is_free]), np.float64)


def smoothed(
    distribution: ScoreDistribution, shifts: Doubles, indices: Ints
) -> tuple[Doubles, Doubles]:
    """Some rows' smoothed outcomes and their derivatives, for shifts in standard deviations."""
    unit = distribution.deviation
    outcomes, slopes = distribution.smoothed(unit * shifts, indices, _TEMPERATURE * unit)
    return outcomes, unit * slopes
