"""The changes of some parameters that keep a model's constraints."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints


class Bounds(NamedTuple):
    """A change lies from ``lower`` to ``upper``, and keeps some pairs of parameters in order.

    For each pair, the change of the ``smaller`` exceeds that of the ``larger`` by at most its
    ``slack``. No change at all is always within the bounds.
    """

    lower: Doubles
    upper: Doubles
    smaller: Ints = np.empty(0, np.int64)
    larger: Ints = np.empty(0, np.int64)
    slack: Doubles = np.empty(0)

    @classmethod
    def none(cls, size: int) -> "Bounds":
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @classmethod
    def stacked(cls, parts: Sequence["Bounds"]) -> "Bounds":
        starts = np.cumsum([0, *(len(part.lower) for part in parts[:-1])])
        moved = [
            part._replace(smaller=part.smaller + start, larger=part.larger + start)
            for part, start in zip(parts, starts, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def violations(self, change: Doubles) -> Doubles:
        """By how much each pair is out of order."""
        return np.maximum(0, change[self.smaller] - change[self.larger] - self.slack)

    def enforced(self, change: Doubles) -> Doubles:
        """A change within the bounds: midway between the nearest ones above and below."""
        change = np.clip(change, self._raised(self.lower), self._lowered(self.upper))
        middle = (self._raised(change) + self._lowered(change)) / 2
        return self._raised(middle)  # The mean may have rounded.

    def _raised(self, change: Doubles) -> Doubles:
        """The least change that is nowhere below this one, and has every pair in order."""
        change = change.copy()
        while ((needed := change[self.smaller] - self.slack) > change[self.larger]).any():
            np.maximum.at(change, self.larger, needed)
        return change

    def _lowered(self, change: Doubles) -> Doubles:
        return -self._replace(smaller=self.larger, larger=self.smaller)._raised(-change)
