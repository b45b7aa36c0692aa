"""The fit on one fold of the rows: least squares, with a penalty for each missed constraint.

Shifts are in standard deviations of the scores, and so are the constraints: a change of 1 is what
shifting every row by 1 would do to the mean outcome.
"""

import math

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.models.adjusting.designs import FIXED
from ruler_dist.proxies.score_distribution import ScoreDistribution, Smoothing
from ruler_dist.repairs.solver.problem import Constraints, Problem
from ruler_dist.repairs.solver.shard import Shard, Sums
from ruler_dist.runtime.kept import KeptShards
from ruler_dist.runtime.pool import WorkerPool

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
# A shard's pass should take longer than the call that asks for it.
_SHARD_ROWS = 1 << 15


class Fold:
    """``change`` is the latest solution, and ``achieved`` what that adds to each constraint.

    The last constraint holds the mean outcome, and is the only one that may miss either way.
    Workers keep the rows in shards, and return sums. Those are added here in a fixed order, so the
    result does not depend on the workers.
    """

    def __init__(
        self,
        problem: Problem,
        constraints: Constraints,
        anchor: Doubles,
        indices: Ints,
        pool: WorkerPool | None = None,
    ) -> None:
        """The shifts stay as close as they can to the ``anchor``, which has one for each row."""
        distribution, design = problem.distribution, problem.design
        self.indices, self._bounds = indices, problem.bounds
        self._combinations = constraints.combinations
        unit, total = distribution.deviation, distribution.weights[indices].sum()
        self._gain = problem.gain / unit
        shards = [
            Shard(
                design.take(own),
                self._gain,
                smoothing(distribution, own),
                unit,
                anchor[own] / unit,
                distribution.weights[own] / total,
                constraints.means[:, own] * len(anchor) / len(indices),
            )
            for own in np.array_split(indices, math.ceil(len(indices) / _SHARD_ROWS))
        ]
        self.shards = KeptShards(shards, pool)

        self._is_free = design.ties != FIXED
        self._ties = design.ties[self._is_free]
        masses = np.sum(self.shards.call(Shard.masses), axis=0)
        ridge = design.ridge / len(indices)
        self._ridge = self._tied(ridge) / self._tied(np.ones(len(ridge))) * self._gain**2
        # Each variable is scaled to the same curvature, which L-BFGS needs.
        self._scale = 1 / np.sqrt(self._tied(masses) * self._gain**2 + self._ridge)
        smaller, larger = problem.bounds.smaller, problem.bounds.larger
        stiffness = _ORDER_PENALTY * design.ridge * (masses + ridge) * self._gain**2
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
        self.achieved = self._sums(change).added / slope
        self.change = self._bounds.enforced(change)

    def mean_squared_shift(self) -> float:
        return self._sums(self.change).squared_shifts

    def _objective(
        self, variables: Doubles, wanted: Doubles, slope: float
    ) -> tuple[float, Doubles]:
        """Its value and its gradient."""
        tied, change = variables * self._scale, self._change_of(variables)
        sums = self._sums(change)
        misses = wanted - sums.added / slope
        misses[:-1] = np.maximum(misses[:-1], 0)
        disorder = self._bounds.violations(change)
        value = (
            sums.departure
            + (self._ridge * tied**2).sum()
            + _PENALTY * (misses**2).sum()
            + (self._order_weights * disorder**2).sum()
        )

        of_means = np.append(np.einsum("c,cm->m", misses[:-1], self._combinations), misses[-1])
        by_shard = self.shards.call(Shard.gradient, change, _PENALTY * of_means / slope)
        gradient = np.sum(by_shard, axis=0)
        for leaves, sign in ((self._bounds.smaller, 1), (self._bounds.larger, -1)):
            gradient += sign * np.bincount(leaves, self._order_weights * disorder, len(gradient))
        return float(value / 2), (self._tied(gradient) + self._ridge * tied) * self._scale

    def _sums(self, change: Doubles) -> Sums:
        """Over all shards, with what is added to the constraints in place of their means."""
        by_shard = zip(*self.shards.call(Shard.sums, change), strict=True)
        departure, squared_shifts, added = (np.sum(each, axis=0) for each in by_shard)
        of_constraints = np.einsum("cm,m->c", self._combinations, added[:-1])
        return Sums(departure, squared_shifts, np.append(of_constraints, added[-1]))

    def _change_of(self, variables: Doubles) -> Doubles:
        change = np.zeros(len(self._is_free))
        change[self._is_free] = (variables * self._scale)[self._ties]
        return change

    def _tied(self, values: Doubles) -> Doubles:
        """The sum over each set of tied parameters."""
        return np.asarray(np.bincount(self._ties, values[self._is_free]), np.float64)


def smoothing(distribution: ScoreDistribution, indices: Ints | slice) -> Smoothing:
    return distribution.smoothing(indices, _TEMPERATURE * distribution.deviation)
