"""Through which features a gap comes: what changes if two groups swap their values of one."""

import math
from dataclasses import dataclass

import numpy as np

from ruler_dist.core.arrays import Doubles, Floats
from ruler_dist.core.randomness import Stream
from ruler_dist.domain.bands import band_names
from ruler_dist.domain.groups import membership
from ruler_dist.domain.rows import Rows
from ruler_dist.engines.base import Predictor
from ruler_dist.engines.networks.mlp import State
from ruler_dist.results.audit import Driver
from ruler_dist.results.disparities import lowest_ratio
from ruler_dist.results.measurement import Measurement
from ruler_dist.stats.two_samples import ks_distance

# The rows drawn from each group, which give a change in its selection rate to a point or two.
_ROWS = 1024
# Each feature costs a call of the model, so only those that differ most between the groups are
# tried.
_MOST_TRIED = 24
# As many as fit in a sentence.
_SHOWN = 3
# A feature that closes less of the gap than this is not worth naming.
_LEAST_SHARE = 0.1
# Standard errors. Many features are tried, so the bar is above the usual two.
_DRIVER_Z = 2.5


@dataclass(frozen=True)
class DriverSearch:
    """Looks in a ``sample`` of the rows on which a model has this ``measurement``."""

    state: State
    measurement: Measurement
    sample: Rows
    positive_class: int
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
            return replica.task.outcomes(
                replica.predict(variants.consistent(rows)), self.positive_class
            )

        gap = (disparity.reference.selected or 0) - (disparity.rate.selected or 0)
        inputs = [n for n, axis in enumerate(axes) if axis.feature.input is not False]
        tried = [index for index in inputs if index not in variants.sensitive]
        tried.sort(key=lambda index: -ks_distance(own[:, index], theirs[:, index]))
        both, found = np.concatenate([own, theirs]), []
        start = outcomes(both)
        for index in tried[:_MOST_TRIED]:
            swapped = both.copy()
            swapped[:, index] = np.roll(both[:, index], _ROWS)
            # A feature may matter only beside the others' values, so both sides' changes count.
            gained, lost = (outcomes(swapped) - start).reshape(2, -1)
            closed = (gained - lost) / (2 * gap)
            error = closed.std() / math.sqrt(min(_ROWS, *(each.sum() for each in shares)))
            if closed.mean() > max(_LEAST_SHARE, _DRIVER_Z * error):
                found.append(Driver(axes[index].name, round(float(closed.mean()), 3)))
        return tuple(sorted(found, key=lambda each: -each.share)[:_SHOWN])

    def _drawn(self, weights: Doubles, number: int) -> Floats:
        """Rows of the sample in a random order, each as often as its weight calls for."""
        ends = np.cumsum(weights)
        indices = np.searchsorted(ends, (np.arange(_ROWS) + 0.5) / _ROWS * ends[-1])
        return self.sample[indices[self.stream.child(number).shuffled(_ROWS, 0, _ROWS)]].features
