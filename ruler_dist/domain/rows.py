"""Rows as the backends take them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ruler_dist.core.arrays import Floats, Ints, Mask

UNLABELLED = -1

Flaw = Literal["missing_value", "unseen_category", "out_of_range", "missing_label"]
Flaws = Counter[tuple[Flaw, str]]
"""How many rows had each flaw in each column."""


@dataclass(frozen=True)
class Rows:
    """``features`` is (rows, features); ``labels`` is (rows,), class indexes or UNLABELLED.

    ``flaws`` tells what reading them met. A slice has none.
    """

    features: Floats
    labels: Ints
    flaws: Flaws = field(default_factory=Counter)

    @classmethod
    def unlabelled(cls, features: Floats) -> "Rows":
        return cls(features, np.full(len(features), UNLABELLED))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
            sum((part.flaws for part in parts), Counter()),
        )

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        if isinstance(which, np.ndarray) and which.dtype.kind == "i":
            return Rows(self.features.take(which, axis=0), self.labels[which])  # Much quicker.
        return Rows(self.features[which], self.labels[which])
