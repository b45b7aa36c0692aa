"""The aim that no proxy part is left: each group's gap is to be that of the references."""

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.proxies.gap_estimator import (
    GapEstimator,
    GroupPair,
    warned_size,
    why_unidentified,
)
from ruler_dist.proxies.reference_fit import ReferencePredictions
from ruler_dist.proxies.references import References
from ruler_dist.proxies.score_distribution import ScoreDistribution
from ruler_dist.repairs.solver.problem import Constraints

# Other rows would show a part a little larger or smaller, so a clear one is removed from this
# share of the size that is warned of.
_REMOVED_FROM = 2 / 3
# A part is removed to within this share of its interval's half-width. Less would be chasing noise.
_TOLERANCE = 0.125
# Of a part that is as large as its interval's half-width, this share is left: the James-Stein rule.
_SHRINKAGE = 0.25
# A model can overlearn a group's effect, so up to this multiple of it may be taken off.
_MOST_EFFECTS = 1.5
# The multiples that are tried, which leaves the solver a hundredth of the effect to make up.
_MULTIPLES = 76
# By how much more of the rows a correction may depart from the references' decisions.
_HARM = 0.01


class NoProxyPart:
    """For rows of these ``groups``, with gaps ``against`` one group of each attribute.

    With ``may_narrow``, a gap may be smaller than the references' without counting as a part.
    """

    def __init__(
        self,
        references: References,
        predictions: ReferencePredictions,
        groups: Ints,
        distribution: ScoreDistribution,
        against: tuple[int, ...],
        *,
        may_narrow: bool,
    ) -> None:
        self._references, self._predictions = references, predictions
        self._distribution = distribution
        pairs = [
            GroupPair(attribute_index, group, other)
            for attribute_index, other in enumerate(against)
            for group in np.unique(groups[:, attribute_index]).tolist()
            if group != other
        ]
        pairs = [each for each in pairs if why_unidentified(references, each, groups) is None]
        self._estimator = estimator = GapEstimator(
            references, predictions, groups, distribution.weights, pairs, distribution.mean_outcome
        )
        gaps = np.einsum("pr,r->p", estimator.contrasts, estimator.outcomes)
        self._lowest, self._highest = (-abs(gaps), abs(gaps)) if may_narrow else (gaps, gaps)
        self._unshifted = distribution.outcomes()
        self._parts = estimator.parts(self._unshifted)
        self._half_widths = np.array([part.half_width for part in self._parts]) + 1e-12
        is_regression = distribution.task.is_regression
        warned = warned_size(distribution.mean_outcome, is_regression=is_regression)
        self._least_removed = _REMOVED_FROM * warned
        excesses = self._excesses(self._unshifted)
        self._is_clear = abs(excesses) > np.maximum(self._half_widths, self._least_removed)
        # Among many features, some go with the group by chance, but in these rows alone.
        can_distinguish = np.array([references.can_distinguish(*pair) for pair in pairs], np.bool_)
        self._is_removed = self._is_clear & can_distinguish
        self._attributes = np.array([pair.attribute_index for pair in pairs], np.int64)

    def why_unneeded(self) -> str | None:
        """Why no correction is called for, if none is."""
        if self._is_removed.any():
            return None
        if self._is_clear.any():
            return "the other features tell the group no better than chance"
        if not self._parts:
            return "no group's part can be told on the training rows"
        return "the training rows showed no clear part"

    def constraints(self) -> Constraints:
        """A clear part must go. One that is not may stay, but must not become clear."""
        sizes = abs(self._excesses(self._unshifted))
        # Where one group's part is clear, the others' of that attribute are likely real too.
        is_suspect = np.isin(self._attributes, self._attributes[self._is_removed])
        room = np.maximum(self._half_widths, self._least_removed)
        room = np.where(is_suspect, self._half_widths / 2, np.maximum(room, sizes))
        # A part that only just stands out is likely overstated, so less of it is removed.
        left = _SHRINKAGE * self._half_widths**2 / np.maximum(sizes, self._half_widths)
        room = np.where(self._is_removed, left, room)
        one = np.eye(len(room))
        return Constraints(
            self._estimator.contrasts,
            np.vstack([one, -one]),
            np.concatenate([self._lowest - room, -self._highest - room]),
            np.tile(_TOLERANCE * self._half_widths, 2),
        )

    def anchor(self) -> Doubles:
        """Each row's shift that takes off its groups' effects, times its propensities.

        That is where a model that cannot see an attribute puts its effect. So closing the gaps by
        such shifts leaves the rest of its judgement alone, at any threshold.
        """
        predictions, distribution = self._predictions, self._distribution
        propensities = predictions.propensities - predictions.propensities.mean(axis=0)
        effects = predictions.effects * propensities
        # The references' logits and the model's need not be of one size.
        unit = distribution.deviation / ((predictions.neutral + effects.sum(axis=1)).std() or 1)
        shifts = np.zeros(len(effects))
        for attribute in np.unique(self._attributes[self._is_removed]):
            is_own = self._references.memberships.attribute_indices == attribute
            direction = -unit * effects[:, is_own].sum(axis=1)
            tried = (
                shifts + each * direction for each in np.linspace(0, _MOST_EFFECTS, _MULTIPLES)
            )
            shifts = min(tried, key=lambda each: self._size(distribution.outcomes(each)))
        return shifts

    def why_no_better(self, outcomes: Doubles) -> str | None:
        """Why a correction with these outcomes is not worth making, if it is not."""
        if self._size(outcomes) >= self._size(self._unshifted):
            return "no change that the model allows would shrink the proxy part"
        wanted, weights = self._estimator.outcomes, self._distribution.weights
        before, after = (
            np.average(abs(each - wanted), weights=weights) for each in (self._unshifted, outcomes)
        )
        unit = abs(wanted).mean() if self._distribution.task.is_regression else 1
        if after - before > _HARM * unit:
            return "closing the gap would have judged people worse"
        return None

    def _excesses(self, outcomes: Doubles) -> Doubles:
        """By how much each gap lies outside of what is allowed."""
        gaps = np.einsum("pr,r->p", self._estimator.contrasts, outcomes)
        return np.asarray(gaps - np.clip(gaps, self._lowest, self._highest))

    def _size(self, outcomes: Doubles) -> float:
        return float(((self._excesses(outcomes) / self._half_widths) ** 2).sum())
