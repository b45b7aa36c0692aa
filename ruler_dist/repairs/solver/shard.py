"""A shard of a fold: all the solver's work that grows with the rows. A worker keeps it."""

from typing import Any, NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles
from ruler_dist.models.adjusting.designs import Design
from ruler_dist.proxies.score_distribution import Smoothing


class Sums(NamedTuple):
    """What a change does, as weighted sums over some rows.

    Attributes:
        departure: The squared distance of the shifts from their anchors.
        squared_shifts: The same from zero.
        added: What is added to each of the constraints' means, and last to the mean outcome.
    """

    departure: float
    squared_shifts: float
    added: Doubles


class Shard:
    """Shifts are in ``unit``s. ``means`` is a sparse matrix, (means, rows)."""

    def __init__(
        self,
        design: Design,
        gain: float,
        smoothing: Smoothing,
        unit: float,
        anchor: Doubles,
        weights: Doubles,
        means: Any,
    ) -> None:
        self._design, self._gain = design, gain
        self._smoothing, self._unit = smoothing, unit
        self._anchor, self._weights, self._means = anchor, weights, means
        self._start = smoothing(np.zeros(len(weights)))[0]
        self._change: Doubles | None = None

    def masses(self) -> Doubles:
        """Each parameter's column's weighted sum of squares."""
        return self._design.sums_of_squares(self._weights)

    def sums(self, change: Doubles) -> Sums:
        self._apply(change)
        added = self._outcomes - self._start
        return Sums(
            float((self._weights * (self._shifts - self._anchor) ** 2).sum()),
            float((self._weights * self._shifts**2).sum()),
            np.append(self._means @ added, (self._weights * added).sum()),
        )

    def gradient(self, change: Doubles, multipliers: Doubles) -> Doubles:
        """That of half the departure, less these multiples of what is added."""
        self._apply(change)
        pulls = multipliers[:-1] @ self._means + multipliers[-1] * self._weights
        by_row = self._weights * (self._shifts - self._anchor) - pulls * self._unit * self._slopes
        return self._gain * self._design.transposed_times(by_row)

    def _apply(self, change: Doubles) -> None:
        """The gradient is asked for at the change whose sums were, so that work is kept."""
        if self._change is None or not np.array_equal(change, self._change):
            self._shifts = self._gain * self._design.times(change)
            self._outcomes, self._slopes = self._smoothing(self._unit * self._shifts)
            self._change = change
