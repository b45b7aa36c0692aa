"""The neutral score as a wrapper, which is also what a network is taught.

A correction shifts each score by a step for each group, times that group's propensity. Where the
references find that a group's effect differs from row to row, so does the step.
"""

import numpy as np
from msgspec.structs import replace

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.domain.groups import probabilities_of
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.task import Scores, Task
from ruler_dist.engines.fused.small_network import SmallNetwork, TrainingSet
from ruler_dist.engines.networks.mlp import State
from ruler_dist.measure.proxy_study import ProxyStudy
from ruler_dist.models.adjusting.bounds import Bounds
from ruler_dist.models.adjusting.constraints import ModelConstraints
from ruler_dist.models.adjusting.designs import ColumnDesign
from ruler_dist.models.base import Model
from ruler_dist.models.wrapper.model import wrapped_state
from ruler_dist.models.wrapper.score import Averaging
from ruler_dist.proxies.design import FeatureFilter
from ruler_dist.proxies.propensity import Propensity, as_lists
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.neutral.forms import Form, UncorrectableError
from ruler_dist.repairs.solver.problem import Problem
from ruler_dist.stats.glm import Link

# A step of 1 costs as much as moving one row by 1. That holds back only the step of a group whose
# propensity hardly varies.
_RIDGE = 1.0


class WrapperForm(Form):
    """Its correction reads no constrained feature, and none that is named in ``without``."""

    def __init__(
        self,
        model: Model,
        state: State,
        averaging: Averaging,
        constraints: ModelConstraints,
        study: ProxyStudy | None,
        without: tuple[str, ...],
    ) -> None:
        self._model, self._state, self._averaging = model, state, averaging
        self._constraints, self._study, self._without = constraints, study, without

    def uncorrected(self) -> State:
        return wrapped_state(self._model, self._state, self._averaging)

    def problem(self, rows: Rows, scores: Scores, task: Task) -> Problem:
        study = self._study
        assert study is not None
        if self._constraints.interactions is not None:
            raise UncorrectableError("a wrapper cannot keep the model's interaction constraints")
        self._rows, others = rows, rows.features[len(study.rows) :]
        self._propensity = propensity = self._fit_propensity(study)
        propensities = np.vstack([propensity.held_out, propensity.of(others)])
        self._heterogeneity = self._fit_heterogeneity(study)
        columns = [propensities]
        if self._heterogeneity is not None:
            deviations = self._heterogeneity(self._inputs(others))
            self._largest_deviation = float(abs(deviations).max())
            columns.append(deviations * propensities[:, : deviations.shape[1]])
        design = ColumnDesign(np.hstack(columns), _RIDGE)
        return Problem(
            ScoreDistribution(task, scores, rows, study.evaluation.positive_class),
            design,
            Bounds.none(len(design.ties)),
            1,
            lambda change, indices: design.times(change)[indices],
        )

    def corrected(self, change: Doubles, distribution: ScoreDistribution) -> State:
        assert self._study is not None
        steps, multiples = np.split(change[:-1], [len(self._propensity.shares)])
        if self._heterogeneity is None:
            correction = self._propensity.correction(steps)
        else:
            layers, mixing = self._heterogeneity.layers(), np.eye(len(multiples), len(steps))
            mixing *= multiples[:, None]
            weight, bias = layers[-1]
            layers[-1] = np.einsum("ig,gh->ih", weight, mixing), np.einsum("g,gh->h", bias, mixing)
            # A row that is unlike any seen gets no larger step than those did.
            bound = self._largest_deviation * abs(multiples).max()
            correction = self._propensity.correction(steps, as_lists(layers), bound)
        names = self._study.evaluation.variants.domain.names
        correction = distribution.with_offset(correction, self._rows.features, names)
        averaging = replace(self._averaging, correction=correction)
        return wrapped_state(self._model, self._state, averaging)

    def _fit_propensity(self, study: ProxyStudy) -> Propensity:
        variants, rows = study.evaluation.variants, study.rows
        estimated = [
            index for index in variants.sensitive if variants.domain.axes[index].is_estimated
        ]
        probabilities = [probabilities_of(variants, index, rows) for index in estimated]
        indicators = np.hstack(
            [study.memberships.indicators(study.groups), *(each[:, 1:] for each in probabilities)]
        )
        if not indicators.shape[1]:
            raise UncorrectableError("all groups but one have too few rows to learn from")
        is_known = np.all([*(study.groups.T >= 0), *(p.any(axis=1) for p in probabilities)], axis=0)
        constrained = (variants.domain.names[index] for index in self._constraints.constrained)
        feature_filter = FeatureFilter.saved(
            study.evaluation.grouping.min_rows, (*self._without, *constrained)
        )
        axes = (axis for n, axis in enumerate(variants.domain.axes) if n not in variants.sensitive)
        if self._constraints.constrained and all(map(feature_filter.hides, axes)):
            raise UncorrectableError(
                "a wrapper may read no monotone feature, and there is no other"
            )
        return Propensity.fit(
            variants,
            rows.features,
            indicators,
            rows.weights_or_ones * is_known,
            feature_filter,
            study.stream.child("correction"),
            study.parallel_map,
        )

    def _fit_heterogeneity(self, study: ProxyStudy) -> SmallNetwork | None:
        """A network for how far each row's effects lie from their means."""
        if (references := study.references) is None:
            return None
        targets = references.held_out.effects - references.effects
        links, weights = [Link.IDENTITY] * targets.shape[1], np.ones(len(targets))
        training_set = TrainingSet.of(self._propensity.matrix, targets, links, weights)
        stream = study.stream.child("correction").child("effects")
        return SmallNetwork.fit(training_set, np.arange(len(targets)), stream)

    def _inputs(self, others: Floats) -> Floats:
        """The networks' inputs for the study's rows, and then for some others."""
        return np.vstack([self._propensity.matrix, self._propensity.inputs.of(others)])
