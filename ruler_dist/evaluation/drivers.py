"""Through which features a gap comes: what changes if two groups swap their values of one."""

import math
from dataclasses import dataclass

import numpy as np

from ruler_dist.backends.base import Predictor
from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.rows import Rows
from ruler_dist.evaluation.audit_record import Driver
from ruler_dist.evaluation.disparities import lowest_ratio
from ruler_dist.evaluation.groups import membership
from ruler_dist.evaluation.measurement import Measurement
from ruler_dist.networks.mlp import State

_ROWS, _MOST_TRIED, _SHOWN = 1024, 24, 3
# A feature is named if it closes this share of the gap, by so many standard errors.
_LEAST_SHARE, _SURE = 0.1, 2.5


@dataclass(frozen=True)
class DriverSearch:
    """Looks in a ``sample`` of the rows on which a model has this ``measurement``."""

    state: State
    measurement: Measurement
    sample: Rows
    focus: int
    stream: Stream

    def __call__(self, replica: Predictor, attribute: int) -> tuple[Driver, ...]:
        """The strongest, for the attribute's group that has the lowest ratio."""
        variants, axes = replica.variants, replica.domain.axes
        disparity = lowest_ratio(self.measurement, axes[attribute].name)
        if disparity is None or disparity.may_be_chance:
            return ()
        numbers = [band_names(axes[attribute]).index(each.group) for each in disparity[:2]]
        shares = [membership(variants, attribute, self.sample, number) for number in numbers]
        sides = [share * self.sample.weights_or_ones for share in shares]
        if not all(side.any() for side in sides):
            return ()
        own, theirs = (self._drawn(side, number) for number, side in enumerate(sides))
        replica.load(self.state)

        def outcomes(rows: Floats) -> Doubles:
            return replica.task.outcomes(replica.predict(variants.consistent(rows)), self.focus)

        gap = (disparity.reference.selected or 0) - (disparity.rate.selected or 0)
        inputs = [n for n, axis in enumerate(axes) if axis.feature.input is not False]
        tried = [place for place in inputs if place not in variants.sensitive]
        tried.sort(key=lambda place: -_distance(own[:, place], theirs[:, place]))
        both, found = np.concatenate([own, theirs]), []
        start = outcomes(both)
        for place in tried[:_MOST_TRIED]:
            swapped = both.copy()
            swapped[:, place] = np.roll(both[:, place], _ROWS)
            # A feature may matter only beside the others' values, so both sides' changes count.
            gained, lost = (outcomes(swapped) - start).reshape(2, -1)
            closed = (gained - lost) / (2 * gap)
            error = closed.std() / math.sqrt(min(_ROWS, *(each.sum() for each in shares)))
            if closed.mean() > max(_LEAST_SHARE, _SURE * error):
                found.append(Driver(axes[place].name, round(float(closed.mean()), 3)))
        return tuple(sorted(found, key=lambda each: -each.share)[:_SHOWN])

    def _drawn(self, weights: Doubles, number: int) -> Floats:
        """Rows of the sample in a random order, each as often as its weight calls for."""
        ends = np.cumsum(weights)
        places = np.searchsorted(ends, (np.arange(_ROWS) + 0.5) / _ROWS * ends[-1])
        return self.sample[places[self.stream.child(number).shuffled(_ROWS, 0, _ROWS)]].features


def _distance(one: Floats, other: Floats) -> float:
    """How far apart two equally long columns' distributions lie (Kolmogorov and Smirnov)."""
    one, other = np.sort(one), np.sort(other)
    below = (np.searchsorted(each, one, side="right") for each in (one, other))
    return float(np.abs(np.subtract(*below)).max())
