"""A design: the matrix by which a change of some parameters moves each row's margin.

None uses BLAS, whose rounding depends on its number of threads.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ruler_dist.core.arrays import Doubles, Ints
from ruler_dist.models.adjusting import kernels

# A change that rested on fewer rows would tell something of those people's groups.
_LEAST_ROWS = 20
# So many cells' values fit the processor's fastest cache.
_MOST_CELLS = 2048
# With fewer rows to a cell, adding up the cells' leaves would cost more than it saves.
_ROWS_PER_CELL = 16
#: Among ``ties``, marks a parameter that stays as it is.
FIXED = -1


class Design(ABC):
    """Shape (rows, parameters). Each attribute has a value for each parameter."""

    #: The change that adds 1 to every row.
    constant: Doubles
    #: What a change of 1 costs, as a number of rows that are each moved by 1.
    ridge: Doubles
    #: Parameters with the same number change alike. The numbers have no gaps.
    ties: Ints

    @abstractmethod
    def times(self, change: Doubles) -> Doubles:
        """How far each row's margin moves."""

    @abstractmethod
    def transposed_times(self, values: Doubles) -> Doubles:
        """From a value for each row to one for each parameter."""

    @abstractmethod
    def sums_of_squares(self, weights: Doubles) -> Doubles:
        """Of each column, over the weighted rows."""

    @abstractmethod
    def take(self, rows: Ints) -> Self:
        """The design of some of the rows."""


class LeafDesign(Design):
    """A column for each leaf, with 1 for the rows that reach it.

    ``leaves`` is (trees, rows), numbered within each tree, and ``sizes`` counts each tree's leaves.
    """

    def __init__(self, leaves: NDArray[Any], sizes: Sequence[int]) -> None:
        self._cells, self._starts, self._leaves_of_cells = _cells(leaves, sizes)
        self.constant = np.full(sum(sizes), 1 / len(sizes))
        # Every tree can make the same change, which must not make that change any cheaper.
        self.ridge = np.full(sum(sizes), float(len(sizes)))
        counts = self.transposed_times(np.ones(leaves.shape[1]))
        is_first = [_runs(own) for own in np.split(counts, np.cumsum(sizes)[:-1])]
        self.ties = np.concatenate(is_first).cumsum() - 1

    def times(self, change: Doubles) -> Doubles:
        return kernels.sum_over_partitions(
            self._cells, self._starts, self._leaves_of_cells @ change
        )

    def transposed_times(self, values: Doubles) -> Doubles:
        by_cell = kernels.sum_over_rows(self._cells, self._starts, values)
        return np.asarray(by_cell @ self._leaves_of_cells)

    def sums_of_squares(self, weights: Doubles) -> Doubles:
        return self.transposed_times(weights)

    def take(self, rows: Ints) -> Self:
        design = copy.copy(self)
        design._cells = np.take(self._cells, rows, axis=1)
        return design


def _cells(leaves: NDArray[Any], sizes: Sequence[int]) -> tuple[NDArray[Any], Ints, Any]:
    """A few trees together part the rows into cells, and one lookup then serves them all.

    Returns each row's cell in each partition, where each partition's cells start, and a sparse
    matrix of each cell's leaves.
    """
    from scipy import sparse

    most = min(_MOST_CELLS, leaves.shape[1] // _ROWS_PER_CELL)
    dtype = np.min_scalar_type(max(most, *sizes))
    partitions, contents = list[NDArray[Any]](), list[Ints]()
    for reached, size, first in zip(leaves, sizes, np.cumsum([0, *sizes[:-1]]), strict=True):
        if partitions and size <= most and len(contents[-1]) <= most:
            pairs = partitions[-1].astype(np.int64) * size + reached
            is_held = np.bincount(pairs) > 0
            if is_held.sum() <= most:
                partitions[-1] = (is_held.cumsum() - 1).astype(dtype)[pairs]
                cell, leaf = np.divmod(np.flatnonzero(is_held), size)
                contents[-1] = np.column_stack([contents[-1][cell], first + leaf])
                continue
        partitions.append(reached.astype(dtype))
        contents.append(first + np.arange(size)[:, None])
    columns = np.concatenate([each.ravel() for each in contents])
    widths = np.concatenate([np.full(len(each), each.shape[1]) for each in contents])
    parts = np.ones(len(columns)), columns, np.append(0, widths.cumsum())
    starts = np.cumsum([0, *map(len, contents)])
    return np.array(partitions), starts, sparse.csr_array(parts, (starts[-1], sum(sizes)))


def _runs(counts: Doubles) -> list[bool]:
    """Neighbouring leaves are tied until they have enough rows. True marks the first of a run."""
    is_first, held, left = list[bool](), 0.0, counts.sum()
    for count in counts.tolist():
        is_first.append(not is_first or min(held, left) >= _LEAST_ROWS)
        held = count if is_first[-1] else held + count
        left -= count
    return is_first


class ColumnDesign(Design):
    """The columns of a matrix, less their ``means``, and then a column of ones."""

    def __init__(self, matrix: Any, ridge: float | None = None) -> None:
        """Without a ``ridge``, a column's follows its standard deviation."""
        from scipy import sparse

        self._matrix = sparse.csr_array(matrix, dtype=np.float64)
        rows, width = self._matrix.shape
        self.means: Doubles = self._matrix.sum(axis=0) / rows
        self.constant = np.append(np.zeros(width), 1)
        lowest, highest = (
            each(axis=0).toarray().ravel() for each in (self._matrix.min, self._matrix.max)
        )
        variances = self.sums_of_squares(np.ones(rows))[:-1] / rows
        # A rare category's column varies little, and would get a large change from a few rows.
        is_indicator = np.isclose(variances, (highest - self.means) * (self.means - lowest), atol=0)
        usual = np.where(is_indicator, (highest - lowest) ** 2, variances)
        self.ridge = np.append(usual if ridge is None else np.full(width, ridge), 0)
        is_rare = is_indicator & (variances * rows < _LEAST_ROWS * usual)
        is_free = np.append((highest > lowest) & ~is_rare, True)
        self.ties = np.where(is_free, is_free.cumsum() - 1, FIXED)

    def intercept(self, change: Doubles) -> float:
        """What a change adds to a row of zeros."""
        return float(change[-1] - (self.means * change[:-1]).sum())

    def times(self, change: Doubles) -> Doubles:
        return np.asarray(self._matrix @ change[:-1] + self.intercept(change))

    def transposed_times(self, values: Doubles) -> Doubles:
        return np.append(values @ self._matrix - self.means * values.sum(), values.sum())

    def sums_of_squares(self, weights: Doubles) -> Doubles:
        # The stored cells are centred one by one, since a large mean would swallow their digits.
        deviations, is_stored = self._matrix.copy(), self._matrix.copy()
        deviations.data = (deviations.data - self.means[deviations.indices]) ** 2
        is_stored.data = np.ones_like(is_stored.data)
        zeros = np.maximum(0, weights.sum() - weights @ is_stored)
        has_zeros = np.bincount(is_stored.indices, minlength=len(zeros)) < len(weights)
        return np.append(weights @ deviations + has_zeros * zeros * self.means**2, weights.sum())

    def take(self, rows: Ints) -> Self:
        design = copy.copy(self)
        design._matrix = self._matrix[rows]
        return design


class StackedDesign(Design):
    """The parameters of several models, one after another, whose margins are added."""

    def __init__(self, parts: Sequence[Design]) -> None:
        self._parts = list(parts)
        self._starts = np.cumsum([len(part.ties) for part in parts])[:-1]
        self.constant = np.concatenate([part.constant for part in parts]) / len(parts)
        self.ridge = np.concatenate([part.ridge for part in parts]) * len(parts)
        ties, first = [], 0
        for part in parts:
            ties.append(np.where(part.ties == FIXED, FIXED, first + part.ties))
            first += part.ties.max() + 1
        self.ties = np.concatenate(ties)

    def split(self, change: Doubles) -> list[Doubles]:
        return np.split(change, self._starts)

    def times(self, change: Doubles) -> Doubles:
        pairs = zip(self._parts, self.split(change), strict=True)
        return np.asarray(sum(part.times(own) for part, own in pairs))

    def transposed_times(self, values: Doubles) -> Doubles:
        return np.concatenate([part.transposed_times(values) for part in self._parts])

    def sums_of_squares(self, weights: Doubles) -> Doubles:
        return np.concatenate([part.sums_of_squares(weights) for part in self._parts])

    def take(self, rows: Ints) -> Self:
        design = copy.copy(self)
        design._parts = [part.take(rows) for part in self._parts]
        return design
