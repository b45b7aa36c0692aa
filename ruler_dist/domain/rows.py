"""Rows as the backends take them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Floats, Ints, Mask, take
from ruler_dist.core.randomness import Stream, row_digest
from ruler_dist.domain.real_rows import Cells

UNLABELLED = -1

#: The last two are never shown. They tell whether the cells of another kind are amiss.
Flaw = Literal[
    "missing_value", "unseen_category", "out_of_range", "missing_label", "pooled", "far_out"
]
Flaws = Counter[tuple[Flaw, str]]
"""How many rows had each flaw in each column."""
# A log's digest takes the label and the decision as one number. This is over the most classes.
_DECISION_WEIGHT = 1009
# The optional arrays that are kept when rows are joined.
_ARRAYS = "weights", "unknown", "probabilities", "decisions", "scores", "slices"


@dataclass(frozen=True)
class Rows:
    """``features`` is (rows, features); ``labels`` is (rows,), class indexes or UNLABELLED.

    ``flaws`` tells what reading them met. A slice has none. ``targets`` are what a method
    trains towards in place of the labels, if it has worked them out: (rows, targets).
    ``unknown`` marks the sensitive values that were missing or unseen, and so took a fill:
    (rows, attributes).
    """

    features: Floats
    labels: NDArray[Any]
    flaws: Flaws = field(default_factory=Counter)
    weights: Floats | None = None
    targets: Floats | None = None
    unknown: Mask | None = None
    #: The user's own cells, for a model that takes a frame.
    cells: Cells | None = None
    #: For each attribute that is known only as probabilities, in turn, a column for each group.
    #: A row that has none holds zeros there.
    probabilities: Doubles | None = None
    #: In a log: what was decided, coded as the labels are, and the second class's probability.
    decisions: NDArray[Any] | None = None
    scores: Doubles | None = None
    #: Where the rows are measured by slices, each one's index among those.
    slices: Ints | None = None
    #: In a sample by group, how many people each row stands for. ``weights`` include that.
    sampling_weights: Doubles | None = None

    @classmethod
    def unlabelled(cls, features: Floats) -> "Rows":
        return cls(features, np.full(len(features), UNLABELLED))

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        cells = [part.cells for part in parts if part.cells is not None]
        arrays = {name: _joined([getattr(part, name) for part in parts]) for name in _ARRAYS}
        if any(part.sampling_weights is not None for part in parts):
            arrays["weights"] = np.concatenate([part.weights_or_ones for part in parts])
            arrays["sampling_weights"] = np.concatenate([part.people for part in parts])
        return cls(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
            sum((part.flaws for part in parts), Counter()),
            cells=Cells.join(cells) if len(cells) == len(parts) else None,
            **arrays,
        )

    @property
    def labelled(self) -> Mask:
        """In a regression, labels are float64, and NaN is none."""
        is_number = self.labels.dtype.kind == "f"
        return np.asarray(~np.isnan(self.labels) if is_number else self.labels != UNLABELLED)

    @property
    def values(self) -> Floats:
        """The features, without the rows' numbers."""
        return self.features if self.cells is None else self.features[:, :-1]

    @property
    def digest(self) -> int:
        """A checksum that the rows' order and grouping do not change."""
        if self.decisions is None:
            return row_digest(self.values, self.labels)
        return row_digest(
            self.values, np.nan_to_num(self.labels) + _DECISION_WEIGHT * self.decisions
        )

    @property
    def weights_or_ones(self) -> Doubles:
        return np.ones(len(self)) if self.weights is None else self.weights.astype(np.float64)

    @property
    def people(self) -> Doubles:
        """The sampling weights, or ones."""
        return np.ones(len(self)) if self.sampling_weights is None else self.sampling_weights

    def sample(self, most: int, stream: Stream) -> "Rows":
        """All of the rows, or a random ``most`` of them."""
        return self if len(self) <= most else self[np.sort(stream.shuffled(len(self), 0, most))]

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        are_indices = isinstance(which, np.ndarray) and which.dtype.kind == "i"
        features = take(self.features, which) if are_indices else self.features[which]
        others = "targets", "cells", "sampling_weights"
        optional = {name: getattr(self, name) for name in (*_ARRAYS, *others)}
        sliced = {name: each[which] for name, each in optional.items() if each is not None}
        return Rows(features, self.labels[which], **sliced)


def _joined(parts: Sequence[NDArray[Any] | None]) -> NDArray[Any] | None:
    given = [part for part in parts if part is not None]
    return np.concatenate(given) if len(given) == len(parts) else None
