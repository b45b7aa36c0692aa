"""The neutral score of a booster, a forest or a linear model, as a model of the same class.

The mean of the margins is exact. A correction changes the values of its leaves or coefficients.
"""

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores, Task
from ruler_dist.engines.networks.mlp import State
from ruler_dist.engines.spec import ModelSpec
from ruler_dist.models.adjusting.constraints import ModelConstraints
from ruler_dist.models.margins.parameter_model import ParameterModel
from ruler_dist.models.margins.parameters import Parameters
from ruler_dist.models.wrapper.score import Averaging, NeutralScore
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.neutral.forms import Form, UncorrectableError
from ruler_dist.repairs.solver.problem import Problem

# The gain is measured by adding this to every margin: little, but over a calibrator's small steps.
_NUDGE = 0.05
# Where the score is not linear in the margin, an offset is refined up to so many times.
_MOST_OFFSETS = 6
# It is near enough within this share of the scores' standard deviation.
_OFFSET_TOLERANCE = 1e-3


class OwnForm(Form):
    def __init__(
        self,
        model: ParameterModel,
        spec: ModelSpec,
        averaging: Averaging,
        constraints: ModelConstraints,
        positive_class: int,
    ) -> None:
        self._model, self._spec = model, spec
        self._constraints, self._positive_class = constraints, positive_class
        self._score = score = NeutralScore(averaging, spec.variants.domain, spec.task)
        self._parameters = model.averaged(score.variants, score.table, score.weights)

    def uncorrected(self) -> State:
        return self._parameters.state()

    def problem(self, rows: Rows, scores: Scores, task: Task) -> Problem:
        # Every row gets one setting of what was averaged out, so no change can depend on that.
        features = self._score.variants.apply(rows.features, self._score.table[0])
        self._adjustable = adjustable = self._model.adjustable(
            self._parameters, features, self._positive_class, self._constraints
        )
        logits = self._model.logits_after(self._spec, adjustable, self._parameters, features)
        self._every = every = np.arange(len(rows))
        start = logits(0 * adjustable.design.constant, every)
        nudged = logits(_NUDGE * adjustable.design.constant, every)
        distribution = ScoreDistribution(
            task,
            scores._replace(neutral=start),
            rows,
            self._positive_class,
            is_additive=_adds(task, start, nudged),
        )

        def exact_shifts(change: Doubles, indices: Ints) -> Doubles:
            return distribution.shifts_between(start[indices], logits(change, indices))

        # The rows near the cut count most, since those are the ones that a change must move.
        _, slopes = distribution.smoothing(every, distribution.deviation / 4)(np.zeros(len(rows)))
        moves = distribution.shifts_between(start, nudged) / _NUDGE
        gain = float(np.average(moves, weights=slopes + 1e-300))
        if not gain:
            raise UncorrectableError("its scores do not move with its parameters")
        self._problem = Problem(
            distribution, adjustable.design, adjustable.bounds, gain, exact_shifts
        )
        return self._problem

    def corrected(self, change: Doubles, distribution: ScoreDistribution) -> State:
        problem = self._problem
        for _ in range(_MOST_OFFSETS):
            offset = distribution.offset(problem.exact_shifts(change, self._every))
            change = problem.bounds.enforced(
                change + offset / problem.gain * problem.design.constant
            )
            if abs(offset) < _OFFSET_TOLERANCE * distribution.deviation:
                break
        changed: Parameters = self._adjustable.changed(change)
        return self._model.with_links_alike(
            changed, self._score.variants, self._score.table
        ).state()


def _adds(task: Task, logits: Doubles, nudged: Doubles) -> bool:
    """Whether a change of the margin adds the same to every amount or probability.

    If not, it multiplies the amounts or the odds.
    """
    if task.is_regression:
        values, moved = task.decide(logits), task.decide(nudged)
        otherwise = values
    elif logits.shape[1] == 1:
        values, moved = task.scores(logits)[:, 1], task.scores(nudged)[:, 1]
        otherwise = values * (1 - values)
    else:
        return False
    added = moved - values
    otherwise = otherwise * added.mean() / (otherwise.mean() or 1)
    return bool(abs(added - added.mean()).mean() <= abs(added - otherwise).mean())
