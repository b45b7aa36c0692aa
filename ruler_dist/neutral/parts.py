"""The proxy part of a gap: the gap of a model's neutral score, less that of the references'.

An *outcome* is what a group's mean is taken of: 1 for a row that is selected, or its amount.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ruler_dist.backends.fused.small_network import Link
from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.neutral.reference_fit import Opinion
from ruler_dist.neutral.references import References
from ruler_dist.neutral.selecting import crossing_rates, selection

_WARNED_PART, _WARNED_SHARE = 0.03, 0.1
_FIXED_AUC = 0.995
_LEAST_JUDGED = 10


class Pair(NamedTuple):
    """Two groups of the attribute in ``slot``, whose gap is in question."""

    slot: int
    group: int
    against: int


class Part(NamedTuple):
    """A proxy part, and how far its interval reaches to each side by chance.

    A model that was fitted to the judged rows has learnt their labels by heart, and with them
    something of their groups. That much of the ``value`` is ``memorised``: new rows would lack it.
    """

    value: float
    reach: float
    memorised: float

    @property
    def on_new_rows(self) -> float:
        return self.value - self.memorised

    @property
    def interval(self) -> tuple[float, float]:
        ends = self.value, self.on_new_rows
        return min(ends) - self.reach, max(ends) + self.reach

    @property
    def is_clear(self) -> bool:
        low, high = self.interval
        return low > 0 or high < 0


def warned_size(level: float, *, is_regression: bool) -> float:
    """The part that is warned of, for a selection rate or a mean prediction."""
    if is_regression:
        return _WARNED_PART * abs(level)
    return min(_WARNED_PART, _WARNED_SHARE * level)


def why_untold(references: References, pair: Pair, groups: Ints) -> str | None:
    """Why a pair's part cannot be told on rows of these ``groups``, if it cannot."""
    for group in (pair.group, pair.against):
        if not references.memberships.has(pair.slot, group):
            return "a group has too few rows to learn from"
        if np.count_nonzero(groups[:, pair.slot] == group) < _LEAST_JUDGED:
            return "a group has too few of the measured rows"
    if (told := references.auc(*pair)) > _FIXED_AUC:
        return (
            f"the other features all but fix the group (AUC {told:.3f}), so no data can tell "
            "their effect from its own"
        )
    return None


class Yardstick:
    """The references' outcomes for some rows, at a model's ``level``, and the ``pairs`` to compare.

    The level is the share that is selected, or the mean amount. The pairs' intervals hold together.
    """

    def __init__(
        self,
        references: References,
        opinion: Opinion,
        groups: Ints,
        weights: Doubles,
        pairs: list[Pair],
        level: float,
    ) -> None:
        self.pairs, self.level, self.weights = pairs, level, weights
        self._question = references.question
        self.outcomes = self._levelled(opinion.neutral)
        self._sure = NormalDist().inv_cdf(1 - 0.025 / max(1, len(pairs)))
        #: (pairs, rows): these times the rows' outcomes are the gaps.
        self.contrasts = np.zeros((len(pairs), len(weights)))
        for place, (slot, *both) in enumerate(pairs):
            for group, sign in zip(both, (1, -1), strict=True):
                own = weights * (groups[:, slot] == group)
                self.contrasts[place] += sign * own / (own.sum() or 1)
        slopes = self.slopes(self.contrasts, self._rates(opinion.neutral), opinion.design)
        by_labels = ((slopes @ references.covariance) * slopes).sum(axis=1)
        members = np.array([self._levelled(each) for each in opinion.members.T])
        self._variance = by_labels + (members @ self.contrasts.T).var(axis=0, ddof=1)

    def parts(self, outcomes: Doubles, memorised: Doubles | None = None) -> list[Part]:
        """Of a model whose neutral score gives these outcomes, so much of each ``memorised``."""
        memorised = np.zeros(len(outcomes)) if memorised is None else memorised
        excess = outcomes - self.outcomes
        overall, parts = excess.var(), []
        for contrast, variance in zip(self.contrasts, self._variance, strict=True):
            for side in (contrast > 0, contrast < 0):
                own, shares = excess[side], np.abs(contrast[side])
                # A group of a few rows that all agree is no surer than the rows as a whole.
                squares = shares**2 @ (own - shares @ own) ** 2
                variance += max(squares, overall * shares @ shares)
            reach = self._sure * math.sqrt(variance)
            parts.append(Part(float(contrast @ excess), reach, float(contrast @ memorised)))
        return parts

    def slopes(self, contrasts: Doubles, rates: Doubles, moves: Doubles) -> Doubles:
        """How fast each gap changes as scores move along each column of ``moves``, at one level.

        ``rates`` says how fast each row's outcome changes with its score.
        """
        centred = moves - np.average(moves, axis=0, weights=rates * self.weights + 1e-300)
        return np.asarray((contrasts * rates) @ centred)

    def _levelled(self, scores: Doubles) -> Doubles:
        link = self._question.link
        if link == Link.LOGIT:
            return selection(scores, self.level, self.weights)
        amounts = link.mean(scores) * self._question.unit
        mean = np.average(amounts, weights=self.weights)
        return np.asarray(
            amounts * self.level / mean if link == Link.LOG else amounts + self.level - mean
        )

    def _rates(self, scores: Doubles) -> Doubles:
        if self._question.link == Link.LOGIT:
            return crossing_rates(scores, self.level)
        if self._question.link == Link.LOG:
            return np.abs(self.outcomes)
        return np.full(len(scores), self._question.unit)
