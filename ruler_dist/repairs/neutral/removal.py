"""Choosing the correction that removes a model's proxy parts, and checking it on other rows.

Each group gets a step, so that its gap becomes the references'. Where they find that a group's
effect differs from row to row, so does the amount that is taken off.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.correction import Correction
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.fused.small_network import SmallNetwork, TrainingSet
from ruler_dist.proxies.gap_estimator import (
    GapEstimator,
    GroupPair,
    ProxyPart,
    warned_size,
    why_unidentified,
)
from ruler_dist.proxies.propensity import Propensity, as_lists
from ruler_dist.proxies.references import References
from ruler_dist.proxies.score_distribution import ScoreDistribution, shifts_of
from ruler_dist.stats.glm import Link

# Other rows would show a part a little larger or smaller, so a clear one is removed from this
# share of the size that is warned of.
_REMOVED_FROM = 2 / 3
# A step is expected within so many standard deviations of the model's scores.
_MOST_DEVIATIONS = 3
# It may go further by so many times the group's effect, which a model can overlearn.
_MOST_EFFECTS = 1.5
# Gauss-Newton steps. The gaps are nearly linear in the shifts, so a few will do.
_ROUNDS = 6
# By how much more of the rows a correction may depart from the references' decisions.
_HARM = 0.01


class HeldOut(NamedTuple):
    """Rows that nothing was fitted to, their ``groups``, and the model's scores for them."""

    rows: Rows
    groups: Ints
    distribution: ScoreDistribution


class Removal:
    """The proxy parts of a model, on the references' own rows at some ``indices``.

    ``distribution`` has the model's neutral scores for those, and ``against`` each attribute's
    group that the gaps are to. With ``widening``, a part that narrows a gap is left.
    """

    def __init__(
        self,
        references: References,
        indices: Ints,
        distribution: ScoreDistribution,
        against: tuple[int, ...],
        *,
        widening: bool = False,
    ) -> None:
        self._references = references
        self._indices = indices
        self._widening = widening
        self._predictions = references.held_out.take(indices)
        self._distribution = distribution.as_on_new_rows(self._predictions.residuals)
        # A total is kept best on the predictions as they are, and a cut on those for new rows.
        self._offset_source = (
            distribution if distribution.task.is_regression else self._distribution
        )
        distribution, groups = self._distribution, references.groups[indices]
        pairs = [
            GroupPair(attribute_index, group, other)
            for attribute_index, other in enumerate(against)
            for group in np.unique(groups[:, attribute_index]).tolist()
            if group != other
        ]
        pairs = [each for each in pairs if why_unidentified(references, each, groups) is None]
        self._estimator = GapEstimator(
            references,
            self._predictions,
            groups,
            distribution.weights,
            pairs,
            distribution.mean_outcome,
        )
        self._unshifted = distribution.outcomes()
        self._before = self._estimator.parts(self._unshifted)

    @property
    def is_needed(self) -> bool:
        return bool(self._attributes_with(self._before))

    def correction(
        self, propensity: Propensity, names: tuple[str, ...], stream: Stream
    ) -> Correction | None:
        """None if the features that it may read cannot shrink the parts without harm."""
        references, distribution, indices = self._references, self._distribution, self._indices
        rows, memberships = references.rows, references.memberships
        heterogeneity = _EffectHeterogeneity.fit(references, propensity, stream.child("effects"))
        propensities, effects = propensity.held_out[indices], references.effects

        # The references' logits and the model's need not be of one size.
        theirs = self._predictions.neutral + (self._predictions.effects * propensities).sum(axis=1)
        unit = distribution.deviation / (theirs.std() or 1)
        max_step = _MOST_DEVIATIONS * distribution.deviation + _MOST_EFFECTS * unit * np.abs(
            effects
        )
        steps, multiples = np.zeros((2, len(memberships)))
        attribute_indices, parts = set[int](), self._before
        # Correcting for one attribute may bring out a part of another.
        while more := self._attributes_with(parts) - attribute_indices:
            attribute_indices |= more
            is_free = np.isin(memberships.attribute_indices, list(attribute_indices))
            steps = self._steps(steps, propensities, np.zeros(len(indices)), max_step * is_free)
            for attribute_index in attribute_indices:
                own = memberships.attribute_indices == attribute_index
                sizes = effects[own] * propensity.shares[own] * (1 - propensity.shares[own])
                multiple = -steps[own] @ sizes / (effects[own] @ sizes + 1e-12)
                multiples[own] = -np.clip(multiple, 0, _MOST_EFFECTS * unit)
            bound = float((max_step * is_free).max())
            amounts = np.clip(heterogeneity.outputs[indices] * multiples, -bound, bound)
            varying = (amounts * propensities).sum(axis=1)
            steps = self._steps(steps, propensities, varying, max_step * is_free)
            outcomes = distribution.outcomes(varying + propensities @ steps)
            parts = self._estimator.parts(outcomes)
        if _size(parts) >= _size(self._before) or self._harms(outcomes):
            return None
        layers = heterogeneity.network.layers()
        layers[-1] = layers[-1][0] * multiples, layers[-1][1] * multiples
        correction = propensity.correction(steps, as_lists(layers), bound)
        return self._offset_source.with_offset(correction, rows.features[indices], names)

    def holds_on(
        self, held_out_rows: HeldOut, correction: Correction, names: tuple[str, ...]
    ) -> bool:
        """Whether the saved correction leaves the parts on other rows no larger than they were.

        One of them may grow by as much as chance explains, but not all of them together.
        """
        references = self._references
        pairs = [
            p
            for p in self._estimator.pairs
            if not why_unidentified(references, p, held_out_rows.groups)
        ]
        predictions = references.predict(held_out_rows.rows, held_out_rows.groups)
        distribution = held_out_rows.distribution.as_on_new_rows(predictions.residuals)
        estimator = GapEstimator(
            references,
            predictions,
            held_out_rows.groups,
            distribution.weights,
            pairs,
            distribution.mean_outcome,
        )
        shifts = shifts_of(correction, held_out_rows.rows.features, names)
        before, after = (estimator.parts(distribution.outcomes(each)) for each in (0, shifts))
        grown = [
            new
            for old, new in zip(before, after, strict=True)
            if abs(new.value) > max(abs(old.value), self._least_removed)
        ]
        if grown and _size(after) > _size(before):
            return False
        return not any(abs(each.value) > each.half_width for each in grown)

    @property
    def _least_removed(self) -> float:
        is_regression = self._distribution.task.is_regression
        return _REMOVED_FROM * warned_size(
            self._distribution.mean_outcome, is_regression=is_regression
        )

    def _attributes_with(self, parts: list[ProxyPart]) -> set[int]:
        """The attributes that have a part to remove."""
        estimator, attribute_indices = self._estimator, set()
        explained = estimator.contrasts @ estimator.outcomes
        for pair, part, gap in zip(estimator.pairs, parts, explained, strict=True):
            is_left = self._widening and part.value * gap < 0
            is_large = part.is_clear and abs(part.value) > self._least_removed
            # Among many features, some go with the group by chance, but in these rows alone.
            if is_large and not is_left and self._references.can_distinguish(*pair):
                attribute_indices.add(pair.attribute_index)
        return attribute_indices

    def _steps(
        self, steps: Doubles, propensities: Doubles, fixed: Doubles, max_step: Doubles
    ) -> Doubles:
        """Gauss-Newton on the parts, each counted by how sure it is. ``fixed`` is shifted too."""
        estimator, distribution = self._estimator, self._distribution
        standard_errors = np.array([each.half_width / 2 for each in self._before]) + 1e-12
        contrasts = estimator.contrasts / standard_errors[:, None]
        # A step that hardly moves a gap stays small.
        penalty = np.where(max_step > 0, 1 / (max_step + 1e-12) ** 2, 1)
        tried = []
        for _ in range(_ROUNDS):
            shifts = fixed + propensities @ steps
            misses = contrasts @ (distribution.outcomes(shifts) - estimator.outcomes)
            tried.append((misses @ misses + penalty @ steps**2, steps))
            slopes = estimator.slopes(contrasts, distribution.rates(shifts), propensities) * (
                max_step > 0
            )
            curvature = slopes.T @ slopes + np.diag(penalty)
            move = np.linalg.solve(curvature, misses @ slopes + penalty * steps)
            steps = np.clip(steps - move, -max_step, max_step)
        return min(tried, key=lambda each: each[0])[1]

    def _harms(self, outcomes: Doubles) -> bool:
        """Whether the gaps were closed at the cost of judging people worse."""
        wanted, weights = self._estimator.outcomes, self._distribution.weights
        before, after = (
            np.average(np.abs(each - wanted), weights=weights)
            for each in (self._unshifted, outcomes)
        )
        is_regression = self._distribution.task.is_regression
        return bool(after - before > _HARM * (np.abs(wanted).mean() if is_regression else 1))


def _size(parts: list[ProxyPart]) -> float:
    return sum((each.value / (each.half_width + 1e-12)) ** 2 for each in parts)


@dataclass(frozen=True)
class _EffectHeterogeneity:
    """A network for how far each row's effects lie from the usual ones, and its ``outputs``."""

    network: SmallNetwork
    outputs: Doubles

    @classmethod
    def fit(
        cls, references: References, propensity: Propensity, stream: Stream
    ) -> "_EffectHeterogeneity":
        targets = references.held_out.effects - references.effects
        links, weights = [Link.IDENTITY] * targets.shape[1], np.ones(len(targets))
        training_set = TrainingSet.of(propensity.matrix, targets, links, weights)
        network = SmallNetwork.fit(training_set, np.arange(len(targets)), stream)
        return cls(network, network(propensity.matrix))
