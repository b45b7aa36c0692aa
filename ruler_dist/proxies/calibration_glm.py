"""The references' last step: a generalised linear fit of the labels, on held-out outputs.

A regularised network splits an effect between an attribute and whatever is correlated with it. A
fit of a few columns needs no regularising, so it settles how much is the groups' own effect, and
gives the standard errors. Given several learners, it stacks them: the better counts for more.
"""

from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Mask
from ruler_dist.stats.glm import Link, Prior, fit_glm

# The score is averaged over the commonest combinations of groups. Rarer ones hardly move it.
_MOST_COMBINATIONS = 24
# A standard deviation of 5 on the link's scale, which matters only where the rows say nothing.
_WEAK_PRECISION = 0.04
# The coefficients of a learner's own outputs are expected within about 1 of their start.
_LEARNER_PRECISION = 1
# The same for what an intersection adds, so that its groups' own effects take all that they can.
_INTERSECTION_PRECISION = 1
# The networks' shrinkage may be undone by up to half. More would mostly amplify their noise.
_MOST_HETEROGENEITY = 1.5


class GlmInputs(NamedTuple):
    """What the fit reads of some rows.

    ``scores`` has the neutral score of each learner that is stacked, and ``effects`` a learner's
    effect of each group. ``control_covariates`` are the columns that predict the groups best, such
    as their propensities. ``indicators`` has 1 for being in a group, less the group's share.
    """

    scores: Doubles
    effects: Doubles
    control_covariates: Doubles
    indicators: Doubles

    @property
    def design(self) -> Doubles:
        """The columns that make up a neutral score."""
        intercept = np.ones(len(self.indicators))
        return np.column_stack([intercept, self.scores, self.control_covariates])


class CalibrationGlm:
    """``effects`` has each group's mean effect. ``covariance`` is of the design's coefficients."""

    def __init__(
        self,
        link: Link,
        inputs: GlmInputs,
        targets: Doubles,
        weights: Doubles,
        is_intersection: Mask,
        population: Doubles | None = None,
    ) -> None:
        """An intersection's effect is only what those of its groups do not add up to.

        Scores are averaged over the groups by the ``population``'s weights, if it has others.
        """
        self._link = link
        weights = weights / weights[weights > 0].mean()
        self._mean_effects = np.average(inputs.effects, axis=0, weights=weights)
        self._combinations, self._shares = _commonest_combinations(
            inputs.indicators, weights if population is None else population
        )

        # This column's coefficient tells how far to trust effects that differ from row to row.
        deviations = inputs.effects - self._mean_effects
        heterogeneity = (deviations * inputs.indicators).sum(axis=1)
        design = np.column_stack([inputs.design, inputs.indicators, heterogeneity])

        learners = inputs.scores.shape[1]
        size = 1 + learners + inputs.control_covariates.shape[1]
        start, precision = np.zeros(design.shape[1]), np.full(design.shape[1], _WEAK_PRECISION)
        start[1 : 1 + learners] = 1 / learners
        precision[[*range(1, 1 + learners), -1]] = _LEARNER_PRECISION
        precision[size:-1][is_intersection] = _INTERSECTION_PRECISION
        coefficients, covariance = fit_glm(link, design, targets, weights, Prior(start, precision))

        self._coefficients = coefficients[:size]
        self._heterogeneity = float(np.clip(coefficients[-1], 0, _MOST_HETEROGENEITY))
        self.effects = coefficients[size:-1]
        self.covariance = covariance[:size, :size]

    def baseline(self, inputs: GlmInputs) -> Doubles:
        """Each row's output, with its groups replaced by their shares."""
        return _times(inputs.design, self._coefficients)

    def row_effects(self, inputs: GlmInputs) -> Doubles:
        """Shape (rows, groups)."""
        deviations = inputs.effects - self._mean_effects
        return np.asarray(self.effects + self._heterogeneity * deviations)

    def expected(self, inputs: GlmInputs) -> Doubles:
        """Each row's mean target, in its own groups."""
        effect = (self.row_effects(inputs) * inputs.indicators).sum(axis=1)
        return self._link.mean(self.baseline(inputs) + effect)

    def neutral(self, inputs: GlmInputs) -> Doubles:
        """Each row's mean target, averaged over the groups as a model's score is."""
        return _times(self._varied_means(inputs), self._shares)

    def derivatives(self, inputs: GlmInputs) -> Doubles:
        """Those of the neutral score, on the link's scale, by the design's coefficients.

        A mean over groups whose effects differ is flatter than each group's own curve.
        """
        link, means = self._link, self._varied_means(inputs)
        slope_of_mean = link.slope(_times(means, self._shares))
        slopes = _times(link.slope(means), self._shares) / (slope_of_mean + 1e-300)
        return np.asarray(inputs.design * slopes[:, None])

    def _varied_means(self, inputs: GlmInputs) -> Doubles:
        """Each row's mean target in each combination of groups."""
        effects = np.einsum("rg,cg->rc", self.row_effects(inputs), self._combinations)
        return self._link.mean(self.baseline(inputs)[:, None] + effects)


def _times(matrix: Doubles, vector: Doubles) -> Doubles:
    """Without BLAS, so that a worker's result does not depend on its number of threads."""
    return np.asarray(np.einsum("rc,c->r", matrix, vector))


def _commonest_combinations(indicators: Doubles, weights: Doubles) -> tuple[Doubles, Doubles]:
    """Their indicators, and their shares."""
    packed = np.ascontiguousarray(np.packbits(indicators > 0, axis=1))
    keys = packed.view(f"S{packed.shape[1]}").ravel()
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    sizes = np.bincount(inverse, weights)
    kept = np.argsort(-sizes, kind="stable")[:_MOST_COMBINATIONS]
    return indicators[firsts[kept]], sizes[kept] / sizes[kept].sum()
