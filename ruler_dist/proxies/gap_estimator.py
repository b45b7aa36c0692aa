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
from ruler_dist.stats.glm import Link
from ruler_dist.stats.selection import crossing_rates, selection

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
        self.outcomes = self._outcomes_of(predictions.neutral)
        self._second_outcomes = self._outcomes_of(predictions.second_opinion)
        self._z = NormalDist().inv_cdf(1 - 0.025 / max(1, len(pairs)))
        #: (pairs, rows): these times the rows' outcomes are the gaps.
        self.contrasts = np.zeros((len(pairs), len(weights)))
        for index, (attribute_index, *both) in enumerate(pairs):
            for group, sign in zip(both, (1, -1), strict=True):
                own = weights * (groups[:, attribute_index] == group)
                self.contrasts[index] += sign * own / (own.sum() or 1)
        slopes = self.slopes(self.contrasts, self._rates(predictions.neutral), predictions.design)
        by_labels = ((slopes @ references.covariance) * slopes).sum(axis=1)
        members = np.array([self._outcomes_of(each) for each in predictions.members.T])
        self._variance = by_labels + (members @ self.contrasts.T).var(axis=0, ddof=1)

    def parts(
        self, outcomes: Doubles, memorised: Doubles | None = None, design_effect: float = 1
    ) -> list[ProxyPart]:
        """Of a model whose neutral score gives these outcomes, so much of each ``memorised``."""
        memorised = np.zeros(len(outcomes)) if memorised is None else memorised
        excess = outcomes - self.outcomes
        overall, parts = excess.var(), []
        if self._transform.link == Link.LOGIT:
            overall += _IMAGINED_DISAGREEMENTS / len(excess)
        for contrast, variance in zip(self.contrasts, self._variance, strict=True):
            for side in (contrast > 0, contrast < 0):
                own, shares = excess[side], np.abs(contrast[side])
                # A group of a few rows that all agree is no surer than the rows as a whole.
                squares = shares**2 @ (own - shares @ own) ** 2
                variance += design_effect * max(squares, overall * shares @ shares)
            half_width = self._z * math.sqrt(variance)
            value, learnt = float(contrast @ excess), float(contrast @ memorised)
            disagreement = float(contrast @ (self.outcomes - self._second_outcomes))
            parts.append(ProxyPart(value, half_width, learnt, disagreement))
        return parts

    def slopes(self, contrasts: Doubles, rates: Doubles, moves: Doubles) -> Doubles:
        """The gaps' derivatives along each column of ``moves``, with the mean outcome held.

        ``rates`` says how fast each row's outcome changes with its score.
        """
        centred = moves - np.average(moves, axis=0, weights=rates * self.weights + 1e-300)
        return np.asarray((contrasts * rates) @ centred)

    def _outcomes_of(self, scores: Doubles) -> Doubles:
        link = self._transform.link
        if link == Link.LOGIT:
            return selection(scores, self.mean_outcome, self.weights)
        amounts = link.mean(scores) * self._transform.unit
        mean = np.average(amounts, weights=self.weights)
        return np.asarray(
            amounts * self.mean_outcome / mean
            if link == Link.LOG
            else amounts + self.mean_outcome - mean
        )

    def _rates(self, scores: Doubles) -> Doubles:
        if self._transform.link == Link.LOGIT:
            return crossing_rates(scores, self.mean_outcome)
        if self._transform.link == Link.LOG:
            return np.abs(self.outcomes)
        return np.full(len(scores), self._transform.unit)
