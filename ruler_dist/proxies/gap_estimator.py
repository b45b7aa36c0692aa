"""The proxy part of a gap: the gap of a model's neutral score, less that of the references'.

An *outcome* is what a group's mean is taken of: 1 for a row that is selected, or its amount.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.proxies.reference_fit import ReferencePredictions
from ruler_dist.proxies.references import References
from ruler_dist.proxies.score_distribution import OutcomeRule, Rescaling
from ruler_dist.stats.glm import Link
from ruler_dist.stats.moments import Moments
from ruler_dist.stats.selection import Cut, crossing_rates

# A proxy part of three points, or 3% of the mean amount, is large enough to act on.
_WARNED_PART = 0.03
# Where few are selected, a tenth of the selection rate already is.
_WARNED_SHARE = 0.1
# A repair may leave five points, or 5% of the amounts' size. Less would take vast tables to show.
_LIMIT = 0.05
# Where few are selected, or few are not, it may leave a quarter of their share.
_LIMIT_SHARE = 0.25
# Above this, the groups hardly overlap, so no comparison of like with like is left.
_FIXED_AUC = 0.995
# Large groups still overlap enough, if their rows times one less the AUC come to this many.
_LEAST_OVERLAP = 4
# Beyond this, what seems to be overlap may only be the propensity's own error.
_MOST_AUC = 0.999
# Few rows may all agree by chance, so this many that do not are imagined, as Agresti and Coull do.
_IMAGINED_DISAGREEMENTS = 2
# A normal interval means little on fewer rows of a group.
_LEAST_JUDGED = 10


class GroupPair(NamedTuple):
    """Two groups of the attribute at ``attribute_index``, whose gap is in question."""

    attribute_index: int
    group: int
    against: int


class GroupMoments(dict[tuple[int, int], Doubles]):
    """Those of some differences in outcome, by an attribute's index and a group. They add up."""

    @classmethod
    def of(cls, differences: Doubles, groups: Ints, weights: Doubles) -> "GroupMoments":
        found = cls()
        for attribute_index, own in enumerate(groups.T):
            numbers, cells = np.unique(own, return_inverse=True)
            sums = Moments.by_cell(cells, len(numbers), differences, weights)
            found |= {(attribute_index, n): s for n, s in zip(numbers.tolist(), sums, strict=True)}
        return found

    def __add__(self, other: "GroupMoments") -> "GroupMoments":
        both = {key: self[key] + other[key] for key in self.keys() & other.keys()}
        return GroupMoments({**self, **other, **both})

    @property
    def everyone(self) -> Moments:
        return Moments.of(np.array([self[key] for key in sorted(self) if key[0] == 0]))

    def sides(self, pair: GroupPair) -> list[Moments]:
        """Those of its two groups that have any weight."""
        keys = ((pair.attribute_index, each) for each in (pair.group, pair.against))
        sides = (Moments.of(self[key]) for key in keys if key in self)
        return [each for each in sides if each.w]

    def gap(self, pair: GroupPair) -> float:
        """The difference of two groups' means, or 0 if the rows lack one of them."""
        sides = self.sides(pair)
        return sides[0].mean - sides[1].mean if len(sides) == 2 else 0


class ProxyPart(NamedTuple):
    """A proxy part, and how far its interval reaches to each side by chance.

    A model that was fitted to the judged rows has learnt their labels by heart, and with them
    something of their groups. That much of the ``value`` is ``memorised``: new rows would lack it.
    Against the references' second opinion, the value would be higher by the ``disagreement``.
    """

    value: float
    half_width: float
    memorised: float
    disagreement: float = 0

    @property
    def on_new_rows(self) -> float:
        return self.value - self.memorised

    @property
    def interval(self) -> tuple[float, float]:
        low = min(self.value, self.on_new_rows) + min(self.disagreement, 0)
        high = max(self.value, self.on_new_rows) + max(self.disagreement, 0)
        return low - self.half_width, high + self.half_width

    @property
    def is_clear(self) -> bool:
        low, high = self.interval
        return low > 0 or high < 0


def warned_size(mean_outcome: float, *, is_regression: bool) -> float:
    """The part that is warned of, for a selection rate or a mean prediction."""
    if is_regression:
        return _WARNED_PART * abs(mean_outcome)
    return min(_WARNED_PART, _WARNED_SHARE * mean_outcome)


def proxy_limit(outcomes: Doubles, weights: Doubles, *, is_regression: bool) -> float:
    """The largest part that a repair may leave, for some rows' outcomes."""
    mean = float(np.average(outcomes, weights=weights))
    if not is_regression:
        return min(_LIMIT, _LIMIT_SHARE * min(mean, 1 - mean))
    if outcomes.min() > 0:
        return _LIMIT * mean
    return _LIMIT * math.sqrt(np.average((outcomes - mean) ** 2, weights=weights))


def why_unidentified(references: References, pair: GroupPair, groups: Ints) -> str | None:
    """Why a pair's part cannot be told on rows of these ``groups``, if it cannot."""
    for group in (pair.group, pair.against):
        if not references.memberships.has(pair.attribute_index, group):
            return "a group has too few rows to learn from"
        if np.count_nonzero(groups[:, pair.attribute_index] == group) < _LEAST_JUDGED:
            return "a group has too few of the measured rows"
    learnt = references.groups[:, pair.attribute_index]
    rows = min(np.count_nonzero(learnt == group) for group in (pair.group, pair.against))
    if (auc := references.auc(*pair)) > np.clip(1 - _LEAST_OVERLAP / rows, _FIXED_AUC, _MOST_AUC):
        return (
            f"the other features all but fix the group (AUC {auc:.3f}), so no data can tell "
            "their effect from its own"
        )
    return None


class GapEstimator:
    """A model's gaps between ``pairs``, against the references', at one ``mean_outcome``.

    The mean outcome is the share that is selected, or the mean amount. The pairs' intervals hold
    together.
    """

    def __init__(
        self,
        references: References,
        predictions: ReferencePredictions,
        groups: Ints,
        weights: Doubles,
        pairs: list[GroupPair],
        mean_outcome: float,
    ) -> None:
        self.pairs, self.mean_outcome, self.weights = pairs, mean_outcome, weights
        self._transform = references.transform
        self._groups = groups
        self.outcomes = self._outcomes_of(predictions.neutral)
        self._second_outcomes = self._outcomes_of(predictions.second_opinion)
        #: For any other rows: those of the references' neutral score, and of their second opinion.
        self.rules = self._rule(predictions.neutral), self._rule(predictions.second_opinion)
        self._z = NormalDist().inv_cdf(1 - 0.025 / max(1, len(pairs)))
        #: (pairs, rows): these times the rows' outcomes are the gaps.
        self.contrasts = np.zeros((len(pairs), len(weights)))
        for index, (attribute_index, *both) in enumerate(pairs):
            for group, sign in zip(both, (1, -1), strict=True):
                own = weights * (groups[:, attribute_index] == group)
                self.contrasts[index] += sign * own / (own.sum() or 1)
        slopes = self.slopes(
            self.contrasts, self._rates(predictions.neutral), predictions.derivatives
        )
        by_labels = ((slopes @ references.covariance) * slopes).sum(axis=1)
        members = np.array([self._outcomes_of(each) for each in predictions.members.T])
        self._variance = by_labels + (members @ self.contrasts.T).var(axis=0, ddof=1)

    def parts(
        self, outcomes: Doubles, memorised: Doubles | None = None, design_effect: float = 1
    ) -> list[ProxyPart]:
        """Of a model whose neutral score gives these outcomes, so much of each ``memorised``."""
        excess, disagreement = (
            GroupMoments.of(each, self._groups, self.weights)
            for each in (outcomes - self.outcomes, self.outcomes - self._second_outcomes)
        )
        return self.parts_of_sums(excess, disagreement, memorised, design_effect)

    def parts_of_sums(
        self,
        excess: GroupMoments,
        disagreement: GroupMoments,
        memorised: Doubles | None,
        design_effect: float,
    ) -> list[ProxyPart]:
        """The same from sums, which may be over all the rows of which its own are a sample.

        ``excess`` is of the model's outcomes less the references'. ``disagreement`` is of theirs
        less those of their second opinion.
        """
        overall, parts = excess.everyone.variance, []
        if self._transform.link == Link.LOGIT:
            overall += _IMAGINED_DISAGREEMENTS / excess.everyone.rows
        for pair, contrast, variance in zip(
            self.pairs, self.contrasts, self._variance, strict=True
        ):
            for side in excess.sides(pair):
                # A group of a few rows that all agree is no surer than the rows as a whole.
                variance += design_effect * max(side.variance_of_mean, overall / side.size)
            learnt = 0 if memorised is None else float(contrast @ memorised)
            half_width = self._z * math.sqrt(variance)
            parts.append(ProxyPart(excess.gap(pair), half_width, learnt, disagreement.gap(pair)))
        return parts

    def slopes(self, contrasts: Doubles, rates: Doubles, moves: Doubles) -> Doubles:
        """The gaps' derivatives along each column of ``moves``, with the mean outcome held.

        ``rates`` says how fast each row's outcome changes with its score.
        """
        centred = moves - np.average(moves, axis=0, weights=rates * self.weights + 1e-300)
        return np.asarray((contrasts * rates) @ centred)

    def _outcomes_of(self, scores: Doubles) -> Doubles:
        return self._rule(scores)(self._transform.values(scores))

    def _rule(self, scores: Doubles) -> OutcomeRule:
        link, values = self._transform.link, self._transform.values(scores)
        if link == Link.LOGIT:
            return Cut.of(values, self.mean_outcome, self.weights)
        mean = float(np.average(values, weights=self.weights))
        if link == Link.LOG:
            return Rescaling(factor=self.mean_outcome / mean)
        return Rescaling(shift=self.mean_outcome - mean)

    def _rates(self, scores: Doubles) -> Doubles:
        if self._transform.link == Link.LOGIT:
            return crossing_rates(scores, self.mean_outcome, self.weights)
        if self._transform.link == Link.LOG:
            return np.abs(self.outcomes)
        return np.full(len(scores), self._transform.unit)
