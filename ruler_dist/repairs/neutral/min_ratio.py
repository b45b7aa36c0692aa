"""``repair.min_ratio``: carrying a correction on until every group reaches a ratio.

The shift that narrows a gap at the least cost follows each person's chance of being in the one
group, over its share, less the same for the other. Each pair of groups that falls short gets a
multiple of its shift. The multiples are set in turn, each to the least that will do beside the
others, until none has to change.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.measure.groups.reference import LEAST_REFERENCE_SHARE
from ruler_dist.proxies.gap_estimator import GroupPair
from ruler_dist.proxies.memberships import LEAST_GROUP, Memberships
from ruler_dist.stats.tally import tally

# Beyond so many standard deviations of the model's scores, the shift alone would decide.
_MOST_DEVIATIONS = 4
# Pairs whose aims conflict would take turns for ever.
_MOST_ROUNDS = 30
# A bisection of so many steps finds a shift to a thousandth of the scores' standard deviation.
_HALVINGS = 12
# A pair goes this share of the way on to 1, so that the next pair's shift does not undo it.
_SPARE = 0.02


class Ratio(NamedTuple):
    value: float
    pair: GroupPair


class Ratios:
    """The ratios of some rows' ``groups``, which are (rows, attributes). Small groups have none.

    ``allowed`` has, for each attribute, the groups that may be its reference.
    """

    def __init__(
        self,
        groups: Ints,
        weights: Doubles,
        allowed: tuple[tuple[int, ...], ...],
        *,
        low_is_better: bool,
    ) -> None:
        self._groups = groups
        self._weights = weights
        self._allowed = allowed
        self.low_is_better = low_is_better

    def lowest(self, outcomes: Doubles) -> Ratio | None:
        """None if no attribute has two groups that are large enough."""
        return min(self._all(outcomes), default=None)

    def shortfall(self, target: float, outcomes: Doubles) -> float:
        """By how much the lowest ratio misses a target."""
        lowest = self.lowest(outcomes)
        return 0 if lowest is None else max(0, target - lowest.value)

    def of(self, pair: GroupPair, outcomes: Doubles) -> float:
        means = self._means(pair.attribute_index, outcomes)
        return self._ratio(means[pair.group], means[pair.against])

    def _all(self, outcomes: Doubles) -> Iterator[Ratio]:
        for attribute_index, own in enumerate(self._groups.T):
            rows, means = (
                np.bincount(own[own >= 0], minlength=1),
                self._means(attribute_index, outcomes),
            )
            judged = np.flatnonzero(rows >= LEAST_GROUP).tolist()
            references = [each for each in judged if each in self._allowed[attribute_index]]
            if len(self._allowed[attribute_index]) > 1:
                references = [
                    each for each in references if rows[each] >= LEAST_REFERENCE_SHARE * rows.sum()
                ]
            for against in references:
                for group in judged:
                    if group != against:
                        ratio = self._ratio(means[group], means[against])
                        yield Ratio(ratio, GroupPair(attribute_index, group, against))

    def _means(self, attribute_index: int, outcomes: Doubles) -> Doubles:
        groups = self._groups[:, attribute_index]
        totals, sizes = tally(groups, groups.max() + 2, (self._weights * outcomes, self._weights)).T
        return np.asarray(totals / (sizes + 1e-300))

    def _ratio(self, own: float, other: float) -> float:
        if self.low_is_better:
            own, other = other, own
        return float(own / other) if other > 0 else 1


class Shifting(NamedTuple):
    """What a step for each listed group does to some rows.

    ``propensities`` is (rows, listed groups), less the groups' ``shares``. ``outcomes`` gives those
    of the rows for some shifts, at the model's mean outcome. Its scores have this ``deviation``.
    """

    memberships: Memberships
    shares: Doubles
    propensities: Doubles
    outcomes: Callable[[Doubles], Doubles]
    deviation: float


def steps_to(target: float, ratios: Ratios, shifting: Shifting) -> Doubles:
    """The steps under which the lowest ratio reaches a target, or comes nearest to it."""
    propensities = shifting.propensities
    by_pair: dict[GroupPair, Doubles] = {}
    steps, tried = np.zeros(len(shifting.shares)), []
    for _ in range(_MOST_ROUNDS):
        lowest = ratios.lowest(shifting.outcomes(propensities @ steps))
        if lowest is None or lowest.value >= target:
            return steps
        tried.append((lowest.value, steps))
        by_pair.setdefault(lowest.pair, np.zeros_like(steps))
        # What one pair needs may have become too much since another was helped.
        for pair in [lowest.pair, *(each for each in by_pair if each != lowest.pair)]:
            others = steps - by_pair[pair]
            by_pair[pair] = _least_steps(pair, target, propensities @ others, ratios, shifting)
            steps = others + by_pair[pair]
    return max(tried, key=lambda each: each[0])[1]


def _least_steps(
    pair: GroupPair, target: float, shifts: Doubles, ratios: Ratios, shifting: Shifting
) -> Doubles:
    """Those that, on top of some ``shifts``, bring one pair a little above the target."""
    direction = _direction(pair, target, shifting) * (-1 if ratios.low_is_better else 1)
    moves = shifting.propensities @ direction

    def is_enough(multiple: float) -> bool:
        ratio = ratios.of(pair, shifting.outcomes(shifts + multiple * moves))
        return ratio >= target + _SPARE * (1 - target)

    if is_enough(0) or not moves.std():
        return 0 * direction
    short, enough = 0.0, _MOST_DEVIATIONS * shifting.deviation / moves.std()
    for _ in range(_HALVINGS):
        middle = (short + enough) / 2
        short, enough = (short, middle) if is_enough(middle) else (middle, enough)
    return np.asarray(enough * direction)


def _direction(pair: GroupPair, target: float, shifting: Shifting) -> Doubles:
    """The steps that raise one group against the other."""
    memberships, shares = shifting.memberships, shifting.shares
    direction, is_of_attribute = (
        np.zeros(len(shares)),
        memberships.attribute_indices == pair.attribute_index,
    )
    for group, factor in ((pair.group, 1), (pair.against, -target)):
        if group == memberships.largest[pair.attribute_index]:  # It is whoever is in no other.
            direction[is_of_attribute] -= factor / (1 - shares[is_of_attribute].sum())
        elif memberships.has(pair.attribute_index, group):
            index = memberships.listed.index((pair.attribute_index, group))
            direction[index] += factor / shares[index]
    return direction
