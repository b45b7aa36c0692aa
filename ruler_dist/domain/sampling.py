"""Samples by group and label, in which a small group keeps enough rows to be judged.

Each row is drawn with a known probability, and weighted by its inverse (Horvitz and Thompson). So
every weighted mean is still that of the whole table.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.domain.bands import band_starts
from ruler_dist.domain.groups import groups_of, recorded
from ruler_dist.domain.rows import Rows
from ruler_dist.domain.variants import Variants

# With so many rows, a group's selection rate has a standard error of under a point.
_ENOUGH_ROWS = 5000


@dataclass(frozen=True)
class Sampling:
    """A row is drawn with the highest of the probabilities of its strata, and at least ``base``.

    ``probabilities`` has an array for each recorded attribute's groups, and one for the classes.
    The last entry of each is for the rows that are in none.
    """

    variants: Variants
    base: float
    probabilities: tuple[Doubles, ...]

    @classmethod
    def of(
        cls, variants: Variants, sizes: Sequence[Doubles], total: float, wanted: float
    ) -> "Sampling":
        """About ``wanted`` of all the rows, and up to as many again to top up the small strata."""
        base = min(1, wanted / total)

        def added(least: int) -> float:
            return sum(np.maximum(np.minimum(n, least) - base * n, 0).sum() for n in sizes)

        least = bisect.bisect_right(range(1, _ENOUGH_ROWS + 1), wanted, key=added)
        shares = (np.clip(least / np.maximum(each, 1), base, 1) for each in sizes)
        return cls(variants, base, tuple(np.append(each, base) for each in shares))

    @classmethod
    def like(
        cls, variants: Variants, sample: Rows, classes: int, total: float, wanted: float
    ) -> "Sampling":
        """For a table of which this is a uniform ``sample``, or all."""
        counts = [len(band_starts(variants.domain.axes[index])) for index in recorded(variants)]
        sizes = [
            np.bincount(own[own >= 0], minlength=count) * total / len(sample)
            for own, count in zip(_strata(variants, sample), [*counts, classes], strict=True)
        ]
        return cls.of(variants, sizes, total, wanted)

    def probability_of(self, rows: Rows) -> Doubles:
        strata = zip(self.probabilities, _strata(self.variants, rows), strict=True)
        return np.asarray(np.max([shares[own] for shares, own in strata], axis=0))

    def weighted(self, rows: Rows) -> Rows:
        """Some rows that were drawn. Those of the large strata keep their weights."""
        return scaled(rows, self.base / self.probability_of(rows))

    def draw(self, rows: Rows, uniforms: Doubles) -> Rows:
        """They are not ``weighted`` yet."""
        return rows[uniforms < self.probability_of(rows)]


def scaled(rows: Rows, factors: Doubles) -> Rows:
    """With each row standing for so many times as many people."""
    if (factors == 1).all():
        return rows
    weights = (rows.weights_or_ones * factors).astype(np.float32)
    return replace(rows, weights=weights, sampling_weights=rows.people * factors)


def _strata(variants: Variants, rows: Rows) -> list[Ints]:
    """Each is -1 for a row that is in none, as all are by an amount."""
    labels = np.full(len(rows), -1) if rows.labels.dtype.kind == "f" else rows.labels
    return [*(groups_of(variants, index, rows) for index in recorded(variants)), labels]
