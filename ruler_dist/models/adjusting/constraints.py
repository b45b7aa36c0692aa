"""What a model's owner has promised of it, feature by feature."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ruler_dist.core.arrays import Floats
from ruler_dist.domain.variants import Variants

# A sweep takes a feature through so many of its quantiles, which is about one for each split.
_SWEPT_VALUES = 48


@dataclass(frozen=True)
class ModelConstraints:
    """Features are given by their indices.

    Attributes:
        monotone: 1 where the score of the second class, or the amount, never falls as a feature
            rises, and -1 where it never rises.
        constrained: The features that any monotone or sign constraint bears on.
        interactions: The groups within which features may interact, if that is constrained.
    """

    monotone: Mapping[int, int] = field(default_factory=dict)
    constrained: frozenset[int] = frozenset()
    interactions: tuple[frozenset[int], ...] | None = None

    @classmethod
    def declared(cls, monotone: Mapping[str, int] | None, variants: Variants) -> "ModelConstraints":
        names = variants.domain.names
        by_index = {names.index(name): sign for name, sign in (monotone or {}).items() if sign}
        return cls(by_index, frozenset(by_index))


def sweep(rows: Floats, feature: int, count: int) -> Floats:
    """The first ``count`` rows, as a feature rises through its values: (values, rows, features)."""
    known = rows[np.isfinite(rows[:, feature]), feature]
    shares = np.linspace(0, 1, _SWEPT_VALUES)
    values = np.unique(np.quantile(known, shares, method="nearest")) if len(known) else [np.inf]
    swept = np.tile(rows[:count], (len(values), 1, 1))
    swept[:, :, feature] = np.array(values)[:, None]
    return swept
